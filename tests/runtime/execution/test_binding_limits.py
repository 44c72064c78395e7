"""The default depth limit leaves growth to `max_size`, and a run reports exactly the limits that bind."""

import numpy as np
import pytest

import gramgp

STRINGS = 'W -> "{C}" | "{C}{W}"\nC -> "a" | "b"'
CHAINED_STRINGS = 'S -> A\nA -> B\nB -> "a" | "a{S}"'


def evolve_string_of_length(rules, length, **settings):
    def compute_distance(program):
        return abs(len(str(program)) - length) + 1

    return gramgp.evolve(gramgp.parse(rules), fitness=compute_distance, seed=1, generations=40, **settings)


@pytest.mark.parametrize(("rules", "length"), [(STRINGS, 25), (STRINGS, 45), (CHAINED_STRINGS, 30)])
def test_the_default_depth_does_not_bind(rules, length):
    result = evolve_string_of_length(rules, length)
    assert len(str(result.best)) == length and not result.notes


@pytest.mark.parametrize(
    ("rules", "settings", "expected"),
    [
        (STRINGS, {"max_depth": 10}, "`max_depth = 10`"),
        (STRINGS, {"max_size": 21}, "`max_size = 21`"),
        (CHAINED_STRINGS, {"max_depth": 12}, "`max_depth = 12`"),
    ],
)
def test_a_binding_limit_is_reported(rules, settings, expected):
    [note] = evolve_string_of_length(rules, 25, **settings).notes
    assert expected in note


def test_a_limit_that_every_program_fits_is_not_reported():
    assert not evolve_string_of_length('W -> "a" | "{C}{C}"\nC -> "a"', 25, max_size=3, max_depth=1).notes


def test_constants_beyond_the_tuned_ones_are_reported():
    rules = "input x: real\ntarget y: real\nE -> " + " + ".join(["const() * x"] * 130)
    x = np.linspace(1, 2, 20)
    result = gramgp.evolve(
        gramgp.parse(rules), {"x": x, "y": np.sin(x)}, seed=1, generations=0, population=1, simplify=False
    )
    assert result.notes == ("the best program has 130 constants, and `tuning` fits at most 128",)


def fit_law(x, y):
    return gramgp.fit({"x": x, "y": y}, "y", seed=1, generations=17, population=30)


def test_a_pole_at_zero_is_found():
    x = np.linspace(-2, 2, 40)
    result = fit_law(x, 3 / x)
    assert str(result.best) == "3 / x" and "poles were allowed" in " ".join(result.notes)


def test_an_outlier_is_not_a_pole():
    x = np.linspace(-2, 2, 40) + 0.05
    result = fit_law(x, np.where(abs(x) < 0.01, 1000, np.cos(999 * x)))
    assert "poles" not in " ".join(result.notes)


def test_another_rejected_pole_is_reported():
    x = np.linspace(0, 2, 40)
    problem = gramgp.parse("input x: real\ntarget y: real\nE -> x | 1 / (x - 1)")
    [note] = gramgp.evolve(problem, {"x": x, "y": 1 / (x - 1)}, seed=1, generations=2).notes
    assert "`poles = avoid` rejects `1 / (x - 1)`" in note
