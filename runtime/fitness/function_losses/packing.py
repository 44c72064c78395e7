"""Lays out the rows of a `fn` loss for the loss kernels.

The target column holds each row's optimum. Unless that is the target and the loss there is 0, two more
columns hold the target and the row's minimum.
"""

from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.lowering import SQRT_WEIGHT_COLUMN, TARGET_COLUMN
from gramgp.runtime.data.block_executor import BlockExecutor
from gramgp.runtime.fitness.function_losses.evaluation import compile_loss
from gramgp.runtime.fitness.function_losses.scale import LossScale
from gramgp.runtime.optimization.loss_kernels import FUNCTION, LossSpec


class LossRequirements(NamedTuple):
    """What a `BlockExecutor` needs for a loss, beyond what it needs for the programs."""

    operators: frozenset[str] = frozenset()
    step_count: int = 0
    column_count: int = 0


def get_loss_requirements(scale: LossScale | None) -> LossRequirements:
    """Return the requirements of the loss of `scale`, which is None unless a `fn` defines the loss."""
    if scale is None:
        return LossRequirements()
    column_count = 0 if scale.calibration.minima.is_zero_at_target else 2
    code, operators = compile_loss(scale.loss.definition, 0, 1 if column_count else None, True)
    return LossRequirements(operators, len(code.steps), column_count)


def pack_loss_spec(scale: LossScale, executor: BlockExecutor, intervals: Array) -> LossSpec:
    """Return the loss of `scale` on its rows, for an `executor` that meets its requirements."""
    dataset, columns = scale.dataset, {SQRT_WEIGHT_COLUMN: np.sqrt(scale.compute_initial_weights())}
    target_column, minimum_column = TARGET_COLUMN, None
    if not scale.calibration.minima.is_zero_at_target:
        target_column, minimum_column = executor.column_count - 2, executor.column_count - 1
        columns |= {target_column: dataset.target.values, minimum_column: scale.minima}
    blocks = executor.pack_blocks(dataset.inputs, len(dataset), scale.optima, scale.weights, columns)
    # The kernel that fits `param`s sums the loss while it linearizes.
    needs_value = not scale.calibration.is_subquadratic or bool(executor.grammar.params)
    code = compile_loss(scale.loss.definition, target_column, minimum_column, needs_value)[0]._replace(
        constant=scale.constant,
        constant_loss=scale.constant_excess,
        error_per_loss=scale.calibration.error_per_loss,
        outlier_loss=scale.outlier_loss,
    )
    return LossSpec(blocks, FUNCTION, False, intervals, code)
