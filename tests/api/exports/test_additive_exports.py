"""Boosted ensembles and scorecards in every target but SQL, and probabilities in Python and C."""

import ctypes
import re

import numpy as np
import pytest
from attrs import evolve
from boosted_models import create_random_model, create_random_rows
from click.testing import CliRunner
from test_export_agreement import fit_probability_vote
from test_exports import (
    TABLE,
    assert_agrees,
    build_model,
    compile_c,
    filter_rows,
    get_c_arguments,
    run_c,
    run_python,
    run_python_scalars,
    run_sympy,
)

import gramgp
from gramgp.cli import main
from gramgp.dsl.frontend import read_expression
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.tables import read_table

ROWS = {name: column.tolist() for name, column in create_random_rows(120).items()}
TABLE_TREE_COUNT = 30  # so many trees in each chain are exported as a table


def create_scorecard(*tests):
    problem = create_random_model(("no", "yes")).ensemble.problem
    scorecard = Scorecard(
        problem=problem,
        labels=("no", "yes"),
        loss="log_loss",
        tests=tuple(read_expression(test, problem) for test in tests),
        points=(3, -2, 4)[: len(tests)],
        intercept=-0.9,
        scale=0.4,
    )
    return gramgp.Model(scorecard)


ADDITIVE_MODELS = {
    "number": create_random_model(tree_count=2),
    "log link with a table": create_random_model(tree_count=TABLE_TREE_COUNT, loss="log_mse"),
    "two classes": create_random_model((0, 1), 2, "balanced_errors"),
    "three classes": create_random_model(("a", 'say "*/"', "c"), 3, "balanced_errors"),
    "three classes with a table": create_random_model((3, 5, 8), TABLE_TREE_COUNT),
    "scorecard": create_scorecard("x > 0.5", 'kind == "a"', "flag"),
    "empty scorecard": create_scorecard(),
}


def compute_python_probabilities(model, table, _):
    exec(model.export("python", probabilities=True), module := {})
    return module["predict_proba"](table)


def compute_c_probabilities(model, table, directory):
    predict_proba = compile_c(model.export("c", probabilities=True), directory).predict_proba
    rows = []
    for arguments in get_c_arguments(model, table):
        predict_proba(*arguments, probabilities := (ctypes.c_double * len(model.classes))())
        rows.append(list(probabilities))
    return np.array(rows)


