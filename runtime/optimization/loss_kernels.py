"""Kernels for pointwise losses, which constant fitting minimizes and the search uses as the fitness."""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler import maths
from gramgp.compiler.analysis.interval_arithmetic import is_defined
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, Tree, get_tree
from gramgp.compiler.ir.lowering import SQRT_WEIGHT_COLUMN, TARGET_COLUMN, WEIGHT_COLUMN
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import hot, inline, kernel, subroutine
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.simd.intrinsics import get_pointer, get_row_pointer
from gramgp.compiler.simd.numba_extension import load_vector, simd_function, splat_scalar, sum_lanes
from gramgp.compiler.simd.vector import SimdVector, maximum, where
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace, get_result_location
from gramgp.compiler.vm.interpreter_codegen import SUM_LANES
from gramgp.compiler.vm.register_file import INSTRUCTION_FIELDS

SQUARED, ABSOLUTE, MISMATCH, FUNCTION = range(4)
# The least-squares problems of `linearize_rows`. LOCAL approximates the loss near the current outputs. The
# others do not depend on the outputs, so they give starting values: INITIAL fits the target, and under a
# `fn` loss CONSTANT fits the best constant, at which the loss is defined.
LOCAL, INITIAL, CONSTANT = range(3)
MAX_CURVATURE_RATIO = 64  # of a row's weight to that of the secant
_INVERSE_ROOT_BITS = 0x5FE6EB50C7B537A9  # minus half the bits of x, it is about the bits of 1 / sqrt(x)


class LossCode(NamedTuple):
    """The steps of a loss that a `fn` defines, and its statistics on the rows of a `LossSpec`.

    The steps read the prediction from the top of the stack. The first `value_step_count` push the row's loss
    above its minimum. The others are an alternative, which pushes `reweight_rows`'s loss and slope.
    """

    steps: Array
    literals: Array
    value_step_count: int
    constant: float  # the best constant prediction
    constant_loss: float
    error_per_loss: float  # if the loss has a kink at its minimum, the mean |error| at a loss of 1; else 0
    outlier_loss: float  # the part of the loss that no program is expected to remove


class LossSpec(NamedTuple):
    """A loss that is a weighted sum of one error for each row, with the rows that it is computed on.

    With a `function`, the target column holds the prediction that minimizes each row's loss, and the column
    of square roots holds those of the INITIAL problem's weights. Kernels are compiled separately for it.
    """

    blocks: Array  # [block, column, lane]; the weights are those of `compute_residual_weights`
    error_kind: int  # SQUARED, ABSOLUTE, MISMATCH or FUNCTION
    takes_log: bool  # whether logarithms are compared; the target column then holds the target's logarithm
    intervals: Array  # the workspace of `is_defined`, with the inputs' ranges; empty if poles are allowed
    function: LossCode | None = None


@simd_function
def _compute_mismatch(difference: SimdVector) -> SimdVector:
    """Return 0 where `difference` is 0, NaN where it is not finite, and 1 elsewhere."""
    return where(difference != 0, difference.broadcast(1), 0) + (difference - difference)


@simd_function
def to_float64(vector: SimdVector) -> SimdVector:
    return vector if vector.dtype == np.float64 else vector.astype(np.float64)


@simd_function
def zero_nonfinite(vector: SimdVector) -> SimdVector:
    return where(abs(vector) < np.inf, vector, 0)


@simd_function
def _estimate_inverse_root(vector: SimdVector) -> SimdVector:
    """Return `1 / sqrt(vector)` to five digits, or 0 for 0, faster than a division and a square root."""
    estimate, half = (_INVERSE_ROOT_BITS - (vector.view(np.int64) >> 1)).view(np.float64), 0.5 * vector
    for _ in range(2):  # Newton steps
        estimate = estimate * (1.5 - half * estimate * estimate)
    return where(vector > 1e-307, estimate, 0)


@inline
def load_column(blocks: Array, block: Any, column: Any, lane: Any) -> Any:
    """Return `SUM_LANES` values of one column of a block, starting at `lane`."""
    return load_vector(get_pointer(blocks[block, column]), lane, SUM_LANES)


@inline
def evaluate_block(vm: VmWorkspace, state: AssemblerState, blocks: Array, block_index: Any) -> Any:
    """Run the assembled program on `blocks[block_index]`, and return a pointer to its outputs."""
    assembler.run_block(vm, state.length, blocks, block_index)
    return assembler.get_lanes(vm, get_result_location(vm, state), blocks, block_index)


