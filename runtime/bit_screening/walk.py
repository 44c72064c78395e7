"""A walk: a local search that edits one derivation repeatedly, and fills each edit's slots by screening.

An edit replaces a subtree by an entry of the bank, or by a context around that subtree or a descendant of it.
A context is a chain of gates, each in a slot of the previous one, whose other slots hold entries.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import RandomStream, create_stream, random_below, random_uniform
from gramgp.compiler.generation.tree_generator import sample_production
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Subtree, Tree, copy_nodes, measure_subtree
from gramgp.compiler.ir.production_tables import Limits, ProductionTables
from gramgp.compiler.jit.decorators import inline, kernel, subroutine
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.runtime.bit_screening import circuit as circuits
from gramgp.runtime.bit_screening.bank import COST_UNIT, Bank, draw_entry, screen_entries
from gramgp.runtime.bit_screening.circuit import (
    FIRST_GOAL,
    MAX_ARITY,
    MAX_CONTEXT_DEPTH,
    NONE,
    RESULT,
    Circuit,
)
from gramgp.runtime.variation.crossover import can_replace, get_symbol, replace_subtree

REPLACE_SHARE = 0.33  # of the edits, which insert a lone entry
HOIST_SHARE = 0.27  # of the edits, which keep a descendant; the others keep the whole subtree, if it errs
DEEPEN_PROBABILITY = 0.15  # that a context which could hold the kept subtree gets another gate
MAX_GATE_ATTEMPTS = 8
_INSERTION, BEST = 2, 3  # buffers of a workspace; the first two alternate as the current tree
_SLOT_GOAL = FIRST_GOAL + 2 * (MAX_CONTEXT_DEPTH + 1)


class WalkOptions(NamedTuple):
    """The length of a walk, and its cost function: `COST_UNIT` for each error, plus the size's cost."""

    edit_count: int
    size_cost: int
    tolerance: int  # an edit is accepted if it raises the cost by at most a uniform fraction of this
    limits: Limits


class Workspace(NamedTuple):
    """The edit that is being chosen, and the buffers of a walk."""

    gates: Array  # [depth, 2]: a production, and its slot that leads to the kept subtree
    entries: Array  # [depth, slot]: the entries in the other slots, or NONE. A lone entry is at [0, 0].
    operands: Array  # [depth, slot]: indices of vectors
    success_counts: Array  # [entry]: the accepted edits with it that lowered both the errors and the cost
    nodes: Array  # [buffer, node]
    values: Array


def allocate_workspace(bank: Bank, max_node_count: int) -> Workspace:
    """Return a workspace for trees of up to `max_node_count` nodes."""
    gates, (entries, operands) = (
        np.zeros((MAX_CONTEXT_DEPTH, 2), np.int64),
        np.zeros((2, MAX_CONTEXT_DEPTH, MAX_ARITY), np.int64),
    )
    shape = BEST + 1, max_node_count + flat_tree.COPY_STRIDE
    return Workspace(
        gates, entries, operands, np.zeros_like(bank.roots), np.empty(shape, np.int32), np.empty(shape)
    )


class _Walk(NamedTuple):
    circuit: Circuit
    bank: Bank
    work: Workspace
    options: WalkOptions
    stream: RandomStream


@inline
def _get_buffer(work: Workspace, index: Any) -> Tree:
    return Tree(work.nodes[index], work.values[index], np.int64(0))


@subroutine
def _draw_context(walk: _Walk, outer_symbol: int, inner_symbol: int) -> int:
    """Draw gates from `outer_symbol` down to `inner_symbol`, with entries. Return their count, or NONE."""
    circuit, work, stream, symbol = walk.circuit, walk.work, walk.stream, outer_symbol
    tables = circuit.tables
    for depth in range(MAX_CONTEXT_DEPTH):
        arity = production = 0
        for _ in range(MAX_GATE_ATTEMPTS):
            production = sample_production(tables, stream, symbol)
            is_gate = circuit.truth_tables[production] != NONE and tables.productions[production].weight > 0
            arity = circuits.get_arity(tables, production) * is_gate
            if arity and (tables.productions[production].size or symbol != inner_symbol):
                break
        if not arity:
            break
        hole, first_slot = random_below(stream, arity), np.int64(tables.productions[production].first_slot)
        work.gates[depth, 0], work.gates[depth, 1] = production, hole
        work.entries[depth, :] = NONE
        for slot in range(arity):
            if slot != hole:
                entry = draw_entry(walk.bank, stream, tables.slots[first_slot + slot, 0])
                if entry == NONE:
                    return NONE
                work.entries[depth, slot], work.operands[depth, slot] = entry, walk.bank.outputs[entry]
        symbol = tables.slots[first_slot + hole, 0]
        if symbol == inner_symbol and random_uniform(stream) >= DEEPEN_PROBABILITY:
            return depth + 1
    return NONE


