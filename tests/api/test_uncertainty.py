"""`sigma`, standard errors and prediction intervals through the public interfaces, against SciPy."""

import io
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import get_error_message, invoke_command, write_table
from scipy import stats
from scipy.optimize import curve_fit

import gramgp
from gramgp import GramgpError
from gramgp.cli.result_formatting import format_result
from gramgp.report.constants_text import describe_chi_square
from gramgp.report.html_report import render_report
from gramgp.runtime.uncertainty.records import ChiSquare
from gramgp.sklearn import GrammarRegressor

RULE = "E -> const() * x / (const(0, 50) + x)"
SETTINGS = {"max_evaluations": 60, "population": 10, "bias": "off"}
RELEASE = Path(__file__).parents[1] / "fixtures" / "release_8bb310f"


def compute_rate(x, vmax=2.37, km=1.43):
    return vmax * x / (km + x)


def generate_table(row_count=40, noise=0.02):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 10, row_count)
    error = noise * compute_rate(x)
    return {
        "x": x,
        "y": rng.normal(compute_rate(x), error),
        "error": error,
        "w": rng.uniform(1, 4, row_count),
    }


def fit_law(table, statements="", rule=RULE, **settings):
    problem = gramgp.parse(f"input x: real\ntarget y: real\n{statements}\n{rule}")
    return gramgp.evolve(problem, table, seed=1, jobs=1, **SETTINGS | settings)


@pytest.mark.parametrize(
    ("statements", "row_count"),
    [
        ("set loss = mse", 40),
        ("set loss = mse", 5000),
        ("set loss = mse\nweight w", 40),
        ("set loss = relative_mse", 40),
        ("set loss = log_mse", 40),
        ("sigma error", 40),
        ("sigma error\nweight w", 40),
        ("sigma 2%", 40),
    ],
)
def test_constants_and_intervals_match_curve_fit(statements, row_count):
    table, has_sigma = generate_table(row_count), "sigma" in statements
    model = fit_law(table, statements, sample=200).model
    x, y, transform = table["x"], table["y"], np.log if "log" in statements else np.asarray
    sigma = table["error"] if "error" in statements else 0.02 * y if "%" in statements else np.ones(row_count)
    sigma = (y if "relative" in statements else sigma) / np.sqrt(table["w"] if "weight" in statements else 1)

    def predict(x, *values):
        return transform(compute_rate(x, *values))

    values, covariance = curve_fit(predict, x, transform(y), [2, 1], sigma=sigma, absolute_sigma=has_sigma)
    errors = np.sqrt(covariance.diagonal())
    assert list(model.constants) == ["c1", "c2"]
    assert [item.standard_error for item in model.constants.values()] == pytest.approx(errors, rel=0.02)
    assert (abs([item.value for item in model.constants.values()] - values) < 0.5 * errors).all()

    outputs = predict(x, *values)
    gradients = np.array([predict(x, *values + step) - outputs for step in 1e-7 * np.eye(2)]) / 1e-7
    scale = 1 if has_sigma else np.sum(((transform(y) - outputs) / sigma) ** 2) / (row_count - 2)
    deviations = np.sqrt(scale * sigma**2 + (gradients * (covariance @ gradients)).sum(axis=0))
    quantile = stats.norm.ppf(0.95) if has_sigma else stats.t.ppf(0.95, row_count - 2)
    lower, upper = map(transform, model.predict_interval(table, 0.9))
    tolerance = 0.06 if "relative" in statements or "%" in statements else 0.01  # `y` is not the prediction
    assert (upper - lower) / 2 == pytest.approx(quantile * deviations, rel=tolerance)
    assert (upper + lower) / 2 == pytest.approx(transform(model.predict(table)))


@pytest.mark.parametrize("statements", ["sigma 8%", ""])
def test_relative_noise_does_not_shrink_the_constants(statements):
    vmax = fit_law(generate_table(2000, noise=0.08), statements).model.constants["c1"]
    assert abs(vmax.value - 2.37) < 2.5 * vmax.standard_error  # weights of 1 / y ** 2 give 3.7


def test_redundant_constants_have_no_standard_error_but_predictions_have_intervals():
    table = generate_table()
    result = fit_law(
        table, "sigma error", "E -> const() * x / (const(0.1, 50) + const(1.1, 1.9) * x) + const()"
    )
    expected = fit_law(table, "sigma error", f"{RULE} + const()")
    errors = [constant.standard_error for constant in result.model.constants.values()]
    assert errors == [math.inf] * 3 + [pytest.approx(expected.model.constants["c3"].standard_error, rel=0.02)]
    assert "`c1`, `c2` and `c3` cannot be told apart" in format_result(result, False)
    assert result.chi_square.degrees_of_freedom == 37
    widths = [np.subtract(*item.model.predict_interval(table)) for item in (result, expected)]
    assert widths[0] == pytest.approx(widths[1], rel=0.01)


def test_a_missing_sigma_column_is_replaced_by_that_of_similar_rows():
    table = generate_table(400)
    model, x = fit_law(table, "sigma error").model, np.array([1.0, 8.0, np.nan])
    expected = np.subtract(*model.predict_interval({"x": x, "error": 0.02 * compute_rate(x)}))
    assert np.subtract(*model.predict_interval({"x": x})) == pytest.approx(expected, rel=0.05, nan_ok=True)


