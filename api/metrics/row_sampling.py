"""Bounded samples of rows, on which a model's metrics estimate those on a whole dataset."""

import numpy as np
from attrs import evolve

from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.losses import compute_row_weights


def select_evaluation_part(train: Dataset, test: Dataset | None) -> tuple[str, Dataset]:
    """Return the name and the rows of the test set if it has any, and otherwise of the training set."""
    return ("test", test) if test else ("training", train)


def sample_weighted_rows(dataset: Dataset, row_count: int) -> Dataset:
    """Return about `row_count` rows of a longer `dataset`, drawn with a fixed seed, or else `dataset`.

    Heavy rows and rare classes are drawn more often. Each row's weight is divided by its probability of
    being drawn, so a weighted sum over the sample is an unbiased estimate of that over `dataset`.
    """
    if len(dataset) <= row_count:
        return dataset
    weights = compute_row_weights("errors", dataset)
    shares = weights / weights.sum()
    balanced_shares = compute_row_weights("balanced_errors", dataset) if dataset.class_count else shares
    probabilities = np.minimum(row_count * (shares + balanced_shares + 1 / len(dataset)) / 3, 1)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(dataset)) < probabilities)
    return evolve(dataset.take(rows), weights=weights[rows] / probabilities[rows])
