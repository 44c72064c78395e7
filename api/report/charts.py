"""The report's charts, as SVG data URIs. Requires the `plot` extra.

Matplotlib parses `$` as mathematics and lacks many glyphs, so users' names belong in the HTML captions.
"""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Concatenate

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gramgp.compiler.arrays import Array
from gramgp.persistence.run_json import HistoryColumns, ProgramRecord, RunRecord

COLORS = ("#3b82d6", "#e8833a", "#2ea583", "#b565c9", "#d6556b", "#a39a2c")
GRAY = "#7d8590"  # legible on both light and dark backgrounds
_MAX_MAGNITUDE = 1e150  # Matplotlib's tick computation overflows near the float64 maximum
_VOTE_LABELS = {"vote_train_loss": "vote, training", "vote_test_loss": "vote, test"}
_CURVE_LABELS = {"best_loss": "best so far", "test_loss": "best, test", **_VOTE_LABELS}  # by history column
_STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], GRAY),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "grid.color": GRAY,
    "grid.alpha": 0.15,
    "font.size": 9,
    "svg.hashsalt": "gramgp",  # makes the element IDs, and so the report, reproducible
}
make_locator = partial(MaxNLocator, 6, min_n_ticks=1, steps=[1, 2, 5, 10])


def render_as_svg[**P](plot: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    """Decorate `plot` so that it draws on new axes, and the call returns the figure as an SVG data URI."""

    @wraps(plot)
    def render_chart(*args: P.args, **kwargs: P.kwargs) -> str:
        with style.context(["default", _STYLE]):
            figure = Figure(figsize=(3.7, 2.9), layout="constrained")
            plot(axes := figure.subplots(), *args, **kwargs)
            if len(axes.get_legend_handles_labels()[1]) > 1 and not axes.get_legend():
                axes.legend(handletextpad=0.3, borderaxespad=0.2)
            figure.savefig(image := io.BytesIO(), format="svg", transparent=True, metadata={"Date": None})
        return "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()

    return render_chart


@render_as_svg
def plot_history(axes: Axes, history: HistoryColumns) -> None:
    """Plot one run's best loss by generation, and its test and vote losses if they were tracked."""
    curves = {label: mask_extremes(history[key]) for key, label in _CURVE_LABELS.items() if key in history}
    marker = "o" if len(history["generation"]) == 1 else ""
    for (label, values), color in zip(curves.items(), COLORS, strict=False):
        if not np.isnan(values).all():
            axes.plot(history["generation"], values, label=label, color=color, marker=marker)
    _set_integer_x_axis(axes, "generation")
    _set_y_scale(axes, list(curves.values()))


@render_as_svg
def plot_runs(axes: Axes, variants: Sequence[tuple[str, Sequence[HistoryColumns]]]) -> None:
    """Plot the best loss of each run by generation. `variants` holds (color, histories) pairs."""
    curves = []
    for color, histories in variants:
        alpha = max(len(histories) ** -0.4, 0.3)
        for history in histories:
            curves.append(losses := mask_extremes(history["best_loss"]))
            marked_points = [-1] if len(losses) else []
            axes.plot(history["generation"], losses, ".-", markevery=marked_points, color=color, alpha=alpha)
    _set_integer_x_axis(axes, "generation")
    _set_y_scale(axes, curves)


@render_as_svg
def plot_front(axes: Axes, record: RunRecord, x_objective: int | None, selected: ProgramRecord) -> None:
    """Plot the front's first objective against the objective at index `x_objective`, or size if None.

    It circles the program `selected`.
    """
    entries = [*record.front, selected]
    x_values = [entry.size if x_objective is None else entry.objectives[x_objective] for entry in entries]
    x = mask_extremes(x_values)
    train, test = mask_extremes([(entry.train_loss, entry.test_loss) for entry in entries]).T
    order = np.argsort(x[:-1])
    has_test = not np.isnan(test).all()
    axes.plot(x[order], train[order], "o-", markersize=4, color=COLORS[0], label="training" * has_test)
    if has_test:
        axes.plot(x[order], test[order], "s:", markersize=3, color=COLORS[1], label="test")
    label = "recommended" if selected == record.best else "selected"
    axes.plot(x[-1], train[-1], "o", markersize=12, fillstyle="none", color=COLORS[2], label=label)
    axes.margins(0.07)
    if x_objective is None:
        _set_integer_x_axis(axes, "size")
    _set_y_scale(axes, [train, test])


def mask_extremes(values: object) -> Array:
    """Return `values` as a float64 array, with NaN for None and for magnitudes too large to plot."""
    numbers = np.array(values, np.float64)
    return np.where(abs(numbers) < _MAX_MAGNITUDE, numbers, np.nan)


def _set_integer_x_axis(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(make_locator(integer=True))


def _set_y_scale(axes: Axes, curves: Sequence[Array]) -> None:
    """Use a log scale (symlog if a value is 0) if `curves` are non-negative and span a factor of 100."""
    values = np.concatenate(curves)
    values = values[~np.isnan(values)]
    positive = values[values > 0]
    if not len(positive) or values.min() < 0 or positive.max() < 100 * positive.min():
        axes.yaxis.set_major_locator(make_locator(integer=bool((values % 1 == 0).all())))
    elif len(positive) == len(values):
        axes.set_yscale("log")
    else:
        axes.set_yscale("symlog", linthresh=(threshold := 10 ** np.floor(np.log10(positive.min()))))
        axes.set_ylim(-threshold / 2, 2 * positive.max())
