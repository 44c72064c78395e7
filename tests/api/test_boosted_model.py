"""`Model`, its commands and the estimators with boosted ensembles and scorecards."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from attrs import evolve
from boosted_models import create_random_model, create_random_rows
from click.testing import CliRunner
from sklearn.base import clone

import gramgp
from gramgp.cli import main
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.runtime.ensemble.predictor import VotingParameters
from gramgp.sklearn import GrammarClassifier, GrammarRegressor

ROWS = create_random_rows()
X = np.random.default_rng(0).normal(size=(80, 2))
SIGNAL = X[:, 0] + (X[:, 1] > 0)
BUDGET = {"random_state": 0, "max_evaluations": 300, "population": 20}


def test_a_boosted_model_works_without_building_its_experts():
    model = create_random_model(("no", "yes"), tree_count=30)
    assert repr(model) == "<Model of 70 experts>"
    assert model.weights == (1.0, 0.6)
    expected = (np.abs(ROWS["x"]) > 2) | (ROWS["z z"] < -1.5) | (ROWS["z z"] > 2.5)
    assert model.find_rows_outside_range(ROWS).tolist() == expected.tolist()
    probabilities = model.predict_proba(ROWS)
    assert np.isclose(model.loss(ROWS | {"y": ["yes"] * 300}), -np.log(probabilities[:, 1]).mean())
    assert pickle.loads(pickle.dumps(model)).predict_proba(ROWS).tolist() == probabilities.tolist()
    for target in "python", "c", "latex", "dot":
        model.export(target)
    assert "experts" not in vars(model.ensemble)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (GrammarRegressor(model="ensemble", **BUDGET), SIGNAL),
        (GrammarClassifier(model="ensemble", **BUDGET), np.digitize(SIGNAL, [0, 1])),
        (GrammarClassifier(model="scorecard", **BUDGET), np.where(SIGNAL > 0.5, "yes", "no")),
    ],
)
def test_boosted_estimators_clone_pickle_and_warm_start(estimator, y):
    fitted = clone(estimator).fit(X, y)
    assert fitted.result_.settings.pool == "boosting" and fitted.score(X, y) > 0.7
    restored = pickle.loads(pickle.dumps(fitted))
    assert restored.program_ == fitted.program_
    assert isinstance(fitted.model_.ensemble, Scorecard) or "experts" not in vars(fitted.model_.ensemble)
    method = "predict_proba" if fitted.model_.classes else "predict"
    np.testing.assert_array_equal(getattr(restored, method)(X), getattr(fitted, method)(X))
    with warnings.catch_warnings(action="error"):
        assert restored.set_params(warm_start=True).fit(X, y).score(X, y) > 0.7


def test_an_ensemble_follows_sample_weights_without_repeating_rows():
    rows, y, weights = np.vstack([X, X]), np.repeat([0, 1], len(X)), np.repeat([1, 9], len(X))
    fitted = GrammarClassifier(model="ensemble", **BUDGET).fit(rows, y, sample_weight=weights)
    assert fitted.result_.row_counts[0] == len(rows)
    assert fitted.predict_proba(X)[:, 1].mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (GrammarRegressor(model="rules"), "must be `formula` or `ensemble`, not 'rules'"),
        (GrammarClassifier(model="formula"), "must be `rules`, `scorecard` or `ensemble`, not 'formula'"),
        (GrammarRegressor("S -> x0", model="ensemble"), "applies only if `grammar` is None"),
    ],
)
def test_an_unsuitable_model_parameter_is_rejected(estimator, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        estimator.fit(X, SIGNAL > 0)


def test_commands_predict_with_and_update_a_saved_ensemble(tmp_path):
    voting = VotingParameters("multiplicative", 0.5, 1.0, "majority")
    model = gramgp.Model(evolve(create_random_model(("no", "yes")).ensemble, voting=voting))
    model.save(path := str(tmp_path / "model.json"))
    rows = {name: column.tolist() for name, column in ROWS.items()} | {"y": ["no", "yes"] * 150}
    pd.DataFrame(rows).to_csv(data := str(tmp_path / "rows.csv"), index=False)
    result = CliRunner().invoke(main, ["predict", path, data, "--threshold", "0.3"])
    assert result.stdout.split()[1:] == model.predict(ROWS, threshold=0.3).tolist()
    assert CliRunner().invoke(main, ["update", path, data, "-o", path]).exit_code == 0
    assert gramgp.load_model(path).weights == model.update(data).weights != model.weights


def test_a_model_without_chain_weights_cannot_be_updated():
    with pytest.raises(gramgp.GramgpError, match="a single chain has no weights to update"):
        gramgp.Model(create_random_model().ensemble.head_model).update(ROWS)
