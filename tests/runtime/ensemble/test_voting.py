"""Tests of the weighted vote, and of learning and updating its weights."""

import numpy as np
import oracles
import pytest
from engine_helpers import make_real_dataset
from hypothesis import given
from hypothesis import strategies as st

import gramgp
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble import voting
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import VotingParameters
from gramgp.runtime.ensemble.training import fit_expert_weights
from gramgp.training.bound_problem import bind_data

RULES = ["naive", "additive", "multiplicative"]


def make_class_dataset(target, classes=2):
    return Dataset({}, Column(Type.CATEGORY, np.array(target, float), tuple("abcd"[:classes])))


def fit_weights(outputs, dataset, rule, gamma, order=None, loss="errors"):
    order = np.arange(len(dataset)) if order is None else order
    return fit_expert_weights(
        np.array(outputs, float), dataset, Settings(voting=rule, gamma=gamma, loss=loss), order
    )[1]


@pytest.mark.parametrize(
    ("rule", "gamma", "weights"),
    [
        ("naive", None, [1, 1, 1]),
        # The vote is correct on row 0, and wrong on 1 and 2. By row 3 the first expert may outweigh the rest.
        ("multiplicative", 0.5, [1, 0.25, 0.25]),
        ("multiplicative", None, [1, 0.9**3, 0.9**3]),
        ("additive", 0.375, [1, 0.25, 0.25]),
        ("additive", None, [1, 0.25, 0.25]),
    ],
)
def test_class_weights_match_a_worked_example(rule, gamma, weights):
    outputs = [[1, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert fit_weights(outputs, make_class_dataset([0, 1, 1, 1]), rule, gamma).absolute == pytest.approx(
        weights
    )


@given(st.integers(0, 999), st.integers(1, 7), st.integers(2, 4), st.sampled_from(RULES))
def test_weights_and_votes_match_the_reference_implementation(seed, experts, classes, rule):
    rng = np.random.default_rng(seed)
    outputs, target, order = (
        rng.integers(classes, size=(experts, 30)),
        rng.integers(classes, size=30),
        rng.permutation(30),
    )
    gamma = 1 / 32 if rule == "additive" else 0.5
    weights = fit_weights(outputs, make_class_dataset(target, classes), rule, gamma, order).absolute
    assert weights.tolist() == oracles.compute_vote_weights(outputs, target, order, rule, gamma)
    assert voting.combine_outputs(outputs, weights, classes).tolist() == [
        oracles.find_vote_winner(votes, weights) for votes in outputs.T
    ]


def test_tie_goes_to_the_first_class_and_a_missing_output_abstains():
    outputs = np.array([[2, np.nan, np.nan], [1, 2, np.nan]])
    np.testing.assert_array_equal(voting.combine_outputs(outputs, np.ones(2), 3), [1, 2, np.nan])


def test_regression_weights_match_a_worked_example():
    # Predicting the median, 2, has a mean squared error of 4, which scales the expert losses.
    dataset, outputs = make_real_dataset(np.array([0.0, 4.0])), np.array([[0.0, 4.0], [1.0, 4.0], [9.0, 2.0]])
    weights = fit_weights(outputs, dataset, "multiplicative", 0.5, loss="mse").absolute
    assert weights == pytest.approx([1, 0.5**0.25, 0.25])
    assert voting.combine_outputs(outputs, weights, 0) == pytest.approx(
        np.average(outputs, axis=0, weights=weights)
    )


@pytest.mark.parametrize(("rule", "gamma"), [("multiplicative", 0.5), ("additive", 0.5)])
def test_long_tables_do_not_underflow_the_weights(rule, gamma):
    outputs = np.ones((3, 20_000))
    outputs[1, -1] = 0
    weights = fit_weights(outputs, make_class_dataset(np.zeros(20_000)), rule, gamma).relative
    assert (weights > 0).all() and np.isfinite(weights).all()
    assert rule == "additive" or weights[1] > weights[0] == weights[2]


def test_gamma_auto_depends_only_on_the_validation_rows():
    def select_gamma(validation_class):
        outputs, target = np.array([[1.0] * 40, [0.0] * 40, [0.0] * 40]), [1] * 30 + [validation_class] * 10
        return fit_expert_weights(
            outputs, make_class_dataset(target), Settings(loss="errors", gamma="auto"), np.arange(40), 10
        )[0].gamma

    assert 2 * select_gamma(1) ** 30 < 1 <= 2 * select_gamma(0) ** 30


def test_validation_rows_are_excluded_from_the_search(monkeypatch):
    validation_values = []

    def record_validation_rows(outputs, dataset, settings, order, validation_count, votes):
        validation_values.extend(dataset.inputs["x"].values[-validation_count:])
        return fit_expert_weights(outputs, dataset, settings, order, validation_count, votes)

    monkeypatch.setattr("gramgp.runtime.ensemble.training.fit_expert_weights", record_validation_rows)
    x = np.arange(40.0)
    bound_problem = bind_data(
        gramgp.parse("input x: real\ntarget y: real\nE -> E + E | x"), {"x": x, "y": 2.5 * x}
    )
    run = bound_problem.create_run(
        1, {"gamma": "auto", "experts": 3, "pool": "best", "population": 20, "generations": 1}
    )
    list(run.iterate_generations())
    run.finalizer.train_vote()
    assert (
        len(validation_values) == 10
        and sorted([*validation_values, *run.context.evaluator.dataset.inputs["x"].values]) == x.tolist()
    )


@pytest.mark.parametrize("rule", RULES[1:])
@pytest.mark.parametrize(
    ("target_type", "rules", "before", "after"),
    [
        ("bool", "B -> x > const(0, 1)", lambda x, z: x > 0.3, lambda x, z: x > 0.7),
        ("real", "E -> E + E | x | z", lambda x, z: 2 * x + z, lambda x, z: x + 2 * z),
    ],
    ids=["classes", "reals"],
)
def test_update_lowers_the_test_error_after_concept_drift(target_type, rules, before, after, rule):
    rng = np.random.default_rng(0)

    def generate_table(target):
        x, z = rng.random((2, 600))
        return {"x": x, "z": z, "y": target(x, z)}

    problem = gramgp.parse(f"input x, z: real\ntarget y: {target_type}\n{rules}")
    pool = {"population": 25, "experts": 25, "generations": 0, "initial_depths": (0, 2), "simplify": False}
    gamma = 0.9 if rule == "multiplicative" else 0.05
    model = gramgp.evolve(
        problem, generate_table(before), seed=1, voting=rule, gamma=gamma, pool="best", **pool
    ).model
    updated, fresh = model.update(generate_table(after)), generate_table(after)
    assert updated.experts == model.experts and updated.loss(fresh) < 0.7 * model.loss(fresh)


def test_update_restores_an_expert_with_negligible_weight():
    problem = gramgp.parse("input a, b: bool\ntarget y: bool\nB -> a | b")
    experts = tuple(gramgp.parse_program(name, problem) for name in "ab")
    parameters = VotingParameters("multiplicative", 0.9, 1.0, voting.MAJORITY)
    model = gramgp.Model(Ensemble(experts, (1.0, 1e-200), (False, True), "errors", parameters))
    a = np.arange(100) % 2 == 0
    table = {"a": a, "b": ~a, "y": ~a}
    assert (model.loss(table), model.update(table).loss(table)) == (100, 0)
