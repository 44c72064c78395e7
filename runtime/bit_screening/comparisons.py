"""Scales the constants of random comparisons to the data, so that they divide the rows."""

from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import create_stream, random_below
from gramgp.compiler.ir.flat_tree import Tree, get_production, measure_subtree
from gramgp.compiler.ir.production_tables import REAL_VALUE, ProductionTables
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace

GROUP_ROWS = 32  # consecutive rows, which are in one block on every CPU
NEXT_ROW_SHARE = (
    0.1  # a boundary lies this far from one row towards the next, so that no row is exactly on it
)


@inline
def _measure_margins(vm: VmWorkspace, state: AssemblerState, blocks: Array, row: Any, out: Array) -> None:
    """Write the difference between the operands of the last instruction, from `row` on, to `out`."""
    block, first = divmod(row, blocks.shape[2])
    assembler.load_constants(vm, state.constant_count)
    assembler.run_block(vm, state.length, blocks, block)
    left = assembler.get_lanes(vm, vm.code[state.length - 1, 2], blocks, block)
    right = assembler.get_lanes(vm, vm.code[state.length - 1, 3], blocks, block)
    for lane in range(GROUP_ROWS):
        out[lane] = left[first + lane] - right[first + lane]


@kernel
def scale_comparisons(
    tables: ProductionTables,
    vm: VmWorkspace,
    blocks: Array,
    row_count: int,
    trees: Tree,
    roots: Array,
    key: int,
    margins: Array,
) -> None:
    """Set the real constants of each subtree at `roots` that is a `<`, `<=`, `>` or `>=`, in place.

    One secant step, which is exact for a constant that occurs linearly, makes each constant but the last give
    two random rows equal margins. The last moves the boundary to a third row. `margins` is [2, GROUP_ROWS].
    """
    stream = create_stream(key, 0)
    for root in roots:
        end = measure_subtree(tables, trees, root).end
        tree = Tree(trees.nodes[root:end], trees.values[root:end], 0)
        state = assembler.assemble_tree(tables, tree, vm, True)
        if not (state.length and Op.LESS <= vm.code[state.length - 1, 0] <= Op.AT_LEAST):
            continue
        last = 0  # the assembler lists the constants from right to left
        while last < state.constant_count and not _is_real(tables, tree, vm.constant_nodes[last]):
            last += 1
        for constant in range(state.constant_count - 1, last - 1, -1):
            node, value = vm.constant_nodes[constant], vm.constants[constant]
            if not _is_real(tables, tree, node):
                continue
            row = GROUP_ROWS * random_below(stream, max(row_count // GROUP_ROWS, 1))
            for side in range(2):
                vm.constants[constant] = value * (2 - side)
                _measure_margins(vm, state, blocks, row, margins[side])
            first, record = (
                random_below(stream, GROUP_ROWS),
                tables.productions[get_production(tree.nodes[node])],
            )
            weight, other = (1 - NEXT_ROW_SHARE, NEXT_ROW_SHARE) if constant == last else (1.0, -1.0)
            for offset in range(GROUP_ROWS):
                a, b = (first + offset) % GROUP_ROWS, (first + offset + 1) % GROUP_ROWS
                doubled, current = (
                    weight * margins[0, a] + other * margins[0, b],
                    weight * margins[1, a] + other * margins[1, b],
                )
                solution = value * (1 - current / (doubled - current))
                if 1e-9 * abs(value) < abs(solution) < np.inf and record.low <= solution <= record.high:
                    vm.constants[constant] = tree.values[node] = solution
                    break


@inline
def _is_real(tables: ProductionTables, tree: Tree, node: Any) -> Any:
    """Return whether `node`, which is -1 for a literal, holds a real constant."""
    return node >= 0 and tables.productions[get_production(tree.nodes[node])].value == REAL_VALUE
