"""Evaluates every node of a derivation as a bit vector, and finds the rows on which a node matters.

The bit of a `bool` node is its value, and that of a class-valued node is whether it is the row's class. So
`if(Test, Tree, Tree)` is a multiplexer like any other, and a set of rules is right where its bit is set.

A gate is a production that maps the bits of its slots to its own. Any other node that has bits, such as a
`split()`, is the root of an atom, which the interpreter evaluates and no edit enters.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Tree, get_production
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.simd.intrinsics import count_ones, get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, store_vector

NONE = -1
MAX_ARITY = 6  # of a gate
STRIDE = 4  # the word count of a vector is a multiple of this
MAX_CONTEXT_DEPTH = 3

# The indices of the first vectors. A goal is a care set, followed by the desired bits on those rows.
ZEROS, ONES, TARGET, IF_CLEAR, IF_SET, RESULT, FIRST_GOAL = range(7)
FIRST_TRUTH_TABLE = FIRST_GOAL + 2 * (MAX_CONTEXT_DEPTH + 2)


class Circuit(NamedTuple):
    """Bit vectors, and the links between the nodes of the tree that was last evaluated.

    A tree's `values` are indices of nodes of the bank's forest, which is where its atoms were evaluated.
    Bits beyond the last row are 0, in `ONES` too.
    """

    tables: ProductionTables
    truth_tables: Array  # [production]: the first of a gate's 2 ** arity vectors, or NONE
    vectors: Array  # [vector, word]
    first_forest_vector: int
    outputs: Array  # [node]: the index of its vector
    operands: Array  # [node, slot]: the outputs of its children
    parents: Array  # [node, 2]: its parent, and which of the parent's slots it fills
    stack: Array
    cofactors: Array  # [2 ** MAX_ARITY * STRIDE]


def allocate_circuit(
    tables: ProductionTables, truth_tables: Array, first_vectors: Array, node_count: int
) -> Circuit:
    """Return a circuit for `node_count` nodes, whose vectors follow a copy of `first_vectors`."""
    vectors = np.empty((len(first_vectors) + node_count, first_vectors.shape[1]), np.int64)
    vectors[: len(first_vectors)] = first_vectors
    shapes = node_count, (node_count, MAX_ARITY), (node_count, 2), node_count, STRIDE << MAX_ARITY
    return Circuit(
        tables, truth_tables, vectors, len(first_vectors), *(np.empty(s, np.int64) for s in shapes)
    )


def clone_circuit(circuit: Circuit, forest_length: int, node_count: int) -> Circuit:
    """Return a copy of `circuit` and its forest's vectors, in which a thread evaluates `node_count` nodes."""
    vectors = circuit.vectors[: circuit.first_forest_vector + forest_length]
    clone = allocate_circuit(circuit.tables, circuit.truth_tables, vectors, node_count)
    return clone._replace(first_forest_vector=circuit.first_forest_vector)


@inline
def get_arity(tables: ProductionTables, production: Any) -> Any:
    record = tables.productions[production]
    return np.int64(record.end_slot) - np.int64(record.first_slot)


@subroutine
@hot
def apply_gate(circuit: Circuit, production: Any, operands: Any, out: int) -> None:
    """Write the output of a gate with slots to vector `out`. `operands` points to indices of vectors.

    Each operand, from the last to the first, selects between the halves of what remains of the truth table.
    """
    words, width, cofactors = (
        get_pointer(circuit.vectors),
        circuit.vectors.shape[1],
        get_pointer(circuit.cofactors),
    )
    arity, table = get_arity(circuit.tables, production), circuit.truth_tables[production] * width
    half = 1 << arity - 1
    for word in range(0, width, STRIDE):
        selector = load_vector(words, operands[arity - 1] * width + word, STRIDE)
        for index in range(half):
            low = load_vector(words, table + index * width + word, STRIDE)
            high = load_vector(words, table + (half + index) * width + word, STRIDE)
            store_vector(cofactors, index * STRIDE, low ^ ((low ^ high) & selector))
        for slot in range(arity - 2, -1, -1):
            selector = load_vector(words, operands[slot] * width + word, STRIDE)
            for index in range(0, STRIDE << slot, STRIDE):
                low = load_vector(cofactors, index, STRIDE)
                high = load_vector(cofactors, (STRIDE << slot) + index, STRIDE)
                store_vector(cofactors, index, low ^ ((low ^ high) & selector))
        store_vector(words, out * width + word, load_vector(cofactors, 0, STRIDE))


