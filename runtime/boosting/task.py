"""The training rows as boosting sees them: a loss on scores of order 1, folds, and the limits of a model."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.ast.problem import Problem
from gramgp.runtime.boosting import objective
from gramgp.runtime.boosting.additive_model import Link, select_link
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.chain import Chain, ValueLimits
from gramgp.runtime.boosting.forest import pad_rows
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.fold_assignment import assign_row_folds
from gramgp.runtime.data.memory_checks import require_memory
from gramgp.runtime.ensemble.predictor import find_input_ranges
from gramgp.runtime.fitness.losses import compute_residual_weights

FOLD_COUNT = 5
SUFFICIENT_VALIDATION_ROWS = 4000  # no further fold is used once there are so many
MAX_VALIDATION_ROWS = MAX_SAMPLE_ROWS = 20_000
PRIOR_COUNT = 0.5
MIN_WEIGHT, MAX_WEIGHT = 1e-20, 1e4  # of a row, so that its squared derivatives are finite in float32
LIMIT_MARGIN = 0.05  # an output may exceed its training range by this fraction of the range
MAX_LOG_SCORE = 709.78  # the exponential of a higher one overflows
SCORE_COPIES = 8  # an estimate of the arrays of scores and derivatives that each fold holds


class Fold(NamedTuple):
    """The indices of the rows that fit a chain's experts, and of those that validate them."""

    train: Array
    validation: Array


