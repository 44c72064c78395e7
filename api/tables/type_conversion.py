"""Conversion of a raw column to a typed column of float64 values."""

import math
import re
from itertools import compress

import numpy as np

from gramgp.dsl.ast.expressions import UserLabel, format_label
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import UNSEEN_CATEGORY, Column
from gramgp.tables import value_parsing
from gramgp.tables.raw_column import RawColumn, UnsavedFormula
from gramgp.tables.type_inference import are_integers, has_boolean_labels, infer_column_type, mask_non_ints
from gramgp.tables.value_parsing import BOOLEAN_PAIRS, MAX_EXACT_INTEGER, canonicalize_label, parse_number

type Labels = tuple[UserLabel, ...]

_BOOLEAN_BY_TEXT = {text: float(value) for pair in BOOLEAN_PAIRS for value, text in enumerate(pair)}
_SIGNIFICANT_SPELLING = re.compile(r"0\d|\(|.* days")  # as a label, `007` is not 7 and `(1)` is not -1


def convert_column(raw: RawColumn, type_: Type | None, labels: Labels | None) -> Column:
    """Return `raw` as a column of `type_`, which is inferred if it is None. Missing values become NaN.

    If `labels` is given, codes index into it. Raises CellConversionError for the first invalid cell.
    """
    raw.reject_uniques(raw.unsaved_mask, UnsavedFormula.MESSAGE)
    if type_ is Type.BOOL:
        return _convert_booleans(raw.encode_numbers(), labels)
    if type_ is Type.CATEGORY or (type_ is None and labels):
        return _convert_categories(raw.encode_numbers(), labels)
    if type_ is not None:
        return _convert_numbers(raw, type_)
    if (inferred := infer_column_type(raw)) is not Type.REAL:
        return convert_column(raw, inferred, None)
    column = _convert_numbers(raw, Type.REAL, "; correct it, leave it empty, or make the column a category")
    return Column(Type.INT, column.values) if are_integers(column.values) else column


def _convert_numbers(raw: RawColumn, type_: Type, hint: str = "") -> Column:
    """Return `raw` as a finite INT or REAL column. `hint` is appended to the error for a non-numeric cell."""
    if raw.uniques:
        is_boolean = raw.mask_uniques(lambda value: isinstance(value, bool))
        raw.reject_uniques(raw.non_numeric_mask & ~is_boolean, "is not a number" + hint)
        if ambiguous := raw.ambiguous_texts:
            raw.reject_uniques(
                raw.mask_uniques(lambda value: isinstance(value, str) and value.strip() in ambiguous),
                "could have a decimal mark or a thousands separator; "
                "remove the thousands separators, or add a 0 to the decimals of one cell",
            )
        values = raw.expand_to_rows(np.where(is_boolean, raw.mask_uniques(bool), raw.unique_numbers))
    else:
        values = raw.expand_to_rows(())
    raw.reject_rows(np.isinf(values), "is not finite; correct it or leave it empty")
    if type_ is Type.INT:
        raw.reject_rows(mask_non_ints(values), "is not an int (an integer of magnitude at most 2**53)")
    return Column(type_, values)


def _convert_booleans(raw: RawColumn, labels: Labels | None) -> Column:
    """Return `raw` as a BOOL column. Each cell is one of the (false, true) `labels` or of BOOLEAN_PAIRS."""
    keys = [canonicalize_label(value, raw.decimal_mark).lower() for value in raw.uniques]
    custom = {canonicalize_label(label).lower(): float(value) for value, label in enumerate(labels or ())}
    values = np.array([custom.get(key, _BOOLEAN_BY_TEXT.get(key, np.nan)) for key in keys])
    expected = " or ".join(repr(format_label(label)) for label in labels or ("false", "true"))
    raw.reject_uniques(np.isnan(values) & ~raw.missing_mask, f"is not a bool such as {expected}")
    if {"-1", "0"} <= {*keys, *custom}:
        third_key = "0" if "-1" in custom else "-1"
        raw.reject_uniques(np.array(keys) == third_key, "is a third value: a bool is 0 or 1, or else -1 or 1")
    return Column(Type.BOOL, raw.expand_to_rows(values), labels or _infer_boolean_labels(raw, keys))


