"""Selects the tests of a scorecard, by score statistics that account for the tests already selected."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, inline, kernel
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, store_vector
from gramgp.runtime.scorecard.candidates import BIN_COUNT, Candidates
from gramgp.runtime.scorecard.logistic import LANE_COUNT, LogisticFit, fit_logistic, pad_length
from gramgp.runtime.scorecard.outcomes import Outcomes

DAMPING = 0.5  # added to a candidate's curvature, because the score statistic overrates a test of few rows
RIDGE = 0.5  # the inverse of the prior variance of a test's coefficient
MIN_GAIN = 0.01  # in nats
SWAPS_PER_TEST = 3
PROPOSALS_PER_SWAP = 3


class Selection(NamedTuple):
    """Indices of candidates, their results as [test, row], and their joint fit."""

    tests: tuple[int, ...]
    columns: Array
    fit: LogisticFit


class Proposals(NamedTuple):
    """The best candidate to add, at index 0, and then the best one to replace each selected test."""

    candidates: Array
    gains: Array  # the estimated decrease in loss, less the candidate's cost


class Expansion(NamedTuple):
    """The quadratic expansion of the loss at a fit. The rows of the matrices are padded to whole vectors."""

    statistics: Array  # for each row: its curvature times 1 and times each selected test, then its gradient
    coefficients: Array
    covariance: Array


@frozen(eq=False)
class Selector:
    """Minimizes the log loss of `outcomes` plus the costs of the selected `candidates`."""

    candidates: Candidates
    outcomes: Outcomes
    has_time: Callable[[], bool]

    def select_tests(self, max_count: int) -> Selection:
        """Add up to `max_count` tests greedily, then swap them. It tries one test even after the timeout."""
        selection = self.fit_tests(())
        while len(selection.tests) < max_count and (not selection.tests or self.has_time()):
            proposals = self.find_proposals(selection)
            if proposals.gains[0] < MIN_GAIN:
                break
            start = np.append(selection.fit.coefficients, 0.0)
            selection = self.fit_tests((*selection.tests, int(proposals.candidates[0])), start)
        return self.swap_tests(selection)

    def swap_tests(self, selection: Selection) -> Selection:
        """Replace one test at a time, or move its threshold, while that lowers the objective."""
        for _ in range(SWAPS_PER_TEST * len(selection.tests)):
            if not (self.has_time() and (swapped := self._find_swap(selection))):
                break
            selection = swapped
        return selection

    def list_subsets(self, selection: Selection) -> list[Selection]:
        """Return nested subsets of `selection`, indexed by size. Each lacks the next one's weakest test."""
        subsets = [selection]
        while selection.tests:
            coefficients, covariance = selection.fit.coefficients, selection.fit.covariance
            index = int((coefficients**2 / covariance.diagonal())[1:].argmin())
            tests = selection.tests[:index] + selection.tests[index + 1 :]
            subsets.append(selection := self.fit_tests(tests, np.delete(coefficients, index + 1)))
        return subsets[::-1]

    def fit_tests(self, tests: tuple[int, ...], start: Array | None = None) -> Selection:
        """Return the joint fit of the candidates `tests`, from the coefficients `start`."""
        columns = self.candidates.evaluate(tests)
        return Selection(tests, columns, fit_logistic(columns, self.outcomes, start=start))

    def fit_regularized(self, selection: Selection) -> LogisticFit:
        """Return the fit of `selection` under `RIDGE`, which in the search would reward duplicate tests."""
        return fit_logistic(selection.columns, self.outcomes, RIDGE, selection.fit.coefficients)

    def find_proposals(self, selection: Selection) -> Proposals:
        """Return the best changes to `selection` under the quadratic approximation of the loss."""
        fit, size = selection.fit, len(selection.tests) + 1
        statistics = np.zeros((len(self.outcomes.targets), pad_length(size + 1)))
        statistics[:, 0], statistics[:, size] = fit.rows.curvatures, fit.rows.gradients
        statistics[:, 1:size] = (selection.columns * fit.rows.curvatures).T
        proposals = Proposals(np.zeros(size, np.int64), np.full(size, -np.inf))
        workspace = np.zeros((BIN_COUNT + 3, statistics.shape[1]))
        covariance = np.zeros((size, statistics.shape[1]))
        covariance[:, :size] = fit.covariance
        conflicts = self.candidates.find_conflicts(selection.tests)
        expansion = Expansion(statistics, fit.coefficients, covariance)
        _scan_candidates(self.candidates, conflicts, expansion, workspace, proposals)
        return proposals

    def _find_swap(self, selection: Selection) -> Selection | None:
        """Return `selection` after the first proposed swap that a refit confirms, or None."""
        proposals, costs = self.find_proposals(selection), self.candidates.costs
        gains = proposals.gains[1:] + costs[list(selection.tests)]
        for index in np.argsort(-gains, kind="stable")[:PROPOSALS_PER_SWAP].tolist():
            old, new = selection.tests[index], int(proposals.candidates[index + 1])
            if gains[index] > MIN_GAIN and new not in selection.tests:
                tests = (*selection.tests[:index], new, *selection.tests[index + 1 :])
                swapped = self.fit_tests(tests, selection.fit.coefficients)
                if swapped.fit.loss + costs[new] < selection.fit.loss + costs[old] - MIN_GAIN:
                    return swapped
        return None


