"""Tests of the source formatter and of `gramgp fmt`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from commands import get_error_message, invoke_command
from grammar_strategies import problems, text_problems
from hypothesis import given, settings
from hypothesis import strategies as st

from gramgp import grammars
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.frontend import read_problem
from gramgp.dsl.printing.formatter import format_source
from gramgp.dsl.printing.problem_printer import MAX_LINE_WIDTH, print_problem
from gramgp.dsl.syntax.parser import tokenize_text

BUNDLED = sorted(Path(grammars.__file__).parent.glob("*.gpg"))
UNUSUAL_SYNTAX = """\
data 'c:\\a#b.csv'
input start, `a # b`, `two
lines`: real in -1. .. .5e1, in: int in 1..1_0,
target set: real
fn python(let: real,) -> real = --let - (-let) ** -2
let data: real = python "m.f"
type A, B
input -> | <-0> start - 1 | <1e0> -(2) | <.5> if(in < 1 and not (in > -1), python(-inf), data) | fn
fn: real -> `a # b` | `two
lines`
start (start) - 1
minimize size
set initial_depths = 1..4, stop_at = -1.50, bias = 'off'
"""
UNFORMATTED, FORMATTED = "input x:real\nE->E+E|x", "input x: real\nE -> E + E | x\n"


def format_text(text):
    return format_source(Source(text))


def get_token_texts(text):
    return [token.rstrip() for token in tokenize_text(text) if token.type != "NEWLINE"]


@st.composite
def respaced_texts(draw, texts):
    """Draw a text, and a copy with random spaces, newlines and comments wherever they are allowed."""
    text, random = draw(texts), draw(st.randoms(use_true_random=True))
    comments = ["", "", "#", "# | x", "#(", "# ) -> `", '## "\U0001f600\t ', "# a\x0cb\u2028c"]

    def draw_spaces():
        return random.choice(["", " ", " ", "   ", "\t", "\xa0"])

    def draw_newlines(minimum):
        return "".join(
            f"{draw_spaces()}{random.choice(comments)}\n" for _ in range(random.randint(minimum, 3))
        )

    unformatted, depth, last = draw_newlines(0), 0, ""
    for token in tokenize_text(text):
        if token.type == "NEWLINE":
            unformatted += draw_newlines(1)
        elif token.type != "COMMENT":
            may_break = token == "|" or (depth > 0 and token != ":" and last in ("(", ",", "+"))
            whitespace = draw_spaces() + (
                draw_newlines(0) + draw_spaces() if may_break and random.random() < 0.3 else ""
            )
            unformatted += (whitespace or " " * (get_token_texts(last + token) != [last, token])) + token
            depth += (token == "(") - (token == ")")
        last = token
    return text, unformatted.removesuffix(random.choice(["", "\n"]))


def check_formatting(text, unformatted):
    formatted = format_text(unformatted)
    assert read_problem(Source(formatted), Path()) == read_problem(Source(text), Path())
    assert get_token_texts(formatted) == get_token_texts(unformatted)
    assert format_text(formatted) == formatted
    assert not re.search(r"[ \t]\n|\n\n\n|\A\n|\n\n\Z", formatted)


@settings(max_examples=30)
@given(respaced_texts((problems() | text_problems()).map(print_problem)))
def test_generated_grammars_keep_their_meaning_and_comments(texts):
    check_formatting(*texts)


@settings(max_examples=60)
@given(
    respaced_texts(
        st.just(UNUSUAL_SYNTAX)
        | st.sampled_from(BUNDLED).filter(lambda path: path.stem != "prelude").map(Path.read_text)
    )
)
def test_example_grammars_keep_their_meaning_and_comments(texts):
    check_formatting(*texts)


def test_spacing_indentation_and_alignment():
    unformatted = """

  #header
input x,y :real in - 1 .. 5   # inputs
target  t:real= if (x>-1,
# inner
-  x**-2,max(
1e3,.5
# before the end
),
   )



Long:real->< 2 >x|<0.50>E-1
# about E
E->(E)
  # | E + E
 |'a'#why
        # | y

