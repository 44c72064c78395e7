"""Runs the folds of a cross-validation, each as a run that has a test table."""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.params import list_group_columns
from gramgp.dsl.config.settings import get_loss_label
from gramgp.dsl.objectives import LOSS_OBJECTIVE
from gramgp.metrics.cross_validation import CrossValidation, FoldScores, score_fold, score_single_class_fold
from gramgp.result import Result
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.fold_assignment import assign_group_folds, assign_row_folds
from gramgp.runtime.search.budget import StopReason
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count
from gramgp.tables.value_parsing import normalize_text
from gramgp.training.bound_problem import BoundProblem
lazy from gramgp.tables import Table

# Runs the problem of a fold, and is also given the fold's number, which counts from 1.
type FoldSearch = Callable[[int, BoundProblem], Result]
# Calls the functions in any order, until one raises. It suppresses KeyboardInterrupt.
type TaskRunner = Callable[[Iterator[Callable[[], object]]], None]


@frozen
class FoldPlan:
    """The number of folds, and the column whose equal values must be in the same fold."""

    fold_count: int
    group: str | None = None


class _FinishedFold(NamedTuple):
    loss: str  # that of the fold's model
    scores: dict[str, FoldScores]  # under `loss`, and under `mse` if `loss = auto` chose another
    test_row_count: int


def create_fold_plan(cv: object, cv_group: object) -> FoldPlan | None:
    """Return the plan for the arguments `cv` and `cv_group`, or None if both are None.

    Raises GramgpError if one is invalid.
    """
    if cv is None:
        if cv_group is not None:
            raise GramgpError("--cv-group (`cv_group`) requires --cv (`cv`), the number of folds")
        return None
    if not isinstance(cv, numbers.Integral) or cv < 2:
        raise GramgpError(f"--cv (`cv`) must be an integer of at least 2, not {cv!r}")
    if not isinstance(cv_group, str | None):
        raise GramgpError(f"`cv_group` must be the name of a column, not {type(cv_group).__name__}")
    return FoldPlan(int(cv), None if cv_group is None else normalize_text(cv_group))


class CrossValidator:
    """The folds of the rows that the run of `bound` with `seed` and `overrides` trains on.

    Creating it raises GramgpError if that run is invalid, or if `plan` does not suit it.
    """

    def __init__(
        self, bound: BoundProblem, seed: int, overrides: Mapping[str, object], plan: FoldPlan
    ) -> None:
        _validate_problem(bound, plan)
        assert bound.table is not None
        self._bound, self._seed, self._overrides, self._plan = bound, seed, overrides, plan
        self.settings = settings = bound.create_spec(seed, overrides)[0].settings
        dataset, self._row_indices = bound.select_cross_validation_rows(seed, overrides)
        self._folds = _assign_folds(dataset, bound.table, self._row_indices, plan, seed)
        self._class_count, self._has_holdout = dataset.class_count, settings.holdout and not bound.test_table
        if settings.loss == "auc":
            _require_two_classes(dataset, self._folds)

    def run(
        self, search: FoldSearch, warn: Callable[[str], object], run_tasks: TaskRunner
    ) -> CrossValidation:
        """Call `search` for each fold through `run_tasks`, and return the scores of the models.

        If a fold is interrupted, `warn` is given the losses of the finished ones and KeyboardInterrupt is
        raised. Raises GramgpError, which names the fold, if one fails.
        """
        finished, fold_count = dict[int, _FinishedFold](), self._plan.fold_count

        def run_fold(index: int) -> None:
            try:
                finished[index] = self._run_fold(index, search)
            except GramgpError as error:
                raise GramgpError(f"fold {index + 1} of {fold_count}: {error}") from error

        run_tasks(partial(run_fold, index) for index in range(fold_count))
        folds = [finished[index] for index in sorted(finished)]
        if unfinished := set(range(fold_count)) - finished.keys():
            warn(_describe_interruption(folds, min(unfinished), fold_count))
            raise KeyboardInterrupt
        return _collect_scores(folds, self._class_count, self._plan, self._bound.fit_arguments)

    def list_notes(self, cv: CrossValidation) -> list[str]:
        """Return messages for the user about the test rows of `cv`, which `run` has returned."""
        notes = []
        if excluded_count := len(self._folds) - sum(cv.test_rows):
            cause = "a missing input" + " or a new level" * bool(list_group_columns(self._bound.problem))
            notes.append(f"the folds left out {format_count(excluded_count, 'test row')} with {cause}")
        if cv.group and self._has_holdout:
            notes.append(f"the folds keep each group of `{cv.group}` together, but `holdout` does not")
        return notes

    def _run_fold(self, index: int, search: FoldSearch) -> _FinishedFold:
        is_test = self._folds == index
        fold = self._bound.bind_fold(self._row_indices[~is_test], self._row_indices[is_test])
        spec, notes = fold.create_spec(self._seed, self._overrides)
        if spec.train is None or spec.test is None:
            raise GramgpError("; ".join(["no test row is usable", *notes[-1:]]))
        if spec.settings.pool == "boosting" and spec.train.class_count == 1:  # there is no score to fit
            loss = spec.settings.loss
            return _FinishedFold(
                loss, {loss: score_single_class_fold(loss, spec.train, spec.test)}, len(spec.test)
            )
        result = search(index + 1, fold)
        if result.stop_reason is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        names = {result.loss, "mse"} if spec.settings.loss == "auto" else {result.model.ensemble.loss}
        scores = {name: score_fold(result.model.ensemble, name, spec.train, spec.test) for name in names}
        return _FinishedFold(result.loss, scores, len(spec.test))


