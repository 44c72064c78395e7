"""`learn`: reads the programs of runs and files, and learns a grammar from them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from gramgp.dsl.ast.expressions import Template, count_nodes, walk
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.diagnostics import ProblemError
from gramgp.dsl.frontend import read_expression, read_problem_file, read_program, read_source
from gramgp.dsl.printing.formatter import format_problem
from gramgp.dsl.syntax.parser import MAX_CHARACTERS
from gramgp.loading import PathArgument, load
from gramgp.runtime.library.corpus_parser import CorpusParser, Example, expand_example
from gramgp.runtime.library.learner import DEFAULT_MAX_PIECES, Library, learn_library
from gramgp.support.atomic_write import report_write_errors, write_atomically
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count
lazy from gramgp.persistence.output_directory import ODE_FILE, list_run_files
lazy from gramgp.persistence.run_json import read_run_records
lazy from gramgp.result import Result
lazy from gramgp.runtime.model.program import Program
lazy from gramgp.runtime.scorecard.grammar import list_point_forms

MAX_REPORTED_FAILURES = 20
MAX_ADDED_NODES = 10_000  # by expanding a program; nested calls that copy an argument grow exponentially

type ProgramSource = str | Program | Result | PathLike[str]


class CorpusEntry(NamedTuple):
    """A program at a `location`, which messages name. The first of its `readings` that derives is used."""

    location: str
    readings: list[Example]
    error: str = ""  # why there are none, or why none derives
    is_optional: bool = False  # whether it is skipped if none derives


def learn(
    problem: Problem | PathArgument,
    programs: ProgramSource | Iterable[ProgramSource],
    *,
    max_pieces: int = DEFAULT_MAX_PIECES,
    out: PathArgument | None = None,
) -> Problem:
    """Return `problem` with up to `max_pieces` pieces of `programs`, their weights, and no `start`.

    An item of `programs` is a program or its text, a `Result`, or the `Path` of a run directory or of a file
    with one program a line. The result is also written to the `.gpg` file `out`. No code that a problem
    names is run. Raises GramgpError, which names each program that does not derive.
    """
    if not isinstance(max_pieces, int) or max_pieces < 0:
        raise GramgpError(f"`max_pieces` must be an integer of at least 0, not {max_pieces!r}")
    if not isinstance(problem, Problem | str | PathLike):
        raise GramgpError(
            f"`problem` must be a Problem, a path or a bundled name, not {type(problem).__name__}"
        )
    problem = problem if isinstance(problem, Problem) else load(problem)
    sources = programs if isinstance(programs, Iterable) and not isinstance(programs, str) else [programs]
    entries = [*_read_source(source, f"programs[{index}]", problem) for index, source in enumerate(sources)]
    learnt = learn_from_entries(problem, entries, max_pieces).problem
    if out is not None:
        with report_write_errors(path := Path(out).expanduser()):
            write_atomically(path, format_problem(learnt, path.parent))
    return learnt


def learn_from_entries(problem: Problem, entries: list[CorpusEntry], max_pieces: int) -> Library:
    """Return what `problem` learns from `entries`. Raises GramgpError if there is none, or one fails."""
    for entry in entries:
        _check_expanded_size(entry, problem)
    parser = CorpusParser(problem, [*entry.readings for entry in entries])
    derivations, failures, start = [], [], 0
    for entry in entries:
        indices = range(start, start := start + len(entry.readings))
        if derivation := next(filter(None, map(parser.parse_example, indices)), None):
            derivations.append(derivation)
        elif not entry.is_optional:
            failures.append((entry, indices.stop - 1))  # the last reading is the least literal one
    if failures:
        lines = [
            f"{entry.location}: {entry.error or parser.explain_failure(index)}"
            for entry, index in failures[:MAX_REPORTED_FAILURES]
        ]
        lines += [f"and {len(failures) - len(lines):,} more"] * (len(failures) > len(lines))
        heading = f"the grammar does not derive {format_count(len(failures), 'program')}"
        raise GramgpError("\n".join([heading, *lines]))
    if not derivations:
        raise GramgpError("there are no programs to learn from")
    return learn_library(problem, derivations, max_pieces)


def _check_expanded_size(entry: CorpusEntry, problem: Problem) -> None:
    """Raise GramgpError if expanding the definitions that `problem` lacks adds over `MAX_ADDED_NODES`."""
    for example in entry.readings:
        limit = count_nodes(example.expression) + MAX_ADDED_NODES
        if next(islice(walk(expand_example(example, problem)), limit, None), None):
            raise GramgpError(
                f"{entry.location}: the program has over {limit:,} nodes once the functions that the grammar "
                "lacks are expanded; leave it out, or learn with the grammar that defines them"
            )


def _read_source(source: ProgramSource, location: str, problem: Problem) -> Iterable[CorpusEntry]:
    if isinstance(source, str):
        return [_read_string(source, location, problem)]
    if isinstance(source, PathLike):
        path = Path(source).expanduser()
        return read_run_entries(path) if path.is_dir() else read_file_entries(path, problem)
    if isinstance(source, Result):  # the program of a saved run has no rules of its own
        source = evolve(
            source.best, problem=source.best.problem if source.problem.is_unbound else source.problem
        )
    if not isinstance(source, Program):
        raise GramgpError(
            f"{location} must be a text, a Program, a Result or a Path, not {type(source).__name__}"
        )
    expression = Template((source.text,)) if source.problem.is_text else source.expression
    return [CorpusEntry(location, [Example(expression, source.problem)])]


def _read_string(text: str, location: str, problem: Problem) -> CorpusEntry:
    """Return `text` as a program. If it is also a path, the error says so, and a run's path never derives."""
    entry = _read_text(text, location, problem)
    if not ((path := Path(text)).name and path.exists()):  # "", "." and "/" have no name
        return entry
    error = f"a string is read as a program; for the file or directory, pass Path({text!r})"
    has_runs = any(file.name == "run.json" for file in list_run_files(path))
    return entry._replace(readings=[] if has_runs else entry.readings, error=error)


