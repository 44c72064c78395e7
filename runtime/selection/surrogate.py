"""A model that predicts how a child compares with its parent, from the edit that separates them.

It is a Bayesian linear regression on hashed features, with an independent Gaussian for each weight. An edit
is what remains of the two derivations, in preorder, without their common prefix and suffix.
"""

from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import mix64
from gramgp.compiler.ir.flat_tree import Population, Tree, get_level, get_production, get_tree
from gramgp.compiler.jit.decorators import hot, inline, kernel
from gramgp.runtime.selection.novelty import combine_hashes, get_token, hash_nodes

WEIGHT_COUNT = 1 << 15
FEATURE_COUNT = 18
CONTEXT_NODES = 4  # on each side of an edit
NOISE_VARIANCE = 6.0  # of a reward, where each weight has the prior variance 1
EXPLORATION = 0.3  # the standard deviations of a prediction that are added to its mean


class EditSurrogate:
    """Scores edits by their expected reward. `weights` is [weight, 2]: a mean and a variance."""

    def __init__(self) -> None:
        self.weights = np.tile([0.0, 1.0], (WEIGHT_COUNT, 1))

    def score_edits(self, features: Array) -> Array:
        """Return an upper confidence bound on the reward of each row of `features`."""
        _score_edits(self.weights, features, scores := np.empty(len(features)))
        return scores

    def update_weights(self, features: Array, rewards: Array) -> None:
        """Learn the deviations of `rewards` from their mean, from one row of `features` each."""
        if len(rewards):
            _update_weights(self.weights, features, rewards - rewards.mean())


def compute_edit_features(parents: Population, pool: Array, children: Population, has_values: bool) -> Array:
    """Return the [child, feature] weight indices of the edit from `parents[pool[child]]` to each child."""
    features = np.empty((len(pool), FEATURE_COUNT), np.int32)
    _fill_features(parents, pool, children, has_values, features)
    return features


@inline
def _get_bucket(count: Any) -> Any:
    """Return `count` if it is below 5, and otherwise 3 plus its binary logarithm, rounded down."""
    bucket = min(count, 4) + (count > 4)
    while count >= 8:
        count, bucket = count >> 1, bucket + 1
    return bucket


@inline
def _hash_path(tree: Tree, node: Any) -> tuple[Any, Any]:
    """Return hashes of the production and slot that hold `node`, and of all of those up to the root."""
    slot_hash = path_hash = np.uint64(0)
    level, slot = get_level(tree.nodes[node]), 0
    for earlier in range(node - 1, -1, -1):
        code = tree.nodes[np.uint64(earlier)]
        slot += get_level(code) == level
        if get_level(code) < level:
            path_hash = combine_hashes(combine_hashes(path_hash, get_production(code) + 1), slot)
            slot_hash, level, slot = slot_hash if slot_hash else path_hash, level - 1, 0
    return slot_hash, path_hash


@inline
def _is_same_node(first: Tree, index: Any, second: Tree, other_index: Any, has_values: bool) -> bool:
    token = get_token(first, np.uint64(index), has_values)
    return bool(token == get_token(second, np.uint64(other_index), has_values))


@kernel
def _fill_features(
    parents: Population, pool: Array, children: Population, has_values: bool, features: Array
) -> None:
    """Fill `features` as `compute_edit_features` describes. A copy counts as an edit of its last node."""
    for index in range(len(pool)):
        parent, child = get_tree(parents, pool[index]), get_tree(children, index)
        start, old_end, new_end = 0, len(parent.nodes), len(child.nodes)
        while start + 1 < min(old_end, new_end) and _is_same_node(parent, start, child, start, has_values):
            start += 1
        while start < min(old_end, new_end) and _is_same_node(
            parent, old_end - 1, child, new_end - 1, has_values
        ):
            old_end, new_end = old_end - 1, new_end - 1
        old, new = get_token(parent, start, has_values), get_token(child, start, has_values)
        removed = hash_nodes(parent, start, old_end, has_values)
        inserted = hash_nodes(child, start, new_end, has_values)
        before = hash_nodes(parent, start - CONTEXT_NODES, start, has_values)
        after = hash_nodes(parent, old_end, old_end + CONTEXT_NODES, has_values)
        site = combine_hashes(combine_hashes(before, after), removed)
        lengths = combine_hashes(64 * _get_bucket(old_end - start), _get_bucket(new_end - start))
        slot, path = _hash_path(parent, start)
        hashes = (
            *(lengths, np.uint64(_get_bucket(start)), np.uint64(_get_bucket(len(parent.nodes) - old_end))),
            *(removed, inserted, combine_hashes(removed, inserted), combine_hashes(mix64(old), new)),
            *(combine_hashes(slot, old), combine_hashes(slot, new), combine_hashes(before, old)),
            *(path, combine_hashes(path, removed), combine_hashes(path, inserted), combine_hashes(path, new)),
            *(site, combine_hashes(site, inserted)),
            *(combine_hashes(before, inserted), combine_hashes(after, inserted)),
        )
        for feature in range(FEATURE_COUNT):
            digest = mix64(hashes[feature] + np.uint64(feature << 32))
            features[index, feature] = digest & np.uint64(WEIGHT_COUNT - 1)


@inline
def _predict_reward(weights: Array, indices: Array) -> tuple[float, float]:
    """Return the mean and the variance of the sum of the weights at `indices`."""
    mean = variance = 0.0
    for index in indices:
        mean, variance = mean + weights[index, 0], variance + weights[index, 1]
    return mean, variance


@kernel
def _score_edits(weights: Array, features: Array, scores: Array) -> None:
    for edit in range(len(scores)):
        mean, variance = _predict_reward(weights, features[edit])
        scores[edit] = mean + EXPLORATION * np.sqrt(variance)


@kernel
@hot
def _update_weights(weights: Array, features: Array, rewards: Array) -> None:
    """Apply the Kalman update for each edit in turn, without the covariances between weights."""
    for edit, reward in enumerate(rewards):
        mean, variance = _predict_reward(weights, features[edit])
        for index in features[edit]:
            gain = weights[index, 1] / (variance + NOISE_VARIANCE)
            weights[index, 0] += gain * (reward - mean)
            weights[index, 1] *= 1 - gain
