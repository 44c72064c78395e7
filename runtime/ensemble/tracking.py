"""The statistics of `track_vote`: how a vote of each generation compares with its fittest program."""

from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble import training, voting
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.losses import PROBABILISTIC_LOSSES, compute_loss
from gramgp.runtime.model.program import Program


class VoteStatistics(NamedTuple):
    """The losses of one generation's fittest program, and the losses and weights of its vote."""

    train_loss: float
    test_loss: float | None
    vote_train_loss: float
    vote_test_loss: float | None
    weights: tuple[float, ...]


def compute_vote_statistics(
    population: Population, fitness: Array, evaluator: FitnessEvaluator, test: Dataset | None, seed: int
) -> VoteStatistics | None:
    """Train a vote of the fittest of `population`, and return its statistics; None if no loss is finite.

    The weights are learnt on the evaluator's rows, in an order that `seed` determines.
    """
    settings, train, grammar = evaluator.settings, evaluator.dataset, evaluator.grammar
    pool = training.select_experts(population, fitness, settings)
    if not (count := len(pool.sizes)):
        return None
    order = np.random.default_rng(seed).permutation(len(train))
    uses_majority = training.select_combiner(settings) == voting.MAJORITY
    if not train.class_count or (uses_majority and settings.loss not in PROBABILISTIC_LOSSES):
        # No leaf statistics are needed, so the evaluator can compute the outputs, which is faster.
        train_outputs = evaluator.compute_outputs(pool, train)
        _, weights = training.fit_expert_weights(train_outputs, train, settings, order)

        def measure_loss(rows: Dataset, expert_count: int) -> float:
            outputs = evaluator.compute_outputs(pool, rows)[:expert_count]
            predictions = voting.combine_outputs(outputs, weights.relative[:expert_count], rows.class_count)
            return compute_loss(settings.loss, predictions, rows)
    else:
        experts = [Program(decode_tree(tree, grammar), grammar.problem) for tree in pool.extract_trees()]
        vote, weights = training.train_vote(experts, train, settings, order)

        def measure_loss(rows: Dataset, expert_count: int) -> float:
            model = vote if expert_count > 1 else training.fit_single_model(experts[0], train, settings.loss)
            return model.compute_loss(rows)

    test_loss, vote_test_loss = (measure_loss(test, 1), measure_loss(test, count)) if test else (None, None)
    losses = float(pool.losses[0]), test_loss, measure_loss(train, count), vote_test_loss
    return VoteStatistics(*losses, tuple(weights.absolute.tolist()))
