"""Searches with `param`s, through the public interfaces."""

import json
import pickle
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from commands import get_error_message, invoke_command, write_table
from scipy.optimize import least_squares

import gramgp
from gramgp.dsl.printing.problem_printer import print_problem

HEADER = "target y: real\nparam a, b per g\n"
FIXED = HEADER + "E -> a * x / (b + x)\n"
# It has the operators of FIXED, so that both use the same interpreter.
OPEN = HEADER + "E -> E + E | E * E | E / E | <3> Leaf\nLeaf -> <2> x | a | b | const()\n"
A, B = np.linspace(2, 9, 8), np.geomspace(5, 0.5, 8)


def create_table(a=A, b=B, row_count=15, noise=0.01, seed=0):
    rng, codes = np.random.default_rng(seed), np.tile(np.arange(len(a)), row_count)
    x = np.exp(rng.uniform(-2, 3, len(codes)))
    y = a[codes] * x / (b[codes] + x) + noise * rng.normal(size=len(x))
    return {"x": x, "g": np.array([f"lot {code}" for code in range(len(a))])[codes], "y": y}


def run_search(text, table=None, **options):
    options = {"seed": 0, "max_evaluations": 200, "jobs": 1} | options
    return gramgp.evolve(gramgp.parse(text), create_table() if table is None else table, **options)


def list_values(program, name):
    return [value for _, value in sorted(program.params[name].items(), key=lambda item: int(item[0][4:]))]


def test_each_level_gets_its_least_squares_values():
    table = create_table()
    best = run_search(FIXED, table, simplify=False, loss="mse").best
    for index in range(len(A)):
        x, y = table["x"][index::8], table["y"][index::8]
        fit = least_squares(lambda p, x=x, y=y: p[0] * x / (p[1] + x) - y, [5, 2], xtol=1e-14, ftol=1e-14)
        assert [best.params[name][f"lot {index}"] for name in "ab"] == pytest.approx(fit.x, rel=1e-5)


def test_shared_and_crossed_values_are_fitted_together():
    table = create_table(b=np.full(8, 2.5), noise=0)
    table["lab"] = np.arange(len(table["x"])) // 8 % 3
    table["y"] += np.array([0.5, -1, 2])[table["lab"]] + 0.25 * table["x"] ** 2
    text = "target y: real\nparam a per g\nparam d per lab\nparam k\nlet s = x / (k + x)\n"
    result = run_search(text + "E -> a * s + d + const() * x * x + k / k", table)
    assert result.solved and result.best.params["k"] == pytest.approx(2.5)
    assert result.best.params["d"] == pytest.approx({"0": -0.5, "1": -2, "2": 1})
    assert list_values(result.best, "a") == pytest.approx(A)


def test_a_shared_param_has_one_value_in_every_mention():
    x = np.linspace(0.2, 9, 40)
    best = run_search("target y: real\nparam k\nE -> k * x / (k + x)", {"x": x, "y": 3 * x / (1 + x)}).best
    fit = least_squares(lambda k: k * x / (k + x) - 3 * x / (1 + x), [1.0])
    k = best.params["k"]
    assert k == pytest.approx(fit.x[0], rel=0.05) and best(2.0) == pytest.approx(k * 2 / (k + 2))


def test_bounds_and_units_apply_to_every_level():
    text = "input x: real [mmol/L]\ntarget y: real [umol/min]\nparam a [umol/min] in 0..7 per g\n"
    result = run_search(text + "param b [mmol/L] per g\nE -> a * x / (b + x)", create_table(noise=0.001))
    assert list_values(result.best, "a") == pytest.approx(np.minimum(A, 7), rel=0.02)
    assert "a [umol/min]" in str(result.model)


def test_a_needless_param_is_not_recommended():
    text = HEADER + "E -> a * x / (Leaf + x)\nLeaf -> b | const()"
    assert list(run_search(text, create_table(b=np.full(8, 2.5))).best.params) == ["a"]
    assert list(run_search(text, create_table(b=np.linspace(2.4, 2.6, 8))).best.params) == ["a", "b"]


def test_a_constant_that_the_params_absorb_becomes_one():
    best = run_search(HEADER + "E -> const() / (a + b / x)").best
    assert str(best) == "1 / (a + b / x)" and list_values(best, "a") == pytest.approx(1 / A, rel=0.02)


