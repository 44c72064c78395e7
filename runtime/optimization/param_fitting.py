"""Fits the constants of programs that have `param`s, by Levenberg-Marquardt with variable projection.

A tree holds only a typical value of a `per` param, from which the values of all its levels are fitted. While
the dense unknowns rest, the levels are independent, so each accepts or rejects its step and has a damping.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.analysis.autodiff import AutodiffWorkspace
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, Tree, get_production, get_tree
from gramgp.compiler.ir.lowering import TARGET_COLUMN, WEIGHT_COLUMN
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import hot, inline, kernel, subroutine
from gramgp.compiler.simd import numba_extension as simd
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace, get_constant_slot
from gramgp.compiler.vm.interpreter_codegen import SUM_LANES
from gramgp.runtime.optimization import block_least_squares as blocks
from gramgp.runtime.optimization import loss_kernels, program_fit
from gramgp.runtime.optimization.block_least_squares import LOSS_ENTRY, BlockSystem, get_entry, move_value
from gramgp.runtime.optimization.cell_layout import CHUNK_LANES, CellTables
from gramgp.runtime.optimization.loss_kernels import (
    ABSOLUTE,
    CONSTANT,
    INITIAL,
    LOCAL,
    SQUARED,
    LossSpec,
    load_column,
    to_float64,
)
from gramgp.runtime.optimization.program_fit import (
    DAMPING_FACTOR,
    FIRST_SMOOTHING,
    INITIAL_DAMPING,
    OptimizerOptions,
    OptimizerWorkspace,
    ProgramFit,
    claim_program,
    update_damping,
)

# After a column for each parameter, `ParamWorkspace.columns` has these.
RESIDUALS, LOSSES, OUTPUTS, SCALES = range(4)
MIN_SMOOTHING = 1e-4  # as FIRST_SMOOTHING
MAX_LEVEL_DAMPING = 1e6
CHECKED_CELLS = 64  # for poles, in a program whose loss is too high for the archive
TYPICAL_LEVELS = 15  # a typical value is the median of this many levels
# The kinds of step: of the levels alone; of all unknowns; and a restart of each level from another's values.
_LEVEL_STEP, _JOINT_STEP, _RESTART_STEP = range(3)


class ParamWorkspace(NamedTuple):
    """One thread's buffers. After a fit, `system.values` has the values of the last program."""

    system: BlockSystem
    size: Array  # [1]: the number of parameters
    nodes: Array  # [parameter]: a node of the tree that holds it
    best_values: Array  # [parameter, level]
    columns: Array  # [column, lane]: the weighted Jacobian, followed by RESIDUALS to SCALES
    sums: Array  # [entry, cell], at `system.values`
    best_sums: Array
    dampings: Array  # [level]


class ParamOptions(NamedTuple):
    """What is fitted, and how thoroughly."""

    optimizer: OptimizerOptions
    holds_consts: bool  # whether only `param`s are fitted
    max_restarts: int  # that gain nothing
    error_per_loss: float  # as in `LossCode`
    # [cell + 1, column, 2]: the inputs' ranges in each cell and in all rows, or empty if poles are allowed.
    ranges: Array
    differentiates: bool  # whether `columns` is left at the result, for the INITIAL problem


def create_param_workspace(cells: CellTables, parameter_count: int, dense_count: int) -> ParamWorkspace:
    """Return the buffers for programs of the size that the arguments of `create_block_system` give."""
    system = blocks.create_block_system(cells, parameter_count, dense_count)
    lane_count = CHUNK_LANES * len(cells.chunk_cells) + 8  # the padding keeps columns in other cache sets
    columns = assembler.allocate_aligned((parameter_count + SCALES + 1, lane_count), np.dtype(np.float64))
    sums, best_sums = np.zeros((2, int(get_entry(parameter_count, parameter_count)), len(cells.levels)))
    return ParamWorkspace(
        *(system, np.zeros(1, np.int64), np.zeros(parameter_count, np.int64), np.zeros_like(system.values)),
        *(columns, sums, best_sums, np.zeros(cells.level_counts[0])),
    )


