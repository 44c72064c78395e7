"""Replaces the thresholds of a feature by numbers of few digits."""

import numpy as np

from gramgp.compiler.arrays import Array

_MAX_EXPONENT = 308
_POWERS = np.array([float(f"1e{exponent}") for exponent in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)])


def shorten_thresholds(thresholds: Array, values: Array) -> tuple[Array, Array]:
    """Return a short number for each of the increasing `thresholds`, and its count of significant digits.

    It is at least the highest of `values` that the threshold admits, and below that of the next threshold.
    So thresholds that separate all distinct values still do.
    """
    if not len(thresholds):
        return thresholds, np.zeros(0, np.int64)
    distinct = np.unique(values[np.isfinite(values)])
    edges = np.unique(distinct[np.append(distinct.searchsorted(thresholds, "right") - 1, -1)])
    low, high = edges[:-1], edges[1:]
    middle, shortest, digit_counts = low / 2 + high / 2, low.copy(), np.zeros(len(low), np.int64)
    exponents = _POWERS.searchsorted(np.maximum(abs(low), abs(high)), "right") - _MAX_EXPONENT
    for digit_count in range(17):
        decimals = digit_count - exponents
        power = _POWERS[np.minimum(abs(decimals), _MAX_EXPONENT) + _MAX_EXPONENT]
        with np.errstate(all="ignore"):
            scaled = np.where(decimals > 0, middle * power, middle / power)
            for multiple in (
                np.rint(scaled),
                np.floor(scaled),
            ):  # the nearest may be `high`, which is excluded
                rounded = np.where(decimals > 0, multiple / power, multiple * power)
                is_found = (digit_counts == 0) & (low <= rounded) & (rounded < high)
                shortest[is_found], digit_counts[is_found] = rounded[is_found], max(digit_count, 1)
        if digit_counts.all():
            break
    return shortest + 0.0, np.where(digit_counts, digit_counts, 17)  # adding 0.0 turns -0.0 into 0.0
