"""The dictionary-encoded cells of one column, before type conversion."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress, repeat
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.typing import ArrayLike, NDArray

from gramgp.dsl.ast.expressions import UserLabel, format_label
from gramgp.tables import value_parsing
from gramgp.tables.value_parsing import PointGrouping, parse_number

type Mask = NDArray[np.bool_]

NO_CODE = -1


class UnsavedFormula(str):
    """The address of a workbook cell that has a formula but no saved value."""

    MESSAGE = "is a cell with a formula but no saved value; recalculate and save the file in a spreadsheet"


class CellConversionError(Exception):
    """A cell cannot be converted to the requested type. `Table.column` adds the location to `message`."""

    def __init__(self, row: int, message: str) -> None:
        self.row, self.message = row, message


@frozen(eq=False)
class RawColumn:
    """A column in which row `i` is `uniques[codes[i]]`, or `numbers[i]` if `codes[i]` is NO_CODE.

    A row with NO_CODE and NaN is empty. Either array may be None, but not both. Text is parsed once per
    distinct value, so the `unique_*` and `*_mask` arrays have one entry per element of `uniques`.
    """

    numbers: NDArray[Any] | None = None  # of any real dtype
    codes: NDArray[np.integer[Any]] | None = None
    uniques: Sequence[UserLabel] = ()
    default_mark: str = "."  # the decimal mark of `numbers`, or else of the rest of the file
    is_untyped: bool = False  # the source has only text, so `1` is a number and not a string
    is_categorical: bool = False  # the source declares a categorical dtype
    point_grouping: PointGrouping = PointGrouping.POSSIBLE
    is_parsed: bool = False  # `numbers` were parsed from text, with `default_mark`

    @cached_property
    def texts(self) -> list[str]:
        """The strings among `uniques`, without surrounding whitespace."""
        return [value.strip() for value in self.uniques if isinstance(value, str)]

    @cached_property
    def decimal_mark(self) -> str:
        """The mark with which fractions in `numbers` were parsed, or else the one detected in `texts`."""
        if self.is_parsed and self.numbers is not None and np.any(self.numbers > np.floor(self.numbers)):
            return self.default_mark
        return value_parsing.detect_decimal_mark(self.texts, self.default_mark)

    @cached_property
    def ambiguous_texts(self) -> set[str]:
        """The texts whose separator could be a decimal mark or a thousands separator."""
        maximum = 0.0 if self.numbers is None else np.fmax.reduce(np.abs(self.numbers), initial=0.0)
        return value_parsing.find_ambiguous_numbers(
            self.texts, self.decimal_mark, self.point_grouping, maximum
        )

    @cached_property
    def unique_numbers(self) -> NDArray[np.float64]:
        """The numeric value of each of `uniques`, or NaN if it is not a number."""
        return np.array([parse_number(value, self.decimal_mark) for value in self.uniques], np.float64)

    @cached_property
    def unique_counts(self) -> NDArray[np.intp]:
        """The number of rows that hold each of `uniques`."""
        if self.codes is None:
            return np.zeros(0, np.intp)
        return np.bincount(self.codes[self.codes != NO_CODE], minlength=len(self.uniques))

    @cached_property
    def missing_mask(self) -> Mask:
        """True for the `uniques` that would be missing values in a numeric or boolean column."""
        return self.mask_uniques(value_parsing.is_missing_marker) | self.blank_mask

    @cached_property
    def blank_mask(self) -> Mask:
        """True for the `uniques` that are empty or only whitespace."""
        return self.mask_uniques(lambda value: isinstance(value, str) and not value.strip())

    @cached_property
    def unsaved_mask(self) -> Mask:
        """True for the `uniques` that are workbook formulas without a saved value."""
        return np.fromiter(map(isinstance, self.uniques, repeat(UnsavedFormula)), bool, len(self.uniques))

    @property
    def non_numeric_mask(self) -> Mask:
        """True for the `uniques` that are neither numbers nor missing values."""
        return np.isnan(self.unique_numbers) & ~self.missing_mask

    def mask_uniques(self, predicate: Callable[[UserLabel], bool]) -> Mask:
        """Return the result of `predicate` for each of `uniques`."""
        return np.fromiter(map(predicate, self.uniques), bool, len(self.uniques))

    def expand_to_rows(self, unique_values: ArrayLike) -> NDArray[np.float64]:
        """Return one value per row: `unique_values[code]`, or else the row's number, or else NaN."""
        if self.codes is None:
            return np.ascontiguousarray(self.numbers, dtype=np.float64)
        values: NDArray[np.float64] = np.append(np.asarray(unique_values, np.float64), np.nan)[self.codes]
        if self.numbers is not None:
            np.copyto(values, self.numbers, where=self.codes == NO_CODE)
        return values

    def encode_numbers(self) -> RawColumn:
        """Return an equivalent column in which the distinct `numbers` are moved into `uniques`."""
        if self.numbers is None:
            return self
        is_present = ~np.isnan(self.numbers)
        distinct = np.unique(self.numbers[is_present])
        codes = np.searchsorted(distinct, self.numbers) + len(self.uniques)
        codes = np.where(is_present, codes, NO_CODE if self.codes is None else self.codes)
        uniques = [*self.uniques, *distinct.tolist()]
        return evolve(self, numbers=None, codes=codes, uniques=uniques, default_mark=self.decimal_mark)

    def take_rows(self, indices: NDArray[np.intp]) -> RawColumn:
        """Return the rows at `indices`, without the `uniques` that occur only in other rows."""
        numbers = None if self.numbers is None else self.numbers[indices]
        if self.codes is None:
            return evolve(self, numbers=numbers)
        codes = self.codes[indices]
        is_used = np.bincount(codes[codes != NO_CODE], minlength=len(self.uniques)) > 0
        codes = np.append(is_used.cumsum() - 1, NO_CODE)[codes]
        return evolve(self, numbers=numbers, codes=codes, uniques=list(compress(self.uniques, is_used)))

    def format_cell(self, row: int) -> str:
        """Return the text of the cell in `row`, or "" if it is empty."""
        if self.codes is not None and self.codes[row] != NO_CODE:
            return format_label(self.uniques[self.codes[row]])
        if self.numbers is None or np.isnan(self.numbers[row]):
            return ""
        return format_label(self.numbers[row].item())

    def reject_uniques(self, is_invalid: Mask, reason: str) -> None:
        """Raise CellConversionError for the first row whose entry in `uniques` is marked in `is_invalid`."""
        if self.codes is not None and is_invalid.any():
            self.reject_rows(np.append(is_invalid, False)[self.codes], reason)

    def reject_rows(self, is_invalid: Mask, reason: str) -> None:
        """Raise CellConversionError for the first row marked in `is_invalid`, with its text and `reason`."""
        if count := np.count_nonzero(is_invalid):
            text = self.format_cell(row := int(is_invalid.argmax()))
            excerpt = text if len(text) <= 60 else text[:57] + "..."
            suffix = f" (the first of {count} such cells)" if count > 1 else ""
            raise CellConversionError(row, f"{excerpt!r} {reason}{suffix}")
