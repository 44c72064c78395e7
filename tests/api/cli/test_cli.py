"""The output, saved files and exit status of each command."""

import errno
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import get_error_message, invoke_command, read_predictions, write_table

import gramgp
from gramgp.cli.progress import Progress
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.grammars import list_bundled_tables

RUN_FILES = {
    "model.json",
    "front.json",
    "learnt.gpg",
    "problem.gpg",
    "history.csv",
    "run.json",
    "checkpoint.zip",
}
SHORT_RUN = "--seed 1 --set population=50 --set generations=3"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.linspace(1, 2, 30)
    write_table("table.csv", {"id": range(30), "x": x, "y": 3 * x + 2, "kind": np.where(x > 1.5, "+", "-")})


def run_as_json(line):
    return json.loads(invoke_command(f"{line} --json").stdout)["runs"]


def list_file_names(directory):
    return {path.name for path in Path(directory).iterdir()}


def test_run_prints_the_program_and_saves_nothing_by_default():
    [run] = run_as_json("run mux6 --seed 1")
    assert run["solved"] and run["seed"] == 1 and run["vote"] is None
    assert (run["best"]["train_loss"], run["best"]["test_loss"]) == (0, None)
    assert run["evaluations"] >= run["generations"] > 0
    assert gramgp.parse_program(run["best"]["text"], gramgp.load("mux6")).size == run["best"]["size"]
    assert run["best"]["text"] in invoke_command("run mux6 --seed 1").stdout.splitlines()
    assert list_file_names(".") == {"table.csv"}


def test_run_i_has_the_seed_plus_i():
    runs = run_as_json(f"run mux6 {SHORT_RUN} --runs 3")
    assert [run["seed"] for run in runs] == [1, 2, 3]
    assert run_as_json(f"run mux6 {SHORT_RUN} --seed 3")[0]["best"] == runs[2]["best"]


def test_a_start_program_joins_the_first_population():
    [run] = run_as_json(f"run mux6 {SHORT_RUN} --start 'if(a1, if(a0, d3, d2), if(a0, d1, d0))'")
    assert run["solved"] and run["generations"] == 0


@pytest.mark.parametrize(
    "line", ["run mux6 --set bias=weighted --set experts=3", "fit table.csv --target kind --test table.csv"]
)
def test_a_saved_run_repeats_from_its_output_directory(line, monkeypatch):
    [first] = run_as_json(f"{line} {SHORT_RUN} --out deep/out")
    assert list_file_names("deep/out") == RUN_FILES
    monkeypatch.chdir("deep/out")
    assert len(Path("history.csv").read_text().splitlines()) == first["generations"] + 2
    command = shlex.split(json.loads(Path("run.json").read_text("utf-8"))["command"])
    [repeated] = run_as_json(shlex.join(command[1:]))
    assert (repeated["best"], repeated["vote"]) == (first["best"], first["vote"])
    monkeypatch.chdir("..")
    assert run_as_json(f"run out/learnt.gpg {SHORT_RUN}")[0]["evaluations"] > 0


def test_earlier_results_are_overwritten_only_with_force():
    invoke_command(f"run mux6 {SHORT_RUN} --out out")
    before = Path("out/run.json").read_bytes()
    assert "--force" in get_error_message(f"run mux6 {SHORT_RUN} --seed 2 --out out")
    assert Path("out/run.json").read_bytes() == before
    assert "earlier" not in invoke_command(f"run mux6 {SHORT_RUN} --seed 2 --out out --force").stderr
    assert json.loads(Path("out/run.json").read_bytes())["seed"] == 2
    assert (
        "unfinished runs are still there"
        in invoke_command(f"run mux6 {SHORT_RUN} --runs 2 --out out --force").stderr
    )


@pytest.mark.parametrize(
    "line", [f"run mux6 {SHORT_RUN} --out out --force", "resume out --set generations=4"]
)
def test_an_outdated_report_gets_a_note_and_is_kept(line):
    assert "report" not in invoke_command(f"run mux6 {SHORT_RUN} --out out").stderr
    Path("out/report.html").write_text("earlier")
    assert "shows earlier results; to update it: gramgp report out" in invoke_command(line).stderr
    assert Path("out/report.html").read_text() == "earlier"


def test_results_in_subdirectories_do_not_block_a_run():
    invoke_command(f"run mux6 {SHORT_RUN} --out out")
    invoke_command(f"run mux6 {SHORT_RUN} --out .")
    assert list_file_names(".") > RUN_FILES


def test_results_never_replace_what_the_run_reads():
    invoke_command(f"run mux6 {SHORT_RUN} --runs 2 --out out")
    assert list_file_names("out") == {"seed-1", "seed-2"}
    assert "this run reads" in get_error_message(
        f"run out/seed-1/problem.gpg {SHORT_RUN} --runs 2 --out out --force"
    )
    Path("table.csv").rename("history.csv")
    assert "this run reads" in get_error_message(f"fit history.csv --target y {SHORT_RUN} --out . --force")
    assert "seed-1" in get_error_message("predict out history.csv")


