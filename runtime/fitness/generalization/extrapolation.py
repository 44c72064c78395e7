"""The penalty that the search adds to a formula's loss for its likely errors away from the training rows.

A probe has no target, so its error is the distance by which the output leaves the target's range, which is
extended in the same way as the inputs' ranges. The penalty vanishes for formulas that explain nearly all of
the target's variance, so that a true law is not penalized for growing fast.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.analysis.interval_arithmetic import create_interval_workspace, is_defined
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, get_tree
from gramgp.compiler.ir.lowering import SQRT_WEIGHT_COLUMN, TARGET_COLUMN, WEIGHT_COLUMN
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.simd.numba_extension import load_vector, simd_function, splat_scalar, sum_lanes
from gramgp.compiler.simd.vector import SimdVector, maximum, where
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace, get_result_location, load_constants
from gramgp.compiler.vm.interpreter_codegen import SUM_LANES
from gramgp.runtime.data.block_executor import BlockExecutor
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.generalization.probes import get_probes
from gramgp.runtime.optimization import loss_kernels
from gramgp.runtime.optimization.loss_kernels import SQUARED, LossSpec, append_logarithm, load_column

# The risk weight, from 0 to 1, grows with a formula's size and residual relative to these values.
REFERENCE_RESIDUAL = 0.05  # the unexplained share of the variance
REFERENCE_SIZE = 12
MAX_COMPLEXITY = 3
MIN_CREDIBILITY = 0.3
# A formula that is right to this many digits is credible on few rows too, if it matches more digits in all
# than chance would: a constant number, plus a number for each node.
MIN_EVIDENT_PRECISION, CHANCE_DIGITS, CHANCE_DIGITS_PER_NODE = 3, 6, 0.7

# Risks are in units of the best constant's loss.
MAX_PROBE_RISK = 10
UNBOUNDED_RISK = 0.3  # the risk of a formula that may be undefined or overshoot somewhere in the box
OVERSHOOT_MARGIN = 30  # times the target's extended range, or more with many rows; intervals overestimate

# Relative penalties multiply the loss. One of k nats offsets a gain of k in the log-likelihood.
POLE_PENALTY = 1.0  # applies if the formula may be undefined in the box
OVERSHOOT_NATS = 8  # so that moving a pole just outside the box gains nothing
UNDEFINED_NATS = (4, 12)  # if some probe has no finite output: per unit of complexity, and of risk weight
OSCILLATION_NATS = 3  # for each e-fold of half periods: among many frequencies, some fit noise
SINUSOID_PENALTY = 0.015  # for each sine or cosine, so that one never stands in for a monotonic function
SINUSOID_CHOICES = 3  # multiplies its half periods, as even a slow one can bend to the noise of a few rows
ARCSINE_PENALTY = 0.05  # few laws have one, and with a sine it makes a triangle wave
# For an `exp` or a power so extreme on all rows that an absurd constant must compensate for it.
EXTREME_PENALTY, MAX_EXP_ARGUMENT, MAX_EXPONENT = 3.0, 80, 16
MAX_LOG_PENALTY = 5
MAX_HALF_PERIODS = 3000.0  # the cap on the half periods that are counted for one sine or cosine

LOWER_COLUMN, UPPER_COLUMN = TARGET_COLUMN, SQRT_WEIGHT_COLUMN  # reused for the limits of a probe's target


class TargetSummary(NamedTuple):
    """What the penalty needs to know of the target and the loss."""

    row_count: int
    constant_loss: float
    is_relative: bool
    min_output: float
    min_bound: float  # a formula whose bounds in the box pass one of these two overshoots
    max_bound: float


class ExtrapolationPenalty:
    """Computes penalties from the probes of `dataset`, on which the best constant has `constant_loss`.

    If `is_relative`, the loss is `relative_mse`, and a probe's error is a fraction of its output or limit.
    The loss is undefined for an output below `min_output`.
    """

    def __init__(
        self,
        executor: BlockExecutor,
        spec: LossSpec,
        dataset: Dataset,
        constant_loss: float,
        is_relative: bool,
        min_output: float = -np.inf,
    ):
        self._executor = executor
        probes = get_probes(executor.grammar.problem, dataset)
        with np.errstate(divide="ignore"):
            lower, upper = np.log(np.maximum(probes.limits, 0)) if spec.takes_log else probes.limits
        min_target, max_target = lower[np.isfinite(lower)].min(initial=upper[0]), upper.max()
        margin = max(OVERSHOOT_MARGIN, len(dataset) / 3) * (max_target - min_target)
        bounds = map(float, (min_output, min_target - margin, max_target + margin))
        self._target = TargetSummary(len(dataset), float(constant_loss), is_relative, *bounds)
        blocks = executor.pack_blocks(probes.inputs, len(lower), lower, probes.weights)
        blocks[:, UPPER_COLUMN] = executor.interleave_columns({LOWER_COLUMN: upper}, len(upper))[
            :, LOWER_COLUMN
        ]
        box = {}
        for name, index in executor.grammar.lowering.columns.items():
            values = executor.encode_column(dataset.inputs[name])
            box[index] = probes.box.get(name, (np.fmin.reduce(values), np.fmax.reduce(values)))
        self._spec = spec._replace(blocks=blocks, intervals=create_interval_workspace(executor.vm, box))

    def bind_kernel(self, allows_poles: bool) -> Callable[[Population, Array, Array, Array], None]:
        """Return the kernel of `(population, indices, losses, out)`. The training `losses` are finite."""
        workspaces = self._executor.grammar.tables, self._executor.vm, self._spec
        return partial(_compute_penalties, *workspaces, self._target, allows_poles)


@simd_function
def _compute_excess(outputs: SimdVector, lower: SimdVector, upper: SimdVector) -> SimdVector:
    """Return the distance of each output from the range `lower` to `upper`, or 0 if it is not finite."""
    excess = where(outputs < lower, lower - outputs, where(outputs > upper, outputs - upper, 0))
    return where(abs(outputs) < np.inf, excess, 0)


@simd_function
def _compute_relative_excess(outputs: SimdVector, lower: SimdVector, upper: SimdVector) -> SimdVector:
    """Return `_compute_excess` divided by the larger magnitude of the output and the limit that it exceeds.

    The result is at most 2, also for a limit of 0 and for a law that grows by decades beyond the rows.
    """
    limits = where(outputs < lower, lower, upper)
    is_outside = ((outputs < lower) | (outputs > upper)) & (abs(outputs) < np.inf)
    return where(is_outside, abs(outputs - limits) / maximum(abs(outputs), abs(limits)), 0)


@simd_function
def _flag_invalid(outputs: SimdVector, min_output: float) -> SimdVector:
    """Return 1 where an output is below `min_output`, NaN where it is otherwise not finite, and else 0."""
    return where(outputs < min_output, 1, outputs - outputs)


@inline
def _inspect_functions(vm: VmWorkspace, state: AssemblerState, intervals: Array) -> tuple[float, float]:
    """Return the product of the half periods that sines and cosines span, and the functions' penalties."""
    product, penalty = 1.0, 0.0
    for index in range(state.length):
        opcode = vm.code[index, 0]
        operand = vm.column_count + vm.code[index, 3 if opcode == Op.POWER else 2]
        low, high = intervals[operand, 0], intervals[operand, 1]
        if opcode == Op.SIN or opcode == Op.COS:
            count = (high - low) / np.pi
            product *= SINUSOID_CHOICES * (max(count, 1.0) if count < MAX_HALF_PERIODS else MAX_HALF_PERIODS)
            penalty += SINUSOID_PENALTY
        elif opcode == Op.ASIN:
            penalty += ARCSINE_PENALTY
        elif opcode == Op.EXP or opcode == Op.POWER:
            limit = MAX_EXP_ARGUMENT if opcode == Op.EXP else MAX_EXPONENT
            penalty += EXTREME_PENALTY * (low > limit or high < -limit)
    return product, penalty


