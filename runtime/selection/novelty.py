"""Chooses, among many candidate offspring, those that a search has not evaluated before."""

from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import mix64
from gramgp.compiler.ir.flat_tree import Population, Tree, get_production, get_tree
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.compiler.simd.intrinsics import reinterpret

VISITED_SLOTS = 1 << 16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class NoveltyFilter:
    """Remembers the derivations that it has selected.

    `visited` is a direct-mapped cache of the upper 32 bits of their hashes, so it forgets old derivations.
    """

    def __init__(self) -> None:
        self.visited = np.zeros(VISITED_SLOTS, np.int32)

    def select_candidates(
        self, candidates: Population, has_values: bool, order: Array, groups: Array, count: int
    ) -> Array:
        """Return `count` indices of `candidates`, which `order` lists from the most preferred.

        They are the first unvisited candidate of each of `groups`, which are numbered below `count`, then
        other unvisited ones, and then visited ones.
        """
        selected, is_filled = np.empty(count, np.int64), np.zeros(count, np.bool_)
        _select_unvisited(candidates, has_values, order.copy(), groups, self.visited, is_filled, selected)
        return selected

    def add_programs(self, programs: Population, has_values: bool) -> None:
        """Mark all of `programs` as visited."""
        indices = np.arange(len(programs.sizes))
        self.select_candidates(programs, has_values, indices, indices, len(indices))


@inline
def get_token(tree: Tree, node: Any, has_values: bool) -> Any:
    """Return a uint64 that identifies the production and the value of a node, regardless of its level."""
    value_bits = reinterpret(np.float64(tree.values[node] if has_values else 0.0), np.uint64)
    return np.uint64(get_production(tree.nodes[node]) + 1) + (value_bits ^ value_bits >> np.uint64(32))


@inline
def combine_hashes(first: Any, second: Any) -> Any:
    """Return a polynomial hash of two integers. It needs `mix64` before its bits are used as an index."""
    return (np.uint64(first) + np.uint64(second)) * _MULTIPLIER ^ np.uint64(first) >> np.uint64(29)


@inline
def hash_nodes(tree: Tree, start: Any, end: Any, has_values: bool) -> Any:
    """Return the hash of the tokens of those nodes from `start` up to `end` that `tree` has."""
    digest = np.uint64(1)
    for node in range(max(start, 0), min(end, len(tree.nodes))):
        digest = combine_hashes(digest, get_token(tree, np.uint64(node), has_values))
    return digest


@kernel
def _select_unvisited(
    candidates: Population,
    has_values: bool,
    order: Array,
    groups: Array,
    visited: Array,
    is_filled: Array,
    selected: Array,
) -> None:
    """Fill `selected` in up to three passes over `order`, in which -1 replaces each selected candidate."""
    count = 0
    for phase in range(3):
        for position, index in enumerate(order):
            if count == len(selected) or index < 0 or (phase == 0 and is_filled[groups[index]]):
                continue
            tree = get_tree(candidates, index)
            digest = mix64(hash_nodes(tree, 0, len(tree.nodes), has_values))
            slot, tag = digest & np.uint64(VISITED_SLOTS - 1), np.int32(digest >> np.uint64(32))
            if phase == 2 or visited[slot] != tag:
                visited[slot], is_filled[groups[index]], order[position] = tag, True, -1
                selected[count] = index
                count += 1
