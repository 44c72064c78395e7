"""The ROC and calibration curves of a classifier. The field names of the classes are keys of `run.json`."""

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import format_label
from gramgp.metrics.row_sampling import sample_weighted_rows
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.fitness.losses import compute_auc_loss, compute_row_weights
from gramgp.support.rounding import round_to_digits

MAX_CURVE_ROWS = 10_000
MAX_CURVE_CLASSES = 6
ROC_STEP_COUNT = 50
MIN_CALIBRATION_BINS, MAX_CALIBRATION_BINS = 3, 10
ROWS_PER_BIN = 15  # of the positive rows or the negative ones, whichever are fewer

type CurvePoints = tuple[tuple[float, float], ...]


@frozen
class ClassCurves:
    """The curves of the class `label` against all other classes."""

    label: str
    auc: float
    roc: CurvePoints  # (false positive rate, true positive rate), from (0, 0) to (1, 1)
    calibration: CurvePoints  # (mean probability, observed frequency) of each bin of rows


@frozen
class ProbabilityCurves:
    """The curves of the second of two classes or, of more, those of the classes with the most weight."""

    part: str  # "training" or "test"
    rows: int  # the number of rows of `part` that the curves are computed from
    classes: tuple[ClassCurves, ...]


def compute_probability_curves(model: Predictor, part: str, dataset: Dataset) -> ProbabilityCurves | None:
    """Return the curves of `model` on a sample of `dataset`, omitting the rows that have no prediction.

    Returns None if the remaining rows have fewer than two classes.
    """
    sample = sample_weighted_rows(dataset, MAX_CURVE_ROWS)
    probabilities = model.compute_probabilities(sample.inputs, len(sample))
    is_predicted = np.isfinite(probabilities).all(axis=1)
    actual, class_count = sample.target.values[is_predicted].astype(np.intp), len(model.labels)
    weights = compute_row_weights("log_loss", sample)[is_predicted]
    totals = np.bincount(actual, weights, class_count)
    codes = [1] if class_count == 2 else np.argsort(-totals[:class_count], kind="stable")[:MAX_CURVE_CLASSES]
    classes = tuple(
        compute_class_curves(
            format_label(model.labels[code]), probabilities[is_predicted, code], actual == code, weights
        )
        for code in sorted(codes)
        if totals[code] and np.count_nonzero(totals) > 1
    )
    return ProbabilityCurves(part, len(actual), classes) if classes else None


def compute_class_curves(label: str, probabilities: Array, is_positive: Array, weights: Array) -> ClassCurves:
    """Return the curves of the rows' `probabilities` of `label`. `is_positive` must have both values."""
    levels, ranks = np.unique(probabilities, return_inverse=True)
    positives, negatives = (np.bincount(ranks, weights * mask) for mask in (is_positive, ~is_positive))
    minority_count = min(int(is_positive.sum()), int((~is_positive).sum()))
    bin_count = min(max(minority_count // ROWS_PER_BIN, MIN_CALIBRATION_BINS), MAX_CALIBRATION_BINS)
    return ClassCurves(
        label,
        1 - compute_auc_loss(levels, positives, negatives),
        _compute_roc(positives, negatives),
        _compute_calibration(levels, positives, positives + negatives, bin_count),
    )


def _compute_roc(positives: Array, negatives: Array) -> CurvePoints:
    """Return the ROC curve, given the weight of each kind of row at each probability in increasing order.

    Of a long curve it keeps the ends of the segments that cross `ROC_STEP_COUNT` evenly spaced points.
    """
    x, y = (np.append(0, weights[::-1].cumsum()) / weights.sum() for weights in (negatives, positives))
    crossings = np.flatnonzero(np.diff(np.floor((x + y) * ROC_STEP_COUNT / 2)))
    indices = np.unique([0, *crossings, *crossings + 1, len(x) - 1])
    return _round_points(x[indices], y[indices])


def _compute_calibration(levels: Array, positives: Array, totals: Array, bin_count: int) -> CurvePoints:
    """Return the calibration curve, given the weight of the positive rows and of all at each of `levels`.

    The bins have equal sums of their share of the weight and their share of the expected positives. With
    equal weight alone, all but one bin of a rare class would be near probability 0.
    """
    expected = levels * totals
    shares = totals / totals.sum() + expected / (expected.sum() or 1)
    bins = ((shares.cumsum() - shares / 2) / shares.sum() * bin_count).astype(np.intp).clip(max=bin_count - 1)
    sums = np.array([np.bincount(bins, values) for values in (expected, positives, totals)])
    sums = sums[:, sums[2] > 0]
    return _round_points(sums[0] / sums[2], sums[1] / sums[2])


def _round_points(x: Array, y: Array) -> CurvePoints:
    """Return the points with 4 significant digits, which keeps the saved files small."""
    return tuple((round_to_digits(a, 4), round_to_digits(b, 4)) for a, b in zip(x, y, strict=True))
