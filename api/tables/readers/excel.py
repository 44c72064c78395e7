"""The reader of Excel workbooks. A numeric cell keeps its value, and a text cell is parsed as in CSV."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np

from gramgp.dsl.ast.expressions import format_label
from gramgp.support.errors import GramgpError
from gramgp.support.optional_dependencies import import_optional
from gramgp.tables.raw_column import NO_CODE, RawColumn, UnsavedFormula
from gramgp.tables.readers.column_builder import build_table
from gramgp.tables.readers.header_detection import HEAD_ROWS, detect_layout
from gramgp.tables.readers.worksheet import CellRange, Value, iterate_rows, read_sheet
from gramgp.tables.table import Table
from gramgp.tables.value_parsing import detect_decimal_mark


def read_workbook(file: BinaryIO, name: str) -> Table:
    """Return the table in the first visible sheet that has one, or else in the first that is not empty.

    `name` identifies the file in messages. Raises GramgpError if the workbook is empty or invalid.
    """
    # The calamine readers are faster, but read an error cell such as #DIV/0! as a missing value.
    openpyxl = import_optional("openpyxl", "excel")
    try:
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # about unsupported styles
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook,
        ):
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            sheet = max(sheets, key=_score_sheet)
            if not _score_sheet(sheet):
                raise GramgpError(f"{name} is empty")
            notes = [f"of {len(sheets)} sheets, `{sheet.title}` was read"] if len(sheets) > 1 else []
            return _build_sheet_table(name, *read_sheet(sheet), notes)
    except GramgpError:
        raise
    except Exception as error:  # openpyxl propagates any exception of its zip and XML readers
        raise GramgpError(f"cannot read {name} as an .xlsx workbook: {error}") from error


def _score_sheet(sheet: Any) -> int:
    """Return 2 if `sheet` has two or more rows with several values, 0 if it is empty, and otherwise 1."""
    value_counts = [len(row) - row.count("") for row in islice(iterate_rows(sheet), HEAD_ROWS)]
    return any(value_counts) + (sum(count > 1 for count in value_counts) > 1)


def _build_sheet_table(
    name: str, rows: list[list[Value]], merges: list[CellRange], notes: list[str]
) -> Table:
    """Return the table in a sheet's `rows`, after filling the merged ranges `merges` in place."""
    # An unsaved formula below the header probably computes a number.
    head = [
        ["0" if isinstance(value, UnsavedFormula) else format_label(value) for value in row]
        for row in rows[:HEAD_ROWS]
    ]
    layout = detect_layout(head)
    notes = [*notes, *layout.format_notes(head, f"row {layout.start + 1}")]
    data_start, headers = layout.data_start, layout.headers
    _fill_merged_ranges(rows, merges, sum(map(bool, headers)))
    if layout.has_header:
        # If a header cell is merged downwards, the header has several rows, and the last holds the names.
        data_start = max([data_start, *(merge.rows.stop for merge in merges if layout.start in merge.rows)])
        header_row = rows[min(data_start, len(rows)) - 1]
        if address := next((value for value in header_row if isinstance(value, UnsavedFormula)), None):
            raise GramgpError(f"{name}: {address!r} {UnsavedFormula.MESSAGE}")
        headers = list(map(format_label, header_row))
    data_rows = rows[data_start:]
    texts = (value for value in chain.from_iterable(data_rows[:HEAD_ROWS]) if isinstance(value, str))
    decimal_mark = detect_decimal_mark(texts, ".")
    columns = [_build_column(values, decimal_mark) for values in zip(*data_rows, strict=True)]
    is_blank = np.array([row.count("") == len(row) for row in data_rows], np.bool_)
    return build_table(name, headers, columns, lambda row: f"row {data_start + row + 1}", is_blank, notes)


def _fill_merged_ranges(rows: list[list[Value]], merges: list[CellRange], column_count: int) -> None:
    """Copy the value of each merged range to all its cells, unless it is a caption across the whole table."""
    for merge in merges:
        covered_rows = rows[merge.rows.start : merge.rows.stop]
        column_indices = range(merge.columns.start, min(merge.columns.stop, len(rows[0])))
        if not covered_rows or not column_indices:
            continue
        value = covered_rows[0][column_indices.start]
        if isinstance(value, str) and len(column_indices) >= max(column_count, 2):
            continue
        for row in covered_rows:
            row[column_indices.start : column_indices.stop] = [value] * len(column_indices)


def _build_column(values: Sequence[Value], decimal_mark: str) -> RawColumn:
    """Return one column of a sheet, with numeric cells as numbers and text cells dictionary-encoded."""
    numbers = np.array([np.nan if isinstance(value, str) else value for value in values], np.float64)
    texts = list(dict.fromkeys(value for value in values if isinstance(value, str) and value))
    code_by_text: dict[Value, int] = {text: code for code, text in enumerate(texts)}
    codes = np.array([code_by_text.get(value, NO_CODE) for value in values], np.int32)
    return RawColumn(
        None if np.isnan(numbers).all() else numbers, codes, texts, decimal_mark, is_untyped=True
    )
