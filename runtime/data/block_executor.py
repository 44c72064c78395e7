"""Packs columns into the interpreter's blocks of rows, and runs a grammar's programs on them."""

from collections.abc import Mapping
from contextlib import nullcontext
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import lowering
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, get_tree
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import kernel
from gramgp.compiler.simd.numba_extension import load_vector, store_vector
from gramgp.compiler.vm import assembler, interpreter_codegen
from gramgp.compiler.vm.assembler import VmWorkspace
from gramgp.compiler.vm.interpreter_codegen import MAX_BLOCK_WIDTH, SUM_LANES, Interpreter, get_block_width
from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column

TILE_BYTES = 1 << 18  # a tile is a run of blocks that stays in the CPU cache while every program runs on it
WORD_DTYPE = np.dtype(np.int64)  # the dtype of bit-parallel evaluation, in which each bit is a row


class BlockExecutor:
    """Evaluates a grammar's programs on blocks of shape [block, column, lane]. It is not thread-safe.

    Attributes:
        width: The number of lanes in a block.
        vm: The workspace, which fitness kernels use as well.
        tile_lanes: The number of lanes in a tile. It is the same on every CPU, as tiles delimit partial sums.
    """

    def __init__(
        self,
        grammar: CompiledGrammar,
        dtype: Any,
        width: int = 0,
        interpreter: Interpreter | None = None,
        capacity_factor: int = 1,
        extra_steps: int = 0,
        extra_columns: int = 0,
    ) -> None:
        """Allocate a workspace for `capacity_factor` times the instructions of the largest program.

        `width` defaults to the best for this CPU, and `interpreter` to that of `grammar.operators`.
        A loss may need `extra_steps`, and `extra_columns` after those of the inputs.
        """
        self.grammar, self.dtype = grammar, np.dtype(dtype)
        self.column_count = grammar.lowering.column_count + extra_columns
        self.width = width or get_block_width(self.dtype)
        interpreter = interpreter or interpreter_codegen.get_interpreter(grammar.operators)
        shape = self.width, self.column_count, capacity_factor * grammar.max_step_count + extra_steps
        self._create_vm = partial(assembler.create_vm_workspace, interpreter, self.dtype, *shape)
        self.vm = self._create_vm()
        max_block_bytes = MAX_BLOCK_WIDTH * self.column_count * self.dtype.itemsize
        self.tile_lanes = MAX_BLOCK_WIDTH * max(TILE_BYTES // max_block_bytes, 8)

    def clone(self) -> BlockExecutor:
        """Return a copy with a separate workspace, for use in another thread."""
        clone = copy(self)
        clone.vm = self._create_vm()
        return clone

    def encode_column(self, column: Column) -> Array:
        """Return the values of `column`, with category codes translated to those of the grammar."""
        if column.type is not Type.CATEGORY:
            return column.values
        codes = [self.grammar.lowering.encode_category(format_label(label)) for label in column.labels]
        return np.array([*codes, np.nan])[np.nan_to_num(column.values, nan=-1).astype(np.intp)]

    def pack_blocks(
        self,
        inputs: Mapping[str, Column],
        row_count: int,
        target: Array | None = None,
        weights: Array | None = None,
        other_columns: Mapping[int, Array] = frozendict(),
    ) -> Array:
        """Return the blocks of the inputs that the grammar uses, and of `target` and `weights` if given.

        `other_columns` are by index, and replace any of those.
        """
        columns = self._encode_inputs(inputs) | ({} if target is None else {lowering.TARGET_COLUMN: target})
        if self.dtype == WORD_DTYPE:
            ones = np.ones(row_count, np.bool_)
            columns |= {lowering.TRUE_COLUMN: ones, lowering.FALSE_COLUMN: ~ones}
            columns = {index: pack_bits(values != 0).view(WORD_DTYPE) for index, values in columns.items()}
            return self.interleave_columns(columns, len(columns[lowering.TRUE_COLUMN]))
        if weights is not None:
            columns |= {lowering.WEIGHT_COLUMN: weights, lowering.SQRT_WEIGHT_COLUMN: np.sqrt(weights)}
        return self.interleave_columns({**columns, **other_columns}, row_count)

    def _encode_inputs(self, inputs: Mapping[str, Column]) -> dict[int, Array]:
        """Return the encoded values of each input that the grammar uses, by column index."""
        return {
            index: self.encode_column(inputs[name]) for name, index in self.grammar.lowering.columns.items()
        }

    def interleave_columns(self, columns: Mapping[int, Array], length: int) -> Array:
        """Return blocks of `columns`, each of `length` lanes. Padding repeats the last row, with weight 0."""
        full_count, remainder = divmod(length, self.width)
        shape = full_count + bool(remainder), self.column_count, self.width
        blocks = assembler.allocate_aligned(shape, self.dtype)
        with np.errstate(over="ignore") if self.dtype == np.float32 else nullcontext():
            for index, values in columns.items():
                if full_count:
                    blocks[:full_count, index] = values[: length - remainder].reshape(full_count, self.width)
                if remainder:
                    is_weight = index in (lowering.WEIGHT_COLUMN, lowering.SQRT_WEIGHT_COLUMN)
                    blocks[-1, index] = 0 if is_weight else values[-1]
                    blocks[-1, index, :remainder] = values[length - remainder :]
        return blocks

    def run_programs(self, population: Population, blocks: Array, out: Array | None = None) -> Array:
        """Return the outputs on `blocks`, of shape [program, lane] including padding, in `out` if given."""
        if out is None:
            out = np.empty((len(population.sizes), len(blocks) * self.width), self.dtype)
        run_tiles(self.grammar.tables, self.vm, population, blocks, self.tile_lanes // self.width, out)
        return out

    def compute_outputs(self, population: Population, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return the float64 outputs, of shape [program, row]. Only two tiles are packed at a time."""
        if self.dtype == WORD_DTYPE:
            packed = self.run_programs(population, self.pack_blocks(inputs, row_count)).view(np.uint8)
            return np.unpackbits(packed, axis=1, count=row_count, bitorder="little").astype(np.float64)
        columns, outputs = self._encode_inputs(inputs), np.empty((len(population.sizes), row_count))
        for start in range(0, row_count, 2 * self.tile_lanes):
            length = min(2 * self.tile_lanes, row_count - start)
            rows = slice(start, start + length)
            blocks = self.interleave_columns({i: values[rows] for i, values in columns.items()}, length)
            outputs[:, rows] = self.run_programs(population, blocks)[:, :length]
        return outputs


def pack_bits(booleans: Array) -> Array:
    """Return `booleans` with the last axis packed into uint64 words, low bit first and padded with zeros."""
    octets = np.packbits(booleans, axis=-1, bitorder="little")
    words = np.zeros((*octets.shape[:-1], -(-octets.shape[-1] // 8)), np.uint64)
    words.view(np.uint8)[..., : octets.shape[-1]] = octets
    return words


@kernel
def run_tiles(
    tables: ProductionTables, vm: VmWorkspace, population: Population, blocks: Array, stride: int, out: Array
) -> None:
    """Write the outputs to `out`, running all programs on one tile of `stride` blocks at a time."""
    width = blocks.shape[2]
    for first in range(0, len(blocks), stride):
        for index in range(len(population.sizes)):
            state = assembler.assemble_tree(tables, get_tree(population, index), vm, False)
            assembler.load_constants(vm, state.constant_count)
            for block in range(first, min(first + stride, len(blocks))):
                assembler.run_block(vm, state.length, blocks, block)
                lanes = assembler.get_lanes(vm, assembler.get_result_location(vm, state), blocks, block)
                for lane in range(0, width - SUM_LANES + 1, SUM_LANES):
                    store_vector(out[index], block * width + lane, load_vector(lanes, lane, SUM_LANES))
                for lane in range(width % SUM_LANES):
                    out[index, block * width + lane] = lanes[lane]
