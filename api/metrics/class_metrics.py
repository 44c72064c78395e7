"""A classifier's accuracy, AUC and recall by class, and the loss of the best constant prediction."""

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import format_label
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.losses import compute_auc_loss, compute_loss, compute_row_weights
from gramgp.support.json_values import encode_float


@frozen
class ClassRecall:
    """The number of rows of the class `label`, and the weighted fraction that is predicted correctly."""

    label: str
    rows: int
    recall: float


@frozen
class ClassMetrics:
    """A classifier's metrics on the training set or the test set. Field names are keys of `run.json`."""

    part: str  # "training" or "test"
    constant_class: str  # the class with the lowest training loss as a constant prediction
    constant_loss: float | None  # the loss of that prediction on this set; None if it is not finite
    classes: tuple[ClassRecall, ...]  # the classes that occur in this set
    accuracy: float | None = None  # weighted; this and `constant_accuracy` are None only in an older file
    constant_accuracy: float | None = None
    auc: float | None = None  # only under `log_loss`, with two classes that both occur in this set


def compute_class_metrics(
    part: str, dataset: Dataset, predicted: Array, probabilities: Array | None, train: Dataset, loss: str
) -> ClassMetrics:
    """Return the metrics of the class codes `predicted` and any `probabilities`, for the rows of `dataset`.

    Under a probabilistic `loss`, the constant prediction is the class frequencies of `train`.
    """
    train_codes = train.target.values.astype(np.intp)
    totals = np.bincount(train_codes, compute_row_weights(loss, train), train.class_count)
    constant = int(totals.argmax())
    frequencies = np.broadcast_to(totals / totals.sum(), (len(dataset), len(totals)))
    constant_loss = compute_loss(loss, np.full(len(dataset), float(constant)), dataset, frequencies)

    actual, weights = dataset.target.values.astype(np.intp), compute_row_weights("errors", dataset)
    # A code past the training classes denotes different labels in `actual` and in `predicted`.
    is_correct = (predicted == actual) & (actual < train.class_count)
    row_counts, class_weights = np.bincount(actual), np.bincount(actual, weights)
    correct_weights = np.bincount(actual, weights * is_correct)
    labels = list(map(format_label, dataset.target.labels))
    classes = tuple(
        ClassRecall(labels[code], int(row_counts[code]), float(correct_weights[code] / class_weights[code]))
        for code in np.flatnonzero(row_counts)
    )
    auc, is_positive = None, actual == 1
    has_auc = loss == "log_loss" and train.class_count == 2 and 0 < is_positive.sum() < len(dataset)
    if has_auc and probabilities is not None and np.isfinite(probabilities).all():
        auc = 1 - compute_auc_loss(probabilities[:, 1], weights * is_positive, weights * ~is_positive)
    return ClassMetrics(
        part,
        constant_class=format_label(train.target.labels[constant]),
        constant_loss=encode_float(constant_loss),
        classes=classes,
        accuracy=float(correct_weights.sum() / class_weights.sum()),
        constant_accuracy=float(class_weights[constant : constant + 1].sum() / class_weights.sum()),
        auc=auc,
    )


def tabulate_recalls(metrics: tuple[ClassMetrics, ...], limit: int) -> dict[str, list[ClassRecall | None]]:
    """Return a table with a row for each class label, and a column for each element of `metrics`.

    A cell is None if the class does not occur in that set. Only the `limit` classes with the lowest recall
    are included, where a class is ranked by the last set in which it occurs.
    """
    parts = [{entry.label: entry for entry in part.classes} for part in metrics]
    recalls = {label: entry.recall for part in parts for label, entry in part.items()}
    lowest = set(sorted(recalls, key=recalls.__getitem__)[:limit])
    return {label: [part.get(label) for part in parts] for label in recalls if label in lowest}


def count_classes(metrics: tuple[ClassMetrics, ...]) -> int:
    """Return the number of distinct class labels in all of `metrics`."""
    return len({entry.label for part in metrics for entry in part.classes})
