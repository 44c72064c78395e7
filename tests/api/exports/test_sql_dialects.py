"""SQL exports agree with `predict` on real engines, and SQLGlot parses the dialects that cannot be run."""

import itertools
import math
import sys

import numpy as np
import pytest
import sqlglot
from attrs import evolve
from boosted_models import create_random_model, create_random_rows
from sql_engines import DATABASE_ERRORS, ENGINES, Database
from test_export_agreement import fit_probability_vote
from test_exports import (
    MODELS,
    PROBLEM,
    SPECIAL_TEXTS,
    TABLE,
    build_model,
    build_models_with_special_characters,
)

import gramgp
from gramgp.dsl.frontend import read_expression
from gramgp.exports.options import SQL_DIALECTS
from gramgp.runtime.boosting.scorecard import Scorecard

PARSED_DIALECTS = [dialect for dialect in SQL_DIALECTS if dialect not in ENGINES]
SQL_MODELS = {text: model for text, model in MODELS.items() if text != "erf(x)"}
EXTREME_NUMBERS = [
    None,
    -1e308,
    -720.0,
    -3.0,
    -1.0,
    -1e-200,
    0.0,
    5e-324,
    1e-5,
    0.1,
    1.0,
    710.0,
    1e200,
    1e308,
]
EXTREME_PROGRAMS = [
    *(f"x {operator} z" for operator in ("+", "-", "*", "/", "**", "<", "==")),
    *(
        f"{name}(x * z)"
        for name in ("exp", "log", "log10", "sqrt", "tanh", "sinh", "cosh", "sigmoid", "atan")
    ),
    *(f"missing({name}(x / z))" for name in ("sin", "cos", "tan", "asin", "acos", "floor")),
    *(f"(x / z) {operator} (z * z)" for operator in ("+", "-", "*", "**")),
    *(f"{constant} * x" for constant in ("0", "0.3", "-2.5", "1e-305", "inf", "-1", "sqrt(0)")),
    *(f"x / {constant}" for constant in ("0", "0.3", "-2.5", "1e305", "inf", "abs(0)")),
    *(f"x ** {constant}" for constant in ("2", "3", "0.5", "-1", "inf")),
    *(f"{constant} ** x" for constant in ("0", "1", "-1", "2", "-0.5")),
    "tanh(x) * tanh(z) + sin(tanh(x)) / (2 + sigmoid(z))",
    "exp(min(max(x, -3), 3)) * 0.25 + exp(1000) * log(0) * x",
    "if(0.1 + 0.2 == 0.3, 1, 0) + if(x < 1, 1, 2) / if(z < 1, 3, 7)",
]


@pytest.fixture(scope="module", params=ENGINES)
def database(request):
    database = Database(request.param)
    yield database
    database.connection.close()


def assert_close(actual, expected, dialect, message=""):
    if dialect == "mysql":  # it has no infinity
        expected = np.clip(expected, -sys.float_info.max, sys.float_info.max)
    assert all(value == value for value in actual), f"NaN instead of NULL: {message}"
    np.testing.assert_allclose(np.array(actual, float), expected, rtol=1e-12, atol=1e-12, err_msg=message)


def assert_predicts(database, model, table, message="", is_portable=False):
    """Assert that the export of `model` predicts as it does on `table`, which `database` has loaded."""
    text = model.export("sql", dialect=None if is_portable else database.dialect)
    actual, expected = database.select_columns(f"{text} AS y")["y"], model.predict(table).tolist()
    if model.classes:
        assert actual == expected, message
    else:
        assert_close(actual, expected, database.dialect, message)


def assert_probabilities_agree(database, model, table):
    columns = database.select_columns(model.export("sql", probabilities=True, dialect=database.dialect))
    assert list(columns) == [f"p_{label}" for label in model.classes]
    for actual, expected in zip(columns.values(), model.predict_proba(table).T, strict=True):
        assert_close(actual, expected, database.dialect)


def build_scorecard():
    tests = "x > 0.5", 'c == "a" and z <= 1', "p", "missing(z)"
    scorecard = Scorecard(
        problem=evolve(PROBLEM, target=build_model("p", labels=("no", "yes")).target),
        labels=("no", "yes"),
        loss="log_loss",
        tests=tuple(read_expression(test, PROBLEM) for test in tests),
        points=(12, -7, 3, 5),
        intercept=-0.9,
        scale=0.11,
    )
    return gramgp.Model(scorecard)


