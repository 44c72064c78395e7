"""`bias = semantic` for formulas: repeatability, budgets, the learnt grammar, and the laws that it finds."""

import re

import numpy as np
import pytest
from searches import FORMULAS, TABLE, summarize_result

import gramgp
from gramgp.runtime.fitness import thread_scheduler
from gramgp.runtime.search import semantic_strategy

SETTINGS = {"seed": 3, "bias": "semantic", "population": 12, "stop_at": None, "max_size": 20}


@pytest.fixture
def _shorten_schedules(monkeypatch):
    """Make a few generations include new episodes, the larger bank and a check for poles."""
    monkeypatch.setattr(semantic_strategy.episodes, "PARENT_COUNTS", (8, 8))
    monkeypatch.setattr(semantic_strategy, "BANK_CAPACITIES", (200, 400))
    monkeypatch.setattr(semantic_strategy, "BANK_GROWTH_GENERATIONS", (4, 4))
    monkeypatch.setattr(semantic_strategy, "POLE_CHECK_PERIOD", 4)


def search_formulas(**overrides):
    return gramgp.evolve(FORMULAS, TABLE, **SETTINGS | overrides)


@pytest.mark.usefixtures("_shorten_schedules")
def test_the_result_does_not_depend_on_jobs(monkeypatch):
    monkeypatch.setattr(thread_scheduler, "MIN_PARALLEL_SECONDS", 1e-9)
    serial, parallel = (search_formulas(generations=6, jobs=jobs) for jobs in (1, 2))
    assert summarize_result(serial) == summarize_result(parallel)


@pytest.mark.usefixtures("_shorten_schedules")
@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "mse"},
        {"loss": "auto"},
        {"sample": 150},
        {"loss": "mse", "islands": 2, "migration": 2},
        {"max_size": 3},
    ],
    ids=str,
)
def test_a_resumed_run_equals_an_uninterrupted_one(settings, tmp_path):
    expected = search_formulas(generations=6, **settings)
    assert expected.settings.loss == settings.get("loss", "auto")
    search_formulas(generations=3, out=tmp_path, **settings)
    assert summarize_result(gramgp.resume(tmp_path, data=TABLE, generations=6)) == summarize_result(expected)


@pytest.mark.usefixtures("_shorten_schedules")
@pytest.mark.parametrize(("limit", "islands"), [(12, 1), (119, 1), (120, 1), (500, 1), (501, 2)])
def test_max_evaluations_is_never_exceeded(limit, islands):
    result = search_formulas(max_evaluations=limit, islands=islands)
    assert result.stop_reason == "max_evaluations" and result.evaluations <= limit
    assert limit < 500 or result.evaluations > limit / 2


def test_the_learnt_grammar_loads_and_has_lets(tmp_path):
    result = search_formulas(generations=6, out=tmp_path)
    learnt = gramgp.load(tmp_path / "learnt.gpg")
    assert learnt.lets
    repeated = gramgp.evolve(learnt, TABLE, seed=1, generations=0, loss=result.loss)
    assert repeated.history[0].best_loss <= 1.001 * result.best.train_loss


def fit_noisy_law(compute_law, relative_noise=0.0, absolute_noise=0.0):
    """Return the default fit of `compute_law(a, b, c)`, and its largest relative error on wider inputs."""
    rng = np.random.default_rng(1)
    inputs, new_inputs = (dict(zip("abc", rng.uniform(1, high, (3, 300)), strict=True)) for high in (5, 10))
    noise = rng.standard_normal(300)
    target = compute_law(**inputs) * (1 + relative_noise * noise) + absolute_noise * noise
    result = gramgp.fit(inputs | {"y": target}, "y", seed=1, generations=6)
    return result, np.abs(result.model.predict(new_inputs) / compute_law(**new_inputs) - 1).max()


def test_fit_recovers_a_law_with_relative_noise():
    result, error = fit_noisy_law(lambda a, b, c: 3.7 * a * b**2 / (a + c), relative_noise=0.01)
    assert result.loss == "relative_mse" and error < 0.01 and result.best.size <= 11, result.best


def test_fit_gives_no_sine_for_a_noisy_law_without_one():
    result, error = fit_noisy_law(lambda a, b, c: 2.3 * a / b + 0.6 * c, absolute_noise=0.2)
    assert not re.search("sin|cos", str(result.best)) and error < 0.05, result.best


def sample_thermal_law(noise):
    """Return a table of `k * T * exp(-m * g * h / (k * T))` in ordinary units, and those units."""
    rng = np.random.default_rng(1)
    units = {"k": "J/K", "T": "K", "m": "g", "g": "m/s^2", "h": "km", "y": "J"}
    k, temperature, mass, gravity, height = columns = rng.uniform(1, 2, (5, 300))
    target = k * temperature * np.exp(-mass * gravity * height / (k * temperature))
    return dict(zip(units, [*columns, target + noise * rng.standard_normal(300)], strict=True)), units


def test_units_recover_a_law_under_heavy_noise():
    table, units = sample_thermal_law(noise=0.1)
    result = gramgp.fit(table, "y", units=units, seed=1, generations=6)
    assert str(result.best) == "k * T * exp(-m * g * h / (k * T))"


def test_a_constant_gets_a_dimension_if_the_rows_need_one():
    concentration, reference = np.random.default_rng(1).uniform(1, 20, (2, 100))
    table = {"c": concentration, "r": reference, "y": 7 * concentration / (3 + concentration)}
    result = gramgp.fit(table, "y", units=dict.fromkeys(table, "mol/m^3"), seed=1, generations=20)
    assert result.solved and [variable.name for variable in result.model.inputs] == ["c"]


@pytest.mark.usefixtures("_shorten_schedules")
def test_a_resumed_run_with_units_equals_an_uninterrupted_one(tmp_path):
    table, units = sample_thermal_law(noise=0.1)
    expected = gramgp.fit(table, "y", units=units, generations=8, **SETTINGS)
    gramgp.fit(table, "y", units=units, generations=6, out=tmp_path, **SETTINGS)
    assert summarize_result(gramgp.resume(tmp_path, data=table, generations=8)) == summarize_result(expected)


def test_fit_finds_plancks_law_in_any_units():
    frequency, temperature = np.random.default_rng(1).uniform(1, 5, (2, 200))
    formulas = []
    # The units of the inputs, then 2 h / c² and h / k in them.
    for hertz, kelvin, scale, slope in (1, 1, 1.4745, 0.47992), (1e14, 1e4, 1.4745e-50, 4.7992e-11):
        table = {"f": hertz * frequency, "T": kelvin * temperature}
        table["B"] = scale * table["f"] ** 3 / np.expm1(slope * table["f"] / table["T"])
        result = gramgp.fit(table, "B", seed=2, generations=400)
        assert result.solved, result.best
        formulas.append(re.sub(r"\d\.\d+(e-\d+)?", "c", str(result.best)))
    assert formulas[0] == formulas[1]
