"""Tests of parsing, type inference, binding and the static analyses of valid problems."""

import ast
from pathlib import Path

import pytest
from attrs import evolve

from gramgp.dsl.analysis.minimum_costs import compute_minimum_depths, compute_minimum_sizes
from gramgp.dsl.analysis.missing_values import find_unguarded_inputs
from gramgp.dsl.ast.expressions import Call, Input, Literal, OperatorCall, walk
from gramgp.dsl.ast.problem import Problem, Source, Variable
from gramgp.dsl.diagnostics import DiagnosticCollector, ProblemError
from gramgp.dsl.frontend import bind_problem, read_problem, read_problem_file, read_program
from gramgp.dsl.prelude import get_functions, load_prelude
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.semantic.type_checker import check_types
from gramgp.dsl.types import Type

HEADER = "input x, z: real\ninput n: int\ninput b: bool\ninput c: category\n"
CANONICAL_TEXT = "input x, z: real\nE -> min(x, z) | <2> E + E | x\nset population = 500, elites = 2\n"
COLUMNS = {"id": Type.INT, "age": Type.INT, "y": Type.REAL, "w": Type.REAL, "plan": Type.CATEGORY}


def parse_problem(text):
    return read_problem(Source(text), Path())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CANONICAL_TEXT,
        CANONICAL_TEXT.replace("\n", "\r\n"),
        CANONICAL_TEXT.replace("\n", "\r"),
        CANONICAL_TEXT.replace(" ", "\t"),
        CANONICAL_TEXT.replace(" ", "\N{NO-BREAK SPACE}"),
        CANONICAL_TEXT.replace("\n", "  # it's a `(` comment\n\n   "),
        CANONICAL_TEXT.rstrip(),
        CANONICAL_TEXT.replace(" |", "\n  # next\n\n  |").replace("->", "->\n |"),
        CANONICAL_TEXT.replace("(x, z)", "(\n  x,\n  z,\n)").replace("= 2", "= 2,"),
        CANONICAL_TEXT.replace(" | x", "\nE -> `x`").replace("x, z:", "x: real, z:"),
        "\n".join(reversed(CANONICAL_TEXT.splitlines())),
    ],
)
def test_whitespace_and_statement_order_are_irrelevant(text, tmp_path):
    (path := tmp_path / "saved.gpg").write_bytes(text.encode())
    assert parse_problem(text) == read_problem_file(path) == parse_problem(CANONICAL_TEXT)


def test_soft_keywords_are_valid_names():
    names = ["input", "target", "weight", "in", "if", "sin", "real", "notch", "true_", "info", "température"]
    problem = parse_problem(
        f"input {', '.join(names)}: real in 0..1\nstart -> data | set\ndata: real -> sin(sin)\n"
        f"set -> let\nlet let = {' + '.join(names)}\nstart sin(sin)"
    )
    assert [variable.name for variable in problem.inputs] == names
    assert [rule.name for rule in problem.rules] == ["start", "data", "set"]
    assert parse_problem(print_problem(problem)) == problem


def test_minus_is_part_of_only_a_bare_number():
    problem, two = parse_problem(HEADER + "E -> x"), Literal(2)
    assert read_program("-2", problem) == Literal(-2)
    assert read_program("-(2)", problem) == OperatorCall("negate", (two,))
    assert read_program("-2 ** 2", problem) == OperatorCall("negate", (OperatorCall("power", (two, two)),))
    assert read_program("2 ** -2", problem) == OperatorCall("power", (two, Literal(-2)))
    assert read_program("x -2", problem) == OperatorCall("subtract", (Input("x"), two))


@pytest.mark.parametrize("text", ["1_000", "1e3", "1.", ".5", "2.5E-3", "-0.0", "'a\\tb'", '"o\'clock"'])
def test_literals_match_python(text):
    assert read_program(text, parse_problem(CANONICAL_TEXT)) == Literal(ast.literal_eval(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("E + 1", "`E` is a rule, so it cannot appear in a program"),
        ("const()", "is a random terminal"),
        ("x and z", "`and` needs `bool`"),
        ("x +", "expected a value after"),
        ("x | z", "unexpected `\\|`"),
        (" ", "empty"),
    ],
)
def test_invalid_programs_are_rejected(text, message):
    with pytest.raises(ProblemError, match=message):
        read_program(text, parse_problem(CANONICAL_TEXT))


@pytest.mark.parametrize(
    ("rules", "types"),
    [
        ("A -> A + A | n | floor(x)", "int"),
        ("A -> A / A | n", "real"),
        ("A -> B + 1\nB -> C | n\nC -> A | x", "real real real"),
        ("A -> B | x\nB -> A", "real real"),
        ("A -> K + 1\nK: real -> 1", "real real"),
        ("A -> if(B, A, c) | 'a'\nB -> A == A | K < K\nK -> integer(0, 1)", "category bool int"),
    ],
)
def test_a_rule_has_the_narrowest_type(rules, types):
    assert [rule.type for rule in parse_problem(HEADER + rules).rules] == types.split()


