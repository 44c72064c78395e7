"""Generates random derivation trees by production weight, within the depth and size limits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation import splitmix
from gramgp.compiler.generation.splitmix import RandomStream, random_uniform
from gramgp.compiler.ir import flat_tree, production_tables
from gramgp.compiler.ir.flat_tree import COPY_STRIDE, LEVEL_UNIT, Population, Tree
from gramgp.compiler.ir.production_tables import INFINITE_SIZE, Limits, ProductionTables
from gramgp.compiler.jit.decorators import inline, kernel, subroutine
from gramgp.compiler.simd.intrinsics import get_slice

MAX_DEPTH_ATTEMPTS = 200  # trees that are generated in search of one of exactly the requested depth
ATTEMPTS_PER_DEPTH = 20  # duplicates after which the requested depth is incremented
MAX_DEPTH_INCREMENTS = 5
MAX_CONSECUTIVE_DUPLICATES = 20  # accepted duplicates after which the language is assumed to be exhausted


@inline
def _compute_min_size(tables: ProductionTables, production: Any, levels: Any) -> Any:
    """Return the minimum size of a derivation from the record `production` with at most `levels` levels."""
    size = production.size
    for slot in range(production.first_slot, production.end_slot):
        size += tables.min_sizes[tables.slots[slot, 0], levels - 1]
    return size


@inline
def bisect_right(ascending: Array, value: Any) -> Any:
    """Return the number of elements of `ascending` that are at most `value`, by branchless binary search."""
    low, span = 0, len(ascending) + 1
    while span > 1:
        half = span >> 1
        low += half * (ascending[np.uint64(low + half - 1)] <= value)
        span -= half
    return low


@inline
def sample_production(tables: ProductionTables, stream: RandomStream, symbol: Any) -> Any:
    """Return the index of a production of `symbol`, sampled in proportion to its weight."""
    first, last = tables.first_alternative[symbol], tables.first_alternative[symbol + 1] - 1
    offset = bisect_right(get_slice(tables.cumulative_weights, first, last), symbol + random_uniform(stream))
    return tables.alternatives[first + offset]


@inline
def _sample_within(tables: ProductionTables, rng: RandomStream, symbol: Any, levels: Any, size: Any) -> Any:
    """Sample by weight among the productions of `symbol` that can be completed within `levels` and `size`.

    Returns the production's index and its minimum size, which is INFINITE_SIZE if no production fits.
    It tries rejection sampling three times, and then falls back to weighted reservoir sampling.
    """
    for _ in range(3):
        sample = sample_production(tables, rng, symbol)
        production = tables.productions[sample]
        min_size = _compute_min_size(tables, production, levels)
        if min_size <= size and production.weight > 0:
            return sample, min_size
    min_size, total_weight = INFINITE_SIZE, 0.0
    for index in range(tables.first_alternative[symbol], tables.first_alternative[symbol + 1]):
        production = tables.productions[tables.alternatives[index]]
        if production.weight > 0 and _compute_min_size(tables, production, levels) <= size:
            total_weight += production.weight
            if random_uniform(rng) <= production.weight / total_weight:
                sample, min_size = tables.alternatives[index], _compute_min_size(tables, production, levels)
    return sample, min_size


@inline
def sample_value(tables: ProductionTables, stream: RandomStream, production: Any) -> Any:
    """Return a random value for a node of the record `production`, or 0 if it holds no value.

    The distribution is uniform, except that a real with an infinite bound is heavy-tailed.
    """
    low, high = production.low, production.high
    if production.value == production_tables.NO_VALUE:
        return 0.0
    if production.value == production_tables.LISTED_VALUE:
        return tables.choices[int(low) + splitmix.random_below(stream, high - low)]
    fraction = random_uniform(stream)
    if production.value != production_tables.REAL_VALUE:
        return min(low + np.floor(fraction * (high - low + 1)), high)
    if low > -np.inf and high < np.inf:
        return min(max((1 - fraction) * low + fraction * high, low), high)
    offset = splitmix.random_heavy_tailed(stream)
    return low + abs(offset) if low > -np.inf else high - abs(offset) if high < np.inf else offset


@subroutine
def generate_tree(
    tables: ProductionTables, rng: RandomStream, symbol: Any, limits: Limits, out: Tree
) -> Tree:
    """Write a random derivation of `symbol` within `limits` to the buffer `out`, and return a view of it.

    The view has no nodes if there is no such derivation. Pending slots are kept on a stack at the end of
    `out`. The minimum size of each is reserved, so generation never has to backtrack.
    """
    top = bottom = len(out.nodes) - 1
    out.nodes[top] = symbol
    slack = limits.size - tables.min_sizes[symbol, limits.depth + 1]
    length = 0
    while top <= bottom:
        symbol, level = flat_tree.get_production(out.nodes[top]), flat_tree.get_level(out.nodes[top])
        top += 1
        levels = limits.depth + 1 - level
        max_size = slack + tables.min_sizes[symbol, levels]
        sample, min_size = _sample_within(tables, rng, symbol, levels, max_size)
        if min_size >= INFINITE_SIZE:
            return flat_tree.get_tree_view(out, 0, 0)
        slack = max_size - min_size
        production = tables.productions[sample]
        out.nodes[length] = level * LEVEL_UNIT + sample
        out.values[length] = sample_value(tables, rng, production)
        length += 1
        for slot in range(np.int64(production.end_slot) - 1, np.int64(production.first_slot) - 1, -1):
            top -= 1
            out.nodes[top] = (level + 1) * LEVEL_UNIT + tables.slots[slot, 0]
    return flat_tree.get_tree_view(out, length, limits.size - slack)


@inline
def find_min_depth(tables: ProductionTables, symbol: Any, limits: Limits) -> Any:
    """Return the minimum depth of a derivation of `symbol` within `limits.size`, at most `limits.depth`."""
    depth = 0
    while depth < limits.depth and tables.min_sizes[symbol, depth + 1] > limits.size:
        depth += 1
    return depth


def find_max_depth(tables: ProductionTables, limits: Limits) -> int:
    """Return an upper bound on the depth of a program's derivation within `limits`."""
    records, min_sizes = tables.productions[: len(tables.alternatives)], tables.min_sizes[:, -1]
    parents = np.repeat(np.arange(len(records)), records["end_slot"] - records["first_slot"])
    heads, children = records["symbol"][parents], tables.slots[:, 0]
    totals = records["size"] + np.bincount(parents, min_sizes[children], len(records))
    # By slot, the minimum size of its production's derivation without the slot's own subtree.
    context_sizes = np.where(records["weight"] > 0, totals, np.inf)[parents] - min_sizes[children]
    sizes = min_sizes.astype(np.float64)  # by symbol, the minimum size of a derivation of at least `depth`
    sizes[records["symbol"][records["drawn"] > 0]] = np.inf
    for depth in range(limits.depth):
        candidates, sizes = context_sizes + sizes[children], np.full(len(sizes), np.inf)
        np.minimum.at(sizes, heads, candidates)
        if sizes[0] > limits.size:
            return depth
    return limits.depth


