"""The steps that every optimizer of constants takes on one assembled program, and their workspaces."""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler import maths
from gramgp.compiler.analysis import autodiff
from gramgp.compiler.analysis.autodiff import LINEAR, NONLINEAR, ZERO_ADJOINT, AutodiffWorkspace
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, Tree, get_production
from gramgp.compiler.ir.lowering import TARGET_COLUMN
from gramgp.compiler.ir.production_tables import REAL_VALUE, ProductionTables
from gramgp.compiler.jit.atomics import compare_and_swap
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.simd import numba_extension as simd
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace
from gramgp.compiler.vm.interpreter_codegen import SUM_LANES
from gramgp.runtime.optimization import bounded_least_squares as least_squares
from gramgp.runtime.optimization import constant_scaling, loss_kernels
from gramgp.runtime.optimization.constant_scaling import NO_CONSTANT, ScaleFactors, get_constant_index
from gramgp.runtime.optimization.loss_kernels import (
    ABSOLUTE,
    LossSpec,
    load_column,
    to_float64,
    zero_nonfinite,
)

MAX_FITTED_CONSTANTS = 128  # per program
TILE_ROWS = 512  # rows of the Jacobian that are held at once
AUTODIFF_CODE_FACTOR = 14  # the code with adjoints is at most this many times as long as the program's
INITIAL_DAMPING, DAMPING_FACTOR = 0.03, 12  # the factor applies after a rejected step
FIRST_SMOOTHING = 0.1  # a kink is rounded within this share of the mean error at first, and then ever less
# The normal equations of the linear parameters, and two sets of those of all parameters.
LINEAR_SYSTEM, FULL_SYSTEM, OTHER_FULL_SYSTEM = range(3)


class OptimizerWorkspace(NamedTuple):
    """One thread's buffers. A parameter is a constant that is being fitted; the linear ones come first."""

    indices: Array  # [parameter]: the index in `vm.constants`
    bounds: Array  # [2, parameter]
    best_values: Array  # [parameter]: the values with the lowest loss so far
    saved_values: Array  # [parameter]: the linear constants before a trial of `_project_logarithm`
    jacobian: Array  # [parameter + 1, row]; the residuals follow the last parameter
    grams: Array  # [system, parameter + 1, parameter + 1]: the lower triangle of the Jacobian's Gram matrix
    column_scales: Array  # [system, parameter]: the factor that keeps a Jacobian column's square finite
    solver: least_squares.SolverWorkspace
    scale_sources: Array  # the `sources` of `rescale_constants`
    factors: ScaleFactors
    conversion_length: int  # the instructions that convert an output from SI


class OptimizerOptions(NamedTuple):
    """How long the optimizer iterates on one program, and whether it first rescales the constants."""

    max_steps: int
    rescales: bool
    tolerance: float  # stop when a step's predicted decrease is less than this share of the loss
    cutoffs: Array  # [size]: stop when even the predicted loss is above this


class ProgramFit(NamedTuple):
    """An assembled program, with the loss to minimize and the workspaces that fit it."""

    vm: VmWorkspace
    work: OptimizerWorkspace
    derivatives: AutodiffWorkspace
    spec: LossSpec
    tree: Tree
    state: AssemblerState


def create_optimizer_workspace(vm: VmWorkspace, conversion_length: int = 0) -> OptimizerWorkspace:
    """Allocate the buffers for fitting up to `MAX_FITTED_CONSTANTS` constants of a program in `vm`."""
    size, value_count = MAX_FITTED_CONSTANTS + 2, vm.column_count + len(vm.slots)
    jacobian = assembler.allocate_aligned((size, TILE_ROWS + 8), np.dtype(np.float64))
    jacobian[:] = 0  # the 8 lanes of padding keep its rows in different cache sets
    return OptimizerWorkspace(
        *(np.zeros(size, np.int64), np.zeros((2, size)), np.zeros(size), np.zeros(size), jacobian),
        *(np.zeros((3, size, size)), np.ones((3, size)), least_squares.create_solver_workspace(size)),
        np.full(value_count, NO_CONSTANT, np.int32),
        ScaleFactors(*(np.zeros(value_count, dtype) for dtype in (np.bool_, np.int64, np.float64))),
        conversion_length,
    )