@inline
def _run_probes(vm: VmWorkspace, state: AssemblerState, spec: LossSpec, target: TargetSummary) -> Any:
    """Run the assembled program on the probes in `spec.blocks`.

    Returns the weighted loss of the finite outputs beyond their limits, and whether an output is not finite
    or is below `target.min_output`.
    """
    load_constants(vm, state.constant_count)
    blocks = spec.blocks
    sums = differences = splat_scalar(blocks.dtype.type(0), SUM_LANES)
    for block in range(len(blocks)):
        outputs = loss_kernels.evaluate_block(vm, state, blocks, block)
        for lane in range(0, blocks.shape[2], SUM_LANES):
            output = load_vector(outputs, lane, SUM_LANES)
            lower = load_column(blocks, block, LOWER_COLUMN, lane)
            upper = load_column(blocks, block, UPPER_COLUMN, lane)
            if target.is_relative:
                excess = _compute_relative_excess(output, lower, upper)
            else:
                excess = _compute_excess(output, lower, upper)
            weighted = load_column(blocks, block, WEIGHT_COLUMN, lane) * excess
            sums = sums + (weighted * excess if spec.error_kind == SQUARED else weighted)
            differences = differences + _flag_invalid(output, target.min_output)
    return np.float64(sum_lanes(sums)), sum_lanes(differences) != 0


