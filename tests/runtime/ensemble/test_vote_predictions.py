"""Tests of a vote's predictions from its leaves, and of the rows flagged as outside the training range."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from commands import invoke_command, write_table

import gramgp
from gramgp.runtime.ensemble.ensemble import Ensemble, make_single_model
from gramgp.training.bound_problem import bind_data

RNG = np.random.default_rng(0)
X, Z, NOISE = RNG.random((3, 300))
TABLE = {"x": X, "z": Z, "y": np.where(NOISE < X * Z, "yes", "no")}
RULES = gramgp.parse("input x, z: real\ntarget y: category\nT -> if(split(), T, T) | label()")
SMALL_VOTE = {"seed": 1, "population": 30, "generations": 3, "experts": 3}


def compute_expert_probabilities(model):
    train = bind_data(RULES, TABLE).create_spec(1, {})[0].train
    ensembles = (make_single_model(expert, model.classes, model.ensemble.loss) for expert in model.experts)
    return [
        ensemble.fit_statistics(train).compute_probabilities(train.inputs, len(train))
        for ensemble in ensembles
    ]


@pytest.mark.parametrize("loss", ["errors", "balanced_errors", "log_loss"])
def test_labels_follow_from_the_mean_of_the_leaf_probabilities(loss):
    model = gramgp.evolve(RULES, TABLE, loss=loss, **SMALL_VOTE).model
    expected = np.average(compute_expert_probabilities(model), axis=0, weights=model.weights)
    np.testing.assert_allclose(model.predict_proba(TABLE), expected)
    frequencies = np.unique(TABLE["y"], return_counts=True)[1] if loss == "balanced_errors" else 1
    for vote in model, model.update(TABLE):
        best_classes = (vote.predict_proba(TABLE) / frequencies).argmax(axis=1)
        assert (np.array(model.classes)[best_classes] == vote.predict(TABLE)).all()


def test_zhang_preset_uses_the_weighted_majority():
    model = gramgp.evolve(
        RULES, TABLE, preset="zhang", **SMALL_VOTE | {"experts": 15, "generations": 0}
    ).model
    votes = [expert(X, Z) == "yes" for expert in model.experts]
    assert ((np.average(votes, axis=0, weights=model.weights) > 0.5) == (model.predict(TABLE) == "yes")).all()
    expected = np.average(compute_expert_probabilities(model), axis=0, weights=model.weights)
    np.testing.assert_allclose(model.predict_proba(TABLE), expected)


def test_the_tracked_losses_use_leaf_probabilities():
    settings = SMALL_VOTE | {"loss": "log_loss", "track_vote": True, "holdout": 0.3}
    tracked = gramgp.evolve(RULES, TABLE, **settings).history[-1].tracked
    assert max(tracked.test_loss, tracked.vote_train_loss, tracked.vote_test_loss) < 0.8


def test_a_version_1_vote_keeps_its_majority(tmp_path):
    directory = Path(__file__).parents[2] / "fixtures" / "release_8bb310f" / "rule_vote"
    assert json.loads((directory / "model.json").read_bytes())["version"] == 1
    gramgp.load_model(directory).save(tmp_path)
    expected = pl.read_csv(directory / "predictions.csv")["prediction"].to_list()
    for location in directory, tmp_path:
        assert gramgp.load_model(location).predict(directory / "table.csv").tolist() == expected


def test_a_numeric_vote_is_the_mean_of_the_finite_experts():
    problem = gramgp.parse("input x: real\ntarget y: real\nE -> x")
    experts = tuple(gramgp.parse_program(text, problem) for text in ("log(x)", "x", "3 * x"))
    model = gramgp.Model(Ensemble(experts, (1.0, 0.75, 0.25), (), "mse"))
    np.testing.assert_allclose(model.predict({"x": [1, 0, -2, None]}), [0.75, 0, -3, np.nan])


def test_rows_outside_the_training_range_are_counted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = gramgp.parse("input x, unused: real\ntarget y: real\nE -> x + x")
    table = {"x": [1.0, 2.0, 4.0], "unused": [0.0, 1.0, 2.0], "y": [2.0, 4.0, 8.0]}
    gramgp.evolve(problem, table, seed=1, population=4, generations=0).model.save("model.json")
    model, new_rows = gramgp.load_model("model.json"), {"x": [0.5, 1, None, 4, 9], "unused": [50.0] * 5}
    assert model.input_ranges == {"x": (1.0, 4.0)}
    assert model.find_rows_outside_range(new_rows).tolist() == [True, False, False, False, True]
    assert model.predict(new_rows)[-1] == 18
    write_table("new.csv", new_rows)
    write_table("train.csv", table)
    assert "outside its training range in 2 of 5 rows" in invoke_command("predict model.json new.csv").stderr
    assert "training range" not in invoke_command("predict model.json train.csv").stderr
