"""The selection methods, the NSGA-II ranking, the archives and adaptive parsimony, against their oracles."""

import numpy as np
import oracles
import pytest
from engine_helpers import assert_frequencies_match, compile_grammar, generate_population, parse_population
from hypothesis import given
from hypothesis import strategies as st

from gramgp.runtime.data.block_executor import pack_bits
from gramgp.runtime.selection.archive import ParetoArchive, SizeArchive
from gramgp.runtime.selection.fitness_based import select_by_tournament, select_proportionately
from gramgp.runtime.selection.lexicase import MAX_CANDIDATES, select_by_lexicase
from gramgp.runtime.selection.nsga2 import compute_crowded_ranks
from gramgp.runtime.selection.parsimony import AdaptiveParsimony

FITNESS = np.array([3.0, 0.0, np.inf, 1.0, 1.0, 7.0])
SUMS = "input x: real\nE -> E + E | -E | x"


def draw_parents(select, *arguments):
    """Return the indices of 40,000 parents that the kernel `select` draws with a fixed key."""
    parents = np.empty(40_000, np.int64)
    select(*arguments, 11, parents)
    return parents


@pytest.mark.parametrize("size", [1, 2, 7])
def test_tournament_frequencies_match_the_oracle(size):
    expected = oracles.compute_tournament_probabilities(FITNESS, size)
    assert_frequencies_match(draw_parents(select_by_tournament, FITNESS, size), expected)


def test_proportionate_frequencies_follow_the_adjusted_fitness():
    expected = [1 / 4, 1, 0, 1 / 2, 1 / 2, 1 / 8]
    assert_frequencies_match(draw_parents(select_proportionately, FITNESS), expected)
    assert_frequencies_match(draw_parents(select_proportionately, np.full(3, np.inf)), [1, 1, 1])


@pytest.mark.parametrize(("program_count", "case_count"), [(1, 6), (5, 6), (12, 64), (12, 700), (150, 130)])
def test_lexicase_frequencies_match_a_shuffle_of_the_cases(program_count, case_count):
    rng = np.random.default_rng(program_count + case_count)
    informative = np.unique(rng.random((program_count, 6)) < 0.6, axis=0)
    informative = informative[informative.sum(axis=1) >= min(program_count - 1, 2)]
    failures = np.tile(rng.random(case_count) < 0.5, (len(informative), 1))
    failures[:, rng.choice(case_count, 6, replace=False)] = informative
    sizes, losses = np.ones(len(informative), np.int64), 1.0 * informative.sum(axis=1)
    parents = draw_parents(select_by_lexicase, pack_bits(failures), sizes, losses)
    assert_frequencies_match(parents, oracles.compute_lexicase_probabilities(informative))


def test_lexicase_handles_more_programs_than_a_word_has_bits():
    failures = ~np.eye(130, dtype=bool)
    failures[100] = True
    parents = draw_parents(select_by_lexicase, pack_bits(failures), np.ones(130, np.int64), np.ones(130))
    assert_frequencies_match(parents, np.arange(130) != 100)


def test_lexicase_selects_the_smallest_of_programs_with_equal_failures():
    failures = pack_bits(np.array([[1, 0], [1, 0], [1, 0], [0, 1]], bool))
    parents = draw_parents(select_by_lexicase, failures, np.array([5, 3, 4, 9]), np.ones(4))
    assert_frequencies_match(parents, [0, 1, 0, 1])


def test_lexicase_cycles_through_the_partitions_of_a_large_population():
    failures, parents = np.ones((3 * MAX_CANDIDATES, 1), np.uint64), np.empty(7, np.int64)
    failures[best := [5, MAX_CANDIDATES + 9, 3 * MAX_CANDIDATES - 1]] = 0
    select_by_lexicase(failures, np.ones(len(failures), np.int64), failures[:, 0].astype(float), 1, parents)
    assert parents.tolist() == (best * 3)[:7]


@given(
    st.integers(1, 4).flatmap(
        lambda count: st.lists(st.tuples(*[st.integers(-4, 4)] * count), min_size=1, unique=True)
    )
)
def test_nsga2_ranks_by_front_and_then_by_crowding_distance(points):
    ranks = compute_crowded_ranks(np.array(points, float).T.copy())
    fronts = np.array(oracles.compute_front_ranks(points))
    assert ranks.astype(int).tolist() == fronts.tolist()
    for members in (np.flatnonzero(fronts == front) for front in set(fronts)):
        front = [points[index] for index in members]
        has_ties = any(len(set(values)) < len(front) for values in zip(*front, strict=True))
        if not has_ties:  # with ties, the crowding distances depend on the sort order
            distances = np.array(oracles.compute_crowding_distances(front))
            is_less_crowded = distances[:, None] > distances + 1e-9
            assert not (is_less_crowded & (ranks[members, None] >= ranks[members])).any()


def test_nsga2_ranks_duplicates_after_every_front_and_infinite_losses_last():
    losses, sizes = [1.0, 1.005, 1.0, 2.0, np.inf, 1.005], [3, 3, 3, 3, 1, 4]
    assert compute_crowded_ranks(np.array([losses, sizes]), 0.01).tolist() == [0, 6, 6, 1, 7, 1]


def test_both_archives_hold_the_front_of_all_added_programs():
    grammar, rng = compile_grammar(SUMS, size=30), np.random.default_rng(0)
    size_archive, pareto_archive, added = SizeArchive(30), ParetoArchive(), set()
    for key in range(8):
        population = generate_population(grammar, 15, (0, 6), key)
        population.losses[:] = rng.integers(100, 200, 15) // population.sizes
        size_archive.add(population)
        pareto_archive.add(population, np.array([population.losses, population.sizes]))
        added |= set(zip(population.losses.tolist(), population.sizes.tolist(), strict=True))
        points = sorted(added, reverse=True)
        ranks = oracles.compute_front_ranks(points)
        expected = [point for point, rank in zip(points, ranks, strict=True) if rank == 0]
        assert [(loss, tree.size) for tree, loss in size_archive.get_front()] == expected
        assert {(loss, tree.size) for tree, loss in pareto_archive.get_front()} == set(expected)


def test_pareto_archive_keeps_the_seeds_of_its_programs():
    grammar, archive = compile_grammar(SUMS), ParetoArchive()
    archive.add(parse_population(grammar, "x", "-x"), np.array([[5.0, 4.0], [1, 2]]), [10, 20])
    archive.add(
        parse_population(grammar, "x", "-x", "x + x"), np.array([[5.0, 3.0, 1.0], [1, 2, 3]]), [1, 2, 3]
    )
    seeds_by_size = {tree.size: seed for tree, seed in zip(archive.trees, archive.seeds, strict=True)}
    assert seeds_by_size == {1: 10, 2: 2, 3: 3}


def test_parsimony_coefficient_follows_the_best_program_of_the_previous_generation():
    grammar = compile_grammar("input a, b: bool\nS -> B\nB -> B and not B | a | b")
    population = parse_population(grammar, "a", "a and not b", "a and not (b and not a)")
    population.losses[:], parsimony = [5, 3, 4], AdaptiveParsimony(10, 8)
    assert parsimony.update_fitness(grammar.tables, population).tolist() == [5, 3, 4]
    complexities = np.array([1 + 0, 4 + 2, 7 + 4])
    expected = population.losses + 3 / (10**2 * 6) * complexities
    assert parsimony.update_fitness(grammar.tables, population) == pytest.approx(expected)
