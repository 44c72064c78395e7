"""Checks that a grammar derives finite programs, of the target's type and within the limits."""

import math
from collections.abc import Collection

from gramgp.dsl.analysis.minimum_costs import compute_minimum_depths, compute_minimum_sizes
from gramgp.dsl.analysis.reachability import is_native
from gramgp.dsl.ast.expressions import AnyColumn, Label, Split, get_nonterminals, get_slots
from gramgp.dsl.ast.problem import Problem, find_matching_inputs
from gramgp.dsl.config.settings import MAX_DEPTH, MAX_SIZE
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.loss_functions import find_loss_definition
from gramgp.dsl.objectives import find_objective_error
from gramgp.dsl.semantic.declarations import DeclarationSpans, UncheckedProblem
from gramgp.dsl.semantic.lints import report_lints
from gramgp.dsl.semantic.param_checks import check_params
from gramgp.dsl.semantic.requirement_checks import check_requirements
from gramgp.dsl.semantic.type_inference import suggest_conversion
from gramgp.dsl.types import Type
from gramgp.dsl.units.declared_units import has_units
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list


def check_grammar(unchecked: UncheckedProblem, collector: DiagnosticCollector) -> None:
    """Report the errors and warnings that concern the entire grammar and its objectives.

    If a statement had a syntax error, the checks that it could have satisfied are skipped.
    """
    problem, spans = unchecked.problem, unchecked.declaration_spans
    if not problem.rules:
        if unchecked.is_fully_parsed:
            collector.error(None, "there is no rule", "add one, such as `E -> E + E | x`")
        return
    start, depths = problem.rules[0].name, compute_minimum_depths(problem)
    _check_termination(problem, depths, spans, collector)
    if unchecked.is_fully_parsed:
        _check_start_type(problem, spans, collector)
        _check_random_terminals(problem, collector)
        _check_objectives(problem, spans, collector)
        _check_unit_support(problem, spans, collector)
        _check_loss(problem, spans, collector)
        check_params(problem, spans, collector)
        check_requirements(problem, spans, collector)
        report_lints(problem, spans, collector)
        if start in depths:
            _check_limits(problem, depths[start] - 1, spans, collector)


def _check_loss(problem: Problem, spans: DeclarationSpans, collector: DiagnosticCollector) -> None:
    """Report a setting `loss` that names neither a built-in loss nor a `fn` that can be one."""
    try:
        find_loss_definition(str(problem.settings.get("loss", "auto")), problem)
    except GramgpError as error:
        collector.error(spans["set", "loss"], str(error))


def _check_termination(
    problem: Problem, productive: Collection[str], spans: DeclarationSpans, collector: DiagnosticCollector
) -> None:
    """Report each rule that is not in `productive`, and each whose weights overflow when they are summed."""
    unproductive = {rule.name: rule for rule in problem.rules if rule.name not in productive}
    for name, rule in unproductive.items():
        if not any(production.weight for production in rule.productions):
            message = f"every alternative of `{name}` has weight 0"
            collector.error(spans["rule", name], message, "give one a weight above 0")
        else:
            children = (*get_nonterminals(production.body) for production in rule.productions)
            cause = next(child for child in children if child in unproductive)
            candidates = format_name_list(dict.fromkeys((name, cause)), "or")
            fix = f"give {candidates} a terminal alternative, such as an input or a number"
            collector.error(spans["rule", name], f"`{name}` derives no finite program", fix)
    for rule in problem.rules:
        if math.isinf(sum(production.weight for production in rule.productions)):
            collector.error(spans["rule", rule.name], f"the sum of the weights of `{rule.name}` overflows")


def _check_start_type(problem: Problem, spans: DeclarationSpans, collector: DiagnosticCollector) -> None:
    """Report a start rule whose type is not the target's, unless it is a boosted score of classes."""
    start, target = problem.rules[0], problem.target
    has_classes = target is not None and target.type in (Type.BOOL, Type.CATEGORY)
    is_score = (
        has_classes and problem.settings.get("pool") == "boosting" and start.type.is_assignable_to(Type.REAL)
    )
    if target and not (is_score or start.type.is_assignable_to(target.type)):
        message = f"the start rule `{start.name}` is `{start.type}`, but the target is `{target.type}`"
        candidate = next((rule.name for rule in problem.rules if rule.type is target.type), None)
        fix = candidate and f"the first rule is the start rule, so perhaps `{candidate}` belongs first"
        fix = fix or suggest_conversion(start.type, target.type)
        collector.error(spans["rule", start.name], message, fix)


def _check_objectives(problem: Problem, spans: DeclarationSpans, collector: DiagnosticCollector) -> None:
    """Report duplicate objectives, and those that need a target or a text grammar that `problem` lacks."""
    for index, objective in enumerate(problem.objectives):
        span = spans["objective", str(index)]
        if objective in problem.objectives[:index]:
            collector.error(span, "this objective is given twice", "remove one")
        elif message := find_objective_error(objective, problem):
            collector.error(span, message)


def _check_unit_support(problem: Problem, spans: DeclarationSpans, collector: DiagnosticCollector) -> None:
    """Report units in a grammar whose programs have no dimensions, as they call Python or compute text."""
    if has_units(problem) and not is_native(problem):
        message = "units cannot be used with programs that call a Python `fn` or `let`, or that compute text"
        fix = "remove the units, or write the function as an expression"
        collector.error(spans["rule", problem.rules[0].name], message, fix)


def _check_random_terminals(problem: Problem, collector: DiagnosticCollector) -> None:
    """Report each distinct `label()`, `split()` or `column(...)` that has no value to sample."""
    for slot in dict.fromkeys(*get_slots(body) for body in problem.production_bodies):
        if isinstance(slot, Label):
            if not problem.target or problem.target.type not in (Type.BOOL, Type.CATEGORY):
                collector.error(slot.span, "`label()` needs a target that is `category` or `bool`")
        elif problem.is_unbound:
            continue
        elif isinstance(slot, Split) and not problem.inputs:
            collector.error(slot.span, "`split()` needs an input to test")
        elif isinstance(slot, AnyColumn) and not find_matching_inputs(slot, problem):
            qualifier = "" if slot.pattern == "*" else f" with a name like `{slot.pattern}`"
            collector.error(slot.span, f"there is no `{slot.type}` input{qualifier}")


def _check_limits(
    problem: Problem, min_depth: int, spans: DeclarationSpans, collector: DiagnosticCollector
) -> None:
    """Report a `max_depth` or `max_size`, or a maximum of either setting, that admits no program."""
    start = problem.rules[0].name
    min_size = compute_minimum_sizes(problem)[start]
    for setting, minimum, maximum, description in (
        ("max_depth", min_depth, MAX_DEPTH, "the grammar's shallowest program has depth"),
        ("max_size", min_size, MAX_SIZE, "the grammar's smallest program has size"),
    ):
        value = problem.settings.get(setting)
        if minimum > maximum:
            message = f"{description} above {maximum:,}, the limit of `{setting}`"
            collector.error(spans["rule", start], message)
        elif isinstance(value, int) and value < minimum:
            message = f"`{setting}` is {value}, but {description} {minimum}"
            collector.error(spans["set", setting], message, f"set `{setting}` to {minimum} or more")
