"""The weighted vote of experts, and the online algorithm that learns its weights (Zhang and Joung)."""

from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, kernel
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.function_losses.loss import FunctionLoss
from gramgp.runtime.fitness.losses import (
    PROBABILISTIC_LOSSES,
    compute_constant_loss,
    compute_loss,
    compute_pointwise_errors,
    fit_constant,
)

# The minimum weight of an expert as a fraction of the maximum, in training and in `Model.update`.
TRAINING_WEIGHT_FLOOR, UPDATE_WEIGHT_FLOOR = 1e-200, 0.01
MAJORITY, MEAN_PROBABILITY = COMBINERS = ("majority", "mean_probability")
_RESCALE_THRESHOLD = 2.0**-64


class ExpertWeights(NamedTuple):
    """Weights stored as `relative * 2**exponent`, so that many multiplicative updates do not underflow."""

    relative: Array
    exponent: int = 0

    @property
    def absolute(self) -> Array:
        """The weights without scaling, which may underflow to 0."""
        values: Array = np.ldexp(self.relative, self.exponent)
        return values


class ClassVotes(NamedTuple):
    """The leaf that each expert reaches on each row. A leaf whose entries are all 0 is an abstention."""

    leaf_indices: Array  # [expert, row]
    probabilities: Array  # [leaf, class]
    scores: Array  # [leaf, class]: what a leaf adds to each class's total per unit of weight

    def average_probabilities(self, weights: Array) -> Array:
        """Return [row, class]: the mean over the experts, weighted by `weights`; NaN where all abstain."""
        return self._compute_shares(self.probabilities, weights)

    def select_labels(self, weights: Array) -> Array:
        """Return each row's class with the highest total score, the first in a tie; NaN where all abstain."""
        shares = self._compute_shares(self.scores, weights)
        return np.where(np.isnan(shares[:, 0]), np.nan, shares.argmax(axis=1))

    def _compute_shares(self, table: Array, weights: Array) -> Array:
        """Return [row, class]: the weighted sum of the reached leaves' entries in `table`, normalized."""
        totals = np.zeros((table.shape[1], self.leaf_indices.shape[1]))
        for indices, weight in zip(self.leaf_indices, weights, strict=True):
            totals += (weight * table.T).take(indices, axis=1)
        with np.errstate(invalid="ignore"):
            shares: Array = (totals / totals.sum(axis=0)).T
        return shares


def build_majority_votes(outputs: Array, class_count: int) -> ClassVotes:
    """Return votes that give all of an expert's weight to its output class. `outputs` is [expert, row]."""
    table = np.eye(class_count + 1, class_count)
    return ClassVotes(np.fmin(outputs, class_count).astype(np.intp), table, table)


def combine_outputs(outputs: Array, weights: Array, class_count: int) -> Array:
    """Return each row's weighted majority or, if `class_count` is 0, the weighted mean of its finite outputs.

    `outputs` is [expert, row]. A row on which every expert abstains gives NaN.
    """
    if class_count:
        return build_majority_votes(outputs, class_count).select_labels(weights)
    total, total_weight = np.zeros((2, outputs.shape[1]))
    with np.errstate(all="ignore"):
        for values, weight in zip(outputs, weights / weights.sum(), strict=True):
            is_finite = np.isfinite(values)
            total += np.where(is_finite, weight * values, 0.0)
            total_weight += weight * is_finite
        mean: Array = total / total_weight
    return mean


def compute_vote_loss(
    loss: str, outputs: Array, votes: ClassVotes | None, weights: Array, dataset: Dataset
) -> float:
    """Return the `loss` on `dataset` of the class `votes` or, if they are None, of the mean of `outputs`."""
    if votes is None:
        return compute_loss(loss, combine_outputs(outputs, weights, 0), dataset)
    probabilities = votes.average_probabilities(weights) if loss in PROBABILISTIC_LOSSES else None
    return compute_loss(loss, votes.select_labels(weights), dataset, probabilities)


def compute_expert_losses(loss: str, outputs: Array, dataset: Dataset, scale: float) -> Array:
    """Return [expert, row]: each output's error divided by `scale` and capped at 1, times the row's weight.

    A wrong class and a missing output count as 1. The row weights are normalized to mean 1.
    """
    loss = "errors" if dataset.class_count else loss
    errors = compute_pointwise_errors(loss, outputs, dataset.target.values)
    capped: Array = np.minimum(np.nan_to_num(errors / scale, nan=1), 1)
    return capped if dataset.weights is None else capped * dataset.relative_weights


