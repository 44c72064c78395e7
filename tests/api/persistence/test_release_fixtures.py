"""Run directories that the first release wrote open completely in every later version."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import get_error_message, invoke_command, read_predictions

import gramgp
from gramgp.exports import EXPORT_TARGETS

FIXTURES = Path(__file__).parents[2] / "fixtures" / "release_8bb310f"


@pytest.fixture(autouse=True, params=sorted(path.parent.name for path in FIXTURES.glob("*/run.json")))
def run_directory(request, tmp_path, monkeypatch):
    """Make a copy of one fixture the working directory."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / request.param))


def read_record():
    return json.loads(Path("run.json").read_bytes())


def assert_release_predictions(actual):
    expected = pd.read_csv("predictions.csv")["prediction"]
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(np.array(list(actual), float), expected, rtol=1e-12, atol=1e-12)
    else:
        assert list(actual) == expected.tolist()


def test_model_predicts_the_same_values():
    model, record = gramgp.load_model("."), read_record()
    assert len(model.experts) == record["settings"]["experts"]
    assert_release_predictions(model.predict("table.csv"))
    assert_release_predictions(read_predictions("predict model.json table.csv"))
    if model.classes:
        class_indices = model.predict_proba("table.csv").argmax(axis=1)
        assert_release_predictions(np.array(model.classes)[class_indices])


def test_model_is_unchanged_by_saving_it_again():
    model = gramgp.load_model(".")
    model.save("copy.json")
    copy = gramgp.load_model("copy.json")
    assert (str(copy), copy.weights) == (str(model), model.weights)
    assert_release_predictions(copy.predict("table.csv"))


def test_exports_predict_the_same_values():
    model, table = gramgp.load_model("."), pd.read_csv("table.csv")
    assert all(model.export(target) for target in EXPORT_TARGETS)
    exec(model.export("python"), module := {})
    assert_release_predictions(module["predict"](table))
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("data", database)
        rows = database.execute(f"SELECT {model.export('sql')} FROM data ORDER BY rowid")
        assert_release_predictions(value for (value,) in rows)


def test_learnt_grammar_runs_from_its_start_program():
    starts = gramgp.load("learnt.gpg").starts
    result = gramgp.evolve("learnt.gpg", seed=1, population=40, generations=1)
    assert starts and result.problem.starts == starts
    assert result.generations == 1 and np.isfinite(result.best.train_loss)


def test_checkpoint_resumes_and_continues():
    record = read_record()
    with Path("history.csv").open() as file:
        expected_losses = [float(row["best_loss"]) for row in csv.DictReader(file)]
    result = gramgp.resume(".", generations=8)
    assert [row.generation for row in result.history] == list(range(9))
    assert [row.best_loss for row in result.history[:7]] == pytest.approx(expected_losses)
    assert result.evaluations > record["evaluations"] and list(result.row_counts) == record["cases"]
    assert len(result.model.experts) == record["settings"]["experts"]
    assert result.front[-1].train_loss <= 1.5 * record["best"]["train_loss"]
    assert gramgp.resume(".", generations=9).generations == read_record()["generations"] == 9


def test_report_is_written():
    invoke_command("report .")
    assert f"{read_record()['evaluations']:,}" in Path("report.html").read_text()


def test_every_size_on_the_front_predicts_without_the_problem_file():
    record, table, result = read_record(), pd.read_csv("table.csv"), gramgp.load_result(".")
    assert result.get_front_table()["size"].to_list() == [entry["size"] for entry in record["front"]]
    assert_release_predictions(result.get_model().predict(table))
    Path("problem.gpg").write_text("an unfinished edit")
    for entry in record["front"]:
        model = gramgp.load_model(".", size=entry["size"])
        assert model.experts == result.get_model(size=entry["size"]).experts
        # The losses on the training rows and on any test rows combine to that on the table.
        expected = np.average([entry["train_loss"], entry["test_loss"] or 0], weights=record["cases"])
        assert model.loss(table) == pytest.approx(expected)


def test_only_the_saved_model_has_probabilities_until_the_run_is_resumed():
    record, model = read_record(), gramgp.load_model(".")
    if not model.classes:
        assert "is a number" in get_error_message("predict . table.csv --size 1 --probabilities")
        return
    if record["vote"] is None:
        selected = gramgp.load_model(".", size=record["best"]["size"])
        assert (selected.predict_proba("table.csv") == model.predict_proba("table.csv")).all()
    gramgp.load_model(".", size=1).save("constant.json")
    for source in (". --size 1", "constant.json"):
        assert "gramgp resume" in get_error_message(f"predict {source} table.csv --probabilities")
    invoke_command("resume .")
    shares = pd.read_csv("table.csv")["y"].value_counts(normalize=True)[list(model.classes)]
    probabilities = gramgp.load_model(".", size=1).predict_proba("table.csv")
    assert probabilities[0] == pytest.approx(shares.tolist(), abs=0.01)