@inline
def _merge_mentions(vm: VmWorkspace, state: AssemblerState, tree: Tree, is_named: Array) -> None:
    """Make the code read one constant for all nodes of a `param`, so that its derivatives add up."""
    for constant in range(state.constant_count):
        node = vm.constant_nodes[constant]
        if node < 0 or not is_named[get_production(tree.nodes[node])]:
            continue
        for first in range(constant):
            other = vm.constant_nodes[first]
            if other >= 0 and get_production(tree.nodes[other]) == get_production(tree.nodes[node]):
                old, new = get_constant_slot(vm, constant), get_constant_slot(vm, first)
                for index in range(state.length):
                    for field in range(2, 5):
                        vm.code[index, field] = new if vm.code[index, field] == old else vm.code[index, field]
                vm.stack[state.top - 1] = new if vm.stack[state.top - 1] == old else vm.stack[state.top - 1]
                break


@inline
def _gather_values(fit: ProgramFit, system: BlockSystem, count: Any, block: Any) -> None:
    """Write each parameter's value on each lane of `block` to the slot of its constant."""
    cells, chunk_count = system.cells, fit.vm.slots.shape[1] // CHUNK_LANES
    for parameter in range(count):
        grouping, values = system.groupings[parameter], get_pointer(system.values[parameter])
        slot = get_pointer(fit.vm.slots[get_constant_slot(fit.vm, fit.work.indices[parameter])])
        for chunk in range(chunk_count if block == 0 or cells.level_counts[grouping] > 1 else 0):
            cell = np.uint64(cells.chunk_cells[np.uint64(block * chunk_count + chunk)])
            value = fit.vm.slots.dtype.type(values[cells.levels[cell, grouping]])
            simd.store_vector(slot, chunk * CHUNK_LANES, simd.splat_scalar(value, CHUNK_LANES))


@subroutine
@hot
def _linearize_cells(
    fit: ProgramFit, work: ParamWorkspace, count: int, problem: int, min_error: float
) -> float:
    """Fill `columns` and `sums` for the first `count` parameters, and return the loss of `problem`.

    `problem` and `min_error` are those of `linearize_rows`.
    """
    vm, _, _, spec, _, state = fit
    code_end = program_fit.emit_derivatives(fit, count, problem)
    width, columns = spec.blocks.shape[2], work.columns
    for block in range(len(spec.blocks)):
        _gather_values(fit, work.system, work.size[0], block)
        assembler.run_block(vm, code_end.length, spec.blocks, block)
        lanes = loss_kernels.get_row_lanes(vm, state, code_end, spec.blocks, block)
        for lane in range(0, width, SUM_LANES):
            residual, scale = loss_kernels.linearize_rows(spec, lanes, block, lane, problem, min_error)
            output, losses = to_float64(simd.load_vector(lanes[0], lane, SUM_LANES)), residual * residual
            if problem == LOCAL and spec.error_kind != SQUARED:
                losses = to_float64(simd.load_vector(lanes[1], lane, SUM_LANES))
                if spec.error_kind == ABSOLUTE:
                    losses = abs(output - to_float64(load_column(spec.blocks, block, TARGET_COLUMN, lane)))
                losses = losses * to_float64(load_column(spec.blocks, block, WEIGHT_COLUMN, lane))
            position = block * width + lane
            simd.store_vector(columns[count + RESIDUALS], position, residual)
            simd.store_vector(columns[count + LOSSES], position, losses)
            simd.store_vector(columns[count + OUTPUTS], position, output)
            simd.store_vector(columns[count + SCALES], position, scale)
            for parameter in range(count):
                slope = program_fit.load_slopes(fit, parameter, block, lane)
                simd.store_vector(columns[parameter], position, slope * scale)
    blocks.sum_cells(work.system.cells, columns, count, work.sums)
    total = 0.0
    for loss in work.sums[LOSS_ENTRY]:
        total += loss
    return total if abs(total) < np.inf else np.inf


