"""A data-flow analysis that finds the inputs whose missing values can make a numeric value missing."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from gramgp.dsl.analysis.let_expansion import sort_lets
from gramgp.dsl.analysis.reachability import find_reachable_rules
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem, find_matching_inputs
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.types import Type

# The operators that give a Boolean even if an operand is missing.
TOTAL_TESTS = frozenset({"equal", "unequal", "less", "at_most", "greater", "at_least", "missing"})
_NON_ARITHMETIC = frozenset({"if", "and", "or", "not"})  # these propagate a missing value


class _Flow(NamedTuple):
    """The inputs or parameters whose missing values reach an expression's result, and its arithmetic."""

    to_result: frozenset[str] = frozenset()
    to_arithmetic: frozenset[str] = frozenset()


def find_unguarded_inputs(problem: Problem, columns_with_missing: Collection[str]) -> set[str]:
    """Return the `columns_with_missing` that can reach arithmetic or a numeric result, bypassing `fill`."""
    if not columns_with_missing:
        return set()
    functions = get_functions(problem)
    flows = {name: _Flow(frozenset({name})) for name in columns_with_missing}
    flows |= {rule.name: _Flow() for rule in problem.rules}
    function_flows: dict[str, _Flow] = {}  # in terms of each function's parameters

    @cache
    def get_column_flow(column: ast.AnyColumn) -> _Flow:
        names = frozenset(variable.name for variable in find_matching_inputs(column, problem))
        return _Flow(names.intersection(columns_with_missing))

    def compute_flow(node: ast.Expression, arguments: tuple[_Flow, ...]) -> _Flow:
        """Return the flow of `node`, given the flows of its arguments."""
        if isinstance(node, ast.Input | ast.LetRef | ast.NonterminalRef):
            return flows.get(node.name, _Flow())
        if isinstance(node, ast.Parameter):
            return _Flow(frozenset({node.name}))
        if isinstance(node, ast.AnyColumn):
            return get_column_flow(node)
        to_result, to_arithmetic = _merge_flows(arguments)
        if isinstance(node, ast.Call):
            function = functions[node.function]
            if function.name not in function_flows:
                function_flows[function.name] = ast.fold(function.body, compute_flow)
            bindings = dict(zip((item.name for item in function.parameters), arguments, strict=True))
            returned, computed = (
                _merge_flows([bindings[name] for name in names]).to_result
                for names in function_flows[function.name]
            )
            return _Flow(returned, to_arithmetic | computed)
        if not isinstance(node, ast.OperatorCall) or node.operator in TOTAL_TESTS:
            return _Flow(to_arithmetic=to_arithmetic)
        if node.operator == "fill":
            return _Flow(arguments[1].to_result, to_arithmetic)
        is_arithmetic = node.operator not in _NON_ARITHMETIC
        return _Flow(to_result, to_arithmetic | to_result if is_arithmetic else to_arithmetic)

    for let in sort_lets(problem):
        flows[let.name] = ast.fold(let.body, compute_flow)
    start = problem.rules[0]
    bodies = {rule.name: [item.body for item in rule.productions if item.weight] for rule in problem.rules}
    successors = {name: [*ast.get_nonterminals(body) for body in bodies[name]] for name in bodies}
    predecessors = defaultdict(set)
    for name in successors:
        for successor in successors[name]:
            predecessors[successor].add(name)
    worklist = find_reachable_rules(successors, start.name)
    while worklist:
        name = worklist.pop()
        if (flow := _merge_flows([ast.fold(body, compute_flow) for body in bodies[name]])) != flows[name]:
            flows[name] = flow
            worklist |= predecessors[name]
    to_result, to_arithmetic = flows[start.name]
    return set(to_arithmetic | to_result if start.type.is_assignable_to(Type.REAL) else to_arithmetic)


def _merge_flows(flows: Collection[_Flow]) -> _Flow:
    """Return the field-wise union of `flows`."""
    return _Flow(*(frozenset().union(*sets) for sets in zip(*flows, strict=True)))
