"""The length in nats of a formula's most probable derivation, which may use `derived` productions.

Programs hold the expansions of those, so each production's body is matched against the formula's expression.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import mix64
from gramgp.compiler.ir.flat_tree import Population, Tree, get_production, get_tree
from gramgp.compiler.ir.production_tables import LISTED_VALUE, NO_VALUE, REAL_VALUE
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.compiler.simd.intrinsics import reinterpret
from gramgp.runtime.screening.operator_tables import CONSTANT, MULTIPLY, NONE, OperatorTables

LITERAL_TOLERANCE = 0.03  # the relative distance within which a fitted constant matches a number in a body
MAX_SWAPS = 12  # the commutative operators of one body whose operands are tried in both orders

_NODE_DTYPE = np.dtype([("operator", np.int64), ("hash", np.uint64), ("value", np.float64)])


class _Workspace(NamedTuple):
    """The grammar's costs, and the nodes of one expression. A node follows its operands."""

    costs: Array  # [production]
    unit_costs: Array  # [symbol, symbol]: of the cheapest chain of unit productions
    productions: Array  # those that are no unit productions, grouped by the operator at their root
    first_production: Array  # [operator + 1]: offsets into `productions`
    nodes: Array  # [node] of _NODE_DTYPE; equal subexpressions have equal hashes
    operands: Array  # [node, operand]
    lengths: Array  # [node, symbol]
    stacks: Array  # [4, node]


class DescriptionCoder:
    """Measures programs under the weights in `tables`. An instance must stay on one thread."""

    def __init__(self, tables: OperatorTables) -> None:
        records, self._tables = tables.productions, tables
        symbols, weights = records["symbol"], records["weight"]
        weights = np.where(weights > 0, weights, weights[weights > 0].min())
        is_discrete = ~np.isin(records["value"], (NO_VALUE, REAL_VALUE))
        value_counts = np.where(is_discrete, records["high"], 0) - np.where(is_discrete, records["low"], 0)
        value_counts += records["value"] != LISTED_VALUE
        # Rounding makes the costs independent of how a CPU rounds logarithms.
        costs = np.round(256 * np.log(value_counts * np.bincount(symbols, weights)[symbols] / weights)) / 256
        roots, symbol_count = tables.bodies[tables.body_starts[:-1]], len(tables.unit_productions)
        unit_costs = np.where(np.eye(symbol_count), 0, np.inf)
        units = np.flatnonzero(roots < 0)
        np.minimum.at(
            unit_costs, (symbols[units], tables.slots[records["first_slot"][units], 0]), costs[units]
        )
        for symbol in range(symbol_count):
            unit_costs = np.minimum(unit_costs, unit_costs[:, [symbol]] + unit_costs[[symbol]])
        order = roots.argsort(kind="stable")
        offsets = roots[order].searchsorted(np.arange(len(tables.operators) + 1))
        self._costs, self._index = costs, (unit_costs, order, offsets)
        self._is_constant, self._body_lengths = records["value"] == REAL_VALUE, np.diff(tables.body_starts)

    def measure_programs(self, population: Population, constant_nats: float) -> Array:
        """Return the length of each program, in which each real constant costs `constant_nats` more."""
        capacity = (np.diff(population.starts).max(initial=0) + 1) * self._body_lengths.max()
        work = _Workspace(
            *(self._costs + constant_nats * self._is_constant, *self._index),
            np.empty(capacity, _NODE_DTYPE),
            np.empty((capacity, self._tables.rule_operands.shape[1]), np.int64),
            np.empty((capacity, len(self._tables.unit_productions))),
            np.empty((4, capacity), np.int64),
        )
        _measure_programs(self._tables, work, population, lengths := np.empty(len(population.sizes)))
        return lengths


