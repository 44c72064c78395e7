"""Fits a scorecard as the only round of a boosting run."""

from attrs import evolve

from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.runtime.boosting.scorecard import MAX_TESTS, Scorecard
from gramgp.runtime.boosting.trainer import Trainer, TrainingContext
from gramgp.runtime.scorecard.grammar import ScorecardGrammar
from gramgp.runtime.scorecard.learner import DEFAULT_TEST_COUNT, fit_scorecard
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count


class ScorecardTrainer(Trainer):
    """The trainer of a scorecard's grammar. Raises GramgpError unless the rows have two classes."""

    def __init__(self, context: TrainingContext) -> None:
        task, experts = context.task, context.settings.experts
        if (class_count := task.train.class_count) != 2:
            hint = "; use --model ensemble" * (class_count > 2)
            classes = format_count(class_count, "class")
            raise GramgpError(f"a scorecard is for two classes, and the training rows have {classes}{hint}")
        self._max_tests = DEFAULT_TEST_COUNT if isinstance(experts, str) else experts
        if self._max_tests > MAX_TESTS:
            raise GramgpError(f"a scorecard has at most {MAX_TESTS} tests, so `experts` cannot be {experts}")
        self._context, self._is_finished = context, False
        self._model: Scorecard | None = None

    @property
    def is_finished(self) -> bool:
        return self._is_finished

    def run_round(self) -> None:
        task, has_time = self._context.task, self._context.has_time
        model, self.evaluation_count = fit_scorecard(
            task.problem, task.train, task.loss, self._max_tests, task.seed, has_time
        )
        self._model = evolve(model, decision_offsets=task.decision_offsets)
        self._is_finished, self.round_count = has_time(), 1
        self.validation_loss = self._model.compute_loss(task.train)  # the finished model has no unseen rows
        self.mean_size = model.program.size / max(len(model.tests), 1)

    def list_notes(self) -> list[str]:
        forms = ScorecardGrammar(self._context.task.problem).list_unsearched_forms()
        hint = "use `<= const()` or `> const()` on a fixed expression, or a test without random parts"
        return [f"a scorecard does not search `{print_expression(form)}`; {hint}" for form in forms]

    def build_model(self) -> Scorecard:
        assert self._model is not None
        return self._model
