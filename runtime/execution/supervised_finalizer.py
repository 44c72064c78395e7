"""Finalizes a supervised run: prunes and simplifies its programs, recommends one, and trains the vote."""

from functools import cache, cached_property, partial

import numpy as np
from attrs import evolve
from numpy.random import Generator

from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.dsl.objectives import LOSS_OBJECTIVE
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble import training
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.execution.requirement_messages import check_full_fit, describe_failed_requirement
from gramgp.runtime.execution.run import FinalizedPrograms, Finalizer, RunSpec
from gramgp.runtime.fitness.evaluator import EvaluationOptions, FitnessEvaluator
from gramgp.runtime.fitness.function_losses.scale import LossScale
from gramgp.runtime.fitness.losses import compute_row_weights
from gramgp.runtime.model.program import Program
from gramgp.runtime.postprocessing.constant_rounding import measure_tree
from gramgp.runtime.postprocessing.model_selection import (
    FinalSelection,
    FrontEntry,
    LengthFunction,
    ProcessedProgram,
    find_solution,
    may_be_noisy_law,
    may_have_pole,
    select_concise_formula,
    select_final_program,
    select_model,
)
from gramgp.runtime.postprocessing.postprocessor import Postprocessor
from gramgp.runtime.postprocessing.pruning import build_rescored_archive, prune_program
from gramgp.runtime.postprocessing.thresholds import ThresholdRefiner
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.loss_calibration import calibrate_results
from gramgp.runtime.selection.archive import SizeArchive
from gramgp.support.errors import GramgpError
lazy from gramgp.runtime.screening.description_length import DescriptionCoder
lazy from gramgp.runtime.screening.operator_tables import build_edit_language

MAX_ROWS_AFTER_INTERRUPT = 50_000  # with more, Ctrl-C does not wait for the losses of a whole front
PRUNING_OVERRUN, VOTE_OVERRUN = 0.05, 0.25  # fractions of `max_seconds` by which these steps may exceed it
FINAL_SAMPLE_FACTOR = 8  # the results of a search are fitted and compared on this many times its `sample`
POLE_NATS = 5.0  # that a concise formula must save, if it may be undefined in the ranges of the inputs
MAX_THOROUGH_SIZE = 100  # the total size of the selected program and its neighbours whose constants may snap


