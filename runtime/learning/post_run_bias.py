"""`bias = hindsight`: adjusts a grammar to the results of a run, for the next run on a related problem."""

from collections.abc import Mapping, Sequence

import numpy as np
from attrs import evolve

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree
from gramgp.dsl.analysis.params import remove_param_values
from gramgp.dsl.ast.expressions import Expression, fold
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.syntax.ast_builder import MAX_NESTING
from gramgp.runtime.learning.weight_changes import WeightChange, build_weight_change
from gramgp.support.rounding import round_to_digits

MAX_LEARNING_RATE = 0.5  # the fraction of a rule's weight that may move, so unused productions keep some
PRIOR_COUNT = 5  # the number of uses of a rule at which the learning rate is half its maximum


def update_weights_from_results(
    grammar: CompiledGrammar, examples: Sequence[Tree], best: Expression, overrides: Mapping[str, object]
) -> tuple[Problem, list[WeightChange]]:
    """Return the problem with weights moved towards the production frequencies of `examples`.

    `best` becomes a `start`, and the size limits in `overrides` are kept so that it fits. The second result
    lists the weights that rose, the greatest increase first.
    """
    problem, nodes = grammar.problem, np.concatenate([tree.nodes for tree in examples])
    use_counts = iter(np.bincount(nodes % LEVEL_UNIT, minlength=len(grammar.bodies)).tolist())
    rules, gains = [], []
    for rule in problem.rules:
        counts = [next(use_counts) * (production.weight > 0) for production in rule.productions]
        total_weight, productions = sum(production.weight for production in rule.productions), []
        rate = MAX_LEARNING_RATE / (sum(counts) + PRIOR_COUNT)
        for production, count in zip(rule.productions, counts, strict=True):
            change = rate * (total_weight * count - production.weight * sum(counts))
            weight = round_to_digits(production.weight + change, 2) if change else production.weight
            productions.append(evolve(production, weight=weight))
            if weight > production.weight:
                gains.append(build_weight_change(rule, production.body, production.weight, weight))
        rules.append(evolve(rule, productions=tuple(productions)))
    programs = [*problem.starts, *([best] if _is_loadable_start(best, problem) else [])]
    starts = tuple(dict.fromkeys(map(remove_param_values, programs)))
    limits = {name: overrides[name] for name in ("max_depth", "max_size") if name in overrides}
    problem = evolve(problem, rules=tuple(rules), starts=starts, settings={**problem.settings, **limits})
    return evolve(problem, source=None), sorted(gains, key=lambda gain: gain.before - gain.after)


def _is_loadable_start(expression: Expression, problem: Problem) -> bool:
    """Return whether the front end accepts `expression` as a `start` of `problem`.

    It rejects nesting above `MAX_NESTING`, and cannot derive text that has a computed placeholder.
    """
    nesting = fold(expression, lambda _, depths: 1 + max(depths, default=0))
    return nesting < MAX_NESTING and (not problem.is_text or find_derivation(expression, problem) is not None)
