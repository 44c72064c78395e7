"""A table of named columns, each of which is converted to a type only when it is requested."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.support.errors import GramgpError
from gramgp.support.messages import suggest_name
from gramgp.tables.column_profiling import TableProfile, describe_suspect_labels, get_exclusion_reason
from gramgp.tables.raw_column import CellConversionError, Mask, RawColumn
from gramgp.tables.type_conversion import Labels, convert_column
from gramgp.tables.value_parsing import normalize_text


class Table:
    """Untyped columns of `row_count` rows. `column_names` are unique, non-empty and normalized."""

    notes: tuple[str, ...]  # messages for the user, such as lines that were skipped and generated names
    path: Path | None = None  # absolute; None unless the table was read from a file
    encoding: str | None = None  # as the user specified it; None if it was detected
    # Set by `exclude_rows`: the table with every row of the source, and the mask of its summary rows.
    _unfiltered: tuple[Table, Mask] | None = None

    def __init__(
        self,
        name: str,
        row_count: int,
        headers: Sequence[str],
        get_raw_column: Callable[[int], RawColumn],
        locate_row: Callable[[int], str] = lambda row: f"row {row} (counting from 0)",
        notes: Sequence[str] = (),
    ) -> None:
        """Create a table that fetches a column's cells with `get_raw_column(column_index)`.

        `name` and `locate_row(row_index)` identify the source and a row of it in messages. Empty and
        duplicate `headers` are renamed, with a note. Raises GramgpError if there are no `headers`.
        """
        if not headers:
            raise GramgpError(f"{name} has no columns")
        self.name, self.row_count, self.notes = name, row_count, tuple(notes)
        self.get_raw_column, self.locate_row = get_raw_column, locate_row
        self._headers = [normalize_text(header) for header in headers]
        self._index_by_name = _assign_unique_names(self._headers)
        self.column_names = tuple(self._index_by_name)
        for new_name, index in self._index_by_name.items():
            if (header := self._headers[index]) != new_name:
                cause = f"repeats the name `{header}`" if header else "has no name"
                self.notes += (f"column {index + 1} {cause}, so it is named `{new_name}`",)

    def __repr__(self) -> str:
        return f"<Table {self.name}: {self.row_count} rows, {len(self.column_names)} columns>"

    def __contains__(self, name: str) -> bool:
        return normalize_text(name) in self._index_by_name

    def column(self, name: str, type: Type | None = None, labels: Labels | None = None) -> Column:
        """Return the column `name` converted to `type`, which is inferred if it is None.

        If `labels` is given, category codes index into it. The values may share memory with the source,
        and must not be modified. Raises GramgpError for an unknown `name` or a cell that cannot be converted.
        """
        raw = self.get_raw_column(self._get_index(name))
        try:
            return convert_column(raw, None if type is Type.UNKNOWN else type, labels)
        except CellConversionError as error:
            location = f"{self.name}, {self.locate_row(error.row)}, column `{name}`"
            raise GramgpError(f"{location}: {error.message}") from None

    def survey(self, skip: Collection[str] = ()) -> TableProfile:
        """Infer the type of every column not named in `skip`, and report which are unusable as inputs."""
        skipped_indices = set(map(self._get_index, skip))
        profile = TableProfile({}, {}, {}, list(self.notes))
        for index, name in enumerate(self.column_names):
            if index in skipped_indices:
                continue
            column = self.column(name)
            if reason := get_exclusion_reason(name, column, is_unnamed=index == 0 and not self._headers[0]):
                profile.left_out[name] = reason
                continue
            profile.types[name] = column.type
            profile.notes.extend(describe_suspect_labels(name, column))
            if missing_count := int(np.isnan(column.values).sum()):
                profile.gaps[name] = missing_count
        return profile

    def exclude_rows(self, is_blank: Mask, is_summary: Mask) -> Table:
        """Return the table without the masked rows, for which `map_source_rows` still gives an output."""
        is_excluded = is_blank | is_summary
        if not is_excluded.any():
            return self
        table = self._select_rows(~is_excluded)
        table._unfiltered = self, is_summary
        return table

    def map_source_rows(self, compute: Callable[[Table], NDArray[Any]]) -> NDArray[Any]:
        """Apply `compute`, which maps a table to a float array of shape (rows, ...), to the source's rows.

        The result has one entry for each row of the source, in order. `compute` receives a blank row
        as a row of missing values, and does not receive a summary row, whose result is NaN.
        """
        if self._unfiltered is None:
            return compute(self)
        source, is_summary = self._unfiltered
        computed = compute(source._select_rows(~is_summary))
        outputs = np.full((source.row_count, *computed.shape[1:]), np.nan)
        outputs[~is_summary] = computed
        return outputs

    def _select_rows(self, mask: Mask) -> Table:
        """Return a view of the rows where `mask` is true. Its messages keep the source's row locations."""
        table, indices = copy(self), np.flatnonzero(mask)
        table.row_count = len(indices)
        table.get_raw_column = lambda index: self.get_raw_column(index).take_rows(indices)
        table.locate_row = lambda row: self.locate_row(int(indices[row]))
        return table

    def _get_index(self, name: str) -> int:
        """Return the index of the column `name`, or raise GramgpError with the closest or available names."""
        if name in self:
            return self._index_by_name[normalize_text(name)]
        if suggestion := suggest_name(name, self.column_names):
            hint = f"did you mean `{suggestion}`?"
        else:
            suffix = f" and {len(self.column_names) - 12} more" if len(self.column_names) > 12 else ""
            hint = "it has " + ", ".join(f"`{known}`" for known in self.column_names[:12]) + suffix
        raise GramgpError("\n".join([f"{self.name} has no column `{name}`; {hint}", *self.notes]))


def _assign_unique_names(headers: Sequence[str]) -> dict[str, int]:
    """Return each column's index by unique name. A generated name never collides with one of `headers`."""
    reserved = set(headers)
    index_by_name: dict[str, int] = {}
    for index, header in enumerate(headers):
        name = stem = header or f"column_{index + 1}"
        occurrence = 1
        while name in index_by_name or (name != header and name in reserved):
            occurrence += 1
            name = f"{stem}_{occurrence}"
        index_by_name[name] = index
    return index_by_name
