"""The strategies that together make one generation: restarts, CMA-ES, breeding, resampling, calibration."""

from abc import ABC, abstractmethod
from collections import deque
from typing import cast

import numpy as np
from attrs import evolve

from gramgp.compiler.ir.flat_tree import Population, Tree
from gramgp.compiler.ir.production_tables import REAL_VALUE, Limits
from gramgp.dsl.analysis.params import list_group_columns
from gramgp.runtime.ensemble.ensemble import compute_row_losses
from gramgp.runtime.optimization.cma_es import TRIALS_PER_STEP, CmaOptimizer
from gramgp.runtime.postprocessing.model_selection import select_model
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.deme import Deme
from gramgp.runtime.search.distinct_deme import DistinctDeme
from gramgp.runtime.search.loss_calibration import calibrate_search, is_calibration_stale
from gramgp.runtime.search.state import CmaEsState, RestartDemeState, RestartState, SearchState
from gramgp.runtime.serialization import PopulationReader

STAGNATION_GENERATIONS = 20  # without an improvement of the best loss, after which a restart may begin
RESTART_GENERATIONS = 100  # the number of generations for which a restart population evolves
MAX_CMA_OPTIMIZERS = 100
RESAMPLING_GENERATIONS = frozenset([0, *(4**power for power in range(1, 16))])


class SearchStrategy(ABC):
    """One stage of every generation. Strategies communicate only through their `SearchContext`.

    To add one, subclass this and list it in `create_strategies`. If it has a state, give that a field in
    `SearchState`.
    """

    max_evaluations = 0  # in one step; a generation starts only if the budget covers all strategies

    @property
    def is_exhausted(self) -> bool:
        """Whether this strategy knows that no further generation can improve the results."""
        return False

    def __init__(self, context: SearchContext) -> None:
        self.context = context

    @abstractmethod
    def step(self) -> bool:
        """Do this generation's work. Return False, which ends the generation, if time ran out first."""

    def save_state(self, state: SearchState) -> SearchState:
        """Return `state` with this strategy's field filled in."""
        return state

    def load_state(self, state: SearchState, read: PopulationReader) -> None:  # noqa: B027
        """Restore a new strategy from its field of `state`, whose programs `read` converts."""

    def close(self) -> None:  # noqa: B027
        """End any threads that the strategy has started."""


class GeneticStrategy(SearchStrategy):
    """Breeds, evaluates and selects one generation of the active deme, and counts it in the budget."""

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        self.max_evaluations = context.settings.population

    def step(self) -> bool:
        """Create, evaluate and select the active deme's offspring; return whether all were evaluated."""
        context, deme, is_first = self.context, self.context.active_deme, not self.context.main_deme.age
        if context.learner and deme is context.main_deme and not is_first:
            context.learner.learn_from(deme.population)
        if is_first:
            context.archive_starts()
        offspring = deme.create_offspring()
        result = context.evaluate(offspring)
        if is_first and context.archive.best_loss == np.inf and context.evaluator.avoids_poles:
            context.update_evaluator(avoids_poles=False)  # every program may have been rejected for a pole
            offspring.losses[:], context.budget.evaluations = np.nan, 0
            result = context.evaluate(offspring)
            if context.evaluator.requirements and context.archive.best_loss == np.inf:
                context.update_evaluator(avoids_poles=True)  # poles were not the cause
        is_complete = result.evaluated_count == len(offspring.sizes)
        if is_complete or is_first:  # the initial population is generation 0, and is kept even if incomplete
            context.budget.generation += not is_first
            deme.select_survivors(offspring, result)
        return is_complete


