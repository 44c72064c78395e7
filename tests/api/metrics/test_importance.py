"""Permutation importance, the sample of rows that it uses, and the leading formula's share of the fit."""

import numpy as np
import pytest
from attrs import evolve
from boosted_models import create_random_dataset, create_random_model

import gramgp
from gramgp.dsl.types import Type
from gramgp.metrics.importance import compute_importances
from gramgp.metrics.row_sampling import sample_weighted_rows
from gramgp.metrics.vote_explanation import compute_leading_share
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import make_single_model


def create_model(text, loss, labels=()):
    problem = gramgp.parse(f"input a, b: real\ntarget y: {'bool' if labels else 'real'}\nS -> {text}")
    return make_single_model(gramgp.parse_program(text, problem), labels, loss)


def create_dataset(row_count, compute_target):
    a, b = np.random.default_rng(0).normal(size=(2, row_count))
    target = compute_target(a, b)
    column = (
        Column(Type.BOOL, target * 1.0, (False, True)) if target.dtype == bool else Column(Type.REAL, target)
    )
    return Dataset({"a": Column(Type.REAL, a), "b": Column(Type.REAL, b)}, column)


@pytest.mark.parametrize("row_count", [500, 100_000])
def test_importance_in_a_linear_model_is_twice_the_variance_of_the_term(row_count):
    dataset = create_dataset(row_count, lambda a, b: a + 3 * b)
    importances, sampled_count = compute_importances(create_model("a + 3 * b", "mse"), dataset, 9000)
    assert [item.name for item in importances] == ["b", "a"] and sampled_count < 3200
    assert [item.loss_increase for item in importances] == pytest.approx([18, 2], rel=0.15)


@pytest.mark.parametrize("row_count", [500, 100_000])
def test_importance_under_errors_counts_all_rows(row_count):
    dataset = create_dataset(row_count, lambda a, b: a > 0)
    [item], _ = compute_importances(create_model("a > 0", "errors", (False, True)), dataset, 9000)
    assert item.loss_increase == pytest.approx(row_count / 2, rel=0.1)


def test_importance_is_none_if_the_permutation_makes_the_loss_infinite():
    dataset = create_dataset(200, lambda a, b: a * 0)
    dataset = evolve(dataset, inputs=dict.fromkeys("ab", dataset.inputs["a"]))
    model = create_model("(a - b) ** 0.5", "mse")
    assert [item.loss_increase for item in compute_importances(model, dataset, 1000)[0]] == [None, None]
    assert compute_importances(model, create_dataset(200, np.add), 1000)[0] == ()


def test_importance_is_seeded_and_predicts_a_bounded_number_of_rows(monkeypatch):
    model, row_counts = create_random_model(("no", "yes")), []
    dataset, compute_scores = create_random_dataset(model, 20_000), BoostedEnsemble.compute_scores
    expected = compute_importances(model.ensemble, dataset, 5000)

    def record_rows(self, inputs, row_count):
        row_counts.append(row_count)
        return compute_scores(self, inputs, row_count)

    monkeypatch.setattr(BoostedEnsemble, "compute_scores", record_rows)
    assert compute_importances(model.ensemble, dataset, 5000) == expected
    assert 4500 < sum(row_counts) < 5500


def test_weighted_sample_retains_minority_rows_and_class_totals():
    dataset = create_dataset(100_000, lambda a, b: a > 3.3)
    dataset = evolve(dataset, weights=np.exp(dataset.inputs["b"].values))
    sample = sample_weighted_rows(dataset, 1000)
    assert len(sample) < 1000 and sample.target.values.sum() > 0.9 * dataset.target.values.sum()
    actual, expected = (
        np.bincount(rows.target.values.astype(int), rows.weights) for rows in (sample, dataset)
    )
    assert actual == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ((10, 4, 2), 0.75),
        ((10, 14, 2), -0.5),
        ((10, 4, 10), None),
        ((10, np.inf, 2), None),
        ((None, 4, 2), None),
    ],
)
def test_leading_share(losses, expected):
    assert compute_leading_share(*losses) == expected
