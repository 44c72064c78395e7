"""Tests that an imported BNF file has the same language as in the tool that it was written for."""

import json
import re
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner
from commands import get_error_message, invoke_command
from hypothesis import given, settings
from hypothesis import strategies as st

from gramgp.cli import main
from gramgp.dsl.ast.expressions import Integer, NonterminalRef
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.ast.templates import render_template
from gramgp.dsl.bnf.dialects import DIALECTS
from gramgp.dsl.bnf.importer import diagnose_bnf
from gramgp.dsl.diagnostics import ProblemError
from gramgp.dsl.frontend import read_problem
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.loading import load
from gramgp.support.errors import GramgpError


def import_bnf(text, dialect="ponyge2", name="g.pybnf"):
    problem, diagnostics = diagnose_bnf(Source(text, name), dialect=dialect)
    assert problem is not None, ProblemError(diagnostics)
    assert read_problem(Source(print_problem(problem)), Path()) == problem
    return problem


def enumerate_language(problem, depth=4):
    """Return every text that the start rule derives within `depth` levels."""
    rules = {rule.name: rule.productions for rule in problem.rules}

    def enumerate_texts(node, depth):
        if isinstance(node, NonterminalRef):
            return {
                text
                for production in rules[node.name]
                if depth
                for text in enumerate_texts(production.body, depth - 1)
            }
        if isinstance(node, Integer):
            return set(map(str, range(node.low, node.high + 1)))
        argument_texts = (enumerate_texts(argument, depth) for argument in node.arguments)
        return {render_template(node, texts) for texts in product(*argument_texts)}

    return enumerate_texts(NonterminalRef(problem.rules[0].name), depth)


@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("""<s> ::= "a|b" | 'say "hi"'""", {"a|b", 'say "hi"'}),
        ("<s> ::= <v> <- <v> + 1\n<v> ::= x", {"x <- x + 1"}),
        (
            "<s> ::= <v> < 3 | <v><<v> | <v><=<v> | a <b or c> d\n<v> ::= x",
            {"x < 3", "x<x", "x<=x", "a <b or c> d"},
        ),
        ("<0_9> ::= GE_RANGE:10", set("0123456789")),
        ('<s> ::= "" | a<s>', {"", "a", "aa", "aaa"}),
        ("<s> ::= if c:{:<body>:}{::}done\n<body> ::= a{::}b", {"if c:\n  a\n  b\ndone"}),
        ("<s> ::= f:{:<a><a>:}\n<a> ::= g:{:x:}", {"f:\n  g:\n    x\n  g:\n    x\n  "}),
        ("<s> ::= f:{:y = <a>:}\n<a> ::= 1{::}z = 2", {"f:\n  y = 1\n  z = 2"}),
        ('<s> ::= "  "<a>\n<a> ::= 1\\n2', {"  1\n2"}),
        ("# it's <a> ::= b\n<s> ::= a |\n   b  # or | not\n  # | d\n\n  | c\n", {"a", "b", "c"}),
        ("<s> ::= a  \n    b", {"a  \nb"}),
        ("<s> ::= <a>  \n  \tb\n<a> ::= a", {"a\n\tb"}),
        (r"<s> ::= a\nb | '\le\t' | \d | \U0001F600", {"a\nb", "\\le\t", r"\d", "\U0001f600"}),
        ('<s> ::= {<s b>} | "#<s>" | é\'\n<s b> ::= s', {"{s}", "#<s>", "é'"}),
        ("<s> ::= a\n<s> ::= b", {"a", "b"}),
    ],
)
def test_imported_grammar_has_expected_language(text, expected, ending):
    assert enumerate_language(import_bnf(text.replace("\n", ending))) == expected


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("ponyge2", {"x[a]  + 1\n\\l 2"}),
        ("grape", {"x['a'] + 1 \\l 2", ""}),
        ("sge3", {"x['a']  + 1 < 2", ""}),
        ("alogos", {"x['a']+1\\l2", ""}),
    ],
)
def test_dialects_differ_on_quotes_and_whitespace(dialect, expected):
    assert enumerate_language(import_bnf("# A comment\n<s> ::= x['a']  + 1\n  \\l 2 |", dialect)) == expected


