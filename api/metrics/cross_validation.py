"""The result of a cross-validation, and the scores of one fold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.metrics.class_metrics import compute_class_metrics
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.fitness import losses
from gramgp.support.json_values import encode_float

type FoldValues = tuple[float | None, ...]  # one for each fold; None if it is undefined or not finite


@frozen(kw_only=True)
class CrossValidation:
    """The scores of each fold's model on the fold's test rows. Field names are keys of `run.json`."""

    loss: str  # the label of the loss, which is the same in every fold
    test_loss: FoldValues
    baseline_loss: FoldValues  # of the best constant of the fold's training rows
    test_rows: tuple[int, ...]
    accuracy: FoldValues = ()  # weighted; empty unless the target has classes or `loss` is `errors`
    baseline_accuracy: FoldValues = ()  # of the most frequent target in the fold's training rows
    auc: FoldValues = ()  # empty unless the target has two classes
    group: str | None = None  # the column whose equal values are in the same fold
    fit_arguments: tuple[str, ...] = ()  # the options of `gramgp fit`, if that generated each fold's grammar

    def __attrs_post_init__(self) -> None:
        lengths = {len(self.test_loss), len(self.baseline_loss), len(self.test_rows)}
        lengths |= {len(values) for values in (self.accuracy, self.baseline_accuracy, self.auc) if values}
        if len(lengths) > 1 or self.fold_count < 2:
            raise ValueError("`cv` needs at least 2 folds, and one value for each in every list")

    @property
    def fold_count(self) -> int:
        """The number of folds."""
        return len(self.test_loss)


class FoldScores(NamedTuple):
    """One fold's element of the fields of `CrossValidation` that have these names."""

    test_loss: float | None
    baseline_loss: float | None
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    auc: float | None = None


def score_fold(model: Predictor, loss: str, train: Dataset, test: Dataset) -> FoldScores:
    """Return the scores on `test` of `model`, and of a constant that is fitted to `train`, under `loss`."""
    outputs = model.compute_outputs(test.inputs, len(test))
    probabilities = None
    if loss in losses.PROBABILISTIC_LOSSES or test.class_count == 2:
        probabilities = model.compute_probabilities(test.inputs, len(test))
    return _score_predictions(outputs, probabilities, loss, train, test)


def score_single_class_fold(loss: str, train: Dataset, test: Dataset) -> FoldScores:
    """Return the scores on `test` of predicting the only class of `train` with probability 1."""
    return _score_predictions(np.zeros(len(test)), np.ones((len(test), 1)), loss, train, test)


def _score_predictions(
    outputs: Array, probabilities: Array | None, loss: str, train: Dataset, test: Dataset
) -> FoldScores:
    test_loss = _encode_score(losses.compute_loss(loss, outputs, test, probabilities))
    if train.class_count:
        metrics = compute_class_metrics("test", test, outputs, None, train, loss)
        baseline_loss, accuracy = metrics.constant_loss, metrics.accuracy
    else:
        baseline_loss = _encode_score(losses.compute_loss(loss, _predict_constant(loss, train, test), test))
        if loss != "errors":
            return FoldScores(test_loss, baseline_loss)
        accuracy = _compute_accuracy(outputs, test)
    auc = None
    if test.class_count == 2 and np.ptp(test.target.values):
        auc = _encode_score(1 - losses.compute_loss("auc", outputs, test, probabilities))
    baseline_accuracy = _compute_accuracy(_predict_constant("errors", train, test), test)
    return FoldScores(test_loss, baseline_loss, accuracy, baseline_accuracy, auc)


def compute_mean_and_deviation(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    """Return the mean and the sample standard deviation of `values`, or None where that is undefined."""
    numbers = np.array(values, float)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = float(numbers.mean()) if len(numbers) else math.nan
        deviation = float(numbers.std(ddof=1)) if len(numbers) > 1 else math.nan
    return _encode_score(mean), _encode_score(deviation)


def _predict_constant(loss: str, train: Dataset, test: Dataset) -> Array:
    """Return, for each row of `test`, the constant that minimizes `loss` on `train`."""
    return np.full(len(test), losses.fit_constant(loss, train))


def _compute_accuracy(outputs: Array, test: Dataset) -> float:
    return float(np.average(outputs == test.target.values, weights=test.weights))


def _encode_score(score: float) -> float | None:
    return encode_float(score + 0.0)  # the sum turns -0.0 into 0.0
