"""Reads times, which are numbers or dates."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.tables import Table
from gramgp.tables.value_parsing import is_missing_marker

SECONDS_PER_DAY = 86_400.0


@frozen
class Calendar:
    """Makes a date a time: the number of units of `unit_seconds` since the ISO 8601 date `origin`."""

    origin: str
    unit_seconds: float

    def convert_timestamps(self, timestamps: Array) -> Array:
        return np.asarray((timestamps - _parse_date(self.origin).timestamp()) / self.unit_seconds)


def read_times(
    table: Table, name: str, unit: Unit | None, calendar: Calendar | None = None
) -> tuple[Array, Calendar | None]:
    """Return the column `name` as numbers, with NaN where it is missing, and its calendar if it holds dates.

    Without a `calendar`, dates count from the earliest, in `unit` or else in days. Raises GramgpError for a
    cell that is neither a number nor a date in ISO 8601.
    """
    column = table.column(name)
    dates = {}
    for code, label in enumerate(column.labels if column.type is Type.CATEGORY else ()):
        with suppress(ValueError):
            dates[code] = _parse_date(str(label))
    if not dates:
        try:
            return table.column(name, Type.REAL).values, None
        except GramgpError as error:
            raise GramgpError(f"{error}; a time is a number, or a date such as 2026-03-14 15:09") from None
    timestamps = np.full(len(column.labels) + 1, np.nan)
    for code, label in enumerate(column.labels):
        if code in dates:
            timestamps[code] = dates[code].timestamp()
        elif not is_missing_marker(label):
            location = table.locate_row(int((column.values == code).argmax()))
            raise GramgpError(
                f"{table.name}, {location}, column `{name}`: {label!r} is not a date such as 2026-03-14 15:09"
            )
    origin = min(dates.values()).isoformat(" ").removesuffix("+00:00").removesuffix(" 00:00:00")
    calendar = calendar or Calendar(origin, unit.scale if unit else SECONDS_PER_DAY)
    return calendar.convert_timestamps(
        timestamps[np.nan_to_num(column.values, nan=-1).astype(np.intp)]
    ), calendar


def _parse_date(text: str) -> datetime:
    """Return the ISO 8601 `text`, in UTC unless it has an offset. Raises ValueError for any other text."""
    date = datetime.fromisoformat(text.strip())
    return date if date.tzinfo else date.replace(tzinfo=UTC)
