"""The numerical parts of the fit of differential equations, against SciPy and exact solutions."""

import numpy as np
import pytest
from scipy.integrate import odeint

import gramgp
from gramgp.runtime.dynamics import sparse_regression
from gramgp.runtime.dynamics.integrator import Integrator
from gramgp.runtime.dynamics.noise import estimate_noise_variances
from gramgp.runtime.dynamics.observations import Observations
from gramgp.runtime.dynamics.smoothing import Trajectory, smooth_observations

TIMES = np.sort(np.random.default_rng(0).uniform(0, 6, 80))
BOUNDS = np.array([0, len(TIMES)])


def build_observations(**states):
    values = np.column_stack(list(states.values()))
    return Observations(
        tuple(states), ("t",), TIMES, values, np.ones_like(values), TIMES[:, None].copy(), BOUNDS
    )


def test_integration_matches_scipy_in_all_variants_and_segments():
    problem = gramgp.parse("input x, y, t: real\nE -> y | const() * x - const() * y * x ** 2 + 0.5 * t")
    integrator = Integrator(problem, ["add"], build_observations(x=np.sin(TIMES), y=np.cos(TIMES)), 1e-9)
    code = integrator.compile_system(problem.production_bodies)
    constants = np.array([[-2.0], [0.4]]) + np.linspace(0, 0.05, 70)  # more variants than lanes
    initial = np.broadcast_to(np.array([[1.0, 0.0], [0.0, 2.0]])[:, :, None], (2, 2, 70))
    outputs = integrator.simulate(code, constants, initial, np.array([0, 30, 80]))
    for variant in (0, 1, 69):
        a, b = constants[:, variant]

        def compute_rates(state, time, a=a, b=b):
            return [state[1], a * state[0] - b * state[1] * state[0] ** 2 + 0.5 * time]

        expected = [*odeint(compute_rates, [1, 0], TIMES[:30]), *odeint(compute_rates, [0, 2], TIMES[30:])]
        assert outputs[:, :, variant] == pytest.approx(np.array(expected), abs=1e-5)
    assert integrator.simulate(code, np.array([[50.0], [0.0]]), initial[:1, :, :1], BOUNDS) is None


def test_the_spline_recovers_the_derivative_and_the_noise_level():
    series = smooth_observations(build_observations(x=np.random.default_rng(1).normal(np.sin(TIMES), 0.02)))
    errors = series.trajectory.rates[:, 0] - np.cos(TIMES)
    assert np.average(errors**2, weights=series.rate_weights[:, 0]) < 0.04**2
    assert np.sqrt(series.noise_variances.mean()) == pytest.approx(0.02, rel=0.25)


@pytest.mark.parametrize("exponent", [0, 1])
def test_the_noise_is_constant_or_proportional(exponent):
    magnitudes = np.geomspace(1, 30, 400)
    deviations = 0.1 * magnitudes**exponent
    variances = estimate_noise_variances(np.random.default_rng(2).normal(0, deviations), magnitudes, 1.0)
    assert np.sqrt(variances) == pytest.approx(deviations, rel=0.2)


def test_the_integral_form_finds_the_terms_of_logistic_growth():
    x = 1 / (1 + 9 * np.exp(-1.5 * TIMES))
    observations = build_observations(x=np.random.default_rng(3).normal(x, 0.001))
    trajectory = Trajectory(x[:, None], (1.5 * x * (1 - x))[:, None])
    powers = sparse_regression.list_quadrature_inputs(observations, trajectory)[:, :1] ** np.arange(5)
    integrals = sparse_regression.integrate_terms(observations, powers)
    levels = sparse_regression.search_subsets(
        integrals, observations.values[:, 0], np.ones(80), BOUNDS, np.full(5, 6.0)
    )
    best = min((level[0] for level in levels), key=lambda entry: entry.length)
    assert best.columns == (1, 2)
    assert best.coefficients == pytest.approx([1.5, -1.5], rel=0.01)