class BoostingTask:
    """A problem's training rows. Scores are [score, padded row], in units of `scale`.

    `scale` is a power of two, so a conversion to the target's unit is exact.
    """

    def __init__(self, problem: Problem, train: Dataset, loss: str, seed: int) -> None:
        self.problem, self.train, self.loss, self.seed = problem, train, loss, seed
        self.link = select_link(train.class_count, loss)
        score_count = train.class_count if self.link is Link.SOFTMAX else 1
        self.round_bytes = 8 * SCORE_COPIES * score_count * sum(len(fold.train) for fold in self.folds)
        require_memory(self.round_bytes, "boosting", "use fewer rows or fewer classes")
        weights, values = _normalize_weights(train, loss), train.target.values
        if train.class_count:
            kind, self.scale = objective.CROSS_ENTROPY, 1.0
            targets = values == np.arange(train.class_count - score_count, train.class_count)[:, None]
            # As in Platt's scaling, each class gets a prior count, so that separable rows give finite odds.
            smoothing = PRIOR_COUNT * train.class_count / (len(train) + PRIOR_COUNT * train.class_count)
            targets = (1 - smoothing) * targets + smoothing / train.class_count
            log_totals = np.log(np.bincount(values.astype(np.intp), weights, train.class_count) + PRIOR_COUNT)
            intercepts = log_totals - log_totals.mean() if score_count > 1 else np.diff(log_totals)
        else:
            kind = objective.ABSOLUTE if loss == "mae" else objective.SQUARED
            values = np.log(values) if self.link is Link.LOG else values
            center = np.average(values, weights=weights)
            if loss == "mae":
                center = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
            spread = np.average(np.abs(values - center), weights=weights)
            self.scale = math.ldexp(1.0, math.frexp(spread or 1.0)[1])
            targets, intercepts = values[None] / self.scale, np.array([center / self.scale])
        self.intercepts = tuple(intercepts.tolist())
        self.objective = objective.Objective(kind, pad_rows(targets), pad_rows(weights))

    @property
    def decision_offsets(self) -> tuple[float, ...]:
        """The offsets that divide each class's probability by its frequency, if `loss` balances classes."""
        return tuple(-intercept for intercept in self.intercepts) if self.loss == "balanced_errors" else ()

    def create_scores(self, intercepts: Sequence[float] | None = None) -> Array:
        """Return scores that equal `intercepts`, or the best constants, on every row."""
        return np.repeat(
            np.reshape(intercepts or self.intercepts, (-1, 1)), len(self.objective.weights), axis=1
        )

    def sum_losses(self, scores: Array, rows: Array) -> float:
        """Return the summed loss of `scores` on the indices `rows`."""
        return float(objective.evaluate_objective(self.objective, scores).losses[rows].sum())

    def create_rng(self, *keys: int) -> np.random.Generator:
        """Return the random generator that the run's seed has for `keys`."""
        return np.random.default_rng([self.seed, 6, *keys])

    @cached_property
    def folds(self) -> list[Fold]:
        """The folds that validate a chain, and last the one whose chain is kept.

        That has all rows, unless they are so many that it can spare the only fold's validation rows.
        """
        row_count = len(self.train)
        stride = max(min(FOLD_COUNT, row_count), row_count // MAX_VALIDATION_ROWS)
        count = min(stride, math.ceil(SUFFICIENT_VALIDATION_ROWS * stride / row_count))
        indices = assign_row_folds(self.train.target.values, stride, self.create_rng())
        selected = (np.arange(count) + stride // 2) % stride
        folds = [
            Fold(np.flatnonzero(indices != index), np.flatnonzero(indices == index)) for index in selected
        ]
        return folds if stride > 2 * FOLD_COUNT else [*folds, Fold(np.arange(row_count), np.arange(0))]

    @cached_property
    def input_limits(self) -> dict[str, ValueLimits]:
        """The training range of each numeric input, with its median as the default if it is never missing."""
        limits = {}
        variables = (variable for variable in self.problem.inputs if variable.name in self.train.inputs)
        for bounds in find_input_ranges(variables, self.train):
            values = self.train.inputs[bounds.name].values
            median = None if np.isnan(values).any() else float(np.quantile(values, 0.5, method="lower"))
            limits[bounds.name] = ValueLimits(bounds.minimum, bounds.maximum, median)
        return limits

    @cached_property
    def sample_rows(self) -> Dataset:
        """About `MAX_SAMPLE_ROWS` training rows, with each input's extremes and any missing value."""
        rows = self.train
        if len(rows) <= MAX_SAMPLE_ROWS:
            return rows
        indices = self.create_rng(0, 0, 0, 1).integers(len(rows), size=MAX_SAMPLE_ROWS).tolist()
        for values in (rows.inputs[name].values for name in self.input_limits):
            indices += {np.nanargmin(values), np.nanargmax(values), values.argmin()}  # `argmin` finds a NaN
        return rows.take(np.array(indices))

    def create_model(
        self, chains: Sequence[Chain], head: Chain, features: Sequence[Expression]
    ) -> BoostedEnsemble:
        """Return the model that gives equal weights to `chains`, with its scores in the target's unit."""
        score_limits = None
        if not self.train.class_count:
            score_limits = widen_range(self.scale * self.objective.targets[0, : len(self.train)])
            if self.link is Link.LOG:
                score_limits = score_limits[0], min(score_limits[1], MAX_LOG_SCORE)
        return BoostedEnsemble(
            problem=self.problem,
            labels=self.train.target.labels if self.train.class_count else (),
            loss=self.loss,
            chains=tuple(chain.scale_scores(self.scale) for chain in chains),
            weights=(1.0,) * len(chains),
            head=head.scale_scores(self.scale),
            features=tuple(features),
            input_limits=self.input_limits,
            score_limits=score_limits,
            decision_offsets=self.decision_offsets,
        )


def _normalize_weights(train: Dataset, loss: str) -> Array:
    """Return the factor of each row's loss, with a median of 1 unless that would exceed `MAX_WEIGHT`."""
    weights = compute_residual_weights("relative_mse" if loss == "relative_mse" else "mse", train)
    return np.asarray(np.maximum(weights / max(np.median(weights), weights.max() / MAX_WEIGHT), MIN_WEIGHT))


def widen_range(values: Array) -> tuple[float, float]:
    """Return the range of `values` with `LIMIT_MARGIN` on each side, but not past 0."""
    low, high = float(values.min()), float(values.max())
    margin = LIMIT_MARGIN * high - LIMIT_MARGIN * low
    floor, ceiling = 0.0 if low >= 0 else -math.inf, 0.0 if high <= 0 else math.inf
    return max(low - margin, floor), min(high + margin, ceiling)