def build_classifiers():
    trees = ['if(x > 1, "b", "a")', 'if(p, c, if(z < 0, "b", "c"))', 'if(q, "b", "b")']
    vote, majority = fit_probability_vote(trees, ("a", "b", "c"), "errors")
    rules = evolve(vote.ensemble, experts=vote.experts[1:2], weights=(1.0,), voting=None, leaves=())
    dataset = vote._read_dataset(gramgp.tables.read_table(TABLE | {"out": ["a", "b", "c"] * 49}))
    boolean_vote, _ = fit_probability_vote(["x > 1", "if(p, q, true)", "z < 1"], (0, 1), "balanced_errors")
    return vote, majority, gramgp.Model(rules.fit_statistics(dataset)), boolean_vote, build_scorecard()


def test_every_operator_agrees(database):
    database.load_table(TABLE)
    for text, model in SQL_MODELS.items():
        assert_predicts(database, model, TABLE, text)


def test_overflow_and_underflow_never_abort_the_query(database):
    numbers = [*EXTREME_NUMBERS, math.nan]
    table = dict(zip("xz", zip(*itertools.product(numbers, repeat=2), strict=True), strict=True))
    database.load_table(table)
    for text in EXTREME_PROGRAMS:
        labels = (False, True) if gramgp.parse_program(text, PROBLEM).type == "bool" else ()
        assert_predicts(database, build_model(text, labels=labels), table, text)


def test_remainders_of_decimal_fractions_agree(database):
    numbers = [-7.5, -1.0, -0.3, 0.1, 0.3, 0.7, 1.0, 12345.6]
    table = dict(zip("xz", zip(*itertools.product(numbers, repeat=2), strict=True), strict=True))
    database.load_table(table)
    for text in "x % z", "x // z", "x % 0.1":
        assert_predicts(database, build_model(text), table, text)


def test_classifiers_and_their_probabilities_agree(database):
    database.load_table(TABLE)
    for model in build_classifiers():
        assert_predicts(database, model, TABLE)
        assert_probabilities_agree(database, model, TABLE)


@pytest.mark.parametrize(
    ("labels", "loss"), [((), "mse"), ((), "log_mse"), ((0, 1), "balanced_errors"), (tuple("abcd"), None)]
)
def test_boosted_ensembles_agree(database, labels, loss):
    model, table = create_random_model(labels, loss=loss), create_random_rows(100)
    database.load_table(table)
    assert_predicts(database, model, table)
    if database.dialect in ("sqlite", "duckdb"):
        assert_predicts(database, model, table, is_portable=True)
    if labels:
        assert_probabilities_agree(database, model, table)


def test_names_and_labels_stay_text(database):
    models, table = build_models_with_special_characters()
    database.load_table(table)
    for model in models:
        assert_predicts(database, model, table)
    assert_probabilities_agree(database, models[-1], table)


@pytest.mark.parametrize("labels", [("a", "A", "á", "é", "😀", "😁"), ("a", "a ", " a")])
def test_categories_differ_in_case_accents_and_spaces(database, labels):
    table = {"c": [*labels, "b", None], "d": ["a"] * (len(labels) + 2)}
    total = " + ".join(f'if(c == "{label}", {2**index}, 0)' for index, label in enumerate(labels))
    database.load_table(table)
    for programs in [total], [total, "if(c == d, 0.5, 0)"]:
        assert_predicts(database, build_model(*programs), table)


@pytest.mark.parametrize("column", [[2.0, 2.5, 1e-05, None], [2, 20, 0, None], [True, False, None]])
def test_a_category_may_have_any_storage_type(database, column):
    labels = ["true"] if column[0] is True else ["2", "2.5", "1e-05", "0"]
    terms = [f'if(c == "{label}", {2**index}, 0)' for index, label in enumerate(labels)]
    database.load_table({"c": column})
    assert_predicts(database, build_model(" + ".join([*terms, "if(missing(c), 100, 0)"])), {"c": column})