def read_run_entries(directory: Path) -> Iterator[CorpusEntry]:
    """Yield the recommended program of each run in `directory`. Raises GramgpError if there is no run."""
    if directory.is_file():
        raise GramgpError(f"{directory} is not a run directory; give a file of programs with --programs")
    if (directory / ODE_FILE).exists():
        raise GramgpError(
            f"{directory} holds differential equations; "
            "write their right sides in a file, one a line, and give it with --programs"
        )
    for path, record in read_run_records(directory).items():
        source = read_problem_file(path / "problem.gpg")
        if record.vote and list_point_forms(source):
            raise GramgpError(
                f"{path} holds a scorecard, which is not a program of its grammar; leave it out"
            )
        yield _read_text(record.best.text, str(path), source)


def read_file_entries(path: Path, problem: Problem) -> Iterator[CorpusEntry]:
    """Yield the program on each line of the file `path` that is neither blank nor a comment."""
    if len(text := read_source(path).text) > MAX_CHARACTERS:
        raise GramgpError(f"{path} is longer than the limit of {MAX_CHARACTERS:,} characters; split it")
    for number, line in enumerate(text.split("\n"), 1):
        is_comment = line.lstrip().startswith("#")
        if line.strip() and (problem.is_text or not is_comment):
            entry = _read_text(line, f"{path}:{number}", problem)
            yield entry._replace(
                readings=entry.readings + _list_text_readings(line, problem), is_optional=is_comment
            )


def _read_text(text: str, location: str, problem: Problem) -> CorpusEntry:
    try:
        return CorpusEntry(location, [Example(read_program(text, problem), problem)])
    except ProblemError as error:
        return CorpusEntry(location, [], error.diagnostics[0].message)


def _list_text_readings(line: str, problem: Problem) -> list[Example]:
    """Return what else a `line` may mean in a text problem: itself stripped, or the string that it quotes."""
    readings = [Example(Template((line.strip(),)), problem)] * (problem.is_text and line != line.strip())
    if problem.is_text and line.strip().startswith(('"', "'")):
        with suppress(ProblemError):
            readings.append(Example(read_expression(line, problem), problem))
    return readings