@subroutine
def _fill_slot(walk: _Walk, depth: Any, slot: Any, goal: Any, symbol: Any, max_size: Any) -> int:
    """Put the best entry for `goal` in a slot of the edit, and return its size, or 0 if none fits."""
    bank, salt = walk.bank, random_below(walk.stream, 1 << 30)
    vectors = walk.circuit.vectors[goal : goal + 2]
    entry = screen_entries(walk.bank, vectors, symbol, max_size, walk.options.size_cost, salt)
    if entry == NONE:
        return 0
    walk.work.entries[depth, slot], walk.work.operands[depth, slot] = entry, bank.outputs[entry]
    return int(bank.sizes[entry])


@inline
def _fill_context(walk: _Walk, depth_count: Any, output: Any, max_size: Any) -> Any:
    """Screen each slot of the context around the vector `output`, from the inside out, and evaluate it.

    The bits are written to `RESULT`. Returns the size of the context, or NONE if it exceeds `max_size`.
    """
    tables, work, size, slot_goal = walk.circuit.tables, walk.work, 0, np.int64(_SLOT_GOAL)
    for depth in range(depth_count - 1):
        goal, operands = FIRST_GOAL + 2 * depth, get_pointer(work.operands[depth])
        circuits.derive_slot_goal(
            walk.circuit, work.gates[depth, 0], operands, work.gates[depth, 1], goal, goal + 2
        )
    for depth in range(depth_count - 1, -1, -1):
        production, hole, operands = (
            work.gates[depth, 0],
            work.gates[depth, 1],
            get_pointer(work.operands[depth]),
        )
        record, arity = tables.productions[production], circuits.get_arity(tables, production)
        operands[hole], size, first = output, size + record.size, random_below(walk.stream, arity)
        for offset in range(arity):
            slot = (first + offset) % arity
            if slot != hole:
                circuits.derive_slot_goal(
                    walk.circuit, production, operands, slot, FIRST_GOAL + 2 * depth, slot_goal
                )
                symbol = np.int64(tables.slots[np.int64(record.first_slot) + slot, 0])
                entry_size = _fill_slot(walk, depth, slot, slot_goal, symbol, max_size - size)
                if not entry_size:
                    return NONE
                size += entry_size
        output = np.int64(RESULT)
        circuits.apply_gate(walk.circuit, production, operands, output)
    return size if size <= max_size else NONE


@subroutine
def _append_subtree(walk: _Walk, tree: Tree, root: Any, level: Any, length: Any) -> Any:
    """Copy a subtree of `tree` to `level` at index `length` of the insertion, and return the new length."""
    subtree, out = measure_subtree(walk.circuit.tables, tree, root), _get_buffer(walk.work, _INSERTION)
    return copy_nodes(tree, root, subtree.end, out, length, level - subtree.level, True)


@inline
def _write_insertion(walk: _Walk, depth_count: Any, tree: Tree, kept: Any) -> Tree:
    """Return the subtree that the edit inserts. `kept` is a node of `tree`, or NONE for a lone entry."""
    work, bank, length = walk.work, walk.bank, np.int64(0)
    out = _get_buffer(work, _INSERTION)
    for depth in range(depth_count):
        out.nodes[length], out.values[length] = depth * LEVEL_UNIT + work.gates[depth, 0], 0.0
        length += 1
        for slot in range(work.gates[depth, 1]):
            length = _append_subtree(
                walk, bank.forest, bank.roots[work.entries[depth, slot]], depth + 1, length
            )
    source, root = (bank.forest, bank.roots[work.entries[0, 0]]) if kept == NONE else (tree, kept)
    length = _append_subtree(walk, source, root, depth_count, length)
    for depth in range(depth_count - 1, -1, -1):
        for entry in work.entries[depth, work.gates[depth, 1] :]:
            if entry != NONE:
                length = _append_subtree(walk, bank.forest, bank.roots[entry], depth + 1, length)
    return flat_tree.get_tree_view(out, length, 0)


@inline
def _draw_descendant(tables: ProductionTables, stream: RandomStream, tree: Tree, node: Any) -> Any:
    """Return the end of a random path down from `node`, whose length is geometric; `node` if it is a leaf."""
    while True:
        arity = circuits.get_arity(tables, flat_tree.get_production(tree.nodes[node]))
        if not arity:
            return node
        node += 1
        for _ in range(random_below(stream, arity)):
            node = measure_subtree(tables, tree, node).end
        if random_below(stream, 3):
            return node


