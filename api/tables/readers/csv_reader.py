"""The reader of delimited text: CSV, TSV and similar formats, read in blocks of bounded size."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

import polars as pl

from gramgp.support.errors import GramgpError
from gramgp.tables.readers.column_builder import Block, pack_blocks
from gramgp.tables.readers.csv_tokenizer import RESERVED, TokenizedRows, UnclosedQuoteError, tokenize_rows
from gramgp.tables.readers.dialect_detection import detect_separator, tokenize_head, uncomment_header
from gramgp.tables.readers.header_detection import HEAD_ROWS, Layout, detect_layout, get_extent
from gramgp.tables.table import Table

BLOCK_CHARACTERS = 1 << 22
_MAX_CELL_LENGTH = 1 << 24
_MAX_EXTRA_CELLS = 16  # from trailing separators, beyond the width of the first rows


def read_delimited(file: TextIO, name: str) -> Table:
    """Return the table in `file`, whose separator, header and decimal mark are detected from its first rows.

    `name` identifies the file in messages. Raises GramgpError if the file is empty or malformed.
    """
    texts = _read_text_blocks(file, name)
    first_text = next(texts, "").removeprefix("\N{BYTE ORDER MARK}")
    separator = detect_separator(first_text)
    head, line_numbers = tokenize_head(first_text, separator)
    if not any(map(any, head)):
        raise GramgpError(f"{name} is empty")
    head = uncomment_header(head, separator)
    layout = detect_layout(head)
    start_line = line_numbers[layout.start]
    max_width = max(map(len, head[layout.start :])) + _MAX_EXTRA_CELLS
    has_bare_na = _quotes_all_text(first_text, separator, start_line)
    tokenized = _tokenize_blocks(first_text, texts, separator, max_width, has_bare_na, name)
    blocks = (_extract_data_rows(rows, layout, start_line, name) for rows in tokenized)
    notes = layout.format_notes(head, f"line {start_line}")
    return pack_blocks(name, separator, layout.headers, head[layout.data_start :], blocks, notes)


def _quotes_all_text(text: str, separator: str, header_line: int) -> bool:
    """Return whether the file quotes its names and labels, as R does, so that a bare `NA` is not a label."""
    header, _, body = text.split("\n", header_line - 1)[-1].partition("\n")
    return '"' in body and bool(re.fullmatch(f'(?:"[^"]*"{re.escape(separator)}?)+', header))


def _read_text_blocks(file: TextIO, name: str) -> Iterator[str]:
    """Yield `file` in blocks that end in a newline. Raises GramgpError for a RESERVED control character."""
    # The extra lines complete the last line, and give the first block HEAD_ROWS rows even in a wide table.
    while text := file.read(BLOCK_CHARACTERS) + "".join(islice(file, HEAD_ROWS)):
        if any(character in text for character in RESERVED):
            hint = "if it is text, give its encoding with --encoding"
            raise GramgpError(f"{name} has control characters; {hint}")
        yield text if text.endswith("\n") else text + "\n"


def _tokenize_blocks(
    text: str, next_texts: Iterator[str], separator: str, max_width: int, has_bare_na: bool, name: str
) -> Iterator[TokenizedRows]:
    """Tokenize `text` and then `next_texts`. A block that ends inside quotes is joined to the next."""
    line = 1
    while text:
        try:
            yield tokenize_rows(text, separator, line, max_width, has_bare_na)
        except UnclosedQuoteError as error:
            continuation = next(next_texts, "")
            if not continuation or len(text) > _MAX_CELL_LENGTH + BLOCK_CHARACTERS:
                raise GramgpError(f"{name}, line {line + error.line_offset}: unclosed quote") from None
            text += continuation
        else:
            line += text.count("\n")
            text = next(next_texts, "")


def _extract_data_rows(rows: TokenizedRows, layout: Layout, start_line: int, name: str) -> Block:
    """Return the `rows` below the header, with one cell per column. The table begins at `start_line`.

    A blank line is a row if it has separators, or if the table has one column. Raises GramgpError for a
    row with too few or too many cells.
    """
    width, min_width = len(layout.headers), get_extent(layout.headers)
    is_below_header = rows.line_numbers >= start_line + layout.has_header
    is_data = is_below_header & (~rows.is_blank | (rows.lengths > 1) | (min_width == 1))
    is_ragged = (rows.lengths < min_width) | (rows.lengths > rows.cells.width)
    for extra_column in rows.cells.get_columns()[width:]:
        is_ragged |= extra_column.is_not_null().to_numpy()
    is_ragged &= is_below_header & ~rows.is_blank
    if is_ragged.any():
        row = int(is_ragged.argmax())
        if (length := rows.lengths[row]) < min_width:
            cause = f"only {length} of the {min_width} cells of line {start_line}; complete it or remove it"
        else:
            cause = f"more cells than the {min_width} of line {start_line}; quote any cell with a separator"
        raise GramgpError(f"{name}, line {rows.line_numbers[row]} has {cause}")
    padding = (pl.lit(None, pl.String).alias(str(index)) for index in range(rows.cells.width, width))
    cells = rows.cells[:, :width].with_columns(padding)
    cells = cells if is_data.all() else cells.filter(is_data)
    return cells, rows.line_numbers[is_data], rows.is_blank[is_data]
