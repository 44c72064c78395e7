"""A grammar's gates as truth tables on a set of rows, and the bit vectors of its atoms."""

from functools import partial
from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import lowering
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree, measure_subtree
from gramgp.compiler.ir.production_tables import (
    NO_VALUE,
    PRODUCTION_DTYPE,
    REAL_VALUE,
    Limits,
    ProductionTables,
)
from gramgp.compiler.jit.decorators import kernel
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, pack_lanes
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import VmWorkspace
from gramgp.dsl.types import Type
from gramgp.runtime.bit_screening import circuit as circuits
from gramgp.runtime.bit_screening.circuit import FIRST_TRUTH_TABLE, MAX_ARITY, NONE, STRIDE, Circuit
from gramgp.runtime.bit_screening.comparisons import GROUP_ROWS, scale_comparisons
from gramgp.runtime.data.block_executor import WORD_DTYPE, BlockExecutor, pack_bits
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler, RangeTask
from gramgp.runtime.optimization.loss_kernels import evaluate_block


def _list_symbol_types(grammar: CompiledGrammar) -> list[Type]:
    return [grammar.lowering.types.infer_type(symbol) for symbol in grammar.symbols]


def list_gates(grammar: CompiledGrammar) -> list[int]:
    """Return the productions of `bool` or of the start symbol's type whose slots have that type or `bool`."""
    types, slot_symbols = _list_symbol_types(grammar), grammar.tables.slots[:, 0].tolist()
    records = grammar.productions[["symbol", "first_slot", "end_slot", "value"]].tolist()
    return [
        index
        for index, (symbol, first, end, value_kind) in enumerate(records)
        if types[symbol] in (Type.BOOL, types[0])
        and value_kind == NO_VALUE
        and end - first <= MAX_ARITY
        and all(types[slot] in (Type.BOOL, types[symbol]) for slot in slot_symbols[first:end])
    ]


