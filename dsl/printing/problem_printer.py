"""Prints a problem as `.gpg` text that parses back to an equal problem."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, starmap
from pathlib import Path

from attrs import evolve

from gramgp.dsl.ast.expressions import Expression, LetRef, NonterminalRef, Template
from gramgp.dsl.ast.problem import Function, Let, NamedConstant, Objective, Problem, Production, Rule
from gramgp.dsl.ast.requirements import InputUse, Monotonicity, OutputBounds, Requirement
from gramgp.dsl.ast.templates import flatten_templates
from gramgp.dsl.config.settings import format_setting_value
from gramgp.dsl.printing.expression_printer import (
    escape_string,
    print_expression,
    print_name,
    print_real,
    print_unit,
)
from gramgp.dsl.semantic.string_type_inference import StringTypeUnifier
from gramgp.dsl.semantic.type_inference import TypeEnvironment, infer_rule_types
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.support.paths import format_relative_path

MAX_LINE_WIDTH = 100


def print_problem(problem: Problem, directory: Path | None = None) -> str:
    """Return the `.gpg` text of `problem`. Paths are relative to `directory`, or absolute if it is None."""
    sections = (
        _print_data_declarations(problem, directory),
        map(print_named_constant, problem.constants),
        map(print_requirement, problem.requirements),
        print_definitions(problem),
        *_print_rules(problem),
        map(_print_objective, problem.objectives),
        map(_print_start_statement, problem.starts),
        print_list_statements("set ", starmap(_print_setting, problem.settings.items())),
    )
    return "\n\n".join(filter(None, map("\n".join, sections))) + "\n"


def print_without_paths(problem: Problem) -> str:
    """Return the text of `problem` without its table's path and its module directory, which may move."""
    return print_problem(evolve(problem, data=None, module_directory=None))


def print_data_statement(problem: Problem, directory: Path | None) -> str:
    """Return the `data` statement with its path relative to `directory`, or "" if there is no table file."""
    if problem.data is None:
        return ""
    encoding = f' encoding "{problem.encoding}"' if problem.encoding else ""
    return f"data {_print_path(problem.data, directory)}{encoding}"


def _print_data_declarations(problem: Problem, directory: Path | None) -> Iterator[str]:
    """Yield the statements of `problem` that name its files and the roles of its columns."""
    if statement := print_data_statement(problem, directory):
        yield statement
    if problem.module_directory and (directory is None or problem.module_directory != directory.resolve()):
        yield f"folder {_print_path(problem.module_directory, directory)}"
    inputs = () if problem.is_unbound else problem.inputs
    for (type_, unit, bounds), group in groupby(inputs, lambda item: (item.type, item.unit, item.range)):
        suffix = f": {type_}{print_unit(unit)}" + (_print_range(*bounds) if bounds else "")
        yield from print_list_statements("input ", (print_name(variable.name) for variable in group), suffix)
    if target := problem.target:
        formula = f" = {print_expression(target.formula)}" if target.formula else ""
        yield f"target {print_name(target.name)}: {target.type}{print_unit(target.unit)}{formula}"
    if problem.weight is not None:
        yield f"weight {print_name(problem.weight)}"
    if statement := print_sigma_statement(problem):
        yield statement
    yield from print_list_statements("ignore ", map(print_name, problem.ignored))


def print_sigma_statement(problem: Problem) -> str:
    """Return the `sigma` statement of `problem`, or "" if it has none."""
    if (sigma := problem.sigma) is None:
        return ""
    return f"sigma {print_name(sigma)}" if isinstance(sigma, str) else f"sigma {print_real(sigma)}%"


def _print_range(low: float, high: float) -> str:
    return f" in {print_real(low)}..{print_real(high)}"


def print_named_constant(constant: NamedConstant) -> str:
    """Return the `param` statement that declares `constant`."""
    bounds = "" if constant.bounds == (-math.inf, math.inf) else _print_range(*constant.bounds)
    group = "" if constant.group is None else f" per {print_name(constant.group)}"
    return f"param {print_name(constant.name)}{print_unit(constant.unit)}{bounds}{group}"


def print_requirement(requirement: Requirement) -> str:
    """Return the `require` statement of `requirement`."""
    match requirement:
        case Monotonicity(name, is_increasing):
            return f"require {'increasing' if is_increasing else 'decreasing'} in {print_name(name)}"
        case OutputBounds(low, high):
            return f"require output{_print_range(low, high)}"
    assert isinstance(requirement, InputUse)
    return f"require uses {print_name(requirement.input)}"


