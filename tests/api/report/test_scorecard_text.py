"""The printed form of a scorecard."""

import math
import re

import attrs
import pytest
from boosted_models import create_scorecard_model

from gramgp.dsl.frontend import read_expression
from gramgp.report.scorecard_text import MAX_TOTALS, format_scorecard


def test_scorecard_prints_points_and_probabilities():
    assert str(create_scorecard_model(test_count=2)).splitlines()[:8] == [
        "points  test",
        "    +7  x > 0.5",
        "    -4  `z z` <= -1.2",
        "",
        'the probability of y == "yes" is sigmoid(-1.3 + 0.25 * total)',
        "total  probability",
        "   -4         9.1%",
        "   -3        11.4%",
    ]


@pytest.mark.parametrize(("factor", "step"), [(1, 1), (10, 5)])
def test_listed_totals_span_the_range_at_a_round_step(factor, step):
    card = create_scorecard_model().ensemble
    card = attrs.evolve(card, points=tuple(factor * value for value in card.points), scale=0.25 / factor)
    entries = {
        int(total): float(text) for total, text in re.findall(r"(-?\d+) +([\d.]+)%", format_scorecard(card))
    }
    assert sorted(entries) == list(range(-5 * factor, 17 * factor + 1, step))
    assert len(entries) <= MAX_TOTALS
    for total, percentage in entries.items():
        assert percentage == pytest.approx(100 / (1 + math.exp(1.3 - card.scale * total)), abs=0.05)


@pytest.mark.parametrize(
    ("intercept", "expected"), [(0, "50.0%"), (-7, "0.091%"), (7, "99.909%"), (30, ">99.999%")]
)
def test_scorecard_without_tests_prints_one_probability(intercept, expected):
    card = attrs.evolve(create_scorecard_model(test_count=0).ensemble, intercept=intercept)
    assert (
        format_scorecard(card) == f'no test predicts the target; the probability of y == "yes" is {expected}'
    )


def test_totals_count_one_level_of_a_category():
    card = create_scorecard_model().ensemble
    texts = 'kind == "a" or kind == "b"', 'kind == "c"', 'kind == "d"', "x > 0"
    card = attrs.evolve(
        card, tests=tuple(read_expression(text, card.problem) for text in texts), points=(3, 2, -1, 4)
    )
    totals = sorted(map(int, re.findall(r"(-?\d+) +[\d.]+%", format_scorecard(card))))
    assert totals == list(range(-1, 8))
