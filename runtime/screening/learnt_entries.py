"""Converts between the subtrees that a run learns, which are derivations, and entries of the bank."""

import math
from typing import NamedTuple

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, Tree
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.jit.decorators import kernel
from gramgp.runtime.screening.bank import Bank, allocate_bank, commit_entry
from gramgp.runtime.screening.columns import list_columns
from gramgp.runtime.screening.expression_graph import Graph, find_specific_symbol, write_derivation
from gramgp.runtime.screening.instantiation import add_derivation
from gramgp.runtime.screening.linearization import MAX_EDITED_SIZE
from gramgp.runtime.screening.operator_tables import CONSTANT, MULTIPLY, NONE


class LearntBank(NamedTuple):
    """The learnt entries, with the result of `list_columns` and the weight of each entry."""

    bank: Bank
    columns: Array
    weights: Array


def list_subtrees(graph: Graph, program: Tree, limits: Limits) -> list[Tree]:
    """Return a derivation of each subexpression of `program` that a rule derives within `limits`.

    Leaves are left out, and so are products with a constant, as an insertion has a coefficient of its own.
    """
    subtrees = flat_tree.allocate_population(MAX_EDITED_SIZE, 4 * limits.size * len(program.nodes))
    count = _write_subtrees(graph, program, limits, subtrees) if program.size <= MAX_EDITED_SIZE else 0
    return list(map(subtrees.extract_tree, range(count)))


def build_learnt_bank(graph: Graph, subtrees: list[Tree], weights: Array) -> LearntBank:
    """Return an entry for each of the derivations `subtrees`, whose cost is its index."""
    bank = allocate_bank(len(subtrees), sum(tree.size for tree in subtrees))
    _write_entries(graph, flat_tree.build_population(subtrees), bank)
    return LearntBank(bank, list_columns(bank), weights)


@kernel
def _write_subtrees(graph: Graph, program: Tree, limits: Limits, out: Population) -> int:
    """Write the result of `list_subtrees` to `out`, and return their count."""
    count = graph.node_count[0] = 0
    for node in range(add_derivation(graph, program) + 1):
        record, symbol = graph.nodes[node], find_specific_symbol(graph, node)
        is_entry = record.arity > 0 and symbol != NONE
        for index in range(2 if record.role == MULTIPLY else 0):
            is_entry &= graph.nodes[graph.operands[node, index]].role != CONSTANT
        if is_entry:
            tree = write_derivation(graph, node, symbol, limits, flat_tree.get_tree_buffer(out, count))
            flat_tree.commit_tree(out, count, tree, math.nan)
            count += len(tree.nodes) > 0
    return count


@kernel
def _write_entries(graph: Graph, subtrees: Population, out: Bank) -> None:
    for index in range(len(subtrees.sizes)):
        graph.node_count[0], tree = 0, flat_tree.get_tree(subtrees, index)
        symbol = graph.tables.productions[flat_tree.get_production(tree.nodes[0])].symbol
        commit_entry(graph, add_derivation(graph, tree), symbol, float(index), out, index)