def compute_loss_scale(loss: str, dataset: Dataset) -> float:
    """Return the mean error of always predicting the median target; 1 if that is 0, and for classes.

    Under `relative_mse` and a `fn` loss the prediction is the best constant.
    """
    if dataset.class_count:
        return 1.0
    if isinstance(loss, FunctionLoss):
        constant = np.array([fit_constant(loss, dataset)])
        return float(compute_pointwise_errors(loss, constant, dataset.target.values).mean()) or 1.0
    if loss == "relative_mse":  # the median's relative error on the smallest targets has no bound
        return compute_constant_loss(loss, dataset) or 1.0
    target = dataset.target.values
    return float(compute_pointwise_errors(loss, np.median(target, keepdims=True), target).mean()) or 1.0


def get_default_gamma(rule: str, row_count: int) -> float:
    """Return the step of the additive `rule`, or the factor of the multiplicative one."""
    return 1 / row_count if rule == "additive" else 0.9


def learn_weights(
    initial: ExpertWeights,
    votes: ClassVotes | None,
    expert_losses: Array,
    dataset: Dataset,
    order: Array,
    rule: str,
    gamma: float,
    floor: float,
) -> ExpertWeights:
    """Return the weights after one pass of the voting `rule` over the rows of `dataset` at `order`.

    `expert_losses` is [expert, row]. With class `votes`, weights change only on rows that the vote gets
    wrong. No weight falls below `floor` times the maximum.
    """
    if rule == "naive":
        return initial
    weights, totals = initial.relative.copy(), np.empty(dataset.class_count)
    target = np.ascontiguousarray(dataset.target.values, np.float64)
    votes = votes or build_majority_votes(np.empty((0, len(dataset))), 0)
    by_row = np.ascontiguousarray(votes.leaf_indices.T), np.ascontiguousarray(expert_losses.T)
    is_additive = rule == "additive"
    shift = _update_weights(votes.scores, *by_row, target, order, is_additive, gamma, floor, totals, weights)
    return ExpertWeights(weights, initial.exponent + shift)


@kernel
@hot
def _update_weights(
    scores: Array,
    leaf_indices: Array,
    expert_losses: Array,
    target: Array,
    order: Array,
    is_additive: bool,
    gamma: float,
    floor: float,
    totals: Array,
    weights: Array,
) -> int:
    """Lower `weights` in place by each row's `expert_losses`, and return the change in their exponent.

    `leaf_indices` and `expert_losses` are [row, expert]. `totals` is a scratch buffer with one element for
    each class. A loss subtracts `gamma * loss` if `is_additive`, and otherwise multiplies by `gamma**loss`.
    """
    exponent = 0
    for row in order:
        totals[:] = 0.0
        for expert, leaf in enumerate(leaf_indices[row]):
            for label in range(len(totals)):
                totals[label] += weights[expert] * scores[leaf, label]
        winner = 0
        for label in range(len(totals)):
            winner = label if totals[label] > totals[winner] else winner
        if len(totals) and winner == target[row]:
            continue
        previous_maximum = maximum = 0.0
        for expert, loss in enumerate(expert_losses[row]):
            previous_maximum = max(previous_maximum, weights[expert])
            if loss and is_additive:
                weights[expert] -= gamma * loss
            elif loss:
                weights[expert] *= max(gamma if loss == 1 else gamma**loss, _RESCALE_THRESHOLD)
            maximum = max(maximum, weights[expert])
        maximum = max(maximum, floor * previous_maximum, 1e-300)
        factor = 1 / _RESCALE_THRESHOLD if maximum < _RESCALE_THRESHOLD and not is_additive else 1.0
        exponent -= 64 * (factor > 1)
        if floor >= UPDATE_WEIGHT_FLOOR:  # updates may continue indefinitely, so the maximum is kept at 1
            factor = 1 / maximum
        for expert in range(len(weights)):
            weights[expert] = max(weights[expert], floor * maximum, 1e-300) * factor
    return exponent
