"""Tests of reading and writing table files: dialects, headers, malformed input and CSV output."""

import csv
import datetime
import io
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_contents import get_contents

from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.tables import read_table, write_csv
from gramgp.tables.readers import column_builder, csv_reader


def parse_csv(text):
    return csv_reader.read_delimited(io.StringIO(text), "t.csv")


STANDARD_CSV = "x,n,kind\n1.5,2,a\n-0.25,30,b c\n4,5,a\n"
DIALECTS = {
    "clean": STANDARD_CSV,
    "no last newline": STANDARD_CSV.rstrip(),
    "byte-order mark": "\ufeff" + STANDARD_CSV,
    "CRLF": STANDARD_CSV.replace("\n", "\r\n"),
    "CR": STANDARD_CSV.replace("\n", "\r"),
    "CR CRLF": STANDARD_CSV.replace("\n", "\r\r\n"),
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "pipes": STANDARD_CSV.replace(",", "|"),
    "semicolons": STANDARD_CSV.replace(",", ";"),
    "semicolons, decimal commas": STANDARD_CSV.replace(",", ";").replace(".", ","),
    "tabs, decimal commas": STANDARD_CSV.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'x,n,kind\n"1,5",2,a\n"-0,25",30,b c\n4,5,a\n',
    "runs of spaces": '    x   n  kind\n  1.5   2  a \n-0.25  30  "b c"\n    4 \t 5  a\n',
    "spaces, decimal commas": 'x n kind\n1,5 2 a\n-0,25 30 "b c"\n4,0 5 a\n',
    "spaces, commented header": '# from the lab\n# x n kind\n1.5 2 a\n-0.25 30 "b c"\n4 5 a\n',
    "spaces, long title": 'Results of the runs, May\nx n kind\n1.5 2 a\n-0.25 30 "b c"\n4 5 a\n',
    "commented header": "# " + STANDARD_CSV,
    "comment": "# one, two, three\n" + STANDARD_CSV,
    "title": "Results\n" + STANDARD_CSV,
    "title with a comma": "Results, May\n" + STANDARD_CSV,
    "title as wide as the table": "Results, May, final\n\n" + STANDARD_CSV,
    "title padded by a spreadsheet": "Results,,\nDate:,2024-05-01,\n,,\n" + STANDARD_CSV,
    "sep line": "sep=;\n" + STANDARD_CSV.replace(",", ";"),
    "empty rows": "\n\nx,n,kind\n\n1.5,2,a\n,,\n-0.25,30,b c\n  \n4,5,a\n\n,,\n",
    "padded": STANDARD_CSV.replace(",", " ,  "),
    "padded quotes": '"x", "n", "kind"\n1.5, 2, "a" \n-0.25, 30, "b c"\n4, 5, "a"\n',
    "trailing separators": STANDARD_CSV.replace("\n", ",,\n"),
    "trailing separator on the header": STANDARD_CSV.replace("\n", ",\n", 1),
    "trailing separator on the rows": STANDARD_CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "leading separators": "".join("," + line for line in STANDARD_CSV.splitlines(keepends=True)),
    "other number notations": "x,n,kind\n+1.50,002,a\n\N{MINUS SIGN}.25,3E1,b c\n4.,5.0,a\n",
}


