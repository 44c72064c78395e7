"""Tests of calling a program on a table, comparing programs, and their notebook display."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramgp
from gramgp import GramgpError

COLUMNS = {"other": [7.0, 8.0, 9.0], "x": [1.0, 2.0, 3.0]}
TABLES = [
    COLUMNS,
    pd.DataFrame(COLUMNS),
    pl.DataFrame(COLUMNS),
    pd.DataFrame(COLUMNS).to_records(index=False),
]


def parse_program(text, header="input x: real"):
    return gramgp.parse_program(text, gramgp.parse(f"{header}\nE -> {text}"))


@pytest.mark.parametrize("table", TABLES)
def test_table_argument_gives_one_output_per_row(table):
    assert parse_program("x + x")(table).tolist() == [2, 4, 6]
    assert parse_program("x + other", "input x, other: real")(table).tolist() == [8, 10, 12]
    assert parse_program("1.5")(table).tolist() == [1.5] * 3


def test_a_frame_may_have_default_labels_and_missing_values():
    frame = pd.DataFrame({0: [5, 5], 1: pd.array([2, None], "Int64")})
    np.testing.assert_array_equal(parse_program("x1 + x1", "input x1: real")(frame), [4, np.nan])


def test_a_table_that_does_not_match_the_inputs_is_an_error():
    with pytest.raises(GramgpError, match="no column `z`"):
        parse_program("z + z", "input z: real")(pd.DataFrame(COLUMNS))
    with pytest.raises(GramgpError, match="`x` was given a table"):
        parse_program("x + x")(x=pd.DataFrame(COLUMNS))


def test_programs_are_equal_only_if_the_functions_that_they_call_are():
    def create_program(inner, unused="a"):
        definitions = {"inner": inner, "outer": "inner(a)", "unused": unused}
        header = "".join(f"fn {name}(a: real) -> real = {body}\n" for name, body in definitions.items())
        return parse_program("outer(x)", header + "input x: real")

    assert create_program("a + 1.0") != create_program("a + 2.0")
    assert len({create_program("a + 1.0"), create_program("a + 1.0", unused="-a")}) == 1


def test_unpickled_program_is_displayed_in_a_process_that_imported_nothing_else():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)._repr_latex_())"
    program = parse_program("x + x")
    process = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(program), capture_output=True, check=True
    )
    assert process.stdout.decode().strip() == program._repr_latex_()
    assert "x + x" in program._repr_latex_() and "<math" in program._repr_html_()
