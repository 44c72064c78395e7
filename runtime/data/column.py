"""The typed column that the search and the models read."""

from collections.abc import Mapping

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import UserLabel, format_label
from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.types import Type

UNSEEN_CATEGORY = -1.0  # the code of a label that is not among a column's labels; it equals no category
RowIndex = Array | slice  # indices, a boolean mask or a slice


@frozen(eq=False)
class Column:
    """Values of one type as numbers: a boolean is 0 or 1, a category its code, and a missing value NaN."""

    type: Type
    values: NDArray[np.float64]
    labels: tuple[UserLabel, ...] = ()  # the user's label for each code of a category or a boolean

    @property
    def literal_values(self) -> tuple[bool | str, ...]:
        """The value of each code as a program spells it: a boolean, or the text of a category."""
        return (False, True) if self.type is Type.BOOL else tuple(map(format_label, self.labels))


def convert_column_to_si(column: Column, unit: Unit | None) -> Column:
    """Return `column`, whose values are in `unit`, in SI. A value that overflows becomes infinite."""
    if unit is None:
        return column
    with np.errstate(over="ignore"):
        return evolve(column, values=unit.convert_to_si(column.values))


def take_column_rows(column: Column, rows: RowIndex) -> Column:
    return evolve(column, values=column.values[rows])


def take_input_rows(inputs: Mapping[str, Column], rows: RowIndex) -> dict[str, Column]:
    """Return the selected `rows` of each of `inputs`, by name."""
    return {name: take_column_rows(column, rows) for name, column in inputs.items()}
