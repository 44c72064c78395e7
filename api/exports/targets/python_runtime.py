"""Helpers whose source is copied, where it is used, into exported models and compiled grammars.

A Boolean is 1, 0 or NaN. A definition may use only `np`, `Any`, `BOOLEAN_PAIRS` and the other definitions.
"""

from typing import Any

import numpy as np

from gramgp.tables.value_parsing import BOOLEAN_PAIRS


def get_column(table: Any, name: str) -> Any:
    """Return the column of `table` whose label, converted to text, is `name`."""
    labels = {str(label).strip(): label for label in getattr(table, "columns", table)}
    return table[labels.get(name, name)]


def format_category(value: Any) -> str:
    """Return the text that identifies the category `value`, or "" if it is missing."""
    if isinstance(value, (str, bool, np.bool_)):
        return value.strip() if isinstance(value, str) else str(value).lower()
    return "" if str(value) in ("None", "nan", "<NA>") else str(value).removesuffix(".0")


def read_categories(column: Any) -> Any:
    """Return `column` as an array of strings, with "" for a missing value."""
    values = np.asarray(column, dtype=object)
    return np.array([format_category(value) for value in values.flat], dtype=str).reshape(values.shape)


def read_booleans(column: Any) -> Any:
    """Return `column` as an array with 1 for true, 0 for false and NaN for any other value."""
    texts, pairs = np.char.lower(read_categories(column)), np.array(BOOLEAN_PAIRS)
    return np.where(np.isin(texts, pairs[:, 1]), 1.0, np.where(np.isin(texts, pairs[:, 0]), 0.0, np.nan))


def logical_or(a: Any, b: Any) -> Any:
    """Return the three-valued disjunction, which is 1 if either operand is, even if the other is NaN."""
    return np.where((a == 1) | (b == 1), 1.0, a + b)


