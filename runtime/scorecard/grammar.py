"""Reads from a grammar whether it is that of a scorecard, and which points it allows each test."""

import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from attrs import evolve

from gramgp.dsl.analysis.reachability import collect_leaves
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Const, Expression, Input, Integer, Literal, OperatorCall, get_slots
from gramgp.dsl.ast.problem import Problem, Production, Rule
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.dsl.types import Type
from gramgp.runtime.boosting.features import list_fixed_expressions

_TEST_RULE = "scorecard test"  # no file can declare a rule of this name
_PROBE_FRACTION = 0.41421356  # of a range; it gives a threshold that no fixed test has

Signs = tuple[bool, bool]  # whether a test may have negative points, and whether positive ones


class ScorecardGrammar:
    """The tests and points of a problem whose start productions are `if(TEST, integer(low, high), 0)`."""

    def __init__(self, problem: Problem) -> None:
        forms = list_point_forms(problem)
        self.problem = _prepend_test_rule(problem, [test for test, _ in forms])
        self._parsers = [
            (DerivationParser(_prepend_test_rule(problem, [test]), uses_zero_weights=False), points)
            for test, points in forms
        ]

    def find_point_ranges(self, test: Expression) -> list[Integer]:
        """Return the range of points of each start production that derives `test`."""
        return [points for parser, points in self._parsers if parser.parse(test)]

    def find_signs(self, test: Expression) -> Signs:
        """Return the signs that the points of `test` may have."""
        ranges = self.find_point_ranges(test)
        return any(points.low < 0 for points in ranges), any(points.high > 0 for points in ranges)

    def list_operands(self) -> list[Expression]:
        """Return the inputs, and the fixed expressions, that a test may compare with a free threshold."""
        inputs = (Input(item.name) for item in self.problem.inputs if item.type.is_assignable_to(Type.REAL))
        operands: list[Expression] = [*inputs, *list_fixed_expressions(self.problem, Type.REAL)]
        for test in self._list_test_forms():
            match test:
                case OperatorCall("at_most" | "greater", (operand, Const())) if not get_slots(operand):
                    operands.append(operand)
        return [
            operand
            for operand in dict.fromkeys(operands)
            if any(any(lower + upper) for _, _, lower, upper in self.iter_threshold_ranges(operand))
        ]

    def iter_threshold_ranges(self, operand: Expression) -> Iterator[tuple[float, float, Signs, Signs]]:
        """Yield each range between bounds of constants, with its signs of `operand <=` and `operand >`."""
        for low, high in pairwise(self._constant_bounds):
            probe = Literal(low * _PROBE_FRACTION + high * (1 - _PROBE_FRACTION))
            lower, upper = (OperatorCall(operator, (operand, probe)) for operator in ("at_most", "greater"))
            yield low, high, self.find_signs(lower), self.find_signs(upper)

    def list_unsearched_forms(self) -> list[Expression]:
        """Return the Boolean productions that have a random part, and that give no candidates."""
        return [form for form in self._list_test_forms() if not _is_searched(form)]

    def _list_test_forms(self) -> list[Expression]:
        productions = (*rule.productions for rule in self.problem.rules if rule.type is Type.BOOL)
        return list(dict.fromkeys(production.body for production in productions if production.weight))

    @cached_property
    def _constant_bounds(self) -> list[float]:
        limit = sys.float_info.max
        bounds = (*(leaf.low, leaf.high) for leaf in collect_leaves(self.problem) if isinstance(leaf, Const))
        return sorted({-limit, limit, *(bound for bound in bounds if abs(bound) < limit)})


def _is_searched(form: Expression) -> bool:
    """Return whether the Boolean production `form` is of a kind from which candidates are listed."""
    match form:
        case ast.Split() | ast.NonterminalRef():
            return True
        case OperatorCall("at_most" | "greater", (ast.AnyColumn() | ast.NonterminalRef(), Const())):
            return True
        case OperatorCall("at_most" | "greater", (operand, Const())):
            return not get_slots(operand)
        case OperatorCall("equal", (ast.AnyColumn(), Literal(bool() | str()))):
            return True
        case OperatorCall("or", (ast.Split() | OperatorCall("or", (_, ast.Split())) as left, ast.Split())):
            return _is_searched(left)
    return not get_slots(form)


def _prepend_test_rule(problem: Problem, tests: list[Expression]) -> Problem:
    """Return `problem` with a new start rule, whose productions are `tests`."""
    return evolve(problem, rules=(Rule(_TEST_RULE, Type.BOOL, tuple(map(Production, tests))), *problem.rules))


def list_point_forms(problem: Problem) -> list[tuple[Expression, Integer]]:
    """Return the test and the points of each start production, or nothing if one has another form."""
    forms = []
    for production in problem.rules[0].productions:
        match production.body:
            case OperatorCall("if", (test, Integer() as points, Literal(0))):
                forms += [(test, points)] * (production.weight > 0)
            case _:
                return []
    return forms
