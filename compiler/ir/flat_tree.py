"""Derivation trees and populations as flat arrays, and the kernel helpers that read and copy them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.compiler.simd.intrinsics import get_pointer, get_slice, prefetch_element
from gramgp.compiler.simd.numba_extension import load_vector, store_vector

LEVEL_UNIT = 1 << 24  # a node is the int32 `level * LEVEL_UNIT + production`
COPY_STRIDE = 16  # nodes are copied this many at a time, so each buffer ends with this much padding
PREFETCHED_NODES = 128


class Tree(NamedTuple):
    """A derivation in preorder, with its root at level 0. Every subtree is a contiguous slice."""

    nodes: Array
    values: Array  # parallel to `nodes`: the sampled value in a random terminal's node
    size: Any  # the number of operators and leaves in the printed program


class Population(NamedTuple):
    """Trees that are stored end to end, followed by at least COPY_STRIDE elements of padding.

    Program `i` occupies `starts[i]:starts[i + 1]` of `nodes` and `values`. Its loss is NaN until it has been
    evaluated, and infinite if it is invalid.
    """

    nodes: Array
    values: Array
    starts: Array
    sizes: Array
    losses: Array

    def extract_tree(self, index: int) -> Tree:
        """Return a copy of the tree of program `index`, without padding."""
        start, end = self.starts[index], self.starts[index + 1]
        return Tree(self.nodes[start:end].copy(), self.values[start:end].copy(), int(self.sizes[index]))

    def extract_trees(self) -> list[Tree]:
        """Return a copy of the tree of every program."""
        return list(map(self.extract_tree, range(len(self.sizes))))


@lru_cache(maxsize=1)
def _get_shared_zeros(length: int) -> Array:
    return np.zeros(length)


def allocate_population(count: int, node_count: int, has_values: bool = True) -> Population:
    """Return an uninitialized population with capacity for `count` programs of `node_count` nodes in all.

    Unless it `has_values`, its `values` are zeros that other populations share, and must remain zeros.
    """
    length = node_count + COPY_STRIDE
    nodes, values = np.empty(length, np.int32), np.empty(length) if has_values else _get_shared_zeros(length)
    starts, sizes = np.zeros(count + 1, np.int64), np.empty(count, np.int64)
    return Population(nodes, values, starts, sizes, np.empty(count))


def build_population(trees: Sequence[Tree]) -> Population:
    """Return a population of copies of `trees`, with NaN losses."""
    return Population(
        np.concatenate([*(tree.nodes for tree in trees), np.zeros(COPY_STRIDE, np.int32)]),
        np.concatenate([*(tree.values for tree in trees), np.zeros(COPY_STRIDE)]),
        np.cumsum([0, *(len(tree.nodes) for tree in trees)]),
        np.array([tree.size for tree in trees], np.int64),
        np.full(len(trees), np.nan),
    )


def repeat_tree(tree: Tree, count: int) -> Population:
    """Return a population of `count` copies of `tree`, with NaN losses."""
    length = len(tree.nodes)
    nodes, values = np.zeros(count * length + COPY_STRIDE, np.int32), np.zeros(count * length + COPY_STRIDE)
    nodes[:-COPY_STRIDE].reshape(count, length)[:] = tree.nodes
    values[:-COPY_STRIDE].reshape(count, length)[:] = tree.values
    starts = np.arange(count + 1) * length
    return Population(nodes, values, starts, np.full(count, tree.size, np.int64), np.full(count, np.nan))


def concatenate_populations(*populations: Population) -> Population:
    """Return a new population of the programs of one or more `populations` in order, with their losses."""
    nodes, values, starts, offset = [], [], [populations[0].starts[:1]], 0
    for population in populations:
        end = population.starts.item(-1)
        nodes.append(population.nodes[:end])
        values.append(population.values[:end])
        starts.append(population.starts[1:] + offset)
        offset += end
    return Population(
        np.concatenate([*nodes, np.zeros(COPY_STRIDE, np.int32)]),
        np.concatenate([*values, np.zeros(COPY_STRIDE)]),
        np.concatenate(starts),
        np.concatenate([population.sizes for population in populations]),
        np.concatenate([population.losses for population in populations]),
    )


def take_programs(population: Population, indices: Array) -> Population:
    """Return a new population of the programs at `indices`, with their losses. Indices may repeat."""
    result = allocate_population(len(indices), int(np.diff(population.starts)[indices].sum()))
    _copy_programs(population, indices, result)
    return result


@inline
def get_production(node: Any) -> Any:
    return node & (LEVEL_UNIT - 1)


@inline
def get_level(node: Any) -> Any:
    return node >> 24


@inline
def get_tree(population: Population, index: Any) -> Tree:
    """Return a view of the tree of program `index`."""
    start, end = population.starts[index], population.starts[index + 1]
    nodes, values = get_slice(population.nodes, start, end), get_slice(population.values, start, end)
    return Tree(nodes, values, population.sizes[index])


@inline
def prefetch_tree(population: Population, index: Any) -> None:
    """Start loading the first nodes of program `index` into the CPU cache."""
    for offset in range(0, PREFETCHED_NODES, COPY_STRIDE):
        prefetch_element(population.nodes, population.starts[np.uint64(index)] + offset)


@inline
def get_tree_buffer(population: Population, index: Any) -> Tree:
    """Return the free memory in which to write program `index`. All earlier programs must be committed."""
    start, end = population.starts[index], len(population.nodes)
    return Tree(
        get_slice(population.nodes, start, end), get_slice(population.values, start, end), np.int64(0)
    )


@inline
def commit_tree(population: Population, index: Any, tree: Tree, loss: float) -> None:
    """Record the length, size and `loss` of a `tree` that was written to the buffer of program `index`."""
    population.starts[index + 1] = population.starts[index] + len(tree.nodes)
    population.sizes[index] = tree.size
    population.losses[index] = loss


@inline
def copy_nodes(tree: Tree, start: Any, end: Any, out: Tree, index: Any, shift: Any, has_values: bool) -> Any:
    """Copy nodes `start:end` of `tree` to `out` at `index`, adding `shift` to their levels.

    Returns the index in `out` after the last node. Up to COPY_STRIDE - 1 elements beyond it are overwritten.
    """
    for offset in range(0, end - start, COPY_STRIDE):
        nodes = load_vector(tree.nodes, start + offset, COPY_STRIDE)
        store_vector(out.nodes, index + offset, nodes + shift * LEVEL_UNIT)
        if has_values:
            store_vector(out.values, index + offset, load_vector(tree.values, start + offset, COPY_STRIDE))
    return index + end - start


@inline
def get_tree_view(buffer: Tree, length: Any, size: Any) -> Tree:
    """Return the first `length` nodes of `buffer` as a tree whose program has the given `size`."""
    return Tree(get_slice(buffer.nodes, 0, length), get_slice(buffer.values, 0, length), size)


@inline
def copy_tree(tree: Tree, buffer: Tree, has_values: bool) -> Tree:
    """Copy `tree` to the start of `buffer`, and return a view of the copy."""
    return get_tree_view(buffer, copy_nodes(tree, 0, len(tree.nodes), buffer, 0, 0, has_values), tree.size)


class Subtree(NamedTuple):
    """The slice `start:end` of a tree's nodes, with the level of its root and its program size."""

    start: int
    end: Any
    level: int
    size: Any
    height: int  # the number of levels of non-terminals below its root


@inline
def measure_subtree(tables: ProductionTables, tree: Tree, start: Any) -> Subtree:
    """Return the extent, size and height of the subtree whose root is node `start` of `tree`."""
    nodes, productions = get_pointer(tree.nodes), tables.productions
    level, end, size, max_level = get_level(nodes[start]), np.int64(start), 0, -1
    while True:
        production = productions[get_production(nodes[end])]
        size += production.size
        max_level = max(max_level, get_level(nodes[end]) - production.drawn)
        end += 1
        if end == len(tree.nodes) or get_level(nodes[end]) <= level:
            break
    return Subtree(start, end, level, size, max_level - level)


@kernel
def _copy_programs(population: Population, indices: Array, result: Population) -> None:
    """Fill `result` with the programs of `population` at `indices`."""
    for position, index in enumerate(indices):
        tree = copy_tree(get_tree(population, index), get_tree_buffer(result, position), True)
        commit_tree(result, position, tree, population.losses[index])
