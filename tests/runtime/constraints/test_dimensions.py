"""Tests of the kernel that checks a tree's dimensions."""

import numpy as np
import pytest

import gramgp
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import build_population
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.compiler.ir.tree_conversion import encode_derivation
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.frontend import read_expression
from gramgp.runtime.constraints.dimensions import INCONSISTENT, DimensionConstraint

PROBLEM = """
input x: real [m]
input t: real [s]
input v: real [m/s]
target y: real [m]
fn grow(a: real, b: real) -> real = a + a * b
fn twice(a: real, b: real) -> real = a * b + a * b * b
E -> E + E | E * E | E / E | sqrt(E) | exp(E) | E ** const() | E ** (1 / 3) | grow(E, E) | twice(E, E)
    | if(E > 0, E, 0) | max(0, E) | E * 1 [s] + 1 [m] | x | t | v | const() [?]
"""


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("x + v * t", 0),
        ("2.0 * x + 3.0 * v * t", 0),
        ("sqrt(x * v * t)", 0),
        ("(x * x * x) ** (1 / 3)", 0),
        ("(x * x) ** 0.5", 0),
        ("if(t > 0, x, 0)", 0),
        ("max(0, x)", 0),
        ("v * 1 [s] + 1 [m]", 0),
        ("grow(x, x / v / t)", 0),
        ("2.0 * t ** 1.37", 1),
        ("x * exp(2.0 * t)", 1),
        ("2.0 * t / (3.0 + t)", 2),
        ("v", INCONSISTENT),
        ("2.0 * (x + t)", INCONSISTENT),
        ("2.0 * exp(t)", INCONSISTENT),
        ("x ** 1.37", INCONSISTENT),
        ("max(0, t)", INCONSISTENT),
        ("x * 1 [s] + 1 [m]", INCONSISTENT),
        ("twice(2.0, t)", INCONSISTENT),  # one constant cannot take two dimensions
    ],
)
def test_counts_the_constants_that_need_a_dimension(program, expected):
    problem = gramgp.parse(PROBLEM)
    grammar = CompiledGrammar(problem, Limits(12, 50), TerminalDomains())
    tree = encode_derivation(find_derivation(read_expression(program, problem), problem), grammar)
    counts = DimensionConstraint(grammar).count_dimensional_constants(build_population([tree]), np.arange(1))
    assert counts.tolist() == [expected]
