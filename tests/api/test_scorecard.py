"""`fit --model scorecard`, edited scorecard grammars, and the stored form."""

import json
from pathlib import Path

import numpy as np
import pytest
from boosted_models import create_random_rows, create_scorecard_model
from commands import invoke_command

import gramgp
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.runtime.scorecard import learner


def create_table(row_count=1500, seed=0):
    """Return columns whose class `y` follows a scorecard of five tests, and its true probabilities."""
    rng = np.random.default_rng(seed)
    age, a, b, noise = rng.integers(18, 80, row_count), *rng.uniform(1, 3, (3, row_count)).round(2)
    plan, flag = rng.choice(list("pqrst"), row_count), rng.random(row_count) < 0.3
    b[rng.random(row_count) < 0.25] = np.nan
    scores = -1 + 3 * (age <= 30) - 2 * (a > 2.5) + 2 * np.isin(plan, ["p", "q"]) - 2 * flag + 2 * np.isnan(b)
    probabilities = 1 / (1 + np.exp(-scores))
    y = np.where(rng.random(row_count) < probabilities, "lost", "kept")
    return {"age": age, "a": a, "b": b, "noise": noise, "plan": plan, "flag": flag, "y": y}, probabilities


def fit_scorecard(table, **arguments):
    return gramgp.fit(table, "y", model="scorecard", seed=1, **arguments)


def run_grammar(rules, table=None, **settings):
    problem = gramgp.parse(f"target y: category\n{rules}\nset pool = boosting")
    return gramgp.evolve(problem, data=table or create_table(600)[0], seed=1, **settings)


def get_points(result):
    card = result.model.ensemble
    return {
        str(gramgp.Program(test, card.problem)): value
        for test, value in zip(card.tests, card.points, strict=True)
    }


def test_fit_recovers_the_tests_and_their_probabilities():
    result, (rows, expected) = fit_scorecard(create_table(3000)[0]), create_table(seed=1)
    points = get_points(result)
    assert {"age <= 30", "a > 2.5", "flag == true"} < points.keys()
    assert len(points) <= 7
    assert max(map(abs, points.values())) <= 20
    assert abs(result.model.predict_proba(rows)[:, 1] - expected).mean() < 0.025
    assert all(DerivationParser(result.problem).parse(expert.expression) for expert in result.model.experts)


def test_saved_problem_and_checkpoint_repeat_the_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = create_table(400)[0]
    rows = (",".join(map(str, row)).replace("nan", "") for row in zip(*table.values(), strict=True))
    Path("t.csv").write_text("\n".join([",".join(table), *rows]))
    output = invoke_command("fit t.csv --target y --model scorecard --seed 3 --out first").output
    expected = str(gramgp.load_model("first"))
    assert expected in output
    assert "does not search" not in output
    assert expected in invoke_command("run first/problem.gpg --seed 3 --out second").output
    assert expected in invoke_command("resume first").output


def test_separable_rows_give_one_test_and_finite_odds():
    x = np.random.default_rng(0).normal(size=200)
    result = fit_scorecard({"x": x, "y": x > 0.4})
    probabilities = result.model.predict_proba({"x": [-5.0, 5.0]})[:, 1]
    assert list(get_points(result).values()) == [1]
    assert 0.001 < probabilities[0] < 0.05 < 0.9 < probabilities[1] < 0.999


def test_noise_gives_the_class_frequencies():
    rng = np.random.default_rng(0)
    table = {f"x{index}": rng.normal(size=200) for index in range(5)} | {"y": np.arange(200) < 50}
    probabilities = fit_scorecard(table).model.predict_proba(table)[:, 1]
    assert abs(probabilities - 0.25).mean() < 0.03


