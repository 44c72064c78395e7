"""The options of `fit` that state what the user knows, and the statements that they become."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

from attrs import field, frozen

from gramgp.dsl.ast.requirements import Monotonicity
from gramgp.dsl.printing.expression_printer import print_name, print_real
from gramgp.dsl.printing.problem_printer import print_requirement
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_suggestion
from gramgp.tables import Table, TableProfile
from gramgp.tables.value_parsing import normalize_text

type ColumnNames = str | Iterable[str] | None


def read_column_name(name: object) -> str:
    """Return `name` as a table spells it. Raises GramgpError unless it is text."""
    if not isinstance(name, str):
        raise GramgpError(f"a column is given by its name, as text, not as {type(name).__name__}")
    return normalize_text(name)


def read_column_names(names: ColumnNames) -> tuple[str, ...]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    return () if names is None else tuple(dict.fromkeys(map(read_column_name, names if is_list else [names])))


def _read_units(units: Mapping[str, str] | None) -> dict[str, str]:
    if units is not None and not (
        isinstance(units, Mapping) and all(isinstance(unit, str) for unit in units.values())
    ):
        raise GramgpError('`units` must map column names to units, as in {"speed": "km/h"}')
    return {read_column_name(name): unit for name, unit in (units or {}).items()}


def _read_sigma(sigma: object) -> str | None:
    """Return the column name or the percentage `sigma`. Raises GramgpError if it is neither."""
    if sigma is None:
        return None
    if not isinstance(sigma, str):
        raise GramgpError(
            f'`sigma` must be the name of a column, or a percentage such as "2%", not {type(sigma).__name__}'
        )
    if (percentage := _parse_percentage(sigma)) is not None and not 0 < percentage < math.inf:
        raise GramgpError(f"`sigma` must be a percentage above 0, not {sigma}")
    return normalize_text(sigma) if percentage is None else f"{print_real(percentage)}%"


def _parse_percentage(text: str) -> float | None:
    """Return the number in a `text` such as "2%", or None for any other text, such as "error %"."""
    with suppress(ValueError):
        return float(text[:-1]) if text.endswith("%") else None
    return None


@frozen
class PriorKnowledge:
    """The arguments of `fit` of the same names. `sigma` is a column, or a percentage such as "2%"."""

    units: Mapping[str, str] = field(default=None, converter=_read_units)
    sigma: str | None = field(default=None, converter=_read_sigma)
    increasing: tuple[str, ...] = field(default=None, converter=read_column_names)
    decreasing: tuple[str, ...] = field(default=None, converter=read_column_names)

    @property
    def sigma_column(self) -> str | None:
        """`sigma`, unless it is a percentage."""
        return None if self.sigma is None or _parse_percentage(self.sigma) else self.sigma

    @property
    def requirements(self) -> list[Monotonicity]:
        return [Monotonicity(name, True) for name in self.increasing] + [
            Monotonicity(name, False) for name in self.decreasing
        ]

    def check_monotone_columns(self, table: Table, profile: TableProfile) -> None:
        """Raise GramgpError unless each column of `requirements` is a numeric input in `profile`."""
        for requirement in self.requirements:
            name, option = requirement.input, "increasing" if requirement.is_increasing else "decreasing"
            subject = f"`{option}` names `{name}`, which"
            if name not in table.column_names:
                fix = format_suggestion(name, table.column_names)
                raise GramgpError(f"{subject} is not a column of {table.name}{f'; {fix}' if fix else ''}")
            if name in profile.left_out:
                raise GramgpError(f"{subject} was left out: {profile.left_out[name]}")
            if name not in profile.types:
                raise GramgpError(f"{subject} is not an input")
            if not profile.types[name].is_assignable_to(Type.REAL):
                raise GramgpError(f"{subject} is `{profile.types[name]}`, and only a number has an order")
            if name in self.increasing and name in self.decreasing:
                raise GramgpError(f"{subject} `decreasing` names too")

    def list_options(self) -> list[tuple[str, str | None]]:
        """Return the options of `gramgp fit` that state the same, each with its value."""
        return [
            *(("--unit", f"{name}={unit}") for name, unit in self.units.items()),
            ("--sigma", self.sigma),
            *(("--increasing", name) for name in self.increasing),
            *(("--decreasing", name) for name in self.decreasing),
        ]

    def format_statements(self) -> str:
        """Return the `sigma` and `require` statements, after an empty line if there are any."""
        lines = [f"sigma {print_name(self.sigma) if self.sigma_column else self.sigma}"] if self.sigma else []
        lines += map(print_requirement, self.requirements)
        return "\n".join(["", *lines, ""]) if lines else ""


NO_KNOWLEDGE = PriorKnowledge()
