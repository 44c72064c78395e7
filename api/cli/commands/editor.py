"""The commands for editing a problem file: `fmt` and `lsp`."""

import os
import signal
import sys
from pathlib import Path

import click

from gramgp.support.atomic_write import report_write_errors, write_atomically
from gramgp.support.errors import GramgpError
from gramgp.support.optional_dependencies import import_optional
lazy from gramgp.dsl.diagnostics import ProblemError
lazy from gramgp.dsl.frontend import read_source
lazy from gramgp.dsl.printing.formatter import format_source, restore_line_endings
lazy from gramgp.dsl.syntax.parser import MAX_CHARACTERS
lazy from gramgp.loading import is_bnf, locate_problem
lazy from gramgp.lsp.server import server


@click.command()
@click.argument("problems", nargs=-1, required=True, metavar="PROBLEM...")
@click.option("--check", is_flag=True, help="Change nothing, and exit with status 1 if a file would change.")
def fmt(problems: tuple[str, ...], check: bool) -> None:
    """Format .gpg or .gramgp files, keeping their comments and meaning."""
    status = 0
    for problem in problems:
        try:
            if _format_file(path := locate_problem(problem), check):
                click.echo(f"{'would format' if check else 'formatted'} {click.format_filename(path)}")
                status = max(status, int(check))
        except ProblemError as error:
            click.echo(f"{error}\n\n{problem} is left as it was", err=True)
            status = 2
        except GramgpError as error:
            click.echo(f"error: {error}", err=True)
            status = 2
    sys.exit(status)


def _format_file(path: Path, is_dry_run: bool) -> bool:
    """Format the file `path` in place, unless `is_dry_run`. Return whether formatting changes its text."""
    if not path.is_file():
        raise GramgpError(f"{path} is not a regular file, so it cannot be formatted in place")
    if is_bnf(source := read_source(path)):
        raise GramgpError(f"{path} is a BNF file; `gramgp import` makes a `.gpg` file of it")
    text = format_source(source)
    if len(text) > MAX_CHARACTERS:
        raise GramgpError(f"formatted, {path} would pass the limit of {MAX_CHARACTERS:,} characters")
    if text != source.text and not is_dry_run:
        if not os.access(path, os.W_OK):  # an atomic replacement checks only the directory's permissions
            raise GramgpError(f"cannot write to {path}: it is read-only")
        with report_write_errors(path):
            write_atomically(path, restore_line_endings(path.read_bytes().decode(), text))
    return text != source.text


@click.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some editors always pass it
def lsp() -> None:
    """Run the language server on standard input and output."""
    import_optional("pygls", "lsp")
    # There is no state to save, and a clean shutdown would wait for the thread that reads the input.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    server.start_io()
