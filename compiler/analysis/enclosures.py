"""Bounds on each operator's value over a box of inputs, and on its rate of change with one input, x.

Unlike the pole check of `interval_arithmetic`, these bounds are rigorous. A *line* is a set of points of
the box that differ only in x.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.analysis import outward_intervals as intervals
from gramgp.compiler.analysis.interval_arithmetic import Interval, bound_boolean, bound_magnitude
from gramgp.compiler.analysis.outward_intervals import (
    ENTIRE,
    NON_NEGATIVE,
    ONE,
    ZERO,
    add,
    clamp,
    contains_zero,
    divide,
    is_bounded,
    multiply,
    negate,
    subtract,
    unite,
)
from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.operators.semantics import Op

NEVER, SOMETIMES, ALWAYS = 0.0, 1.0, 2.0  # whether a value is missing in a box
MAX_INTEGER = 2.0**53
_COMPARISONS = tuple(
    Op[name].value for name in ("EQUAL", "UNEQUAL", "LESS", "AT_MOST", "GREATER", "AT_LEAST")
)


class Enclosure(NamedTuple):
    """What is known of a value f over a box.

    Unless `slope` is ENTIRE, f is on each line either finite throughout, or the same NaN or infinity. A jump
    counts as an infinite derivative.

    `elasticity` bounds `scale * f' / f` for a non-negative `scale`, which is x or 1. It is additive over
    products, so it shows that `x / (k + x)` increases, where the quotient rule would need a narrow box.
    """

    bounds: Interval  # of the values that are not missing
    slope: Interval  # the bounds of f'
    elasticity: Interval
    missing: float  # NEVER, SOMETIMES or ALWAYS
    varies: bool  # whether f may depend on x


@inline
def enclose_independent(bounds: Interval, missing: float) -> Enclosure:
    """Return the enclosure of a value that is constant on each line."""
    return Enclosure(bounds, ZERO, ZERO, missing, False)


@inline
def _enclose_erratic(bounds: Interval, missing: float, varies: bool) -> Enclosure:
    """Return the enclosure of a value that, if it `varies`, may jump or become missing anywhere on a line."""
    slope = ENTIRE if varies else ZERO
    return Enclosure(bounds, slope, slope, missing, varies)


@inline
def _is_entire(a: Interval) -> bool:
    return a[0] == -math.inf and a[1] == math.inf


@inline
def _is_erratic(a: Enclosure) -> bool:
    return _is_entire(a.slope)


@inline
def _negate(a: Enclosure) -> Enclosure:
    return Enclosure(negate(a.bounds), negate(a.slope), a.elasticity, a.missing, a.varies)


@subroutine
def _unite(a: Enclosure, b: Enclosure, bounds: Interval, missing: float) -> Enclosure:
    """Return the enclosure of a value that is `a` or `b` at each point, and does not jump between them."""
    return Enclosure(
        bounds, unite(a.slope, b.slope), unite(a.elasticity, b.elasticity), missing, a.varies or b.varies
    )


@inline
def _bound_steps(slope: Interval) -> Interval:
    """Return the slope of an increasing step function of a varying argument that has `slope`."""
    if slope[0] == slope[1] == 0:  # as in `x + y - x`, whose rounding errors may still cross a step
        return ENTIRE
    return -math.inf if slope[0] < 0 else 0.0, math.inf if slope[1] > 0 else 0.0


@inline
def _enclose_steps(bounds: Interval, slope: Interval, missing: float, varies: bool) -> Enclosure:
    """Return the enclosure of an increasing step function of an argument that has `slope`."""
    if varies:
        return Enclosure(bounds, _bound_steps(slope), ENTIRE, missing, True)
    return enclose_independent(bounds, missing)


@subroutine
def _enclose_comparison(opcode: int, a: Enclosure, b: Enclosure) -> Enclosure:
    missing, varies = max(a.missing, b.missing), a.varies or b.varies
    if opcode == Op.LESS or opcode == Op.AT_MOST:
        a, b = b, a
    (a_low, a_high), (b_low, b_high) = a.bounds, b.bounds
    slope = subtract(a.slope, b.slope)
    if opcode == Op.EQUAL or opcode == Op.UNEQUAL:
        is_true, is_false, slope = (
            a_low == a_high == b_low == b_high,
            a_high < b_low or b_high < a_low,
            ENTIRE,
        )
    elif opcode == Op.LESS or opcode == Op.GREATER:
        is_true, is_false = a_low > b_high, a_high <= b_low
    else:
        is_true, is_false = a_low >= b_high, a_high < b_low
    is_true, is_false = is_true and missing == NEVER, is_false or missing == ALWAYS
    bounds = bound_boolean(is_false, is_true) if opcode == Op.UNEQUAL else bound_boolean(is_true, is_false)
    return _enclose_steps(bounds, slope, NEVER, varies)


@subroutine
def _enclose_conditional(condition: Enclosure, a: Enclosure, b: Enclosure) -> Enclosure:
    if condition.bounds[0] == 1:
        b = a
    elif condition.bounds[1] == 0:
        a = b
    missing = max(condition.missing, a.missing if a.missing == b.missing else SOMETIMES)
    result = _unite(a, b, unite(a.bounds, b.bounds), missing)
    if not condition.varies:
        return result
    if _is_erratic(condition) or missing != NEVER or not is_bounded(result.bounds):
        return _enclose_erratic(result.bounds, missing, True)
    jump = multiply(condition.slope, subtract(a.bounds, b.bounds))
    return Enclosure(result.bounds, add(result.slope, jump), ENTIRE, missing, True)


@subroutine
def _enclose_fill(a: Enclosure, b: Enclosure) -> Enclosure:
    if a.missing == SOMETIMES:
        return _unite(a, b, unite(a.bounds, b.bounds), min(SOMETIMES, b.missing))
    return a if a.missing == NEVER else b


@subroutine
def _enclose_minimum(a: Enclosure, b: Enclosure) -> Enclosure:
    missing, bounds = (
        max(a.missing, b.missing),
        (min(a.bounds[0], b.bounds[0]), min(a.bounds[1], b.bounds[1])),
    )
    if missing == NEVER and a.bounds[1] <= b.bounds[0]:
        return a
    return b if missing == NEVER and b.bounds[1] <= a.bounds[0] else _unite(a, b, bounds, missing)


@subroutine
def _average_elasticities(a: Enclosure, b: Enclosure, share: float) -> Interval:
    weight = share, share
    return add(multiply(a.elasticity, subtract(ONE, weight)), multiply(b.elasticity, weight))


@inline
def _bound_sum_elasticity(a: Enclosure, b: Enclosure) -> Interval:
    """Return the elasticity of `a + b`: the mean of theirs, weighted by their shares of the sum."""
    if _is_entire(a.elasticity) or _is_entire(b.elasticity):
        return ENTIRE
    if contains_zero(b.bounds):
        a, b = b, a
    share = divide(ONE, add(ONE, divide(a.bounds, b.bounds)))  # of `b`
    if not is_bounded(share):
        return ENTIRE
    mean = unite(_average_elasticities(a, b, share[0]), _average_elasticities(a, b, share[1]))
    return clamp(mean, unite(a.elasticity, b.elasticity)) if share[0] >= 0 and share[1] <= 1 else mean


@subroutine
def _enclose_sum(a: Enclosure, b: Enclosure) -> Enclosure:
    is_finite = is_bounded(a.bounds) or is_bounded(b.bounds)
    missing, bounds = max(a.missing, b.missing, NEVER if is_finite else SOMETIMES), add(a.bounds, b.bounds)
    if not (a.varies or b.varies):
        return enclose_independent(bounds, missing)
    return Enclosure(bounds, add(a.slope, b.slope), _bound_sum_elasticity(a, b), missing, True)


@subroutine
def _bound_arithmetic(opcode: int, a: Interval, b: Interval, is_square: bool) -> tuple[Interval, bool]:
    """Return the bounds of a product, quotient, power or function, and whether it may be undefined."""
    is_infinite = not (is_bounded(a) and is_bounded(b))
    if opcode == Op.MULTIPLY:
        return intervals.square(a) if is_square else multiply(a, b), is_infinite
    if opcode == Op.POWER:
        if contains_zero(a) and b[0] < 0:
            return ENTIRE, True
        return intervals.raise_power(a, b), is_infinite or (a[0] < 0 and not intervals.is_integer(b))
    if opcode == Op.DIVIDE or opcode == Op.FLOOR_DIVIDE or opcode == Op.MODULO:
        if contains_zero(b) or (is_infinite and opcode != Op.DIVIDE):
            return ENTIRE, True
        quotient = divide(a, b)
        if opcode == Op.DIVIDE:
            return quotient, is_infinite
        if bound_magnitude(quotient)[1] > MAX_INTEGER / 16:  # `//` rounds twice
            quotient = intervals.widen(*quotient)
        quotient = np.floor(quotient[0]), np.floor(quotient[1])
        if opcode == Op.FLOOR_DIVIDE:
            return quotient, not is_bounded(quotient)
        return clamp(subtract(a, multiply(quotient, b)), unite(b, ZERO)), False
    if opcode == Op.FLOOR:
        return (np.floor(a[0]), np.floor(a[1])), is_infinite
    if opcode == Op.CHECK_INT:
        return a, bound_magnitude(a)[1] >= MAX_INTEGER
    domain = intervals.get_domain(opcode)
    return intervals.bound_function(opcode, clamp(a, domain)), is_infinite or a[0] < domain[0] or a[
        1
    ] > domain[1]


@subroutine
def _differentiate(
    opcode: int, a: Enclosure, b: Enclosure, out: Interval, is_square: bool, scale: Interval
) -> tuple[Interval, Interval]:
    """Return the slope and elasticity of an operator of `_bound_arithmetic` whose result `out` is finite."""
    if opcode == Op.MULTIPLY:
        first = multiply(a.slope, b.bounds)
        return add(first, first if is_square else multiply(b.slope, a.bounds)), add(
            a.elasticity, b.elasticity
        )
    if opcode == Op.DIVIDE:
        slope = divide(subtract(a.slope, multiply(b.slope, out)), b.bounds)
        return slope, subtract(a.elasticity, b.elasticity)
    if opcode == Op.POWER:
        derivative = multiply(intervals.raise_power(a.bounds, subtract(b.bounds, ONE)), b.bounds)
        slope, elasticity = multiply(a.slope, derivative), multiply(a.elasticity, b.bounds)
        if not b.varies:
            return slope, elasticity
        if a.bounds[0] <= 0 and b.bounds[0] <= 0:  # `0 ** b` jumps at 0
            return ENTIRE, ENTIRE
        rate = multiply(b.slope, intervals.bound_function(Op.LOG.value, clamp(a.bounds, NON_NEGATIVE)))
        return add(slope, multiply(rate, out)), add(elasticity, multiply(rate, scale))
    if opcode == Op.FLOOR_DIVIDE or opcode == Op.MODULO:
        quotient = divide(a.bounds, b.bounds)
        if opcode == Op.FLOOR_DIVIDE:
            return _bound_steps(divide(subtract(a.slope, multiply(b.slope, quotient)), b.bounds)), ENTIRE
        count = np.floor(quotient[0])
        is_continuous = count == np.floor(quotient[1]) and abs(count) < MAX_INTEGER
        return subtract(a.slope, multiply(b.slope, (count, count))) if is_continuous else ENTIRE, ENTIRE
    if opcode == Op.FLOOR:
        return _bound_steps(a.slope), ENTIRE
    if opcode == Op.CHECK_INT:
        return a.slope, a.elasticity
    slope = multiply(a.slope, intervals.bound_derivative(opcode, a.bounds, out))
    if opcode == Op.SQRT:
        return slope, multiply(a.elasticity, (0.5, 0.5))
    return slope, multiply(a.slope, scale) if opcode == Op.EXP else ENTIRE


@subroutine
def _enclose_arithmetic(
    opcode: int, a: Enclosure, b: Enclosure, is_square: bool, scale: Interval
) -> Enclosure:
    bounds, is_partial = _bound_arithmetic(opcode, a.bounds, b.bounds, is_square)
    missing = max(a.missing, b.missing)
    if opcode == Op.POWER and missing != NEVER:  # `NaN ** 0` and `1 ** NaN` are 1
        bounds, missing, is_partial = unite(bounds, ONE), SOMETIMES, True
    missing, varies = max(missing, SOMETIMES if is_partial else NEVER), a.varies or b.varies
    if not varies or is_partial or _is_erratic(a) or _is_erratic(b) or not is_bounded(bounds):
        return _enclose_erratic(bounds, missing, varies)
    slope, elasticity = _differentiate(opcode, a, b, bounds, is_square, scale)
    return Enclosure(bounds, slope, elasticity, missing, True)


@inline
def _enclose_logical(is_or: bool, a: Enclosure, b: Enclosure) -> Enclosure:
    if a.missing == b.missing == NEVER:
        return _negate(_enclose_minimum(_negate(a), _negate(b))) if is_or else _enclose_minimum(a, b)
    return _enclose_erratic((0.0, 1.0), SOMETIMES, a.varies or b.varies)


@inline
def _apply_operator(
    opcode: Any, a: Enclosure, b: Enclosure, c: Enclosure, is_square: bool, scale: Interval
) -> Enclosure:
    if opcode == Op.ADD or opcode == Op.SUBTRACT:
        return _enclose_sum(a, b if opcode == Op.ADD else _negate(b))
    if opcode in _COMPARISONS:
        return _enclose_comparison(opcode, a, b)
    if opcode == Op.IF:
        return _enclose_conditional(a, b, c)
    if opcode == Op.FILL:
        return _enclose_fill(a, b)
    if opcode == Op.COPY:
        return a
    if opcode == Op.NEGATE:
        return _negate(a)
    if opcode == Op.NOT:
        return _enclose_sum(enclose_independent(ONE, NEVER), _negate(a))
    if opcode == Op.AND or opcode == Op.OR:
        return _enclose_logical(opcode == Op.OR, a, b)
    if opcode == Op.MIN:
        return _enclose_minimum(a, b)
    if opcode == Op.MAX:
        return _negate(_enclose_minimum(_negate(a), _negate(b)))
    if opcode == Op.ABS:
        if a.bounds[0] >= 0 or a.bounds[1] <= 0:
            return a if a.bounds[0] >= 0 else _negate(a)
        return _unite(a, _negate(a), bound_magnitude(a.bounds), a.missing)
    if opcode == Op.SIGN:
        return _enclose_steps((np.sign(a.bounds[0]), np.sign(a.bounds[1])), a.slope, a.missing, a.varies)
    if opcode == Op.MISSING:
        return _enclose_erratic(bound_boolean(a.missing == ALWAYS, a.missing == NEVER), NEVER, _is_erratic(a))
    return _enclose_arithmetic(opcode, a, b, is_square, scale)


@subroutine
def enclose_operator(
    opcode: int, a: Enclosure, b: Enclosure, c: Enclosure, is_square: bool, scale: Interval
) -> Enclosure:
    """Return the enclosure of an instruction's result. `is_square` means that `a` and `b` are one value."""
    bounds, slope, elasticity, missing, varies = _apply_operator(opcode, a, b, c, is_square, scale)
    if not varies or missing == ALWAYS:
        return enclose_independent(bounds, missing)
    if bounds[0] == bounds[1] and missing == NEVER:
        has_varying_sign = bounds[0] == 0 and opcode not in _COMPARISONS  # as `0 * x` has, for `1 / (0 * x)`
        return Enclosure(bounds, ZERO, ZERO, NEVER, has_varying_sign)
    if bounds[0] >= 0 or bounds[1] <= 0:
        elasticity = clamp(elasticity, divide(multiply(slope, scale), bounds))
    if not _is_entire(elasticity):
        slope = clamp(slope, divide(multiply(elasticity, bounds), scale))
    return Enclosure(bounds, slope, elasticity, missing, True)
