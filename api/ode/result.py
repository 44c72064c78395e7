"""The public `OdeResult`: a fitted system of differential equations."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.reachability import get_code_references
from gramgp.dsl.printing.expression_printer import print_unit
from gramgp.loading import PathArgument
from gramgp.model import Model
from gramgp.ode.record import OdeRecord, RunRecord, StateFit, format_ode_json, parse_ode_json
from gramgp.ode.simulation import integrate_programs
from gramgp.ode.time_column import read_times
from gramgp.persistence.output_directory import ODE_FILE, lock_directory, replace_run_files
from gramgp.persistence.run_json import read_run_file
from gramgp.report.number_format import format_number
from gramgp.support.atomic_write import report_write_errors
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count, format_name_list
from gramgp.support.text_table import format_text_table
from gramgp.tables import read_table
from gramgp.tables.value_parsing import normalize_text


@frozen(eq=False, repr=False, slots=False)
class OdeResult:
    """A model of the derivative of each state, by the state's name, and the record of their fit."""

    models: dict[str, Model]
    record: OdeRecord

    @property
    def fit(self) -> dict[str, StateFit]:
        """The scores of the simulation on the training runs, by state."""
        return self.record.fit

    @property
    def seed(self) -> int:
        return self.record.seed

    @property
    def notes(self) -> tuple[str, ...]:
        return self.record.notes

    @property
    def params(self) -> dict[str, Any]:
        """The value of each `param` that an equation mentions, in its declared unit."""
        return {**model.experts[0].params for model in self.models.values()}

    @property
    def segment_count(self) -> int:
        """The number of segments that were fitted with their own initial states: at least one a run."""
        return sum(len(run.segment_starts) for run in self.record.runs)

    def __repr__(self) -> str:
        return f"<OdeResult {'; '.join(self.format_equations())}>"

    def __str__(self) -> str:
        rows = self.tabulate_fit()
        table = format_text_table(rows, "<".ljust(len(rows[0]), ">"))
        sections = self.format_equations(), self.format_params(), [self.describe_runs(), table]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def format_equations(self) -> list[str]:
        """Return a line such as `dx/dt = -0.5 * x` for each state."""
        lines = []
        for model in self.models.values():
            units = [model.target.unit, *(variable.unit for variable in model.inputs)]
            is_converted = any(unit and not unit.is_si for unit in units)
            lines.append(f"{model.target.name} = {model.experts[0]}" + "  # in SI units" * is_converted)
        return lines

    def format_params(self) -> list[str]:
        """Return a line with the value and the unit of each of `params`."""
        constants = (*model.ensemble.problem.constants for model in self.models.values())
        units = {constant.name: print_unit(constant.unit) for constant in constants}
        return [f"{name} = {value:.12g}{units[name]}" for name, value in self.params.items()]

    def describe_runs(self) -> str:
        """Return the caption of `tabulate_fit`."""
        runs = self.record.runs
        points = format_count(sum(len(run.times) for run in runs), "point")
        return f"simulation of {format_count(len(runs), 'run')} ({points}), seed {self.seed}:"

    def tabulate_fit(self) -> list[list[str]]:
        """Return a header, and then the scores of each state."""
        rows = [["state", "R²", "RMSE", "noise", f"R² in {self.segment_count:,} segments"]]
        for name, fit in self.fit.items():
            r2, segment_r2 = ("–" if score is None else f"{score:.4f}" for score in (fit.r2, fit.segment_r2))
            rows.append([name, r2, format_number(fit.rmse), format_number(fit.noise), segment_r2])
        return rows if self.segment_count > len(self.record.runs) else [row[:-1] for row in rows]

    def simulate(self, initial: Mapping[str, Any], times: Any) -> dict[str, Array]:
        """Return the values of each state at `times`, starting from `initial` at the first of them.

        `initial` has a number for each state. For any other input of the equations, it has a number or a
        value for each time. `times` are in increasing or decreasing order, and may be dates if the table's
        were. Raises GramgpError if an argument is invalid or the simulation diverges.
        """
        numbers = self._read_times(times)
        states, forcing = self._read_initial(initial, len(numbers))
        values = self._integrate(states, numbers, forcing)
        if (count := int(np.isfinite(values).all(axis=1).sum())) < len(numbers):
            raise GramgpError(
                f"the simulation diverges, or cannot be continued, between `{self.record.time}` = "
                f"{numbers[count - 1]:g} and {numbers[count]:g}"
            )
        return dict(zip(self.models, values.T, strict=True))

    def simulate_run(self, run: RunRecord, times: Array) -> Array:
        """Return the states of a training `run` as [time, state], which are NaN from any divergence on."""
        forcing = {name: np.interp(times, run.times, values) for name, values in run.forcing.items()}
        return self._integrate(np.array([values[0] for values in run.fitted.values()]), times, forcing)

    def save(self, folder: PathArgument, force: bool = False) -> None:
        """Write `ode.json` and the grammar to the directory `folder`.

        Raises GramgpError if it cannot be written, or holds an earlier run and `force` is false.
        """
        with lock_directory(Path(folder).expanduser(), force) as directory:
            write_ode_result(self, directory)

    @cached_property
    def _magnitudes(self) -> Array:
        """The largest fitted magnitude of each state, or 1 if that is 0."""
        largest = np.max([np.abs(list(run.fitted.values())).max(axis=1) for run in self.record.runs], axis=0)
        return np.where(largest > 0, largest, 1.0)

    def _integrate(self, initial: Array, times: Array, forcing: Mapping[str, Array]) -> Array:
        programs = {name: model.experts[0] for name, model in self.models.items()}
        return integrate_programs(programs, initial, self._magnitudes, times, self.record.time, forcing)

    def _read_times(self, times: Any) -> Array:
        if np.ndim(times) != 1 or not len(times):
            raise GramgpError("`times` must be a sequence of at least one time")
        numbers, calendar = read_times(read_table({"times": times}), "times", None, self.record.calendar)
        if calendar and not self.record.calendar:
            raise GramgpError(f"`times` holds dates, but the column `{self.record.time}` held numbers")
        steps = np.diff(numbers)
        if (
            len(numbers) < len(times)
            or np.isnan(numbers).any()
            or not ((steps >= 0).all() or (steps <= 0).all())
        ):
            raise GramgpError("`times` must be in increasing or decreasing order, without a missing value")
        return numbers

    def _read_initial(self, initial: Mapping[str, Any], time_count: int) -> tuple[Array, dict[str, Array]]:
        """Return the initial states, and the values of the other inputs at each of `time_count` times."""
        inputs = (*model.inputs for model in self.models.values())
        names = dict.fromkeys(
            [*self.models, *(item.name for item in inputs if item.name != self.record.time)]
        )
        if not hasattr(initial, "keys"):
            raise GramgpError(f"`initial` must map each of {format_name_list(names)} to its value")
        given, values = {normalize_text(str(name)): value for name, value in dict(initial).items()}, {}
        for name in names:
            if name not in given:
                raise GramgpError(f"`initial` has no value for `{name}`; it needs {format_name_list(names)}")
            try:
                values[name] = np.broadcast_to(
                    np.asarray(given[name], float), 1 if name in self.models else time_count
                )
            except ValueError, TypeError:
                values[name] = np.array([np.nan])
            if not np.isfinite(values[name]).all():
                alternative = "" if name in self.models else ", or one for each of `times`"
                raise GramgpError(f"`initial` must give `{name}` a finite number{alternative}")
        return np.concatenate([values.pop(name) for name in self.models]), values


def write_ode_result(result: OdeResult, directory: Path) -> None:
    """Replace the run files in the locked `directory` by those of `result`."""
    contents = {
        ODE_FILE: format_ode_json(result.models, result.record, directory),
        "problem.gpg": result.record.grammar,
    }
    with report_write_errors(directory):
        replace_run_files(directory, contents, ())


def load_ode(path: PathArgument) -> OdeResult:
    """Return the system in the directory or the `ode.json` at `path`. Raises GramgpError if it is invalid."""
    location = Path(path).expanduser()
    file = location / ODE_FILE if location.is_dir() else location
    models, record = parse_ode_json(read_run_file(file), file)
    if any(get_code_references(model.ensemble.problem) for model in models.values()):
        raise GramgpError(f"cannot read {file}: a differential equation cannot call Python")
    return OdeResult(models, record)
