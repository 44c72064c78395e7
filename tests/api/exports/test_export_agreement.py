"""Exports agree with `predict` for votes, for every storage type of a column, and where SymPy simplifies."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from attrs import evolve
from test_exports import (
    COMPLETE_ROWS,
    DUCKDB,
    TABLE,
    assert_agrees,
    build_model,
    load_python_export,
    run_c,
    run_duckdb,
    run_python,
    run_sqlite,
    run_sympy,
)

import gramgp
from gramgp.runtime.ensemble.ensemble import VotingParameters
from gramgp.runtime.ensemble.voting import MEAN_PROBABILITY
from gramgp.tables import read_table

RUNNERS = [run_python, run_c, run_sqlite, run_duckdb, run_sympy]


def fit_probability_vote(programs, labels, loss):
    """Return the vote by mean probability and the majority vote, with leaves fitted to noisy labels."""
    majority = build_model(*programs, labels=labels, weights=(1.0, 0.7, 0.6))
    noise = np.random.default_rng(0).random(len(TABLE["x"]))
    indices = np.where(noise < 0.7, [(x or 0) > 1 for x in TABLE["x"]], noise * 100 % len(labels)).astype(int)
    dataset = majority._read_dataset(read_table(TABLE | {"out": [labels[index] for index in indices]}))
    ensemble = evolve(
        majority.ensemble, loss=loss, voting=VotingParameters("naive", 1.0, 1.0, MEAN_PROBABILITY)
    )
    return gramgp.Model(ensemble.fit_statistics(dataset)), majority


@pytest.fixture(scope="module")
def probability_votes():
    trees = ['if(x > 1, "b", "a")', 'if(p, c, if(z < 0, "b", "c"))', 'if(q, "b", "b")']
    return [
        fit_probability_vote(trees, ("a", "b", "c"), "errors"),
        fit_probability_vote(["x > 1", "if(p, q, true)", "z < 1"], (0, 1), "balanced_errors"),
    ]


@pytest.mark.parametrize("run", RUNNERS)
def test_votes_by_mean_probability(run, probability_votes, tmp_path):
    for vote, majority in probability_votes:
        assert vote.predict(COMPLETE_ROWS).tolist() != majority.predict(COMPLETE_ROWS).tolist()
        assert_agrees(run, vote, COMPLETE_ROWS if run is run_sympy else TABLE, tmp_path)


def test_latex_and_dot_show_the_leaf_probabilities(probability_votes):
    for vote, _ in probability_votes:
        probability = f"{vote.ensemble.leaves[0].probabilities[0]:.4g}"
        assert probability in vote.export("latex") and probability in vote.export("dot")


@pytest.mark.parametrize("run", RUNNERS)
def test_a_numeric_vote_skips_undefined_experts(run, tmp_path):
    assert_agrees(
        run, build_model("log(x)", "z", "2 * fill(x, 1) / z", weights=(1.0, 0.5, 0.25)), TABLE, tmp_path
    )


@pytest.mark.parametrize(
    "program",
    [
        "pdiv(x, plog(z))",
        "pdiv(2.0, 0.0) + pdiv(x, 0.0)",
        "pdiv(x, pdiv(z, plog(x)))",
        "fill(fill(x, z), 2) + fill(log(x), 2) + fill(min(x, -1), 3)",
        "if(fill(x, 1) > 0.5, 1, 2)",
        "if(not (x < 1 and z >= 0), 1, if(xor(x < z, z < 2), 2, 3))",
    ],
)
def test_sympy_keeps_protected_functions_and_missing_values(program):
    assert_agrees(run_sympy, build_model(program), TABLE, None)


@pytest.mark.parametrize(
    "program", ["exp(-0.00025 * (x - 1.7e9))", "2 * exp((fill(x, 0) - 1.7e9) / 4e3 + 0.3)"]
)
def test_sympy_keeps_an_exponential_of_a_timestamp_finite(program):
    decay, table = build_model(program), {"x": [1.7e9, 1.7e9 + 5000]}
    np.testing.assert_allclose(run_sympy(decay, table, None), decay.predict(table), rtol=1e-9)


def test_a_model_that_is_too_large_for_sympy_is_rejected():
    with pytest.raises(gramgp.GramgpError, match="too large for SymPy"):
        build_model("plog(" * 30 + "x" + ")" * 30).export("sympy")


@pytest.mark.parametrize("kind", ["real", "category", "bool"])
@pytest.mark.parametrize("name", ["power", "engine power", "450"])
def test_sql_fails_without_a_column(name, kind):
    rule = build_model(f"if(missing(`{name}`), 1, 2)", declarations=f"input `{name}`: {kind}")
    with pytest.raises(sqlite3.OperationalError, match=f"no such column: {name}"):
        run_sqlite(rule, {"other": [1]}, None)
    with pytest.raises(duckdb.BinderException):
        run_duckdb(rule, {"other": [1]}, None)


@pytest.mark.parametrize("run", [run_sqlite, run_duckdb])
@pytest.mark.parametrize(
    "column",
    [
        [2.0, 20.0, 2.5, 1e-05, 0.0, None],
        [2, 20, 3, 1, 0, None],
        ["2.0", " 20", "2.50", "2.5.0", "0.0", ""],
        [True, False, True, False, False, None],
    ],
)
def test_sql_reads_a_category_of_any_storage_type(run, column):
    labels = ["true"] if isinstance(column[0], bool) else ["2", "20", "2.5", "1e-05", "0"]
    terms = [f'if(c == "{label}", {2**index}, 0)' for index, label in enumerate(labels)]
    program = " + ".join([*terms, f'if("{labels[0]}" != c, 100, 0) + if(missing(c), 1000, 0)'])
    assert_agrees(run, build_model(program), {"c": column}, None)


@pytest.mark.parametrize("run", [run_sqlite, run_duckdb])
def test_sql_compares_categories_of_two_storage_types(run):
    assert_agrees(run, build_model("if(c == d, 1, 0)"), {"c": [1, 2, 3], "d": [1.0, 2.5, None]}, None)


def test_duckdb_reads_decimal_and_nan_categories():
    text = build_model('if(missing(c), 0, if(c == "2", 1, 2))').export("sql")
    for value, expected in ("2::DECIMAL(5, 2)", 1), ("2::FLOAT", 1), ("'NaN'::DOUBLE", 0):
        assert DUCKDB.sql(f"SELECT {text} FROM (SELECT {value} AS c)").fetchall() == [(expected,)]


def test_sqlite_reads_non_numeric_text_as_missing():
    assert_agrees(run_sqlite, build_model("fill(x, 7)"), {"x": ["1.5", "", "NA", "-2e3", "0"]}, None)


@pytest.mark.parametrize("run", [run_sqlite, run_duckdb])
@pytest.mark.parametrize("column", [[2**60 + 1, 0], ["1.5", "0.0"], [True, False]])
def test_sql_reads_a_number_of_any_storage_type(run, column):
    assert run(build_model("x"), {"x": column}, None) == list(map(float, column))


def test_python_matches_columns_by_the_text_of_their_labels():
    predict = load_python_export(build_model("`450` - `550`", declarations="input `450`, `550`: real"))
    assert predict(pd.DataFrame({550: [1.0], 450: [3.0]})).tolist() == [2.0]
