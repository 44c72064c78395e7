"""The levels of a `per` column, which are text whatever the column's type."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Param, ParamValue, format_label
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset


class Levels(NamedTuple):
    """The levels that occur in a column, and each row's index into them, which is -1 if it is missing."""

    names: tuple[str, ...]
    codes: Array


def find_levels(column: Column) -> Levels:
    """Return the levels of `column`, in the order of its numbers or of its labels."""
    is_known = column.values >= 0 if column.type is Type.CATEGORY else ~np.isnan(column.values)
    codes = np.full(len(is_known), -1)
    distinct, codes[is_known] = np.unique(column.values[is_known], return_inverse=True)
    labels = {Type.BOOL: (False, True), Type.CATEGORY: column.labels}.get(column.type)
    names = (format_label(labels[int(number)] if labels else number) for number in distinct.tolist())
    return Levels(tuple(names), codes)


def sort_groupings(params: Iterable[Param], dataset: Dataset) -> dict[str, Levels]:
    """Return the levels in `dataset` of each `per` column of `params`, from the most levels down."""
    groups = dict.fromkeys(param.group for param in params)
    levels = [(group, find_levels(dataset.inputs[group])) for group in groups if group is not None]
    return dict(sorted(levels, key=lambda item: -len(item[1].names)))


def get_row_values(param: ParamValue, levels: Levels) -> Array:
    """Return the value of `param` on each row of `levels`, which is NaN for a missing or unknown level."""
    return np.array([*(param.by_level.get(name, np.nan) for name in levels.names), np.nan])[levels.codes]