def assert_probabilities_agree(model, table, directory):
    expected = model.predict_proba(table)
    for compute in compute_python_probabilities, compute_c_probabilities:
        np.testing.assert_allclose(compute(model, table, directory), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", ADDITIVE_MODELS)
def test_additive_models_agree_in_python_and_c(name, tmp_path):
    model = ADDITIVE_MODELS[name]
    assert ("TreeTable" in model.export("python")) == name.endswith("table")
    assert_agrees(run_python, model, ROWS, tmp_path)
    assert_agrees(run_c, model, ROWS, tmp_path)
    assert_agrees(run_python_scalars, model, {key: column[:5] for key, column in ROWS.items()}, tmp_path)
    if model.classes:
        assert_probabilities_agree(model, ROWS, tmp_path)


@pytest.mark.parametrize("row_count", [0, 5000])
def test_python_evaluates_any_number_of_chunks(row_count):
    model, table = ADDITIVE_MODELS["three classes with a table"], create_random_rows(5000)
    actual = compute_python_probabilities(model, {key: x[:row_count] for key, x in table.items()}, None)
    np.testing.assert_allclose(actual, model.predict_proba(table)[:row_count], atol=1e-12, strict=True)


def test_probabilities_of_rules_and_votes_agree(tmp_path):
    trees = ['if(p, c, if(z < 0, "b", "c"))', 'if(x > 1, "b", "a")', 'if(q, "b", "b")']
    conditions = ["if(p, q, true)", "p or x > 1", "q and p"]
    for programs, labels, loss in (trees, ("a", "b", "c"), "errors"), (conditions, (0, 1), "balanced_errors"):
        vote, majority = fit_probability_vote(programs, labels, loss)
        rules = build_model(programs[0], labels=labels)
        dataset = vote._read_dataset(read_table(TABLE | {"out": np.resize(labels, len(TABLE["x"]))}))
        rules = gramgp.Model(rules.ensemble.fit_statistics(dataset))
        assert np.isnan(rules.predict_proba(TABLE)).any()
        for model in rules, vote, majority:
            assert_probabilities_agree(model, TABLE, tmp_path)
    assert_probabilities_agree(build_model('"a"', labels=("a", "b")), TABLE, tmp_path)


@pytest.mark.parametrize("target", ["python", "c"])
def test_limited_inputs_ridge_terms_and_shared_experts_are_computed_once(target):
    source = ADDITIVE_MODELS["three classes"].export(target, probabilities=True)
    assert source.count("maximum(x, -2.0)") == source.count("abs(") == 1
    assert (source.count("log("), source.count("tanh(")) == (2, 5)


@pytest.mark.parametrize("name", ["number", "two classes", "scorecard"])
def test_small_additive_models_agree_in_sympy(name):
    rows = filter_rows(ROWS, lambda row: None not in row.values())
    assert_agrees(run_sympy, ADDITIVE_MODELS[name], rows, None)


def test_sympy_rejects_a_large_ensemble():
    with pytest.raises(gramgp.GramgpError, match="too large for SymPy: it has 210 experts"):
        create_random_model(tree_count=100).export("sympy")


@pytest.mark.parametrize("name", ADDITIVE_MODELS)
def test_display_targets_are_well_formed_and_summarize_a_large_ensemble(name):
    latex, dot = map(ADDITIVE_MODELS[name].export, ["latex", "dot"])
    assert latex.count("{") == latex.count("}") and latex.count(r"\left") == latex.count(r"\right")
    nodes, edges = re.findall(r"(?m)^  (n\d+) \[", dot), re.findall(r"(?m)^  n\d+ -> (n\d+)", dot)
    assert set(edges) == set(nodes[:-1])
    for text in latex, dot:
        assert ("an ensemble of 70 experts" in text) == name.endswith("table")


@pytest.mark.parametrize("name", ["number", "log link with a table"])
def test_latex_shows_the_limits(name):
    latex = ADDITIVE_MODELS[name].export("latex")
    assert r"\min\left(\max\left(\mathcal{S}, -1.5\right), 1.5\right)" in latex
    assert r"\min\left(\max\left(x, -2\right), 2\right)" in latex


@pytest.mark.parametrize(
    ("name", "target", "options", "message"),
    [
        ("number", "python", {"probabilities": True}, "`y` is a number, so it has no probabilities"),
        ("scorecard", "latex", {"probabilities": True}, "probabilities to `latex`; choose one of python, c"),
        ("scorecard", "c", {"dialect": "mysql"}, "`mysql` applies only to an export to `sql`"),
        ("scorecard", "sql", {"dialect": "oracle"}, "unknown SQL dialect `oracle`; choose one of sqlite"),
    ],
)
def test_unsupported_options_are_rejected(name, target, options, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        ADDITIVE_MODELS[name].export(target, **options)


def test_rules_without_saved_leaves_export_no_probabilities():
    model = gramgp.Model(evolve(build_model("x > 1", labels=(0, 1)).ensemble, has_probabilities=False))
    with pytest.raises(gramgp.GramgpError, match="has no class probabilities"):
        model.export("c", probabilities=True)


def test_export_command_reports_a_size_above_the_packet_limit(tmp_path, monkeypatch):
    (model := build_model("x > 1", labels=(0, 1))).save(tmp_path)
    byte_count = len(model.export("sql", dialect="mysql"))
    for dialect, limit, has_note in ("mysql", byte_count, False), ("mysql", 9, True), ("postgres", 9, False):
        monkeypatch.setattr("gramgp.cli.commands.model.MARIADB_MAX_PACKET_BYTES", limit)
        result = CliRunner().invoke(main, ["export", str(tmp_path), "--to", "sql", "--dialect", dialect])
        assert result.stdout == model.export("sql", dialect=dialect)
        assert result.stderr.startswith(f"note: the export has {byte_count} bytes") == has_note


def test_export_command_passes_its_options(tmp_path):
    (model := build_model("x > 1", labels=(0, 1))).save(tmp_path)
    arguments = ["export", str(tmp_path), "--to", "c"]
    result = CliRunner().invoke(main, [*arguments, "--probabilities"])
    assert result.stdout == model.export("c", probabilities=True)
    result = CliRunner().invoke(main, [*arguments, "--dialect", "mysql"])
    assert result.exit_code != 0 and "applies only to an export to `sql`" in result.stderr
