"""CSV output that round-trips exactly and is safe from formula injection in spreadsheets."""

from collections.abc import Mapping, Sequence
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from gramgp.dsl.ast.expressions import UserLabel, format_label
from gramgp.tables.readers.in_memory import check_column_lengths, make_raw_column
from gramgp.tables.value_parsing import is_number

_BLOCK_ROWS = 1 << 16


def write_csv(columns: Mapping[str, Sequence[Any] | NDArray[Any]], file: TextIO) -> None:
    """Write `columns`, a mapping of names to values of equal length, to `file` as CSV with a header.

    None and NaN become empty cells. A row of only those starts with `""`, so that readers do not skip it.
    """
    if not columns:
        return
    check_column_lengths(list(columns), list(columns.values()))
    frame = pl.DataFrame({str(index): _make_series(*item) for index, item in enumerate(columns.items())})
    header = pl.DataFrame([[_format_cell(name) for name in columns]], orient="row")
    file.write(header.write_csv(include_header=False))
    is_empty = pl.all_horizontal(pl.all().is_null())
    first_column = pl.when(is_empty).then(pl.lit("")).otherwise(pl.first().cast(pl.String)).alias("0")
    for block in frame.iter_slices(_BLOCK_ROWS):
        file.write(block.with_columns(first_column).write_csv(include_header=False))


def _make_series(name: str, values: object) -> pl.Series:
    """Return `values` as a numeric series, or else as one of formatted cells. Missing values are null."""
    raw = make_raw_column(values, name)
    if raw.codes is None:
        is_float = raw.numbers is not None and raw.numbers.dtype.kind == "f"
        return pl.Series(raw.expand_to_rows(()) if is_float else raw.numbers, nan_to_null=True)
    return pl.Series([*map(_format_cell, raw.uniques), None], dtype=pl.String).gather(raw.codes)


def _format_cell(value: UserLabel) -> str:
    """Return `value` as text, with a leading `'` if a spreadsheet would evaluate it as a formula."""
    if not isinstance(value, str):
        return format_label(value) if isinstance(value, bool | np.bool_) else repr(value)
    text = value.strip()
    is_formula = text.startswith(("=", "+", "-", "@")) and text not in ("+", "-") and not is_number(text)
    return "'" + value if is_formula or value.startswith(("\t", "\r")) else value
