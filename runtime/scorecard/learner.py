"""Fits a scorecard: selects its tests, rounds their points, and calibrates the total."""

from collections.abc import Callable

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.ast.problem import Problem
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.sampling import StratifiedSampler
from gramgp.runtime.ensemble.predictor import find_input_ranges
from gramgp.runtime.scorecard.candidates import list_candidates
from gramgp.runtime.scorecard.grammar import ScorecardGrammar
from gramgp.runtime.scorecard.logistic import fit_constant
from gramgp.runtime.scorecard.outcomes import Outcomes, count_rarer_class, create_outcomes, smooth_classes
from gramgp.runtime.scorecard.points import round_points
from gramgp.runtime.scorecard.validation import ValidatedSelector
from gramgp.support.errors import GramgpError
from gramgp.support.rounding import round_to_digits

DEFAULT_TEST_COUNT = 10
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 10_000, 50_000
SAMPLE_ROWS_PER_RARE_ROW = 10  # rows of the commoner class beyond this ratio add little information
DIGIT_COUNT = 4  # the significant digits of the scale, and the decimals of the intercept


def fit_scorecard(
    problem: Problem, train: Dataset, loss: str, max_tests: int, seed: int, has_time: Callable[[], bool]
) -> tuple[Scorecard, int]:
    """Return a scorecard of up to `max_tests` tests for the two classes of `train`, and the candidate count.

    Raises GramgpError if the grammar of `problem` has no candidate test.
    """
    grammar, sample = ScorecardGrammar(problem), _draw_sample(train, seed)
    catalog = list_candidates(grammar, sample)
    if not (candidate_count := len(catalog.candidates.features)):
        raise GramgpError(
            "the grammar has no test that a scorecard can use and that varies over the training rows; "
            "add `split()`, or tests without random terminals"
        )
    validated = ValidatedSelector(catalog, create_outcomes(sample), max_tests, has_time)
    points, scale = _fit_points(grammar, validated, seed)
    card = Scorecard(
        problem=problem,
        labels=train.target.labels or (False, True),
        loss=loss,
        tests=tuple(points),
        points=tuple(points.values()),
        intercept=0.0,
        scale=round_to_digits(scale, DIGIT_COUNT),
    )
    intercept = _fit_intercept(card.compute_scores(train.inputs, len(train))[0], train)
    ranges = find_input_ranges(card.inputs, train)
    return evolve(card, intercept=intercept, input_ranges=ranges), candidate_count


def _draw_sample(train: Dataset, seed: int) -> Dataset:
    """Return the rows on which tests are selected: all of a small table, and otherwise a weighted sample."""
    useful_count = SAMPLE_ROWS_PER_RARE_ROW * count_rarer_class(train.target.values)
    if len(train) <= (count := min(max(useful_count, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)):
        return train
    return StratifiedSampler(train, seed, is_weighted=True).draw_sample(count)


def _fit_points(
    grammar: ScorecardGrammar, validated: ValidatedSelector, seed: int
) -> tuple[dict[Expression, int], float]:
    """Return the points of each test, and the calibrated log-odds of one point.

    The tests are grouped by feature, and the feature of the most points is first.
    """
    catalog, (selector, selection, slope) = validated.catalog, validated.select_tests(seed)
    if not selection.tests:
        return {}, 1.0
    tests, fit = list(map(catalog.build_test, selection.tests)), selector.fit_regularized(selection)
    gain = fit_constant(selector.outcomes).loss - fit.loss
    points, scale, _ = round_points(fit, list(map(grammar.find_point_ranges, tests)), gain)
    features = catalog.candidates.features[list(selection.tests)]
    feature_points = np.bincount(features, abs(points))[features]
    order = sorted(np.flatnonzero(points * scale), key=lambda i: (-feature_points[i], selection.tests[i]))
    return {tests[index]: int(points[index]) for index in order}, scale * slope or 1.0


def _fit_intercept(scores: Array, train: Dataset) -> float:
    """Return the number that, added to the log-odds `scores`, minimizes the log loss on `train`."""
    distinct_scores, groups = np.unique(scores, return_inverse=True)
    targets, weights = smooth_classes(create_outcomes(train))
    totals = np.bincount(groups, weights)
    fit = fit_constant(Outcomes(np.bincount(groups, weights * targets) / totals, totals), distinct_scores)
    return round(float(fit.coefficients[0]), DIGIT_COUNT) + 0.0  # adding 0.0 turns -0.0 into 0.0