@inline
def _accumulate_histogram(bins: Array, statistics: Array, sums: Array) -> None:
    """Set `sums[b]`, for b up to `BIN_COUNT`, to the sum of the rows of `statistics` whose bin is below b."""
    width, source, totals = statistics.shape[1], get_pointer(statistics), get_pointer(sums)
    sums[:] = 0.0
    for lane in range(0, width, LANE_COUNT):
        for row in range(len(bins)):
            index = (np.int64(bins[row]) + 1) * width + lane
            added = load_vector(source, row * width + lane, LANE_COUNT)
            store_vector(totals, index, load_vector(totals, index, LANE_COUNT) + added)
    for index in range(BIN_COUNT * width):
        totals[index + width] += totals[index]


@kernel
@hot
def _scan_candidates(
    candidates: Candidates,
    conflicts: Array,
    expansion: Expansion,
    workspace: Array,
    proposals: Proposals,
) -> None:
    """Update `proposals` with every candidate. One with a conflict can only replace the conflicting test.

    Adding a candidate gains its score statistic, and removing a test then loses its Wald statistic.
    """
    statistics, coefficients, covariance = expansion
    size, width, feature = len(coefficients), statistics.shape[1], -1
    sums, products, projection = workspace[:-2], get_pointer(workspace[-2]), get_pointer(workspace[-1])
    for candidate in range(len(candidates.features)):
        if candidates.features[candidate] != feature:
            feature = candidates.features[candidate]
            _accumulate_histogram(candidates.bins[feature], statistics, sums)
        for index in range(width):
            products[index] = projection[index] = 0.0
        for interval in range(candidates.intervals.shape[1]):
            start, end = (
                candidates.intervals[candidate, interval, 0],
                candidates.intervals[candidate, interval, 1],
            )
            low, high = get_pointer(sums[start]), get_pointer(sums[end])
            for index in range(width if start < end else 0):
                products[index] += high[index] - low[index]
        for index in range(size):
            row = get_pointer(covariance[index])
            for lane in range(0, width, LANE_COUNT):
                term = products[index] * load_vector(row, lane, LANE_COUNT)
                store_vector(projection, lane, load_vector(projection, lane, LANE_COUNT) + term)
        curvature = products[0]
        for index in range(size):
            curvature -= projection[index] * products[index]
        curvature = max(curvature, 0.0) + DAMPING
        step = -products[size] / curvature
        if not candidates.signs[candidate, np.int64(step > 0)]:
            continue
        added_gain = step * step * curvature / 2 - candidates.costs[candidate]
        for index in range(size):
            gain = added_gain
            if index and gain > proposals.gains[index]:
                coefficient = coefficients[index] - projection[index] * step
                variance = covariance[index, index] + projection[index] * projection[index] / curvature
                gain -= coefficient * coefficient / variance / 2
            if gain > proposals.gains[index] and (conflicts[candidate] == 0 or conflicts[candidate] == index):
                proposals.candidates[index], proposals.gains[index] = candidate, gain