@pytest.mark.parametrize(
    ("dialect", "file_name", "text", "expected"),
    [
        (None, "g.bnf", r"<s> ::= \log(<v>) | \gamma | \le", {r"\log(x)", r"\gamma", r"\le"}),
        (None, "g.pybnf", r"<s> ::= \log(<v>) | \gamma", {r"\log(x)", r"\gamma"}),
        (None, "g.pybnf", r"<s> ::= <v> \le d['a'] | 1\eb2", {"x <= d['a']", "1|2"}),
        (None, "g.bnf", '<s> ::= "{:.2f}" | [{:<v>:}]', {"{:.2f}", "[{:x:}]"}),
        ("sge3", "g.bnf", r"<s> ::= \log{:<v>:}\n", {r"\log{:x:}\n"}),
        ("sge3", "g.pybnf", r"<s> ::= \l\g\ge\n<v> | a{:b:}", {"<>>=\nx", "a\n  b"}),
        ("sge3", "g.txt", "<s> ::= None|!|<v> is None|f(None)", {"", "!", "x is None", "f(None)"}),
        ("ponyge2", "g.bnf", "<s> ::= None", {"None"}),
        ("grape", "g.bnf", "<s> ::= x[0]<x[1]and(x[2]>0) | <v><a+b>", {"x[0]<x[1]and(x[2]>0)", "x<a+b>"}),
        ("grape", "g.bnf", "<s> ::= <v>\n<s> ::= b", {"x"}),
        ("sge3", "g.bnf", "<s> ::= <v>\n<s> ::= b", {"x"}),
    ],
)
def test_dialect_and_suffix_decide_what_is_text(dialect, file_name, text, expected):
    assert enumerate_language(import_bnf(text + "\n<v> ::= x", dialect, file_name)) == expected


def test_commands_accept_any_suffix_and_a_dialect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grammar.txt").write_text("# A comment\n\n<s> ::= x['a']<t>\n<t> ::= None\n")
    assert invoke_command("sample grammar.txt -n 1").stdout == "x[a]None\n"
    assert invoke_command("sample grammar.txt -n 1 --dialect sge3").stdout == "x['a']\n"
    assert "warning" not in invoke_command("check grammar.txt --dialect sge3").output
    assert "is a BNF file" in get_error_message("fmt grammar.txt")
    assert "only to a BNF file" in get_error_message("check mux6 --dialect sge3")
    Path("bnf_length.py").write_text("def get_length(program):\n    return len(str(program))\n")
    command = "run grammar.txt --dialect sge3 --minimize bnf_length.get_length --set generations=1 --json"
    assert json.loads(invoke_command(command).stdout)["runs"][0]["best"]["text"] == "x['a']"
    with pytest.raises(GramgpError, match="unknown dialect 'sge'"):
        load("grammar.txt", dialect="sge")


def test_gramgp_suffix_is_a_problem_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("words.bnf").write_text("<s> ::= a\n")
    invoke_command("import words.bnf -o problem.gramgp")
    invoke_command("fmt problem.gramgp")
    assert load("problem.gramgp") == load("words.bnf")
    assert "did you mean `problem.gramgp`" in get_error_message("check problme.gramgp")


def test_imported_grammar_prints_as_gpg():
    text = """
    <code> ::= <if> | <if> | x = <0_9>
    <if>   ::= if x < <0_9>:{:<code>{::}y = <0_9>:}
    <0_9>  ::= GE_RANGE:10 | n
    """
    assert print_problem(import_bnf(text)).splitlines() == [
        'code -> <2> "{`if`}" | "x = {`0_9`}"',
        r'`if` -> "if x < {`0_9`}:\n  {code}\n  y = {`0_9`}"',
        '`0_9` -> <10> "{integer(0, 9)}" | "n"',
    ]


