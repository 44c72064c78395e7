"""The report's charts of a formula's sampled rows: its predictions, and its residuals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, NullLocator

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.printing.expression_printer import print_unit
from gramgp.metrics.fit_diagnostics import InputSample, SampleValues, ScatterSample
from gramgp.report.charts import COLORS, GRAY, make_locator, mask_extremes, render_as_svg
from gramgp.runtime.ensemble.predictor import Predictor

RELATIVE_LOSSES = ("log_mse", "relative_mse")
MAX_INPUT_CHARTS = 8
MAX_TICK_CHARACTERS = 40  # of all the level names on one axis
_MAX_DECADES = 100  # Matplotlib's symlog transform overflows on much wider ranges
_MARKERS = ("o", "^")  # training, test


class ResidualChart(NamedTuple):
    """A chart of the residuals against the prediction, or against the input `input_name`."""

    uri: str
    input_name: str | None = None
    numbered_levels: Sequence[str] = ()  # the names of the levels, if the axis numbers them from 1


class ResidualSection(NamedTuple):
    """The residual charts of a model."""

    charts: list[ResidualChart]
    is_relative: bool
    omitted_input_count: int  # beyond `MAX_INPUT_CHARTS`
    lacks_inputs: bool  # whether the run saved no values of an input that the model uses
    undefined_count: int  # the sampled rows that have no finite residual


def plot_residual_section(
    model: Predictor, samples: Sequence[ScatterSample], inputs: Sequence[InputSample]
) -> ResidualSection:
    """Plot the residuals of `samples` against their predictions, and against the `inputs` that `model` uses.

    Of more than `MAX_INPUT_CHARTS` inputs, it keeps those that explain most of the training residuals.
    """
    is_relative, names = model.loss in RELATIVE_LOSSES, {variable.name for variable in model.inputs}
    residuals = {sample.part: compute_residuals(sample, is_relative) for sample in samples}
    shape = [len(values) for values in residuals.values()]
    used = [item for item in inputs if item.name in names and list(map(len, item.values)) == shape]
    ranked = sorted(used, key=lambda item: -_measure_dependence(item.values[0], residuals[samples[0].part]))
    predictions = [sample.predicted for sample in samples]
    unit = model.problem.target.unit if model.problem.target else None
    charts = [ResidualChart(_plot_against_prediction(predictions, residuals, is_relative, unit))]
    for item in (item for item in used if item in ranked[:MAX_INPUT_CHARTS]):
        uri = _plot_against_input(item, residuals, is_relative, unit)
        charts.append(ResidualChart(uri, item.name, () if _are_drawable(item.levels) else item.levels))
    undefined_count = sum(int(np.isnan(values).sum()) for values in residuals.values())
    omitted_count = len(ranked[MAX_INPUT_CHARTS:])
    return ResidualSection(charts, is_relative, omitted_count, len(used) < len(names), undefined_count)


def compute_residuals(sample: ScatterSample, is_relative: bool) -> Array:
    """Return actual - predicted for each row, divided by actual if `is_relative`; NaN if not finite."""
    actual, predicted = mask_extremes([sample.actual, sample.predicted])
    with np.errstate(all="ignore"):
        return mask_extremes((actual - predicted) / (actual if is_relative else 1))


@render_as_svg
def plot_predictions(
    axes: Axes, samples: Sequence[ScatterSample], is_relative: bool, unit: Unit | None
) -> None:
    """Plot the predicted against the actual target values in `unit`, on logarithmic axes if `is_relative`."""
    points = {sample.part: mask_extremes([sample.actual, sample.predicted]) for sample in samples}
    for axis in (axes.xaxis, axes.yaxis) if is_relative else ():
        _set_logarithmic_scale(axis, np.hstack(list(points.values())))
    _draw_points(axes, points)
    bounds = (*axes.get_xlim(), *axes.get_ylim())
    limits = min(bounds), max(bounds)
    axes.plot(limits, limits, color=GRAY, linewidth=0.7, zorder=1)
    axes.set(xlim=limits, ylim=limits)
    axes.set_xlabel(f"actual{print_unit(unit)}", parse_math=False)
    axes.set_ylabel(f"predicted{print_unit(unit)}", parse_math=False)


@render_as_svg
def _plot_against_prediction(
    axes: Axes,
    predictions: Sequence[SampleValues],
    residuals: dict[str, Array],
    is_relative: bool,
    unit: Unit | None,
) -> None:
    x_values = list(map(mask_extremes, predictions))
    if is_relative:
        _set_logarithmic_scale(axes.xaxis, np.concatenate(x_values))
    _draw_residuals(axes, x_values, residuals, is_relative, unit)


@render_as_svg
def _plot_against_input(
    axes: Axes, sample: InputSample, residuals: dict[str, Array], is_relative: bool, unit: Unit | None
) -> None:
    x_values = list(map(mask_extremes, sample.values))
    if levels := sample.levels:
        rng = np.random.default_rng(0)  # jitter separates the rows of a level
        x_values = [codes + rng.uniform(-0.25, 0.25, len(codes)) for codes in x_values]
        labels = levels if _are_drawable(levels) else [str(code + 1) for code in range(len(levels))]
        axes.set_xticks(range(len(levels)), labels, parse_math=False)
    elif _is_log_distributed(values := np.concatenate(x_values)):
        _set_logarithmic_scale(axes.xaxis, values)
    _draw_residuals(axes, x_values, residuals, is_relative, unit)


def _draw_residuals(
    axes: Axes, x_values: list[Array], residuals: dict[str, Array], is_relative: bool, unit: Unit | None
) -> None:
    """Draw each part's `residuals` against its `x_values`. Huge relative ones get a symlog axis."""
    axes.set_ylabel("relative residual" if is_relative else f"residual{print_unit(unit)}", parse_math=False)
    if is_relative and any((abs(values) > 10).any() for values in residuals.values()):
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
    else:
        axes.yaxis.set_major_locator(make_locator())
    if is_relative:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{_format_tick(100 * value)}%"))
    pairs = zip(residuals.items(), x_values, strict=True)
    _draw_points(axes, {part: mask_extremes([x, values]) for (part, values), x in pairs})
    axes.axhline(0, color=GRAY, linewidth=0.7, zorder=1)


