"""ROC and calibration curves, against scikit-learn's and against known probabilities."""

import numpy as np
import pytest
from boosted_models import create_random_dataset, create_random_model
from sklearn.metrics import roc_auc_score, roc_curve

from gramgp.metrics import probability_curves
from gramgp.metrics.fit_diagnostics import compute_fit_diagnostics
from gramgp.metrics.probability_curves import compute_class_curves, compute_probability_curves


@pytest.mark.parametrize("decimals", [1, 9])
def test_weighted_roc_matches_scikit_learn(decimals):
    rng = np.random.default_rng(0)
    probabilities, weights = rng.random(3000).round(decimals), rng.exponential(size=3000)
    is_positive = rng.random(3000) < probabilities
    curves = compute_class_curves("a", probabilities, is_positive, weights)
    assert curves.auc == pytest.approx(roc_auc_score(is_positive, probabilities, sample_weight=weights))
    expected = np.transpose(
        roc_curve(is_positive, probabilities, sample_weight=weights, drop_intermediate=False)[:2]
    )
    assert max(abs(expected - point).max(axis=1).min() for point in curves.roc) < 1e-4
    assert (curves.roc[0], curves.roc[-1]) == ((0, 0), (1, 1))
    assert len(curves.roc) <= 2 * probability_curves.ROC_STEP_COUNT + 2
    x, y = np.transpose(curves.roc)
    assert np.trapezoid(y, x) == pytest.approx(curves.auc, abs=1e-3)


def test_calibration_uses_row_weights():
    probabilities, is_positive = np.array([0.1, 0.1, 0.8, 0.8]), np.array([True, False, True, False])
    curves = compute_class_curves("a", probabilities, is_positive, np.array([1.0, 9.0, 3.0, 1.0]))
    assert curves.calibration == ((0.1, 0.1), (0.8, 0.75))


def test_calibration_of_a_rare_class_resolves_its_high_probabilities():
    rng = np.random.default_rng(0)
    probabilities = np.where(np.arange(50_000) < 2500, rng.random(50_000), 0.001)
    curves = compute_class_curves("a", probabilities, rng.random(50_000) < probabilities, np.ones(50_000))
    predicted, observed = np.transpose(curves.calibration)
    assert (predicted > 0.3).sum() >= 4 and observed == pytest.approx(predicted, abs=0.06)


def test_curves_are_bounded_in_classes_and_rows(monkeypatch):
    monkeypatch.setattr(probability_curves, "MAX_CURVE_ROWS", 1000)
    model = create_random_model(tuple("abcdefghi"))
    dataset = create_random_dataset(model, 4000)
    curves = compute_probability_curves(model.ensemble, "test", dataset)
    assert len(curves.classes) == probability_curves.MAX_CURVE_CLASSES and 800 < curves.rows < 1100
    probabilities = model.ensemble.compute_probabilities(dataset.inputs, len(dataset))
    for entry in curves.classes:
        code = model.classes.index(entry.label)
        expected = roc_auc_score(dataset.target.values == code, probabilities[:, code])
        assert entry.auc == pytest.approx(expected, abs=0.06)


def test_rows_of_one_class_have_no_curves_and_no_auc():
    model = create_random_model(("no", "yes"))
    train = create_random_dataset(model)
    fit, metrics = compute_fit_diagnostics(model.ensemble, train, train.take(train.target.values == 1))
    assert fit.curves is None and metrics[1].auc is None
    probabilities = model.ensemble.compute_probabilities(train.inputs, len(train))[:, 1]
    assert metrics[0].auc == pytest.approx(roc_auc_score(train.target.values, probabilities))
    assert metrics[0].accuracy == pytest.approx(((probabilities > 0.5) == train.target.values).mean())
