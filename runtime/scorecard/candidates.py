"""The tests among which a scorecard is selected, each as a union of intervals of one feature's bins."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate, combinations, pairwise, starmap
from typing import NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall, get_arguments
from gramgp.runtime.boosting.binning import MISSING_BIN, assign_bins, choose_thresholds, pad_thresholds
from gramgp.runtime.boosting.features import EXTREME_VALUES, Feature, FeatureKind, bin_features
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.scorecard.grammar import ScorecardGrammar, Signs
from gramgp.runtime.scorecard.thresholds import shorten_thresholds

BIN_COUNT = 256
MAX_UNION_LEVELS = 4  # the most levels of a category that one test joins with `or`
FREQUENT_LEVEL_COUNT = 16  # only so many levels of a category, the most frequent, are joined
MIN_SIDE_ROWS = 10  # a test must be true, and false, on so many rows or on a tenth of all
BASE_COST = 0.1  # in nats, of a threshold's further digit or a test's further level
COST_PER_ROW = 1e-4  # added to it, so that a large table gets short tests too


class Candidates(NamedTuple):
    """Tests, in the order of their features. A test is true in the bins of its half-open `intervals`."""

    bins: Array  # [feature, row]
    features: Array  # [candidate]
    intervals: Array  # [candidate, MAX_UNION_LEVELS, 2]; the unused ones are empty
    signs: Array  # [candidate, 2]: whether its points may be negative, and whether positive
    costs: Array  # [candidate]: the decrease in loss that its length must justify
    level_masks: Array  # [candidate]: a bit for each frequent level for which it is true

    def find_conflicts(self, tests: Sequence[int]) -> Array:
        """Return 0 for each candidate that shares no level with `tests`, i + 1 if only with test i, or -1."""
        conflicts = np.zeros(len(self.features), np.int64)
        for index, test in enumerate(tests):
            if mask := self.level_masks[test]:
                overlaps = (self.features == self.features[test]) & (self.level_masks & mask != 0)
                conflicts[overlaps] = np.where(conflicts[overlaps], -1, index + 1)
        return conflicts

    def take_rows(self, is_selected: Array) -> Candidates:
        """Return the same tests on the rows of the mask `is_selected`."""
        return self._replace(bins=self.bins.compress(is_selected, axis=1))

    def evaluate(self, tests: Sequence[int]) -> Array:
        """Return the Boolean results of the candidates `tests`, as [test, row]."""
        results = np.zeros((len(tests), self.bins.shape[1]), np.bool_)
        for result, test in zip(results, tests, strict=True):
            bins = self.bins[self.features[test]]
            for start, end in self.intervals[test].tolist():
                if start < end:
                    result |= (start <= bins) & (bins < end)
        return results


@frozen(eq=False)
class CandidateCatalog:
    """`candidates` with the `features` that they test."""

    features: tuple[Feature, ...]
    candidates: Candidates

    def build_test(self, candidate: int) -> Expression:
        """Return the expression of the test at index `candidate`."""
        feature = self.features[self.candidates.features[candidate]]
        intervals = self.candidates.intervals[candidate].tolist()
        if feature.value is None:
            return _join_tests([feature.tests[start - 1] for start, end in intervals if start < end])
        start, end = intervals[0]
        operator, boundary = ("greater", start) if end == BIN_COUNT else ("at_most", end)
        threshold = float(feature.thresholds[boundary - 2])
        is_integer = threshold.is_integer() and abs(threshold) < 1e15
        return OperatorCall(operator, (feature.value, Literal(int(threshold) if is_integer else threshold)))


class _CandidateGroup(NamedTuple):
    """Tests of one feature that have the same form."""

    intervals: Array  # [test, interval, 2]
    signs: Signs
    extra_lengths: Array  # [test]: its digits or levels, less those of the feature's shortest test
    has_levels: bool = True  # whether each interval is one level


def list_candidates(grammar: ScorecardGrammar, train: Dataset) -> CandidateCatalog:
    """Return the tests that `grammar` derives: those of levels, the fixed ones, and comparisons."""
    binned = bin_features(grammar.problem, train, partial(_is_level_test, grammar))
    features, bins, listed_tests = [], [], set[Expression]()
    for feature, feature_bins in zip(binned.features, binned.bins, strict=True):
        if listed_tests.isdisjoint(feature.tests):  # a fixed test may also be a level of its input
            listed_tests.update(feature.tests)
            features.append(feature)
            bins.append(feature_bins[: len(train)])
    groups = [list(_list_level_tests(grammar, *pair)) for pair in zip(features, bins, strict=True)]
    for operand in grammar.list_operands():
        if isinstance(operand, Input):
            values = np.ascontiguousarray(train.inputs[operand.name].values, np.float64)
        else:
            [values] = BatchEvaluator([operand], grammar.problem).evaluate(train.inputs, len(train))
        thresholds, digit_counts = shorten_thresholds(choose_thresholds(values), values)
        features.append(Feature(FeatureKind.EITHER_SIDE, value=operand, thresholds=thresholds))
        bins.append(np.empty(len(train), np.uint8))
        assign_bins(values, pad_thresholds(thresholds), bins[-1])
        groups.append(list(_list_comparisons(grammar, features[-1], bins[-1], digit_counts)))
    indexed_groups = [
        (index, group) for index, feature_groups in enumerate(groups) for group in feature_groups
    ]
    bin_matrix = np.array(bins, np.uint8).reshape(-1, len(train))
    return CandidateCatalog(tuple(features), _concatenate_groups(indexed_groups, bin_matrix))


def _is_level_test(grammar: ScorecardGrammar, test: Expression) -> bool:
    """Return whether `grammar` derives `test`, unless that is `bin_features`' probe for any threshold."""
    is_probe = any(Literal(value) in get_arguments(test) for value in EXTREME_VALUES)
    return not is_probe and any(grammar.find_signs(test))