@inline
def generate_tree_at_depth(
    tables: ProductionTables, stream: RandomStream, depth: Any, max_depth: Any, limits: Limits, out: Tree
) -> Tree:
    """Write a program's derivation with exactly the given `depth` to `out`, and return a view of it.

    `depth` is first clamped to the feasible range. A shallower tree is accepted after MAX_DEPTH_ATTEMPTS, or
    at once if `depth` exceeds `max_depth`, which is the result of `find_max_depth`.
    """
    is_reachable = min(depth, limits.depth) <= max_depth
    depth = min(max(depth, find_min_depth(tables, 0, limits)), limits.depth)
    attempts_left = MAX_DEPTH_ATTEMPTS if is_reachable else 1
    while True:
        tree = generate_tree(tables, stream, np.int64(0), Limits(depth, limits.size), out)
        attempts_left -= 1
        if not attempts_left or flat_tree.measure_subtree(tables, tree, np.int64(0)).height == depth:
            return tree


@inline
def has_capacity(population: Population, index: Any, limits: Limits) -> bool:
    """Return whether the buffer of program `index` can hold any tree within `limits`, with its slot stack."""
    end = population.starts[index] + limits.size * (limits.depth + 2) + 2 * COPY_STRIDE
    return bool(end < len(population.nodes))


