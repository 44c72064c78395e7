"""The cell values of one worksheet, with the merged ranges and unsaved formulas that openpyxl omits."""

import io
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

lazy from openpyxl.utils import range_boundaries

from gramgp.dsl.ast.expressions import format_label
from gramgp.tables.raw_column import UnsavedFormula
from gramgp.tables.value_parsing import MAX_EXACT_INTEGER

type Value = str | float  # "" for an empty cell

_FORMULA_OR_MERGE = re.compile(rb"[<:](?:f[ />]|mergeCell )")


class CellRange(NamedTuple):
    """A rectangle of cells, by zero-based indices."""

    rows: range
    columns: range


def iterate_rows(sheet: Any) -> Iterator[list[Value]]:
    """Yield the rows of a read-only openpyxl `sheet`, each without its trailing empty cells."""
    sheet.reset_dimensions()  # some programs record incorrect dimensions
    for values in sheet.values:
        row = list(map(_convert_value, values))
        while row and row[-1] == "":
            row.pop()
        yield row


def read_sheet(sheet: Any) -> tuple[list[list[Value]], list[CellRange]]:
    """Return the rows of `sheet`, padded to one width and without trailing blank rows, and its merged ranges.

    A formula without a saved value is an `UnsavedFormula`.
    """
    rows = list(iterate_rows(sheet))
    unsaved_addresses, merged_addresses = _scan_xml(sheet)
    for address in unsaved_addresses:
        cell = _parse_range(address)
        row, column_index = rows[cell.rows.start], cell.columns.start
        row += [""] * (column_index + 1 - len(row))
        row[column_index] = UnsavedFormula(address)
    merged_ranges = list(map(_parse_range, merged_addresses))
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    for row in rows:
        row += [""] * (width - len(row))
    return rows, merged_ranges


def _convert_value(value: object) -> Value:
    """Return a cell's `value` as a float if it is a duration or an exact number, and otherwise as text."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool):
        return format_label(value)
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < MAX_EXACT_INTEGER):
        return float(value)
    return "" if value is None else str(value).strip()


def _scan_xml(sheet: Any) -> tuple[list[str], list[str]]:
    """Return the addresses of the formulas without a saved value, and those of the merged ranges."""
    with sheet._get_source() as source:
        content = source.read()
    if not _FORMULA_OR_MERGE.search(content):
        return [], []
    unsaved, merged = [], []
    zero_valued, has_other_values = [], False
    for _, element in iterparse(io.BytesIO(content)):
        namespace, _, tag = element.tag.rpartition("}")
        if tag == "mergeCell":
            merged.append(element.attrib["ref"])
        elif tag == "row":
            element.clear()
        elif tag == "c" and element.find(namespace + "}f") is not None:
            value = element.findtext(namespace + "}v")
            # An empty value of type `str` is the saved result of a formula such as `=""`.
            if not value and element.get("t") != "inlineStr" and (value is None or element.get("t") != "str"):
                unsaved.append(element.attrib["r"])
            elif value == "0":
                zero_valued.append(element.attrib["r"])
            else:
                has_other_values = True
    # XlsxWriter saves 0 for every formula, and marks the workbook for recalculation.
    if zero_valued and not has_other_values and _needs_recalculation(sheet.parent._archive):
        unsaved += zero_valued
    return unsaved, merged


def _needs_recalculation(archive: ZipFile) -> bool:
    """Return whether the workbook in `archive` requests a full recalculation when it is opened."""
    name = "xl/workbook.xml"
    return name in archive.namelist() and b'fullCalcOnLoad="1"' in archive.read(name)


def _parse_range(address: str) -> CellRange:
    """Return the zero-based range of an `address` such as `B2` or `A1:C3`."""
    first_column, first_row, last_column, last_row = range_boundaries(address)
    return CellRange(range(first_row - 1, last_row), range(first_column - 1, last_column))
