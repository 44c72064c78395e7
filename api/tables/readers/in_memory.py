"""Tables and columns from data frames, arrays and mappings. This module imports neither pandas nor Polars."""

import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramgp.dsl.ast.expressions import UserLabel
from gramgp.support.errors import GramgpError
from gramgp.tables.raw_column import NO_CODE, RawColumn
from gramgp.tables.readers.float_widening import widen_floats
from gramgp.tables.readers.summary_rows import exclude_summary_rows
from gramgp.tables.table import Table
from gramgp.tables.value_parsing import MAX_EXACT_INTEGER

_SECOND = np.timedelta64(1, "s")


def is_library_instance(module_name: str, class_name: str, value: object) -> bool:
    """Return whether `value` is an instance of `module_name.class_name`, without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def read_object(source: Any) -> Table:
    """Return the table in a data frame, a mapping of names to columns, an array or a list of rows."""
    name = "the data"
    if is_library_instance("polars", "LazyFrame", source):
        source = source.collect()
    if is_library_instance("polars", "DataFrame", source):
        return read_columns(name, source.columns, source.get_columns())
    if is_library_instance("pandas", "DataFrame", source):
        columns = [series for _, series in source.items()]
        return read_columns(name, list(source.columns), columns, "".join(map(str, source.index[-1:])))
    if isinstance(source, Mapping):
        return read_columns(name, list(source), list(source.values()))
    if isinstance(source, list | tuple):
        source = np.array(source, dtype=object)
    # Converting another library's data frame to an array would discard its column names.
    if not hasattr(source, "__array__") or hasattr(source, "columns"):
        raise GramgpError(
            "a table is a path, a pandas or Polars frame, an array or a mapping of names to columns, "
            f"not {type(source).__name__}"
        )
    array = source if np.ma.isMaskedArray(source) else np.asarray(source)
    if array.dtype.names:
        return read_columns(name, array.dtype.names, [array[field] for field in array.dtype.names])
    if array.ndim != 2:
        raise GramgpError(f"a table must be two-dimensional, but the array's shape is {array.shape}")
    return read_columns(name, range(array.shape[1]), list(array.T))


def read_columns(name: str, keys: Sequence[object], columns: Sequence[Any], index_label: str = "") -> Table:
    """Return the table of `columns` without summary rows. `index_label` is the last row's pandas label."""
    table = wrap_columns(name, keys, columns)
    if not (row_count := table.row_count):
        return table
    try:
        last_cells = [make_raw_column(getattr(column, "iloc", column)[-1:], "") for column in columns]
    except GramgpError, TypeError:  # an invalid column is reported only when it is used
        return table
    last_row = [raw.format_cell(0).strip() for raw in last_cells]
    return exclude_summary_rows(table, np.zeros(row_count, np.bool_), row_count - 1, last_row, index_label)


def wrap_columns(name: str, keys: Sequence[object], columns: Sequence[Any]) -> Table:
    """Return a table with every row of `columns`, named by `keys`. A column is encoded on its first use."""
    # pandas numbers the columns of a frame made from an array, and both must get the same names.
    are_numbered = set(keys) == set(range(len(keys)))
    headers = [f"x{key}" if are_numbered else str(key) for key in keys]
    raw_columns: dict[int, RawColumn] = {}

    def get_raw_column(index: int) -> RawColumn:
        if index not in raw_columns:
            raw_columns[index] = make_raw_column(columns[index], headers[index])
        return raw_columns[index]

    return Table(name, check_column_lengths(headers, columns), headers, get_raw_column)


def check_column_lengths(names: Sequence[str], columns: Sequence[Any]) -> int:
    """Return the common length of `columns`. Raises GramgpError unless all are sequences of that length."""
    for name, column in zip(names, columns, strict=True):
        is_sequence = isinstance(column, Sized) and not isinstance(column, str | bytes | Mapping | set)
        if not is_sequence or getattr(column, "ndim", 1) == 0:
            raise GramgpError(f"column `{name}` must be a list or an array, not {type(column).__name__}")
        if len(column) != len(columns[0]):
            lengths = f"`{names[0]}` has {len(columns[0])} and `{name}` has {len(column)}"
            raise GramgpError(f"columns differ in length: {lengths}")
    return len(columns[0]) if columns else 0


def make_raw_column(values: Any, name: str) -> RawColumn:
    """Return the cells of a series, array or iterable. Raises GramgpError unless they are scalars."""
    try:
        if is_library_instance("polars", "Series", values):
            return _convert_polars(values)
        if is_library_instance("pandas", "Series", values):
            return _convert_pandas(values)
        return _convert_array(values if isinstance(values, np.ndarray) else _make_array(values))
    except TypeError as error:
        raise GramgpError(f"column `{name}` must hold one number or text in each row: {error}") from None


