"""The public Hypothesis strategy `gramgp.testing.programs`."""

import pytest
from grammar_strategies import problems
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import gramgp
from gramgp.dsl.analysis.minimum_costs import compute_minimum_depths
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.derivation.tree import Derivation
from gramgp.support.errors import GramgpError
from gramgp.testing import programs

SUMS = gramgp.parse("input x: real\nE -> if(E < E, E, E) | E / E | E + E | sin(E) | x | const(2, 5)")
RULES = gramgp.parse("target y: category\nTree -> if(Test, Tree, Tree) | label()\nTest -> split()")
TABLE = {"x": [1.5, 2.5, 4.0, 1.5], "c": ["p", "q", "p", "q"], "y": ["no", "yes", "yes", "no"]}


def find_smallest(strategy, condition):
    options = settings(max_examples=300, phases=(Phase.generate, Phase.shrink))
    return str(find(strategy, condition, settings=options))


def collect_programs(strategy):
    seen = set()
    given(strategy)(lambda program: seen.add(str(program)))()
    return seen


def compute_depth(node):
    return 1 + max(map(compute_depth, node.children), default=0) if isinstance(node, Derivation) else 0


@settings(max_examples=25)
@given(problems(), st.data())
def test_programs_derive_from_the_grammar_within_its_limits(problem, data):
    depth = compute_minimum_depths(problem)[problem.rules[0].name] + 2
    program = data.draw(programs(problem, max_depth=depth, max_size=150))
    assert compute_depth(find_derivation(program.expression, problem)) - 1 <= depth
    assert program.size <= 150
    assert gramgp.parse_program(str(program), problem) == program


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"max_depth": 0}, {"x"}),
        ({"max_depth": 1}, {"x", "-x", "x + x"}),
        ({"max_size": 3}, {"x", "-x", "--x", "x + x"}),
    ],
)
def test_every_program_within_the_limits_is_generated_and_no_other(limits, expected):
    problem = gramgp.parse("input x: real\nE -> <50> E + E | -E | x | <0> 7")
    assert collect_programs(programs(problem, **limits)) == expected


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (lambda program: True, "x"),
        (lambda program: "/" in str(program), "x / x"),
        (lambda program: "sin(sin" in str(program), "sin(sin(x))"),
        (lambda program: not program.inputs, "2.0"),
    ],
)
def test_strategy_shrinks_to_the_smallest_program(condition, expected):
    assert find_smallest(programs(SUMS), condition) == expected


def test_strategy_accepts_the_name_of_a_bundled_text_grammar():
    assert find_smallest(programs("regex"), lambda program: "{" in str(program)) == "[0-9]{2}"


def test_random_terminals_draw_from_the_table():
    tests = ("x <= 1.5", "x <= 2.5", 'c == "p"', 'c == "q"')
    labels = ('"no"', '"yes"')
    trees = {f"if({test}, {yes}, {no})" for test in tests for yes in labels for no in labels}
    seen = collect_programs(programs(RULES, data=TABLE, max_depth=1))
    assert seen <= {*labels, *trees}
    assert all(any(leaf in program for program in seen) for leaf in (*tests, *labels))


def test_strategy_supports_the_maximum_depth():
    chain = gramgp.parse("".join(f"R{index} -> R{index + 1}\n" for index in range(100)) + "R100 -> 1")
    assert find_smallest(programs(chain), lambda program: True) == "1"


@pytest.mark.parametrize(
    ("problem", "keywords", "message"),
    [
        (RULES, {}, "give one with `data`"),
        (SUMS, {"max_size": 0}, "`max_size` must be"),
        ("mux6", {"max_depth": 1}, "the minimum is 2"),
        ("mux7", {}, "did you mean"),
    ],
)
def test_invalid_arguments_raise_before_any_draw(problem, keywords, message):
    with pytest.raises(GramgpError, match=message):
        programs(problem, **keywords)
