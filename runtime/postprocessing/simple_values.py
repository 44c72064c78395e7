"""The values to which a fitted constant may snap: integers, small fractions, and their multiples of pi.

A value's tolerance is the relative standard error up to which a match with it is no coincidence. It falls
with the square of the value's complexity, because the number of values that are as simple grows.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import product
from operator import attrgetter
from typing import NamedTuple

from gramgp.dsl.ast.expressions import Expression
from gramgp.runtime.postprocessing.algebra import normal_form as forms
from gramgp.runtime.postprocessing.algebra.spelling import Speller, Style

BASE_TOLERANCE = 0.03  # that of a complexity of 1
MAX_INTEGER, MAX_FRACTION_TERM, MAX_EXPONENT = 1000, 32, 12
MAX_COMPLEXITY, MAX_RADICAND_COMPLEXITY = 40, 14
MAX_DECIMAL_COMPLEXITY = 7  # a more complex fraction with a finite decimal expansion is written as that
PI_COMPLEXITIES = {0: 1, 1: 2, -1: 2, 2: 5, -2: 5}  # by the exponent of pi
FACTOR_OF_TWO_COMPLEXITY, ROOT_COMPLEXITY = 1.5, 1.5
EXPONENT_TOLERANCES = {1: 0.4, 2: 0.08, 3: 0.003, 4: 0.005}  # absolute, by the exponent's denominator
MATCH_TOLERANCE = 1e-12  # relative; folding constants changes them by less


class SimpleValue(NamedTuple):
    """The positive number `coefficient * pi ** pi_exponent`, or its square root."""

    value: float
    tolerance: float
    coefficient: forms.Number
    pi_exponent: int = 0
    is_root: bool = False

    @property
    def required_names(self) -> set[str]:
        """The operators in this number's spelling, and "pi" if it has that."""
        numerator, denominator = self.coefficient.as_integer_ratio()
        is_required = {
            "pi": self.pi_exponent != 0,
            "multiply": self.pi_exponent != 0 and numerator * denominator > 1,
            "divide": self.pi_exponent < 0 or (denominator > 1 and not isinstance(self.coefficient, float)),
            "power": abs(self.pi_exponent) > 1,
            "sqrt": self.is_root,
        }
        return {name for name in is_required if is_required[name]}

    def build_expression(self, is_negative: bool) -> Expression:
        """Return the exact spelling of this number, or of its negation."""
        form = forms.scale_sum(forms.raise_sum(forms.wrap_atom(forms.PI), self.pi_exponent), self.coefficient)
        form = forms.scale_sum(forms.raise_sum(form, 0.5 if self.is_root else 1), -1 if is_negative else 1)
        return Speller(Style(has_power=True, has_square=False, has_sqrt=True)).spell_sum(form)


class SimpleValueTable:
    """A sorted list of simple values."""

    def __init__(self, values: Iterator[SimpleValue]) -> None:
        self._values = sorted(values)

    def find_near(self, value: float, distance: float) -> list[SimpleValue]:
        """Return the entries that are within `distance` of the magnitude of `value`."""
        start = bisect_left(self._values, abs(value) - distance, key=attrgetter("value"))
        return self._values[
            start : bisect_right(self._values, abs(value) + distance, key=attrgetter("value"))
        ]

    def find_equal(self, value: float) -> SimpleValue | None:
        """Return the entry that equals the magnitude of `value` up to rounding error, or None."""
        matches = self.find_near(value, MATCH_TOLERANCE * abs(value)) if math.isfinite(value) else []
        return next(iter(matches), None)


@cache
def get_simple_values(is_exponent: bool, names: frozenset[str]) -> SimpleValueTable:
    """Return the table for an exponent or for any other constant, of values that need only `names`."""
    values = _generate_exponents() if is_exponent else _generate_coefficients()
    return SimpleValueTable(value for value in values if value.required_names <= names)


def _generate_exponents() -> Iterator[SimpleValue]:
    """Yield integers, halves, thirds and quarters. Halves and quarters are spelled as decimals."""
    for denominator, tolerance in EXPONENT_TOLERANCES.items():
        for numerator in range(1, MAX_EXPONENT * denominator + 1):
            if math.gcd(numerator, denominator) == 1:
                value = numerator / denominator
                yield SimpleValue(
                    value, tolerance / value, Fraction(numerator, denominator) if denominator % 2 else value
                )


def _generate_coefficients() -> Iterator[SimpleValue]:
    """Yield integers, fractions, their products with powers of pi, and the roots of the simplest of those."""
    for integer in range(1, MAX_INTEGER + 1):
        yield SimpleValue(integer, BASE_TOLERANCE / _compute_complexity(integer) ** 2, integer)
    terms = range(1, MAX_FRACTION_TERM + 1)
    for numerator, denominator in product(terms, terms):
        rational_complexity = _compute_complexity(numerator * denominator)
        # Fifths and tenths read better as decimals.
        if (
            rational_complexity > MAX_COMPLEXITY
            or math.gcd(numerator, denominator) > 1
            or denominator % 5 == 0
        ):
            continue
        fraction = Fraction(numerator, denominator)
        is_decimal = (
            numerator > 1 and denominator.bit_count() == 1 and rational_complexity > MAX_DECIMAL_COMPLEXITY
        )
        for pi_exponent, pi_complexity in PI_COMPLEXITIES.items():
            value, complexity = fraction * math.pi**pi_exponent, rational_complexity * pi_complexity
            if complexity <= MAX_COMPLEXITY and (pi_exponent or (denominator > 1 and not is_decimal)):
                yield SimpleValue(value, BASE_TOLERANCE / complexity**2, fraction, pi_exponent)
            is_square = pi_exponent % 2 == 0 and math.sqrt(numerator * denominator).is_integer()
            if complexity <= MAX_RADICAND_COMPLEXITY and not is_square:
                tolerance = BASE_TOLERANCE / (ROOT_COMPLEXITY * complexity) ** 2
                yield SimpleValue(math.sqrt(value), tolerance, fraction, pi_exponent, is_root=True)


def _compute_complexity(integer: int) -> float:
    """Return the positive `integer` with each factor of 2 discounted, as those are common in laws."""
    factors_of_two = (integer & -integer).bit_length() - 1
    return (integer >> factors_of_two) * FACTOR_OF_TWO_COMPLEXITY**factors_of_two
