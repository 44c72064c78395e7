"""Orders `let` definitions by dependency, and substitutes their bodies into expressions."""

from graphlib import TopologicalSorter

from gramgp.dsl.ast.expressions import Expression, LetRef, PythonRef, fold, replace_arguments, walk
from gramgp.dsl.ast.problem import Let, Problem


def expand_lets(expression: Expression, problem: Problem) -> Expression:
    """Return `expression` with its `let` references expanded recursively, except those defined in Python."""
    bodies: dict[str, Expression] = {}

    def expand(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
        return bodies[node.name] if isinstance(node, LetRef) else replace_arguments(node, arguments)

    if not (problem.lets and (required := set(_get_let_names(expression)))):
        return expression
    lets = sort_lets(problem)
    for let in reversed(lets):
        if let.name in required:
            required.update(_get_let_names(let.body))
    for let in lets:
        if let.name in required:
            bodies[let.name] = LetRef(let.name) if isinstance(let.body, PythonRef) else fold(let.body, expand)
    return fold(expression, expand)


def sort_lets(problem: Problem) -> list[Let]:
    """Return the `let`s of `problem` in topological order: each follows those that its body refers to."""
    lets = {let.name: let for let in problem.lets}
    dependencies = {name: _get_let_names(let.body) for name, let in lets.items()}
    return [lets[name] for name in TopologicalSorter(dependencies).static_order()]


def _get_let_names(expression: Expression) -> list[str]:
    return [node.name for node in walk(expression) if isinstance(node, LetRef)]
