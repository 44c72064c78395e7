"""The reported losses, which NumPy computes from float64 predictions. The search uses the loss kernels."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.config.settings import CLASSIFICATION_LOSSES
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.function_losses.evaluation import evaluate_loss
from gramgp.runtime.fitness.function_losses.loss import FunctionLoss
from gramgp.runtime.fitness.function_losses.minimization import select_probes
from gramgp.support.rounding import round_to_digits

PROBABILISTIC_LOSSES = ("log_loss", "auc")
SQUARED_LOSSES = ("mse", "relative_mse", "log_mse")
NEGLIGIBLE_ERROR = 1e-9  # relative; reducing an error below it does not justify more nodes or digits
ROUNDING_ERROR = 1e-13  # relative; a long series reaches NEGLIGIBLE_ERROR on a smooth target, but seldom this


def compute_row_weights(loss: str, dataset: Dataset) -> Array:
    """Return the factor of each row's error in `loss`. The factors sum to 1 unless `loss` is `errors`."""
    weights = dataset.row_weights
    if loss == "balanced_errors":
        classes = dataset.target.values.astype(np.intp)
        weights = weights / np.bincount(classes, weights)[classes]
    return weights if loss == "errors" else weights / weights.sum()


def compute_residual_weights(loss: str, dataset: Dataset) -> Array:
    """Return the factor of each row's squared or absolute residual in `loss`, as the loss kernels use it."""
    weights = compute_row_weights(loss, dataset)
    return weights / np.square(dataset.target.values, dtype=float) if loss == "relative_mse" else weights


def compute_pointwise_errors(loss: str, outputs: Array, target: Array) -> Array:
    """Return each row's unweighted error under `loss`, which is not finite where the output is not.

    The error of a `fn` is its value above the row's minimum.
    """
    if isinstance(loss, FunctionLoss):
        return np.maximum(loss.evaluate_excess(target, outputs).values, 0)
    with np.errstate(all="ignore"):
        error: Array = np.log(outputs) - np.log(target) if loss == "log_mse" else outputs - target
        if loss == "relative_mse":
            error = error / target
        if loss in SQUARED_LOSSES:
            return error * error
        return np.abs(error) if loss == "mae" else (error != 0) + (error - error)


def compute_loss(loss: str, outputs: Array, dataset: Dataset, probabilities: Array | None = None) -> float:
    """Return `loss` for `outputs` on `dataset`, or infinity if any output is not finite.

    A class is its index among the target's labels. `log_loss` and `auc` need `probabilities` [row, class].
    """
    weights, target = compute_row_weights(loss, dataset), dataset.target.values
    if not np.isfinite(outputs).all():
        return np.inf
    if isinstance(loss, FunctionLoss):
        with np.errstate(all="ignore"):
            total = float((weights * evaluate_loss(loss.definition, target, outputs).values).sum())
        return total if abs(total) < np.inf else np.inf
    if loss not in PROBABILISTIC_LOSSES:
        with np.errstate(over="ignore"):
            total = float((weights * compute_pointwise_errors(loss, outputs, target)).sum())
        return total if total < np.inf else np.inf
    assert probabilities is not None
    is_class = target[:, None] == np.arange(probabilities.shape[1])
    if loss == "log_loss":
        return float(-(weights * np.log(np.maximum((probabilities * is_class).sum(axis=1), 1e-15))).sum())
    class_losses = [
        compute_auc_loss(scores, weights * is_positive, weights * ~is_positive)
        for scores, is_positive in zip(probabilities.T, is_class.T, strict=True)
        if is_positive.any() and not is_positive.all()
    ]
    return float(np.mean(class_losses)) if class_losses else 0.0