class RestartStrategy(SearchStrategy):
    """Makes a new population of small programs the active deme when the best loss stagnates.

    After `RESTART_GENERATIONS` its front immigrates to the main population. Restarts take at most the
    fraction `scouting` of all generations.
    """

    size_limit_fractions = (0.15, 0.4)  # a restart's size limit, between the grammar's minimum and `max_size`

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        self._recent_losses = deque[float](maxlen=STAGNATION_GENERATIONS)
        self._spent_generations = 0
        generator = context.generator
        self._min_size = generator.min_size if generator else int(context.grammar.tables.min_sizes[0, -1])

    def step(self) -> bool:
        """End a restart that is over, or start one if the main deme has stagnated."""
        context, deme = self.context, self.context.active_deme
        if deme is not context.main_deme:
            if self._is_restart_over(deme):
                context.main_deme.immigrants += deme.archive.list_trees()
                context.active_deme = context.main_deme
                self._spent_generations += deme.age
        elif deme.age and self._is_restart_due():
            fraction = context.key_generator.uniform(*self.size_limit_fractions)
            self._start_deme(self._min_size + round(fraction * (context.settings.max_size - self._min_size)))
        return True

    def _is_restart_over(self, deme: Deme) -> bool:
        return deme.age == RESTART_GENERATIONS

    def _is_restart_due(self) -> bool:
        """Return whether the main deme has stagnated, and `scouting` allows a restart. Record the loss."""
        context, losses, share = self.context, self._recent_losses, self.context.settings.scouting
        losses.append(loss := context.archive.best_loss)
        is_improving = losses[0] - loss > context.evaluator.relative_tolerance * abs(loss)
        restart_budget = share * (context.budget.generation + RESTART_GENERATIONS)
        is_within_budget = self._spent_generations + RESTART_GENERATIONS <= restart_budget
        return len(losses) == STAGNATION_GENERATIONS and not is_improving and is_within_budget

    def _start_deme(self, max_size: int) -> None:
        """Make an empty deme whose programs have at most `max_size` the active one."""
        context = self.context
        context.active_deme = context.create_deme(
            Limits(context.settings.max_depth, max_size), is_restart=True
        )

    def reset(self) -> None:
        """Abandon any restart in progress, and forget the recent losses."""
        self._recent_losses.clear()
        self.context.active_deme = self.context.main_deme

    def save_state(self, state: SearchState) -> SearchState:
        deme, current = self.context.active_deme, None
        if deme is not self.context.main_deme and deme.age:
            archive = deme.archive.get_state(self.context.grammar)
            current = RestartDemeState(deme.limits.size, deme.get_state(), archive)
        return evolve(state, restarts=RestartState([*self._recent_losses], self._spent_generations, current))

    def load_state(self, state: SearchState, read: PopulationReader) -> None:
        if state.restarts:
            self._recent_losses.extend(state.restarts.recent_losses)
            self._spent_generations = state.restarts.spent_generations
            if current := state.restarts.current:
                self._start_deme(min(max(current.max_size, self._min_size), self.context.settings.max_size))
                self.context.active_deme.set_state(current.deme, read)
                self.context.active_deme.archive.add(read(current.archive))


class DistinctRestartStrategy(RestartStrategy):
    """Restarts for `DistinctDeme`s. One ends when it stagnates, so it may overrun the fraction `scouting`."""

    size_limit_fractions = (0.15, 0.3)

    def _is_restart_over(self, deme: Deme) -> bool:
        return cast(DistinctDeme, deme).is_stagnant

    def _is_restart_due(self) -> bool:
        context = self.context
        is_within_budget = self._spent_generations < context.settings.scouting * context.budget.generation
        return is_within_budget and cast(DistinctDeme, context.main_deme).is_stagnant


class CmaEsStrategy(SearchStrategy):
    """Takes `tuning` CMA-ES steps on the constants of the active deme's best programs, one at a time.

    It stays with a program until that stalls or the population holds a better one. Improved programs
    immigrate to the deme.
    """

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        self.max_evaluations = TRIALS_PER_STEP * context.settings.tuning
        self._rng = np.random.default_rng([context.seed, 3])
        self._optimizers: dict[bytes, CmaOptimizer] = {}  # by the nodes of their trees, the oldest first
        self._current: CmaOptimizer | None = None

    def step(self) -> bool:
        """Run up to `tuning` CMA-ES steps, and queue the improved trees; return False on an early stop."""
        deme, improved = self.context.active_deme, list[Tree]()
        best_loss = deme.archive.best_loss
        for index in range(self.context.settings.tuning if deme.age else 0):
            if index == 0 or self._current is None:
                self._current = self._select_optimizer(deme.population)
            if (optimizer := self._current) is None:
                break
            previous, trials = optimizer.tree, optimizer.draw_trials(self._rng)
            if self.context.evaluate(trials).evaluated_count < TRIALS_PER_STEP:
                return False
            optimizer.update_distribution(trials)
            if optimizer.tree is not previous:
                improved = [*(tree for tree in improved if tree is not previous), optimizer.tree]
            if optimizer.has_stalled(best_loss):
                self._current = None
        deme.immigrants += improved
        return True

    def _select_optimizer(self, population: Population) -> CmaOptimizer | None:
        """Return the optimizer for the best program with constants that is better than the current one.

        A program is skipped if an optimizer has already reached its loss with the same nodes. If none
        remains, the current optimizer is returned.
        """
        for index in population.losses.argsort(kind="stable").tolist():
            loss, tree = float(population.losses[index]), population.extract_tree(index)
            if loss >= (self._current.losses[-1] if self._current else np.inf):
                break
            if optimizer := self._optimizers.get(tree.nodes.tobytes()):
                if loss < optimizer.losses[-1]:
                    optimizer.adopt_tree(tree, loss)
                    return optimizer
            elif len(self.context.evaluator.find_constants(tree)):
                return self._add_optimizer(tree, loss)
        return self._current

    def _add_optimizer(self, tree: Tree, loss: float) -> CmaOptimizer:
        """Return a new optimizer for `tree`, evicting the oldest beyond `MAX_CMA_OPTIMIZERS`."""
        optimizer = self._optimizers[tree.nodes.tobytes()] = CmaOptimizer(tree, loss, self.context.grammar)
        if len(self._optimizers) > MAX_CMA_OPTIMIZERS:
            del self._optimizers[next(iter(self._optimizers))]
        return optimizer

    def save_state(self, state: SearchState) -> SearchState:
        optimizers = list(self._optimizers.values())
        states = [optimizer.get_state(self.context.grammar) for optimizer in optimizers]
        current = optimizers.index(self._current) if self._current else None
        return evolve(state, cma_es=CmaEsState(dict(self._rng.bit_generator.state), states, current))

    def load_state(self, state: SearchState, read: PopulationReader) -> None:
        if state.cma_es:
            self._rng.bit_generator.state = state.cma_es.generator
            for index, saved in enumerate(state.cma_es.optimizers):
                optimizer = self._add_optimizer(read(saved.tree).extract_tree(0), 0.0)
                optimizer.set_state(saved)
                if index == state.cma_es.current:
                    self._current = optimizer


