"""Tournament, fitness-proportionate and truncation selection on one fitness, of which lower is better."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import create_stream, random_below, random_uniform
from gramgp.compiler.generation.tree_generator import bisect_right
from gramgp.compiler.jit.decorators import kernel


@kernel
def select_by_tournament(fitness: Array, size: int, key: int, selected: Array) -> None:
    """Fill `selected` with the winners of tournaments of `size` programs, drawn with replacement."""
    for index in range(len(selected)):
        stream = create_stream(key, index)
        winner = random_below(stream, len(fitness))
        best_fitness = fitness[np.uint64(winner)]
        for _ in range(size - 1):
            entrant = random_below(stream, len(fitness))
            winner += (entrant - winner) * (fitness[np.uint64(entrant)] < best_fitness)  # without a branch
            best_fitness = min(best_fitness, fitness[np.uint64(entrant)])
        selected[index] = winner


def select_proportionately(fitness: Array, key: int, selected: Array) -> None:
    """Fill `selected` by roulette with the weights 1 / (1 + fitness); a negative minimum is shifted to 0."""
    weights = 1 / (1 + (fitness - min(fitness.min(), 0)))
    _sample_roulette((weights if weights.any() else np.ones_like(weights)).cumsum(), key, selected)


@kernel
def _sample_roulette(totals: Array, key: int, selected: Array) -> None:
    """Fill `selected` with indices drawn according to the cumulative weights `totals`."""
    for index in range(len(selected)):
        selected[index] = bisect_right(totals[:-1], random_uniform(create_stream(key, index)) * totals[-1])


def select_best(fitness: Array, count: int) -> Array:
    """Return the indices of the `count` fittest programs, best first. Ties go to the lower index."""
    return np.array([fitness.argmin()]) if count == 1 else fitness.argsort(kind="stable")[:count]
