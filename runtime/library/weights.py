"""Sets the weights of a grammar and of its new pieces by smoothed counts."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from attrs import evolve

from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast.expressions import Expression, NonterminalRef
from gramgp.dsl.ast.problem import Problem, Production, Rule
from gramgp.runtime.library.corpus import PRIOR_COUNT, Corpus
from gramgp.runtime.library.text_lists import LIST_END, ListCell
from gramgp.support.rounding import round_to_digits

MIN_PRIOR_SHARE = 0.5  # of each rule's weight stays as it was, for problems unlike the corpus
USES_PER_NAT = 2.0  # a piece is harder to find by search than its uses suggest, so its gain counts too
ABSORBED_USE_WEIGHT = 0.25  # of a use that a later piece has absorbed


def reweight_rules(problem: Problem, corpus: Corpus, gains: Sequence[float]) -> Problem:
    """Return `problem` with the productions and the weights of `corpus`, whose last labels saved `gains`."""
    counts = corpus.counts + ABSORBED_USE_WEIGHT * (corpus.initial_counts - corpus.counts)
    if gains:
        counts[-len(gains) :] += USES_PER_NAT * sum(gains) * np.sqrt(gains) / np.sqrt(gains).sum()
    list_counts, cell_counts = Counter[Expression](), Counter[Expression]()
    for label, count in zip(corpus.labels, corpus.initial_counts.tolist(), strict=True):
        list_counts[label.symbol] += count * (label.tree == LIST_END)
        cell_counts[label.symbol] += count * (isinstance(label.tree, ListCell) and label.prior > 0)
    uses: dict[Expression, dict[Expression, float]] = defaultdict(lambda: defaultdict(float))
    for label, count in zip(corpus.labels, counts.tolist(), strict=True):
        closed_count = 0.0
        if label.closed_body:
            closed_count = count * list_counts[label.symbol] / cell_counts[label.symbol]
            uses[label.symbol][label.closed_body] += closed_count
        for body in label.bodies:
            uses[label.symbol][body] += (count - closed_count) / len(label.bodies)
    rules = (_reweight_rule(rule, uses[NonterminalRef(rule.name)], problem) for rule in problem.rules)
    return evolve(problem, rules=tuple(rules))


def _reweight_rule(rule: Rule, uses: Mapping[Expression, float], problem: Problem) -> Rule:
    """Return `rule` with a derived production for each new body of `uses`, and the same total weight."""
    productions, counts = list(rule.productions), [0.0] * len(rule.productions)
    indices = {expand_lets(item.body, problem): i for i, item in enumerate(productions) if item.weight}
    for body, count in uses.items():
        if count:
            index = indices.setdefault(expand_lets(body, problem), len(productions))
            if index == len(productions):
                productions.append(Production(body, 0.0, is_derived=True))
                counts.append(0.0)
            counts[index] += count
    if not (total_count := sum(counts)):
        return rule
    prior_share = max(PRIOR_COUNT / (PRIOR_COUNT + total_count), MIN_PRIOR_SHARE)
    scale = (1 - prior_share) * sum(production.weight for production in productions) / total_count
    reweighted = (
        evolve(production, weight=round_to_digits(prior_share * production.weight + scale * count, 2))
        for production, count in zip(productions, counts, strict=True)
    )
    return evolve(rule, productions=tuple(reweighted))
