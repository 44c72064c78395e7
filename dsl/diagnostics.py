"""Errors and warnings about source text as data, their collection, and their rendering."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property

from attrs import frozen

from gramgp.dsl.ast.expressions import Span
from gramgp.dsl.ast.problem import Source
from gramgp.support.errors import GramgpError

MAX_ERRORS = 50
_MAX_CONTEXT = 100  # characters of a long line that are shown on each side of the caret


@frozen
class Diagnostic:
    """An error or a warning, with its source location and an optional suggested `fix`.

    `line` and `column` count from 1, in characters. The `length` marked characters lie within `source_line`.
    """

    message: str
    file: str
    line: int
    column: int
    length: int
    source_line: str
    fix: str | None = None
    is_error: bool = True

    def render(self) -> str:
        """Return the location and the message, the source line with carets below it, and the fix."""
        before, rest = self.source_line[: self.column - 1], self.source_line[self.column - 1 :]
        before = _sanitize_text(before if len(before) <= _MAX_CONTEXT else "..." + before[-_MAX_CONTEXT:])
        rest = _sanitize_text(rest if len(rest) <= _MAX_CONTEXT else rest[:_MAX_CONTEXT] + "...")
        severity = "error" if self.is_error else "warning"
        lines = [
            f"{self.file}:{self.line}:{self.column}: {severity}: {_sanitize_text(self.message)}",
            f"    {before}{rest}".rstrip(),
            "    " + " " * _measure_width(before) + "^" * max(1, _measure_width(rest[: self.length])),
        ]
        return "\n".join([*lines, f"    fix: {_sanitize_text(self.fix)}"] if self.fix else lines)


def _sanitize_text(text: str) -> str:
    """Return `text` without byte-order marks, and with spaces for the control characters of a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).replace("\ufeff", "")


def _measure_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


class ProblemError(GramgpError):
    """Source text has errors. `diagnostics` holds them together with its warnings."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(diagnostic.render() for diagnostic in self.diagnostics)


class DiagnosticCollector:
    """Accumulates the diagnostics of one `source`. A span of None denotes the start of the text."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.error_count = 0
        self._diagnostics: list[Diagnostic] = []

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The errors and warnings so far, in source order."""
        return sorted(self._diagnostics, key=lambda diagnostic: (diagnostic.line, diagnostic.column))

    def error(self, span: Span | None, message: str, fix: str | None = None) -> None:
        """Record an error at `span`. Raises ProblemError once there are more than `MAX_ERRORS`."""
        self.error_count += 1
        if self.error_count > MAX_ERRORS:
            message = f"more than {MAX_ERRORS} errors; the rest are not shown"
            raise ProblemError([*self.diagnostics, self._locate_message(span, message, None, True)])
        self._diagnostics.append(self._locate_message(span, message, fix, True))

    def warn(self, span: Span | None, message: str, fix: str | None = None) -> None:
        """Record a warning at `span`."""
        self._diagnostics.append(self._locate_message(span, message, fix, False))

    def add_fatal_error(self, span: Span | None, message: str, fix: str | None = None) -> ProblemError:
        """Record an error at `span`, and return an exception with all diagnostics for the caller to raise."""
        self.error(span, message, fix)
        return ProblemError(self.diagnostics)

    def raise_errors(self) -> None:
        """Raise ProblemError if any error has been recorded."""
        if self.error_count:
            raise ProblemError(self.diagnostics)

    @cached_property
    def _line_starts(self) -> list[int]:
        """The offset of each line of the source. The first line starts after any byte-order mark."""
        newlines = re.finditer(r"\r\n?|\n", self.source.text)
        return [int(self.source.text.startswith("\ufeff")), *(newline.end() for newline in newlines)]

    def _locate_message(self, span: Span | None, message: str, fix: str | None, is_error: bool) -> Diagnostic:
        """Return a diagnostic with the line and column of `span`, which is truncated to its first line."""
        starts = self._line_starts
        span = span or Span(starts[0], starts[0])
        line = bisect_right(starts, span.start, lo=1)
        start, end = starts[line - 1], starts[line] if line < len(starts) else None
        text = self.source.text[start:end].rstrip("\r\n")
        column, length = span.start - start + 1, max(0, min(span.end, start + len(text)) - span.start)
        return Diagnostic(message, self.source.name, line, column, length, text, fix, is_error)