@pytest.mark.parametrize("text", DIALECTS.values(), ids=DIALECTS)
def test_every_dialect_gives_the_same_table(read_text, text):
    table = read_text(text)
    assert get_contents(table) == {"x": [1.5, -0.25, 4], "n": [2, 30, 5], "kind": ["a", "b c", "a"]}
    assert table.survey().types == {"x": Type.REAL, "n": Type.INT, "kind": Type.CATEGORY}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("temp (K)\n300\n", {"temp (K)": [300]}),
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("plan\nplan 1\nplan 2\n", {"plan": ["plan 1", "plan 2"]}),
        ('x\n1\n""\n\n2\n', {"x": [1, None, 2]}),
        ("a b\nu v\nw v\n", {"a": ["u", "w"], "b": ["v", "v"]}),
        ("a,b\n1,u;v\n2,w;x\n", {"a": [1, 2], "b": ["u;v", "w;x"]}),
        ("m, kg;b;l, m\n1,5;u;2,5\n", {"m, kg": [1.5], "b": ["u"], "l, m": [2.5]}),
        ("a,note\n1,\n2,\n3,u\n", {"a": [1, 2, 3], "note": [None, None, "u"]}),
        ('a,b\n5" pipe,1\n"say ""hi""",2\n', {"a": ['5" pipe', 'say "hi"'], "b": [1, 2]}),
        ('"a\nb",c\n"u,\n\nv",1\n', {"a\nb": ["u,\n\nv"], "c": [1]}),
        ("# of rooms,b\n1,2\n", {"# of rooms": [1], "b": [2]}),
        ("a,a,,a_2\n1,2,3,4\n", {"a": [1], "a_3": [2], "column_3": [3], "a_2": [4]}),
        ("land,2019,2020\nu,1,5\nv,2,6\n", {"land": ["u", "v"], "2019": [1, 2], "2020": [5, 6]}),
        ("1,2,\n3,4,5\n6,7,8\n", {"x0": [1, 3, 6], "x1": [2, 4, 7], "x2": [None, 5, 8]}),
        ('a,b\n"1,234.5",1\n"2,000",2\n', {"a": [1234.5, 2000], "b": [1, 2]}),
        ("a;b\n1.234,5;1\n2.000;2\n", {"a": [1234.5, 2000], "b": [1, 2]}),
        ("a;b\n1 234,5;1\n2'000;2\n", {"a": [1234.5, 2000], "b": [1, 2]}),
        ("a;b\n1,234;0,5\n2,345;1,5\n", {"a": [1.234, 2.345], "b": [0.5, 1.5]}),
        ("a;b\n1.234;0.5\n2.345;2\n", {"a": [1.234, 2.345], "b": [0.5, 2]}),
        ("a,b\n1,NA\nn/a,u\nNULL,?\n?,\nnan,u\n", {"a": [1, *[None] * 4], "b": ["NA", "u", "?", None, "u"]}),
        ("cafe\u0301,b\ne\u0301,1\n\xe9,2\n", {"caf\xe9": ["\xe9", "\xe9"], "b": [1, 2]}),
    ],
)
def test_ambiguous_layouts_and_notations(read_text, text, expected):
    assert get_contents(read_text(text)) == expected


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("1,2\n3,4\n", "line 1 is data and not a header, so the columns are named `x0` to `x1`"),
        ("Results\n\na,b\n1,2\n", "the table starts at line 3; the rows above it were skipped"),
        ("a,a\n1,2\n", "column 2 repeats the name `a`, so it is named `a_2`"),
    ],
)
def test_layout_assumptions_are_reported(read_text, text, note):
    assert read_text(text).notes == (note,)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("a,b\n", "a header and no rows"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has only 2 of the 3 cells of line 1"),
        ("a,b,c\n1\n2\n", "line 2 has only 1 of the 3"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "line 3 has only 2 of the 3"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has more cells than the 2 of line 1"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2 has more cells than the 2"),
        ("a,b\n" + "1,2\n" * 300 + "," * 500 + "3\n", "line 302 has more cells"),
        ('a,b\n1,2\n3,"u\n4,5\n', "line 3: unclosed quote"),
        ('Title\n\na,b\n"u\nv",1\n\nw,oops\nw,2\n', "line 7, column `b`: 'oops' is not a number"),
        ("a,b\n1,2\n-inf,3\n1e999,4\n", r"line 3, column `a`: '-inf' is not finite.*first of 2"),
        ('a,b\n"1,234",1\n5,2\n', "line 2, column `a`: '1,234' could have a decimal mark or a thousands"),
        ("a;b\n1,234;1\n2,345;2\n", "'1,234' could have"),
        ("a;b\n1.234;0,5\n2.345;1,5\n", "'1.234' could have"),
        ("a;b\n1.5;1\n2.5;2\n3,5;3\n", "line 4, column `a`: '3,5' is not a number"),
        (b"a,b\n\x00\x01\x02,\x1f\n", "has control characters"),
    ],
)
def test_malformed_file_error_names_the_cause(read_text, content, message):
    with pytest.raises(GramgpError, match=message):
        read_text(content).survey()


def test_unreadable_file_is_an_error(read_text, tmp_path):
    read_text(STANDARD_CSV, "runs[1].csv")
    with pytest.raises(GramgpError, match=r"no file .*; did you mean .*runs\[1\]\.csv"):
        read_table(str(tmp_path / "run[1].csv"))
    with pytest.raises(GramgpError, match="cannot read"):
        read_table(tmp_path)
    for name, kind in [("t.parquet", "as Parquet"), ("t.xlsx", "as an .xlsx"), ("t.xls", "plain text")]:
        with pytest.raises(GramgpError, match=kind):
            read_text(STANDARD_CSV, name)


