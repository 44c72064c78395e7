"""The rows on which programs are trained or tested."""

from collections.abc import Mapping

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.analysis.reachability import collect_leaves
from gramgp.dsl.ast.expressions import Split, format_label
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column, RowIndex, take_column_rows, take_input_rows


@frozen(eq=False)
class Dataset:
    """Columns of equal length. The target has no missing values, and every weight is positive.

    The inputs are in SI, and the target is in its declared unit. If its standard deviations `sigmas` are
    known, `weights` include the factor `1 / sigmas ** 2`.
    """

    inputs: Mapping[str, Column]
    target: Column
    weights: Array | None = None
    sigmas: Array | None = None

    def __len__(self) -> int:
        return len(self.target.values)

    @property
    def class_count(self) -> int:
        """The number of classes of the target, which is 0 if it is numeric."""
        return {Type.BOOL: 2, Type.CATEGORY: len(self.target.labels)}.get(self.target.type, 0)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The labels of a categorical target as text. It is empty for any other type."""
        return tuple(map(format_label, self.target.labels)) if self.target.type is Type.CATEGORY else ()

    @property
    def row_weights(self) -> Array:
        """The weight of each row, which is 1 if there are no `weights`."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def relative_weights(self) -> Array:
        """The weight of each row over the mean weight."""
        return self.row_weights if self.weights is None else self.weights / self.weights.mean()

    @property
    def frequencies(self) -> Array:
        """The weight of each row without the factor of `sigmas`, or 1 if there are no weights."""
        if self.weights is None or self.sigmas is None:
            return self.row_weights
        return self.weights * np.square(self.sigmas)

    def take(self, rows: RowIndex) -> Dataset:
        """Return a dataset of the selected `rows`."""
        weights, sigmas = (None if values is None else values[rows] for values in (self.weights, self.sigmas))
        return Dataset(
            take_input_rows(self.inputs, rows), take_column_rows(self.target, rows), weights, sigmas
        )

    def count_distinct_rows(self, limit: int) -> int:
        """Return the number of distinct combinations of the inputs, or at least `limit` if there are more."""
        for row_count in (2 * limit, len(self)):
            rows = np.nan_to_num([column.values[:row_count] for column in self.inputs.values()], nan=np.inf)
            if (count := np.unique(rows, axis=1).shape[1] if rows.size else 1) >= limit:
                break
        return count

    def find_terminal_domains(self, problem: Problem) -> TerminalDomains:
        """Return the classes that `label()` draws from and, if `problem` uses it, the values of `split()`."""
        if Split() not in collect_leaves(problem):
            return TerminalDomains(self.class_names)
        values = {name: _list_distinct_values(column) for name, column in self.inputs.items()}
        return TerminalDomains(self.class_names, values)


def _list_distinct_values(column: Column) -> list[float] | list[str]:
    """Return the sorted numbers that occur in `column` or, for a category, the labels in order of code."""
    values: list[float] = np.unique(column.values[~np.isnan(column.values)]).tolist()
    if column.type is Type.CATEGORY:
        return [format_label(column.labels[int(code)]) for code in values]
    return values
