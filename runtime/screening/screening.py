"""Ranks the bank's columns by the loss that inserting them at a node would remove, to first order.

An insertion changes the output by `c * t`, where `t` is a column times the site's direction. Once `c` and all
constants are refitted, the loss falls by `<r, t>² / (|t|² - |Q t|²)`, for the residual `r` and the basis `Q`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, splat_scalar, store_vector
from gramgp.compiler.simd.vector import fma
from gramgp.compiler.vm.assembler import allocate_aligned
from gramgp.runtime.screening.columns import LOGARITHM, TILE_WIDTH, ColumnMatrix, compress_vector
from gramgp.runtime.screening.linearization import (
    MAX_RANK,
    Linearization,
    compute_dot,
    find_scale_exponents,
)

# The direction of a site is its adjoint times this power of its value v. The edits, for a column g, are
# sqrt(v² + c g), v + c g and v (1 + c g).
QUADRATURE, ADDITIVE, MULTIPLICATIVE = -1, 0, 1
_MIN_REMAINDER = 1e-5  # the share of |t|² outside the basis, below which float32 cannot measure it
_DIRECTION, _RESIDUAL, _RESIDUAL_WITHOUT, _BASIS = range(4)  # the rows of `Screener.probes`

CANDIDATE_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("node", "direction", "column")),
        ("replaces", np.int64),  # whether `c * t` takes the place of the node's contribution
        *((name, np.float64) for name in ("score", "coefficient")),
    ]
)


class Screener(NamedTuple):
    """The columns to rank, and one thread's buffers."""

    columns: ColumnMatrix
    has_constants: bool  # if not, `c` is 1 or -1
    probes: Array  # [probe, row], in float32
    products: Array  # [row, column]: `t` for one tile
    sums: Array  # [4, column]
    scratch: Array  # [row]


def create_screener(columns: ColumnMatrix, has_constants: bool) -> Screener:
    """Return a screener of `columns` with buffers of its own."""
    row_count, dtype = columns.tiles.shape[1], np.dtype(np.float32)
    return Screener(
        *(columns, has_constants, np.zeros((_BASIS + MAX_RANK + 4, row_count + 16), dtype)),
        *(allocate_aligned((row_count, TILE_WIDTH), dtype), np.zeros((4, TILE_WIDTH), dtype)),
        np.zeros(row_count),
    )


@subroutine
def _write_unit_vector(vector: Array, out: Array) -> float:
    """Write `vector` over its norm to the float32 array `out`, and return the norm."""
    norm = math.sqrt(compute_dot(vector, vector)) + 1e-300
    for row in range(len(vector)):
        value = vector[row] / norm
        out[row] = value if abs(value) > 1e-15 else 0.0
    return norm


@inline
def load_basis(screener: Screener, model: Linearization) -> None:
    """Copy the basis of a new program to `probes`, and pad it with zeros."""
    for index in range(model.rank[0]):
        _write_unit_vector(model.basis[index], screener.probes[_BASIS + index])
    screener.probes[_BASIS + model.rank[0] : _BASIS + model.rank[0] + 4] = 0.0


@inline
def _multiply_tile(screener: Screener, tile: Array, rank: Any) -> None:
    """Write |t|², |Q t|² and the products of `t` with both residuals to `sums`, for each column of `tile`."""
    probes, products, zeros = (
        get_pointer(screener.probes),
        screener.products,
        splat_scalar(np.float32(0), TILE_WIDTH),
    )
    stride, norms, first, second, spanned = screener.probes.shape[1], zeros, zeros, zeros, zeros
    for row in range(len(tile)):
        t = load_vector(tile, row * TILE_WIDTH, TILE_WIDTH) * probes[_DIRECTION * stride + row]
        store_vector(products, row * TILE_WIDTH, t)
        norms = fma(t, t, norms)
        first = fma(t, probes[_RESIDUAL * stride + row], first)
        second = fma(t, probes[_RESIDUAL_WITHOUT * stride + row], second)
    for start in range(_BASIS * stride, (_BASIS + rank) * stride, 4 * stride):
        a = b = c = d = zeros
        for row in range(len(tile)):
            t = load_vector(products, row * TILE_WIDTH, TILE_WIDTH)
            a, b = fma(t, probes[start + row], a), fma(t, probes[start + stride + row], b)
            c, d = fma(t, probes[start + 2 * stride + row], c), fma(t, probes[start + 3 * stride + row], d)
        spanned = spanned + (a * a + b * b + c * c + d * d)
    store_vector(screener.sums, 0, norms)
    store_vector(screener.sums, TILE_WIDTH, spanned)
    store_vector(screener.sums, 2 * TILE_WIDTH, first)
    store_vector(screener.sums, 3 * TILE_WIDTH, second)


@subroutine
@hot
def screen_site(
    screener: Screener, model: Linearization, tiles: Array, priors: Array, candidates: Array
) -> None:
    """Fill `candidates`, whose `node` and `direction` are set, with the best column in each lane of `tiles`.

    A score is the loss removed over the loss left, times the column's element of `priors`.
    """
    scratch, sums, probes = screener.scratch, screener.sums, screener.probes
    node, direction = candidates[0].node, candidates[0].direction
    residual_norm = _write_unit_vector(model.residual, probes[_RESIDUAL])
    is_scalable = find_scale_exponents(model, node, scratch)
    for row in range(len(scratch)):
        scratch[row] += model.residual[row]
    norm_without = _write_unit_vector(scratch, probes[_RESIDUAL_WITHOUT]) / residual_norm
    values, adjoints = model.values[node], model.adjoints[node]
    for row in range(len(scratch)):
        factor = values[row] if direction == MULTIPLICATIVE else 0.5 / values[row] if direction else 1.0
        scratch[row] = adjoints[row] * factor
    direction_scale = compress_vector(scratch, probes[_DIRECTION]) / residual_norm
    for tile in tiles[: len(tiles) if direction_scale else 0]:
        _multiply_tile(screener, screener.columns.tiles[tile], model.rank[0])
        for lane in range(TILE_WIDTH):
            column, best = tile * TILE_WIDTH + lane, candidates[lane]
            record, remainder = screener.columns.records[column], np.float64(sums[0, lane] - sums[1, lane])
            is_power = record.kind == LOGARITHM
            if not remainder > _MIN_REMAINDER * sums[0, lane] or (is_power and direction != MULTIPLICATIVE):
                continue
            scale = record.scale * direction_scale
            for replaces in range(1 if is_scalable or is_power or direction == QUADRATURE else 2):
                norm = norm_without if replaces else 1.0
                product = norm * sums[2 + replaces, lane]
                step = (
                    product / remainder
                    if screener.has_constants or is_power
                    else math.copysign(scale, product)
                )
                loss = max(norm * norm - step * (2 * product - step * remainder), 1e-5)
                if priors[column] * (1 - loss) > best.score * loss and scale:
                    best.score, best.coefficient = priors[column] * (1 - loss) / loss, step / scale
                    best.column, best.replaces = column, replaces
