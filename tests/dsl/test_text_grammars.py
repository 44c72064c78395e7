"""Tests of parsing, rendering, flattening, printing and deriving templates."""

from pathlib import Path

import pytest
from grammar_strategies import derived_programs, text_problems
from hypothesis import given, settings
from hypothesis import strategies as st

from gramgp.dsl.analysis.minimum_costs import compute_expression_size, compute_minimum_sizes
from gramgp.dsl.ast.expressions import (
    Input,
    Integer,
    Literal,
    NonterminalRef,
    Template,
    fold,
    get_slots,
    map_leaves,
)
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.ast.templates import flatten_templates, get_argument_indents, render_template
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.diagnostics import ProblemError
from gramgp.dsl.frontend import read_problem, read_program
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.types import Type

BLOCKS = r"""
Code -> Line | "{Line}\n{Code}"
Line -> "x = {integer(0, 20)}" | "if c:\n    {Code}"
"""


def parse_problem(text):
    problem = read_problem(Source(text), Path())
    assert read_problem(Source(print_problem(problem)), Path()) == problem
    return problem


def render_program(program):
    def render_node(node, texts):
        if isinstance(node, Template):
            return render_template(node, texts)
        return node.name if isinstance(node, Input) else str(node.value)

    return fold(program, render_node)


def fill_slots(body, values):
    values = iter(values)
    return map_leaves(body, lambda leaf: next(values) if get_slots(leaf) else leaf)


def expand_with_depth(derivation, problem):
    """Return the program that `derivation` generates, and the derivation's depth."""
    if not isinstance(derivation, Derivation):
        return derivation, 0
    (rule,) = (rule for rule in problem.rules if rule.name == derivation.rule)
    children = [expand_with_depth(child, problem) for child in derivation.children]
    program = fill_slots(rule.productions[derivation.production].body, (child for child, _ in children))
    return program, 1 + max((depth for _, depth in children), default=0)


def test_template_interleaves_texts_and_placeholders():
    problem = parse_problem(r'S -> "{A}{{{integer(1, 4)}}}\x7bA\x7d\N{DEGREE SIGN}"' + '\nA -> "}}"')
    assert problem.rules[0].productions[0].body == Template(
        ("", "{", "}{A}°"), (NonterminalRef("A"), Integer(1, 4))
    )
    assert problem.rules[1].productions[0].body == Template(("}",))
    assert compute_minimum_sizes(problem) == {"S": 3, "A": 1}


@pytest.mark.parametrize(
    ("text", "type_"),
    [
        ('S -> C\nC -> "a" | "b"', Type.TEXT),
        ('S -> "{C}"\nC -> "a" | "b"', Type.TEXT),
        ('target y: category\nS -> if(x > 0, C, S) | C\nC -> "a" | "{b}"', Type.CATEGORY),
        ('input c: category\nS -> c == C\nC -> "a" | "b"', Type.CATEGORY),
        ('target y: bool\nS -> C != plan\nC -> "a" | "b"', Type.CATEGORY),
        ('input t: text\nS -> t == C\nC -> "a" | "b"', Type.TEXT),
        ('S -> C == C\nC -> "a" | "b"', Type.CATEGORY),
        ('S -> C == C\nC: text -> "a" | "b"', Type.TEXT),
        ('S -> "{C}"\nC: category -> "a" | "b"', Type.CATEGORY),
        ('fn f(c: category) -> bool = c == "a"\nlet b = "b"\nS -> f(C)\nC -> "a" | b', Type.CATEGORY),
        ('fn f(t: text) -> text = "{t}{t}"\nlet b = "b"\nS -> f(C)\nC -> "a" | b', Type.TEXT),
    ],
)
def test_string_type_is_inferred_from_context(text, type_):
    rule = parse_problem(text).rules[-1]
    assert rule.type is type_
    assert rule.productions[0].body == (Template(("a",)) if type_ is Type.TEXT else Literal("a"))


def test_only_a_placeholder_after_whitespace_is_indented():
    template = Template(("  ", "\n\t", " ", "\nx ", "\n", ""), (NonterminalRef("A"),) * 5)
    assert get_argument_indents(template) == ("  ", "\t", None, None, "")
    assert render_template(template, ["1\n2"] * 5) == "  1\n  2\n\t1\n\t2 1\n2\nx 1\n2\n1\n2"


