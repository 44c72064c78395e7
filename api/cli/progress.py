"""Progress and notes on standard error."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack, redirect_stdout, suppress
from time import monotonic
from typing import Self

import click
lazy from rich.console import Console
lazy from rich.status import Status
lazy from rich.text import Text

lazy from gramgp.compiler.jit.compile_timer import on_compile
lazy from gramgp.runtime.search.history import GenerationStatistics


def write_message(text: str) -> None:
    """Write a line to standard error. A closed pipe or terminal is ignored, so that the run continues."""
    with suppress(OSError):
        click.echo(text, file=sys.stderr)


class Progress(ExitStack):
    """A status line that is redrawn on a terminal, and printed every five seconds otherwise.

    Within the context, standard output goes to standard error, so user code cannot corrupt a result.
    """

    def __init__(self) -> None:
        super().__init__()
        self.prefix = ""
        self._is_terminal = sys.stderr.isatty()
        self._status: Status | None = None
        self._written_notes: set[str] = set()
        self._compiled_count = 0
        self._next_update = monotonic() + (0.1 if self._is_terminal else 2.0)

    def __enter__(self) -> Self:
        self.enter_context(redirect_stdout(sys.stderr))
        self.enter_context(on_compile.set(self._show_compilation))
        return self

    def write_notes(self, notes: Iterable[str]) -> None:
        """Write those of `notes` that have not been written before."""
        for note in notes:
            if note not in self._written_notes:
                self._written_notes.add(note)
                write_message(f"note: {note}")

    def show_status(self, text: str) -> None:
        """Show `text` after `prefix`, unless the last update was too recent."""
        if monotonic() < self._next_update:
            return
        self._next_update = monotonic() + (0.1 if self._is_terminal else 5.0)
        if self._is_terminal:
            self._status = self._status or self.enter_context(Console(stderr=True).status(""))
            self._status.update(Text(self.prefix + text))
        else:
            write_message(self.prefix + text)

    def _show_compilation(self, function_name: str) -> None:
        self.write_notes(["compiling for this machine, which is needed once for each kind of problem"])
        self._compiled_count += 1
        self.show_status(f"compiling function {self._compiled_count}, {function_name.lstrip('_')}")

    def show_generation(self, row: GenerationStatistics) -> None:
        """Show `row` as the status. A single run shows none in its first 0.1 s."""
        if monotonic() >= self._next_update and (self.prefix or row.seconds >= 0.1):
            self.show_status(
                f"generation {row.generation:,}, {row.evaluations:,} programs, {row.seconds:.1f} s, "
                f"best {row.best_loss:.5g}"
            )
