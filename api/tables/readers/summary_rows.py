"""Detection of the rows that summarize a table's other rows, such as a final `Total`."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from gramgp.dsl.ast.expressions import format_label
from gramgp.tables.raw_column import Mask
from gramgp.tables.table import Table
from gramgp.tables.value_parsing import is_missing_marker, is_number

_TOTAL = (
    r"(?:sub-?)?total(?:s|e|es)?|totaal|totalt|sum|summe|summa|somme|somma|suma|soma|gesamt\w*|insgesamt"
    r"|all|overall|razem|celkem|итого|всего|合計|合计|总计|Σ"
)
_MEAN = r"average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|média|gemiddelde"
_OTHER_STATISTIC = r"median|min|minimum|max|maximum|count|std|stdev|sd"
_TOTAL_LABEL = re.compile(rf"(?:grand |.+ (?=total))?(?:{_TOTAL})\b.*", re.IGNORECASE)
_MEAN_LABEL = re.compile(rf"(?:{_MEAN})\b.*", re.IGNORECASE)
_LABEL = re.compile(
    rf"(?:grand |.+ (?=total))?(?:{_TOTAL}|{_MEAN}|{_OTHER_STATISTIC}) ?[:.]?(?: ?\(.*\))?", re.IGNORECASE
)
_RELATIVE_TOLERANCE = 0.01  # the rows may be rounded after their total was computed
_MIN_UNLABELLED_ROWS = 8  # among fewer rows, one can be the sum of the others by chance


def exclude_summary_rows(
    table: Table, is_blank: Mask, last_index: int, last_row: Sequence[str], index_label: str = ""
) -> Table:
    """Return `table` without its blank rows and its summary rows, with a note on the latter.

    `last_index` is the last row above any footnotes, `last_row` its text and `index_label` its pandas label.
    A label such as `Total` does not suffice: a column must also hold the statistic that the label names.
    """
    is_summary = np.zeros(table.row_count, np.bool_)
    if np.count_nonzero(~is_blank[:last_index]) >= 2:
        is_summary[last_index] = True
        labels = _find_labels(table, last_row, last_index, index_label)
        is_summary[list(labels)] = True
        is_data = ~is_blank & ~is_summary
        if labels:
            is_confirmed = _has_labelled_statistic(table, labels, is_data)
        else:
            is_confirmed = _has_unlabelled_sums(table, last_row, last_index, is_data)
        if is_confirmed:
            locations = [table.locate_row(int(row)) for row in np.flatnonzero(is_summary)]
            suffix = f" and {len(locations) - 1} more" if len(locations) > 1 else ""
            table.notes += (f"left out {locations[-1]}{suffix} of {table.name}: a summary of the other rows",)
        else:
            is_summary[:] = False
            if _LABEL.fullmatch(label := labels.get(last_index, "")):
                subject = f"{table.locate_row(last_index)} of {table.name} is labelled {label!r}"
                table.notes += (f"{subject} but does not summarize the other rows, so it was kept",)
    return table.exclude_rows(is_blank, is_summary)


def _find_labels(table: Table, last_row: Sequence[str], last_index: int, index_label: str) -> dict[int, str]:
    """Return the label of each candidate summary row by row index; {} unless the last row has one."""
    if _is_summary_label(index_label):
        return {last_index: index_label}
    for column_index in compress(range(len(last_row)), map(_is_summary_label, last_row)):
        raw = table.get_raw_column(column_index)
        assert raw.codes is not None
        is_label = raw.mask_uniques(lambda value: bool(_LABEL.fullmatch(format_label(value).strip())))
        is_label[raw.codes[last_index]] = True
        # A label that recurs is a level of a category, unless it marks subtotals.
        is_subtotal = raw.mask_uniques(lambda value: format_label(value).lower().startswith("sub"))
        is_label &= (raw.unique_counts == 1) | is_subtotal
        if is_label[raw.codes[last_index]]:
            rows = np.flatnonzero(np.append(is_label, False)[raw.codes]).tolist()
            return {row: raw.format_cell(row).strip() for row in rows}
    return {}


def _is_summary_label(text: str) -> bool:
    """Return whether `text` names a statistic, such as `Mean`, or a total, such as `Total sales`."""
    return bool(_LABEL.fullmatch(text) or _TOTAL_LABEL.fullmatch(text))


@np.errstate(over="ignore", invalid="ignore")
def _has_labelled_statistic(table: Table, labels: dict[int, str], is_data: Mask) -> bool:
    """Return whether a total row holds the sum of any column, or a mean row the means of most columns."""
    total_rows = [row for row, label in labels.items() if _TOTAL_LABEL.fullmatch(label)]
    mean_rows = [row for row, label in labels.items() if _MEAN_LABEL.fullmatch(label)]
    mean_matches: list[bool] = []
    for values, data in _iterate_numbers(table, range(len(table.column_names)), is_data):
        if np.count_nonzero(data) > 1 and any(_is_close(values[row], data.sum()) for row in total_rows):
            return True
        if len(data) and data.min() < data.max():
            mean_matches += (_is_close(mean, data.mean()) for mean in values[mean_rows] if not np.isnan(mean))
    return 2 * sum(mean_matches) > len(mean_matches)


@np.errstate(over="ignore", invalid="ignore")
def _has_unlabelled_sums(table: Table, last_row: Sequence[str], last_index: int, is_data: Mask) -> bool:
    """Return whether the last row holds nothing but the sums of two or more columns."""
    indices = [index for index, text in enumerate(last_row) if text and not is_missing_marker(text)]
    if len(indices) < 2 or is_data.sum() < _MIN_UNLABELLED_ROWS:
        return False
    if not all(is_number(last_row[index]) for index in indices):
        return False
    is_outlier = False  # in a sparse column or a doubling series, an ordinary value is the sum of the others
    for values, data in _iterate_numbers(table, indices, is_data):
        if not _is_close(values[last_index], data.sum()):
            return False
        is_outlier |= abs(values[last_index]) > 3 * np.abs(data).max(initial=0)
    return is_outlier


def _iterate_numbers(
    table: Table, column_indices: Sequence[int], is_data: Mask
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Yield each column's values, with NaN for text, and the finite values of its data rows."""
    for index in column_indices:
        raw = table.get_raw_column(index)
        values = raw.expand_to_rows(raw.unique_numbers)
        yield values, values[is_data & np.isfinite(values)]


@np.errstate(invalid="ignore")
def _is_close(value: float, expected: float) -> bool:
    return bool(abs(value - expected) <= _RELATIVE_TOLERANCE * abs(expected) < np.inf)
