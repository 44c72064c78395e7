"""Rescales nonlinear constants before they are fitted, so that the units of the data do not matter.

New constants are near 1, crossover moves old ones next to other columns, and a Levenberg-Marquardt step
changes one by only a small factor. `rescale_constants` repairs `exp(c * x)` that overflows and `x + c` where
one operand is negligible. `scale_terms` brings summands such as `x / c` to the target's magnitude.
Magnitudes are measured on the first rows. A value's index is its VM location plus `vm.column_count`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.analysis.autodiff import LINEAR, NONLINEAR, AutodiffWorkspace
from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.simd.intrinsics import get_pointer, get_row_pointer, reinterpret
from gramgp.compiler.simd.numba_extension import load_vector, sum_lanes
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace, get_constant_slot, get_result_location
from gramgp.compiler.vm.interpreter_codegen import SUM_LANES
from gramgp.compiler.vm.register_file import INSTRUCTION_FIELDS

NO_CONSTANT = -1
MAX_RESCALED_CONSTANTS = 4  # per program
MIN_RATIO, MAX_RATIO = 1e-6, 10.0  # a summand whose magnitude is between these times the target's is kept
MIN_SOLE_RATIO = 0.1  # replaces MIN_RATIO for a summand that is the entire output
# By opcode: the magnitude of an argument above which its constant is rescaled, or 0 for no rescaling.
_MAX_ARGUMENTS = np.zeros(max(Op) + 1)
_MAX_ARGUMENTS[[Op.EXP, Op.SIN, Op.COS, Op.SINH, Op.COSH, Op.ATAN]] = 50
_MAX_ARGUMENTS[[Op.TANH, Op.SIGMOID, Op.ERF, Op.ASIN, Op.ACOS]] = 12, 24, 4, 1, 1


class ScaleFactors(NamedTuple):
    """How each value, by its index, scales a summand of the program's output."""

    is_scalable: Array  # whether the value's constants can multiply it by any positive number
    terms: Array  # the index of the summand that the value scales
    exponents: Array  # the summand is proportional to this power of the value; 0 if it is not a factor


@inline
def get_constant_index(vm: VmWorkspace, constant: Any) -> Any:
    """Return the value index of `vm.constants[constant]`."""
    return vm.column_count + get_constant_slot(vm, constant)


@inline
def _decode_instruction(vm: VmWorkspace, position: Any) -> Any:
    """Return an instruction's opcode, followed by the value indices of its result and three operands."""
    (opcode, out, a, b, c), origin = get_row_pointer(vm.code, INSTRUCTION_FIELDS)[position], vm.column_count
    return opcode, origin + out, origin + a, origin + b, origin + c


@inline
def exclude_conversion(vm: VmWorkspace, state: AssemblerState, length: Any, magnitude: float) -> Any:
    """Return `state` without its last `length` instructions, and the target's `magnitude` in SI.

    Those instructions convert the output from SI, and would hide its summands. `state` remains valid.
    """
    for position in range(state.length - 1, state.length - 1 - length, -1):
        opcode, _, operand, factor, _ = get_row_pointer(vm.code, INSTRUCTION_FIELDS)[position]
        vm.stack[state.top], value = operand, vm.constants[len(vm.constants) - 1 - factor]
        if opcode == Op.SUBTRACT:
            magnitude += value
        else:
            magnitude = magnitude / value if opcode == Op.MULTIPLY else magnitude * value
    return AssemblerState(state.length - length, state.constant_count, state.top + min(length, 1)), magnitude


@inline
def _compute_magnitude(vm: VmWorkspace, index: Any, blocks: Array) -> Any:
    """Return the mean absolute value on the first rows. The program must have run on block 0."""
    lanes = assembler.get_lanes(vm, index - vm.column_count, blocks, 0)
    return np.float64(sum_lanes(abs(load_vector(lanes, 0, SUM_LANES)))) / SUM_LANES


@inline
def _invert_source(source: Any) -> Any:
    """Return the source of a value's reciprocal. One below `NO_CONSTANT` stands for 1 / constant."""
    return 2 * NO_CONSTANT - source


