"""Parsing of missing-value markers, booleans and numbers in the notations of common tools and locales."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from enum import Enum, auto
from unicodedata import normalize

from gramgp.dsl.ast.expressions import UserLabel, format_label

MAX_EXACT_INTEGER = 2.0**53
MISSING_MARKERS = frozenset({"na", "n/a", "#n/a", "nan", "null", "?"})
# (false, true) pairs. Digits and signs are booleans only in a column that is declared `bool`.
INFERRED_BOOLEAN_PAIRS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("off", "on"))
BOOLEAN_PAIRS = (*INFERRED_BOOLEAN_PAIRS, ("0", "1"), ("-1", "1"), ("-", "+"))

_GROUPING_BY_MARK = {".": ",", ",": "."}  # the thousands separator that accompanies each decimal mark
_MINUS = "\N{MINUS SIGN}"
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"[-+{_MINUS}]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACERS}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        rf"(?:e[-+{_MINUS}]?\d+)?|inf|infinity)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, grouping in _GROUPING_BY_MARK.items()
}
_TO_FLOAT_SYNTAX = {
    mark: str.maketrans({**dict.fromkeys(grouping + _SPACERS), mark: ".", _MINUS: "-"})
    for mark, grouping in _GROUPING_BY_MARK.items()
}
_AMBIGUOUS_NUMBER = re.compile(rf"[-+{_MINUS}]?[1-9]\d{{0,2}}[.,]\d{{3}}")
# Accounting formats write a negative number as (0.59) or 0.59-, and word processors use an en dash.
_NEGATIVE = re.compile(r"\( ?([\d.,][^()]*?) ?\)|(\d[^-]*[.,]\d+)-|\N{EN DASH}([\d.,].*)")
_DURATION = re.compile(r"(-?\d{1,9}) days \+?(\d\d):(\d\d):(\d\d(?:\.\d+)?)", re.ASCII)  # as pandas writes it


class PointGrouping(Enum):
    """Whether the point in `1.048` may be a thousands separator, given the rest of the source."""

    EXCLUDED = auto()  # the source has unambiguous decimal points, or is separated by commas
    POSSIBLE = auto()
    LIKELY = auto()  # it is separated by semicolons, as in the locales that group digits with points


def _normalize_sign(text: str) -> str:
    """Return `text` with any other notation for a negative number replaced by a leading `-`."""
    if (text[-1:] in ")-" or text[0] == "\N{EN DASH}") and (match := _NEGATIVE.fullmatch(text)):
        return "-" + (match[1] or match[2] or match[3])
    return text


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC, without surrounding whitespace."""
    return normalize("NFC", text.strip())


def parse_number(value: UserLabel, decimal_mark: str = ".") -> float:
    """Return `value` as a float, or NaN if it is not a number. A pandas duration is converted to seconds."""
    text = _normalize_sign(format_label(value).strip())
    mark = decimal_mark if isinstance(value, str) else "."
    if _NUMBER_BY_MARK[mark].fullmatch(text):
        return float(text.translate(_TO_FLOAT_SYNTAX[mark]))
    if "days" in text and (duration := _DURATION.fullmatch(text)):
        days, hours, minutes, seconds = map(Decimal, duration.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    return math.nan


def is_number(text: str) -> bool:
    """Return whether `text` is a duration, or a number with either decimal mark."""
    return bool(_find_valid_marks(text) or _DURATION.fullmatch(text))


def _find_valid_marks(text: str) -> list[str]:
    """Return the decimal marks with which `text` is a number."""
    text = _normalize_sign(text)
    return [mark for mark, pattern in _NUMBER_BY_MARK.items() if pattern.fullmatch(text)]


def is_missing_marker(value: UserLabel) -> bool:
    """Return whether `value` is one of MISSING_MARKERS, ignoring letter case and surrounding whitespace."""
    return isinstance(value, str) and value.strip().lower() in MISSING_MARKERS


def canonicalize_label(label: UserLabel, decimal_mark: str = ".") -> str:
    """Return a key that is independent of how `label` was saved: `1` for `01` or `1.0`, `true` for `TRUE`."""
    number, text = parse_number(label, decimal_mark), normalize_text(format_label(label))
    if abs(number) < MAX_EXACT_INTEGER:
        return format_label(number)
    return text.lower() if text.lower() in ("false", "true") else text


def detect_decimal_mark(texts: Iterable[str], default: str) -> str:
    """Return the decimal mark of the majority of the unambiguous numbers in `texts`; `default` in a tie."""
    counts = Counter({default: 0})
    for text in texts:
        if ("." in text or "," in text) and len(marks := _find_valid_marks(text)) == 1:
            counts[marks[0]] += 1
    return counts.most_common(1)[0][0]


def has_decimal_point(texts: Iterable[str]) -> bool:
    """Return whether any of `texts` has a point that can only be a decimal mark."""
    return any("." in text and _find_valid_marks(text) == ["."] for text in texts)


def find_ambiguous_numbers(
    texts: Sequence[str], decimal_mark: str, point_grouping: PointGrouping, max_magnitude: float
) -> set[str]:
    """Return the `texts` of one column, such as `1,234`, whose separator could be decimal or thousands.

    `decimal_mark` is the column's presumed one. One unambiguous use of a separator resolves all others.
    `max_magnitude` is the largest magnitude among the column's cells that are not text.
    """

    def find_unresolved(separator: str) -> set[str]:
        unresolved = set()
        for text in texts:
            if separator in text and _NUMBER_BY_MARK[decimal_mark].fullmatch(signed := _normalize_sign(text)):
                if not _AMBIGUOUS_NUMBER.fullmatch(signed):
                    return set()
                unresolved.add(text)
        return unresolved

    ambiguous = find_unresolved(_GROUPING_BY_MARK[decimal_mark])
    if ambiguous or decimal_mark != "." or point_grouping is PointGrouping.EXCLUDED:
        return ambiguous
    if not (ambiguous := find_unresolved(".")):
        return set()
    integers = [abs(parse_number(text)) for text in texts if text.lstrip("-").isdecimal()]
    # 911 beside 1.048 suggests 1048.
    is_off_scale = max([max_magnitude, *integers]) > 10 * min(abs(parse_number(text)) for text in ambiguous)
    return ambiguous if is_off_scale or point_grouping is PointGrouping.LIKELY else set()