def test_block_boundaries_do_not_affect_values_or_line_numbers(monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 700)
    monkeypatch.setattr(column_builder, "MAX_LABELS", 40)
    expected = {
        "x": [None if row % 97 == 96 else row / 8 for row in range(400)],
        "note": [f"line\n{row % 3}\n\nend" for row in range(400)],
        "late": [None] * 399 + [7],
    }
    lines = [
        f'{"NA" if x is None else str(x).replace(".", ",")};"{note}";{late or ""}\n'
        for x, note, late in zip(*expected.values(), strict=True)
    ]
    text = "x;note;late\n" + "".join(lines)
    assert get_contents(parse_csv(text)) == expected
    with pytest.raises(GramgpError, match="line 1602, column `x`: 'oops'"):
        parse_csv(text + "oops;u;1\n").column("x")


def test_labels_keep_their_spelling_unless_they_are_plain_numbers():
    table = parse_csv("plain,zip,version,mixed\n2.0,02134,1.1,1\n10,10001,1.10,3+\nNA,10001,2,1\n")
    labels = [table.column(name, Type.CATEGORY).labels for name in table.column_names]
    assert repr(labels) == repr([(2, 10), ("02134", "10001"), ("1.1", "1.10", "2"), ("1", "3+")])
    assert parse_csv("v\n1.10\n1.1\n").column("v", Type.CATEGORY, labels[2]).values.tolist() == [1, 0]


def test_parquet_is_read_without_the_pandas_index(tmp_path):
    data = {"x": [1.5, None], "n": [1, None], "ok": [True, False], "kind": ["a", None]}
    pl.DataFrame({**data, "__index_level_0__": [4, 9]}).write_parquet(tmp_path / "t.parquet")
    assert get_contents(read_table(tmp_path / "t.parquet")) == data


def test_workbook_keeps_precision_and_reports_error_cells(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Runs")
    for row in [
        [],
        ["Results"],
        [None, "x", "ok", "day", "ratio"],
        [None, 1.234567890123e-12, True, datetime.date(2024, 5, 1), 1],
        [],
        [None, "NA", False, datetime.date(2024, 5, 2), "#DIV/0!"],
        [None, 1e20, True, None, 2],
    ]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(table.column("x").values, [1.234567890123e-12, np.nan, 1e20])
    profile = table.survey(skip=["ratio"])
    assert (profile.types, profile.left_out) == ({"x": Type.REAL, "ok": Type.BOOL}, {"day": "dates"})
    assert "`Runs` was read" in table.notes[0]
    with pytest.raises(GramgpError, match="row 6, column `ratio`: '#DIV/0!' is not a number"):
        table.column("ratio")


def test_error_names_the_missing_extra(read_text, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(GramgpError, match=r'needs openpyxl: run `pip install "gramgp\[excel\]"`'):
        read_text("", "t.xlsx")


@given(st.text('a1 ,;.\t"#\n', max_size=30))
def test_any_text_gives_a_table_or_a_gramgp_error(text):
    try:
        table = parse_csv(text)
        assert all(len(values) == table.row_count for values in get_contents(table).values())
    except GramgpError as error:
        assert "t.csv" in str(error)


def format_csv(columns):
    file = io.StringIO()
    write_csv(columns, file)
    return file.getvalue()


def test_write_csv_formats_values():
    columns = {"x": np.array([0.1, np.nan]), "n": [1, None], "ok": np.array([True, False]), "a,b": ['"', 2.5]}
    assert format_csv(columns) == 'x,n,ok,"a,b"\n0.1,1,true,""""\n,,false,2.5\n'
    assert format_csv({"x": []}) == "x\n"


def test_write_csv_escapes_formulas():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "\rx"]
    unescaped = ["-1", "+2.5", "-1e-3", "+", "-", "a=b"]
    rows = csv.reader(io.StringIO(format_csv({"=name": formulas + unescaped}), newline=""))
    assert [cell for [cell] in rows] == ["'" + text for text in ["=name", *formulas]] + unescaped


@pytest.mark.parametrize("columns", [{"p": [None, 1.5, None]}, {"p": ["a", None], "q": [1, None]}])
def test_row_of_missing_values_round_trips(columns):
    assert get_contents(parse_csv(format_csv(columns))) == columns
    assert all(csv.reader(io.StringIO(format_csv(columns))))


def test_floats_round_trip_exactly():
    values = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64).view(np.float64)
    values = values[np.isfinite(values)]
    for part in (values, values[:100]):
        np.testing.assert_array_equal(parse_csv(format_csv({"p": part})).column("p").values, part)
