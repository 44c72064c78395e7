"""Finds the `param`s of grammars and programs, and replaces their values."""

from collections.abc import Iterable

from gramgp.dsl.analysis.missing_values import TOTAL_TESTS
from gramgp.dsl.analysis.reachability import walk_grammar
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, Param, ParamValue
from gramgp.dsl.ast.problem import Problem

_MASKING_OPERATORS = TOTAL_TESTS | {"if", "and", "or", "fill", "power"}  # may hide a missing operand


def list_params(problem: Problem) -> list[Param]:
    """Return the `param`s that a program of `problem` can mention, in declaration order."""
    nodes = walk_grammar(problem) if problem.constants else ()
    used = {node.name: node for node in nodes if isinstance(node, Param)}
    return [used[constant.name] for constant in problem.constants if constant.name in used]


def list_group_columns(problem: Problem) -> list[str]:
    """Return the distinct `per` columns of the `param`s that a program of `problem` can mention."""
    return list(dict.fromkeys(param.group for param in list_params(problem) if param.group is not None))


def list_param_values(expression: Expression) -> list[ParamValue]:
    """Return the distinct `param`s of the program `expression`, in the order of their first mention."""
    return list(dict.fromkeys(node for node in ast.walk(expression) if isinstance(node, ParamValue)))


def replace_param_values(expression: Expression, values: Iterable[ParamValue]) -> Expression:
    """Return `expression` in which each `param` that has the name of one of `values` is that one."""
    by_name = {value.name: value for value in values}
    return ast.map_leaves(
        expression,
        lambda leaf: by_name.get(leaf.name, leaf) if isinstance(leaf, Param | ParamValue) else leaf,
    )


def remove_param_values(expression: Expression) -> Expression:
    """Return `expression` as its printed text parses, in which a `param` has no value."""
    return ast.map_leaves(expression, lambda leaf: leaf.param if isinstance(leaf, ParamValue) else leaf)


def inline_params(expression: Expression) -> Expression:
    """Return the program `expression`, which has no `per` param, with each `param` as a number."""
    return ast.map_leaves(expression, lambda x: Literal(x.value) if isinstance(x, ParamValue) else x)


def guard_unknown_levels(expression: Expression) -> Expression:
    """Return the numeric program `expression`, changed so that it is missing on a row of an unknown level.

    A `param` is missing on such a row, so arithmetic needs no change, but `x < b` and `1 ** b` do.
    """

    def find_propagated(node: Expression, arguments: tuple[set[str | None], ...]) -> set[str | None]:
        """Return the group columns whose unknown levels always make `node` missing."""
        match node:
            case ParamValue(param):
                return {param.group}
            case OperatorCall("power", (_, Literal(exponent))) if exponent:
                return arguments[0]
            case OperatorCall(operator) if operator not in _MASKING_OPERATORS:
                return set[str | None]().union(*arguments)
        return set()

    by_group = {value.param.group: value for value in list_param_values(expression) if value.levels}
    propagated = ast.fold(expression, find_propagated) if by_group else set()
    for group, value in by_group.items():
        if group not in propagated:
            expression = OperatorCall("if", (OperatorCall("missing", (value,)), value, expression))
    return expression