def test_mariadb_reads_other_text_as_missing_and_needs_no_backslash_escapes():
    database, table = (
        Database("mysql"),
        {"x": ["1.5", "", "NA", "-2e3", "0"], "c": ["a\\", "a", "", "b", "'"]},
    )
    database.load_table(table)
    database.cursor.execute(
        "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI', collation_connection = utf8mb4_unicode_ci"
    )
    assert_predicts(database, build_model('fill(x, 7) + if(c == "a\\\\", 100, 0)', "x"), table)
    database.connection.close()


@pytest.mark.parametrize("program", ["x", 'if(c == "a", 1, 0)', "if(p, 1, 0)"])
def test_a_missing_column_is_an_error(database, program):
    database.load_table({"other": [1]})
    with pytest.raises(DATABASE_ERRORS, match=r"(?i)column"):
        database.select_columns(build_model(program).export("sql", dialect=database.dialect))


def test_deep_programs_run(database):
    database.load_table(TABLE)
    for template in "z + tanh({}) * x", "if(x < z, 1 - {}, 2)", "if(z < 2, {}, x)":
        text = "x"
        for _ in range(25):
            text = template.format(text)
        assert_predicts(database, build_model(text), TABLE, template)


@pytest.fixture(scope="module")
def large_models():
    """A vote that needs more variables than a select list has columns, and an ensemble of 1,000 trees."""
    vote = build_model(*(f"{index} * x" for index in range(1700)))
    return vote, create_random_model(tree_count=500)


def test_a_thousand_experts_stay_within_the_limits(database, large_models):
    database.load_table(table := create_random_rows(8))
    for model in large_models:
        assert_predicts(database, model, table)


def test_length_does_not_grow_with_the_class_count():
    numbers, classes = (create_random_model(labels, tree_count=100) for labels in ((), range(10)))
    assert len(classes.export("sql", dialect="mysql")) < 1.5 * len(numbers.export("sql", dialect="mysql"))


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres"])
def test_ridge_terms_are_computed_once_and_need_no_overflow_guard(dialect):
    text = create_random_model(tuple("abc")).export("sql", dialect=dialect)
    assert (text.count("-0.9e0") + text.count("-0.9::"), text.count("TANH(")) == (1, 5)
    assert not any("Infinity" in line for line in text.splitlines() if "TANH(" in line)


def test_points_and_limits_are_readable():
    lines = build_scorecard().export("sql", dialect="postgres").splitlines()
    assert any(
        """CASE WHEN NULLIF("x"::float8, 'NaN') > 0.5::float8 THEN 12 ELSE 0 END""" in x for x in lines
    )
    assert """      + CASE WHEN NULLIF("z"::float8, 'NaN') IS NULL THEN 5 ELSE 0 END""" in "\n".join(lines)
    assert "WHEN score_1 < -1.5e0 THEN -1.5e0" in create_random_model().export("sql", dialect="sqlite")


@pytest.mark.parametrize("dialect", [None, *SQL_DIALECTS])
def test_a_block_comment_names_the_dialect(dialect):
    text = build_model("x").export("sql", dialect=dialect)
    assert text.startswith(f"/* dialect: {dialect or 'sqlite, duckdb'} */\n")


@pytest.mark.parametrize("dialect", PARSED_DIALECTS)
def test_sqlglot_parses_the_other_dialects(dialect):
    def parse_export(model, **options):
        return sqlglot.parse_one(f"SELECT {model.export('sql', dialect=dialect, **options)} FROM t", dialect)

    for model in [*SQL_MODELS.values(), create_random_model()]:
        assert len(parse_export(model).expressions) == 1
    for model in build_scorecard(), create_random_model(tuple("abc")):
        assert parse_export(model, probabilities=True).named_selects == [f"p_{x}" for x in model.classes]
    formula, rules, _ = build_models_with_special_characters()[0]
    names = {identifier.name for identifier in parse_export(formula).find_all(sqlglot.exp.Identifier)}
    assert names >= {variable.name for variable in formula.inputs}
    literals = parse_export(rules).find_all(sqlglot.exp.Literal, sqlglot.exp.National)
    assert {literal.name for literal in literals} >= set(SPECIAL_TEXTS)
