"""Closure types and combinators for the scalar semantics of the operators.

In a closure a number is a `float`, a boolean a `bool`, a category or text a `str`, and a missing value NaN.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

InputRow = tuple[Any, ...]  # the inputs in declaration order, or a function's arguments inside its body
Closure = Callable[[InputRow], Any]
ClosureFactory = Callable[..., Closure]  # builds an operator's closure from the closures of its operands


def lift_function(function: Callable[..., Any], arity: int) -> ClosureFactory:
    """Return a factory of closures that evaluate `arity` operands on a row and pass them to `function`."""
    if arity == 1:
        return lambda a: lambda row: function(a(row))
    if arity == 2:
        return lambda a, b: lambda row: function(a(row), b(row))
    return lambda *operands: lambda row: function(*[operand(row) for operand in operands])


def lift_ieee(function: Callable[..., float], fallback: np.ufunc) -> ClosureFactory:
    """Return the closure factory of `function`, using the IEEE 754 result of `fallback` where it raises."""

    def apply_function(*numbers: float) -> float:
        try:
            return function(*numbers)
        except ArithmeticError, ValueError:
            with np.errstate(all="ignore"):
                return float(fallback(*numbers))

    return lift_function(apply_function, fallback.nin)


def compute_sigmoid(x: float) -> float:
    """Return `1 / (1 + exp(-x))`, from an exponential that cannot overflow."""
    exponential = math.exp(-abs(x))
    return (exponential if x < 0 else 1) / (1 + exponential)


def build_conditional(condition: Closure, a: Closure, b: Closure) -> Closure:
    """Return the closure of `if`. It evaluates one branch only, and is missing if `condition` is missing."""
    return lambda row: a(row) if (value := condition(row)) is True else b(row) if value is False else value


def build_short_circuit(a: Closure, b: Closure, absorbing: bool) -> Closure:
    """Return the closure of three-valued `or` (if `absorbing` is True) or `and` (if it is False).

    It does not evaluate `b` if `a` has the absorbing value.
    """

    def evaluate(row: InputRow) -> Any:
        if (first := a(row)) is absorbing:
            return first
        return second if (second := b(row)) is absorbing or first == first else first

    return evaluate
