"""The increasing map from the mean of a `fn` loss to the value that the search minimizes.

The search and the selection of a model compare losses by their ratios, as suits `mse`. So the map subtracts
the minimum of the loss and the part that outliers add, and converts the rest to a variance.
"""

from functools import cached_property
from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.function_losses.evaluation import RowLosses
from gramgp.runtime.fitness.function_losses.loss import FunctionLoss

OUTLIER_DEVIATIONS = 3  # the loss of a residual beyond this many robust standard deviations is subtracted


class LossScale:
    """The scale of a calibrated `loss` on the rows of `dataset`.

    A reported loss is the weighted mean of the `fn`. An excess is that minus `minimum`, and is what kernels
    compute. `optima`, `minima` and `weights` are by row, and the weights sum to 1. `outlier_bias` is the
    squared shift of a fit that outliers on one side cause, as a share of the residuals' variance.
    """

    def __init__(self, loss: FunctionLoss, dataset: Dataset) -> None:
        assert loss.calibration is not None
        self.loss, self.calibration, self.dataset = loss, loss.calibration, dataset
        self.weights: Array = dataset.row_weights / dataset.row_weights.sum()
        self.optima, self.minima = loss.find_minima(dataset.target.values)
        self.minimum = float(self.weights @ self.minima)
        self.outlier_losses, self.outlier_loss, self.inlier_loss = np.zeros(len(dataset)), 0.0, 0.0
        self._winsorized_losses, self.outlier_bias = np.zeros(len(dataset)), 0.0
        if self.calibration.is_robust:
            self._measure_outliers()

    def _measure_outliers(self) -> None:
        """Divide the reference's excess into that of its winsorized residuals, and the rest."""
        reference, limit = self.calibration.reference, OUTLIER_DEVIATIONS * self.calibration.error_scale
        outputs = reference(self.dataset.inputs, len(self.dataset)) if reference else self.constant
        outputs = np.where(np.isfinite(outputs), outputs, self.optima)
        clipped = np.clip(outputs, self.optima - limit, self.optima + limit)
        rows = self.evaluate_excess(np.array([outputs, clipped]))
        (total, inner), (slopes, _) = np.nan_to_num(rows[:2], posinf=0, neginf=0)
        self.inlier_loss = float(self.weights @ inner)
        if self.inlier_loss > 0:
            self.outlier_losses, self._winsorized_losses = np.maximum(total - inner, 0), inner
            self.outlier_loss = float(self.weights @ self.outlier_losses)
        if slopes.any() and not self.calibration.error_per_loss:
            slopes /= np.abs(slopes).max()
            pulls = (self.weights * slopes)[self.outlier_losses > 0]
            self.outlier_bias = float((pulls.sum() ** 2 - pulls @ pulls).clip(0) / (self.weights @ slopes**2))

    def evaluate_excess(self, outputs: Array | float, min_error: float = 0.0) -> RowLosses:
        """Return the excess of `outputs` on each row. `min_error` is that of `reweight_rows`."""
        return self.loss.evaluate_excess(self.dataset.target.values, outputs, min_error)

    @cached_property
    def constant(self) -> float:
        """The best constant prediction."""
        return self.loss.fit_constant(self.dataset.target.values, self.weights)

    @cached_property
    def constant_excess(self) -> float:
        """The mean excess of `constant`."""
        excess = self.weights @ self.evaluate_excess(self.constant).values
        return float(excess) if abs(excess) < np.inf else np.inf

    @np.errstate(all="ignore")
    def convert_excess(self, excess: Array | float) -> Any:
        """Return the search's value of each mean `excess`, which is 0 for 0.

        Below half of the reference's `inlier_loss`, a hyperbola replaces the subtraction of `outlier_loss`.
        """
        inner = np.maximum(excess, 0)
        if self.outlier_loss:
            margin, outer = self.inlier_loss / 2, self.outlier_loss
            hyperbola = inner / (1 + outer / margin * (1 + (outer + margin - inner) / margin))
            inner = np.where(inner < outer + margin, hyperbola, inner - outer)
        shape = self.calibration
        variance = shape.variance_per_loss * inner + (shape.tail_error_per_loss * inner) ** 2
        return np.where(inner < np.inf, variance, inner)

    def compute_inlier_losses(self, excesses: Array) -> Array:
        """Return the weighted `excesses` of the rows without `outlier_losses`, and at least 0.

        Unless the loss has a kink, as a quantile's has, an outlier's term changes only if it rises
        substantially. A program thus gains nothing by moving towards outliers.
        """
        terms = np.maximum(excesses - self.outlier_losses, 0)
        if not self.calibration.error_per_loss:
            limits = self._winsorized_losses
            terms = np.where(self.outlier_losses > 0, np.maximum(terms - limits, limits), terms)
        return np.asarray(self.weights * terms)

    def convert_reported(self, loss: float) -> float:
        """Return the search's value of a reported `loss`, or -1 if that is clearly below `minimum`."""
        excess = loss - self.minimum
        return (
            -1.0
            if excess < 0 and excess < -1e-9 * (abs(self.minimum) + self.constant_excess)
            else float(self.convert_excess(excess))
        )

    @np.errstate(all="ignore")
    def restore_excess(self, losses: Array | float) -> Any:
        """Return the mean excess for each of the search's `losses`: the inverse of `convert_excess`."""
        half, slope = self.calibration.variance_per_loss / 2, self.calibration.tail_error_per_loss
        inner = np.divide(losses, half + np.hypot(half, slope * np.sqrt(losses)))
        inner = np.where(np.isnan(inner), losses, inner)
        if not self.outlier_loss:
            return inner
        margin, outer = self.inlier_loss / 2, self.outlier_loss
        hyperbola = (outer + margin) / (1 + (margin / inner - 1) * (margin / (outer + margin)))
        return np.where(inner < margin, hyperbola, inner + outer)

    def linearize_loss(self, outputs: Array) -> RowLosses:
        """Return `evaluate_excess` for one program, with a kink rounded within the mean error."""
        rows = self.evaluate_excess(outputs)
        if not self.calibration.error_per_loss:
            return rows
        inner = self.compute_inlier_losses(rows.values).sum()
        return self.evaluate_excess(outputs, self.calibration.error_per_loss * inner)

    def compute_slope(self, excess: float) -> float:
        """Return the derivative of `convert_excess` at `excess`."""
        step = 1e-3 * max(excess - self.outlier_loss, self.inlier_loss / 2) or 1e-150
        return float(self.convert_excess(excess + step) - self.convert_excess(excess)) / step

    def compute_initial_weights(self) -> Array:
        """Return the row weights of the INITIAL problem, which are lower for rows far from `constant`."""
        curvatures = self.evaluate_excess(self.constant).curvatures
        median = np.median(curvatures)
        return self.weights * np.clip(curvatures / median, 1e-12, 1) if median > 0 else self.weights
