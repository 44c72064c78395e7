"""The tests that a grammar allows a piecewise expert, grouped into features whose values are binned."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum

import numpy as np
from attrs import field, frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall, get_slots
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.types import Type
from gramgp.runtime.boosting.binning import MAX_THRESHOLDS, assign_bins, choose_thresholds, pad_thresholds
from gramgp.runtime.boosting.forest import BinnedForest, Forest, pad_row_count, pad_rows
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.model.batch_evaluator import BatchEvaluator

MAX_QUANTILE_ROWS = 100_000
EXTREME_VALUES = -1.5e300, 1.5e300  # a grammar that derives both has no bounds on that constant
MAX_MAGNITUDE = 1e290  # up to which sums and reciprocals of a column's values are finite


class FeatureKind(IntEnum):
    """Which tests a feature offers."""

    LEVELS = 0  # one Boolean test for each bin from 1 on; bin 0 has the rows on which none is true
    LESS_EQUAL = 1  # `value <= threshold`, which is false for a missing value
    EITHER_SIDE = 2  # that, or `value > threshold`, so that a missing value can go to either side


@frozen(eq=False)
class Feature:
    """A family of tests that one column of bins decides.

    For `LEVELS`, bin i + 1 means that `tests[i]` is true. Otherwise `value` is at most `thresholds[i]` in the
    bins from 1 to i + 1, and is missing in bin 0.
    """

    kind: FeatureKind
    tests: tuple[Expression, ...] = ()
    value: Expression | None = None
    thresholds: Array = field(factory=lambda: np.empty(0))
    median: float | None = None  # of `value`, if it is never missing in training

    @property
    def bin_count(self) -> int:
        return len(self.tests) + 1 if self.kind is FeatureKind.LEVELS else len(self.thresholds) + 2


@frozen(eq=False)
class BinnedFeatures:
    """Features with their `bins` on the training rows, as [feature, padded row]."""

    features: tuple[Feature, ...]
    bins: Array


def bin_features(
    problem: Problem, train: Dataset, is_allowed: Callable[[Expression], bool]
) -> BinnedFeatures:
    """Return the features of the tests for which `is_allowed`, among those of `split()` and the fixed ones.

    A fixed test is a Boolean production or a condition without a nonterminal or a random terminal.
    """
    features, columns = [], []
    for feature, bins in [*_bin_inputs(train, is_allowed), *_bin_fixed_tests(problem, train, is_allowed)]:
        if bins.min() < bins.max():
            features.append(feature)
            columns.append(pad_rows(bins))
    return BinnedFeatures(tuple(features), np.array(columns, np.uint8).reshape(-1, pad_row_count(len(train))))


def build_forest(trees: BinnedForest, features: Sequence[Feature], indices: dict[Expression, int]) -> Forest:
    """Return the trees that were grown on `features`. What they test is added to `indices`."""
    parents, _, offsets, limits = trees.tests.astype(np.int64).T
    tests, inverse = np.unique((trees.features * 256 + offsets) * 256 + limits, return_inverse=True)
    rows = []
    for index, offset, limit in np.column_stack(np.unravel_index(tests, (len(features), 256, 256))).tolist():
        feature, threshold, moves_missing = features[index], 0.5, 0
        if feature.value:
            threshold, moves_missing = float(feature.thresholds[offset + limit - 1]), offset
            if feature.kind is FeatureKind.EITHER_SIDE and feature.median is not None:
                moves_missing = feature.median > threshold  # training had no missing value to decide it
        expression = feature.value or feature.tests[offset - 2]
        rows.append((indices.setdefault(expression, len(indices)), threshold, moves_missing))
    tested, thresholds, flags = np.reshape(rows, (-1, 3))[inverse].T
    tested, flags = tested.astype(np.int64), flags.astype(np.int64)
    return Forest(trees.scores, trees.split_counts, parents, tested, thresholds, flags, trees.leaves)


def _bin_inputs(train: Dataset, is_allowed: Callable[[Expression], bool]) -> Iterator[tuple[Feature, Array]]:
    """Yield a feature and its bins for each input that an allowed test compares with a value."""
    for name, column in train.inputs.items():
        if column.type in (Type.BOOL, Type.CATEGORY):
            yield _bin_levels(name, column, is_allowed)
        elif kind := find_numeric_kind(Input(name), is_allowed):
            yield bin_numbers(Input(name), column.values, kind)


def find_numeric_kind(value: Expression, is_allowed: Callable[[Expression], bool]) -> FeatureKind | None:
    """Return the kind of the allowed comparisons of `value` with any number, or None if there are none."""

    def allows_comparison(operator: str) -> bool:
        return all(is_allowed(OperatorCall(operator, (value, Literal(x)))) for x in EXTREME_VALUES)

    if not allows_comparison("at_most"):
        return None
    return FeatureKind.EITHER_SIDE if allows_comparison("greater") else FeatureKind.LESS_EQUAL


def bin_numbers(value: Expression, values: Array, kind: FeatureKind) -> tuple[Feature, Array]:
    """Return the feature that compares `value` with thresholds, and the bins of its training `values`."""
    values, bins = np.ascontiguousarray(values, np.float64), np.empty(len(values), np.uint8)
    sample = values
    if len(values) > MAX_QUANTILE_ROWS:
        sample = values[np.random.default_rng(0).integers(len(values), size=MAX_QUANTILE_ROWS)]
    thresholds = choose_thresholds(sample)
    assign_bins(values, pad_thresholds(thresholds), bins)
    median = float(np.quantile(sample, 0.5, method="lower")) if bins.all() else None
    return Feature(kind, value=value, thresholds=thresholds, median=median), bins


def _bin_levels(name: str, column: Column, is_allowed: Callable[[Expression], bool]) -> tuple[Feature, Array]:
    """Return the feature that tests the most frequent levels of `column`, and its bins."""
    labels = column.literal_values
    codes = np.nan_to_num(column.values, nan=len(labels)).astype(np.intp)
    counts = np.bincount(codes, minlength=len(labels) + 1)[:-1]
    frequent = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_THRESHOLDS)].tolist()
    tests = {code: OperatorCall("equal", (Input(name), Literal(labels[code]))) for code in frequent}
    allowed = [code for code in tests if is_allowed(tests[code])]
    bins_by_code = np.zeros(len(labels) + 1, np.uint8)
    bins_by_code[allowed] = range(1, len(allowed) + 1)
    return Feature(FeatureKind.LEVELS, tuple(tests[code] for code in allowed)), bins_by_code[codes]


def _bin_fixed_tests(
    problem: Problem, train: Dataset, is_allowed: Callable[[Expression], bool]
) -> Iterator[tuple[Feature, Array]]:
    """Yield a feature and its bins for each allowed fixed test that is never missing on the training rows."""
    tests = dict.fromkeys([*list_fixed_expressions(problem, Type.BOOL), *_iter_fixed_conditions(problem)])
    for test in filter(is_allowed, tests):
        [values] = BatchEvaluator([test], problem).evaluate(train.inputs, len(train))
        if not np.isnan(values).any():
            yield Feature(FeatureKind.LEVELS, (test,)), values.astype(np.uint8)


def _iter_fixed_conditions(problem: Problem) -> Iterator[Expression]:
    """Yield the fixed condition of each production such as `if(a < b, Tree, Tree)`."""
    for production in (*rule.productions for rule in problem.rules):
        match production.body:
            case OperatorCall("if", (test, _, _)) if get_slots(production.body) and not get_slots(test):
                yield expand_lets(test, problem)


def can_standardize(values: Array) -> bool:
    """Return whether `values` are finite, and their mean and the reciprocal of their spread are too."""
    return bool(np.abs(values).max() < MAX_MAGNITUDE and np.ptp(values) > 1 / MAX_MAGNITUDE)


def list_fixed_expressions(problem: Problem, expected: Type) -> list[Expression]:
    """Return the productions of the `expected` type that have no nonterminal and no random terminal.

    As in an evolved program, each `let` is expanded.
    """
    productions = (*rule.productions for rule in problem.rules if rule.type.is_assignable_to(expected))
    bodies = dict.fromkeys(production.body for production in productions if production.weight)
    return [expand_lets(body, problem) for body in bodies if not get_slots(body)]
