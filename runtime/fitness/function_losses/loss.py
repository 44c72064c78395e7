"""A loss that a `fn` defines, and its calibration on the training rows."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.loss_functions import LossDefinition
from gramgp.runtime.data.column import Column
from gramgp.runtime.fitness.function_losses import minimization
from gramgp.runtime.fitness.function_losses.evaluation import RowLosses, evaluate_loss
from gramgp.runtime.fitness.function_losses.minimization import RowMinima
from gramgp.support.rounding import round_to_digits

HUBER_CONSTANT = 1.345  # standard deviations; Huber's estimator then has 95% efficiency on Gaussian noise
MEDIAN_TO_DEVIATION = 1.4826  # a Gaussian's standard deviation over its median absolute value
MEAN_ABSOLUTE_ERROR = 0.8  # of a standard Gaussian
MAX_LINEAR_POWER, MAX_QUADRATIC_POWER = 1.5, 2.3  # of the error, by which a loss grows
# Errors at which the shape of a loss is examined, as multiples of the residuals' scale or the target's.
FLATNESS_ERROR, KINK_ERROR, TAIL_ERROR = 1e-6, 1e-3, 8
# By precision, as a share of the target's spread. Smaller errors would be lost beside the outliers' loss.
MIN_ERROR_SCALES = {64: 1e-7, 32: 1e-4}

type OutputFunction = Callable[[Mapping[str, Column], int], Array]  # of inputs and their row count


@frozen(eq=False)
class Calibration:
    """The shape of a loss on a training target, and the residuals of a reference model.

    A mean loss `x` above the minimum corresponds to Gaussian errors whose variance is about
    `variance_per_loss * x + (tail_error_per_loss * x) ** 2`.
    """

    minima: RowMinima
    probes: Array  # the targets on which the shape is examined
    spread: float  # of the rows' optima
    error_scale: float  # the robust standard deviation of the reference's residuals
    adapts_threshold: bool  # whether Huber's threshold follows `error_scale`
    reference: OutputFunction | None = None  # None stands for the best constant
    is_strict: bool = False  # whether the loss rises on both sides of its minimum
    is_robust: bool = False  # whether it grows at most linearly, so that outliers add a constant to it
    is_subquadratic: bool = False  # whether the secant's weight suffices in `reweight_rows`
    error_per_loss: float = 0.0  # as in `LossCode`
    efficiency: float = 1.0  # the share of the rows' evidence that remains if the kink is asymmetric
    variance_per_loss: float = 1.0
    tail_error_per_loss: float = 0.0
    min_prediction: float = -np.inf  # 0 if the loss is undefined for a negative prediction

    def get_min_error_scale(self, precision: int) -> float:
        """Return the lowest `error_scale` that floats of `precision` bits can resolve."""
        return MIN_ERROR_SCALES[precision] * self.spread


class FunctionLoss(str):
    """The name of a loss that a `fn` defines. It can be used wherever the name of another loss can.

    A run needs `calibration`, and a saved model has none.
    """

    definition: LossDefinition
    calibration: Calibration | None

    def __new__(cls, definition: LossDefinition, calibration: Calibration | None = None) -> Self:
        loss = super().__new__(cls, definition.name)
        loss.definition, loss.calibration = definition, calibration
        return loss

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionLoss, (self.definition, self.calibration)

    def find_minima(self, target: Array) -> tuple[Array, Array]:
        """Return the prediction that minimizes the loss of each value of `target`, and the loss there."""
        minima = self.calibration.minima if self.calibration else None
        if minima is None or not (minima.is_zero_at_target or np.isin(target, minima.targets).all()):
            minima = minimization.find_row_minima(self.definition, target)
        if minima.is_zero_at_target:
            return target.astype(np.float64), np.zeros(len(target))
        indices = minima.targets.searchsorted(target)
        return minima.optima[indices], minima.values[indices]

    def evaluate_excess(self, target: Array, outputs: Array | float, min_error: float = 0.0) -> RowLosses:
        """Return each row's loss above its minimum. The last axis of `outputs` is the row."""
        return evaluate_loss(self.definition, target, outputs, *self.find_minima(target), min_error)

    def fit_constant(self, target: Array, weights: Array) -> float:
        """Return the constant that minimizes the mean loss, given `weights` that sum to 1."""
        optima, _ = self.find_minima(target)
        return minimization.fit_constant_prediction(self.definition, target, optima, weights)

    def replace_reference(self, error_scale: float, reference: OutputFunction | None) -> FunctionLoss:
        """Return the loss calibrated to `reference`, whose residuals have the robust scale `error_scale`."""
        assert self.calibration is not None
        calibration = evolve(self.calibration, error_scale=error_scale, reference=reference)
        definition = self.definition
        if calibration.adapts_threshold:
            definition = evolve(definition, parameter=round_to_digits(HUBER_CONSTANT * error_scale, 2))
        return FunctionLoss(definition, _examine_shape(FunctionLoss(definition, calibration), calibration))


