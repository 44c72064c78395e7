"""Adds expression trees, productions and derivations to a graph, and scales new constants to the data.

A constant of exactly `UNSCALED` is new. Given a `variant` from 0 to `VARIANT_COUNT - 1`, it gets a value
when it meets an operator other than a product: comparable with the other operand of a sum, or such that a
function's argument varies by a few units. So no result depends on the units of the inputs. A higher `variant`
has a stride as its second digit, by which it advances from one operator to the next.
"""

from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import production_tables
from gramgp.compiler.ir.flat_tree import Population, Tree, get_production, get_tree
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.runtime.screening import operator_tables as roles
from gramgp.runtime.screening.expression_graph import SAMPLE_LANES, Graph, commit_node
from gramgp.runtime.screening.operator_tables import NONE, UNSCALED

VARIANT_COUNT = 6
KEEP_VALUES = -1  # the variant that changes no constant

# By variant. A summand is scaled to a factor times a quantile, in 32nds, of the other summand's ratio to it.
_SUM_RANKS, _SUM_FACTORS = (16, 16, 5, 27, 5, 0), (1.0, -1.0, -1.0, -1.0, 0.5, -0.8)
_ARGUMENT_SPREADS = (-1.5, 2.2, -3.3, 5.0, -7.5, 11.0)  # between the ranks 5 and 27
_EXPONENTS = (0.7, -0.6, 1.4, -1.4, 0.3, 2.6)


@subroutine
@hot
def _select_ratio(numerators: Array, denominators: Array, rank: int) -> float:
    """Return the ratio of two nodes' samples that has `rank` smaller ones, or the nearest that is finite."""
    best, best_distance = np.nan, SAMPLE_LANES
    for lane in range(len(numerators)):
        ratio, smaller_count = numerators[lane] / denominators[lane], 0
        for other in range(len(numerators)):
            smaller_count += numerators[other] / denominators[other] < ratio
        if 0 < abs(ratio) < np.inf and abs(smaller_count - rank) < best_distance:
            best, best_distance = ratio, abs(smaller_count - rank)
    return best


@inline
def _choose_scale(graph: Graph, operator: Any, index: Any, variant: Any) -> float:
    """Return the factor for operand `index` of the node that is being added, which calls `operator`."""
    operands, role, arity = graph.operands[graph.node_count[0]], operator.role, operator.arity
    operand, sibling = graph.samples[operands[index]], graph.samples[operands[(index + 1) % arity]]
    is_constant = graph.nodes[operands[index]].role == roles.CONSTANT
    if is_constant and index and (role == roles.POWER or (role == roles.OTHER and (variant + index) % 2)):
        return _EXPONENTS[variant]
    if arity > 1:
        factor = -_SUM_FACTORS[variant] if role == roles.SUBTRACT else _SUM_FACTORS[variant]
        ratio = _select_ratio(sibling, operand, _SUM_RANKS[variant])
        return ratio * (abs(factor) if role == roles.OTHER else factor)
    ones = graph.samples[graph.nodes[operands[index]].source]
    return _ARGUMENT_SPREADS[variant] / (_select_ratio(operand, ones, 27) - _select_ratio(operand, ones, 5))


@inline
def _scale_operands(graph: Graph, operator: Any, variant: Any) -> int:
    """Scale the new constants of the operands of the node that is being added, and return its `source`."""
    operands, role, source = graph.operands[graph.node_count[0]], operator.role, NONE
    for index in range(operator.arity - 1, -1, -1):
        operand = graph.nodes[operands[index]]
        if operand.source == NONE or role == roles.FIXED_POWER or (role == roles.DIVIDE and index):
            continue
        if role == roles.MULTIPLY or role == roles.DIVIDE:
            source = operand.source
            continue
        scale = _choose_scale(graph, operator, index, variant)
        if 0 < abs(scale) < np.inf:
            graph.nodes[operand.source].value = scale
            for lane in range(graph.samples.shape[1]):
                graph.samples[operands[index], lane] *= scale
        operand.source = NONE
    return source


@subroutine
def add_expression(graph: Graph, operators: Array, values: Array, variant: int) -> int:
    """Add the expression with `operators` in preorder, and return its root. Nodes are added in reverse.

    `values` is parallel to `operators`, or has one element for all. The slots of a production's body take
    the nodes at the start of `stacks[1]`.
    """
    stack, arguments, top = graph.stacks[0], graph.stacks[1], 0
    stride, current = divmod(variant, VARIANT_COUNT)
    for position in range(len(operators) - 1, -1, -1):
        if operators[position] < 0:
            node = arguments[~operators[position]]
        else:
            operator, value = graph.tables.operators[operators[position]], values[position % len(values)]
            for index in range(operator.arity):
                top -= 1
                graph.operands[graph.node_count[0], index] = stack[top]
            source = NONE if variant == KEEP_VALUES else _scale_operands(graph, operator, current)
            current = (current + stride) % VARIANT_COUNT
            node = commit_node(graph, operators[position], value)
            if variant != KEEP_VALUES and node != NONE:
                is_new = operator.role == roles.CONSTANT and value == UNSCALED
                graph.nodes[node].source = node if is_new else source
        if node == NONE:
            return NONE
        stack[top] = node
        top += 1
    return int(stack[0])


@subroutine
def add_production(graph: Graph, production: Any, value: float, variant: Any) -> int:
    """Add the body of `production`, whose slots take the nodes at the start of `stacks[1]`."""
    tables, graph.values[0] = graph.tables, value
    start, end = tables.body_starts[production], tables.body_starts[production + 1]
    values = graph.values if tables.productions[production].drawn else tables.body_values[start:end]
    return add_expression(graph, tables.bodies[start:end], values, variant)


@inline
def choose_terminal_value(graph: Graph, production: Any, variant: Any) -> float:
    """Return the value of a node of `production`: `UNSCALED`, or evenly spaced by `variant` if bounded."""
    record = graph.tables.productions[production]
    low, high, fraction = record.low, record.high, (variant + 0.5) / VARIANT_COUNT
    if record.value == production_tables.REAL_VALUE:
        return float(low + fraction * (high - low)) if high - low < np.inf else UNSCALED
    if record.value == production_tables.LISTED_VALUE:
        return float(graph.tables.choices[int(low + fraction * (high - low))])
    return float(np.floor(low + fraction * (high - low + 1)))


@subroutine
def add_derivation(graph: Graph, tree: Tree) -> int:
    """Add the expression that the derivation `tree` generates, and return its root."""
    stack, top = graph.stacks[2], 0
    for position in range(len(tree.nodes) - 1, -1, -1):
        production = get_production(tree.nodes[position])
        record = graph.tables.productions[production]
        for slot in range(np.int64(record.end_slot - record.first_slot)):
            top -= 1
            graph.stacks[1, slot] = stack[top]
        value = tree.values[position] if record.value != production_tables.NO_VALUE else 0.0
        stack[top] = add_production(graph, production, value, KEEP_VALUES)
        top += 1
    return int(stack[0])


@subroutine
def add_entry(graph: Graph, bank: Population, entry: Any) -> int:
    """Add the expression of a bank entry to `graph`."""
    tree = get_tree(bank, entry)
    return add_expression(graph, tree.nodes, tree.values, KEEP_VALUES)
