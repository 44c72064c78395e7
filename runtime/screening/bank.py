"""The bank: distinct small expressions, enumerated from a grammar in order of probability."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import mix64
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, get_tree
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.jit.decorators import kernel, subroutine
from gramgp.compiler.simd.intrinsics import reinterpret
from gramgp.runtime.screening import instantiation
from gramgp.runtime.screening.expression_graph import Graph, write_expression
from gramgp.runtime.screening.instantiation import VARIANT_COUNT
from gramgp.runtime.screening.operator_tables import CONSTANT, NONE

MAX_ENTRY_SIZE = 14
MAX_ROUNDS, MAX_RECIPES = 40, 1 << 16  # the recipes are those of one production in one round
COST_STEP = 1.0  # nats by which each round of the enumeration raises the limit on the cost
CONSTANT_COST, VARIANT_COST = 2.2, 0.15  # nats for a real constant, and for each step of its variant

ENTRY_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("symbol", "role")),  # the role is that of the root
        ("cost", np.float64),  # -ln of the probability that the symbol derives it
        ("key", np.uint64),  # equal for interchangeable entries
        ("fingerprint", np.uint64),  # of the outputs, up to a factor if the grammar has constants
        ("reciprocal", np.uint64),  # the fingerprint of their reciprocals
    ]
)


class Bank(NamedTuple):
    """Expression trees, in the format of `write_expression`, with a record of ENTRY_DTYPE for each."""

    trees: Population
    records: Array

    def take_entries(self, indices: Array) -> Bank:
        return Bank(flat_tree.take_programs(self.trees, indices), self.records[indices])

    def append_entries(self, other: Bank) -> Bank:
        trees = flat_tree.concatenate_populations(self.trees, other.trees)
        return Bank(trees, np.concatenate((self.records, other.records)))


def allocate_bank(count: int, node_count: int) -> Bank:
    """Return an uninitialized bank with capacity for `count` entries of `node_count` nodes in all."""
    return Bank(flat_tree.allocate_population(count, node_count), np.zeros(count, ENTRY_DTYPE))


def enumerate_bank(
    graph: Graph,
    capacity: int,
    select_entries: Callable[[Bank], Array] | None = None,
    extend_leaves: Callable[[Bank], Bank] | None = None,
) -> Bank:
    """Return about `capacity` of the grammar's most probable expressions, of every symbol that is a slot.

    Each round applies the productions to earlier entries, up to a higher cost than the round before. An
    expression is dropped if it is not finite on the graph's samples, or repeats an entry of its symbol, or
    if `select_entries` returns false for it. `extend_leaves` adds entries to those of the first round.
    """
    tables, productions, bank = graph.tables, graph.tables.productions, allocate_bank(0, 0)
    with np.errstate(divide="ignore"):
        costs = np.log(np.bincount(productions["symbol"], productions["weight"])[productions["symbol"]])
        costs += CONSTANT_COST * (productions["value"] == REAL_VALUE) - np.log(productions["weight"])
    costs = np.round(256 * costs) / 256  # so that their order does not depend on how a CPU rounds logarithms
    slots = [tables.slots[first:end, 0] for first, end in productions[["first_slot", "end_slot"]].tolist()]
    slot_counts = np.array(list(map(len, slots)))
    is_used = np.isin(productions["symbol"], tables.slots[:, 0]) & (costs < np.inf)
    leaves, calls = np.flatnonzero(is_used & (slot_counts == 0)), np.flatnonzero(is_used & (slot_counts > 0))
    recipes = np.full((len(leaves), width := 1 + slot_counts.max()), NONE)
    recipes[:, 0], recipe_costs, limit = leaves, costs[leaves], 0.0
    for _ in range(MAX_ROUNDS):
        first_new, order = len(bank.records), recipe_costs.argsort(kind="stable")[: 2 * capacity]
        built = allocate_bank(count := VARIANT_COUNT * len(order), count * MAX_ENTRY_SIZE)
        count = _build_entries(graph, bank.trees, recipes[order], recipe_costs[order], built)
        built_keys = np.append(bank.records["key"], built.records["key"][:count])
        firsts = np.sort(np.unique(built_keys, return_index=True)[1])
        new = built.take_entries(firsts[first_new:] - first_new)
        if select_entries and len(new.records):
            new = new.take_entries(np.flatnonzero(select_entries(new)))
        bank = bank.append_entries(extend_leaves(new) if extend_leaves and not limit else new)
        if len(bank.records) >= capacity or not len(calls):
            break
        by_cost, previous_limit, limit = bank.records["cost"].argsort(kind="stable"), limit, limit + COST_STEP
        symbols = bank.records["symbol"][by_cost]
        by_symbol = [by_cost[symbols == symbol] for symbol in range(len(tables.unit_productions))]
        choices = {index: [by_symbol[symbol] for symbol in slots[index]] for index in calls.tolist()}
        parts = [_list_recipes(index, costs[index], choices[index], bank, limit, width) for index in choices]
        recipes, recipe_costs = map(np.concatenate, zip(*parts, strict=True))
        is_new = (recipe_costs > previous_limit) | (recipes[:, 1:].max(axis=1) >= first_new)
        recipes, recipe_costs = recipes[is_new], recipe_costs[is_new]
    return bank.take_entries(bank.records["cost"].argsort(kind="stable")[:capacity])


def _list_recipes(
    production: int, cost: float, choices: list[Array], bank: Bank, limit: float, width: int
) -> tuple[Array, Array]:
    """Return rows of `production` and an entry for each slot, with their costs, which are at most `limit`.

    `choices` has each slot's entries in order of cost. The rows are padded with NONE to `width`.
    """
    bank_costs = bank.records["cost"]
    min_cost = cost + sum(bank_costs[entries[0]] if len(entries) else np.inf for entries in choices)
    if min_cost > limit + 1e-9:  # as for most `derived` productions in the early rounds
        return np.empty((0, width), np.int64), np.empty(0)
    recipes, costs = np.array([[production]]), np.array([cost])
    for entries in choices:
        entry_costs, max_count = bank_costs[entries], MAX_RECIPES // max(len(costs), 1) + 1
        counts = np.minimum(entry_costs.searchsorted(limit - costs, "right"), max_count)
        rows = np.repeat(np.arange(len(costs)), counts)
        columns = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        recipes, costs = (
            np.column_stack((recipes[rows], entries[columns])),
            costs[rows] + entry_costs[columns],
        )
    return np.hstack((recipes, np.full((len(costs), width - recipes.shape[1]), NONE))), costs


@subroutine
def _compute_fingerprint(samples: Array, is_reciprocal: bool, ignores_scale: bool) -> Any:
    """Return a hash of `samples` or their reciprocals, to six digits, or 0 if one is not finite."""
    key, scale = np.uint64(1), 0.0 if ignores_scale else 1.0
    for sample in samples:
        value = 1 / sample if is_reciprocal else np.float64(sample)
        if not abs(value) < np.inf:
            return np.uint64(0)
        scale = scale if scale else value
        bits = reinterpret(np.float64(value / scale if value else 0.0), np.uint64)
        key = mix64(key + (bits + np.uint64(1 << 31) >> np.uint64(32)))
    return key


@subroutine
def commit_entry(graph: Graph, node: int, symbol: int, cost: float, bank: Bank, index: int) -> bool:
    """Write `node` to entry `index` of `bank`, and return whether it is finite on the samples."""
    tree = write_expression(graph, node, flat_tree.get_tree_buffer(bank.trees, index))
    flat_tree.commit_tree(bank.trees, index, tree, math.nan)
    record, root, samples = bank.records[index], graph.nodes[node], graph.samples[node]
    ignores_scale = graph.tables.by_role[CONSTANT] != NONE
    record.symbol, record.role, record.cost = symbol, root.role, cost
    record.fingerprint = _compute_fingerprint(samples, False, ignores_scale)
    record.reciprocal = _compute_fingerprint(samples, True, ignores_scale)
    # Distinct leaves can agree on the samples, as the indicators of two rare categories do.
    identity = record.fingerprint if root.arity else root.hash + _compute_fingerprint(samples, False, False)
    record.key = mix64(identity + np.uint64(2 * symbol + (root.source != NONE)))
    return bool(record.fingerprint)


@kernel
def _build_entries(graph: Graph, trees: Population, recipes: Array, costs: Array, out: Bank) -> int:
    """Write each distinct variant of each recipe to `out`, and return the number of entries."""
    count = 0
    for index, recipe in enumerate(recipes):
        production = graph.tables.productions[recipe[0]]
        for variant in range(VARIANT_COUNT):
            graph.node_count[0] = 0
            for slot in range(np.int64(production.end_slot - production.first_slot)):
                entry = get_tree(trees, recipe[1 + slot])
                graph.stacks[1, slot] = instantiation.add_expression(
                    graph, entry.nodes, entry.values, variant
                )
            value = instantiation.choose_terminal_value(graph, recipe[0], variant)
            node = instantiation.add_production(graph, recipe[0], value, variant)
            if node == NONE or graph.nodes[node].length > MAX_ENTRY_SIZE:
                break
            cost = costs[index] + VARIANT_COST * variant
            count += commit_entry(graph, node, production.symbol, cost, out, count)
            is_variable = production.value != 0
            for other in range(node):
                is_variable |= graph.nodes[other].role == CONSTANT
            if not is_variable:
                break
    return count