def _print_path(path: Path, directory: Path | None) -> str:
    """Return `path` in quotes. Paths have no escapes, so it raises GramgpError if neither quote works."""
    text = path.as_posix() if directory is None else format_relative_path(path, directory)
    for quote in "\"'":
        if re.fullmatch(rf"[^{quote}\r\n]*[^{quote}\r\n\\]", text):
            return quote + text + quote
    raise GramgpError(f"the path {text!r} cannot be written in a `.gpg` file; rename it")


def print_definitions(problem: Problem) -> Iterator[str]:
    """Yield the `type`, `fn` and `let` statements of `problem`."""
    yield from print_list_statements("type ", problem.types)
    yield from map(print_function, problem.functions)
    environment, unifier = TypeEnvironment(problem), _unify_without_declared_types(problem)
    for let in problem.lets:
        head = _print_head(let, environment.infer_type(let.body), unifier)
        yield f"let {head} = {print_expression(let.body)}"


def print_function(function: Function) -> str:
    """Return the `fn` statement that defines `function`."""
    parameters = ", ".join(f"{print_name(item.name)}: {item.type}" for item in function.parameters)
    body = print_expression(function.body)
    return f"fn {print_name(function.name)}({parameters}) -> {function.return_type} = {body}"


def _print_rules(problem: Problem) -> tuple[list[str], list[str]]:
    """Return the first statement of each rule, and the further ones, which alternate in being `derived`."""
    inferred = infer_rule_types(problem, {rule.name for rule in problem.rules})
    unifier, first, further = _unify_without_declared_types(problem), list[str](), list[str]()
    for rule in problem.rules:
        for index, (is_derived, group) in enumerate(groupby(rule.productions, lambda item: item.is_derived)):
            name = print_name(rule.name) if index else _print_head(rule, inferred[rule.name], unifier)
            (further if index else first).append(_print_rule("derived " * is_derived + name, group))
    return first, further


def _print_rule(head: str, productions: Iterable[Production]) -> str:
    """Return a rule on one line, or with a line per alternative if it exceeds `MAX_LINE_WIDTH`."""
    alternatives = list(map(_print_production, productions))
    line = f"{head} -> {' | '.join(alternatives)}"
    return line if len(line) <= MAX_LINE_WIDTH else "\n    | ".join([f"{head} ->", *alternatives])


def _unify_without_declared_types(problem: Problem) -> StringTypeUnifier:
    """Return the string types that the front end would infer if no rule or `let` declared its type."""
    rules = tuple(evolve(rule, type=Type.UNKNOWN) for rule in problem.rules)
    lets = tuple(evolve(let, type=Type.UNKNOWN) for let in problem.lets)
    return StringTypeUnifier(evolve(problem, rules=rules, lets=lets))


def _print_head(definition: Let | Rule, inferred: Type, unifier: StringTypeUnifier) -> str:
    """Return the name of `definition`, followed by its type if the front end would infer a different one."""
    name, type_ = definition.name, definition.type
    if inferred in (Type.TEXT, Type.CATEGORY):  # these print identically, so their context decides
        inferred = unifier.infer_type(LetRef(name) if isinstance(definition, Let) else NonterminalRef(name))
    return print_name(name) + ("" if type_ in (inferred, Type.UNKNOWN) else f": {type_}")


def _print_production(production: Production) -> str:
    weight = "" if production.weight == 1 else f"<{print_real(production.weight)}> "
    return weight + print_expression(production.body)


def _print_objective(objective: Objective) -> str:
    reference = "" if objective.reference is None else f' "{escape_string(objective.reference)}"'
    return f"{'maximize' if objective.maximize else 'minimize'} {objective.kind}{reference}"


def _print_start_statement(program: Expression) -> str:
    """Return the `start` statement for `program`. The braces of a constant text are not doubled."""
    flat = flatten_templates(program)
    if isinstance(flat, Template) and not flat.arguments:
        return f'start "{escape_string(flat.texts[0])}"'
    return f"start {print_expression(program)}"


def _print_setting(name: str, value: object) -> str:
    if name == "loss":  # it may name a `fn`
        return f"{name} = {print_name(str(value))}"
    return f"{name} = {print_real(value) if isinstance(value, float) else format_setting_value(value)}"


def print_list_statements(keyword: str, items: Iterable[str], suffix: str = "") -> Iterator[str]:
    """Yield the fewest lines `keyword + "item, item" + suffix` that list `items` within `MAX_LINE_WIDTH`."""
    line = ""
    for item in items:
        if line and len(f"{keyword}{line}, {item}{suffix}") > MAX_LINE_WIDTH:
            yield keyword + line + suffix
            line = ""
        line += f", {item}" if line else item
    if line:
        yield keyword + line + suffix
