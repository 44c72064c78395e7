"""Interval operations that round outwards, so that a result contains the exact value and the computed one.

A bound moves only if it is inexact: `1 - exp(-x)` for `x >= 0` has the lower bound 0. A lower bound is never
+inf, an upper bound is never -inf, and neither is NaN. In a product, 0 times an infinite bound is 0.
"""

import math
import sys
from typing import Any

from gramgp.compiler.analysis.interval_arithmetic import (
    MAX_FLOAT,
    Interval,
    bound_magnitude,
    bound_sinusoid,
    contains_phase,
)
from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.simd.intrinsics import multiply_add

ZERO, ONE, UNIT, NON_NEGATIVE, ENTIRE = (
    (0.0, 0.0),
    (1.0, 1.0),
    (-1.0, 1.0),
    (0.0, math.inf),
    (-math.inf, math.inf),
)
EPSILON = sys.float_info.epsilon
FUNCTION_ERROR = (
    16 * EPSILON
)  # relative; it covers the interpreter's elementary functions and the C library's
UNDERFLOW_LIMIT = 1e-290  # the rounding error of a smaller magnitude may itself underflow
MAX_PHASE = 1e6  # beyond it, the position of an argument within a period is too inexact to use


@inline
def is_bounded(a: Interval) -> bool:
    return a[0] > -math.inf and a[1] < math.inf


@inline
def contains_zero(a: Interval) -> bool:
    return a[0] <= 0 <= a[1]


@inline
def unite(a: Interval, b: Interval) -> Interval:
    """Return the smallest interval that contains `a` and `b`."""
    return min(a[0], b[0]), max(a[1], b[1])


@inline
def clamp(a: Interval, limits: Interval) -> Interval:
    """Return the intersection of `a` and `limits`, or the nearest end of `limits` if it is empty."""
    return min(max(a[0], limits[0]), limits[1]), max(min(a[1], limits[1]), limits[0])


@inline
def negate(a: Interval) -> Interval:
    return -a[1], -a[0]


@inline
def enclose_number(value: float, error: float, relative_step: float = EPSILON) -> Interval:
    """Return an interval that contains `value + error`. A NaN `error` has an unknown sign."""
    finite = min(max(value, -MAX_FLOAT), MAX_FLOAT)
    step = abs(finite) * relative_step
    return (value if error >= 0 else min(value, finite - step)), (
        value if error <= 0 else max(value, finite + step)
    )


@inline
def _enclose_nonzero(value: float, error: float, relative_step: float = EPSILON) -> Interval:
    """Return `enclose_number` for a number that is not 0, although `value` may have underflowed to it."""
    if abs(value) < UNDERFLOW_LIMIT:
        limit = math.copysign(UNDERFLOW_LIMIT, value)
        return min(limit, 0.0), max(limit, 0.0)
    return enclose_number(value, error, relative_step)


@subroutine
def widen(low: float, high: float) -> Interval:
    """Return the interval between two results of an elementary function, which are exact only if 0."""
    return (
        _enclose_nonzero(low, math.nan, FUNCTION_ERROR)[0] if low else 0.0,
        _enclose_nonzero(high, math.nan, FUNCTION_ERROR)[1] if high else 0.0,
    )


@inline
def _enclose_sum(x: float, y: float) -> Interval:
    total = x + y
    part = total - x
    return enclose_number(total, (x - (total - part)) + (y - part))


@subroutine
def add(a: Interval, b: Interval) -> Interval:
    return _enclose_sum(a[0], b[0])[0], _enclose_sum(a[1], b[1])[1]


@inline
def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, negate(b))


@inline
def _enclose_product(x: float, y: float) -> Interval:
    return _enclose_nonzero(x * y, multiply_add(x, y, -(x * y))) if x != 0 and y != 0 else ZERO


@subroutine
def multiply(a: Interval, b: Interval) -> Interval:
    if b[0] < 0 < b[1]:
        a, b = b, a
    if b[0] < 0 < b[1]:  # both factors have both signs
        low = min(_enclose_product(a[0], b[1])[0], _enclose_product(a[1], b[0])[0])
        return low, max(_enclose_product(a[0], b[0])[1], _enclose_product(a[1], b[1])[1])
    if b[0] < 0:
        a, b = negate(a), negate(b)
    low = _enclose_product(a[0], b[1] if a[0] < 0 else b[0])[0]
    return low, _enclose_product(a[1], b[1] if a[1] > 0 else b[0])[1]


@inline
def square(a: Interval) -> Interval:
    return multiply(bound_magnitude(a), bound_magnitude(a))


@inline
def _enclose_quotient(x: float, y: float) -> Interval:
    """Return an interval that contains `x / abs(y)`."""
    quotient = x / abs(y)
    is_zero = x == 0 or abs(y) == math.inf
    return ZERO if is_zero else _enclose_nonzero(quotient, multiply_add(-quotient, abs(y), x))


@subroutine
def divide(a: Interval, b: Interval) -> Interval:
    """Return the bounds of `a / b` over the nonzero values of `b`."""
    if b[0] < 0 < b[1] or b[0] == b[1] == 0:
        return ENTIRE
    if b[0] < 0:
        a, b = negate(a), negate(b)
    low = _enclose_quotient(a[0], b[0] if a[0] < 0 else b[1])[0]
    return low, _enclose_quotient(a[1], b[0] if a[1] > 0 else b[1])[1]


@subroutine
def _enclose_power(x: float, y: float) -> Interval:
    is_exact = x == 0 or x == 1 or y == 0 or y == 1
    power = (x + 0.0) ** y
    if is_exact and abs(power) < math.inf:
        return power, power
    return _enclose_nonzero(power, math.nan, FUNCTION_ERROR)