def _make_array(values: Iterable[object]) -> NDArray[Any]:
    """Return `values` as a float, integer or object array. `np.array` would coerce `[1, "a"]` to strings."""
    items = list(values)
    item_types = set(map(type, items))
    if float in item_types and item_types <= {float, NoneType}:
        return np.array(items, np.float64)
    # NumPy converts a list of integers that no integer dtype holds to float64, which would merge some.
    if item_types == {int} and (integers := np.array(items)).dtype.kind != "f":
        return integers
    return np.fromiter(items, object, len(items))


def _convert_array(values: NDArray[Any]) -> RawColumn:
    """Return the cells of a 1-D array. Durations become seconds, and masked elements become empty."""
    if values.ndim != 1:
        raise TypeError(f"its shape is {values.shape}")
    if values.dtype.kind == "m":
        values = values / _SECOND
    if values.dtype.kind == "f":
        return RawColumn(numbers=widen_floats(np.asarray(np.ma.filled(values, np.nan))))
    if np.ma.is_masked(values):
        items = values.tolist()
    elif values.dtype.kind in "biu":
        return RawColumn(numbers=np.asarray(values))
    else:
        items = (values.astype("datetime64[us]") if values.dtype.kind == "M" else values).tolist()
    code_by_item = {item: code for code, item in enumerate(dict.fromkeys(items))}
    codes = np.fromiter(map(code_by_item.__getitem__, items), np.int32, len(items))
    return _build_column(codes, code_by_item)


def _convert_pandas(series: Any) -> RawColumn:
    """Return the cells of a pandas series, dictionary-encoded unless it converts to a numeric array."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufm":
        return _convert_array(series.to_numpy())
    if series.dtype.kind == "f":
        return _convert_array(series.to_numpy(f"f{series.dtype.itemsize}", na_value=np.nan))
    codes, uniques = series.factorize()
    labels = np.asarray(uniques)
    items = widen_floats(labels).tolist() if labels.dtype.kind == "f" else uniques.tolist()
    return _build_column(codes, items, is_categorical=series.dtype.name == "category")


def _convert_polars(series: Any) -> RawColumn:
    """Return the cells of a Polars series, dictionary-encoded unless it converts to a numeric array."""
    polars = sys.modules["polars"]
    if series.dtype.is_nested() or series.dtype == polars.Object:
        return _convert_array(_make_array(series.to_list()))
    if series.dtype.is_float() or series.dtype == polars.Duration:
        return _convert_array(series.to_numpy())
    if series.dtype.is_decimal() or series.dtype in (polars.Int128, polars.UInt128):  # NumPy lacks these
        numbers = series.cast(polars.Float64).to_numpy()
        if not (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return RawColumn(numbers=numbers)
    elif (series.dtype.is_integer() or series.dtype == polars.Boolean) and not series.has_nulls():
        return RawColumn(numbers=series.to_numpy())
    return _build_column(*factorize_series(series), series.dtype in (polars.Categorical, polars.Enum))


def factorize_series(series: Any) -> tuple[NDArray[np.int32], list[Any]]:
    """Return the code of each value of a Polars `series`, NO_CODE for null, and its distinct values."""
    uniques = series.drop_nulls().unique(maintain_order=True)
    if uniques.is_empty():
        return np.full(len(series), NO_CODE, np.int32), []
    codes = series.replace_strict(uniques, np.arange(len(uniques), dtype=np.int32), default=NO_CODE)
    return np.asarray(codes.to_numpy(), np.int32), uniques.to_list()


def _build_column(codes: NDArray[Any], items: Iterable[object], is_categorical: bool = False) -> RawColumn:
    """Return the column whose `codes` index the distinct `items`. Rows with a missing item get NO_CODE."""
    labels = [_convert_scalar(item) for item in items]
    is_present = np.array([label is not None for label in labels], bool)
    if not is_present.all():
        codes = np.append(np.where(is_present, is_present.cumsum() - 1, NO_CODE), NO_CODE)[codes]
    uniques = [label for label in labels if label is not None]
    return RawColumn(codes=codes, uniques=uniques, is_categorical=is_categorical)


def _convert_scalar(item: object) -> UserLabel | None:
    """Return `item` as a built-in str, bool, int or float, or None if it is None, NaN, NaT or `pandas.NA`."""
    if isinstance(item, np.timedelta64):
        item = item / _SECOND
    if isinstance(item, np.generic):
        item = float(str(item)) if isinstance(item, np.floating) else item.item()
    if isinstance(item, str | int):
        return item
    if item is None or item is getattr(sys.modules.get("pandas"), "NA", None) or item != item:
        return None
    if isinstance(item, timedelta):
        return item / timedelta(seconds=1)
    if isinstance(item, Decimal) and item.is_finite() and abs(item) >= MAX_EXACT_INTEGER:
        return int(item)
    if isinstance(item, Real | Decimal):
        return float(item)
    if isinstance(item, complex):
        raise TypeError("it has complex numbers")
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)