@subroutine
def _accept_levels(work: ParamWorkspace, kind: int, accepts_all: bool) -> float:
    """Keep the step of each level, or undo it, and adapt its damping; return the loss that results.

    Unless `accepts_all`, a joint step is undone, and any other is kept in the levels that it has improved.
    """
    system, count, total = work.system, work.size[0], 0.0
    for level in range(system.cells.level_counts[0]):
        first, end = system.cells.first_cells[level], system.cells.first_cells[level + 1]
        loss = best_loss = 0.0
        for cell in range(first, end):
            loss, best_loss = loss + work.sums[LOSS_ENTRY, cell], best_loss + work.best_sums[LOSS_ENTRY, cell]
        is_better = accepts_all or loss < best_loss
        is_kept, damping = accepts_all or (is_better and kind != _JOINT_STEP), work.dampings[level]
        if kind == _RESTART_STEP:
            work.dampings[level] = INITIAL_DAMPING if is_kept else damping
        elif is_kept or not is_better:
            work.dampings[level] = min(update_damping(damping, is_kept), MAX_LEVEL_DAMPING)
        for parameter in range(count):
            value = system.values[parameter, level] if is_kept else work.best_values[parameter, level]
            system.values[parameter, level] = work.best_values[parameter, level] = value
        for entry in range(get_entry(count, count) if is_kept else 0):
            for cell in range(first, end):
                work.best_sums[entry, cell] = work.sums[entry, cell]
        total += loss if is_kept else best_loss
    return total


@inline
def _restart_levels(work: ParamWorkspace, number: Any) -> None:
    """Give each level the values of another, which differs with the `number` of the restart."""
    system, level_count = work.system, work.system.cells.level_counts[0]
    offset = 1 + int((0.618034 * number) % 1 * (level_count - 1))
    for parameter in range(work.size[0]):
        for level in range(level_count if system.groupings[parameter] == 0 else 0):
            system.values[parameter, level] = work.best_values[parameter, (level + offset) % level_count]


