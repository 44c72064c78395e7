"""Piecewise experts, which are nested `if`s with constant leaves, stored as arrays."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from attrs import astuple, frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, inline, kernel
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, splat_scalar, store_vector
from gramgp.compiler.simd.vector import where
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall
from gramgp.runtime.boosting.binning import pad_thresholds

MAX_LEAVES = 128
BLOCK_ROWS = 128  # the rows of a matrix of bins are padded to a multiple of it


@frozen(eq=False)
class Forest:
    """Trees, each of which adds the value of one leaf to one score.

    A tree starts as its leaf 0. Its split i moves some rows from the leaf `parents[i]`, which is at most i,
    to the new leaf i + 1: those whose feature is above the threshold. A Boolean feature is 1 or 0.
    """

    scores: Array  # [tree]: the index of the score
    split_counts: Array  # [tree]; the tree has one leaf more
    parents: Array  # [split]
    features: Array  # [split]: an index into the ensemble's features
    thresholds: Array  # [split]
    moves_missing: Array  # [split]: 1 if a row whose feature is missing moves too, and otherwise 0
    leaves: Array  # [leaf]

    def __len__(self) -> int:
        return len(self.scores)

    def take_first(self) -> Forest:
        """Return the forest of the first tree alone."""
        count = int(self.split_counts[0])
        lengths = 1, 1, count, count, count, count, count + 1
        return Forest(
            *(array[:end] for array, end in zip(astuple(self, recurse=False), lengths, strict=True))
        )

    def iter_expressions(
        self, features: Sequence[Expression], is_boolean: Sequence[bool], factor: float = 1.0
    ) -> Iterator[Expression]:
        """Yield each tree as an expression of `features`, with its leaves multiplied by `factor`."""
        columns = self.parents, self.features, self.thresholds, self.moves_missing
        splits = list(zip(*(column.tolist() for column in columns), strict=True))
        leaves = (factor * self.leaves).tolist()
        for tree, (start, end) in enumerate(pairwise([0, *self.split_counts.cumsum().tolist()])):
            nodes: list[Expression] = list(map(Literal, leaves[start + tree : end + tree + 1]))
            for parent, index, threshold, moves_missing in reversed(splits[start:end]):
                test, branches = features[index], (nodes.pop(), nodes[parent])
                if not is_boolean[index]:  # a comparison with a missing value is false
                    test = OperatorCall("at_most" if moves_missing else "greater", (test, Literal(threshold)))
                    branches = branches[::-1] if moves_missing else branches
                nodes[parent] = OperatorCall("if", (test, *branches))
            yield nodes[0]


EMPTY_FOREST = Forest(*(np.empty(0, dtype) for dtype in (int, int, int, int, float, int, float)))


class BinnedForest(NamedTuple):
    """A `Forest` whose splits compare bins: a row moves if `(bin - offset) % 256 > limit`."""

    scores: Array
    split_counts: Array
    features: Array
    tests: Array  # [split, 4] of uint8: the parent, the new leaf, the offset and the limit
    leaves: Array


def collect_thresholds(forests: Sequence[Forest], feature_count: int) -> list[Array]:
    """Return the distinct thresholds that `forests` have for each feature, in increasing order."""
    features = np.concatenate([forest.features for forest in forests])
    thresholds = np.concatenate([forest.thresholds for forest in forests])
    return [np.unique(thresholds[features == index]) for index in range(feature_count)]


def bin_forest(forest: Forest, thresholds: Sequence[Array]) -> BinnedForest:
    """Return `forest` for the bins that `thresholds`, which include all of its own, give each feature."""
    ranks, counts = np.zeros(len(forest.features), np.int64), forest.split_counts
    for index in np.unique(forest.features):
        is_selected = forest.features == index
        ranks[is_selected] = pad_thresholds(thresholds[index]).searchsorted(forest.thresholds[is_selected])
    new_leaves = list_new_leaves(counts)
    tests = np.column_stack(
        [forest.parents, new_leaves, forest.moves_missing, ranks + 1 - forest.moves_missing]
    )
    return BinnedForest(forest.scores, counts, forest.features, tests.astype(np.uint8), forest.leaves)


def list_new_leaves(split_counts: Array) -> Array:
    """Return the index of the leaf that each split creates in its tree."""
    return np.asarray(
        np.arange(split_counts.sum()) - np.repeat(split_counts.cumsum() - split_counts, split_counts) + 1
    )


def take_trees(forest: BinnedForest, tree_count: int) -> BinnedForest:
    """Return the first `tree_count` trees of `forest`."""
    split_count = forest.split_counts[:tree_count].sum()
    lengths = tree_count, tree_count, split_count, split_count, split_count + tree_count
    return BinnedForest._make(array[:length] for array, length in zip(forest, lengths, strict=True))


@inline
def add_tree(
    bins: Array, features: Array, tests: Array, leaves: Array, start: int, indices: Array, scores: Array
) -> None:
    """Add one tree to `BLOCK_ROWS` of `scores`, from `start`. `indices` is a buffer of as many uint8."""
    reached = splat_scalar(np.uint8(0), BLOCK_ROWS)
    for split in range(len(features)):
        test = get_pointer(tests[split])
        values = load_vector(bins, features[split] * bins.shape[1] + start, BLOCK_ROWS)
        reached = where(
            (reached == test[0]) & (values - test[2] > test[3]), splat_scalar(test[1], BLOCK_ROWS), reached
        )
    store_vector(indices, 0, reached)
    totals, leaf_values = get_pointer(scores), get_pointer(leaves)
    for lane in range(BLOCK_ROWS):
        totals[start + lane] += leaf_values[indices[lane]]


@kernel
@hot
def add_forest(forest: BinnedForest, bins: Array, indices: Array, scores: Array) -> None:
    """Add the trees to the [score, row] `scores`, given [feature, row] `bins` with the same padded rows."""
    first = 0
    for tree, count in enumerate(forest.split_counts):
        features, tests = forest.features[first : first + count], forest.tests[first : first + count]
        for start in range(0, bins.shape[1], BLOCK_ROWS):
            leaves = forest.leaves[first + tree :]
            add_tree(bins, features, tests, leaves, start, indices, scores[forest.scores[tree]])
        first += count


def pad_rows(values: Array) -> Array:
    """Return `values` with zeros appended to its last axis, up to a multiple of `BLOCK_ROWS`."""
    count = values.shape[-1]
    return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, pad_row_count(count) - count)])


def pad_row_count(row_count: int) -> int:
    """Return `row_count` rounded up to a multiple of `BLOCK_ROWS`."""
    return -(-row_count // BLOCK_ROWS) * BLOCK_ROWS
