"""Checks that each `require` statement refers to a suitable input, and that none contradicts another."""

from collections.abc import Sequence

from gramgp.dsl.analysis.reachability import find_used_inputs, is_native
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.requirements import InputUse, Monotonicity, OutputBounds, Requirement
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.semantic.declarations import DeclarationSpans
from gramgp.dsl.types import Type

type _Fault = tuple[str, str | None]  # the message and the fix


def check_requirements(problem: Problem, spans: DeclarationSpans, collector: DiagnosticCollector) -> None:
    """Report at most one error at each `require` statement. An unknown name has already been reported."""
    for index, requirement in enumerate(problem.requirements):
        fault = (
            _check_output(problem)
            or _check_input(requirement, problem)
            or _find_contradiction(requirement, problem.requirements[:index])
        )
        if fault:
            collector.error(spans["require", str(index)], *fault)


def _check_output(problem: Problem) -> _Fault | None:
    """Return why nothing can be proved about the programs of `problem`, or None."""
    noun, item = ("target", problem.target) if problem.target else ("start rule", problem.rules[0])
    if not item.type.is_assignable_to(Type.REAL):
        return f"`require` needs a numeric output, and the {noun} `{item.name}` is `{item.type}`", None
    if not is_native(problem):
        message = "`require` cannot be proved for programs that use Python, text or opaque types"
        return message, "write their functions in this language"
    return None


def _check_input(requirement: Requirement, problem: Problem) -> _Fault | None:
    if not isinstance(requirement, Monotonicity | InputUse) or problem.is_unbound:
        return None
    name = requirement.input
    input_type = next((variable.type for variable in problem.inputs if variable.name == name), None)
    if isinstance(requirement, InputUse):
        if input_type and name not in find_used_inputs(problem):
            return f"no program can read `{name}`", "use it in an alternative"
    elif input_type and not input_type.is_assignable_to(Type.REAL):
        return f"`{name}` is `{input_type}`, and only a number has an order", None
    return None


def _find_contradiction(requirement: Requirement, earlier: Sequence[Requirement]) -> _Fault | None:
    """Return the conflict of `requirement` with one of the `earlier` ones, or None."""
    for other in earlier:
        match requirement, other:
            case _ if requirement == other:
                return "this requirement is given twice", "remove one"
            case Monotonicity(name), Monotonicity(other_name) if name == other_name:
                return (
                    f"the output is required to be both increasing and decreasing in `{name}`",
                    "remove one",
                )
            case OutputBounds(low, high), OutputBounds() if low > other.high or high < other.low:
                return f"no output is in both this range and `{other.low:g}..{other.high:g}`", "remove one"
    return None
