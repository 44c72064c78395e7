"""Selects the levels of each categorical input that a formula grammar can distinguish."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.types import Type
from gramgp.runtime.data.dataset import Dataset

MAX_LEVELS = 12  # the number of levels that are kept for each categorical input
BACKFITTING_ROUNDS = 3
SAMPLED_ROWS_PER_LEVEL = 2000
MAX_REGRESSION_ROWS = 20_000  # rows used to estimate the coefficients of the numeric inputs
MIN_GAIN = 1e-12  # as a fraction of the target's variance; a smaller gain is rounding error


def select_levels(train: Dataset) -> dict[str, list[int]]:
    """Return, for each categorical input, the codes of at most `MAX_LEVELS` levels, the most frequent first.

    An input with more levels keeps those that explain most of the target's variance, in an additive model
    that also holds the other inputs.
    """
    weights = np.ones(len(train)) if train.weights is None else train.weights / train.weights.max()
    weights = weights / weights.sum()
    # A missing value has the code after the last level's.
    codes = {
        name: np.nan_to_num(column.values, nan=len(column.labels)).astype(np.intp)
        for name, column in train.inputs.items()
        if column.type is Type.CATEGORY
    }
    levels = {}
    for name, input_codes in codes.items():
        frequencies = np.bincount(input_codes, weights)[: len(train.inputs[name].labels)]
        levels[name] = np.argsort(-frequencies.round(12), kind="stable").tolist()
    if all(len(ranking) <= MAX_LEVELS for ranking in levels.values()):
        return levels
    rows, probabilities = _sample_rows_by_level(codes.values())
    sample_weights = weights[rows] / probabilities
    sample_codes = {name: input_codes[rows] for name, input_codes in codes.items()}
    selected = _backfit_levels(train.take(rows), sample_weights / sample_weights.sum(), sample_codes, levels)
    return {name: [code for code in ranking if code in selected[name]] for name, ranking in levels.items()}


def _sample_rows_by_level(codes: Iterable[Array]) -> tuple[Array, Array]:
    """Return the indices of a sample that holds every row of a rare level, and each one's probability."""
    rarest_counts = reduce(np.minimum, (np.bincount(column)[column] for column in codes))
    probabilities = np.minimum(SAMPLED_ROWS_PER_LEVEL / rarest_counts, 1)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(probabilities)) < probabilities)
    return rows, probabilities[rows]


def _backfit_levels(
    train: Dataset, weights: Array, codes: Mapping[str, Array], levels: Mapping[str, list[int]]
) -> dict[str, set[int]]:
    """Return the selected codes of each categorical input, fitting each input to the others' residuals."""
    residuals = _standardize_values(train.target.values)
    numeric = [column.values for name, column in train.inputs.items() if name not in codes]
    design = np.stack([np.ones(len(train)), *map(_standardize_values, numeric)], axis=1)
    rows = slice(None, None, len(train) // MAX_REGRESSION_ROWS + 1)
    if 2 * design.shape[1] > len(design[rows]):  # the regression would absorb the levels' effects
        design = design[:, :1]
    root_weights = np.sqrt(weights[rows])
    projection = np.linalg.pinv(design[rows] * root_weights[:, None]) * root_weights
    effects = {name: np.zeros(input_codes.max() + 1) for name, input_codes in codes.items()}
    selected = {}
    for _ in range(BACKFITTING_ROUNDS):
        residuals -= design @ (projection @ residuals[rows])
        for name, input_codes in codes.items():
            residuals += effects[name][input_codes]
            level_weights = np.bincount(input_codes, weights)
            sums = np.bincount(input_codes, weights * residuals)
            selected[name], effects[name] = _fit_level_effects(level_weights, sums, levels[name])
            residuals -= effects[name][input_codes]
    return selected


def _fit_level_effects(level_weights: Array, sums: Array, levels: list[int]) -> tuple[set[int], Array]:
    """Select among `levels` greedily by the decrease in squared error, and return each code's fitted effect.

    The unselected codes share one mean. A tie goes to the earlier entry of `levels`.
    """
    candidates, is_pooled = np.array(levels), np.ones(len(sums), np.bool_)
    with np.errstate(all="ignore"):
        means = np.nan_to_num(sums / level_weights)
        for _ in range(min(MAX_LEVELS, len(levels))):
            pooled_weight = level_weights[is_pooled].sum()
            deviations = means[candidates] - sums[is_pooled].sum() / pooled_weight
            weights = level_weights[candidates]
            gains = weights * deviations**2 / (1 - weights / pooled_weight)
            best = np.where(np.isfinite(gains) & (gains > MIN_GAIN), gains, 0).argmax()
            is_pooled[candidates[best]] = False
            candidates = np.delete(candidates, best)
        pooled_mean = np.nan_to_num(sums[is_pooled].sum() / level_weights[is_pooled].sum())
    return set(np.flatnonzero(~is_pooled).tolist()), np.where(is_pooled, pooled_mean, means)


def _standardize_values(values: Array) -> Array:
    """Return `values` with mean 0 and variance 1, at any magnitude. A missing value becomes the mean."""
    is_present = ~np.isnan(values)
    scaled = np.where(is_present, values, 0)
    scaled /= np.abs(scaled).max() or 1
    centered = (scaled - scaled.sum() / (is_present.sum() or 1)) * is_present
    return np.asarray(centered / (centered.std() or 1))
