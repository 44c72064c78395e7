"""The targets and row weights to which a scorecard is fitted."""

from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.runtime.data.dataset import Dataset


class Outcomes(NamedTuple):
    """What a model is fitted to: for each row, a probability of the second class and a weight."""

    targets: Array
    weights: Array

    def take(self, rows: Array) -> Outcomes:
        """Return the outcomes of the selected `rows`."""
        return Outcomes(self.targets[rows], self.weights[rows])


def count_rarer_class(classes: Array) -> int:
    """Return the number of rows of the rarer class, given each row's 0 or 1."""
    return int(np.bincount(classes.astype(np.intp), minlength=2).min())


def create_outcomes(dataset: Dataset) -> Outcomes:
    """Return the classes of `dataset`, with its weights scaled to count as the rows' information.

    The variance of a log-odds, which is the sum of the classes' inverse weights, then equals that from their
    effective sample sizes.
    """
    classes = dataset.target.values.astype(np.float64)
    if dataset.weights is None:
        return Outcomes(classes, np.ones(len(classes)))
    weights = dataset.weights / dataset.weights.max()
    parts = [part for code in (0, 1) if (part := weights[classes == code]).any()]
    variance = sum(np.square(part / part.sum()).sum() for part in parts)
    return Outcomes(classes, weights * (sum(1 / part.sum() for part in parts) / variance))


def smooth_classes(classes: Outcomes) -> Outcomes:
    """Return Platt's targets, which keep the log-odds finite on separable rows, in place of 0 and 1."""
    codes = classes.targets.astype(np.intp)
    margins = 1 / (np.bincount(codes, classes.weights, 2) + 2)
    return Outcomes(np.where(codes, 1 - margins[1], margins[0]), classes.weights)
