"""The edits that no first-order analysis can rank: deleting a part, or applying a production to it.

Each is matched to the old node's magnitude, so that the constants start near their best values.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import random_below, random_uniform
from gramgp.compiler.generation.tree_generator import bisect_right
from gramgp.compiler.ir.flat_tree import Population, get_tree
from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.simd.intrinsics import reinterpret
from gramgp.runtime.screening import instantiation
from gramgp.runtime.screening import operator_tables as roles
from gramgp.runtime.screening.bank import Bank
from gramgp.runtime.screening.expression_graph import Graph, add_call, add_constant, apply_role
from gramgp.runtime.screening.instantiation import VARIANT_COUNT
from gramgp.runtime.screening.operator_tables import NONE, OperatorTables
from gramgp.runtime.screening.products import add_monomial, build_product, list_factors, multiply_by_power
from gramgp.runtime.screening.replacement import (
    SCALED,
    SCALED_AND_SHIFTED,
    UNSCALED,
    Editor,
    submit_edit,
)

_INNER_EXPONENTS = (1.0, 1.0, 1.0, 1.0, -1.0, -1.0, 0.5, -0.5)
_ARGUMENT_MAGNITUDES = (0.7, -0.7, 1.0, 1.5, -1.5, 3.0, -3.0)  # at the largest sample
LEAF_PROBABILITY = 0.8  # that a derived production is applied to a leaf of the node that it replaces
ARITHMETIC_WEIGHT = 0.1  # relative, for a production that screening covers


class Wrappers(NamedTuple):
    """The productions that can take an existing node, and the bank entries that fill their other slots."""

    productions: Array
    cumulative_weights: Array  # [2, production]: of the others, and of the derived ones
    entries: Array  # grouped by symbol, the most probable first
    first_entry: Array  # [symbol + 1]: offsets into `entries`
    derived_share: float  # of the edits that are no deletions


def list_wrappers(tables: OperatorTables, bank: Bank, is_derived: Array, derived_share: float) -> Wrappers:
    """Return the productions with an operator and a slot, weighted by the root of their probability."""
    records = tables.productions
    weights = np.sqrt(
        records["weight"] / np.bincount(records["symbol"], records["weight"])[records["symbol"]]
    )
    is_call = (records["end_slot"] > records["first_slot"]) & (records["size"] > 0) & (weights > 0)
    is_function = (tables.bodies >= 0) & (tables.operators["role"][tables.bodies.clip(0)] > roles.DIVIDE)
    weights *= np.where(np.add.reduceat(is_function, tables.body_starts[:-1]), 1, ARITHMETIC_WEIGHT)
    entries = bank.records["symbol"].argsort(kind="stable")
    offsets = bank.records["symbol"][entries].searchsorted(np.arange(len(tables.unit_productions) + 1))
    cumulative_weights = np.array([(weights * mask)[is_call].cumsum() for mask in (~is_derived, is_derived)])
    share = derived_share * bool((is_call & is_derived).any())
    return Wrappers(np.flatnonzero(is_call), cumulative_weights, entries, offsets, share)


@inline
def _strip_coefficient(graph: Graph, node: Any) -> int:
    """Return `g` if `node` is `c * g` or `g * c`, and otherwise `node`."""
    for index in range(2 if graph.nodes[node].role == roles.MULTIPLY else 0):
        if graph.nodes[graph.operands[node, index]].role == roles.CONSTANT:
            return int(graph.operands[node, 1 - index])
    return int(node)


@subroutine
def _add_new_constant(graph: Graph, role: Any, node: Any, variant: Any) -> int:
    """Add `node + c` or `node * c`, where `c` is scaled to the data as for `variant`."""
    tables, body = graph.tables, reinterpret(graph.stacks[2], np.int32)[:3]
    body[0], body[1], body[2] = tables.by_role[role], ~0, tables.by_role[roles.CONSTANT]
    graph.stacks[1, 0], graph.values[0] = node, roles.UNSCALED
    if body[0] == NONE or body[2] == NONE:
        return int(node)
    return instantiation.add_expression(graph, body, graph.values, variant)


@inline
def _draw_leaf(editor: Editor, node: Any) -> int:
    """Return a random leaf below `node` that is not a constant, or `node` if there is none."""
    leaf, count = node, 0
    for other in range(node - editor.graph.nodes[node].length + 1, node):
        if not editor.graph.nodes[other].arity and editor.graph.nodes[other].role != roles.CONSTANT:
            count += 1
            leaf = other if random_below(editor.stream, count) == 0 else leaf
    return int(leaf)


@subroutine
def _wrap_node(editor: Editor, bank: Population, wrappers: Wrappers, node: int, is_derived: bool) -> int:
    """Add a random production that has `node` in one slot, and bank entries in the others.

    If `is_derived`, so is the production. It has its own constants then, each of a random variant.
    """
    graph, stream, tables = editor.graph, editor.stream, editor.graph.tables
    weights, variant = wrappers.cumulative_weights[int(is_derived)], random_below(stream, VARIANT_COUNT)
    production = wrappers.productions[bisect_right(weights[:-1], weights[-1] * random_uniform(stream))]
    record, choice = tables.productions[production], 1.0 if is_derived else random_uniform(stream)
    slots = tables.slots[record.first_slot : record.end_slot, 0]
    node = _strip_coefficient(graph, node)
    if choice < 0.3:
        node = _add_new_constant(graph, roles.ADD, node, random_below(stream, VARIANT_COUNT))
    elif choice < 0.7 and len(slots) == 1:
        node = _add_new_constant(graph, roles.MULTIPLY, node, variant)
    hole, hole_count = NONE, 0
    for slot in range(len(slots) if node != NONE else 0):
        if graph.nodes[node].mask >> slots[slot] & 1:
            hole_count += 1
            hole = slot if random_below(stream, hole_count) == 0 else hole
    for slot, symbol in enumerate(slots):
        first, count = (
            wrappers.first_entry[symbol],
            wrappers.first_entry[symbol + 1] - wrappers.first_entry[symbol],
        )
        if hole == NONE or not (count or slot == hole):
            return NONE
        graph.stacks[1, slot] = node
        if slot != hole:
            tree = get_tree(bank, wrappers.entries[first + int((count + 1.0) ** random_uniform(stream) - 1)])
            graph.stacks[1, slot] = instantiation.add_expression(graph, tree.nodes, tree.values, variant)
    stride = random_below(stream, VARIANT_COUNT) if is_derived else 0
    return instantiation.add_production(graph, production, 0.0, variant + VARIANT_COUNT * stride)


@subroutine
def bend_factor(editor: Editor, node: int, base: int, exponent: float) -> int:
    """Add `node * (w(c * base) / base) ** exponent`, where `w` is a random function, shifted to be 0 at 0.

    Examples are sin(z), exp(z) - 1 and log(1 + z). For a small `c` the result is a multiple of `node`.
    """
    graph, stream, functions = editor.graph, editor.stream, editor.graph.tables.functions
    if base == NONE or not len(functions):
        return NONE
    function, peak = functions[random_below(stream, len(functions))], 0.0
    if graph.tables.by_role[roles.EXP] != NONE and random_uniform(stream) < 0.2:
        function = graph.tables.by_role[roles.EXP]
    for sample in graph.samples[base]:
        peak = sample if abs(sample) > abs(peak) else peak
    origin = add_call(graph, function, add_constant(graph, 0.0), NONE)
    if origin == NONE:
        return NONE
    rate, shift = (
        _ARGUMENT_MAGNITUDES[random_below(stream, len(_ARGUMENT_MAGNITUDES))] / peak,
        -graph.samples[origin, 0],
    )
    argument = add_monomial(graph, rate if shift else abs(rate), base, 1.0)
    if not abs(shift) < np.inf:
        argument, shift = apply_role(graph, roles.ADD, argument, add_constant(graph, 1.0)), 0.0
    call = add_call(graph, function, argument, NONE)
    if shift:
        call = apply_role(graph, roles.ADD, call, add_constant(graph, shift))
    return multiply_by_power(graph, multiply_by_power(graph, node, base, -exponent), call, exponent)


@inline
def _saturate_node(editor: Editor, node: Any) -> int:
    """Add `1 / (1 / node + c)` for a small `c`, with `exp(-u)` as the reciprocal of `exp(u)`."""
    graph = editor.graph
    if graph.nodes[node].role == roles.EXP:
        inverse = apply_role(graph, roles.EXP, add_monomial(graph, -1.0, graph.operands[node, 0], 1.0), NONE)
    else:
        inverse = add_monomial(graph, 0.0, node, -1.0)
    if inverse == NONE:
        return NONE
    smallest = np.inf
    for sample in graph.samples[inverse]:
        smallest = sample if abs(sample) < abs(smallest) else smallest
    shift = add_constant(graph, smallest * (0.5 if random_below(editor.stream, 2) else -0.3))
    return apply_role(
        graph, roles.DIVIDE, add_constant(graph, 1.0), apply_role(graph, roles.ADD, inverse, shift)
    )


@inline
def _change_exponent(editor: Editor, node: Any) -> int:
    """Add the product `node` with one exponent rounded, changed by a step, or made a constant to fit."""
    graph, stream = editor.graph, editor.stream
    count, coefficient = list_factors(editor.graph, node)
    index, choice = random_below(stream, count), random_below(stream, 7)
    exponent = graph.exponents[index]
    if count and exponent % 0.5 and choice < 3:  # a power and an exponential with the same slope
        base, sign = graph.factors[index], -1.0 if choice else 1.0
        rate = sign * exponent / graph.samples[base, 0] ** sign
        factor = apply_role(
            graph, roles.EXP, multiply_by_power(graph, add_constant(graph, rate), base, sign), NONE
        )
        graph.factors[index], graph.exponents[index] = factor, 1.0
    elif exponent % 0.5:
        graph.exponents[index] = np.rint(2 * exponent) / 2 if choice < 6 else np.rint(exponent)
    else:
        changed = (
            0.0,
            exponent + 1,
            exponent - 1,
            2 * exponent,
            exponent / 2,
            0.95 * exponent,
            1.05 * exponent,
        )
        graph.exponents[index] = changed[choice]
    return build_product(editor.graph, count, coefficient)


@subroutine
def apply_random_edit(editor: Editor, bank: Population, wrappers: Wrappers, deletion_share: float) -> None:
    """Submit one random edit at a random node. It is a deletion with the probability `deletion_share`.

    The uniform `choice` selects the kind of edit, so each threshold on it is a cumulative probability.
    """
    graph, stream = editor.graph, editor.stream
    old, choice, scaling = random_below(stream, editor.root + 1), random_uniform(stream), SCALED
    record, parent = graph.nodes[old], editor.parents[old]
    is_deletion = random_uniform(stream) < deletion_share
    if record.role == roles.CONSTANT:  # remove a coefficient that is near 1 or -1
        if parent == NONE or graph.nodes[parent].role != roles.MULTIPLY or not 0.5 < abs(record.value) < 2:
            return
        old, new, scaling = parent, _strip_coefficient(editor.graph, parent), UNSCALED
        parent = editor.parents[old]
        if record.value < 0 and parent != NONE and graph.nodes[parent].role == roles.ADD:
            other = graph.operands[parent, 0] + graph.operands[parent, 1] - old
            old, new = parent, apply_role(editor.graph, roles.SUBTRACT, other, new)
    elif is_deletion and (choice < 0.15 or not record.arity):
        new, scaling = add_constant(editor.graph, graph.samples[old, 0]), SCALED
    elif is_deletion:  # hoist an operand, or any descendant
        new = graph.operands[old, random_below(stream, record.arity)]
        new = old - 1 - random_below(stream, record.length - 1) if choice < 0.4 else new
        is_term = record.role == roles.ADD or record.role == roles.SUBTRACT
        scaling = SCALED_AND_SHIFTED if choice < 0.2 else UNSCALED if is_term and choice > 0.6 else SCALED
    elif wrappers.derived_share and random_uniform(stream) < wrappers.derived_share:
        new = _wrap_node(
            editor, bank, wrappers, _draw_leaf(editor, old) if choice < LEAF_PROBABILITY else old, True
        )
    elif choice < (0.4 if record.role == roles.EXP else 0.05):
        new = _saturate_node(editor, old)
    elif choice < 0.2:
        new = _change_exponent(editor, old)
    elif choice < 0.4:  # apply a function to a power of the node
        exponent = _INNER_EXPONENTS[random_below(stream, len(_INNER_EXPONENTS))]
        new = bend_factor(editor, old, add_monomial(graph, 0.0, old, exponent), 1 / exponent)
    elif choice < 0.5 and len(bank.sizes) > len(wrappers.entries):  # a learnt entry, likelier if heavier
        rank = int((len(bank.sizes) - len(wrappers.entries) + 1.0) ** random_uniform(stream) - 1)
        base = instantiation.add_entry(graph, bank, len(wrappers.entries) + rank)
        base = (
            NONE if base == NONE else add_monomial(graph, 0.0, base, 1.0 if random_below(stream, 3) else -1.0)
        )
        new = bend_factor(editor, old, base, 1.0 if random_below(stream, 2) else -1.0)
    elif len(wrappers.productions):  # apply a production to the node, or to a close descendant
        inner = old - random_below(stream, min(record.length, 6)) if choice < 0.7 else old
        new = _wrap_node(editor, bank, wrappers, inner, False)
        is_in_sum = parent != NONE and graph.nodes[parent].role == roles.ADD
        scaling = SCALED_AND_SHIFTED if random_uniform(stream) < (0.15 if is_in_sum else 0.4) else SCALED
    else:
        return
    if graph.tables.by_role[roles.CONSTANT] == NONE:
        scaling = UNSCALED
    submit_edit(editor, old, new, scaling)
