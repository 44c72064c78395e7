"""Formats a run's front as a table of text."""

import math
from itertools import pairwise

from gramgp.dsl.printing.expression_printer import quote_if_unprintable
from gramgp.persistence.run_json import ProgramRecord, RunSummary
from gramgp.support.text_table import format_text_table


def format_front(summary: RunSummary, programs: list[ProgramRecord]) -> str:
    """Return a table with the size, the objectives and any test scores of `programs`, a part of the front."""
    names = summary.score_names
    has_test, test_names = summary.has_row_test_loss, [f"test {name}" for name in summary.best.test_scores]
    rows = [["", "size", *names.values(), *["test"] * has_test, *test_names, "program (* is recommended)"]]
    for program in programs:
        values = [program.objectives[index] for index in names] + [program.test_loss] * has_test
        cells = [f"{math.inf if value is None else value:.4g}" for value in values]
        cells += ["-" if score is None else f"{score:.4g}" for score in program.test_scores.values()]
        marker = "*" * (program == summary.best)
        rows.append([marker, str(program.size), *cells, quote_if_unprintable(program.text)])
    return format_text_table(rows)


def format_model_losses(summary: RunSummary) -> str:
    """Return the finite training and test losses of the run's model, and the size that selects `best`."""
    losses = {"training": summary.model.train_loss, "test": summary.model.test_loss}
    texts = [f"{part} {summary.loss} {loss:.6g}" for part, loss in losses.items() if loss is not None]
    return f"{', '.join(texts)}; the front has one program, of size {summary.best.size}"


def select_front_rows(summary: RunSummary, limit: int) -> list[ProgramRecord]:
    """Return at most `limit` programs of the front, omitting those that improve least on the previous."""
    programs = list(summary.front)
    while len(programs) > limit:
        steps = [pair for pair in pairwise(programs) if pair[1] != summary.best]
        programs.remove(min(steps, key=lambda pair: _compute_relative_gain(*pair))[1])
    return programs


def _compute_relative_gain(previous: ProgramRecord, program: ProgramRecord) -> float:
    """Return the change in training loss from `previous` to `program`, as a share of the former's."""
    return abs(1 - (program.train_loss or 0.0) / previous.train_loss) if previous.train_loss else 0.0
