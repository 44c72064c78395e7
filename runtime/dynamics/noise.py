"""Estimates the variance of measurement noise, which may grow with the magnitude of a state."""

import numpy as np

from gramgp.compiler.arrays import Array

MIN_RELATIVE_NOISE = 1e-6  # a fraction of a state's standard deviation, above the integrator's error
# The magnitudes, as fractions of a state's RMS, at which additive and proportional noise may be equal.
CROSSOVER_FRACTIONS = np.geomspace(0.003, 3, 10)
PROPORTIONAL_NOISE_NATS = 3  # the gain in log-likelihood that a variance which is not constant must bring


def estimate_noise_variances(residuals: Array, magnitudes: Array, scale: float) -> Array:
    """Return the variance `a + b * magnitudes ** 2` of maximum likelihood at each point of one state.

    `residuals` is NaN where there is no measurement. `scale` is the state's standard deviation.
    """
    is_known, squares = np.isfinite(residuals), np.square(magnitudes)
    shapes = np.vstack((np.ones_like(squares), squares / squares.mean() + CROSSOVER_FRACTIONS[:, None] ** 2))
    factors = (np.square(residuals[is_known] / scale) / shapes[:, is_known]).mean(axis=1)
    variances = shapes * factors[:, None] + MIN_RELATIVE_NOISE**2
    lengths = np.log(variances[:, is_known]).sum(axis=1) / 2
    lengths[0] -= PROPORTIONAL_NOISE_NATS
    return np.asarray(variances[lengths.argmin()] * scale**2)
