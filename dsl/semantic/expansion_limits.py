"""Checks that no `fn` or `let` is recursive, and that inlining them stays within size and nesting limits."""

from graphlib import CycleError, TopologicalSorter

from attrs import evolve

from gramgp.dsl.ast.expressions import Call, Expression, LetRef, fold, walk
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.statements import ERROR_NODE
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.semantic.declarations import DeclarationSpans, UncheckedProblem
from gramgp.dsl.syntax.ast_builder import MAX_NESTING
from gramgp.support.messages import format_name_list

MAX_EXPANDED_SIZE = 10_000

DefinitionKey = tuple[str, str]  # "fn" or "let", and the name
Extent = tuple[int, int]  # the size and the nesting depth of an expression, with definitions inlined


def check_expansion_limits(unchecked: UncheckedProblem, collector: DiagnosticCollector) -> Problem:
    """Report recursive definitions, and expressions that exceed a limit once definitions are inlined.

    Return the problem with `ERROR_NODE` as the body of each such definition, so that later stages can inline
    the rest. An excess is reported only where it first arises, and not at every expression that inherits it.
    """
    problem, spans = unchecked.problem, unchecked.declaration_spans
    bodies = {("fn", function.name): function.body for function in problem.functions}
    bodies |= {("let", let.name): let.body for let in problem.lets}
    if not bodies:
        return problem
    extents: dict[DefinitionKey | None, Extent] = {}

    def measure_node(node: Expression, arguments: tuple[Extent, ...]) -> Extent:
        """Return the extent of `node`. Each argument of a call is evaluated once, so it counts once."""
        size, nesting = extents.get(key := _get_definition_key(node), (1, 0))
        nesting += isinstance(node, Call) and key in bodies
        size += sum(argument_size for argument_size, _ in arguments)
        return size, max([nesting, *(1 + argument_nesting for _, argument_nesting in arguments)])

    def inherits_excess(body: Expression) -> bool:
        return any(_describe_excess(*extents.get(_get_definition_key(node), (0, 0))) for node in walk(body))

    for key in _sort_definitions(bodies, spans, collector):
        size, nesting = fold(bodies[key], measure_node)
        nesting += isinstance(bodies[key], LetRef)  # bounds the length of a chain of aliases
        extents[key] = min(size, MAX_EXPANDED_SIZE + 1), nesting
        if excess := _describe_excess(size, nesting):
            if not inherits_excess(bodies[key]):
                collector.error(spans[key], f"with definitions expanded, `{key[1]}` {excess}")
            bodies[key] = ERROR_NODE
    formulas = [problem.target.formula] if problem.target and problem.target.formula else []
    for body in problem.production_bodies + formulas:
        if (excess := _describe_excess(*fold(body, measure_node))) and not inherits_excess(body):
            collector.error(body.span, f"with definitions expanded, this {excess}")
    functions = tuple(evolve(function, body=bodies["fn", function.name]) for function in problem.functions)
    lets = tuple(evolve(let, body=bodies["let", let.name]) for let in problem.lets)
    return evolve(problem, functions=functions, lets=lets)


def _describe_excess(size: int, nesting: int) -> str | None:
    """Return the end of a message about the limit that `size` or `nesting` exceeds, or None."""
    if size > MAX_EXPANDED_SIZE:
        return f"has more than {MAX_EXPANDED_SIZE:,} operators and leaves"
    return f"is nested more than {MAX_NESTING} levels deep" if nesting > MAX_NESTING else None


def _get_definition_key(node: Expression) -> DefinitionKey | None:
    """Return the key of the `fn` or `let` that `node` refers to, or None for any other node."""
    if isinstance(node, Call):
        return "fn", node.function
    return ("let", node.name) if isinstance(node, LetRef) else None


def _sort_definitions(
    bodies: dict[DefinitionKey, Expression], spans: DeclarationSpans, collector: DiagnosticCollector
) -> list[DefinitionKey]:
    """Return the keys in dependency order. Each cycle is reported, and its `bodies` become `ERROR_NODE`."""
    dependencies = {
        dependent: [key for node in walk(body) if (key := _get_definition_key(node)) and key in bodies]
        for dependent, body in bodies.items()
    }
    while True:
        try:
            return list(TopologicalSorter(dependencies).static_order())
        except CycleError as error:
            first, *others, _ = cycle = error.args[1][::-1]
            through = f", through {format_name_list(name for _, name in others[:5])}" if others else ""
            message = f"`{first[1]}` is recursive{through}"
            collector.error(spans[first], message, "only rules may be recursive")
            for key in cycle:
                bodies[key], dependencies[key] = ERROR_NODE, []
