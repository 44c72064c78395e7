"""Converts the tables and arrays that a program is called on to columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.ast.problem import Variable
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column, convert_column_to_si
from gramgp.support.errors import GramgpError


def is_table(value: object) -> bool:
    """Return whether `value` is a data frame, a mapping of names to columns, or a structured array."""
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return isinstance(value, Mapping) or hasattr(type(value), "columns")


def extract_columns(table: Any, names: Sequence[str]) -> tuple[dict[str, Array], int]:
    """Return the columns `names` of `table`, and its row count. Raises GramgpError if one is absent.

    The column labels 0, 1, ... stand for the names `x0`, `x1`, ...
    """
    header = table.dtype.names if isinstance(table, np.ndarray) else getattr(table, "columns", table)
    keys = [] if header is None else list(header)
    prefix = "x" if set(keys) == set(range(len(keys))) else ""
    keys_by_name, columns = {prefix + str(key).strip(): key for key in keys}, {}
    for name in names:
        if name not in keys_by_name:
            raise GramgpError(f"the table has no column `{name}`, which the program needs")
        column = table[keys_by_name[name]]
        if getattr(column, "hasnans", False):  # `pandas.NA` converts neither to a float nor to a bool
            column = column.to_numpy(object, na_value=None)
        columns[name] = np.asarray(column)
    return columns, np.size(table[keys[0]]) if keys else 0


def encode_argument(values: Array, variable: Variable) -> Column:
    """Return the flat array `values` as an SI column of `variable`. Raises GramgpError for a wrong type."""
    if variable.type is Type.CATEGORY:
        codes: dict[str, int] = {}
        numbers = [
            np.nan if value is None or value != value else codes.setdefault(format_label(value), len(codes))
            for value in values.tolist()
        ]
        return Column(variable.type, np.array(numbers, np.float64), tuple(codes))
    try:
        numeric = values.astype(np.float64, copy=False)
    except ValueError, TypeError:
        raise GramgpError(f"the input `{variable.name}` must be of type `{variable.type}`") from None
    if variable.type is Type.BOOL and ((numeric != 0) & (numeric != 1) & ~np.isnan(numeric)).any():
        raise GramgpError(f"the input `{variable.name}` must be true or false, or 1 or 0")
    return convert_column_to_si(Column(variable.type, numeric), variable.unit)
