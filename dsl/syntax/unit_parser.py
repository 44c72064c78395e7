"""Parses the text of a unit with Pint, which is imported only when a unit is parsed."""

import re
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache
from typing import Any

lazy import pint

from gramgp.dsl.ast.unit import BASE_UNITS, FREE_UNIT, MAX_DENOMINATOR, UNITLESS, Unit
from gramgp.support.errors import GramgpError
from gramgp.support.messages import suggest_name
from gramgp.support.paths import get_cache_directory

MAX_LENGTH = 100  # characters
MAX_EXPONENT = 32
MAX_SCALE = 10**150  # so that the square of a scale, or of its reciprocal, is a finite float

# Spellings that Pint rejects or misreads: `deg C` would be an angle times a coulomb.
_RESPELLINGS = {
    "[\N{MASCULINE ORDINAL INDICATOR}\N{RING ABOVE}]": "°",
    "\N{DEGREE CELSIUS}": "°C",
    "\N{DEGREE FAHRENHEIT}": "°F",
    r"(?:°|\bdeg|\bdegrees?) ?([CFK])\b": r"deg\1",
    "^/": "1/",
    "%": " percent ",
    "‰": " permille ",
    "\N{MULTIPLICATION SIGN}": "*",
}
_INVALID_CHARACTER = re.compile(r"[^\w °*/^().·⋅⁻⸍+-]")
_NUMBER = r"[-+]? *(?:[0-9]{1,3}(?:\.[0-9]{0,3})?|\.[0-9]{1,3})(?![\w.])"
_EXPONENT = re.compile(rf"\*\* *(?:{_NUMBER}|\( *{_NUMBER} *(?:/ *{_NUMBER} *)?\))(?! *\*\*)")
_NAME_WITH_EXPONENT = re.compile(r"\b([^\W\d_]+)(-?[1-9])\b(?! *[*^])")
_COMMON_PREFIXES = "G", "n", "µ", "c", "m", "k", "M"
_COMMON_SYMBOLS = "m", "g", "s", "A", "mol", "L", "Hz", "N", "Pa", "J", "W", "Wh", "V", "eV", "bar"


class _InvalidUnitError(Exception):
    """The reason why a text is not a usable unit."""


@cache
def parse_unit(text: str) -> Unit:
    """Return the unit that `text` spells in Pint's notation. Raises GramgpError if there is none."""
    if (text := " ".join(unicodedata.normalize("NFC", text).split())) == FREE_UNIT.text:
        return FREE_UNIT
    if text in ("", "-", UNITLESS.text):
        return UNITLESS
    if len(text) > MAX_LENGTH:
        raise GramgpError(f"a unit has at most {MAX_LENGTH} characters, and this has {len(text):,}")
    try:
        return _build_unit(text, _parse_factors(_normalize_spelling(text)))
    except _InvalidUnitError as error:
        raise GramgpError(f"`{text}` is not a unit: {error}") from None


def _normalize_spelling(text: str) -> str:
    """Return `text` as Pint evaluates it, after checking that the evaluation is quick and drops nothing."""
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    if match := _INVALID_CHARACTER.search(text):
        raise _InvalidUnitError(f"it has the character {match[0]!r}")
    expression: str = pint.util.string_preprocessor(text)
    if "**" in (remainder := _EXPONENT.sub(" ", expression)):
        raise _InvalidUnitError("an exponent must be one short number or fraction, as in `m^-2` or `m^(1/3)`")
    if re.search("[-+]", remainder):
        raise _InvalidUnitError(_suggest_exponents(text) or "it has a sum or a difference")
    if set(re.findall(r"\b\d[\w.]*", remainder)) - {"1"}:
        raise _InvalidUnitError("it has a numeric factor; use a prefix, as in `km`")
    return expression


def _suggest_exponents(text: str) -> str | None:
    """Return a hint if `text` has exponents without `^`, as `m2` and `s-1` do."""
    corrected = _NAME_WITH_EXPONENT.sub(r"\1^\2", text)
    return None if corrected == text else f"did you mean `{corrected}`?"


def _parse_factors(expression: str) -> dict[str, Fraction]:
    """Return the exponent of each named unit in `expression`, by Pint's canonical name."""
    try:
        factors = dict(_load_registry().parse_units_as_container(expression))
    except pint.UndefinedUnitError as error:
        name = error.unit_names[0]
        # Almost any short name resembles some symbol, so it must differ only in case.
        known = (other for other in _list_unit_names() if len(name) > 3 or other.lower() == name.lower())
        # Other typos leave the case of the first letter, which tells `mmol` from `Mmol`.
        ordered = sorted(known, key=lambda other: other.lower() != name.lower() and other[0] == name[0])
        similar = suggest_name(name, ordered)
        hint = _suggest_exponents(name) or (similar and f"did you mean `{similar}`?")
        raise _InvalidUnitError(f"the name `{name}` is unknown" + (f"; {hint}" if hint else "")) from None
    except Exception:  # Pint passes on the errors of Python's tokenizer and of arithmetic
        raise _InvalidUnitError("it is not a product or quotient of units") from None
    if any(abs(exponent) > MAX_EXPONENT for exponent in factors.values()):
        raise _InvalidUnitError(f"an exponent is beyond ±{MAX_EXPONENT}")
    return factors


def _list_unit_names() -> Iterator[str]:
    """Yield the names for a hint. Of those that differ only in case, the last is suggested."""
    yield from _load_registry()
    yield from (prefix + symbol for prefix in _COMMON_PREFIXES for symbol in _COMMON_SYMBOLS)


def _build_unit(text: str, factors: dict[str, Fraction]) -> Unit:
    """Return the product of `factors` as the unit `text`. Its scale and offset are rounded only once."""
    registry = _load_registry()
    for name in factors:
        if any(exponent % 1 for exponent in registry.get_dimensionality(name).values()):
            raise _InvalidUnitError(f"`{name}` is a Gaussian unit; use an SI unit, such as `mT` or `C`")
    unit = registry.Unit(registry.UnitsContainer(factors))
    try:
        zero, one = (registry.Quantity(Fraction(value), unit).to_base_units().magnitude for value in range(2))
    except pint.PintError, ArithmeticError, TypeError:  # a logarithm of a `Fraction` is a TypeError
        raise _InvalidUnitError("it has no linear conversion to SI") from None
    exponents = dict(unit.dimensionality)
    if exponents.keys() - BASE_UNITS:
        raise _InvalidUnitError("its dimension is not one of SI")
    if not 1 / MAX_SCALE < one - zero < MAX_SCALE:
        raise _InvalidUnitError(f"its factor to SI is not between {1 / MAX_SCALE:g} and {MAX_SCALE:g}")
    dimension = (Fraction(exponents.get(name, 0)).limit_denominator(MAX_DENOMINATOR) for name in BASE_UNITS)
    return Unit(text, tuple(dimension), float(one - zero), float(zero))


@cache
def _load_registry() -> Any:
    """Return Pint's units with exact factors. Its disk cache makes that ten times faster."""
    directory = get_cache_directory() / f"pint-{pint.__version__}"
    with suppress(Exception):  # the cache is unwritable, or a damaged pickle raises an error of any class
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return pint.UnitRegistry(system="SI", non_int_type=Fraction, cache_folder=directory)
    shutil.rmtree(directory, ignore_errors=True)
    return pint.UnitRegistry(system="SI", non_int_type=Fraction)
