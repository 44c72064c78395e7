"""Tokenization of delimited text into cells. The text is normalized to strict CSV, which Polars parses."""

import re
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from attrs import frozen
from numpy.typing import NDArray

SPACES = " "  # as a separator, any run of spaces and tabs
NO_SEPARATOR = "\x1f"  # the separator of a file that has one column
# Polars silently pads a short row, so this sentinel cell is appended to each line to record its length.
_END = "\x1e"
_PADDING = '" \t\v\f\r'  # the ASCII characters that may surround the content of a cell
RESERVED = ("\0", NO_SEPARATOR, _END)


class UnclosedQuoteError(Exception):
    """The text ends inside a quoted cell, which starts `line_offset` lines after the text's first line."""

    def __init__(self, line_offset: int) -> None:
        self.line_offset = line_offset


@frozen(eq=False)
class TokenizedRows:
    """The cells of a block of text. Each array has one entry per row of `cells`."""

    cells: pl.DataFrame  # strings without surrounding whitespace; null where a cell is empty
    lengths: NDArray[np.int64]  # the number of cells in the source row
    line_numbers: NDArray[np.int64]  # of the row's first line
    is_blank: NDArray[np.bool_]  # the row has only separators


def tokenize_rows(
    text: str, separator: str, first_line: int = 1, max_width: int = sys.maxsize, has_bare_na: bool = False
) -> TokenizedRows:
    """Split `text`, which ends in a newline, into rows. Raises UnclosedQuoteError if it ends inside quotes.

    A row of more than `max_width` cells is truncated, and its length is `max_width + 1`. With `has_bare_na`,
    an unquoted `NA` is an empty cell.
    """
    if '"' in text:
        text = _normalize_quotes(text, separator)
    if separator == SPACES:
        text = _edit_unquoted(text, _collapse_spaces)
    if has_bare_na and "NA" in text:
        boundary = re.escape(separator) + "\n"
        text = _edit_unquoted(text, partial(re.sub, f"NA(?<![^{boundary}]NA)(?=[{boundary}])", ""))
    terminator = f"{separator}{_END}\n"
    data = text.encode().replace(b"\n", terminator.encode())
    width = min(max_width, text.count(separator, 0, text.index("\n")) + 1)
    cells, lengths = _parse_cells(data, separator, width)
    if lengths.max() > width:
        unquoted_lines = '"'.join(text.split('"')[::2]).split("\n")
        width = min(max_width, max(line.count(separator) for line in unquoted_lines) + 1)
        cells, lengths = _parse_cells(data, separator, width)
    line_numbers = first_line + np.arange(len(cells))
    if '"' in text and len(cells) < text.count("\n"):  # a quoted cell spans lines
        newline_counts = cells.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_numpy()[:, 0]
        line_numbers[1:] += newline_counts.cumsum(dtype=np.int64)[:-1]
        cells = cells.select(pl.all().str.replace_all(terminator, "\n", literal=True))
    # A leading `""` marks a row of missing values, as opposed to a blank row.
    is_quoted_empty = (cells.to_series() == "").fill_null(False).to_numpy()
    has_padding = not text.isascii() or any(mark in text for mark in _PADDING if mark != separator)
    if has_padding or lengths.min() < width:  # this step costs twice as much as parsing
        cells = cells.select(pl.all().str.strip_chars().replace(["", _END], [None, None]))
    is_empty = cells.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    return TokenizedRows(cells, lengths, line_numbers, is_empty & ~is_quoted_empty & (lengths <= width))


def _parse_cells(data: bytes, separator: str, width: int) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """Return the first `width` cells of each row of `data`, and the rows' lengths, capped at `width + 1`."""
    header = separator.join(map(str, range(width + 1))).encode() + b"\n"
    cells = pl.read_csv(header + data, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    lengths = np.full(len(cells), width + 1)
    for index in range(width, -1, -1):
        lengths[(cells.to_series(index) == _END).fill_null(False).to_numpy()] = index
        if lengths.max() <= width:
            break
    return cells.drop(str(width)), lengths


def _normalize_quotes(text: str, separator: str) -> str:
    """Return `text` without padding around quoted cells, and with cells such as `5" pipe` quoted."""
    boundary = " \t\n" if separator == SPACES else re.escape(separator) + "\n"
    start, content, end = f"(?<![^{boundary}])", '(?:[^"]++|"")*+', f"(?=[{boundary}])"
    if re.fullmatch(f'(?:[^"]*+{start}"{content}"{end})*+[^"]*+', text):
        return text

    def normalize_cell(match: re.Match[str]) -> str:
        if match["open"]:
            raise UnclosedQuoteError(text.count("\n", 0, match.start()))
        return match["quoted"] or '"' + match[0].replace('"', '""') + '"'

    pad = "" if separator == SPACES else " *+"
    quoted, unclosed = f'{pad}(?P<quoted>"{content}"){pad}{end}', f'{pad}(?P<open>"){content}\\Z'
    return re.sub(f'{start}(?:{quoted}|{unclosed}|[^{boundary}"]*+"[^{boundary}]*+)', normalize_cell, text)


def _edit_unquoted(text: str, edit: Callable[[str], str]) -> str:
    """Return `text` with `edit`, which must not add or remove quotes, applied outside its quoted cells."""
    parts = text.split('"')
    parts[::2] = edit('"'.join(parts[::2])).split('"')
    return '"'.join(parts)


def _collapse_spaces(text: str) -> str:
    """Return `text` with one space for each run of spaces and tabs, and none at either end of a line."""
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")