def test_the_result_does_not_depend_on_the_threads():
    first, second = (run_search(OPEN, max_evaluations=1500, jobs=jobs).front for jobs in (1, 3))
    assert first == second and len(first[-1].params) == 2


@pytest.mark.parametrize("loss", ["mae", "log_mse"])
def test_other_losses_fit_the_levels(loss):
    table = create_table(noise=0.001)
    table["y"][:8] += 0 if loss == "log_mse" else 5
    assert list_values(run_search(FIXED, table, loss=loss).best, "b") == pytest.approx(B, rel=0.05)


def test_a_sample_keeps_complete_groups_and_every_level_is_fitted():
    a = np.linspace(2, 9, 300)
    result = run_search(FIXED, create_table(a, a / 3, row_count=6, noise=0), sample=60)
    assert list_values(result.best, "b") == pytest.approx(a / 3)


def test_a_requirement_holds_in_every_level():
    table = create_table(a=A - 2.5)  # only the first level decreases
    text = HEADER + "require increasing in x\nE -> a * x / (b + x) | a + b * x * 0"
    assert "/" not in str(run_search(text, table).best)
    assert "/" in str(run_search(text).best)


def test_a_shared_param_is_moved_to_a_value_that_satisfies_a_requirement():
    table = create_table()
    text = "target y: real\nparam a in 0..20\nrequire output in 0..3\nE -> a * x / (2 + x)"
    assert 2.9 < run_search(text, table, population=20).model.predict(table).max() <= 3


def test_a_requirement_that_only_a_level_outside_the_sample_violates_is_named():
    text = HEADER + "require increasing in x\nE -> a * x / (b + x)"
    with pytest.raises(gramgp.GramgpError, match="`require increasing in x` could not be proved for a"):
        run_search(text, create_table(a=np.where(A[3] == A, -1, A)), sample=15, population=20)


@pytest.mark.parametrize("seed", range(3))
def test_a_shared_param_converges_after_steps_that_overshoot(seed):
    text = "target y: real\nsigma 1%\nparam a per g\nparam b in 0..50\nE -> a * x / (b + x)"
    table = create_table(b=np.full(8, 1.4), noise=0)
    best = run_search(text, table, seed=seed, population=2, max_evaluations=2).best
    assert best.params["b"] == pytest.approx(1.4)


def test_a_param_converges_from_a_start_that_needs_a_high_damping():
    x = np.linspace(255.4, 258.2, 60)
    text, table = "target y: real\nparam k, e\nE -> k * (e - x)", {"x": x, "y": 0.006 * (255.37 - x)}
    assert run_search(text, table, seed=1, population=20).best.params == {"k": 0.006, "e": 255.37}


def test_a_new_or_missing_level_gets_no_prediction():
    table, test = create_table(), {"x": [1.0] * 3, "g": ["lot 0", "lot 99", None], "y": [0.3] * 3}
    table["g"] = [None, *table["g"][1:]]
    result = run_search(FIXED, table, test=test)
    assert np.isnan(result.model.predict(test)).tolist() == [False, True, True]
    assert np.isnan(result.best(x=1.0, g="lot 99")) and result.row_counts == (119, 1)
    assert "left out 2 test rows whose level of `g` no training row has" in result.notes


@pytest.mark.parametrize(
    ("statement", "codes"), [("", [7, 3]), ("input g: int", [7, 3]), ("input g: bool", [1, 0])]
)
def test_integers_and_booleans_are_levels(statement, codes):
    table = create_table(A[:2], B[:2], noise=0) | {"g": codes * 15}
    result = run_search(f"{statement and 'input x: real'}\n{statement}\n{FIXED}", table)
    level = "true" if "bool" in statement else "7"
    assert result.best.params["a"][level] == pytest.approx(A[0])
    assert result.model.predict(table) == pytest.approx(table["y"])


