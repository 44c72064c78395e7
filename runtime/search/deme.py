"""One population under selection: choosing parents, breeding offspring and choosing survivors."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.tree_generator import initialize_population
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, Tree, build_population, concatenate_populations
from gramgp.compiler.ir.production_tables import Limits
from gramgp.dsl.config.settings import Settings
from gramgp.runtime import serialization
from gramgp.runtime.fitness.evaluator import EvaluationOptions, EvaluationResult, FitnessEvaluator
from gramgp.runtime.search.progress import Progress
from gramgp.runtime.selection.archive import SizeArchive
from gramgp.runtime.selection.fitness_based import select_best, select_by_tournament, select_proportionately
from gramgp.runtime.selection.lexicase import select_by_lexicase
from gramgp.runtime.selection.nsga2 import compute_crowded_ranks
from gramgp.runtime.selection.parsimony import AdaptiveParsimony
from gramgp.runtime.serialization import Key, PopulationReader, ProgramsState, validate_array_shape
from gramgp.runtime.variation.inlining import ProductionInliner
from gramgp.runtime.variation.reproduction import Breeder
lazy from gramgp.runtime.variation.consistent_generation import ConsistentGenerator
lazy from gramgp.runtime.variation.consistent_reproduction import ConsistentBreeder


@frozen(eq=False)
class DistinctState:
    """What a `DistinctDeme` adds to its `DemeState`."""

    progress: Progress
    errors: Array
    surrogate: Array | None


@frozen(eq=False)
class DemeState:
    """The checkpoint state of a `Deme`, without its archive."""

    age: int
    population: ProgramsState
    fitness: Array
    immigrants: ProgramsState
    failures: Array
    objectives: Annotated[Array, Key("scores")]
    parsimony_coefficient: Annotated[float, Key("price")]
    distinct: DistinctState | None = None


class Deme:
    """A population whose programs obey `limits`, and the archive of the best ones evaluated for it.

    `age` counts its generations; at 0 the population is empty. `fitness[program]` is what selection
    minimizes: the loss, the loss with a parsimony term, or the NSGA-II rank. `immigrants` replace the last
    of the next offspring. With a `generator`, it breeds only dimensionally consistent programs.
    """

    def __init__(
        self,
        evaluator: FitnessEvaluator,
        limits: Limits,
        draw_key: Callable[[], int],
        generator: ConsistentGenerator | None = None,
    ) -> None:
        self.limits, self._draw_key, self._tolerance = limits, draw_key, evaluator.relative_tolerance
        self._grammar, self._settings = evaluator.grammar, (settings := evaluator.settings)
        self.archive = SizeArchive(settings.max_size)
        breeder = Breeder(self._get_breeding_settings(settings), limits)
        self._generator, self._breeder = (
            generator,
            ConsistentBreeder(breeder, generator) if generator else breeder,
        )
        self._inliner = ProductionInliner(self._grammar, settings.inlining, limits)
        self.age, self.population, self.fitness = 0, build_population([]), np.empty(0)
        self.immigrants: list[Tree] = []
        self._failures, self._objectives = np.empty((0, 0), np.uint64), np.empty((0, 0))
        is_occam = settings.parsimony == "occam"
        self._parsimony = AdaptiveParsimony(len(evaluator.dataset), settings.max_depth) if is_occam else None

    def _get_breeding_settings(self, settings: Settings) -> Settings:
        """Return the settings from which the breeder takes its plan."""
        return settings

    def create_offspring(self) -> Population:
        """Return the next generation before its evaluation: random trees at age 0, or else bred ones."""
        settings, tables = self._settings, self._grammar.tables
        if self.age:
            pool = self._select_parents(self._breeder.plan.copy_end)
            elites, tables = (
                pool[: self._breeder.plan.elite_end],
                self._inliner.select_tables(self.population),
            )
            parents = self._inliner.inline_parents(self.population, self._draw_key, elites)
            offspring = self._breeder.breed_generation(tables, parents, pool, self._draw_key())
        else:
            count = min(settings.population, settings.max_evaluations or settings.population)
            generator = self._generator
            generate = generator.generate_population if generator else partial(initialize_population, tables)
            offspring = generate(count, settings.initial_depths, self.limits, self._draw_key())
        return self._add_immigrants(self._inliner.inline_offspring(offspring))

    def _add_immigrants(self, offspring: Population) -> Population:
        """Return `offspring` with the pending `immigrants` in place of its last programs."""
        if self._generator and self.immigrants:
            self.immigrants = self._generator.remove_inconsistent(
                build_population(self.immigrants)
            ).extract_trees()
        if immigrants := self.immigrants[-len(offspring.sizes) :]:
            kept = flat_tree.take_programs(offspring, np.arange(len(offspring.sizes) - len(immigrants)))
            offspring, self.immigrants = concatenate_populations(kept, build_population(immigrants)), []
        return offspring

    def _select_parents(self, count: int) -> Array:
        """Return `count` population indices: the elites, then selected parents."""
        plan, population, key = self._breeder.plan, self.population, self._draw_key()
        parents = np.empty(count, np.int64)
        if plan.elite_end:
            parents[: plan.elite_end] = select_best(self.fitness, plan.elite_end)
        selected = parents[plan.elite_end :]
        if self._settings.selection == "proportionate":
            select_proportionately(self.fitness, key, selected)
        elif self._failures.size:
            select_by_lexicase(self._failures, population.sizes, population.losses, key, selected)
        else:
            select_by_tournament(self.fitness, self._settings.tournament_size, key, selected)
        return parents

    def select_survivors(self, offspring: Population, result: EvaluationResult) -> None:
        """Advance one generation. `offspring` replace the population; under NSGA-II they compete with it."""
        if self._settings.selection == "nsga2":
            candidates = concatenate_populations(offspring, self.population) if self.age else offspring
            if (objectives := result.objectives) is None:
                objectives = np.array([offspring.losses, offspring.sizes])
            objectives = np.hstack((objectives, self._objectives)) if self.age else objectives
            ranks = compute_crowded_ranks(objectives, self._tolerance)
            survivors = select_best(ranks, self._settings.population)
            self.population, self.fitness = flat_tree.take_programs(candidates, survivors), ranks[survivors]
            self._objectives = objectives.take(survivors, axis=1)
        else:
            tables, parsimony = self._grammar.tables, self._parsimony
            self.fitness = parsimony.update_fitness(tables, offspring) if parsimony else offspring.losses
            self.population = offspring
        if self._settings.selection in ("lexicase", "auto"):
            self._failures = result.compute_failures(self._draw_key())
        self.age += 1

    def reevaluate(self, evaluator: FitnessEvaluator, best_trees: list[Tree], trees: list[Tree]) -> None:
        """Evaluate `trees` as the new population, and rebuild the archive from `best_trees` and them."""
        archive, population = SizeArchive(self._settings.max_size), build_population(trees)
        for programs in [build_population(best_trees), population] if best_trees else [population]:
            result = evaluator.evaluate(programs, EvaluationOptions())
            archive.add(programs)
        # The archive is replaced only here, so that an interrupt leaves the previous one.
        self.archive, age, self.age = archive, self.age, 0
        self.select_survivors(population, result)
        self.age = age

    def get_state(self) -> DemeState:
        """Return a snapshot of everything that selection and breeding depend on."""
        population = serialization.serialize_programs(self.population, self._grammar)
        immigrants = serialization.serialize_programs(self.immigrants, self._grammar)
        coefficient = float(self._parsimony.coefficient) if self._parsimony else 0.0
        selection_data = self._failures, self._objectives, coefficient
        return DemeState(self.age, population, self.fitness, immigrants, *selection_data)

    def set_state(self, state: DemeState, read: PopulationReader) -> None:
        """Restore `state`. Raise ValueError if its arrays do not fit each other or the deme's limits."""
        self.age, self.population = max(state.age, 1), read(state.population)
        self.immigrants = read(state.immigrants).extract_trees()
        if not (count := len(self.population.sizes)):
            raise ValueError("population is empty")
        if (size := self.population.sizes.max()) > self.limits.size:
            raise ValueError(f"program size {size} exceeds max_size={self.limits.size}")
        self.fitness = validate_array_shape("fitness", state.fitness, count)
        row_count = count if state.failures.size else -1
        self._failures = validate_array_shape("failures", state.failures, row_count, -1, dtype=np.uint64)
        column_count = count if self._settings.selection == "nsga2" else -1
        self._objectives = validate_array_shape("scores", state.objectives, -1, column_count)
        if self._parsimony:
            self._parsimony.coefficient = state.parsimony_coefficient
