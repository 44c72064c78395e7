"""The front end: parses, resolves and checks source text, and returns a `Problem` or a program."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from attrs import evolve

from gramgp.dsl.ast.expressions import Expression, Input, LetRef, NonterminalRef, Param, Template
from gramgp.dsl.ast.problem import Problem, Source
from gramgp.dsl.ast.statements import Statement
from gramgp.dsl.derivation.derived_productions import remove_underivable_productions
from gramgp.dsl.derivation_failures import check_starts
from gramgp.dsl.diagnostics import Diagnostic, DiagnosticCollector, ProblemError
from gramgp.dsl.name_resolution import ReferenceClass, Scope
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.printing.problem_printer import print_without_paths
from gramgp.dsl.semantic.declarations import UncheckedProblem, resolve_declarations
from gramgp.dsl.semantic.expansion_limits import check_expansion_limits
from gramgp.dsl.semantic.grammar_checks import check_grammar
from gramgp.dsl.semantic.string_type_inference import StringTypeUnifier
from gramgp.dsl.semantic.type_checker import check_types
from gramgp.dsl.semantic.type_inference import TypeEnvironment, infer_types
from gramgp.dsl.syntax.parser import MAX_CHARACTERS, parse_expression, parse_statements
from gramgp.dsl.types import Type
from gramgp.dsl.units.declared_units import has_units
from gramgp.support.errors import GramgpError
lazy from gramgp.dsl.semantic.dimension_checks import check_dimensions

ColumnTypes = Mapping[str, Type]

# Fields that do not affect the grammar, and that a caller may have replaced since the source was read.
_NON_GRAMMAR_FIELDS = ("data", "encoding", "settings", "objectives", "module_directory")


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Suspend cyclic garbage collection, which takes a third of the time of reading a long file.

    Tokens and expressions contain no reference cycles.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_disable_gc()
def diagnose_source(
    source: Source, directory: Path, columns: ColumnTypes | None = None
) -> tuple[Problem | None, list[Diagnostic]]:
    """Return the checked problem, or None if `source` has errors, and all diagnostics in source order.

    Paths in `source` are relative to `directory`. `columns` become the inputs of a file that declares none.
    """
    collector = DiagnosticCollector(source)
    try:
        unchecked = analyze_statements(parse_statements(collector), directory, columns, collector)
        check_types(unchecked.problem, collector)
        unchecked = evolve(unchecked, problem=remove_underivable_productions(unchecked.problem, collector))
        check_grammar(unchecked, collector)
        check_starts(unchecked.problem, collector)
        if "[" in source.text and not collector.error_count and has_units(unchecked.problem):
            check_dimensions(unchecked, collector)
    except ProblemError as error:
        return None, list(error.diagnostics)
    return None if collector.error_count else unchecked.problem, collector.diagnostics


def analyze_statements(
    statements: list[Statement], directory: Path, columns: ColumnTypes | None, collector: DiagnosticCollector
) -> UncheckedProblem:
    """Resolve names and infer types. Errors go to `collector`, and the partial result serves an editor."""
    unchecked = resolve_declarations(statements, directory, columns, collector)
    return evolve(unchecked, problem=infer_types(check_expansion_limits(unchecked, collector)))


def read_problem(source: Source, directory: Path, columns: ColumnTypes | None = None) -> Problem:
    """Return the problem in `source`, as `diagnose_source` does. Raises ProblemError on errors."""
    problem, diagnostics = diagnose_source(source, directory, columns)
    if problem is None:
        raise ProblemError(diagnostics)
    return problem


def read_source(path: Path) -> Source:
    """Return the text of the file `path`. Raises GramgpError if it is unreadable or is not UTF-8."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return Source(file.read(MAX_CHARACTERS + 1), str(path))  # enough to detect an overlong file
    except OSError as error:
        raise GramgpError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise GramgpError(f"{path} is not UTF-8 text; save it with the encoding UTF-8") from None


def read_problem_file(path: Path | str) -> Problem:
    """Return the checked problem in the `.gpg` file `path`. Raises GramgpError if it is invalid."""
    return read_problem(read_source(Path(path)), Path(path).parent)


def bind_problem(problem: Problem, columns: ColumnTypes) -> Problem:
    """Return an unbound `problem` with `columns` as its inputs, or a bound one unchanged.

    The problem is checked again with the types of the columns. Raises ProblemError if that finds errors.
    """
    if not problem.is_unbound:
        return problem
    retained = {name: getattr(problem, name) for name in _NON_GRAMMAR_FIELDS}
    # Diagnostics point into the user's file, unless the grammar has been modified since it was read.
    source = problem.source
    if source is None or evolve(read_problem(source, Path()), **retained) != problem:
        source = Source(print_without_paths(problem))
    return evolve(read_problem(source, Path(), columns), **retained)


def read_program(text: str, problem: Problem) -> Expression:
    """Return the program that `text` denotes: the literal text in a text problem, or else an expression.

    The program need not derive from the grammar. Raises ProblemError as `read_expression` does.
    """
    return Template((text,)) if problem.is_text else read_expression(text, problem)


def read_expression(text: str, problem: Problem) -> Expression:
    """Parse an expression over the inputs, `let`s and functions of `problem`.

    Raises ProblemError if `text` has a syntax error, an unknown name or a type error.
    """
    collector = DiagnosticCollector(Source(text, "<program>"))
    symbols: dict[str, ReferenceClass] = {variable.name: Input for variable in problem.inputs}
    symbols |= {let.name: LetRef for let in problem.lets}
    symbols |= {rule.name: NonterminalRef for rule in problem.rules}
    constants = {constant.name: constant for constant in problem.constants}
    symbols |= dict.fromkeys(constants, Param)
    scope = Scope(
        collector, get_functions(problem), symbols, constants=constants, is_unbound=problem.is_unbound
    )
    program = scope.resolve_program(parse_expression(collector))
    if scope.has_untyped_strings:
        unifier = StringTypeUnifier(evolve(problem, rules=(), starts=()))
        unifier.add_expression(program, Type.TEXT if problem.is_text else Type.CATEGORY)
        program = unifier.convert_text_strings(program, scope.resolve_text_string)
    environment = TypeEnvironment(problem, collector)
    environment.name_types |= dict.fromkeys(scope.assumed_columns, Type.UNKNOWN)
    environment.infer_type(program)
    collector.raise_errors()
    return program
