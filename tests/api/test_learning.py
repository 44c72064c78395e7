"""Tests of `gramgp learn`: its sources of programs, its output and its errors."""

from pathlib import Path

import pytest
from commands import get_error_message, invoke_command

import gramgp
from gramgp.dsl.ast.expressions import Input
from gramgp.learning import CorpusEntry, learn_from_entries
from gramgp.runtime.library.corpus_parser import Example

PROBLEM = """\
fn blend(a: real, b: real) -> real = python "explode.blend"
input x, z: real
E -> E + E | E * E | blend(E, E) | x | z
minimize python "explode.score"
start x
"""
PROGRAMS = ["blend(x * x, z)", "blend(z * z, x) + x", "z * blend(x * x, x)", "blend(z * z, z)"] * 2


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("problem.gpg").write_text(PROBLEM)
    Path("explode.py").write_text("raise SystemExit('imported')")


def test_command_writes_a_problem_and_runs_no_code():
    Path("programs.txt").write_text("\ufeff# a corpus\r\n\r\n" + "\r\n".join(PROGRAMS), "utf-8", newline="")
    Path("output").mkdir()
    result = invoke_command("learn problem.gpg --programs programs.txt -o output/learnt.gpg")
    assert "from 8 programs" in result.stdout
    assert [line.split()[0] for line in result.stdout.splitlines() if "E -> " in line] == ["8"]
    learnt = gramgp.load("output/learnt.gpg")
    assert (
        learnt == gramgp.learn("problem.gpg", PROGRAMS) == gramgp.learn("problem.gpg", Path("programs.txt"))
    )
    assert not learnt.starts and learnt.module_directory == Path.cwd()


