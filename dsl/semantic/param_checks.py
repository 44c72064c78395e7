"""Checks the `param` statements of a problem, and the expressions that mention them."""

from gramgp.dsl.analysis.params import list_params
from gramgp.dsl.analysis.reachability import restrict_to_expressions
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.requirements import InputUse, Monotonicity
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.semantic.declarations import DeclarationSpans
from gramgp.dsl.types import Type


def check_params(problem: Problem, spans: DeclarationSpans, collector: DiagnosticCollector) -> None:
    """Report a `per` that cannot be fitted or required, and a `param` that is unused or in the target."""
    if not problem.constants:
        return
    target, inputs = problem.target, {variable.name: variable for variable in problem.inputs}
    for constant in problem.constants:
        span, variable = spans["param", constant.name], inputs.get(constant.group or "")
        if variable and not (target and target.type.is_assignable_to(Type.REAL)):
            message = f"`{constant.name}` is fitted to each level's rows, so it needs a numeric `target`"
            fix = f"remove `per {variable.name}`" if target else "declare one, as in `target y: real`"
            collector.error(span, message, fix)
        elif variable and (variable.unit or not (variable.type.is_native or variable.type is Type.UNKNOWN)):
            reason = "has a unit" if variable.unit else f"is `{variable.type}`"
            message = f"`per` needs a column of categories, Booleans or integers; `{variable.name}` {reason}"
            collector.error(span, message)
    groups = {constant.group for constant in problem.constants}
    for index, requirement in enumerate(problem.requirements):
        if isinstance(requirement, InputUse | Monotonicity) and requirement.input in groups:
            message = f"`{requirement.input}` is a `per` column, so no requirement can be proved for it"
            collector.error(spans["require", str(index)], message)
    if target and target.formula:
        for param in list_params(restrict_to_expressions(problem, [target.formula])):
            message = f"`{param.name}` is a `param`, so the target's formula cannot depend on it"
            collector.error(target.formula.span, message)
    used = {param.name for param in list_params(problem)}
    for constant in () if collector.error_count else problem.constants:
        if constant.name not in used:
            message = f"the `param` `{constant.name}` is unused"
            collector.warn(spans["param", constant.name], message, "use it in an alternative, or remove it")
