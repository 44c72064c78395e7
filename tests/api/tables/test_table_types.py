"""Tests of type inference, type conversion and column profiling on in-memory tables."""

import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import UNSEEN_CATEGORY
from gramgp.support.errors import GramgpError
from gramgp.tables import is_class_target, read_table

NAN = np.nan


def read_column(values, *arguments):
    return read_table({"c": values}).column("c", *arguments)


def assert_column(actual, type, values, labels=()):
    assert (actual.type, repr(actual.labels), actual.values.dtype) == (type, repr(labels), np.float64)
    assert_array_equal(actual.values, values)


@pytest.mark.parametrize(
    "make_source",
    [
        dict,
        pd.DataFrame,
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data, dtype=object, index=[7, 3, 5]),
        pl.DataFrame,
        pl.LazyFrame,
        lambda data: pd.DataFrame(data).to_records(index=False),
    ],
)
def test_every_frame_type_gives_the_same_table(make_source):
    data = {"x": [1.5, None, 2.0], "n": [1, 2, None], "ok": [True, None, False], "kind ": ["b", "a", None]}
    table = read_table(make_source(data))
    assert (table.row_count, table.column_names) == (3, ("x", "n", "ok", "kind"))
    assert_column(table.column("x"), Type.REAL, [1.5, NAN, 2])
    assert_column(table.column("n"), Type.INT, [1, 2, NAN])
    assert_column(table.column("ok"), Type.BOOL, [1, NAN, 0], (False, True))
    assert_column(table.column("kind "), Type.CATEGORY, [1, 0, NAN], ("a", "b"))
    assert read_table(table) is table


@pytest.mark.parametrize("make_source", [np.array, list, pd.DataFrame, lambda rows: np.array(rows, str)])
def test_columns_without_names_are_numbered(make_source):
    table = read_table(make_source([[1, 2.5], [3, 4.5]]))
    assert table.column_names == ("x0", "x1")
    assert_column(table.column("x1"), Type.REAL, [2.5, 4.5])


def test_arrays_are_not_copied_and_need_no_frame_library():
    values = np.arange(5.0)
    assert np.shares_memory(read_column(values, Type.REAL).values, values)
    code = (
        "import sys; from gramgp.tables import read_table; read_table({'a': ['u', 'v']}).survey();"
        "sys.exit(bool({'polars', 'pandas', 'numba'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("values", "type", "expected", "labels"),
    [
        ([0, 1], Type.INT, [0, 1], ()),
        ([1e300, 1.0], Type.REAL, [1e300, 1], ()),
        (["1", " 2 ", "N/A", " "], Type.INT, [1, 2, NAN, NAN], ()),
        (np.ma.array([1, 2], mask=[True, False]), Type.INT, [NAN, 2], ()),
        (["Yes", "no", "yes", "Yes", "?"], Type.BOOL, [1, 0, 1, 1, NAN], ("no", "Yes")),
        (["F", "F"], Type.CATEGORY, [0, 0], ("F",)),
        (["yes", "no", "maybe"], Type.CATEGORY, [2, 1, 0], ("maybe", "no", "yes")),
        (["2", "2", "4", "4", "5+", "5+"], Type.CATEGORY, [0, 0, 1, 1, 2, 2], ("2", "4", "5+")),
        (pd.Series([10, 2, None], dtype="category"), Type.CATEGORY, [1, 0, NAN], (2, 10)),
        (pl.Series(["2", "1"], dtype=pl.Categorical), Type.CATEGORY, [1, 0], ("1", "2")),
    ],
)
def test_inferred_types(values, type, expected, labels):
    assert_column(read_column(values), type, expected, labels)


@pytest.mark.parametrize(
    ("false", "true"), [(0, 1), (-1, 1), (-1.0, 1.0), (False, True), ("no", "yes"), ("-", "+"), ("F", "T")]
)
def test_bool_column_keeps_its_labels(false, true):
    assert_column(read_column([true, false, None], Type.BOOL), Type.BOOL, [1, 0, NAN], (false, true))


def test_bool_column_with_one_value_or_given_labels():
    assert_column(read_column([1, 1], Type.BOOL), Type.BOOL, [1, 1], (0, 1))
    assert_column(read_column(["no"], Type.BOOL), Type.BOOL, [0], ("no", "yes"))
    assert_column(
        read_column(["sick", "well", 1], Type.BOOL, ("well", "sick")), Type.BOOL, [1, 0, 1], ("well", "sick")
    )


def test_category_labels_are_the_sorted_original_values():
    assert_column(read_column(np.array([10, 2, 2]), Type.CATEGORY), Type.CATEGORY, [1, 0, 0], (2, 10))
    assert_column(read_column(["a", 2, "NA"], Type.CATEGORY), Type.CATEGORY, [2, 0, 1], (2, "NA", "a"))


@pytest.mark.parametrize(
    ("values", "labels", "codes"),
    [
        (["b", "new", None, "NA", " a"], ("b", "a"), [0, UNSEEN_CATEGORY, NAN, UNSEEN_CATEGORY, 1]),
        (["2", "1.0", "NA", "9"], (1, 2), [1, 0, NAN, UNSEEN_CATEGORY]),
        ([2134.0, NAN], ("02134", "10001"), [0, NAN]),
        (["NA"], ("02134", "10001"), [NAN]),
        ([True, False], ("FALSE", "TRUE", "unsure"), [1, 0]),
    ],
)
def test_codes_follow_given_labels(values, labels, codes):
    assert_column(read_column(values, Type.CATEGORY, labels), Type.CATEGORY, codes, labels)


