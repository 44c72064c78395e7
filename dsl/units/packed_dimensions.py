"""A dimension as one integer, so that the dimension of a product is the sum of two integers."""

from fractions import Fraction
from functools import lru_cache

from gramgp.dsl.ast.unit import Dimension
from gramgp.dsl.units.linear_system import BASE_COUNT, Form

_DENOMINATOR = 2**8 * 3**3 * 5**3 * 7  # exponents are rounded to multiples of its reciprocal
_FIELD_BITS = 48
_SHIFTS = range(0, BASE_COUNT * _FIELD_BITS, _FIELD_BITS)
_FIELD_MASK, _FIELD_OFFSET = (1 << _FIELD_BITS) - 1, 1 << (_FIELD_BITS - 1)
_OFFSETS = sum(_FIELD_OFFSET << shift for shift in _SHIFTS)
MAX_EXPONENT = 12  # the magnitude up to which an exponent is ordinary


def pack_form(form: Form) -> int:
    """Return the exponents of the base units in `form` as an integer, which is 0 if it is dimensionless."""
    return sum(round(form.get(base, 0) * _DENOMINATOR) << shift for base, shift in enumerate(_SHIFTS))


def unpack_dimension(packed: int) -> Dimension:
    return tuple(Fraction(numerator, _DENOMINATOR) for numerator in _unpack_numerators(packed))


def scale_packed(packed: int, factor: Fraction | int) -> int:
    """Return the dimension `packed` to the power `factor`."""
    numerator, denominator = factor.as_integer_ratio()
    if denominator == 1:
        return packed * numerator
    fields = zip(_unpack_numerators(packed), _SHIFTS, strict=True)
    return sum((2 * field * numerator + denominator) // (2 * denominator) << shift for field, shift in fields)


def measure_complexity(packed: int) -> float:
    """Return the sum of the magnitudes of the exponents, with a penalty for each that is not an integer."""
    return sum(map(_measure_exponent, _unpack_numerators(packed)))


def is_ordinary(packed: int) -> bool:
    """Return whether each exponent is a multiple of 1/4 or 1/3 with a magnitude of at most `MAX_EXPONENT`."""
    return all(
        abs(field) <= MAX_EXPONENT * _DENOMINATOR
        and 0 in (4 * field % _DENOMINATOR, 3 * field % _DENOMINATOR)
        for field in _unpack_numerators(packed)
    )


@lru_cache(maxsize=1024)
def _measure_exponent(numerator: int) -> float:
    return abs(numerator) / _DENOMINATOR + min(Fraction(numerator, _DENOMINATOR).denominator - 1, 4)


def _unpack_numerators(packed: int) -> list[int]:
    packed += _OFFSETS
    return [(packed >> shift & _FIELD_MASK) - _FIELD_OFFSET for shift in _SHIFTS]
