"""The bank's outputs on the screened rows, as the float32 matrix that screening multiplies."""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, kernel, subroutine
from gramgp.compiler.simd.intrinsics import reinterpret
from gramgp.compiler.vm.assembler import allocate_aligned
from gramgp.runtime.screening import operator_tables as roles
from gramgp.runtime.screening.bank import Bank

TILE_WIDTH = 16
# A vector is scaled to this maximum and flushed to 0 below the minimum. The square of a product of two such
# values is then a normal float32, and the rows can span 17 decades.
MAX_MAGNITUDE, MIN_MAGNITUDE = 1e8, 1e-9

DIRECT, RECIPROCAL, LOGARITHM = range(3)  # the kinds of column for an entry g: g, 1 / g and ln |g|
_KIND_COSTS = np.array([1.0, 1.3, 1.15])  # factors of the entry's cost, which orders the columns
_PRODUCT_ROLES = (roles.MULTIPLY, roles.DIVIDE, roles.POWER, roles.FIXED_POWER, roles.EXP, roles.CONSTANT)

COLUMN_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("entry", "kind", "size")),
        ("scale", np.float64),  # the column times this is the true value; 0 if the column is unusable
        *((name, np.float64) for name in ("minimum", "maximum")),  # of the true values
    ]
)


class ColumnMatrix(NamedTuple):
    """Columns in tiles, so that a vector holds one row of `TILE_WIDTH` columns and sums need no shuffles."""

    tiles: Array  # [tile, row, column]
    records: Array  # [tile * TILE_WIDTH] of COLUMN_DTYPE


def list_columns(bank: Bank) -> Array:
    """Return the records of the distinct columns of `bank`, the most probable first, without their scales.

    A product has no logarithm, because those of its factors span it.
    """
    entries = bank.records
    is_direct = np.zeros(len(entries), np.bool_)
    is_direct[np.unique(entries["fingerprint"], return_index=True)[1]] = True
    is_direct |= np.diff(bank.trees.starts) == 1
    is_direct[_find_repeated_leaves(bank)] = False
    has_no_zero = is_direct & (entries["reciprocal"] != 0)
    has_reciprocal = has_no_zero & ~np.isin(entries["reciprocal"], entries["fingerprint"])
    has_logarithm = has_no_zero & ~np.isin(entries["role"], _PRODUCT_ROLES)
    kinds, indices = np.nonzero([is_direct, has_reciprocal, has_logarithm])
    records = np.zeros(len(indices), COLUMN_DTYPE)
    records["entry"], records["kind"], records["size"] = indices, kinds, bank.trees.sizes[indices]
    order: Array = (entries["cost"][indices] * _KIND_COSTS[kinds]).argsort(kind="stable")
    return records[order]


def _find_repeated_leaves(bank: Bank) -> Array:
    """Return the indices of the entries that are the same leaf as an earlier one, for another symbol."""
    leaves = np.flatnonzero(np.diff(bank.trees.starts) == 1)
    starts = bank.trees.starts[leaves]
    keys = bank.trees.nodes[starts] + 1j * bank.trees.values[starts]
    return np.delete(leaves, np.unique(keys, return_index=True)[1])


def allocate_columns(column_count: int, row_count: int) -> ColumnMatrix:
    """Return a matrix of at least `column_count` unusable columns."""
    tiles = allocate_aligned((-(-column_count // TILE_WIDTH), row_count, TILE_WIDTH), np.dtype(np.float32))
    tiles[:] = 0
    return ColumnMatrix(tiles, np.zeros(len(tiles) * TILE_WIDTH, COLUMN_DTYPE))


@subroutine
@hot
def compress_vector(values: Array, out: Array) -> float:
    """Write `values` over a scale to the float32 array `out`; return the scale, or 0 if there is none."""
    bits = 0
    # Integers, because their maximum is vectorized and keeps a NaN.
    for element in reinterpret(values, np.int64):
        bits = max(bits, element & 0x7FFFFFFFFFFFFFFF)
    scale: Any = reinterpret(np.int64(bits), np.float64) / MAX_MAGNITUDE
    if not 1e-300 < scale < np.inf:
        return 0.0
    factor = 1 / scale
    for row in range(len(values)):
        value = values[row] * factor
        out[row] = value if abs(value) > MIN_MAGNITUDE else 0.0
    return float(scale)


@kernel
def fill_columns(outputs: Array, columns: ColumnMatrix, start: int) -> None:
    """Fill the columns from `start` on, given `outputs[column]` of their entries, which it overwrites."""
    for index, values in enumerate(outputs):
        column, record = start + index, columns.records[start + index]
        if record.kind == RECIPROCAL:
            for row in range(len(values)):
                values[row] = 1 / values[row]
        elif record.kind == LOGARITHM:
            origin = 1 / values[0]
            for row in range(len(values)):
                values[row] = math.log(abs(values[row] * origin))
        minimum = maximum = values[0]
        for value in values:
            minimum, maximum = min(minimum, value), max(maximum, value)
        record.minimum, record.maximum = minimum, maximum
        record.scale = compress_vector(values, columns.tiles[column // TILE_WIDTH, :, column % TILE_WIDTH])
