"""Tests that the recommended model generalizes, and that only a supported exact fit counts as solved."""

import numpy as np
import pytest
from scipy.integrate import odeint

import gramgp
from gramgp.runtime.fitness.generalization.leave_one_out import compute_leverages
from gramgp.runtime.fitness.generalization.probes import extend_range

GATES = gramgp.parse("target y: bool\nB -> B and B | B or B | not B | if(B, B, B) | column(bool)")
SERIES = gramgp.parse("input x: real\ntarget y: real\nE -> const() | const() + x * E")


def fit_table(table, **options):
    return gramgp.fit(table, "y", **{"seed": 1, "max_evaluations": 5000, "task": "regression"} | options)


def test_leverages_are_the_diagonal_of_the_hat_matrix():
    design = np.random.default_rng(0).lognormal(size=(20, 3)) * [1, 1e-9, 1e9]
    expected = (np.linalg.qr(design)[0] ** 2).sum(axis=1)
    redundant = np.column_stack([design, design[:, 0] * 2, np.zeros(20)])
    assert compute_leverages(redundant.T) == pytest.approx(expected)


def test_extended_range_keeps_the_sign_and_follows_the_tail():
    rng = np.random.default_rng(0)
    uniform, skewed = extend_range(rng.uniform(1, 2, 1000)), extend_range(values := rng.lognormal(0, 1.5, 50))
    assert uniform[0].min() > 0.9 and uniform[1].max() < 2.1
    assert skewed[0].min() >= 0 and skewed[1].max() > 2 * values.max()
    assert extend_range(-values) == pytest.approx(-skewed[::-1])
    assert extend_range(values, (0.0, values.max()))[1].max() == values.max()
    assert extend_range(1e40 * values) == pytest.approx(1e40 * skewed)


def test_extended_range_reaches_zero_from_a_repeated_unit_of_rounding():
    values = np.append([0.2] * 30, np.random.default_rng(0).lognormal(0.5, 0.7, 70).round(1) + 0.4)
    assert extend_range(values)[0, -1] == 0
    assert extend_range(values + 0.5)[0, -1] > 0


def test_precise_law_with_a_pole_next_to_seven_rows_is_recommended():
    n = np.arange(3.0, 10)
    result = fit_table({"n": n, "y": (364.6 * n**2 / (n**2 - 4)).round(3)})
    assert result.model.predict({"n": [20.0]}) == pytest.approx(364.6 * 400 / 396, rel=1e-4)


def test_start_formula_keeps_constants_that_the_population_would_rescale():
    x, z = np.random.default_rng(0).uniform(1, 5, (2, 100))
    table = {"x": x, "z": z, "y": np.sin(80 * x) * z}
    result = fit_table(table, start=["1.0 * (sin(80.0 * x) * z)"], max_evaluations=100, bias="off")
    assert result.best.train_loss < 1e-20


@pytest.mark.parametrize("seed", range(3))
def test_boundary_outliers_do_not_select_a_diverging_term(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.lognormal(6.8, 0.4, 150))
    y = 150 + 0.5 * x + rng.normal(0, 0.08 * x)
    y[-2:] -= [300, 900]
    result = fit_table({"x": x, "y": y}, seed=seed)
    predictions = result.model.predict({"x": x.max() * np.linspace(0.5, 2, 50)})
    assert np.abs(predictions - y.mean()).max() < 3 * np.ptp(y)


