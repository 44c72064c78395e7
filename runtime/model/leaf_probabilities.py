"""The class probabilities of a program's leaves, which the search and the fitted model share.

A branch is a maximal subexpression below a program's outer `if`s, and a leaf is a branch with one output.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import inline
from gramgp.dsl.ast.expressions import Expression, OperatorCall

PRIOR_ROWS = 0.5  # added to each class of a leaf
TIE_MARGIN = 1e-9  # the relative margin by which a leaf's label wins a tie


@frozen
class LeafStatistics:
    """The training rows that reach one branch of one expert and get one output there."""

    expert: int
    branch: int
    output: int  # a class index, or the class count for any other category
    rows: int
    weights: tuple[float, ...]  # the total row weight of each class
    probabilities: tuple[float, ...] = ()


def map_branches(expression: Expression, replace: Callable[[int, Expression], Expression]) -> Expression:
    """Return `expression` with `replace(index, branch)` for each branch, indexed from left to right."""
    indices = count()

    def visit(part: Expression) -> Expression:
        match part:
            case OperatorCall("if", (condition, if_true, if_false)):
                return OperatorCall("if", (condition, visit(if_true), visit(if_false)))
        return replace(next(indices), part)

    return visit(expression)


def count_branches(expression: Expression) -> int:
    """Return the number of branches of the outer `if`s of `expression`, which is 1 if there is no `if`."""
    match expression:
        case OperatorCall("if", (_, if_true, if_false)):
            return count_branches(if_true) + count_branches(if_false)
    return 1


def compute_class_scales(leaves: Iterable[LeafStatistics], class_count: int, loss: str) -> Array:
    """Return the divisors, with mean 1, that make the optimal label for `loss` the most probable one.

    They are proportional to the classes' total weights for `balanced_errors`, and otherwise equal.
    """
    totals = sum((np.array(leaf.weights) for leaf in leaves if leaf.expert == 0), np.zeros(class_count))
    if loss != "balanced_errors" or not totals.any():
        return np.ones(class_count)
    totals = np.maximum(totals, totals[totals > 0].min())
    scales: Array = totals / totals.mean()
    return scales


@inline
def estimate_probabilities(
    class_weights: Array, row_weight: Any, label: Any, class_scales: Array, probabilities: Array
) -> None:
    """Fill `probabilities` with the smoothed shares of `class_weights`, constrained to agree with `label`.

    `row_weight` is the mean weight of the leaf's rows. Each class gains `PRIOR_ROWS` such rows, times its
    scale, so smoothing never changes the optimal label. The classes that would outrank `label` are pooled
    with it, which maximizes the likelihood under the constraint. A `label` that is not a class index gives
    the prior. Kernels inline this function, and the model calls it as Python.
    """
    class_count, total = len(class_weights), 0.0
    for index in range(class_count):
        probabilities[index] = PRIOR_ROWS * class_scales[index]
        if label < class_count:
            probabilities[index] += class_weights[index] / row_weight
        total += probabilities[index]
    if label >= class_count:
        for index in range(class_count):
            probabilities[index] /= total
        return
    # The pooled probability for each unit of scale. It rises as classes leave the pool.
    level = probabilities[label] / total / class_scales[label]
    for _ in range(class_count):
        pooled_weight = pooled_scale = 0.0
        for index in range(class_count):
            if index == label or probabilities[index] / total / class_scales[index] > level:
                pooled_weight += probabilities[index]
                pooled_scale += class_scales[index]
        if not pooled_weight / total / pooled_scale > level:
            break
        level = pooled_weight / total / pooled_scale
    label_probability = level * class_scales[label]
    for index in range(class_count):
        probabilities[index] /= total
        if index != label and probabilities[index] > (1 - TIE_MARGIN) * level * class_scales[index]:
            probabilities[index] = (1 - TIE_MARGIN) * level * class_scales[index]
            label_probability += TIE_MARGIN * level * class_scales[index]
    probabilities[label] = label_probability


def count_leaves(
    expert: int, branches: Array, outputs: Array, target: Array, row_weights: Array, class_count: int
) -> Iterator[LeafStatistics]:
    """Yield the leaves that some row reaches, without probabilities. A missing output reaches none.

    `branches`, `outputs`, `target` and `row_weights` have one element for each training row.
    """
    is_defined = ~np.isnan(outputs)
    row_keys = (branches * (class_count + 1) + np.minimum(outputs, class_count))[is_defined].astype(np.intp)
    row_counts = np.bincount(row_keys)
    keys, leaf_indices = np.flatnonzero(row_counts), ((row_counts > 0).cumsum() - 1)[row_keys]
    cells = leaf_indices * class_count + target[is_defined].astype(np.intp)
    class_weights = np.bincount(cells, row_weights[is_defined], len(keys) * class_count)
    for key, weights in zip(keys.tolist(), class_weights.reshape(-1, class_count).tolist(), strict=True):
        yield LeafStatistics(expert, *divmod(key, class_count + 1), int(row_counts[key]), tuple(weights))


def fit_leaves(leaves: Sequence[LeafStatistics], class_count: int, loss: str) -> Iterator[LeafStatistics]:
    """Yield each distinct one of `leaves` once, with its counts summed and its probabilities estimated."""
    scales, probabilities = compute_class_scales(leaves, class_count, loss), np.empty(class_count)
    get_key = attrgetter("expert", "branch", "output")
    for (expert, branch, output), group in groupby(sorted(leaves, key=get_key), get_key):
        parts = list(group)
        rows, weights = sum(part.rows for part in parts), np.sum([part.weights for part in parts], axis=0)
        estimate_probabilities(weights, weights.sum() / max(rows, 1) or 1.0, output, scales, probabilities)
        estimates = tuple(probabilities.tolist())
        yield LeafStatistics(expert, branch, output, rows, tuple(weights.tolist()), estimates)


class LeafTable(NamedTuple):
    """A lookup table of the leaf probabilities of an ensemble. Leaf 0 is all zeros, for an abstention."""

    first_branches: Array  # [expert]: its first row of `leaf_indices`
    leaf_indices: Array  # [branch, output]: a row of `probabilities`
    probabilities: Array  # [leaf, class]
    outputs: Array  # [leaf]
    class_scales: Array

    def find_leaves(self, branches: Array, outputs: Array) -> Array:
        """Return the rows of `probabilities` for `branches` and `outputs`, which are [expert, row]."""
        rows = (np.nan_to_num(branches) + self.first_branches[:, None]).astype(np.intp)
        columns = np.fmin(outputs, len(self.class_scales)).astype(np.intp)
        return np.where(np.isnan(outputs), 0, self.leaf_indices[rows, columns])

    def get_scores(self, is_majority: bool) -> Array:
        """Return [leaf, class]: one-hot outputs if `is_majority`, or else probabilities over class scales."""
        class_count = len(self.class_scales)
        if is_majority:
            return np.eye(class_count + 1, class_count)[self.outputs]
        scores: Array = self.probabilities / self.class_scales
        return scores


def build_leaf_table(
    experts: Sequence[Expression], leaves: Sequence[LeafStatistics], class_count: int, loss: str
) -> LeafTable:
    """Return the lookup table of `leaves`. A leaf that is not listed gets the estimate for zero rows."""
    no_weights = np.zeros(class_count)
    class_scales = compute_class_scales(leaves, class_count, loss)
    priors = np.empty((class_count + 1, class_count))
    for output, prior in enumerate(priors):
        estimate_probabilities(no_weights, 1.0, output, class_scales, prior)
    first_branches = np.cumsum([0, *map(count_branches, experts)])
    leaf_indices = np.tile(np.arange(1, len(priors) + 1), (first_branches[-1], 1))
    for index, leaf in enumerate(leaves, len(priors) + 1):
        leaf_indices[first_branches[leaf.expert] + leaf.branch, leaf.output] = index
    if len(experts) > 1:
        leaf_indices[:, class_count] = 0
    return LeafTable(
        first_branches[:-1],
        leaf_indices,
        np.array([no_weights, *priors, *(leaf.probabilities for leaf in leaves)]),
        np.array([class_count, *range(len(priors)), *(leaf.output for leaf in leaves)]),
        class_scales,
    )
