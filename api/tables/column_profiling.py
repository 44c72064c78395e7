"""Heuristics that decide which columns are usable as inputs, and whether a target holds classes."""

import re
from unicodedata import normalize

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.tables.type_inference import MAX_LEVELS
from gramgp.tables.value_parsing import is_missing_marker, is_number

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|(?:19|20)\d\d-[01]\d|(?:\d\d?\.?[- ])?{_MONTH}[- ](?:\d\d?,? )?\d\d(?:\d\d)?"
)
_DATE = re.compile(rf"(?:{_DAY})(?:(?:t|,? ){_TIME})?|{_TIME}", re.IGNORECASE)
_NUMBER_WITH_UNIT = re.compile(r"[-+(]?(?:[$€£¥] ?[-(]?[\d.,]+|[\d.,]*\d\s?[^\d\s]{1,5})\)?")
_ID_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uuid|guid)|id[\W_].*|(?:row|record|serial|case|sample)[\W_]?(?:no|nr|num|number)\.?)"
    r"|.*[a-z](?:Id|ID)"
)
_MAX_COUNTER_STEP = 10  # on average; a subset of the rows, such as the training rows, skips some values
_COUNTER_NAME = re.compile(r"index|idx|rows?|row_?names|no\.?|nr\.?|#|obs|unnamed: \d+", re.IGNORECASE)


@frozen
class TableProfile:
    """The result of `Table.survey`. Each profiled column is a key of either `types` or `left_out`."""

    types: dict[str, Type]  # of the usable columns, in the table's order
    gaps: dict[str, int]  # the number of missing values in each usable column that has any
    left_out: dict[str, str]  # the reason why each other column is unusable
    notes: list[str]  # the table's notes, then warnings about suspect labels


def is_class_target(column: Column) -> bool:
    """Return whether `column` has labels, two distinct values, or up to MAX_LEVELS recurring integers."""
    if column.type in (Type.BOOL, Type.CATEGORY):
        return True
    values, counts = np.unique(_drop_missing(column), return_counts=True)
    are_levels = 0 < len(values) <= MAX_LEVELS and (values == np.floor(values)).all() and counts.min() > 1
    return len(values) == 2 or bool(are_levels)


def get_exclusion_reason(name: str, column: Column, is_unnamed: bool) -> str | None:
    """Return why the column `name` is unusable as an input, such as "constant", or None if it is usable.

    `is_unnamed` marks a first column with an empty header, which is how pandas and R write a row index.
    """
    values = _drop_missing(column)
    if not len(values):
        return "empty"
    # In a labelled column, "missing" is a second value. In a numeric column it is imputed, so it is not.
    if values.min() == values.max() and (len(values) == len(column.values) or not column.labels):
        return "constant"
    if column.type is Type.CATEGORY:
        return _get_text_exclusion_reason(name, list(map(format_label, column.labels)), len(values))
    return "an id" if column.type is not Type.BOOL and _is_numeric_id(name, values, is_unnamed) else None


def describe_suspect_labels(name: str, column: Column) -> list[str]:
    """Return notes on the labels of the column `name` that are probably not distinct values."""
    if column.type is not Type.CATEGORY:
        return []
    notes = []
    if pair := _find_similar_labels(column):
        notes.append(f"`{name}` has both {pair[0]!r} and {pair[1]!r}, which count as different")
    if marker := next(filter(is_missing_marker, column.labels), None):
        notes.append(f"`{name}` has {marker!r}, which counts as a label; a missing label is an empty cell")
    return notes


def _find_similar_labels(column: Column) -> tuple[str, str] | None:
    """Return two labels that differ only in letter case, character width, spacing or a final period."""
    label_by_key: dict[str, str] = {}
    for label in map(format_label, column.labels):
        key = " ".join(normalize("NFKC", label).casefold().split()).rstrip(".")
        is_genotype = len(key) == 2 and key[0] == key[1]  # Aa and aa
        if not is_genotype and label_by_key.setdefault(key, label) != label:
            return label_by_key[key], label
    return None


def _drop_missing(column: Column) -> NDArray[np.float64]:
    """Return the values of `column` that are not NaN, without a copy if none is."""
    is_missing = np.isnan(column.values)
    return column.values[~is_missing] if is_missing.any() else column.values


def _is_numeric_id(name: str, values: NDArray[np.float64], is_unnamed: bool) -> bool:
    """Return whether both the name and the `values` of a numeric column indicate an ID or a row counter.

    The values alone are never sufficient, because an age, a year or a time can also count 1, 2, 3.
    """
    has_id_name = bool(_ID_NAME.fullmatch(name))
    if not (has_id_name or is_unnamed or _COUNTER_NAME.fullmatch(name)) or (values > np.floor(values)).any():
        return False
    if not (has_id_name or is_unnamed):
        return bool((np.diff(values) > 0).all() and values[-1] - values[0] < _MAX_COUNTER_STEP * len(values))
    distinct_count = len(np.unique(values))
    return distinct_count == len(values) or (has_id_name and distinct_count > MAX_LEVELS)


def _get_text_exclusion_reason(name: str, labels: list[str], row_count: int) -> str | None:
    """Return why a category with `labels` in `row_count` non-missing rows is unusable, or else None."""
    sample = labels[:: len(labels) // 200 + 1]

    def matches_majority(pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.fullmatch(label)) for label in sample) > len(sample) / 2

    are_all_distinct = len(labels) == row_count > MAX_LEVELS / 2
    if matches_majority(_DATE):
        return "dates"
    if _ID_NAME.fullmatch(name) and (len(labels) == row_count or len(labels) > MAX_LEVELS):
        return "an id"
    if (are_all_distinct or len(labels) > MAX_LEVELS) and matches_majority(_NUMBER_WITH_UNIT):
        return f"numbers with a unit, such as {next(filter(_NUMBER_WITH_UNIT.fullmatch, sample))!r}"
    if are_all_distinct or len(labels) > max(MAX_LEVELS, row_count / 2):
        texts = [label for label in sample if not is_number(label)]
        if 0 < len(texts) <= 0.9 * len(sample):
            return f"numbers mixed with text, such as {texts[0]!r}"
        return "free text" if matches_majority(re.compile(r"\S+\s.+", re.DOTALL)) else "an id"
    return None
