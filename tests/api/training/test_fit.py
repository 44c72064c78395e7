"""Tests of `gramgp.fit` on tables with unusual names, labels, scales and missing values."""

from pathlib import Path

import numpy as np
import pytest
from commands import invoke_command, read_predictions, write_table

import gramgp
from gramgp import GramgpError
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.exports import EXPORT_TARGETS

RNG = np.random.default_rng(0)
A, B = RNG.uniform(1, 2, (2, 100))
NOISE = RNG.normal(0, 0.05, 100)
Y = 3 * A * B + 2 * A + NOISE
SITE = RNG.choice(["north", "south", "west"], 100)


def fit_table(table, target="y", **options):
    return gramgp.fit(table, target, **{"seed": 1, "max_evaluations": 2000} | options)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["N", "E", "if", "exec", "sin", "yield_%", "a b", "o'clock", "température", "Sum", "Tree", "{x}", "a`b"],
)
def test_any_name_can_be_an_input_or_the_target(name):
    for table, target in (({name: A, "y": 2 * A}, "y"), ({"a": A, name: np.where(A > 1.5, 1, -1)}, name)):
        write_table("table.csv", table)
        result = fit_table("table.csv", target)
        result.save("out", force=True)
        model = gramgp.load_model("out")
        assert model.predict(table) == pytest.approx(table[target])
        assert gramgp.load("out/problem.gpg").rules == result.problem.rules
        assert all(model.export(language) for language in EXPORT_TARGETS)


@pytest.mark.parametrize(
    "labels", [(-1, 1), (0, 1), (1, 2, 3), ("yes", "no"), ("+", "-"), (False, True), ("NA", 'a "b", {c}')]
)
def test_predictions_use_the_original_labels(labels):
    table = {"a": A, "y": [labels[int((a - 1) * len(labels))] for a in A]}
    result = fit_table(table)
    assert any(f"as {len(labels)} classes" in note for note in result.notes)
    assert list(map(repr, result.model.predict(table).tolist())) == list(map(repr, table["y"]))
    write_table("table.csv", table)
    fit_table("table.csv").model.save("model.json")
    assert read_predictions("predict model.json table.csv") == list(map(str, table["y"]))


def test_label_that_looks_like_a_spreadsheet_formula_is_escaped():
    write_table("table.csv", {"a": A, "y": np.where(A > 1.5, "=1+1", "-")})
    fit_table("table.csv").model.save("model.json")
    assert set(read_predictions("predict model.json table.csv")) == {"'=1+1", "-"}


def test_the_task_can_be_overridden():
    table = {"a": A, "y": np.floor(3 * A)}
    assert fit_table(table).model.classes == (3, 4, 5)
    assert fit_table(table, task="regression").model.classes == ()


def test_constant_and_id_columns_are_left_out():
    result = fit_table({"id": range(100), "batch": np.ones(100), "a": A, "y": 2 * A})
    assert str(result.best) == "2 * a"
    assert {"left out `id`: an id", "left out `batch`: constant"} <= set(result.notes)


@pytest.mark.parametrize(
    ("table", "task"),
    [
        ({"a": A, "y": [2.5] * 100}, None),
        ({"a": A, "y": [0.0] * 100}, None),
        ({"a": A, "y": ["same"] * 100}, None),
        ({"a": [1, 2, 3], "y": [3.5, 4.5, 5.5]}, "regression"),
        ({"a": [1, 2], "y": ["p", "q"]}, None),
    ],
)
def test_a_constant_target_and_very_few_rows_are_fitted(table, task):
    result = fit_table(table, task=task)
    assert result.best.train_loss == 0 and result.model.predict(table).tolist() == table["y"]


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"a": [1], "y": [2.5]}, {}, "at least two rows"),
        ({"a": np.ones(100), "y": Y}, {}, "no column to predict `y` from; left out `a`: constant"),
        ({"a": A, "y": A * np.nan}, {}, "no value in any row"),
        ({"a": A, "y": [f"a remark on row {row}" for row in range(100)]}, {}, "free text"),
        ({"a": A, "y": Y}, {"target": Y}, "by its name"),
        ({"a": A, "y": Y}, {"task": "ranking"}, "not `ranking`"),
        ({"a": A, "w": -B, "y": Y}, {"weight": "w"}, "0 or more"),
    ],
)
def test_invalid_table_raises_an_error_that_names_the_cause(table, options, cause):
    with pytest.raises(GramgpError, match=cause):
        fit_table(table, **options)


@pytest.mark.parametrize(
    ("scale", "shift", "target_scale", "target_shift"),
    [
        (1, 0, 1, 0),
        (1e-12, 0, 1, 0),
        (1e12, 0, 1, 0),
        (1, 0, 1e-12, 0),
        (1e-12, 0, 1e12, 0),
        (1, 0, 0.1, 1e9),
        (1, 1e9, 1, 0),
        (1, -1e9, 0.1, 1e9),
    ],
)
def test_fit_is_invariant_to_scale_and_offset(scale, shift, target_scale, target_shift):
    def build_table(a, b, y):
        return {"a": a * scale + shift, "b": b * scale + shift, "y": y * target_scale + target_shift}

    result = fit_table(build_table(A, B, Y), max_evaluations=4000)
    assert result.best.train_loss / target_scale**2 < 1.1 * NOISE.var()
    a, b = A + 2, B + 2  # outside the training range, where only the true formula fits
    test_loss = result.model.loss(build_table(a, b, 3 * a * b + 2 * a)) / target_scale**2
    assert test_loss < 0.1


