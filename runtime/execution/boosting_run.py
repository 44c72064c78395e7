"""The run of `pool = boosting`, in which a generation is a round of a trainer."""

from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np
from attrs import evolve

from gramgp.dsl.objectives import LOSS_OBJECTIVE
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.runtime.boosting.evolved_chains import EvolvedChainTrainer
from gramgp.runtime.boosting.expert_forms import ExpertForms
from gramgp.runtime.boosting.features import bin_features
from gramgp.runtime.boosting.formula_stage import SearchRequest
from gramgp.runtime.boosting.portfolio import PortfolioTrainer
from gramgp.runtime.boosting.ridge_terms import list_allowed_terms
from gramgp.runtime.boosting.ridge_training import RIDGE_COUNT
from gramgp.runtime.boosting.task import BoostingTask
from gramgp.runtime.boosting.trainer import Trainer, TrainingContext
from gramgp.runtime.data.precision_checks import check_precision
from gramgp.runtime.ensemble.predictor import Predictions
from gramgp.runtime.ensemble.training import Vote
from gramgp.runtime.execution.run import AbstractRun, FinalizedPrograms, RunSpec
from gramgp.runtime.execution.run_factory import ExecutionContext, create_run
from gramgp.runtime.fitness.losses import ROUNDING_ERROR, compute_exact_fit_loss, compute_loss
from gramgp.runtime.model.program import Program
from gramgp.runtime.scorecard.grammar import list_point_forms
from gramgp.runtime.scorecard.trainer import ScorecardTrainer
from gramgp.runtime.search.budget import Budget, StopReason
from gramgp.runtime.search.history import GenerationStatistics, History
from gramgp.runtime.search.state import BoostingState, RunState
from gramgp.support.errors import GramgpError

UNBUDGETED_EVALUATIONS = 60_000  # what a search's share refers to if the run limits only `generations`
MIN_SEARCH_SECONDS = 1e-3
MIN_SEARCH_GENERATIONS = 3  # in units of `population`