def compute_baseline_loss(loss: str, dataset: Dataset) -> float | None:
    """Return the denominator of R² (for `mse`) or of the error rate (for `errors`); otherwise None."""
    weights, target = compute_row_weights(loss, dataset), dataset.target.values
    if loss == "mse":
        return compute_loss(loss, np.full(len(dataset), np.average(target, weights=weights)), dataset)
    return float(weights.sum()) if loss == "errors" else None


def fit_constant(loss: str, dataset: Dataset) -> float:
    """Return the constant that minimizes `loss`, such as a weighted mean, median, geometric mean or mode."""
    weights, target = compute_residual_weights(loss, dataset), dataset.target.values
    weights = weights / weights.sum()
    if isinstance(loss, FunctionLoss):
        return loss.fit_constant(target, weights)
    if loss == "errors":
        values, indices = np.unique(target, return_inverse=True)
        return float(values[np.bincount(indices, weights).argmax()])
    if loss == "mae":
        return float(np.quantile(target, 0.5, weights=weights, method="inverted_cdf"))
    return float(np.exp((weights * np.log(target)).sum()) if loss == "log_mse" else (weights * target).sum())


def compute_constant_loss(loss: str, dataset: Dataset) -> float:
    """Return a regression `loss` of the best constant."""
    return compute_loss(loss, np.full(len(dataset), fit_constant(loss, dataset)), dataset)


def compute_auc_loss(scores: Array, positives: Array, negatives: Array) -> float:
    """Return the probability that a negative row outranks a positive one, with ties counting half.

    `positives` and `negatives` are the rows' weights, which are 0 for the rows of the other kind.
    """
    _, ranks = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(ranks, positives), np.bincount(ranks, negatives)
    misranked_weight = (negatives * (positives.cumsum() - positives / 2)).sum()
    return float(misranked_weight / (positives.sum() * negatives.sum()))


def compute_exact_fit_loss(
    loss: str, dataset: Dataset, precision: int, relative_error: float = NEGLIGIBLE_ERROR
) -> float:
    """Return the loss, rounded to one digit, below which a fit counts as exact.

    It is the loss of errors of `relative_error` times the target's standard deviation, plus the rounding of
    floats of `precision` bits. Under `relative_mse` and `log_mse` the errors are relative to each target.
    For a `fn` it is the excess over the minimum, and includes the rounding errors of the `fn` itself.
    """
    if loss in CLASSIFICATION_LOSSES:
        return 0.0
    if isinstance(loss, FunctionLoss):
        return _compute_exact_fit_excess(loss, dataset, precision, relative_error)
    scale = np.abs(dataset.target.values).max() or 1.0  # the squares of the values themselves may overflow
    target = dataset.target.values / scale
    mean, spread = target.mean(), target.std()
    if dataset.sigmas is not None:  # the weights may span many decades, like the targets
        mean = np.average(target, weights=dataset.weights)
        spread = np.sqrt(np.average(np.square(target - mean), weights=dataset.weights))
    error, mean_share = (relative_error, 1e-15) if precision == 64 else (1e-6, 1e-7)
    with np.errstate(over="ignore"):
        if loss in ("mse", "mae"):
            error = scale * (error * spread + mean_share * abs(mean))
        exact_fit_loss = round_to_digits(error if loss == "mae" else error * error, 1)
    return exact_fit_loss if exact_fit_loss < np.inf else 0.0


def _compute_exact_fit_excess(
    loss: FunctionLoss, dataset: Dataset, precision: int, relative_error: float
) -> float:
    """Return the mean magnitude of the excess at errors of both signs that are exact under `mae`."""
    target = select_probes(dataset.target.values)
    optima, _ = loss.find_minima(target)
    rows = Dataset({}, Column(Type.REAL, optima))
    error = compute_exact_fit_loss("mae", rows, precision, relative_error) + np.spacing(np.abs(optima))
    excess = np.abs(loss.evaluate_excess(target, optima + np.outer([-2, -1, 1, 2], error)).values)
    return round_to_digits(excess[excess < np.inf].sum() / excess.size, 1)
