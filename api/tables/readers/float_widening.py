"""Conversion of float32 and float16 values to the float64 values that their printed decimals denote."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])  # all exact in float64
_BLOCK_SIZE = 1 << 13  # the temporary arrays then fit in the CPU cache
_FLOAT32_DIGITS = range(6, 10)  # rounding to 6 significant digits also finds every shorter decimal


def widen_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Return float32 or float16 `values` as the float64 of each one's shortest round-trip decimal.

    The float32 0.7 becomes 0.7, as in a CSV file, and not 0.699999988. Other dtypes are returned unchanged.
    """
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return values
    values = np.ascontiguousarray(values)
    widened = values.astype(np.float64)
    pending = np.flatnonzero(np.isfinite(values) & (values != 0))
    if values.dtype.itemsize == 4:
        blocks = np.array_split(pending, len(pending) // _BLOCK_SIZE + 1)
        pending = np.concatenate([_round_to_shortest(values, widened, block) for block in blocks])
    distinct, inverse = np.unique(values[pending], return_inverse=True)
    widened[pending] = distinct.astype(str).astype(np.float64)[inverse]
    return widened


def _round_to_shortest(
    values: NDArray[np.float32], widened: NDArray[np.float64], indices: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Store the shortest decimals of `values[indices]` in `widened`, and return the indices not converted.

    This is faster than formatting, but is exact only while the power of ten is, and below 2**24.
    """
    magnitudes = np.abs(widened[indices])
    is_in_range = (magnitudes >= 1e-13) & (magnitudes < 2**24)
    pending = indices[is_in_range]
    exponents = np.floor(np.log10(magnitudes[is_in_range])).astype(np.intp)
    for digit_count in _FLOAT32_DIGITS:
        scales = _POWERS_OF_TEN[np.maximum(digit_count - 1 - exponents, 0)]
        narrow = values[pending]
        rounded = np.rint(narrow * scales) / scales
        widened[pending] = rounded
        is_changed = rounded.astype(np.float32) != narrow
        pending, exponents = pending[is_changed], exponents[is_changed]
    return np.concatenate([indices[~is_in_range], pending])
