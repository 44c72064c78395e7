"""A fitness that returns a mapping, with one objective for each key."""

import json
import math
import sys
from pathlib import Path

import pytest
from commands import get_error_message, invoke_command
from searches import summarize_result

import gramgp
from gramgp import GramgpError
from gramgp.report.html_report import render_report

GRAMMAR = 'S -> C | "{C}{S}"\nC -> "a" | "b" | "c"\n'
STRINGS = gramgp.parse(GRAMMAR)
SMALL_RUN = {"seed": 1, "population": 20, "generations": 4}
MODULE = """
def compute_scores(program):
    text = str(program)
    return {"error": abs(len(text) - 6), "<b>": text.count("b")}

def compute_error(program):
    return compute_scores(program)["error"]

def count_matches(program):
    return compute_scores(program)["<b>"]
"""


def compute_scores(program):
    text = str(program)
    return {"error": [abs(len(text) - 6), text.count("c")], "matches": text.count("b")}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("strings.gpg").write_text(GRAMMAR)
    Path("score.py").write_text(MODULE)


def run_as_json(options):
    line = f"run strings.gpg --seed 1 --set generations=4 --json {options}"
    return json.loads(invoke_command(line).stdout)["runs"][0]


def test_one_call_scores_all_keys():
    texts = []
    result = gramgp.evolve(
        STRINGS,
        fitness=lambda p: texts.append(str(p)) or compute_scores(p),
        maximize=["matches"],
        **SMALL_RUN,
    )
    assert len(texts) == len(set(texts))
    assert result.objective_names == ["error", "matches"] and result.settings.selection == "nsga2"
    assert [objective.maximize for objective in result.objectives] == [False, True]
    for program in result.front:
        scores = compute_scores(program)
        assert program.objectives == (sum(scores["error"]), scores["matches"])
    assert result.best.train_loss == min(program.objectives[0] for program in result.front)


def test_noisy_calls_equal_the_evaluations_even_after_rejected_programs():
    seeds = []

    def fitness(program, seed):
        seeds.append(seed)
        return math.inf if len(seeds) < 4 else compute_scores(program)

    result = gramgp.evolve(STRINGS, fitness=fitness, **SMALL_RUN)
    assert len(seeds) == len(set(seeds)) == result.evaluations


def test_mapping_searches_as_separate_functions_do(project):
    separate = run_as_json("--minimize score.compute_error --maximize score.count_matches --minimize size")
    mapping = run_as_json("--minimize score.compute_scores --maximize key:<b> --minimize size")
    assert mapping["front"] == separate["front"] and mapping["best"] == separate["best"]
    assert [tuple(item.values()) for item in mapping["objectives"]] == [
        ("error", False),
        ("<b>", True),
        ("size", False),
    ]


def test_saved_run_keeps_its_keys_and_directions(project):
    run_as_json("--maximize score.compute_scores --minimize key:error --out run")
    assert 'minimize key "error"' in Path("run/problem.gpg").read_text()
    loaded = gramgp.load_result("run")
    assert [(item.name, item.maximize) for item in loaded.objectives] == [("error", False), ("<b>", True)]
    assert "error  <b>" in invoke_command("show run").stderr
    assert "&lt;b&gt;" in render_report(Path("run"))
    Path("score.py").write_text(MODULE.replace('"error"', '"distance"'))
    assert "the keys `distance` and `<b>`, but `error` and `<b>`" in get_error_message("resume run --trust")


@pytest.mark.parametrize("islands", [1, 2])
def test_resumed_run_equals_an_uninterrupted_one(tmp_path, islands):
    options = {"fitness": compute_scores, "maximize": "matches", "islands": islands, **SMALL_RUN}
    gramgp.evolve(STRINGS, out=tmp_path, **options | {"generations": 2})
    resumed = gramgp.resume(tmp_path, fitness=compute_scores, generations=4)
    assert summarize_result(resumed) == summarize_result(gramgp.evolve(STRINGS, **options))


def test_resume_rejects_a_fitness_that_has_become_a_mapping(tmp_path):
    gramgp.evolve(STRINGS, fitness=lambda program: program.size, out=tmp_path, **SMALL_RUN)
    with pytest.raises(GramgpError, match="now returns a mapping"):
        gramgp.resume(tmp_path, fitness=compute_scores)


def test_keys_may_be_words_that_gramgp_uses(tmp_path):
    def fitness(program):
        return {"auc": abs(len(str(program)) - 3), "size": 100 + len(str(program)), "program": 7}

    gramgp.evolve(STRINGS, fitness=fitness, out=tmp_path, **SMALL_RUN)
    table = gramgp.load_result(tmp_path).get_front_table()
    assert table["size_"].min() == 101 and table["program_"].max() == 7 and table["auc"].min() == 0
    assert invoke_command(f"show {tmp_path.as_posix()}").stderr.split()[:3] == ["size", "auc", "size"]


def test_command_may_print_a_json_object(project):
    Path("score.py").write_text('print(\'{"length": %d, "cases": [1, 2]}\' % len(input()))')
    options = (
        f"--minimize 'command:\"{Path(sys.executable).as_posix()}\" -S score.py' --set max_evaluations=3"
    )
    best = run_as_json(f"{options} --set population=3")["best"]
    assert best["objectives"] == [len(best["text"]), 3]


@pytest.mark.parametrize(
    ("outputs", "maximize", "message"),
    [
        ([{}], None, "an empty mapping"),
        ([{1: 2.0}], None, "the key 1 cannot name an objective"),
        ([{"a\nb": 2.0}], None, "cannot name an objective"),
        ([{"a": "text"}], None, "'text' for the key `a`, not a number"),
        ([{"a": 1}, {"b": 1}], None, "the keys `b`, but `a` for another program"),
        ([{"a": 1}, 1.0], None, "no mapping, but `a` for another program"),
        ([1.0, {"a": 1}], None, "a mapping, but a number"),
        ([{"a": 1}], ["b"], "the key `b` has a direction, but the fitness returns only `a`"),
        ([1.0], ["b"], "the key `b` has a direction, but the fitness returns no mapping"),
        ([{"a": 1}], {"a": False}, "a list of the keys"),
    ],
)
def test_invalid_mapping_is_rejected(outputs, maximize, message):
    remaining = iter(outputs)
    with pytest.raises(GramgpError, match=message):
        gramgp.evolve(STRINGS, fitness=lambda _: next(remaining, outputs[-1]), maximize=maximize, **SMALL_RUN)


def test_key_must_not_duplicate_another_objective():
    with pytest.raises(GramgpError, match="two objectives are named `size`"):
        gramgp.evolve(gramgp.parse(f"{GRAMMAR}minimize size"), fitness=lambda _: {"size": 1}, **SMALL_RUN)
