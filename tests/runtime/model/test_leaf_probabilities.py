"""Tests that the search, the model and the predicted labels use the same leaf probabilities."""

import numpy as np
import pytest
from engine_helpers import compile_grammar, decode_programs, generate_population

import gramgp
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import make_single_model
from gramgp.runtime.fitness.native import create_native_evaluator
from gramgp.runtime.model.leaf_probabilities import estimate_probabilities

IS_CANCELLED = np.concatenate([np.arange(500) < 150, np.arange(500) < 10])
PLANS = {"plan": ["month"] * 500 + ["year"] * 500, "y": np.where(IS_CANCELLED, "yes", "no")}
BOTH_PLANS = {"plan": ["month", "year"]}
SMALL_SEARCH = {"seed": 1, "population": 40, "generations": 6, "simplify": False}


@pytest.mark.parametrize("loss", ["log_loss", "auc", "balanced_errors"])
@pytest.mark.parametrize(
    ("target_type", "labels"),
    [("category", "label()"), ("category", '"yes" | "no"'), ("bool", "label()"), ("bool", "true | false")],
)
def test_probabilities_are_the_class_shares_of_the_leaf(loss, target_type, labels):
    text = f"input plan: category\ntarget y: {target_type}\nT -> if(split(), T, T) | {labels}"
    model = gramgp.evolve(gramgp.parse(text), PLANS, loss=loss, **SMALL_SEARCH).model
    np.testing.assert_allclose(model.predict_proba(BOTH_PLANS)[:, 1], [0.30, 0.02], atol=0.002)
    is_balanced = loss == "balanced_errors"
    assert model.predict(BOTH_PLANS).tolist() == ["yes" if is_balanced else "no", "no"]
    assert f"500 rows, {30 if is_balanced else 70}% correct" in str(model)


@pytest.mark.parametrize("loss", ["log_loss", "auc"])
@pytest.mark.parametrize("sign", [1, -1])
def test_literal_labels_agree_with_the_probabilities(loss, sign):
    x = np.linspace(-1, 1, 200)
    table = {"x": x, "y": np.where(sign * x > 0.2, "yes", "no")}
    text = 'input x: real\ntarget y: category\nC -> if(const() * x + const() > 0, "yes", "no")'
    model = gramgp.evolve(gramgp.parse(text), table, loss=loss, **SMALL_SEARCH).model
    predictions = model.predict(table)
    assert (predictions == table["y"]).mean() > 0.95
    assert (np.array(model.classes)[model.predict_proba(table).argmax(axis=1)] == predictions).all()


def build_dataset(target_type, is_weighted):
    rng = np.random.default_rng(0)
    x, c, p = rng.normal(size=150), rng.integers(4, size=150), rng.integers(2, size=150)
    labels = (False, True) if target_type is Type.BOOL else ("a", "b", "c")
    target = np.where(rng.random(150) < 0.5, c % len(labels), x > 0.5)
    inputs = {
        "x": Column(Type.REAL, x),
        "c": Column(Type.CATEGORY, 1.0 * c, ("a", "b", "c", "d")),
        "p": Column(Type.BOOL, 1.0 * p, (False, True)),
    }
    weights = np.where(target == 0, 100.0, 1.0) if is_weighted else None
    return Dataset(inputs, Column(target_type, 1.0 * target, labels), weights)


@pytest.mark.parametrize("loss", ["log_loss", "auc"])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("target_type", "rules"),
    [
        (Type.CATEGORY, 'T -> <3> if(split(), T, T) | "a" | "b" | "no class"'),
        (Type.CATEGORY, 'T -> <3> if(split(), T, T) | c | label() | if(p, "a", if(x <= 0, "b", "a"))'),
        (Type.CATEGORY, 'T -> if(split(), T, T) | pick(split(), T, T) | keep(T) | "a" | "c"'),
        (Type.CATEGORY, 'T -> if(split(), T, T) | if(x <= 0, if(p, "a", "b"), if(p, "a", "b"))'),
        (Type.BOOL, "B -> <3> if(B, B, B) | split() | p | label() | true"),
    ],
)
def test_search_loss_equals_the_fitted_model_loss(target_type, rules, is_weighted, loss):
    text = f"""
        input x: real
        input c: category
        input p: bool
        target y: {target_type}
        fn pick(condition: bool, a: category, b: category) -> category = if(condition, a, b)
        fn keep(a: category) -> category = a
        {rules}
    """.replace("\n        ", "\n")
    dataset = build_dataset(target_type, is_weighted)
    grammar = compile_grammar(text, size=60, domains=dataset.find_terminal_domains(gramgp.parse(text)))
    population = generate_population(grammar, 12, (0, 3))
    create_native_evaluator(grammar, dataset, Settings(loss=loss, max_size=60)).measure_losses(population)
    models = [
        make_single_model(program, dataset.target.labels, loss)
        for program in decode_programs(population, grammar)
    ]
    expected = [model.fit_statistics(dataset).compute_loss(dataset) for model in models]
    np.testing.assert_allclose(population.losses, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("class_weights", "label", "class_scales", "expected"),
    [
        ([6, 2], 0, [1, 1], [6.5 / 9, 2.5 / 9]),
        ([6, 2], 1, [1, 1], [0.5, 0.5]),
        ([10, 2, 3, 0], 1, [1, 1, 1, 1], [6.5 / 17, 6.5 / 17, 3.5 / 17, 0.5 / 17]),
        ([100, 0], 0, [1.998, 0.002], [100.999 / 101, 0.001 / 101]),
        ([100, 0], 1, [1.998, 0.002], [0.999, 0.001]),
    ],
)
def test_estimated_probabilities_make_the_label_optimal(class_weights, label, class_scales, expected):
    probabilities = np.empty(len(expected))
    estimate_probabilities(np.array(class_weights), 1.0, label, np.array(class_scales), probabilities)
    assert probabilities == pytest.approx(expected)
    assert (probabilities / class_scales).argmax() == label


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_smoothing_is_invariant_to_the_scale_of_the_weights(scale):
    is_rare = 1.0 * (np.arange(250) < 50)
    dataset = Dataset(
        {"x": Column(Type.REAL, is_rare)},
        Column(Type.BOOL, is_rare, (False, True)),
        scale * np.where(is_rare, 1, 1000),
    )
    program = gramgp.parse_program("x > 0", gramgp.parse("input x: real\ntarget y: bool\nB -> x > 0"))
    model = gramgp.Model(make_single_model(program, (False, True), "log_loss").fit_statistics(dataset))
    assert model.predict_proba({"x": [1, 0]})[:, 1] == pytest.approx([50.5 / 51, 0.5 / 201])
