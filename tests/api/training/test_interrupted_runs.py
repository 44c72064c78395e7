"""Errors, deadlines and Ctrl-C lose no work, and a resumed run reports current scores."""

import errno
import json
import sys
import zipfile
from pathlib import Path

import pytest
from commands import get_error_message, invoke_command
from searches import SEARCHES, compute_case_errors, run_search, summarize_result

import gramgp
from gramgp.runtime.search.budget import Budget
from gramgp.runtime.search.strategies import GeneticStrategy

PROBLEM = 'S -> C | "{C}{S}"\nC -> "a" | "b" | "c" | "d"\nminimize python "score.measure"\n'


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_record(directory="out"):
    return json.loads(Path(directory, "run.json").read_bytes())


@pytest.mark.parametrize(("islands", "failing_call"), [(1, 5), (1, 80), (2, 5), (2, 80)])
def test_fitness_error_saves_the_best_program_and_a_checkpoint(islands, failing_call):
    scores, settings = [], {"islands": islands, "migration": 3, "generations": 20}

    def fail_once(program):
        if len(scores) + 1 == failing_call:
            raise ValueError("the simulator crashed")
        scores.append(sum(compute_case_errors(program)))
        return compute_case_errors(program)

    with pytest.raises(gramgp.GramgpError, match="the simulator crashed"):
        run_search("custom", fitness=fail_once, out="out", **settings)
    assert read_record()["best"]["train_loss"] == min(scores)
    assert str(gramgp.load_model("out").experts[0]) == read_record()["best"]["text"]
    expected = summarize_result(run_search("custom", **settings))
    assert summarize_result(gramgp.resume("out", fitness=compute_case_errors)) == expected


def test_command_line_saves_after_a_fitness_error_without_out():
    Path("p.gpg").write_text(PROBLEM)
    Path("score.py").write_text(
        "calls = iter(range(79))\ndef measure(program):\n    return next(calls) * 0 + len(str(program))"
    )
    result = invoke_command("run p.gpg --seed 1", status=2)
    assert "StopIteration" in result.stderr and "gramgp resume" in result.stderr
    assert read_record("gramgp-out/p-1")["best"]["text"] in result.stdout


def test_callback_error_saves_the_run():
    with pytest.raises(ZeroDivisionError):
        run_search("bits", out="out", callback=lambda row: 0 / (row.generation - 4))
    assert read_record()["generations"] == 4
    assert summarize_result(gramgp.resume("out")) == summarize_result(run_search("bits"))


def test_closed_standard_error_does_not_prevent_saving(monkeypatch):
    class ClosedPipe:
        def write(self, text):
            raise BrokenPipeError(errno.EPIPE, "Broken pipe")

        def isatty(self):
            return False

    Path("t.csv").write_text("x,y\n" + "".join(f"{x},{x * x + x % 3}\n" for x in range(30)))
    monkeypatch.setattr(sys, "stderr", ClosedPipe())
    line = "fit t.csv --target y --set generations=2 --set population=20 --out out"
    gramgp.cli.main(line.split(), standalone_mode=False)
    assert read_record()["generations"] == 2 and Path("out/checkpoint.zip").exists()


@pytest.mark.parametrize(
    ("parameters", "options"),
    [
        ("program", ""),
        ("program", "--set islands=2 --set selection=nsga2"),
        ("program, seed", ""),
        ("program", "--set noisy=true"),
    ],
)
def test_resume_rescores_after_the_fitness_was_edited(parameters, options):
    Path("p.gpg").write_text(PROBLEM)
    Path("score.py").write_text(f"def measure({parameters}):\n    return abs(len(str(program)) - 3)")
    invoke_command(f"run p.gpg --seed 1 --set population=20 --set generations=3 {options} --out out")
    assert "scored again" not in invoke_command("resume out --trust").stderr
    assert read_record()["best"]["train_loss"] == 0
    Path("score.py").write_text(f"def measure({parameters}):\n    return 70 + len(str(program))")
    result = invoke_command("resume out --trust")
    assert ("scored again" in result.stderr) is ("noisy" not in options)
    for program in (read_record()["best"], *read_record()["front"]):
        assert program["train_loss"] == 70 + len(program["text"])
    invoke_command("resume out --trust --set generations=6")
    assert read_record()["best"]["train_loss"] == 71


def test_resume_rescores_with_another_fitness_function():
    run_search("custom", out="out")
    result = gramgp.resume("out", fitness=lambda program: [73, program.size], generations=14)
    assert all(program.train_loss == 73 + program.size for program in result.front)


def test_no_island_starts_after_the_deadline_and_the_run_can_be_resumed(monkeypatch):
    started_islands, step = set(), GeneticStrategy.step

    def step_and_count(self):
        is_complete = step(self)
        started_islands.add(self.context.seed)
        return is_complete

    settings = {"experts": 8, "jobs": 1, "generations": 4, "max_seconds": 1000}
    with monkeypatch.context() as patch:
        patch.setattr(GeneticStrategy, "step", step_and_count)
        patch.setattr(Budget, "seconds", property(lambda self: 400.0 * len(started_islands)))
        result = run_search("rules", out="out", **settings)
    assert (result.stop_reason, len(started_islands), len(result.model.experts)) == ("max_seconds", 3, 3)
    assert "3 of its 8 islands had started" in " ".join(result.notes) and result.history
    resumed = gramgp.resume("out", SEARCHES["rules"]["data"], generations=4)
    assert summarize_result(resumed)["model"] == summarize_result(run_search("rules", **settings))["model"]


def test_evaluation_budget_below_the_island_count_is_rejected():
    message = get_error_message("run mux6 --set islands=8 --set max_evaluations=7")
    assert "less than one program for each" in message
    assert gramgp.evolve("mux6", islands=8, max_evaluations=15).evaluations == 8


@pytest.mark.parametrize("damage", ["main", "archive", "keys", "rows", "emigrants"])
def test_damaged_island_is_reported_as_a_damaged_checkpoint(damage):
    run_search("bits", islands=2, out="out")
    with zipfile.ZipFile("out/checkpoint.zip") as archive:
        content, arrays = json.loads(archive.read("state.json")), archive.read("arrays")
    island = content["state"]["islands"][1]
    if damage in island:
        island[damage] = {"rows": [[3, 0, 0, 0, 0, None]], "emigrants": {"archive": {}}}[damage]
    else:
        del island["search"][damage]
    with zipfile.ZipFile("out/checkpoint.zip", "w") as archive:
        archive.writestr("state.json", json.dumps(content))
        archive.writestr("arrays", arrays)
    assert "checkpoint.zip is damaged" in get_error_message("resume out --set generations=20")
