"""The parts of the scorecard learner, against plain reference implementations."""

import itertools

import numpy as np
import pytest

import gramgp
from gramgp.dsl.ast.expressions import Input, Integer
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.scorecard import teacher
from gramgp.runtime.scorecard.candidates import BIN_COUNT, list_candidates
from gramgp.runtime.scorecard.grammar import ScorecardGrammar
from gramgp.runtime.scorecard.logistic import MIN_RIDGE, fit_logistic
from gramgp.runtime.scorecard.outcomes import Outcomes, create_outcomes
from gramgp.runtime.scorecard.points import round_points
from gramgp.runtime.scorecard.selection import DAMPING, Selector
from gramgp.runtime.scorecard.thresholds import shorten_thresholds

GRAMMAR = """
input x, z: real
input kind: category
input flag: bool
target y: real
Points -> if(Test, integer(-100, 100), 0)
Test -> split() | column(real) > const() | missing(z) | x < z | split() or split()
"""
ROW_COUNT = 301


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    x, z = rng.integers(-8, 9, (2, ROW_COUNT)) / 4
    kind, flag = rng.integers(6, size=ROW_COUNT) * 1.0, rng.integers(2, size=ROW_COUNT) * 1.0
    scores = x + (z > 0.5) - 1.5 * (kind < 2) + 0.5 * flag
    classes = rng.random(ROW_COUNT) < compute_sigmoid(scores)
    z[:30] = kind[20:40] = flag[35:50] = np.nan
    inputs = {
        "x": Column(Type.REAL, x),
        "z": Column(Type.REAL, z),
        "kind": Column(Type.CATEGORY, kind, tuple("abcdef")),
        "flag": Column(Type.BOOL, flag),
    }
    return Dataset(inputs, Column(Type.BOOL, classes * 1.0), rng.uniform(0.5, 2, ROW_COUNT))


@pytest.fixture(scope="module")
def catalog(dataset):
    return list_candidates(ScorecardGrammar(gramgp.parse(GRAMMAR)), dataset)


def compute_sigmoid(scores):
    return 1 / (1 + np.exp(-scores))


def fit_reference(columns, outcomes, ridge=MIN_RIDGE):
    """Return the coefficients and the penalized loss of a logistic regression, by plain Newton steps."""
    design, (targets, weights) = np.vstack([np.ones(columns.shape[1]), columns]), outcomes
    penalties, coefficients = np.array([MIN_RIDGE] + [ridge] * len(columns)), np.zeros(len(design))
    for _ in range(12):
        probabilities = compute_sigmoid(coefficients @ design)
        hessian = design * weights * probabilities * (1 - probabilities) @ design.T + np.diag(penalties)
        gradient = design @ (weights * (probabilities - targets)) + penalties * coefficients
        coefficients -= np.linalg.solve(hessian, gradient)
    scores = coefficients @ design
    return coefficients, weights @ (
        np.logaddexp(0, scores) - targets * scores
    ) + penalties @ coefficients**2 / 2


def test_candidates_match_their_expressions(dataset, catalog):
    indices = range(len(catalog.candidates.features))
    tests = list(map(catalog.build_test, indices))
    expected = BatchEvaluator(tests, gramgp.parse(GRAMMAR)).evaluate(dataset.inputs, ROW_COUNT)
    assert np.array_equal(catalog.candidates.evaluate(indices), expected)
    # x: one side of 16 thresholds; z: both sides; 6 levels and their 15 pairs; flag; two fixed tests
    assert len(set(tests)) == 16 + 32 + 6 + 15 + 1 + 2


@pytest.mark.parametrize("ridge", [MIN_RIDGE, 2.0])
def test_logistic_fit_matches_reference(dataset, catalog, ridge):
    columns, outcomes = catalog.candidates.evaluate([3, 20, 50]), create_outcomes(dataset)
    fit, (coefficients, loss) = (
        fit_logistic(columns, outcomes, ridge),
        fit_reference(columns, outcomes, ridge),
    )
    assert fit.coefficients == pytest.approx(coefficients, abs=0.01)
    assert fit.loss == pytest.approx(loss, abs=1e-3)


