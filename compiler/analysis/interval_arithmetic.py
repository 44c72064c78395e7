"""Interval arithmetic on bytecode, which finds programs that may have a pole or an undefined point.

Each operator's bounds are declared in `gramgp.compiler.operators.semantics`, in terms of the functions here.
"""

import math
import sys
from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.guard_analysis import ALL_FLAGS, NEGATIVE, SINGULAR
from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.operators.semantics import SEMANTICS, Op
from gramgp.compiler.simd.intrinsics import get_pointer, get_row_pointer
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace, get_constant_slot
from gramgp.compiler.vm.register_file import INSTRUCTION_FIELDS

Interval = tuple[float, float]
MAX_FLOAT, MIN_NORMAL_FLOAT = sys.float_info.max, sys.float_info.min
UNDEFINED = (math.nan, math.nan)  # the value may be undefined at some point
UNBOUNDED = (-MAX_FLOAT, MAX_FLOAT)  # defined everywhere, but arbitrarily large near a guarded pole


@inline
def compute_hull(a: float, b: float, c: float, d: float) -> Interval:
    """Return the smallest interval that contains the four numbers, or UNDEFINED if one of them is NaN."""
    return UNDEFINED if a != a or b != b or c != c or d != d else (min(a, b, c, d), max(a, b, c, d))


@inline
def contains_phase(a: Interval, phase: float, period: float) -> bool:
    """Return whether `a` contains `phase + k * period` for some integer `k`."""
    return bool(not a[1] - a[0] < period or np.floor((a[1] - phase) / period) >= (a[0] - phase) / period)


@inline
def bound_boolean(is_always_true: bool, is_always_false: bool) -> Interval:
    return (1.0 if is_always_true else 0.0), (0.0 if is_always_false else 1.0)


@inline
def bound_magnitude(a: Interval) -> Interval:
    """Return the bounds of `abs(x)` for `x` in `a`."""
    return max(a[0], -a[1], 0.0), max(-a[0], a[1])


@inline
def bound_product(a: Interval, b: Interval, is_square: bool) -> Interval:
    """Return the bounds of a product. If `is_square`, both factors are the same value."""
    if is_square:
        a = b = bound_magnitude(a)
    return compute_hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])


@inline
def bound_quotient(a: Interval, b: Interval) -> Interval:
    """Return the bounds of `a / b`, or UNDEFINED if `b` contains zero."""
    return (
        UNDEFINED if b[0] <= 0 <= b[1] else compute_hull(a[0] / b[0], a[0] / b[1], a[1] / b[0], a[1] / b[1])
    )


@inline
def bound_floor_quotient(a: Interval, b: Interval) -> Interval:
    """Return bounds of `a // b`, which allow for a quotient that was rounded up to an integer."""
    low, high = bound_quotient(a, b)
    return np.ceil(low) - 1, np.floor(high)


@inline
def bound_sinusoid(a: Interval, first: float, last: float, peak: float) -> Interval:
    """Return the bounds over `a` of `cos(x - peak)`, which is `first` and `last` at the ends of `a`."""
    if _has_overflowed(a):
        return UNDEFINED
    low = -1.0 if contains_phase(a, peak + math.pi, 2 * math.pi) else min(first, last)
    return low, 1.0 if contains_phase(a, peak, 2 * math.pi) else max(first, last)


@inline
def _find_power_errors(a: Interval, b: Interval) -> int:
    """Return the flags of the domain errors that `a ** b` can have."""
    is_integer = b[0] == b[1] == np.floor(b[0])
    return SINGULAR * (b[0] < 0 and a[0] <= 0 <= a[1]) | NEGATIVE * (a[0] < 0 and not is_integer)


@inline
def bound_power(a: Interval, b: Interval) -> Interval:
    """Return the bounds of `a ** b`, or UNDEFINED if the operands can leave its domain."""
    if _find_power_errors(a, b):
        return UNDEFINED
    if b[0] == b[1] and b[0] % 2 == 0:
        a = bound_magnitude(a)
    return compute_hull(a[0] ** b[0], a[0] ** b[1], a[1] ** b[0], a[1] ** b[1])


@inline
def bound_guarded_quotient(a: Interval, b: Interval, flags: int) -> Interval:
    """Return the bounds of `a / b` for a non-zero divisor, or UNDEFINED unless `flags` excludes zero."""
    return UNDEFINED if not flags & SINGULAR else (0.0, MAX_FLOAT) if a[0] >= 0 and b[0] >= 0 else UNBOUNDED


