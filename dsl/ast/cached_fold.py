"""A bottom-up traversal that reuses its results for the nodes that expressions share."""

from collections.abc import Callable

from gramgp.dsl.ast.expressions import Expression, get_arguments

MAX_CACHED_NODES = 10_000


class CachedFold[T]:
    """Computes `expressions.fold` with the pure function `combine`, once for each node object.

    So an edited copy of an expression costs only its new nodes. It does not recurse.
    """

    def __init__(self, combine: Callable[[Expression, tuple[T, ...]], T]) -> None:
        self._combine = combine
        self._entries: dict[int, tuple[T, Expression]] = {}  # by `id`, which the reference keeps unique

    def __call__(self, expression: Expression) -> T:
        entries = self._entries
        if entry := entries.get(id(expression)):
            return entry[0]
        if len(entries) > MAX_CACHED_NODES:
            entries.clear()
        pending: list[tuple[Expression, bool]] = [(expression, False)]
        while pending:
            node, is_expanded = pending.pop()
            if id(node) in entries:
                continue
            if (arguments := get_arguments(node)) and not is_expanded:
                pending.append((node, True))
                pending += [(argument, False) for argument in arguments]
            else:
                results = tuple([entries[id(argument)][0] for argument in arguments])
                entries[id(node)] = self._combine(node, results), node
        return entries[id(expression)][0]
