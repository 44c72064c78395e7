"""A run converts its inputs to SI and its outputs back, and everything that it saves keeps the units."""

import json
import re

import numpy as np
import polars as pl
import pytest
from commands import invoke_command, read_predictions, write_table

import gramgp
from gramgp.compiler.ir.tree_conversion import encode_derivation
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.programs import compile_problem
from gramgp.runtime.learning.encapsulation import encapsulate_subtrees
from gramgp.runtime.learning.learnt_subtrees import LearntSubtrees
from gramgp.runtime.postprocessing.algebraic_simplifier import AlgebraicSimplifier
from gramgp.sklearn import GrammarRegressor
from gramgp.training.default_problem import bind_default_problem
from gramgp.training.prior_knowledge import PriorKnowledge

COLUMNS = "input x: real [mm] in 1..60\ninput t: real [degC] in -20..90\ntarget y: real [degF]"
RULES = "\nE -> E + E | E * E | E / E | E - E | x | t | const() [?] | 1 [m]\n"
PROBLEM = COLUMNS + RULES
RNG = np.random.default_rng(0)
TABLE = {"x": RNG.uniform(1, 50, 60).round(1), "t": RNG.uniform(-10, 80, 60).round(1)}
TABLE["y"] = (TABLE["t"] + 273.15 + 2 * TABLE["x"]) * 1.8 - 459.67
NOTE = "The formula is in SI: it takes x in m, t in K, and gives y in K. Predictions and losses use degF."


def derive_tree(text, grammar):
    expression = gramgp.parse_program(text, grammar.problem).expression
    return encode_derivation(find_derivation(expression, grammar.problem), grammar)


