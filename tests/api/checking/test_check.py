"""The grammar statistics that `gramgp check` prints, and the counterexamples that `--closure` finds."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import get_error_message, invoke_command, write_table

import gramgp
from gramgp.compiler.analysis.language_size import compute_mean_sizes, count_programs
from gramgp.dsl.config.problem_kind import resolve_size_limits
from gramgp.loading import list_bundled_problems
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.execution.settings_resolution import resolve_settings

MANUAL_PAGE = (Path(__file__).parents[3] / "docs" / "checking.md").read_text("utf-8")
INPUT_X = "input x: real in -1..1\n"
USER_MODULE = """
import itertools, math
open("imported", "a").write("once")
calls = itertools.count()
root = lambda a: print("noise") or math.sqrt(a)
half = lambda n: n / 2
word = lambda a: "3"
nothing = lambda a: None
once = lambda a: a if next(calls) else 1 / 0
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("t.csv", {"x": [1, 2, 5, 7], "sparse": [3, "", 4, 5], "y": [1.5, 2.5, 0.5, 9]})
    Path("parts.py").write_text(USER_MODULE)


@pytest.fixture
def few_examples(monkeypatch):
    monkeypatch.setattr("gramgp.checking.closure.MAX_EXAMPLES", 30)


def run_check(text, options="", status=0):
    Path("p.gpg").write_text(text)
    return invoke_command(f"check p.gpg {options}", status)


def run_in_subprocess(*arguments):
    """Run the command line, and return its standard error and whether it imported Numba."""
    script = (
        "import atexit, sys; from gramgp.cli import main\n"
        "atexit.register(lambda: print('numba' in sys.modules)); main()"
    )
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    return process.stderr, process.stdout.endswith("True\n")


def test_manual_page_quotes_the_actual_output():
    sessions = re.findall(r"```gpg\n(.*?)```\s*```console\n\$ gramgp (.*?)\n(.*?)```", MANUAL_PAGE, re.DOTALL)
    assert len(sessions) == MANUAL_PAGE.count("```console") > 0
    for text, line, expected in sessions:
        Path(line.split()[1]).write_text(text)
        assert invoke_command(line, 2 if "error:" in expected else 0).output == expected


def test_check_does_not_import_numba():
    Path("p.gpg").write_text("target y: real\nE -> E + E | column(real)")
    assert run_in_subprocess("check", "p.gpg", "--data", "t.csv") == ("", False)


def test_no_unused_warning_for_table_columns_or_in_a_file_with_errors():
    assert run_check("target y: real\nE -> x", "--data t.csv").stderr == ""
    assert (
        "warning"
        not in run_check(INPUT_X + "fn f(a: real) -> real = a\nE -> g(f(x)) | h(1)", status=2).stderr
    )


@pytest.mark.parametrize(
    "problem",
    [
        *map(gramgp.load, list_bundled_problems()),
        gramgp.parse(INPUT_X + "target y: bool = x > 0\nB -> x < const(0, 1) | not B"),
        gramgp.parse("input a: bool\ntarget y: bool = a\nB -> a | not B\nset loss = balanced_errors"),
    ],
    ids=[*list_bundled_problems(), "rules", "balanced"],
)
def test_the_limits_are_those_of_a_run(problem):
    inputs = {variable.name: Column(variable.type, np.ones(2)) for variable in problem.inputs}
    dataset = problem.target and Dataset(inputs, Column(problem.target.type, np.ones(2)))
    limits, settings = resolve_size_limits(problem), resolve_settings(problem, dataset, {})
    for name in "max_depth", "max_size", "initial_depths":
        assert getattr(limits, name) == getattr(settings, name)


@pytest.mark.parametrize(
    ("rules", "count"),
    [
        ("E -> x | 1 | x | <0> 2", 2),
        ("E -> E + E | x\nset max_depth = 3", 26),
        ("E -> E + E | x\nset max_size = 11", 1 + 1 + 2 + 5 + 14 + 42),
        ("E -> E + E | x\nset max_depth = 2, max_size = 5", 4),
        ("let t = x * x\nE -> -E | t\nset max_size = 5", 3),
        ("input z: real\nE -> integer(1, 5) * column(real) + const()", 10),
        ('S -> "{D}{D}"\nD -> "a" | "b" | "c"', 9),
    ],
)
def test_programs_are_counted(rules, count):
    problem = gramgp.parse(INPUT_X + rules)
    assert count_programs(problem, resolve_size_limits(problem)) == (count, True)


def test_a_count_that_exceeds_the_work_limit_is_a_lower_bound(monkeypatch):
    monkeypatch.setattr("gramgp.compiler.analysis.language_size.MAX_MULTIPLICATIONS", 130_000)
    assert (
        "allow at least 26 programs; the grammar is too large" in run_check(INPUT_X + "E -> E + E | x").stdout
    )


def test_mean_size_follows_the_weights():
    """With n levels, the mean size of `E` is n."""
    problem = gramgp.parse(INPUT_X + "S -> <3> E * E | <0> x | -x\nE -> E + E | x\nset initial_depths = 1..3")
    assert compute_mean_sizes(problem, resolve_size_limits(problem)) == {
        "S": round(3 / 4 * 7 + 1 / 4 * 2),
        "E": 4,
    }


def test_jointly_unsatisfiable_limits_are_an_error():
    text = INPUT_X + "E -> A | x + x\nA -> x\nset max_depth = 0, max_size = 1"
    assert "no program fits both" in run_check(text, status=2).stderr


