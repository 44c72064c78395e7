"""Replaces the calls of functions by their bodies."""

from collections.abc import Mapping

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.ast.problem import Function


def inline_calls(expression: Expression, functions: Mapping[str, Function]) -> Expression:
    """Return `expression` without calls of `functions`, except those that are defined in Python."""

    def inline(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
        function = functions.get(node.function) if isinstance(node, ast.Call) else None
        if function is None or isinstance(function.body, ast.PythonRef):
            return ast.replace_arguments(node, arguments)
        parameters: list[Expression] = [ast.Parameter(variable.name) for variable in function.parameters]
        values = dict(zip(parameters, arguments, strict=True))
        return ast.map_leaves(inline_calls(function.body, functions), lambda leaf: values.get(leaf, leaf))

    return ast.fold(expression, inline) if functions else expression
