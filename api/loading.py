"""Locates and reads problems, without importing the compiler or the user's code."""

from collections.abc import Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any
lazy from importlib.resources import files

from attrs import evolve

from gramgp.dsl.analysis.reachability import get_python_references
from gramgp.dsl.ast.problem import Objective, Problem, Source
from gramgp.dsl.diagnostics import Diagnostic, ProblemError
from gramgp.dsl.frontend import diagnose_source, read_problem, read_source
from gramgp.dsl.objectives import merge_objectives, read_objective
from gramgp.support.encodings import normalize_encoding
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list, suggest_name
from gramgp.support.paths import split_command
lazy from gramgp.dsl.bnf.importer import diagnose_bnf, starts_with_bnf_rule
lazy from gramgp.tables import read_table

PathArgument = str | PathLike[str]
PROBLEM_SUFFIXES = (".gpg", ".gramgp")  # the second is for tools that take `.gpg` for GnuPG
BNF_SUFFIXES = (".bnf", ".pybnf")


def list_bundled_problems() -> dict[str, Path]:
    """Return the path of each problem that ships with gramgp, by name, in alphabetical order."""
    paths = (Path(str(file)) for file in files("gramgp.grammars").iterdir())
    return {path.stem: path for path in sorted(paths) if path.suffix == ".gpg" and path.stem != "prelude"}


def locate_problem(problem: PathArgument) -> Path:
    """Return the path of the file `problem` or else of the bundled problem. Raises GramgpError if neither."""
    path = Path(problem).expanduser()
    if path.suffix.lower() == ".json" and path.is_file():
        raise GramgpError(f"{path} is not a problem; a model is for `gramgp predict` and `gramgp export`")
    if path.exists() and not path.is_dir():
        return path
    if str(problem) in (examples := list_bundled_problems()):
        return examples[str(problem)]
    if (path / "problem.gpg").is_file():
        raise GramgpError(f"`{problem}` is a run directory; its problem is {path / 'problem.gpg'}")
    siblings = (str(file) for file in path.parent.glob("*") if file.suffix in PROBLEM_SUFFIXES + BNF_SUFFIXES)
    suggestion = suggest_name(str(problem), [*examples, *siblings])
    hint = f"did you mean `{suggestion}`?" if suggestion else "`gramgp examples` lists the bundled ones"
    raise GramgpError(f"`{problem}` is neither a file nor a bundled problem; {hint}")


def load(
    problem: PathArgument, data: Any = None, *, dialect: str | None = None, encoding: str | None = None
) -> Problem:
    """Read and check a `.gpg` or `.gramgp` file, a BNF file, or a bundled problem such as `mux6`.

    `data` is a table, and is read only for a BNF file's `GE_RANGE:dataset_n_vars`. `dialect` names the tool
    that a BNF file was written for. `encoding` is that of the problem's tables, overriding the file's.
    Raises ProblemError with the diagnostics if the problem has errors.
    """
    loaded, diagnostics = diagnose_file(locate_problem(problem), data, dialect, encoding)
    if loaded is None:
        raise ProblemError(diagnostics)
    return loaded


def diagnose_file(
    path: Path, data: Any, dialect: str | None, encoding: str | None
) -> tuple[Problem | None, list[Diagnostic]]:
    """Return the problem at `path`, or None if it has errors, and its diagnostics. See `load`."""
    source = read_source(path)
    if is_bnf(source):
        problem, diagnostics = import_bnf(source, data, dialect, encoding)
    elif dialect is not None:
        raise GramgpError(f"a dialect applies only to a BNF file, and {path} is not one")
    else:
        problem, diagnostics = diagnose_source(source, path.parent)
    if problem and encoding is not None:
        problem = evolve(problem, encoding=normalize_encoding(encoding))
    return problem, diagnostics


def is_bnf(source: Source) -> bool:
    """Return whether `source` is BNF, by its suffix or, if that is not a known one, by its first rule."""
    suffix = Path(source.name).suffix.lower()
    return suffix in BNF_SUFFIXES or (suffix not in PROBLEM_SUFFIXES and starts_with_bnf_rule(source.text))


def import_bnf(
    source: Source, data: Any, dialect: str | None, encoding: str | None
) -> tuple[Problem | None, list[Diagnostic]]:
    """Return the problem in the BNF `source`, or None if it has errors, and its diagnostics."""
    # PonyGE2 takes the last column for the target.
    count_inputs = cache(lambda: len(read_table(data, encoding).column_names) - 1)
    return diagnose_bnf(source, None if data is None else count_inputs, dialect)


def apply_objective_options(
    problem: Problem, path: Path, minimize: Sequence[str], maximize: Sequence[str]
) -> Problem:
    """Return `problem`, which was read from `path`, with the objectives of `--minimize` and `--maximize`.

    Their code is looked up in the problem's module directory if it exists there or the problem has Python
    code of its own, and otherwise in the working directory.
    """
    objectives = [read_objective(spec, False) for spec in minimize]
    objectives += [read_objective(spec, True) for spec in maximize]
    problem = merge_objectives(problem, objectives)
    if not (custom := next((objective for objective in objectives if objective.is_custom), None)):
        return problem
    directory = problem.module_directory or path.parent.resolve()
    is_local = get_python_references(evolve(problem, objectives=())) or has_code(directory, custom)
    return evolve(problem, module_directory=directory if is_local else Path.cwd())


def has_code(directory: Path, objective: Objective) -> bool:
    """Return whether `directory` holds the module of the custom `objective`, or a file of its command."""
    words = split_command(str(objective.reference))
    module = words[0].partition(".")[0]
    names = [f"{module}.py", f"{module}/__init__.py"] if objective.kind == "python" else words
    return any((directory / name).is_file() for name in names)


def parse(text: str) -> Problem:
    """Return the checked problem in the `.gpg` `text`, whose paths are relative to the working directory."""
    return read_problem(Source(text), Path())


def reject_untrusted_code(subject: str, references: Sequence[str]) -> None:
    """Raise GramgpError, which says that `subject` would run the code `references`, unless that is empty."""
    if references:
        hint = "If you trust it, give --trust or `trust=True`"
        raise GramgpError(f"{subject} would run Python code: {format_name_list(references)}. {hint}")
