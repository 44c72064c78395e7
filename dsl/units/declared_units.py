"""Finds the units that a problem declares."""

from gramgp.dsl.analysis.reachability import walk_grammar
from gramgp.dsl.ast.expressions import Const, Quantity
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.unit import Unit


def list_constant_units(problem: Problem) -> list[Unit]:
    """Return the distinct units of the numbers, `const`s and `param`s that programs can hold."""
    leaves = (node for node in walk_grammar(problem) if isinstance(node, (Const, Quantity)))
    return list(dict.fromkeys(item.unit for item in (*leaves, *problem.constants) if item.unit))


def has_units(problem: Problem) -> bool:
    """Return whether `problem` declares a unit, so that its programs must be dimensionally consistent."""
    columns = filter(None, (*problem.inputs, problem.target))
    return any(column.unit for column in columns) or bool(list_constant_units(problem))
