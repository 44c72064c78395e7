"""The HTML report of a system of differential equations. Requires the `plot` extra."""

import shlex
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from gramgp.compiler.arrays import Array
from gramgp.ode.record import RunRecord
from gramgp.ode.result import OdeResult
from gramgp.report.charts import COLORS, mask_extremes, render_as_svg
from gramgp.report.rendering import render_template

CURVE_POINTS = 400
MAX_PLOTTED_MARGIN = 0.5  # a simulation is drawn up to this fraction of the data's range beyond the data


def render_ode_report(result: OdeResult, title: str) -> str:
    """Return the page that shows the equations of `result`, and their simulation over the measurements."""
    record, runs = result.record, result.record.runs[: len(COLORS)]
    grids = [np.union1d(run.times, np.linspace(run.times[0], run.times[-1], CURVE_POINTS)) for run in runs]
    simulations = list(map(result.simulate_run, runs, grids, strict=True))
    charts = {
        name: plot_state(name, runs, grids, [states[:, index] for states in simulations])
        for index, name in enumerate(result.models)
    }
    options = ["--time", record.time, *[*("--state", name) for name in result.models]]
    options += ["--group", record.group] if record.group else []
    options += [*("--set", f"{name}={value}") for name, value in record.overrides.items()]
    command = shlex.join(
        ["gramgp", "ode", "DATA", *options, "--grammar", "problem.gpg", "--seed", str(record.seed)]
    )
    return render_template(
        "ode.html", title=title, result=result, charts=charts, runs=runs, colors=COLORS, command=command
    )


@render_as_svg
def plot_state(
    axes: Axes, name: str, runs: Sequence[RunRecord], grids: Sequence[Array], curves: Sequence[Array]
) -> None:
    """Plot the measurements of `name` in `runs`, and the simulated `curves` at the times `grids`."""
    for run, grid, curve, color in zip(runs, grids, curves, COLORS, strict=False):
        axes.plot(run.times, mask_extremes(run.measured[name]), ".", markersize=3.5, alpha=0.5, color=color)
        for start, end in (
            pairwise([*run.segment_starts, len(run.times)]) if len(run.segment_starts) > 1 else ()
        ):
            axes.plot(run.times[start:end], run.fitted[name][start:end], ":", linewidth=1, color=color)
        axes.plot(grid, mask_extremes(curve), linewidth=1.2, color=color)
    measured = mask_extremes([*run.measured[name] for run in runs])
    if margin := MAX_PLOTTED_MARGIN * (np.nanmax(measured) - np.nanmin(measured)):
        axes.set_ylim(*np.clip(axes.get_ylim(), np.nanmin(measured) - margin, np.nanmax(measured) + margin))
