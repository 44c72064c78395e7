"""A smooth additive model of all features, whose probabilities are less noisy targets than the classes.

Each feature adds a value for each of its bins to the log-odds. The values have a Gaussian prior: independent
for levels, and a line plus a Brownian motion for the bins of a number.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, kernel
from gramgp.runtime.scorecard.candidates import BIN_COUNT
from gramgp.runtime.scorecard.logistic import compute_row_losses, fit_constant
from gramgp.runtime.scorecard.outcomes import Outcomes

LEVEL_VARIANCE = 0.6  # the prior variance of a level's value, and of the Brownian motion over a whole range
SLOPE_VARIANCE = 2.4  # that of the line's rise over the range
MAX_ITERATIONS = 40
MAX_HALVINGS = 20
TOLERANCE = 0.01  # in nats


class BinPrior(NamedTuple):
    """The prior of the bins' values. Each array is [feature, bin]."""

    is_independent: Array  # true for a level, and for the bin of missing values
    positions: Array  # from -0.5 to 0.5 over the range of a number, and 0 for an independent bin

    def multiply_covariance(self, vectors: Array) -> Array:
        """Return the product of the prior covariance and the [feature, bin] `vectors`."""
        ordered = np.where(self.is_independent, 0.0, vectors)
        increments = np.diff(self.positions, prepend=-0.5)
        increments[:, :2] = 0.0
        motion = (increments * ordered[:, ::-1].cumsum(axis=1)[:, ::-1]).cumsum(axis=1)
        line = self.positions * (self.positions * vectors).sum(axis=1, keepdims=True)
        product: Array = (
            LEVEL_VARIANCE * np.where(self.is_independent, vectors, motion) + SLOPE_VARIANCE * line
        )
        return product


def create_prior(bins: Array, is_numeric: Array) -> BinPrior:
    """Return the prior of the [feature, row] `bins`. A bin's position averages its rank and its quantile."""
    counts = _sum_by_bin(bins, np.ones(bins.shape[1]))
    counts[:, 0] = 0.0
    is_ordered = (is_numeric & (np.count_nonzero(counts, axis=1) > 2))[:, None] & (np.arange(BIN_COUNT) > 0)
    shares = sum(part / np.maximum(part.sum(axis=1, keepdims=True), 1) for part in (counts, counts > 0)) / 2
    return BinPrior(~is_ordered, np.where(is_ordered, np.cumsum(shares, axis=1) - shares / 2 - 0.5, 0.0))


def fit_teacher(bins: Array, is_numeric: Array, outcomes: Outcomes, has_time: Callable[[], bool]) -> Array:
    """Return each row's probability at the posterior mode, which conjugate gradients approximate.

    The values are the prior covariance times `duals`, and that covariance is the preconditioner.
    """
    prior, row_count = create_prior(bins, is_numeric), bins.shape[1]
    constant = fit_constant(outcomes)
    scores, rows, loss = np.full(row_count, constant.coefficients[0]), constant.rows, constant.loss
    duals = values = dual_step = last_gradient = np.zeros(prior.positions.shape)
    last_norm = np.inf
    for _ in range(MAX_ITERATIONS):
        # Every step includes the Newton step of the intercept, which has no prior.
        shares = rows.curvatures / rows.curvatures.sum()
        row_gradients = rows.gradients - shares * rows.gradients.sum()
        gradient = _sum_by_bin(bins, row_gradients) + duals
        preconditioned = prior.multiply_covariance(gradient)
        norm = (gradient * preconditioned).sum()
        if norm < TOLERANCE or not has_time():
            break
        dual_step = (
            max((norm - (last_gradient * preconditioned).sum()) / last_norm, 0.0) * dual_step - gradient
        )
        step, changes = prior.multiply_covariance(dual_step), np.zeros(row_count)
        _add_bin_values(bins, step, changes)
        changes -= (shares * changes).sum()
        curvature = (rows.curvatures * changes * changes).sum() + (step * dual_step).sum()
        length, shift = -(gradient * step).sum() / curvature, -rows.gradients.sum() / rows.curvatures.sum()
        for _ in range(MAX_HALVINGS):
            trial = scores + length * changes + shift, duals + length * dual_step, values + length * step
            trial_rows = compute_row_losses(trial[0], outcomes)
            if (trial_loss := trial_rows.losses.sum() + (trial[1] * trial[2]).sum() / 2) < loss:
                break
            length, shift = length / 2, shift / 2
        else:
            break
        (scores, duals, values), rows, loss = trial, trial_rows, trial_loss
        last_gradient, last_norm = gradient, norm
    return compute_row_losses(scores, Outcomes(np.zeros(row_count), np.ones(row_count))).gradients


def _sum_by_bin(bins: Array, row_values: Array) -> Array:
    """Return the sums of `row_values` as [feature, bin]."""
    sums = np.zeros((len(bins), BIN_COUNT))
    _add_row_values(bins, row_values, sums)
    return sums


@kernel
@hot
def _add_row_values(bins: Array, row_values: Array, sums: Array) -> None:
    for feature in range(len(bins)):
        for row in range(len(row_values)):
            sums[feature, bins[feature, row]] += row_values[row]


@kernel
@hot
def _add_bin_values(bins: Array, bin_values: Array, sums: Array) -> None:
    for feature in range(len(bins)):
        for row in range(len(sums)):
            sums[row] += bin_values[feature, bins[feature, row]]
