"""Builds and solves small damped least-squares problems with box constraints, by an active-set method."""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, splat_scalar, sum_lanes
from gramgp.compiler.simd.vector import fma

_LANE_COUNT = 8
_RANK_TOLERANCE = 1e-12  # an unknown is dependent if its pivot is below this share of its diagonal element


class SolverWorkspace(NamedTuple):
    """The bounds, the solution and the factorization. Each axis has one element for each unknown."""

    lower: Array  # the caller sets the bounds of `step`, with lower <= 0 <= upper
    upper: Array
    step: Array
    inverse_pivots: Array  # the inverse of D in L D Lᵀ; 0 for an unknown that is fixed or dependent
    scaled_row: Array  # the current row of L D
    is_free: Array  # false if the unknown is fixed at a bound
    factor: Array  # L


def create_solver_workspace(size: int) -> SolverWorkspace:
    return SolverWorkspace._make([*np.zeros((5, size)), np.zeros(size, np.bool_), np.zeros((size, size))])


@subroutine
@hot
def accumulate_gram(vectors: Array, count: Any, length: Any, gram: Array) -> None:
    """Add the inner products of `vectors[:count, :length]` to the lower triangle of `gram`.

    It computes blocks of 2 by 2, because more accumulators would not stay in AVX2's registers. With an odd
    `count` it therefore reads and writes one row further.
    """
    for row in range(0, count, 2):
        for column in range(0, row + 1, 2):
            left, right, stride = get_pointer(vectors[row]), get_pointer(vectors[column]), vectors.shape[1]
            ac = ad = bc = bd = splat_scalar(0.0, _LANE_COUNT)
            for lane in range(0, length, _LANE_COUNT):
                a, b = load_vector(left, lane, _LANE_COUNT), load_vector(left, lane + stride, _LANE_COUNT)
                c, d = load_vector(right, lane, _LANE_COUNT), load_vector(right, lane + stride, _LANE_COUNT)
                ac, ad, bc, bd = fma(a, c, ac), fma(a, d, ad), fma(b, c, bc), fma(b, d, bd)
            gram[row, column] += sum_lanes(ac)
            gram[row, column + 1] += sum_lanes(ad)
            gram[row + 1, column] += sum_lanes(bc)
            gram[row + 1, column + 1] += sum_lanes(bd)


@inline
def _solve_free(solver: SolverWorkspace, gram: Array, count: Any, undamped: Any, damping: float) -> None:
    """Solve for the free unknowns by L D Lᵀ, given the steps of the fixed ones. A dependent one gets 0."""
    step, inverse_pivots = get_pointer(solver.step), get_pointer(solver.inverse_pivots)
    scaled_row = get_pointer(solver.scaled_row)
    for row in range(count):
        products, factors, inverse_pivots[row] = get_pointer(gram[row]), get_pointer(solver.factor[row]), 0.0
        if not solver.is_free[row]:
            solver.factor[row, :row] = 0.0
            continue
        pivot, right_side, damping_term = products[row], gram[count, row], 0.0
        for column in range(count):
            if not solver.is_free[column] and step[column] != 0:
                right_side -= gram[max(row, column), min(row, column)] * step[column]
        for column in range(row + 1):
            if column == undamped:  # damp only the part that is orthogonal to the undamped unknowns
                damping_term = damping * pivot
            if column < row:
                value, earlier_factors = products[column], get_pointer(solver.factor[column])
                for inner in range(column):
                    value -= scaled_row[inner] * earlier_factors[inner]
                scaled_row[column], factors[column] = value, value * inverse_pivots[column]
                pivot -= value * factors[column]
                right_side -= factors[column] * step[column]
        pivot = max(pivot, 0.0) + damping_term
        if _RANK_TOLERANCE * products[row] < pivot < np.inf and pivot > 1e-300:
            inverse_pivots[row], step[row] = 1 / pivot, right_side
        else:
            solver.factor[row, :row], step[row] = 0.0, 0.0
    for row in range(count):
        step[row] *= inverse_pivots[row] if solver.is_free[row] else 1.0
    for row in range(count - 1, 0, -1):
        factors = get_pointer(solver.factor[row])
        for column in range(row):
            step[column] -= factors[column] * step[row]


@inline
def _activate_bound(solver: SolverWorkspace, count: Any) -> bool:
    """Fix the unknown that first reaches a bound along the step, and return whether there is one."""
    first_row, min_fraction, first_bound = -1, 1.0, 0.0
    for row in range(count):
        bound = min(max(solver.step[row], solver.lower[row]), solver.upper[row])
        if bound != solver.step[row] and bound / solver.step[row] < min_fraction:
            first_row, min_fraction, first_bound = row, bound / solver.step[row], bound
    if first_row >= 0:
        solver.step[first_row], solver.is_free[first_row] = first_bound, False
    return first_row >= 0


@inline
def _release_bound(solver: SolverWorkspace, gram: Array, count: Any) -> bool:
    """Free the first fixed unknown whose descent direction points inwards; return whether there is one."""
    for row in range(count):
        if not solver.is_free[row] and solver.lower[row] < solver.upper[row]:
            descent = gram[count, row]
            for column in range(count):
                descent -= gram[max(row, column), min(row, column)] * solver.step[column]
            if descent > 0 if solver.step[row] == solver.lower[row] else descent < 0:
                solver.is_free[row] = True
                return True
    return False


@subroutine
def solve_bounded(solver: SolverWorkspace, gram: Array, count: Any, undamped: Any, damping: float) -> float:
    """Set `solver.step` for `count` unknowns within their bounds, and return the predicted loss decrease.

    `gram` is the lower triangle of the normal equations, with the right-hand side in row `count`.
    `damping` applies to all but the first `undamped` unknowns.
    """
    step, decrease = get_pointer(solver.step), 0.0
    solver.is_free[:count] = True
    for _ in range(3 * count):
        _solve_free(solver, gram, count, undamped, damping)
        if not (_activate_bound(solver, count) or _release_bound(solver, gram, count)):
            break
    for row in range(count):
        step[row] = 0.0 if np.isnan(step[row]) else min(max(step[row], solver.lower[row]), solver.upper[row])
        if step[row] != 0:
            products, descent = get_pointer(gram[row]), gram[count, row]
            for column in range(row):
                descent -= products[column] * step[column] if step[column] != 0 else 0.0
            decrease += step[row] * (2 * descent - products[row] * step[row])
    return decrease