F->1"""
    formatted = """\
#header
input x, y: real in -1..5  # inputs
target t: real = if(x > -1,
    # inner
    -x ** -2, max(
        1e3, .5
        # before the end
    ),
)

Long: real -> <2> x | <0.50> E - 1
# about E
E          -> (E)
    # | E + E
    | 'a'  #why
    # | y

F -> 1
"""
    assert format_text(unformatted) == formatted


@pytest.mark.parametrize(
    "text",
    [UNUSUAL_SYNTAX.replace("fn: real ->", "\nfn: real ->"), "", "# only\n", f"{'E' * 30} -> 1\nF -> 2\n"],
)
def test_formatted_text_is_unchanged(text):
    assert format_text(text) == text


def test_a_long_rule_is_broken_before_bars():
    lines = format_text("E -> " + "|".join(f"f(x{index},1)" for index in range(30)) + " # end").splitlines()
    assert [line[:8] for line in lines] == ["E -> f(x", *["    | f("] * 3]
    assert all(MAX_LINE_WIDTH - 13 < len(line) <= MAX_LINE_WIDTH for line in lines[:-1])
    assert lines[-1].endswith("f(x29, 1)  # end")


def test_the_bundled_grammars_are_formatted():
    assert [
        path.name for path in BUNDLED if format_text(path.read_text("utf-8")) != path.read_text("utf-8")
    ] == []


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := Path("a.gpg")).write_text(UNFORMATTED)
    return path


def test_check_option_does_not_write(file):
    assert invoke_command("fmt --check a.gpg mux6", status=1).stdout == "would format a.gpg\n"
    assert file.read_text() == UNFORMATTED
    assert invoke_command("fmt a.gpg").stdout == "formatted a.gpg\n"
    assert file.read_text() == FORMATTED
    assert invoke_command("fmt --check a.gpg").output == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_line_endings_and_byte_order_mark_are_preserved(file, encoding, newline):
    file.write_text(UNFORMATTED, encoding, newline=newline)
    invoke_command("fmt a.gpg")
    assert file.read_bytes() == FORMATTED.replace("\n", newline).encode(encoding)
    invoke_command("fmt --check a.gpg")


def test_syntax_error_does_not_affect_other_files(file):
    Path("b.gpg").write_text("E->(x+")
    result = invoke_command("fmt b.gpg nowhere.gpg a.gpg", status=2)
    assert "b.gpg:1:4: error: this parenthesis is never closed" in result.stderr
    assert "`nowhere.gpg` is neither a file" in result.stderr
    assert (Path("b.gpg").read_text(), file.read_text()) == ("E->(x+", FORMATTED)


def test_bnf_and_utf16_files_are_rejected(file):
    Path("g.bnf").write_text("<s> ::= a")
    assert "`gramgp import`" in get_error_message("fmt g.bnf")
    file.write_text(UNFORMATTED, "utf-16")
    assert "not UTF-8" in get_error_message("fmt a.gpg")


def test_full_disk_leaves_file_intact(file, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "cannot write to a.gpg: No space left" in get_error_message("fmt a.gpg")
    assert (list(Path().iterdir()), file.read_text()) == ([file], UNFORMATTED)


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_symlinks_and_permissions_are_preserved(file):
    file.chmod(0o640)
    Path("link.gpg").symlink_to(file)
    invoke_command("fmt link.gpg")
    assert Path("link.gpg").is_symlink()
    assert (file.read_text(), file.stat().st_mode & 0o777) == (FORMATTED, 0o640)


def test_fmt_imports_no_numerical_or_lsp_library(file):
    command = [sys.executable, "-X", "importtime", "-m", "gramgp", "fmt", "a.gpg"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "gramgp.dsl.printing.formatter" in imports
    assert not re.search(r"\b(numba|numpy|polars|pygls)\b", imports)


def test_documented_example_matches_formatter():
    page = (Path(__file__).parents[3] / "docs/editor.md").read_text("utf-8")
    before, after = re.findall(r"```gpg\n(.*?)```", page, re.DOTALL)
    assert format_text(before) == after
