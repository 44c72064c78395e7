"""The loss kernels agree with the reported losses, and those agree with their definitions."""

import math

import numpy as np
import pytest
from attrs import evolve
from engine_helpers import (
    compile_grammar,
    decode_programs,
    generate_population,
    make_real_dataset,
    parse_population,
)

import gramgp
from gramgp.dsl.config.settings import CLASSIFICATION_LOSSES, KERNEL_REGRESSION_LOSSES, Settings
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import make_single_model
from gramgp.runtime.fitness.evaluator import EvaluationOptions
from gramgp.runtime.fitness.losses import compute_loss
from gramgp.runtime.fitness.native import create_native_evaluator

FORMULAS = "input x, z: real\ntarget y: real\nE -> E + E | E * E | E / E | log(E) | x | z | const(0, 3)"
RULES = "input x: real\ninput c: category\ntarget y: category\nT -> if(split(), T, T) | "


def assert_kernel_losses_match_models(text, dataset, settings, bit_parallel=False, tolerance=1e-9):
    """Assert that the kernel gives random programs of the grammar `text` the losses of their models."""
    domains = dataset.find_terminal_domains(gramgp.parse(text))
    grammar = compile_grammar(text, size=30, bit_parallel=bit_parallel, domains=domains)
    population = generate_population(grammar, 14, (0, 3))
    # The first chunk has 8 programs, so the kernel also runs on a range that does not start at 0.
    create_native_evaluator(grammar, dataset, settings).evaluate(population, EvaluationOptions())
    programs = decode_programs(population, grammar)
    models = [make_single_model(program, dataset.target.labels, settings.loss) for program in programs]
    expected = [model.fit_statistics(dataset).compute_loss(dataset) for model in models]
    np.testing.assert_allclose(population.losses, expected, rtol=tolerance, atol=1e-8)
    assert np.isfinite(expected).sum() > 4


def make_class_dataset(count, is_weighted):
    rng = np.random.default_rng(count)
    x, c = rng.normal(size=count), rng.integers(3, size=count).astype(float)
    y = np.where(rng.random(count) < 0.3, c, x > 0)
    x[::7], c[::11] = np.nan, np.nan
    inputs = {"x": Column(Type.REAL, x), "c": Column(Type.CATEGORY, c, ("u", "mid", "v"))}
    weights = rng.uniform(0.1, 5, count) if is_weighted else None
    return Dataset(inputs, Column(Type.CATEGORY, y, ("low", "mid", "high")), weights)


@pytest.mark.parametrize("loss", KERNEL_REGRESSION_LOSSES)
@pytest.mark.parametrize(("precision", "tuning"), [(64, 0), (64, 3), (32, 0)])
@pytest.mark.parametrize(("count", "is_weighted"), [(1, False), (77, True), (15_001, True)])
def test_regression_kernel_matches_the_model(loss, precision, tuning, count, is_weighted):
    x, z, weights = np.random.default_rng(0).uniform(0.5, 3, (3, count))
    dataset = make_real_dataset(x * z + 1, weights if is_weighted else None, x=x, z=z)
    settings = Settings(loss=loss, precision=precision, tuning=tuning, max_size=30)
    text = FORMULAS if precision == 64 else FORMULAS.replace("log(E)", "log(E + 2)")
    assert_kernel_losses_match_models(text, dataset, settings, tolerance=1e-9 if precision == 64 else 1e-3)


@pytest.mark.parametrize("loss", CLASSIFICATION_LOSSES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_classification_kernel_matches_the_model_with_fitted_labels(loss, is_weighted):
    assert_kernel_losses_match_models(
        RULES + "label()", make_class_dataset(203, is_weighted), Settings(loss=loss, max_size=30)
    )


@pytest.mark.parametrize("loss", ["errors", "balanced_errors"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_classification_kernel_matches_the_model_with_literal_labels(loss, is_weighted):
    text = RULES + '"low" | "high" | "mid" | "no class"'
    assert_kernel_losses_match_models(
        text, make_class_dataset(203, is_weighted), Settings(loss=loss, max_size=30)
    )


@pytest.mark.parametrize("selection", ["tournament", "lexicase"])
@pytest.mark.parametrize("count", [3, 64, 2100, 9001])
def test_boolean_kernel_matches_the_model(count, selection):
    p, q, y = (
        Column(Type.BOOL, 1.0 * v, (False, True)) for v in np.random.default_rng(0).random((3, count)) < 0.4
    )
    text = """
        input p, q: bool
        target y: bool
        B -> B and B | B or B | not B | if(B, B, B) | B != B | fill(B, B) | p and B | nand(B, q) | T
        T -> p | q | true
    """
    assert_kernel_losses_match_models(
        text, Dataset({"p": p, "q": q}, y), Settings(loss="errors", selection=selection), True
    )


def test_fitted_label_is_the_heaviest_class_in_its_leaf():
    x, y = np.arange(6.0), np.array([0.0, 1, 1, 2, 2, 0])
    inputs = {"x": Column(Type.REAL, x), "c": Column(Type.CATEGORY, 0 * x, ("u",))}
    dataset = Dataset(inputs, Column(Type.CATEGORY, y, ("a", "b", "c")), np.array([1.0, 1, 1, 1, 1, 3]))
    grammar = compile_grammar(
        RULES + "label()", domains=dataset.find_terminal_domains(gramgp.parse(RULES + "label()"))
    )
    population = parse_population(grammar, 'if(x <= 2.0, "c", "c")')
    create_native_evaluator(grammar, dataset, Settings(loss="errors")).evaluate(
        population, EvaluationOptions()
    )
    assert (str(*decode_programs(population, grammar)), *population.losses) == ('if(x <= 2.0, "b", "a")', 3)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("mse", 13 / 4),
        ("mae", 7 / 4),
        ("log_mse", (math.log(2) ** 2 + 3 * math.log(2) ** 2) / 4),
        ("errors", 4),
    ],
)
def test_regression_losses_match_their_definitions(loss, expected):
    dataset = make_real_dataset(np.array([1.0, 4.0]), np.array([1.0, 3.0]))
    assert compute_loss(loss, np.array([2.0, 2.0]), dataset) == pytest.approx(expected)
    assert compute_loss(loss, np.array([1.0, np.nan]), dataset) == np.inf


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("errors", 2),
        ("balanced_errors", (2 / 4 + 0) / 2),
        ("log_loss", -math.log(0.9 * 0.8 * 0.4**2 * 0.6) / 5),
        ("auc", 2 * 0.5 / 4),
    ],
)
def test_classification_losses_match_their_definitions(loss, expected):
    dataset = Dataset({}, Column(Type.BOOL, np.array([0.0, 0, 0, 1]), (False, True)))
    probabilities = np.array([0.1, 0.2, 0.6, 0.6])
    weighted = evolve(dataset, weights=np.array([1.0, 1, 2, 1]))
    actual = compute_loss(
        loss, probabilities.round(), weighted, np.column_stack([1 - probabilities, probabilities])
    )
    assert actual == pytest.approx(expected)
