"""The prelude: functions in `grammars/prelude.gpg` that every problem can call."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gramgp import grammars
from gramgp.dsl.ast.problem import Function, Problem, Source
from gramgp.dsl.ast.statements import FunctionStatement
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.name_resolution import Scope
from gramgp.dsl.syntax.parser import parse_statements


@cache
def load_prelude() -> Mapping[str, Function]:
    """Return the prelude's functions by name. The file is parsed once."""
    path = Path(grammars.__file__).with_name("prelude.gpg")
    return read_functions(Source(path.read_text(encoding="utf-8"), path.name))


def read_functions(source: Source) -> Mapping[str, Function]:
    """Return by name the functions of a bundled `source`, which call only operators and each other."""
    collector = DiagnosticCollector(source)
    statements = [item for item in parse_statements(collector) if isinstance(item, FunctionStatement)]
    scope = Scope(collector, functions={statement.name.name for statement in statements})
    functions = {statement.name.name: scope.resolve_function(statement) for statement in statements}
    collector.raise_errors()
    return functions


def get_functions(problem: Problem) -> Mapping[str, Function]:
    """Return the functions that `problem` can call, by name. Its definitions shadow those of the prelude."""
    return {**load_prelude(), **{function.name: function for function in problem.functions}}