@inline
def _build_expression(tables: OperatorTables, work: _Workspace, tree: Tree) -> tuple[int, int]:
    """Write the nodes of the expression that `tree` derives, and return their count and the root."""
    children, operands, child_count, count = work.stacks[0], work.stacks[1], 0, 0
    for position in range(len(tree.nodes) - 1, -1, -1):
        production, top = get_production(tree.nodes[position]), 0
        record = tables.productions[production]
        for index in range(tables.body_starts[production + 1] - 1, tables.body_starts[production] - 1, -1):
            operator = tables.bodies[index]
            if operator < 0:
                operands[top] = children[child_count - 1 - ~operator]
            else:
                node = work.nodes[count]
                node.operator = operator
                node.value = tree.values[position] if record.drawn else tables.body_values[index]
                node.hash = mix64(np.uint64(operator + 1) + reinterpret(np.float64(node.value), np.uint64))
                for operand in range(tables.operators[operator].arity):
                    top -= 1
                    work.operands[count, operand] = operands[top]
                    node.hash = mix64(node.hash + work.nodes[operands[top]].hash)
                operands[top], count = count, count + 1
            top += 1
        child_count -= int(np.int64(record.end_slot - record.first_slot)) - 1
        children[child_count - 1] = operands[0]
    return count, children[0]


@inline
def _match_body(tables: OperatorTables, work: _Workspace, production: Any, root: Any, swaps: Any) -> Any:
    """Return the length of the slots of `production` at `root`, and the count of commutative operators seen.

    The length is infinite if the body does not match. The bits of `swaps`, from the highest, give the order
    of each such operator's operands.
    """
    record, stack, bindings = tables.productions[production], work.stacks[2], work.stacks[3]
    for slot in range(np.int64(record.end_slot - record.first_slot)):
        bindings[slot] = NONE
    stack[0], top, length, swap_count = root, 1, 0.0, 0
    for index in range(tables.body_starts[production], tables.body_starts[production + 1]):
        top -= 1
        operator, current = tables.bodies[index], stack[top]
        node = work.nodes[current]
        if operator < 0:
            if bindings[~operator] == NONE:
                bindings[~operator] = current
                length += work.lengths[current, tables.slots[np.int64(record.first_slot) + ~operator, 0]]
            if length == np.inf or work.nodes[bindings[~operator]].hash != node.hash:
                return np.inf, swap_count
            continue
        definition, value, swap = tables.operators[operator], tables.body_values[index], 0
        tolerance = LITERAL_TOLERANCE * abs(value) * (definition.role == CONSTANT)
        if node.operator != operator or not (record.drawn or abs(node.value - value) <= tolerance):
            return np.inf, swap_count
        if definition.role <= MULTIPLY and swap_count < MAX_SWAPS:
            swap_count += 1
            swap = swaps >> MAX_SWAPS - swap_count & 1
        for operand in range(definition.arity - 1, -1, -1):
            stack[top] = work.operands[current, operand ^ swap]
            top += 1
    return length, swap_count


@kernel
def _measure_programs(tables: OperatorTables, work: _Workspace, population: Population, out: Array) -> None:
    """Write the minimum length of each program to `out`, by dynamic programming from the leaves."""
    for program in range(len(out)):
        count, root = _build_expression(tables, work, get_tree(population, program))
        for node in range(count):
            lengths, operator = work.lengths[node], work.nodes[node].operator
            lengths[:] = np.inf
            for index in range(work.first_production[operator], work.first_production[operator + 1]):
                production, swaps, best = work.productions[index], 0, np.inf
                while swaps < 1 << MAX_SWAPS:
                    length, swap_count = _match_body(tables, work, production, node, swaps)
                    best = min(best, length + work.costs[production])
                    swaps += 1 << MAX_SWAPS - swap_count  # skips the orders that would end in the same way
                for symbol in range(len(lengths) if best < np.inf else 0):
                    chain = work.unit_costs[symbol, tables.productions[production].symbol]
                    lengths[symbol] = min(lengths[symbol], best + chain)
        out[program] = work.lengths[root, 0]
