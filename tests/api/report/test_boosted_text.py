"""The text and the notebook display of a boosted ensemble."""

import re

import numpy as np
import pytest
from attrs import evolve
from boosted_models import create_random_forest, create_random_model, create_random_rows

from gramgp.model import Model
from gramgp.report.input_table import MAX_TABLE_WIDTH, InputRow, InputTable, format_input_table


@pytest.mark.parametrize(
    ("loss", "left_side", "invert_link"), [("mse", "y", float), ("log_mse", "log(y)", np.exp)]
)
def test_printed_leading_formula_reproduces_its_prediction(loss, left_side, invert_link):
    ensemble = evolve(create_random_model(loss=loss).ensemble, score_limits=(-9.0, 9.0))
    lines = [line.strip() for line in str(Model(ensemble)).splitlines()]
    assert lines[1:3] == [
        "f = log(x + 1.5) * `z z`",
        "f is clipped to [-1, 2], and is 0.25 where it is undefined",
    ]
    intercept, sign, weight = re.fullmatch(
        rf"{re.escape(left_side)} = (\S+) (.) (\S+) \* f", lines[3]
    ).groups()
    [actual] = Model(ensemble.head_model).predict(create_random_rows(1) | {"x": [0.5], "z z": [1.0]})
    assert actual == pytest.approx(invert_link(float(intercept) + float(sign + weight) * np.log(2)), 1e-4)
    assert f"The prediction is clipped to [{invert_link(-9):.6g}, {invert_link(9):.6g}]." in lines


def test_text_has_the_chains_and_the_input_limits_and_builds_no_trees():
    model = create_random_model(("no", "<b>\n"), tree_count=700)
    text, html = str(model), model._repr_html_()
    rows = list(map(str.split, text.splitlines()))
    assert "10 formulas and 1,400 trees in 2 chains" in text and r'log-odds of "<b>\n" = ' in text
    assert ["1", "62.5%", "5", "700"] in [row[:4] for row in rows]
    assert ["-2", "2", "0.1", "x"] in rows and ["-1.5", "2.5", "-", "`z", "z`"] in rows
    assert "<math" in html and "<td>62.5%</td>" in html and "<b>" not in html
    assert model._repr_latex_() is None and "experts" not in vars(model.ensemble)


def test_text_of_many_classes_and_chains_is_bounded():
    ensemble = create_random_model(tuple(map(str, range(40))), loss="balanced_errors").ensemble
    text = str(Model(evolve(ensemble, chains=ensemble.chains * 25, weights=(1.0,) * 50)))
    assert "and 30 more classes" in text and "The class is chosen after adding" in text
    assert ["12-50", "78.0%", "195"] in [line.split()[:3] for line in text.splitlines()]
    assert len(text.splitlines()) < 40


@pytest.mark.parametrize("tree_count", [0, 1])
def test_leading_expert_may_be_a_tree_or_absent(tree_count):
    ensemble = create_random_model().ensemble
    forest = create_random_forest(np.random.default_rng(0), tree_count, 1)
    model = Model(evolve(ensemble, head=evolve(ensemble.head, formulas=(), forest=forest)).head_model)
    assert ("f = if(" in str(model)) == (" + 1 * f" in model._repr_html_()) == bool(tree_count)
    assert "chain" not in str(model)


def test_long_input_table_fits_a_screen_unless_it_must_be_complete():
    rows = [InputRow(f"column_{index}", [], 0, ["-1.234", "5.678", "0.1234"]) for index in range(100)]
    table = InputTable([], InputRow("input", [], 0, ["min", "max", "default"]), rows)
    lines = format_input_table(table).splitlines()
    assert len(lines) == 22 and max(map(len, lines)) <= MAX_TABLE_WIDTH and "40 more inputs" in lines[-1]
    assert format_input_table(table, is_complete=True).count("column_") == 100
