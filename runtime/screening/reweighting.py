"""The weighted least-squares problem on which a parent is screened under a loss that a `fn` defines."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.unit import Unit
from gramgp.runtime.fitness.function_losses.loss import MEDIAN_TO_DEVIATION, FunctionLoss
from gramgp.runtime.fitness.function_losses.scale import OUTLIER_DEVIATIONS


class Reweighter:
    """Linearizes `loss` on rows with this `target`, whose weights are the squares of `root_weights`.

    The editor's values are `factors` times those in SI, and the target is in `unit`.
    """

    def __init__(
        self, loss: FunctionLoss, target: Array, root_weights: Array, unit: Unit, factors: Array | float
    ) -> None:
        assert loss.calibration is not None
        self._loss, self._calibration, self._target = loss, loss.calibration, target
        self._root_weights, self._unit, self._factors = root_weights, unit, factors
        self._optima, _ = loss.find_minima(target)

    @np.errstate(all="ignore")
    def linearize_loss(self, outputs: Array) -> tuple[Array, Array]:
        """Return the targets and the factors of the residuals for parents with [parent, row] `outputs`.

        Under a robust loss, no weighted residual exceeds that of an error of `OUTLIER_DEVIATIONS`, and no
        weight exceeds that of the median error.
        """
        outputs = self._unit.convert_from_si(self._unit.convert_to_si(outputs) / self._factors)
        errors, target = self._optima - outputs, np.broadcast_to(self._optima, outputs.shape)
        distances = np.abs(errors)
        if self._calibration.is_robust:
            median = np.sort(distances)[:, None, len(self._target) // 2]
            probes = self._optima - np.copysign(np.maximum(distances, median), errors)
            curvatures = self._loss.evaluate_excess(self._target, probes).curvatures
            curvatures *= np.minimum(OUTLIER_DEVIATIONS * MEDIAN_TO_DEVIATION * median / distances, 1)
        else:
            rows = self._loss.evaluate_excess(self._target, outputs)
            curvatures, is_short = rows.curvatures, np.abs(rows.residuals) < 0.99 * distances
            target = np.where(is_short & (curvatures > 0), outputs + rows.residuals, target)
        curvatures = np.where(np.isfinite(curvatures), curvatures, 0)
        curvatures[~curvatures.any(axis=1)] = 1
        target = self._unit.convert_to_si(target) * self._factors
        weights = self._root_weights * np.sqrt(curvatures) / self._factors
        magnitudes = np.abs(weights * target).max(axis=1, keepdims=True)
        return target, weights / np.where(magnitudes > 0, magnitudes, 1)
