"""Writes the subtrees that `bias = semantic` learnt into a grammar, each as a `let` with a weight."""

from collections.abc import Iterable, Iterator
from itertools import count

from attrs import evolve

from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast.expressions import Expression, LetRef, get_slots
from gramgp.dsl.ast.problem import Let, Problem, Production
from gramgp.dsl.derivation.derived_productions import create_derived_test
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.units.declared_units import has_units
from gramgp.runtime.learning.weight_changes import WeightChange, build_weight_change
from gramgp.support.rounding import round_to_digits
lazy from gramgp.dsl.units.program_dimensions import is_consistent_alternative

MAX_ENCAPSULATED = 8
ENCAPSULATED_SHARE = 0.25  # of a rule's weight, which its new productions add if no other rule has any


def iterate_let_names(problem: Problem) -> Iterator[str]:
    """Yield the names t1, t2 and so on that `problem` does not use."""
    target_name = problem.target and problem.target.name
    reserved = {
        *TypeEnvironment(problem).name_types,
        *problem.ignored,
        *problem.weighting_columns,
        target_name,
    }
    reserved |= {constant.name for constant in problem.constants}
    return (name for number in count(1) if (name := f"t{number}") not in reserved)


def encapsulate_subtrees(
    problem: Problem, subtrees: Iterable[tuple[int, Expression, float]]
) -> tuple[Problem, list[WeightChange]]:
    """Return `problem` with a `let` and a production for each of the heaviest `subtrees`, and those changes.

    A subtree is a symbol, an expression that derives from it, and a weight. It is skipped if the symbol is a
    random terminal or already has that expression as a production, or if its dimensions are inconsistent.
    One with a `const()` gets no `let`.
    """
    known = {
        (i, expand_lets(p.body, problem)) for i, rule in enumerate(problem.rules) for p in rule.productions
    }
    checks_units, must_be_derived = has_units(problem), create_derived_test(problem)
    weights: dict[tuple[int, Expression], float] = {}
    for symbol, expression, weight in sorted(subtrees, key=lambda subtree: -subtree[2]):
        if symbol >= len(problem.rules) or (symbol, expression) in known or weight <= 0:
            continue
        if not checks_units or is_consistent_alternative(expression, problem.rules[symbol].name, problem):
            weights.setdefault((symbol, expression), weight)
    selected = list(weights.items())[:MAX_ENCAPSULATED]
    rules, lets, changes = list(problem.rules), list(problem.lets), []
    types, names, total = TypeEnvironment(problem), iterate_let_names(problem), sum(w for _, w in selected)
    for (symbol, expression), weight in selected:
        rule_weight = sum(production.weight for production in problem.rules[symbol].productions)
        body = expression
        if not get_slots(expression):
            lets.append(Let(next(names), types.infer_type(expression), expression))
            body = LetRef(lets[-1].name)
        new_weight = round_to_digits(ENCAPSULATED_SHARE * rule_weight * weight / total, 2)
        production = Production(body, new_weight, must_be_derived(expression))
        rules[symbol] = evolve(rules[symbol], productions=(*rules[symbol].productions, production))
        changes.append(build_weight_change(rules[symbol], expression, 0.0, production.weight))
    return evolve(problem, rules=tuple(rules), lets=tuple(lets), source=None), changes
