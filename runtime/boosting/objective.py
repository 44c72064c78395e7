"""The loss that boosting minimizes, with its first two derivatives with respect to the scores."""

from typing import NamedTuple

import numpy as np

from gramgp.compiler import maths
from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, kernel, subroutine
from gramgp.compiler.simd.numba_extension import load_vector, splat_scalar, store_vector
from gramgp.compiler.simd.vector import maximum
from gramgp.runtime.boosting.forest import BLOCK_ROWS

SQUARED, ABSOLUTE, CROSS_ENTROPY = range(3)
LANE_COUNT = 8
MIN_ABSOLUTE_RESIDUAL = 0.01  # in standard deviations of the target; it bounds the curvature of `ABSOLUTE`

assert BLOCK_ROWS % LANE_COUNT == 0


class Objective(NamedTuple):
    """A loss on rows whose count is a multiple of `LANE_COUNT`. A row of padding has the weight 0."""

    kind: int
    targets: Array  # [score, row]: a number of order 1, or the probability of the score's class
    weights: Array  # [row]


class Derivatives(NamedTuple):
    """What `compute_derivatives` writes. A Newton step on some rows is their `descents` over `curvatures`."""

    losses: Array  # [row]
    descents: Array  # [score, row]: the negative gradient
    curvatures: Array  # [score, row]: the diagonal of the Hessian


def create_derivatives(score_count: int, row_count: int) -> Derivatives:
    return Derivatives(np.zeros(row_count), *np.zeros((2, score_count, row_count)))


@subroutine
@hot
def compute_derivatives(objective: Objective, scores: Array, out: Derivatives) -> None:
    """Write each row's weighted loss and derivatives at the [score, row] `scores` to `out`.

    `ABSOLUTE` is approximated by the quadratic that touches it, as in iteratively reweighted least squares.
    """
    score_count, stride = scores.shape
    zero = splat_scalar(0.0, LANE_COUNT)
    for row in range(0, stride, LANE_COUNT):
        weight = load_vector(objective.weights, row, LANE_COUNT)
        if objective.kind != CROSS_ENTROPY:
            residual = load_vector(objective.targets, row, LANE_COUNT) - load_vector(scores, row, LANE_COUNT)
            loss = weight * residual * residual
            if objective.kind == ABSOLUTE:
                loss = weight * abs(residual)
                weight = weight / maximum(abs(residual), MIN_ABSOLUTE_RESIDUAL)
            store_vector(out.descents, row, weight * residual)
            store_vector(out.curvatures, row, weight)
        else:  # a single score competes with the first class, whose score is 0
            highest = zero if score_count == 1 else load_vector(scores, row, LANE_COUNT)
            for index in range(row, scores.size, stride):
                highest = maximum(highest, load_vector(scores, index, LANE_COUNT))
            total, true_score = maths.exp(-highest) if score_count == 1 else zero, zero
            for index in range(row, scores.size, stride):
                score = load_vector(scores, index, LANE_COUNT)
                odds = maths.exp(score - highest)
                store_vector(out.descents, index, odds)
                total = total + odds
                true_score = true_score + score * load_vector(objective.targets, index, LANE_COUNT)
            loss = weight * (maths.log(total) + highest - true_score)
            for index in range(row, scores.size, stride):
                probability = load_vector(out.descents, index, LANE_COUNT) / total
                residual = load_vector(objective.targets, index, LANE_COUNT) - probability
                store_vector(out.descents, index, weight * residual)
                store_vector(
                    out.curvatures, index, weight * maximum(probability * (1.0 - probability), 1e-12)
                )
        store_vector(out.losses, row, loss)


@kernel
@hot
def _write_derivatives(objective: Objective, scores: Array, out: Derivatives) -> None:
    compute_derivatives(objective, scores, out)


def evaluate_objective(objective: Objective, scores: Array) -> Derivatives:
    """Return the losses and derivatives of `objective` at the [score, row] `scores`."""
    out = create_derivatives(*scores.shape)
    _write_derivatives(objective, np.ascontiguousarray(scores), out)
    return out
