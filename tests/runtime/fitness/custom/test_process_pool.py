"""Custom fitness in worker processes and commands, and which commands may execute the user's code."""

import ctypes
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

import gramgp
from gramgp.cli import main
from gramgp.runtime.fitness.custom.process_pool import FitnessProcessPool

RULES = 'S -> C | "{C}{S}"\nC -> "a" | "b" | "c"\n'
OUTCOMES = gramgp.parse('C -> "fine" | "hang" | "crash" | "good"')
SLEEP_COMMAND = [sys.executable, "-c", "import time; time.sleep(600)"]


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_cli(line, status=0):
    """Run a gramgp command line, assert its exit status, and return Click's result."""
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def assert_process_exits(pid):
    """Poll until the process `pid` has exited, and fail after 10 seconds."""
    for _ in range(200):
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.05)
    pytest.fail(f"process {pid} is still running")


def test_workers_give_the_same_run_for_a_closure_under_main():
    script = """
import gramgp
problem, target = gramgp.parse("input x: real\\nE -> E + E | E * E | x | const(0, 1)"), 7.5
def fitness(program, seed):
    print("noise")
    return [abs(program(x) - target) + seed % 7 / 100 for x in (1, 2)]
for jobs in (1, 2):
    result = gramgp.evolve(problem, fitness=fitness, seed=1, generations=8, jobs=jobs, bias="weighted")
    print(result.best, result.best.train_loss, [row.best_loss for row in result.history])
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    serial, parallel = (line for line in process.stdout.splitlines() if line != "noise")
    assert serial == parallel


def test_timeout_and_crash_fail_one_program_and_leave_no_process():
    def fitness(program):
        if str(program) == "hang":
            Path("pid").write_text(str((child := subprocess.Popen(SLEEP_COMMAND)).pid))
            child.wait()
        return os._exit(3) if str(program) == "crash" else str(program) != "good"

    before = psutil.Process().children()
    result = gramgp.evolve(
        OUTCOMES, fitness=fitness, seed=1, generations=2, timeout=1.5, jobs=2, on_error="worst"
    )
    assert str(result.best) == "good" and psutil.Process().children() == before
    assert sorted(result.notes) == [
        "1 program failed, and counted as the worst",
        "1 program took more than `timeout`, and counted as the worst",
    ]
    assert_process_exits(int(Path("pid").read_text()))


def test_by_default_a_crash_stops_the_run_and_shows_the_program():
    with pytest.raises(gramgp.GramgpError, match=r"(?s)\ncrash\n.*crashed with status 3"):
        gramgp.evolve(
            OUTCOMES, fitness=lambda p: os._exit(3) if str(p) == "crash" else 1, jobs=2, generations=0
        )


def test_worker_exits_when_its_parent_is_killed():
    Path("score.py").write_text(
        "import os, time\ndef f(p):\n    print(os.getpid(), flush=True)\n    time.sleep(600)"
    )
    Path("p.gpg").write_text('C -> "a"\nminimize python "score.f"\nset timeout = 500')
    with subprocess.Popen([sys.executable, "-m", "gramgp", "run", "p.gpg"], stderr=subprocess.PIPE) as run:
        worker = next(int(line) for line in run.stderr if line.strip().isdigit())
        run.kill()
    assert_process_exits(worker)


def test_command_reads_the_program_from_stdin_without_a_shell():
    Path("score.py").write_text("import sys\nprint('hello')\nprint(len(sys.stdin.read()) + len(sys.argv))")
    line = f"{shlex.quote(sys.executable)} -I -S score.py ; $(touch oops)"
    Path("p.gpg").write_text(f'S -> "$(touch oops)" | "é\\n"\nminimize command "{line}"')
    best = json.loads(invoke_cli("run p.gpg --set generations=0 --json").stdout)["runs"][0]["best"]
    assert (best["text"], best["train_loss"]) == ("é\n", 6) and not Path("oops").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("exit('no good')", "exited with status 1\nno good"),
        ("print('one')", "last line is 'one', not a number"),
    ],
)
def test_a_command_that_fails_stops_the_run(source, message):
    Path("score.py").write_text(source)
    Path("p.gpg").write_text(RULES)
    assert message in invoke_cli(f"run p.gpg --minimize 'command:{sys.executable} -I score.py'", 2).stderr


def test_bnf_run_with_cli_objectives_is_reproducible_from_its_output_directory():
    Path("grammars").mkdir()
    Path("grammars/g.bnf").write_text("<s> ::= a | b | <s><s>")
    Path("score.py").write_text("def count(p):\n    print('noise')\n    return str(p).count('b')")
    line = "run grammars/g.bnf --maximize score.count --minimize size --seed 1"
    line += " --set max_size=5 --set generations=9"
    run = json.loads(invoke_cli(f"{line} --out out --json").stdout)["runs"][0]
    assert [program["objectives"] for program in run["front"]] == [[1, 1], [2, 3], [3, 5]]
    assert run["best"]["text"] == "bbb" and run["objectives"][0] == {"name": "score.count", "maximize": True}
    assert "size 5, score.count 3" in invoke_cli(line).stdout
    os.chdir("out")
    saved_command = json.loads(Path("run.json").read_text())["command"].removeprefix("gramgp ")
    assert json.loads(invoke_cli(f"{saved_command} --json").stdout)["runs"][0]["front"] == run["front"]


def test_only_run_executes_user_code_without_trust():
    Path("parts.py").write_text("open('ran', 'w').close()\nhalf = lambda a: a / 2")
    Path("rows.csv").write_text("x,y\n2,1\n4,2\n6,4\n")
    Path("p.gpg").write_text(
        'input x: real in 0..9\nfn half(a: real) -> real = python "parts.half"\ntarget y: real = half(x)\n'
        "E -> half(E) | x | if(split(), E, E)\n"
        "set generations = 1, population = 8, experts = 2, simplify = false"
    )
    gramgp.load("p.gpg")
    for line in ("check p.gpg", "check p.gpg --data rows.csv", "sample ant", "compile ant"):
        invoke_cli(line)
    for line in ("sample p.gpg", "compile p.gpg"):
        assert "`parts.half`" in invoke_cli(line, 2).stderr
    assert not Path("ran").exists()

    invoke_cli("run p.gpg --seed 1 --start 'half(x)' --out out")
    Path("ran").unlink()
    Path("parts.py").write_text(Path("parts.py").read_text() + "\n")  # so that it would be imported again
    for line in ("predict out rows.csv", "update out rows.csv -o new.json", "export out --to c"):
        assert "`parts.half`" in invoke_cli(line, 2).stderr
    assert not Path("ran").exists()
    assert (
        invoke_cli("predict out rows.csv --trust").stdout.startswith("prediction\n") and Path("ran").exists()
    )


def test_sample_prints_one_line_per_program():
    Path("p.gpg").write_text('S -> "a\\nb"')
    assert invoke_cli("sample p.gpg -n 1").stdout == '"a\\nb"\n'
    assert json.loads(invoke_cli("sample p.gpg -n 1 --json").stdout) == ["a\nb"]


@pytest.mark.skipif(os.name != "posix", reason="it calls `sleep` of the C library")
def test_timeout_ends_a_worker_that_holds_the_gil_while_a_large_chunk_is_prefetched(monkeypatch):
    calls = []

    def fitness(_):
        calls.append(None)
        if len(calls) == 3 and not Path("hung").exists():
            Path("hung").touch()
            ctypes.PyDLL(None).sleep(600)  # unlike CDLL, it keeps the GIL
        return 1

    def assign_padded_chunk(pool, worker, batch, unassigned):
        time.sleep(0.05)  # the worker starts its pending program
        pool._program_seconds = 0.1
        assign_chunk(pool, worker, batch._replace(texts=[text * 200_000 for text in batch.texts]), unassigned)

    assign_chunk = FitnessProcessPool._assign_chunk
    monkeypatch.setattr(FitnessProcessPool, "_assign_chunk", assign_padded_chunk)
    settings = {"seed": 1, "generations": 0, "population": 10, "timeout": 0.5, "on_error": "worst"}
    result = gramgp.evolve(gramgp.parse(RULES), fitness=fitness, **settings)
    assert "1 program took more than `timeout`, and counted as the worst" in result.notes
