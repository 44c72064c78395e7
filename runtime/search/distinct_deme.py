"""The deme of `survival = distinct`, which spends few evaluations because a custom fitness may be slow."""

from collections.abc import Callable

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, concatenate_populations, take_programs
from gramgp.compiler.ir.production_tables import Limits
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.data.block_executor import pack_bits
from gramgp.runtime.fitness.evaluator import EvaluationResult, FitnessEvaluator
from gramgp.runtime.search.deme import Deme, DemeState, DistinctState
from gramgp.runtime.search.progress import Progress
from gramgp.runtime.selection import behaviors
from gramgp.runtime.selection.fitness_based import select_best
from gramgp.runtime.selection.lexicase import MAX_LEXICASE_WORDS, select_by_lexicase
from gramgp.runtime.selection.novelty import NoveltyFilter
from gramgp.runtime.selection.nsga2 import compute_crowded_ranks
from gramgp.runtime.selection.surrogate import FEATURE_COUNT, EditSurrogate, compute_edit_features
from gramgp.runtime.serialization import PopulationReader, validate_array_shape
lazy from gramgp.runtime.variation.consistent_generation import ConsistentGenerator

MAIN_CANDIDATES, RESTART_CANDIDATES = 12, 4  # for each offspring
UNGUIDED_PERIOD = 6  # one offspring in this many ignores the surrogate, so that it can correct its errors
NEUTRAL_GROWTH = 3  # the size by which an offspring may exceed the program of equal loss that it replaces
RESTART_EXTRA_DEPTH = 2  # beyond `initial_depths`, whose few shallow programs each restart would repeat
MAX_CASES = 64 * MAX_LEXICASE_WORDS // (1 + len(behaviors.THRESHOLD_DIVISORS))  # in one generation


