"""Point, hoist, insertion and subtree mutation. Each keeps a program a derivation within the limits."""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.generation import splitmix, tree_generator
from gramgp.compiler.generation.splitmix import RandomStream, random_below, random_uniform
from gramgp.compiler.generation.tree_generator import bisect_right, find_min_depth, generate_tree
from gramgp.compiler.ir.flat_tree import (
    Population,
    Subtree,
    Tree,
    get_production,
    get_tree_buffer,
    measure_subtree,
)
from gramgp.compiler.ir.production_tables import LISTED_VALUE, NO_VALUE, REAL_VALUE, Limits, ProductionTables
from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.simd.intrinsics import get_slice
from gramgp.runtime.variation.crossover import (
    NO_SUBTREE,
    can_replace,
    draw_matching_node,
    get_symbol,
    replace_subtree,
)

MAX_MUTATION_ATTEMPTS = 12


class MutationOptions(NamedTuple):
    """The probability that an offspring is mutated, the shares of the kinds of mutation, and their limits."""

    rate: float
    point_share: float
    nesting_share: float  # half hoist and half insertion; the remaining share is subtree mutation
    extra_depth: int  # the maximum depth of a new subtree beyond the minimum depth of its symbol
    limits: Limits
    varies_insertion_depth: bool = False  # whether an insertion has 1 to `extra_depth` extra levels, not 1


@inline
def _perturb_value(tables: ProductionTables, stream: RandomStream, production: Any, value: float) -> Any:
    """Return `value` moved by a heavy-tailed random step, within the domain of `production`."""
    low, high, offset = production.low, production.high, splitmix.random_heavy_tailed(stream)
    if production.value == REAL_VALUE:
        return min(max(value + 0.2 * offset * (abs(value) if value else 1.0), low), high)
    offset = np.sign(offset) * np.ceil(abs(offset) * (high - low) / 16)
    if production.value != LISTED_VALUE:
        return min(max(value + offset, low), high)
    index = low + bisect_right(get_slice(tables.choices, int(low), int(high)), value) - 1
    return tables.choices[int(min(max(index + offset, low), high - 1))]


@inline
def _mutate_node(
    tables: ProductionTables, stream: RandomStream, tree: Tree, node: Any, max_size: Any, out: Tree
) -> Any:
    """Write to the start of `out` the `node` of `tree` with a perturbed value or another production.

    The production has the same children. Returns the tree's new size, or 0 if no replacement was found.
    """
    old_index = get_production(tree.nodes[node])
    old, out.nodes[0] = tables.productions[old_index], tree.nodes[node]
    if old.value != NO_VALUE and random_uniform(stream) < 0.6:
        out.values[0] = _perturb_value(tables, stream, old, tree.values[node])
        return tree.size
    for _ in range(MAX_MUTATION_ATTEMPTS):
        new_index = tree_generator.sample_production(tables, stream, np.int64(old.symbol))
        new = tables.productions[new_index]
        size, differs = tree.size - old.size + new.size, new_index != old_index or new.value != NO_VALUE
        if differs and new.shape == old.shape and new.weight > 0 and size <= max_size:
            out.nodes[0] += new_index - old_index
            out.values[0] = tree_generator.sample_value(tables, stream, new)
            return size
    return 0


@subroutine
def draw_mutation(
    tables: ProductionTables, stream: RandomStream, tree: Tree, options: MutationOptions, scratch: Population
) -> tuple[Subtree, Tree, Subtree]:
    """Return the nodes that one mutation removes from `tree`, a donor, and the donor's nodes to insert.

    If every attempt fails, both ranges are empty. It overwrites the first two buffers of `scratch`.
    """
    kind, limits, buffer = random_uniform(stream), options.limits, get_tree_buffer(scratch, 0)
    for _ in range(MAX_MUTATION_ATTEMPTS):
        node, root = random_below(stream, len(tree.nodes)), 0
        if kind < options.point_share:
            size = _mutate_node(tables, stream, tree, node, limits.size, buffer)
            if size:
                return Subtree(node, node + 1, 0, tree.size, 0), buffer, Subtree(0, 1, 0, size, 0)
            continue
        removed, symbol, donor = measure_subtree(tables, tree, node), get_symbol(tables, tree, node), tree
        is_hoist = kind < options.point_share + options.nesting_share / 2
        is_nesting = kind < options.point_share + options.nesting_share
        free = Limits(limits.depth - removed.level, limits.size - tree.size + removed.size)
        start, end = node, removed.end
        if not is_hoist:
            extra_depth = 1 if is_nesting else random_below(stream, options.extra_depth + 1)
            if is_nesting and options.varies_insertion_depth:
                extra_depth += random_below(stream, options.extra_depth)
            depth = min(find_min_depth(tables, symbol, free) + extra_depth, free.depth)
            donor = generate_tree(tables, stream, symbol, Limits(depth, free.size), buffer)
            start, end = 0, len(donor.nodes)
        if is_nesting:
            root = draw_matching_node(tables, stream, donor, start + 1, end, symbol)
        if root < 0 or not end:
            continue
        part = measure_subtree(tables, donor, root)
        if is_hoist or not is_nesting:  # a descendant or a new subtree replaces the removed one
            return removed, donor, part
        if can_replace(donor, part, removed, free):  # the removed subtree replaces a part of the new one
            donor = replace_subtree(
                donor, part, tree, removed, get_tree_buffer(scratch, 1), tables.has_values
            )
            return removed, donor, Subtree(0, len(donor.nodes), 0, donor.size, 0)
    return NO_SUBTREE, tree, NO_SUBTREE
