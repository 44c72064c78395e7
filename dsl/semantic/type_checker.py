"""Checks every expression of a problem against the declared or inferred type of its definition."""

from collections.abc import Iterable

from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.ast.problem import Problem, Variable
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.semantic.type_inference import TypeEnvironment, suggest_conversion
from gramgp.dsl.types import Type


def check_types(problem: Problem, collector: DiagnosticCollector) -> None:
    """Report ill-typed calls, and each body that is not assignable to its function, `let`, rule or target."""
    environment = TypeEnvironment(problem, collector)

    def check_body(body: Expression, name: str, expected: Type, parameters: Iterable[Variable] = ()) -> None:
        if not (actual := environment.infer_type(body, parameters)).is_assignable_to(expected):
            message = f"this is `{actual}`, but `{name}` is `{expected}`"
            collector.error(body.span, message, suggest_conversion(actual, expected))

    for function in problem.functions:
        check_body(function.body, function.name, function.return_type, function.parameters)
    for let in problem.lets:
        check_body(let.body, let.name, let.type)
    for rule in problem.rules:
        for production in rule.productions:
            check_body(production.body, rule.name, rule.type)
    if (target := problem.target) and target.formula:
        check_body(target.formula, target.name, target.type)
    for program in problem.starts:
        environment.infer_type(program)
