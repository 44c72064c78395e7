"""Combines chains by Zhang and Joung's weights, learnt from each chain's loss on each row."""

import math

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.types import Type
from gramgp.runtime.boosting.additive_model import AdditiveModel, compute_class_probabilities
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble import voting
from gramgp.runtime.ensemble.predictor import VotingParameters
from gramgp.runtime.fitness.losses import compute_pointwise_errors

LOSS_CAP = 30  # a row's loss is capped at this multiple of the best chain's mean loss
# `gamma` is chosen so that a loss that is 1% above the best costs one of these percentages of the weight.
SENSITIVITIES = (2, 4, 8, 16, 32, 64, 128)
MAX_UPDATE_GAMMA = 0.7  # with a higher one, an update would need thousands of rows to follow a drift


def compute_chain_losses(model: AdditiveModel, scores: Array, dataset: Dataset) -> Array:
    """Return [chain, row]: the weighted loss of the [chain, score, row] `scores`; log loss for classes."""
    target, rows = dataset.target.values, np.arange(len(dataset))
    if model.labels:
        likelihoods = [compute_class_probabilities(item)[target.astype(np.intp), rows] for item in scores]
        losses = -np.log(np.maximum(likelihoods, 1e-15))
    else:
        losses = compute_pointwise_errors(
            model.loss, np.array(list(map(model.convert_scores, scores))), target
        )
    return np.asarray(losses * dataset.relative_weights)


def learn_chain_weights(initial: Array, losses: Array, parameters: VotingParameters, floor: float) -> Array:
    """Return the weights, with maximum 1, after one pass over the rows of the [chain, row] `losses`."""
    capped = np.minimum(np.nan_to_num(losses / parameters.scale, nan=1), 1)
    order = np.arange(losses.shape[1])
    rows = Dataset({}, Column(Type.REAL, np.zeros(len(order))))  # as for numbers, every row counts
    rule, gamma = parameters.rule, parameters.gamma
    weights = voting.learn_weights(
        voting.ExpertWeights(initial), None, capped, rows, order, rule, gamma, floor
    )
    return np.asarray(weights.relative / weights.relative.max())


def fit_chain_weights(
    model: AdditiveModel, scores: Array, dataset: Dataset, settings: Settings
) -> tuple[Array, VotingParameters, float]:
    """Return the weights of chains whose `scores` on `dataset` are out of sample, and how to update them.

    The third result is the mean loss of the weighted scores, by which `gamma` is chosen unless it is set.
    """
    losses, rule = compute_chain_losses(model, scores, dataset), settings.voting
    scale = LOSS_CAP * float(losses.mean(axis=1).min()) or 1.0

    def try_gamma(gamma: float) -> tuple[Array, VotingParameters, float]:
        parameters = VotingParameters(rule, gamma, scale, voting.MAJORITY)
        weights = learn_chain_weights(np.ones(len(scores)), losses, parameters, voting.TRAINING_WEIGHT_FLOOR)
        combined = np.average(scores, axis=0, weights=weights, keepdims=True)
        return weights, parameters, float(compute_chain_losses(model, combined, dataset).mean())

    if isinstance(settings.gamma, float):
        return try_gamma(settings.gamma)
    rates = [LOSS_CAP * sensitivity / len(dataset) for sensitivity in SENSITIVITIES]
    gammas = [min(rate / 16, 1.0) if rule == "additive" else math.exp(-min(rate, 500)) for rate in rates]
    weights, parameters, loss = min(map(try_gamma, gammas), key=lambda trial: trial[2])
    gamma = parameters.gamma if rule == "additive" else min(parameters.gamma, MAX_UPDATE_GAMMA)
    return weights, VotingParameters(rule, gamma, scale, voting.MAJORITY), loss
