"""The commands keep rows aligned with their input, and keep a table's encoding with the run."""

import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from commands import get_error_message, invoke_command, read_predictions
from numpy.testing import assert_allclose

import gramgp
from gramgp.tables import read_table

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_sum_model(names):
    problem = gramgp.parse(f"input {', '.join(names)}: real\ntarget y: real\nE -> {' + '.join(names)}")
    data = {name: [1.0, 2.0, 4.0] for name in [*names, "y"]}
    return gramgp.evolve(problem, data, seed=1, generations=0, population=4).model


def write_files(frame):
    """Write `frame` as several tools do, and return the paths."""
    frame.to_csv("pandas.csv", index=False)
    frame.to_csv("excel.txt", index=False, sep="\t", encoding="utf-16", lineterminator="\r\n")
    polars_frame = pl.DataFrame({name: frame[name].to_numpy() for name in frame}, nan_to_null=True)
    polars_frame.write_csv("polars.csv")
    polars_frame.write_parquet("t.parquet")
    paths = ["pandas.csv", "excel.txt", "polars.csv", "t.parquet"]
    if frame.iloc[-1].notna().any():  # a sheet ends at its last value
        workbook = openpyxl.Workbook()
        for row in [polars_frame.columns, *polars_frame.rows()]:
            workbook.active.append(row)
        workbook.save("t.xlsx")
        paths.append("t.xlsx")
    return paths


@pytest.mark.parametrize("names", ["a", "ab"])
def test_predict_returns_one_row_per_source_row(names):
    (model := build_sum_model(names)).save("model.json")
    for seed in range(6):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(rng.integers(1, 15), len(names))).round(2)
        values[rng.random(values.shape) < 0.4] = np.nan
        frame, expected = pd.DataFrame(values, columns=list(names)), values.sum(axis=1)
        assert_allclose(model.predict(frame), expected)
        for path in write_files(frame):
            assert_allclose(model.predict(path), expected, err_msg=f"{path}, seed {seed}")
            output = pd.read_csv(io.StringIO(invoke_command(f"predict model.json {path}").stdout))
            assert_allclose(output["prediction"], expected, err_msg=f"{path}, seed {seed}")


def test_summary_row_has_an_empty_prediction():
    build_sum_model("ab").save("model.json")
    Path("t.csv").write_text("a,b\n1,1\n,\n3,3\nTotal,4\n")
    assert read_predictions("predict model.json t.csv") == ["2.0", "", "6.0", ""]


def test_encoding_is_saved_with_the_run():
    rows = "".join(f"{row},{2 * row + row % 3}\n" for row in range(30))
    Path("t.csv").write_bytes(f"масса,цена\n{rows}".encode("cp1251"))
    budget = "--seed 1 --set population=20 --set generations=1 --json"
    assert "as cp1252" in get_error_message(f"fit t.csv --target цена {budget}")
    first = invoke_command(f"fit t.csv --target цена --encoding cp1251 --test t.csv --out run {budget}")
    assert 'encoding "cp1251"' in Path("run/problem.gpg").read_text("utf-8")
    repeated = invoke_command(f"run run/problem.gpg --test t.csv {budget}")
    assert json.loads(repeated.stdout)["runs"][0]["best"] == json.loads(first.stdout)["runs"][0]["best"]
    invoke_command("resume run --set generations=2")
    invoke_command("check run/learnt.gpg")
    invoke_command("sample run/problem.gpg")
    actual = list(map(float, read_predictions("predict run t.csv --encoding cp1251")))
    assert_allclose(actual, gramgp.load_model("run").predict(read_table("t.csv", encoding="cp1251")))
    assert "unknown encoding 'nope'" in get_error_message("predict run t.csv --encoding nope")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('data "t.csv" encoding "nope"', "unknown encoding"),
        ('data "t.csv" as "cp1251"', "expected `encoding`"),
    ],
)
def test_invalid_encoding_clause_is_an_error(statement, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        gramgp.parse(f"{statement}\nE -> 1.0")


def test_similar_target_labels_get_a_note():
    data = {"x": list(range(12)), "y": ["STAY", "stay", "go"] * 4}
    result = gramgp.fit(data, "y", seed=1, generations=0, population=10)
    assert "`y` has both 'STAY' and 'stay', which count as different" in result.notes
