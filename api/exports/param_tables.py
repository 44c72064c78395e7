"""Tabulates the values of a program's `param`s, in their declared units."""

from collections import defaultdict
from collections.abc import Mapping

from gramgp.dsl.analysis.params import list_param_values
from gramgp.dsl.ast.expressions import ParamValue
from gramgp.dsl.ast.unit import UNITLESS
from gramgp.dsl.printing.expression_printer import print_float, print_name, print_unit, quote_if_unprintable
from gramgp.runtime.model.program import Program

type ParamTable = list[list[str]]  # the header, then the rows; the first column names the row
type ErrorTexts = Mapping[str, Mapping[str | None, str]]  # what follows a value, by `param` and level or None


def tabulate_params(program: Program, errors: ErrorTexts = frozendict()) -> list[ParamTable]:
    """Return a table of the shared `param`s, then one with a row for each level of each `per` column.

    A text program has none, because its text holds the values.
    """
    names = [constant.name for constant in program.problem.constants]
    values = [] if program.problem.is_text or not names else list_param_values(program.expression)
    shared, by_group = [], defaultdict(list)
    for value in sorted(values, key=lambda value: names.index(value.name)):
        if value.levels and value.param.group:
            by_group[value.param.group].append(value)
        else:
            shared.append([_format_heading(value), _format_cell(value, None, errors)])
    tables = [[["param", "value"], *shared]] if shared else []
    for group, columns in by_group.items():
        rows = (
            [quote_if_unprintable(level), *(_format_cell(x, level, errors) for x in columns)]
            for level in columns[0].levels
        )
        tables.append([[print_name(group), *map(_format_heading, columns)], *rows])
    return tables


def _format_heading(value: ParamValue) -> str:
    return print_name(value.name) + print_unit(value.param.unit)


def _format_cell(value: ParamValue, level: str | None, errors: ErrorTexts) -> str:
    number = (value.param.unit or UNITLESS).recover_value(
        value.value if level is None else value.by_level[level]
    )
    return print_float(number) + errors.get(value.name, {}).get(level, "")
