"""Evaluates a loss's `fn` on arrays, with the interpreter and the steps that the search uses."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gramgp.compiler.analysis.loss_lowering import lower_loss
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Tree
from gramgp.compiler.ir.lowering import FORWARD_STEP
from gramgp.compiler.jit.decorators import hot, kernel
from gramgp.compiler.simd.numba_extension import load_vector, splat_scalar, store_vector
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace
from gramgp.compiler.vm.interpreter_codegen import SUM_LANES, get_block_width, get_shared_interpreter
from gramgp.dsl.loss_functions import LossDefinition
from gramgp.runtime.optimization import loss_kernels
from gramgp.runtime.optimization.loss_kernels import LossCode

_TARGET, _MINIMUM, _OPTIMUM, _PREDICTION = range(4)
_FLOAT64 = np.dtype(np.float64)
_NO_TREE = Tree(np.zeros(1, np.int32), np.zeros(1), 0)  # the steps of a loss read no node


class RowLosses(NamedTuple):
    """The loss of each row, its derivative in the prediction, and its weight in `reweight_rows`."""

    values: Array
    slopes: Array
    curvatures: Array  # half the second derivative of the quadratic model

    @property
    def residuals(self) -> Array:
        """The change of each prediction that minimizes the quadratic model; 0 where the loss is flat."""
        with np.errstate(all="ignore"):
            return np.where(self.curvatures > 0, -self.slopes / (2 * self.curvatures), 0)


@lru_cache(64)
def compile_loss(
    definition: LossDefinition, target_column: int, minimum_column: int | None, needs_value: bool
) -> tuple[LossCode, frozenset[str]]:
    """Return the steps of `lower_loss` as a `LossCode` without statistics, and their operators."""
    value_steps, derivative_steps, operators = lower_loss(
        definition, target_column, minimum_column, needs_value
    )
    steps = value_steps + derivative_steps
    table, literals = np.array([step[:5] for step in steps], np.int32), [step.literal for step in steps]
    return LossCode(table, np.array(literals), len(value_steps), 0.0, 0.0, 0.0, 0.0), operators


def evaluate_loss(
    definition: LossDefinition,
    target: Array,
    outputs: Array | float,
    optima: Array | float = 0.0,
    minima: Array | float = 0.0,
    min_error: float = 0.0,
) -> RowLosses:
    """Return the losses of `outputs` above `minima`. The arrays are broadcast to one shape.

    The curvatures are valid only given each row's `optima` and `minima`. `min_error` is `reweight_rows`'s.
    """
    code, operators = compile_loss(definition, _TARGET, _MINIMUM, True)
    columns, width = np.broadcast_arrays(target, minima, optima, outputs), get_block_width(_FLOAT64)
    shape, block_count = columns[0].shape, -(-columns[0].size // width)
    padded = np.zeros((len(columns), block_count * width))
    for index, column in enumerate(columns):
        padded[index, : column.size] = column.ravel()
    blocks = np.ascontiguousarray(padded.reshape(len(columns), block_count, width).swapaxes(0, 1))
    interpreter = get_shared_interpreter(operators)
    vm = assembler.create_vm_workspace(interpreter, _FLOAT64, width, len(columns), len(code.steps))
    _run_loss(vm, code, _NO_TREE, blocks, float(min_error), padded)
    return RowLosses(*(values[: columns[0].size].reshape(shape) for values in padded[:3]))


@kernel
@hot
def _run_loss(
    vm: VmWorkspace, code: LossCode, tree: Tree, blocks: Array, min_error: float, out: Array
) -> None:
    """Write the fields of `RowLosses` for `blocks` to the first three rows of `out`."""
    column = np.int32(_PREDICTION)
    step = (np.int32(FORWARD_STEP), column, column, column, np.int32(0))
    state = assembler.emit_step(vm, AssemblerState(0, 0, vm.column_count), step, 0.0, tree, 0, True)
    code_end, width = loss_kernels.append_function(vm, code, state, tree, True), blocks.shape[2]
    assembler.load_constants(vm, code_end.constant_count)
    for block in range(len(blocks)):
        assembler.run_block(vm, code_end.length, blocks, block)
        outputs, values, slopes = loss_kernels.get_row_lanes(vm, state, code_end, blocks, block)
        for lane in range(0, width, SUM_LANES):
            value, slope = load_vector(values, lane, SUM_LANES), load_vector(slopes, lane, SUM_LANES)
            error = loss_kernels.load_column(blocks, block, _OPTIMUM, lane) - load_vector(
                outputs, lane, SUM_LANES
            )
            _, scale = loss_kernels.reweight_rows(
                error, value, slope, splat_scalar(1.0, SUM_LANES), min_error
            )
            store_vector(out[0], block * width + lane, value)
            store_vector(out[1], block * width + lane, slope)
            store_vector(out[2], block * width + lane, scale * scale)