@inline
def _rescale_if_outside(vm: VmWorkspace, source: Any, ratio: Any, low: Any, high: Any, target: Any) -> bool:
    """Return whether `ratio`, which is proportional to `source`, is outside `low` to `high`.

    If so, the constant is scaled to bring `ratio` to between 1 and 8 times `target`. The multiple comes from
    the constant's own bits, so it varies without consuming a random stream.
    """
    if source == NO_CONSTANT or low <= ratio <= high or not 1e-300 < ratio < 1e300:
        return False
    constant = max(source, _invert_source(source))
    value = vm.constants[constant]
    jitter = np.int64(reinterpret(np.float64(value), np.uint64) >> np.uint64(8) & np.uint64(255)) / 255
    factor = target * (1 + 7 * jitter * jitter) / ratio
    value = value * factor if source == constant else value / factor
    vm.constants[constant] = value if math.isfinite(value) else vm.constants[constant]
    return True


@inline
def _rescale_first_constant(
    vm: VmWorkspace, state: AssemblerState, blocks: Array, sources: Any, includes_divisors: bool
) -> bool:
    """Propagate `sources` through the code, rescale the first badly scaled constant, and return if one is."""
    for position in range(state.length):
        opcode, out, a, b, _ = _decode_instruction(vm, position)
        first, second, sources[out] = sources[a], sources[b], NO_CONSTANT
        if first == NO_CONSTANT and second == NO_CONSTANT:
            continue
        if opcode == Op.DIVIDE and first == NO_CONSTANT and includes_divisors:
            sources[out] = _invert_source(second)
        elif opcode == Op.MULTIPLY or opcode == Op.DIVIDE or opcode == Op.NEGATE:
            sources[out] = second if opcode == Op.MULTIPLY and first == NO_CONSTANT else first
        elif opcode == Op.ADD or opcode == Op.SUBTRACT:
            ratio = _compute_magnitude(vm, b, blocks) / _compute_magnitude(vm, a, blocks)
            constant, constant_ratio = (first, 1 / ratio) if second == NO_CONSTANT else (second, ratio)
            if _rescale_if_outside(vm, constant, constant_ratio, 1e-6, 300.0, 0.1):
                return True
            sources[out] = second if ratio > 1 else first
        elif opcode == Op.LOG or opcode == Op.LOG10:
            # Only a product is rescaled, as one constant cannot change the magnitude of a balanced sum.
            previous = _decode_instruction(vm, max(position - 1, 0))[0]
            constant = first if previous == Op.MULTIPLY or previous == Op.DIVIDE else NO_CONSTANT
            if _rescale_if_outside(vm, constant, _compute_magnitude(vm, a, blocks), 1e-6, 1e6, 2.0):
                return True
        elif _MAX_ARGUMENTS[opcode]:
            max_argument = _MAX_ARGUMENTS[opcode]
            target = min(0.5, max_argument / 16)
            if _rescale_if_outside(vm, first, _compute_magnitude(vm, a, blocks), 0.02, max_argument, target):
                return True
    return False


@subroutine
def rescale_constants(
    vm: VmWorkspace, state: AssemblerState, blocks: Array, sources: Array, includes_divisors: bool
) -> None:
    """Rescale constants that unbalance a sum, or make the argument of a function such as exp extreme.

    `sources` maps a value's index to the constant that the value is proportional to. On entry it marks the
    constants that may change, and holds `NO_CONSTANT` for the other constants and for the columns.
    With `includes_divisors`, the `c` of `exp(x / c)` is rescaled too.
    """
    for _ in range(MAX_RESCALED_CONSTANTS):
        assembler.load_constants(vm, state.constant_count)
        assembler.run_block(vm, state.length, blocks, 0)
        if not _rescale_first_constant(vm, state, blocks, get_pointer(sources), includes_divisors):
            break