def test_a_run_is_saved_resumed_and_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("rates.csv", table := create_table())
    Path("rates.gpg").write_text(f'data "rates.csv"\n{OPEN}start a * x / (b + x)\n')
    summary = invoke_command("run rates.gpg --seed 0 --set generations=2 --cv 2 --out run").stdout
    assert summary.count("lot 7") == 1
    invoke_command("resume run --set generations=3")
    result, uninterrupted = (
        gramgp.load_result("run"),
        gramgp.evolve(gramgp.load("rates.gpg"), seed=0, generations=3),
    )
    assert (
        result.front == uninterrupted.front and pickle.loads(pickle.dumps(result.best)) == uninterrupted.best
    )
    assert "lot 7" in invoke_command("show run").stdout
    invoke_command("report run")
    assert "lot 7" in Path("run/report.html").read_text()
    learnt = gramgp.evolve(gramgp.load("run/learnt.gpg"), seed=0, generations=1)
    assert learnt.model.loss(table) < 2e-4
    assert "cannot be grouped by `g`" in get_error_message("run rates.gpg --cv 2 --cv-group g")

    content = json.loads(Path("run/model.json").read_text())
    content["experts"][0]["params"][0]["level_values"].pop()
    Path("run/model.json").write_text(json.dumps(content))
    assert "one value for each" in get_error_message("show run/model.json")


def test_the_experts_of_a_vote_have_separate_values():
    table, result = create_table(), run_search(OPEN, experts=2, max_evaluations=1200)
    database = sqlite3.connect(":memory:")
    query = f"SELECT {result.model.export('sql')} FROM (SELECT ? AS x, ? AS g)"
    [(actual,)] = database.execute(query, (table["x"][0], str(table["g"][0])))
    database.close()
    assert len(result.model.experts) == 2 and actual == pytest.approx(result.model.predict(table)[0])


def test_a_custom_fitness_sees_one_value_for_a_param():
    def compute_fitness(program):
        k = program.params["k"]
        assert program(2.0) == pytest.approx(k * (2 + k))
        return (k - 3) ** 2

    problem = gramgp.parse("input x: real\nparam k in 0..9\nE -> k * (x + k)")
    result = gramgp.evolve(problem, fitness=compute_fitness, seed=0, max_evaluations=600)
    assert result.best.params["k"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (FIXED, {"fitness": len}, "custom objectives have no residuals"),
        (FIXED, {"pool": "boosting"}, "the `param` `a` would have no one value"),
        (FIXED, {"loss": "errors"}, "`loss = errors` has no derivative"),
        (FIXED.replace("per g", "per x"), {}, "`x` holds .*, which is not an integer"),
        (FIXED.replace("per g", "per h"), {}, "no rule, `let` or column named `h`"),
        (FIXED.replace("per g", "per y"), {}, "`y` is the target"),
        (FIXED.replace("per g", "per E"), {}, "`per` needs a column"),
        (FIXED + "let a = 1", {}, "`a` is already a `param`"),
        (FIXED + "require uses g", {}, "`g` is a `per` column"),
        ("target y: bool\nparam a per g\nE -> x < a", {}, "needs a numeric `target`"),
        ("input x: real\ntarget y: real = a\nparam a\nE -> a * x", {}, "formula cannot depend on it"),
    ],
)
def test_what_cannot_be_fitted_is_refused(text, options, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        run_search(text, **options)


def test_a_compiled_module_cannot_hold_a_param(tmp_path):
    (path := tmp_path / "rates.gpg").write_text("input x: real\nparam k\nE -> k * x")
    assert "cannot hold the `param` `k`" in get_error_message(f"compile {path} -o {tmp_path / 'rates.py'}")


def test_a_parsed_program_has_no_values():
    problem = gramgp.parse(f"input x: real\n{FIXED}")
    assert gramgp.parse(print_problem(problem)) == problem
    with pytest.raises(gramgp.GramgpError, match="`a` has no value"):
        gramgp.parse_program("a * x", problem)(1.0, "lot 0")


def test_a_divisor_far_from_one_is_fitted_within_a_small_default_budget():
    x = np.linspace(0, 2e9, 40)
    table = {"x": x, "g": np.tile(["p", "q"], 20), "y": np.tile([3, 5], 20) * np.exp(-x / 7e8)}
    table["y"] += np.random.default_rng(0).normal(0, 0.001, 40)
    problem = gramgp.parse("target y: real\nparam a per g\nparam tau\nE -> a * exp(-x / tau)\n")
    result = gramgp.evolve(problem, table, seed=0, jobs=1)
    assert result.best.params["tau"] == pytest.approx(7e8, rel=0.01)
    assert result.evaluations <= 1000


def test_predict_names_the_per_column_of_a_row_without_a_prediction(tmp_path):
    run_search(FIXED).save(tmp_path / "run")
    (tmp_path / "new.csv").write_text("x,g\n1,lot 99\n")
    result = invoke_command(f"predict {tmp_path}/run {tmp_path}/new.csv")
    assert "`g` has a level that no training row had" in result.stderr
