"""Tests that interval arithmetic accepts the partial operators that a grammar guards, and no others."""

import numpy as np
import pytest
from backend_helpers import compile_bounds

import gramgp

FUNCTIONS = """
fn is_small(a: real) -> bool = abs(a) < 1e-9
fn ratio(a: real, b: real) -> real = a / b
fn safe_ratio(a: real, b: real) -> real = if(is_small(b), 0.0, ratio(a, b))
fn x_log_x(a: real) -> real = if(a == 0, 0.0, a * log(a))
"""
GUARDED = [
    *("pdiv(1, x)", "plog(x)", "safe_ratio(z, x)", "x_log_x(abs(x))", "fill(z / x, 0)", "fill(log(x), 0)"),
    *("if(x > 0, log(x), 0.0)", "if(x >= 0, sqrt(x), 0.0)", "if(x > -0.5, log(x + 0.5), 0.0)"),
    *("if(x > z, sqrt(x - z), 0.0)", "if(x > 0, x ** z, 0.0)", "if(x != 0 and z > 0, log(z) / x, 0.0)"),
    *("z / if(x == 0, 1.0, x)", "if(x == 0, 0.0, z % x)", "if(abs(cos(x)) < 1e-6, 0.0, tan(x))"),
    *("pdiv(pdiv(z, x), plog(x))", "pdiv(1, x) * pdiv(1, z) - pdiv(z, x) * x", "sin(pdiv(1, x))"),
    *("exp(pdiv(1, x))", "aq(pdiv(1, x), pdiv(1, z))", "sqrt(pdiv(1, x * x))", "psqrt(plog(pdiv(x, z)))"),
    *("if(abs(x) <= 1, asin(x), 0.0)", "if(x <= 1 and x >= -1, acos(x), 0.0)", "if(x > 0, log10(x), 0.0)"),
]
UNGUARDED = [
    *("pdiv(1, x) + 1 / x", "1 / pdiv(z, x)", "log(plog(x))", "pdiv(log(x), z)", "x_log_x(x)"),
    *("if(z == 0, 1.0, z / x)", "if(x < 1, 1 / x, 0.0)", "if(x >= 0, log(x), 0.0)", "fill(1 / x, log(z))"),
    *("if(x > 0, 1 / (x - 0.37), 0.0)", "if(x == 0, 0.0, sqrt(x))", "exp(1000 * x) + pdiv(1, x)"),
    *("pdiv(1, x) + 1 / (x * x - 3)", "if(x >= -1, asin(x), 0.0)", "if(x >= 0, log10(x), 0.0)"),
]


@pytest.mark.parametrize("text", GUARDED + UNGUARDED)
def test_only_guarded_operators_are_defined_across_zero(text):
    interval = compile_bounds(text + FUNCTIONS)(x=(-1.0, 2.0), z=(-1.0, 2.0))
    assert (interval is not None) == (text in GUARDED)


@pytest.mark.parametrize(("function", "expected"), [("pdiv(E, E)", "pdiv(1.0, x)"), ("plog(E)", "plog(x)")])
def test_a_search_recovers_a_formula_with_a_protected_operator(function, expected):
    problem = gramgp.parse(f"input x: real\ntarget y: real\nE -> E + E | E * E | {function} | x | 1.0")
    x = np.linspace(-2, 2, 40)
    result = gramgp.evolve(
        problem, {"x": x, "y": gramgp.parse_program(expected, problem)(x)}, seed=1, generations=5
    )
    assert str(result.best) == expected and result.solved and not result.notes
