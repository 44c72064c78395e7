"""What the strategies of a search share: the evaluator, the archive, the budget and the random keys."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from attrs import evolve

from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree, build_population
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.tree_conversion import decode_tree, encode_derivation
from gramgp.dsl.config.settings import Settings, is_regression_loss
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.sampling import Sampler
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.tracking import VoteStatistics
from gramgp.runtime.ensemble.training import create_loss_model
from gramgp.runtime.fitness.evaluator import EvaluationOptions, EvaluationResult, FitnessEvaluator
from gramgp.runtime.fitness.evaluator_factory import fits_params
from gramgp.runtime.learning.learnt_subtrees import LearntSubtrees
from gramgp.runtime.learning.online_bias import GrammarLearner
from gramgp.runtime.model.program import Program
from gramgp.runtime.search.alternative import AlternativeErrorModel
from gramgp.runtime.search.budget import Budget
from gramgp.runtime.search.deme import Deme
from gramgp.runtime.search.distinct_deme import DistinctDeme
from gramgp.runtime.search.history import GenerationStatistics, History
from gramgp.runtime.search.state import CalibrationState, Migrants, SearchState
from gramgp.runtime.selection.archive import SizeArchive
from gramgp.runtime.selection.novelty import VISITED_SLOTS, NoveltyFilter
from gramgp.runtime.serialization import (
    PopulationReader,
    ProgramsState,
    deserialize_programs,
    serialize_programs,
    validate_array_shape,
)
from gramgp.support.errors import GramgpError
lazy from gramgp.dsl.units.program_dimensions import find_consistent_derivation
lazy from gramgp.runtime.fitness.param_evaluator import ParamEvaluator
lazy from gramgp.runtime.postprocessing.param_values import fit_param_values
lazy from gramgp.runtime.variation.consistent_generation import ConsistentGenerator

MIGRANT_COUNT = 3


class TrainingData(NamedTuple):
    """How a supervised search reaches the training rows beyond those of its current evaluator."""

    train: Dataset
    sampler: Sampler  # samples the rows of `train` that are not kept for validating a vote
    # From rows, whether to avoid poles, and settings that name the loss.
    create_evaluator: Callable[[Dataset, bool, Settings], FitnessEvaluator]


class SearchContext:
    """The data on which every `SearchStrategy` works, and which a finalizer reads afterwards.

    `active_deme` is the population that the current generation advances: `main_deme`, or a restart
    population. `evaluator` is replaced when the sample or the loss changes or poles become allowed, so no
    strategy may keep a reference to it. `data` is None if the objectives are custom. `alternative` is None
    unless the run has `loss = auto`; `settings.loss` is then `mse`. `generator` is None without units.
    `novelty` is None unless the demes are `DistinctDeme`s.
    """

    def __init__(
        self,
        evaluator: FitnessEvaluator,
        data: TrainingData | None,
        seed: int,
        is_halted: Callable[[], bool],
        alternative_evaluator: FitnessEvaluator | None = None,
    ) -> None:
        self.evaluator, self.seed, self.data = evaluator, seed, data
        self.grammar, self.settings = (grammar := evaluator.grammar), (settings := evaluator.settings)
        self.is_sampled = data is not None and len(evaluator.dataset) < len(data.sampler.dataset)
        is_weighted = settings.bias == "weighted"
        self.learner = GrammarLearner(grammar, is_weighted) if settings.refines_grammar else None
        self.learnt_subtrees = LearntSubtrees(grammar)
        self.key_generator, self.history = random.Random(seed), History()
        self.draw_key: Callable[[], int] = partial(self.key_generator.getrandbits, 63)
        self.generator = ConsistentGenerator(grammar) if evaluator.dimensions else None
        # A noisy fitness needs its programs evaluated again, or a lucky score would survive forever.
        self.novelty = NoveltyFilter() if settings.survival == "distinct" and not evaluator.is_noisy else None
        self.main_deme = self.active_deme = self.create_deme(grammar.limits)
        self.start_trees = self._encode_starts()
        self.main_deme.immigrants = list(self.start_trees)
        self.concise_trees: list[Tree] = []  # the fronts of loss and description length, if one is searched
        self.island_archives: list[SizeArchive] = []  # filled by `merge_states`
        self._full_evaluators = WeakKeyDictionary[FitnessEvaluator, FitnessEvaluator]()  # see `fit_params`
        self.improvement_count = 0  # the number of programs that `evaluate` has added to the archive
        self._reference: Tree | None = None  # the program to which a robust loss is calibrated
        self.budget = Budget(settings, is_halted)
        self.alternative = AlternativeErrorModel(alternative_evaluator) if alternative_evaluator else None

    def create_deme(self, limits: Limits, is_restart: bool = False) -> Deme:
        """Return an empty deme of the kind that `survival` selects."""
        arguments = self.evaluator, limits, self.draw_key, self.generator
        return DistinctDeme(*arguments, self.novelty, is_restart) if self.novelty else Deme(*arguments)

    def _encode_starts(self) -> list[Tree]:
        """Return the `start` programs as trees. Raise GramgpError if they do not derive or are too many."""
        problem, settings, trees = self.grammar.problem, self.settings, []
        if len(problem.starts) > (count := min(settings.population, settings.max_evaluations or np.inf)):
            raise GramgpError(f"{len(problem.starts)} `start` programs do not fit in a population of {count}")
        for start in problem.starts:
            if (derivation := find_consistent_derivation(start, problem)) is None:
                text = print_expression(start)
                raise GramgpError(f"the start program {text} does not derive from the grammar")
            trees.append(encode_derivation(derivation, self.grammar))
        return trees

    @property
    def archive(self) -> SizeArchive:
        """The Pareto front of all programs that any strategy has evaluated."""
        return self.main_deme.archive

    def evaluate(self, population: Population) -> EvaluationResult:
        """Evaluate `population` within the budget, and offer it to the archive and to that of `active_deme`.

        The evaluation is incomplete if time runs out. A fitness error or Ctrl-C has the same effect, and
        is kept in `budget.error`.
        """
        budget, archive, active_archive = self.budget, self.main_deme.archive, self.active_deme.archive
        options = EvaluationOptions(active_archive.losses, has_time=budget.has_time, defers_errors=True)
        result = self.evaluator.evaluate(population, options)
        budget.evaluations += result.evaluated_count
        budget.error = budget.error or result.error
        self.improvement_count += archive.add(population)
        if active_archive is not archive:
            active_archive.add(population)
        return result

    def archive_starts(self) -> None:
        """Archive the `start` formulas, fitted from their own constants, which the population rescales."""
        is_formula = self.data and self.grammar.is_native and is_regression_loss(self.settings.loss)
        if is_formula and (starts := self.main_deme.immigrants):
            population = build_population(starts)
            self.evaluator.evaluate(population, EvaluationOptions(warm_start_steps=self.settings.tuning))
            self.archive.add(population)

    def list_archived_trees(self) -> list[Tree]:
        """Return the programs of the archive, followed by those of any alternative archive."""
        return self.archive.list_trees() + (self.alternative.archive.list_trees() if self.alternative else [])

    def create_program(self, tree: Tree) -> Program:
        """Return the program that `tree` derives."""
        return Program(decode_tree(tree, self.grammar), self.grammar.problem)

    def create_model(self, tree: Tree, loss: str | None = None) -> Ensemble:
        """Return `tree` as a model that computes `loss`, or the search's, on any rows. It requires `data`."""
        assert self.data is not None
        program = self.create_program(tree)
        program = self.fit_params(tree, program, self.evaluator) or program
        return create_loss_model(program, self.data.train, loss or self.settings.loss)

    def fit_params(self, tree: Tree, program: Program, evaluator: FitnessEvaluator) -> Program | None:
        """Return `program`, which `tree` derives, with its `param`s fitted to all training rows.

        The loss is that of `evaluator`. None means that the values break a constraint.
        """
        if not (self.data and fits_params(self.grammar, evaluator.settings)):
            return program
        return fit_param_values(tree, program, cast("ParamEvaluator", self.get_full_evaluator(evaluator)))

    def get_full_evaluator(self, evaluator: FitnessEvaluator) -> FitnessEvaluator:
        """Return an evaluator of the loss of `evaluator` on all training rows. It requires `data`."""
        assert self.data is not None
        if evaluator not in self._full_evaluators:
            self._full_evaluators[evaluator] = self.data.create_evaluator(
                self.data.train, False, evaluator.settings
            )
        return self._full_evaluators[evaluator]

    def has_reached_stop_at(self) -> bool:
        """Return whether the best loss on the evaluator's rows is at most `stop_at`."""
        stop_at = self.evaluator.stop_at
        return stop_at is not None and self.archive.best_loss <= self.evaluator.sign * stop_at

    def update_evaluator(self, avoids_poles: bool) -> None:
        """Rebuild the evaluators if the sampler has hard rows to include, or `avoids_poles` has changed."""
        previous, data = self.evaluator, self.data
        if data and (len(data.sampler.hard_rows) or avoids_poles != previous.avoids_poles):
            sample = data.sampler.draw_sample(len(previous.dataset)) if len(data.sampler.hard_rows) else None
            self.evaluator = data.create_evaluator(sample or previous.dataset, avoids_poles, self.settings)
            previous.close()
            if alternative := self.alternative:
                previous, rows = alternative.evaluator, self.evaluator.dataset
                alternative.evaluator = data.create_evaluator(rows, avoids_poles, previous.settings)
                previous.close()

    @property
    def has_robust_loss(self) -> bool:
        """Whether the loss is calibrated to a program's residuals as the search goes on."""
        scale = self.evaluator.scale
        return bool(self.data and scale and scale.calibration.is_robust)

    def calibrate_loss(self, error_scale: float, reference: Tree) -> None:
        """Rebuild the evaluator for the loss that `replace_reference` gives for these arguments."""
        assert self.evaluator.scale is not None
        loss, self._reference = self.evaluator.scale.loss, reference
        if self.grammar.params:  # their values must not depend on the previous loss, which a resume lacks
            self._replace_loss(loss.replace_reference(error_scale, None))
        self._replace_loss(loss.replace_reference(error_scale, self.create_model(reference).compute_outputs))

    def _replace_loss(self, loss: str) -> None:
        assert self.data is not None
        previous, self.settings = self.evaluator, evolve(self.settings, loss=loss)
        self.evaluator = self.data.create_evaluator(previous.dataset, previous.avoids_poles, self.settings)
        previous.close()

    def record_generation(self, vote: VoteStatistics | None = None) -> GenerationStatistics:
        """Add the statistics of the current generation to `history`, and return them."""
        budget, sizes = self.budget, self.main_deme.population.sizes
        best_loss = self.evaluator.report_loss(self.archive.best_loss) + 0.0  # adding 0.0 turns -0.0 into 0.0
        mean_size = int(np.add.reduce(sizes)) / len(sizes)
        counters = budget.generation, budget.evaluations, budget.seconds
        return self.history.add(GenerationStatistics(*counters, best_loss, mean_size, vote))

    def add_migrants(self, migrants: Migrants) -> None:
        """Make the `MIGRANT_COUNT` best programs of another island immigrants of the main population.

        None is added if the grammar lacks the capacity for the learnt productions that they use.
        """
        archive, production_map = migrants.archive, None
        starts = archive.starts[-MIGRANT_COUNT - 1 :]
        nodes, values = archive.nodes[starts[0] :], archive.values[starts[0] :]
        if self.learner and migrants.learner:
            production_map = self.learner.import_productions(migrants.learner, np.unique(nodes % LEVEL_UNIT))
            if production_map is None:
                return
        best = ProgramsState(nodes, values, starts - starts[0], archive.losses[-MIGRANT_COUNT:])
        self.main_deme.immigrants += deserialize_programs(best, self.grammar, production_map).extract_trees()

    def get_state(self) -> SearchState:
        """Return a snapshot of the context, in which the fields of the strategies are None."""
        return SearchState(
            self.budget.generation,
            self.budget.evaluations,
            self.key_generator.getstate()[1],
            self.learner.get_state() if self.learner else None,
            self.archive.get_state(self.grammar),
            self.main_deme.get_state(),
            self.evaluator.get_state(),
            self.data.sampler.hard_rows if self.data and self.is_sampled else None,
            learnt_subtrees=self.learnt_subtrees.get_state(),
            alternative_archive=self.alternative.archive.get_state(self.grammar)
            if self.alternative
            else None,
            calibration=self._get_calibration_state(),
            visited=self.novelty.visited.copy() if self.novelty else None,
            concise_programs=serialize_programs(self.concise_trees, self.grammar)
            if self.concise_trees
            else None,
        )

    def _get_calibration_state(self) -> CalibrationState | None:
        if self._reference is None or self.evaluator.scale is None:
            return None
        reference = serialize_programs([self._reference], self.grammar)
        return CalibrationState(self.evaluator.scale.calibration.error_scale, reference)

    def set_state(self, state: SearchState) -> PopulationReader:
        """Restore `state` into a new context, and return the function that reads its programs."""
        read = self._add_state(state)
        self.update_evaluator(self.evaluator.avoids_poles and state.evaluator.avoids_poles)
        if (calibration := state.calibration) and self.evaluator.scale:
            if not 0 < calibration.error_scale < np.inf:
                raise ValueError(f"error_scale must be positive, not {calibration.error_scale}")
            [reference] = read(calibration.reference).extract_trees()
            self.calibrate_loss(calibration.error_scale, reference)
        if state.learner and self.learner:
            self.grammar.set_weights(state.learner.weights)
        self.key_generator.setstate((3, state.key_generator, None))
        self.main_deme.set_state(state.main_deme, read)
        if self.novelty and state.visited is not None:
            self.novelty.visited = validate_array_shape(
                "visited", state.visited, VISITED_SLOTS, dtype=np.int32
            )
        return read

    def merge_states(self, states: Sequence[SearchState]) -> None:
        """Unite the archives, populations and grammars of islands in a new context, for finalization."""
        populations = []
        for state in states:
            read = self._add_state(state)
            populations.append(read(state.main_deme.population))
            self.island_archives.append(archive := SizeArchive(self.settings.max_size))
            archive.add(read(state.archive))
        self.update_evaluator(self.evaluator.avoids_poles and all(s.evaluator.avoids_poles for s in states))
        deme = self.main_deme
        deme.population = build_population([*population.extract_trees() for population in populations])
        deme.population.losses[:] = np.concatenate([population.losses for population in populations])
        deme.fitness = np.concatenate([state.main_deme.fitness for state in states])

    def _add_state(self, state: SearchState) -> PopulationReader:
        """Add the counters, archive, learnt productions and hard rows of `state`; return its reader."""
        if (self.learner is None) != (state.learner is None):
            raise ValueError(f"learnt: does not match bias={self.settings.bias}")
        production_map = self.learner.merge_state(state.learner) if self.learner and state.learner else None
        read = partial(deserialize_programs, grammar=self.grammar, production_map=production_map)
        self.budget.generation = max(self.budget.generation, state.generation)
        self.budget.evaluations += state.evaluations
        self.archive.add(read(state.archive))
        if self.alternative and state.alternative_archive:
            self.alternative.archive.add(read(state.alternative_archive))
        if state.concise_programs:
            self.concise_trees += read(state.concise_programs).extract_trees()
        if state.learnt_subtrees:
            self.learnt_subtrees.merge_state(state.learnt_subtrees)
        self.evaluator.merge_state(state.evaluator, read)
        if self.data and self.is_sampled and state.hard_rows is not None:
            self.data.sampler.include_hard_rows(state.hard_rows, len(self.evaluator.dataset))
        return read