def calibrate_loss(definition: LossDefinition, target: Array, is_compiled: bool) -> FunctionLoss:
    """Return the loss of a run on the training `target`. Without a parameter, Huber's threshold adapts.

    Unless programs are compiled, the search sums the rows' losses in Python, so it does not rescale them.
    Raises GramgpError as `find_row_minima` does.
    """
    minima, probes = minimization.find_row_minima(definition, target), minimization.select_probes(target)
    optima = probes if minima.is_zero_at_target else minima.optima[minima.targets.searchsorted(probes)]
    spread = MEDIAN_TO_DEVIATION * minimization.compute_spread(optima)
    adapts_threshold = definition.parameter_setting is not None and definition.parameter is None
    unexamined = Calibration(minima, probes, spread, spread, adapts_threshold)
    loss = FunctionLoss(definition, unexamined).replace_reference(spread, None)
    assert loss.calibration is not None
    unscaled = evolve(unexamined, is_strict=loss.calibration.is_strict)
    return loss if is_compiled else FunctionLoss(definition, unscaled)


@np.errstate(all="ignore")
def _examine_shape(loss: FunctionLoss, calibration: Calibration) -> Calibration:
    """Return `calibration` with the fields that follow from the loss at several errors on its probes."""
    probes, scale, spread = calibration.probes, calibration.error_scale, calibration.spread
    optima, _ = loss.find_minima(probes)

    def evaluate_errors(error: float) -> RowLosses:
        return loss.evaluate_excess(probes, optima + np.array([[-error], [error]]))

    def compute_mean_loss(error: float) -> np.float64:
        values = evaluate_errors(error).values
        return np.float64(values[np.isfinite(values)].sum() / np.isfinite(values).sum())

    def compute_power(error: float) -> np.float64:
        """Return the power of the error that the loss grows by, on the probes where both sides are finite."""
        values, slopes, _ = evaluate_errors(error)
        is_finite = np.isfinite(values).all(axis=0)
        return np.float64(error * np.abs(slopes[:, is_finite]).sum() / values[:, is_finite].sum())

    nearest = evaluate_errors(max(FLATNESS_ERROR * scale, 1e-14 * np.abs(optima).max()))
    is_strict = bool(nearest.slopes[np.isfinite(nearest.values)].all())
    is_centered, small_error, tail_error = (
        np.array_equal(optima, probes),
        KINK_ERROR * scale,
        TAIL_ERROR * max(spread, scale),
    )
    is_robust = (
        is_centered
        and compute_power(tail_error) < MAX_LINEAR_POWER
        and np.isfinite(evaluate_errors(tail_error).values).all()
    )
    is_quadratic = all(
        compute_power(error) < MAX_QUADRATIC_POWER for error in (small_error, spread, tail_error)
    )
    is_negative_undefined = not np.isfinite(loss.evaluate_excess(probes, -spread).values).any()
    fields: dict[str, Any] = {"error_per_loss": 0.0, "efficiency": 1.0, "tail_error_per_loss": 0.0}
    if has_kink := is_strict and compute_power(small_error) < MAX_LINEAR_POWER:
        below, above = np.nanmean(np.abs(evaluate_errors(small_error).slopes), axis=1)
        fields["error_per_loss"] = float(small_error / compute_mean_loss(small_error))
        fields["efficiency"] = float(np.nan_to_num(4 * below * above / (below + above) ** 2, nan=1))
    if is_robust:
        slope = max(compute_mean_loss(error) / error for error in (spread, tail_error))
        fields["tail_error_per_loss"] = float(1 / (MEAN_ABSOLUTE_ERROR * slope))
        variance_per_loss = (
            small_error**2 / compute_mean_loss(small_error) if is_strict and not has_kink else 0
        )
    else:
        variance_per_loss = np.float64(spread) ** 2 / compute_mean_loss(spread)
    is_valid = variance_per_loss < np.inf and (is_robust or variance_per_loss > 0)
    return evolve(
        calibration,
        is_strict=is_strict,
        is_robust=bool(is_robust),
        is_subquadratic=loss.definition.is_builtin or (is_centered and is_strict and is_quadratic),
        variance_per_loss=float(variance_per_loss) if is_valid else 1.0,
        min_prediction=0.0 if is_negative_undefined else -np.inf,
        **fields,
    )
