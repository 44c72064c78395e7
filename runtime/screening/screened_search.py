"""A best-first search on one set of rows under one loss: edit the best programs, fit them, and queue them."""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, Tree, build_population, get_production
from gramgp.compiler.ir.production_tables import REAL_VALUE, Limits
from gramgp.runtime.constraints.constraint import Constraint
from gramgp.runtime.fitness.evaluator import EvaluationOptions, FitnessEvaluator
from gramgp.runtime.postprocessing.algebraic_simplifier import AlgebraicSimplifier
from gramgp.runtime.screening.description_length import DescriptionCoder
from gramgp.runtime.screening.neighborhood import EditOptions
from gramgp.runtime.screening.program_editor import ProgramEditor
from gramgp.runtime.screening.program_queue import ProgramQueue, QueueState
from gramgp.runtime.selection.archive import SizeArchive
from gramgp.runtime.serialization import PopulationReader, ProgramsState, validate_array_shape

CONVERGENCE_STEPS = 25
MAX_REFITTED = 12  # programs of one batch that are fitted to convergence
RECORD_TOLERANCE = 1.15  # a program this close to the lowest loss for its size may be better on other rows
ACCURACY_TOLERANCE = 1.5  # a program this close to the lowest loss of any size may be the law
NATS_PER_COMPLEXITY = 2.0  # about the description length of one node
PRUNING_ROUNDS = 3  # without a smaller exact program, after which pruning ends


class SearchProfile(NamedTuple):
    """The parameters that differ between a search on a few rows and one on all of them."""

    parent_count: int  # in one batch
    edits: EditOptions
    fitting_steps: int
    cutoff_factor: float  # fitting ends early if a program cannot reach this multiple of the queue's cutoff
    refit_ratio: float  # a loss below this multiple of the front's is fitted to convergence
    gain_ratio: float  # an improvement is significant if it divides the loss of simpler programs by this


# Exploration looks for a small law on a few rows. Refinement lowers the loss on all rows of the search.
EXPLORATION = SearchProfile(
    parent_count=4,
    edits=EditOptions(
        head_tiles=24,
        random_tiles=24,
        site_count=10,
        product_count=3,
        screened_count=14,
        random_count=14,
        deletion_share=0.3,
    ),
    fitting_steps=12,  # a peak or a sigmoid starts far above the approximations that it must displace
    cutoff_factor=100.0,
    refit_ratio=1.7,
    gain_ratio=2.0,
)
# With a `param`, a `require` or units, each step or each offspring below the cutoff costs more.
SHORT_EXPLORATION = EXPLORATION._replace(fitting_steps=4, cutoff_factor=1.0)
REFINEMENT = SearchProfile(
    parent_count=2,
    edits=EditOptions(
        head_tiles=16,
        random_tiles=12,
        site_count=10,
        product_count=1,
        screened_count=14,
        random_count=10,
        deletion_share=0.5,
    ),
    fitting_steps=3,
    cutoff_factor=0.7,
    refit_ratio=1.02,
    gain_ratio=1.015,
)


class Improvements(NamedTuple):
    """The programs of a batch that reached the front."""

    records: list[Tree]  # those that rival the best of their size in any episode
    significant: list[Tree]  # those from which the bank learns
    accurate: list[Tree]  # the records, and those that rival the best of all sizes


class Batch(NamedTuple):
    """Programs whose constants are being fitted. They may be read once `finish_fitting` has returned."""

    population: Population
    complexities: Array
    finish_fitting: Callable[[], object]


@frozen(eq=False)
class ScreenedSearchState:
    """The checkpoint state of a `ScreenedSearch`."""

    constant_cost: int
    parent_count: int
    pruned_size: int
    queue: QueueState
    archive: ProgramsState
    visited: Array
    excluded_operators: tuple[int, ...] = ()
    uses_description: bool = False