def test_varied_values_have_separate_directories():
    invoke_command(f"run mux6 {SHORT_RUN} --vary stop_at=1,-1 --out out")
    assert list_file_names("out") == {"stop_at-1-seed-1", "stop_at--1-seed-1"}


def test_an_invalid_first_variant_fails_before_another_variant_is_saved():
    options = "--vary population=1,50 --start a0 --start a1 --set generations=3 --jobs 2 --seed 1 --out out"
    result = invoke_command(f"run mux6 {options}", 2)
    assert "do not fit in a population of 1" in result.stderr
    assert not Path("out").exists()


def test_fit_describes_its_table_and_saves_a_grammar_to_edit():
    result = invoke_command(f"fit table.csv --target y --ignore kind {SHORT_RUN}")
    for note in ("read 30 rows", "real inputs: x", "left out `id`", str(Path("gramgp-out/table-1"))):
        assert note in result.stderr
    assert "R² 1.0000" in result.stdout and "note:" not in result.stdout
    grammar = Path("gramgp-out/table-1/problem.gpg")
    invoke_command(f"fmt --check {grammar}")
    declarations = grammar.read_text("utf-8").partition("Formula ->")[0]
    grammar.write_text(declarations + "Formula -> const() * x + const()\n", "utf-8")
    assert run_as_json(f"run {grammar.as_posix()} {SHORT_RUN}")[0]["best"]["text"] == "3 * x + 2"
    invoke_command(f"fit table.csv --target kind {SHORT_RUN}")
    assert list_file_names("gramgp-out") == {"table-1", "table-2"}


def test_update_compares_losses_on_the_rows_that_it_learns_from():
    invoke_command(f"fit table.csv --target y --ignore kind --set experts=3 {SHORT_RUN} --out out")
    write_table("complete.csv", {"x": [1, 2], "y": [6, 8]})
    write_table("missing.csv", {"x": [1, "", 2], "y": [6, 7, 8]})
    complete, incomplete = (
        invoke_command(f"update out {name}.csv -o new.json") for name in ("complete", "missing")
    )
    assert incomplete.stdout == complete.stdout and "0.5 before" in incomplete.stdout
    assert "left out 1 row" in incomplete.stderr and "left out" not in complete.stderr
    write_table("empty.csv", {"x": ["", ""], "y": [6, 8]})
    assert "no prediction for any row" in get_error_message("update out empty.csv -o new.json")


def test_the_summary_describes_a_vote():
    assert (
        "the model is a vote of 3 experts" in invoke_command(f"run mux6 {SHORT_RUN} --set experts=3").stdout
    )


def test_predict_update_and_export_take_a_directory_or_a_file():
    invoke_command(f"fit table.csv --target kind --ignore y --set experts=3 {SHORT_RUN} --out out")
    expected = gramgp.load_model("out").predict("table.csv").tolist()
    assert set(expected) == {"+", "-"}
    assert read_predictions("predict out table.csv") == expected
    assert read_predictions("predict out/model.json table.csv -o -") == expected
    assert invoke_command("predict out table.csv --probabilities -o p.csv").stdout == ""
    assert Path("p.csv").read_text().startswith("prediction,p_+,p_-\n")
    assert "errors on these rows" in invoke_command("update out table.csv -o new.json").stdout
    assert gramgp.load_model("new.json").weights == gramgp.load_model("out").update("table.csv").weights
    assert invoke_command("export new.json --to sql").stdout == gramgp.load_model("new.json").export("sql")
    assert "is an input" in get_error_message("predict out table.csv -o table.csv")
    assert "plain text" in get_error_message("predict out table.csv -o p.xlsx")
    assert f"cannot write to {Path('no/p.csv')}" in get_error_message("predict out table.csv -o no/p.csv")


def test_every_example_is_listed_and_has_no_errors():
    names = [line.split()[0] for line in invoke_command("examples").stdout.splitlines()]
    assert {"mux6", "mux11", "parity4", "kinetics"} <= set(names)
    assert set(list_bundled_tables()) <= set(names)
    for name in set(names) - set(list_bundled_tables()):
        assert "no errors" in invoke_command(f"check {name}").stdout
    assert gramgp.parse(invoke_command("examples mux6").stdout) == gramgp.load("mux6")


def test_a_bundled_table_is_read_by_name_unless_a_file_has_that_name():
    line = f"fit churn --target status --test churn_test {SHORT_RUN} --out churn"
    assert "read 2,000 rows of churn\n" in invoke_command(line).stderr
    invoke_command("resume churn --set generations=4")
    invoke_command("examples churn -o copy.csv")
    assert read_predictions("predict churn churn") == read_predictions("predict churn copy.csv")
    assert len(gramgp.load_model("churn").predict("churn_test")) == 1000
    Path("churn_test").write_text("".join(Path("copy.csv").read_text().splitlines(keepends=True)[:21]))
    assert len(read_predictions("predict churn churn_test")) == 20