@subroutine
def _minimize_loss(
    fit: ProgramFit,
    work: ParamWorkspace,
    options: ParamOptions,
    linear_count: int,
    problem: int,
    cutoff: float,
) -> float:
    """Minimize the loss of `problem` from `system.values`, and return it.

    The first `linear_count` parameters are solved for exactly after each step. It gives up once the loss
    falls slowly, and is predicted to stay above `cutoff`.
    """
    system, count, tolerance = work.system, work.size[0], options.optimizer.tolerance
    has_dense = can_restart = False
    for parameter in range(count):
        has_dense |= (
            system.groupings[parameter] != 0 and system.bounds[0, parameter] < system.bounds[1, parameter]
        )
        can_restart |= system.groupings[parameter] == 0 and parameter >= linear_count
    max_restarts = options.max_restarts if can_restart and system.cells.level_counts[0] > 1 else 0
    loss, kind, damping, smoothing = np.inf, _RESTART_STEP, INITIAL_DAMPING, FIRST_SMOOTHING
    idle_count = restart_count = 0
    # This many steps in a row without a gain raise the damping to about 1 / tolerance, and end the fit.
    max_idle_count = 2 + int(-np.log(tolerance) / np.log(DAMPING_FACTOR))
    has_kink = problem == LOCAL and options.error_per_loss > 0
    mean_error = options.error_per_loss * _linearize_cells(fit, work, 0, problem, 1.0) if has_kink else 0.0
    for step in range(options.optimizer.max_steps + 1):
        is_joint = kind == _JOINT_STEP or step == 0
        if linear_count:
            _linearize_cells(fit, work, linear_count, problem, 0.0)
            if is_joint:
                blocks.step_dense(system, work.sums, linear_count, linear_count, 0.0)
            blocks.step_blocks(system, work.sums, linear_count, linear_count, work.dampings, is_joint)
        trial_loss = _linearize_cells(fit, work, count, problem, smoothing * mean_error + 1e-300)
        if step == 0 and trial_loss == np.inf:
            return np.inf
        is_better = trial_loss < loss
        previous, loss = loss, _accept_levels(work, kind, is_joint and is_better)
        # A step of the levels alone cannot show that the dense unknowns have converged.
        is_counted = kind != _LEVEL_STEP or not has_dense
        idle_count = 0 if loss < (1 - tolerance) * previous else idle_count + is_counted
        smoothing, mean_error = max(smoothing / 2, MIN_SMOOTHING), has_kink * options.error_per_loss * loss
        if kind == _JOINT_STEP:
            damping = update_damping(damping, is_better)
        elif kind == _RESTART_STEP and step and loss < 0.99 * previous:
            restart_count = 0
        if step == options.optimizer.max_steps:
            break
        # The levels catch up on their own after a joint step has failed.
        kind = _JOINT_STEP if has_dense and (kind != _JOINT_STEP or is_better) else _LEVEL_STEP
        if kind == _JOINT_STEP:
            blocks.step_dense(system, work.best_sums, count, linear_count, damping)
        decrease = blocks.step_blocks(
            system, work.best_sums, count, linear_count, work.dampings, kind == _JOINT_STEP
        )
        is_conclusive = kind == _JOINT_STEP or not has_dense
        if is_conclusive and loss - decrease > cutoff and decrease < loss / 2:
            break
        if idle_count >= max_idle_count or (is_conclusive and not decrease > tolerance * loss):
            if restart_count == max_restarts:
                break
            _restore_values(work)
            _restart_levels(work, step + 1)
            kind, restart_count = _RESTART_STEP, restart_count + 1
    _restore_values(work)
    return loss


@inline
def _restore_values(work: ParamWorkspace) -> None:
    for parameter in range(work.size[0]):
        for level in range(work.best_values.shape[1]):
            work.system.values[parameter, level] = work.best_values[parameter, level]


@inline
def _choose_parameters(
    tables: ProductionTables, fit: ProgramFit, work: ParamWorkspace, options: ParamOptions
) -> Any:
    """List the parameters with their starting values, and return how many of them, the first, are linear."""
    vm, optimizer, _, _, tree, _ = fit
    system, (linear_count, count) = work.system, program_fit.select_parameters(tables, fit)
    work.size[0] = count
    for parameter in range(count):
        work.nodes[parameter] = vm.constant_nodes[optimizer.indices[parameter]]
        production = get_production(tree.nodes[work.nodes[parameter]])
        system.groupings[parameter] = system.cells.groupings[production]
        for side in range(2):
            is_held = options.holds_consts and not system.cells.is_named[production]
            value = tree.values[work.nodes[parameter]]
            system.bounds[side, parameter] = value if is_held else optimizer.bounds[side, parameter]
            optimizer.bounds[side, parameter] = np.inf if side else -np.inf  # so that it is rescaled too
    if count > linear_count and options.optimizer.rescales:
        program_fit.rescale_parameters(fit, linear_count, count, True)
    for parameter in range(count):
        value = vm.constants[optimizer.indices[parameter]]
        if not system.bounds[0, parameter] <= value <= system.bounds[1, parameter]:
            value = tree.values[work.nodes[parameter]]
        for level in range(system.values.shape[1]):  # from 0, or a large term could round the target away
            move_value(system, parameter, level, 0.0 if parameter < linear_count else value)
    return linear_count