@subroutine
def evaluate_nodes(circuit: Circuit, tree: Tree, first_vector: int) -> None:
    """Link and evaluate the nodes of a tree or a forest. Node `i` may use vector `first_vector + i`."""
    top = 0
    for node in range(len(tree.nodes) - 1, -1, -1):
        production = np.int64(get_production(tree.nodes[node]))
        arity, table = get_arity(circuit.tables, production), circuit.truth_tables[production]
        operands = get_pointer(circuit.operands[node])
        for slot in range(arity):
            top -= 1
            child = circuit.stack[top]
            circuit.parents[child, 0], circuit.parents[child, 1] = node, slot
            operands[min(slot, MAX_ARITY - 1)] = circuit.outputs[child]
        if table == NONE:
            circuit.outputs[node] = circuit.first_forest_vector + np.int64(tree.values[node])
        elif arity and circuit.tables.productions[production].size:
            apply_gate(circuit, production, operands, first_vector + node)
            circuit.outputs[node] = first_vector + node
        else:
            circuit.outputs[node] = operands[0] if arity else table
        circuit.stack[top] = node
        top += 1


@subroutine
def derive_slot_goal(
    circuit: Circuit, production: Any, operands: Any, slot: int, goal: Any, out: Any
) -> None:
    """Write to `out` the goal of one slot of a gate that has `goal`, given its other `operands`."""
    vectors, operand = circuit.vectors, operands[slot]
    for bit in range(2):
        operands[slot] = ZEROS + bit
        apply_gate(circuit, production, operands, IF_CLEAR + bit)
    operands[slot] = operand
    words, width = get_pointer(vectors), vectors.shape[1]
    for word in range(0, width, STRIDE):
        if_clear = load_vector(words, IF_CLEAR * width + word, STRIDE)
        flips = if_clear ^ load_vector(words, IF_SET * width + word, STRIDE)
        store_vector(words, out * width + word, load_vector(words, goal * width + word, STRIDE) & flips)
        desired = load_vector(words, (goal + 1) * width + word, STRIDE) ^ if_clear
        store_vector(words, (out + 1) * width + word, desired)


@subroutine
def derive_node_goal(circuit: Circuit, tree: Tree, node: int) -> bool:
    """Write the goal of `node` of the evaluated `tree` to `FIRST_GOAL`. Return False inside an atom."""
    vectors, child = circuit.vectors, node
    for word in range(vectors.shape[1]):
        vectors[FIRST_GOAL, word] = vectors[ONES, word]
    while child:
        parent, slot = circuit.parents[child, 0], circuit.parents[child, 1]
        production, goal = np.int64(get_production(tree.nodes[parent])), np.int64(FIRST_GOAL)
        if circuit.truth_tables[production] == NONE:
            return False
        if circuit.tables.productions[production].size:
            derive_slot_goal(circuit, production, get_pointer(circuit.operands[parent]), slot, goal, goal)
        child = parent
    output, root = get_pointer(vectors[circuit.outputs[node]]), get_pointer(vectors[circuit.outputs[0]])
    for word in range(vectors.shape[1]):
        vectors[FIRST_GOAL + 1, word] = output[word] ^ root[word] ^ vectors[TARGET, word]
    return True


@inline
def count_differences(vectors: Array, first: Any, second: Any, mask: Any) -> Any:
    """Return the number of rows of the vector `mask` on which the vectors `first` and `second` differ."""
    a, b, rows, count = (
        get_pointer(vectors[first]),
        get_pointer(vectors[second]),
        get_pointer(vectors[mask]),
        0,
    )
    for word in range(vectors.shape[1]):
        count += count_ones((a[word] ^ b[word]) & rows[word])
    return count