def test_check_reports_every_error_and_checks_the_table():
    Path("invalid.gpg").write_text("input x: real\nE -> x and x | z\nset populaton = 5\n")
    message = get_error_message("check invalid.gpg")
    assert all(part in message for part in ("invalid.gpg:2:6", "invalid.gpg:2:16", "`population`"))
    Path("unbound.gpg").write_text("target y: real\nE -> x + kind\n")
    assert "--data" in invoke_command("check unbound.gpg").stderr
    assert "category" in get_error_message("check unbound.gpg --data table.csv")


def test_sample_prints_programs_of_the_grammar():
    lines, problem = invoke_command("sample mux6 -n 20 --seed 1").stdout.splitlines(), gramgp.load("mux6")
    assert len(set(lines)) == 20
    assert json.loads(invoke_command("sample mux6 -n 20 --seed 1 --json").stdout) == lines
    assert all(find_derivation(gramgp.parse_program(line, problem).expression, problem) for line in lines)


@pytest.mark.parametrize("name", ["mux6", "kinetics"])
def test_large_sample_is_printed_in_batches_that_continue_a_small_one(name):
    lines = invoke_command(f"sample {name} -n 1200 --seed 1").stdout.splitlines()
    assert len(set(lines)) == 1200
    assert lines[:300] == invoke_command(f"sample {name} -n 300 --seed 1").stdout.splitlines()


def test_sample_ends_quietly_when_its_pipe_is_closed():
    command = [sys.executable, "-m", "gramgp", "sample", "mux6", "-n", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().strip()
        process.stdout.close()
        assert all(line.startswith(b"note: compiling") for line in process.stderr)


def test_file_that_a_fitness_leaves_open_is_flushed_at_exit():
    Path("logged.py").write_text("log = open('log.txt', 'w')\ndef score(text):\n    return log.write('x')\n")
    Path("letters.gpg").write_text('S -> "a" | "b"\nminimize python "logged.score"\nset generations = 1\n')
    subprocess.run([sys.executable, "-m", "gramgp", "run", "letters.gpg", "--jobs", "1"], check=True)
    assert Path("log.txt").read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run mux7", "did you mean `mux6`"),
        ("run mux6 --set populaton=5", "did you mean `population`"),
        ("run mux6 --set crossover=2", "from 0 to 1"),
        ("run mux6 --set population", "NAME=VALUE"),
        ("run mux6 --set seed=3", "--seed 3"),
        ("run mux6 --vary bias=off,some", "not `some`"),
        ("run mux6 --vary bias=off,refine --set bias=off", "both set and varied"),
        ("run mux6 --vary max_depth=8,0 --out out", "max_depth"),
        ("run mux6 --start 'xor(a0, a1)'", "does not derive"),
        ("run mux6 --out table.csv", "is a file"),
        ("run mux6 --data table.csv", "no column `a0`"),
        ("fit absent.csv --target y", "absent.csv"),
        ("fit table.csv --target knid", "did you mean `kind`"),
        ("fit table.csv --target y --weight y", "cannot be the weight"),
        ("fit table.csv --target kind --task regression", "is not a number"),
        ("fit table.csv --target kind --set loss=mse", "does not suit"),
        ("predict table.csv table.csv", "not a model"),
        ("export absent.json --to c", "cannot read absent.json"),
        ("fit drugs --target level", "did you mean drug?"),
        ("run drug", "gramgp fit drug --target"),
        ("examples mux", "did you mean"),
    ],
)
def test_an_error_names_its_cause_and_writes_no_file(line, cause):
    assert cause in get_error_message(line)
    assert list_file_names(".") == {"table.csv"}


def test_output_is_utf_8_whatever_the_locale():
    Path("greek.gpg").write_text("input λ: real\nE -> λ\n", "utf-8")
    command = [sys.executable, "-m", "gramgp", "compile", "greek.gpg"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "input λ" in output.decode()


def interrupt_at(monkeypatch, call_number):
    calls = iter(range(1, call_number + 1))

    def show_generation(self, generation):
        if next(calls) == call_number:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "show_generation", show_generation)


def test_ctrl_c_shows_and_saves_the_best_so_far(monkeypatch):
    interrupt_at(monkeypatch, 2)
    assert (
        "Interrupted after 1 generation,"
        in invoke_command(f"run mux6 {SHORT_RUN} --set bias=off --out out", status=130).stdout
    )
    assert list_file_names("out") == RUN_FILES


def test_an_interrupted_run_is_left_out_of_the_statistics(monkeypatch):
    interrupt_at(monkeypatch, 10)
    report = json.loads(
        invoke_command(f"run mux6 {SHORT_RUN} --set bias=off --runs 5 --jobs 1 --json", status=130).stdout
    )
    assert [run["stop_reason"] for run in report["runs"]] == ["generations", "generations", "interrupted"]
    assert report["summaries"][0]["runs"] == 2


def test_a_full_disk_keeps_the_old_files_and_still_shows_the_result(monkeypatch):
    invoke_command(f"run mux6 {SHORT_RUN} --out out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}

    def fsync(descriptor):
        if os.fstat(descriptor).st_size:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    result = invoke_command(f"run mux6 {SHORT_RUN} --seed 2 --out out --force", status=2)
    assert "training errors" in result.stdout and "cannot write to out: No space" in result.stderr
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
