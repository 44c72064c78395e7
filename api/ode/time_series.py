"""Reads a table as runs: sorted by time, with one point for each time, and few enough to simulate."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.ast.unit import UNITLESS, Unit
from gramgp.dsl.types import Type
from gramgp.ode.time_column import Calendar, read_times
from gramgp.runtime.dynamics.observations import Observations
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count
from gramgp.tables import Table

MIN_RUN_POINTS, MIN_TOTAL_POINTS = 5, 8  # at which each state is measured
MAX_POINTS, MIN_KEPT_RUN_POINTS = 2000, 50
MAX_MAGNITUDE_RANGE = (
    1e-60,
    1e60,
)  # of a state's deviation and of a run's duration, whose powers must be finite
RESOLVED_CURVATURE = 0.05  # second differences below this many standard deviations leave a curve smooth


@frozen(eq=False)
class TimeSeries:
    """One run, in the table's units. `values` and `counts` are [point, column], with the states first."""

    label: str | None  # the value of the group column
    times: Array
    values: Array  # NaN where a state is missing; other columns are interpolated
    counts: Array

    def take(self, points: slice) -> TimeSeries:
        return evolve(self, times=self.times[points], values=self.values[points], counts=self.counts[points])


@frozen(eq=False)
class TimeSeriesTable:
    """The runs of a table. `forcing` names the columns after the `states`, of which one may be `time`."""

    time: str
    states: tuple[str, ...]
    forcing: tuple[str, ...]
    runs: tuple[TimeSeries, ...]
    calendar: Calendar | None
    notes: tuple[str, ...]

    @property
    def constant_states(self) -> tuple[str, ...]:
        """The states that do not change within any run."""
        ranges = np.max(
            [np.nanmax(run.values, axis=0) - np.nanmin(run.values, axis=0) for run in self.runs], axis=0
        )
        return tuple(name for name, width in zip(self.states, ranges, strict=False) if width == 0)

    def build_observations(self, units: Mapping[str, Unit]) -> Observations:
        """Return the runs in SI, given the `units` of any columns. A constant state becomes forcing."""
        names, constant_states = self.states + self.forcing, self.constant_states
        state_names = tuple(name for name in self.states if name not in constant_states)
        forcing_names = constant_states + self.forcing
        values = np.vstack([run.values for run in self.runs])
        means = np.vstack([np.tile(np.nanmax(run.values, axis=0), (len(run.times), 1)) for run in self.runs])
        filled = np.where(np.isnan(values), means, values)
        columns = np.column_stack(
            [units.get(name, UNITLESS).convert_to_si(filled[:, index]) for index, name in enumerate(names)]
        )
        state_indices, forcing_indices = (
            [names.index(name) for name in part] for part in (state_names, forcing_names)
        )
        counts = np.vstack([run.counts for run in self.runs])[:, state_indices]
        return Observations(
            state_names,
            forcing_names,
            units.get(self.time, UNITLESS).convert_to_si(np.concatenate([run.times for run in self.runs])),
            np.ascontiguousarray(np.where(counts > 0, columns[:, state_indices], 0)),
            np.ascontiguousarray(counts),
            np.ascontiguousarray(columns[:, forcing_indices]),
            np.cumsum([0, *(len(run.times) for run in self.runs)]),
        )


def read_time_series(
    table: Table,
    time: str,
    states: Sequence[str],
    forcing: Sequence[str],
    group: str | None,
    time_unit: Unit | None,
) -> TimeSeriesTable:
    """Return the runs of `table`. Raises GramgpError for an invalid cell, or if too few points remain."""
    notes, names = list(table.notes), [*states, *forcing]
    times, calendar = read_times(table, time, time_unit)
    if calendar:
        unit_text = f"[{time_unit.text}]" if time_unit else "days"
        notes.append(f"`{time}` holds dates, so it counts {unit_text} since {calendar.origin}")
    values = np.column_stack(
        [times if name == time else table.column(name, Type.REAL).values for name in names]
    )
    groups = table.column(group, Type.CATEGORY) if group else None
    codes = groups.values if groups else np.zeros(table.row_count)
    is_usable = ~np.isnan(times + codes)
    if count := int((~is_usable).sum()):
        notes.append(
            f"left out {format_count(count, 'row')} without a value of `{time}`"
            + f" or `{group}`" * bool(group)
        )
    order = np.flatnonzero(is_usable)[codes[is_usable].argsort(kind="stable")]
    distinct_codes, starts = np.unique(codes[order], return_index=True)
    runs = [
        _merge_repeated_times(
            format_label(groups.labels[int(code)]) if groups else None,
            times[order[start:end]],
            values[order[start:end]],
        )
        for code, (start, end) in zip(distinct_codes, pairwise([*starts, len(order)]), strict=True)
    ]
    if count := len(order) - sum(len(run.times) for run in runs):
        hint = "" if group else "; if they are separate runs, name the column of the run with --group"
        notes.append(f"averaged {format_count(count, 'row')} with an earlier row of the same `{time}`{hint}")
    runs = _select_long_runs(runs, states, table.name, notes)
    runs = _limit_points([_interpolate_forcing(run, names, len(states)) for run in runs], len(states), notes)
    series = TimeSeriesTable(time, tuple(states), tuple(forcing), tuple(runs), calendar, tuple(notes))
    _check_variation(series)
    return series