def test_a_run_reads_and_reports_declared_units(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("rows.csv", TABLE)
    write_table("new.csv", {"x": [10, 55], "t": [0, 0]})
    (tmp_path / "law.gpg").write_text(PROBLEM)
    options = "--cv 2 --seed 1 --jobs 1 --set max_evaluations=5000"
    output = invoke_command(f"run law.gpg --data rows.csv {options} --out run").output
    assert NOTE in output and "real inputs: x [mm], t [degC]" in output
    result = gramgp.load_result("run")
    assert result.best.train_loss < 1e-18 and result.model.loss(TABLE) < 1e-18
    assert max(json.loads((tmp_path / "run/run.json").read_text())["cv"]["test_loss"]) < 1e-18
    assert str(result.model).endswith(NOTE) and NOTE in invoke_command("show run").stdout
    assert result.model.input_ranges == {name: (TABLE[name].min(), TABLE[name].max()) for name in "xt"}
    assert not result.model.find_rows_outside_range(TABLE).any()
    assert list(map(float, read_predictions("predict run new.csv"))) == pytest.approx([68, 230])
    assert "outside its training range in 1 of 2 rows" in invoke_command("predict run new.csv").stderr
    assert sorted(result.front_models.inputs[0].values[0]) == pytest.approx(sorted(TABLE["x"]))
    invoke_command("report run")
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert NOTE in page and "residual against x [mm]" in page and "against the prediction [degF]" in page
    assert "Solved" in invoke_command("run run/learnt.gpg --seed 2 --jobs 1").stdout
    assert NOTE in invoke_command("resume run --jobs 1").stdout


def test_the_search_measures_the_loss_that_the_model_has():
    problem = gramgp.parse(f"{PROBLEM}start t")
    result = gramgp.evolve(problem, TABLE, test=TABLE, seed=1, jobs=1, loss="mse", max_size=1, generations=1)
    expected = np.mean((result.model.predict(TABLE) - TABLE["y"]) ** 2)
    assert [result.best.train_loss, result.best.test_loss] == pytest.approx([expected] * 2)
    assert expected == pytest.approx(min(np.var(TABLE["y"]), np.mean((3.6 * TABLE["x"]) ** 2)), rel=0.01)


def test_a_target_formula_is_computed_in_si_on_rows_from_declared_ranges():
    problem = gramgp.parse(f"{COLUMNS} = t + x * 2 [K/mm]{RULES}start t + 2 [K/mm] * x")
    model = gramgp.evolve(problem, seed=1, jobs=1, generations=1).model
    assert model.loss(TABLE) < 1e-18
    assert model.input_ranges["t"] == pytest.approx((-20, 90), abs=2)


def test_a_custom_fitness_calls_programs_in_declared_units():
    differences = []

    def score_program(program):
        expected = gramgp.parse_program(str(program), program.problem)(TABLE)[0]
        differences.extend([program(TABLE)[0] - expected, program(TABLE["x"][0], TABLE["t"][0]) - expected])
        return abs(program(x=10, t=0) - 32)

    problem = gramgp.parse(f"{COLUMNS}\nE -> t | E + E | E * x / 1 [m]")
    result = gramgp.evolve(problem, TABLE, fitness=score_program, seed=1, population=20, generations=1)
    assert str(result.best) == "t" and np.abs(differences).max() < 1e-9


@pytest.mark.parametrize(
    ("start", "derives"),
    [
        *((f"x + {number}", True) for number in ("5 [mm]", "0.005", "1 [km]", "1000 [m]", "1000")),
        *((f"x + {number}", False) for number in ("5 [ms]", "5", "2 [km]", "1000 [s]")),
    ],
)
def test_a_start_has_numbers_in_si_or_in_any_unit_of_their_dimension(start, derives):
    problem = gramgp.parse("input x: real [m]\nE -> x + const(0, 10) [mm] | x + 1 [km]")
    assert (find_derivation(gramgp.parse_program(start, problem).expression, problem) is not None) == derives


@pytest.mark.parametrize("text", ["t * 1 [m] / x", "t + -5 [degC]", "t * x / (x - -2 [m])"])
def test_the_simplifier_keeps_numbers_with_units(text):
    grammar = compile_problem(gramgp.parse(f"{PROBLEM}E -> -5 [degC] | -2 [m]"), TABLE, False)
    simplified, _ = AlgebraicSimplifier(grammar).simplify(derive_tree(text, grammar), lambda _: True)
    programs = [gramgp.parse_program(item, grammar.problem) for item in (text, print_expression(simplified))]
    assert re.findall(r"\[.*\]", programs[1].text) == re.findall(r"\[.*\]", text)
    assert programs[1](TABLE) == pytest.approx(programs[0](TABLE))


def test_a_learnt_subtree_keeps_the_units_of_its_constants():
    subtrees = LearntSubtrees(grammar := compile_problem(gramgp.parse(PROBLEM), TABLE, False))
    for text in ("x + 0.25", "x / 1 [m]"):
        subtrees.add_weight(derive_tree(text, grammar), 1.0)
    text = print_problem(encapsulate_subtrees(grammar.problem, subtrees.list_expressions())[0])
    assert "x + const() [?]" in text and re.search(r"let t1.* = x / 1 \[m\]", text)
    gramgp.parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'fn f(a: real) -> real = python "math.fabs"\nE -> f(t)',
            "units cannot be used with programs that call",
        ),
        ("E -> t\nset pool = boosting", "units cannot be used with `pool = boosting`"),
        ("E -> t + const(0 [K], 5 [K])", "a bound takes no unit"),
        ("E -> t * x / 1e308 [km]", "in SI, this number is too large"),
    ],
)
def test_unsupported_uses_of_units(text, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        gramgp.evolve(gramgp.parse(f"{COLUMNS}\n{text}"), TABLE)


@pytest.mark.parametrize("change", [{"scale": 0}, {"text": "m\ns"}, {"dimension": [1]}, {"offset": "1"}])
def test_a_damaged_unit_in_a_model_is_named(change, tmp_path):
    problem = gramgp.parse(f"{PROBLEM}start t")
    gramgp.evolve(problem, TABLE, seed=1, jobs=1, max_size=1, generations=0).model.save(tmp_path)
    content = json.loads((path := tmp_path / "model.json").read_text())
    content["target"]["unit"] |= change
    path.write_text(json.dumps(content))
    with pytest.raises(gramgp.GramgpError, match=f"damaged.*{next(iter(change))}"):
        gramgp.load_model(path)


def test_closure_is_checked_on_the_range_in_si(tmp_path):
    (path := tmp_path / "law.gpg").write_text("input t: real [degC] in -20..90\nE -> 1 / (t - 300 [K])")
    assert "`t = 26.85 [degC]`" in invoke_command(f"check {path} --closure", status=2).output


@pytest.mark.parametrize(("unit", "scale", "offset"), [("K", 1, 0), ("nK", 1e9, 0), ("degF", 1.8, -459.67)])
def test_a_nonlinear_constant_is_scaled_to_the_target_in_si(unit, scale, offset):
    rows = TABLE | {"y": (TABLE["t"] + 273.15 + TABLE["x"] * 1e6) * scale + offset}
    problem = gramgp.parse(f"{COLUMNS.replace('degF', unit)}\nE -> t + x / const() [?]")
    result = gramgp.evolve(problem, rows, seed=1, jobs=1, loss="mse", population=2, generations=0)
    assert result.best.train_loss < 1e-3 * np.var(rows["y"])


def test_an_unbounded_constant_starts_at_the_scale_of_its_unit():
    times = np.linspace(0, 20, 30)
    text = "input t: real [year]\ntarget y: real\nY -> exp(-t / const(0, inf) [year])\n"
    table = {"t": times, "y": np.exp(-times / 7.3)}
    model = gramgp.evolve(gramgp.parse(text), table, seed=0, max_evaluations=100, jobs=1).model
    assert model.predict(table) == pytest.approx(table["y"], rel=1e-3)


def test_fit_rejects_a_sigma_column_in_another_unit_than_the_target():
    table = {"x": [1.5, 2.5, 3.5], "y": [2.5, 4.5, 6.5], "error": [100, 200, 300]}
    with pytest.raises(gramgp.GramgpError, match="read in the target's unit and not in `mm`"):
        gramgp.fit(table, "y", sigma="error", units={"y": "m", "error": "mm"})


def test_fit_notes_that_c_is_the_coulomb():
    table = {"x": [1.5, 2.5, 3.5], "y": [2.5, 4.5, 6.5]}
    bound = bind_default_problem(table, "y", knowledge=PriorKnowledge(units={"x": "C"}))
    assert "`x` is in coulombs; for degrees Celsius, write `degC`" in bound.notes


def test_the_regressor_takes_the_unit_of_a_series_by_its_name():
    length = np.linspace(1.5, 9, 20)
    regressor = GrammarRegressor(units={"length": "cm", "width": "mm"}, random_state=0, max_evaluations=300)
    regressor.fit(pl.DataFrame({"length": length}), pl.Series("width", 20 * length))
    assert regressor.model_.ensemble.problem.target.unit.text == "mm"
    assert regressor.predict(pl.DataFrame({"length": [3.0]})) == pytest.approx([60])
