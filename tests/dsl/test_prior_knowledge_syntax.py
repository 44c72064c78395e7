"""Tests of parsing, printing and formatting units, `param`, `sigma` and `require`."""

import math
from pathlib import Path

import pytest

from gramgp.dsl.ast.problem import NamedConstant, Source
from gramgp.dsl.ast.requirements import InputUse, Monotonicity, OutputBounds
from gramgp.dsl.frontend import diagnose_source, read_problem
from gramgp.dsl.printing.formatter import format_source
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.syntax.unit_parser import parse_unit

FORMATTED = """\
input x, z: real [km] in -1..5
input batch: category
target y: real [m]
sigma 2.5%
param a, b [m] in -inf..0 per batch
param c
require decreasing in x
require output in -1..inf
require uses x, z
S -> a + b + c * x - const(0, 1) [mm] + const() [?] * z * -2 [m / s] - 3 [km]
"""
UNFORMATTED = """\
input x,z:real[km]in -1 .. 5
input batch:category
target y :real[m]
sigma  2.5 %
param a,b[m]in - inf .. 0  per  batch
param  c
require  decreasing  in  x
require output in-1 .. inf
require uses x,z
S->a+b+c*x-const(0,1)[mm]+const( )[?]*z*- 2[m / s]-3[km]
"""
WORDS = ["sigma", "param", "require", "per", "uses", "in", "output", "increasing"]


def assert_round_trips(text):
    problem, diagnostics = diagnose_source(Source(text), Path())
    assert [item.message for item in diagnostics if item.is_error] == []
    assert read_problem(Source(print_problem(problem)), Path()) == problem
    assert format_source(Source(text)) == text
    return problem


def test_statements_are_parsed_printed_and_formatted():
    problem = assert_round_trips(FORMATTED)
    assert format_source(Source(UNFORMATTED)) == FORMATTED
    assert problem.sigma == 2.5
    assert problem.constants[1:] == (
        NamedConstant("b", parse_unit("m"), (-math.inf, 0), "batch"),
        NamedConstant("c"),
    )
    assert problem.requirements == (
        *(Monotonicity("x", is_increasing=False), OutputBounds(-1, math.inf)),
        *(InputUse("x"), InputUse("z")),
    )


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize(
    "template",
    [
        "input {0}: real [m] in 0..1\ntarget y: real [m]\nrequire increasing in {0}\nS -> {0}\n",
        "input x, {0}: real\ntarget y: real\nrequire uses x, {0}\nS -> x * {0}\n",
        "input {0}: real\ntarget y: real\nrequire uses {0}\nS -> {0}\n",
        "input x, {0}: real\nS -> x * (\n    {0} - 1)\nstart x * ({0} - 1)\n",
        "input x: real\n{0} -> x | {0} + x\n",
        "input x: real\n{0}: real -> x\n",
        "input x: real\nfn {0}({0}: real) -> real = {0}\nlet {0} = {0}(x)\nS -> {0}\n",
        "input g: category\ntarget y: real\nparam {0} in 0..1 per g\nS -> {0}\n",
        "input g: category\ntarget y: real\nparam a, {0} per g\nS -> a * {0}\n",
        "input {0}: category\ntarget y: real\nparam a in -1..1 per {0}\nS -> a\n",
        "input x: real\ntarget y: real\nsigma {0}\nS -> x\n",
        "input x: real\ntarget {0}: real\nS -> x\n",
    ],
    ids=lambda template: template[6:40],
)
def test_new_words_remain_names(template, word):
    assert_round_trips(template.format(word))


@pytest.mark.parametrize(
    ("statement", "marked", "message"),
    [
        ("input z: real [furlongs per day!]", "[furlongs per day!]", "is not a unit"),
        ("input z: real [?]", "[?]", "only `const()` and a `param`"),
        ("input z: int [m]", "[m]", "takes no unit"),
        ("input z: real [m", "[", "unit"),
        ("S -> sin(x) [m]", "sin(x) [m]", "only a number or `const()` takes a unit"),
        ("S -> x [m]", "[m]", "a unit follows"),
        ("S -> 2 [?]", "[?]", "only `const()` and a `param`"),
        ("param k by g", "by", "expected `per`"),
        ("param k in 2..1", "2..1", "this range is empty"),
        ("param k per", "", "write it like `param k`"),
        ("param x", "x", "already an input"),
        ("sigma 0%", "0%", "a percentage above 0"),
        ("sigma 2", "", "write it like `sigma rate_error` or `sigma 2%`"),
        ("sigma a\nsigma b", "b", "already a `sigma` statement"),
        ("require rising in x", "rising", "`require increasing in x`"),
        ("require increasing x", "increasing", "`require increasing in x`"),
        ("require output in inf..inf", "inf..inf", "no finite number"),
    ],
)
def test_invalid_statement_gives_one_error(statement, marked, message):
    text = f"input x: real\ntarget y: real\nS -> x\n{statement}"
    [error] = (item for item in diagnose_source(Source(text), Path())[1] if item.is_error)
    assert error.source_line[error.column - 1 :].startswith(marked)
    assert message in f"{error.message} {error.fix}"
