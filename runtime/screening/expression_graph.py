"""Expressions as a graph of immutable nodes, so that an edit shares all that it does not change.

Each node is evaluated on the first rows, and matched against the grammar's patterns, when it is added. A
function that adds nodes returns NONE if it fails, and passes on an operand that is NONE.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import mix64
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree, get_tree_view
from gramgp.compiler.ir.production_tables import REAL_VALUE, Limits
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.simd.intrinsics import get_pointer, get_row_pointer, reinterpret
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace
from gramgp.compiler.vm.register_file import INSTRUCTION_FIELDS
from gramgp.runtime.screening.operator_tables import CONSTANT, MULTIPLY, NONE, OperatorTables

SAMPLE_LANES = 32
MAX_NODES = 2048
MAX_PRODUCT_FACTORS = 24

NODE_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("operator", "role", "arity")),
        ("size", np.int64),  # of the printed expression
        ("length", np.int64),  # the number of nodes in its tree
        ("mask", np.int64),  # the patterns that it matches
        ("source", np.int64),  # a constant that is yet to be scaled and to which it is proportional, or NONE
        ("hash", np.uint64),  # of its structure, without real constants or the order of commutative operands
        ("value", np.float64),
    ]
)


class Graph(NamedTuple):
    """One thread's nodes, with the tables and scratch buffers that building them needs."""

    tables: OperatorTables
    vm: VmWorkspace
    blocks: Array
    node_count: Array  # [1]; lowering it discards the latest nodes
    nodes: Array  # [node] of NODE_DTYPE
    operands: Array  # [node, operand]
    samples: Array  # [node, lane]: the values on the first lanes of block 0
    values: Array  # [1]: the value that the assembler reads for a random terminal
    stacks: Array  # [3, MAX_NODES]
    factors: Array  # [MAX_PRODUCT_FACTORS]: the nodes of a product in normal form
    exponents: Array  # parallel to `factors`


def create_graph(tables: OperatorTables, vm: VmWorkspace, blocks: Array) -> Graph:
    """Return an empty graph whose nodes are evaluated by `vm` on the first of `blocks`."""
    return Graph(
        *(tables, vm, blocks, np.zeros(1, np.int64), np.zeros(MAX_NODES, NODE_DTYPE)),
        np.zeros((MAX_NODES, tables.rule_operands.shape[1]), np.int64),
        np.zeros((MAX_NODES, min(SAMPLE_LANES, blocks.shape[2])), blocks.dtype),
        *(np.zeros(1), np.zeros((3, MAX_NODES), np.int64)),
        *(np.zeros(MAX_PRODUCT_FACTORS, np.int64), np.zeros(MAX_PRODUCT_FACTORS)),
    )


@inline
def _match_rule(graph: Graph, rule: Any, node: Any) -> Any:
    """Return 0 if the operands of `node` match `rule`, 1 if they do when commuted, and otherwise NONE."""
    record = graph.nodes[node]
    for swap in range(2 if record.role <= MULTIPLY else 1):
        matches = 1
        for index in range(record.arity):
            matches &= (
                graph.nodes[graph.operands[node, index ^ swap]].mask
                >> graph.tables.rule_operands[rule, index]
            )
        if matches:
            return swap
    return NONE


@inline
def _compute_mask(graph: Graph, node: Any) -> Any:
    """Return the patterns that `node` matches. A constant outside all bounds matches every `const`."""
    tables, record = graph.tables, graph.nodes[node]
    operator, mask, bounded_mask = tables.operators[record.operator], 0, 0
    for rule in range(operator.first_rule, operator.end_rule):
        if _match_rule(graph, rule, node) != NONE:
            mask |= tables.rules[rule].mask
            if record.role == CONSTANT:
                production = tables.productions[tables.rules[rule].production]
                bounded_mask |= tables.rules[rule].mask * (production.low <= record.value <= production.high)
    return bounded_mask if bounded_mask else mask


@subroutine
def emit_operator(graph: Graph, state: AssemblerState, node: Any) -> AssemblerState:
    """Assemble the operator of `node`, whose operands are on the VM's stack with the first on top."""
    tables, graph.values[0] = graph.tables, graph.nodes[node].value
    production, holder = tables.code[graph.nodes[node].operator], Tree(graph.stacks[0], graph.values, 0)
    for index in range(production.first_step, production.first_step + production.step_count):
        step = get_row_pointer(tables.steps, INSTRUCTION_FIELDS)[index]
        state = assembler.emit_step(graph.vm, state, step, tables.literals[index], holder, 0, True)
    return state


@inline
def _evaluate_node(graph: Graph, node: Any) -> None:
    """Fill `samples[node]`. The operands are copied to the slots of the VM's first constants."""
    vm, arity, samples = graph.vm, graph.nodes[node].arity, graph.samples
    for index in range(arity):
        vm.stack[vm.column_count + arity - 1 - index] = assembler.get_constant_slot(vm, index)
    state = emit_operator(graph, AssemblerState(0, arity, vm.column_count + arity), node)
    assembler.load_constants(vm, state.constant_count)
    for index in range(arity):
        slot = get_pointer(vm.slots[assembler.get_constant_slot(vm, index)])
        operand = get_pointer(samples[graph.operands[node, index]])
        for lane in range(samples.shape[1]):
            slot[lane] = operand[lane]
    assembler.run_block(vm, state.length, graph.blocks, 0)
    outputs = assembler.get_lanes(vm, assembler.get_result_location(vm, state), graph.blocks, 0)
    result = get_pointer(samples[node])
    for lane in range(samples.shape[1]):
        result[lane] = outputs[lane]