@subroutine
def append_logarithm(vm: VmWorkspace, spec: LossSpec, state: AssemblerState, tree: Tree) -> AssemblerState:
    """Append the logarithm of the output to the code, if `spec.takes_log`. `state` remains valid."""
    if not spec.takes_log:
        return state
    step = (np.int32(Op.LOG.value), np.int32(-1), np.int32(-1), np.int32(-1), np.int32(0))
    return assembler.emit_step(vm, state, step, 0.0, tree, 0, True)


@subroutine
def append_function(
    vm: VmWorkspace, code: LossCode | None, state: AssemblerState, tree: Tree, has_derivative: bool
) -> AssemblerState:
    """Append the steps of any `code` for the value or, if `has_derivative`, those for the derivative."""
    if code is None:
        return state
    steps = get_row_pointer(code.steps, INSTRUCTION_FIELDS)
    start, end = (code.value_step_count, len(code.steps)) if has_derivative else (0, code.value_step_count)
    for index in range(start, end):
        state = assembler.emit_step(vm, state, steps[index], code.literals[index], tree, 0, True)
    return state


@inline
def append_loss(vm: VmWorkspace, spec: LossSpec, state: AssemblerState, tree: Tree) -> AssemblerState:
    """Append the instructions that `compute_block_loss` needs. `state` remains valid."""
    return append_function(vm, spec.function, append_logarithm(vm, spec, state, tree), tree, False)


@inline
def append_derivative(
    vm: VmWorkspace, spec: LossSpec, state: AssemblerState, code_end: AssemblerState, tree: Tree, problem: Any
) -> AssemblerState:
    """Append the instructions that `linearize_rows` needs for `problem`, and return the state to run.

    `state` is the program's, and `code_end` the state after its adjoints.
    """
    end = AssemblerState(code_end.length, code_end.constant_count, state.top)
    return append_function(vm, spec.function, end, tree, True) if problem == LOCAL else end


@inline
def get_row_lanes(
    vm: VmWorkspace, state: AssemblerState, code_end: AssemblerState, blocks: Array, block: Any
) -> Any:
    """Return pointers to the outputs and, given the result of `append_derivative`, the losses and slopes."""
    return (
        assembler.get_lanes(vm, get_result_location(vm, state), blocks, block),
        assembler.get_lanes(vm, np.int64(vm.stack[code_end.top - 2]), blocks, block),
        assembler.get_lanes(vm, get_result_location(vm, code_end), blocks, block),
    )


@inline
def reweight_rows(error: Any, loss: Any, slope: Any, weight: Any, min_error: float) -> Any:
    """Return the residuals and the scales of a quadratic model that has the loss's `slope` on each row.

    `error` is the distance to the row's minimum, and `loss` the value above it. The curvature is the larger
    of the secant's, slope / error, which majorizes a loss that grows at most quadratically, and of
    Gauss-Newton's on the root of the loss, which suits one that grows faster or has no finite minimum.
    An error below `min_error` is weighted like `min_error`. A row without a slope has a scale of 0.
    """
    secant = abs(error * slope)
    gain = maximum(where(loss + loss < secant, loss + loss, secant), secant * (1 / MAX_CURVATURE_RATIO))
    factor = weight * _estimate_inverse_root((weight + weight) * maximum(gain, abs(slope) * min_error))
    return zero_nonfinite(gain * factor), zero_nonfinite(-slope * factor)


@inline
def _linearize_function(
    code: LossCode | None, blocks: Array, lanes: Any, block: Any, lane: Any, problem: Any, min_error: float
) -> Any:
    """Return the result of `linearize_rows` for a loss that is not a logarithm's or an absolute error."""
    output = to_float64(load_vector(lanes[0], lane, SUM_LANES))
    error = to_float64(load_column(blocks, block, TARGET_COLUMN, lane)) - output
    if code is not None:
        if problem == LOCAL:
            loss = to_float64(load_vector(lanes[1], lane, SUM_LANES))
            slope = to_float64(load_vector(lanes[2], lane, SUM_LANES))
            weight = to_float64(load_column(blocks, block, WEIGHT_COLUMN, lane))
            return reweight_rows(error, loss, slope, weight, min_error)
        if problem == CONSTANT:
            error = code.constant - output
    scale = to_float64(load_column(blocks, block, SQRT_WEIGHT_COLUMN, lane))
    return error * scale, scale


