"""Reports how learning changed the weights and probabilities of a grammar's productions."""

from collections import defaultdict

from attrs import frozen

from gramgp.dsl.ast.expressions import Expression, LetRef
from gramgp.dsl.ast.problem import Problem, Rule
from gramgp.dsl.printing.expression_printer import print_expression, print_name

MAX_REPORTED_CHANGES = 16


@frozen
class WeightChange:
    """The weight of the production `rule -> body` before and after learning; a new one starts at 0.

    `rule` and `body` are `.gpg` text. `run.json` stores the fields under these names.
    """

    rule: str
    body: str
    before: float
    after: float


def build_weight_change(rule: Rule, body: Expression, before: float, after: float) -> WeightChange:
    return WeightChange(print_name(rule.name), print_expression(body), before, after)


def list_probability_changes(original: Problem, learnt: Problem) -> list[WeightChange]:
    """Return the largest changes in the productions' weights, each normalized by its rule's total weight.

    They are ordered by rule, and within a rule the greatest increase is first. A `let` that learning added
    is shown as its body.
    """
    new_lets: dict[Expression, Expression] = {
        LetRef(let.name): let.body for let in learnt.lets if let not in original.lets
    }
    changes = []
    for index, (rule, learnt_rule) in enumerate(zip(original.rules, learnt.rules, strict=True)):
        before, after = _compute_probabilities(rule), _compute_probabilities(learnt_rule)
        for body in before | after:
            if abs(before[body] - after[body]) > 1e-9:
                change = build_weight_change(rule, new_lets.get(body, body), before[body], after[body])
                changes.append((index, before[body] - after[body], change))
    largest = sorted(changes, key=lambda entry: -abs(entry[1]))[:MAX_REPORTED_CHANGES]
    return [change for *_, change in sorted(largest, key=lambda entry: entry[:2])]


def _compute_probabilities(rule: Rule) -> defaultdict[Expression, float]:
    """Return the probability that `rule` expands to each body, which is 0 for any other expression."""
    probabilities = defaultdict[Expression, float](float)
    total = sum(production.weight for production in rule.productions) or 1.0
    for production in rule.productions:
        probabilities[production.body] += production.weight / total
    return probabilities
