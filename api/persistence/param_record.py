"""A `param` of one program in `model.json`: its declaration and its values."""

import math

from attrs import frozen

from gramgp.dsl.ast.expressions import ParamValue
from gramgp.dsl.ast.problem import NamedConstant, Problem
from gramgp.dsl.types import Type
from gramgp.persistence.unit_record import UnitRecord, build_unit_record, parse_unit_record
from gramgp.support.json_values import encode_float


@frozen
class ParamRecord:
    """The fields of a `ParamValue`. The bounds are in `unit` and None if infinite; the values are in SI."""

    name: str
    unit: UnitRecord | None
    minimum: float | None
    maximum: float | None
    per: str | None
    value: float
    levels: tuple[str, ...]
    level_values: tuple[float, ...]


def build_param_record(value: ParamValue) -> ParamRecord:
    """Return the record of `value`."""
    param = value.param
    low, high = map(encode_float, param.declared_bounds or (param.low, param.high))
    unit = build_unit_record(param.unit)
    return ParamRecord(
        param.name, unit, low, high, param.group, value.value, value.levels, value.level_values
    )


def parse_declaration(record: ParamRecord) -> NamedConstant:
    """Return the `param` statement of `record`. Raises ValueError if its unit is invalid."""
    low = -math.inf if record.minimum is None else record.minimum
    high = math.inf if record.maximum is None else record.maximum
    return NamedConstant(record.name, parse_unit_record(record.unit), (low, high), record.per)


def parse_param_record(record: ParamRecord, problem: Problem) -> ParamValue:
    """Return the value in `record`. Raises ValueError if its levels do not suit the inputs of `problem`."""
    if not len(record.level_values) == len(record.levels) == len(set(record.levels)):
        raise ValueError(f"the `param` `{record.name}` needs distinct `levels`, and one value for each")
    if record.levels or record.per is not None:
        column_type = next((item.type for item in problem.inputs if item.name == record.per), None)
        if column_type is None or not all(_is_level(level, column_type) for level in record.levels):
            raise ValueError(f"the `levels` of the `param` `{record.name}` are not those of an input `per`")
    terminal = parse_declaration(record).build_terminal()
    return ParamValue(terminal, record.value, record.levels, record.level_values)


def _is_level(text: str, column_type: Type) -> bool:
    if column_type is Type.BOOL:
        return text in ("false", "true")
    return column_type is Type.CATEGORY or text.removeprefix("-").isdecimal()
