"""Expands a `derived` production into the derivation that it abbreviates."""

from collections.abc import Callable
from itertools import count, islice
from typing import NamedTuple

from attrs import evolve, frozen

from gramgp.dsl.analysis.call_inlining import inline_calls
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.analysis.reachability import find_single_line_rules
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.templates import flatten_templates, replace_inputs_with_names
from gramgp.dsl.derivation.expression_parser import DerivationParser, expand_derivation
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.prelude import get_functions

MAX_EXPANSION_SIZE = 1000  # nodes; nested calls that copy an argument grow exponentially


@frozen
class Hole(Expression):
    """A `slot` with an `index`, by which its copies are recognized."""

    slot: Expression
    index: int


class Expansion(NamedTuple):
    """A `derivation` with open slots as leaves. `slot_indices` has the production's slot for each of them."""

    derivation: Derivation
    slot_indices: list[int]


def number_slots(expression: Expression) -> Expression:
    """Return `expression` with a hole for each slot, numbered from left to right."""
    indices = count()
    return ast.map_leaves(expression, lambda leaf: Hole(leaf, next(indices)) if ast.get_slots(leaf) else leaf)


def list_holes(expression: Expression) -> list[Hole]:
    return [node for node in ast.walk(expression) if isinstance(node, Hole)]


def restore_slots(expression: Expression) -> Expression:
    """Return `expression` with each hole replaced by its slot."""
    return ast.map_leaves(expression, lambda leaf: leaf.slot if isinstance(leaf, Hole) else leaf)


class ProductionExpander:
    """Derives bodies by the productions of `problem` that are not `derived` and have a positive weight."""

    def __init__(self, problem: Problem) -> None:
        rules = tuple(
            evolve(
                rule, productions=tuple(evolve(p, weight=0) if p.is_derived else p for p in rule.productions)
            )
            for rule in problem.rules
        )
        self._problem, self._single_line = problem, find_single_line_rules(problem) if problem.is_text else ()
        self._parser = DerivationParser(evolve(problem, rules=rules), uses_zero_weights=False)
        called = _find_production_calls(problem, is_derived=False)
        self._inlined = {name: item for name, item in get_functions(problem).items() if name not in called}

    def expand_body(self, body: Expression, rule: str) -> Expansion | None:
        """Return the derivation of `body` from `rule`, or None. Functions that only it calls are inlined."""
        inlined = inline_calls(number_slots(expand_lets(body, self._problem)), self._inlined)
        if next(islice(ast.walk(inlined), MAX_EXPANSION_SIZE, None), None):
            return None
        if (derivation := self._parser.parse(expression := restore_slots(inlined), rule)) is None:
            return None
        if self._problem.is_text:  # the parser does not compare the indents of open slots
            generated = expand_derivation(derivation, self._problem)
            texts = map(replace_inputs_with_names, (generated, expression))
            if len({flatten_templates(text, self._single_line) for text in texts}) > 1:
                return None
        return Expansion(derivation, [hole.index for hole in list_holes(inlined)])


def create_derived_test(problem: Problem) -> Callable[[Expression], bool]:
    """Return a test of whether a learnt production of `problem` must be `derived`.

    It must if it calls a function that only `derived` productions call, or those would lose their expansions.
    """
    functions = _find_production_calls(problem, True) - _find_production_calls(problem, False)
    return lambda body: not functions.isdisjoint(_find_calls(body, problem))


def _find_production_calls(problem: Problem, is_derived: bool) -> set[str]:
    """Return the functions that the productions with a positive weight and the flag `is_derived` call."""
    productions = [*rule.productions for rule in problem.rules]
    return {*_find_calls(p.body, problem) for p in productions if p.weight and p.is_derived == is_derived}


def _find_calls(expression: Expression, problem: Problem) -> set[str]:
    return {
        node.function for node in ast.walk(expand_lets(expression, problem)) if isinstance(node, ast.Call)
    }


def has_derived_productions(problem: Problem) -> bool:
    return any(production.is_derived for rule in problem.rules for production in rule.productions)


def remove_underivable_productions(problem: Problem, collector: DiagnosticCollector) -> Problem:
    """Return `problem` without the `derived` productions that would add to its language, and warn of each."""
    if collector.error_count or not has_derived_productions(problem):
        return problem
    expander, rules = ProductionExpander(problem), []
    for rule in problem.rules:
        productions = []
        for production in rule.productions:
            if not production.is_derived or expander.expand_body(production.body, rule.name):
                productions.append(production)
            else:
                message = f"this alternative is ignored, because `{rule.name}` does not derive it otherwise"
                collector.warn(
                    production.body.span, message, "remove it, or move it to a rule without `derived`"
                )
        rules.append(evolve(rule, productions=tuple(productions)))
    return evolve(problem, rules=tuple(rules))