def test_the_commands_show_and_use_the_uncertainty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("t.csv", table := generate_table())
    Path("p.gpg").write_text(f'data "t.csv"\ntarget y: real\nsigma error\n{RULE} | const() * x')
    line = "run p.gpg --seed 1 --set max_evaluations=60 --set population=10 --set bias=off"
    summary = invoke_command(f"{line} --out run").stdout
    result = gramgp.load_result("run")
    assert [variable.name for variable in result.problem.inputs] == ["x", "w"]
    total = (((result.model.predict(table) - table["y"]) / table["error"]) ** 2).sum()
    assert result.chi_square == ChiSquare(pytest.approx(total), 38, pytest.approx(total / 38))
    for text in (summary, invoke_command("show run").stdout, render_report(Path("run"))):
        assert f"χ² per degree of freedom is {total / 38:.3g}" in text
        assert (
            "conditional on this formula" in text and f"c2 = {result.model.constants['c2'].value} ± " in text
        )
    assert "far above 1" in invoke_command("show run --size 3").stderr
    record = json.loads(invoke_command(f"{line} --json").stdout)["runs"][0]
    assert record["chi_square"]["reduced"] == result.chi_square.reduced
    assert record["constants"]["c1"]["standard_error"] == result.model.constants["c1"].standard_error
    for option, size in (("", None), ("--size 3", 3)):
        frame = pl.read_csv(io.StringIO(invoke_command(f"predict run t.csv --interval 0.9 {option}").stdout))
        assert frame.columns == ["prediction", "lower", "upper"]
        assert frame["lower"].to_numpy() == pytest.approx(
            result.get_model(size).predict_interval(table, 0.9)[0]
        )
    assert "above 0 and below 1" in get_error_message("predict run t.csv --interval 95")

    content = json.loads(Path("run/model.json").read_text())
    for field, value in (("covariance", [[1.0]]), ("constants", [{"name": "c1", "nodes": [99], "value": 1}])):
        Path("m.json").write_text(
            json.dumps(content | {"uncertainty": content["uncertainty"] | {field: value}})
        )
        assert "is damaged" in get_error_message("predict m.json t.csv --interval 0.9")


@pytest.mark.parametrize(
    ("reduced", "degrees", "remark"), [(2, 50, "above"), (0.3, 50, "below"), (2, 3, ""), (1.05, 10**6, "")]
)
def test_chi_square_is_remarked_on_only_if_significantly_and_materially_far_from_1(reduced, degrees, remark):
    text = describe_chi_square(ChiSquare(reduced * degrees, degrees, reduced))
    assert f"far {remark} 1" in text if remark else "far" not in text


@pytest.mark.parametrize(
    ("name", "message"), [("formula", "no covariance"), ("formula_vote", "a vote"), ("rules", "is a class")]
)
def test_a_model_without_a_covariance_says_why(name, message):
    assert message in get_error_message(
        f"predict {RELEASE / name} {RELEASE / name}/table.csv --interval 0.95"
    )
    assert gramgp.load_model(RELEASE / name).constants == {}


def test_another_loss_gives_values_and_chi_square_without_errors():
    result = fit_law(generate_table(), "sigma error", loss="mae")
    assert result.model.constants["c1"].standard_error is None and result.chi_square.degrees_of_freedom == 38
    with pytest.raises(GramgpError, match="`loss = mae` is not a sum of squares"):
        result.model.predict_interval(generate_table())


@pytest.mark.parametrize(
    ("column", "value", "statements", "message"),
    [
        ("error", 0, "sigma error", "column `error`: a standard deviation must be above 0, not 0"),
        ("error", -1, "sigma error", "must be above 0, not -1"),
        ("error", np.nan, "sigma error", "the standard deviation is missing"),
        ("y", 0, "sigma 2%", "the target is 0"),
        ("y", 1, "sigma eror", "did you mean `error`"),
        ("y", 1, "sigma error\nset loss = log_mse", "assumes another"),
    ],
)
def test_an_invalid_sigma_is_an_error(column, value, statements, message):
    table = generate_table()
    table[column][3] = value
    with pytest.raises(GramgpError, match=message):
        fit_law(table, statements)


def test_sigma_is_refused_for_classes_and_must_be_a_name():
    table = {"x": [1, 2, 3, 4], "s": [1, 2, 1, 2], "y": list("abab")}
    with pytest.raises(GramgpError, match="`sigma` needs a numeric target"):
        gramgp.fit(table, target="y", sigma="s")
    with pytest.raises(GramgpError, match="`sigma` needs a numeric target"):
        gramgp.parse("target y: category\nsigma 2%\nE -> label()")
    with pytest.raises(GramgpError, match="the name of a column"):
        gramgp.fit(table, target="x", sigma=0.1)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame, None])
def test_the_regressor_needs_its_sigma_column_only_to_fit(frame_class):
    table = generate_table()
    table["error"] = np.where(table["x"] < 5, 0.5, 0.25)  # whose weights are integers, but no counts

    def build_features(*names):
        columns = {name: table[name] for name in names}
        return frame_class(columns) if frame_class else np.column_stack(list(columns.values()))

    regressor = GrammarRegressor(sigma="error" if frame_class else "x0", random_state=0, settings=SETTINGS)
    regressor.fit(full := build_features("error", "x"), table["y"])
    assert len(regressor.result_.problem.inputs) == 1 and regressor.result_.row_counts[0] == 40
    assert (regressor.predict(build_features("x")) == regressor.predict(full)).all()
    lower, upper = regressor.predict_interval(full)
    assert (upper - lower > 2 * 1.95 * table["error"]).all()
    assert np.isfinite(regressor.predict_interval(build_features("x"))).all()


def test_sigma_keeps_a_small_term_that_the_noise_cannot_explain():
    table = generate_table(100)
    table["y"] = np.random.default_rng(1).normal(30 * table["x"] + 0.04, 0.01)
    table["error"], rule = np.full(100, 0.01), "E -> const() * x | const() * x + const()"
    assert len(fit_law(table, "set loss = mse", rule).model.constants) == 1
    assert len(fit_law(table, "sigma error", rule).model.constants) == 2
