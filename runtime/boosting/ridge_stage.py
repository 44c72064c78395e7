"""Adds a set of ridge experts to a chain in each fold, with the weight decay that validates best."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression
from gramgp.runtime.boosting.boosted_ensemble import CHUNK_ROWS
from gramgp.runtime.boosting.fold_executor import FoldExecutor
from gramgp.runtime.boosting.forest import pad_rows
from gramgp.runtime.boosting.objective import Objective, evaluate_objective
from gramgp.runtime.boosting.ridge_training import BATCH_ROWS, RidgeSchedule, fit_ridges
from gramgp.runtime.boosting.ridges import RidgeSet
from gramgp.runtime.boosting.task import BoostingTask
from gramgp.runtime.data.column import RowIndex
from gramgp.runtime.model.batch_evaluator import BatchEvaluator

MAX_DEVIATIONS = 1e4  # of a term from its mean, so that float32 cannot overflow
LEARNING_RATE = 0.02
WEIGHT_DECAYS = tuple(0.2 * 3.0**power for power in range(-5, 5))
TRIAL_STEPS = 2500  # of the fits that compare weight decays
FINAL_STEPS, FINAL_EPOCHS, MAX_STEPS = 15_000, 60, 400_000
MAX_UNDERFITTED_DECAY = 0.1  # a lower one validates best only if the experts gain from a longer fit


class RidgeStage:
    """Fits ridge experts over `terms`, which are finite and not constant on `task.sample_rows`."""

    def __init__(
        self, task: BoostingTask, terms: Sequence[Expression], executor: FoldExecutor, key: int
    ) -> None:
        self._task, self._terms, self._executor, self._key = task, tuple(terms), executor, key
        self._evaluator = BatchEvaluator(terms, task.problem)
        sample = task.sample_rows
        values = self._evaluator.evaluate(sample.inputs, len(sample))
        self._means, magnitudes = values.mean(axis=1), np.ptp(values, axis=1)
        self._spreads = magnitudes * ((values - self._means[:, None]) / magnitudes[:, None]).std(axis=1)
        self._standardized = np.ones((len(task.train), 1 + len(terms)), np.float32)
        for rows in self._list_chunks():
            with np.errstate(over="ignore"):  # a row outside the sample may have any value
                values = np.nan_to_num((self._evaluate_terms(rows).T - self._means) / self._spreads)
            self._standardized[rows, 1:] = values.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)

    def fit_experts(self, scores: Array) -> tuple[RidgeSet, list[Array]]:
        """Return the last fold's experts, and `scores` plus those of each fold."""

        @cache
        def compute_trial_loss(index: int) -> float:
            if not (0 <= index < len(WEIGHT_DECAYS) and self._executor.has_time()):
                return np.inf
            schedule = RidgeSchedule(TRIAL_STEPS, LEARNING_RATE, WEIGHT_DECAYS[index])
            return sum(
                self._executor.map_folds(partial(self._validate_fold, scores, schedule), validates=True)
            )

        # The more rows there are, the less decay they need.
        first = 5 - round(np.log(max(len(self._task.train) / 2000, 1)) / np.log(3))
        decay = WEIGHT_DECAYS[_find_local_minimum(compute_trial_loss, max(first, 1))]
        schedule = RidgeSchedule(TRIAL_STEPS, LEARNING_RATE, decay)
        if decay < MAX_UNDERFITTED_DECAY and self._executor.has_time():
            step_count = min(max(FINAL_STEPS, FINAL_EPOCHS * len(self._task.train) // BATCH_ROWS), MAX_STEPS)
            schedule = RidgeSchedule(step_count, LEARNING_RATE, decay / 2)
        fits = self._executor.map_folds(partial(self._fit_fold, scores, schedule))
        return fits[-1][0], [totals for _, totals in fits]

    def _validate_fold(self, scores: Array, schedule: RidgeSchedule, index: int) -> float:
        """Return the summed validation loss of the experts that correct `scores` in fold `index`."""
        task, rows = self._task, self._task.folds[index].validation
        padded = pad_rows(rows)
        totals, (kind, targets, weights) = scores.take(padded, axis=1), task.objective
        self._fit_ridges(scores, schedule, index).add_scores(self._evaluate_terms(rows), totals)
        objective = Objective(kind, targets.take(padded, axis=1), weights[padded])
        return float(evaluate_objective(objective, totals).losses[: len(rows)].sum())

    def _fit_fold(self, scores: Array, schedule: RidgeSchedule, index: int) -> tuple[RidgeSet, Array]:
        """Return the experts that correct `scores` in fold `index`, and the corrected scores of all rows."""
        ridges, chunks = self._fit_ridges(scores, schedule, index), []
        for rows in self._list_chunks():
            chunks.append(scores[:, rows].copy())
            ridges.add_scores(self._evaluate_terms(rows), chunks[-1])
        return ridges, np.hstack(chunks)

    def _fit_ridges(self, scores: Array, schedule: RidgeSchedule, index: int) -> RidgeSet:
        """Return the experts of fold `index`, with coefficients of the terms in their own units."""
        task, rng = self._task, self._task.create_rng(self._key, index)
        constants = fit_ridges(
            self._standardized, task.objective, scores, task.folds[index].train, schedule, rng
        )
        [intercepts], slopes, weights = np.split(constants, [1, 1 + len(self._terms)])
        slopes = slopes.T / self._spreads
        coefficients = np.column_stack([intercepts - (slopes * self._means).sum(axis=1), slopes])
        return RidgeSet(self._terms, np.ascontiguousarray(coefficients), weights.T.copy())

    def _list_chunks(self) -> list[slice]:
        return [slice(start, start + CHUNK_ROWS) for start in range(0, len(self._task.train), CHUNK_ROWS)]

    def _evaluate_terms(self, rows: RowIndex) -> Array:
        chunk = self._task.train.take(rows)
        return self._evaluator.evaluate(chunk.inputs, len(chunk))


def _find_local_minimum(compute_loss: Callable[[int], float], index: int) -> int:
    """Return the index at which a descent from `index`, in steps of 1, stops reducing the loss."""
    direction = -1 if compute_loss(index - 1) < compute_loss(index) else 1
    while compute_loss(index + direction) < compute_loss(index):
        index += direction
    return index
