"""A model's predictions against the targets, reduced to a size that can be saved with every run.

The field names of the classes are keys of `run.json` and `front.json`.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.ast.problem import Variable
from gramgp.dsl.ast.unit import UNITLESS
from gramgp.dsl.types import Type
from gramgp.metrics.class_metrics import ClassMetrics, compute_class_metrics
from gramgp.metrics.probability_curves import ProbabilityCurves, compute_probability_curves
from gramgp.metrics.row_sampling import select_evaluation_part
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import Predictions, Predictor
from gramgp.support.json_values import encode_float

MAX_SCATTER_POINTS = 400
MAX_CONFUSION_CLASSES = 20
MAX_SAMPLE_LEVELS = 12

type SampleValues = tuple[float | None, ...]  # one for each sampled row; None replaces a non-finite value


@frozen
class ScatterSample:
    """The numeric targets and predictions of a random sample of rows."""

    part: str  # "training" or "test"
    actual: SampleValues
    predicted: SampleValues

    def __attrs_post_init__(self) -> None:
        if len(self.actual) != len(self.predicted):
            raise ValueError(f"there are {len(self.predicted)} predictions for {len(self.actual)} targets")


@frozen
class InputSample:
    """The values of an input on the rows of the scatter samples."""

    name: str
    levels: tuple[str, ...]  # the labels that `values` index; empty for a numeric input
    values: tuple[SampleValues, ...]  # training, then test


@frozen
class ConfusionMatrix:
    """The row counts of a dataset by actual and predicted class, for its most frequent `classes`.

    `counts` may have one more row or column, which pools the other classes and the missing predictions.
    """

    part: str  # "training" or "test"
    classes: tuple[str, ...]
    counts: tuple[tuple[int, ...], ...]  # [actual][predicted]


@frozen
class FitDiagnostics:
    """The data of a report's fit charts: scatter samples for regression, or else matrices and curves."""

    scatters: tuple[ScatterSample, ...] = ()
    confusions: tuple[ConfusionMatrix, ...] = ()
    curves: ProbabilityCurves | None = None


def compute_fit_diagnostics(
    ensemble: Predictor, train: Dataset, test: Dataset | None, predictions: Sequence[Predictions] = ()
) -> tuple[FitDiagnostics, tuple[ClassMetrics, ...]]:
    """Return the chart data of `ensemble` on `train` and `test`, and its metrics if it is a classifier.

    `predictions`, if given, are those of `ensemble` on both datasets, which are then not computed again.
    """
    parts = [(part, dataset) for part, dataset in (("training", train), ("test", test)) if dataset]
    if not ensemble.labels:
        return FitDiagnostics(tuple(_sample_predictions(ensemble, *part) for part in parts)), ()
    matrices, metrics, curves = [], [], None
    predictions = predictions or [ensemble.compute_predictions(rows.inputs, len(rows)) for _, rows in parts]
    for (part, dataset), (predicted, probabilities) in zip(parts, predictions, strict=True):
        matrices.append(_count_confusions(ensemble, part, dataset, predicted))
        metrics.append(compute_class_metrics(part, dataset, predicted, probabilities, train, ensemble.loss))
    if not isinstance(ensemble, Ensemble) or ensemble.has_probabilities:
        curves = compute_probability_curves(ensemble, *select_evaluation_part(train, test))
    return FitDiagnostics(confusions=tuple(matrices), curves=curves), tuple(metrics)


def sample_inputs(
    models: Sequence[Predictor], train: Dataset, test: Dataset | None
) -> tuple[InputSample, ...]:
    """Return the values of each input that one of `models` uses, on the rows of the scatter samples."""
    samples = [_sample_rows(dataset) for dataset in (train, test) if dataset]
    used = {*model.inputs for model in models}
    variables = (item for item in models[0].problem.inputs if item in used and item.type.is_native)
    return tuple(_encode_input(item, [sample.inputs[item.name] for sample in samples]) for item in variables)


def _encode_input(variable: Variable, columns: Sequence[Column]) -> InputSample:
    """Return the sample of the SI `columns`, in the unit of `variable`.

    The levels after the `MAX_SAMPLE_LEVELS` most frequent are pooled.
    """
    name, restore = variable.name, (variable.unit or UNITLESS).convert_from_si
    if columns[0].type not in (Type.BOOL, Type.CATEGORY):
        return InputSample(name, (), tuple(_encode_values(restore(column.values)) for column in columns))
    parts = [_decode_levels(column) for column in columns]
    counts = Counter(label for part in parts for label in part if label is not None)
    levels = sorted(label for label, _ in counts.most_common(MAX_SAMPLE_LEVELS))
    codes = dict.fromkeys(counts, len(levels)) | {label: code for code, label in enumerate(levels)}
    values = tuple(tuple(None if label is None else codes[label] for label in part) for part in parts)
    return InputSample(name, (*levels, *["(other)"] * (len(counts) > len(levels))), values)


def _decode_levels(column: Column) -> list[str | None]:
    """Return the label of each row of a Boolean or categorical `column`, or None if it has none."""
    labels = dict(enumerate(map(format_label, column.labels or (False, True))))
    return list(map(labels.get, column.values.tolist()))


def _sample_rows(dataset: Dataset) -> Dataset:
    """Return at most `MAX_SCATTER_POINTS` rows of `dataset`, drawn with a fixed seed."""
    rows = np.random.default_rng(0).choice(len(dataset), min(len(dataset), MAX_SCATTER_POINTS), replace=False)
    return dataset.take(rows)


def _sample_predictions(ensemble: Predictor, part: str, dataset: Dataset) -> ScatterSample:
    """Return the targets and predictions of the sampled rows of `dataset`."""
    sample = _sample_rows(dataset)
    outputs = ensemble.compute_outputs(sample.inputs, len(sample))
    return ScatterSample(part, _encode_values(sample.target.values), _encode_values(outputs))


def _encode_values(values: Array) -> SampleValues:
    return tuple(map(encode_float, values.tolist()))


def _count_confusions(ensemble: Predictor, part: str, dataset: Dataset, outputs: Array) -> ConfusionMatrix:
    """Return the confusion matrix of the class codes `outputs` against the targets of `dataset`."""
    labels = ensemble.labels
    actual, predicted = (
        np.where((codes >= 0) & (codes < len(labels)), codes, len(labels)).astype(np.intp)
        for codes in (dataset.target.values, outputs)
    )
    frequencies = np.bincount(actual, minlength=len(labels))[: len(labels)]
    frequent_codes = np.sort(np.argsort(-frequencies, kind="stable")[:MAX_CONFUSION_CLASSES])
    other = len(frequent_codes)  # the index of the pooled row and column
    indices = np.full(len(labels) + 1, other)
    indices[frequent_codes] = np.arange(other)
    cells = indices[actual] * (other + 1) + indices[predicted]
    counts = np.bincount(cells, minlength=(other + 1) ** 2).reshape(other + 1, -1)
    counts = counts[: other + int(counts[other].any()), : other + int(counts[:, other].any())]
    classes = tuple(format_label(labels[code]) for code in frequent_codes)
    return ConfusionMatrix(part, classes, tuple(map(tuple, counts.tolist())))
