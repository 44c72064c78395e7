"""Subtree crossover, which exchanges subtrees that derive from the same non-terminal."""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import RandomStream, random_below
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, Subtree, Tree, copy_nodes, get_production, get_tree
from gramgp.compiler.ir.production_tables import Limits, ProductionTables
from gramgp.compiler.jit.decorators import inline

MAX_CROSSOVER_ATTEMPTS = 50


class CrossoverPoint(NamedTuple):
    """A parent's index in its population, and the subtree that it exchanges."""

    program: int
    subtree: Subtree


NO_SUBTREE = Subtree(0, 0, 0, 0, 0)  # replacing it by itself copies a tree
NO_POINT = CrossoverPoint(-1, NO_SUBTREE)


@inline
def draw_crossover_points(
    tables: ProductionTables, stream: RandomStream, parents: Population, pool: Array, at: Any, limits: Limits
) -> tuple[CrossoverPoint, CrossoverPoint]:
    """Draw a subtree of each of two parents, such that both children of their exchange are within `limits`.

    The first attempt is on the parents `pool[at]` and `pool[at + 1]`, and each later one on two random
    members of `pool`. Both points are `NO_POINT` if every attempt fails.
    """
    first, second = pool[at], pool[at + 1]
    for _ in range(MAX_CROSSOVER_ATTEMPTS):
        tree, other = get_tree(parents, first), get_tree(parents, second)
        node = random_below(stream, len(tree.nodes))
        match = draw_matching_node(tables, stream, other, 0, len(other.nodes), get_symbol(tables, tree, node))
        if match >= 0:
            removed = flat_tree.measure_subtree(tables, tree, node)
            inserted = flat_tree.measure_subtree(tables, other, match)
            if can_replace(tree, removed, inserted, limits) and can_replace(other, inserted, removed, limits):
                return CrossoverPoint(first, removed), CrossoverPoint(second, inserted)
        first, second = pool[random_below(stream, len(pool))], pool[random_below(stream, len(pool))]
    return NO_POINT, NO_POINT


@inline
def get_symbol(tables: ProductionTables, tree: Tree, node: Any) -> Any:
    """Return the non-terminal that the node at index `node` expands."""
    return np.int64(tables.productions[get_production(tree.nodes[np.uint64(node)])].symbol)


@inline
def draw_matching_node(
    tables: ProductionTables, stream: RandomStream, tree: Tree, start: Any, end: Any, symbol: Any
) -> Any:
    """Return the index of a uniformly drawn node from `start` up to `end` that expands `symbol`, or -1."""
    for _ in range(4 if end > start else 0):  # rejection sampling usually avoids the two scans below
        node = start + random_below(stream, end - start)
        if get_symbol(tables, tree, node) == symbol:
            return node
    match_count = 0
    for node in range(start, end):
        match_count += get_symbol(tables, tree, node) == symbol
    rank = random_below(stream, match_count)
    for node in range(start, end):
        rank -= get_symbol(tables, tree, node) == symbol
        if rank < 0:
            return node
    return -1


@inline
def can_replace(tree: Tree, old: Subtree, new: Subtree, limits: Limits) -> bool:
    """Return whether `tree` stays within `limits` if its subtree `old` is replaced by `new`."""
    return old.level + new.height <= limits.depth and tree.size - old.size + new.size <= limits.size


@inline
def has_same_productions(tree: Tree, old: Subtree, donor: Tree, new: Subtree) -> bool:
    """Return whether the subtree `old` of `tree` and `new` of `donor` are the same production sequence."""
    differences = np.int64(old.end - old.start != new.end - new.start)
    for offset in range(0 if differences else old.end - old.start):
        differences |= tree.nodes[np.uint64(old.start + offset)] ^ donor.nodes[np.uint64(new.start + offset)]
    return bool(get_production(differences) == 0)


@inline
def replace_subtree(tree: Tree, old: Subtree, donor: Tree, new: Subtree, out: Tree, has_values: bool) -> Tree:
    """Write to `out` a copy of `tree` with the subtree `new` of `donor` in place of `old`, and return it."""
    end = copy_nodes(tree, 0, old.start, out, 0, 0, has_values)
    end = copy_nodes(donor, new.start, new.end, out, end, old.level - new.level, has_values)
    end = copy_nodes(tree, old.end, len(tree.nodes), out, end, 0, has_values)
    return flat_tree.get_tree_view(out, end, tree.size - old.size + new.size)
