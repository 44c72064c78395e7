"""Tests that messy equivalents of laws are post-processed to the laws, and that no coincidence is snapped."""

import math
import re

import numpy as np
import pytest
from engine_helpers import compile_grammar, parse_population

import gramgp
from gramgp.dsl.ast.expressions import Literal
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.runtime.postprocessing.constant_refitting import move_constants
from gramgp.runtime.postprocessing.constant_rounding import measure_tree, round_constants
from gramgp.runtime.postprocessing.pruning import build_rescored_archive
from gramgp.runtime.postprocessing.simple_values import get_simple_values
from gramgp.training.default_problem import bind_default_problem


def postprocess_formula(text, law, noise, row_count=500, names="xy", **overrides):
    """Fit the constants of `text` to `law` with relative `noise`, and return it post-processed."""
    rng = np.random.default_rng(1)
    inputs = dict(zip(names, rng.uniform(0.5, 4, (2, row_count)), strict=True))
    target = eval(law, dict(vars(np)), inputs) * (1 + noise * rng.standard_normal(row_count))
    bound_problem = bind_default_problem(inputs | {"z": target}, "z")
    with bound_problem.create_run(1, {"loss": "relative_mse", "population": 10} | overrides) as run:
        trees = parse_population(run.context.grammar, text).extract_trees()
        (tree,) = build_rescored_archive(trees, run.context.evaluator).list_trees()
        return run.finalizer.create_candidate(tree)


def mask_floats(program):
    return re.sub(r"\d+\.\d+", "c", str(program))


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("6.0 * x ** 0.45 * y ** -0.55 + 0.1", "2 * pi * sqrt(x / y)"),
        ("1.1 * x ** 1.4 + 0.1 * y", "x ** 1.5"),
        ("0.6 * x ** 0.9 * y ** 2.1", "x * y ** 2 / 2"),
        ("2.1 * x + 1.9 * y + 0.1", "2 * (x + y)"),
        ("0.1 * x / y / y", "x / (4 * pi * y ** 2)"),
        ("0.4 * exp(-0.45 * x ** 2.1)", "exp(-x ** 2 / 2) / sqrt(2 * pi)"),
        ("2.0 * x / (2.1 * y + 1.9) + 0.1", "x / (1 + y)"),
        ("1.1 * y * sin(0.3 * x + 1.5)", "y * cos(x / 3)"),
    ],
)
def test_law_is_printed_as_published(text, law, noise):
    assert str(postprocess_formula(text, law, noise).program) == law


@pytest.mark.parametrize(
    ("text", "law", "noise", "expected"),
    [
        ("8.0 * x", "8.314 * x", 0.01, "c * x"),
        ("8.0 * x", "8 * pi / 3 * x", 0.2, "c * x"),  # too imprecise to tell from its neighbours
        ("8.0 * x", "7 * x", 0.2, "c * x"),
        ("1.0 * x + 270.0", "x + 273.15", 0.001, "x + c"),
        ("1.0 * x ** 0.7 * y ** 0.9", "1.7 * (x * y) ** 0.8", 0.01, "c * (x * y) ** c"),
        ("1.0 * x + 2.0 * y", "1.37 * (x + y)", 0.01, "c * (x + y)"),
        ("0.5 * y / sqrt(x + 0.4)", "y / sqrt(1 + 2.7 * x)", 0.01, "y / sqrt(1 + c * x)"),
    ],
)
def test_other_constants_stay_decimals(text, law, noise, expected):
    assert mask_floats(postprocess_formula(text, law, noise).program) == expected


def test_exact_data_keeps_its_digits_and_small_terms():
    candidate = postprocess_formula("8.0 * x + 0.1 * y + 0.1", "8.314 * x + 1e-6 * y", 0)
    assert str(candidate.program) == "8.314 * x + 1e-06 * y"


def test_correlated_constants_get_few_digits():
    program = postprocess_formula("1e-50 * (1e8 * x) ** 6.1", "3.3e-50 * (1e8 * x) ** 6.2", 0.01).program
    assert re.fullmatch(r"1\.31\d? \* x \*\* 6\.2", str(program)), program


@pytest.mark.parametrize("loss", ["mse", "mae", "log_mse"])
def test_every_loss_snaps(loss):
    law = "3 * x / y ** 2"
    assert str(postprocess_formula("2.9 * x ** 1.1 * y ** -1.9", law, 0, loss=loss).program) == law


def test_model_selection_counts_a_multiple_of_pi_as_one_node():
    candidate = postprocess_formula("6.0 * x", "2 * pi * x", 0)
    assert (candidate.tree.size, candidate.program.size) == (3, 5)


def test_pi_is_a_decimal_if_a_column_has_its_name():
    program = postprocess_formula(
        "6.0 * x + 1.0 * pi", f"{math.tau} * x + 2 * pi", 0.001, names=("x", "pi")
    ).program
    assert mask_floats(program) == "c * x + 2 * pi"
    assert len(str(program)) < 20


def test_snapping_respects_bounds_and_operators():
    problem = gramgp.parse("input x: real\ntarget z: real\nF -> const(0, 5) * x + const(2.0001, 3)")
    x = np.linspace(1, 5, 50)
    result = gramgp.evolve(problem, {"x": x, "z": x / 3 + 2}, seed=1, generations=1, population=10)
    assert mask_floats(result.best) == "c * x + c"


@pytest.mark.parametrize(
    ("value", "expected"),
    [(1.2e14, "1.2e+14"), (-3e8, "-3e+08"), (299792458.0, "299792458.0"), (1e5, "100000.0"), (1e22, "1e+22")],
)
def test_large_constants_have_an_exponent(value, expected):
    assert print_expression(Literal(value)) == expected


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_a_value_that_is_not_finite_equals_no_simple_value(value):
    assert get_simple_values(False, frozenset({"divide"})).find_equal(np.float64(value)) is None


@pytest.mark.parametrize("change", [1e300, np.inf, np.nan])
def test_a_constant_is_not_moved_to_a_value_that_is_not_finite(change):
    grammar = compile_grammar("input x: real\nE -> const() * x")
    (tree,) = parse_population(grammar, "1e100 * x").extract_trees()
    moved = move_constants(tree, np.flatnonzero(tree.values), np.array([change]), grammar)
    assert np.array_equal(moved.values, tree.values)


def test_a_constant_without_effect_does_not_compensate_for_rounding():
    x = np.linspace(1, 2, 50)
    with bind_default_problem({"x": x, "z": 1.2345 * x + np.cos(99 * x)}, "z").create_run(1, {}) as run:
        evaluator = run.context.evaluator
        (tree,) = parse_population(run.context.grammar, "1.2345 * x * tanh(1e290 * x)").extract_trees()
        nodes, covariance = evaluator.find_constants(tree), np.array([[1e-2, -1e60], [-1e60, 1e150]])
        rounded = round_constants(tree, measure_tree(tree, evaluator), evaluator, nodes, covariance)
    assert rounded.values[nodes[0]] != 1.2345 and rounded.values[nodes[1]] == 1e290


def test_refitting_may_end_on_a_simple_value():
    x = np.linspace(1, 2, 50)
    with bind_default_problem({"x": x, "z": 3 * x}, "z").create_run(1, {}) as run:
        (tree,) = parse_population(run.context.grammar, "3.0001 * x").extract_trees()
        assert str(run.finalizer.create_candidate(tree, is_thorough=False).program) == "3 * x"
