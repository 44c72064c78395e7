"""Adapts an estimator's table and training set to scikit-learn's conventions."""

from typing import Any

import numpy as np
from attrs import evolve

from gramgp.binding.columns import Labels
from gramgp.binding.table_views import TableView
from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import UserLabel, format_label
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError
from gramgp.tables import Table
from gramgp.tables.readers.in_memory import is_library_instance
from gramgp.tables.value_parsing import BOOLEAN_PAIRS

MAX_SORTED_ROWS = 100_000


class EstimatorTable(TableView):
    """A table in which every column that varies is an input, and every value of `class_values` a class.

    `class_values` is a classifier's `y`, and None for a regressor.
    """

    def __init__(self, source: Table, target: str, class_values: Array | None) -> None:
        super().__init__(source)
        self.keeps_identifiers = True
        self._target, self._classes = target, None
        if class_values is not None:
            classes, codes = np.unique(class_values, return_inverse=True)
            labels = tuple(map(convert_class_label, classes))
            self._classes = Column(Type.CATEGORY, codes.astype(np.float64), labels)

    def column(self, name: str, type: Type | None = None, labels: Labels | None = None) -> Column:
        """Return the column `name`. A classifier's target has the classes of `y` in sorted order.

        Raises GramgpError if that target is requested as a `bool` and does not have two classes.
        """
        if name != self._target or self._classes is None:
            return super().column(name, type, labels)
        if type is not Type.BOOL:
            return self._classes
        spellings = {format_label(label).lower() for label in self._classes.labels}
        if any(spellings <= set(pair) for pair in BOOLEAN_PAIRS):
            return super().column(name, type, labels)
        if (class_count := len(self._classes.labels)) != 2:
            raise GramgpError(f"the grammar's `bool` target needs 2 classes, and y has {class_count}")
        return evolve(self._classes, type=Type.BOOL)


def convert_class_label(value: object) -> UserLabel:
    """Return an element of `classes_` as the label that the model uses for it."""
    label = value.item() if isinstance(value, np.generic) else value
    return label if isinstance(label, str | int | float) else str(label)


def convert_timestamps(column: Any) -> Any:
    """Return a column of dates or timestamps as seconds since 1970 in UTC, and any other column unchanged."""
    if is_library_instance("polars", "Series", column) and column.dtype.is_temporal():
        is_timestamp = column.to_numpy().dtype.kind == "M"
    else:
        is_timestamp = getattr(column.dtype, "kind", None) == "M"
    if not is_timestamp:
        return column
    return (np.asarray(column, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def canonicalize_dataset(train: Dataset, repeat_rows: bool = True) -> Dataset:
    """Return the rows of `train` sorted and repeated by their weights; unchanged if those are fractional.

    In scikit-learn the order of the rows has no effect, and a weight of 2 equals a duplicated row. A factor
    common to all weights stays a weight, as copies of every row are no further evidence. Above
    `MAX_SORTED_ROWS` in total weight, `train` is also unchanged. Without `repeat_rows`, the rows are only
    sorted: boosting validates on some of them, and must not train on their copies. So are rows with `sigmas`,
    whose weights are no counts.
    """
    weights = train.row_weights
    counts = weights if train.sigmas is None else np.ones(len(train))
    if counts.sum() > MAX_SORTED_ROWS or (counts % 1).any():
        return train
    order = np.lexsort([weights, *(column.values for column in (train.target, *train.inputs.values()))])
    if not repeat_rows or train.sigmas is not None:
        return train.take(order)
    counts = weights[order].astype(np.intp)
    rows = np.repeat(order, counts // (factor := np.gcd.reduce(counts)))
    return evolve(train.take(rows), weights=np.full(len(rows), float(factor)) if factor > 1 else None)
