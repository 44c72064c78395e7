"""Detection of a text file's separator, and of a commented header, from its first rows."""

import re
from collections.abc import Sequence

from gramgp.tables.readers.csv_tokenizer import NO_SEPARATOR, SPACES, UnclosedQuoteError, tokenize_rows
from gramgp.tables.readers.header_detection import HEAD_ROWS, Row, detect_layout, get_mode
from gramgp.tables.value_parsing import is_number

_SEPARATORS = "\t;|,"  # in order of increasing likelihood inside a cell
_HEAD = re.compile(rf"(?:\s*+.*\n){{1,{HEAD_ROWS}}}")
_COMMENT_PREFIX = re.compile(r"^#+ +(?!of\b)")


def tokenize_head(text: str, separator: str) -> tuple[list[Row], list[int]]:
    """Return the rows in the first HEAD_ROWS non-blank lines of `text`, and the line number of each row."""
    if not (match := _HEAD.match(text)):
        return [], []
    try:
        rows = tokenize_rows(match[0], separator)
    except UnclosedQuoteError:  # the head may end inside a cell; a real error is reported with the data rows
        rows = tokenize_rows(match[0] + '"\n', separator)
    cells = rows.cells.fill_null("").rows()
    return [row[:length] for row, length in zip(cells, rows.lengths, strict=True)], rows.line_numbers.tolist()


def uncomment_header(rows: list[Row], separator: str) -> list[Row]:
    """Return `rows` without the `# ` that NumPy and gnuplot write before a header, if there is no other."""
    start = next((index for index, row in enumerate(rows) if any(row) and row[0][:1] != "#"), 0)
    header_index = max((index for index in range(start) if any(rows[index])), default=None)
    if header_index is None or detect_layout(rows[start:]).has_header:
        return rows
    first, *rest = rows[header_index]
    is_prefix_cell = separator == SPACES and first == "#" and len(rest) >= _get_typical_width(rows)
    header = rest if is_prefix_cell else [_COMMENT_PREFIX.sub("", first), *rest]
    return [*rows[:header_index], header, *rows[header_index + 1 :]]


def detect_separator(text: str) -> str:
    """Return the separator of the table at the start of `text`: one of _SEPARATORS, SPACES or NO_SEPARATOR.

    A separator that gives a header as wide as the rows is preferred, and of several, the one that gives
    the most numeric cells.
    """
    heads = {char: tokenize_head(text, char)[0] for char in _SEPARATORS if char in text[: 1 << 20]}
    candidates = [char for char, rows in heads.items() if _get_typical_width(rows) > 1]
    if with_header := [char for char in candidates if _has_matching_header(heads[char])]:
        return max(with_header, key=lambda char: sum(sum(map(is_number, row)) for row in heads[char][-20:]))
    spaced_rows = tokenize_head(text, SPACES)[0]
    if candidates and not (candidates in ([","], ["\t"]) and _has_only_decimal_commas(spaced_rows)):
        return candidates[0]
    if _get_typical_width(spaced_rows) > 1 and _is_space_separated(spaced_rows):
        return SPACES
    # A header with separators above rows without any is a ragged table, not a single column.
    return next((char for char, rows in heads.items() if len(next(filter(any, rows), "")) > 1), NO_SEPARATOR)


def _get_typical_width(rows: Sequence[Row]) -> int:
    """Return the most common length of the non-blank `rows`, ignoring the first unless it is the only one."""
    lengths = [len(row) for row in rows if any(row)]
    return get_mode(lengths[1:] or lengths)


def _has_matching_header(rows: list[Row]) -> bool:
    """Return whether `rows` have a header whose length is within one cell of their typical width."""
    layout = detect_layout(rows)
    return layout.has_header and abs(len(layout.headers) - _get_typical_width(rows)) <= 1


def _is_space_separated(rows: list[Row]) -> bool:
    """Return whether `rows`, which were split at spaces, are columns and not the words of one text column."""
    rows = list(filter(any, rows))
    layout = detect_layout(rows)
    if not layout.has_header and layout.start:
        return all(map(is_number, rows[layout.start]))
    has_numbers = sum(any(map(is_number, row)) for row in rows) >= len(rows) / 2
    return has_numbers or len(set(map(len, rows))) == 1


def _has_only_decimal_commas(rows: list[Row]) -> bool:
    """Return whether `rows`, which were split at spaces, have a header and no comma outside of a number."""
    layout = detect_layout(uncomment_header(rows, SPACES))
    if not layout.has_header or any("," in header for header in layout.headers):
        return False
    return all(is_number(cell) for row in rows[layout.data_start :] for cell in row if "," in cell)