def test_complete_program_prints_flattened_and_size_counts_nodes():
    program = Template(("if ", ":\n  ", ""), (Literal(True), Template(("{\n", ""), (Literal(0.5),))))
    assert print_expression(program) == r'"if True:\n  {{\n  0.5"'
    assert compute_expression_size(program, parse_problem(BLOCKS)) == 4


@given(st.data())
def test_printed_learnt_production_is_equivalent(data):
    problem = data.draw(text_problems())
    bodies = st.sampled_from([production.body for rule in problem.rules for production in rule.productions])
    learnt = Template(("", ""), (data.draw(bodies),))
    for _ in range(3):
        learnt = fill_slots(learnt, [data.draw(st.just(slot) | bodies) for slot in get_slots(learnt)])
    text = f"Learnt -> {print_expression(learnt)}\n{print_problem(problem)}"
    reparsed = read_problem(Source(text), Path()).rules[0].productions[0].body
    assert reparsed == flatten_templates(learnt)
    values = [
        Template(("p\nq",)) if isinstance(slot, NonterminalRef) else Literal(1) for slot in get_slots(learnt)
    ]
    assert render_program(fill_slots(reparsed, values)) == render_program(fill_slots(learnt, values))


@settings(max_examples=60)
@given(st.data())
def test_generated_text_has_a_derivation_that_is_no_deeper(data):
    problem = data.draw(text_problems())
    program, depth = data.draw(derived_programs(problem))
    text = render_program(program)
    for derivation in derive_text(text, problem), find_derivation(program, problem):
        reparsed, minimum_depth = expand_with_depth(derivation, problem)
        assert render_program(reparsed) == text
        assert minimum_depth <= depth


@pytest.mark.parametrize(
    ("text", "derives"),
    [
        ("if c:\n    x = 1\n    if c:\n        x = 20\n        x = 3\nx = 4", True),
        ("if c:\n    x = 1\n  x = 2", False),
        ("if c:\n    if c:\n    x = 1", False),
        ("x = 21", False),
        ("x = 07", False),
        ("x = é", False),
        ("", False),
    ],
)
def test_derivation_respects_indents_and_bounds(text, derives):
    problem = parse_problem(BLOCKS)
    assert read_program(text, problem) == Template((text,))
    assert (find_derivation(read_program(text, problem), problem) is not None) == derives


def derive_text(text, problem):
    return find_derivation(Template((text,)), problem)


def test_columns_and_constants_are_parsed_from_text():
    problem = parse_problem("input x1, x12, z: real\nS -> '{column(real, \"x*\")}{const(2, 3)}'")
    assert derive_text("x122.5", problem) == Derivation("S", 0, (Input("x12"), Literal(2.5)))
    assert derive_text("z2.5", problem) is derive_text("x13.5", problem) is None


def test_ambiguity_and_cycles_give_the_shallowest_derivation():
    problem = parse_problem('S -> "{S}{S}" | T | "" | "a"\nT -> S')
    assert expand_with_depth(derive_text("a" * 32, problem), problem)[1] == 6
    assert derive_text("", problem) == Derivation("S", 2, ())


def test_a_start_is_plain_text_that_must_derive():
    rule = 'S -> "{S}{{{integer(1, 4)}}}" | "S"\n'
    assert parse_problem(rule + 'start "S{2}"').starts == (Template(("S{2}",)),)
    with pytest.raises(ProblemError, match="does not derive from `S`"):
        parse_problem(rule + 'start "S{5}"')


def test_text_inside_an_expression_derives():
    problem = parse_problem('fn f(t: text) -> int = python "m.f"\nE -> f("<{T}>") | E + E\nT -> "" | "a{T}"')
    assert find_derivation(read_program('f("<aa>") + f("<>")', problem), problem) is not None
    assert find_derivation(read_program('f("<b>")', problem), problem) is None


def test_indents_that_no_line_has_match_only_single_lines():
    problem = parse_problem('S -> "{S}{S}" | " {S}" | "a" | "b\\nb"')
    assert expand_with_depth(derive_text("a " * 20 + "a", problem), problem)[1] == 7
    assert derive_text(" b\n b", problem) and derive_text(" b\nb", problem) is None
