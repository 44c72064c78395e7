"""Logistic regression on a few columns. It uses neither BLAS nor libm, so every CPU gives the same bits."""

from typing import NamedTuple

import numpy as np

from gramgp.compiler import maths
from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, kernel
from gramgp.compiler.simd.numba_extension import load_vector, store_vector
from gramgp.compiler.simd.vector import maximum
from gramgp.runtime.optimization.bounded_least_squares import accumulate_gram
from gramgp.runtime.scorecard.outcomes import Outcomes

LANE_COUNT = 8
MIN_RIDGE = 1e-6  # keeps the Hessian invertible when columns are collinear
MAX_EVALUATIONS = 60
TOLERANCE = 1e-4  # in nats; Newton's method ends when it predicts a smaller decrease


class RowLosses(NamedTuple):
    """Each row's weighted log loss, and its first and second derivatives with respect to the log-odds."""

    losses: Array
    gradients: Array
    curvatures: Array


class LogisticFit(NamedTuple):
    """The minimum of a penalized log loss. The intercept is the first of `coefficients`."""

    coefficients: Array
    loss: float
    covariance: Array  # the inverse of the Hessian
    rows: RowLosses


def compute_row_losses(scores: Array, outcomes: Outcomes) -> RowLosses:
    """Return the losses of the log-odds `scores`."""
    count = len(scores)
    table = np.zeros((3, pad_length(count)))
    table[0, :count], table[1, :count], table[2, :count] = scores, *outcomes
    _replace_with_losses(table)
    return RowLosses(*table[:, :count])


def compute_scores(columns: Array, coefficients: Array) -> Array:
    """Return the log-odds of each row of the [column, row] `columns`."""
    scores = np.full(columns.shape[1], coefficients[0])
    for column, coefficient in zip(columns, coefficients[1:], strict=True):
        scores += coefficient * column
    return scores


def fit_logistic(
    columns: Array,
    outcomes: Outcomes,
    ridge: float = MIN_RIDGE,
    start: Array | None = None,
    offsets: Array | float = 0.0,
) -> LogisticFit:
    """Fit an intercept and a coefficient for each of `columns`, by Newton's method with step halving.

    The penalty is `ridge / 2` times each squared coefficient. `offsets` are added to the rows' log-odds.
    """
    size = len(columns) + 1
    penalties = np.array([MIN_RIDGE, *[ridge] * len(columns)])
    trial, best = np.zeros(size) if start is None else start, None
    for _ in range(MAX_EVALUATIONS):
        rows = compute_row_losses(compute_scores(columns, trial) + offsets, outcomes)
        loss = float(rows.losses.sum() + (penalties * trial * trial).sum() / 2)
        if best and not loss <= best.loss:
            trial = (trial + best.coefficients) / 2
            continue
        products = _compute_products(columns, rows)
        covariance = invert_matrix(products[:size, :size] + np.diag(penalties))
        best, gradient = LogisticFit(trial, loss, covariance, rows), products[size, :size] + penalties * trial
        step = (covariance * gradient).sum(axis=1)
        if (step * gradient).sum() < 2 * TOLERANCE:
            break
        trial = trial - step
    assert best is not None
    return best


def fit_constant(outcomes: Outcomes, offsets: Array | float = 0.0) -> LogisticFit:
    """Fit only an intercept. `offsets` are added to the rows' log-odds."""
    start = np.array([-np.average(offsets + np.zeros(len(outcomes.weights)), weights=outcomes.weights)])
    return fit_logistic(np.zeros((0, len(outcomes.weights))), outcomes, start=start, offsets=offsets)


def invert_matrix(matrix: Array) -> Array:
    """Return the inverse of the positive definite `matrix`."""
    inverse = matrix.copy()
    _overwrite_with_inverse(inverse)
    return inverse


def pad_length(length: int) -> int:
    """Return `length` rounded up to a multiple of `LANE_COUNT`."""
    return -(-length // LANE_COUNT) * LANE_COUNT


def _compute_products(columns: Array, rows: RowLosses) -> Array:
    """Return a symmetric matrix that starts with the loss's Hessian, and whose next row is its gradient."""
    size, row_count = len(columns) + 2, columns.shape[1]
    vectors, gram = np.zeros((size + 1, pad_length(row_count))), np.zeros((size + 1, size + 1))
    roots = vectors[0, :row_count] = np.sqrt(rows.curvatures + 1e-100)
    np.multiply(columns, roots, out=vectors[1 : size - 1, :row_count])
    vectors[size - 1, :row_count] = rows.gradients / roots
    _accumulate_gram(vectors, size, gram)
    return np.where(np.tri(size + 1, dtype=np.bool_), gram, gram.T)


@kernel
@hot
def _accumulate_gram(vectors: Array, count: int, gram: Array) -> None:
    accumulate_gram(vectors, count, vectors.shape[1], gram)


@kernel
@hot
def _overwrite_with_inverse(matrix: Array) -> None:
    """Invert `matrix` by Gauss-Jordan elimination, which needs no pivoting if it is positive definite."""
    size = len(matrix)
    for pivot in range(size):
        reciprocal, matrix[pivot, pivot] = 1 / max(matrix[pivot, pivot], MIN_RIDGE / 2), 1.0
        for column in range(size):
            matrix[pivot, column] *= reciprocal
        for row in range(size):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]


@kernel
@hot
def _replace_with_losses(table: Array) -> None:
    """Replace the three rows of `table`, which are scores, targets and weights, by those of `RowLosses`."""
    for start in range(0, table.shape[1], LANE_COUNT):
        scores, targets = load_vector(table[0], start, LANE_COUNT), load_vector(table[1], start, LANE_COUNT)
        weights, probabilities = load_vector(table[2], start, LANE_COUNT), maths.sigmoid(scores)
        larger = maximum(probabilities, 1.0 - probabilities)
        store_vector(
            table[0], start, weights * ((scores + abs(scores)) / 2.0 - targets * scores - maths.log(larger))
        )
        store_vector(table[1], start, weights * (probabilities - targets))
        store_vector(table[2], start, weights * probabilities * (1.0 - probabilities))
