"""Tests that every offspring of the editor is a derivation of the grammar, within all limits."""

import numpy as np
import oracles
import pytest
from engine_helpers import compile_grammar, decode_programs, generate_population
from program_editors import HEADER, create_editor

from gramgp.compiler.ir.flat_tree import LEVEL_UNIT
from gramgp.compiler.ir.production_tables import REAL_VALUE, Limits
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.runtime.screening import program_editor
from gramgp.runtime.screening.neighborhood import EditOptions

# Two sets of operators serve all of them, because each set compiles an interpreter.
GRAMMARS = {
    "flat": "E -> E + E | E * E | <0> E / E | x | <0> z | const(0.5, 2) | <0> const(-9, -3)",
    "unit productions": """
        Sum -> Product | Sum + Product
        Product -> Factor | Product * Factor | Product / Factor | <0> Product + Product
        Factor -> <6> column(real) | <2> const() | integer(2, 4) | Sum
    """,
    "no constants": "E -> E + E | E * E | E / V | V\nV -> x | z | 1.0 | 2.0",
    "functions and lets": """
        fn saturate(a: real, k: real) -> real = a / (k + a)
        let total = x + z
        Rate -> const(0, 2) * Effects
        Effects -> Effect | Effects * Effect
        Effect -> saturate(Level, K) | K / (K + Level) | 1 + const(-1, 1) * Level
        Level -> x | z | total
        K -> const(0.01, 100)
    """,
    "powers": """
        Start -> 2 + Terms
        Terms -> const(0, 10) * Power | Terms * Power | Terms / Power | Terms + Terms
        Power -> Base ** const(-1, 2) | Base ** 2 | <0> Base ** 3 | exp(const(-1, 1) * Base)
        Base -> x | z
    """,
}
OPTIONS = EditOptions(8, 8, 10, 3, 10, 14, 0.3)
PARENT_COUNT, ROUND_COUNT = 4, 4


def assert_valid(population, grammar, limits):
    """Assert that each program derives by productions of positive weight, within `limits` and the bounds."""
    parser = DerivationParser(grammar.problem, uses_zero_weights=False)
    for tree, program in zip(population.extract_trees(), decode_programs(population, grammar), strict=True):
        productions = grammar.productions[tree.nodes % LEVEL_UNIT]
        assert (productions["weight"] > 0).all(), program
        is_within_bounds = (productions["low"] <= tree.values) & (tree.values <= productions["high"])
        assert (is_within_bounds & np.isfinite(tree.values))[productions["value"] == REAL_VALUE].all(), (
            program
        )
        assert oracles.compute_depth(oracles.nest_tree(tree, grammar), grammar) <= limits.depth, program
        assert program.size == tree.size <= limits.size, program
        assert parser.parse(program.expression) is not None, program


@pytest.mark.parametrize("limits", [Limits(12, 40), Limits(5, 15)], ids=str)
@pytest.mark.parametrize("rules", GRAMMARS.values(), ids=GRAMMARS)
def test_offspring_are_valid_derivations(rules, limits):
    grammar, rng = compile_grammar(HEADER + rules, *limits), np.random.default_rng(1)
    editor, offspring_count = create_editor(grammar, 300), 0
    parents = generate_population(grammar, PARENT_COUNT, (1, 5)).extract_trees()
    for key in range(ROUND_COUNT):
        offspring = editor.edit_programs(parents, OPTIONS, limits, key)
        assert_valid(offspring, grammar, limits)
        offspring_count += len(offspring.sizes)
        parents = list(map(offspring.extract_tree, rng.permutation(len(offspring.sizes))[:PARENT_COUNT]))
    assert offspring_count >= 10


def test_offspring_are_the_same_if_several_threads_screen_one_parent(monkeypatch):
    monkeypatch.setattr(program_editor, "MIN_ROWS_PER_PART", 30)
    grammar = compile_grammar(HEADER + GRAMMARS["unit productions"])
    parents = generate_population(grammar, 2, (4, 5)).extract_trees()
    expected, actual = (
        create_editor(grammar, 300, thread_count=count).edit_programs(parents, OPTIONS, grammar.limits, 1)
        for count in (1, 6)
    )
    assert len(expected.sizes) >= 10
    np.testing.assert_equal(actual.extract_trees(), expected.extract_trees())