@inline
def is_integer(a: Interval) -> bool:
    """Return whether `a` is a single integer."""
    return a[0] == a[1] and a[0] % 1 == 0


@subroutine
def raise_power(a: Interval, b: Interval) -> Interval:
    """Return the bounds of `a ** b` where it is defined. A base of 0 counts as positive."""
    if a[0] < 0:
        if b[0] != b[1] or a[0] == -math.inf or (b[0] < 0 and a[1] >= 0):
            return ENTIRE
        a = clamp(a, NON_NEGATIVE) if not is_integer(b) else a if b[0] % 2 else bound_magnitude(a)
    first = unite(_enclose_power(a[0], b[0]), _enclose_power(a[1], b[0]))
    if b[0] == b[1]:
        return first
    return unite(first, unite(_enclose_power(a[0], b[1]), _enclose_power(a[1], b[1])))


@inline
def _enclose_root(x: float) -> Interval:
    root = math.sqrt(x)
    return (
        _enclose_nonzero(root, multiply_add(-root, root, x) if x > UNDERFLOW_LIMIT else math.nan)
        if x
        else ZERO
    )


@inline
def get_domain(opcode: Any) -> Interval:
    """Return the arguments for which the function `opcode` is not NaN, apart from infinite ones."""
    if opcode == Op.LOG or opcode == Op.LOG10 or opcode == Op.SQRT:
        return NON_NEGATIVE
    return UNIT if opcode == Op.ASIN or opcode == Op.ACOS else ENTIRE


@subroutine
def bound_function(opcode: int, a: Interval) -> Interval:
    """Return the bounds of the elementary function `opcode` over `a`, which must be within its domain."""
    low, high = a
    if opcode == Op.EXP:
        limits = 1.0 if low >= 0 else 0.0, 1.0 if high <= 0 else math.inf
        return clamp(widen(math.exp(low), max(math.exp(high), UNDERFLOW_LIMIT)), limits)
    if opcode == Op.LOG:
        return widen(math.log(low), math.log(high))
    if opcode == Op.LOG10:
        return widen(math.log10(low), math.log10(high))
    if opcode == Op.SQRT:
        return _enclose_root(low)[0], _enclose_root(high)[1]
    if opcode == Op.TANH:
        return clamp(widen(math.tanh(low), math.tanh(high)), UNIT)
    if opcode == Op.SIGMOID:
        upper = max(1 / (1 + math.exp(-high)), UNDERFLOW_LIMIT)
        return clamp(widen(1 / (1 + math.exp(-low)), upper), (0.0, 1.0))
    if opcode == Op.ERF:
        return clamp(widen(math.erf(low), math.erf(high)), UNIT)
    if opcode == Op.ATAN:
        return widen(math.atan(low), math.atan(high))
    if opcode == Op.ASIN:
        return widen(math.asin(low), math.asin(high))
    if opcode == Op.ACOS:
        return widen(math.acos(high), math.acos(low))
    if opcode == Op.SINH:
        return widen(math.sinh(low), math.sinh(high))
    smallest, largest = bound_magnitude(a)
    if opcode == Op.COSH:
        return widen(math.cosh(smallest), math.cosh(largest))
    if opcode == Op.SIN or opcode == Op.COS:
        if largest > MAX_PHASE:
            return UNIT
        if opcode == Op.SIN:
            return clamp(widen(*bound_sinusoid(a, math.sin(low), math.sin(high), math.pi / 2)), UNIT)
        return clamp(widen(*bound_sinusoid(a, math.cos(low), math.cos(high), 0.0)), UNIT)
    if opcode == Op.TAN and largest <= MAX_PHASE and not contains_phase(widen(*a), math.pi / 2, math.pi):
        return widen(math.tan(low), math.tan(high))
    return ENTIRE


@subroutine
def bound_derivative(opcode: int, a: Interval, out: Interval) -> Interval:
    """Return the bounds of the derivative of the function `opcode` over `a`, where its bounds are `out`."""
    if opcode == Op.EXP:
        return out
    if opcode == Op.LOG:
        return divide(ONE, a)
    if opcode == Op.LOG10:
        return divide(widen(math.log10(math.e), math.log10(math.e)), a)
    if opcode == Op.SQRT:
        return divide((0.5, 0.5), out)
    if opcode == Op.TANH:
        return subtract(ONE, square(out))
    if opcode == Op.SIGMOID:
        return subtract((0.25, 0.25), square(subtract(out, (0.5, 0.5))))
    if opcode == Op.ERF:
        factor = 2 / math.sqrt(math.pi)
        return multiply(widen(factor, factor), bound_function(Op.EXP.value, negate(square(a))))
    if opcode == Op.ATAN:
        return divide(ONE, add(ONE, square(a)))
    if opcode == Op.ASIN or opcode == Op.ACOS:
        root = bound_function(Op.SQRT.value, clamp(subtract(ONE, square(a)), NON_NEGATIVE))
        return divide(ONE if opcode == Op.ASIN else negate(ONE), root)
    if opcode == Op.SINH or opcode == Op.COSH:
        return bound_function(Op.COSH.value if opcode == Op.SINH else Op.SINH.value, a)
    if opcode == Op.SIN:
        return bound_function(Op.COS.value, a)
    if opcode == Op.COS:
        return negate(bound_function(Op.SIN.value, a))
    return add(ONE, square(out)) if opcode == Op.TAN else ENTIRE
