"""The path of a system's fit: read the grammar and the runs, search, measure the simulation, and save."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.compile_timer import get_time
from gramgp.dsl.ast.expressions import Literal
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.unit import UNITLESS
from gramgp.dsl.config.settings import format_setting_value, read_settings
from gramgp.loading import PathArgument
from gramgp.model import Model
from gramgp.ode.problems import SystemGrammar, check_settings, read_system_grammar
from gramgp.ode.record import OdeRecord, RunRecord, StateFit
from gramgp.ode.result import OdeResult, write_ode_result
from gramgp.ode.search import SystemSearch
from gramgp.ode.time_series import TimeSeriesTable, read_time_series
from gramgp.persistence.output_directory import OutputDirectory
from gramgp.runtime.dynamics.observations import Observations
from gramgp.runtime.ensemble.ensemble import make_single_model
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError
from gramgp.support.json_values import encode_float
from gramgp.support.messages import format_name_list
from gramgp.tables import read_table
from gramgp.training.bound_problem import validate_seed
from gramgp.training.prior_knowledge import read_column_names
from gramgp.training.runner import generate_seed

POOR_FIT_NOISE_RATIO, POOR_FIT_R2 = 3, 0.99  # a simulation is poor if it is worse than both


@frozen
class BoundSystem:
    """A grammar, the runs that it is fitted to, and the problem of each state."""

    grammar: SystemGrammar
    series: TimeSeriesTable
    group: str | None
    problems: dict[str, Problem]


def fit_ode(
    data: Any,
    *,
    time: str,
    states: str | Iterable[str],
    group: str | None = None,
    grammar: Problem | PathArgument | None = None,
    seed: int | None = None,
    out: PathArgument | None = None,
    force: bool = False,
    **settings: object,
) -> OdeResult:
    """Search for the differential equations whose simulation reproduces the time series in `data`.

    Args:
        data: A table with a row for each measurement: a file, a data frame, or a mapping of columns.
        time: The column of times, which are numbers or dates.
        states: The columns that each get an equation.
        group: The column that identifies a run, if there are several.
        grammar: A `Problem` without a target, or its file, that derives the right-hand sides.
        seed: The random seed. By default one is drawn, and the result records it.
        out: The directory in which the result is saved.
        force: Whether to overwrite an earlier run in `out`.
        **settings: Settings that override those of the grammar. A budget applies to each state.

    Raises:
        GramgpError: The table, the grammar or an argument is invalid, or no system can be simulated.
    """
    output = None if out is None else OutputDirectory(Path(out).expanduser, force=force)
    return execute_system(bind_system(data, time, states, group, grammar), seed, settings, output)


def bind_system(
    data: Any,
    time: str,
    states: str | Iterable[str],
    group: str | None,
    grammar: Problem | PathArgument | None,
) -> BoundSystem:
    """Read the grammar and the table. The parameters are those of `fit_ode`."""
    [time], names = read_column_names([time]), read_column_names(states)
    group = None if group is None else read_column_names([group])[0]
    if not names:
        raise GramgpError("`states` must name at least one column")
    if repeated := next((name for name in (time, group) if name in names), time if time == group else None):
        raise GramgpError(f"`{repeated}` can be only one of the time, a state and the group")
    system = read_system_grammar(grammar, time, names)
    table = read_table(data, system.problem.encoding)
    series = read_time_series(table, time, names, system.forcing, group, system.units.get(time))
    return BoundSystem(system, series, group, {name: system.build_problem(name) for name in names})


def execute_system(
    bound: BoundSystem,
    seed: int | None,
    settings: Mapping[str, object],
    output: OutputDirectory | None,
    on_status: Callable[[str], object] = lambda _: None,
) -> OdeResult:
    """Fit `bound`, save the result in `output` and return it. After Ctrl-C it is the best system so far."""
    seed, overrides, start_time = (
        generate_seed() if seed is None else seed,
        read_settings(settings),
        get_time(),
    )
    validate_seed(seed)
    check_settings(bound.grammar, overrides)
    series, units = bound.series, bound.grammar.units
    observations = series.build_observations(units)
    problems = [bound.problems[name] for name in observations.state_names]
    with output or nullcontext():
        directory = output.open() if output else None  # a directory that is refused must not cost a search
        with SystemSearch(observations, problems, seed, overrides, on_status) as search:
            fit, fitted_models = search.run()
        models = {name: _build_zero_model(problem) for name, problem in bound.problems.items()}
        models |= zip(observations.state_names, fitted_models, strict=True)
        deviations = np.sqrt(search.series.noise_variances.mean(axis=0))
        noises = {
            name: float(deviation) / units.get(name, UNITLESS).scale
            for name, deviation in zip(observations.state_names, deviations, strict=True)
        }
        record = OdeRecord(
            time=series.time,
            group=bound.group,
            calendar=series.calendar,
            fit={},
            runs=_build_run_records(bound, observations, fit.states, search.selector.bounds),
            grammar=bound.grammar.source.text,
            seed=int(seed),
            overrides={name: format_setting_value(value) for name, value in overrides.items()},
            evaluations=search.evaluations,
            seconds=0.0,
            is_interrupted=search.is_interrupted,
            notes=series.notes,
        )
        scores = _score_simulation(OdeResult(models, record), noises)
        notes = (*series.notes, *_list_fit_notes(scores, series))
        result = OdeResult(
            models, evolve(record, fit=scores, notes=notes, seconds=round(get_time() - start_time, 3))
        )
        if directory:
            write_ode_result(result, directory)
    return result


def _build_zero_model(problem: Problem) -> Model:
    return Model(make_single_model(Program(Literal(0.0), evolve(problem, weight=None)), (), "mse"))


def _build_run_records(
    bound: BoundSystem, observations: Observations, states: Array, bounds: Array
) -> tuple[RunRecord, ...]:
    """Return the runs in the table's units, with the simulation `states` in SI on the segments `bounds`."""
    series, records = bound.series, []
    for run, (start, end) in zip(series.runs, pairwise(observations.run_bounds), strict=True):
        columns = dict(zip(series.states + series.forcing, run.values.T, strict=True))
        fitted = {name: np.full(end - start, np.nanmax(columns[name])) for name in series.states}
        for name, values in zip(observations.state_names, states[start:end].T, strict=True):
            fitted[name] = bound.grammar.units.get(name, UNITLESS).convert_from_si(values)
        records.append(
            RunRecord(
                run.label,
                tuple(run.times.tolist()),
                {
                    name: tuple(x if x == x else None for x in columns[name].tolist())
                    for name in series.states
                },
                {name: tuple(columns[name].tolist()) for name in series.forcing if name != series.time},
                {name: tuple(values.tolist()) for name, values in fitted.items()},
                tuple((bounds[(bounds >= start) & (bounds < end)] - start).tolist()),
            )
        )
    return tuple(records)


