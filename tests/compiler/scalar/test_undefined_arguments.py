"""Tests that a Python function never receives an undefined `int`, and that such a program is invalid."""

import math

import numpy as np
import pytest

import gramgp

DECLARATIONS = """
input n: int
type Sequence
fn factorial(k: int) -> int = python "math.factorial"
fn wrapped(k: int) -> int = factorial(k)
fn is_nan(k: int) -> bool = python "math.isnan"
fn sequence(k: int) -> Sequence = python "builtins.range"
"""


def parse_program(text):
    return gramgp.parse_program(text, gramgp.parse(f"{DECLARATIONS}E -> {text}"))


@pytest.mark.parametrize("text", ["factorial(6 // n)", "wrapped(7 % n + 2)", "factorial(abs(6 // n)) > 0"])
def test_a_native_result_is_missing(text):
    program = parse_program(text)
    assert math.isnan(program(0)) and program(2) > 0
    assert np.isnan(program([0, 2])).tolist() == [True, False]


def test_an_opaque_result_is_an_error_that_names_the_function():
    with pytest.raises(gramgp.GramgpError, match=r"`builtins\.range` cannot be called"):
        parse_program("sequence(6 // n)")(0)


def test_a_missing_input_is_still_passed_as_nan():
    assert parse_program("is_nan(n)")(None) is True


def test_an_int_result_is_never_rounded():
    assert math.isnan(parse_program("factorial(n) % 7")(25))


def test_a_supervised_search_rejects_the_program():
    rules = "target y: int\nE -> if(factorial(6 // n) > 0, 1, 1) | 5"
    result = gramgp.evolve(
        gramgp.parse(DECLARATIONS + rules), {"n": [0, 2], "y": [1, 1]}, seed=1, generations=1
    )
    assert str(result.best) == "5" and not result.notes


def test_a_search_with_custom_fitness_rejects_the_program():
    problem = gramgp.parse(DECLARATIONS + "E -> sequence(6 // n) | sequence(n + 9)")
    result = gramgp.evolve(problem, fitness=lambda program: len(program(0)), seed=1, generations=1)
    assert str(result.best) == "sequence(n + 9)" and not result.notes
