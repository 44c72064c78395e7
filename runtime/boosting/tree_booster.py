"""Boosts piecewise experts on the training rows of one chain, and records their validation losses."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import create_stream
from gramgp.compiler.jit.decorators import hot, kernel
from gramgp.runtime.boosting import tree_growth
from gramgp.runtime.boosting.features import BinnedFeatures
from gramgp.runtime.boosting.forest import (
    BLOCK_ROWS,
    BinnedForest,
    add_forest,
    add_tree,
    pad_rows,
    take_trees,
)
from gramgp.runtime.boosting.objective import Derivatives, Objective, compute_derivatives, create_derivatives
from gramgp.runtime.boosting.task import Fold
from gramgp.runtime.boosting.tree_growth import TreeParameters, TreeWorkspace

MAX_TREE_COLUMNS = 32  # with more features, each tree draws so many


class TreeBooster:
    """Adds trees to `scores`, in steps of one tree for each score.

    `losses[i]` is the summed validation loss after i steps.
    """

    def __init__(
        self,
        features: BinnedFeatures,
        objective: Objective,
        fold: Fold,
        scores: Array,
        parameters: TreeParameters,
        key: int,
    ) -> None:
        self._bins, self._objective, self._fold, self._parameters = features.bins, objective, fold, parameters
        self._kinds = np.array([(feature.kind, feature.bin_count) for feature in features.features], np.int64)
        column_count = min(len(features.features), MAX_TREE_COLUMNS)
        self._workspace = tree_growth.create_tree_workspace(
            len(fold.train), column_count, parameters.max_leaves
        )
        self._derivatives, self._key = create_derivatives(*scores.shape), key
        self._batches: list[BinnedForest] = []
        self._initial_scores, self.scores, self.losses = scores, scores.copy(), np.zeros(1)

    def add_trees(self, step_count: int) -> None:
        """Add `step_count` trees to each score."""
        tree_count, leaf_count = step_count * len(self.scores), self._parameters.max_leaves
        batch = BinnedForest(
            np.arange(tree_count) % len(self.scores),
            np.zeros(tree_count, np.int64),
            np.empty(tree_count * leaf_count, np.int64),
            np.empty((tree_count * leaf_count, 4), np.uint8),
            np.empty(tree_count * leaf_count),
        )
        first_step, losses = len(self.losses) - 1, np.zeros(step_count + 1)
        data = self._bins, self._kinds, self._objective, self._fold
        buffers = self._workspace, self._derivatives, np.empty(BLOCK_ROWS, np.uint8)
        _boost_trees(*data, self._parameters, *buffers, self._key, first_step, self.scores, batch, losses)
        self._batches.append(take_trees(batch, tree_count))
        self.losses = np.concatenate([self.losses[:-1], losses])

    def compute_validation_scores(self, step_count: int) -> Array:
        """Return the scores of the fold's validation rows after `step_count` steps."""
        count = len(self._fold.validation)
        rows = pad_rows(self._fold.validation)
        scores, bins = self._initial_scores.take(rows, axis=1), self._bins.take(rows, axis=1)
        add_forest(self.get_trees(step_count), bins, np.empty(BLOCK_ROWS, np.uint8), scores)
        return scores[:, :count]

    def get_trees(self, step_count: int) -> BinnedForest:
        """Return the trees of the first `step_count` steps."""
        forest = BinnedForest._make(map(np.concatenate, zip(*self._batches, strict=True)))
        return take_trees(forest, step_count * len(self.scores))


@kernel
@hot
def _boost_trees(
    bins: Array,
    kinds: Array,
    objective: Objective,
    fold: Fold,
    parameters: TreeParameters,
    workspace: TreeWorkspace,
    derivatives: Derivatives,
    indices: Array,
    key: int,
    first_step: int,
    scores: Array,
    out: BinnedForest,
    losses: Array,
) -> None:
    """Fill `out` with trees and add them to `scores`; write the validation loss around each step."""
    split = tree = 0
    for step in range(len(losses)):
        compute_derivatives(objective, scores, derivatives)
        for row in fold.validation:
            losses[step] += derivatives.losses[row]
        stream = create_stream(key, first_step + step)
        for score in range(len(scores) if step + 1 < len(losses) else 0):
            descents, curvatures = derivatives.descents[score], derivatives.curvatures[score]
            tree_growth.select_columns(workspace, kinds, parameters.max_bins, stream)
            tree_growth.draw_sample(
                workspace, bins, fold.train, descents, curvatures, parameters.row_fraction, stream
            )
            features, tests, leaves = out.features[split:], out.tests[split:], out.leaves[split + tree :]
            count = tree_growth.grow_tree(workspace, parameters, stream, features, tests, leaves)
            for start in range(0, bins.shape[1], BLOCK_ROWS):
                add_tree(bins, features[:count], tests, leaves, start, indices, scores[score])
            out.split_counts[tree], split, tree = count, split + count, tree + 1
