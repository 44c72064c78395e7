"""The `learn` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from gramgp.cli import options
from gramgp.cli.output import write_output
from gramgp.support.messages import format_count
from gramgp.support.text_table import format_text_table
lazy from gramgp.dsl.ast.problem import Problem
lazy from gramgp.dsl.printing.expression_printer import print_expression, print_name
lazy from gramgp.dsl.printing.formatter import format_problem
lazy from gramgp.dsl.printing.problem_printer import print_definitions
lazy from gramgp.learning import learn_from_entries, read_file_entries, read_run_entries
lazy from gramgp.loading import load, locate_problem
lazy from gramgp.runtime.library.learner import DEFAULT_MAX_PIECES, Library


@click.command()
@options.problem
@click.argument("directories", nargs=-1, type=options.FILE, metavar="[RUN_DIRECTORY]...")
@click.option(
    "--programs", "files", type=options.FILE, multiple=True, metavar="FILE", help="One program a line."
)
@click.option("--max-pieces", type=click.IntRange(0), metavar="N", help="The most new pieces; 30 by default.")
@options.data
@options.encoding
@options.dialect
@options.output
def learn(
    problem: str,
    directories: tuple[Path, ...],
    files: tuple[Path, ...],
    max_pieces: int | None,
    data: Path | None,
    output: Path | None,
    **load_options: Any,
) -> None:
    """Learn a grammar from the programs of many runs.

    It has the language of PROBLEM, and makes the pieces that the programs share more likely.
    """
    if not (directories or files):
        raise click.UsageError("give run directories, or a file of programs with --programs")
    loaded = load(problem, data, **load_options)
    if data and loaded.target:
        loaded = evolve(loaded, data=data.expanduser().resolve())
    entries = [*read_run_entries(directory.expanduser()) for directory in directories]
    entries += [*read_file_entries(file.expanduser(), loaded) for file in files]
    library = learn_from_entries(loaded, entries, DEFAULT_MAX_PIECES if max_pieces is None else max_pieces)
    is_piped = output is None or str(output) == "-"
    text = format_problem(library.problem, output.parent if output else Path())
    write_output(text, output, locate_problem(problem), loaded.data, data, *files)
    click.echo("\n\n".join(_describe_library(library, loaded)), err=is_piped)


def _describe_library(library: Library, original: Problem) -> Iterator[str]:
    """Yield paragraphs with the totals, the pieces and the new definitions."""
    before, after = library.description_lengths
    yield (
        f"Learnt the weights and {format_count(len(library.pieces), 'piece')} "
        f"from {format_count(library.program_count, 'program')}. "
        f"Their description length went from {before:,.0f} to {after:,.0f} nats."
    )
    if library.pieces:
        rows = [
            (
                f"{piece.use_count:,}",
                f"{piece.gain:,.0f}",
                f"{print_name(piece.rule)} -> {print_expression(piece.body)}",
            )
            for piece in library.pieces
        ]
        yield format_text_table([("uses", "nats saved", "piece"), *rows])
    known = set(print_definitions(original))
    if definitions := [line for line in print_definitions(library.problem) if line not in known]:
        yield "\n".join(definitions)
