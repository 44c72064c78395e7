"""Sorts rows into cells, in which every `param` has one value, for fitting the values of all levels at once.

A grouping is a `per` column. Grouping 0 has the most levels, and the last has one, for shared constants. A
cell is a combination of the groupings' levels that occurs in the rows.
"""

from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.lowering import SQRT_WEIGHT_COLUMN, WEIGHT_COLUMN
from gramgp.compiler.vm.assembler import allocate_aligned
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.levels import sort_groupings

CHUNK_LANES = 4  # each cell is padded to a multiple of this many lanes
RANK_TOLERANCE = 1e-11  # a share of a squared norm, below which what elimination leaves is rounding error


class CellTables(NamedTuple):
    """The arrays through which kernels find the cells. Cells are ordered by their level of grouping 0."""

    starts: Array  # [cell + 1]: the first lane
    chunk_cells: Array  # [lane // CHUNK_LANES]
    levels: Array  # [cell, grouping]
    first_cells: Array  # [level of grouping 0, + 1]
    level_counts: Array  # [grouping]
    groupings: Array  # [production]; those of learnt productions are omitted
    is_named: Array  # [production]: whether its nodes are a `param`


class CellLayout:
    """The cells of `dataset`, every row of which must have a level of each `per` column of `grammar`.

    Attributes:
        levels: The levels of each grouping but the last, by column name.
        row_codes: [row, grouping], each row's level.
        lanes: [row], each row's position in the result of `sort_blocks`.
    """

    def __init__(self, grammar: CompiledGrammar, dataset: Dataset, width: int) -> None:
        self.levels, self._width = sort_groupings(grammar.params.values(), dataset), width
        self.row_codes = np.column_stack(
            [*(x.codes for x in self.levels.values()), np.zeros(len(dataset), int)]
        )
        order = np.lexsort(self.row_codes.T[::-1])
        firsts = np.flatnonzero(np.diff(self.row_codes[order], axis=0, prepend=-1).any(axis=1))
        sizes, cell_levels = np.diff(firsts, append=len(order)), self.row_codes[order[firsts]]
        chunk_counts = -(-sizes // CHUNK_LANES)
        starts = np.append(0, CHUNK_LANES * chunk_counts.cumsum())
        self.lanes = np.empty_like(order)
        self.lanes[order] = np.arange(len(order)) + np.repeat(starts[:-1] - firsts, sizes)
        chunk_counts[-1] += -starts[-1] % width // CHUNK_LANES
        chunk_cells = np.repeat(np.arange(len(sizes)), chunk_counts)
        self._lane_rows = np.repeat(order[firsts][chunk_cells], CHUNK_LANES)  # padding repeats a cell's row
        self._lane_rows[self.lanes] = np.arange(len(order))

        level_counts = cell_levels.max(axis=0) + 1
        groupings = np.full(grammar.first_learnt, len(self.levels))
        for production, param in grammar.params.items():
            groupings[production] = [*self.levels, None].index(param.group)
        first_cells = cell_levels[:, 0].searchsorted(np.arange(level_counts[0] + 1))
        is_named = np.isin(np.arange(grammar.first_learnt), list(grammar.params))
        self.tables = CellTables(
            starts, chunk_cells, cell_levels, first_cells, level_counts, groupings, is_named
        )

    def sort_blocks(self, blocks: Array) -> Array:
        """Return the rows of `blocks`, which are in the dataset's order, by cell. Padding has weight 0."""
        shape = len(self._lane_rows) // self._width, self._width
        result = allocate_aligned((shape[0], blocks.shape[1], self._width), blocks.dtype)
        for column in range(blocks.shape[1]):
            values = blocks[:, column].ravel()[self._lane_rows]
            if column in (WEIGHT_COLUMN, SQRT_WEIGHT_COLUMN):
                values = np.bincount(self.lanes, values[self.lanes], len(values))
            result[:, column] = values.reshape(shape)
        return result

    def compute_ranges(self, values: Array) -> tuple[Array, Array]:
        """Return the minimum and the maximum of the row `values` in each cell, ignoring NaN."""
        by_lane, starts = values[self._lane_rows], self.tables.starts[:-1]
        return np.fmin.reduceat(by_lane, starts), np.fmax.reduceat(by_lane, starts)

    def remove_projection(self, vectors: Array, slopes: Array, groupings: Array) -> Array:
        """Return `vectors` without the part that parameters can fit. Both arrays have a last axis of rows.

        Parameter `i` has the derivatives `slopes[i]`, and an unknown for each level of `groupings[i]`.
        """
        if not len(vectors):
            return vectors
        codes, slopes = self.row_codes[:, 0], slopes / np.abs(slopes).max(axis=1, keepdims=True).clip(1e-300)
        dense = [
            slope * (self.row_codes[:, grouping] == level)
            for slope, grouping in zip(slopes, groupings, strict=True)
            for level in range(self.tables.level_counts[grouping] if grouping else 0)
        ]
        pending = np.array([*slopes[groupings == 0], *dense, *vectors])
        for slope in slopes[groupings == 0]:  # Gram-Schmidt within each level
            direction, pending = pending[0], pending[1:]
            norms = np.bincount(codes, direction * direction)
            norms[norms <= RANK_TOLERANCE * np.bincount(codes, slope * slope)] = np.inf
            for vector in pending:
                vector -= direction * (np.bincount(codes, direction * vector) / norms)[codes]
        basis, remainders = pending[: len(dense)], pending[len(dense) :]
        return np.asarray(
            remainders - np.linalg.lstsq(basis.T, remainders.T, RANK_TOLERANCE**0.5)[0].T @ basis
        )