@pytest.mark.parametrize("tests", [(), (3, 20, 49), (1, 4, 8, 12, 18, 25, 40, 48, 50)])
def test_proposals_minimize_the_quadratic_loss(dataset, catalog, tests):
    candidates = catalog.candidates
    selector = Selector(candidates, create_outcomes(dataset), lambda: True)
    selection = selector.fit_tests(tests)
    fit, size, conflicts = selection.fit, len(tests) + 1, candidates.find_conflicts(tests)
    gains = np.full((size, len(conflicts)), -np.inf)
    for candidate, removed in itertools.product(range(len(conflicts)), range(size)):
        if conflicts[candidate] in (0, removed):
            design = np.vstack([np.ones(ROW_COUNT), candidates.evaluate([*tests, candidate])])
            hessian = design * fit.rows.curvatures @ design.T + np.diag([MIN_RIDGE] * size + [DAMPING])
            gradient = np.append(np.zeros(size), design[-1] @ fit.rows.gradients)
            step, is_free = np.zeros(size + 1), np.ones(size + 1, bool)
            if removed:
                step[removed], is_free[removed] = -fit.coefficients[removed], False
            step[is_free] = np.linalg.solve(
                hessian[is_free][:, is_free], -(gradient + hessian @ step)[is_free]
            )
            gains[removed, candidate] = -gradient @ step - step @ hessian @ step / 2
    gains -= candidates.costs
    proposals = selector.find_proposals(selection)
    assert proposals.gains == pytest.approx(gains.max(axis=1), abs=1e-6)
    assert proposals.gains == pytest.approx(gains[np.arange(size), proposals.candidates], abs=1e-6)


def test_selected_pair_is_the_best_of_all_pairs(dataset, catalog):
    candidates, outcomes = catalog.candidates, create_outcomes(dataset)
    indices = range(len(candidates.features))
    columns = candidates.evaluate(indices)
    objectives = {
        pair: fit_reference(columns[list(pair)], outcomes, 1e-3)[1] + candidates.costs[list(pair)].sum()
        for pair in itertools.combinations(indices, 2)
        if Input("x")
        in (catalog.features[candidates.features[index]].value for index in pair)  # the strongest
    }
    selection = Selector(candidates, outcomes, lambda: True).select_tests(2)
    assert objectives[tuple(sorted(selection.tests))] == pytest.approx(min(objectives.values()), abs=0.01)


def test_teacher_finds_the_posterior_mode(dataset, catalog):
    bins, outcomes = catalog.candidates.bins, create_outcomes(dataset)
    is_numeric = np.array([feature.value is not None for feature in catalog.features])
    prior, covariance = teacher.create_prior(bins, is_numeric), np.zeros((ROW_COUNT, ROW_COUNT))
    for row_bins, is_independent, positions in zip(bins, *prior, strict=True):
        motion = np.minimum.outer(positions, positions) - positions[1]
        is_ordered_pair = np.outer(~is_independent, ~is_independent)
        table = teacher.LEVEL_VARIANCE * np.where(is_ordered_pair, motion, np.eye(BIN_COUNT))
        covariance += (table + teacher.SLOPE_VARIANCE * np.outer(positions, positions))[row_bins][:, row_bins]
    variances, vectors = np.linalg.eigh(covariance)
    columns = (vectors * np.sqrt(abs(variances))).T[variances > 1e-9]
    coefficients, _ = fit_reference(columns, outcomes, 1.0)
    expected = compute_sigmoid(coefficients[0] + coefficients[1:] @ columns)
    assert teacher.fit_teacher(bins, is_numeric, outcomes, lambda: True) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("low", "high", "expected", "digit_count"),
    [
        (3, 4, 3, 1),
        (0.3, 0.4, 0.3, 1),
        (-0.7, 0.02, 0, 1),
        (1.2, 8.7, 5, 1),
        (987, 1020, 1000, 1),
        (-12.345, -12.339, -12.34, 4),
        (1.0, np.nextafter(1.0, 2), 1, 1),
        (-1.7e308, 1.7e308, 0, 1),
    ],
)
def test_threshold_is_the_shortest_number_between_values(low, high, expected, digit_count):
    values = np.array([high, np.nan, low, np.inf])
    thresholds, digit_counts = shorten_thresholds(np.array([float(low)]), values)
    assert (thresholds.tolist(), digit_counts.tolist()) == ([expected], [digit_count])


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [
        ([Integer(-100, 100)], [3, -2, 1]),
        ([Integer(-1, 1)], [1, -1, 0]),
        ([Integer(0, 3)], [3, 0, 1]),
        ([Integer(-20, -10), Integer(10, 30)], [30, -20, 10]),
    ],
)
def test_points_are_small_and_in_range(ranges, expected):
    columns = np.array(list(itertools.product([0, 1], repeat=3))).T
    outcomes = Outcomes(compute_sigmoid(np.array([0.3, -0.2, 0.1]) @ columns), np.full(8, 1e6))
    points = round_points(fit_logistic(columns, outcomes), [ranges] * 3, 0.0).points
    assert points.tolist() == expected
