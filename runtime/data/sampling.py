"""Draws the samples of a large dataset on which the search evaluates programs."""

from collections.abc import Iterator
from copy import copy

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset

# The minimum sampling rates of rare strata, as fractions of the uniform rate of all rows together.
CLASS_SHARE = 0.1  # the rate for each class of the target
LEVEL_SHARE = 0.01  # the rate for each level of an input
MAX_EXTRA_SHARE = 0.5  # the cap on the rate added for all classes, and again for all levels

MODE_SHARE = 0.9  # a numeric input with this share of one value has two levels: that value, and any other
MODE_ROWS = 1000  # rows that are inspected to find that value

HARD_ROW_INFLUENCE = 0.005  # a row is hard if drawing it would change the estimated loss by this share
MIN_HARD_LOSS = 0.05  # the share of the loss that new hard rows must hold to justify a new sample
HARD_ROWS_PER_UPDATE = 1 / 16  # as a fraction of the sample size
MAX_HARD_ROWS = 1 / 4  # as a fraction of the sample size; the oldest are dropped


class Sampler:
    """Draws uniform samples of `dataset`, which are prefixes of its permutation `shuffled`."""

    def __init__(self, dataset: Dataset, shuffled: Dataset) -> None:
        self.dataset, self._shuffled = dataset, shuffled
        self.hard_rows = np.empty(0, np.int64)  # the rows of `dataset` that every stratified sample includes

    def draw_sample(self, count: int) -> Dataset:
        """Return at most `count` rows in random order. Repeated calls return the same rows."""
        return self._shuffled.take(slice(count))

    def reseed(self, seed: int) -> Sampler:
        """Return a sampler that draws other samples of the same dataset."""
        permutation = np.random.default_rng(seed).permutation(len(self._shuffled))
        return Sampler(self.dataset, self._shuffled.take(permutation))

    def add_hard_rows(self, row_losses: Array, count: int) -> bool:
        """Mark the rows whose `row_losses` a sample of `count` misrepresents; return whether any were."""
        return False

    def include_hard_rows(self, indices: Array, count: int) -> None:
        """Append `indices` to the hard rows for samples of `count`. Raise ValueError if one is invalid."""
        indices = np.append(self.hard_rows, np.array(indices, np.int64))
        if ((indices < 0) | (indices >= len(self.dataset))).any():
            raise ValueError(f"hard_cases: expected indices below {len(self.dataset)}")
        self.hard_rows = indices[max(len(indices) - int(MAX_HARD_ROWS * count), 0) :]


class StratifiedSampler(Sampler):
    """Priority sampling (Duffield, Lund and Thorup), which favours rare classes and levels, and hard rows.

    Each drawn row is weighted by the inverse of its inclusion probability, so that the sample's loss
    estimates that of all rows. Without `is_weighted` there are no weights, and only hard rows are favoured.
    """

    def __init__(self, dataset: Dataset, seed: int, is_weighted: bool) -> None:
        super().__init__(dataset, dataset)
        self._seed, self._is_weighted = seed, is_weighted
        self._priorities = _compute_priorities(dataset) if is_weighted else np.ones(len(dataset))

    def draw_sample(self, count: int) -> Dataset:
        """Return `count` shuffled rows, drawn by priority sampling with the hard rows first.

        If the sampler is weighted, each row's weight is divided by its inclusion probability.
        """
        rng, row_count = np.random.default_rng([self._seed, 2]), len(self.dataset)
        if count >= row_count:
            return self.dataset.take(rng.permutation(row_count))
        priorities = self._priorities.copy()
        priorities[self.hard_rows] = np.inf
        keys = rng.random(row_count) / priorities
        order = np.argpartition(keys, count)
        rows = rng.permutation(np.sort(order[:count]))
        sample, probabilities = self.dataset.take(rows), np.minimum(priorities[rows] * keys[order[count]], 1)
        if not self._is_weighted or probabilities.min() == probabilities.max():
            return sample
        weights = sample.row_weights / probabilities
        mean_weight = 1 if self.dataset.weights is None else self.dataset.weights.mean()
        return evolve(sample, weights=weights * (mean_weight / weights.mean()))

    def reseed(self, seed: int) -> Sampler:
        sampler = copy(self)
        sampler._seed = seed
        return sampler

    def add_hard_rows(self, row_losses: Array, count: int) -> bool:
        """Mark the rows that most influence the loss of a sample of `count` rows as hard; return if any was.

        None is marked unless together they hold more than `MIN_HARD_LOSS` of the sum of `row_losses`.
        """
        is_undefined = ~np.isfinite(row_losses)
        losses = is_undefined * 1.0 if is_undefined.any() else row_losses
        probabilities = np.minimum(self._priorities * (count / self._priorities.sum()), 1)
        influences = losses * (1 / probabilities - 1)
        influences[self.hard_rows] = 0
        rows = np.flatnonzero(influences > HARD_ROW_INFLUENCE * losses.sum())
        # Ties in influence are broken at random, because tables are often sorted.
        rows = np.random.default_rng([self._seed, 3]).permutation(rows)
        rows = rows[np.argsort(-influences[rows], kind="stable")[: int(HARD_ROWS_PER_UPDATE * count)]]
        if is_significant := bool(losses[rows].sum() > MIN_HARD_LOSS * losses.sum()):
            self.include_hard_rows(rows, count)
        return is_significant


def _compute_priorities(dataset: Dataset) -> Array:
    """Return each row's sampling rate, relative to that of a row whose class and levels are all common."""
    weights, row_count = dataset.weights, len(dataset)
    priorities = np.ones(row_count) if weights is None else np.maximum(weights / weights.mean(), 1)
    for columns, share in (([dataset.target], CLASS_SHARE), (dataset.inputs.values(), LEVEL_SHARE)):
        extra_rates = np.zeros(row_count)
        for levels in (*_generate_strata(column) for column in columns):
            level_rates = share * row_count / np.maximum(np.bincount(levels), 1) - 1
            np.maximum(extra_rates, level_rates[levels], out=extra_rates)
        priorities += extra_rates / max(extra_rates.mean() / MAX_EXTRA_SHARE, 1)
    return priorities


def _generate_strata(column: Column) -> Iterator[Array]:
    """Yield each row's level, as a nonnegative integer, for each way that `column` partitions the rows."""
    values = column.values
    if column.type in (Type.BOOL, Type.CATEGORY):
        yield np.nan_to_num(values + 1.0).astype(np.intp)
        return
    if (is_missing := np.isnan(values)).any():
        yield is_missing.astype(np.intp)
    distinct, counts = np.unique(values[:: len(values) // MODE_ROWS + 1], return_counts=True)
    if counts.max() >= MODE_SHARE * counts.sum():
        yield (values != distinct[counts.argmax()]).astype(np.intp)
