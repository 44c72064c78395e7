"""Reports the definitions, alternatives and `start` programs whose dimensions can never be consistent."""

from collections.abc import Callable, Iterator
from itertools import islice, product

from gramgp.dsl.analysis.let_expansion import sort_lets
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.semantic.declarations import UncheckedProblem
from gramgp.dsl.units.declared_units import list_constant_units
from gramgp.dsl.units.inference import DimensionError, DimensionInference, describe_dimension
from gramgp.dsl.units.linear_system import BASE_COUNT, Form, LinearSystem, create_form
from gramgp.dsl.units.packed_dimensions import unpack_dimension
from gramgp.dsl.units.program_dimensions import find_start_error, must_match_target
from gramgp.dsl.units.reachable_dimensions import CheapestDimensions, DimensionUpperBound, Production
from gramgp.dsl.units.signatures import Number, State, Wildcard, find_numeric_slots, infer_production

MAX_EXAMPLES = 200  # instances of an alternative, among which the conflict to report is chosen
_FIX = "multiply by a constant with a unit, such as `const() [?]`, which takes whatever unit fits"


def check_dimensions(unchecked: UncheckedProblem, collector: DiagnosticCollector) -> None:
    """Report the dimension errors of a problem that has units and no other error."""
    problem = unchecked.problem
    for error in _check_definitions(problem):
        collector.error(error.node.span, error.message)
    start = ast.NonterminalRef(name := problem.rules[0].name, span=unchecked.declaration_spans["rule", name])
    for error in () if collector.error_count else _check_rules(problem, start):
        collector.error(error.node.span, error.message, _FIX)
    for program in () if collector.error_count else problem.starts:
        if start_error := find_start_error(program, problem):
            # A derivation's operators have the spans of its alternatives, so the program is marked instead.
            is_in_program = any(node.span is start_error.node.span for node in ast.walk(program))
            collector.error(start_error.node.span if is_in_program else program.span, start_error.message)


def _check_definitions(problem: Problem) -> Iterator[DimensionError]:
    """Yield the conflict in each `let` and in the target's formula, once even if another inherits it."""
    formula, spans = problem.target and problem.target.formula, set[ast.Span | None]()
    for body in [*(let.body for let in sort_lets(problem)), *([formula] if formula else [])]:
        try:
            value = (inference := DimensionInference(problem)).infer_value(body)
            if body is formula:
                inference.require_target(body, value, "this formula")
        except DimensionError as error:
            if error.node.span not in spans:
                spans.add(error.node.span)
                yield error


def _check_rules(problem: Problem, start: ast.NonterminalRef) -> Iterator[DimensionError]:
    """Yield a conflict for each alternative that is never consistent, or else one with the target.

    Unless a rule refers to the start rule, each of its alternatives must be able to have the target's unit.
    """
    is_root = must_match_target(start.name, problem)

    def is_required(production: Production) -> bool:
        return is_root and production[0] == start

    for project in _iterate_projections(problem):
        failures, reaches_target = DimensionUpperBound(problem, project).find_failures(is_required)
        if failures or not reaches_target:
            break
    else:
        return
    examples = CheapestDimensions(problem, uses_zero_weights=True)
    for production in failures:
        if error := _explain_failure(production[1], examples, is_required(production)):
            yield error
    if not failures and problem.target and examples.target is not None:
        expected = describe_dimension(unpack_dimension(examples.target), problem)
        message = (
            f"the target `{problem.target.name}` is {expected}, but `{start.name}` derives only other units"
        )
        yield DimensionError(start, f"{message}: {examples.describe_units(start)}")


def _iterate_projections(problem: Problem) -> Iterator[Callable[[Form], Form]]:
    """Yield linear maps of dimensions: the identity, one for each base unit, and one modulo all the leaves.

    A conflict under any of them is a true one, and the latter ones leave few enough dimensions to enumerate.
    """
    yield lambda form: form
    units = [*(variable.unit for variable in problem.inputs), *list_constant_units(problem)]
    leaves = [create_form(unit.dimension) for unit in units if unit and unit.dimension]
    for base in range(BASE_COUNT):
        if any(base in leaf for leaf in leaves):
            yield lambda form, base=base: {base: form[base]} if base in form else {}  # type: ignore[misc]
    span = LinearSystem(first_unknown=0)
    for leaf in leaves:
        span.add_equation(leaf, {})
    yield span.reduce_form


def _explain_failure(
    body: ast.Expression, examples: CheapestDimensions, is_required: bool
) -> DimensionError | None:
    """Return the conflict of the instance of `body` that is consistent for longest, among the simplest."""
    exponent_slots = find_numeric_slots(examples.problem, body)[0]
    options: list[list[State]] = []
    for index, states in enumerate(map(examples.get_states, ast.get_slots(body))):
        numbers: list[State] = [x for x in states if isinstance(x, Number) and index in exponent_slots]
        others = [state for state in states if not isinstance(state, Number)]
        options.append([*numbers, *([Wildcard.FREE] if Wildcard.FREE in states else others)])
    width = max(2, round(MAX_EXAMPLES ** (1 / max(sum(len(row) > 1 for row in options), 1))))
    conflicts = []
    for case in islice(product(*(row[:width] for row in options)), MAX_EXAMPLES):
        try:
            value = infer_production(inference := DimensionInference(examples.problem), body, case)
            if is_required:
                inference.require_target(body, value, "this alternative")
        except DimensionError as error:
            conflicts.append((inference.operation_count, error))
    return max(conflicts, key=lambda conflict: conflict[0])[1] if conflicts else None