def test_repeated_alternative_becomes_weight():
    assert print_problem(import_bnf("<s> ::= a | a | b")) == 's -> <2> "a" | "b"\n'


@pytest.mark.parametrize(
    ("text", "position", "pattern"),
    [
        ("<s> ::= a\n  | <exrp>\n<expr> ::= b", (2, 5), "no rule for `<exrp>`.*did you mean `expr`"),
        ("<s> ::= a\n<t> := b", (2, 1), "write `::=`"),
        ("s -> a\n<t> ::= b", (1, 1), "expected a rule"),
        ("# nothing", (1, 1), "there is no rule"),
        ("<s> ::= # a", (1, 1), "has no alternative"),
        ("<s> ::= a<s>", (1, 1), "derives no finite program"),
        ("<s> ::= a | if c:{:b", (1, 13), "needs its `:}`"),
        ("<s> ::= " + "a{:" * 11 + ":}" * 11, (1, 9), "at most 10 deep"),
        ("<s> ::= GE_RANGE:0", (1, 9), "a count above 0"),
        ("<s> ::= GE_RANGE:dataset_n_vars", (1, 9), "needs a table.*--data"),
        ("<s> ::= GE_GENERATE:['a']", (1, 9), "cannot be imported"),
        ("<s> ::= a | | b", (1, 11), "warning: the blank alternative"),
        ("<s> ::= x['a']", (1, 11), "warning: these quotes are omitted"),
    ],
)
def test_invalid_bnf_is_diagnosed(text, position, pattern):
    problem, (diagnostic,) = diagnose_bnf(Source(text, "g.pybnf"))
    assert (problem is None) == diagnostic.is_error
    assert (diagnostic.line, diagnostic.column) == position
    assert re.search(pattern, diagnostic.render(), re.DOTALL)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [*"a <>|#\"'\\{}`\n", "<s>", "<s>", "|b|", "{:", ":}", "{::}", "{:<s><s>:}", "::=", "\\n"]
        )
    ),
    st.sampled_from(list(DIALECTS)),
)
def test_any_text_is_diagnosed_or_round_trips(fragments, dialect):
    text = "<s> ::= " + "".join(fragments)
    problem, diagnostics = diagnose_bnf(Source(text, "g.pybnf"), dialect=dialect)
    assert (problem is None) == any(diagnostic.is_error for diagnostic in diagnostics)
    assert problem is None or read_problem(Source(print_problem(problem)), Path()) == problem


def test_import_command_matches_load(tmp_path):
    (bnf := tmp_path / "g.pybnf").write_text("<s> ::= x[<i>]\n<i> ::= GE_RANGE:dataset_n_vars\n")
    (data := tmp_path / "d.csv").write_text("a,b,c,y\n1,2,3,4\n")
    arguments = ["import", str(bnf), "--data", str(data), "-o"]
    assert CliRunner().invoke(main, [*arguments, str(tmp_path / "g.gpg")]).exit_code == 0
    assert load(tmp_path / "g.gpg") == load(bnf, data)
    assert enumerate_language(load(bnf, data)) == {"x[0]", "x[1]", "x[2]"}
    assert CliRunner().invoke(main, [*arguments, str(bnf)]).exit_code == 2
    assert CliRunner().invoke(main, ["import", str(bnf)]).exit_code == 2
    with pytest.raises(ProblemError, match="needs a table"):
        load(bnf)


def test_documented_example_matches_import():
    page = (Path(__file__).parents[3] / "docs" / "bnf.md").read_text(encoding="utf-8")
    bnf, gpg = re.findall(r"```(?:bnf|gpg)\n(.*?)```", page, re.DOTALL)
    assert print_problem(import_bnf(bnf)) == gpg
