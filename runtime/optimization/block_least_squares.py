"""Solves damped least-squares problems whose unknowns have a value for each level of a grouping.

A level of grouping 0 affects only its own rows, so its unknowns form a diagonal block of the normal
equations. The other unknowns are dense. They are solved for in the Schur complement of the blocks, and each
block then on its own, so the cost is linear in the number of blocks.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, splat_scalar, sum_lanes
from gramgp.compiler.simd.vector import fma
from gramgp.runtime.optimization.bounded_least_squares import (
    SolverWorkspace,
    create_solver_workspace,
    solve_bounded,
)
from gramgp.runtime.optimization.cell_layout import CHUNK_LANES, RANK_TOLERANCE, CellTables

LOSS_ENTRY = 0  # of a cell's sums; `get_entry` gives the others


class BlockSystem(NamedTuple):
    """One thread's unknowns and buffers. A parameter has an unknown for each level of its grouping."""

    cells: CellTables
    groupings: Array  # [parameter]
    bounds: Array  # [2, parameter]
    values: Array  # [parameter, level]
    order: Array  # [parameter]: those of the blocks, and then the dense ones
    offsets: Array  # parallel to `order`: the index of a dense parameter's first unknown
    positions: Array  # parallel to `order`: for one cell, the column of each parameter in `block`
    block: Array  # the equations of one level
    reduced: Array  # the lower triangle of the Schur complement, and then its right-hand side
    diagonals: Array  # [column of `block`], before elimination
    shifts: Array  # [dense unknown]: its last step
    descents: Array  # [2, level]: the right-hand sides of blocks of up to two unknowns
    solver: SolverWorkspace


def create_block_system(cells: CellTables, parameter_count: int, dense_count: int) -> BlockSystem:
    """Return the buffers for up to `parameter_count` parameters, and `dense_count` dense unknowns."""
    size = parameter_count + dense_count + 1
    groupings, order, offsets, positions = np.zeros((4, parameter_count + 1), np.int64)
    return BlockSystem(
        *(cells, groupings, np.zeros((2, parameter_count))),
        *(np.zeros((parameter_count, cells.level_counts[0])), order, offsets, positions),
        *(np.zeros((parameter_count + 1, size)), np.zeros((dense_count + 1, dense_count + 1))),
        *(np.zeros(size), np.zeros(size), np.zeros((2, cells.level_counts[0]))),
        create_solver_workspace(size),
    )


@inline
def get_entry(first: Any, second: Any) -> Any:
    """Return the index, among a cell's sums, of the inner product of two columns of the Jacobian."""
    row = max(first, second)
    return np.uint64(1 + (row * (row + 1) >> 1) + min(first, second))


@subroutine
@hot
def sum_cells(cells: CellTables, columns: Array, count: int, sums: Array) -> None:
    """Write each cell's inner products of `columns[: count + 1]`, and its sum of the next, to `sums`.

    `columns` is [column, lane]: the Jacobian of `count` parameters, the residuals and the losses.
    """
    starts, terms = get_pointer(cells.starts), get_pointer(columns[count + 1])
    for cell in range(len(cells.levels)):
        total = splat_scalar(0.0, CHUNK_LANES)
        for lane in range(starts[cell], starts[cell + 1], CHUNK_LANES):
            total = total + load_vector(terms, lane, CHUNK_LANES)
        sums[LOSS_ENTRY, cell] = sum_lanes(total)
    for row in range(count + 1):
        for column in range(min(row + 1, count)):
            left, right = get_pointer(columns[row]), get_pointer(columns[column])
            out = get_pointer(sums[get_entry(row, column)])
            for cell in range(len(cells.levels)):
                total = splat_scalar(0.0, CHUNK_LANES)
                for lane in range(starts[cell], starts[cell + 1], CHUNK_LANES):
                    total = fma(
                        load_vector(left, lane, CHUNK_LANES), load_vector(right, lane, CHUNK_LANES), total
                    )
                out[cell] = sum_lanes(total)


@inline
def _order_parameters(system: BlockSystem, count: Any, undamped: Any) -> Any:
    """Fill `order` and `offsets`. Return the numbers of block and of dense unknowns: all, and undamped."""
    block_count = block_undamped = dense_count = dense_undamped = 0
    for parameter in range(count):
        if system.groupings[parameter] == 0:
            system.order[block_count], block_count = parameter, block_count + 1
            block_undamped += parameter < undamped
    index = block_count
    for parameter in range(count):
        if system.groupings[parameter] != 0:
            system.order[index], system.offsets[index], index = parameter, dense_count, index + 1
            dense_count += system.cells.level_counts[system.groupings[parameter]]
            dense_undamped = dense_count if parameter < undamped else dense_undamped
    system.order[count] = count  # the residuals
    return block_count, block_undamped, dense_count, dense_undamped


