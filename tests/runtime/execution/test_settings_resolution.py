"""Tests that runs and the static size limits classify a problem in the same way."""

import numpy as np
import pytest

import gramgp
from gramgp.dsl.config.problem_kind import resolve_size_limits
from gramgp.runtime.data.dataset import Column, Dataset
from gramgp.runtime.execution.settings_resolution import resolve_settings

BOOLEAN = "input x: bool\ntarget y: bool\nE -> x | not E\n"
REGRESSION = "input x: real\ntarget y: real\nE -> x | E + E\n"


def make_dataset(problem, values):
    inputs = {variable.name: Column(variable.type, np.array(values)) for variable in problem.inputs}
    return Dataset(inputs, Column(problem.target.type, np.ones(len(values))))


@pytest.mark.parametrize(
    ("text", "expected_max_size"),
    [
        (BOOLEAN, 400),
        (BOOLEAN + "set loss = balanced_errors", 200),
        (BOOLEAN + "E -> 1 < 2", 200),
        (REGRESSION, 60),
        (REGRESSION + "minimize size", 60),
        (REGRESSION + "minimize size\nminimize loss", 100),
        (REGRESSION + 'minimize python "score.errors"', 100),
    ],
)
def test_static_limits_match_those_of_a_run(text, expected_max_size):
    problem = gramgp.parse(text)
    settings = resolve_settings(problem, make_dataset(problem, [0.0, 1.0]), {})
    assert settings.max_size == resolve_size_limits(problem).max_size == expected_max_size


def test_missing_boolean_input_selects_classification_defaults():
    problem = gramgp.parse(BOOLEAN)
    settings = resolve_settings(problem, make_dataset(problem, [0.0, np.nan]), {})
    assert (settings.max_size, settings.selection) == (200, "nsga2")
