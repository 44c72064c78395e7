"""Fits the constants of a set of ridge experts, `tanh(b + w1 * x1 + ...)`, jointly by AdamW."""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler import maths
from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import create_stream, random_below
from gramgp.compiler.jit.decorators import hot, inline, kernel
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import (
    load_vector,
    splat_scalar,
    store_vector,
    sum_lanes,
)
from gramgp.compiler.simd.vector import fma
from gramgp.runtime.boosting.objective import Derivatives, Objective, compute_derivatives, create_derivatives

RIDGE_COUNT = 32  # the experts of a set, which are the lanes of one vector
BATCH_ROWS = 32
MOMENTUM_DECAY, VARIANCE_DECAY = 0.9, 0.99
INITIAL_SLOPE, INITIAL_INTERCEPT = 2.0, 1.2  # the bounds of the random constants before a fit


class RidgeSchedule(NamedTuple):
    """The length of a fit, and its step sizes."""

    step_count: int
    learning_rate: float  # at the first step; it falls linearly to 0
    weight_decay: float


class _Batch(NamedTuple):
    """The rows of one step, with their intermediate values."""

    rows: Array
    objective: Objective
    scores: Array  # [score, row]
    derivatives: Derivatives
    activations: Array  # [row, expert]
    deltas: Array  # [row, expert]: the descent with respect to the argument of `tanh`


def fit_ridges(
    terms: Array,
    objective: Objective,
    scores: Array,
    rows: Array,
    schedule: RidgeSchedule,
    rng: np.random.Generator,
) -> Array:
    """Return the constants of experts that reduce `objective` on `rows` when they are added to `scores`.

    `terms` is [row, term] in float32, standardized, and its first term is 1. The result is
    [term + score, expert]: the experts' coefficients of each term, and then their weights in each score.
    """
    term_count, score_count = terms.shape[1], len(scores)
    state = np.zeros((3, term_count + score_count, RIDGE_COUNT), np.float32)
    state[0, :term_count] = (
        rng.uniform(-1, 1, (term_count, RIDGE_COUNT)) * INITIAL_SLOPE / np.sqrt(term_count)
    )
    state[0, 0] = rng.uniform(-1, 1, RIDGE_COUNT) * INITIAL_INTERCEPT
    batch = _Batch(
        np.zeros(BATCH_ROWS, np.int64),
        Objective(objective.kind, np.zeros((score_count, BATCH_ROWS)), np.zeros(BATCH_ROWS)),
        np.zeros((score_count, BATCH_ROWS)),
        create_derivatives(score_count, BATCH_ROWS),
        *np.zeros((2, BATCH_ROWS, RIDGE_COUNT), np.float32),
    )
    _run_steps(terms, objective, scores, rows, schedule, int(rng.integers(2**63)), batch, state)
    return np.asarray(state[0], np.float64)


@inline
def _load_row(matrix: Array, row: Any) -> Any:
    return load_vector(matrix, row * RIDGE_COUNT, RIDGE_COUNT)


@inline
def _compute_scores(terms: Array, constants: Array, batch: _Batch) -> None:
    """Write the experts' values on the rows of `batch`, and add them to its scores."""
    term_count = terms.shape[1]
    for index in range(BATCH_ROWS):
        values, total = get_pointer(terms[batch.rows[index]]), _load_row(constants, 0)
        for term in range(1, term_count):
            total = fma(_load_row(constants, term), values[term], total)
        store_vector(batch.activations, index * RIDGE_COUNT, total)
    for index in range(BATCH_ROWS):
        total = _load_row(batch.activations, index)
        activation = maths.tanh(total)
        store_vector(batch.activations, index * RIDGE_COUNT, activation)
        for score in range(len(batch.scores)):
            batch.scores[score, index] += sum_lanes(activation * _load_row(constants, term_count + score))


@inline
def _update_constants(state: Array, row: Any, descent: Any, rate: Any, retention: Any) -> None:
    """Take an AdamW step on `row` of the constants. `state` has them, their momenta and their variances."""
    momentum = fma(_load_row(state[1], row) - descent, MOMENTUM_DECAY, descent)
    squared = fma(descent, descent, 1e-16)
    variance = fma(_load_row(state[2], row) - squared, VARIANCE_DECAY, squared)
    constants = fma(momentum / maths.sqrt(variance), rate, _load_row(state[0], row) * retention)
    store_vector(state[0], row * RIDGE_COUNT, constants)
    store_vector(state[1], row * RIDGE_COUNT, momentum)
    store_vector(state[2], row * RIDGE_COUNT, variance)


@kernel
@hot
def _run_steps(
    terms: Array,
    objective: Objective,
    scores: Array,
    rows: Array,
    schedule: RidgeSchedule,
    key: int,
    batch: _Batch,
    state: Array,
) -> None:
    """Update the constants in `state[0]` on random batches of `rows`."""
    stream, term_count, zero = create_stream(key, 0), terms.shape[1], splat_scalar(np.float32(0), RIDGE_COUNT)
    values, descents = get_pointer(terms), batch.derivatives.descents
    for step in range(schedule.step_count):
        for index in range(BATCH_ROWS):
            batch.rows[index] = row = rows[random_below(stream, len(rows))]
            batch.objective.weights[index] = objective.weights[row]
            for score in range(len(scores)):
                batch.objective.targets[score, index] = objective.targets[score, row]
                batch.scores[score, index] = scores[score, row]
        _compute_scores(terms, state[0], batch)
        compute_derivatives(batch.objective, batch.scores, batch.derivatives)
        for index in range(BATCH_ROWS):
            total, activation = zero, _load_row(batch.activations, index)
            for score in range(len(scores)):
                total = fma(_load_row(state[0], term_count + score), descents[score, index], total)
            store_vector(batch.deltas, index * RIDGE_COUNT, total * fma(-activation, activation, 1.0))

        rate = schedule.learning_rate * (1 - step / schedule.step_count)
        retention = 1 - rate * schedule.weight_decay
        for term in range(term_count):
            total = zero
            for index in range(BATCH_ROWS):
                total = fma(
                    _load_row(batch.deltas, index), values[batch.rows[index] * term_count + term], total
                )
            _update_constants(state, term, total, rate, retention if term else 1.0)
        for score in range(len(scores)):
            total = zero
            for index in range(BATCH_ROWS):
                total = fma(_load_row(batch.activations, index), descents[score, index], total)
            _update_constants(state, term_count + score, total, rate, retention)
