"""Finds the subexpressions that occur several times, so that an export can compute each of them once."""

from collections import Counter
from collections.abc import Iterable

from gramgp.dsl.ast.expressions import CompoundExpression, Expression, OperatorCall, get_arguments
from gramgp.exports.operator_syntax import COMPARISONS


def is_comparison(node: Expression) -> bool:
    return isinstance(node, OperatorCall) and node.operator in COMPARISONS


def find_common_subexpressions(expressions: Iterable[Expression]) -> set[Expression]:
    """Return the compound nodes that are used more than once, even if each of them is computed only once.

    Comparisons are omitted, because one costs no more than reading a variable.
    """
    use_counts: Counter[Expression] = Counter()
    pending = list(expressions)
    while pending:
        if not isinstance(node := pending.pop(), CompoundExpression):
            continue
        if not is_comparison(node):
            use_counts[node] += 1
            if use_counts[node] > 1:
                continue
        pending += get_arguments(node)
    return {node for node, use_count in use_counts.items() if use_count > 1}