class ScreenedSearch:
    """Runs in episodes. Each has a new queue, and `archive` is the front of all of them.

    A program's complexity is its size, or in some episodes a multiple of its description length, plus the
    episode's `constant_cost` for each real constant.
    """

    def __init__(
        self,
        editor: ProgramEditor,
        get_evaluator: Callable[[], FitnessEvaluator],
        simplifier: AlgebraicSimplifier,
        profile: SearchProfile,
        constraint: Constraint | None = None,
    ) -> None:
        """`get_evaluator` gives the evaluator of the same loss as `editor`, which may be replaced later.

        Programs must satisfy `constraint`, beside those of the evaluator.
        """
        self.constraint = constraint
        self.editor, self.get_evaluator, self._simplifier, self._profile = (
            editor,
            get_evaluator,
            simplifier,
            profile,
        )
        self._grammar = get_evaluator().grammar
        self.archive, self._pruned_size = SizeArchive(self._grammar.limits.size), 0
        self.start_episode(self._grammar.limits.size, 0)

    def start_episode(
        self,
        max_complexity: int,
        constant_cost: int,
        excluded_operators: tuple[int, ...] = (),
        uses_description: bool = False,
    ) -> None:
        """Forget the queued programs and the visited structures. The episode uses no `excluded_operators`."""
        productions = self._grammar.productions
        costs = productions["size"] + constant_cost * (productions["value"] == REAL_VALUE)
        costs *= not uses_description
        costs += max_complexity * self.editor.exclude_operators(excluded_operators)
        self._coder = DescriptionCoder(self.editor.graph.tables) if uses_description else None
        compute_complexities = partial(_compute_complexities, costs, self._coder, constant_cost)
        self.queue = ProgramQueue(compute_complexities, max_complexity, self.get_evaluator().exact_fit_loss)
        self._constant_cost, self.parent_count = constant_cost, 0
        self.editor.visited[:] = 0

    def create_offspring(self, rng: random.Random, seeds: list[Tree]) -> Population:
        """Return the edits of one batch of parents from the queue or, if that is empty, of `seeds`."""
        parents = self.queue.select_parents(self._profile.parent_count, rng) or seeds
        depth, size = self._grammar.limits
        self.parent_count += self._profile.parent_count
        limits = Limits(depth, min(size, self.queue.max_complexity))
        return self.editor.edit_programs(parents, self._profile.edits, limits, rng.getrandbits(62))

    def add_programs(self, population: Population, normalizes: bool = False) -> Improvements:
        """Fit, queue and archive `population`. If `normalizes`, add the normal forms of its best programs."""
        return self.finish_batch(self.start_batch(population), normalizes)

    def start_batch(self, population: Population) -> Batch:
        """Begin `add_programs`, whose fitting continues on other threads. The episode must not end yet."""
        complexities = self._limit_complexities(population)
        return Batch(
            population,
            complexities,
            self._start_fitting(population, complexities, self._profile.fitting_steps),
        )

    def finish_batch(self, batch: Batch, normalizes: bool) -> Improvements:
        """Complete `add_programs` for the result of `start_batch`."""
        queue, profile, (population, complexities, finish_fitting) = self.queue, self._profile, batch
        finish_fitting()
        self._reject_violations(population)
        with np.errstate(all="ignore"):
            ratios = population.losses / queue.front_losses[complexities]
        if len(
            best := ratios.argsort(kind="stable")[: min((ratios < profile.refit_ratio).sum(), MAX_REFITTED)]
        ):
            refitted = flat_tree.take_programs(population, best)
            refitted.losses[:], population.losses[best] = np.nan, np.inf
            self._start_fitting(refitted, complexities[best], CONVERGENCE_STEPS)()
            self._reject_violations(refitted)
            population = flat_tree.concatenate_populations(refitted, population)
            complexities = np.append(complexities[best], complexities)
        if self._coder:  # a fitted constant may have left a number of a production, or reached one
            complexities = self._limit_complexities(population)
        records, significant, accurate = improvements = Improvements([], [], [])
        for index in queue.add_programs(population, complexities):
            tree, loss = population.extract_tree(index), float(population.losses[index])
            record_loss = float(self.archive.losses[tree.size])
            if is_record := loss < RECORD_TOLERANCE * record_loss and abs(loss - record_loss) > 1e-5 * loss:
                records.append(tree)
            if is_record or loss < ACCURACY_TOLERANCE * self.archive.best_loss:
                accurate.append(tree)
            if loss * profile.gain_ratio < queue.front_losses[complexities[index] - 1]:
                significant.append(tree)
        self.archive.add(population)
        if normalizes and (
            normal_forms := list(filter(None, map(self._simplifier.normalize, significant[:2])))
        ):
            records += self.finish_batch(self.start_batch(build_population(normal_forms)), False).records
        return improvements

    def _limit_complexities(self, population: Population) -> Array:
        """Return each program's complexity, up to the queue's maximum. One above it gets an infinite loss."""
        complexities = self.queue.compute_complexities(population)
        population.losses[complexities > self.queue.max_complexity] = np.inf
        return np.asarray(np.minimum(complexities, self.queue.max_complexity))

    def _start_fitting(self, population: Population, complexities: Array, steps: int) -> Callable[[], object]:
        """Return a function that completes the losses of `population`, after at most `steps` steps."""
        if not len(population.sizes):
            return lambda: None
        cutoffs, records = np.zeros((2, self._grammar.limits.size + 1))
        np.maximum.at(cutoffs, population.sizes, self.queue.get_cutoffs()[complexities])
        np.maximum.at(records, population.sizes, self.queue.front_losses[complexities])
        self._reject_violations(population)
        options = EvaluationOptions(
            cutoffs * self._profile.cutoff_factor, warm_start_steps=steps, records=records
        )
        return self.get_evaluator().start_evaluation(population, options)

    def _reject_violations(self, population: Population) -> None:
        if self.constraint:
            indices = np.flatnonzero(population.losses != np.inf)
            population.losses[indices[self.constraint.find_violations(population, indices)]] = np.inf

    @property
    def has_new_solution(self) -> bool:
        """Whether a program is exact, and `prune_solution` has not yet ended at the smallest that is."""
        is_exact = self.archive.losses <= self.get_evaluator().exact_fit_loss
        return bool(is_exact[-1] and is_exact.argmax() != self._pruned_size)

    def prune_solution(self, rng: random.Random) -> list[Tree]:
        """Search for smaller exact programs than the smallest so far, and return the records of that."""
        records, failure_count, exact_loss = list[Tree](), 0, self.get_evaluator().exact_fit_loss
        options = self._profile.edits._replace(
            site_count=0, product_count=10, random_count=40, deletion_share=0.7
        )
        while failure_count < PRUNING_ROUNDS:
            tree = next(tree for tree, loss in self.archive.get_front() if loss <= exact_loss)
            limits, self._pruned_size = Limits(self._grammar.limits.depth, tree.size), tree.size
            offspring = self.editor.edit_programs([tree], options, limits, rng.getrandbits(62))
            records += self.add_programs(offspring, normalizes=True).records
            failure_count = 0 if self.has_new_solution else failure_count + 1
        return records

    def get_state(self) -> ScreenedSearchState:
        """Return a snapshot of everything that the next batches depend on."""
        programs = self.queue.get_state(self._grammar), self.archive.get_state(self._grammar)
        counters = self._constant_cost, self.parent_count, self._pruned_size
        visited, episode = self.editor.visited, (self.editor.excluded_operators, self._coder is not None)
        return ScreenedSearchState(*counters, *programs, visited.view(np.int32).copy(), *episode)

    def set_state(self, state: ScreenedSearchState, read: PopulationReader) -> None:
        """Restore `state` into a new search. Raise ValueError if it does not fit the grammar."""
        limit = 10 * max(self._grammar.limits.size, 10)  # an episode's complexity may exceed a low `max_size`
        if not 0 <= state.constant_cost < state.queue.max_complexity <= limit:
            raise ValueError(
                f"max_complexity {state.queue.max_complexity} or its constant_cost is out of range"
            )
        self.start_episode(
            state.queue.max_complexity, state.constant_cost, state.excluded_operators, state.uses_description
        )
        self.parent_count, self._pruned_size = state.parent_count, state.pruned_size
        self.queue.set_state(state.queue, read)
        self.archive.add(read(state.archive))
        visited = self.editor.visited
        visited[:] = validate_array_shape("visited", state.visited, len(visited), dtype=np.uint32)


def _compute_complexities(
    costs: Array, coder: DescriptionCoder | None, constant_cost: int, population: Population
) -> Array:
    """Return the sum of `costs[production]` over each program, plus its scaled length under any `coder`."""
    node_costs = costs.take(get_production(population.nodes[: population.starts[-1]]))
    complexities: Array = np.add.reduceat(node_costs, population.starts[:-1], dtype=np.int64)
    if coder:
        lengths = coder.measure_programs(population, NATS_PER_COMPLEXITY * constant_cost)
        complexities += 1 + (lengths / NATS_PER_COMPLEXITY).astype(np.int64)
    return complexities
