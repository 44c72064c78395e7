"""Proposes sums of few terms, by regression on the integral form of an equation.

Within a window, a measurement is a fitted offset plus the integral of the right-hand side along a denoised
trajectory. The measurements stay raw, so their noise is not amplified.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall
from gramgp.runtime.dynamics.observations import Observations
from gramgp.runtime.dynamics.smoothing import Trajectory
from gramgp.runtime.dynamics.term_library import build_call, build_product

MAX_TERMS, BEAM_WIDTH = 8, 60
RIDGE = 1e-13  # keeps nearly dependent columns solvable
MIN_INDEPENDENT_SHARE = 1e-10  # of a column's squared norm, which must lie outside the span of the others


class SparseSum(NamedTuple):
    """Columns with their coefficients, and the estimated description length in nats."""

    length: float
    columns: tuple[int, ...]
    coefficients: Array


def list_quadrature_inputs(observations: Observations, trajectory: Trajectory) -> Array:
    """Return the inputs as [row, input]: at each point, and then midway between consecutive points."""
    (states, rates), forcing = trajectory, observations.forcing
    steps = np.diff(observations.times)[:, None]
    middles = (states[:-1] + states[1:]) / 2 + steps * (rates[:-1] - rates[1:]) / 8  # of the Hermite cubic
    inputs = np.block([[states, forcing], [middles, (forcing[:-1] + forcing[1:]) / 2]])
    ends = observations.run_bounds[1:-1] - 1
    inputs[len(states) + ends] = inputs[ends]  # no interval joins two runs
    return inputs


def integrate_terms(observations: Observations, values: Array) -> Array:
    """Return Simpson's running integrals as [point, term], given `values` at the quadrature inputs."""
    points, middles = np.split(values, [len(observations.times)])
    areas = np.diff(observations.times)[:, None] * (points[:-1] + 4 * middles + points[1:]) / 6
    areas[observations.run_bounds[1:-1] - 1] = 0
    return np.vstack((np.zeros_like(points[:1]), areas.cumsum(axis=0)))


def search_subsets(
    integrals: Array, values: Array, precisions: Array, bounds: Array, term_lengths: Array
) -> list[list[SparseSum]]:
    """Return the best sums of each size, best first, by beam search.

    They explain the measurements `values` by the columns of `integrals` and an offset in each of the windows
    `bounds`. `term_lengths` is the description length of each column.
    """
    columns = np.column_stack((integrals, values))
    totals = np.add.reduceat(precisions, bounds[:-1])[:, None]
    means = np.add.reduceat(columns * precisions[:, None], bounds[:-1]) / np.where(totals > 0, totals, 1)
    columns = (columns - np.repeat(means, np.diff(bounds), axis=0)) * np.sqrt(precisions)[:, None]
    norms = np.maximum(np.linalg.norm(columns, axis=0), 1e-150)
    gram, row_count = (columns / norms).T @ (columns / norms), int(np.count_nonzero(precisions))
    gram += RIDGE * np.eye(len(gram))
    levels: list[list[SparseSum]] = []
    subsets = np.zeros((1, 0), np.intp)
    for _ in range(min(MAX_TERMS, (row_count - len(totals)) // 2)):
        if not len(subsets := _extend_subsets(gram, subsets, term_lengths, row_count)):
            break
        moments = gram[subsets, -1]
        solutions = np.linalg.solve(gram[subsets[:, :, None], subsets[:, None]], moments[..., None])[..., 0]
        lengths = _measure_errors(1 - (solutions * moments).sum(axis=1), row_count) + term_lengths[
            subsets
        ].sum(axis=1)
        coefficients = solutions * norms[-1] / norms[subsets]
        levels.append(
            list(map(SparseSum, lengths.tolist(), map(tuple, subsets.tolist()), coefficients, strict=True))
        )
    return levels


def _measure_errors(errors: Array, row_count: int) -> Array:
    return np.asarray(row_count / 2 * np.log(np.maximum(errors, 1e-12)))


def _extend_subsets(gram: Array, subsets: Array, term_lengths: Array, row_count: int) -> Array:
    """Return the best distinct subsets that add one column to one of `subsets`, as [subset, column]."""
    products = gram[subsets]  # [subset, member, column]
    solutions = np.linalg.solve(gram[subsets[:, :, None], subsets[:, None]], products)
    squares = gram.diagonal() - (products * solutions).sum(axis=1)  # of what a subset leaves of each column
    moments = gram[-1] - (products * solutions[:, :, -1:]).sum(axis=1)
    is_independent = squares[:, :-1] > MIN_INDEPENDENT_SHARE
    errors = squares[:, -1:] - moments[:, :-1] ** 2 / np.where(is_independent, squares[:, :-1], 1)
    lengths = _measure_errors(errors, row_count) + term_lengths + term_lengths[subsets].sum(axis=1)[:, None]
    lengths[~is_independent] = np.inf
    best = lengths.argsort(axis=None, kind="stable")[: min(4 * BEAM_WIDTH, is_independent.sum())]
    parents, added = np.divmod(best, len(term_lengths))
    extended = np.sort(np.column_stack((subsets[parents], added)), axis=1)
    return np.array(list(dict.fromkeys(map(tuple, extended.tolist())))[:BEAM_WIDTH])


def build_sum(terms: Sequence[Expression], coefficients: Sequence[float]) -> Expression:
    """Return the sum of `terms` with `coefficients`. A literal term must be 1."""
    return reduce(
        lambda left, right: build_call("add", left, right), map(_scale_term, terms, coefficients, strict=True)
    )


def _scale_term(term: Expression, coefficient: float) -> Expression:
    match term:
        case Literal():
            return Literal(coefficient)
        case OperatorCall("divide", (Literal(), denominator)):
            return build_call("divide", Literal(coefficient), denominator)
    return build_product(Literal(coefficient), term)
