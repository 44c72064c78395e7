"""The first-order model of a fitted program: each node's value and adjoint, and the span of its constants."""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.analysis import autodiff
from gramgp.compiler.analysis.autodiff import ZERO_ADJOINT, AutodiffWorkspace
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Tree
from gramgp.compiler.ir.lowering import LITERAL_STEP
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, splat_scalar, sum_lanes
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, get_result_location
from gramgp.runtime.optimization.constant_scaling import get_constant_index
from gramgp.runtime.screening.expression_graph import Graph, emit_operator
from gramgp.runtime.screening.operator_tables import CONSTANT

MAX_EDITED_SIZE = 128
MAX_RANK = 32  # further constants count as fixed
_DOT_LANES = 16
_RANK_TOLERANCE = 1e-16  # of a column's squared norm


class Linearization(NamedTuple):
    """One thread's model of the program that is nodes 0 to `root` of a graph. The last axis is the row.

    Residuals and adjoints are multiplied by the rows' weights, so that the loss is a squared norm.
    """

    derivatives: AutodiffWorkspace
    takes_log: bool  # whether a residual is a difference of logarithms
    target: Array
    weights: Array  # 0 for padding
    locations: Array  # [node]: in the VM
    values: Array  # [node, row]
    adjoints: Array  # [node, row]: the derivative of the output with respect to the node
    residual: Array  # orthogonal to `basis`
    rank: Array  # [1]
    constants: Array  # [rank]: the nodes of the independent constants
    basis: Array  # [rank, row]: Q, where Q R holds the derivatives with respect to the constants' logarithms
    triangle: Array  # [rank + 1, rank]: R transposed. The last row is scratch


def create_linearization(
    derivatives: AutodiffWorkspace, takes_log: bool, target: Array, weights: Array
) -> Linearization:
    """Return the buffers for programs of up to `MAX_EDITED_SIZE` nodes, on the rows of `target`."""
    values, adjoints = np.zeros((2, MAX_EDITED_SIZE, len(target)))
    return Linearization(
        *(derivatives, takes_log, target, weights, np.zeros(MAX_EDITED_SIZE, np.int64), values, adjoints),
        *(np.zeros(len(target)), np.zeros(1, np.int64), np.zeros(MAX_RANK, np.int64)),
        *(np.zeros((MAX_RANK, len(target))), np.zeros((MAX_RANK + 1, MAX_RANK))),
    )


@subroutine
@hot
def compute_dot(first: Array, second: Array) -> float:
    """Return the inner product of vectors whose length is a multiple of 16, in the same order on any CPU."""
    sums = splat_scalar(0.0, _DOT_LANES)
    for row in range(0, len(first), _DOT_LANES):
        sums = sums + load_vector(first, row, _DOT_LANES) * load_vector(second, row, _DOT_LANES)
    return float(sum_lanes(sums))


@subroutine
@hot
def project_out(model: Linearization, vector: Array, coordinates: Array) -> float:
    """Move the component of `vector` in the basis to `coordinates`; return the squared norm's share left."""
    norm = compute_dot(vector, vector)
    for index in range(model.rank[0]):
        direction = model.basis[index]
        coordinates[index] = coordinate = compute_dot(vector, direction)
        for row in range(len(vector)):
            vector[row] -= coordinate * direction[row]
    return compute_dot(vector, vector) / norm


