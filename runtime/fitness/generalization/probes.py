"""Synthetic rows where new data may plausibly fall: beyond the training range, and between its rows."""

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from attrs import evolve

from gramgp.compiler.analysis.interval_arithmetic import Interval
from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import get_si_range
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset

STEP_COUNT = 3  # the number of probe values beyond each end of a range
TAIL_RATIO = 4  # each step is exceeded this many times less often than the one before
GROWTH_LIMITS = (1.15, 2.5)  # bounds on the ratio of a step's length to that of the previous step
BOX_STEP = 1  # the index of the step that bounds the box
SKEWED_MARGIN = 0.75  # the last step along a long tail is at least this share of (extreme - median) away
MAX_SMALLEST_COUNT = 1e6  # larger values are often integers only because of their unit
MIXED_ROW_COUNT = 128
MIXED_INPUT_SHARE = 0.3  # the fraction of a mixed row's inputs that come from other rows
MIXED_WEIGHT = 2 / MIXED_ROW_COUNT
CORNER_ROW_COUNT = 4  # rows with the most extreme targets
CORNER_WEIGHT = 0.1


class Probes(NamedTuple):
    """Rows without a target, on which a formula's output should stay within plausible limits."""

    inputs: dict[str, Column]
    weights: Array  # [probe]: the estimated probability that a new row is like this one
    limits: Array  # [2, probe]: the lowest and the highest plausible target
    box: dict[str, Interval]  # the plausible values of each input that is extended


class _ProbeGroup(NamedTuple):
    """Probes of one kind. `weights` and each of the two `limits` broadcast to the shape of each input."""

    inputs: dict[str, Array]
    weights: Array | float  # in training rows
    limits: Array


_probe_cache = WeakKeyDictionary[Dataset, tuple[Problem, Probes]]()


def get_probes(problem: Problem, dataset: Dataset) -> Probes:
    """Return the result of `build_probes`, which the evaluators of the same `dataset` share."""
    cached_problem, probes = _probe_cache.get(dataset, (None, None))
    if probes is None or cached_problem is not problem:
        _probe_cache[dataset] = problem, (probes := build_probes(problem, dataset))
    return probes


@np.errstate(over="ignore", invalid="ignore")  # values near the largest float give infinite probes
def build_probes(problem: Problem, dataset: Dataset) -> Probes:
    """Return the outer, mixed and corner probes of `dataset`. They do not depend on the run's seed."""
    rng, target_steps = np.random.default_rng(0), extend_range(dataset.target.values)
    extended: dict[str, Array] = {}
    for variable in problem.inputs:
        if variable.name in dataset.inputs and variable.type.is_assignable_to(Type.REAL):
            values = dataset.inputs[variable.name].values
            finite = values[np.isfinite(values)]
            if len(finite) and ((finite > finite.min()) & (finite < finite.max())).any():  # 3 distinct values
                steps = extend_range(finite, get_si_range(variable))
                extended[variable.name] = steps.round() if variable.type is Type.INT else steps
    groups = [
        _build_outer_probes(dataset, extended, target_steps, rng),
        _build_mixed_probes(dataset, target_steps, rng),
        _build_corner_probes(dataset),
    ]

    def concatenate(parts: Iterable[Array | float]) -> Array:
        shapes = (next(iter(group.inputs.values())).shape for group in groups)
        return np.concatenate([np.broadcast_to(*pair).ravel() for pair in zip(parts, shapes, strict=True)])

    weights = concatenate(group.weights for group in groups) / len(dataset)
    if (sigmas := dataset.sigmas) is not None:  # a probe counts like a row of the mean variance
        weights /= np.mean(np.square(sigmas)) * np.mean(1 / np.square(sigmas))
    return Probes(
        {
            name: evolve(column, values=np.concatenate([group.inputs[name].ravel() for group in groups]))
            for name, column in dataset.inputs.items()
        },
        weights,
        np.array([concatenate(group.limits[side] for group in groups) for side in range(2)]),
        {name: (steps[0, BOX_STEP], steps[1, BOX_STEP]) for name, steps in extended.items()},
    )


def _build_outer_probes(
    dataset: Dataset, extended: dict[str, Array], target_steps: Array, rng: np.random.Generator
) -> _ProbeGroup:
    """Return probes that move each input to each step, in its most extreme row and in a random row."""
    rows = rng.integers(len(dataset), size=(len(extended), 2, STEP_COUNT, 2))  # [input, side, step, base row]
    for index, name in enumerate(extended):
        values = dataset.inputs[name].values
        rows[index, :, :, 0] = [
            [(values == extreme.reduce(values)).argmax()] for extreme in (np.fmin, np.fmax)
        ]
    inputs = {name: column.values[rows] for name, column in dataset.inputs.items()}
    for index, (name, steps) in enumerate(extended.items()):
        inputs[name][index] = steps[:, :, None]
    weights = (TAIL_RATIO - 1) / TAIL_RATIO ** np.arange(1.0, STEP_COUNT + 1) / rows.shape[-1]
    return _ProbeGroup(inputs, weights[:, None], target_steps[:, :, None])


