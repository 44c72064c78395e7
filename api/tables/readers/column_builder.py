"""Incremental packing of tokenized blocks into columns, so that a large file is never in memory as text."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gramgp.support.errors import GramgpError
from gramgp.tables.raw_column import NO_CODE, Mask, RawColumn
from gramgp.tables.readers.header_detection import Row
from gramgp.tables.readers.in_memory import factorize_series
from gramgp.tables.readers.summary_rows import exclude_summary_rows
from gramgp.tables.table import Table
from gramgp.tables.type_inference import MAX_LABELS
from gramgp.tables.value_parsing import PointGrouping, detect_decimal_mark, has_decimal_point, is_number

type Block = tuple[pl.DataFrame, NDArray[np.int64], Mask]  # cells, line numbers, mask of blank rows

_MAX_FOOTNOTES = 10
_POINT_GROUPING_BY_SEPARATOR = {",": PointGrouping.EXCLUDED, ";": PointGrouping.LIKELY}


def pack_blocks(
    name: str, separator: str, headers: list[str], head: list[Row], blocks: Iterable[Block], notes: list[str]
) -> Table:
    """Return the table of a text file's `blocks`. `head`, its first data rows, decides the decimal mark."""
    sample = list(islice(chain.from_iterable(head), 100_000))
    decimal_mark = detect_decimal_mark(sample, ".")
    point_grouping = _POINT_GROUPING_BY_SEPARATOR.get(separator, PointGrouping.POSSIBLE)
    if has_decimal_point(sample):
        point_grouping = PointGrouping.EXCLUDED
    builders = [_ColumnBuilder(decimal_mark, point_grouping) for _ in headers]
    line_numbers, blank_flags = array("q"), bytearray()
    for cells, block_line_numbers, block_is_blank in blocks:
        for builder, texts in zip(builders, cells, strict=True):
            builder.append_cells(texts)
        line_numbers.frombytes(block_line_numbers.tobytes())
        blank_flags += block_is_blank.tobytes()
    columns, is_blank = [builder.build_column() for builder in builders], np.frombuffer(blank_flags, np.bool_)
    return build_table(name, headers, columns, lambda row: f"line {line_numbers[row]}", is_blank, notes)


def build_table(
    name: str,
    headers: Sequence[str],
    columns: Sequence[RawColumn],
    locate_row: Callable[[int], str],
    is_blank: Mask,
    notes: Sequence[str],
) -> Table:
    """Return the table of a text file or a sheet, without its blank rows and summary rows.

    Columns with neither a header nor a value, which trailing separators produce, are dropped.
    """
    if not len(is_blank):
        raise GramgpError(f"{name} has a header and no rows")
    used = [
        index for index, raw in enumerate(columns) if headers[index] or raw.uniques or raw.numbers is not None
    ]
    headers, columns = [headers[index] for index in used], [columns[index] for index in used]
    table = Table(name, len(is_blank), headers, columns.__getitem__, locate_row, notes)
    last_index, last_row = 0, list[str]()
    for last_index in np.flatnonzero(~is_blank)[::-1][: _MAX_FOOTNOTES + 1].tolist():
        last_row = [raw.format_cell(last_index).strip() for raw in columns]
        if sum(map(bool, last_row)) > 1 or any(map(is_number, last_row)):  # otherwise it is a footnote
            break
    return exclude_summary_rows(table, is_blank, last_index, last_row)


class _ColumnBuilder:
    """Accumulates one column of a text file, block by block.

    Cells are dictionary-encoded, which keeps their spelling. Once the column has too many distinct values
    to be a category and is mainly numeric, plain numbers are stored as float64 instead.
    """

    def __init__(self, decimal_mark: str, point_grouping: PointGrouping) -> None:
        self.decimal_mark, self.point_grouping = decimal_mark, point_grouping
        self.row_count = 0
        self.code_by_text: dict[str, int] = {}
        self.is_numeric = False
        # Each buffer stays empty until it is needed, and is then padded to `row_count`.
        self.numbers, self.codes = array("d"), array("i")

    def append_cells(self, texts: pl.Series) -> None:
        """Append one block of the column. `texts` is a string series with null for an empty cell."""
        if not self.is_numeric:
            uniques = texts.drop_nulls().unique(maintain_order=True)
            sample = uniques.head(100).to_list()
            is_varied = len(self.code_by_text) + len(uniques) > 2 * MAX_LABELS or len(uniques) > MAX_LABELS
            if is_varied and sum(map(is_number, sample)) > 0.9 * len(sample):
                self.is_numeric, self.decimal_mark = True, detect_decimal_mark(sample, self.decimal_mark)
                self.numbers = array("d", [np.nan]) * self.row_count
        unparsed = self._store_numbers(texts) if self.is_numeric else texts
        if unparsed.null_count() < len(unparsed):
            block_codes, block_texts = factorize_series(unparsed)
            codes = [self.code_by_text.setdefault(text, len(self.code_by_text)) for text in block_texts]
            self._pad_codes()
            self.codes.frombytes(np.array([*codes, NO_CODE], np.intc)[block_codes].tobytes())
        self.row_count += len(texts)

    def _store_numbers(self, texts: pl.Series) -> pl.Series:
        """Append the plain, finite numbers in `texts` to `numbers`. Return `texts` with those set to null."""
        # Swapping the marks also makes a cell with a point fail the cast.
        swapped = texts.str.replace_many([".", ","], [",", "."]) if self.decimal_mark == "," else texts
        numbers = swapped.cast(pl.Float64, strict=False).to_numpy()
        is_stored = np.isfinite(numbers)
        if self.decimal_mark == "." and self.point_grouping is not PointGrouping.EXCLUDED:
            # A cell such as `1.048` stays text until another cell shows that points are decimal marks.
            is_fraction = is_stored & (numbers != np.floor(numbers))
            if is_fraction.any() and has_decimal_point(texts.filter(is_fraction).unique()):
                self.point_grouping = PointGrouping.EXCLUDED
            elif (has_point := texts.str.contains(".", literal=True)).any():
                is_stored &= ~has_point.fill_null(False).to_numpy()
        if is_stored.all():
            self.numbers.frombytes(numbers.tobytes())
            return texts.clear()
        self.numbers.frombytes(np.where(is_stored, numbers, np.nan).tobytes())
        return texts.set(pl.Series(is_stored), None)

    def _pad_codes(self) -> None:
        """Extend `codes` with NO_CODE to `row_count` entries."""
        self.codes += array("i", [NO_CODE]) * (self.row_count - len(self.codes))

    def build_column(self) -> RawColumn:
        """Return the accumulated column, with codes of the smallest dtype. The builder cannot be reused."""
        numbers = np.frombuffer(self.numbers) if self.is_numeric else None
        if self.is_numeric and not self.code_by_text:
            return RawColumn(numbers, is_untyped=True)
        self._pad_codes()
        texts, mark, grouping = list(self.code_by_text), self.decimal_mark, self.point_grouping
        codes = np.frombuffer(self.codes, np.intc).astype(np.min_scalar_type(-len(texts) - 1))
        del self.codes
        return RawColumn(
            numbers, codes, texts, mark, is_untyped=True, point_grouping=grouping, is_parsed=True
        )
