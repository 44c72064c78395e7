"""Decides whether the errors of a target are absolute or relative, for `loss = auto`."""

from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import build_population
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.precision_checks import inspect_relative_target
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.losses import compute_row_weights
from gramgp.runtime.postprocessing.constant_rounding import measure_tree
from gramgp.runtime.postprocessing.model_selection import FrontEntry, select_model
from gramgp.runtime.postprocessing.pruning import build_rescored_archive

MIN_QUANTILE_RATIO = 2  # of the 95% to the 5% quantile of |y|; below it the two losses fit alike
# If no |y| / max |y| is in this range and only a small share is below it, those are rounding errors of 0.
ROUNDED_ZERO_RANGE, MAX_ROUNDED_ZERO_SHARE = (1e-14, 1e-7), 0.2
MAX_RELATIVE_LOSS = 0.1**2  # tables with larger errors are usually judged by `mse`
PROBE_COUNT, PROBE_MARGIN = 3, 2  # see `has_small_relative_errors`
# Above this relative loss, the formula may be a mere approximation, and must not raise `mse` by the ratio.
MAX_LAW_LOSS, MAX_MSE_RATIO = 0.03**2, 2
MAX_DOMINANT_SHARE = 0.005  # if fewer rows than this hold the target's variance, `mse` ignores all others
OVERWHELMING_NATS = 1  # a gain for each row at which a rise in `mse` no longer matters
DECISIVE_NATS = 5  # the gain in log-likelihood that relative error needs
MAX_EVIDENCE_ROWS = 250  # so that a negligible gain per row is not decisive on a large table


class FormulaFit(NamedTuple):
    """A formula's training loss without any penalty, and the number of constants that were fitted to it."""

    loss: float
    constant_count: int
    residuals: Array | float = 0.0


def is_relative_error_plausible(train: Dataset, precision: int) -> bool:
    """Return whether `relative_mse` is defined on `train`, and weights its rows unlike `mse`."""
    if inspect_relative_target(train, precision):
        return False
    magnitudes = np.abs(train.target.values, dtype=float)
    below_share, within_or_below_share = (
        np.mean(magnitudes < bound * magnitudes.max()) for bound in ROUNDED_ZERO_RANGE
    )
    has_rounded_zeros = 0 < below_share == within_or_below_share <= MAX_ROUNDED_ZERO_SHARE
    low, high = np.quantile(magnitudes, [0.05, 0.95])
    return bool(high > MIN_QUANTILE_RATIO * low and not has_rounded_zeros)


def measure_fit(front: list[FrontEntry], evaluator: FitnessEvaluator) -> FormulaFit:
    """Return the fit of the formula that `evaluator` recommends from `front`, which is not empty."""
    tree, _ = select_model(front, evaluator, evaluator.settings.recommend)
    residuals = (
        evaluator.compute_outputs(build_population([tree]), evaluator.dataset)[0]
        - evaluator.dataset.target.values
    )
    return FormulaFit(measure_tree(tree, evaluator), evaluator.count_fitted_values(tree), residuals)


def has_small_relative_errors(front: list[FrontEntry], evaluator: FitnessEvaluator, best_loss: float) -> bool:
    """Return False if fitting a whole front under the `relative_mse` of `evaluator` would be in vain.

    That is assumed if the search's `best_loss` under it is finite, and neither that nor the refitted loss of
    the `PROBE_COUNT` largest programs of `front` is within `PROBE_MARGIN` times `MAX_RELATIVE_LOSS`.
    """
    limit, probes = PROBE_MARGIN * MAX_RELATIVE_LOSS, [tree for tree, _ in front[-PROBE_COUNT:]]
    if not limit < best_loss < np.inf or _has_dominant_rows(evaluator.dataset):
        return True
    return build_rescored_archive(probes, evaluator).best_loss <= limit


def prefers_relative_error(absolute: FormulaFit, relative: FormulaFit, dataset: Dataset) -> bool:
    """Return whether the `relative` fit to `dataset` has a decisively higher likelihood, and small errors.

    Both likelihoods are Gaussian densities of the target, so the relative one has the Jacobian 1 / |y|. The
    errors may be large if a few rows dominate `mse`.
    """
    weights, row_count = compute_row_weights("mse", dataset), len(dataset)
    absolute_variance, relative_variance = (
        loss * (row_count + count) / max(row_count - count, 1)  # Akaike's final prediction error
        for loss, count, _ in (absolute, relative)
    )
    log_jacobian = -(weights * np.log(np.abs(dataset.target.values, dtype=float))).sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = (np.log(absolute_variance) - np.log(relative_variance)) / 2 + log_jacobian
    evidence = min(1 / np.square(weights).sum(), MAX_EVIDENCE_ROWS)  # Kish's effective size
    keeps_mse = (weights * np.square(relative.residuals)).sum() <= MAX_MSE_RATIO * absolute_variance
    is_accurate = relative_variance <= (
        MAX_RELATIVE_LOSS if keeps_mse or gain > OVERWHELMING_NATS else MAX_LAW_LOSS
    )
    return bool((is_accurate or _has_dominant_rows(dataset)) and evidence * gain > DECISIVE_NATS)


def _has_dominant_rows(dataset: Dataset) -> bool:
    """Return whether the effective number of rows in the target's sum of squares is a negligible share."""
    squares = np.square(dataset.target.values / np.abs(dataset.target.values).max())
    return bool(squares.sum() ** 2 < MAX_DOMINANT_SHARE * len(dataset) * (squares @ squares))