def test_minimum_depths_and_sizes():
    problem = parse_problem(
        HEADER + "let t = x * z\nA -> if(B, C, pdiv(C, 1)) | <0> x\nB -> split()\nC -> D\nD -> t"
    )
    assert compute_minimum_depths(problem) == {"A": 3, "B": 1, "C": 2, "D": 1}
    assert compute_minimum_sizes(problem) == {"A": 12, "B": 3, "C": 3, "D": 3}


def test_many_mutually_recursive_rules():
    rules = (f"R{i} -> " + " | ".join(f"R{(i + j) % 400} + n" for j in range(1, 11)) for i in range(400))
    problem = parse_problem(HEADER + "\n".join(rules) + " | x")
    assert {rule.type for rule in problem.rules} == {Type.REAL}
    assert compute_minimum_depths(problem)["R0"] == 41


def test_the_prelude_is_well_typed_and_safe_to_shadow():
    collector = DiagnosticCollector(Source(""))
    check_types(Problem((), functions=tuple(load_prelude().values())), collector)
    assert collector.diagnostics == []
    assert not any(
        isinstance(node, Call) for function in load_prelude().values() for node in walk(function.body)
    )
    problem = parse_problem(HEADER + "fn square(a: bool) -> bool = a\nE -> square(b)")
    assert get_functions(problem) == {**load_prelude(), "square": problem.functions[0]}


def test_the_data_path_is_raw_and_relative_to_the_file(tmp_path):
    (tmp_path / "inner").mkdir()
    (path := tmp_path / "inner" / "p.gpg").write_text(CANONICAL_TEXT + "data '../new\\table.csv'")
    problem = read_problem_file(path)
    assert problem.data == tmp_path / "new\\table.csv"
    assert print_problem(problem, tmp_path).startswith('data "new')
    assert read_problem(Source(print_problem(problem, path.parent)), path.parent) == problem


def test_binding_turns_remaining_columns_into_inputs(tmp_path):
    text = "data 't.csv'\ntarget y: real\nweight w\nignore id\nE -> if(plan == 'a', age, E) | age\nstart age"
    unbound = read_problem(Source(text), tmp_path)
    assert unbound.is_unbound
    assert unbound.inputs == (Variable("plan", Type.UNKNOWN), Variable("age", Type.UNKNOWN))
    assert parse_problem(print_problem(unbound)) == unbound
    bound = bind_problem(unbound, COLUMNS)
    assert bound.inputs == (Variable("age", Type.INT), Variable("plan", Type.CATEGORY))
    assert (bound.is_unbound, bound.rules[0].type, bound.data) == (False, Type.INT, tmp_path / "t.csv")
    assert bound == read_problem(Source(text), tmp_path, COLUMNS) == parse_problem(print_problem(bound))
    assert bind_problem(evolve(unbound, starts=()), COLUMNS) == evolve(bound, starts=())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("E -> Age", "(?s)p.gpg:2:6: .* column named `Age`.*did you mean `age`"),
        ("E -> plan + 1", "`\\+` needs `real` and got `category`"),
        ("E -> age\nignore ID", "(?s)there is no column `ID`.*did you mean `id`"),
        ("E -> if(column(bool), 1, 2)", "there is no `bool` input"),
        ("age -> 1", "(?s)`age` is already an input.*rename the rule"),
    ],
)
def test_binding_reports_errors_that_depend_on_columns(text, message):
    unbound = read_problem(Source("target y: real\n" + text, "p.gpg"), Path())
    with pytest.raises(ProblemError, match=message):
        bind_problem(unbound, COLUMNS)


@pytest.mark.parametrize(
    ("rules", "unguarded"),
    [
        ("E -> x", "x"),
        ("E -> E + E | fill(x, 0) | z", "z"),
        ("E -> fill(x + 1, 0)", "x"),
        ("E -> fill(x, z)", "z"),
        ("E -> if(x < z or missing(n) or split(), 1, 2)", ""),
        ("E -> x * 2 < z", "x"),
        ("E -> if(not b, 1, 2)", "b"),
        ("E -> b and x < 1", ""),
        ("E -> fill(T, 0) + 1\nT -> column(real)", ""),
        ("E -> sin(T)\nT -> U\nU -> T | column(real)", "n x z"),
        ("let t = x + 1\nlet u = z\nE -> t < u", "x"),
        ("fn f(a: real, k: real) -> real = fill(a, 0) + square(k)\nE -> f(x, z) > 0", "z"),
        ("fn f(z: real) -> real = z\nE -> f(x) > 0 or f(n) + 1 > 0", "n"),
        ("E -> 1 | <0> x\nUnused -> z + 1", ""),
    ],
)
def test_find_unguarded_inputs(rules, unguarded):
    assert find_unguarded_inputs(parse_problem(HEADER + rules), {"x", "z", "n", "b"}) == set(
        unguarded.split()
    )