class SupervisedFinalizer(Finalizer):
    """Finalizes a run that minimizes a loss on training rows. The vote is trained on the rows `shuffled`.

    `spec.settings.loss` is the loss of the context's evaluator, or that of its alternative error model.
    """

    def __init__(self, spec: RunSpec, context: SearchContext, shuffled: Dataset, rng: Generator) -> None:
        super().__init__(spec, context)
        assert context.data is not None
        self._data, self._train, self._shuffled, self._rng = context.data, context.data.train, shuffled, rng
        self._avoided_poles, self._admits_poles = context.evaluator.avoids_poles, False
        self._get_postprocessor = cache(self._create_postprocessor)

    def get_archive(self) -> SizeArchive:
        return self.context.archive

    @property
    def _search_evaluator(self) -> FitnessEvaluator:
        """The context's evaluator of this finalizer's loss."""
        alternative = self.context.alternative
        if alternative and self.settings.loss != self.context.settings.loss:
            return alternative.evaluator
        return self.context.evaluator

    @cached_property
    def candidates(self) -> SizeArchive:
        """The search's archive or, with two error models, the programs of both refitted under this loss."""
        if self.context.alternative and (trees := self.context.list_archived_trees()):
            return build_rescored_archive(trees, self._search_evaluator)
        return self.context.archive

    def finalize(self, has_front: bool) -> FinalizedPrograms:
        """Prune and post-process the front, select the recommended program, and train any vote.

        If `has_front` is false, the other programs may be omitted. Raises GramgpError if no loss is finite.
        """
        if self.context.has_robust_loss and self.context.archive.best_loss < np.inf:
            self._calibrate_loss()
        settings, budget, train = self.settings, self.context.budget, self._train
        criterion, stop_at = settings.recommend, settings.stop_at
        if self.context.archive.best_loss == np.inf:
            cause = describe_failed_requirement(self.context)
            raise GramgpError(f"none of {budget.evaluations:,} programs had a finite training loss{cause}")
        if not (front := self._prune_front(self.candidates, criterion)):
            check_full_fit(self.context.archive.list_trees()[-1], self.context, self._search_evaluator)
            raise GramgpError("the programs found are finite only on the sample searched: raise `sample`")
        evaluator, seconds = self._final_evaluator, budget.seconds
        # `errors` is a sum, so its estimate on a sample is scaled to all rows.
        total = compute_row_weights(settings.loss, train).sum()
        sampled = compute_row_weights(settings.loss, evaluator.dataset).sum()
        scaled_front = [(tree, loss * total / sampled) for tree, loss in front]
        selected, selected_loss = select_model(scaled_front, evaluator, criterion, train)
        skips_slow_steps = budget.is_interrupted and len(train) > MAX_ROWS_AFTER_INTERRUPT
        if not skips_slow_steps and (rival := self._find_concise_rival(front, (selected, selected_loss))):
            selected = rival[0]
            others = (entry for entry in front if entry[0] is not selected)
            front = sorted([rival, *others], key=lambda entry: entry[0].size)
        refines_thresholds = self.context.is_sampled and not (skips_slow_steps or self.context.grammar.params)
        # Post-processing and the losses on all rows may change which program has the shortest description.
        keeps_front = not skips_slow_steps and (has_front or criterion == "description")
        trees = [tree for tree, _ in front if keeps_front or tree is selected]
        is_solution = find_solution(scaled_front, evaluator, criterion, train) is not None
        best, programs, is_interpolation = self._select_program(
            trees, selected, is_solution, refines_thresholds
        )
        assert best.train_loss is not None
        is_solved = stop_at is not None and best.train_loss <= stop_at and not is_interpolation
        vote = self.train_vote()
        ensemble = vote.ensemble if vote else training.fit_single_model(best, train, settings.loss)
        examples = [tree for tree, _ in front if tree.size <= selected.size]
        return FinalizedPrograms(best, programs, vote, ensemble, seconds, examples, is_solved)

    @cached_property
    def _measure_lengths(self) -> LengthFunction | None:
        """The description length under a grammar with `derived` productions, if the search has used it."""
        language = build_edit_language(self.context.grammar) if self.context.concise_trees else None
        return DescriptionCoder(language.tables).measure_programs if language else None

    def _find_concise_rival(self, front: list[FrontEntry], selected: FrontEntry) -> FrontEntry | None:
        """Return any formula of `front` or of the context's `concise_trees` that displaces `selected`.

        If it needs poles to be allowed, the final evaluator allows them from then on.
        """
        evaluators, best = [self._final_evaluator], selected
        if not (self._measure_lengths and may_be_noisy_law(selected[1], evaluators[0])):
            return None
        if evaluators[0].avoids_poles:
            evaluators.append(self._data.create_evaluator(evaluators[0].dataset, False, self.settings))
        for evaluator, min_saving in zip(evaluators, (0.0, POLE_NATS), strict=False):
            trees = self.context.concise_trees
            population = build_population([x for x in trees if not min_saving or may_have_pole(x, evaluator)])
            evaluator.evaluate(population, EvaluationOptions(fits_to_convergence=True))
            rivals = [*front, *zip(population.extract_trees(), population.losses.tolist(), strict=True)]
            winner = select_concise_formula(rivals, best, evaluator, self._measure_lengths, min_saving)
            if winner is not best and min_saving:
                self._final_evaluator, self._admits_poles = evaluator, True
            best = winner
        return None if best is selected else best

    def _calibrate_loss(self) -> None:
        """Calibrate a robust loss to the recommended program, unless an interrupted `finalize` has."""
        if self.settings is self.spec.settings:
            calibrate_results(self.context)
            self.settings = evolve(self.settings, loss=self.context.settings.loss)

    @cached_property
    def _train_scale(self) -> LossScale | None:
        """The scale of the final evaluator's losses on all training rows, if it has one."""
        scale = self._final_evaluator.scale
        return scale and LossScale(scale.loss, self._train)

    def _select_program(
        self, trees: list[Tree], selected: Tree, is_solution: bool, refines_thresholds: bool
    ) -> FinalSelection:
        """Post-process `trees`, and repeat the selection that gave `selected` on the results.

        The thorough treatment goes to `selected`, to the trees nearest in size unless it `is_solution`, and
        to any other that would be recommended.
        """

        def process_tree(index: int) -> ProcessedProgram:
            refines = refines_thresholds and trees[index].size <= selected.size
            return self.create_candidate(trees[index], refines, is_thorough=index in thorough)

        sizes = np.array([tree.size for tree in trees])
        distances = np.abs(sizes - selected.size - 0.25)  # a tie goes to the larger tree
        nearest = (distances * [tree is not selected for tree in trees]).argsort()
        count = 1 if is_solution else max((sizes[nearest].cumsum() <= MAX_THOROUGH_SIZE).sum(), 1)
        thorough = set(nearest[:count].tolist())
        candidates = list(map(process_tree, range(len(trees))))
        if all(candidate.train_loss == np.inf for candidate in candidates):
            check_full_fit(candidates[-1].tree, self.context, self._search_evaluator)
        while True:
            selection = select_final_program(
                candidates, self._final_evaluator, self._train, self._measure_lengths
            )
            index = next(index for index, other in enumerate(candidates) if other.program is selection.best)
            if index in thorough:
                return selection
            thorough.add(index)
            candidates[index] = process_tree(index)

    def _has_time(self, overrun: float = PRUNING_OVERRUN) -> bool:
        """Return whether the run is neither interrupted nor past `1 + overrun` times `max_seconds`."""
        deadline = (1 + overrun) * (self.settings.max_seconds or np.inf)
        return not self.context.budget.is_interrupted and self.context.budget.seconds < deadline

    @cached_property
    def _final_evaluator(self) -> FitnessEvaluator:
        """The evaluator on which results are compared: the search's, or one on a larger sample."""
        evaluator = self._search_evaluator
        if not self.context.is_sampled:
            return evaluator
        is_boolean = self.context.grammar.lowering.bit_parallel
        row_count = len(self._train) if is_boolean else FINAL_SAMPLE_FACTOR * len(evaluator.dataset)
        rows = self._data.sampler.draw_sample(row_count)
        return self._data.create_evaluator(rows, evaluator.avoids_poles, self.settings)

    def _prune_front(self, archive: SizeArchive, criterion: str) -> list[tuple[Tree, float]]:
        """Return the front of `archive` on the final evaluator, with smaller mutants if `simplify` is set."""
        context, trees, evaluator = self.context, archive.list_trees(), self._search_evaluator
        if self.settings.simplify:
            if context.grammar.lowering.bit_parallel:  # cheap enough to evaluate every mutant on all rows
                evaluator = self._final_evaluator
            archive = build_rescored_archive(trees, evaluator)
            prune_program(archive, evaluator, criterion, context.draw_key, self._has_time)
        if evaluator is not self._final_evaluator:
            # A mutant may have displaced a better program by fitting the search's sample alone.
            known = {tree.nodes.tobytes() for tree in trees}
            mutants = [tree for tree in archive.list_trees() if tree.nodes.tobytes() not in known]
            archive = build_rescored_archive(trees + mutants, self._final_evaluator)
        return archive.get_front()

    def _create_postprocessor(self, evaluator: FitnessEvaluator) -> Postprocessor:
        grammar, rows = self.context.grammar, self._data.sampler.dataset
        return Postprocessor(
            evaluator,
            ThresholdRefiner(grammar, rows, partial(self.context.create_model, loss=self.settings.loss)),
        )

    def _postprocess_tree(
        self, tree: Tree, refines_thresholds: bool = False, is_thorough: bool = True
    ) -> tuple[Tree, Program]:
        """Return `tree` and its program, both simplified and with short constants if `simplify` is set."""
        if self.settings.simplify:
            postprocessor = self._get_postprocessor(self._final_evaluator)
            processed, expression = postprocessor.process(tree, refines_thresholds, is_thorough)
            if self._final_evaluator.satisfies_requirements(processed):
                return processed, Program(expression, self.spec.problem)
        return tree, self.context.create_program(tree)

    def create_candidate(
        self, tree: Tree, refines_thresholds: bool = False, is_thorough: bool = True
    ) -> ProcessedProgram:
        """Post-process `tree`, and return it with its losses on all training rows and on the test rows.

        Post-processing measures losses on the evaluator's rows, with other rounding errors. If `tree` reaches
        `stop_at` on all training rows only without it, `tree` is returned as it is.
        """
        candidate = self._measure_program(*self._postprocess_tree(tree, refines_thresholds, is_thorough))
        stop_at = self._final_evaluator.stop_at
        if stop_at is None or candidate.train_loss <= stop_at:
            return candidate
        if measure_tree(tree, self._final_evaluator) > stop_at:  # saves an evaluation on all rows
            return candidate
        original = self._measure_program(tree, self.context.create_program(tree))
        return original if original.train_loss <= stop_at else candidate

    def _measure_program(self, tree: Tree, program: Program) -> ProcessedProgram:
        """Return `program`, whose derivation is `tree`, with its final `param`s, losses and objectives."""
        if (fitted := self.context.fit_params(tree, program, self._search_evaluator)) is None:
            return ProcessedProgram(program, np.inf, tree)
        program = fitted
        model = training.create_loss_model(program, self._train, self.settings.loss)
        loss, test_loss = self._compute_losses(model)
        values = tuple(loss if goal == LOSS_OBJECTIVE else program.size for goal in self.spec.objectives)
        program = evolve(program, train_loss=loss, test_loss=test_loss, objectives=values)
        return ProcessedProgram(
            program, self._train_scale.convert_reported(loss) if self._train_scale else loss, tree
        )

    def _compute_losses(self, model: Ensemble) -> tuple[float, float | None]:
        """Return the losses of `model` on the training rows, and on the test rows if there are any."""
        return model.compute_loss(self._train), model.compute_loss(self.spec.test) if self.spec.test else None

    def _select_experts(self) -> list[Tree]:
        """Return up to `experts` programs, best first: one from each island, or the population's fittest."""
        settings, context = self.settings, self.context
        if settings.pool == "islands":
            # An overfitted classifier is outvoted, but one extreme prediction would ruin a mean.
            criterion = "loss" if self._train.class_count else settings.recommend
            fronts = [
                self._prune_front(archive, criterion) if self._has_time(VOTE_OVERRUN) else archive.get_front()
                for archive in context.island_archives
                if archive.best_loss < np.inf
            ]
            entries = [select_model(front, self._final_evaluator, criterion) for front in fronts if front]
            return [tree for tree, _ in sorted(entries, key=lambda entry: entry[1])[: settings.vote_size]]
        pool = training.select_experts(context.main_deme.population, context.main_deme.fitness, settings)
        if len(pool.sizes) > 1 and context.is_sampled:
            pool.losses[:] = np.nan
            self._final_evaluator.evaluate(pool, EvaluationOptions(fits_to_convergence=True))
        return [tree for tree, loss in zip(pool.extract_trees(), pool.losses, strict=True) if loss < np.inf]

    def train_vote(self) -> training.Vote | None:
        """Return the weighted vote of the experts, or None if there are fewer than two."""
        if self.settings.vote_size < 2 or len(trees := self._select_experts()) < 2:
            return None
        experts = [
            self._postprocess_tree(tree)[1]
            if self._has_time(VOTE_OVERRUN)
            else self.context.create_program(tree)
            for tree in trees
        ]
        fitted = map(
            partial(self.context.fit_params, evaluator=self._search_evaluator), trees, experts, strict=True
        )
        if len(experts := list(filter(None, fitted))) < 2:
            return None
        rows, order = self._shuffled, self._rng.permutation(len(self._shuffled))
        validation_count = training.count_validation_rows(len(rows), self.settings)
        ensemble, _ = training.train_vote(experts, rows, self.settings, order, validation_count)
        ensemble = ensemble.fit_statistics(self._train)
        return training.Vote(ensemble, *self._compute_losses(ensemble))

    def list_notes(self) -> list[str]:
        notes, evaluator = super().list_notes(), self.context.evaluator
        if self.context.is_sampled:
            size, total = len(evaluator.dataset), len(self._train)
            notes.append(f"searched on a `sample` of {size:,} of the {total:,} training rows")
        if evaluator.scale and evaluator.scale.calibration.adapts_threshold:
            threshold = evaluator.scale.loss.definition.parameter
            notes.append(f"`huber` is linear above an error of {threshold:g}; `huber_delta` sets another")
        if self._admits_poles or (self._avoided_poles and not evaluator.avoids_poles):
            notes.append("poles were allowed, as the programs that fit may be undefined in the input ranges")
        return notes
