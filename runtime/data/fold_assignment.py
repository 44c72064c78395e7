"""Assigns rows to the folds of a cross-validation."""

import numpy as np

from gramgp.compiler.arrays import Array


def assign_row_folds(classes: Array, fold_count: int, rng: np.random.Generator) -> Array:
    """Return a random fold index for each row, given its class or its numeric target in `classes`.

    The sizes of the folds differ by at most 1, and so do their counts of each class.
    """
    order = rng.permutation(len(classes))
    folds = np.empty(len(classes), np.intp)
    folds[order[classes[order].argsort(kind="stable")]] = np.arange(len(classes)) % fold_count
    return folds


def assign_group_folds(classes: Array, groups: Array, fold_count: int, rng: np.random.Generator) -> Array:
    """Return a fold index for each row, such that the rows of a group have the same one.

    `classes` and `groups` hold each row's index of either. From the largest group down, with ties in random
    order, each joins the fold where it least increases the sum of the squared fractions of each class.
    No fold is empty if there are at least `fold_count` groups.
    """
    counts = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(counts, (groups, classes), 1)
    group_sizes, fractions = counts.sum(axis=1), counts / np.maximum(counts.sum(axis=0), 1)
    fold_sizes, fold_fractions = np.zeros(fold_count), np.zeros((fold_count, counts.shape[1]))
    folds = np.empty(len(counts), np.intp)
    for group in np.lexsort((rng.permutation(len(counts)), -group_sizes)):
        costs = (fold_fractions * fractions[group]).sum(axis=1)
        folds[group] = fold = np.lexsort((fold_sizes, costs))[0]
        fold_sizes[fold] += group_sizes[group]
        fold_fractions[fold] += fractions[group]
    return folds[groups]
