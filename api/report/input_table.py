"""The table of a model's inputs, with their importance and their limits, and the captions that explain it."""

from itertools import batched, zip_longest
from typing import NamedTuple

from gramgp.dsl.config.settings import get_loss_label
from gramgp.dsl.printing.expression_printer import print_name, quote_if_unprintable
from gramgp.metrics.vote_explanation import VoteExplanation
from gramgp.report.boosted_text import name_leading_expert
from gramgp.report.number_format import format_number
from gramgp.report.unit_text import print_column_unit
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.support.messages import format_count
from gramgp.support.text_table import format_text_table

MAX_TABLE_LINES, MAX_TABLE_WIDTH = 20, 120
_BLOCK_SEPARATOR = "  |  "


class InputRow(NamedTuple):
    """The cells of the input `name`."""

    name: str
    importance: list[str]  # one cell, or none if the table has no importances
    relative_importance: float  # from 0 to 1, which is that of the most important input
    limits: list[str]  # the minimum, the maximum and the default, or none if the table has no limits


class InputTable(NamedTuple):
    """A row for each input of a model, the most important first."""

    captions: list[str]
    header: InputRow
    rows: list[InputRow]


def build_input_table(model: Predictor, explanation: VoteExplanation | None = None) -> InputTable | None:
    """Return the table of `model`, or None if there is neither an importance nor a limit to show."""
    limits = model.input_limits if isinstance(model, BoostedEnsemble) else {}
    increases = {item.name: item.loss_increase for item in explanation.importances} if explanation else {}
    names = list(increases) or [variable.name for variable in model.inputs if variable.name in limits]
    if not names:
        return None
    captions, rows = [], []
    if explanation and increases:
        row_count = format_count(explanation.importance_rows, f"{explanation.part} row")
        loss = get_loss_label(model.loss)
        captions.append(
            f"Importance is the rise in {loss} when an input is permuted, measured on {row_count}."
        )
    if limits:
        captions.append("Formulas read a number clipped to [min, max], and its default if it is missing.")
    maximum = max([0.0, *filter(None, increases.values())]) or 1.0
    for name in names:
        increase, item = increases.get(name, 0.0), limits.get(name)
        values = (item.minimum, item.maximum, item.default) if item else (None,) * 3
        rows.append(
            InputRow(
                quote_if_unprintable(print_name(name)) + print_column_unit(name, model.problem),
                ["inf" if increase is None else f"{increase:.3g}"] if increases else [],
                1.0 if increase is None else max(increase / maximum, 0.0),
                ["-" if value is None else format_number(value) for value in values] if limits else [],
            )
        )
    header = InputRow(
        "input", ["importance"] * bool(increases), 0.0, ["min", "max", "default"] * bool(limits)
    )
    return InputTable(captions, header, rows)


def format_input_table(table: InputTable, is_complete: bool = False) -> str:
    """Return `table` as text. A long one is split into blocks side by side, as many as fit a screen's width.

    Unless `is_complete`, the rows past `MAX_TABLE_LINES` in each block are only counted.
    """
    cells = [[*row.importance, *row.limits, row.name] for row in (table.header, *table.rows)]
    header, *lines = format_text_table(cells).split("\n")
    width = max(map(len, [header, *lines]))
    max_blocks = max((MAX_TABLE_WIDTH + len(_BLOCK_SEPARATOR)) // (width + len(_BLOCK_SEPARATOR)), 1)
    shown = lines if is_complete else lines[: max_blocks * MAX_TABLE_LINES]
    block_count = min(max_blocks, -(-len(shown) // MAX_TABLE_LINES))
    blocks = [(header, *block) for block in batched(shown, -(-len(shown) // block_count), strict=False)]
    text = [
        _BLOCK_SEPARATOR.join(part.ljust(width) for part in parts if part).rstrip()
        for parts in zip_longest(*blocks)
    ]
    if omitted_count := len(lines) - len(shown):
        text.append(f"and {format_count(omitted_count, 'more input')}, which `gramgp show` lists")
    return "\n".join([*table.captions, *text])


def describe_leading_share(model: Predictor, explanation: VoteExplanation | None) -> str:
    """Return the sentence that gives the `leading_share` of `explanation`, or "" if there is none."""
    if explanation is None or explanation.leading_share is None:
        return ""
    subject = name_leading_expert(model) if isinstance(model, BoostedEnsemble) else "recommended program"
    start, share = f"On the {explanation.part} rows, the {subject} alone", explanation.leading_share
    if share < 0:
        return f"{start} is worse than the best constant."
    return f"{start} achieves {share:.1%} of the model's improvement over the best constant."
