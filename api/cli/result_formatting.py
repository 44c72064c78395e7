"""The text and JSON summaries that `run`, `fit` and `resume` print."""

import math
import os
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import attrs

from gramgp.dsl.analysis.reachability import get_code_references
from gramgp.dsl.ast.expressions import Literal
from gramgp.dsl.config.settings import get_loss_label
from gramgp.dsl.printing.expression_printer import print_expression, print_name, print_unit
from gramgp.experiments.results import ExperimentResults
from gramgp.metrics.class_metrics import ClassMetrics, count_classes, tabulate_recalls
from gramgp.metrics.run_statistics import Estimate
from gramgp.persistence.output_directory import CHECKPOINT_FILE, REPORT_FILE
from gramgp.report.constants_text import describe_chi_square, format_constants, format_errors
from gramgp.report.front_text import format_front, select_front_rows
from gramgp.report.input_table import build_input_table, describe_leading_share, format_input_table
from gramgp.report.model_text import format_model, format_params
from gramgp.report.number_format import format_accuracy, format_class_scores
from gramgp.report.unit_text import describe_conversions
from gramgp.result import Result, build_run_summary
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.search.budget import StopReason
from gramgp.support.messages import format_count
from gramgp.support.text_table import format_text_table
from gramgp.training.bound_problem import BoundProblem
lazy from gramgp.report.boosted_text import name_leading_expert

MAX_FRONT_ROWS, MAX_RECALL_ROWS, MAX_LISTED_NAMES = 10, 12, 24
_STOP_LABELS = {
    StopReason.SOLVED: "Solved",
    StopReason.CONVERGED: "Converged",
    StopReason.EXHAUSTED: "Exhausted the grammar",
    StopReason.INTERRUPTED: "Interrupted",
    StopReason.CALLBACK: "Stopped",
}


def describe_table(bound: BoundProblem) -> Iterator[str]:
    """Yield notes on the table that was read: its row count, its target, and its inputs by type."""
    if bound.table is None or bound.problem.target is None:
        return
    by_type = defaultdict(list)
    for variable in bound.problem.inputs:
        by_type[variable.type].append(print_name(variable.name) + print_unit(variable.unit))
    target = bound.problem.target
    table = bound.table.name.removeprefix(f"{Path.cwd()}{os.sep}")
    yield f"read {format_count(bound.table.row_count, 'row')} of {table}"
    yield f"{target.type} target: {print_name(target.name)}{print_unit(target.unit)}"
    for kind, names in by_type.items():
        more = f" and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
        yield f"{kind} inputs: {', '.join(names[:MAX_LISTED_NAMES])}{more}"


def describe_outdated_reports(directories: Iterable[Path]) -> Iterator[str]:
    """Yield a note for each of `directories` whose report predates the results just saved there."""
    for directory in sorted(directories):
        if (page := directory / REPORT_FILE).exists():
            yield f"{page} shows earlier results; to update it: gramgp report {shlex.quote(str(directory))}"


def describe_output_directory(
    directory: Path, run_directories: Collection[Path], is_interrupted: bool, bound: BoundProblem
) -> str:
    """Return the line that says where the results are, with the command that continues from them."""
    if directory not in run_directories:
        return f"\nsaved in {directory}; to see a run: gramgp show {shlex.quote(str(min(run_directories)))}"
    if is_interrupted and (directory / CHECKPOINT_FILE).exists():
        trust = " --trust" * bool(get_code_references(bound.problem) or bound.test_fitness)
        return f"\nsaved in {directory}; to continue: gramgp resume {shlex.quote(str(directory))}{trust}"
    if not bound.generated_text:
        return f"\nsaved in {directory}"
    problem_path = shlex.quote(str(directory / "problem.gpg"))
    return f"\nsaved in {directory}; add what you know to the grammar, then: gramgp run {problem_path}"


