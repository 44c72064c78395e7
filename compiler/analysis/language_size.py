"""Computes the mean size and the number of a grammar's programs, without sampling and without Numba."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from gramgp.dsl.analysis.minimum_costs import SizeCalculator, compute_minimum_depths
from gramgp.dsl.ast.expressions import AnyColumn, Expression, Integer, get_nonterminals, get_slots
from gramgp.dsl.ast.problem import Problem, Rule, find_matching_inputs
from gramgp.dsl.config.settings import Settings

MAX_PROGRAM_COUNT = 1e100  # counts saturate here, so that no product of two counts overflows
MAX_MULTIPLICATIONS = 6e8  # counting stops after this much work, to keep `gramgp check` fast
_CALL_COST = 20_000  # the overhead of one NumPy call, in multiplications

type Shape = tuple[int, tuple[str, ...]]  # the size of a production, and its non-terminals in sorted order


class ProgramCount(NamedTuple):
    """The number of a grammar's derivations. Unless `is_complete`, `total` is only a lower bound."""

    total: float
    is_complete: bool


def compute_mean_sizes(problem: Problem, settings: Settings) -> dict[str, int]:
    """Return the expected size of each rule's programs when productions are chosen by weight.

    Each rule may exceed its minimum depth by as much as the start rule may in an initial population.
    """
    depths, sizes = compute_minimum_depths(problem), SizeCalculator(problem)
    slack = max(min(settings.initial_depths[1], settings.max_depth) + 1 - depths[problem.rules[0].name], 0)
    symbols = {rule.name: symbol for symbol, rule in enumerate(problem.rules)}
    productions = [(symbols[rule.name], x) for rule in problem.rules for x in rule.productions if x.weight]
    heads = np.array([symbol for symbol, _ in productions])
    weights, body_sizes = np.array([(x.weight, sizes.compute_size(x.body)) for _, x in productions]).T
    edges = [(i, symbols[name]) for i, (_, x) in enumerate(productions) for name in get_nonterminals(x.body)]
    parents, children = np.array(edges, np.intp).reshape(-1, 2).T
    means = [np.full(len(symbols), np.nan)]  # [levels][symbol]; NaN if the rule needs more levels
    for _ in range(max(depths.values()) + slack):
        totals = body_sizes + np.bincount(parents, means[-1][children], len(productions))
        feasible_weights = np.where(np.isnan(totals), 0, weights)
        with np.errstate(invalid="ignore"):
            probabilities = feasible_weights / np.bincount(heads, feasible_weights)[heads]
        means.append(np.minimum(np.bincount(heads, probabilities * np.nan_to_num(totals)), settings.max_size))
    return {name: round(means[depths[name] + slack][symbol]) for name, symbol in symbols.items()}


def count_programs(problem: Problem, settings: Settings, limit: float = MAX_PROGRAM_COUNT) -> ProgramCount:
    """Count the derivations within `max_depth` and `max_size`, convolving counts by size level by level.

    Counting stops once the total reaches `limit`.
    """
    sizes, length, cost, total = SizeCalculator(problem), settings.max_size + 1, 0, 0.0
    shapes = {rule.name: _count_shapes(rule, problem, sizes) for rule in problem.rules}
    counts: dict[str, np.ndarray] = {}  # by rule: [size] -> the number of derivations of the levels so far
    for _ in range(settings.max_depth + 1):
        deeper: dict[str, np.ndarray] = {}
        for name, rule_shapes in shapes.items():
            rule_counts = np.zeros(length)
            for (size, children), multiplicity in rule_shapes.items():
                if size >= length or not all(child in counts for child in children):
                    continue
                product = np.array([min(multiplicity, MAX_PROGRAM_COUNT)], np.float64)
                for child in children:
                    cost += len(product) * len(counts[child]) + _CALL_COST
                    if cost > MAX_MULTIPLICATIONS and total:
                        return ProgramCount(total, False)
                    product = np.convolve(product, counts[child])[: length - size]
                    np.minimum(product, MAX_PROGRAM_COUNT, out=product)
                rule_counts[size : size + len(product)] += product
            if len(nonzero := rule_counts.nonzero()[0]):
                deeper[name] = rule_counts[: nonzero[-1] + 1]
        if counts.keys() == deeper.keys() and all(np.array_equal(counts[x], deeper[x]) for x in counts):
            break  # no deeper derivation fits `max_size`
        counts = deeper
        if (total := float(np.sum(counts.get(problem.rules[0].name, 0)))) >= limit:
            return ProgramCount(limit, False)
    return ProgramCount(total, True)


def _count_shapes(rule: Rule, problem: Problem, sizes: SizeCalculator) -> Counter[Shape]:
    """Return how many instances of the rule's distinct productions have each shape."""
    shapes: Counter[Shape] = Counter()
    for body in dict.fromkeys(production.body for production in rule.productions if production.weight):
        shape = sizes.compute_size(body), tuple(sorted(get_nonterminals(body)))
        shapes[shape] += math.prod(_count_values(slot, problem) for slot in get_slots(body))
    return shapes


def _count_values(slot: Expression, problem: Problem) -> int:
    """Return the number of values of an `integer()` or a `column()`. Any other slot counts as one."""
    if isinstance(slot, Integer):
        return slot.high - slot.low + 1
    return len(find_matching_inputs(slot, problem)) if isinstance(slot, AnyColumn) else 1
