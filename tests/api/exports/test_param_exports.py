"""Every export looks up the values of a `param` by level, as `Model.predict` does."""

import numpy as np
import pytest
import sqlglot
from sql_engines import ENGINES, Database
from test_exports import SPECIAL_TEXTS, assert_agrees, run_c, run_python, run_sympy, with_exact_runners

import gramgp
from gramgp.dsl.analysis.params import list_params, replace_param_values
from gramgp.dsl.ast.expressions import ParamValue, format_label
from gramgp.exports.options import SQL_DIALECTS
from gramgp.runtime.ensemble.ensemble import make_single_model

# By column type: the levels of the model, and one that it lacks.
LEVELS = {
    "category": (
        [*SPECIAL_TEXTS, "B1", "b1", *map(str, range(20)), *(f"lot {n}" for n in range(40))],
        "lot 4x",
    ),
    "int": (list(range(-30, 90, 3)), 1),
    "bool": ([True], False),
}


def build_param_model(text, column_type, levels):
    problem = gramgp.parse(
        f"input x: real\ninput g: {column_type}\ntarget y: real\nparam a per g\nparam k\nS -> {text} | a * k"
    )
    a, k = list_params(problem)
    by_level = ParamValue(
        a, 1.0, tuple(map(format_label, levels)), tuple(0.5 + n for n in range(len(levels)))
    )
    expression = gramgp.parse_program(text, problem).expression
    program = gramgp.Program(replace_param_values(expression, [by_level, ParamValue(k, -2.25)]), problem)
    return gramgp.Model(make_single_model(program, (), "mse"))


def build_case(column_type, text="a * x / (k + a * x)"):
    levels, new_level = LEVELS[column_type]
    column = [*levels, new_level, None]
    return build_param_model(text, column_type, levels), {"x": [1.0] * len(column), "g": column}


@with_exact_runners
@pytest.mark.parametrize("column_type", LEVELS)
def test_an_export_predicts_only_the_known_levels(run, column_type, tmp_path):
    model, table = build_case(column_type, "if(a < 3, k, x ** a)")
    assert np.isnan(model.predict(table)).tolist() == [False] * (len(table["x"]) - 2) + [True] * 2
    assert_agrees(run, model, table, tmp_path)


@pytest.mark.parametrize("text", ["a * x / (k + a)", "if(a < 3, k, x ** a)"])
def test_sympy_has_one_branch_per_level(text, tmp_path):
    model = build_param_model(text, "category", ["u", "it's", "w", "z"])
    assert_agrees(run_sympy, model, {"x": [1.0, 2.0, 3.0, 1.0], "g": ["u", "it's", "z", "new"]}, tmp_path)


@pytest.mark.parametrize("dialect", ENGINES)
@pytest.mark.parametrize("column_type", LEVELS)
def test_databases_look_up_the_levels(dialect, column_type):
    (model, table), database = build_case(column_type), Database(dialect)
    database.load_table(table)
    [actual] = database.select_columns(model.export("sql", dialect=dialect)).values()
    np.testing.assert_allclose(np.array(actual, float), model.predict(table))


@pytest.mark.parametrize("dialect", sorted({*SQL_DIALECTS} - {*ENGINES}))
def test_the_remaining_dialects_parse(dialect):
    sqlglot.parse_one(f"SELECT {build_case('category')[0].export('sql', dialect=dialect)} FROM t", dialect)


def test_a_thousand_levels_need_few_comparisons(tmp_path):
    levels = [f"batch-{number}" for number in range(1000)]
    model, table = build_param_model("a * x", "category", levels), {"x": [2.0] * 1000, "g": levels}
    assert_agrees(run_python, model, table, tmp_path)
    assert_agrees(run_c, model, table, tmp_path)
    (database := Database("sqlite")).load_table(table)
    steps = []
    database.connection.set_progress_handler(lambda: steps.append(1000), 1000)
    [actual] = database.select_columns(model.export("sql")).values()
    assert actual == model.predict(table).tolist()
    assert sum(steps) < 200 * len(levels)  # comparing each level in turn takes over 1,000 for a row


def test_latex_and_dot_show_the_names_and_a_table():
    model = build_param_model("a * x + k", "category", ["50%", 'say "hi"'])
    latex, dot = model.export("latex"), model.export("dot")
    assert r"y &= a \cdot x + k" in latex and r"\text{50\%} & \text{0.5}" in latex
    assert r'label="g  a\n50%  0.5\nsay \"hi\"  1.5"' in dot and '[label="k", shape=box]' in dot


def test_latex_converts_a_param_from_the_unit_of_its_table():
    problem = gramgp.parse("input t: real [min]\ntarget y: real\nparam k [h]\nS -> t / k")
    expression = gramgp.parse_program("t / k", problem).expression
    expression = replace_param_values(expression, [ParamValue(*list_params(problem), 7200.0)])
    model = gramgp.Model(make_single_model(gramgp.Program(expression, problem), (), "mse"))
    latex = model.export("latex")
    assert r"\frac{t \cdot 60}{k \cdot 3600}" in latex and r"\text{k [h]} & \text{2.0}" in latex
    assert "it takes t in s, k in s" in str(model)
