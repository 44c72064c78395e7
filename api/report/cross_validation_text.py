"""The tables of cross-validation scores that the command line, the report and notebooks show."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gramgp.metrics.cross_validation import CrossValidation, FoldValues, compute_mean_and_deviation
from gramgp.support.text_table import format_text_table

MAX_FOLD_ROWS = 20  # with more folds, a table has only their statistics


class _ScoreColumn(NamedTuple):
    heading: str
    values: FoldValues
    format_spec: str
    is_loss: bool = False  # whether None is an infinite loss, and not an undefined score

    def format_value(self, value: float | None) -> str:
        """Return the cell for `value`."""
        return format(value, self.format_spec) if value is not None else "inf" if self.is_loss else "-"

    def format_statistics(self) -> tuple[str, str]:
        """Return the cells for the mean and the standard deviation, which omit undefined scores."""
        values = [value for value in self.values if self.is_loss or value is not None]
        mean, deviation = compute_mean_and_deviation(values)
        return self.format_value(mean), "-" if deviation is None else self.format_value(deviation)


def describe_folds(cv: CrossValidation) -> str:
    """Return the title of the table of `cv`."""
    return f"Cross-validation in {cv.fold_count:,} folds" + (f", grouped by {cv.group}" if cv.group else "")


def tabulate_folds(cv: CrossValidation) -> list[list[str]]:
    """Return the headings, a row for each fold, and rows for the mean and the standard deviation."""
    columns = _list_columns([cv])
    rows = [["fold", "rows", *(column.heading for column in columns)]]
    for index, row_count in enumerate(cv.test_rows if cv.fold_count <= MAX_FOLD_ROWS else ()):
        cells = (column.format_value(column.values[index]) for column in columns)
        rows.append([str(index + 1), f"{row_count:,}", *cells])
    means, deviations = zip(*(column.format_statistics() for column in columns), strict=True)
    return [*rows, ["mean", "", *means], ["sd", "", *deviations]]


def format_cross_validation(cv: CrossValidation) -> str:
    """Return the title and the table of `cv` as text."""
    rows = tabulate_folds(cv)
    return f"{describe_folds(cv)}:\n{format_text_table(rows, '>' * len(rows[0]))}"


def format_cross_validations(runs: Iterable[tuple[str, CrossValidation]]) -> str:
    """Return statistics over the folds of several runs, each of which is given with its variant's label.

    There is a table for each loss, with a row for each variant.
    """
    runs_by_loss: dict[str, dict[str, list[CrossValidation]]] = defaultdict(lambda: defaultdict(list))
    for label, cv in runs:
        runs_by_loss[cv.loss][label].append(cv)
    tables = []
    for variants in runs_by_loss.values():
        first, rows = next(iter(variants.values()))[0], []
        for label, cvs in variants.items():
            cells = ("{} ({})".format(*column.format_statistics()) for column in _list_columns(cvs))
            rows.append([f"{len(cvs):,}", *cells, label])
        headings = ["runs", *(column.heading for column in _list_columns([first])), ""]
        title = f"{describe_folds(first)}, as the mean (sd) over the folds of all runs:"
        tables.append(f"{title}\n{format_text_table([headings, *rows])}")
    return "\n\n".join(tables)


def _list_columns(runs: Sequence[CrossValidation]) -> list[_ScoreColumn]:
    """Return the scores that `runs`, which have the same loss, have measured, with the folds of them all."""
    loss = runs[0].loss
    columns = [
        _ScoreColumn(f"test {loss}", tuple([*cv.test_loss for cv in runs]), ".4g", is_loss=True),
        _ScoreColumn(f"constant {loss}", tuple([*cv.baseline_loss for cv in runs]), ".4g", is_loss=True),
        _ScoreColumn("accuracy", tuple([*cv.accuracy for cv in runs]), ".1%"),
        _ScoreColumn("constant accuracy", tuple([*cv.baseline_accuracy for cv in runs]), ".1%"),
        _ScoreColumn("AUC", tuple([*cv.auc for cv in runs]), ".4f"),
    ]
    return [column for column in columns if column.values]
