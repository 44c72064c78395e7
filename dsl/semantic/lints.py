"""Warns about unreachable rules, unused declarations and duplicate alternatives."""

from collections.abc import Iterator
from itertools import islice

from gramgp.dsl.analysis.reachability import find_reachable_rules, find_used_inputs, restrict_to_expressions
from gramgp.dsl.ast.expressions import Expression, Span, get_nonterminals
from gramgp.dsl.ast.problem import Problem, Production
from gramgp.dsl.config.settings import KERNEL_LOSSES
from gramgp.dsl.diagnostics import MAX_ERRORS, DiagnosticCollector
from gramgp.dsl.loss_functions import (
    PREDICTION_PARAMETER,
    TARGET_PARAMETER,
    LossDefinition,
    has_loss_signature,
)
from gramgp.dsl.semantic.declarations import DeclarationSpans
from gramgp.support.messages import suggest_name

Lint = tuple[Span | None, str, str | None]  # the location, the message and the fix


def report_lints(problem: Problem, spans: DeclarationSpans, collector: DiagnosticCollector) -> None:
    """Record up to `MAX_ERRORS` warnings of each kind. After an error, only unreachable rules get one."""
    checks = [_find_unreachable_rules(problem, spans)]
    if not collector.error_count:  # an `ERROR_NODE` hides the references of the expression that it replaced
        checks += _find_unused_inputs(problem, spans), _find_unused_definitions(problem, spans)
        checks.append(_find_duplicate_productions(problem))
    for lints in checks:
        for lint in islice(lints, MAX_ERRORS):
            collector.warn(*lint)


def _find_unreachable_rules(problem: Problem, spans: DeclarationSpans) -> Iterator[Lint]:
    """Yield a lint for each rule that the start rule never reaches, naming any similar assumed column."""
    successors = {
        rule.name: [*get_nonterminals(item.body) for item in rule.productions] for rule in problem.rules
    }
    start = problem.rules[0].name
    reachable = find_reachable_rules(successors, start)
    assumed_columns = [variable.name for variable in problem.inputs] if problem.is_unbound else []
    for name in successors:
        if name not in reachable:
            typo = suggest_name(name, assumed_columns)
            fix = typo and f"`{typo}` is assumed to be a column; did you mean `{name}`?"
            yield spans["rule", name], f"`{name}` is unused: the start rule `{start}` never reaches it", fix


def _find_unused_inputs(problem: Problem, spans: DeclarationSpans) -> Iterator[Lint]:
    """Yield a lint for each declared input that no program can read. A table's extra columns get none."""
    declared = [name for kind, name in spans if kind == "input"]
    used = set(find_used_inputs(problem)) if declared else set()
    for name in declared:
        if name not in used:
            message = f"the input `{name}` is unused: no program can read it"
            yield spans["input", name], message, "use it in an alternative"


def _find_unused_definitions(problem: Problem, spans: DeclarationSpans) -> Iterator[Lint]:
    """Yield a lint for each `fn` and `let` that no production, `start`, target formula or loss depends on."""
    if not (problem.functions or problem.lets):
        return
    roots = [*problem.production_bodies, *problem.starts, problem.target.formula if problem.target else None]
    roots += [  # an override may name a `fn` of `y` and `p` as the loss
        LossDefinition(function.name, ()).build_call()
        for function in filter(has_loss_signature, problem.functions)
        if function.name == problem.settings.get("loss")
        or [item.name for item in function.parameters] == [TARGET_PARAMETER, PREDICTION_PARAMETER]
        if function.name not in KERNEL_LOSSES
    ]
    restricted = restrict_to_expressions(problem, filter(None, roots))
    used = {("fn", function.name) for function in restricted.functions}
    used |= {("let", let.name) for let in restricted.lets}
    for (kind, name), span in spans.items():
        if kind in ("fn", "let") and (kind, name) not in used:
            noun = "function" if kind == "fn" else "`let`"
            yield span, f"the {noun} `{name}` is unused", "use it in an alternative, or remove it"


def _find_duplicate_productions(problem: Problem) -> Iterator[Lint]:
    """Yield a lint for each production whose body equals that of an earlier production of its rule."""
    for rule in problem.rules:
        by_body: dict[Expression, list[Production]] = {}
        for production in rule.productions:
            by_body.setdefault(production.body, []).append(production)
        for duplicates in (group for group in by_body.values() if len(group) > 1):
            total = sum(production.weight for production in duplicates)
            for duplicate in duplicates[1:]:
                fix = f"write it once; the weight `<{total:g}>` keeps its probability"
                yield duplicate.body.span, f"`{rule.name}` already has this alternative", fix
