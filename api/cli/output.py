"""Writing a command's output to a file or to standard output."""

from collections.abc import Iterable
from pathlib import Path

import click

from gramgp.support.atomic_write import report_write_errors, write_atomically
from gramgp.support.errors import GramgpError

_BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".parquet", ".pq", ".gz", ".zip")


def write_output(text: str, output: Path | None, *inputs: Path | None) -> None:
    """Write `text` to `output`, or to standard output for None or `-`. Refuse to overwrite `inputs`."""
    if output is None or str(output) == "-":
        click.echo(text, nl=False)
        return
    if output.suffix.lower() in _BINARY_SUFFIXES:
        raise GramgpError(f"the output is plain text, so it cannot be saved as a `{output.suffix}` file")
    if output.is_file() and is_same_as_any(output, inputs):
        raise GramgpError(f"{output} is an input of this command; choose another file for the output")
    with report_write_errors(output):
        write_atomically(output, text)


def is_same_as_any(path: Path, others: Iterable[Path | None]) -> bool:
    """Return whether `path` is the same file as one of `others`, following links."""
    return any(other and other.exists() and path.samefile(other) for other in others)