@pytest.fixture(scope="module")
def site_model():
    return fit_table({"a": A, "site": SITE, "y": 2 * A + 5 * (SITE == "west")}, max_evaluations=5000).model


def test_columns_are_matched_by_name(site_model):
    rows = {"note": ["x", "y", "z"], "site": ["west", "north", "a new one"], "a": [1, 1, 1]}
    assert site_model.predict(rows) == pytest.approx([7, 2, 2])
    with pytest.raises(GramgpError, match="no column `site`"):
        site_model.predict({"a": [1]})


def test_missing_value_gives_an_empty_prediction_and_a_count(site_model):
    site_model.save("model.json")
    Path("new.csv").write_text("a,site\n1,west\n,west\nNA,north\n2,\n")
    first, *missing, last = read_predictions("predict model.json new.csv")
    assert missing == ["", ""] and [float(first), float(last)] == pytest.approx([7, 4])
    assert "no prediction for 2 of 4 rows" in invoke_command("predict model.json new.csv").stderr


def test_rows_with_missing_inputs_are_kept_and_rows_without_a_target_are_counted():
    table = {"a": np.where(B > 1.9, np.nan, A), "y": np.where(B < 1.1, np.nan, 2 * A)}
    result = fit_table(table)
    assert "fill(a, " in str(result.best) and np.isfinite(result.model.predict(table)).all()
    assert result.row_counts == ((B >= 1.1).sum(), 0)
    assert f"left out {(B < 1.1).sum()} rows of the data without a target" in result.notes


@pytest.mark.parametrize("options", [{}, {"loss": "mae"}, {"weight": " w ", "loss": "mse"}])
def test_formula_loss_matches_predict_and_the_reparsed_text(options):
    table = {"a": A, "b": B, "w": B**4, "y": Y + np.sin(7 * A)}
    result = fit_table(table, ignore="w", **options)

    def compute_expected_loss(outputs):
        errors = np.abs(outputs - table["y"]) ** (1 if options.get("loss") == "mae" else 2)
        return pytest.approx(np.average(errors, weights=B**4 if "weight" in options else None), rel=1e-12)

    assert result.best.train_loss == compute_expected_loss(result.model.predict(table))
    assert result.best.train_loss == result.model.loss(table)
    for program in result.front:
        parsed = gramgp.parse_program(str(program), result.problem)
        assert program.train_loss == compute_expected_loss(parsed(a=A, b=B))
        assert parsed.size == program.size and find_derivation(parsed.expression, result.problem)


@pytest.mark.parametrize("experts", [1, 5])
def test_rule_errors_match_predict_and_the_reparsed_text(experts):
    kind = np.where(A + 4 * NOISE > B, "p", SITE)
    train, test = (
        {"a": A[rows], "site": SITE[rows], "y": kind[rows]} for rows in (slice(70), slice(70, None))
    )
    result = fit_table(train, test=test, experts=experts)
    saved, parsed = result.vote or result.best, gramgp.parse_program(str(result.best), result.problem)
    assert saved.train_loss == (result.model.predict(train) != train["y"]).sum() > 0
    assert saved.test_loss == (result.model.predict(test) != test["y"]).sum()
    assert result.best.test_loss == (parsed(a=test["a"], site=test["site"]) != test["y"]).sum()
    assert result.model.predict_proba(test).sum(axis=1) == pytest.approx(1)


def test_rules_print_with_row_counts_per_leaf():
    model = fit_table({"a": range(10, 40), "y": ["low"] * 10 + ["high"] * 20}).model
    assert str(model).splitlines() == [
        "if a <= 19.5:",
        '    "low"  # 10 rows, 100% correct',
        "else:",
        '    "high"  # 20 rows, 100% correct',
    ]


def test_fit_takes_a_start_program():
    result = fit_table({"a": A, "y": 2 * np.cos(np.sin(A))}, start="2.0 * cos(sin(a))", max_evaluations=100)
    assert str(result.best) == "2 * cos(sin(a))"


@pytest.mark.parametrize("experts", [1, 3])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.where(A > 1.5, "high", "other")}, "no class `low`"),
        ({"a": np.full(100, np.nan)}, "no value of `a`"),
    ],
)
def test_learnt_start_is_dropped_if_the_table_lacks_its_values(change, message, experts):
    table = {"a": A, "b": np.median(B) < B, "y": np.where(A > 1.5, "high", "low")}
    first = fit_table(table, out="first")
    options = {"seed": 1, "max_evaluations": 600, "experts": experts, "bias": "hindsight"}
    again = gramgp.evolve("first/learnt.gpg", table | change, out="again", **options)
    assert again.notes == (f"left out a `start` program: the training rows have {message}",)
    assert again.grammar.starts == (again.best.expression,)
    assert gramgp.resume("again", table | change, max_evaluations=900).evaluations == 900
    with pytest.raises(GramgpError, match=f"cannot be used: the training rows have {message}"):
        gramgp.evolve(first.problem, table | change, start=first.best, **options)


def test_missing_values_that_a_learnt_grammar_rejects_are_counted():
    learnt = fit_table({"a": A, "b": B, "y": Y}).grammar
    incomplete = {"a": [None, *A[1:]], "b": [None, None, *B[2:]], "y": Y}
    with pytest.raises(GramgpError, match=r"has missing values in `a` \(1 row\), `b` \(2 rows\), on which"):
        gramgp.evolve(learnt, incomplete)