@inline
def claim_program(population: Population, index: Any) -> bool:
    """Return whether program `index` has a NaN loss. It becomes infinite, so no other thread claims it."""
    loss = population.losses[index]
    return math.isnan(loss) and compare_and_swap(get_pointer(population.losses), index, loss, np.inf)


@inline
def update_damping(damping: float, is_better: bool) -> float:
    """Return the damping of the next step, after a step with `damping` that `is_better` or is rejected."""
    return damping / 5 if is_better else max(DAMPING_FACTOR * damping, 0.1)


@subroutine
def compute_fit_loss(vm: VmWorkspace, spec: LossSpec, tree: Tree, state: AssemblerState) -> float:
    """Return the loss on all rows with the current `vm.constants`."""
    state = loss_kernels.append_loss(vm, spec, state, tree)
    return loss_kernels.compute_block_loss(vm, spec, state, 0, len(spec.blocks))


@inline
def emit_derivatives(fit: ProgramFit, count: Any, problem: Any) -> Any:
    """Append code for the derivatives in the first `count` parameters, and return its `AssemblerState`."""
    vm, work, derivatives, spec, tree, state = fit
    for constant in range(state.constant_count):
        derivatives.is_active[get_constant_index(vm, constant)] = False
    for index in range(count):
        derivatives.is_active[get_constant_index(vm, work.indices[index])] = True
    autodiff.propagate_activity(derivatives, vm, state.length)
    code_end = autodiff.emit_adjoints(derivatives, vm, state, tree)
    code_end = loss_kernels.append_derivative(vm, spec, state, code_end, tree, problem)
    assembler.load_constants(vm, code_end.constant_count)
    return code_end


@inline
def load_slopes(fit: ProgramFit, index: Any, block: Any, lane: Any) -> Any:
    """Return the derivatives in parameter `index` from `lane` of the `block` last run; 0 if not finite."""
    location = fit.derivatives.adjoints[get_constant_index(fit.vm, fit.work.indices[index])]
    if location == ZERO_ADJOINT:
        return simd.splat_scalar(0.0, SUM_LANES)
    adjoints = assembler.get_lanes(fit.vm, location, fit.spec.blocks, block)
    return zero_nonfinite(to_float64(simd.load_vector(adjoints, lane, SUM_LANES)))


@inline
def _scale_columns(jacobian: Array, scales: Array, length: Any, is_first_tile: bool) -> None:
    """Multiply Jacobian columns by `scales`, which the first tile sets to bring extreme magnitudes near 1."""
    for index in range(len(scales)):
        column = get_pointer(jacobian[index])
        if is_first_tile:
            magnitude = simd.sum_lanes(abs(simd.load_vector(column, 0, SUM_LANES)))
            scales[index] = 1 / magnitude if 1e-308 < magnitude < 1e-60 or 1e60 < magnitude < np.inf else 1.0
        for lane in range(0, length if scales[index] != 1 else 0, SUM_LANES):
            simd.store_vector(column, lane, simd.load_vector(column, lane, SUM_LANES) * scales[index])


@subroutine
@hot
def linearize_fit(fit: ProgramFit, count: Any, system: Any, problem: Any, min_error: float) -> Any:
    """Build the normal equations of the first `count` parameters, and return the sum of squared residuals.

    `problem` and `min_error` are those of `linearize_rows`. Under `mae` it computes `min_error` itself.
    """
    vm, work, _, spec, tree, state = fit
    if spec.error_kind == ABSOLUTE:
        min_error = 1e-4 * compute_fit_loss(vm, spec, tree, state) + 1e-300
    code_end = emit_derivatives(fit, count, problem)
    blocks, width, gram, length = spec.blocks, spec.blocks.shape[2], work.grams[system], 0
    scales = work.column_scales[system, :count]
    gram[: count + 2, : count + 2] = 0.0
    for block in range(len(blocks)):
        assembler.run_block(vm, code_end.length, blocks, block)
        lanes = loss_kernels.get_row_lanes(vm, state, code_end, blocks, block)
        for lane in range(0, width, SUM_LANES):
            residual, scale = loss_kernels.linearize_rows(spec, lanes, block, lane, problem, min_error)
            simd.store_vector(work.jacobian[count], length, residual)
            for index in range(count):
                simd.store_vector(work.jacobian[index], length, load_slopes(fit, index, block, lane) * scale)
            length += SUM_LANES
        if length == TILE_ROWS or block == len(blocks) - 1:
            _scale_columns(work.jacobian, scales, length, block * width < TILE_ROWS)
            least_squares.accumulate_gram(work.jacobian, count + 1, length, gram)
            length = 0
            if not gram[count, count] < np.inf:
                return np.inf
    return gram[count, count]