@inline
def _locate_unknowns(system: BlockSystem, cell: Any, block_count: Any, count: Any) -> None:
    """Set `positions` to the index among the dense unknowns of each dense parameter's value in `cell`."""
    for index in range(block_count, count):
        level = system.cells.levels[cell, system.groupings[system.order[index]]]
        system.positions[index] = system.offsets[index] + level


@inline
def _set_step_bounds(system: BlockSystem, unknown: Any, parameter: Any, level: Any) -> None:
    value = system.values[parameter, level]
    system.solver.lower[unknown] = max(system.bounds[0, parameter] - value, -1e308)
    system.solver.upper[unknown] = min(system.bounds[1, parameter] - value, 1e308)


@inline
def move_value(system: BlockSystem, parameter: Any, level: Any, value: float) -> None:
    """Set one unknown to `value`, clamped to its bounds."""
    system.values[parameter, level] = min(
        max(value, system.bounds[0, parameter]), system.bounds[1, parameter]
    )


@inline
def _eliminate_block(system: BlockSystem, level: Any, block_count: Any, size: Any) -> None:
    """Subtract one level's term from `reduced`. `block` has its rows of the upper triangle, `size` wide.

    An unknown that depends on the earlier ones, or that its gradient holds at a bound, stays fixed.
    """
    block, reduced = system.block, system.reduced
    for pivot in range(block_count):
        system.diagonals[pivot] = block[pivot, pivot]
    for pivot in range(block_count):
        parameter, row = system.order[pivot], get_pointer(block[pivot])
        is_held = system.values[parameter, level] == system.bounds[int(row[size - 1] > 0), parameter]
        if is_held or not RANK_TOLERANCE * system.diagonals[pivot] + 1e-300 < row[pivot] < np.inf:
            continue
        for other in range(pivot + 1, size):
            factor = row[other] / row[pivot]
            if other < block_count:
                for column in range(other, size):
                    block[other, column] -= factor * row[column]
            elif factor != 0:
                for column in range(block_count, other + 1):
                    reduced[other - block_count, column - block_count] -= factor * row[column]


@subroutine
@hot
def step_dense(system: BlockSystem, sums: Array, count: int, undamped: int, damping: float) -> None:
    """Move the dense unknowns of the first `count` parameters, assuming that the blocks will follow.

    `sums` is the result of `sum_cells`. `damping` applies to all but the first `undamped` parameters.
    """
    cells, order, positions = system.cells, system.order, system.positions
    block_count, _, dense_count, dense_undamped = _order_parameters(system, count, undamped)
    if not dense_count:
        return
    size, positions[count] = block_count + dense_count + 1, dense_count
    system.reduced[: dense_count + 1, : dense_count + 1] = 0.0
    system.diagonals[:size] = 0.0
    for level in range(cells.level_counts[0]):
        for row in range(block_count):
            for column in range(size):
                system.block[row, column] = 0.0
        for cell in range(cells.first_cells[level], cells.first_cells[level + 1]):
            _locate_unknowns(system, cell, block_count, count)
            for row in range(count):
                for column in range(row, count + 1):
                    product = sums[get_entry(order[row], order[column]), cell]
                    if row >= block_count:
                        system.reduced[positions[column], positions[row]] += product
                        system.diagonals[block_count + positions[row]] += product if row == column else 0.0
                    else:
                        system.block[
                            row, column if column < block_count else block_count + positions[column]
                        ] += product
        _eliminate_block(system, level, block_count, size)
    for index in range(block_count, count):
        for level in range(cells.level_counts[system.groupings[order[index]]]):
            unknown = system.offsets[index] + level
            system.reduced[unknown, unknown] += RANK_TOLERANCE * system.diagonals[block_count + unknown]
            _set_step_bounds(system, unknown, order[index], level)
    solve_bounded(system.solver, system.reduced, dense_count, dense_undamped, damping)
    for index in range(block_count, count):
        for level in range(cells.level_counts[system.groupings[order[index]]]):
            unknown = system.offsets[index] + level
            system.shifts[unknown] = system.solver.step[unknown]
            move_value(
                system, order[index], level, system.values[order[index], level] + system.shifts[unknown]
            )