@inline
def _choose_edit(walk: _Walk, tree: Tree, removed: Subtree) -> tuple[Any, Any, Any, Any]:
    """Choose an edit of the subtree `removed`, whose goal has been derived.

    Returns the depth of the context, the kept node or NONE, and the vector and size of the inserted subtree.
    The size is 0 if there is no edit.
    """
    circuit, work, stream, options = walk.circuit, walk.work, walk.stream, walk.options
    symbol, max_size = (
        get_symbol(circuit.tables, tree, removed.start),
        options.limits.size - tree.size + removed.size,
    )
    kind, kept = random_uniform(stream), removed.start
    if kind < REPLACE_SHARE:
        work.entries[0, :] = NONE
        size = _fill_slot(walk, np.int64(0), np.int64(0), np.int64(FIRST_GOAL), symbol, max_size)
        return 0, NONE, work.operands[0, 0], size
    is_correct = not circuits.count_differences(
        circuit.vectors, circuit.outputs[kept], FIRST_GOAL + 1, FIRST_GOAL
    )
    if is_correct or kind < REPLACE_SHARE + HOIST_SHARE:
        kept = _draw_descendant(circuit.tables, stream, tree, kept)
        if kept == removed.start:
            return 0, NONE, 0, 0
    kept_symbol, kept_size = (
        get_symbol(circuit.tables, tree, kept),
        measure_subtree(circuit.tables, tree, kept).size,
    )
    if walk.bank.first_entry[kept_symbol] == walk.bank.first_entry[kept_symbol + 1]:  # it may have no bits
        return 0, NONE, 0, 0
    if kept != removed.start and kept_symbol == symbol and random_below(stream, 2):
        return 0, kept, circuit.outputs[kept], kept_size
    depth_count = _draw_context(walk, symbol, kept_symbol)
    size = (
        NONE
        if depth_count == NONE
        else _fill_context(walk, depth_count, circuit.outputs[kept], max_size - kept_size)
    )
    return depth_count, kept, RESULT, 0 if size == NONE else size + kept_size


@kernel
def run_walk(
    circuit: Circuit, bank: Bank, work: Workspace, options: WalkOptions, root: int, key: int
) -> tuple[int, int, bool]:
    """Edit the program at node `root` of the bank's forest, and leave the best result in the buffer `BEST`.

    That has the lowest cost, among those without errors if any. Returns its length, its size, and whether it
    has no errors.
    """
    tables, stream, vectors = circuit.tables, create_stream(key, 0), circuit.vectors
    walk = _Walk(circuit, bank, work, options, stream)
    first_vector, buffer = circuit.first_forest_vector + len(bank.forest.nodes), 0
    start = measure_subtree(tables, bank.forest, root)
    length = copy_nodes(bank.forest, root, start.end, _get_buffer(work, 0), 0, 0, True)
    tree = best = flat_tree.get_tree_view(_get_buffer(work, 0), length, start.size)
    min_cost, error_count, is_new = 1 << 62, 0, True
    for edit in range(options.edit_count + 1):
        if is_new:
            circuits.evaluate_nodes(circuit, tree, first_vector)
            error_count = circuits.count_differences(
                vectors, circuit.outputs[0], circuits.TARGET, circuits.ONES
            )
            cost, is_new = (
                COST_UNIT * error_count + options.size_cost * tree.size - ((error_count == 0) << 60),
                False,
            )
            if cost <= min_cost:
                min_cost, best = cost, flat_tree.copy_tree(tree, _get_buffer(work, BEST), True)
        node = random_below(stream, len(tree.nodes))
        if edit == options.edit_count or not circuits.derive_node_goal(circuit, tree, node):
            continue
        removed = measure_subtree(tables, tree, node)
        depth_count, kept, output, size = _choose_edit(walk, tree, removed)
        if not size:
            continue
        added_errors = circuits.count_differences(vectors, output, FIRST_GOAL + 1, FIRST_GOAL)
        added_errors -= circuits.count_differences(vectors, circuit.outputs[node], FIRST_GOAL + 1, FIRST_GOAL)
        added_cost = COST_UNIT * added_errors + options.size_cost * (size - removed.size)
        if added_cost > options.tolerance * random_uniform(stream):
            continue
        if size >= removed.size and not circuits.count_differences(
            vectors, output, circuit.outputs[node], circuits.ONES
        ):
            continue
        insertion = _write_insertion(walk, depth_count, tree, kept)
        inserted = measure_subtree(tables, insertion, np.int64(0))
        if can_replace(tree, removed, inserted, options.limits):
            buffer, is_new = 1 - buffer, True
            tree = replace_subtree(tree, removed, insertion, inserted, _get_buffer(work, buffer), True)
            for depth in range(max(depth_count, kept == NONE) if added_errors < 0 and added_cost < 0 else 0):
                for entry in work.entries[depth]:
                    if entry != NONE:
                        work.success_counts[entry] += 1
    return len(best.nodes), best.size, min_cost < 0
