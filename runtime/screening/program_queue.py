"""The fitted programs that wait to be edited, in one bounded queue for each complexity."""

import math
import random
from bisect import insort
from collections.abc import Callable
from itertools import pairwise
from operator import itemgetter

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, Tree, build_population
from gramgp.runtime.selection.archive import find_front_indices
from gramgp.runtime.serialization import (
    PopulationReader,
    ProgramsState,
    serialize_programs,
    validate_array_shape,
)

QUEUE_LENGTH = 8
MAX_LOSS_RATIO = 30  # of a queued program's loss to the front's
LOSS_RESOLUTION, LOSS_CACHE_SIZE = 1e4, 1 << 12  # distinct values of ln(loss) in a unit, and in the cache
REPEAT_PROBABILITY = 0.25  # that a parent comes from the front, and gets other random edits than before
# The factors of a queue's weight if its head does not beat those of all simpler queues by MIN_GAIN, if it is
# on the front, and if it is within MIN_GAIN of the lowest loss.
MIN_GAIN, DOMINATED_WEIGHT, FRONT_WEIGHT, BEST_WEIGHT = 0.02, 0.1, 4, 3


@frozen(eq=False)
class QueueState:
    """The checkpoint state of a `ProgramQueue`."""

    max_complexity: int
    queued: ProgramsState
    front: ProgramsState
    known_losses: Array


class ProgramQueue:
    """A best-first frontier over loss and complexity, which `compute_complexities` gives for each program.

    `front_losses[complexity]` is the lowest loss of a program that is at most that complex. Programs whose
    losses agree to four digits count as equivalent, and only the least complex is queued.
    """

    def __init__(
        self, compute_complexities: Callable[[Population], Array], max_complexity: int, exact_loss: float
    ) -> None:
        self.compute_complexities, self.max_complexity = compute_complexities, max_complexity
        self._min_loss = max(exact_loss * 1e-10, 1e-300)
        self.queues: list[list[tuple[float, Tree]]] = [[] for _ in range(max_complexity + 1)]
        self.front: dict[int, Tree] = {}
        self.front_losses, self._heads, self._tails = np.full((3, max_complexity + 1), np.inf)
        self.known_losses = np.zeros((LOSS_CACHE_SIZE, 2), np.int32)  # a rounded logarithm, and a complexity

    def get_cutoffs(self) -> Array:
        """Return, by complexity, the loss from which a program is not queued."""
        with np.errstate(over="ignore"):
            return np.asarray(np.minimum(self._tails, MAX_LOSS_RATIO * self.front_losses))

    def add_programs(self, population: Population, complexities: Array) -> list[int]:
        """Queue the programs that are good for their complexity; return the indices of those on the front."""
        improved, losses, front_losses = {}, population.losses, self.front_losses
        indices = np.flatnonzero(losses < self.get_cutoffs()[complexities])
        for index, loss, complexity in zip(
            indices.tolist(), losses[indices].tolist(), complexities[indices].tolist(), strict=True
        ):
            key = round(LOSS_RESOLUTION * math.log(max(loss, self._min_loss)))
            known = self.known_losses[key % LOSS_CACHE_SIZE]
            if known.item(0) != key or complexity < known.item(1):
                known[0], known[1] = key, complexity
                tree, front_loss = population.extract_tree(index), front_losses.item(complexity)
                if loss < front_loss:
                    if loss < 0.999 * front_loss:
                        improved[complexity] = index
                    self._add_to_front(tree, loss, complexity)
                insort(self.queues[complexity], (loss, tree), key=itemgetter(0))
                del self.queues[complexity][QUEUE_LENGTH:]
                self._update_bounds(complexity)
        return [index for key, index in improved.items() if losses[index] < front_losses[key - 1]]

    def _add_to_front(self, tree: Tree, loss: float, complexity: int) -> None:
        self.front[complexity] = tree
        np.minimum(self.front_losses[complexity:], loss, out=self.front_losses[complexity:])

    def _update_bounds(self, complexity: int) -> None:
        queue = self.queues[complexity]
        self._heads[complexity] = queue[0][0] if queue else np.inf
        self._tails[complexity] = queue[-1][0] if len(queue) == QUEUE_LENGTH else np.inf

    def select_parents(self, count: int, rng: random.Random) -> list[Tree]:
        """Remove and return up to `count` programs, or take some from the front again.

        The complexity is random. It is likelier if its best program improves on all simpler ones.
        """
        parents, front_losses = [], self.front_losses.tolist()
        for _ in range(count if self.front else 0):
            heads = self._heads.tolist()
            if is_repeat := rng.random() < REPEAT_PROBABILITY or min(heads) == math.inf:
                heads = [
                    loss if loss < simpler else math.inf
                    for simpler, loss in pairwise([math.inf, *front_losses])
                ]
            weights = self._weigh_heads(heads, front_losses)
            [choice] = rng.choices(list(weights), list(weights.values()))
            parents.append(self.front[choice] if is_repeat else self.queues[choice].pop(0)[1])
            self._update_bounds(choice)
        return parents

    def _weigh_heads(self, heads: list[float], front_losses: list[float]) -> dict[int, float]:
        """Return the weight of each complexity that has a finite loss in `heads`."""
        weights, simpler_loss, best_limit = {}, math.inf, (1 + MIN_GAIN) * front_losses[-1]
        for complexity, head in enumerate(heads):
            if head < math.inf:
                loss = max(head, self._min_loss)
                weight = 1.0 if loss < (1 - MIN_GAIN) * simpler_loss else DOMINATED_WEIGHT
                weight *= FRONT_WEIGHT if head <= front_losses[complexity] else 1
                weights[complexity] = weight * (BEST_WEIGHT if head <= best_limit else 1)
                simpler_loss = min(simpler_loss, loss)
        return weights

    def list_front(self) -> list[Tree]:
        """Return the programs that no other beats in both loss and complexity, the simplest first."""
        return [self.front[complexity] for complexity in find_front_indices(self.front_losses)]

    def get_state(self, grammar: CompiledGrammar) -> QueueState:
        """Return a snapshot of the queues, the front and the known losses."""
        entries, complexities = [*queue for queue in self.queues], find_front_indices(self.front_losses)
        queued = build_population([tree for _, tree in entries])
        front = build_population(self.list_front())
        queued.losses[:], front.losses[:] = [loss for loss, _ in entries], self.front_losses[complexities]
        programs = serialize_programs(queued, grammar), serialize_programs(front, grammar)
        return QueueState(self.max_complexity, *programs, self.known_losses.copy())

    def set_state(self, state: QueueState, read: PopulationReader) -> None:
        """Restore `state` into a new queue. Raise ValueError or IndexError if it does not fit."""
        self.known_losses = validate_array_shape(
            "known_losses", state.known_losses, LOSS_CACHE_SIZE, 2, dtype=np.int32
        )
        for programs in (queued := read(state.queued)), read(state.front):
            complexities = self.compute_complexities(programs).tolist()
            for tree, loss, complexity in zip(
                programs.extract_trees(), programs.losses.tolist(), complexities, strict=True
            ):
                if programs is queued:
                    self.queues[complexity].append((loss, tree))
                    self._update_bounds(complexity)
                else:
                    self._add_to_front(tree, loss, complexity)
