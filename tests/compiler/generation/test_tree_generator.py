"""Tests the distribution of randomly generated trees and the initial population."""

import numpy as np
import oracles
import pytest
from engine_helpers import (
    assert_frequencies_match,
    compile_grammar,
    decode_programs,
    extract_trees,
    generate_population,
)

from gramgp.compiler.generation.tree_generator import find_max_depth
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.variation.reproduction import Breeder

INPUTS = "input a, b, c, d: real\n"


def sample_programs(rules, depth=0, size=100, count=4000):
    """Return the texts of `count` random immigrants, which unlike an initial population can be duplicates."""
    grammar = compile_grammar(INPUTS + rules, size=size)
    settings = Settings(population=count, elites=0, replacement=1.0, newcomer_depths=(depth, depth))
    population = Breeder(settings, grammar.limits).breed_generation(
        grammar.tables, generate_population(grammar, 1), np.zeros(0, int), 5
    )
    return [str(program) for program in decode_programs(population, grammar)]


@pytest.mark.parametrize(
    ("rules", "depth", "size", "weights"),
    [
        ("E -> <6> a | <0> b | c | <0.5> d", 0, 9, {"a": 6, "b": 0, "c": 1, "d": 0.5}),
        ("E -> <0> a | <1e-9> b | <3e-9> c | <0> d", 0, 9, {"a": 0, "b": 1, "c": 3, "d": 0}),
        ("E -> <50> E + E | <3> a | b", 0, 9, {"a": 3, "b": 1}),
        ("E -> <50> a + b | <3> a | b", 0, 2, {"a": 3, "b": 1}),
        ("E -> <3> -T | T\nT -> a | <2> b", 1, 9, {"-a": 3, "-b": 6, "a": 1, "b": 2}),
        ("E -> column(real) | <2> integer(-1, 0)", 0, 9, {"a": 1, "b": 1, "c": 1, "d": 1, "-1": 4, "0": 4}),
    ],
)
def test_productions_within_the_limits_are_sampled_by_weight(rules, depth, size, weights):
    indices = [list(weights).index(text) for text in sample_programs(rules, depth, size)]
    assert_frequencies_match(indices, list(weights.values()))


def test_a_bounded_constant_is_uniform():
    values = np.array(sample_programs("E -> const(2, 7)"), float)
    assert_frequencies_match(values.astype(int), [0, 0, 1, 1, 1, 1, 1])


@pytest.mark.parametrize(("low", "high"), [(3, np.inf), (-np.inf, -3), (-1e308, 1e308), (-np.inf, np.inf)])
def test_a_constant_is_finite_and_within_its_bounds(low, high):
    values = np.array(sample_programs(f"E -> const({low}, {high})", count=300), float)
    assert np.isfinite(values).all() and low <= values.min() < values.max() <= high


def test_an_initial_population_has_ramped_depths_and_no_duplicates():
    grammar = compile_grammar(INPUTS + "E -> E + E | E * E | -E | a | b | c | d", size=500)
    population = generate_population(grammar, 100, (2, 6))
    roots = [oracles.nest_tree(tree, grammar) for tree in extract_trees(population)]
    assert [oracles.compute_depth(root, grammar) for root in roots] == [2, 3, 4, 5, 6] * 20
    assert len(set(decode_programs(population, grammar))) == 100


def test_duplicates_increase_the_depth():
    grammar = compile_grammar(INPUTS + "E -> -E | a")
    programs = decode_programs(generate_population(grammar, 4, (0, 0)), grammar)
    assert [program.size for program in programs] == [1, 2, 3, 4]


def test_a_program_depends_on_the_key_and_its_index_but_not_on_the_population_size():
    grammar = compile_grammar(INPUTS + "E -> E + E | const()")
    small, large, other_key = (
        decode_programs(generate_population(grammar, count, key=key), grammar)
        for count, key in [(9, 1), (90, 1), (9, 2)]
    )
    assert small == large[:9] and set(small).isdisjoint(other_key)


@pytest.mark.parametrize(
    ("rules", "size", "expected"),
    [
        ("E -> const() * a / (const() + a)", 100, 0),
        ("E -> a | T + b\nT -> c | -U\nU -> integer(0, 3)", 100, 2),
        ("E -> a | <0> -E", 100, 0),
        ("E -> a | E + E", 7, 3),
        ("E -> a | E + E", 100, 8),
    ],
)
def test_the_maximum_depth_is_that_of_the_deepest_derivation_within_the_limits(rules, size, expected):
    grammar = compile_grammar(INPUTS + rules, depth=8, size=size)
    assert find_max_depth(grammar.tables, grammar.limits) == expected