def _merge_repeated_times(label: str | None, times: Array, values: Array) -> TimeSeries:
    """Return the rows sorted by time, with the mean of the values that share a time."""
    distinct, indices = np.unique(times, return_inverse=True)
    counts, sums = np.zeros((2, len(distinct), values.shape[1]))
    origins = np.nan_to_num(np.fmax.reduce(values))  # so that the mean of equal values has no rounding error
    is_constant = origins == np.fmin.reduce(values)
    np.add.at(counts, indices, ~np.isnan(values))
    np.add.at(sums, indices, np.nan_to_num(values))
    means = np.where(is_constant, origins, sums / np.maximum(counts, 1))
    return TimeSeries(label, distinct, np.where(counts > 0, means, np.nan), counts)


def _select_long_runs(
    runs: list[TimeSeries], states: Sequence[str], table_name: str, notes: list[str]
) -> list[TimeSeries]:
    """Return the runs that have enough points, without the points at their ends that have no state."""
    point_counts = np.array([(run.counts[:, : len(states)] > 0).sum(axis=0) for run in runs]).reshape(
        -1, len(states)
    )
    is_long = point_counts.min(axis=1) >= MIN_RUN_POINTS
    if point_counts[is_long].sum(axis=0).min() < MIN_TOTAL_POINTS:
        totals, longest = point_counts.sum(axis=0), point_counts.max(axis=0, initial=0)
        detail = f", and at most {longest[totals.argmin()]} in one run" * (len(runs) > 1)
        name, count = states[int(totals.argmin())], int(totals.min())
        message = (
            f"{table_name} has `{name}` at {format_count(count, 'time')}{detail}; "
            f"each state needs at least {MIN_TOTAL_POINTS} in all, "
            f"in runs that have every state at {MIN_RUN_POINTS} or more"
        )
        raise GramgpError("\nnote: ".join([message, *notes]))  # they say which rows were averaged or left out
    if count := int((~is_long).sum()):
        example = runs[is_long.argmin()].label
        notes.append(
            f"left out {format_count(count, 'run')} with a state at fewer than {MIN_RUN_POINTS} times, "
            f"such as `{example}`"
        )
    measured = [np.flatnonzero(run.counts[:, : len(states)].any(axis=1)) for run in runs]
    return [
        run.take(slice(points[0], points[-1] + 1))
        for run, points, is_kept in zip(runs, measured, is_long, strict=True)
        if is_kept
    ]


def _interpolate_forcing(run: TimeSeries, names: Sequence[str], state_count: int) -> TimeSeries:
    values = run.values.copy()
    for index, name in list(enumerate(names))[state_count:]:
        if not (is_known := run.counts[:, index] > 0).any():
            raise GramgpError(
                f"the grammar uses `{name}`, which has no value"
                + f" in the run `{run.label}`" * bool(run.label)
            )
        values[:, index] = np.interp(run.times, run.times[is_known], values[is_known, index])
    return evolve(run, values=values)


def _limit_points(runs: list[TimeSeries], state_count: int, notes: list[str]) -> list[TimeSeries]:
    """Return up to about `MAX_POINTS` points: evenly spaced if that resolves the curves, else the first."""
    if (total := sum(len(run.times) for run in runs)) <= MAX_POINTS:
        return runs
    limit = max(MAX_POINTS // len(runs), MIN_KEPT_RUN_POINTS)
    thinned = [_thin_run(run, state_count, limit) for run in runs]
    kept = thinned[:: -(-sum(len(run.times) for run in thinned) // MAX_POINTS)]
    count, run_count = sum(len(run.times) for run in kept), format_count(len(kept), "run")
    notes.append(
        f"fitted {count:,} of the {total:,} points" + f", from {run_count}" * (len(kept) < len(runs))
    )
    return kept


def _thin_run(run: TimeSeries, state_count: int, limit: int) -> TimeSeries:
    """Return at most `limit` points of `run`, or all of them if fewer would leave too few of a state."""

    def measure_curvatures(stride: int) -> Array:
        columns = (column[~np.isnan(column)] for column in run.values[::stride, :state_count].T)
        return np.array(
            [
                np.abs(np.diff(column, 2)).mean() if len(column) >= MIN_TOTAL_POINTS else np.inf
                for column in columns
            ]
        )

    if len(run.times) <= limit:
        return run
    # With noise alone, the second differences do not depend on the stride.
    limits = np.maximum(
        2 * measure_curvatures(1), RESOLVED_CURVATURE * np.nanstd(run.values[:, :state_count], axis=0)
    )
    stride = -(-len(run.times) // limit)
    while stride > 1 and (measure_curvatures(stride) > limits).any():
        stride = stride * 2 // 3
    thinned = run.take(slice(0, stride * limit, stride))
    return thinned if (thinned.counts[:, :state_count] > 0).sum(axis=0).min() >= MIN_TOTAL_POINTS else run


def _check_variation(series: TimeSeriesTable) -> None:
    """Raise GramgpError if no state changes, or if a column has a scale at which its powers overflow."""
    if (constant_states := series.constant_states) == series.states:
        raise GramgpError("no state changes within a run, so every derivative is 0")
    widths = {series.time: np.array([np.ptp(run.times) for run in series.runs])}
    for index, name in enumerate(series.states):
        if name not in constant_states:
            widths[name] = np.max(
                [np.nanmax(np.abs(run.values[:, index])) for run in series.runs], keepdims=True
            )
    for name, values in widths.items():
        if len(extreme := values[values != np.clip(values, *MAX_MAGNITUDE_RANGE)]):
            raise GramgpError(
                f"`{name}` has a scale of {extreme[0]:.3g}, which is too extreme; change its unit"
            )
