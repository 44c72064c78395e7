"""Conversions between the declared units of a problem's columns and SI, in which its programs compute."""

from collections.abc import Iterable

from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall, Quantity, map_leaves
from gramgp.dsl.ast.problem import Problem, Variable
from gramgp.dsl.ast.unit import UNITLESS, ConversionStep, Unit


def get_output_unit(problem: Problem) -> Unit:
    """Return the unit in which the programs of `problem` predict: its target's, or else `UNITLESS`."""
    return (problem.target and problem.target.unit) or UNITLESS


def get_si_range(variable: Variable) -> tuple[float, float] | None:
    """Return the declared range of `variable` in SI, or None if it has none."""
    if variable.range is None or variable.unit is None:
        return variable.range
    low, high = map(variable.unit.convert_to_si, variable.range)
    return low, high


def append_conversion(expression: Expression, steps: Iterable[ConversionStep]) -> Expression:
    """Return the expression that applies `steps` to `expression`."""
    for operator, operand in steps:
        expression = OperatorCall(operator, (expression, Literal(operand)))
    return expression


def convert_inputs(expression: Expression, problem: Problem) -> Expression:
    """Return `expression` for inputs in their declared units: each is converted, and no number has a unit."""
    units = {variable.name: variable.unit for variable in problem.inputs if variable.unit}

    def convert_leaf(leaf: Expression) -> Expression:
        if isinstance(leaf, Input) and leaf.name in units:
            return append_conversion(leaf, units[leaf.name].steps_to_si)
        return Literal(leaf.value) if isinstance(leaf, Quantity) else leaf

    return map_leaves(expand_lets(expression, problem), convert_leaf) if units else expression


def convert_output(expression: Expression, problem: Problem) -> Expression:
    """Return the expression for the value of the program `expression` in the unit of the target."""
    return append_conversion(expression, get_output_unit(problem).steps_from_si)
