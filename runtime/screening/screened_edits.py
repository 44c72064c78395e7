"""The edits that first-order analysis proposes: insertions of bank entries, and a product's exponents."""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler import maths
from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import random_below, random_uniform
from gramgp.compiler.ir.flat_tree import Population
from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.simd.intrinsics import reinterpret
from gramgp.compiler.simd.numba_extension import load_vector, store_vector
from gramgp.runtime.optimization import bounded_least_squares as least_squares
from gramgp.runtime.screening import operator_tables as roles
from gramgp.runtime.screening.columns import LOGARITHM, RECIPROCAL
from gramgp.runtime.screening.expression_graph import add_constant, apply_role
from gramgp.runtime.screening.instantiation import add_entry
from gramgp.runtime.screening.linearization import MAX_RANK
from gramgp.runtime.screening.operator_tables import MAX_FIXED_EXPONENT, NONE
from gramgp.runtime.screening.products import (
    add_monomial,
    build_product,
    include_factor,
    list_factors,
    multiply_by_power,
)
from gramgp.runtime.screening.random_edits import bend_factor
from gramgp.runtime.screening.replacement import (
    SCALED,
    SCALED_MULTIPLE,
    UNSCALED,
    Editor,
    submit_edit,
)
from gramgp.runtime.screening.screening import ADDITIVE, MULTIPLICATIVE

MAX_REFITTED_EXPONENTS = 14
_RARE_EXPONENTS = (-0.5, 0.5, -2.0, 2.0, -0.5, 0.5, 0.3, -0.7)  # of `g + c`; the last two are then fitted


class ExponentSolver(NamedTuple):
    """The leaves of the bank that are never 0, and one thread's buffers to regress on their logarithms."""

    entries: Array  # [leaf]
    outputs: Array  # [leaf, row]
    design: Array  # [unknown + 2, row]
    gram: Array
    solver: least_squares.SolverWorkspace


def create_exponent_solver(entries: Array, outputs: Array) -> ExponentSolver:
    size = MAX_REFITTED_EXPONENTS + MAX_RANK + 3
    design, solver = np.zeros((size, outputs.shape[1])), least_squares.create_solver_workspace(size)
    solver.lower[:], solver.upper[:] = -np.inf, np.inf
    return ExponentSolver(entries, outputs, design, np.zeros((size, size)), solver)


@inline
def _insert_term(editor: Editor, candidate: Any, term: Any, sign: float) -> None:
    """Add a multiple of `term ** sign` to the candidate's node, or put one in its place."""
    node, coefficient = candidate.node, candidate.coefficient
    graph = editor.graph
    for has_coefficient in (True, False):
        role = roles.ADD if has_coefficient or coefficient > 0 else roles.SUBTRACT
        addend = add_monomial(graph, coefficient * has_coefficient, term, sign)
        if candidate.replaces:
            new = addend
        elif candidate.direction == ADDITIVE:
            new = apply_role(graph, role, node, addend)
        else:
            square = apply_role(graph, role, add_monomial(graph, 0.0, node, 2.0), addend)
            new = NONE if square == NONE else add_monomial(graph, 0.0, square, 0.5)
        scaling = UNSCALED if candidate.direction == ADDITIVE or graph.samples[node, 0] > 0 else SCALED
        if submit_edit(editor, node, new, scaling) and not 0.7 < abs(coefficient) < 1.4:
            break
    if not candidate.replaces and random_uniform(editor.stream) < 0.3:
        submit_edit(editor, node, add_monomial(graph, 0.0, term, sign), SCALED)


@inline
def _add_shifted_power(editor: Editor, node: Any, term: Any, column: Any, slope: float, power: float) -> int:
    """Add `node * (g + c) ** power` for the column's g, with the logarithmic `slope` at the typical g.

    Unless `power` is 1, `c` keeps the base away from 0.
    """
    graph, model, center, total = editor.graph, editor.model, 0.0, 0.0
    for lane in range(graph.samples.shape[1]):
        weight, value = (
            (model.adjoints[node, lane] * model.values[node, lane]) ** 2,
            graph.samples[term, lane],
        )
        center, total = center + weight * (1 / value if column.kind == RECIPROCAL else value), total + weight
    center /= total
    shift, edge = power / slope - center, column.minimum if power / slope > 0 else column.maximum
    limit = -edge + 0.1 * (center - edge)
    if power != 1:
        shift = max(shift, limit) if power / slope > 0 else min(shift, limit)
    if column.kind == RECIPROCAL:  # 1 / g + c is a multiple of (g + 1 / c) / g
        shift, node = 1 / shift, multiply_by_power(graph, node, term, -power)
    if graph.tables.by_role[roles.INCREMENT] != NONE and random_uniform(editor.stream) < 0.7:
        base = apply_role(graph, roles.INCREMENT, add_monomial(graph, 1 / shift, term, 1.0), NONE)
    elif power % 1 and graph.samples[term, 0] + shift < 0:
        base = apply_role(graph, roles.SUBTRACT, add_constant(graph, -shift), term)
    else:
        base = apply_role(graph, roles.ADD, term, add_constant(graph, shift))
    return multiply_by_power(graph, node, base, power)


