"""The bank: the distinct subtrees of a forest of derivations, and screening them against a goal."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import (
    RandomStream,
    create_stream,
    mix64,
    random_below,
    random_uniform,
)
from gramgp.compiler.generation.tree_generator import (
    allocate_and_fill,
    bisect_right,
    generate_tree,
    has_capacity,
)
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, Tree
from gramgp.compiler.ir.production_tables import Limits, ProductionTables
from gramgp.compiler.jit.decorators import hot, inline, kernel, subroutine
from gramgp.compiler.simd.intrinsics import count_ones, get_pointer
from gramgp.runtime.bit_screening.bit_grammar import BitGrammar
from gramgp.runtime.bit_screening.circuit import NONE, Circuit, evaluate_nodes

COST_UNIT = 1 << 10  # costs are integers, and this is the cost of one wrong row
SAMPLE_COUNT, SAMPLE_COUNT_WITH_ATOMS = 200, 1500  # edits can build what gates derive, but not atoms
MAX_EXTRA_SIZE = 7  # of a random derivation, above the minimum size of its symbol
_INDEX_BITS = 20
_SUBTREE_DTYPE = np.dtype(
    [*((name, np.int64) for name in ("symbol", "length", "size")), ("key", np.uint64), ("weight", np.float64)]
)


class Bank(NamedTuple):
    """Subtrees of `forest`, sorted by symbol and then size. No two of one symbol have the same bits."""

    forest: Tree  # derivations end to end, whose `values` are the indices of their nodes
    roots: Array  # [entry]: its first node in `forest`
    lengths: Array  # [entry]: its number of nodes
    sizes: Array  # [entry]
    outputs: Array  # [entry]: the index of its vector in the circuit
    words: Array  # [word, entry]: those vectors, transposed
    cumulative_weights: Array  # [entry + 1]
    first_entry: Array  # [symbol + 1]
    error_counts: Array  # [entry]: scratch


def sample_derivations(bit_grammar: BitGrammar, key: int) -> Population:
    """Return random derivations of symbols that have bits, each with its constants scaled."""
    tables, limits = bit_grammar.grammar.tables, bit_grammar.grammar.limits
    symbols = np.append(tables.slots[:, 0], 0)
    symbols = symbols[bit_grammar.has_bits[symbols] & (tables.min_sizes[symbols, -1] <= limits.size)]
    count = SAMPLE_COUNT_WITH_ATOMS if bit_grammar.is_atom.any() else SAMPLE_COUNT
    fill = partial(_generate_derivations, tables, symbols, limits, key)
    trees = allocate_and_fill(count, count * MAX_EXTRA_SIZE, limits, fill)
    bit_grammar.scale_constants(trees, key ^ 1)
    return trees


@kernel
def _generate_derivations(
    tables: ProductionTables, symbols: Array, limits: Limits, key: int, out: Population
) -> bool:
    """Fill `out` with derivations of random elements of `symbols`. Return False if it has too few nodes."""
    stream = create_stream(key, 0)
    for index in range(len(out.sizes)):
        if not has_capacity(out, index, limits):
            return False
        symbol = symbols[random_below(stream, len(symbols))]
        size = min(tables.min_sizes[symbol, -1] + random_below(stream, MAX_EXTRA_SIZE + 1), limits.size)
        tree = generate_tree(
            tables, stream, symbol, Limits(limits.depth, size), flat_tree.get_tree_buffer(out, index)
        )
        flat_tree.commit_tree(out, index, tree, np.nan)
    return True


def build_bank(circuit: Circuit, has_bits: Array, trees: Population, weights: Array) -> Bank:
    """Return the subtrees of `trees` whose symbols have bits. `circuit` holds their atoms.

    Of subtrees with equal symbols and bits the smallest is kept, with the sum of their nodes' `weights`.
    """
    nodes = trees.nodes[: trees.starts[-1]]
    forest = Tree(nodes, np.arange(len(trees.nodes), dtype=np.float64)[: len(nodes)], 0)
    buckets, records = np.full(2 << len(nodes).bit_length(), NONE), np.zeros(len(nodes), _SUBTREE_DTYPE)
    records["weight"] = weights
    _find_distinct_subtrees(circuit, forest, has_bits, buckets, records)
    roots = buckets[buckets != NONE]
    roots = roots[(records["symbol"][roots] << 48 | records["size"][roots] << 32 | roots).argsort()]
    symbols, lengths, sizes, weights = (
        records[name][roots] for name in ("symbol", "length", "size", "weight")
    )
    words = np.ascontiguousarray(circuit.vectors[outputs := circuit.outputs[roots]].T)
    offsets = np.append(0.0, weights.cumsum()), symbols.searchsorted(np.arange(len(has_bits) + 1))
    return Bank(forest, roots, lengths, sizes, outputs, words, *offsets, np.empty_like(roots))


@inline
def _hash_words(words: Array, seed: Any) -> Any:
    """Return a hash of `words`. Its terms are independent, so the CPU computes several at once."""
    key, salt = np.uint64(0), mix64(np.uint64(seed + 1))
    for index in range(len(words)):
        key += mix64(np.uint64(words[index]) + salt * np.uint64(2 * index + 1))
    return key


@kernel
def _find_distinct_subtrees(
    circuit: Circuit, forest: Tree, has_bits: Array, buckets: Array, records: Array
) -> None:
    """Evaluate `forest`, and insert the roots of the bank's entries into the hash table `buckets`.

    `records` has a _SUBTREE_DTYPE for each node. It is filled in, and an entry gains its duplicates' weights.
    """
    evaluate_nodes(circuit, forest, circuit.first_forest_vector)
    for node in range(len(forest.nodes) - 1, -1, -1):
        record, production = (
            records[node],
            circuit.tables.productions[flat_tree.get_production(forest.nodes[node])],
        )
        record.symbol, record.length, record.size = (
            production.symbol,
            record.length + 1,
            record.size + production.size,
        )
        if flat_tree.get_level(forest.nodes[node]):
            records[circuit.parents[node, 0]].length += record.length
            records[circuit.parents[node, 0]].size += record.size
        if not has_bits[record.symbol]:
            continue
        key = _hash_words(circuit.vectors[circuit.outputs[node]], record.symbol)
        record.key, bucket = key, np.int64(key >> np.uint64(32)) & (len(buckets) - 1)
        while buckets[bucket] != NONE and records[buckets[bucket]].key != key:
            bucket = (bucket + 1) & (len(buckets) - 1)
        other = buckets[bucket]
        if other != NONE:
            record.weight = records[other].weight = record.weight + records[other].weight
        if other == NONE or record.size <= records[other].size:
            buckets[bucket] = node


@inline
def draw_entry(bank: Bank, stream: RandomStream, symbol: Any) -> Any:
    """Return an entry of `symbol`, drawn in proportion to its weight, or NONE if there is none."""
    first, end = bank.first_entry[symbol], bank.first_entry[symbol + 1]
    if first == end:
        return NONE
    low, high = bank.cumulative_weights[first], bank.cumulative_weights[end]
    return first + bisect_right(
        bank.cumulative_weights[first + 1 : end], low + random_uniform(stream) * (high - low)
    )


@subroutine
@hot
def screen_entries(bank: Bank, goal: Array, symbol: int, max_size: int, size_cost: int, salt: int) -> int:
    """Return the entry of `symbol` with the lowest cost among those of at most `max_size`, or NONE.

    `goal` is [2, word]. An entry costs `COST_UNIT` for each row of the care set where it lacks the desired
    bit, and `size_cost` for each unit of size. Ties go to the least `salt ^ index` within the symbol.
    """
    first = bank.first_entry[symbol]
    count = bisect_right(bank.sizes[first : bank.first_entry[symbol + 1]], max_size)
    error_counts, sizes = get_pointer(bank.error_counts), get_pointer(bank.sizes[first:])
    for index in range(count):
        error_counts[index] = 0
    for word in range(goal.shape[1]):
        care, desired, words = goal[0, word], goal[1, word], get_pointer(bank.words[word, first:])
        for index in range(count if care else 0):
            error_counts[index] += count_ones((words[index] ^ desired) & care)
    best, mask = 1 << 62, (1 << _INDEX_BITS) - 1
    for index in range(count):
        cost = error_counts[index] * COST_UNIT + np.uint32(sizes[index]) * np.uint32(size_cost)
        best = min(best, cost << _INDEX_BITS | (index ^ salt) & mask)
    return int(first + ((best ^ salt) & mask)) if count else NONE