class DistinctDeme(Deme):
    """A deme in which parents compete with their offspring, and one program of each behaviour survives.

    It breeds several candidates for each offspring. `novelty`, which all demes of a search
    share, rejects those that were evaluated before, and any surrogate chooses among the rest.

    Programs with the same single score may still behave differently, so the main deme drifts among them. A
    restart does not: it keeps the smallest, and does without the surrogate, which favours neutral edits.
    """

    def __init__(
        self,
        evaluator: FitnessEvaluator,
        limits: Limits,
        draw_key: Callable[[], int],
        generator: ConsistentGenerator | None,
        novelty: NoveltyFilter,
        is_restart: bool,
    ) -> None:
        self._novelty, self._is_restart = novelty, is_restart
        super().__init__(evaluator, limits, draw_key, generator)
        if is_restart:
            low, high = (depth + RESTART_EXTRA_DEPTH for depth in self._settings.initial_depths)
            self._settings = evolve(self._settings, initial_depths=(low, high))
        self._has_values = self._grammar.tables.has_values
        self._surrogate = EditSurrogate() if self._settings.surrogate else None
        self._progress = Progress()
        self._errors = np.empty((0, 0))  # [program, case], without columns unless selection is lexicase
        # The parent and the edit of each of the first offspring, from breeding until their evaluation.
        self._parents, self._features = np.empty(0, np.int64), np.empty((0, FEATURE_COUNT), np.int32)

    def _get_breeding_settings(self, settings: Settings) -> Settings:
        candidate_count = RESTART_CANDIDATES if self._is_restart else MAIN_CANDIDATES
        return evolve(settings, population=candidate_count * settings.population, elites=0)

    def create_offspring(self) -> Population:
        immigrant_count = len(self.immigrants)
        if self.age:
            offspring = self._add_immigrants(self._inliner.inline_offspring(self._breed_offspring()))
        else:
            offspring = super().create_offspring()
        if immigrant_count or not self.age:
            self._novelty.add_programs(offspring, self._has_values)
            self._parents = self._parents[: max(len(self._parents) - immigrant_count, 0)]
        return offspring

    def _breed_offspring(self) -> Population:
        """Return the best unvisited candidate of each selected parent, or other candidates if it has none."""
        count, rng = self._settings.population, np.random.default_rng(self._draw_key())
        groups, order = (
            rng.permutation(self._breeder.plan.size) % count,
            rng.permutation(self._breeder.plan.size),
        )
        pool, tables = self._select_parents(count)[groups], self._inliner.select_tables(self.population)
        mates = pool[: self._breeder.plan.copy_end]  # the remaining candidates are random immigrants
        parents = self._inliner.inline_parents(self.population, self._draw_key, pool[:0])
        candidates = self._breeder.breed_generation(tables, parents, mates, self._draw_key())
        features = None
        if self._surrogate and (self._errors.size or not self._is_restart):
            features = compute_edit_features(parents, pool, candidates, self._has_values)
            scores = np.where(groups % UNGUIDED_PERIOD == 1, 0.0, self._surrogate.score_edits(features))
            order = order[(-scores[order]).argsort(kind="stable")]
        selected = self._novelty.select_candidates(candidates, self._has_values, order, groups, count)
        if features is not None:
            self._parents, self._features = pool[selected], features[selected]
        return take_programs(candidates, selected)

    def select_survivors(self, offspring: Population, result: EvaluationResult) -> None:
        """Advance one generation: keep the best programs of distinct behaviour, and train the surrogate."""
        assert result.objectives is not None
        count, is_nsga2 = len(offspring.sizes), self._settings.selection == "nsga2"
        programs, objectives, errors = offspring, result.objectives, np.empty((count, 0))
        if result.compute_errors and self._settings.selection in ("lexicase", "auto"):
            errors = result.compute_errors(self._errors.shape[1] if self.age else 0)
        if self.age:
            programs = concatenate_populations(offspring, self.population)
            objectives = np.hstack((objectives, self._objectives)) if is_nsga2 else objectives
            missing = np.full((len(self.fitness), errors.shape[1]), np.inf)
            errors = np.vstack((errors, self._errors if self._errors.size else missing))
        losses, costs = programs.losses, programs.sizes.copy()
        signatures = behaviors.compute_signatures(
            errors if errors.size else objectives.T if is_nsga2 else losses[:, None]
        )
        if not (errors.size or self._is_restart):
            costs[:count] -= NEUTRAL_GROWTH
        distinct = behaviors.select_representatives(signatures, costs)
        if len(distinct) == 1:  # nothing guides the search, so the offspring take a random walk
            distinct = np.arange(count)
        fitness = compute_crowded_ranks(objectives.take(distinct, axis=1)) if is_nsga2 else losses[distinct]
        kept = self._select_best(fitness, errors[distinct], programs.sizes[distinct])
        survivors = distinct[kept]
        if self._surrogate and (bred := len(self._parents)):
            parent_losses = self.population.losses[self._parents]
            is_acceptable = losses[:bred] <= parent_losses
            if errors.size or is_nsga2:  # a worse loss may be a useful trade-off
                is_new = ~np.isin(signatures[:bred], signatures[count:])
                is_useful = np.zeros(len(losses), np.bool_)
                is_useful[survivors] = fitness[kept] < 1 if is_nsga2 else True
                is_acceptable |= is_new & is_useful[:bred]
            rewards = is_acceptable.astype(np.float64) + (losses[:bred] < parent_losses)
            self._surrogate.update_weights(self._features[:bred], rewards)
        self._progress = self._progress.record_loss(float(losses.min()), self.age, self._is_restart)
        self.population, self.fitness = take_programs(programs, survivors), fitness[kept]
        self._errors, self._parents = errors[survivors], self._parents[:0]
        if is_nsga2:
            self._objectives = objectives.take(survivors, axis=1)
        self.age += 1

    @property
    def is_stagnant(self) -> bool:
        """Whether the lowest loss has not fallen within its allowance of generations."""
        return self.age >= self._progress.stagnation_age

    def _select_best(self, fitness: Array, errors: Array, sizes: Array) -> Array:
        """Return the indices of up to `population` survivors, and keep their failures if there are `errors`.

        The winners of twice that many lexicase selections come first, and then the lowest `fitness`.
        """
        count, order = self._settings.population, select_best(fitness, len(fitness))
        if not errors.size:
            return order[:count]
        if errors.shape[1] > MAX_CASES:
            errors = errors[
                :, np.random.default_rng(self._draw_key()).permutation(errors.shape[1])[:MAX_CASES]
            ]
        failures = pack_bits(behaviors.compute_threshold_failures(errors))
        if len(order) > count:
            select_by_lexicase(
                failures, sizes, fitness, self._draw_key(), winners := np.empty(2 * count, np.int64)
            )
            is_loser = np.bincount(winners, minlength=len(order)) == 0
            is_loser[order[0]] = False
            order = order[is_loser[order].argsort(kind="stable")[:count]]
        self._failures = failures[order]
        return order

    def get_state(self) -> DemeState:
        weights = self._surrogate.weights.copy() if self._surrogate else None
        return evolve(
            super().get_state(),
            distinct=DistinctState(self._progress, self._errors, weights),
        )

    def set_state(self, state: DemeState, read: PopulationReader) -> None:
        super().set_state(state, read)
        if state.distinct is None:
            raise ValueError("distinct: required with survival=distinct")
        self._progress = state.distinct.progress
        self._errors = validate_array_shape("errors", state.distinct.errors, len(self.fitness), -1)
        if self._surrogate and (weights := state.distinct.surrogate) is not None:
            self._surrogate.weights = validate_array_shape(
                "surrogate", weights, *self._surrogate.weights.shape
            )
