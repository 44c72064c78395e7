"""Plots the curves of Zhang and Joung's paper, averaged over the runs. It needs the `plot` extra."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from gramgp.compiler.arrays import Array
from gramgp.papers import zhang
from gramgp.papers.zhang import BEST_PROGRAM, GENERATIONS, ErrorCurves, VotingConfig

_BY_RULE = {f"5 experts, {rule}": zhang.make_voting_config(5, rule) for rule in zhang.VOTING_RULES}
_BY_COUNT = {f"{count} experts": VotingConfig(count) for count in zhang.EXPERT_COUNTS[1:]}
_BY_GAMMA = [{f"{name}, γ = {x.gamma}": x for x in row} for name, row in zhang.CONFIGS_BY_GAMMA.items()]


class Panel(NamedTuple):
    """The contents of one subplot: arrays of shape [run, measurement] by legend label."""

    y_label: str
    lines: Mapping[str, Array]  # drawn in graded colors
    baselines: Mapping[str, Array] = frozendict()  # drawn in black


def _build_error_panels(configs: Mapping[str, VotingConfig], curves: ErrorCurves) -> list[Panel]:
    """Return a panel of the test errors of `configs`, and one of their gains over the best program."""
    errors = curves.test_errors
    baselines = {"best program, test": errors[BEST_PROGRAM], "best program, training": curves.train_errors}
    lines = {label: errors[config] for label, config in configs.items()}
    return [Panel("error, %", lines, baselines), _build_gain_panel(configs, curves)]


def _build_gain_panel(configs: Mapping[str, VotingConfig], curves: ErrorCurves) -> Panel:
    lines = {label: curves.compute_gain(config) for label, config in configs.items()}
    baselines = {"best program": curves.compute_gain(BEST_PROGRAM)}
    return Panel("points of test error saved\nover the best program", lines, baselines)


def _build_weight_panels(curves: ErrorCurves) -> list[Panel]:
    total = Panel("log₁₀ of the sum of the weights", {"all five": np.log10(curves.weights.sum(axis=2))})
    percentages = {f"rank {rank + 1} by fitness": curves.weight_percentages[..., rank] for rank in range(5)}
    return [total, Panel("share of the sum, %", percentages)]


FIGURES: dict[str, tuple[str, Callable[[ErrorCurves], list[Panel]]]] = {  # a title and a column of panels
    "votes": ("The best program against a vote of five", partial(_build_error_panels, _BY_RULE)),
    "experts": ("The number of experts (multiplicative, γ = 0.9)", partial(_build_error_panels, _BY_COUNT)),
    "gamma": ("The multiplicative rule's γ", lambda x: [_build_gain_panel(row, x) for row in _BY_GAMMA]),
    "weights": ("The weights of five experts, from 1 each (multiplicative, γ = 0.9)", _build_weight_panels),
}


def render_png(name: str, all_curves: Sequence[ErrorCurves]) -> bytes:
    """Return the figure `name` of `FIGURES` as a PNG image, with one column for each of `all_curves`."""
    title, build_panels = FIGURES[name]
    figure = Figure(figsize=(16, 7.5))
    figure.subplots_adjust(left=0.06, right=0.85, bottom=0.07, top=0.87, wspace=0.24, hspace=0.08)
    figure.suptitle(title, fontsize="x-large")
    grid = figure.subplots(2, len(all_curves), sharex=True, squeeze=False)
    for curves, column in zip(all_curves, grid.T, strict=True):
        for panel, axes, row in zip(build_panels(curves), column, grid, strict=True):
            colors = colormaps["plasma"](np.linspace(0, 0.85, len(panel.lines)))
            widths = np.linspace(2.8, 1.2, len(panel.lines))  # decreasing, so that equal lines stay visible
            for (label, values), color, width in zip(panel.lines.items(), colors, widths, strict=True):
                axes.plot(GENERATIONS, values.mean(axis=0), label=label, color=color, linewidth=width)
            for (label, values), dashes in zip(panel.baselines.items(), ("--", ":"), strict=False):
                axes.plot(GENERATIONS, values.mean(axis=0), dashes, label=label, color="black", linewidth=1)
            axes.grid(alpha=0.25)
            row[0].set_ylabel(panel.y_label)
        column[0].set_title(f"{curves.problem}, {curves.selection}\nruns: {len(curves.train_errors):,}")
        column[-1].set_xlabel("generation")
    for axes in grid[:, -1]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()
