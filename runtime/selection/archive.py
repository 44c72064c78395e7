"""Archives of the non-dominated programs that a search has evaluated."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, Tree, build_population
from gramgp.compiler.jit.decorators import hot, kernel
from gramgp.runtime.selection.nsga2 import compute_crowded_ranks
from gramgp.runtime.serialization import ProgramsState, serialize_programs

MAX_FRONT_SIZE = 500


def find_front_indices(losses: Array) -> list[int]:
    """Return the indices of the Pareto front of loss and size, given `losses` sorted by size, then loss."""
    return np.flatnonzero(losses < np.fmin.accumulate(np.append(np.inf, losses[:-1]))).tolist()


class Archive(ABC):
    """The programs with a finite loss that no other added program dominates."""

    @abstractmethod
    def get_front(self) -> list[tuple[Tree, float]]:
        """Return each archived program with its loss."""

    def list_trees(self) -> list[Tree]:
        """Return the archived programs, in the order of `get_front`."""
        return [tree for tree, _ in self.get_front()]

    def get_state(self, grammar: CompiledGrammar) -> ProgramsState:
        """Return the archived programs and their losses, for a checkpoint or a migration."""
        population = build_population(self.list_trees())
        population.losses[:] = [loss for _, loss in self.get_front()]
        return serialize_programs(population, grammar)


class SizeArchive(Archive):
    """The Pareto front of loss and size, in order of increasing size and decreasing loss.

    `losses[size]` is the lowest loss of any added program of at most that size, so it never increases.
    """

    def __init__(self, max_size: int) -> None:
        self.losses = np.full(max_size + 1, np.inf)
        self._trees: dict[int, Tree] = {}  # by size

    @property
    def best_loss(self) -> float:
        """The lowest loss of any added program, or infinity."""
        return float(self.losses[-1])

    def add(self, population: Population) -> int:
        """Archive the programs of `population` that improve the front, and return how many did."""
        indices = np.empty(len(population.sizes), np.int64)
        count = _update_losses(population.losses, population.sizes, self.losses, indices)
        for tree in map(population.extract_tree, indices[:count].tolist()):
            self._trees[tree.size] = tree
        return count

    def select_better(self, other: SizeArchive) -> Population:
        """Return the programs that would improve `other`, with their losses."""
        sizes = [size for size in find_front_indices(self.losses) if self.losses[size] < other.losses[size]]
        population = build_population([self._trees[size] for size in sizes])
        population.losses[:] = self.losses[sizes]
        return population

    def get_front(self) -> list[tuple[Tree, float]]:
        return [(self._trees[size], float(self.losses[size])) for size in find_front_indices(self.losses)]


@kernel
@hot
def _update_losses(losses: Array, sizes: Array, best_losses: Array, indices: Array) -> int:
    """Lower `best_losses[size:]` to each program's loss.

    Write the indices of the programs that lowered it to `indices`, and return their count.
    """
    count = 0
    for index in range(len(losses)):
        size, loss = np.uint64(sizes[index]), losses[index]
        if loss < best_losses[size]:
            indices[count] = index
            count += 1
            larger = best_losses[size:]
            for offset in range(len(larger)):
                larger[offset] = min(larger[offset], loss)
    return count


class ParetoArchive(Archive):
    """The Pareto front of any objectives, of which the first is the loss.

    Of programs with equal objectives it keeps the smallest, and then the earliest. Beyond `MAX_FRONT_SIZE`
    programs it drops the most crowded. `objectives` is [objective, program], and `seeds` holds the seed
    that the fitness function was given for each program, if that is known.
    """

    def __init__(self) -> None:
        self.trees: list[Tree] = []
        self.seeds: list[int | None] = []
        self.objectives, self._sizes = np.empty((0, 0)), np.empty(0)

    def add(self, population: Population, objectives: Array, seeds: Sequence[int | None] = ()) -> None:
        """Merge `population`, whose `objectives` are [objective, program], into the front."""
        new = np.arange(len(population.sizes))
        if count := len(self.trees):
            old = np.vstack((self.objectives, self._sizes))[:, :, None]
            new = new[~(old <= np.vstack((objectives, population.sizes))[:, None]).all(axis=0).any(axis=0)]
            if not len(new):
                return
            objectives = np.hstack((self.objectives, objectives[:, new]))
        sizes = np.append(self._sizes, population.sizes[new])
        by_size = sizes.argsort(kind="stable")
        ranks = compute_crowded_ranks(np.ascontiguousarray(objectives[:, by_size]))
        kept = by_size[ranks.argsort(kind="stable")[: min((ranks < 1).sum(), MAX_FRONT_SIZE)]].tolist()
        self.trees = [self.trees[i] if i < count else population.extract_tree(new[i - count]) for i in kept]
        self.seeds = [self.seeds[i] if i < count else seeds[new[i - count]] if seeds else None for i in kept]
        self.objectives, self._sizes = objectives[:, kept], sizes[kept]

    def get_front(self) -> list[tuple[Tree, float]]:
        return [(tree, float(self.objectives[0, index])) for index, tree in enumerate(self.trees)]
