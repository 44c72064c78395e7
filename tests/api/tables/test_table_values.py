"""Tests of the values read from tables that spreadsheets, R and data frame libraries produce."""

import datetime
import decimal
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from table_contents import get_contents

from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.tables import is_class_target, read_table
from gramgp.tables.readers.float_widening import widen_floats


@pytest.fixture
def write_workbook(tmp_path):
    def write_rows(rows, merged_ranges=()):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        for address in merged_ranges:
            workbook.active.merge_cells(address)
        workbook.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write_rows


def read_column(values, *arguments):
    return read_table({"c": values}).column("c", *arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("name", ["é", "Größe", "T (°C)", "prix €", "año"])
def test_encoding_is_detected_and_reported(read_text, name, encoding):
    table = read_text(f"{name}\tkind\r\n1\tcafé\r\n2\ttea\r\n".encode(encoding))
    assert get_contents(table) == {name: [1, 2], "kind": ["café", "tea"]}
    assert any(f"as {encoding};" in note for note in table.notes) != encoding.startswith("utf-8")


def test_encoding_can_be_given(tmp_path):
    (path := tmp_path / "t.csv").write_bytes("масса,y\n1,2\n".encode("cp1251"))
    assert read_table(path, encoding="Windows-1251").column_names == ("масса", "y")
    with pytest.raises(GramgpError, match=r"not utf-8 text.*--encoding"):
        read_table(path, encoding="utf8")
    with pytest.raises(GramgpError, match="unknown encoding 'base64'"):
        read_table(path, encoding="base64")


@pytest.mark.parametrize(
    "text",
    [
        "x;y\n500;1\n911;2\n1.048;3\n1.185;4\n",
        "x;y\n1.048;3\n12.000;4\n",
        "x\ty\n500\t1\n-1.048\t3\n",
        "x\n911\n1.048\n",
    ],
)
def test_possible_thousands_point_is_an_error(read_text, text):
    with pytest.raises(GramgpError, match=r"1\.048' could have a decimal mark or a thousands separator"):
        read_text(text).column("x")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n911,1\n1.048,2\n", [911, 1.048]),
        ("x;y\n911;0.5\n1.048;2\n", [911, 1.048]),
        ("x;y\n1.0480;1\n1.185;2\n", [1.048, 1.185]),
        ("x\ty\n2\t1\n1.048\t2\n", [2, 1.048]),
        ("x;y\n911;1\n1.048;2\n1.000.000;3\n", [911, 1048, 1e6]),
        ('x,y\n(0.59),1\n"(1,200.5)",2\n3.5-,3\n\N{EN DASH}4,4\n7,5\n', [-0.59, -1200.5, -3.5, -4, 7]),
        ("x;y\n(0,59);1\n1,5;2\n", [-0.59, 1.5]),
        ("x,y\n0 days 00:01:30.500000,1\n-1 days +23:59:00,2\n", [90.5, -60]),
    ],
)
def test_number_notations(read_text, text, expected):
    assert get_contents(read_text(text))["x"] == expected


@pytest.mark.parametrize(
    ("template", "reason"), [("(${}.50)", "numbers with a unit"), ("<{}.5", "numbers mixed with text")]
)
def test_exclusion_reason_for_numeric_text(template, reason):
    values = [template.format(row) if row % 3 else f"{row}.25" for row in range(60)]
    assert read_table({"x": values}).survey().left_out["x"].startswith(reason)


@pytest.mark.parametrize("separator", ",; ")
def test_bare_na_is_missing_where_labels_are_quoted(read_text, separator):
    text = '"x","y"\n1,"a"\n2,NA\nNA,"NA"\n4,"b"\n'.replace(",", separator)
    assert get_contents(read_text(text)) == {"x": [1, 2, None, 4], "y": ["a", None, "NA", "b"]}


def test_na_among_boolean_labels_is_missing():
    assert read_column(["yes", "NA", "no"], Type.CATEGORY).labels == ("no", "yes")
    assert "counts as a label" in read_table({"c": ["EU", "NA", "EU"]}).survey().notes[0]


def test_numeric_workbook_cells_are_not_parsed(write_workbook):
    rows = [["a", "b", "c"], [1.001, "1,2", 2.125], [2.002, "1.234,5", "1,5"], [911, "3,5", 0]]
    expected = {"a": [1.001, 2.002, 911], "b": [1.2, 1234.5, 3.5], "c": [2.125, 1.5, 0]}
    assert get_contents(read_table(write_workbook(rows))) == expected


def test_merged_cells_hold_their_value(write_workbook):
    rows = [
        ["Title"],
        ["site", "size", None, "y"],
        [None, "w", "h"],
        ["u", 1, None, 5],
        [None, 2, 3],
        ["v", 4, 5, 6],
    ]
    path = write_workbook(rows, ["A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A5", "B4:C4", "D4:D5"])
    expected = {"site": ["u", "u", "v"], "w": [1, 2, 4], "h": [1, 3, 5], "y": [5, 5, 6]}
    assert get_contents(read_table(path)) == expected


def test_formula_needs_a_saved_value(write_workbook, tmp_path):
    path = write_workbook([["x", "y"], [1, "=2*A2"], [2, "=2*A3"]])
    assert read_table(path).column("x").values.tolist() == [1, 2]
    with pytest.raises(GramgpError, match="'B2' is a cell with a formula but no saved value"):
        read_table(path).column("y")

    def save_values(*replacements):
        with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as saved:
            for name in source.namelist():
                content = source.read(name).decode()
                for pattern, replacement in replacements:
                    content = re.sub(pattern, replacement, content)
                saved.writestr(name, content)
        return read_table(tmp_path / "saved.xlsx")

    empty_value = "<v ?(/>|></v>)"
    computed = save_values((f"A2</f>{empty_value}", "A2</f><v>2</v>"), ('<c r="B3"', '<c r="B3" t="str"'))
    assert get_contents(computed)["y"] == [2, None]
    assert get_contents(save_values((empty_value, "<v>0</v>"), ('fullCalcOnLoad="1"', "")))["y"] == [0, 0]
    with pytest.raises(GramgpError, match="no saved value"):
        save_values((empty_value, "<v>0</v>")).column("y")


