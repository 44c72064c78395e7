"""Reading a table as runs."""

import numpy as np
import pytest

from gramgp import GramgpError
from gramgp.ode.time_series import MAX_POINTS, read_time_series
from gramgp.tables import read_table

TIMES = np.arange(10.0)


def read_series(columns, forcing=(), group=None):
    return read_time_series(read_table(columns), "t", ["x"], forcing, group, None)


def test_rows_are_sorted_and_repeated_times_are_averaged():
    series = read_series({"t": [*TIMES[::-1], 3, None], "x": [*TIMES[::-1], 5, 7]})
    [run] = series.runs
    assert run.times.tolist() == TIMES.tolist()
    assert (run.values[3, 0], run.counts[3, 0]) == (4, 2)
    assert "left out 1 row without a value of `t`" in series.notes
    assert "--group" in series.notes[-1]


def test_a_missing_state_has_no_count_and_missing_forcing_is_interpolated():
    incomplete = np.where(TIMES == 4, np.nan, TIMES)
    observations = read_series({"t": TIMES, "x": incomplete, "u": 2 * incomplete}, ["u"]).build_observations(
        {}
    )
    assert observations.counts[:, 0].tolist() == (TIMES != 4).tolist()
    assert observations.forcing[:, 0].tolist() == (2 * TIMES).tolist()


@pytest.mark.parametrize("convert", [lambda dates: dates, lambda dates: list(map(str, dates))])
def test_dates_count_days_since_the_earliest(convert):
    dates = np.datetime64("2026-02-27T00:00") + np.arange(10) * np.timedelta64(12, "h")
    series = read_series({"t": convert(dates), "x": TIMES})
    assert series.runs[0].times.tolist() == (TIMES / 2).tolist()
    assert series.notes == ("`t` holds dates, so it counts days since 2026-02-27",)


def test_a_short_run_is_left_out():
    series = read_series({"t": [*TIMES, 0, 1], "x": [*TIMES, 1, 2], "run": [*"a" * 10, *"bb"]}, group="run")
    assert [run.label for run in series.runs] == ["a"]
    assert "such as `b`" in series.notes[0]


@pytest.mark.parametrize(("period", "expected_step"), [(20_000, 5), (15, 1)])
def test_a_long_run_is_thinned_only_if_it_stays_resolved(period, expected_step):
    times = np.arange(5.0 * MAX_POINTS)
    [run] = read_series({"t": times, "x": np.sin(2 * np.pi * times / period)}).runs
    assert run.times.tolist() == times[::expected_step][:MAX_POINTS].tolist()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"t": TIMES[:6], "x": TIMES[:6]}, "`x` at 6 times"),
        ({"t": TIMES * np.nan, "x": TIMES}, "`x` at 0 times"),
        ({"t": TIMES, "x": np.ones(10)}, "no state changes"),
        ({"t": TIMES, "x": 1e200 * TIMES}, "too extreme"),
        ({"t": [f"3/{day}/2026" for day in range(1, 11)], "x": TIMES}, "a time is a number, or a date"),
        ({"t": [*(f"2026-03-0{day}" for day in range(1, 10)), "soon"], "x": TIMES}, "'soon' is not a date"),
        ({"t": TIMES, "y": TIMES}, "no column `x`"),
    ],
)
def test_an_unusable_table_is_an_error(columns, message):
    with pytest.raises(GramgpError, match=message):
        read_series(columns)


def test_too_few_points_after_averaging_suggest_a_group():
    with pytest.raises(GramgpError, match=r"at 5 times.*\n.*averaged 5 rows.*--group"):
        read_series({"t": TIMES % 5, "x": TIMES})
