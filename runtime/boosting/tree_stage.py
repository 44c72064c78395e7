"""Adds trees to a chain in each fold, until their summed validation loss stops falling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.runtime.boosting.features import BinnedFeatures
from gramgp.runtime.boosting.fold_executor import FoldExecutor
from gramgp.runtime.boosting.forest import MAX_LEAVES, BinnedForest
from gramgp.runtime.boosting.task import BoostingTask
from gramgp.runtime.boosting.tree_booster import TreeBooster
from gramgp.runtime.boosting.tree_growth import TreeParameters

MAX_BATCH_STEPS, BATCH_ROW_STEPS = 20, 4_000_000  # the clock and the validation loss are read between batches
STOPPING_FACTOR, STOPPING_STEPS = 1.2, 20  # early stopping ends this far past the best step
# Later steps are not worth their size unless they gain the mean loss of so many validation rows in total.
MIN_GAIN_ROWS, MAX_GAIN_THRESHOLD = 5, 0.005
REFIT_FACTOR = 1.15  # a chain on all rows supports so many more steps than a fold's
UNDERFIT_RATIO, RATE_FACTOR = 0.95, 3  # if the last fifth of the steps gains so much, the rate is raised
MAX_RATE = 0.5
SAMPLE_ROWS = 150_000  # from so many rows on, a tree's fraction of them falls


class TreeShape(NamedTuple):
    """The size, the most steps and the randomness of the trees of a table with a few thousand rows."""

    leaf_count: int
    min_rows: float  # of a leaf
    step_count: int
    threshold_stride: int
    bin_count: int
    row_fraction: float
    max_leaves: int = MAX_LEAVES  # on a table of any size


FINE = TreeShape(32, 2.0, 500, 1, 255, 0.9)  # the best thresholds, which suit sharp steps
COARSE = TreeShape(24, 2.0, 500, 3, 32, 0.8)  # partly random thresholds, which suit a smooth target
DEEP = TreeShape(64, 0.9, 200, 6, 32, 0.8)


class _BoostedFolds(NamedTuple):
    boosters: list[TreeBooster]
    losses: Array  # the summed validation loss after each number of steps
    best_step: int


def fit_trees(
    task: BoostingTask,
    features: BinnedFeatures,
    scores: Sequence[Array],
    shape: TreeShape,
    tree_counts: tuple[int, float],
    executor: FoldExecutor,
    key: int,
) -> tuple[BinnedForest, Array]:
    """Return the last fold's trees, and the scores of all validation rows with their own fold's trees.

    `scores` has those of each fold. `tree_counts` has the minimum, which is 0 or 1, and the maximum.
    """
    score_count, (min_steps, max_trees) = len(task.intercepts), tree_counts
    max_steps = max(int(min(shape.step_count * min(score_count, 3), max_trees) / score_count), min_steps)
    keys = task.create_rng(key).integers(2**63, size=len(scores)).tolist()

    def boost_folds(parameters: TreeParameters) -> _BoostedFolds:
        boosters = [
            TreeBooster(features, task.objective, fold, initial, parameters, fold_key)
            for fold, initial, fold_key in zip(task.folds, scores, keys, strict=True)
        ]
        return _boost_until_stalled(task, boosters, max_steps, executor)

    folds = boost_folds(parameters := _choose_parameters(task, shape, max_steps))
    is_underfitted = folds.losses[-1] < UNDERFIT_RATIO * folds.losses[4 * (len(folds.losses) - 1) // 5]
    if is_underfitted and parameters.learning_rate < MAX_RATE and executor.has_time():
        faster = parameters._replace(learning_rate=min(RATE_FACTOR * parameters.learning_rate, MAX_RATE))
        folds = min(folds, boost_folds(faster), key=lambda result: result.losses.min())
    boosters, losses, best = folds.boosters, folds.losses, max(folds.best_step, min_steps)
    validation = executor.map_folds(
        lambda index: boosters[index].compute_validation_scores(best), validates=True
    )
    final_count = best if len(task.folds[-1].validation) else min(int(REFIT_FACTOR * best), len(losses) - 1)
    return boosters[-1].get_trees(final_count), np.hstack(validation)


def _boost_until_stalled(
    task: BoostingTask, boosters: list[TreeBooster], max_steps: int, executor: FoldExecutor
) -> _BoostedFolds:
    """Advance `boosters` in step, until early stopping, `max_steps` or the clock ends them."""
    batch_steps = max(min(BATCH_ROW_STEPS // task.objective.targets.size, MAX_BATCH_STEPS), 1)
    tolerance = min(MIN_GAIN_ROWS / sum(len(fold.validation) for fold in task.folds), MAX_GAIN_THRESHOLD)

    def add_trees(index: int) -> None:
        boosters[index].add_trees(min(batch_steps, max_steps + 1 - len(boosters[index].losses)))

    while True:
        executor.map_folds(add_trees)
        losses = np.sum([booster.losses for booster in boosters], axis=0)
        best_step = int((losses <= (1 + tolerance) * losses.min()).argmax())
        if (
            len(losses) > min(max_steps, STOPPING_FACTOR * best_step + STOPPING_STEPS)
            or not executor.has_time()
        ):
            return _BoostedFolds(boosters, losses, best_step)


def _choose_parameters(task: BoostingTask, shape: TreeShape, max_steps: int) -> TreeParameters:
    """Return the parameters of trees of `shape`. More rows support more leaves and finer thresholds."""
    row_count, has_classes = len(task.train), task.train.class_count > 0
    growth = max(row_count / 3000, 1) ** 0.25
    return TreeParameters(
        max_leaves=min(int(shape.leaf_count * growth / (1 + has_classes)), shape.max_leaves),
        learning_rate=min(max(0.07 * growth**0.25, 12 / max(max_steps, 1)), MAX_RATE),
        penalty=1.0,
        min_curvature=shape.min_rows / (4 if has_classes else 1),
        row_fraction=min(shape.row_fraction, max(SAMPLE_ROWS / row_count, 0.2)),
        column_fraction=0.5,
        max_bins=min(max(row_count // 100, shape.bin_count), 255),
        threshold_stride=shape.threshold_stride if row_count < 20_000 else 1,
    )