@pytest.mark.parametrize("noise", [0, 50])
def test_exponential_law_is_accepted(noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    result = fit_table({"x": x, "y": 3 * np.exp(0.8 * x) + noise * rng.normal(size=200)})
    assert result.solved == (noise == 0)
    assert result.model.predict({"x": [12.0]}) == pytest.approx(3 * np.exp(9.6), rel=0.05)


def test_nine_planets_give_keplers_law():
    table = {
        "a": [0.3871, 0.7233, 1, 1.5237, 5.2029, 9.5367, 19.189, 30.07, 39.482],
        "y": [0.24085, 0.6152, 1, 1.88085, 11.862, 29.447, 84.017, 164.79, 247.92],
    }
    result = fit_table(table, max_evaluations=15_000)
    assert not result.solved and result.best.size <= 6
    assert result.best(1e4) == pytest.approx(1e6, rel=1e-3)


@pytest.mark.parametrize("copies", [1, 10])
def test_interpolation_is_not_a_solution(copies):
    table = {"x": [1.0, 2, 3, 4] * copies, "y": [0.3, 1.7, 0.9, 2.2] * copies}
    cubic = "1.0 + x * (1.0 + x * (1.0 + x * 1.0))"
    result = gramgp.evolve(SERIES, table, seed=1, start=cubic, generations=2)
    assert result.history[0].best_loss < 1e-20
    assert not result.solved and result.stop_reason == "generations"


def test_two_rows_support_no_more_than_a_constant():
    result = fit_table({"a": [1, 2], "y": [3.5, 4.7]}, max_evaluations=2000)
    assert str(result.best) == "4.1" and not result.solved


def test_outliers_in_discrete_inputs_do_not_cause_extreme_extrapolation():
    rng = np.random.default_rng(0)
    a, b = rng.integers(1, 6, (2, 120))
    a[(a == 1) & (b == 1)], y = 3, rng.exponential(size=120)
    a[:2], b[:2] = (2, 1), (1, 2)
    y[a + b == 3] = 27
    assert abs(fit_table({"a": a, "b": b, "y": y}).model.predict({"a": [1], "b": [1]})[0]) < 3 * 27


def test_close_approximation_is_not_a_solution():
    x = np.linspace(0, 0.23, 200)
    series = "1.0 + x * (" * 8 + "1.0" + ")" * 8
    result = gramgp.evolve(SERIES, {"x": x, "y": 1 / np.sqrt(1 - x**2)}, seed=1, start=series, generations=0)
    assert result.history[0].best_loss < 1e-22
    assert not result.solved and result.stop_reason == "generations"


def test_series_that_reaches_rounding_error_is_not_a_solution():
    x = np.linspace(0, 0.1, 200)
    starts = ["1.0 + x * (" * degree + "1.0" + ")" * degree for degree in (5, 7)]
    result = gramgp.evolve(SERIES, {"x": x, "y": np.exp(2 * x)}, seed=1, start=starts, generations=0)
    assert result.history[0].best_loss < result.settings.stop_at
    assert not result.solved and result.stop_reason == "generations"


@pytest.mark.parametrize("loss", ["auto", "mse"])
def test_negligible_gain_does_not_justify_many_nodes(loss):
    time = np.arange(0, 30, 0.1)
    x, z = odeint(lambda s, _: [s[0] * (1.1 - 0.4 * s[1]), s[1] * (0.1 * s[0] - 0.4)], [10, 5], time).T
    result = fit_table({"x": x, "z": z, "y": np.gradient(x, time)}, loss=loss, max_evaluations=5000)
    # The formula is exactly linear in each input, and so has no term for the error of the finite differences.
    grid = result.model.predict({"x": np.repeat([0.0, 10, 20], 3), "z": np.tile([1.0, 3, 5], 3)}).reshape(
        3, 3
    )
    assert np.allclose([grid[0], grid[2] - 2 * grid[1], np.diff(grid, 2).ravel()], 0)
    assert result.front[-1].train_loss < result.best.train_loss
    assert result.best(x=2, z=1) == pytest.approx(2 * (1.1 - 0.4), rel=0.01)


# On these 60 rows, screening finds an exact fit whose description is as short as that of the true rule.
@pytest.mark.parametrize(("row_count", "bias"), [(60, "hindsight"), (200, "semantic")])
def test_noisy_boolean_table_gives_the_small_rule(row_count, bias):
    rng = np.random.default_rng(1)
    bits = rng.random((10, row_count)) < 0.5
    table = {f"b{index}": column for index, column in enumerate(bits)}
    table["y"] = (bits[0] & bits[1]) ^ (rng.random(row_count) < 0.1)
    result = gramgp.evolve(GATES, table, seed=1, max_evaluations=60_000, bias=bias)
    assert str(result.best) in ("b0 and b1", "b1 and b0") and not result.solved
    assert result.front[-1].train_loss < result.best.train_loss


@pytest.mark.parametrize("loss", ["errors", "balanced_errors", "auc"])
def test_rare_class_in_noise_is_not_overfitted(loss):
    a, b, c, uniform_noise = np.random.default_rng(0).random((4, 44_000))
    y = np.where(uniform_noise < np.where(a < 0.02, 0.7, 0.003), "rare", "common")
    train, test = ({"a": a[rows], "b": b[rows], "c": c[rows], "y": y[rows]} for rows in np.s_[:4000, 4000:])
    result = fit_table(train, test=test, task="classification", loss=loss, max_evaluations=20_000)
    assert result.best.size < result.front[-1].size / 2
    assert result.best.test_loss < 1.25 * min(program.test_loss for program in result.front)


def test_truth_table_is_matched_exactly():
    bits = (np.arange(16) >> np.arange(4)[:, None]) % 2 == 1
    table = {f"b{index}": column for index, column in enumerate(bits)} | {"y": bits.sum(axis=0) % 2 == 1}
    result = gramgp.evolve(GATES, table, seed=1)
    assert result.solved and result.best.train_loss == 0
