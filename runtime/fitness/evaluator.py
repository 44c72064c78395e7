"""The interface through which search strategies and post-processing obtain the losses of programs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import (
    LEVEL_UNIT,
    Population,
    Tree,
    build_population,
    concatenate_populations,
    take_programs,
)
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.ir.tree_conversion import tie_params
from gramgp.dsl.ast.requirements import Requirement
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.units.declared_units import has_units
from gramgp.runtime.constraints.constraint import Constraint
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.function_losses.loss import FunctionLoss
from gramgp.runtime.fitness.function_losses.scale import LossScale
from gramgp.runtime.fitness.generalization.leave_one_out import LeaveOneOutEstimate
from gramgp.runtime.fitness.losses import compute_constant_loss, compute_exact_fit_loss
from gramgp.runtime.serialization import PopulationReader
lazy from gramgp.runtime.constraints import backtracking
lazy from gramgp.runtime.constraints.dimensions import DimensionConstraint
lazy from gramgp.runtime.constraints.requirements import RequirementConstraint


class EvaluationOptions(NamedTuple):
    """How much work one call of `FitnessEvaluator.evaluate` may do."""

    # Indexed by size. Evaluation may stop early and overestimate a loss that cannot fall below its cutoff.
    cutoffs: Array | None = None
    fits_to_convergence: bool = False  # whether constants are fitted to convergence, regardless of `tuning`
    # If positive, constants are already near their best values, and take at most this many steps from them.
    warm_start_steps: int = 0
    has_time: Callable[[], bool] = lambda: True
    defers_errors: bool = False  # whether a fitness error is returned, if any program has had a finite loss
    # Indexed by size: the losses to beat to reach a front, if they are below `cutoffs`. A program that does
    # not gets only a short proof of its requirements, and one far above its cutoff may be rejected unproved.
    records: Array | None = None


class EvaluationResult(NamedTuple):
    """What an evaluation yields besides the losses and fitted values that it writes into the population.

    `compute_failures` maps a random key, which selects the fitness cases, to the [program, word] bit matrix
    of lexicase selection. A bit is set where the program fails the case.
    """

    evaluated_count: int  # at least 1; the programs for which there was no time have an infinite loss
    compute_failures: Callable[[int], Array]
    objectives: Array | None = None  # [objective, program], to be minimized; by default the loss and the size
    error: BaseException | None = None  # the fitness error or Ctrl-C that ended the evaluation
    # Maps the case count so far, or 0, to the [program, case] scores of a custom fitness.
    compute_errors: Callable[[int], Array] | None = None


@frozen
class EvaluatorState:
    """The checkpoint state of an evaluator that stores no results."""

    avoids_poles: bool


class FitnessEvaluator(ABC):
    """Computes the losses of one grammar's programs on one dataset, or by custom objectives."""

    dataset: Dataset  # unset if the problem has no target
    requirements: RequirementConstraint | None = None  # the one of `constraints` that proves `require`
    exact_fit_loss = 0.0  # losses up to this one are rounding errors
    scale: LossScale | None = None  # if a `fn` defines the loss, the evaluator's losses are on this scale
    sign = 1.0  # converts a loss to the objective value that the user sees
    avoids_poles = False  # whether a program that may be undefined in the input ranges gets an infinite loss
    fits_constants = False  # whether `evaluate` changes real constants
    is_noisy = False  # whether a program's loss may differ between evaluations
    needs_cma_es = False  # whether constants must be fitted without derivatives
    relative_tolerance = 1e-2  # losses this close count as equal in duplicate and stagnation tests
    mutants_per_node = 8  # evaluated in each round of pruning

    def __init__(self, grammar: CompiledGrammar, dataset: Dataset | None, settings: Settings) -> None:
        self.grammar, self.settings = grammar, settings
        self.dimensions = DimensionConstraint(grammar) if has_units(grammar.problem) else None
        self.constraints: list[Constraint] = [self.dimensions] if self.dimensions else []
        self.stop_at = settings.stop_at  # on the scale of the evaluator's losses
        if dataset is not None:
            self.dataset = dataset
            self.exact_fit_loss = compute_exact_fit_loss(settings.loss, dataset, settings.precision)
            if isinstance(settings.loss, FunctionLoss) and settings.loss.calibration:
                self.scale = scale = LossScale(settings.loss, dataset)
                self.exact_fit_loss = float(scale.convert_excess(self.exact_fit_loss))
                self.stop_at = None if self.stop_at is None else scale.convert_reported(self.stop_at)

    @cached_property
    def constant_loss(self) -> float:
        """The evaluator's regression loss for the best constant."""
        if self.scale:
            return float(self.scale.convert_excess(self.scale.constant_excess))
        return compute_constant_loss(self.settings.loss, self.dataset)

    def report_loss(self, loss: float) -> float:
        """Return the value that the user sees for one of the evaluator's losses."""
        return float(self.scale.restore_excess(loss)) + self.scale.minimum if self.scale else self.sign * loss

    @abstractmethod
    def evaluate(self, population: Population, options: EvaluationOptions) -> EvaluationResult:
        """Fill in each NaN loss of `population`, and write fitted constants and labels into its trees."""

    def start_evaluation(self, population: Population, options: EvaluationOptions) -> Callable[[], object]:
        """Return a function that completes `evaluate`. Until it returns, other threads may use `population`.

        Meanwhile the caller may evaluate other populations. `options.has_time` may be ignored.
        """
        return partial(self.evaluate, population, options)

    @abstractmethod
    def compute_outputs(self, population: Population, dataset: Dataset) -> Array:
        """Return the [program, row] outputs of `population` on `dataset`."""

    @abstractmethod
    def close(self) -> None:
        """End the evaluator's threads and worker processes."""

    def measure_losses(self, population: Population) -> None:
        """Fill in each NaN loss of `population`, without fitting real constants or adding a penalty."""
        self.evaluate(population, EvaluationOptions())

    def add_requirements(self, requirements: RequirementConstraint | None) -> None:
        """Reject from now on each program for which `requirements`, if there are any, cannot be proved."""
        self.requirements = requirements
        self.constraints += filter(None, [requirements])

    def satisfies_requirements(self, tree: Tree) -> bool:
        """Return whether every `require` statement is proved for `tree`, with the values in its nodes."""
        return not (self.requirements and self.requirements.list_failures(build_population([tree])))

    def list_failed_requirements(self, tree: Tree) -> list[Requirement]:
        """Return the `require` statements that are not proved for `tree`."""
        return self.requirements.list_failures(build_population([tree])) if self.requirements else []

    def find_violations(
        self, population: Population, indices: Array, is_evaluated: bool, records: Array | None = None
    ) -> Array:
        """Return those of `indices` whose programs violate one of the `constraints` that apply by now."""
        is_valid = np.ones(len(indices), np.bool_)
        for constraint in self.constraints:
            if is_evaluated or constraint.precedes_evaluation:
                is_valid[is_valid] = ~constraint.find_violations(population, indices[is_valid], records)
        return indices[~is_valid]

    @contextmanager
    def _enforce_constraints(self, population: Population, records: Array | None = None) -> Iterator[None]:
        """Wrap the code that fills in NaN losses, and give each violating program an infinite one instead.

        Given `records`, as in `EvaluationOptions`, a violating program below them has its fit backtracked.
        """
        tie_params(population, self.grammar)
        if not self.constraints:
            yield
            return
        losses = population.losses
        new = np.flatnonzero(np.isnan(losses))
        losses[self.find_violations(population, new, is_evaluated=False)] = np.inf
        initial = population._replace(values=population.values.copy())
        yield
        rejected = self.find_violations(population, new[losses[new] < np.inf], True, records)
        fitted_losses, losses[rejected] = losses[rejected], np.inf
        if self.requirements and self.fits_constants and records is not None:
            limits = records[population.sizes[rejected]]
            if (is_promising := fitted_losses < limits).any():
                self._backtrack_fits(
                    initial, population, rejected[is_promising], limits[is_promising] == np.inf
                )

    def _backtrack_fits(
        self, initial: Population, population: Population, indices: Array, is_thorough: Array
    ) -> None:
        """Give the programs at `indices` constants that satisfy `requirements`, if any are found.

        `initial` is `population` before fitting. `is_thorough` is as in `find_anchors`.
        """
        assert self.requirements is not None
        anchors, fitted = take_programs(initial, indices), take_programs(population, indices)
        has_anchor = backtracking.find_anchors(anchors, fitted, is_thorough, self.requirements, self.grammar)
        if count := len(kept := np.flatnonzero(has_anchor)):
            anchors, fitted = take_programs(anchors, kept), take_programs(fitted, kept)
            trials = concatenate_populations(
                anchors, backtracking.bisect_constants(anchors, fitted, self.requirements)
            )
            trials.losses[:] = np.nan
            self.measure_losses(trials)  # along a curved valley, the loss may be lowest at the anchor
            best = take_programs(
                trials, np.arange(count) + count * trials.losses.reshape(2, count).argmin(axis=0)
            )
            population.losses[indices[kept]] = best.losses
            backtracking.replace_values(population, indices[kept], best)

    def find_constants(self, tree: Tree) -> Array:
        """Return the indices of the nodes of `tree` that hold a real `const`."""
        return np.flatnonzero(self.grammar.productions["value"][tree.nodes % LEVEL_UNIT] == REAL_VALUE)

    def count_constants(self, tree: Tree) -> int:
        """Return the number of real constants of `tree`. A `param` counts once."""
        return len(self.find_constants(tree))

    def count_fitted_values(self, tree: Tree) -> int:
        """Return `count_constants`, plus the values for further levels of its `per` params."""
        return self.count_constants(tree)

    def compute_penalty(self, tree: Tree, loss: float) -> float:
        """Return what `evaluate` adds to the training `loss` of `tree` for its likely errors on new rows."""
        return 0.0

    def cross_validate(self, tree: Tree) -> LeaveOneOutEstimate:
        """Return the leave-one-out estimates for `tree`; neutral ones if it cannot be differentiated."""
        return LeaveOneOutEstimate()

    def get_state(self) -> Any:
        """Return the evaluator's checkpoint state, which has an attribute `avoids_poles`."""
        return EvaluatorState(self.avoids_poles)

    def merge_state(self, state: Any, read: PopulationReader) -> None:  # noqa: B027
        """Add any results that `state` stores to this evaluator's. `read` converts their programs."""

    def list_notes(self) -> list[str]:
        """Return messages for the user about evaluations that went wrong."""
        return []