def _draw_points(axes: Axes, points: dict[str, Array]) -> None:
    """Draw the [x or y, row] `points` of each part with its own color and marker, and a legend above them."""
    for (part, (x, y)), color, marker in zip(points.items(), COLORS, _MARKERS, strict=False):
        size = 3.5 if marker == "o" else 4.2  # equal in area
        axes.plot(x, y, marker, markersize=size, markeredgewidth=0, alpha=0.65, color=color, label=part)
    if len(points) > 1:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, handletextpad=0, borderpad=0)


def _set_logarithmic_scale(axis: Axis, values: Array) -> None:
    """Make `axis` logarithmic for `values`. Unless all are positive, it is symmetric and linear near 0."""
    values = values[~np.isnan(values)]
    if not len(magnitudes := abs(values[values != 0])):
        return
    set_scale = axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale
    decade_count = min(np.log10(magnitudes.max()) - np.log10(magnitudes.min()), _MAX_DECADES)
    if (values > 0).all():
        set_scale("log")
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decade_count < 2 else (1,), numticks=7))
    else:
        threshold = 10 ** np.floor(np.log10(magnitudes.max()) - decade_count)
        set_scale("symlog", linthresh=threshold, linscale=max(decade_count / 8, 0.5))
        axis.set_major_locator(_make_symmetric_locator(threshold, magnitudes.max()))
    if decade_count < 1 and ((values > 0).all() or (values < 0).all()):
        axis.set_major_locator(make_locator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value)))
    axis.set_minor_locator(NullLocator())


def _make_symmetric_locator(threshold: float, maximum: float) -> FixedLocator:
    """Return ticks at 0, and at up to three powers of 10 of each sign from `threshold` to `maximum`."""
    low, high = round(np.log10(threshold)), int(np.floor(np.log10(maximum)))
    step = (high - low) // 3 + 1
    powers = [10.0**exponent for exponent in range(high, low + step // 2 - 1, -step)]
    return FixedLocator(sorted([0, *powers, *(-power for power in powers)]))


def _format_tick(value: float) -> str:
    """Return `value` with few characters, and a large or small power of 10 with a superscript."""
    mantissa, exponent = f"{value:.5e}".split("e")
    if -3 < int(exponent) < 4:
        return f"{value:g}".replace("-", "\N{MINUS SIGN}")
    factor = {1.0: "", -1.0: "-"}.get(float(mantissa), rf"{float(mantissa):g}{{\times}}")
    return f"${factor}10^{{{int(exponent)}}}$"


def _is_log_distributed(values: Array) -> bool:
    """Return whether `values` are positive, span a factor of 100, and crowd the low end of a linear axis."""
    values = values[~np.isnan(values)]
    return len(values) > 0 and 0 < 100 * values.min() <= values.max() > 5 * np.median(values)


def _are_drawable(levels: Sequence[str]) -> bool:
    """Return whether the names `levels` fit along an axis, in characters that Matplotlib's font has."""
    width = len(levels) * max(map(len, levels), default=0)
    return width <= MAX_TICK_CHARACTERS and all(name.isascii() and name.isprintable() for name in levels)


def _measure_dependence(values: SampleValues, residuals: Array) -> float:
    """Return the sum of squares of `residuals` that their means in ten quantile bins of `values` explain."""
    points = mask_extremes([values, residuals])
    x, y = points[:, ~np.isnan(points).any(axis=0)]
    if not len(x):
        return 0.0
    bins = np.searchsorted(np.quantile(x, np.linspace(0.1, 0.9, 9)), x)
    return float((np.bincount(bins, y - y.mean()) ** 2 / np.maximum(np.bincount(bins), 1)).sum())
