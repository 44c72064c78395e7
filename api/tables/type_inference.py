"""Inference of the type of a column for which the user has declared none."""

import re
from decimal import Decimal
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.types import Type
from gramgp.tables.raw_column import Mask, RawColumn
from gramgp.tables.value_parsing import INFERRED_BOOLEAN_PAIRS, MAX_EXACT_INTEGER

MAX_LEVELS = 10  # up to this many distinct values may be classes or factor levels
MAX_LABELS = 200  # up to this many distinct cells keep their spelling, in case they are category labels
_INTEGER = re.compile(r"[-+]?[0-9]+")
_MAX_BOOLEAN_SPELLINGS = 100  # counting variants of letter case and padding, and missing-value markers


def infer_column_type(raw: RawColumn) -> Type:
    """Return BOOL, CATEGORY or REAL. The caller narrows REAL to INT after it has converted the values."""
    if raw.is_categorical:
        return Type.CATEGORY
    if raw.numbers is not None and raw.numbers.dtype == bool:
        return Type.BOOL
    if not raw.non_numeric_mask.any():
        return Type.CATEGORY if _has_long_integer_codes(raw) else Type.REAL
    if has_boolean_labels(raw):
        return Type.BOOL
    return Type.REAL if _is_numeric_with_invalid_cells(raw.encode_numbers()) else Type.CATEGORY


def are_integers(values: NDArray[np.float64]) -> bool:
    """Return whether all `values` but NaN are exact integers. A short prefix is tested first, for speed."""
    return not any(mask_non_ints(part).any() for part in (values[:64], values))


def mask_non_ints(values: NDArray[np.float64]) -> Mask:
    """Return True where `values` is fractional or exceeds MAX_EXACT_INTEGER in magnitude; False for NaN."""
    return (values > np.floor(values)) | (np.abs(values) > MAX_EXACT_INTEGER)


def has_boolean_labels(raw: RawColumn) -> bool:
    """Return whether all cells that are not missing belong to one boolean pair, such as no and yes."""
    if raw.numbers is not None or len(raw.uniques) > _MAX_BOOLEAN_SPELLINGS:
        return False
    texts = {format_label(value).strip().lower() for value in compress(raw.uniques, ~raw.missing_mask)}
    # A single letter without its opposite is more likely a code: F for female, N for north.
    return bool(texts) and any(
        texts == set(pair) or (texts < set(pair) and len(pair[0]) > 1) for pair in INFERRED_BOOLEAN_PAIRS
    )


def _has_long_integer_codes(raw: RawColumn) -> bool:
    """Return whether the column has at most MAX_LABELS integers, of which float64 would merge two."""
    if raw.codes is None:
        assert raw.numbers is not None
        if raw.numbers.dtype.kind not in "iu" or not (np.abs(raw.numbers) >= MAX_EXACT_INTEGER).any():
            return False
        values = np.unique(raw.numbers).astype(np.float64)
    else:
        long_values = compress(raw.uniques, np.abs(raw.unique_numbers) >= MAX_EXACT_INTEGER)
        texts = (format_label(value).strip() for value in long_values)
        values = np.array(list({Decimal(text) for text in texts if _INTEGER.fullmatch(text)}), np.float64)
    return len(np.unique(values)) < len(values) <= MAX_LABELS


def _is_numeric_with_invalid_cells(raw: RawColumn) -> bool:
    """Return whether a mix of numbers and text is a numeric column with errors, rather than a category."""
    number_counts = raw.unique_counts[~np.isnan(raw.unique_numbers)]
    text_counts = raw.unique_counts[raw.non_numeric_mask]
    if len(number_counts) > MAX_LEVELS >= len(text_counts):  # measurements, and a few markers such as <LOD
        return True
    if number_counts.sum() <= text_counts.sum():
        return False
    if number_counts.sum() >= 9 * text_counts.sum():
        return True
    are_levels = text_counts.min() > 1  # 2, 3, 4, 5+
    are_codes = len(text_counts) > MAX_LEVELS  # 113803, PC 17599
    return not (are_levels or are_codes)
