"""The `check` command: diagnostics, a description of the grammar, and the closure test."""

import sys
from collections.abc import Iterator
from pathlib import Path
lazy from textwrap import indent

import click

from gramgp.cli import options
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count, format_name_list
from gramgp.support.optional_dependencies import import_optional
from gramgp.support.text_table import format_text_table
lazy from gramgp.binding.columns import bind_columns
lazy from gramgp.checking.closure import check_closure
lazy from gramgp.compiler.analysis.language_size import MAX_PROGRAM_COUNT, compute_mean_sizes, count_programs
lazy from gramgp.compiler.scalar.module_loader import get_module_loader
lazy from gramgp.dsl.analysis.minimum_costs import compute_minimum_depths
lazy from gramgp.dsl.analysis.reachability import collect_leaves, get_python_references
lazy from gramgp.dsl.ast.expressions import Const, Label, NonterminalRef, Split
lazy from gramgp.dsl.ast.problem import Problem
lazy from gramgp.dsl.config.problem_kind import resolve_size_limits
lazy from gramgp.dsl.config.settings import Settings
lazy from gramgp.dsl.diagnostics import ProblemError
lazy from gramgp.dsl.printing.expression_printer import print_name
lazy from gramgp.dsl.printing.problem_printer import (
    print_named_constant,
    print_requirement,
    print_sigma_statement,
)
lazy from gramgp.dsl.types import Type
lazy from gramgp.dsl.units.declared_units import has_units
lazy from gramgp.dsl.units.reachable_dimensions import CheapestDimensions
lazy from gramgp.loading import diagnose_file, locate_problem
lazy from gramgp.tables import Table, read_table

_MAX_EXACT_COUNT = 1e12  # larger program counts are printed in scientific notation


@click.command()
@options.problem
@options.data
@options.encoding
@options.dialect
@click.option("--closure", is_flag=True, help="Look for a program whose value is not finite, or ill typed.")
@options.trust
def check(
    problem: str, data: Path | None, encoding: str | None, dialect: str | None, closure: bool, trust: bool
) -> None:
    """Report every error in a problem, and describe its grammar."""
    checked, diagnostics = diagnose_file(locate_problem(problem), data, dialect, encoding)
    for diagnostic in diagnostics:
        click.echo(diagnostic.render() + "\n", err=True)
    if checked is None:
        sys.exit(2)
    table = None
    if source := data or checked.data:
        checked = _bind_table(checked, table := read_table(source, checked.encoding))
    elif checked.is_unbound and not closure:
        _write_notes("the inputs are a table's columns; give it with --data to check them too")
    for reference in get_python_references(checked) if trust else ():
        get_module_loader(checked.module_directory).load_object(reference)
    limits = resolve_size_limits(checked)
    lines = [_format_rule_table(checked, limits), _describe_language_size(checked, limits)]
    lines += _describe_prior_knowledge(checked)
    if closure:
        lines.append(_run_closure_test(checked, table, trust))
    warnings = f", {format_count(len(diagnostics), 'warning')}" if diagnostics else ""
    click.echo("\n".join([f"{problem}: no errors{warnings}", *lines]))


def _write_notes(*notes: str) -> None:
    for note in notes:
        click.echo(f"note: {note}", err=True)


def _bind_table(problem: Problem, table: Table) -> Problem:
    """Return `problem` bound to the columns of `table`. Raise `GramgpError` if one has the wrong type."""
    problem, notes = bind_columns(problem, table)
    for variable in problem.inputs:
        table.column(variable.name, variable.type)
    if problem.target and problem.target.formula is None:
        table.column(problem.target.name, problem.target.type)
    _write_notes(*notes)
    return problem


def _format_rule_table(problem: Problem, limits: Settings) -> str:
    """Return a table of each rule's type, production count, minimum depth and mean size within `limits`."""
    depths, sizes = compute_minimum_depths(problem), compute_mean_sizes(problem, limits)
    rows = [["rule", "type", "alternatives", "minimum depth", "mean size"]]
    for rule in problem.rules:
        counts = len(rule.productions), depths[rule.name] - 1, sizes[rule.name]
        rows.append([print_name(rule.name), rule.type, *map(str, counts)])
    return indent(format_text_table(rows, "<<>>>"), "  ")


def _describe_language_size(problem: Problem, limits: Settings) -> str:
    """Return a sentence on the number of programs within `limits`. Raise `GramgpError` if there is none."""
    limits_text = f"max_depth = {limits.max_depth} and max_size = {limits.max_size}"
    if problem.is_unbound:
        return "how many programs the limits allow depends on the table"
    count, is_complete = count_programs(problem, limits)
    if not count:
        raise GramgpError(f"no program fits both {limits_text}; raise one of them")
    is_exact = count < _MAX_EXACT_COUNT
    number = f"{count:,.0f}" if is_exact else f"{count:.1e}".replace("+", "").replace(".0e", "e")
    qualifier = "at least " if not is_complete else "" if is_exact else "about "
    leaf_kinds = {type(leaf) for leaf in collect_leaves(problem)}
    terminals = [f"{kind.__name__.lower()}()" for kind in (Const, Split, Label) if kind in leaf_kinds]
    suffix = f", counting each {format_name_list(terminals)} as one" if terminals else ""
    if ignored := ["units"] * has_units(problem) + ["requirements"] * bool(problem.requirements):
        suffix += f"; the count and the mean sizes ignore {' and '.join(ignored)}"
    if not is_complete and count < MAX_PROGRAM_COUNT:
        suffix += "; the grammar is too large to count in full"
    return f"{limits_text} allow {qualifier}{number} program{'s' * (count > 1)}{suffix}"


def _describe_prior_knowledge(problem: Problem) -> Iterator[str]:
    """Yield a line for the units of the rules, and one for each `sigma`, `param` and `require` statement."""
    if has_units(problem):
        dimensions = CheapestDimensions(problem, uses_zero_weights=True)
        for rule in problem.rules:
            if rule.type.is_assignable_to(Type.REAL):
                yield f"unit of `{rule.name}`: {dimensions.describe_units(NonterminalRef(rule.name))}"
    yield from filter(None, [print_sigma_statement(problem)])
    yield from map(print_named_constant, problem.constants)
    yield from map(print_requirement, problem.requirements)


def _run_closure_test(problem: Problem, table: Table | None, trust: bool) -> str:
    """Return a line on how many programs were tested. Raise `ProblemError` if one violates closure."""
    import_optional("hypothesis", "testing")
    findings = check_closure(problem, table, trust)
    _write_notes(*findings.format_notes())
    if findings.diagnostic:
        raise ProblemError([findings.diagnostic])
    if count := len(findings.tested_programs):
        return f"closure: no violation in {format_count(count, 'program')}"
    return "closure: no program was tried"
