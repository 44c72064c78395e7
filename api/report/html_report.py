"""The self-contained HTML report of an output directory that holds one run or several."""

from collections import defaultdict
from itertools import cycle
from pathlib import Path

from attrs import evolve, frozen

from gramgp.metrics.constants import get_chi_square
from gramgp.metrics.fit_diagnostics import InputSample
from gramgp.metrics.run_statistics import TrialSummary, summarize_trials
from gramgp.persistence import run_json
from gramgp.persistence.model_json import read_model_json
from gramgp.persistence.output_directory import FRONT_FILE
from gramgp.persistence.run_json import ObjectiveRecord, RunRecord, read_history
from gramgp.report import charts, probability_charts, scatter_charts
from gramgp.report.rendering import render_template
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.search.budget import StopReason
from gramgp.saved_front import read_front
from gramgp.support.errors import GramgpError

MAX_LISTED_RUNS = 200
MAX_CURVES_PER_VARIANT = 30


@frozen
class Variant:
    """A group of runs that differ only in their seeds."""

    label: str  # the setting overrides that distinguish it from the other variants
    color: str
    objective: ObjectiveRecord
    run_directories: list[Path]
    summary: TrialSummary | None  # of the runs that were not interrupted; None if all were


def render_report(directory: Path, size: int | None = None) -> str:
    """Return the HTML page for the runs in `directory`: a summary if there are several, then the best run.

    Given a `size`, the page describes that program of the best run's front in place of its model. Raises
    GramgpError if there is no such program or no finished run, or if one of the run's files is invalid.
    """
    records = run_json.read_run_records(directory)
    variants = _group_variants(records) if len(records) > 1 else []
    best_directory = _find_best_run(records)
    record = records[best_directory]
    shown, ensemble, inputs = _select_model(best_directory, record, size)
    samples, is_relative = shown.fit.scatters, ensemble.loss in scatter_charts.RELATIVE_LOSSES
    unit = ensemble.problem.target.unit if ensemble.problem.target else None
    curves = shown.fit.curves.classes if shown.fit.curves else ()
    names = [objective.name for objective in record.objectives]
    x_objective = next((index for index in record.score_names if index), None)
    return render_template(
        "report.html",
        title=directory.resolve().name,
        records=records,
        listed_directories=sorted(records, key=lambda path: records[path].seed)[:MAX_LISTED_RUNS],
        variants=variants,
        variant_charts=_plot_variants(variants, records),
        best_directory=best_directory,
        record=record,
        shown=shown,
        ensemble=ensemble,
        problem_text=run_json.read_run_file(best_directory / "problem.gpg"),
        front_x_label="size" if x_objective is None else names[x_objective],
        history_chart=charts.plot_history(read_history(best_directory)),
        front_chart=len(record.front) > 1 and charts.plot_front(record, x_objective, shown.best),
        prediction_chart=samples and scatter_charts.plot_predictions(samples, is_relative, unit),
        residuals=samples and scatter_charts.plot_residual_section(ensemble, samples, inputs),
        roc_chart=curves and probability_charts.plot_roc(curves),
        calibration_chart=curves and probability_charts.plot_calibration(curves),
        colors=charts.COLORS,
        has_front_file=(best_directory / FRONT_FILE).is_file(),
    )


def _select_model(
    directory: Path, record: RunRecord, size: int | None
) -> tuple[RunRecord, Predictor, tuple[InputSample, ...]]:
    """Return `record` as if the program of `size` were the run's model, that model, and the sampled inputs.

    If `size` is None, they are the run's own record and model.
    """
    if size is None:
        has_inputs = record.fit.scatters and (directory / FRONT_FILE).is_file()
        return record, read_model_json(directory), read_front(directory).inputs if has_inputs else ()
    front = read_front(directory)
    point = front.get_point(size)
    try:
        fit = point.diagnostics.build_fit_diagnostics(record.fit)
    except ValueError as error:
        raise GramgpError(f"{directory / FRONT_FILE} is damaged: {error}") from None
    best, class_metrics = record.programs_by_size[size], point.diagnostics.class_metrics
    shown = evolve(record, best=best, vote=None, explanation=None, fit=fit, class_metrics=class_metrics)
    return evolve(shown, chi_square=get_chi_square(point.ensemble)), point.ensemble, front.inputs


def _find_best_run(records: dict[Path, RunRecord]) -> Path:
    """Return the directory of the run with the best training loss, and of those the smallest program.

    Only runs with the first run's objective are compared. Selecting by test loss would bias that loss.
    """
    objective = next(iter(records.values())).objectives[0]
    sign = -1 if objective.maximize else 1
    trials = {path: record.trial for path, record in records.items() if record.objectives[0] == objective}
    return min(trials, key=lambda path: (sign * trials[path].train_loss, trials[path].size))


def _group_variants(records: dict[Path, RunRecord]) -> list[Variant]:
    """Group the runs by their first objective and by the setting overrides that not all runs share."""
    shared = set.intersection(*(set(record.overrides.items()) for record in records.values()))
    groups = defaultdict(list)
    for path, record in records.items():
        label = " ".join(
            "=".join(override) for override in record.overrides.items() if override not in shared
        )
        groups[label, record.objectives[0]].append(path)
    variants = []
    for ((label, objective), paths), color in zip(groups.items(), cycle(charts.COLORS)):
        runs = [records[path] for path in paths]
        trials = [run.trial for run in runs if run.stop_reason != StopReason.INTERRUPTED]
        variants.append(Variant(label, color, objective, paths, summarize_trials(trials) if trials else None))
    return variants


def _plot_variants(variants: list[Variant], records: dict[Path, RunRecord]) -> dict[ObjectiveRecord, str]:
    """Return, for each objective, the data URI of a chart of the histories of the variants that use it."""
    groups = defaultdict(list)
    for variant in variants:
        histories = [read_history(path) for path in variant.run_directories[:MAX_CURVES_PER_VARIANT]]
        groups[records[variant.run_directories[0]].history_objective].append((variant.color, histories))
    return {objective: charts.plot_runs(group) for objective, group in groups.items()}
