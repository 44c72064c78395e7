"""Finds the prediction that minimizes a loss on each row, and the best constant for all rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.loss_functions import LossDefinition
from gramgp.runtime.fitness.function_losses.evaluation import evaluate_loss
from gramgp.support.errors import GramgpError

PROBE_COUNT = 128  # targets on which the shape of a loss is examined
BISECTION_STEPS = 56
TIE_TOLERANCE = 1e-12  # losses that differ by this share of their magnitude are equal up to rounding
CHUNK_ROWS = 4096  # targets whose minima are searched at once
_POWERS = np.concatenate((-(4.0 ** np.arange(-12, 13)), 4.0 ** np.arange(-12, 13)))


class RowMinima(NamedTuple):
    """The prediction that minimizes the loss for each of the sorted `targets`, and the loss there.

    The arrays are empty if the loss is 0 where the prediction equals the target, and nowhere lower.
    """

    targets: Array
    optima: Array
    values: Array

    @property
    def is_zero_at_target(self) -> bool:
        return not len(self.targets)


def select_probes(values: Array) -> Array:
    """Return up to `PROBE_COUNT` of `values`, evenly spaced in rank and including both extremes."""
    ranks = np.linspace(0, len(values) - 1, min(len(values), PROBE_COUNT)).round().astype(np.intp)
    return np.sort(values)[ranks].astype(np.float64)


def compute_spread(values: Array) -> float:
    """Return a positive scale of `values`: the median absolute deviation, or a fallback if that is 0."""
    deviations = np.abs(values - np.median(values))
    return float(np.median(deviations) or deviations.mean() or abs(values[0]) or 1.0)


def find_row_minima(definition: LossDefinition, target: Array) -> RowMinima:
    """Return the minima of the loss for the values of `target`.

    Raises GramgpError if for some value the loss is never finite, or has no lower bound.
    """
    if definition.is_builtin:
        return RowMinima(*np.empty((3, 0)))
    targets, probes = np.unique(target).astype(np.float64), select_probes(target)
    spread, values = compute_spread(probes), evaluate_loss(definition, targets, targets).values
    if np.array_equal(_search_optima(definition, probes, spread), probes) and np.isfinite(values).all():
        return RowMinima(targets, targets, values) if values.any() else RowMinima(*np.empty((3, 0)))
    chunks = np.array_split(targets, -(-len(targets) // CHUNK_ROWS))
    optima = np.concatenate([_search_optima(definition, chunk, spread) for chunk in chunks])
    return RowMinima(targets, optima, evaluate_loss(definition, targets, optima).values)


def _search_optima(definition: LossDefinition, targets: Array, spread: float) -> Array:
    """Return the best prediction for each target: the target itself, unless another is clearly better."""

    def compute_losses(outputs: Array) -> tuple[Array, Array]:
        return evaluate_loss(definition, targets, outputs)[:2]

    powers = _POWERS[:, None] * np.ones(len(targets))
    with np.errstate(over="ignore"):
        candidates = np.vstack((targets, targets + spread * powers, powers * max(spread, 1), powers))
    values = compute_losses(candidates)[0]
    values[np.isnan(values)] = np.inf
    lowest, nearby = values.min(axis=0), compute_losses(targets + spread)[0]
    is_inner = (candidates > candidates.min(axis=0) / 2) & (candidates < candidates.max(axis=0) / 2)
    is_inner[0] = True
    with np.errstate(invalid="ignore"):
        inner_lowest = np.where(is_inner, values, np.inf).min(axis=0)
        tolerance = TIE_TOLERANCE * (np.abs(lowest) + np.nan_to_num(np.abs(nearby), posinf=0))
        is_unbounded = (lowest == -np.inf) | (inner_lowest - lowest > 0.01 * np.abs(lowest) + 1e-6)
    for is_invalid, reason in ((lowest == np.inf, "no finite value"), (is_unbounded, "no lower bound")):
        if is_invalid.any():
            raise GramgpError(
                f"the loss `{definition.name}` has {reason} for the target y = {targets[is_invalid][0]:g}; "
                "its parameters must be the target and then the prediction, and lower values must be better"
            )
    distances = np.where(values <= lowest + tolerance, np.abs(candidates - targets), np.inf)
    nearest = candidates[distances.argmin(axis=0), np.arange(len(targets))]
    return _refine_minimum(compute_losses, candidates, nearest, tolerance)


def fit_constant_prediction(
    definition: LossDefinition, target: Array, optima: Array, weights: Array
) -> float:
    """Return the constant that minimizes the weighted loss, given the `optima` of the rows."""

    def compute_total(outputs: Array) -> tuple[Array, Array]:
        values, slopes, _ = evaluate_loss(definition, target, outputs)
        with np.errstate(all="ignore"):
            return np.array([weights @ values]), np.array([weights @ slopes])

    candidates = np.unique([*np.quantile(optima, np.linspace(0, 1, 17)), weights @ optima])[:, None]
    values = np.nan_to_num([compute_total(item)[0] for item in candidates], nan=np.inf, posinf=np.inf)
    return float(_refine_minimum(compute_total, candidates, candidates[values.argmin()], 0.0)[0])


def _refine_minimum(
    compute_losses: Callable[[Array], tuple[Array, Array]],
    candidates: Array,
    best: Array,
    tolerance: Array | float,
) -> Array:
    """Bisect on the slope between the neighbours of each `best` among its [candidate, problem] `candidates`.

    `compute_losses` returns values and slopes. The result replaces `best` if it gains over `tolerance`.
    """
    low = np.where(candidates < best, candidates, candidates.min(axis=0)).max(axis=0)
    high = np.where(candidates > best, candidates, candidates.max(axis=0)).min(axis=0)
    max_values = compute_losses(best)[0] - tolerance
    for _ in range(BISECTION_STEPS):
        values, slopes = compute_losses(middle := (low + high) / 2)
        has_direction = np.isfinite(values) & ((np.abs(slopes) > 0) | (values < max_values))
        low = np.where(np.where(has_direction, slopes <= 0, middle <= best), middle, low)
        high = np.where(np.where(has_direction, slopes >= 0, middle >= best), middle, high)
    return np.where(values < max_values, middle, best)