@subroutine
@hot
def commit_node(graph: Graph, operator: int, value: float) -> int:
    """Add a node whose operands the caller has written to `operands[node_count[0]]`, and return it."""
    node = graph.node_count[0]
    if operator == NONE or node == MAX_NODES - 1:
        return NONE
    record, definition = graph.nodes[node], graph.tables.operators[operator]
    record.operator, record.role, record.arity = operator, definition.role, definition.arity
    record.size, record.length = graph.tables.code[operator].size, 1
    record.value, record.source = value, NONE
    value_bits = reinterpret(np.float64(0.0 if record.role == CONSTANT else value), np.uint64)
    key = mix64(np.uint64(operator + 1) + value_bits)
    for index in range(record.arity):
        if graph.operands[node, index] == NONE:
            return NONE
        operand = graph.nodes[graph.operands[node, index]]
        record.size += operand.size
        record.length += operand.length
        key = key + operand.hash if record.role <= MULTIPLY else mix64(key + operand.hash)
    if record.length >= MAX_NODES // 2:
        return NONE
    record.hash, record.mask = mix64(key), _compute_mask(graph, node)
    _evaluate_node(graph, node)
    graph.node_count[0] += 1
    return int(node)


@subroutine
def add_call(graph: Graph, operator: int, first: int, second: int) -> int:
    """Add a call of `operator` on `first` and, if it is binary, `second`."""
    graph.operands[graph.node_count[0], 0], graph.operands[graph.node_count[0], 1] = first, second
    return commit_node(graph, operator, 0.0)


@subroutine
def apply_role(graph: Graph, role: Any, first: Any, second: Any) -> int:
    """Add a call of the grammar's operator that has `role`."""
    return add_call(graph, graph.tables.by_role[role], first, second)


@subroutine
def add_constant(graph: Graph, value: float) -> int:
    """Add a real constant. It fails if `value` is not finite, or if the grammar has no `const`."""
    operator = graph.tables.by_role[CONSTANT] if abs(value) < np.inf else NONE
    return commit_node(graph, operator, np.float64(value))


@subroutine
def write_expression(graph: Graph, root: int, buffer: Tree) -> Tree:
    """Write the operators and values of `root` to `buffer` in preorder, and return a view of them."""
    stack, top, length = graph.stacks[0], 1, 0
    stack[0] = root
    while top:
        top -= 1
        node = stack[top]
        buffer.nodes[length], buffer.values[length] = graph.nodes[node].operator, graph.nodes[node].value
        length += 1
        for index in range(graph.nodes[node].arity - 1, -1, -1):
            stack[top] = graph.operands[node, index]
            top += 1
    return get_tree_view(buffer, length, graph.nodes[root].size)


@inline
def find_specific_symbol(graph: Graph, node: Any) -> Any:
    """Return the last symbol that derives `node`, which is normally the most specific one, or NONE."""
    symbol = len(graph.tables.unit_productions) - 1
    while symbol != NONE and not graph.nodes[node].mask >> symbol & 1:
        symbol -= 1
    return symbol


@inline
def _find_rule(graph: Graph, node: Any, pattern: Any) -> Any:
    """Return the first rule by which `node` matches `pattern`, and the result of `_match_rule` for it."""
    tables, record = graph.tables, graph.nodes[node]
    operator, found, found_swap = tables.operators[record.operator], NONE, 0
    for rule in range(operator.first_rule, operator.end_rule):
        swap = _match_rule(graph, rule, node) if tables.rules[rule].mask >> pattern & 1 else NONE
        if swap != NONE:
            found, found_swap = rule, swap
            production = tables.productions[tables.rules[rule].production]
            if record.role != CONSTANT or production.low <= record.value <= production.high:
                break
    return found, found_swap


@subroutine
def write_derivation(graph: Graph, root: int, symbol: int, limits: Limits, buffer: Tree) -> Tree:
    """Write a derivation of `root` from `symbol` to `buffer`, and return a view of it.

    The view has no nodes if there is none within `limits`, or if `buffer` is too short. Constants are
    clamped to their bounds.
    """
    tables, (nodes, patterns, levels) = graph.tables, (graph.stacks[0], graph.stacks[1], graph.stacks[2])
    productions, symbol_count = tables.productions, len(tables.unit_productions)
    if root == NONE or not graph.nodes[root].mask >> symbol & 1 or graph.nodes[root].size > limits.size:
        return get_tree_view(buffer, 0, 0)
    nodes[0], patterns[0], levels[0], top, length = root, symbol, 0, 1, 0
    while top:
        top -= 1
        node, pattern, level = nodes[top], patterns[top], levels[top]
        rule, swap = _find_rule(graph, node, pattern)
        final, production = tables.rules[rule].production, NONE
        while pattern < symbol_count and production != final:
            unit = tables.unit_productions[pattern, productions[final].symbol]
            production = final if unit == NONE else unit
            record, value = productions[production], graph.nodes[node].value * (unit == NONE)
            if level - record.drawn > limits.depth or length == len(buffer.nodes):
                return get_tree_view(buffer, 0, 0)
            buffer.nodes[length] = level * LEVEL_UNIT + production
            buffer.values[length] = (
                min(max(value, record.low), record.high) if record.value == REAL_VALUE else value
            )
            length, level = length + 1, level + 1
            if unit != NONE:
                pattern = np.int64(tables.slots[record.first_slot, 0])
        for index in range(graph.nodes[node].arity - 1, -1, -1):
            nodes[top], patterns[top] = graph.operands[node, index ^ swap], tables.rule_operands[rule, index]
            levels[top] = level
            top += 1
    return get_tree_view(buffer, length, graph.nodes[root].size)
