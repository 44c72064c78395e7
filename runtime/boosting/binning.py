"""Replaces the values of a feature by the index of their interval between thresholds."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, kernel
from gramgp.compiler.simd.intrinsics import get_pointer

MISSING_BIN = 0  # every other bin is 1 plus the number of thresholds below the value
MAX_THRESHOLDS = 253


def choose_thresholds(values: Array) -> Array:
    """Return up to `MAX_THRESHOLDS` increasing thresholds, at quantiles of `values` and between them."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    lower = np.arange(len(distinct) - 1)
    if len(lower) > MAX_THRESHOLDS:
        # A value that fills several bins counts as one, so that the other values share the rest.
        totals = np.minimum(counts, counts.sum() / MAX_THRESHOLDS).cumsum()
        lower = np.unique(
            totals[:-2].searchsorted(np.arange(1, MAX_THRESHOLDS + 1) * totals[-1] / (MAX_THRESHOLDS + 1))
        )
    return _round_midpoints(distinct[lower], distinct[lower + 1])


def _round_midpoints(low: Array, high: Array) -> Array:
    """Return a number of few digits near the middle of each interval [`low`, `high`)."""
    with np.errstate(all="ignore"):
        middle, decimals = low / 2 + high / 2, -np.floor(np.log10((high - low) / 4))
        power = 10.0 ** np.abs(decimals)
        rounded = np.where(decimals > 0, np.round(middle * power) / power, np.round(middle / power) * power)
    return np.where((low <= rounded) & (rounded < high), rounded, low) + 0.0  # adding 0.0 turns -0.0 into 0.0


def pad_thresholds(thresholds: Array) -> Array:
    """Return `thresholds` followed by infinities, in the length that `assign_bins` searches."""
    return np.concatenate([thresholds, np.full(256 - len(thresholds), np.inf)])


@kernel
@hot
def assign_bins(values: Array, padded_thresholds: Array, bins: Array) -> None:
    """Write the bin of each of `values` to the start of `bins`, by a binary search without branches."""
    thresholds, counts = get_pointer(padded_thresholds), get_pointer(bins)
    for row in range(len(values)):
        counts[row] = 0
    for level in range(7, -1, -1):  # the rows are the inner loop, so that their searches overlap
        for row in range(len(values) * (thresholds[(1 << level) - 1] < np.inf)):
            counts[row] += (thresholds[counts[row] + (1 << level) - 1] < values[row]) << level
    for row in range(len(values)):
        counts[row] = (counts[row] + 1) * (values[row] == values[row])
