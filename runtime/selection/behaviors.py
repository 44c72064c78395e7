"""Groups programs by behaviour, which is their scores, and derives lexicase's failures from those."""

from functools import cache

import numpy as np

from gramgp.compiler.arrays import Array

IGNORED_BITS = 12  # of a float64, so that scores which differ by rounding errors are mostly equal
THRESHOLD_DIVISORS = (8, 3)  # besides the lowest error, those of the best 1/8 and 1/3 are thresholds


@cache
def _get_projection(count: int) -> Array:
    """Return `count` fixed random coefficients whose sum is below 1, so that no projection overflows."""
    return np.random.default_rng(0).uniform(0.5, 1, count) / count


def compute_signatures(scores: Array) -> Array:
    """Return an integer for each row of the [program, score] `scores`, which is equal for equal rows."""
    projections = (scores * _get_projection(scores.shape[1])).sum(axis=1) + 0.0  # -0.0 becomes 0.0
    return np.asarray(projections.view(np.int64) >> IGNORED_BITS)


def select_representatives(signatures: Array, costs: Array) -> Array:
    """Return the index of the lowest of `costs` for each distinct signature. Ties go to the lower index."""
    order = np.lexsort((costs, signatures))
    ordered, is_first = signatures[order], np.ones(len(order), np.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return order[is_first]


def compute_threshold_failures(errors: Array) -> Array:
    """Return where the [program, case] `errors` exceed each threshold, as [program, threshold * case]."""
    ranks = [0, *(len(errors) // divisor for divisor in THRESHOLD_DIVISORS)]
    return np.asarray(errors[:, None] > np.sort(errors, axis=0)[ranks]).reshape(len(errors), -1)
