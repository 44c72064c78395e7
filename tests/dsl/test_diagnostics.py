"""Tests of errors and warnings. Each file in invalid_problems/ has its expected output in a `.txt` file."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gramgp.dsl.ast.problem import Source
from gramgp.dsl.diagnostics import MAX_ERRORS, ProblemError
from gramgp.dsl.frontend import diagnose_source, read_problem, read_problem_file
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.support.errors import GramgpError

INVALID_FILES = sorted(Path(__file__).with_name("invalid_problems").glob("*.gpg"))
INPUT = "input x: real\n"
VALID_TEXT = """
input x: real in 0..1
input c: category
target y: real = f(x) + t
fn f(a: real) -> real = if(a < 1, -a, 2 ** a)
let t: real = pdiv(x, 2)
E: real -> <2> E + E | if(B, t, const(0, 1)) | column(real, "x*") | integer(1, 2)
B -> not B | c == "a" | split()
start if(c == "a", t, 0.5) + x
set max_depth = 4, initial_depths = 1..3
"""


def get_messages(text):
    return [diagnostic.message for diagnostic in diagnose_source(Source(text), Path())[1]]


@pytest.mark.parametrize("path", INVALID_FILES, ids=lambda path: path.stem)
@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_invalid_file_gives_expected_diagnostics(path, ending):
    text = path.read_text(encoding="utf-8").replace("\n", ending)
    _, diagnostics = diagnose_source(Source(text, path.name), Path())
    assert f"{ProblemError(diagnostics)}\n" == path.with_suffix(".txt").read_text(encoding="utf-8")


def test_unmutated_text_has_no_diagnostics():
    assert get_messages(VALID_TEXT) == []


@pytest.mark.parametrize(("declared", "used"), [("a\N{NO-BREAK SPACE}b", "a b"), ("e\u0301te\u0301", "été")])
def test_visually_identical_names_are_distinguished(declared, used):
    (diagnostic,) = diagnose_source(Source(f"input `{declared}`: real\nE -> `{used}`"), Path())[1]
    assert f"only looks the same: it is {declared!a}, and this is {used!a}" in diagnostic.fix


@settings(max_examples=400)
@given(st.data())
def test_mutated_text_is_diagnosed_or_round_trips(data):
    tokens = re.findall(r"\w+|->|\.\.|[^\w ]| ", VALID_TEXT)
    for _ in range(data.draw(st.integers(1, 3))):
        index = data.draw(st.integers(0, len(tokens) - 1))
        tokens[index] = data.draw(st.sampled_from(tokens) | st.text(max_size=2))
    problem, diagnostics = diagnose_source(Source("".join(tokens)), Path())
    assert (problem is None) == any(diagnostic.is_error for diagnostic in diagnostics)
    assert all("^" in diagnostic.render() for diagnostic in diagnostics)
    assert problem is None or read_problem(Source(print_problem(problem)), Path()) == problem


@pytest.mark.parametrize(
    "nest",
    [
        lambda n: "(" * n + "x" + ")" * n,
        lambda n: "sin(" * n + "x" + ")" * n,
        lambda n: "-" * n + "x",
        lambda n: "x" + " + x" * n,
        lambda n: "x" + " ** x" * n,
    ],
    ids=["parentheses", "calls", "signs", "sum", "powers"],
)
def test_nesting_works_up_to_its_limit(nest):
    problem = read_problem(Source(f"{INPUT}E -> {nest(200)}\nstart {nest(200)}"), Path())
    assert read_problem(Source(print_problem(problem)), Path()) == problem
    for depth in 201, 3000:
        assert get_messages(f"{INPUT}E -> {nest(depth)}") == ["this is nested more than 200 levels deep"]


def test_alternatives_are_counted_exactly(monkeypatch):
    assert get_messages(INPUT + "E -> x" + "|x" * 30_000) == ["a file may have at most 30,000 alternatives"]
    monkeypatch.setattr("gramgp.dsl.syntax.parser.MAX_ALTERNATIVES", 3)
    three = INPUT + "fn f(a: real) -> real = a\nE ->\n | f(x)\n | F\nF -> 1"
    assert get_messages(three) == []
    assert get_messages(three + " | 2") == ["a file may have at most 3 alternatives"]


def test_overlong_file_is_rejected(tmp_path):
    (path := tmp_path / "huge.gpg").write_text(INPUT + "E -> x\n" + "#" * 2_000_000)
    with pytest.raises(ProblemError, match="longer than the limit of 2,000,000"):
        read_problem_file(path)


@pytest.mark.parametrize(
    ("first", "step", "use", "message"),
    [
        ("let t0 = x", "let t{1} = t{0} + t{0}", "t300", "`t13` has more than 10,000 operators and leaves"),
        ("let t0 = x", "let t{1} = sin(t{0})", "t300", "`t201` is nested more than 200 levels deep"),
        (
            "fn f0(a: real) -> real = a * a",
            "fn f{1}(a: real) -> real = f{0}(f{0}(a))",
            "f300(x)",
            "`f12` has more than 10,000 operators and leaves",
        ),
    ],
)
def test_expansion_limit_is_reported_once(first, step, use, message):
    lines = [first, *(step.format(index, index + 1) for index in range(300)), f"E -> {use}"]
    assert get_messages(INPUT + "\n".join(lines)) == [f"with definitions expanded, {message}"]


def test_grammar_above_maximum_limits_is_rejected():
    rules = "".join(f"R{index} -> R{index + 1} + R{index + 1}\n" for index in range(101))
    assert get_messages(f"{INPUT}{rules}R101 -> x") == [
        "the grammar's shallowest program has depth above 100, the limit of `max_depth`",
        "the grammar's smallest program has size above 10,000, the limit of `max_size`",
    ]


def test_error_count_is_limited():
    messages = get_messages("1,2,3\n" * 500)
    assert len(messages) == MAX_ERRORS + 1
    assert messages[-1] == "more than 50 errors; the rest are not shown"


def test_a_long_line_is_shown_around_the_caret():
    (diagnostic,) = diagnose_source(Source(INPUT + "E -> " + "x | " * 500 + "zzz" + " | x" * 500), Path())[1]
    _, line, caret = diagnostic.render().splitlines()
    assert len(line) < 220
    assert line[caret.index("^") : len(caret)] == "zzz"


def test_unreadable_files(tmp_path):
    (tmp_path / "wide.gpg").write_text(INPUT + "E -> x", encoding="utf-16")
    for name, cause in ("wide.gpg", "not UTF-8"), ("absent.gpg", "cannot read"), (".", "cannot read"):
        with pytest.raises(GramgpError, match=cause):
            read_problem_file(tmp_path / name)