@inline
def linearize_rows(spec: LossSpec, lanes: Any, block: Any, lane: Any, problem: Any, min_error: float) -> Any:
    """Return the float64 residuals of `SUM_LANES` rows in `problem`, and the scales of their derivatives.

    A change `d` of the outputs changes the loss by about `(residual - scale * d) ** 2 - residual ** 2`.
    `lanes` is the result of `get_row_lanes`. An absolute error is weighted by 1 / max(|error|, `min_error`).
    Under `log_mse` a LOCAL residual is a difference of logarithms, and an INITIAL one a relative error.
    """
    blocks = spec.blocks
    if not (spec.takes_log or spec.error_kind == ABSOLUTE):
        return _linearize_function(spec.function, blocks, lanes, block, lane, problem, min_error)
    output = to_float64(load_vector(lanes[0], lane, SUM_LANES))
    target = to_float64(load_column(blocks, block, TARGET_COLUMN, lane))
    scale = to_float64(load_column(blocks, block, SQRT_WEIGHT_COLUMN, lane))
    if not spec.takes_log:
        scale = scale / maths.sqrt(maximum(abs(target - output), splat_scalar(min_error, SUM_LANES)))
        return (target - output) * scale, scale
    if problem == LOCAL:
        return (target - maths.log(output)) * scale, scale / output
    target = maths.exp(target)
    return (target - output) / target * scale, scale / target


@subroutine
def assemble_program(tables: ProductionTables, vm: VmWorkspace, tree: Tree, keeps_results: bool) -> Any:
    """Call `assemble_tree`, which is thus compiled once instead of being inlined into each caller."""
    return assembler.assemble_tree(tables, tree, vm, keeps_results)


@inline
def passes_pole_check(vm: VmWorkspace, spec: LossSpec, state: AssemblerState) -> bool:
    """Return whether poles are allowed, or interval arithmetic shows the program to be defined throughout."""
    return len(spec.intervals) == 0 or is_defined(vm, state, get_result_location(vm, state), spec.intervals)


@subroutine
@hot
def compute_block_loss(vm: VmWorkspace, spec: LossSpec, state: AssemblerState, start: Any, end: Any) -> float:
    """Return the loss on a range of blocks, or infinity if it is not finite. `append_loss` gives `state`."""
    blocks, error_kind, sums = (
        spec.blocks,
        spec.error_kind,
        splat_scalar(spec.blocks.dtype.type(0), SUM_LANES),
    )
    assembler.load_constants(vm, state.constant_count)
    for block in range(start, end):
        outputs = evaluate_block(vm, state, blocks, block)
        for lane in range(0, blocks.shape[2], SUM_LANES):
            result = load_vector(outputs, lane, SUM_LANES)
            error = result - load_column(blocks, block, TARGET_COLUMN, lane)
            weight = load_column(blocks, block, WEIGHT_COLUMN, lane)
            if error_kind == SQUARED:
                sums = sums + weight * error * error
            elif error_kind == FUNCTION:
                sums = sums + weight * result
            else:
                sums = sums + weight * (abs(error) if error_kind == ABSOLUTE else _compute_mismatch(error))
        if block == 0 and not sum_lanes(sums) < np.inf:
            break
    loss = np.float64(sum_lanes(sums))
    return loss if abs(loss) < np.inf else np.inf


@kernel
@hot
def compute_pointwise_losses(
    tables: ProductionTables,
    vm: VmWorkspace,
    spec: LossSpec,
    tile_blocks: int,
    sums: Array,
    population: Population,
    start: int,
    end: int,
) -> None:
    """Set the loss of each unevaluated program from `start` up to `end`. `sums[program]` must be 0.

    All the programs run on one tile of `tile_blocks` blocks before the next, so that it stays in the cache.
    """
    for first in range(0, len(spec.blocks), tile_blocks):
        stop = min(first + tile_blocks, len(spec.blocks))
        for index in range(start, end):
            if np.isnan(population.losses[index]):
                tree = get_tree(population, index)
                state = assemble_program(tables, vm, tree, False)
                is_valid = first > 0 or passes_pole_check(vm, spec, state)
                state = append_loss(vm, spec, state, tree)
                sums[index] += compute_block_loss(vm, spec, state, first, stop) if is_valid else np.inf
                if stop == len(spec.blocks) or sums[index] == np.inf:
                    population.losses[index] = sums[index]
