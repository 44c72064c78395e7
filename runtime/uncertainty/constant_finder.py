"""Decides which numbers of a printed formula are fitted constants.

Every `param` is one, and so is a number that a `const()` derives, even if it has snapped to `2 * pi`.
A grammar's own literal, an `integer()` and the threshold of a `split()` are not.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import count
from operator import is_
from statistics import median
from typing import NamedTuple

from attrs import evolve

from gramgp.compiler.operators.semantics import SEMANTICS
from gramgp.dsl.analysis.constant_expressions import evaluate_constant_node
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.analysis.reachability import collect_leaves
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.cached_fold import CachedFold
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, count_nodes, fold, walk
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.unit import format_dimension
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.units.declared_units import has_units
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.records import FittedConstant
lazy from gramgp.dsl.units.program_dimensions import infer_number_dimensions, list_numbers

PROBE_STEP = 1e-9  # relative; a number is free if the grammar also derives it with this change


class FoundConstant(NamedTuple):
    """A constant of a formula, with what its spelling and its grammar say about it."""

    constant: FittedConstant
    is_named: bool = False
    is_exact: bool = False  # whether it is spelled as an integer, a fraction or a multiple of `pi`
    is_at_bound: bool = False


class _Number(NamedTuple):
    """A literal, a `param`, or a product of integers and `pi`. `node_index` is in preorder."""

    node_index: int
    node: Expression
    value: float
    is_exponent: bool
    is_differentiable: bool


def replace_nodes(expression: Expression, replacements: Mapping[int, Expression]) -> Expression:
    """Return `expression` with those nodes replaced whose preorder indices are keys of `replacements`.

    Unchanged subtrees are shared with `expression`.
    """
    index = count_nodes(expression)

    def rebuild_node(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
        nonlocal index
        index -= 1  # `fold` visits the nodes in reverse preorder
        is_unchanged = all(map(is_, arguments, node.arguments, strict=True))
        return replacements.get(index, node if is_unchanged else ast.replace_arguments(node, arguments))

    return fold(expression, rebuild_node)


def assign_units(constants: Sequence[FittedConstant], program: Program) -> tuple[FittedConstant, ...]:
    """Return `constants` of `program`, with its SI unit for each unnamed one that has a dimension."""
    nodes = list(walk(program.expression))
    literals = {
        item.nodes[0]: Literal(item.value)
        for item in constants
        if not isinstance(nodes[item.nodes[0]], ast.ParamValue)
    }
    if not (literals and has_units(program.problem)):
        return tuple(constants)
    expression = replace_nodes(program.expression, literals)
    pairs = zip(
        list_numbers(expression), infer_number_dimensions(expression, program.problem) or (), strict=False
    )
    units = {id(number): format_dimension(dimension) for number, dimension in pairs if any(dimension)}
    return tuple(evolve(item, unit=units.get(id(literals.get(item.nodes[0])))) for item in constants)


class ConstantFinder:
    """Finds the constants in programs of `problem`."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._functions = problem, get_functions(problem)
        self._evaluate_constant = CachedFold(evaluate_constant_node)
        self._rules = {rule.name: rule for rule in problem.rules}
        self._get_slots = cache(self._list_slots)
        self._terminals = [leaf for leaf in collect_leaves(problem) if isinstance(leaf, ast.Const)]

    @cached_property
    def parser(self) -> DerivationParser:
        return DerivationParser(self._problem)

    @cached_property
    def is_recursive(self) -> bool:
        """Whether a rule derives itself, so that the search chooses where a formula has constants."""
        graph = {
            rule.name: [*ast.get_nonterminals(production.body) for production in rule.productions]
            for rule in self._problem.rules
        }
        try:
            TopologicalSorter(graph).prepare()
        except CycleError:
            return True
        return False

    def find_constants(self, expression: Expression) -> list[FoundConstant]:
        """Return the constants of the program `expression` in the order of their first mention."""
        if not self._terminals:
            return []
        numbers = list(self._iterate_numbers(expression, 0, is_exponent=False, is_differentiable=True))
        found = [*self._find_unnamed(expression, numbers), *_find_named(numbers)]
        return self.number_constants(sorted(found, key=lambda item: item.constant.nodes))

    def number_constants(self, found: Iterable[FoundConstant]) -> list[FoundConstant]:
        """Return `found` with the names `c1`, `c2`, ... for the unnamed ones. A `param`'s name is skipped."""
        reserved = {constant.name for constant in self._problem.constants}
        names = (name for number in count(1) if (name := f"c{number}") not in reserved)
        return [
            item if item.is_named else item._replace(constant=evolve(item.constant, name=next(names)))
            for item in found
        ]

    def _find_unnamed(self, expression: Expression, numbers: list[_Number]) -> Iterator[FoundConstant]:
        """Yield those of the `numbers` of `expression` that a `const()` derives.

        Under a recursive grammar, ±1 and whole exponents belong to the form of the formula.
        """
        numbers = [number for number in numbers if not isinstance(number.node, ast.ParamValue)]
        if not numbers or (derivation := self.parser.parse(expression)) is None:
            return
        magnitudes = set(map(abs, self._iterate_constant_values(derivation)))
        candidates = [number for number in numbers if self._may_be_constant(number, magnitudes)]
        # Usually all numbers are free, which one probe shows. A number inside another is replaced with it.
        are_all_free, end = all(self._probe_numbers(expression, candidates)), 0
        for number in candidates:
            if number.node_index < end:  # the preorder index after the last constant
                continue
            if any(moves := [True] if are_all_free else self._probe_numbers(expression, [number])):
                constant = FittedConstant("", (number.node_index,), number.value, number.is_differentiable)
                yield FoundConstant(
                    constant, is_exact=not _is_decimal(number.node), is_at_bound=not all(moves)
                )
                end = number.node_index + count_nodes(number.node)

    def _may_be_constant(self, number: _Number, magnitudes: set[float]) -> bool:
        """Return false for a structural `number`, and for a literal that is not among the `magnitudes`."""
        _, node, value, is_exponent, _ = number
        if isinstance(node, Literal) and abs(value) not in magnitudes:
            return False
        is_structural = not _is_decimal(node) and (abs(value) == 1 or (is_exponent and value.is_integer()))
        return not (is_structural and self.is_recursive)

    def _probe_numbers(self, expression: Expression, numbers: list[_Number]) -> list[bool]:
        """Return whether `expression` derives with `numbers` raised and, under bounds, with them lowered."""
        is_bounded = any(math.isfinite(item.low) or math.isfinite(item.high) for item in self._terminals)
        changes = (
            {item.node_index: Literal(item.value + step * (abs(item.value) or 1)) for item in numbers}
            for step in ((PROBE_STEP, -PROBE_STEP) if is_bounded else (PROBE_STEP,))
        )
        return [self.parser.parse(replace_nodes(expression, change)) is not None for change in changes]

    def _list_slots(self, rule: str, production: int) -> tuple[Expression, ...]:
        return ast.get_slots(expand_lets(self._rules[rule].productions[production].body, self._problem))

    def _iterate_constant_values(self, derivation: Derivation) -> Iterator[float]:
        """Yield the value of each `const()` in `derivation`."""
        slots = self._get_slots(derivation.rule, derivation.production)
        for slot, child in zip(slots, derivation.children, strict=True):
            if isinstance(child, Derivation):
                yield from self._iterate_constant_values(child)
            elif isinstance(slot, ast.Const) and isinstance(child, Literal):
                yield float(child.value)

    def _iterate_numbers(
        self, node: Expression, index: int, is_exponent: bool, is_differentiable: bool
    ) -> Iterator[_Number]:
        """Yield the numbers in `node`, whose preorder index is `index`, in preorder."""
        arguments = ast.get_arguments(node)
        if isinstance(node, ast.ParamValue):
            yield _Number(index, node, node.value, is_exponent, is_differentiable)
        elif (value := self._evaluate_constant(node)) is not None and not (
            arguments and any(map(_is_decimal, walk(node)))
        ):
            yield _Number(index, node, value, is_exponent, is_differentiable)
        index += 1
        for position, argument in enumerate(arguments):
            is_power = isinstance(node, OperatorCall) and node.operator == "power"
            has_derivative = is_differentiable and self._has_derivative(node, position)
            yield from self._iterate_numbers(argument, index, is_power and position == 1, has_derivative)
            index += count_nodes(argument)

    def _has_derivative(self, call: Expression, position: int) -> bool:
        """Return whether `call` is differentiable in its argument at `position`."""
        if isinstance(call, OperatorCall):
            return any(SEMANTICS[call.operator].adjoints[position : position + 1])
        if not isinstance(call, ast.Call):
            return False
        function = self._functions[call.function]
        parameter, pending = ast.Parameter(function.parameters[position].name), [function.body]
        while pending:
            if (node := pending.pop()) == parameter or isinstance(node, ast.PythonRef):
                return True
            arguments = enumerate(ast.get_arguments(node))
            pending += [argument for index, argument in arguments if self._has_derivative(node, index)]
        return False


def _find_named(numbers: list[_Number]) -> Iterator[FoundConstant]:
    """Yield each `param` among `numbers`, with all its mentions."""
    mentions: dict[ast.ParamValue, list[_Number]] = {}
    for number in numbers:
        if isinstance(number.node, ast.ParamValue):
            mentions.setdefault(number.node, []).append(number)
    for leaf, group in mentions.items():
        values = leaf.level_values or (leaf.value,)
        constant = FittedConstant(
            leaf.name,
            tuple(number.node_index for number in group),
            median(map(abs, values)) if leaf.levels else leaf.value,
            is_differentiable=any(number.is_differentiable for number in group),
            per=leaf.param.group if leaf.levels else None,
        )
        is_at_bound = leaf.param.low in values or leaf.param.high in values
        yield FoundConstant(constant, is_named=True, is_at_bound=is_at_bound)


def _is_decimal(node: Expression) -> bool:
    return isinstance(node, Literal) and isinstance(node.value, float) and not isinstance(node, ast.Pi)
