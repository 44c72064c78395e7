"""Tables that expose a subset of another table's rows or columns."""

from collections.abc import Collection

import numpy as np

from gramgp.binding.columns import Labels, include_columns
from gramgp.compiler.arrays import Array
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.tables.raw_column import RawColumn
lazy from gramgp.tables import Table, TableProfile


class TableView(Table):
    """A table with the name, columns and notes of `source`. Subclasses override how columns are read."""

    keeps_identifiers = False  # whether `survey` accepts every column that is not empty or constant

    def __init__(self, source: Table) -> None:
        vars(self).update(vars(source))
        self._base_table = source

    def survey(self, skip: Collection[str] = ()) -> TableProfile:
        profile = super().survey(skip)
        if not self.keeps_identifiers:
            return profile
        varying = {name for name, reason in profile.left_out.items() if reason not in ("empty", "constant")}
        return include_columns(profile, self, varying)


class ColumnSubset(Table):
    """A copy of `source` in which the columns outside `names` are empty. It has no reference to `source`."""

    def __init__(self, source: Table, names: Collection[str]) -> None:
        row_count, indexed_names = source.row_count, enumerate(source.column_names)
        retained = {index: source.get_raw_column(index) for index, name in indexed_names if name in names}

        def read_column(index: int) -> RawColumn:
            return retained.get(index) or RawColumn(numbers=np.full(row_count, np.nan))

        super().__init__(source.name, row_count, source._headers, read_column)
        self.path, self.encoding, self.notes = source.path, source.encoding, source.notes


class RowSubset(TableView):
    """The rows of `source` at `row_indices`, with the types of `source` and only the categories in them."""

    def __init__(self, source: Table, row_indices: Array) -> None:
        super().__init__(source)
        self.row_count, self._row_indices = len(row_indices), row_indices

    def column(self, name: str, type: Type | None = None, labels: Labels | None = None) -> Column:
        column = self._base_table.column(name, type, labels)
        values = column.values[self._row_indices]
        if column.type is not Type.CATEGORY or labels:
            return Column(column.type, values, column.labels)
        is_present = ~np.isnan(values)
        codes, values[is_present] = np.unique(values[is_present], return_inverse=True)
        return Column(column.type, values, tuple(column.labels[int(code)] for code in codes))


def select_columns(table: Table, names: Collection[str]) -> Table:
    """Return `table` as a `ColumnSubset`, or as a `RowSubset` of one, which keeps the source's types."""
    if isinstance(table, RowSubset):
        return RowSubset(select_columns(table._base_table, names), table._row_indices)
    return ColumnSubset(table, names)