@inline
def bound_guarded_power(a: Interval, b: Interval, flags: int) -> Interval:
    """Return the bounds of `a ** b` in its domain, or UNDEFINED unless `flags` excludes its domain errors."""
    return UNDEFINED if _find_power_errors(a, b) & ~flags else (0.0, MAX_FLOAT) if a[0] >= 0 else UNBOUNDED


@inline
def bound_guarded_log(a: Interval, flags: int, scale: float) -> Interval:
    """Return the bounds of `scale * log(a)`, or UNDEFINED unless `flags` excludes its domain errors."""
    if (SINGULAR * (a[1] >= 0) | NEGATIVE * (a[0] < 0)) & ~flags:
        return UNDEFINED
    return scale * math.log(MIN_NORMAL_FLOAT), scale * math.log(max(a[1], MIN_NORMAL_FLOAT))


def _generate_dispatcher(field: str, parameters: str) -> Any:
    """Return a kernel function of `opcode` and `parameters` that evaluates the `field` of that `Semantics`.

    It returns UNDEFINED if the field is None, or if the operator is strict and `a` or `b` is undefined.
    """
    cases: dict[bool, list[str]] = {False: [], True: []}
    for entry in SEMANTICS.values():
        if expression := getattr(entry, field):
            cases[entry.is_strict].append(f"if opcode == {entry.opcode}: return {expression}")
    check = "if a[0] != a[0] or a[1] != a[1] or b[0] != b[0] or b[1] != b[1]: return UNDEFINED"
    lines = [f"def {field}(opcode, {parameters}):", *cases[False], check, *cases[True], "return UNDEFINED"]
    exec("\n    ".join(lines), globals(), namespace := dict[str, Any]())
    return inline(namespace[field])


_bound_operator = _generate_dispatcher("interval", "a, b, c, is_square")
_bound_guarded_operator = _generate_dispatcher("guarded_interval", "a, b, flags")


@inline
def _has_overflowed(a: Interval) -> bool:
    return math.isinf(a[0]) or math.isinf(a[1])


@inline
def _saturate_bound(bound: float) -> float:
    return math.copysign(MAX_FLOAT, bound) if math.isinf(bound) else bound


def create_interval_workspace(vm: VmWorkspace, columns: dict[int, Interval]) -> Array:
    """Return the `ranges` array of `is_defined`, given the input range for each column index in `columns`.

    Its shape is [2 * location count, 2]. The first half has an interval for each column and slot, and the
    second half flags the slots that saturate.
    """
    ranges = np.zeros((2 * (vm.column_count + len(vm.slots)), 2))
    for column, interval in columns.items():
        ranges[column] = interval
    return ranges


@subroutine
def is_defined(vm: VmWorkspace, state: AssemblerState, result: Any, ranges: Array) -> bool:
    """Return whether the value at location `result` is provably finite for all inputs within their `ranges`.

    The result of a guarded operator may be arbitrarily large. Its bounds, and all bounds that depend on them,
    saturate at the largest float instead of overflowing.
    """
    code, base = get_row_pointer(vm.code, INSTRUCTION_FIELDS), vm.column_count
    bounds, saturates = get_row_pointer(ranges, 2), get_pointer(ranges[len(ranges) // 2 :])
    for constant in range(state.constant_count):
        location, value = base + get_constant_slot(vm, constant), vm.constants[constant]
        bounds[location], saturates[location] = (value, value), 0.0
    for index in range(state.length):
        opcode, out, a, b, c = code[index]
        first, second = bounds[base + a], bounds[base + b]
        low, high = _bound_operator(opcode, first, second, bounds[base + c], a == b)
        saturation = max(saturates[base + a], saturates[base + b], saturates[base + c])
        if math.isnan(low) and opcode == Op.FILL and not math.isnan(second[0]):
            (low, high), saturation = UNBOUNDED, 1.0
        elif math.isnan(low) and base + c < ALL_FLAGS:
            (low, high), saturation = _bound_guarded_operator(opcode, first, second, base + c + 1), 1.0
        if saturation and not (_has_overflowed(first) or _has_overflowed(second)):
            low, high = _saturate_bound(low), _saturate_bound(high)
        bounds[base + out], saturates[base + out] = (low, high), saturation
    low, high = bounds[base + result]
    return math.isfinite(low) and math.isfinite(high)