DATA_ROWS = "".join(f"{'uv'[row % 2]},{row},{2 * row}\n" for row in range(1, 11))


@pytest.mark.parametrize(
    "footer",
    [
        "Total,55,110",
        "Average,5.5,11",
        ",,\nGrand Total:,,110\n,,",
        "Summe,55.1,110",
        "Total,55,110\nMean,5.5,11",
        ",55,110",
    ],
)
def test_summary_rows_are_excluded(read_text, footer):
    table = read_text(f"k,x,y\n{DATA_ROWS}{footer}\n")
    assert get_contents(table) == get_contents(read_text(f"k,x,y\n{DATA_ROWS}"))
    assert table.column("k").labels == ("u", "v")
    assert "a summary of the other rows" in table.notes[0]


@pytest.mark.parametrize("label", ["", "Total", "Mean"])
def test_a_sum_that_overflows_matches_no_summary_row(read_text, label):
    table = read_text("k,x,y\n" + "u,1e308,-1.5e308\nv,1.5e308,-1e308\n" * 5 + f"{label},1e308,-1e308\n")
    assert table.row_count == 11


@pytest.mark.parametrize(
    "text",
    [
        f"k,x,y\n{DATA_ROWS}Total,7,14\n",
        f"k,x,y\n{DATA_ROWS}u,55,110\n",
        "k,c,x\ngood,1,1\npoor,1,3\naverage,1,9\n",
        "k,x\nmean,1\nother,3\nmean,3\n",
        "x,y\n" + "".join(f"{2**row},{3 * 2**row}\n" for row in range(20)),
    ],
)
def test_rows_that_resemble_a_summary_are_kept(read_text, text):
    assert read_text(text).row_count == text.count("\n") - 1


def test_total_above_a_footnote_is_excluded(read_text):
    table = read_text(f"k,x,y\n{DATA_ROWS}Total,55,110\nSource: survey,,\n")
    assert get_contents(table)["y"] == [*range(2, 21, 2), None]


def test_summary_rows_of_other_sources(write_workbook, read_text):
    expected = {"year": [2020, 2021, 2022], "y": [1, 2, 4]}
    rows = [["year", "y"], *zip(*expected.values(), strict=True), ["Total", 7]]
    frame = pd.DataFrame(expected)
    frame.loc["Total"] = frame.sum()
    for source in (write_workbook(rows), frame, pd.DataFrame(rows[1:], columns=rows[0])):
        assert get_contents(read_table(source)) == expected
    subtotals = read_text("k,y\nu,1\nu,2\nu Total,3\nv,4\nv Total,4\nGrand Total,7\n")
    assert get_contents(subtotals) == {"k": ["u", "u", "v"], "y": [1, 2, 4]}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_floats_equal_their_printed_decimals(dtype):
    rng = np.random.default_rng(0)
    values = np.frombuffer(rng.bytes(80_000), dtype)
    powers = np.ldexp(dtype(1), np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp))
    values = np.concatenate([values[~np.isnan(values)], powers, rng.normal(size=20_000).astype(dtype)])
    assert_array_equal(widen_floats(values), values.astype(str).astype(np.float64))


@pytest.mark.parametrize(
    "values",
    [
        np.array([0.7, np.nan], np.float32),
        np.ma.array([0.7, 1], mask=[False, True], dtype=np.float32),
        [np.float32(0.7), None],
        pd.Series([0.7, None], dtype="Float32"),
        pd.Series([0.7, None], dtype=np.float32).astype("category"),
        pl.Series([0.7, None], dtype=pl.Float32),
        pl.Series([0.7, None], dtype=pl.Float16),
    ],
)
def test_every_narrow_float_column_is_widened(values):
    assert_array_equal(read_column(values, Type.REAL).values, [0.7, np.nan])


DURATIONS = [datetime.timedelta(seconds=1.5), datetime.timedelta(days=-1), None]


@pytest.mark.parametrize(
    "values",
    [
        DURATIONS,
        np.array(DURATIONS, "m8[ms]"),
        list(np.array(DURATIONS, "m8[ns]")),
        pd.Series(DURATIONS),
        pl.Series(DURATIONS),
    ],
)
def test_durations_are_seconds(values):
    assert_array_equal(read_column(values).values, [1.5, -86400, np.nan])


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_128_bit_integers_are_numbers(dtype):
    assert_array_equal(read_column(pl.Series([1, None, 2**100], dtype=dtype)).values, [1, np.nan, 2.0**100])


CODES = [1234567890123456789, 1234567890123456788] * 3


@pytest.mark.parametrize(
    "values",
    [
        CODES,
        np.array(CODES, np.uint64),
        list(map(str, CODES)),
        list(map(decimal.Decimal, CODES)),
        pd.Series(CODES, dtype="Int64"),
        pl.Series(CODES, dtype=pl.UInt128),
        pl.Series(CODES).cast(pl.Decimal(38, 0)),
    ],
)
def test_long_codes_stay_distinct(values):
    column = read_column(values)
    assert is_class_target(column)
    assert [int(column.labels[int(code)]) for code in column.values] == CODES