def test_underivable_programs_report_line_numbers():
    Path("programs.txt").write_text("x + z\n\nsin(x)\nx +\nx * w\n")
    heading, *lines = get_error_message(
        "learn problem.gpg --programs programs.txt -o learnt.gpg"
    ).splitlines()
    assert not Path("learnt.gpg").exists()
    assert "3 programs" in heading and "`sin`" in lines[0] and "`w`" in lines[2]
    assert [line.split(": ")[0] for line in lines] == [f"programs.txt:{number}" for number in (3, 4, 5)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give run directories"),
        (".", "holds no run"),
        ("one.txt", "give a file of programs with --programs"),
        ("system", "holds differential equations"),
        ("--programs absent.txt", "cannot read absent.txt"),
        ("--programs empty.txt", "no programs"),
        ("--programs one.txt -o problem.gpg", "is an input"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    Path("empty.txt").write_text("# nothing\n")
    Path("one.txt").write_text("x")
    Path("system").mkdir()
    Path("system/ode.json").touch()
    assert message in get_error_message(f"learn problem.gpg {arguments}")
    assert Path("problem.gpg").read_text() == PROBLEM


def test_lines_of_text_may_be_quoted_or_begin_with_a_hash():
    problem = gramgp.parse('S -> "#a" | "b" | "{S}\\n{S}"')
    Path("programs.txt").write_text('# a comment\n#a\n"b\\n#a"\nb \n')
    assert gramgp.learn(problem, Path("programs.txt")) == gramgp.learn(problem, ["#a", "b\n#a", "b"])


def test_runs_of_a_learnt_grammar_are_read_without_its_functions():
    rules = "input a, b: bool\ntarget y: bool = a != b\nB -> B and B | B or B | not B | a | b\n"
    derived = "fn f1(p: bool, q: bool) -> bool = (p or q) and not (p and q)\nderived B -> <9> f1(B, B)"
    Path("derived.gpg").write_text(rules + derived)
    invoke_command("run derived.gpg --runs 4 --seed 1 --out runs")
    results = [gramgp.load_result(path.parent) for path in sorted(Path("runs").glob("*/run.json"))]
    learnt = gramgp.learn(gramgp.parse(rules), Path("runs"))
    assert all("f1" in str(result.best) for result in results) and learnt.functions
    assert learnt == gramgp.learn(gramgp.parse(rules), results)


def test_run_that_encapsulates_calls_of_a_derived_function_can_be_loaded():
    problem = gramgp.parse("""
        input a, b, c, d, e: bool
        target y: bool = (a != b) != ((c != d) != e)
        fn f1(p: bool, q: bool) -> bool = (p or q) and not (p and q)
        B -> B and B | B or B | not B | a | b | c | d | e
        derived B -> <6> f1(B, B)
    """)
    result = gramgp.evolve(problem, seed=1, out="run")
    assert any("f1(" in line for line in Path("run/learnt.gpg").read_text().splitlines() if "let " in line)
    assert str(gramgp.load_result("run").best) == str(result.best)


def test_output_is_formatted():
    Path("rules.gpg").write_text('Start -> "{S}" | "{S};"\nS -> "a" | "b"')
    Path("programs.txt").write_text("a;")
    invoke_command("learn rules.gpg --programs programs.txt -o learnt.gpg")
    assert "would format" not in invoke_command("fmt --check learnt.gpg").output
    gramgp.learn("rules.gpg", "a;", out="saved.gpg")
    assert Path("saved.gpg").read_text() == Path("learnt.gpg").read_text()


def test_problem_of_another_type_is_refused():
    with pytest.raises(gramgp.GramgpError, match=r"`problem` must be .* not list"):
        gramgp.learn(PROGRAMS, "problem.gpg")


def test_program_whose_expansion_is_exponential_is_refused():
    rules = "input x: real\nE -> E * E | x\n"
    learnt = gramgp.parse(rules + "fn f1(a: real) -> real = a * a\nderived E -> f1(E)")
    program = gramgp.parse_program("f1(" * 40 + "x" + ")" * 40, learnt)
    with pytest.raises(gramgp.GramgpError, match="learn with the grammar that defines them"):
        gramgp.learn(gramgp.parse(rules), program)


def test_string_that_is_a_path_is_not_misread_as_a_program():
    problem = gramgp.parse("target y: real\nE -> E / E | column(real)")
    Path("runs/first").mkdir(parents=True)
    Path("runs/first/run.json").touch()
    for text in "runs/first", "problem.gpg":
        with pytest.raises(gramgp.GramgpError, match=rf"pass Path\('{text}'\)"):
            gramgp.learn(problem, text)
    assert gramgp.learn(problem, "runs") == gramgp.learn(problem, "other")


def test_failure_names_the_expression_around_a_column():
    problem = gramgp.parse("input x, z: real\nB -> B or B | x < x")
    with pytest.raises(gramgp.GramgpError, match=r"`z`, in `z \+ x`"):
        gramgp.learn(problem, "z + x < x")


def test_failure_shows_an_expression_that_reads_a_foreign_column_as_written():
    program = gramgp.parse_program("missing(z)", gramgp.parse("input z: real\nB -> missing(z)"))
    with pytest.raises(gramgp.GramgpError, match=r"derives `missing\(z\)`$"):
        gramgp.learn(gramgp.parse("input x: real\nB -> x < const()"), program)


def test_failure_of_a_quoted_line_shows_its_text():
    Path("programs.txt").write_text('"a\\nb"')
    with pytest.raises(gramgp.GramgpError, match=r'derives `"a\\nb"`'):
        gramgp.learn(gramgp.parse('S -> "a" | "{S}\\n{S}"'), Path("programs.txt"))


def test_foreign_columns_do_not_make_the_description_length_rise():
    problem = gramgp.parse("input x: real\nE -> E + E | x")
    names = [f"column_{index}" for index in range(20)]
    source = gramgp.parse(f"input {', '.join(names)}: real\nE -> column_0")
    entries = [CorpusEntry(name, [Example(Input(name), source)]) for name in names]
    before, after = learn_from_entries(problem, entries, 0).description_lengths
    assert after <= before


def test_scorecard_is_refused():
    table = {"x": list(range(40)), "y": ["low"] * 20 + ["high"] * 20}
    result = gramgp.fit(table, "y", model="scorecard", seed=1, out="card")
    with pytest.raises(gramgp.GramgpError, match="card holds a scorecard"):
        gramgp.learn(result.problem, Path("card"))
