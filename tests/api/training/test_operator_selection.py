"""Tests of the `operators` and `exclude_operators` of `fit`."""

from pathlib import Path

import numpy as np
import pytest
from commands import invoke_command, write_table

import gramgp
from gramgp import GramgpError
from gramgp.dsl.analysis.call_inlining import inline_calls
from gramgp.dsl.ast.expressions import Call, OperatorCall, walk
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.frontend import diagnose_source, read_problem_file
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.sklearn import GrammarClassifier, GrammarRegressor
from gramgp.training.default_problem import bind_default_problem
from gramgp.training.law_grammar import LEARNT_PATH
from gramgp.training.operator_selection import DEFAULT_OPERATORS, get_operator_arities, select_operators

X = np.linspace(1, 2, 40)
TABLE = {"x": X, "y": 2 / 3 * X**2 + np.pi / 2}


def collect_operators(expressions):
    """Return the operators of `expressions` and of their learnt functions, except for a minus sign."""
    functions = {function.name: function for function in read_problem_file(LEARNT_PATH).functions}
    expressions = [inline_calls(expression, functions) for expression in expressions]
    nodes = [node for expression in expressions for node in walk(expression)]
    builtins = {node.operator for node in nodes if isinstance(node, OperatorCall)} - {"negate"}
    return {OPERATORS[name].spelling for name in builtins} | {
        x.function for x in nodes if isinstance(x, Call)
    }


@pytest.mark.parametrize("operators", ["+ - ** exp", "+,-, ^,EXP", "+-**Exp", ["+ -", "^", "exp"]])
def test_spellings_of_a_list(operators):
    assert select_operators(operators, None).allowed == {"+", "-", "**", "exp"}


def test_exclusion_applies_to_the_default_or_the_given_operators():
    assert select_operators(None, "sin cos erf").allowed == DEFAULT_OPERATORS - {"sin", "cos"}
    assert select_operators("+ * erf", ["erf"]).allowed == {"+", "*"}


@pytest.mark.parametrize("others", ["", "+ *"])
@pytest.mark.parametrize("name", get_operator_arities())
def test_grammar_generates_exactly_the_selected_operators(name, others):
    problem = bind_default_problem(TABLE, "y", operators=[name, others]).problem
    assert diagnose_source(Source(print_problem(problem)), Path())[1] == []
    generated = [item.body for rule in problem.rules for item in rule.productions if item.weight]
    for bodies in generated, problem.production_bodies:
        assert collect_operators(bodies) - {"<="} == {name, *others.split()}


@pytest.mark.parametrize(
    ("operators", "expected"), [("+ -", "t - 1e+06"), ("+", "t + -1e+06"), ("*", "Input -> t\n")]
)
def test_origin_shift_uses_an_allowed_operator(operators, expected):
    problem = bind_default_problem({"t": X + 1e6, "y": X}, "y", operators=operators).problem
    assert expected in print_problem(problem).replace(": real ->", " ->")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operators": "+ sqr"}, "no numeric operator `sqr`; did you mean `sqrt`"),
        ({"exclude_operators": "ln"}, "did you mean `log`"),
        ({"operators": "+ &"}, "no numeric operator `&`; choose from"),
        ({"operators": "+ nand"}, "no numeric operator `nand`"),
        ({"operators": ["+", 3]}, "given as text"),
        ({"operators": 3}, "given as text"),
        ({"operators": " , "}, "the list of operators is empty"),
        ({"operators": "+", "exclude_operators": "+"}, "every operator is excluded"),
        ({"exclude_operators": "if"}, "the column flag needs `if`"),
        ({"exclude_operators": "sin", "task": "classification"}, "only for a formula"),
    ],
)
def test_invalid_selection(options, message):
    with pytest.raises(GramgpError, match=message):
        gramgp.fit(TABLE | {"flag": X > 1.5}, "y", **options)


def test_command_saves_and_prints_only_the_selected_operators(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("table.csv", TABLE)
    options = "--exclude-operators '/ cos' --seed 1 --set max_evaluations=2000 --out out"
    invoke_command(f"fit table.csv --target y --operators '{' '.join(DEFAULT_OPERATORS)}' {options}")
    expected = DEFAULT_OPERATORS - {"/", "cos"}  # derivatives need both, so no other interpreter is compiled
    assert collect_operators(gramgp.load("out/problem.gpg").production_bodies) == expected
    assert collect_operators(x.expression for x in gramgp.load_model("out").experts) <= expected


def test_estimators():
    features = X.reshape(-1, 1)
    regressor = GrammarRegressor(exclude_operators=["cos"], max_evaluations=500, random_state=0)
    problem = regressor.fit(features, TABLE["y"]).result_.problem
    assert collect_operators(problem.production_bodies) == DEFAULT_OPERATORS - {"cos"}
    with pytest.raises(GramgpError, match="only if `grammar` is None"):
        regressor.set_params(grammar="E -> const()").fit(features, TABLE["y"])
    with pytest.raises(GramgpError, match="only for a formula"):
        GrammarClassifier(exclude_operators="sin").fit(features, X > 1.5)