@inline
def _step_small_blocks(
    system: BlockSystem, sums: Array, count: Any, undamped: Any, end: Any, dampings: Array
) -> Any:
    """Do the work of `step_blocks` in closed form, for one or two unbounded unknowns and one cell a level.

    `undamped` counts the blocks' unknowns, and the dense ones are the rest of `order[:end]`.
    """
    order, decrease = system.order, 0.0
    has_pair = count > 1 and system.groupings[order[1]] == 0
    first, second = order[0], order[1] if has_pair else order[0]
    squares, products = (
        get_pointer(sums[get_entry(first, first)]),
        get_pointer(sums[get_entry(first, second)]),
    )
    other_squares = get_pointer(sums[get_entry(second, second)])
    descents, other_descents = get_pointer(system.descents[0]), get_pointer(system.descents[1])
    values, other_values = get_pointer(system.values[first]), get_pointer(system.values[second])
    level_count, block_count = system.cells.level_counts[0], 1 + int(has_pair)
    for row in range(block_count):
        out, source = get_pointer(system.descents[row]), get_pointer(sums[get_entry(count, order[row])])
        for level in range(level_count):
            out[level] = source[level]
        for column in range(block_count, end):
            source = get_pointer(sums[get_entry(order[row], order[column])])
            shift = system.shifts[system.offsets[column]]
            for level in range(level_count):
                out[level] -= source[level] * shift
    for row in range(block_count, end):
        for column in range(block_count, end + 1):
            source, total = (
                get_pointer(sums[get_entry(order[row], order[column if column < end else count])]),
                0.0,
            )
            for level in range(level_count):
                total += source[level]
            factor = -system.shifts[system.offsets[column]] if column < end else 2.0
            decrease += system.shifts[system.offsets[row]] * factor * total
    for level in range(level_count):
        square, other_square, damping = squares[level], other_squares[level], dampings[np.uint64(level)]
        pivot = square * (1 + damping * (undamped == 0))
        inverse = 1 / pivot if 1e-300 < pivot < np.inf else 0.0
        step, other_step = descents[level] * inverse, 0.0
        if has_pair:
            factor = products[level] * inverse
            pivot = other_square - factor * products[level]
            pivot = max(pivot, 0.0) + damping * (other_square if undamped == 0 else pivot * (undamped == 1))
            if RANK_TOLERANCE * other_square + 1e-300 < pivot < np.inf:
                other_step = (other_descents[level] - factor * descents[level]) / pivot
                step -= factor * other_step
        gain = step * (2 * descents[level] - square * step)
        if has_pair:
            gain += other_step * (
                2 * (other_descents[level] - products[level] * step) - other_square * other_step
            )
        if abs(gain) < np.inf:
            values[level] += step
            other_values[level] += other_step
            decrease += gain
    return decrease


@subroutine
@hot
def step_blocks(
    system: BlockSystem, sums: Array, count: int, undamped: int, dampings: Array, follows_dense: bool
) -> float:
    """Move the unknowns of each block, with that level's damping; return the predicted loss decrease.

    If `follows_dense`, the steps and the result allow for those that `step_dense` has just taken.
    """
    cells, order, block, decrease = system.cells, system.order, system.block, 0.0
    block_count, block_undamped, _, _ = _order_parameters(system, count, undamped)
    end = count if follows_dense else block_count
    is_small = 0 < block_count <= 2 and len(cells.levels) == cells.level_counts[0]
    for index, parameter in enumerate(order[:end]):
        if index < block_count:
            is_small &= system.bounds[0, parameter] < -1e300 and system.bounds[1, parameter] > 1e300
        else:
            is_small &= cells.level_counts[system.groupings[parameter]] == 1
    if is_small:
        return float(_step_small_blocks(system, sums, count, block_undamped, end, dampings))
    for level in range(cells.level_counts[0]):
        for cell in range(cells.first_cells[level], cells.first_cells[level + 1]):
            _locate_unknowns(system, cell, block_count, end)
            is_first = cell == cells.first_cells[level]
            for row in range(end):
                descent = shifted = sums[get_entry(count, order[row]), cell]
                for column in range(block_count, end):
                    shift = system.shifts[system.positions[column]]
                    shifted -= sums[get_entry(order[row], order[column]), cell] * shift
                if row >= block_count:
                    decrease += system.shifts[system.positions[row]] * (descent + shifted)
                    continue
                block[block_count, row] = shifted + (0.0 if is_first else block[block_count, row])
                for column in range(row + 1):
                    product = sums[get_entry(order[row], order[column]), cell]
                    block[row, column] = product + (0.0 if is_first else block[row, column])
        for row in range(block_count):
            _set_step_bounds(system, row, order[row], level)
        if block_count:
            decrease += solve_bounded(system.solver, block, block_count, block_undamped, dampings[level])
        for row in range(block_count):
            move_value(system, order[row], level, system.values[order[row], level] + system.solver.step[row])
    return decrease