class ResamplingStrategy(SearchStrategy):
    """Adds the rows on which the best program does worst to the sample, and evaluates the programs again.

    It acts in `RESAMPLING_GENERATIONS`, and whenever the archive improves while it satisfies `stop_at`.
    """

    def __init__(self, context: SearchContext, restarts: RestartStrategy) -> None:
        super().__init__(context)
        self._restarts, self._improvement_count = restarts, 0

    def step(self) -> bool:
        """When due, add the best program's hard rows to the sample and re-evaluate the main deme."""
        context, data = self.context, self.context.data
        has_improved = context.improvement_count > self._improvement_count
        self._improvement_count = context.improvement_count
        is_scheduled = context.budget.generation in RESAMPLING_GENERATIONS
        is_due = is_scheduled or (has_improved and context.has_reached_stop_at())
        if data and is_due and (front := context.archive.get_front()):
            model = context.create_model(select_model(front, context.evaluator, "loss")[0])
            row_losses = compute_row_losses(model, data.sampler.dataset)
            if data.sampler.add_hard_rows(row_losses, len(context.evaluator.dataset)):
                context.update_evaluator(context.evaluator.avoids_poles)
                _reevaluate_main_deme(context, self._restarts, [])
                if context.alternative:
                    context.alternative.reevaluate_archive()
        return True


class CalibrationStrategy(SearchStrategy):
    """Calibrates a robust loss to the best program once its residuals have changed substantially."""

    def __init__(self, context: SearchContext, restarts: RestartStrategy) -> None:
        super().__init__(context)
        self._restarts = restarts

    def step(self) -> bool:
        """If the calibration is stale, replace the loss and re-evaluate the main deme."""
        context = self.context
        if (trees := context.archive.list_trees()) and is_calibration_stale(context, trees[-1]):
            _reevaluate_main_deme(context, self._restarts, [calibrate_search(context, trees[-1])])
        return True


def _reevaluate_main_deme(context: SearchContext, restarts: RestartStrategy, others: list[Tree]) -> None:
    """Rebuild the main deme and its archive on the context's new evaluator, and archive `others` too."""
    deme = context.main_deme
    deme.reevaluate(context.evaluator, deme.archive.list_trees() + others, deme.population.extract_trees())
    deme.immigrants += deme.archive.list_trees()
    restarts.reset()


def create_strategies(context: SearchContext) -> list[SearchStrategy]:
    """Return the strategies that apply to `context`, in the order in which they step."""
    restarts = (DistinctRestartStrategy if context.novelty else RestartStrategy)(context)
    strategies: list[SearchStrategy] = [restarts]
    if context.evaluator.needs_cma_es and (context.grammar.productions["value"] == REAL_VALUE).any():
        strategies.append(CmaEsStrategy(context))
    strategies.append(GeneticStrategy(context))
    if context.is_sampled and not list_group_columns(context.grammar.problem):  # groups are sampled whole
        strategies.append(ResamplingStrategy(context, restarts))
    if context.has_robust_loss:
        strategies.append(CalibrationStrategy(context, restarts))
    return strategies
