"""Tests of the constant `pi`, and of constant expressions as the value of a `const()`."""

import math

import numpy as np
import pytest

import gramgp
from gramgp.dsl.ast.expressions import Input, Literal, OperatorCall, Pi, walk
from gramgp.dsl.derivation.expression_parser import expand_derivation, find_derivation
from gramgp.dsl.frontend import bind_problem, read_expression
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.types import Type

HEADER = "input x: real\ntarget y: real\n"


def derive(text, rules):
    problem = gramgp.parse(HEADER + rules)
    derivation = find_derivation(read_expression(text, problem), problem)
    return derivation and expand_derivation(derivation, problem)


def test_pi_is_usable_in_every_statement():
    problem = gramgp.parse(
        "input x: real in 0..1\ntarget y: real = pi * x\nfn area(r: real) -> real = pi * r ** 2\n"
        "let tau = 2 * pi\nE -> area(x) | tau | -pi | E + E\nstart -pi + tau\n"
    )
    assert gramgp.parse(print_problem(problem)) == problem
    program = gramgp.parse_program("area(x) + -pi", problem)
    assert (str(program), program.size) == ("area(x) + -pi", 5)
    assert program(2.0) == pytest.approx(3 * math.pi)


@pytest.mark.parametrize(
    "text",
    [
        "input pi: bool\nE -> not pi",
        "let pi = 3\nE -> pi",
        "E -> pi + 1\npi -> 1 | 2",
        "fn f(pi: bool) -> bool = not pi\nE -> f(true)",
    ],
)
def test_declaration_shadows_pi(text):
    problem = gramgp.parse(text)
    bodies = [item.body for item in (*problem.rules[0].productions, *problem.functions)]
    assert not any(isinstance(node, Pi) for body in bodies for node in walk(body))


def test_function_may_be_named_pi():
    problem = gramgp.parse("fn pi(k: real) -> real = k * pi\nE -> pi(pi)")
    assert problem.rules[0].productions[0].body.arguments == (Pi(),)


def test_column_of_table_shadows_pi():
    problem = gramgp.parse("target y: real\nE -> pi | x")
    for columns, expected in ({"pi": Type.REAL}, Input("pi")), ({}, Pi()):
        bound = bind_problem(problem, {"x": Type.REAL, "y": Type.REAL} | columns)
        assert bound.rules[0].productions[0].body == expected
    problem = gramgp.parse("target y: bool\nE -> not pi")
    assert bind_problem(problem, {"pi": Type.BOOL, "y": Type.BOOL}).rules[0].type is Type.BOOL


@pytest.mark.parametrize(
    "constant", ["pi", "-pi", "2 * pi", "pi / 2", "-pi / 2", "3 * pi / 4", "4 * pi ** 2", "2 / 3"]
)
def test_constant_expression_is_a_value_of_const(constant):
    coefficient, _ = derive(f"{constant} * sqrt(x)", "E -> const() * sqrt(x)").arguments
    assert coefficient.value == eval(constant, {"pi": math.pi})


@pytest.mark.parametrize("constant", ["3 * pi", "1 / 0", "(-2) ** 0.5", "9 ** 999", "1 + pi", "2 * x"])
def test_const_rejects_other_expressions(constant):
    assert derive(f"({constant}) * x", "E -> const(0, 7) * x") is None


def test_constant_expression_prefers_productions():
    expected = OperatorCall("multiply", (Literal(2), Pi()))
    assert derive("2 * pi", "E -> const() | F\nF -> G * G\nG -> 2 | pi") == expected


def test_shadowed_pi_does_not_derive():
    problem = gramgp.parse("input pi: real\nE -> const()")
    assert find_derivation(Pi(), problem) is None
    assert find_derivation(OperatorCall("multiply", (Literal(2), Pi())), problem) is None


def test_start_with_constant_expression_loads():
    x = np.linspace(1, 2, 30)
    problem = gramgp.parse(HEADER + "E -> const() * sqrt(x)\nstart 2 * pi * sqrt(x)")
    result = gramgp.evolve(
        problem, {"x": x, "y": 2 * np.pi * np.sqrt(x)}, seed=1, generations=1, population=10
    )
    assert result.best(x) == pytest.approx(2 * np.pi * np.sqrt(x))
