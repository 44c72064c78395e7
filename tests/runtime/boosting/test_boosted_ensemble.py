"""The compiled evaluation of a boosted ensemble against the expressions that its exports use."""

import pickle

import numpy as np
import pytest
from attrs import evolve
from boosted_models import create_random_model, create_random_rows

from gramgp.runtime.boosting.binning import MAX_THRESHOLDS, assign_bins, choose_thresholds, pad_thresholds
from gramgp.runtime.boosting.chain import Chain
from gramgp.runtime.boosting.forest import EMPTY_FOREST
from gramgp.runtime.model.program import Program


def evaluate_score_expressions(ensemble, rows):
    return np.array(
        [
            score.intercept + score.scale * sum(Program(term, ensemble.problem)(rows) for term in score.terms)
            for score in ensemble.build_score_expressions()
        ]
    )


def test_numbers_are_the_clipped_sum_of_the_score_expression():
    model, rows = create_random_model(), create_random_rows()
    [scores] = evaluate_score_expressions(model.ensemble, rows)
    assert abs(scores).max() > 1.5
    np.testing.assert_allclose(model.predict(rows), scores.clip(-1.5, 1.5), atol=1e-12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows))


@pytest.mark.parametrize("labels", [("no", "yes"), ("a", "b", "c")])
def test_probabilities_are_the_softmax_of_the_score_expressions(labels):
    model, rows = create_random_model(labels), create_random_rows()
    odds = np.exp(evaluate_score_expressions(model.ensemble, rows))
    odds = np.vstack([np.ones_like(odds), odds]) if len(labels) == 2 else odds
    np.testing.assert_allclose(model.predict_proba(rows), (odds / odds.sum(axis=0)).T, atol=1e-12)
    assert model.predict(rows).tolist() == [labels[index] for index in odds.argmax(axis=0)]


@pytest.mark.parametrize("scale", [1e-300, 1e-7, 1.0, 1e300])
def test_bins_count_the_thresholds_below_a_value(scale):
    values = np.append(np.random.default_rng(0).normal(size=2000) * scale, [np.nan, np.inf, -np.inf])
    thresholds, bins = choose_thresholds(values), np.empty(len(values), np.uint8)
    assign_bins(values, pad_thresholds(thresholds), bins)
    assert len(thresholds) == MAX_THRESHOLDS
    assert bins.tolist() == [(thresholds < value).sum() + (value == value) for value in values]


def test_trees_without_a_split_add_their_only_leaf():
    forest = evolve(
        EMPTY_FOREST, scores=np.zeros(2, int), split_counts=np.zeros(2, int), leaves=np.array([0.25, 0.5])
    )
    chain = Chain((0.125,), forest=forest)
    ensemble = evolve(
        create_random_model().ensemble, chains=(chain,), weights=(1.0,), head=chain, features=()
    )
    assert ensemble.compute_outputs({}, 3).tolist() == [0.875] * 3
