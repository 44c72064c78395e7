"""Which numbers of a formula are fitted constants."""

import math

import pytest

import gramgp
from gramgp.runtime.uncertainty.constant_finder import ConstantFinder

RECURSIVE = "E -> E + E | E - E | E * E | E / E | E ** E | E ** 2 | sqrt(E) | const() | x | fill(z, 3.5)"


def find_constants(rules, text):
    problem = gramgp.parse(f"input x, z: real\ntarget y: real\n{rules}")
    return ConstantFinder(problem).find_constants(gramgp.parse_program(text, problem).expression)


@pytest.mark.parametrize(
    ("rules", "text", "expected"),
    [
        (RECURSIVE, "2.5 * x ** 2 - 0.3 * fill(z, 3.5)", [2.5, 0.3]),
        (RECURSIVE, "3.5 * fill(z, 3.5)", [3.5]),
        (RECURSIVE, "2 * pi * sqrt(x)", [2 * math.pi]),
        (RECURSIVE, "x ** 3 / (1 + x ** 1.5)", [1.5]),
        ("E -> const() * x ** const() + const()", "3 * x ** 2 + 1", [3, 2, 1]),
        ("E -> 2 * pi * x * const() + integer(0, 5)", "2 * pi * x * 2.0 + 2", [2]),
        ("E -> x + const(-5, 0) * z", "x - 1.5 * z", [1.5]),
        ("E -> if(split(), const(), 0.5)", "if(x <= 1.25, 4.5, 0.5)", [4.5]),
        ("E -> x + 1.5", "x + 1.5", []),
    ],
)
def test_constants_are_the_numbers_that_a_const_derives(rules, text, expected):
    constants = [item.constant for item in find_constants(rules, text)]
    assert [constant.value for constant in constants] == expected
    assert [constant.name for constant in constants] == [f"c{index + 1}" for index in range(len(expected))]


def test_bounds_and_thresholds_are_recognized():
    rules = "fn step(a: real, b: real) -> real = if(a > b, a, 0.0)\nE -> step(const(0, 2.5) * x, const(0, 9))"
    found = find_constants(rules, "step(2.5 * x, 1.5)")
    assert [(item.is_at_bound, item.constant.is_differentiable) for item in found] == [
        (True, True),
        (False, False),
    ]
