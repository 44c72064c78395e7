"""A unit in `model.json`. It holds its conversion, so that a later Pint cannot change a prediction."""

from fractions import Fraction

from attrs import frozen

from gramgp.dsl.ast.unit import BASE_UNITS, MAX_DENOMINATOR, Unit


@frozen
class UnitRecord:
    """The fields of a `Unit`. `dimension` is None for `[?]`."""

    text: str
    dimension: tuple[float, ...] | None
    scale: float
    offset: float


def build_unit_record(unit: Unit | None) -> UnitRecord | None:
    """Return the record of `unit`, or None for None."""
    if unit is None:
        return None
    dimension = None if unit.dimension is None else tuple(map(float, unit.dimension))
    return UnitRecord(unit.text, dimension, unit.scale, unit.offset)


def parse_unit_record(record: UnitRecord | None) -> Unit | None:
    """Return the unit of `record`, or None for None. Raises ValueError, which names an invalid field."""
    if record is None:
        return None
    if not record.text.isprintable() or not set(record.text).isdisjoint("[]"):
        raise ValueError(f"the `text` of a unit cannot be {record.text[:60]!r}")
    if record.scale <= 0:
        raise ValueError(f"the `scale` of a unit must be above 0, not {record.scale}")
    if record.dimension is not None and len(record.dimension) != len(BASE_UNITS):
        raise ValueError(f"the `dimension` of a unit must have {len(BASE_UNITS)} exponents")
    exponents = (Fraction(number).limit_denominator(MAX_DENOMINATOR) for number in record.dimension or ())
    return Unit(record.text, tuple(exponents) or None, record.scale, record.offset)
