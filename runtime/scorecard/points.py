"""Rounds the coefficients of a logistic fit to small integer multiples of one scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Integer
from gramgp.runtime.scorecard.logistic import LogisticFit, invert_matrix

MAX_POINTS = 100  # the largest magnitude that is tried, unless a range requires more
MIN_TOLERANCE = 0.1  # in nats
RELATIVE_TOLERANCE = 0.002  # the share of the tests' decrease in loss that rounding may give up


class RoundedPoints(NamedTuple):
    """Coefficients that are `scale` times `points`, and the increase in loss that they cause."""

    points: Array
    scale: float
    excess_loss: float


def round_points(fit: LogisticFit, ranges: Sequence[Sequence[Integer]], gain: float) -> RoundedPoints:
    """Return the smallest points whose loss is within a tolerance of the best. `gain` is that of `fit`.

    A test's points are in one of its `ranges`, or 0, which removes it. The loss is approximated by its
    quadratic expansion at `fit`, with the intercept refitted.
    """
    coefficients, hessian = fit.coefficients[1:], invert_matrix(fit.covariance[1:, 1:])
    limit = max(max(abs(points.low), abs(points.high)) for options in ranges for points in options)
    smallest = min(max(points.low, -points.high, 1) for options in ranges for points in options)
    tolerance, trials = max(MIN_TOLERANCE, RELATIVE_TOLERANCE * gain), []
    # A multiplier above `limit` clips the largest coefficient, and resolves the others more finely.
    for multiplier in np.arange(2, 2 * min(2 * limit, MAX_POINTS) + 1) * smallest / 2:
        scale = float(abs(coefficients).max() / multiplier) or 1.0
        trials.append(_optimize_points(coefficients, hessian, ranges, scale))
        if trials[-1].excess_loss <= tolerance:
            break
    max_loss = max(min(trial.excess_loss for trial in trials), tolerance)
    return next(trial for trial in trials if trial.excess_loss <= max_loss)


def _optimize_points(
    coefficients: Array, hessian: Array, ranges: Sequence[Sequence[Integer]], scale: float
) -> RoundedPoints:
    """Round `coefficients / scale`, improve the points by coordinate descent, and then refit the scale."""
    ideal = coefficients / scale
    points = np.array(list(map(_find_nearest_points, ideal.tolist(), ranges, strict=True)))
    for _ in range(len(points)):
        previous = points.copy()
        for index, row in enumerate(hessian):
            optimum = points[index] - (row * (points - ideal)).sum() / row[index]
            points[index] = _find_nearest_points(optimum, ranges[index])
        if (points == previous).all():
            break
    weighted = (hessian * points).sum(axis=1)
    scale = (
        max(float((weighted * coefficients).sum() / (weighted * points).sum()), 0.0) if points.any() else 0.0
    )
    errors = scale * points - coefficients
    return RoundedPoints(points, scale, float((hessian * errors * errors[:, None]).sum() / 2))


def _find_nearest_points(value: float, ranges: Sequence[Integer]) -> int:
    """Return the integer nearest to `value` among 0 and those in `ranges`."""
    options = (min(max(round(value), points.low), points.high) for points in ranges)
    return min(0, *options, key=lambda points: abs(points - value))