def _validate_problem(bound: BoundProblem, plan: FoldPlan) -> None:
    """Raise GramgpError unless `bound` minimizes the loss of a target on a table."""
    target = bound.problem.target
    if target is None:
        raise GramgpError("cross-validation needs a `target`, and the problem has none")
    if bound.table is None:
        raise GramgpError(
            f"cross-validation needs a table, and the rows of `{target.name}` are generated by its formula; "
            "give one with --data, or set `holdout`"
        )
    if bound.objectives[0] != LOSS_OBJECTIVE:
        raise GramgpError(
            f"cross-validation needs the loss of `{target.name}` as the first objective, "
            f"not `{bound.objectives[0].name}`"
        )
    if plan.group == normalize_text(target.name):
        raise GramgpError(f"`{target.name}` is the target, so it cannot be the group column too")
    if plan.group in set(map(normalize_text, list_group_columns(bound.problem))):
        raise GramgpError(
            f"the folds cannot be grouped by `{plan.group}`: a `param` is fitted `per` level of it, so a "
            "level that is held out gets no prediction; omit --cv-group (`cv_group`)"
        )


def _assign_folds(dataset: Dataset, table: Table, row_indices: Array, plan: FoldPlan, seed: int) -> Array:
    """Return the fold index of each row of `dataset`, which has the rows of `table` at `row_indices`."""
    rng, fold_count = np.random.default_rng([seed, *b"folds"]), plan.fold_count
    classes = (dataset.target.values if dataset.class_count else np.zeros(len(dataset))).astype(np.intp)
    if plan.group is None:
        if fold_count > len(dataset):
            rows = format_count(len(dataset), "training row")
            raise GramgpError(f"{fold_count:,} folds are more than the {rows} of {table.name}")
        return assign_row_folds(classes, fold_count, rng)
    values = table.column(plan.group).values[row_indices]
    if (missing := row_indices[np.isnan(values)]).size:
        raise GramgpError(
            f"{table.name}, {table.locate_row(missing[0])}: the group column `{plan.group}` has no value; "
            f"it is missing in {format_count(len(missing), 'row')}"
        )
    distinct, groups = np.unique(values, return_inverse=True)
    if fold_count > len(distinct):
        group_count = format_count(len(distinct), "group")
        raise GramgpError(f"{fold_count:,} folds are more than the {group_count} in `{plan.group}`")
    return assign_group_folds(classes, groups, fold_count, rng)


def _require_two_classes(dataset: Dataset, folds: Array) -> None:
    """Raise GramgpError if the test rows of a fold have only one class, on which AUC is undefined."""
    for index in range(folds.max() + 1):
        if not np.ptp(dataset.target.values[folds == index]):
            raise GramgpError(
                f"`loss = auc` is undefined in fold {index + 1}, whose test rows have only one class; "
                "use fewer folds or `loss = log_loss`"
            )


def _select_loss(folds: Sequence[_FinishedFold]) -> str:
    """Return the loss that all `folds` have, or `mse` if `loss = auto` made different choices."""
    return folds[0].loss if len({fold.loss for fold in folds}) == 1 else "mse"


def _collect_scores(
    folds: Sequence[_FinishedFold], class_count: int, plan: FoldPlan, fit_arguments: tuple[str, ...]
) -> CrossValidation:
    """Return the scores of `folds` under one loss, for a target with `class_count` classes."""
    loss = _select_loss(folds)
    rows = [fold.scores[loss] for fold in folds]
    has_accuracy = rows[0].accuracy is not None
    return CrossValidation(
        loss=get_loss_label(loss),
        test_loss=tuple(row.test_loss for row in rows),
        baseline_loss=tuple(row.baseline_loss for row in rows),
        test_rows=tuple(fold.test_row_count for fold in folds),
        accuracy=tuple(row.accuracy for row in rows if has_accuracy),
        baseline_accuracy=tuple(row.baseline_accuracy for row in rows if has_accuracy),
        auc=tuple(row.auc for row in rows if class_count == 2),
        group=plan.group,
        fit_arguments=fit_arguments,
    )


def _describe_interruption(finished: Sequence[_FinishedFold], index: int, fold_count: int) -> str:
    """Return a message that names the interrupted fold `index`, and lists the `finished` test losses."""
    message = f"interrupted in fold {index + 1} of {fold_count}, so there is no final model"
    if not finished:
        return message
    loss = _select_loss(finished)
    values = (fold.scores[loss].test_loss for fold in finished)
    listing = ", ".join("inf" if value is None else f"{value:.4g}" for value in values)
    return f"{message}; test {get_loss_label(loss)} of the finished folds: {listing}"