@inline
def set_parameter(vm: VmWorkspace, work: OptimizerWorkspace, index: Any, value: float) -> None:
    """Set a parameter to `value`, clamped to its bounds."""
    vm.constants[work.indices[index]] = min(max(value, work.bounds[0, index]), work.bounds[1, index])


@inline
def save_or_restore(vm: VmWorkspace, indices: Array, saved: Array, restores: Any) -> None:
    """Copy the constants at `indices` to `saved` or, if `restores`, back from it."""
    for index, constant in enumerate(indices):
        vm.constants[constant] = saved[index] = saved[index] if restores else vm.constants[constant]


@subroutine
def take_step(
    vm: VmWorkspace, work: OptimizerWorkspace, system: Any, count: Any, linear_count: Any, damping: float
) -> float:
    """Move the first `count` parameters by the solution of `system`; return the predicted loss decrease."""
    solver, scales = work.solver, work.column_scales[system]
    for index in range(count):
        value = vm.constants[work.indices[index]]
        solver.lower[index] = max((work.bounds[0, index] - value) / scales[index], -1e308)
        solver.upper[index] = min((work.bounds[1, index] - value) / scales[index], 1e308)
    decrease = least_squares.solve_bounded(solver, work.grams[system], count, linear_count, damping)
    for index in range(count):
        step = solver.step[index] * scales[index]
        set_parameter(vm, work, index, vm.constants[work.indices[index]] + step)
    return decrease


@inline
def rescale_parameters(fit: ProgramFit, linear_count: Any, count: Any, includes_divisors: bool) -> None:
    """Give the nonlinear parameters starting values whose magnitudes suit the inputs and the target."""
    vm, work, derivatives, spec, _, state = fit
    for constant in range(state.constant_count):
        work.scale_sources[get_constant_index(vm, constant)] = NO_CONSTANT
    for index in range(linear_count, count):
        if work.bounds[0, index] == -np.inf and work.bounds[1, index] == np.inf:
            work.scale_sources[get_constant_index(vm, work.indices[index])] = work.indices[index]
    targets = to_float64(load_column(spec.blocks, 0, TARGET_COLUMN, 0))
    magnitude = simd.sum_lanes(abs(maths.exp(targets) if spec.takes_log else targets)) / SUM_LANES
    state, magnitude = constant_scaling.exclude_conversion(vm, state, work.conversion_length, magnitude)
    constant_scaling.rescale_constants(vm, state, spec.blocks, work.scale_sources, includes_divisors)
    if constant_scaling.find_scale_factors(derivatives, vm, state, work.factors):
        constant_scaling.scale_terms(vm, state, spec.blocks, magnitude, work.factors)
        for index in range(count):
            set_parameter(vm, work, index, vm.constants[work.indices[index]])


@inline
def select_parameters(tables: ProductionTables, fit: ProgramFit) -> Any:
    """List the real constants that the output is differentiable in; return the linear and total counts."""
    vm, work, derivatives, _, tree, state = fit
    for constant in range(state.constant_count):
        node = vm.constant_nodes[constant]
        is_real = node >= 0 and tables.productions[get_production(tree.nodes[node])].value == REAL_VALUE
        derivatives.is_active[get_constant_index(vm, constant)] = is_real
    autodiff.propagate_activity(derivatives, vm, state.length)
    autodiff.classify_linearity(derivatives, vm, state)
    linear_count = count = 0
    for pass_index in range(2):  # the linear constants, then the others
        linear_count = count
        for constant in range(state.constant_count):
            index = get_constant_index(vm, constant)
            flags = derivatives.dependence[index] * derivatives.is_active[index]
            is_in_pass = (flags != LINEAR) == pass_index
            if is_in_pass and flags & (LINEAR | NONLINEAR) and count < MAX_FITTED_CONSTANTS:
                production = tables.productions[get_production(tree.nodes[vm.constant_nodes[constant]])]
                work.bounds[0, count], work.bounds[1, count] = production.low, production.high
                work.indices[count], count = constant, count + 1
    return linear_count, count