@inline
def _weigh_formula(size: Any, residual: float, power: float, row_count: Any) -> tuple[float, float]:
    """Return the complexity and the risk weight of a formula that leaves `residual` of the constant's loss.

    `power` converts the loss to a variance.
    """
    complexity = min((size / REFERENCE_SIZE) ** 2, MAX_COMPLEXITY)
    # The training loss understates the error of a formula that has about as many nodes as there are rows.
    credibility = max(1 - (size / row_count) ** 2, MIN_CREDIBILITY)
    digits = -power * math.log10(residual) / 2  # to which the formula is right
    chance_digits = CHANCE_DIGITS + CHANCE_DIGITS_PER_NODE * size
    if (row_count - size / 2) * digits > chance_digits and digits > MIN_EVIDENT_PRECISION:
        credibility = 1.0
    return complexity, min(complexity * (residual ** (power * credibility) / REFERENCE_RESIDUAL) ** 2, 1.0)


@kernel
def _compute_penalties(
    tables: ProductionTables,
    vm: VmWorkspace,
    spec: LossSpec,
    target: TargetSummary,
    allows_poles: bool,
    trees: Population,
    indices: Array,
    losses: Array,
    out: Array,
) -> None:
    """Fill `out` with the penalties of the programs at `indices`. `spec.intervals` holds the box."""
    intervals, power = spec.intervals, 1.0 if spec.error_kind == SQUARED else 2.0
    for position in range(len(indices)):
        tree, loss = get_tree(trees, indices[position]), losses[position]
        state = append_logarithm(vm, spec, loss_kernels.assemble_program(tables, vm, tree, True), tree)
        result = get_result_location(vm, state)
        is_bounded = is_defined(vm, state, result, intervals)
        low, high = intervals[vm.column_count + result, 0], intervals[vm.column_count + result, 1]
        overshoots = is_bounded and (low < target.min_bound or high > target.max_bound)
        has_pole = not (is_bounded or allows_poles)
        half_periods, function_penalty = _inspect_functions(vm, state, intervals)
        excess_loss, is_undefined = _run_probes(vm, state, spec, target)
        complexity, weight = _weigh_formula(tree.size, loss / target.constant_loss, power, target.row_count)
        risk = excess_loss / target.constant_loss  # which may be NaN
        risk = (risk if risk < MAX_PROBE_RISK else MAX_PROBE_RISK) + UNBOUNDED_RISK * (overshoots or has_pole)
        nats = OSCILLATION_NATS * math.log(half_periods) + OVERSHOOT_NATS * min(complexity, 1.0) * overshoots
        nats += (UNDEFINED_NATS[0] * complexity + UNDEFINED_NATS[1] * weight) * is_undefined
        relative_penalty = math.expm1(min(2 * nats / (power * target.row_count), MAX_LOG_PENALTY))
        relative_penalty += POLE_PENALTY * complexity * has_pole + function_penalty
        out[position] = target.constant_loss * weight * risk + loss * relative_penalty
