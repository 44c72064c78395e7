"""Constants are fitted exactly at any magnitude, under every numeric loss."""

import numpy as np
import pytest
from test_constant_fitting import GRAMMAR_HEADER, X, Z, fit_start_program

import gramgp

LOSSES = ("mse", "mae", "log_mse")
# A production with `#` for each constant, and its constants for a target of magnitude `scale`.
SHAPES = {
    "# * x": lambda scale: [6.626 * scale],
    "const(0, inf) * x": lambda scale: [6.626 * scale],
    "# * x + # * z + #": lambda scale: [2 * scale, -0.3 * scale, 5 * scale],
    "# * x * exp(# * z)": lambda scale: [3 * scale, -1.5],
    "(x + #) * (# * z + #)": lambda scale: [0.7, 2 * scale, 3 * scale],
    "exp(# * z) * (# * x)": lambda scale: [0.5, 3 * scale],
    "x / #": lambda scale: [0.3 / scale],
    "# * x + z / #": lambda scale: [2 * scale, 0.3 / scale],
    "x / (# * z + #)": lambda scale: [2 / scale, 0.5 / scale],
    "square(# * x)": lambda scale: [3 * scale**0.5],
}


def fit_shape(shape, constants, loss, x=X):
    """Return the constants fitted, from initial values of 1, to the target that `constants` generate."""
    template = shape.replace("const(0, inf)", "#").replace("#", "{}")
    target = gramgp.parse_program(template.format(*map(float, constants)), gramgp.parse(GRAMMAR_HEADER))(x, Z)
    return fit_start_program(shape, template.format(*[1.0] * len(constants)), target, x=x, loss=loss)[0]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", SHAPES)
def test_constants_are_recovered_at_any_magnitude(shape, loss):
    limit = 1e100 if loss == "mse" or "/" in shape else 1e250  # a divisor's derivative has its square
    for scale in (1 / limit, 1e-34, limit):
        expected = SHAPES[shape](scale)
        np.testing.assert_allclose(fit_shape(shape, expected, loss), expected, rtol=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("input_scale", [-1e-200, -1e40, 1e200])
def test_inputs_may_have_any_magnitude_and_sign(input_scale, loss):
    expected = [2 / input_scale, 3]
    np.testing.assert_allclose(
        fit_shape("# * x + # * z", expected, loss, input_scale * X), expected, rtol=1e-8
    )


@pytest.mark.parametrize("input_scale", [1e-14, 1e14])
def test_factor_in_a_logarithm_is_fitted_in_any_unit(input_scale):
    expected = [2, 4 / input_scale]
    np.testing.assert_allclose(
        fit_shape("# * log(# * x)", expected, "mse", input_scale * X), expected, rtol=1e-8
    )


def test_fit_recovers_a_tiny_coefficient_under_log_mse():
    table = {"x": X, "y": 6.626e-34 * X}
    result = gramgp.fit(table, "y", seed=1, generations=3, loss="log_mse")
    assert str(result.best) == "6.626e-34 * x" and result.solved


@pytest.mark.parametrize(("coefficient", "seed"), [(6.626e-34, 0), (6.626e34, 1)])
def test_a_grammar_with_python_functions_reaches_any_magnitude(coefficient, seed):
    problem = gramgp.parse(
        'input x: real\ntarget y: real\nfn root(a: real) -> real = python "math.sqrt"\nE -> const() * root(x)'
    )
    table = {"x": X[:8], "y": coefficient * np.sqrt(X[:8])}
    result = gramgp.evolve(problem, table, seed=seed, generations=60, population=10, loss="log_mse")
    assert result.best(1.0) == pytest.approx(coefficient, rel=1e-9, abs=0)
