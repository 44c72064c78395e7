"""Tests that the examples and the operator table of spec/language.md match the implementation."""

import re
from pathlib import Path

import pytest

from gramgp.dsl.ast.problem import Source
from gramgp.dsl.diagnostics import ProblemError
from gramgp.dsl.frontend import diagnose_source, read_problem
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import load_prelude
from gramgp.dsl.printing.problem_printer import print_problem

SPEC = (Path(__file__).parents[2] / "spec" / "language.md").read_text(encoding="utf-8")
INVALID_EXAMPLES = re.findall(r"```gpg wrong\n(.*?)```\s*```text\n(.*?)\n```", SPEC, re.DOTALL)


@pytest.mark.parametrize("text", re.findall(r"```gpg\n(.*?)```", SPEC, re.DOTALL), ids=lambda text: text[:20])
def test_examples_have_no_diagnostics_and_round_trip(text):
    problem, diagnostics = diagnose_source(Source(text), Path())
    assert diagnostics == []
    assert read_problem(Source(print_problem(problem)), Path()) == problem


@pytest.mark.parametrize(("text", "expected"), INVALID_EXAMPLES, ids=range(len(INVALID_EXAMPLES)))
def test_invalid_example_gives_documented_diagnostics(text, expected):
    with pytest.raises(ProblemError) as caught:
        read_problem(Source(text, "model.gpg"), Path())
    assert str(caught.value) == expected


def test_table_lists_exactly_the_operators_and_prelude():
    cells = re.findall(r"^\| (.*?) \| `[^|]*→", SPEC, re.MULTILINE)
    documented = set(re.findall(r"[a-z]{2,}\d*|[-+*/%<>=!]+", " ".join(cells)))
    assert documented == {operator.spelling for operator in OPERATORS.values()} | set(load_prelude())
