"""Computes the size of expressions, and the minimum depth and size of the derivations of each rule."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from gramgp.dsl.analysis.let_expansion import sort_lets
from gramgp.dsl.ast.expressions import Expression, LetRef, NonterminalRef, Split, get_nonterminals, walk
from gramgp.dsl.ast.problem import Problem


class SizeCalculator:
    """Counts the operators and leaves of a problem's expressions, as they print.

    A call counts 1, a `let` its expanded size, `split()` 3 (a comparison) and a nonterminal 0.
    """

    def __init__(self, problem: Problem) -> None:
        self._let_sizes: dict[str, int] = {}
        for let in sort_lets(problem):
            self._let_sizes[let.name] = self.compute_size(let.body)

    def compute_size(self, expression: Expression) -> int:
        return sum(map(self._get_node_size, walk(expression)))

    def add_node_size(self, node: Expression, argument_sizes: tuple[int, ...]) -> int:
        """Return the size of `node`, given those of its arguments."""
        return self._get_node_size(node) + sum(argument_sizes)

    def _get_node_size(self, node: Expression) -> int:
        if isinstance(node, LetRef):
            return self._let_sizes[node.name]
        return 0 if isinstance(node, NonterminalRef) else 3 if isinstance(node, Split) else 1


def compute_expression_size(expression: Expression, problem: Problem) -> int:
    """Return the number of operators and leaves in `expression`, with the `let`s of `problem` expanded."""
    return SizeCalculator(problem).compute_size(expression)


def compute_minimum_depths(problem: Problem) -> dict[str, int]:
    """Return, by rule name, the number of nonterminals on the longest path of its shallowest derivation.

    The count includes the rule itself. A rule that derives no finite program is omitted.
    """
    levels = _iterate_rule_sizes(problem, lambda body: 0)  # with zero sizes, each rule is yielded once
    return {name: depth for depth, sizes in enumerate(levels, start=1) for name in sizes}


def compute_minimum_sizes(problem: Problem) -> dict[str, int]:
    """Return, by rule name, the size of its smallest program. A rule with no finite program is omitted."""
    return {**sizes for sizes in _iterate_rule_sizes(problem, SizeCalculator(problem).compute_size)}


def iterate_min_sizes[Symbol](
    productions: Sequence[tuple[Symbol, int, Sequence[Symbol]]], terminal_sizes: Mapping[Symbol, int]
) -> Iterator[dict[Symbol, int]]:
    """Yield, for depth 1, 2, ..., the new minimum derivation size of each symbol that improves at that depth.

    A production is (symbol, size without its children, child symbols). `terminal_sizes` holds the symbols
    that add no depth. Only productions with an improved child are revisited, so a chain takes linear time.
    """
    dependents = defaultdict(list)
    for production in productions:
        for child in set(production[2]):
            dependents[child].append(production)
    sizes = dict(terminal_sizes)
    while True:
        improved: dict[Symbol, int] = {}
        for symbol, size, children in productions:
            if all(child in sizes for child in children):
                size += sum(sizes[child] for child in children)
                if size < improved.get(symbol, sizes.get(symbol, math.inf)):
                    improved[symbol] = size
        if not improved:
            return
        yield improved
        sizes |= improved
        productions = [*dependents[symbol] for symbol in improved]


def _iterate_rule_sizes(problem: Problem, get_size: Callable[[Expression], int]) -> Iterator[dict[str, int]]:
    """Run `iterate_min_sizes` with sizes from `get_size`, without productions of weight 0 or derived ones."""
    productions = [
        (rule.name, get_size(production.body), get_nonterminals(production.body))
        for rule in problem.rules
        for production in rule.productions
        if production.weight > 0 and not production.is_derived
    ]
    return iterate_min_sizes(productions, {})
