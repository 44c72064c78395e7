"""Tests that every generated or varied tree is a derivation of the grammar, within the limits."""

import numpy as np
import oracles
import pytest
from engine_helpers import (
    compile_grammar,
    decode_programs,
    extract_trees,
    generate_population,
    parse_population,
)
from grammar_strategies import problems
from hypothesis import given, settings
from hypothesis import strategies as st

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.analysis.minimum_costs import compute_minimum_depths, compute_minimum_sizes
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.runtime.learning.online_bias import GrammarLearner
from gramgp.runtime.variation.reproduction import Breeder
from gramgp.support.errors import GramgpError

POPULATION_SIZE = 12
_MUTATION = {"crossover": 0.0, "mutation": 1.0, "point_mutation": 0.0, "nesting_mutation": 0.0}
VARIATIONS = {
    "crossover": {"crossover": 1.0, "mutation": 0.0},
    "subtree": _MUTATION | {"mutation_depth": 3},
    "point": _MUTATION | {"point_mutation": 1.0},
    "nesting": _MUTATION | {"nesting_mutation": 1.0},
    "immigrants": {"replacement": 1.0, "newcomer_depths": (0, 6)},
    "all": {"crossover": 0.7, "mutation": 0.7, "replacement": 0.2, "elites": 1},
}


def breed_children(grammar, parents, variation, key, count=POPULATION_SIZE):
    """Return `count` children of `parents`, bred with the settings `VARIATIONS[variation]`."""
    run_settings = Settings(**{"population": count, "elites": 0, "replacement": 0.0} | VARIATIONS[variation])
    parent_indices = np.arange(count) % len(parents.sizes)
    return Breeder(run_settings, grammar.limits).breed_generation(
        grammar.tables, parents, parent_indices, key
    )


def assert_closed(population, grammar, parser):
    """Assert that each program of `population` is well typed, within the limits and in the language."""
    for tree, program in zip(extract_trees(population), decode_programs(population, grammar), strict=True):
        assert oracles.compute_depth(oracles.nest_tree(tree, grammar), grammar) <= grammar.limits.depth
        assert program.size == tree.size <= grammar.limits.size
        assert program.type.is_assignable_to(grammar.problem.rules[0].type)
        assert parser.parse(program.expression) is not None


def assert_stays_closed(grammar, learns, seed):
    """Assert closure after initialization and each kind of variation, with learning if `learns`."""
    rng, parser = np.random.default_rng(seed), DerivationParser(grammar.problem)
    learner = GrammarLearner(grammar, is_weighted=True)
    population = generate_population(grammar, POPULATION_SIZE, (0, 6), seed)
    assert_closed(population, grammar, parser)
    for variation in VARIATIONS:
        for _ in range(4 * learns):
            population.losses[:] = rng.random(POPULATION_SIZE)
            learner.learn_from(population)
        population = breed_children(grammar, population, variation, int(rng.integers(2**63)))
        assert_closed(population, grammar, parser)


@settings(max_examples=50)
@given(
    problems(), st.sampled_from([3, 0, 1, 6]), st.sampled_from([25, 0, 3]), st.booleans(), st.integers(0, 99)
)
def test_closure_for_random_grammars(problem, extra_depth, extra_size, learns, seed):
    start = problem.rules[0].name
    depth = compute_minimum_depths(problem)[start] - 1 + extra_depth
    size = compute_minimum_sizes(problem)[start] + extra_size
    while True:
        try:
            grammar = CompiledGrammar(problem, Limits(depth, size), TerminalDomains())
            break
        except GramgpError:  # the shallowest program need not be the smallest
            size += 1
            assert size < 1000
    assert_stays_closed(grammar, learns, seed)


@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize(("depth", "size"), [(0, 1), (1, 6), (2, 11), (6, 40)])
def test_closure_for_splits_and_labels(depth, size, learns):
    text = """
        input x: real
        input n: int
        input c: category
        input b: bool
        target y: category
        Tree -> if(Test, Tree, Tree) | label()
        Test -> <3> split() | Test and Test | x < const(0, 1) * integer(1, 4)
    """
    domains = TerminalDomains(("yes", "no"), {"x": [0.5, 1.5, 4.0], "n": [7.0], "c": ["no", "other"]})
    assert_stays_closed(compile_grammar(text, depth, size, domains), learns, depth)


def test_the_longest_chains_of_unit_productions_fit_their_buffers():
    grammar = compile_grammar("input x: real\nA -> <1000> B | x\nB -> <1000> A | <20> A + A", 100, 9)
    population = generate_population(grammar, POPULATION_SIZE, (100, 100))
    for key, variation in enumerate(VARIATIONS):
        assert_closed(population, grammar, DerivationParser(grammar.problem))
        population = breed_children(grammar, population, variation, key)


def breed_texts(variation, *parents, size=5):
    """Return the texts of 600 children of the programs that `parents` spell."""
    grammar = compile_grammar("input a, b, c: real\nE -> E + E | E * E | -E | a | b | c", size=size)
    children = breed_children(grammar, parse_population(grammar, *parents), variation, 1, 600)
    return [str(program) for program in decode_programs(children, grammar)]


def test_crossover_swaps_subtrees_and_keeps_both_children():
    children = breed_texts("crossover", "a + b", "-c")
    assert set(zip(children[::2], children[1::2], strict=True)) == {
        *(("-c", "a + b"), ("c", "-(a + b)")),
        *(("-c + b", "a"), ("c + b", "-a")),
        *(("a + -c", "b"), ("a + c", "-b")),
    }


def test_point_mutation_changes_exactly_one_node():
    assert set(breed_texts("point", "a + b")) - {"a + b"} == {"a * b", "b + b", "c + b", "a + a", "a + c"}


def test_nesting_mutation_wraps_or_unwraps():
    assert set(breed_texts("nesting", "-a", size=3)) == {"a", "-a", "--a"}