def format_result(result: Result, is_saved: bool) -> str:
    """Return the summary of one run: why it stopped, its front, its model and its losses."""
    status = (
        "Solved" if result.solved else _STOP_LABELS.get(result.stop_reason, f"Reached {result.stop_reason}")
    )
    if result.stop_reason is StopReason.SOLVED and not result.solved:
        status = "Reached stop_at in the search, but not on all training rows,"
    parts = [
        f"{status} after {format_count(result.generations, 'generation')}, "
        f"{format_count(result.evaluations, 'program')} and {result.seconds:.3g} s (seed {result.seed})."
    ]
    if (result.settings.recommend == "description" or len(result.objectives) > 1) and len(result.front) > 1:
        parts.append(_format_front(result, is_saved))
    parts.append(_format_model(result))
    losses = _list_loss_lines(result)
    has_classes = result.class_metrics and result.problem.target and result.problem.target.formula is None
    if has_classes:
        losses[-1] += f"\n{_format_constant(result)}"
    if sentence := describe_leading_share(result.model.ensemble, result.explanation):
        losses[-1] += f"\n{sentence}"
    if sentence := describe_chi_square(result.chi_square):
        losses[-1] += f"\n{sentence}"
    parts += filter(None, [*losses, format_constants(result.model.ensemble), result.proof])
    if isinstance(model := result.model.ensemble, Ensemble) and (
        table := build_input_table(model, result.explanation)
    ):
        parts.append(format_input_table(table))
    if has_classes:
        parts.append(_format_recalls(result.class_metrics))
    if result.weight_changes and result.settings.refines_grammar:
        rows = [
            [f"{gain.before:g} -> {gain.after:g}", f"{gain.rule} -> {gain.body}"]
            for gain in result.weight_changes[:5]
        ]
        parts.append(format_text_table([["weight", "the productions that gained most"], *rows]))
    return "\n\n".join(parts)


def _format_model(result: Result) -> str:
    """Return the text of an additive model or of rules, or else that of the recommended program."""
    if isinstance(model := result.model.ensemble, AdditiveModel):
        return format_model(model, result.explanation)
    is_rules = result.vote is None and result.settings.recommend == "description"
    params = format_params(result.best, errors=format_errors(model))
    text = format_model(model) if is_rules else f"{result.best}{params}"
    return "\n".join(filter(None, [text, describe_conversions(model)]))


def _list_loss_lines(result: Result) -> list[str]:
    """Return the paragraphs that give the losses of the recommended program, and of any vote."""
    best = f"size {result.best.size}, {_format_objectives(result)}"
    vote, model = result.vote, result.model.ensemble
    if vote is None:
        return [best]
    losses = _format_losses(result, vote.train_loss, vote.test_loss, result.class_metrics)
    if isinstance(model, Scorecard):
        return [f"the scorecard: {losses}"]
    if isinstance(model, BoostedEnsemble):
        lines = [f"the ensemble: {losses}", f"the {name_leading_expert(model)}: {best}"]
        if (loss := vote.validation_loss) is not None:
            name = "log_loss" if model.labels else model.loss
            score = _format_score(name, loss, result.baselines[0])
            lines.insert(1, f"its validation {name} is {loss:.4g}{score}; for an unbiased estimate, use --cv")
        return ["\n".join(lines)]
    experts = format_count(len(vote.experts), "expert")
    return [best, f"the model is a vote of {experts} ({len(set(vote.experts))} different): {losses}"]


def _format_objectives(result: Result) -> str:
    """Return each objective and test score of the recommended program, except its size."""
    best, kinds = result.best, [objective.kind for objective in result.objectives]
    point = result.front_models.points.get(best.size)
    metrics = point.diagnostics.class_metrics if point else ()
    row_loss = None if result.test_objective else best.test_loss
    texts = [
        _format_losses(result, value, row_loss, metrics) if kind == "loss" else f"{name} {value:.6g}"
        for kind, name, value in zip(kinds, result.objective_names, best.objectives, strict=True)
        if kind != "size"
    ]
    for name, score in best.test_scores.items():
        texts.append(f"test {name} {'missing' if score is None else format(score, '.6g')}")
    return ", ".join(texts)


def _format_losses(
    result: Result,
    train: float | None,
    test: float | None,
    metrics: tuple[ClassMetrics, ...],
    is_constant: bool = False,
) -> str:
    """Return the `train` and `test` losses that are not None, with their R², AUC or accuracy.

    Under `log_loss` those come from `metrics`: the model's or, if `is_constant`, the constant's.
    """
    name, texts = result.loss, []
    class_scores = {item.part: format_class_scores(item, name, is_constant) for item in metrics}
    for part, loss, scale in zip(("training", "test"), (train, test), result.baselines, strict=True):
        if loss is not None:
            score = f" ({class_scores[part]})" if class_scores.get(part) else _format_score(name, loss, scale)
            texts.append(f"{part} {get_loss_label(name)} {loss:.6g}{score}")
    return ", ".join(texts)


def _format_score(loss_name: str, loss: float, scale: float | None) -> str:
    """Return the conventional score for `loss` in parentheses, or "". `scale` is from `Result.baselines`."""
    if loss_name == "auc" and math.isfinite(loss):
        return f" (AUC {1 - loss:.4f})"
    if loss_name == "relative_mse" and math.isfinite(loss):
        return f" (RMS relative error {100 * math.sqrt(loss):.3g}%)"
    if not (scale and math.isfinite(loss)):
        return ""
    score = 1 - loss / scale
    return f" (R² {score:.4f})" if loss_name == "mse" else f" ({format_accuracy(score, 1)} correct)"


