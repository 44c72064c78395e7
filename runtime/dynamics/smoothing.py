"""Denoises each state with a penalized spline whose smoothness and noise level are estimated from the data.

The spline's derivative solves the regularized equation `x(t) = x(0) + integral of x'`, so no measurements
are differenced. The penalty varies along the series, so a fast transient does not roughen the rest.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import BSpline

from gramgp.compiler.arrays import Array
from gramgp.runtime.dynamics.noise import estimate_noise_variances
from gramgp.runtime.dynamics.observations import Observations

DEGREE, PENALTY_ORDER = 5, 3
MAX_SPLINE_POINTS = 160  # a longer run has several splines, since the cost of one is cubic
PENALTY_BANDWIDTHS = np.inf, 10.0, 6.0  # in knots: the distance over which the penalty varies in each stage
STAGE_ITERATIONS = 5
PENALTY_RANGE = 1e-6, 1e10  # relative to the mean precision of the measurements
MIN_INITIAL_NOISE = 0.02  # a fraction of the state's standard deviation
MEDIAN_FOURTH_DIFFERENCE = 5.64  # in magnitude, of standard normal noise
WEIGHT_QUANTILE = 0.3  # the rows with a lower variance than this quantile have about equal weights


class Trajectory(NamedTuple):
    """An estimate of the states and their derivatives at the observed times. Each array is [point, state]."""

    states: Array
    rates: Array


class SmoothedSeries(NamedTuple):
    """The splines of all states. Each array is [point, state]."""

    trajectory: Trajectory
    noise_variances: Array  # of one measurement
    rate_weights: Array  # for a regression of the rates on the states, from their posterior variances


class _AdaptiveSpline:
    """The spline of one state on consecutive points, which has a knot for each point."""

    def __init__(self, times: Array, values: Array) -> None:
        duration, self._values = times[-1] - times[0], values
        positions = (times - times[0]) / duration
        inner = np.convolve(positions, np.full(5, 0.2), "valid")[: max(len(times) - 4, 0)]
        knots = np.concatenate((np.zeros(DEGREE + 1), inner, np.ones(DEGREE + 1)))
        basis = BSpline(knots, np.eye(len(knots) - DEGREE - 1), DEGREE)
        self._design, self._rate_design = basis(positions), basis(positions, 1) / duration
        differences = basis.derivative(PENALTY_ORDER).c[: len(basis.c) - PENALTY_ORDER]
        self._differences = differences / np.linalg.norm(differences, axis=1, keepdims=True)
        self._penalties = np.full(len(differences), 10.0)

    def fit(self, precisions: Array, bandwidth: float) -> None:
        """Fit the coefficients, and raise the penalties' marginal likelihood by MacKay's updates."""
        design, differences = self._design, self._differences
        unit = float(precisions.mean()) or 1.0
        weighted = design.T * (precisions / unit)
        gram, moments = weighted @ design + 1e-10 * np.eye(len(weighted)), weighted @ self._values
        indices = np.arange(len(differences))
        neighbors = np.exp(-np.abs(indices[:, None] - indices) / bandwidth)
        for _ in range(STAGE_ITERATIONS):
            covariance = np.linalg.inv(gram + (differences.T * self._penalties) @ differences)
            self._coefficients, self._covariance = covariance @ moments, covariance / unit
            freedom = np.maximum(1 - self._penalties * _compute_variances(differences, covariance), 1e-6)
            roughness = unit * np.square(differences @ self._coefficients)
            self._penalties = np.clip(neighbors @ freedom / (neighbors @ roughness + 1e-100), *PENALTY_RANGE)

    def evaluate(self) -> Array:
        """Return the rows of values, derivatives, and the posterior variances of both."""
        designs = self._design, self._rate_design
        means = [design @ self._coefficients for design in designs]
        return np.array([*means, *(_compute_variances(design, self._covariance) for design in designs)])


def _compute_variances(design: Array, covariance: Array) -> Array:
    """Return the diagonal of `design @ covariance @ design.T`."""
    return np.asarray(np.abs(((design @ covariance) * design).sum(axis=1)))


def smooth_observations(observations: Observations) -> SmoothedSeries:
    """Return the splines of `observations`, whose runs must each have at least five points."""
    bounds = observations.split_runs(-(-np.diff(observations.run_bounds) // MAX_SPLINE_POINTS))
    columns = [_smooth_state(observations, state, bounds) for state in range(len(observations.state_names))]
    states, rates, state_variances, rate_variances, noise_variances = np.stack(columns, axis=2)
    # An error in any state moves a row sideways, by about the same fraction of the rate's own spread.
    variances = rate_variances + np.outer((state_variances / observations.scales**2).sum(1), rates.var(0))
    floors = np.quantile(variances, WEIGHT_QUANTILE, axis=0)
    return SmoothedSeries(Trajectory(states, rates), noise_variances, floors / (variances + floors))


def _smooth_state(observations: Observations, state: int, bounds: Array) -> Array:
    """Return the rows of `_AdaptiveSpline.evaluate` for the segments `bounds`, and the noise variances."""
    values, counts = observations.values[:, state], observations.counts[:, state]
    center, scale = values[counts > 0].mean(), observations.scales[state]
    parts = [slice(start, end) for start, end in pairwise(bounds)]
    standardized = (values - center) / scale
    splines = [_AdaptiveSpline(observations.times[part], standardized[part]) for part in parts]
    initial_noise = np.median(np.abs(np.diff(standardized[counts > 0], 4))) / MEDIAN_FOURTH_DIFFERENCE
    noise_variances = np.full(len(values), max(initial_noise, MIN_INITIAL_NOISE) ** 2)
    for bandwidth in (np.inf, *PENALTY_BANDWIDTHS):
        precisions = counts / noise_variances
        for spline, part in zip(splines, parts, strict=True):
            spline.fit(precisions[part], bandwidth)
        means, rates, variances, rate_variances = np.hstack([spline.evaluate() for spline in splines])
        leverages = np.minimum(variances * precisions, 1 - 1e-4)
        residuals = np.where(counts > 0, (standardized - means) * np.sqrt(counts / (1 - leverages)), np.nan)
        noise_variances = estimate_noise_variances(residuals, means + center / scale, 1.0)
    second_moments = np.array([variances, rate_variances, noise_variances]) * scale**2
    return np.vstack((means * scale + center, rates * scale, second_moments))