class BitGrammar:
    """Evaluates the gates and atoms of the grammar of `executor` on `rows`, whose weights it ignores.

    Attributes:
        has_bits: By symbol, whether it is a `bool` or, if the target is a category, a category.
        truth_tables: As in `Circuit`. Bit `i` of an index into a truth table is the operand of slot `i`.
        is_atom: By production, whether it has bits but is not a gate.
        max_node_count: A bound on the nodes of a program, or of a subtree that an edit would insert.
    """

    def __init__(self, executor: BlockExecutor, rows: Dataset, thread_count: int = 1) -> None:
        self._scheduler, self._vms = ChunkScheduler(thread_count), [executor.vm]
        self.grammar, self.row_count, self.executor = (grammar := executor.grammar), len(rows), executor
        self._blocks = executor.pack_blocks(rows.inputs, len(rows), rows.target.values)
        types = _list_symbol_types(grammar)
        self._is_class = np.array([symbol_type is Type.CATEGORY for symbol_type in types])
        self.has_bits = np.array([symbol_type in (Type.BOOL, types[0]) for symbol_type in types])
        self.truth_tables = np.full(len(grammar.bodies), NONE)
        nodes, roots = self._list_assignments(list_gates(grammar))
        self.is_atom = self.has_bits[grammar.productions["symbol"]] & (self.truth_tables == NONE)
        self.max_node_count = Limits(
            grammar.limits.depth + circuits.MAX_CONTEXT_DEPTH, grammar.limits.size
        ).max_node_count
        self._circuit: Circuit | None = None
        self._vectors = np.zeros(
            (FIRST_TRUTH_TABLE + len(roots), -(-len(rows) // (64 * STRIDE)) * STRIDE), np.int64
        )
        target = rows.target.values != 0 if rows.target.type is Type.BOOL else np.ones(len(rows), np.bool_)
        words = pack_bits(np.array([np.ones_like(target), target])).view(np.int64)
        self._vectors[[circuits.ONES, circuits.TARGET], : words.shape[1]] = words
        trees, indices = Tree(nodes, np.zeros(len(nodes)), 0), FIRST_TRUTH_TABLE + np.arange(len(roots))
        pack_range, *_ = self._bind_kernels(
            self._add_constant_productions(), trees, roots, self._vectors, indices
        )
        pack_range(0, len(roots))

    def _list_assignments(self, gates: list[int]) -> tuple[Array, Array]:
        """Fill `truth_tables`. Return trees of each gate on all constant operands, and their roots."""
        nodes, roots, tables = list[int](), list[int](), self.grammar.tables
        constants = (LEVEL_UNIT + len(self.truth_tables) + 2 * self._is_class[tables.slots[:, 0]]).tolist()
        for gate, (first, end) in zip(
            gates, tables.productions[["first_slot", "end_slot"]][gates].tolist(), strict=True
        ):
            self.truth_tables[gate] = FIRST_TRUTH_TABLE + len(roots)
            for bits in range(1 << end - first):
                roots.append(len(nodes))
                nodes += [
                    gate,
                    *(node + (bits >> slot & 1) for slot, node in enumerate(constants[first:end])),
                ]
        return np.array(nodes, np.int32), np.array(roots, np.int64)

    def _add_constant_productions(self) -> ProductionTables:
        """Return the tables with four more productions: false, true, no class, and the row's class."""
        tables, records = self.grammar.tables, np.zeros(4, PRODUCTION_DTYPE)
        records["first_step"], records["step_count"] = len(tables.steps) + np.arange(4), 1
        steps = np.zeros((4, tables.steps.shape[1]), np.int32)
        steps[:, 0], steps[3, :2] = lowering.LITERAL_STEP, (lowering.FORWARD_STEP, lowering.TARGET_COLUMN)
        true = -1.0 if self.executor.dtype == WORD_DTYPE else 1.0  # all bits of the word -1 are set
        return tables._replace(
            productions=np.concatenate((self.grammar.productions, records), dtype=PRODUCTION_DTYPE),
            steps=np.concatenate((tables.steps, steps)),
            literals=np.append(tables.literals, [0.0, true, -1.0, 0.0]),
        )

    def _bind_kernels(
        self, tables: ProductionTables, trees: Tree, roots: Array, vectors: Array, indices: Array
    ) -> list[RangeTask]:
        """Return each thread's kernel that writes the bits of `trees` at `roots` to `vectors[indices]`."""
        is_class = self._is_class[tables.productions["symbol"][trees.nodes[roots] % LEVEL_UNIT]]
        jobs, is_packed = np.column_stack((roots, is_class, indices)), self.executor.dtype == WORD_DTYPE
        thread_count = self._scheduler.choose_thread_count(len(roots))
        self._vms += [self.executor.clone().vm for _ in range(thread_count - len(self._vms))]
        arguments = self._blocks, is_packed, trees, jobs, vectors
        return [partial(_pack_outputs, tables, vm, *arguments) for vm in self._vms[:thread_count]]

    def _find_atoms(self, trees: Population) -> tuple[Tree, Array]:
        """Return the nodes of all `trees` as one forest, and the indices of the roots of its atoms."""
        forest = Tree(trees.nodes[: trees.starts[-1]], trees.values, 0)
        return forest, np.flatnonzero(self.is_atom[forest.nodes % LEVEL_UNIT])

    def scale_constants(self, trees: Population, key: int) -> None:
        """Set the real constants of the comparisons in `trees`, so that each divides the rows at random."""
        if (self.grammar.productions["value"] == REAL_VALUE).any():
            workspace = self.grammar.tables, self.executor.vm, self._blocks, self.row_count
            scale_comparisons(*workspace, *self._find_atoms(trees), key, np.empty((2, GROUP_ROWS)))

    def load_atoms(self, trees: Population) -> Circuit:
        """Return a circuit with the atoms of `trees`, and vectors for one program. Its memory is reused."""
        (forest, roots), first = self._find_atoms(trees), len(self._vectors)
        node_count = len(forest.nodes) + self.max_node_count
        if self._circuit is None or len(self._circuit.outputs) < node_count:
            capacity = node_count + len(forest.nodes)
            self._circuit = circuits.allocate_circuit(
                self.grammar.tables, self.truth_tables, self._vectors, capacity
            )
        if len(roots):
            kernels = self._bind_kernels(
                self.grammar.tables, forest, roots, self._circuit.vectors, first + roots
            )
            self._scheduler.run_chunks(len(roots), kernels, lambda: True)
        return self._circuit


@kernel
def _pack_outputs(
    tables: ProductionTables,
    vm: VmWorkspace,
    blocks: Array,
    is_packed: bool,
    trees: Tree,
    jobs: Array,
    vectors: Array,
    first_job: int,
    end_job: int,
) -> None:
    """Run subtrees of `trees`. A row of `jobs` has a root, whether it is class-valued, and a vector to write.

    `is_packed` says that a lane of `blocks` holds 64 rows. A missing output gives the bit 0.
    """
    width, word_count = blocks.shape[2], vectors.shape[1]
    for job in jobs[first_job:end_job]:
        root, end, words = job[0], measure_subtree(tables, trees, job[0]).end, get_pointer(vectors[job[2]])
        state = assembler.assemble_tree(
            tables, Tree(trees.nodes[root:end], trees.values[root:end], 0), vm, False
        )
        assembler.load_constants(vm, state.constant_count)
        for word in range(word_count):
            words[word] = 0
        for block in range(len(blocks)):
            outputs: Any = evaluate_block(vm, state, blocks, block)
            if is_packed:
                for lane in range(min(width, word_count - block * width)):
                    words[block * width + lane] = outputs[lane]
                continue
            targets = get_pointer(blocks[block, lowering.TARGET_COLUMN])
            for first in range(0, width, 32):
                values, row = load_vector(outputs, first, 32), block * width + first
                bits = pack_lanes(values == load_vector(targets, first, 32) if job[1] else values == 1)
                words[row >> 6] |= bits << (row & 63)
        for word in range(word_count):
            words[word] &= vectors[circuits.ONES, word]