def test_weights_shift_the_probabilities_and_their_scale_does_not():
    table = create_table(600)[0]
    weights = np.where(table["y"] == "lost", 4.0, 1.0)
    first, second = (
        fit_scorecard(table | {"w": weights * factor}, weight="w", experts=3) for factor in (1, 1024)
    )
    probabilities = first.model.predict_proba(table)[:, 1]
    assert np.average(probabilities - (table["y"] == "lost"), weights=weights) == pytest.approx(0, abs=0.01)
    assert str(first.model) == str(second.model)


def test_sample_of_a_rare_class_keeps_its_frequency(monkeypatch):
    monkeypatch.setattr(learner, "MIN_SAMPLE_ROWS", 500)
    rng = np.random.default_rng(0)
    x = rng.integers(10, size=20_000)
    table = {"x": x, "y": rng.random(len(x)) < np.where(x > 7, 0.03, 0.002)}
    model = fit_scorecard(table, experts=1, loss="balanced_errors").model
    assert model.predict_proba({"x": [7, 8]})[:, 1] == pytest.approx([0.002, 0.03], rel=0.4)
    assert model.predict({"x": [7, 8]}).tolist() == [False, True]


def test_timeout_gives_a_smaller_scorecard():
    result = fit_scorecard(create_table()[0], max_seconds=1e-6)
    assert (result.stop_reason, len(result.model.experts)) == ("max_seconds", 1)


def test_points_obey_the_bounds_of_their_production():
    rules = "Points -> if(age <= const(), integer(10, 12), 0) | if(Test, integer(-3, -1), 0)\nTest -> split()"
    points = get_points(run_grammar(rules))
    assert 10 <= points.pop(next(test for test in points if test.startswith("age"))) <= 12
    assert points
    assert all(-3 <= value <= -1 for value in points.values())


def test_only_the_grammars_tests_are_used():
    rules = """Points -> if(Test, integer(-9, 9), 0)
    Test -> plan == "p" | missing(b) and flag | age * 2 > const(80, 100) | <0> split() | a >= const()"""
    result = run_grammar(rules)
    fixed, [comparison] = (
        [test for test in get_points(result) if ("age" in test) == flag] for flag in (False, True)
    )
    assert 'plan == "p"' in fixed
    assert set(fixed) <= {'plan == "p"', "missing(b) and flag"}
    assert 80 <= float(comparison.removeprefix("age * 2 > ")) <= 100
    assert [note.split("`")[1] for note in result.notes if "does not search" in note] == ["a >= const()"]


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("noise", {}, "is for classification.*--model ensemble"),
        ("plan", {}, "two classes, and the training rows have 5 classes; use --model ensemble"),
        ("y", {"experts": 101}, "at most 100 tests"),
    ],
)
def test_unsuitable_fit_is_an_error(target, settings, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        gramgp.fit(create_table(100)[0], target, model="scorecard", **settings)


def test_grammar_without_candidates_is_an_error():
    with pytest.raises(gramgp.GramgpError, match="no test that a scorecard can use"):
        run_grammar("Points -> if(age > 200, integer(-9, 9), 0)")


@pytest.mark.parametrize("test_count", [0, 6])
def test_saved_scorecard_predicts_the_same(tmp_path, test_count):
    model, rows = create_scorecard_model(test_count=test_count), create_random_rows()
    model.save(tmp_path)
    loaded = gramgp.load_model(tmp_path)
    assert np.array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
    assert str(loaded) == str(model)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("points", [1, 2]),
        ("points", [1.5]),
        ("points", [True]),
        ("points", [2**60]),
        ("tests", ["x + 1"]),
        ("scale", 0),
        ("scale", 1e308),
        ("intercept", None),
        ("decision_offsets", [0, 0]),
    ],
)
def test_damaged_scorecard_names_the_field(tmp_path, field, value):
    create_scorecard_model(test_count=1).save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    content["scorecard"][field] = value
    path.write_text(json.dumps(content))
    with pytest.raises(gramgp.GramgpError, match=f"is damaged: .*{field}"):
        gramgp.load_model(path)
