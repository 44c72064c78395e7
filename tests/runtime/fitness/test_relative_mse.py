"""`loss = relative_mse` in the evaluators and in whole runs."""

import numpy as np
import pytest
from engine_helpers import compile_grammar, make_real_dataset, parse_population

import gramgp
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.fitness.evaluator import EvaluationOptions
from gramgp.runtime.fitness.losses import compute_constant_loss, compute_loss
from gramgp.runtime.fitness.native import create_native_evaluator

GRAMMAR = "input x, z: real\ntarget y: real\nE -> E + E | E * E | E / E | x | z | const()"


def make_power_law(decades, row_count=200):
    """Return `y = 2.5 x³ z` with 1% of relative noise. `y` has both signs and spans `decades`."""
    rng = np.random.default_rng(0)
    x = 10 ** rng.uniform(-decades / 6, decades / 6, row_count)
    z = rng.uniform(1, 3, row_count) * rng.choice([-1, 1], row_count)
    return {"x": x, "z": z, "y": 2.5 * x**3 * z * (1 + 0.01 * rng.normal(size=row_count))}


def fit_power_law(table, weights=None, **settings):
    """Return the evaluator of `table`, and the fitted tree and loss of the true formula."""
    grammar = compile_grammar(GRAMMAR)
    dataset = make_real_dataset(table["y"], weights, x=table["x"], z=table["z"])
    evaluator = create_native_evaluator(grammar, dataset, Settings(loss="relative_mse", tuning=2, **settings))
    evaluator.evaluate(population := parse_population(grammar, "1.0 * x * x * x * z"), EvaluationOptions())
    return evaluator, population.extract_tree(0), population.losses[0]


@pytest.mark.parametrize(("decades", "precision"), [(100, 64), (290, 64), (24, 32)])
def test_constants_are_fitted_to_weighted_relative_errors(decades, precision):
    table, weights = make_power_law(decades), np.linspace(1, 5, 200)
    evaluator, tree, loss = fit_power_law(table, weights, precision=precision)
    ratios = table["x"] ** 3 * table["z"] / table["y"]
    constant = (weights @ ratios) / (weights @ ratios**2)
    expected = np.average((constant * ratios - 1) ** 2, weights=weights)
    assert tree.values[evaluator.find_constants(tree)] == pytest.approx([constant], rel=1e-5)
    assert loss == pytest.approx(expected, rel=1e-3)
    outputs = constant * ratios * table["y"]
    assert compute_loss("relative_mse", outputs, evaluator.dataset) == pytest.approx(expected)
    assert evaluator.cross_validate(tree).optimism == pytest.approx(2 * expected / 200, rel=0.5)


@pytest.mark.parametrize("decades", [2, 100])
def test_extrapolation_penalty_vanishes_for_a_fit_to_one_percent(decades):
    evaluator, tree, loss = fit_power_law(make_power_law(decades), recommend="description")
    assert evaluator.compute_penalty(tree, loss) < 0.1 * loss


def test_best_constant_minimizes_the_relative_error():
    dataset = make_real_dataset(np.array([1.0, 2.0, -4.0, 30.0]))
    losses = [compute_loss("relative_mse", np.full(4, value), dataset) for value in np.linspace(0, 2, 201)]
    assert compute_constant_loss("relative_mse", dataset) == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize(
    ("value", "precision", "message"),
    [(0, 64, "which is 0 in 1 row"), (1e-200, 64, "1e-200 is outside"), (1e-20, 32, "`precision = 64`")],
)
def test_target_without_a_finite_weight_is_rejected(value, precision, message):
    table = {"x": [1.0, 2.0, 3.0], "y": [value, 1.5, 2.5]}
    with pytest.raises(gramgp.GramgpError, match=message):
        gramgp.fit(table, "y", loss="relative_mse", precision=precision)


@pytest.mark.parametrize("settings", [{"selection": "lexicase"}, {"experts": 2}, {"sample": 50}])
def test_run_reports_the_relative_error(settings):
    table = make_power_law(12)
    problem = gramgp.parse(f"{GRAMMAR}\nstart 1.0 * x * x * x * z")
    result = gramgp.evolve(
        problem, table, seed=1, generations=3, population=20, loss="relative_mse", **settings
    )
    expected = np.mean((result.model.predict(table) / table["y"] - 1) ** 2)
    assert (result.vote or result.best).train_loss == pytest.approx(expected)
    assert result.best.train_loss < 2e-4
