"""Levenberg-Marquardt recovers linear, nonlinear and bounded constants."""

import numpy as np
import pytest
from engine_helpers import compile_grammar, make_real_dataset, parse_population

import gramgp
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.fitness.evaluator import EvaluationOptions
from gramgp.runtime.fitness.native import create_native_evaluator

X, Z, NOISE = np.random.default_rng(0).uniform(0.5, 3, (3, 150))
# The unused rule gives every grammar the same operators, so that one compiled interpreter serves them all.
GRAMMAR_HEADER = """
input x, z: real
target y: real
fn relu(a: real) -> real = if(a > 0, a, 0.0)
fn shared(a: real, b: real) -> real = a * b + exp(a)
Unused -> sin(x) + cos(x) * tan(x) - tanh(x) / exp(x) + log(x) ** sqrt(x) + -abs(x) % min(x, max(x, z))
        | fill(x, relu(x))
"""


def fit_start_program(shape, start, y, x=X, z=Z, weights=None, **overrides):
    """Fit the program `start`, and return its constants in source order and its loss.

    `shape` is the grammar's production, with `#` for each `const()`.
    """
    grammar = compile_grammar(f"E -> {shape.replace('#', 'const()')}" + GRAMMAR_HEADER, size=600)
    population, dataset = parse_population(grammar, start), make_real_dataset(y, weights, x=x, z=z)
    settings = Settings(**{"tuning": 40, "max_size": 600} | overrides)
    create_native_evaluator(grammar, dataset, settings).evaluate(population, EvaluationOptions())
    tree = population.extract_tree(0)
    is_constant = grammar.productions["value"][tree.nodes % LEVEL_UNIT] == REAL_VALUE
    return tree.values[is_constant], population.losses[0]


def fit_from_ones(shape, y, **arguments):
    """Call `fit_start_program` with 1 as the initial value of every constant."""
    return fit_start_program(shape, shape.replace("#", "1.0"), y, **arguments)


@pytest.mark.parametrize("count", [4, 150, 1301])
def test_linear_constants_are_weighted_least_squares_in_one_step(count):
    x, z, y, weights = np.random.default_rng(count).uniform(0.5, 3, (4, count))
    constants, _ = fit_from_ones("# * x - z * # + #", y, x=x, z=z, weights=weights, tuning=1)
    terms, sqrt_weights = np.column_stack([x, -z, np.ones(count)]), np.sqrt(weights)
    assert constants == pytest.approx(
        np.linalg.lstsq(terms * sqrt_weights[:, None], y * sqrt_weights)[0], rel=1e-9
    )


def test_linearly_dependent_terms_are_fitted_exactly():
    constants, loss = fit_from_ones("# * x + # * x + # * (z - z)", 5 * X)
    assert constants[:2].sum() == pytest.approx(5) and loss < 1e-20


def test_fit_succeeds_with_more_constants_than_the_limit():
    shape = " + ".join(["# * x"] * 140)
    assert fit_from_ones(shape, 5 * X)[1] < 1e-15


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("# * exp(# * x) + #", [2, 0.6, -3]),
        ("# * x / (# + x)", [4, 0.3]),
        ("# * x ** #", [0.5, 2.5]),
        ("(x + #) ** 2.5", [0.4]),
        ("sin(# * x) - cos(z * #)", [1.2, 0.8]),
        ("tan(x / (# + 2)) + tanh(z - #)", [1.3, 1.5]),
        ("log(x + #) * sqrt(z + #)", [2, 0.3]),
        ("abs(x - #) + min(z, #)", [1.7, 2]),
        ("max(# * x, z)", [1.4]),
        ("if(x > z, # * x, exp(-(#) * z))", [3, 0.5]),
        ("shared(#, x) + shared(z, #)", [1.5, -2]),
        ("square(# * x + #)", [1.5, 0.5]),
    ],
)
def test_nonlinear_constants_are_recovered(shape, expected):
    text = shape.replace("#", "{}").format(*map(float, expected))
    constants, loss = fit_from_ones(shape, gramgp.parse_program(text, gramgp.parse(GRAMMAR_HEADER))(X, Z))
    assert constants == pytest.approx(expected, rel=1e-6) and loss < 1e-12


def test_free_constants_compensate_for_a_constant_at_its_bound():
    constants, _ = fit_start_program("const(0, 2) * x + #", "1.0 * x + 1.0", 5 * X)
    assert constants == pytest.approx([2, 3 * X.mean()])
    constants, _ = fit_start_program("# * exp(const(0, 0.5) * x)", "1.0 * exp(0.1 * x)", np.exp(X))
    assert constants == pytest.approx([np.exp(1.5 * X).sum() / np.exp(X).sum(), 0.5])


@pytest.mark.parametrize("x_unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("y_unit", [1e-12, 1, 1e12])
def test_fit_is_invariant_to_units(x_unit, y_unit):
    constants, _ = fit_from_ones("# * x + #", y_unit * (2 * X + 3), x=x_unit * X)
    np.testing.assert_allclose(constants, [2 * y_unit / x_unit, 3 * y_unit], rtol=1e-9)
    constants, _ = fit_start_program(
        "# * x / (# + x)", f"1.0 * x / ({2.0 * x_unit} + x)", y_unit * X / (0.3 + X), x_unit * X
    )
    np.testing.assert_allclose(constants, [y_unit, 0.3 * x_unit], rtol=1e-6)


def test_slope_is_recovered_beside_a_large_intercept():
    constants, loss = fit_from_ones("# * x + #", 1e9 + 0.4 * X)
    assert constants - [0, 1e9] == pytest.approx([0.4, 0], abs=1e-4) and loss < 1e-9


def test_log_mse_fits_the_geometric_mean():
    y = 3 * X * NOISE
    assert fit_from_ones("# * x", y, loss="log_mse")[0] == pytest.approx(
        np.exp(np.log(y / X).mean()), rel=1e-2
    )


def test_run_rounds_constants_to_their_significant_digits():
    problem = gramgp.parse(
        "E -> const() * x + const() * z + const() | const() * x - const() * z + const()" + GRAMMAR_HEADER
    )
    result = gramgp.evolve(
        problem, {"x": X, "z": Z, "y": 2.5 * X - 0.125 * Z + 7}, seed=1, generations=2, tuning=3
    )
    assert str(result.best) == "2.5 * x - 0.125 * z + 7" and result.solved