def logical_and(a: Any, b: Any) -> Any:
    """Return the three-valued conjunction, which is 0 if either operand is, even if the other is NaN."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def select_branch(condition: Any, if_true: Any, if_false: Any, if_missing: Any = np.nan) -> Any:
    return np.where(condition == 1, if_true, np.where(condition == 0, if_false, if_missing))


def is_same_category(a: Any, b: Any) -> Any:
    """Return where `a` and `b` are equal and not missing."""
    return np.logical_and(a == b, a != "")


def is_missing(value: Any) -> Any:
    """Return where `value` is NaN. Unlike `np.isnan`, this accepts an array of objects."""
    return np.not_equal(value, value)


def fill_missing(value: Any, default: Any) -> Any:
    return np.where(is_missing(value), default, value)


def fill_category(value: Any, default: Any) -> Any:
    return np.where(value == "", default, value)


def look_up_levels(column: Any, values: Any) -> Any:
    """Return the entry of the dict `values` for each element of `column`, or NaN where it has none."""
    levels, indices = np.unique(column, return_inverse=True)
    numbers = np.array([values.get(level, np.nan) for level in levels.tolist()], dtype=float)
    return numbers[indices.reshape(np.shape(column))]


def compute_erf(value: Any) -> Any:
    """Return the error function, which NumPy lacks, of each element of `value`."""
    from math import erf

    return np.vectorize(erf, otypes=[float])(value)


def check_int_range(value: Any) -> Any:
    """Return the integer `value`, or NaN where it is too large for a float to represent exactly."""
    return np.where(np.abs(value) < 2**53, value + 0.0, np.nan)


def select_class(classes: Any, totals: Any, if_missing: Any) -> Any:
    """Return the first of `classes` with the highest of `totals`, or `if_missing` where all totals are 0."""
    totals = np.broadcast_arrays(*totals)
    winners = np.array(list(classes))[np.argmax(totals, axis=0)]
    return np.where(np.max(totals, axis=0) > 0, winners, if_missing)


def broadcast_to_rows(value: Any, table: Any) -> Any:
    shapes = (np.shape(table[name]) for name in getattr(table, "columns", table))
    return np.full(np.broadcast_shapes(*shapes), value)


def decode_labels(classes: Any, labels: Any) -> Any:
    """Return the array `classes` mapped through the dict `labels`, with None for a missing value."""
    distinct, indices = np.unique(classes, return_inverse=True)
    decoded = [labels.get(value, value or None) if value == value else None for value in distinct.tolist()]
    is_mixed = len(set(map(type, decoded))) > 1
    return np.array(decoded, dtype=object if is_mixed else None)[indices.reshape(np.shape(classes))]


def stack_probabilities(probabilities: Any) -> Any:
    """Return the `probabilities` of each class as one array, whose last axis is the class."""
    return np.stack(np.broadcast_arrays(*probabilities), axis=-1)


def evaluate_in_chunks(function: Any, *columns: Any, chunk_size: int = 4096) -> Any:
    """Return the values of `function` as [value, row], calling it on `chunk_size` rows to limit memory."""
    shape = np.broadcast_shapes(*map(np.shape, columns))
    flat_columns, chunks = [np.broadcast_to(column, shape).ravel() for column in columns], []
    row_count = int(np.prod(shape))
    for start in range(0, max(row_count, 1), chunk_size):
        values = function(*(column[start : start + chunk_size] for column in flat_columns))
        chunks.append([np.broadcast_to(value, min(chunk_size, row_count - start)) for value in values])
    return np.concatenate(chunks, axis=1).reshape(len(chunks[0]), *shape)


class TreeTable:
    """Decision trees, read from text that has a line for each test and for each tree.

    A test is a feature's index, the threshold above which it is true, and its result if that is missing.
    A tree is the index of the score that it adds to, then three numbers for each leaf: its parent, the
    index of its test, and its value. Rows start in leaf 0, and each later leaf in turn takes those rows of
    its parent for which its test is true.
    """

    def __init__(self, score_count: int, tests: str, trees: str) -> None:
        features, self.thresholds, if_missing = np.array(tests.split(), float).reshape(-1, 3).T
        self.features, self.if_missing = features.astype(int), if_missing == 1
        lines = [np.array(line.split(), float) for line in trees.strip().splitlines()]
        self.leaf_counts = np.array([len(line) // 3 for line in lines])
        table = np.full((len(lines), max(map(len, lines))), -1.0)  # a leaf with the parent -1 takes no rows
        for padded, line in zip(table, lines, strict=True):
            padded[: len(line)] = line
        self.adds_to_score = (table[:, 0] == np.arange(score_count)[:, None]).astype(float)
        self.parents, self.test_indices = table[:, 1::3].astype(np.int8), table[:, 2::3].astype(int)
        self.values = table[:, 3::3].copy()

    def sum_leaves(self, features: Any) -> Any:
        """Return [score, row]: the sum of the leaves that each row of the list `features` reaches."""
        columns = np.array(np.broadcast_arrays(*map(np.atleast_1d, features)), float)
        row_count = columns.shape[1]
        results = np.empty((len(self.features), row_count), bool)
        for index, column in enumerate(columns):
            tests = self.features == index
            is_above = column > self.thresholds[tests, None]
            results[tests] = is_above | (np.isnan(column) & self.if_missing[tests, None])
        sums = np.zeros((len(self.adds_to_score), row_count))
        block_size = max(2**17 // max(row_count, 1), 1)  # so many trees fit in the CPU cache
        for start in range(0, len(self.values), block_size):
            trees = slice(start, start + block_size)
            values = self.values[trees]
            reached = np.zeros((len(values), row_count), np.int8)
            for leaf in range(1, self.leaf_counts[trees].max()):
                moves = (reached == self.parents[trees, leaf, None]) & results[self.test_indices[trees, leaf]]
                np.maximum(reached, moves.view(np.int8) * np.int8(leaf), out=reached)
            offsets = np.arange(0, values.size, values.shape[1])[:, None]
            sums += self.adds_to_score[:, trees] @ values.take(reached + offsets)
        return sums