class BoostingRun(AbstractRun):
    """Trains an additive model. Each evolved expert comes from a nested run on its residuals."""

    def __init__(self, spec: RunSpec, is_halted: Callable[[], bool]) -> None:
        super().__init__(spec)
        assert spec.train is not None
        check_precision(spec.problem, spec.train, spec.settings)
        self._budget, self._history, self._is_in_round = Budget(spec.settings, is_halted), History(), False
        if spec.train.class_count == 1:
            raise GramgpError("`pool = boosting` needs at least 2 classes, and the training rows have 1")
        self._task = BoostingTask(spec.problem, spec.train, spec.settings.loss, spec.seed)
        self._trainer = self.enter_context(closing(self._create_trainer()))

    @property
    def budget(self) -> Budget:
        return self._budget

    @property
    def history(self) -> History:
        return self._history

    def _create_trainer(self) -> Trainer:
        """Return the trainer that suits the forms of the grammar's experts."""
        task, forms = self._task, ExpertForms(self.spec.problem)
        context = TrainingContext(task, self.spec.settings, self._search_expert, self._budget.has_time)
        if task.train.class_count and list_point_forms(task.problem):
            return ScorecardTrainer(context)
        binned = bin_features(task.problem, task.train, forms.allows_test)
        terms, experts = list_allowed_terms(task, forms.allows_term), self.spec.settings.experts
        if binned.features or (terms and (isinstance(experts, str) or experts >= RIDGE_COUNT)):
            return PortfolioTrainer(context, forms, terms, binned)
        return EvolvedChainTrainer(context)

    def _search_expert(self, request: SearchRequest) -> tuple[list[Program], int]:
        """Return the front of a run for `request` up to its recommended program, and its evaluations."""
        outer, budget, share = self.spec.settings, self._budget, request.budget_share
        evaluations = outer.max_evaluations or (None if outer.max_seconds else UNBUDGETED_EVALUATIONS)
        evaluations = evaluations and max(int(share * evaluations), MIN_SEARCH_GENERATIONS * outer.population)
        if seconds := outer.max_seconds:
            seconds = max(min(share * seconds, seconds - budget.seconds), MIN_SEARCH_SECONDS)
        settings = evolve(
            outer,
            pool="best",
            experts=1,
            loss=request.loss,
            stop_at=compute_exact_fit_loss(request.loss, request.rows, outer.precision, ROUNDING_ERROR),
            simplify=outer.simplify and request.is_leading,
            recommend="loss" if request.prefers_lowest_loss else outer.recommend,
            generations=None,
            max_evaluations=evaluations,
            max_seconds=seconds,
            jobs=request.jobs or outer.jobs,
        )
        spec = RunSpec(request.problem, settings, request.seed, request.rows, None, (LOSS_OBJECTIVE,))
        execution = ExecutionContext(is_halted=lambda: budget.is_halted() or request.is_cancelled())
        with create_run(spec, execution) as run:
            try:
                list(run.iterate_generations())
            finally:
                run.end_search()
                evaluation_count = run.budget.evaluations
            best, front, *_ = run.finalize(has_front=False)
            if run.budget.is_interrupted:
                raise KeyboardInterrupt
            return [*(program for program in front if program.size < best.size), best], evaluation_count

    def iterate_generations(self) -> Generator[GenerationStatistics]:
        budget, trainer = self._budget, self._trainer
        try:
            while not (trainer.round_count and self._should_stop()):
                self._is_in_round, evaluation_count = True, trainer.evaluation_count
                trainer.run_round()
                budget.evaluations += trainer.evaluation_count - evaluation_count
                self._is_in_round, budget.generation = False, trainer.round_count - 1
                counters = budget.generation, budget.evaluations, budget.seconds
                yield self._history.add(
                    GenerationStatistics(*counters, trainer.validation_loss, trainer.mean_size)
                )
        finally:
            trainer.cancel_rounds()

    def _should_stop(self) -> bool:
        """Return whether training is over, and record the reason in the budget if it has none yet."""
        budget, stop_at = self._budget, self.spec.settings.stop_at
        reason = StopReason.CONVERGED if self._trainer.is_finished else budget.find_reached_limit(1)
        if stop_at is not None and self._trainer.validation_loss <= stop_at:
            reason = StopReason.SOLVED
        budget.stop_reason = budget.stop_reason or reason
        return budget.stop_reason is not None

    def get_state(self) -> RunState | None:
        if self._is_in_round:
            return None
        state = BoostingState(self._budget.evaluations, self._trainer.get_state())
        return RunState(
            self._budget.seconds, self._history.copy(), [], np.inf, self._budget.generation, state
        )

    def set_state(self, state: RunState) -> None:
        if state.boosting is None or state.islands:
            raise ValueError("boosting: the state of `pool = boosting` is absent")
        self._trainer.set_state(state.boosting.trainer)
        if round_count := self._trainer.round_count:
            self._history, self._budget.evaluations = state.history.copy(), state.boosting.evaluations
            self._budget.generation = round_count - 1
            self._budget.start_clock(state.seconds)

    @property
    def has_result(self) -> bool:
        return self._trainer.round_count > 0

    def finalize(self, has_front: bool = True) -> FinalizedPrograms:
        seconds, model = self._budget.seconds, self._trainer.build_model()
        leading = model.head_model
        losses, predictions = self._evaluate_model(model)
        train_loss, test_loss = losses if leading is model else self._evaluate_model(leading)[0]
        best = evolve(
            model.leading_program, train_loss=train_loss, test_loss=test_loss, objectives=(train_loss,)
        )
        is_solved = self._budget.stop_reason is StopReason.SOLVED
        return FinalizedPrograms(
            best,
            (best,),
            Vote(model, *losses, self._trainer.reported_validation_loss),
            model,
            seconds,
            [],
            is_solved,
            predictions,
        )

    def list_notes(self, programs: FinalizedPrograms) -> list[str]:
        return self._trainer.list_notes()

    def _evaluate_model(
        self, model: AdditiveModel
    ) -> tuple[tuple[float, float | None], tuple[Predictions, ...]]:
        """Return the training and test losses of `model`, and the predictions that they come from."""
        datasets = list(filter(None, (self._task.train, self.spec.test)))
        predictions = tuple(model.compute_predictions(rows.inputs, len(rows)) for rows in datasets)
        train_loss, *test_losses = (
            compute_loss(model.loss, outputs, rows, probabilities)
            for rows, (outputs, probabilities) in zip(datasets, predictions, strict=True)
        )
        return (train_loss, test_losses[0] if test_losses else None), predictions
