"""A classifier's metrics: the constant prediction's loss, recall by class, and the label of the loss."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import invoke_command, write_table

from gramgp.report.html_report import render_report
from gramgp.report.number_format import format_accuracy

X = np.arange(100)
COMMAND = "fit table.csv --target y --seed 1 --set max_evaluations=1000"


@pytest.fixture(autouse=True)
def write_tables(tmp_path, monkeypatch):
    """`x` identifies 10 of the rare class's 12 training rows, and 10 of its 20 test rows."""
    monkeypatch.chdir(tmp_path)
    write_table("table.csv", {"x": X // 10, "y": np.where((X >= 90) | (X % 50 == 0), "<rare>", "common")})
    write_table("test.csv", {"x": X // 10, "y": np.where(X >= 80, "<rare>", "common")})


def test_the_constant_and_recalls_are_in_the_summary_the_record_and_the_report():
    summary = invoke_command(f"{COMMAND} --test test.csv --out run").stdout
    assert (
        'the constant "common": training errors 12 (88.0% correct), test errors 20 (80.0% correct)' in summary
    )
    assert ["12", "83.3%", "20", "50.0%", '"<rare>"'] in map(str.split, summary.splitlines())
    [record] = json.loads(invoke_command(f"{COMMAND} --test test.csv --json").stdout)["runs"]
    assert record["class_metrics"] == json.loads(Path("run/run.json").read_text())["class_metrics"]
    assert record["class_metrics"][1] == {
        "part": "test",
        "constant_class": "common",
        "constant_loss": 20,
        "accuracy": 0.9,
        "constant_accuracy": 0.8,
        "auc": None,
        "classes": [
            {"label": "<rare>", "rows": 20, "recall": 0.5},
            {"label": "common", "rows": 80, "recall": 1},
        ],
    }
    page = render_report(Path("run"))
    assert "80.0% correct" in page and "<td>83.3%</td>" in page and "<rare>" not in page


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("balanced_errors", 0.5), ("auc", 0.5), ("log_loss", -0.12 * np.log(0.12) - 0.88 * np.log(0.88))],
)
def test_the_constant_is_scored_by_the_loss_of_the_run(loss, expected):
    [record] = json.loads(invoke_command(f"{COMMAND} --set loss={loss} --json").stdout)["runs"]
    assert record["class_metrics"][0]["constant_loss"] == pytest.approx(expected)


def test_the_auc_loss_is_labelled_as_one_minus_auc():
    summary = invoke_command(f"{COMMAND} --set loss=auc --out run").stdout
    assert "training 1-auc 0.5 (AUC 0.5000)" in summary and " auc" not in summary
    record = (path := Path("run/run.json")).read_text()
    assert json.loads(record)["loss"] == "1-auc"
    path.write_text(record.replace("1-auc", "auc"))  # as the first release wrote it
    assert "training 1-auc" in render_report(Path("run"))


@pytest.mark.parametrize(
    ("accuracy", "expected"),
    [(0.3, "30%"), (0.99, "99%"), (0.9951, "99.51%"), (0.99956, "99.956%"), (1, "100%")],
)
def test_accuracy_near_one_shows_its_error_rate(accuracy, expected):
    assert format_accuracy(accuracy) == expected
