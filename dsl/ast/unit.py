"""A unit as its dimension and its conversion to SI."""

import math
import operator
from fractions import Fraction
from functools import cached_property
from itertools import chain
from typing import Any

from attrs import frozen

from gramgp.support.rounding import round_to_digits

# The symbol of each SI base unit, by Pint's name of its dimension.
BASE_UNITS = {
    "[mass]": "kg",
    "[length]": "m",
    "[time]": "s",
    "[current]": "A",
    "[temperature]": "K",
    "[substance]": "mol",
    "[luminosity]": "cd",
}
MAX_DENOMINATOR = 1000  # of an exponent

type Dimension = tuple[Fraction, ...]  # the exponent of each of `BASE_UNITS`
type ConversionStep = tuple[str, float]  # the name of a built-in operator, and its second operand

_OPERATIONS = {
    "multiply": operator.mul,
    "divide": operator.truediv,
    "add": operator.add,
    "subtract": operator.sub,
}
_INVERSES = {"multiply": "divide", "divide": "multiply", "add": "subtract"}

DIMENSIONLESS: Dimension = (Fraction(0),) * len(BASE_UNITS)


@frozen
class Unit:
    """The unit `[text]`. A value `v` in it is `v * scale + offset` in SI base units."""

    text: str
    dimension: Dimension | None  # None for `[?]`, which takes whatever dimension fits
    scale: float = 1.0
    offset: float = 0.0

    @property
    def is_si(self) -> bool:
        """Whether values in this unit need no conversion."""
        return self.scale == 1 and self.offset == 0

    @cached_property
    def steps_to_si(self) -> tuple[ConversionStep, ...]:
        """The operations that convert a value to SI. Every back end applies these, so all round alike.

        Dividing by 1000 gives the nearest float, where multiplying by the inexact 0.001 may not.
        """
        divisor = round_to_digits(1 / self.scale, 6)
        divides = self.scale < 1 and math.isclose(divisor * self.scale, 1, rel_tol=1e-15)
        scaling = ("divide", divisor) if divides else ("multiply", self.scale)
        return (scaling,) * (self.scale != 1) + (("add", self.offset),) * (self.offset != 0)

    @cached_property
    def steps_from_si(self) -> tuple[ConversionStep, ...]:
        """The inverse of `steps_to_si`."""
        return tuple((_INVERSES[name], operand) for name, operand in reversed(self.steps_to_si))

    def convert_to_si(self, value: Any) -> Any:
        """Return the number or array `value`, which is in this unit, in SI."""
        return _apply_steps(self.steps_to_si, value)

    def convert_from_si(self, value: Any) -> Any:
        """Return the number or array `value`, which is in SI, in this unit."""
        return _apply_steps(self.steps_from_si, value)

    def recover_value(self, si_value: float) -> float:
        """Return the shortest decimal that `convert_to_si` maps to `si_value`, or else its plain inverse.

        Unlike `convert_from_si`, this gives a table's 21.3 degC back without rounding error.
        """
        value = float(self.convert_from_si(si_value))
        roundings = (round_to_digits(value, digit_count) for digit_count in range(1, 16))
        neighbors = math.nextafter(value, -math.inf), math.nextafter(value, math.inf)
        candidates = chain([0.0], roundings, [value], neighbors)
        return next((number for number in candidates if self.convert_to_si(number) == si_value), value)


FREE_UNIT = Unit("?", None)
UNITLESS = Unit("1", DIMENSIONLESS)


def _apply_steps(steps: tuple[ConversionStep, ...], value: Any) -> Any:
    for name, operand in steps:
        value = _OPERATIONS[name](value, operand)
    return value


def get_dimension(unit: Unit | None) -> Dimension | None:
    """Return the dimension of a value that is declared with `unit`, or with none. It is None for `[?]`."""
    return unit.dimension if unit else DIMENSIONLESS


def format_dimension(dimension: Dimension) -> str:
    """Return the SI unit of `dimension` in Pint's notation, such as `kg*m/s^2`, or `1` if it has none."""

    def format_power(symbol: str, exponent: Fraction) -> str:
        return symbol if exponent == 1 else f"{symbol}^{float(exponent):g}"

    powers = list(zip(BASE_UNITS.values(), dimension, strict=True))
    numerator = "*".join(format_power(symbol, exponent) for symbol, exponent in powers if exponent > 0)
    divisors = (format_power(symbol, -exponent) for symbol, exponent in powers if exponent < 0)
    return "/".join([numerator or "1", *divisors])