def _score_simulation(result: OdeResult, noises: Mapping[str, float]) -> dict[str, StateFit]:
    """Return the scores of SciPy's simulation of each run. `noises` lacks the constant states."""
    runs, scores = result.record.runs, {}
    simulated = np.vstack([result.simulate_run(run, np.array(run.times)) for run in runs])
    for name, values in zip(result.models, simulated.T, strict=True):
        measured = np.array([*run.measured[name] for run in runs], float)
        fitted, is_known = np.array([*run.fitted[name] for run in runs]), ~np.isnan(measured)
        with np.errstate(all="ignore"):
            errors = np.square(np.array([values, fitted]) - measured)[:, is_known].mean(axis=1)
            r2, segment_r2 = 1 - errors / (measured[is_known].var() if name in noises else np.nan)
        r2, rmse, segment_r2 = (encode_float(float(score)) for score in (r2, np.sqrt(errors[0]), segment_r2))
        scores[name] = StateFit(r2, rmse, segment_r2, noises.get(name, 0.0))
    return scores


def _list_fit_notes(scores: Mapping[str, StateFit], series: TimeSeriesTable) -> list[str]:
    """Return messages about constant states, and about a simulation that does not reproduce the data."""
    notes = [
        f"`{name}` does not change within a run, so its derivative is 0" for name in series.constant_states
    ]
    if any(score.rmse is None for score in scores.values()):
        return [*notes, "the equations fit short segments, but the simulation of a whole run diverges"]
    if poor := [name for name, score in scores.items() if _is_poor_fit(score)]:
        notes.append(
            f"the simulation misses {format_name_list(poor)} by much more than the noise: the system may be "
            "chaotic or stiff, lack a state or an input, or need another grammar or a larger budget"
        )
    return notes


def _is_poor_fit(score: StateFit) -> bool:
    """Return whether the simulation of whole runs is much worse than the noise, or than its segments."""
    if score.r2 is None or score.rmse is None or score.r2 >= POOR_FIT_R2:
        return False
    segment_share = (1 - (score.segment_r2 or 0)) / (1 - score.r2)  # of the squared error
    return score.rmse > POOR_FIT_NOISE_RATIO * score.noise or segment_share < POOR_FIT_NOISE_RATIO**-2