@pytest.mark.parametrize(
    ("text", "message", "marked", "fix"),
    [
        (INPUT_X + "E -> E + E | log(E) | x", "`log(x)` is -inf at `x = 0`", "log(E)", "`plog`, or narrow"),
        (INPUT_X + "E -> if(x > 0, log(x), sqrt(x))", "NaN at `x = -1`", "sqrt(x)", "`psqrt`, or narrow"),
        (INPUT_X + "E -> x / (x - x)", "NaN at `x = 0`", "x / (x - x)", "use `pdiv`\n"),
        (INPUT_X + "E -> exp(1000 * x)", "inf at `x = 1`", "exp(1000 * x)", "overflows"),
        ("E -> 1 / const(0, 9)", "`1 / 0.0` is inf\n", "1 / const(0, 9)", "bounds of the constant"),
        ("input n: int in 1..99\nE -> 5 % (n - 37)", "at `n = 37`", "5 % (n - 37)", "tests the divisor"),
        ("input x: real in 0..99\nE -> sqrt(abs(x - 30 - 7) - 9)", "at `x = 3", "sqrt", "`psqrt`"),
        (INPUT_X + "fn f(a: real) -> real = 2 + 1 / a\nE -> f(x)", "`f(x)` is inf", "1 / a", "range of `x`"),
        ('input c: category\nE -> if(c == "a", 1, inf)', 'at `c = "other"`', "inf", "a finite number"),
        ('data "t.csv"\ntarget y: real\nE -> sqrt(6 - x)', "at `x = 7`", "sqrt(6 - x)", "`psqrt`"),
        ('data "t.csv"\ntarget y: real\nE -> x + sparse', "`sparse = missing`", "sparse", "`fill(sparse"),
    ],
)
def test_closure_finds_the_fault_and_points_at_its_cause(text, message, marked, fix):
    error_text, line, carets, fix_line = run_check(text, "--closure", 2).stderr.splitlines(keepends=True)
    assert message in error_text and fix in fix_line
    assert line[carets.index("^") :].startswith(marked)


@pytest.mark.parametrize(
    "text",
    [
        INPUT_X + "E -> pdiv(E, E) | plog(E) | psqrt(E) | x | const(-1, 1)",
        "input x: real in 1..2\nE -> E + E | E / E | x",
        INPUT_X + "E -> if(x / x < 1, x, 2)",
        'data "t.csv"\ntarget y: real\nE -> 1 / x | if(split(), E, E) | fill(sparse, 0)',
        'data "t.csv"\ntarget y: real\nE -> x + sparse\nset missing = drop',
        'input x: real\nS -> "{x}" | "({S})"',
    ],
)
def test_closure_passes_a_closed_grammar(text, few_examples):
    assert "closure: no violation in" in run_check(text, "--closure").stdout


def test_closure_is_deterministic_and_creates_no_files():
    Path("p.gpg").write_text("input x, z: real in 1..2\nE -> E - E | E / E | x | z")
    before = set(Path().iterdir())
    error_text, _ = run_in_subprocess("check", "p.gpg", "--closure")
    assert "`x / (x - x)` is inf" in error_text
    assert error_text == get_error_message("check p.gpg --closure")
    assert set(Path().iterdir()) == before


def make_grammar_with_call(name, value_type="real"):
    function = f'fn f(a: {value_type}) -> {value_type} = python "parts.{name}"'
    return f"input x: {value_type} in -1..1\n{function}\nE -> f(E) | x"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_grammar_with_call("root"), "`f(x)` fails at `x = -1`: `parts.root(-1.0)` raises ValueError"),
        (make_grammar_with_call("half", "int"), "`parts.half(1)` returns 0.5, which is not `int`"),
        (make_grammar_with_call("word"), "returns '3', which is not `real`"),
        (make_grammar_with_call("nothing"), "not `None`"),
        (make_grammar_with_call("once"), "raises ZeroDivisionError"),
    ],
)
def test_with_trust_closure_calls_the_users_functions(text, message):
    result = run_check(text, "--closure --trust", 2)
    assert message in result.stderr and result.stdout == ""
    assert Path("imported").read_text() == "once"


def test_without_trust_closure_skips_programs_that_call_python(few_examples):
    assert "give --trust" in run_check(make_grammar_with_call("root"), "--closure").stderr
    assert "`1 / x` is inf" in run_check(make_grammar_with_call("root") + " | 1 / E", "--closure", 2).stderr
    assert not Path("imported").exists()


def test_closure_reports_assumed_ranges_and_missing_requirements(few_examples, monkeypatch):
    assert "`x` ranged from -1000 to 1000" in run_check("input x: real\nE -> x", "--closure").stderr
    assert "--data" in run_check("target y: real\nE -> x", "--closure", 2).stderr
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    assert '"gramgp[testing]"' in get_error_message("check mux6 --closure")


def test_summary_lists_units_and_prior_knowledge():
    declarations = "input x: real [km] in 1..2\ninput t: real [s] in 1..2\ntarget y: real [m/s]\n"
    statements = ["sigma 2%", "param k [?] in 0..inf", "require increasing in x"]
    rules = "S -> E | k * x\nE -> E / E | X\nX -> x | t"
    Path("a.gpg").write_text(declarations + "\n".join([*statements, rules]))
    *_, size, start, recursive, leaves = invoke_command("check a.gpg").stdout.splitlines()[:-3]
    assert size.endswith("the count and the mean sizes ignore units and requirements")
    assert start == "unit of `S`: whatever fits"
    assert recursive.endswith(", ...")
    assert leaves == "unit of `X`: `km` (in SI, `m`), `s`"
    assert invoke_command("check a.gpg").stdout.splitlines()[-3:] == statements
