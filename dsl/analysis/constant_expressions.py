"""Constant expressions such as `3 * pi / 4`, which may stand for the value of a `const()`."""

import math
import operator
from collections.abc import Callable

from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall
from gramgp.dsl.ast.problem import Let, NamedConstant, Problem, Rule, Variable

_OPERATIONS: dict[str, Callable[..., float]] = {
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
    "sqrt": math.sqrt,
    "negate": operator.neg,
}


def is_pi_shadowed(problem: Problem) -> bool:
    """Return whether `pi` names a column, `param`, `let` or rule of `problem`, and not the constant."""
    symbols: list[Variable | NamedConstant | Let | Rule] = [
        *problem.inputs,
        *problem.constants,
        *problem.lets,
        *problem.rules,
    ]
    columns = [problem.target and problem.target.name, *problem.weighting_columns, *problem.ignored]
    return "pi" in columns or any(symbol.name == "pi" for symbol in symbols)


def evaluate_constant_node(node: Expression, arguments: tuple[float | None, ...]) -> float | None:
    """Return the value of `node` given those of its `arguments`, or None if it is not a constant expression.

    A constant expression is a number, `pi`, or a product, quotient, power, square root or negation of such
    expressions. Its value is finite. `fold(expression, evaluate_constant_node)` evaluates a whole one.
    """
    match node:
        case Literal(int() | float() as number) if not isinstance(number, bool):
            value = float(number)
        case OperatorCall(name) if name in _OPERATIONS and None not in arguments:
            try:
                value = _OPERATIONS[name](*arguments)
            except ArithmeticError, ValueError:
                return None
        case _:
            return None
    return value if math.isfinite(value) else None
