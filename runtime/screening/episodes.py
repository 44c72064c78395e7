"""Draws the limits of an exploration's episodes, so that each follows another path."""

import random
from typing import NamedTuple

from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree
from gramgp.runtime.screening.operator_tables import NONE, POWER, OperatorTables

FIRST_COMPLEXITY, FIRST_CONSTANT_COST = 40, 2  # a complexity is above the grammar's minimum size
COMPLEXITIES, CONSTANT_COSTS = (20, 50), (1, 3)  # the ranges of those in later episodes
PARENT_COUNTS = 160, 80  # of an episode, by whether it may be restricted
RESEEDING_PROBABILITY = 0.3  # that an episode also starts from a random archived program
RESTRICTION_PROBABILITY, RESTRICTED_RESEEDING_PROBABILITY = 0.8, 0.6
MAX_SEED_SHARE = 0.6  # of a restricted episode's complexity
EXCLUSION_PROBABILITY = 0.75  # of each function, in a restricted episode without an archived program


class Episode(NamedTuple):
    """The limits of an episode, and the archived programs that it starts from."""

    max_complexity: int
    constant_cost: int
    excluded_operators: tuple[int, ...] = ()
    seeds: tuple[Tree, ...] = ()


def draw_episode(min_size: int, archived: list[Tree], rng: random.Random) -> Episode:
    """Return an episode that may use every operator."""
    limits = min_size + rng.randint(*COMPLEXITIES), rng.randint(*CONSTANT_COSTS)
    return Episode(*limits, seeds=(rng.choice(archived),) * (rng.random() < RESEEDING_PROBABILITY))


def restrict_episode(
    episode: Episode, tables: OperatorTables, archived: list[Tree], rng: random.Random
) -> Episode:
    """Return, usually, `episode` with dearer constants and without some functions and fitted powers.

    A series of those can fit so well that the search never leaves it for the law. The operators of
    `archived[0]`, which is the smallest program, and those of the episode's seed remain.
    """
    if rng.random() >= RESTRICTION_PROBABILITY:
        return episode
    small = [tree for tree in archived if tree.size < MAX_SEED_SHARE * episode.max_complexity]
    seeds = (rng.choice(small),) if small and rng.random() < RESTRICTED_RESEEDING_PROBABILITY else ()
    kept = {NONE}
    for production in {*(tree.nodes % LEVEL_UNIT).tolist() for tree in (archived[0], *seeds)}:
        kept.update(
            tables.bodies[tables.body_starts[production] : tables.body_starts[production + 1]].tolist()
        )
    candidates = sorted({*tables.functions.tolist(), int(tables.by_role[POWER])} - kept)
    excluded = tuple(operator for operator in candidates if seeds or rng.random() < EXCLUSION_PROBABILITY)
    return Episode(episode.max_complexity, episode.constant_cost + 1, excluded, seeds)
