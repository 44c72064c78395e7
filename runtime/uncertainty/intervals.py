"""Prediction intervals: the constants' covariance by the delta method, plus the noise of a new row."""

from collections.abc import Mapping

import numpy as np
lazy from scipy import special

from gramgp.compiler.arrays import Array
from gramgp.runtime.data.column import Column
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.jacobian import FormulaJacobian
from gramgp.runtime.uncertainty.normal_equations import Covariance
from gramgp.runtime.uncertainty.records import NoiseModel, Uncertainty


@np.errstate(all="ignore")
def compute_intervals(
    program: Program,
    uncertainty: Uncertainty,
    loss: str,
    inputs: Mapping[str, Column],
    weights: Array,
    sigmas: Array,
    level: float,
) -> Array:
    """Return the [row, 2] bounds that hold a new target with probability `level`; NaN without a prediction.

    `weights` and `sigmas` are those of the new rows, and NaN where a row has none.
    """
    noise = uncertainty.noise
    assert noise is not None
    arrays = uncertainty.covariance, uncertainty.level_slopes, uncertainty.level_covariances
    shared, slopes, blocks = map(np.array, arrays)
    covariance = Covariance(shared.reshape(len(shared), len(shared)), slopes, blocks)
    outputs, variances = np.empty((2, len(weights)))
    for chunk in FormulaJacobian(program, uncertainty.constants).iterate_chunks(inputs, len(weights)):
        outputs[chunk.rows] = chunk.outputs
        variances[chunk.rows] = covariance.propagate(chunk.derivatives, chunk.levels)
    is_relative = loss in ("relative_mse", "log_mse")
    deviations = outputs if is_relative else _fill_sigmas(sigmas, outputs, program.problem.sigma, noise)
    variances += noise.variance * np.square(deviations) / np.where(weights > 0, weights, noise.default_weight)
    quantile = special.stdtrit(noise.degrees_of_freedom or np.inf, (1 + level) / 2)
    offsets = np.outer(quantile * np.sqrt(variances), [-1, 1])
    outputs = np.where(np.isfinite(outputs) & (loss != "log_mse" or outputs > 0), outputs, np.nan)[:, None]
    return np.asarray(outputs * np.exp(offsets / outputs) if loss == "log_mse" else outputs + offsets)


def _fill_sigmas(
    sigmas: Array, outputs: Array, sigma: str | float | None, noise: NoiseModel
) -> Array | float:
    """Return each row's standard deviation under the statement `sigma`, or 1 if there is none."""
    if sigma is None:
        return 1.0
    if not isinstance(sigma, str):
        return outputs * sigma / 100
    return np.where(np.isnan(sigmas), np.interp(outputs, noise.bin_predictions, noise.bin_sigmas), sigmas)