def _infer_boolean_labels(raw: RawColumn, keys: list[str]) -> Labels:
    """Return the most frequent spellings of false and true. An absent one is taken from BOOLEAN_PAIRS.

    `keys` holds the lower-case canonical form of each of `raw.uniques`.
    """
    labels = _get_label_values(raw)
    boolean_codes = [code for code in np.argsort(raw.unique_counts) if keys[code] in _BOOLEAN_BY_TEXT]
    code_by_value = {_BOOLEAN_BY_TEXT[keys[code]]: code for code in boolean_codes}
    if len(code_by_value) == 2:
        return labels[code_by_value[0]], labels[code_by_value[1]]
    if not code_by_value:
        return False, True
    [(value, code)] = code_by_value.items()
    label, pair = labels[code], next(pair for pair in BOOLEAN_PAIRS if keys[code] in pair)
    opposite = pair[not value] if isinstance(label, str) else type(label)(not value)
    return (opposite, label) if value else (label, opposite)


def _convert_categories(raw: RawColumn, labels: Labels | None) -> Column:
    """Return `raw` as codes into `labels`, which default to its sorted distinct values.

    A cell matches a label exactly, or else by canonical form, or else gets the code UNSEEN_CATEGORY.
    Markers such as `NA` are missing values among numbers or booleans, and labels among other text.
    """
    values = _get_label_values(raw)
    if labels is None:
        is_numeric = _has_only_numbers(raw)
        is_missing = raw.missing_mask if is_numeric or has_boolean_labels(raw) else raw.blank_mask
        raw.reject_uniques(np.isinf(raw.unique_numbers) & is_numeric, "is not finite")
        distinct = {format_label(value): value for value in compress(values, ~is_missing)}
        labels = tuple(sorted(distinct.values(), key=lambda label: (isinstance(label, str), label)))
    else:
        is_missing = raw.blank_mask if any(map(math.isnan, map(parse_number, labels))) else raw.missing_mask
    code_by_text = {format_label(label): float(code) for code, label in enumerate(labels)}
    codes = np.array([code_by_text.get(format_label(value), UNSEEN_CATEGORY) for value in raw.uniques])
    codes[is_missing] = np.nan
    if (codes == UNSEEN_CATEGORY).any():
        code_by_key = {canonicalize_label(label): float(code) for code, label in enumerate(labels)}
        for index in np.flatnonzero(codes == UNSEEN_CATEGORY):
            fallback = code_by_key.get(canonicalize_label(values[index]), UNSEEN_CATEGORY)
            codes[index] = code_by_text.get(format_label(values[index]), fallback)
    return Column(Type.CATEGORY, raw.expand_to_rows(codes), labels)


def _has_only_numbers(raw: RawColumn) -> bool:
    """Return whether `raw.uniques` has at least one number, and otherwise only missing values."""
    return not raw.non_numeric_mask.any() and not np.isnan(raw.unique_numbers).all()


def _get_label_values(raw: RawColumn) -> list[UserLabel]:
    """Return each of `raw.uniques` as the label that the user sees.

    Text from a file becomes numbers if all of it converts losslessly: not `007`, nor `1.10` beside `1.1`.
    """
    if not raw.is_untyped:
        return list(raw.uniques)
    numbers = raw.unique_numbers
    fractions = numbers[
        raw.mask_uniques(lambda value: isinstance(value, str)) & (numbers > np.floor(numbers))
    ]
    if (
        not _has_only_numbers(raw)
        or any(map(_SIGNIFICANT_SPELLING.match, raw.texts))
        or raw.ambiguous_texts
        or (np.abs(numbers) >= MAX_EXACT_INTEGER).any()
        or len(np.unique(fractions)) < len(fractions)
    ):
        return [value_parsing.normalize_text(format_label(value)) for value in raw.uniques]
    return [
        value if np.isnan(number) else int(number) if number.is_integer() else number
        for value, number in zip(raw.uniques, numbers.tolist(), strict=True)
    ]