@inline
def _insert_hash(tree: Tree, hashes: Array) -> bool:
    """Insert the hash of `tree` into `hashes`, and return whether it was absent.

    `hashes` is an open-addressing table whose length is a power of two. Zero marks an empty bucket.
    """
    key = np.uint64(0)
    for index in range(len(tree.nodes)):
        value_bits = np.float64(tree.values[index]).view(np.uint64)
        key = splitmix.mix64(key + np.uint64(tree.nodes[index]) + value_bits + np.uint64(1))
    key |= np.uint64(1)
    bucket = np.int64(key >> np.uint64(32)) & (len(hashes) - 1)
    while hashes[bucket] != 0 and hashes[bucket] != key:
        bucket = (bucket + 1) & (len(hashes) - 1)
    is_new = hashes[bucket] == 0
    hashes[bucket] = key
    return bool(is_new)


@kernel
def _generate_distinct_trees(
    tables: ProductionTables, depths: Any, limits: Limits, key: int, seen: Array, out: Population
) -> bool:
    """Fill `out` as `initialize_population` describes, with `seen` as the hash table of its trees.

    `depths` is the inclusive range, followed by the result of `find_max_depth`. Returns False if `out` has
    too little capacity.
    """
    for bucket in range(len(seen)):
        seen[bucket] = 0
    duplicate_count = 0
    for index in range(len(out.sizes)):
        if not has_capacity(out, index, limits):
            return False
        stream, buffer = splitmix.create_stream(key, index), flat_tree.get_tree_buffer(out, index)
        attempts = 0
        while True:
            depth = depths[0] + index % (depths[1] - depths[0] + 1) + attempts // ATTEMPTS_PER_DEPTH
            tree = generate_tree_at_depth(tables, stream, depth, depths[2], limits, buffer)
            attempts += 1
            if duplicate_count >= MAX_CONSECUTIVE_DUPLICATES:
                break
            if _insert_hash(tree, seen):
                duplicate_count = 0
                break
            if attempts == ATTEMPTS_PER_DEPTH * MAX_DEPTH_INCREMENTS:
                duplicate_count += 1
                break
        flat_tree.commit_tree(out, index, tree, np.nan)
    return True


def allocate_and_fill(
    count: int, nodes: int, limits: Limits, fill: Callable[[Population], bool], has_values: bool = True
) -> Population:
    """Return a population of `count` programs that `fill` has written.

    `nodes` estimates their total node count. If `fill` returns False, it is retried with twice the capacity.
    """
    # A power of two lets the allocator reuse an earlier generation's memory, which saves page faults.
    capacity = 1 << (nodes + limits.max_node_count + 2 * COPY_STRIDE).bit_length()
    while not fill(population := flat_tree.allocate_population(count, capacity, has_values)):
        capacity *= 2
    return population


def initialize_population(
    tables: ProductionTables, count: int, depths: tuple[int, int], limits: Limits, key: int
) -> Population:
    """Return `count` derivations, whose depths cycle through the inclusive range `depths`.

    They are distinct unless the language is too small. Program `i` draws from stream `i` of `key`.
    """
    highest_depth = min(depths[1] + MAX_DEPTH_INCREMENTS, limits.depth)
    bounds = *depths, find_max_depth(tables, Limits(highest_depth, limits.size))
    seen = np.empty(2 << count.bit_length(), np.uint64)
    fill = partial(_generate_distinct_trees, tables, bounds, limits, key, seen)
    return allocate_and_fill(count, count * min(limits.max_node_count, 64), limits, fill, tables.has_values)
