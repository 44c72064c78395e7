"""Tests of the length of a formula's most probable derivation."""

import math

import numpy as np
import pytest
from engine_helpers import compile_grammar, generate_population, parse_population

from gramgp.compiler.ir.flat_tree import LEVEL_UNIT
from gramgp.runtime.screening.description_length import DescriptionCoder
from gramgp.runtime.screening.operator_tables import build_edit_language

PLAIN = "input x, z: real\nE -> E + E | E * E | E / E | <4> Leaf | const()\nLeaf -> column(real)\n"
PIECES = "fn f(a: real, b: real) -> real = a * b / (a + b)\nderived E -> f(E, E) | E * E + 1.0"
CONSTANT_NATS = 3.0
CALL, LEAF, CONSTANT = math.log(10), math.log(10 / 4 * 2), math.log(10) + CONSTANT_NATS


def measure_programs(grammar, population):
    return DescriptionCoder(build_edit_language(grammar).tables).measure_programs(population, CONSTANT_NATS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x * z / (x + z)", CALL + 2 * LEAF),
        ("x * z / (z + x)", CALL + 2 * LEAF),
        ("x * z / (x + x)", 3 * CALL + 4 * LEAF),
        ("x * 2.5 / (x + 2.5)", CALL + LEAF + CONSTANT),
        ("x * 2.5 / (x + 2.6)", 3 * CALL + 2 * LEAF + 2 * CONSTANT),
        ("x * z + 1.0", CALL + 2 * LEAF),
        ("0.99 + x * z", CALL + 2 * LEAF),
        ("x * z + 1.1", 2 * CALL + 2 * LEAF + CONSTANT),
        ("f(x * z + 1.0, z)", 2 * CALL + 3 * LEAF),
    ],
)
def test_a_piece_matches_its_expansion(text, expected):
    grammar = compile_grammar(PLAIN + PIECES)
    assert measure_programs(grammar, parse_population(grammar, text)) == pytest.approx([expected], abs=0.02)


def test_without_pieces_the_length_is_that_of_the_derivation():
    population = generate_population(grammar := compile_grammar(PLAIN), 50)
    # The productions of E and Leaf, then that of `const()`, and that of `column(real)` for each input.
    costs = np.array([*np.log([8, 8, 8, 2, 8, 1]), CONSTANT_NATS, math.log(2), math.log(2)])
    expected = [costs[tree.nodes % LEVEL_UNIT].sum() for tree in population.extract_trees()]
    assert measure_programs(grammar, population) == pytest.approx(expected, rel=0.005)
