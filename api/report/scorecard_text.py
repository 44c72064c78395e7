"""Formats a scorecard as a table of points, and a table from their total to a probability."""

import math
from collections import Counter, defaultdict
from itertools import batched, count, zip_longest
from typing import NamedTuple

import numpy as np

from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, format_label
from gramgp.dsl.printing.expression_printer import print_expression, print_name
from gramgp.runtime.boosting.additive_model import compute_class_probabilities
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.support.text_table import format_text_table

MAX_TOTALS = 64  # a wider range of totals is listed at a round step
MAX_TOTAL_ROWS = 16  # further totals continue in more columns


class ScorecardTables(NamedTuple):
    """The cells of a scorecard's tables, which the text and the HTML lay out."""

    points: list[tuple[str, str]]  # each test's points, and the test
    caption: str  # how a total gives the probability
    total_blocks: list[tuple[tuple[str, str], ...]]  # consecutive blocks of totals with their probabilities


def tabulate_scorecard(card: Scorecard) -> ScorecardTables:
    """Return the points of each test, and the probability of the second class for each total."""
    assert card.problem.target is not None
    label = print_expression(Literal(format_label(card.labels[1])))
    subject = f"the probability of {print_name(card.problem.target.name)} == {label}"
    totals = _list_totals(card)
    probabilities = compute_class_probabilities(card.intercept + card.scale * np.array([totals]))[1]
    if not card.tests:
        caption = f"no test predicts the target; {subject} is {_format_percentage(probabilities[0])}"
        return ScorecardTables([], caption, [])
    pairs = zip(card.points, card.tests, strict=True)
    entries = zip(map(str, totals), map(_format_percentage, probabilities), strict=True)
    row_count = math.ceil(len(totals) / math.ceil(len(totals) / MAX_TOTAL_ROWS))
    return ScorecardTables(
        [(f"{value:+d}", print_expression(test)) for value, test in pairs],
        f"{subject} is sigmoid({card.intercept:.6g} + {card.scale:.6g} * total)",
        list(batched(entries, row_count, strict=False)),
    )


def format_scorecard(card: Scorecard) -> str:
    """Return the tables of `card` as text."""
    points, caption, blocks = tabulate_scorecard(card)
    if not points:
        return caption
    columns = [[("total", "probability"), *block] for block in blocks]
    rows = [
        [*(cell for entry in row for cell in entry), ""] for row in zip_longest(*columns, fillvalue=("", ""))
    ]
    return f"{format_text_table([('points', 'test'), *points])}\n\n{caption}\n{format_text_table(rows)}"


def _list_totals(card: Scorecard) -> list[int]:
    """Return up to `MAX_TOTALS` evenly spaced totals. A category adds the points of at most one level."""
    outcomes = defaultdict[Expression, Counter[Expression]](Counter)  # by operand: the points of each value
    for test, points in zip(card.tests, card.points, strict=True):
        equalities = _list_equalities(test)
        has_one_operand = len({operand for operand, _ in equalities}) == 1
        for operand, value in set(equalities) if has_one_operand else [(test, Literal(True))]:
            outcomes[operand][value] += points
    low, high = (sum(select([0, *points.values()]) for points in outcomes.values()) for select in (min, max))
    steps = (digit * 10**exponent for exponent in count() for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) // step < MAX_TOTALS)
    return list(range(low + -low % step, high + 1, step))


def _list_equalities(test: Expression) -> list[tuple[Expression, Expression]]:
    """Return operands and literals, such that `test` is true if one of the operands equals its literal."""
    match test:
        case OperatorCall("or", (left, right)):
            return _list_equalities(left) + _list_equalities(right)
        case OperatorCall("equal", (operand, Literal() as value)):
            return [(operand, value)]
    return [(test, Literal(True))]


def _format_percentage(probability: float) -> str:
    """Return `probability` as a percentage, with two significant digits of its distance from 0 or 1."""
    margin = min(probability, 1 - probability)
    if margin < 1e-5:
        return "<0.001%" if probability < 0.5 else ">99.999%"
    return f"{probability:.{max(1, -math.floor(math.log10(margin)) - 1)}%}"
