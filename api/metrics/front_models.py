"""The model of each size on a run's front, with the diagnostics that a report shows of it."""

import numbers
from collections.abc import Mapping

from attrs import evolve, field, frozen

from gramgp.metrics.class_metrics import ClassMetrics
from gramgp.metrics.fit_diagnostics import ConfusionMatrix, FitDiagnostics, InputSample, SampleValues
from gramgp.metrics.probability_curves import ProbabilityCurves
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.support.errors import GramgpError


@frozen
class PointDiagnostics:
    """The diagnostics of one program. Its `predictions` are on the rows of the run's scatter samples.

    The field names are keys of `front.json`.
    """

    predictions: tuple[SampleValues, ...] = ()  # training, then test
    confusions: tuple[ConfusionMatrix, ...] = ()
    class_metrics: tuple[ClassMetrics, ...] = ()
    curves: ProbabilityCurves | None = None

    def build_fit_diagnostics(self, run_fit: FitDiagnostics) -> FitDiagnostics:
        """Return the program's chart data, with the sampled targets of `run_fit`.

        Raises ValueError if the number of predictions differs from that of the targets.
        """
        pairs = zip(run_fit.scatters, self.predictions, strict=False)
        scatters = tuple(evolve(sample, predicted=values) for sample, values in pairs)
        return FitDiagnostics(scatters, self.confusions, self.curves)


@frozen
class FrontPoint:
    """One program of the front as a model."""

    ensemble: Predictor
    diagnostics: PointDiagnostics = field(factory=PointDiagnostics)


@frozen
class FrontModels:
    """A point for each size on the front, and the inputs' values on the rows of the run's scatter samples.

    Of several programs of one size, the point is the recommended one, or else the first on the front.
    """

    points: Mapping[int, FrontPoint] = field(factory=dict)  # by size
    inputs: tuple[InputSample, ...] = ()

    def get_point(self, size: int) -> FrontPoint:
        """Return the point of `size`. Raises GramgpError, which lists the sizes, if there is none."""
        if isinstance(size, bool) or not isinstance(size, numbers.Real):
            raise GramgpError(f"`size` must be an integer, not {size!r}")
        if size not in self.points:
            sizes = ", ".join(map(str, sorted(self.points)))
            raise GramgpError(f"the front has no program of size {size}; its sizes are {sizes}")
        return self.points[size]
