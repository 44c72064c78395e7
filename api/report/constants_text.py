"""Formats a formula's constants with their standard errors, and its χ²."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gramgp.dsl.printing.expression_printer import print_real
from gramgp.exports.param_tables import ErrorTexts
from gramgp.metrics.constants import Constant, collect_constants, get_uncertainty
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.uncertainty.records import ChiSquare, is_far_from_one
from gramgp.support.rounding import round_to_digits

LINE_WIDTH = 100
MAX_VALUE_DIGITS = 8  # of a value such as `2 * pi`, unless its standard error needs more


class ConstantsText(NamedTuple):
    """A heading, an entry such as `c1 = 2.3 ± 0.1` for each unnamed constant, and sentences."""

    heading: str
    entries: list[str]
    notes: list[str]


def describe_constants(model: Predictor) -> ConstantsText | None:
    """Return the text for the constants of `model`, or None if it has none or fits exactly."""
    uncertainty = get_uncertainty(model)
    if uncertainty is None or uncertainty.is_exact or not uncertainty.constants:
        return None
    if uncertainty.noise is None:
        return ConstantsText(f"The constants have no standard errors, as {uncertainty.reason}.", [], [])
    params = model.experts[0].params  # their tables have their errors
    entries = [
        f"{name} = {_format_constant(constant)}"
        for name, constant in collect_constants(model).items()
        if name not in params
    ]
    heading = f"Standard errors (±) are conditional on this formula{':' if entries else '.'}"
    return ConstantsText(heading, entries, [f"{note[0].upper()}{note[1:]}." for note in uncertainty.notes])


def format_errors(model: Predictor) -> ErrorTexts:
    """Return the standard errors for the tables of the `param`s of `model`. An exact fit has none."""
    if (uncertainty := get_uncertainty(model)) is None or uncertainty.is_exact:
        return {}
    texts: dict[str, dict[str | None, str]] = {}
    for name, constant in collect_constants(model).items():
        error = constant.standard_error
        pairs = error.items() if isinstance(error, Mapping) else [(None, error)]
        texts[name] = {level: _format_standard_error(item) for level, item in pairs}
    return texts


def _format_constant(constant: Constant) -> str:
    """Return the value of a `constant` without levels, with its standard error and its unit."""
    value, error = constant.value, constant.standard_error
    assert not isinstance(value, Mapping) and not isinstance(error, Mapping)
    if not error or abs(round_to_digits(value, MAX_VALUE_DIGITS) - value) < error / 100:
        value = round_to_digits(value, MAX_VALUE_DIGITS)
    unit = f" [{constant.unit}]" if constant.unit else ""
    return f"{_format_shortest(value)}{_format_standard_error(error)}{unit}"


def _format_standard_error(error: float | None) -> str:
    """Return the text that follows a value: " ± " and two digits of `error`, or "" if it is None."""
    return (
        ""
        if error is None
        else " ± ?"
        if error == math.inf
        else f" ± {_format_shortest(round_to_digits(error, 2))}"
    )


def _format_shortest(value: float) -> str:
    """Return every digit of `value`, with an exponent if that is much shorter."""
    scientific = next(text for digits in range(17) if float(text := f"{value:.{digits}e}") == value)
    return scientific if len(scientific) + 1 < len(print_real(value)) else print_real(value)


def format_constants(model: Predictor) -> str:
    """Return the paragraph on the constants of `model`, with several on each line, or ""."""
    if (text := describe_constants(model)) is None:
        return ""
    width = max(map(len, text.entries), default=0) + 3
    count = max(LINE_WIDTH // width, 1)
    rows = (text.entries[start : start + count] for start in range(0, len(text.entries), count))
    lines = ["  " + "".join(entry.ljust(width) for entry in row).rstrip() for row in rows]
    return "\n".join([text.heading, *lines, *text.notes])


def describe_chi_square(chi_square: ChiSquare | None) -> str:
    """Return a sentence on χ² per degree of freedom, with a remark if that is far from 1, or "" for None."""
    if chi_square is None:
        return ""
    reduced, degrees = chi_square.reduced, chi_square.degrees_of_freedom
    if reduced is None:
        return f"χ² is {chi_square.total:.4g}, with no degree of freedom."
    text = f"χ² per degree of freedom is {reduced:.3g} ({chi_square.total:.5g} / {degrees:,})."
    if is_far_from_one(reduced, degrees) and reduced > 1:
        return f"{text}\nThat is far above 1: the model misses something, or `sigma` is too small."
    if is_far_from_one(reduced, degrees):
        return f"{text}\nThat is far below 1: `sigma` is too large, or the model fits the noise."
    return text