def _concatenate_groups(groups: Sequence[tuple[int, _CandidateGroup]], bins: Array) -> Candidates:
    """Return the candidates of `groups`, each of which comes with the index of its feature in `bins`."""
    ends = [0, *accumulate(len(group.intervals) for _, group in groups)]
    features, intervals = np.zeros(ends[-1], np.int64), np.zeros((ends[-1], MAX_UNION_LEVELS, 2), np.int16)
    signs, extra_lengths = np.zeros((ends[-1], 2), np.bool_), np.zeros(ends[-1])
    level_masks = np.zeros(ends[-1], np.int64)
    for (index, group), part in zip(groups, starmap(slice, pairwise(ends)), strict=True):
        features[part], signs[part], extra_lengths[part] = index, group.signs, group.extra_lengths
        intervals[part, : group.intervals.shape[1]] = group.intervals
        if group.has_levels:
            levels = group.intervals[:, :, 0]
            level_masks[part] = np.where(levels <= FREQUENT_LEVEL_COUNT, 1 << levels % 32, 0).sum(axis=1)
    cumulative = (
        np.array([np.bincount(row + 1, minlength=BIN_COUNT + 1) for row in bins])
        .reshape(-1, BIN_COUNT + 1)
        .cumsum(axis=1)
    )
    true_counts = np.diff(cumulative[features[:, None, None], intervals]).sum(axis=(1, 2))
    row_count = bins.shape[1]
    signs[np.minimum(true_counts, row_count - true_counts) < min(MIN_SIDE_ROWS, row_count // 10)] = False
    costs = extra_lengths * (BASE_COST + COST_PER_ROW * bins.shape[1])
    return Candidates(bins, features, intervals, signs, costs, level_masks)


def _list_comparisons(
    grammar: ScorecardGrammar, feature: Feature, bins: Array, digit_counts: Array
) -> Iterator[_CandidateGroup]:
    """Yield the tests `value <= threshold` and `value > threshold` of `feature` that `grammar` derives.

    If the two are interchangeable, only the one that is true for fewer rows is listed, so that a value that
    is missing from a new row gets the points of the majority.
    """
    assert feature.value is not None
    boundaries, extra_digits = np.arange(len(digit_counts)) + 2, digit_counts - digit_counts.min(initial=17)
    is_lower_rarer = 2 * np.bincount(bins, minlength=BIN_COUNT).cumsum()[boundaries - 1] < len(bins)
    for low, high, lower_signs, upper_signs in grammar.iter_threshold_ranges(feature.value):
        is_in_range = (low < feature.thresholds) & (feature.thresholds <= high)
        lists_both = MISSING_BIN in bins or lower_signs != upper_signs[::-1]
        for starts, ends, signs, is_rarer in (
            (1, boundaries, lower_signs, is_lower_rarer),
            (boundaries, BIN_COUNT, upper_signs, ~is_lower_rarer),
        ):
            is_listed = is_in_range & (is_rarer | lists_both) & any(signs)
            intervals = np.stack(np.broadcast_arrays(starts, ends), axis=1)[is_listed, None]
            yield _CandidateGroup(intervals, signs, extra_digits[is_listed], has_levels=False)


def _list_level_tests(grammar: ScorecardGrammar, feature: Feature, bins: Array) -> Iterator[_CandidateGroup]:
    """Yield the test of each level of `feature`, and then the unions of levels that `grammar` derives."""
    signs = [grammar.find_signs(test) for test in feature.tests]
    # If a test can be replaced by its complement, the one with fewer levels, or else fewer rows, is listed.
    is_symmetric = MISSING_BIN not in bins and all(map(all, signs))
    for level in range(is_symmetric and len(signs) == 2, len(signs)):
        yield _CandidateGroup(np.array([[[level + 1, level + 2]]]), signs[level], np.zeros(1))
    match feature.tests:
        case [OperatorCall("equal", (column, Literal(str()))), _, *_]:
            any_level = OperatorCall("equal", (column, Literal("\0")))  # only `split()` derives it
            levels = range(1, min(len(signs), FREQUENT_LEVEL_COUNT) + 1)
            for count in range(2, min(len(signs) // (1 + is_symmetric), MAX_UNION_LEVELS) + 1):
                if any(union_signs := grammar.find_signs(_join_tests([any_level] * count))):
                    starts = np.array(list(combinations(levels, count)))
                    intervals = np.stack([starts, starts + 1], axis=2)
                    yield _CandidateGroup(intervals, union_signs, np.full(len(starts), count - 1))


def _join_tests(tests: Sequence[Expression]) -> Expression:
    return reduce(lambda left, right: OperatorCall("or", (left, right)), tests)
