"""The report's ROC and calibration charts. The curve at index i has the color `COLORS[i]`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from gramgp.metrics.probability_curves import ClassCurves, CurvePoints
from gramgp.report.charts import COLORS, GRAY, render_as_svg

_MARGIN = 0.03  # of the axes' range, so that a curve along an axis is visible


@render_as_svg
def plot_roc(axes: Axes, classes: Sequence[ClassCurves]) -> None:
    """Plot the true against the false positive rate of each of `classes`."""
    _draw_curves(axes, [curves.roc for curves in classes], "-")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")


@render_as_svg
def plot_calibration(axes: Axes, classes: Sequence[ClassCurves]) -> None:
    """Plot the observed frequency of each of `classes` against its mean predicted probability."""
    _draw_curves(axes, [curves.calibration for curves in classes], "o-")
    axes.set(xlabel="predicted probability", ylabel="observed frequency")


def _draw_curves(axes: Axes, curves: Sequence[CurvePoints], style: str) -> None:
    """Draw `curves` over the diagonal, on equal axes from 0 to 1 or, if all values are small, to less."""
    points = [np.reshape(curve, (-1, 2)).T.clip(0, 1) for curve in curves]
    for (x, y), color in zip(points, COLORS, strict=False):
        axes.plot(x, y, style, color=color, markersize=3.5, linewidth=1.3)
    maximum = min(1.5 * np.hstack(points).max(initial=0), 1.0) or 1.0
    limits = -_MARGIN * maximum, (1 + _MARGIN) * maximum
    axes.plot((0, maximum), (0, maximum), color=GRAY, linewidth=0.7, zorder=1)
    axes.set(xlim=limits, ylim=limits)
