"""The trees of a boosted ensemble as data, which an export evaluates in a loop instead of as code."""

from itertools import islice
from typing import NamedTuple

from attrs import evolve

from gramgp.dsl.ast.expressions import Expression
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.forest import EMPTY_FOREST


class SplitTest(NamedTuple):
    """A test that is true if a feature is above `threshold`, and is `if_missing` if that is missing."""

    feature_index: int
    threshold: float
    if_missing: int  # 1 or 0


class Leaf(NamedTuple):
    """A leaf of a tree. It takes those rows of the earlier leaf `parent` for which its test is true."""

    parent: int  # 0, like `test_index`, in the first leaf, where every row starts
    test_index: int
    value: float


class Tree(NamedTuple):
    """A tree that adds the value of a row's leaf to one score."""

    score_index: int
    leaves: list[Leaf]


class TreeTable(NamedTuple):
    """Trees in increasing order of their leaf count, with the distinct tests and features that they use."""

    features: list[Expression]
    tests: list[SplitTest]
    trees: list[Tree]
    score_count: int


def build_tree_table(model: BoostedEnsemble) -> TreeTable:
    """Return the trees of each chain of `model`, with leaves multiplied by its share of the weight."""
    feature_indices: dict[int, int] = {}  # by index in `model.features`
    test_indices: dict[SplitTest, int] = {}
    trees = []
    for chain, weight in zip(model.chains, model.weights, strict=True):
        forest = chain.forest
        columns = forest.parents, forest.features, forest.thresholds, forest.moves_missing
        splits = zip(*(column.tolist() for column in columns), strict=True)
        values = iter((weight / sum(model.weights) * forest.leaves).tolist())
        for score_index, split_count in zip(
            forest.scores.tolist(), forest.split_counts.tolist(), strict=True
        ):
            leaves = [Leaf(0, 0, next(values))]
            for parent, feature, threshold, moves_missing in islice(splits, split_count):
                feature_index = feature_indices.setdefault(feature, len(feature_indices))
                test = SplitTest(feature_index, threshold, int(moves_missing))
                leaves.append(Leaf(parent, test_indices.setdefault(test, len(test_indices)), next(values)))
            trees.append(Tree(score_index, leaves))
    features = [model.features[index] for index in feature_indices]
    trees.sort(key=lambda tree: len(tree.leaves))
    return TreeTable(features, list(test_indices), trees, len(model.head.intercepts))


def remove_trees(model: BoostedEnsemble) -> BoostedEnsemble:
    """Return a copy of `model` whose chains have no trees."""
    return evolve(model, chains=tuple(evolve(chain, forest=EMPTY_FOREST) for chain in model.chains))