@inline
def _mark_scalable(vm: VmWorkspace, state: AssemblerState, is_scalable: Array) -> None:
    """Propagate `is_scalable` from the constants to the result of each instruction."""
    for position in range(state.length):
        opcode, out, a, b, c = _decode_instruction(vm, position)
        if opcode == Op.MULTIPLY or opcode == Op.DIVIDE:
            is_scalable[out] = is_scalable[a] or is_scalable[b]
        elif opcode == Op.ADD or opcode == Op.SUBTRACT:
            is_scalable[out] = is_scalable[a] and is_scalable[b]
        elif opcode == Op.IF:
            is_scalable[out] = is_scalable[b] or is_scalable[c]
        elif opcode == Op.POWER:  # only with a constant exponent
            is_scalable[out] = is_scalable[a] and 0 <= b - vm.column_count < len(vm.constants)
        else:
            is_homogeneous = opcode == Op.NEGATE or opcode == Op.COPY or opcode == Op.ABS or opcode == Op.SQRT
            is_scalable[out] = is_scalable[a] and is_homogeneous


@subroutine
def find_scale_factors(
    autodiff: AutodiffWorkspace, vm: VmWorkspace, state: AssemblerState, factors: ScaleFactors
) -> bool:
    """Fill `factors` after `classify_linearity`, and return whether a nonlinear constant scales a summand."""
    is_scalable, terms, exponents = factors
    start, end = get_constant_index(vm, state.constant_count - 1), get_constant_index(vm, 0) + 1
    for index in range(start, end):
        is_scalable[index] = autodiff.is_active[index] != 0
    _mark_scalable(vm, state, is_scalable)
    exponents[start : end + state.length] = 0.0
    result = vm.column_count + get_result_location(vm, state)
    terms[result], exponents[result] = result, 1.0
    for position in range(state.length - 1, -1, -1):
        opcode, out, a, b, c = _decode_instruction(vm, position)
        term, exponent = terms[out], exponents[out]
        is_sum = opcode == Op.ADD or opcode == Op.SUBTRACT or opcode == Op.NEGATE or opcode == Op.COPY
        splits_term = (is_sum or opcode == Op.IF) and term == out  # each operand is then a summand itself
        if not exponent or not (splits_term or is_scalable[out]):
            continue
        if opcode == Op.IF:
            a = c
        elif opcode == Op.MULTIPLY and a == b:
            exponent *= 2
        elif opcode == Op.MULTIPLY or opcode == Op.DIVIDE:  # one factor is enough, and a linear one is exact
            if not is_scalable[a] or (is_scalable[b] and autodiff.dependence[b] == LINEAR):
                a, exponent = b, -exponent if opcode == Op.DIVIDE else exponent
            b = a
        elif opcode == Op.SQRT:
            exponent /= 2
        elif opcode == Op.POWER:
            b, exponent = a, exponent * vm.constants[end - 1 - b]
        for operand in (a, b):
            terms[operand], exponents[operand] = operand if splits_term else term, exponent
    has_factors = False
    for index in range(start, end):
        if not (is_scalable[index] and autodiff.dependence[index] & NONLINEAR):
            exponents[index] = 0.0
        has_factors |= exponents[index] != 0
    return has_factors


@subroutine
def scale_terms(vm: VmWorkspace, state: AssemblerState, blocks: Array, target: Any, factors: Any) -> None:
    """Bring each summand in the `ScaleFactors` to the magnitude `target`, if it is far from that."""
    assembler.load_constants(vm, state.constant_count)
    assembler.run_block(vm, state.length, blocks, 0)
    for constant in range(state.constant_count):
        index = get_constant_index(vm, constant)
        if factors.exponents[index]:
            ratio = _compute_magnitude(vm, factors.terms[index], blocks) / target
            is_sole_term = factors.terms[index] == vm.column_count + get_result_location(vm, state)
            min_ratio = MIN_SOLE_RATIO if is_sole_term else MIN_RATIO
            value = vm.constants[constant] * ratio ** (-1 / factors.exponents[index])
            if not min_ratio <= ratio <= MAX_RATIO and 0 < abs(value) < np.inf:
                vm.constants[constant] = value
