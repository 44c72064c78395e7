"""Turns a replacement for one node of a fitted program into a new program that derives from the grammar."""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import RandomStream, random_uniform
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.runtime.screening import operator_tables as roles
from gramgp.runtime.screening.expression_graph import (
    Graph,
    add_constant,
    apply_role,
    commit_node,
    write_derivation,
)
from gramgp.runtime.screening.linearization import Linearization, find_scale_exponents
from gramgp.runtime.screening.operator_tables import NONE
from gramgp.runtime.screening.products import build_product, is_product, list_factors

# How a replacement is matched to the magnitude of the old node: not at all; by a factor, where the old node
# is still one of its factors; by a factor; or by a factor and an added constant.
UNSCALED, SCALED_MULTIPLE, SCALED, SCALED_AND_SHIFTED = range(4)
RETRY_PROBABILITY = 0.03  # that a structure is fitted again, from other constants
NATURAL_SCALE_PROBABILITY = 0.35  # that a factor between 1/20 and 20 is omitted, if it needs a new constant


class Offspring(NamedTuple):
    """The programs that the edits of one parent have given so far."""

    length: Array  # [1]: the number of programs
    population: Population
    hashes: Array  # [program]


class Editor(NamedTuple):
    """What the edits of one parent share. The parent is nodes 0 to `root` of the graph."""

    graph: Graph
    model: Linearization
    stream: RandomStream
    root: int
    parents: Array  # [node]; NONE for the root
    limits: Limits
    visited: Array  # a direct-mapped cache of the hashes of fitted structures
    scratch: Array  # [row]
    offspring: Offspring


@inline
def _match_scale(graph: Graph, model: Linearization, old: Any, new: Any, shifts: Any) -> tuple[float, float]:
    """Return `a` and `b` such that `a * (new + b)` is near `old` on the samples. `b` needs `shifts`."""
    adjoints, lane_count, peak = model.adjoints[old], graph.samples.shape[1], 0.0
    for lane in range(lane_count):
        peak = max(peak, abs(adjoints[lane]))
    old_mean = new_mean = total = 0.0
    for lane in range(lane_count if shifts else 0):
        weight = (adjoints[lane] / peak) ** 2
        old_mean += weight * graph.samples[old, lane]
        new_mean += weight * graph.samples[new, lane]
        total += weight
    old_mean, new_mean = (old_mean / total, new_mean / total) if shifts else (0.0, 0.0)
    old_norm = new_norm = agreement = 0.0
    for lane in range(lane_count):
        old_term = adjoints[lane] * (graph.samples[old, lane] - old_mean)
        new_term = adjoints[lane] * (graph.samples[new, lane] - new_mean)
        old_norm, new_norm = old_norm + abs(old_term), new_norm + abs(new_term)
        agreement += old_term * np.sign(new_term)
    scale = math.copysign(old_norm / new_norm, agreement)
    return scale, old_mean / scale - new_mean


@inline
def _replace_node(editor: Editor, old: Any, new: Any, normalizes: Any) -> int:
    """Add the parent with `new` in place of `old`. If `normalizes`, each product on the way is shortened."""
    graph = editor.graph
    while new != NONE:
        parent = editor.parents[old]
        if normalizes and is_product(graph, new) and (parent == NONE or not is_product(graph, parent)):
            count, coefficient = list_factors(editor.graph, new)
            product = build_product(editor.graph, count, coefficient)
            new = product if product != NONE and graph.nodes[product].size < graph.nodes[new].size else new
        if parent == NONE:
            break
        is_constant = normalizes
        for index in range(graph.nodes[parent].arity):
            operand = new if graph.operands[parent, index] == old else graph.operands[parent, index]
            graph.operands[graph.node_count[0], index] = operand
            is_constant &= graph.nodes[operand].role == roles.CONSTANT
        old, new = parent, commit_node(editor.graph, graph.nodes[parent].operator, 0.0)
        new = add_constant(editor.graph, graph.samples[new, 0]) if is_constant and new != NONE else new
    return int(new)


@inline
def _append_offspring(editor: Editor, root: Any) -> bool:
    """Append `root` unless it was tried before or is not finite on the samples; return whether it derives."""
    graph, (count, population, hashes) = editor.graph, editor.offspring
    tree = write_derivation(
        editor.graph, root, 0, editor.limits, flat_tree.get_tree_buffer(population, count[0])
    )
    if not len(tree.nodes):
        return False
    key = graph.nodes[root].hash
    is_new = editor.visited[key % np.uint64(len(editor.visited))] != np.uint32(key >> np.uint64(32))
    is_new |= random_uniform(editor.stream) < RETRY_PROBABILITY
    for other in hashes[: count[0]]:
        is_new &= other != key
    for sample in graph.samples[root]:
        is_new &= abs(sample) < np.inf
    if is_new and count[0] + 1 < len(hashes):
        flat_tree.commit_tree(population, count[0], tree, math.nan)
        hashes[count[0]] = key
        count[0] += 1
    return True


@subroutine
def submit_edit(editor: Editor, old: int, new: int, scaling: int) -> bool:
    """Offer the parent with `new` in place of `old` as offspring, and return whether the grammar derives it.

    The factor that `scaling` asks for goes into the parent's constants if it can, or else into a new one.
    """
    graph, model, scaled, adjusted_count = editor.graph, editor.model, NONE, 0
    if new == NONE:
        return False
    if scaling != UNSCALED:
        scale, shift = _match_scale(graph, model, old, new, scaling == SCALED_AND_SHIFTED)
        if scaling == SCALED_AND_SHIFTED:
            new = apply_role(editor.graph, roles.ADD, new, add_constant(editor.graph, shift))
        is_scalable, exponents = find_scale_exponents(editor.model, old, editor.scratch), model.triangle[-1]
        for index in range(model.rank[0] if scaling != SCALED_MULTIPLE else 0):
            is_scalable &= not (
                exponents[index] and 0 <= old - model.constants[index] < graph.nodes[old].length
            )
        adjusted_count = model.rank[0] if is_scalable and 0 < abs(scale) < np.inf else 0
        for index in range(adjusted_count):
            sign = -1.0 if scale < 0 and exponents[index] % 2 == 1 else 1.0
            graph.nodes[model.constants[index]].value *= sign * abs(scale) ** exponents[index]
        is_natural = 0.05 < scale < 20 and random_uniform(editor.stream) < NATURAL_SCALE_PROBABILITY
        if not (is_scalable or is_natural):
            scaled = apply_role(editor.graph, roles.MULTIPLY, add_constant(editor.graph, scale), new)
    is_derived = False
    for attempt in range(4):
        root = _replace_node(editor, old, scaled if attempt < 2 else new, attempt % 2 == 0)
        is_derived = _append_offspring(editor, root)
        if is_derived or (root != NONE and graph.nodes[root].mask & 1 and attempt >= 2):
            break
    for node in model.constants[:adjusted_count]:
        graph.nodes[node].value = graph.samples[node, 0]
    return is_derived