def _build_mixed_probes(dataset: Dataset, target_steps: Array, rng: np.random.Generator) -> _ProbeGroup:
    """Return random rows in which some inputs are replaced by those of other rows."""
    base_rows, inputs = rng.integers(len(dataset), size=MIXED_ROW_COUNT), {}
    for name, column in dataset.inputs.items():
        is_replaced = rng.random(MIXED_ROW_COUNT) < MIXED_INPUT_SHARE
        other_rows = rng.integers(len(dataset), size=MIXED_ROW_COUNT)
        inputs[name] = column.values[np.where(is_replaced, other_rows, base_rows)]
    return _ProbeGroup(inputs, MIXED_WEIGHT, target_steps[:, 0])


def _build_corner_probes(dataset: Dataset) -> _ProbeGroup:
    """Return the rows with extreme targets, where formulas are steep, with each input at each extreme."""
    target = dataset.target.values
    rows = np.argsort(np.abs(target - np.median(target)), kind="stable")[-CORNER_ROW_COUNT:]
    inputs = {}
    for index, (name, column) in enumerate(dataset.inputs.items()):
        inputs[name] = np.full((len(dataset.inputs), 2, len(rows)), column.values[rows])  # [input, side, row]
        inputs[name][index] = [[np.fmin.reduce(column.values)], [np.fmax.reduce(column.values)]]
    low, high = target.min(), target.max()
    return _ProbeGroup(inputs, CORNER_WEIGHT, np.array([2 * low - high, 2 * high - low]))


def extend_range(values: Array, declared: Interval | None = None) -> Array:
    """Return [2, STEP_COUNT] plausible values below and above the finite `values`, within `declared`.

    Values of one sign keep it. If they are skewed away from 0 and are not counts, they approach it
    geometrically and reach it only at the last step; otherwise they may reach it at any step.
    """
    ordered = np.sort(values)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.array([-_extend_tail(-ordered), _extend_tail(ordered[::-1])])
    for side, sign, magnitudes in ((0, 1, ordered), (1, -1, -ordered[::-1])):
        if is_skewed := _is_right_skewed(magnitudes):
            farthest = magnitudes[-1] + SKEWED_MARGIN * (magnitudes[-1] - _get_median(magnitudes))
            steps[1 - side, -1] = sign * max(sign * steps[1 - side, -1], farthest)
        if magnitudes[0] >= 0:
            floors = np.zeros(STEP_COUNT)
            are_counts = magnitudes[0] <= MAX_SMALLEST_COUNT and not (magnitudes % 1).any()
            if magnitudes[0] > 0 and not are_counts and is_skewed:
                floors = np.exp(-_extend_tail(-np.log(magnitudes)))
                floors[-1] *= sign * steps[side, -1] > 0
            steps[side] = sign * np.maximum(sign * steps[side], floors)
            steps[side, -1] *= not _is_one_step_from_zero(magnitudes)
    if declared:
        steps = np.clip(steps, min(declared[0], ordered[0]), max(declared[1], ordered[-1]))
    return steps


def _is_one_step_from_zero(ordered: Array) -> bool:
    """Return whether the ascending values are rounded to about the smallest, a fraction that repeats.

    The ties hide the spacing of the tail, although 0 is the next value that rounding can give.
    """
    smallest, larger = ordered[0], ordered[ordered > ordered[0]]
    is_repeated_fraction = 0 < smallest < 1 and 0 < len(larger) < len(ordered) - 1
    return bool(is_repeated_fraction and smallest < larger[0] / 1.9 and _is_right_skewed(ordered))


def _get_median(ordered: Array) -> float:
    """Return the median of the ascending values."""
    lower, upper = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    return float((lower + upper) / 2 if lower != upper else lower)


def _is_right_skewed(ordered: Array) -> bool:
    """Return whether the ascending values extend over twice as far above their median as below it."""
    median = _get_median(ordered)
    return bool(median - ordered[0] < (ordered[-1] - median) / 2)


def _extend_tail(values: Array) -> Array:
    """Estimate the values that a new row exceeds with probability 1 / (n * TAIL_RATIO ** step), from step 1.

    `values` holds n numbers in descending order. The spacing of the upper order statistics is continued as a
    geometric series, as in Pickands' estimator of a tail's index.
    """
    first, second, third = (values[min(TAIL_RATIO**step - 1, step * len(values) // 3)] for step in range(3))
    outer, inner = first - second, second - third
    growth = min(max(outer / inner if inner else np.inf, GROWTH_LIMITS[0]), GROWTH_LIMITS[1])
    steps: Array = first + max(outer, inner / 2) * (growth ** np.arange(1, STEP_COUNT + 1)).cumsum()
    return steps
