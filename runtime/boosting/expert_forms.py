"""Finds which experts of a grammar have a form that is fitted directly, and which must be evolved."""

from functools import cached_property, partial
from itertools import takewhile

from attrs import evolve

from gramgp.dsl.analysis.reachability import find_reachable_rules
from gramgp.dsl.ast.expressions import Expression, Literal, NonterminalRef, OperatorCall, get_nonterminals
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.runtime.boosting.features import EXTREME_VALUES
from gramgp.runtime.boosting.forest import MAX_LEAVES
from gramgp.runtime.boosting.ridges import build_ridge

_LOW, _HIGH = map(Literal, EXTREME_VALUES)
_PROBE_DEPTHS, _TEST_DEPTH = (1, 2, 3, 4, 6, 8, 16), 3


class ExpertForms:
    """Tests by derivation whether a grammar has trees, and ridge experts, with any constants."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._parser = problem, DerivationParser(problem, uses_zero_weights=False)
        self.max_leaves = 0  # of a tree of any shape; 0 until a test is allowed
        self._start_productions: set[int] = set()  # through which the allowed forms derive

    def allows_test(self, test: Expression) -> bool:
        """Return whether the grammar has trees whose conditions are `test`.

        The first allowed test sets `max_leaves`, and each later one must allow trees as large.
        """
        if self.max_leaves:
            return self._derives_tree(test, min(self.max_leaves - 1, _TEST_DEPTH))
        depths = list(takewhile(partial(self._derives_tree, test), _PROBE_DEPTHS))
        if depths:  # a grammar of the deepest probe is recursive
            self.max_leaves = MAX_LEAVES if depths[-1] == _PROBE_DEPTHS[-1] else depths[-1] + 1
        return bool(depths)

    def _derives_tree(self, test: Expression, depth: int) -> bool:
        """Return whether the complete tree of `depth` derives. Its equal subtrees are matched once."""
        tree: Expression = OperatorCall("if", (test, _LOW, _HIGH))
        for _ in range(depth - 1):
            tree = OperatorCall("if", (test, tree, tree))
        return self._derives(tree) and (depth == 1 or self._derives(OperatorCall("if", (test, _HIGH, _LOW))))

    def allows_term(self, term: Expression) -> bool:
        """Return whether the grammar has the ridge experts whose terms are `term`."""
        return self._derives(build_ridge(EXTREME_VALUES[0], zip(2 * EXTREME_VALUES, 4 * [term], strict=True)))

    def _derives(self, expression: Expression) -> bool:
        if derivation := self._parser.parse(expression):
            self._start_productions.add(derivation.production)
        return derivation is not None

    @cached_property
    def evolved_problem(self) -> Problem | None:
        """The problem without the forms that were allowed so far, or None if it has no other experts.

        A form is removed only if it has a rule of its own, which the start rule names as an alternative.
        """
        start, *others = self._problem.rules
        productions = [
            production
            for index, production in enumerate(start.productions)
            if index not in self._start_productions or not isinstance(production.body, NonterminalRef)
        ]
        if not any(production.weight for production in productions):
            return None
        rules = [evolve(start, productions=tuple(productions)), *others]
        successors = {
            rule.name: [*get_nonterminals(production.body) for production in rule.productions]
            for rule in rules
        }
        reachable = find_reachable_rules(successors, start.name)
        problem = evolve(self._problem, rules=tuple(rule for rule in rules if rule.name in reachable))
        return evolve(problem, starts=tuple(filter(DerivationParser(problem).parse, problem.starts)))
