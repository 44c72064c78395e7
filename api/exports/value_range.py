"""Bounds on the value of an exported expression, which show where it cannot overflow or underflow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_BOUNDED_FUNCTIONS = frozenset({"sin", "cos", "tanh", "asin", "acos", "atan", "sign"})


class ValueRange(NamedTuple):
    """An interval that contains a value unless that is missing, up to rounding error."""

    low: float = -math.inf
    high: float = math.inf
    min_nonzero: float = 0.0  # a lower bound on the magnitude of any value but zero

    @classmethod
    def from_constant(cls, value: float) -> ValueRange:
        return cls(value, value, abs(value) or math.inf)

    @property
    def magnitude(self) -> float:
        """The upper bound on the absolute value."""
        return max(-self.low, self.high)


UNBOUNDED = ValueRange()


def compute_range(operator: str, operands: Sequence[ValueRange]) -> ValueRange:
    """Return the range of the result of the numeric `operator`, or `UNBOUNDED` if there is no rule for it."""
    lows, highs, nonzeros = zip(*(operands[1:] if operator == "if" else operands), strict=True)
    a, b, min_nonzero = operands[0], operands[-1], min(nonzeros)
    match operator:
        case "if" | "fill":
            return ValueRange(min(lows), max(highs), min_nonzero)
        case "min":
            return ValueRange(min(lows), min(highs), min_nonzero)
        case "max":
            return ValueRange(max(lows), max(highs), min_nonzero)
        case "negate":
            return ValueRange(-a.high, -a.low, min_nonzero)
        case "abs":
            return ValueRange(0.0, a.magnitude, min_nonzero)
        case "sqrt":
            return ValueRange(0.0, math.sqrt(a.magnitude), math.sqrt(max(min_nonzero, math.ulp(0.0))))
        case "log" if a.low > 0:  # the doubles next to 1 have the smallest logarithms
            return _compute_hull([math.log(a.low), math.log(a.high)], 2.0**-54)
        case "sigmoid":
            return ValueRange(0.0, 1.0)
        case "add":  # a sum is a multiple of the smallest unit in the last place of its terms
            return _compute_hull([sum(lows), sum(highs)], min_nonzero * 2.0**-54)
        case "subtract":
            return compute_range("add", [a, compute_range("negate", [b])])
        case "multiply":
            products = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return _compute_hull(products, a.min_nonzero * b.min_nonzero if min_nonzero else 0.0)
        case "divide" if b.low > 0 or b.high < 0:
            return compute_range("multiply", [a, ValueRange(1 / b.high, 1 / b.low, 1 / b.magnitude)])
    return ValueRange(-4.0, 4.0, min(min_nonzero / 2, 1e-20)) if operator in _BOUNDED_FUNCTIONS else UNBOUNDED


def _compute_hull(values: Sequence[float], min_nonzero: float) -> ValueRange:
    """Return the smallest range that contains `values`, or `UNBOUNDED` if one is NaN or close to overflow."""
    if all(abs(value) < 1e307 for value in values):
        return ValueRange(min(values), max(values), min_nonzero)
    return UNBOUNDED