def _format_constant(result: Result) -> str:
    """Return the best constant prediction and its losses, as a baseline for the classifier."""
    train, *test = result.class_metrics
    test_loss = test[0].constant_loss if test else None
    losses = _format_losses(result, train.constant_loss, test_loss, result.class_metrics, is_constant=True)
    if result.loss == "log_loss":
        return f"the class frequencies: {losses}"
    return f"the constant {print_expression(Literal(train.constant_class))}: {losses}"


def _format_recalls(metrics: tuple[ClassMetrics, ...]) -> str:
    """Return a table of the row count and recall of each class, for the classes with the lowest recall."""
    table, class_count = tabulate_recalls(metrics, MAX_RECALL_ROWS), count_classes(metrics)
    header = [heading for split in metrics for heading in (f"{split.part} rows", "recall")]
    suffix = f" (the {len(table)} of {class_count:,} with the lowest recall)" * (len(table) < class_count)
    rows = [[*header, f"class{suffix}"]]
    for label, entries in table.items():
        cells = [(f"{entry.rows:,}", f"{entry.recall:.1%}") if entry else ("0", "-") for entry in entries]
        rows.append([*chain.from_iterable(cells), print_expression(Literal(label))])
    return format_text_table(rows)


def _format_front(result: Result, is_saved: bool) -> str:
    """Return at most `MAX_FRONT_ROWS` programs of the front as a table, and how to use one of them."""
    summary = build_run_summary(result)
    table = format_front(summary, select_front_rows(summary, MAX_FRONT_ROWS))
    first_step = "" if is_saved else "save with --out and "
    return f"{table}\nTo use another program, {first_step}give --size N to show, predict, export or report."


def _format_estimate(estimate: Estimate, style: str = ".4g") -> str:
    return f"{estimate.value:{style}} ({estimate.low:{style}} to {estimate.high:{style}})"


def format_experiment(results: ExperimentResults) -> str:
    """Return a table with a row for each variant, and the paired comparison of each with the first."""
    groups, comparisons = results.compute_statistics()
    loss_labels = set(results.loss_labels.values())
    loss = loss_labels.pop() if len(loss_labels) == 1 else "loss"
    has_test = any(group.test_loss for group in groups.values()) and not all(
        summary.test_objective for summary in results.summaries.values()
    )
    score_names = list({name: None for group in groups.values() for name in group.test_scores})
    loss_names = [f"training {loss}", *(f"test {name}" for name in [loss] * has_test + score_names)]
    rows = [["solved", "success", *loss_names, "programs", "seconds", "size", ""]]
    for label, group in groups.items():
        losses = [group.train_loss, *[group.test_loss] * has_test, *map(group.test_scores.get, score_names)]
        cells = [f"{group.solved:,} of {group.runs:,}", _format_estimate(group.success, ".1%")]
        cells += [_format_estimate(estimate) if estimate else "-" for estimate in losses]
        cells += [f"{group.median_evaluations:,.0f}", f"{group.median_seconds:.3g}", f"{group.median_size:g}"]
        rows.append([*cells, label])
    legend = "\nLosses are means, with 95% intervals; programs, seconds and size are medians."
    lines = [format_text_table(rows), legend]
    if unscored := sum(group.unscored_runs for group in groups.values()):
        lines.append(f"The test means omit {format_count(unscored, 'run')} without a test score.")
    for label, comparison in comparisons.items():
        lines += [
            f"\n{label} against {next(iter(groups))}, on the same {format_count(comparison.pairs, 'seed')}:",
            f"  solved {comparison.solved_only_here:,} that the other did not, "
            f"and missed {comparison.solved_only_there:,} that it solved (p = {comparison.solved_p:.2g})",
            f"  {'test' if comparison.on_test else 'training'} loss lower in {comparison.lower:,} "
            f"and higher in {comparison.higher:,} (p = {comparison.loss_p:.2g}); "
            f"mean difference {_format_estimate(comparison.loss_difference, '+.3g')}",
        ]
    return "\n".join(lines)


def build_experiment_record(results: ExperimentResults) -> dict[str, Any]:
    """Return the `summaries` and `comparisons` that `--json` prints. A non-finite number becomes None."""

    def serialize_value(instance: object, field: object, value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    groups, comparisons = results.compute_statistics()
    to_dict = partial(attrs.asdict, value_serializer=serialize_value)
    return {
        "summaries": [{"vary": label or None, **to_dict(group)} for label, group in groups.items()],
        "comparisons": [
            {"vary": label, "against": next(iter(groups)), **to_dict(comparison)}
            for label, comparison in comparisons.items()
        ],
    }