@inline
def _insert_factor(editor: Editor, candidate: Any, term: Any, column: Any, sign: float) -> None:
    """Multiply the candidate's node by functions of `term` that agree with `1 + c * g` to first order."""
    node, slope = candidate.node, candidate.coefficient
    graph, has_constants = editor.graph, editor.graph.tables.by_role[roles.CONSTANT] != NONE
    for variant in range(1 if candidate.replaces else 6):
        if column.kind == LOGARITHM:
            step = 0.5 if variant else 1.0
            exponent = (
                math.copysign(max(np.rint(abs(slope) / step), 1.0) * step, slope) if variant < 2 else slope
            )
            new = multiply_by_power(graph, node, term, exponent) if variant < 3 and abs(slope) < 12 else NONE
        elif variant == 0:
            is_inverse = not candidate.replaces and slope < 0 < column.minimum
            new = multiply_by_power(graph, node, term, -sign if is_inverse else sign)
        elif not has_constants:
            role = roles.ADD if slope > 0 else roles.SUBTRACT
            new = apply_role(graph, role, node, multiply_by_power(graph, node, term, sign))
        elif variant == 5:
            base = add_monomial(
                graph, 0.0, term, sign * (0.5 if random_uniform(editor.stream) < 0.25 else 1.0)
            )
            new = bend_factor(editor, node, base, 1.0 if random_uniform(editor.stream) < 0.6 else -1.0)
        elif variant == 1:
            rate = slope * min(1.0, 6 / abs(slope * (column.maximum - column.minimum)))
            factor = apply_role(graph, roles.EXP, add_monomial(graph, rate, term, sign), NONE)
            new = apply_role(graph, roles.MULTIPLY, node, factor)
        else:
            rare = _RARE_EXPONENTS[random_below(editor.stream, len(_RARE_EXPONENTS))]
            new = _add_shifted_power(editor, node, term, column, slope, (1.0, -1.0, rare)[variant - 2])
        submit_edit(editor, node, new, SCALED_MULTIPLE)


@subroutine
def insert_entry(editor: Editor, bank: Population, candidate: Any, column: Any) -> None:
    """Submit the edits for one screened `candidate`, whose column has the record `column`."""
    term, sign = add_entry(editor.graph, bank, column.entry), -1.0 if column.kind == RECIPROCAL else 1.0
    if term != NONE and candidate.direction == MULTIPLICATIVE:
        _insert_factor(editor, candidate, term, column, sign)
    elif term != NONE:
        _insert_term(editor, candidate, term, sign)


@subroutine
def _write_logarithms(values: Array, out: Array) -> None:
    for row in range(0, len(values), 16):
        store_vector(out, row, maths.log(abs(load_vector(values, row, 16))))


@inline
def _solve_exponents(editor: Editor, work: ExponentSolver, node: Any, count: Any, in_logarithms: Any) -> None:
    """Set `solver.step` to the changes in the exponents, given the factors' logarithms in `design`.

    With `in_logarithms` the regression is on ln |target / output|, which is exact for a power law.
    """
    model, design, scales = editor.model, work.design, editor.scratch
    total, outputs = count + 1 + model.rank[0], model.values[editor.root]
    for row in range(len(scales)):
        slope = model.adjoints[editor.root, row] * outputs[row]
        error = math.log(abs(model.target[row] / outputs[row])) if in_logarithms else model.residual[row]
        is_usable = abs(error) < np.inf and slope != 0
        scales[row] = (1 / slope if in_logarithms else 1.0) if is_usable else 0.0
        design[count, row] = model.adjoints[node, row] * model.values[node, row] * scales[row]
        design[total, row] = error if is_usable else 0.0
    for index in range(total):
        vector, source = design[index], design[index] if index <= count else model.basis[index - count - 1]
        factors = design[count] if index < count else scales
        for row in range(len(scales) if index != count else 0):
            vector[row] = source[row] * factors[row] if abs(source[row]) < np.inf else 0.0
    work.gram[: total + 2, : total + 2] = 0.0
    least_squares.accumulate_gram(design, total + 1, len(scales), work.gram)
    least_squares.solve_bounded(work.solver, work.gram, total, total, 0.0)


@subroutine
def refit_exponents(editor: Editor, bank: Population, work: ExponentSolver, node: int) -> None:
    """Refit the exponents of the product `node` together with those of leaves that it does not yet have.

    The new exponents are submitted as integers, as multiples of 1/2, and as constants where far from those.
    """
    graph, model, leaf_count = editor.graph, editor.model, len(work.entries)
    count, coefficient = list_factors(editor.graph, node)
    if count > MAX_REFITTED_EXPONENTS:
        return
    for index in range(count):
        _write_logarithms(model.values[graph.factors[index]], work.design[index])
    first_leaf = random_below(editor.stream, leaf_count)
    for offset in range(min(leaf_count, MAX_REFITTED_EXPONENTS - count)):
        leaf = (first_leaf + offset) % leaf_count
        _write_logarithms(work.outputs[leaf], work.design[count])
        count = include_factor(editor.graph, count, add_entry(editor.graph, bank, work.entries[leaf]), 0.0)
    is_root = node == editor.root
    _solve_exponents(
        editor, work, node, count, is_root and (node == 0 or random_uniform(editor.stream) < 0.5)
    )
    factors, exponents = reinterpret(work.design[0], np.int64), work.design[1]
    for index in range(count):
        factors[index], exponents[index] = (
            graph.factors[index],
            graph.exponents[index] + work.solver.step[index],
        )
    for variant in range(3):
        for index in range(count):
            exponent = min(max(exponents[index], -MAX_FIXED_EXPONENT), MAX_FIXED_EXPONENT)
            rounded = np.rint(2 * exponent) / 2 if variant else np.rint(exponent)
            is_free = variant == 2 and abs(exponent - rounded) > (0.04 if rounded else 0.1)
            is_signed = False
            for sample in graph.samples[factors[index]]:
                is_signed |= sample < 0
            graph.factors[index] = factors[index]
            graph.exponents[index] = (
                np.rint(exponent) if is_signed else exponents[index] if is_free else rounded
            )
        submit_edit(editor, node, build_product(editor.graph, count, coefficient), SCALED)
