"""Finalizes a run with `loss = auto` under the more likely error model, `mse` or `relative_mse`."""

import math

from attrs import evolve
from numpy.random import Generator

from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.training import create_loss_model
from gramgp.runtime.execution.run import FinalizedPrograms, Finalizer, RunSpec
from gramgp.runtime.execution.supervised_finalizer import SupervisedFinalizer
from gramgp.runtime.postprocessing.error_model_selection import (
    FormulaFit,
    has_small_relative_errors,
    measure_fit,
    prefers_relative_error,
)
from gramgp.runtime.postprocessing.model_selection import FrontEntry
from gramgp.runtime.search.budget import StopReason
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.selection.archive import Archive


class AutoLossFinalizer(Finalizer):
    """Delegates to one `SupervisedFinalizer` for each error model. The arguments are those of that class."""

    def __init__(self, spec: RunSpec, context: SearchContext, shuffled: Dataset, rng: Generator) -> None:
        super().__init__(spec, context)
        assert context.alternative is not None and spec.train is not None
        self._alternative, self._train = context.alternative, spec.train
        self._absolute, self._relative = (
            SupervisedFinalizer(evolve(spec, settings=evaluator.settings), context, shuffled, rng)
            for evaluator in (context.evaluator, context.alternative.evaluator)
        )
        self._is_relative = False

    def get_archive(self) -> Archive:
        return self.context.archive

    def finalize(self, has_front: bool) -> FinalizedPrograms:
        """Return the results under the chosen loss, which is that of their `ensemble`."""
        programs = self._finalize_programs(has_front)
        self._is_relative = programs.ensemble.loss == "relative_mse"
        return programs

    def _finalize_programs(self, has_front: bool) -> FinalizedPrograms:
        """Finalize under the more likely loss, but prefer `mse` for a fit that is exact under both."""
        context, exact_loss = self.context, self.context.evaluator.exact_fit_loss
        absolute_front = self._absolute.candidates.get_front()
        is_within_tolerance = (self.settings.stop_at or 0) > exact_loss and context.has_reached_stop_at()
        if is_within_tolerance or not absolute_front:
            return self._absolute.finalize(has_front)
        absolute_fit = measure_fit(absolute_front, context.evaluator)
        relative_fit = self._measure_relative_fit(absolute_front)
        is_relative = prefers_relative_error(absolute_fit, relative_fit, context.evaluator.dataset)
        if absolute_fit.loss <= exact_loss or not is_relative:
            # Only the final program is tested, as pruning may drop a term that the smallest targets need.
            programs = self._absolute.finalize(has_front)
            if self._is_relatively_exact(programs):
                return self._mark_solved(programs)
            is_false_solution = (programs.best.train_loss or 0) <= exact_loss
            has_true_solution = relative_fit.loss <= self._alternative.max_solution_loss
            if not (is_relative or (is_false_solution and has_true_solution)):
                return programs._replace(is_solved=programs.is_solved and not is_false_solution)
        programs = self._relative.finalize(has_front)
        return self._mark_solved(programs) if self._is_relatively_exact(programs) else programs

    def _measure_relative_fit(self, absolute_front: list[FrontEntry]) -> FormulaFit:
        """Return the recommended fit under `relative_mse`. Its loss is infinite if none can be chosen."""
        evaluator, best_loss = self._alternative.evaluator, self._alternative.archive.best_loss
        is_possible = has_small_relative_errors(absolute_front, evaluator, best_loss)
        front = self._relative.candidates.get_front() if is_possible else []
        return measure_fit(front, evaluator) if front else FormulaFit(math.inf, 0)

    def _mark_solved(self, programs: FinalizedPrograms) -> FinalizedPrograms:
        """Return relatively exact `programs`, as solved if the search has stopped at a solution."""
        return programs._replace(
            is_solved=programs.is_solved or self.context.budget.stop_reason is StopReason.SOLVED
        )

    def _is_relatively_exact(self, programs: FinalizedPrograms) -> bool:
        """Return whether `programs.best` has the `relative_mse` of a solution on all training rows."""
        loss = create_loss_model(programs.best, self._train, "relative_mse").compute_loss(self._train)
        return loss <= self._alternative.max_solution_loss

    def list_notes(self) -> list[str]:
        notes = (self._relative if self._is_relative else self._absolute).list_notes()
        if self._is_relative:
            notes.append(
                "`loss = auto` chose `relative_mse`, as the errors are proportional to the target; "
                "`loss = mse` minimizes absolute errors"
            )
            if self.spec.test and not self.spec.test.target.values.all():
                notes.append("the test loss is infinite, because the target of a test row is 0")
        return notes
