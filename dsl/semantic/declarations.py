"""Collects the statements of a file into a `Problem` with resolved names, and reports conflicting ones."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import evolve, fields_dict, frozen

from gramgp.dsl.analysis.reachability import get_code_references
from gramgp.dsl.ast import statements as syntax
from gramgp.dsl.ast.expressions import Input, LetRef, NonterminalRef, Param, Span
from gramgp.dsl.ast.problem import Let, NamedConstant, Problem, Production, Rule, Target, Variable
from gramgp.dsl.ast.requirements import InputUse, Monotonicity
from gramgp.dsl.ast.statements import Name, NamedStatement, PathStatement, Statement
from gramgp.dsl.config.settings import Settings, read_setting
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.name_resolution import (
    RANDOM_TERMINAL_USAGE,
    RESERVED_FUNCTIONS,
    ReferenceClass,
    Scope,
)
from gramgp.dsl.prelude import load_prelude
from gramgp.dsl.semantic.string_type_inference import resolve_string_types
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_suggestion

# Keyed by ("rule" | "input" | "let" | "fn" | "set" | "param" | "target", name), and by
# ("objective" | "require", index).
DeclarationSpans = Mapping[tuple[str, str], Span | None]

_SYMBOL_NOUNS: dict[ReferenceClass, str] = {
    Input: "an input",
    Param: "a `param`",
    LetRef: "a `let`",
    NonterminalRef: "a rule",
}


@frozen
class UncheckedProblem:
    """A problem that may contain errors, with the source locations of its declarations.

    Undeclared types are `Type.UNKNOWN` until they are inferred. `is_fully_parsed` means no syntax errors.
    """

    problem: Problem
    declaration_spans: DeclarationSpans
    is_fully_parsed: bool


@frozen
class _StatementIndex:
    """Selects the statements of a file by class, and reports duplicates to `collector`."""

    statements: Sequence[Statement]
    collector: DiagnosticCollector

    def get_all[S](self, cls: type[S]) -> list[S]:
        return [statement for statement in self.statements if isinstance(statement, cls)]

    def get_single[S: NamedStatement | PathStatement | syntax.SigmaStatement](
        self, cls: type[S], keyword: str
    ) -> S | None:
        """Return the first statement of class `cls`, or None. Any further ones are errors."""
        statements = self.get_all(cls)
        for extra in statements[1:]:
            span = extra.name.span if isinstance(extra, NamedStatement) else extra.span
            self.collector.error(span, f"there is already a `{keyword}` statement", "remove one")
        return statements[0] if statements else None

    def get_by_name[S: NamedStatement](self, cls: type[S], noun: str) -> dict[str, S]:
        """Return the first statement of class `cls` for each name. Any further ones are errors."""
        by_name: dict[str, S] = {}
        for statement in self.get_all(cls):
            if by_name.setdefault(name := statement.name.name, statement) is not statement:
                self.collector.error(statement.name.span, f"{noun} `{name}` is given twice", "remove one")
        return by_name


def resolve_declarations(
    statements: Sequence[Statement],
    directory: Path,
    columns: Mapping[str, Type] | None,
    collector: DiagnosticCollector,
) -> UncheckedProblem:
    """Return the problem that `statements` declare, with resolved names and before type inference.

    Paths are relative to `directory`. If the file declares no input and its target is a column, the inputs
    are the other `columns`; if those are None, the problem is unbound. Errors go to `collector`.
    """
    index = _StatementIndex(statements, collector)
    invalid = index.get_all(syntax.InvalidStatement)
    target = index.get_single(syntax.TargetStatement, "target")
    weight = index.get_single(syntax.WeightStatement, "weight")
    sigma = index.get_single(syntax.SigmaStatement, "sigma")
    data = index.get_single(syntax.DataStatement, "data")
    folder = index.get_single(syntax.FolderStatement, "folder")
    objectives = index.get_all(syntax.ObjectiveStatement)
    ignored = [statement.name for statement in index.get_all(syntax.IgnoreStatement)]
    roles = [(item.name, role) for item, role in ((target, "the target"), (weight, "the weight")) if item]
    roles += [(sigma.value, "the standard deviation")] if sigma and isinstance(sigma.value, Name) else []
    roles += [(name, "ignored") for name in ignored]
    reserved = _reserve_columns(roles, collector)
    if sigma and not (target.type.is_assignable_to(Type.REAL) if target else invalid):
        actual = f"`{target.name.name}` has the type `{target.type}`" if target else "there is none"
        collector.error(sigma.span, f"`sigma` needs a numeric target, and {actual}", "remove `sigma`")

    declared = index.get_by_name(syntax.Declaration, "the input")
    inputs = {name: Variable(name, item.type, item.range, item.unit) for name, item in declared.items()}
    for name in declared.keys() & reserved.keys():
        message = f"`{name}` is {reserved[name]}, so it cannot be an input too"
        collector.error(declared[name].name.span, message)
    uses_table = not declared and (target.formula is None if target else bool(invalid) and not objectives)
    if uses_table and columns is not None:
        inputs = {name: Variable(name, type_) for name, type_ in columns.items() if name not in reserved}
        for column, _ in roles:
            if column.name not in columns:
                fix = format_suggestion(column.name, columns)
                collector.error(column.span, f"there is no column `{column.name}`", fix)

    lets = index.get_by_name(syntax.LetStatement, "the `let`")
    params = index.get_by_name(syntax.ParamStatement, "the `param`")
    constants = {
        name: NamedConstant(name, item.unit, item.bounds, item.group.name if item.group else None)
        for name, item in params.items()
    }
    groups = [item.group for item in params.values() if item.group]
    if not uses_table:  # a `per` column needs no `input` statement
        undeclared = (group.name for group in groups if group.name not in inputs.keys() | reserved.keys())
        inputs |= {name: Variable(name, Type.CATEGORY) for name in undeclared}
    requirements = index.get_all(syntax.RequireStatement)
    functions = index.get_by_name(syntax.FunctionStatement, "the function")
    settings = index.get_by_name(syntax.SetStatement, "the setting")
    rules: dict[str, list[syntax.RuleStatement]] = {}
    for rule in index.get_all(syntax.RuleStatement):
        rules.setdefault(rule.name.name, []).append(rule)
    rule_names = [group[0].name for group in rules.values()]
    for name in functions.keys() & {*RESERVED_FUNCTIONS, *RANDOM_TERMINAL_USAGE}:
        collector.error(functions[name].name.span, f"`{name}` is built in", "rename the function")

    scope = Scope(
        collector,
        functions={**load_prelude(), **functions},
        symbols=_build_symbol_table(inputs, params.values(), lets.values(), rule_names, collector),
        constants=constants,
        reserved_columns=reserved,
        suppressed_names={*statement.names for statement in invalid},
        is_unbound=uses_table and columns is None,
        has_table=uses_table and columns is not None,
    )
    required_inputs = [
        Name(item.requirement.input, span=item.span)
        for item in requirements
        if isinstance(item.requirement, Monotonicity | InputUse)
    ]
    for references, need in ((groups, "`per` needs a column"), (required_inputs, "`require` needs an input")):
        for column in references:
            if not isinstance(resolved := scope.resolve(column), Input) and resolved is not syntax.ERROR_NODE:
                collector.error(column.span, f"{need}, and `{column.name}` is not one")
    formula = scope.resolve(target.formula, "the target's formula") if target and target.formula else None
    problem = Problem(
        rules=tuple(_resolve_rule(group, scope) for group in rules.values()),
        target=Target(target.name.name, target.type, formula, target.unit) if target else None,
        functions=tuple(map(scope.resolve_function, functions.values())),
        lets=tuple(
            Let(name, let.type or Type.UNKNOWN, scope.resolve_let_body(let.body))
            for name, let in lets.items()
        ),
        starts=tuple(scope.resolve_program(start.program) for start in index.get_all(syntax.StartStatement)),
        inputs=tuple(inputs.values()),
        settings=_read_settings(settings, collector),
        data=_resolve_path(data, directory, collector) if data else None,
        encoding=data.encoding if data else None,
        ignored=tuple(dict.fromkeys(name.name for name in ignored)),
        weight=weight.name.name if weight else None,
        is_unbound=scope.is_unbound,
        types=tuple(index.get_by_name(syntax.TypeStatement, "the type")),
        objectives=tuple(statement.objective for statement in objectives),
        sigma=(sigma.value.name if isinstance(sigma.value, Name) else sigma.value) if sigma else None,
        constants=tuple(constants.values()),
        requirements=tuple(statement.requirement for statement in requirements),
        source=collector.source,
    )
    if scope.has_untyped_strings:
        problem = resolve_string_types(problem, scope.resolve_text_string)
    module_directory = _resolve_path(folder, directory, collector) if folder else directory.resolve()
    problem = evolve(
        problem,
        inputs=(*problem.inputs, *(Variable(name, Type.UNKNOWN) for name in scope.assumed_columns)),
        module_directory=module_directory if get_code_references(problem) else None,
    )
    spans = {("rule", name.name): name.span for name in rule_names}
    spans |= {("input", name): declaration.name.span for name, declaration in declared.items()}
    spans |= {("let", name): let.name.span for name, let in lets.items()}
    spans |= {("fn", name): function.name.span for name, function in functions.items()}
    spans |= {("set", name): setting.span for name, setting in settings.items()}
    spans |= {("objective", str(position)): item.span for position, item in enumerate(objectives)}
    spans |= {("require", str(position)): item.span for position, item in enumerate(requirements)}
    spans |= {("param", name): param.name.span for name, param in params.items()}
    spans |= {("target", target.name.name): target.name.span} if target else {}
    return UncheckedProblem(problem, spans, is_fully_parsed=not invalid)


def _reserve_columns(roles: Iterable[tuple[Name, str]], collector: DiagnosticCollector) -> dict[str, str]:
    """Return the first of the `roles` of each column, and report a column that has two different ones."""
    reserved: dict[str, str] = {}
    for name, role in roles:
        if (first := reserved.setdefault(name.name, role)) != role:
            collector.error(name.span, f"`{name.name}` is {first}, so it cannot be {role} too")
    return reserved


def _build_symbol_table(
    inputs: Iterable[str],
    params: Iterable[NamedStatement],
    lets: Iterable[NamedStatement],
    rules: list[Name],
    collector: DiagnosticCollector,
) -> dict[str, ReferenceClass]:
    """Return the class of reference for each input, `param`, `let` and rule; report names that collide."""
    symbols: dict[str, ReferenceClass] = dict.fromkeys(inputs, Input)
    for reference_class, names, noun in (
        (Param, [param.name for param in params], "`param`"),
        (LetRef, [let.name for let in lets], "`let`"),
        (NonterminalRef, rules, "rule"),
    ):
        for name in names:
            if name.name in symbols:
                message = f"`{name.name}` is already {_SYMBOL_NOUNS[symbols[name.name]]}"
                collector.error(name.span, message, f"rename the {noun}")
            symbols[name.name] = reference_class
    return symbols


def _resolve_rule(statements: Sequence[syntax.RuleStatement], scope: Scope) -> Rule:
    """Merge the `statements` for one nonterminal into a rule, and report conflicting declared types."""
    name = statements[0].name.name
    declared_type = next((statement.type for statement in statements if statement.type), Type.UNKNOWN)
    for statement in statements:
        if statement.type and statement.type is not declared_type:
            scope.collector.error(statement.name.span, f"`{name}` is already declared as `{declared_type}`")
    productions = tuple(
        Production(scope.resolve(item.body), item.weight, statement.is_derived)
        for statement in statements
        for item in statement.alternatives
    )
    return Rule(name, declared_type, productions)


def _read_settings(
    statements: dict[str, syntax.SetStatement], collector: DiagnosticCollector
) -> dict[str, object]:
    """Return the validated value of each setting. Unknown or invalid ones are reported and omitted."""
    settings = {}
    for name, statement in statements.items():
        try:
            settings[name] = read_setting(name, statement.value)
        except GramgpError as error:
            span = statement.span if name in fields_dict(Settings) else statement.name.span
            collector.error(span, str(error))
    return settings


def _resolve_path(statement: PathStatement, directory: Path, collector: DiagnosticCollector) -> Path:
    """Return the absolute form of `statement.path`, relative to `directory`. Reports an empty or NUL path."""
    if not statement.path or "\0" in statement.path:
        noun = "file" if isinstance(statement, syntax.DataStatement) else "directory"
        collector.error(statement.span, f"this is not the path of a {noun}")
    return Path(os.path.normpath(directory.resolve() / statement.path))
