"""What a model stores of its uncertainty. The field names are keys of `model.json`."""

import math
from collections.abc import Iterable

import numpy as np
from attrs import field, frozen

from gramgp.compiler.arrays import Array
from gramgp.runtime.data.dataset import Dataset

FAR_RATIO, FAR_DEVIATIONS = 1.2, 3


@frozen
class ChiSquare:
    """The weighted sum of the squared residuals, in units of `sigma`."""

    total: float
    degrees_of_freedom: int
    reduced: float | None  # `total` per degree of freedom; None if there is none


def is_far_from_one(reduced: float, degrees: int) -> bool:
    """Return whether χ² per degree of freedom is beyond both `FAR_RATIO` and `FAR_DEVIATIONS` from 1."""
    variance = 2 / (9 * degrees)  # the cube root is nearly normal (Wilson and Hilferty)
    is_significant = abs(math.cbrt(reduced) - 1 + variance) > FAR_DEVIATIONS * math.sqrt(variance)
    return is_significant and not 1 / FAR_RATIO <= reduced <= FAR_RATIO


def compute_chi_square(outputs: Array, dataset: Dataset, constant_count: int) -> ChiSquare | None:
    """Return χ² of `outputs` on `dataset`, or None if the rows have no `sigmas` or it is not finite."""
    if dataset.sigmas is None:
        return None
    with np.errstate(all="ignore"):
        total = float((np.square(outputs - dataset.target.values) * dataset.weights).sum())
    degrees = max(len(dataset) - constant_count, 0)
    return ChiSquare(total, degrees, total / degrees if degrees else None) if math.isfinite(total) else None


@frozen
class FittedConstant:
    """A number or a `param` of a formula that was fitted to the data. Its fields are in SI."""

    name: str
    nodes: tuple[int, ...]  # the indices of its occurrences in the preorder of the formula's nodes
    value: float  # with `per`, a typical magnitude
    is_differentiable: bool = True  # false for a threshold, which has no row in the covariance
    per: str | None = None  # the column of its levels
    standard_errors: tuple[float | None, ...] = ()  # one, or one for each level; None if undetermined
    unit: str | None = None  # of an unnamed constant

    @property
    def scale(self) -> float:
        """The change in the constant that is 1 in the Jacobian and in the covariance."""
        return abs(self.value) or 1.0


def select_variables(constants: Iterable[FittedConstant]) -> list[FittedConstant]:
    """Return the differentiable `constants` in the order of the covariance: those with `per` come last."""
    return sorted(
        (item for item in constants if item.is_differentiable), key=lambda item: item.per is not None
    )


@frozen
class NoiseModel:
    """The variance of a row's residual is `variance` times its `sigma` squared, divided by its `weight`."""

    variance: float  # 1 if the problem has `sigma`
    degrees_of_freedom: int | None  # of the estimate `variance`; None if it is known
    default_weight: float  # the harmonic mean of the training weights
    # For a row without a value in the column `sigma`: its RMS in bins of the training predictions.
    bin_predictions: tuple[float, ...] = ()
    bin_sigmas: tuple[float, ...] = ()


@frozen
class Uncertainty:
    """The constants of a formula, with their covariance and the `noise`, or else a `reason` to have none."""

    constants: tuple[FittedConstant, ...]
    reason: str | None = None
    notes: tuple[str, ...] = ()  # what the reader of the standard errors should know
    is_exact: bool = False  # whether the residuals, and so the standard errors, are only rounding errors
    chi_square: ChiSquare | None = None
    noise: NoiseModel | None = None
    # The arrays of a `Covariance`, in units of each constant's `scale`.
    covariance: list[list[float]] = field(factory=list, hash=False)
    level_slopes: list[list[list[float]]] = field(factory=list, hash=False)
    level_covariances: list[list[list[float]]] = field(factory=list, hash=False)
