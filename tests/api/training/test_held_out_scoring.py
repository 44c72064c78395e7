"""The test fitness, which scores the front after the search."""

import json
import math
from pathlib import Path

import pytest
from commands import get_error_message, invoke_command
from searches import summarize_result

import gramgp
from gramgp.report.html_report import render_report

GRAMMAR = 'S -> C | "{C}{S}"\nC -> "a" | "b" | "c"\n'
STRINGS = gramgp.parse(GRAMMAR)
RUN = "run strings.gpg --minimize score.compute_error --seed 1 --set generations=3"
MODULE = """
import time

def compute_error(program):
    return abs(len(str(program)) - 4)

def count_letters(program):
    return [100, len(str(program))]

def sleep_on_one_letter(program):
    time.sleep(60 * (len(str(program)) == 1))
    return len(str(program))
"""


def run_search(**options):
    options.setdefault("fitness", lambda program: abs(len(str(program)) - 4))
    return gramgp.evolve(STRINGS, seed=1, generations=3, **options)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("strings.gpg").write_text(GRAMMAR)
    Path("score.py").write_text(MODULE)


def test_front_is_scored_once_without_affecting_the_search():
    calls = []
    result = run_search(
        test_fitness=lambda program, seed: calls.append((program, seed)) or [-program.size, 1]
    )
    assert sorted((program for program, _ in calls), key=lambda program: program.size) == list(result.front)
    assert len({seed for _, seed in calls}) == len(calls) > 1
    assert [program.test_loss for program in result.front] == [1 - program.size for program in result.front]
    assert result.get_front_table()["is_recommended"].sum() == 1
    expected = run_search()
    assert (result.best, result.front) == (expected.best, expected.front)
    assert summarize_result(result)["history"] == summarize_result(expected)["history"]


def test_mapping_gives_the_test_loss_of_the_first_objective(tmp_path):
    result = run_search(
        fitness=lambda program: {"gain": program.size},
        maximize=True,
        test_fitness=lambda program: {"cost": [1, 2], "gain": -program.size},
        out=tmp_path,
    )
    for best in (result.best, gramgp.load_result(tmp_path).best):
        assert best.test_scores == {"cost": 3, "gain": -best.size} and best.test_loss == -best.size
    assert "give it again" in gramgp.resume(tmp_path, fitness=lambda p: {"gain": p.size}).notes[0]


def test_score_that_is_not_finite_is_the_worst():
    assert run_search(maximize=True, test_fitness=lambda _: math.nan).best.test_loss == -math.inf


@pytest.mark.parametrize(("holdout", "is_test_loss"), [(0.0, True), (0.25, False)])
def test_loss_on_test_rows_is_kept(holdout, is_test_loss):
    options = {"seed": 1, "generations": 1, "population": 20, "bias": "off", "holdout": holdout}
    best = gramgp.evolve("mux6", test_fitness=lambda program: 1000 + program.size, **options).best
    assert best.test_scores == {"fitness": 1000 + best.size}
    assert (best.test_loss > 1000) == is_test_loss and best.test_loss >= 0


@pytest.mark.parametrize(("error", "message"), [(KeyError, "KeyError"), (KeyboardInterrupt, "interrupted")])
def test_failure_keeps_the_run_and_the_other_scores(tmp_path, error, message):
    def score_long_programs(program):
        if len(str(program)) < 4:
            raise error
        return 7

    run_search(test_fitness=score_long_programs, out=tmp_path)
    result = gramgp.load_result(tmp_path)
    assert result.best.test_loss == 7 and result.front[0].test_loss is None and message in result.notes[-1]


def test_timeout_fails_one_program(project):
    result = invoke_command(f"{RUN} --test-fitness score.sleep_on_one_letter --set timeout=0.2 --json")
    assert [item["test_loss"] for item in json.loads(result.stdout)["runs"][0]["front"]] == [None, 2, 3, 4]
    assert "it exceeded `timeout = 0.2`" in result.stderr


def test_scores_are_shown_saved_and_resumed(project):
    assert (
        "test score.count_letters 104"
        in invoke_command(f"{RUN} --test-fitness score.count_letters --out run").stdout
    )
    assert "test score.count_letters" in invoke_command("show run").stderr
    assert "test score.count_letters" in render_report(Path("run"))
    assert "--test-fitness score.count_letters" in json.loads(Path("run/run.json").read_text())["command"]
    assert "`score.count_letters`" in get_error_message("resume run")
    assert "test score.count_letters 104" in invoke_command("resume run --trust").stdout
    assert (
        "test score.compute_error 0"
        in invoke_command("resume run --trust --test-fitness score.compute_error").stdout
    )


def test_several_runs_have_the_mean_test_score(project):
    header, row, *_ = invoke_command(f"{RUN} --test-fitness score.count_letters --runs 2").stdout.splitlines()
    assert header.count("test ") == 1 and "test score.count_letters" in header and "104 (104 to 104)" in row


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("size", "a test fitness is a function"),
        ("score.py", "--test-fitness score.FUNCTION"),
        ("score.count_leters", "did you mean `count_letters`"),
        ("command:./absent", "cannot start `./absent`"),
    ],
)
def test_invalid_spec_is_rejected_before_the_search(project, spec, message):
    assert message in get_error_message(f"{RUN} --test-fitness {spec} --out run")
    assert not Path("run").exists()