@inline
def _has_pole(fit: ProgramFit, work: ParamWorkspace, ranges: Array, checks_all: bool) -> bool:
    """Return whether the program may be undefined within the inputs' ranges in some cell.

    Unless `checks_all`, it checks only up to `CHECKED_CELLS` evenly spaced cells.
    """
    vm, optimizer, _, spec, _, state = fit
    system, is_grouped = work.system, False
    for parameter in range(work.size[0]):
        is_grouped |= system.cells.level_counts[system.groupings[parameter]] > 1
    cell_count = len(system.cells.levels) if is_grouped else 1
    for cell in range(0, cell_count, 1 if checks_all else -(-cell_count // CHECKED_CELLS)):
        for column in range(vm.column_count):
            for side in range(2):
                spec.intervals[column, side] = ranges[cell if is_grouped else len(ranges) - 1, column, side]
        for parameter in range(work.size[0]):
            level = system.cells.levels[cell, system.groupings[parameter]]
            vm.constants[optimizer.indices[parameter]] = system.values[parameter, level]
        if not loss_kernels.passes_pole_check(vm, spec, state):
            return True
    return False


@inline
def _store_typical_values(tree: Tree, work: ParamWorkspace) -> None:
    """Write the median of up to `TYPICAL_LEVELS` of each parameter's values to its nodes."""
    for parameter in range(work.size[0]):
        level_count = work.system.cells.level_counts[work.system.groupings[parameter]]
        values, stride = work.system.values[parameter], -(-level_count // TYPICAL_LEVELS)
        for level in range(0, level_count, stride):
            lower_count = higher_count = 0
            for other in range(0, level_count, stride):
                lower_count += values[other] < values[level]
                higher_count += values[other] > values[level]
            if 2 * max(lower_count, higher_count) <= -(-level_count // stride):
                production = get_production(tree.nodes[work.nodes[parameter]])
                for node in range(len(tree.nodes)):
                    is_tied = (
                        work.system.cells.is_named[production]
                        and get_production(tree.nodes[node]) == production
                    )
                    if is_tied or node == work.nodes[parameter]:
                        tree.values[node] = values[level]
                break


@kernel
def fit_params(
    tables: ProductionTables,
    derivatives: AutodiffWorkspace,
    vm: VmWorkspace,
    spec: LossSpec,
    optimizer: OptimizerWorkspace,
    work: ParamWorkspace,
    options: ParamOptions,
    population: Population,
    start: int,
    end: int,
) -> None:
    """Fit each unevaluated program from `start` up to `end` in place, and set its loss.

    `spec.blocks` is sorted into cells, and all nodes of a `param` have the same value. A loss other than a
    sum of squares is minimized from a least-squares fit.
    """
    is_squared = spec.error_kind == SQUARED and not spec.takes_log
    least_squares = LossSpec(spec.blocks, SQUARED, spec.takes_log, spec.intervals, spec.function)
    for index in range(start, end):
        if not claim_program(population, index):
            continue
        tree = get_tree(population, index)
        state = loss_kernels.assemble_program(tables, vm, tree, True)
        _merge_mentions(vm, state, tree, work.system.cells.is_named)
        fit, cutoff = (
            ProgramFit(vm, optimizer, derivatives, least_squares, tree, state),
            options.optimizer.cutoffs[tree.size],
        )
        linear_count, loss = _choose_parameters(tables, fit, work, options), np.inf
        for problem in range(
            INITIAL, (CONSTANT if spec.error_kind == loss_kernels.FUNCTION else INITIAL) + 1
        ):
            if loss == np.inf:
                loss = _minimize_loss(
                    fit, work, options, linear_count, problem, cutoff if is_squared else np.inf
                )
                if loss < np.inf and not is_squared:
                    local_fit = ProgramFit(vm, optimizer, derivatives, spec, tree, state)
                    loss = _minimize_loss(local_fit, work, options, 0, LOCAL, cutoff)
        if loss < np.inf:
            _store_typical_values(tree, work)
            if options.differentiates:
                _linearize_cells(fit, work, work.size[0], INITIAL, 0.0)
            if len(options.ranges) and _has_pole(fit, work, options.ranges, loss <= cutoff):
                loss = np.inf
        population.losses[index] = loss