@inline
def _assemble_with_adjoints(graph: Graph, model: Linearization, root: Any) -> Any:
    """Assemble the program and the adjoints of all its nodes, and return the number of instructions.

    An active 0 is added to each leaf but a constant, so that each use of an input has an adjoint of its own.
    """
    is_active, zero = model.derivatives.is_active, np.int32(0)
    vm, holder = graph.vm, Tree(graph.stacks[0], graph.values, 0)
    state = AssemblerState(0, 0, vm.column_count)
    for node in range(root + 1):
        first, is_constant = state.constant_count, graph.nodes[node].role == CONSTANT
        state = emit_operator(graph, state, node)
        for constant in range(first, state.constant_count):
            is_active[get_constant_index(vm, constant)] = is_constant
        if not (graph.nodes[node].arity or is_constant):
            is_active[get_constant_index(vm, state.constant_count)] = True
            state = assembler.emit_step(
                vm, state, (np.int32(LITERAL_STEP), zero, zero, zero, zero), 0.0, holder, 0, True
            )
            state = assembler.emit_instruction(vm, state, Op.ADD.value, 2, holder)
        model.locations[node] = get_result_location(vm, state)
    autodiff.propagate_activity(model.derivatives, vm, state.length)
    state = autodiff.emit_adjoints(model.derivatives, vm, state, holder)
    assembler.load_constants(vm, state.constant_count)
    return state.length


@subroutine
def linearize_program(graph: Graph, model: Linearization, root: int) -> None:
    """Fill the model of the program whose nodes are 0 to `root`, in the order of `add_expression`."""
    vm, blocks, width = graph.vm, graph.blocks, graph.blocks.shape[2]
    length = _assemble_with_adjoints(graph, model, root)
    for block in range(len(blocks)):
        assembler.run_block(vm, length, blocks, block)
        outputs = assembler.get_lanes(vm, model.locations[root], blocks, block)
        weights = get_pointer(model.residual[block * width :])
        for lane in range(width):
            weights[lane] = model.weights[block * width + lane] / (outputs[lane] if model.takes_log else 1.0)
        for node in range(root + 1):
            location = model.derivatives.adjoints[vm.column_count + model.locations[node]]
            values = assembler.get_lanes(vm, model.locations[node], blocks, block)
            slopes = values if location == ZERO_ADJOINT else assembler.get_lanes(vm, location, blocks, block)
            limit = 0.0 if location == ZERO_ADJOINT else np.inf
            node_values = get_pointer(model.values[node, block * width :])
            node_adjoints = get_pointer(model.adjoints[node, block * width :])
            for lane in range(width):
                node_values[lane] = values[lane]
                node_adjoints[lane] = slopes[lane] * weights[lane] if abs(slopes[lane]) < limit else 0.0
    model.rank[0] = 0
    for node in range(root + 1):
        rank = model.rank[0]
        if graph.nodes[node].role == CONSTANT and rank < MAX_RANK:
            column, value = model.basis[rank], graph.nodes[node].value
            for row in range(len(column)):
                column[row] = model.adjoints[node, row] * value
            if project_out(model, column, model.triangle[rank]) > _RANK_TOLERANCE:
                model.triangle[rank, rank] = norm = math.sqrt(compute_dot(column, column))
                for row in range(len(column)):
                    column[row] *= 1 / norm
                model.constants[rank], model.rank[0] = node, rank + 1
    for row, output in enumerate(model.values[root]):
        error = math.log(model.target[row] / output) if model.takes_log else model.target[row] - output
        model.residual[row] = model.weights[row] * error if abs(error) < np.inf else 0.0
    project_out(model, model.residual, model.triangle[-1])


@subroutine
@hot
def find_scale_exponents(model: Linearization, node: int, scratch: Array) -> bool:
    """Return whether the constants can scale `node` freely. Leave in `scratch` what they cannot of it.

    If so, multiplying the node by k equals multiplying `constants[i]` by `k ** triangle[-1, i]`.
    """
    exponents, values, adjoints = model.triangle[-1], model.values[node], model.adjoints[node]
    for row in range(len(scratch)):
        scratch[row] = adjoints[row] * values[row]
    if not project_out(model, scratch, exponents) < 1e-14:
        return False
    for index in range(model.rank[0] - 1, -1, -1):
        for later in range(index + 1, model.rank[0]):
            exponents[index] -= model.triangle[later, index] * exponents[later]
        exponents[index] /= model.triangle[index, index]
    for index in range(model.rank[0]):
        nearest = np.rint(2 * exponents[index]) / 2
        exponents[index] = nearest if abs(exponents[index] - nearest) < 1e-3 else exponents[index]
    return True
