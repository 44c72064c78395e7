"""Tests of the front end's dimension errors, and of the dimensions of a finished program's numbers."""

from pathlib import Path

import pytest

from gramgp.dsl.ast.problem import Source
from gramgp.dsl.ast.unit import format_dimension
from gramgp.dsl.frontend import diagnose_source, read_expression, read_problem
from gramgp.dsl.units.program_dimensions import find_consistent_derivation, infer_number_dimensions
from gramgp.support.errors import GramgpError
from gramgp.training.initial_programs import validate_initial_programs

INPUTS = "input x: real [m]\ninput t: real [s]\ninput n: real\n"
POLYMORPHIC_RULE = "E -> E + E | E * E | E / E | sqrt(E) | column(real) | const()"


def list_errors(text):
    """Return the marked text and the message of each error in `text`."""
    errors = (item for item in diagnose_source(Source(text), Path())[1] if item.is_error)
    return [(item.source_line[item.column - 1 :][: item.length], item.message) for item in errors]


def read_text(unit, rules):
    return read_problem(Source(f"{INPUTS}target y: real [{unit}]\n{rules}"), Path())


@pytest.mark.parametrize(
    ("unit", "rules"),
    [
        ("m^3/s^7", POLYMORPHIC_RULE),
        ("m^0.25", "E -> E * E | sqrt(E) | x"),
        ("m^20", "E -> E * E | x"),
        ("m", "S -> max(x, 0) | if(t > 0, x, 0) | 0 | if(split(), x, 2 [km])"),
        ("kg", "S -> const() [?] * x * t | K * t ** const()\nK -> const() [?]"),
        ("m^2", "S -> x ** K | x ** integer(-500, 500) | x ** (integer(1, 6) / 3)\nK -> 1 | -K | 2"),
        ("m^1.37", "S -> x ** 1.37 * n ** const() * n ** n"),
        ("m", "fn twice(a: real) -> real = a + a\nS -> twice(x) * twice(t) / twice(t)"),
        ("m", "param v [km/h]\nparam k [?]\nlet d = v * t\nS -> d | k * t + k * t"),
        ("m", "S -> K * x + K * t\nK -> const() [m/s] | const() [1/s] | const()\nstart 2 * x + 3 * t"),
    ],
)
def test_accepts_a_grammar_with_consistent_programs(unit, rules):
    assert list_errors(f"{INPUTS}target y: real [{unit}]\n{rules}") == []


@pytest.mark.parametrize(
    ("unit", "rules", "marked", "message"),
    [
        ("m", "E -> x | E * (n + x)", "(n + x)", "one is dimensionless and the other `m`"),
        ("m", "E -> x | E * E | E - t", "E - t", "`-` needs two values of one unit"),
        ("m", "S -> x * exp(E) + t\nE -> E / E | x", "x * exp(E) + t", "one is `m` and the other `s`"),
        ("m", "S -> x * sin(T)\nT -> T * T | sqrt(T) | t", "sin(T)", "dimensionless argument and got `s`"),
        ("m", "S -> x * n ** t", "n ** t", "dimensionless exponent and got `s`"),
        ("m", "S -> x ** n", "x ** n", "dimensionless base, unless the exponent is a number, and got `m`"),
        ("m", "S -> x ** const()", "x ** const()", "a fitted power of `m`, but the target `y` is `m`"),
        ("m", "S -> x | 2 * t", "2 * t", "this alternative is `s`, but the target `y` is `m`"),
        ("m", "S -> aq(x, t)", "aq(x, t)", "in `aq`, `+` needs two values of one unit"),
        ("m", "param k [?]\nS -> k * x + k * t", "k * x + k * t", "one is `m` and the other `s`"),
        ("kg", POLYMORPHIC_RULE, "E", "the target `y` is `kg`, but `E` derives only other units"),
        ("m/s", "E -> E * E | sqrt(E) | x | t", "E", "only other units: `m`, `s`"),
        ("m", "E -> E * E | E / E | x / t | x * x / t / t", "E", "the target `y` is `m`"),
        ("m", "let a = x + t\nlet b = 2 * a\nS -> b", "x + t", "one is `m` and the other `s`"),
        ("m", f"{POLYMORPHIC_RULE}\nstart x + 2 * t", "x + 2 * t", "one is `m` and the other `s`"),
        ("m", f"{POLYMORPHIC_RULE}\nstart t * t", "t * t", "the program is `s^2`, but the target `y` is `m`"),
    ],
)
def test_reports_one_error_at_the_operator(unit, rules, marked, message):
    [(actual_marked, actual_message)] = list_errors(f"{INPUTS}target y: real [{unit}]\n{rules}")
    assert actual_marked == marked
    assert message in actual_message


def test_target_formula_must_have_the_declared_unit():
    assert list_errors(f"{INPUTS}target y: real [km/h] = x * t\nS -> x / t") == [
        ("x * t", "this formula is `m*s`, but the target `y` is `km/h` (in SI, `m/s`)")
    ]


def test_start_derives_from_the_constants_that_fit():
    problem = read_text("m", "S -> K * K * t\nK -> const() [kg] | const() [m] | const() [1/s]")
    derivation = find_consistent_derivation(read_expression("2 * 3 * t", problem), problem)
    assert {child.production for child in derivation.children} == {1, 2}


def test_inconsistent_initial_program_is_refused():
    problem = read_text("m", POLYMORPHIC_RULE)
    with pytest.raises(GramgpError, match=r"x \+ t is dimensionally inconsistent: `\+` needs"):
        validate_initial_programs({read_expression("x + t", problem): "x + t"}, problem)


@pytest.mark.parametrize(
    ("rules", "program", "expected"),
    [
        ("S -> t", "2 * pi * sqrt(x / 9.81)", ["1", "1", "m/s^2"]),
        ("S -> t", "1.5 * x / (0.5 + x) * exp(-3.0 * t)", ["s", "m", "1/s"]),
        ("S -> t", "0.3 * x ** 1.5", ["s/m^1.5", "1"]),
        ("S -> t", "2.5 * 4.0 * t + 1 [min]", ["1", "1", "s"]),
        ("S -> const() [m/s] * const() [?] * t", "2.5 * 4.0 * t", ["m/s", "s/m"]),
        ("S -> t", "x + t", None),
    ],
)
def test_infers_the_dimensions_of_numbers(rules, program, expected):
    problem = read_text("s", rules)
    dimensions = infer_number_dimensions(read_expression(program, problem), problem)
    assert (dimensions and list(map(format_dimension, dimensions))) == expected