@pytest.mark.parametrize(
    ("values", "type", "message"),
    [
        ([1, 2, "oops"], None, r"row 2 \(counting from 0\), column `c`: 'oops' is not a number"),
        ([*range(20), *["<LOD"] * 40], None, "row 20 .* '<LOD' is not a number.*first of 40"),
        (["u", "v"], Type.REAL, "'u' is not a number"),
        ([1, 2.5], Type.INT, "row 1 .* '2.5' is not an int"),
        ([2**60], Type.INT, "is not an int"),
        (np.array([1, -np.inf]), Type.REAL, "row 1 .* '-inf' is not finite"),
        (np.array([1, np.inf]), Type.CATEGORY, "row 1 .* 'inf' is not finite"),
        ([0, 1, 2], Type.BOOL, "row 2 .* '2' is not a bool"),
        ([0, 1, -1], Type.BOOL, "'-1' is a third value"),
        ([[1], [2]], None, "one number or text in each row"),
        (np.ones((2, 2)), None, "one number or text in each row"),
        (np.array([1j]), None, "complex"),
    ],
)
def test_conversion_error_names_the_cell(values, type, message):
    with pytest.raises(GramgpError, match=message):
        read_column(values, type)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": [1], "b": [1, 2]}, "`a` has 1 and `b` has 2"),
        ({"a": 1}, "must be a list or an array"),
        ({}, "no columns"),
        (np.ones(3), r"shape is \(3,\)"),
        (None, "not NoneType"),
    ],
)
def test_invalid_source_is_an_error(source, message):
    with pytest.raises(GramgpError, match=message):
        read_table(source)


def test_only_requested_columns_raise_errors():
    table = read_table({"weight": [1, 2, 4], "broken": [1, 2, "oops"]})
    assert table.survey(skip=["broken"]).types == {"weight": Type.INT}
    with pytest.raises(GramgpError, match="no column `wieght`; did you mean `weight`"):
        table.column("wieght")
    with pytest.raises(GramgpError, match="no column `z`; it has `weight`, `broken`"):
        table.survey(skip=["z"])


def test_profile_excludes_ids_and_keeps_measurements():
    rows = range(30)
    usable = {name: list(rows) for name in ("age", "year", "time", "x0", "acid", "grid")}
    usable |= {
        "pipe_id": [row / 4 for row in rows],
        "shop_id": [row % 3 for row in rows],
        "index": [row * row for row in rows],
        "ticked": ["x", None] * 15,
    }
    left_out = {
        "": (list(rows), "an id"),
        "PassengerId": ([7 * row for row in rows], "an id"),
        "customer id": ([2.0**60 + 1024 * row for row in rows], "an id"),
        "No.": (list(rows), "an id"),
        "code": ([f"C{row}" for row in rows], "an id"),
        "remark": ([f"seen on visit {row}" for row in rows], "free text"),
        "day": ([f"{row % 2 + 1}/5/2024" for row in rows], "dates"),
        "month": (["Jan 2024", "3 February 2024"] * 15, "dates"),
        "stamp": (np.arange(30).astype("datetime64[D]").astype("datetime64[ns]"), "dates"),
        "born": (pl.Series([datetime.date(2000, 1, row + 1) for row in rows]), "dates"),
        "share": ([f"{row}%" for row in rows], "numbers with a unit, such as '0%'"),
        "site": (["u"] * 30, "constant"),
        "blank": ([None, "NA"] * 15, "empty"),
    }
    table = read_table({name: values for name, (values, _) in left_out.items()} | usable)
    profile = table.survey()
    assert list(profile.types) == list(usable)
    assert profile.gaps == {"ticked": 15}
    assert profile.left_out == {name or "column_1": reason for name, (_, reason) in left_out.items()}
    assert table.column("code").type is Type.CATEGORY


def test_profile_reports_similar_labels():
    notes = read_table({"colour": ["red", "Red", "red"], "gene": ["Aa", "aa", "aa"]}).survey().notes
    assert notes == ["`colour` has both 'Red' and 'red', which count as different"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["u", "v", "w"], True),
        ([0.5, 1.5, None], True),
        ([*range(10)] * 2, True),
        ([*range(11)] * 2, False),
        ([1, 1, 2, 2, 3], False),
        ([0.5, 1.5, 2.5] * 2, False),
        ([None], False),
    ],
)
def test_class_target_detection(values, expected):
    assert is_class_target(read_column(values)) is expected


def test_label_formatting():
    labels = [1, 1.0, "1", -0.0, 2.5, True, "007", 1e300]
    assert list(map(format_label, labels)) == ["1", "1", "1", "0", "2.5", "true", "007", "1e+300"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Flow", "Flow (l/s)"),
        ("flwo", "Flow (l/s)"),
        ("T", "T [K]"),
        ("Slow (per cent of all)", "Slow"),
        ("depth", "depth_below_the_surface"),
    ],
)
def test_column_suggestion_ignores_units_and_suffixes(name, expected):
    table = read_table({key: [1, 2] for key in ("Slow", "Flow (l/s)", "T [K]", "depth_below_the_surface")})
    with pytest.raises(GramgpError) as error:
        table.column(name)
    assert f"did you mean `{expected}`?" in str(error.value)
