"""Tests that `learn` finds the pieces of a corpus, and never changes the language."""

import random
import sys
from pathlib import Path

import pytest
from attrs import evolve
from engine_helpers import decode_programs, generate_population
from grammar_strategies import problems, text_problems
from hypothesis import given, settings
from hypothesis import strategies as st

import gramgp
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.population_printer import create_printer
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.analysis.call_inlining import inline_calls
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.analysis.minimum_costs import compute_minimum_depths
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Source, find_matching_inputs
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.dsl.frontend import diagnose_source
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_definitions, print_problem
from gramgp.runtime.library.canonical_form import iterate_spellings

GATES = "input a, b, c, d: bool\nB -> B and B | B or B | not B | <2> T\nT -> a | b | c | d\n"
ARITHMETIC = "E -> E + E | E - E | E * E | E / E | exp(E) | <3> column(real) | const()\n"


def sample_expression(problem, rng, depth=3, repeat_probability=0.0):
    """Return a random program of `problem`, in which a slot may repeat an earlier one of its production."""
    rules, depths = {rule.name: rule for rule in problem.rules}, compute_minimum_depths(problem)

    def sample(slot, remaining):
        match slot:
            case ast.Const(low, high):
                return ast.Literal(rng.choice([max(low, -1.0), min(high, 1.0)]))
            case ast.Integer(low, high):
                return ast.Literal(rng.randint(low, high))
            case ast.AnyColumn():
                return ast.Input(rng.choice(find_matching_inputs(slot, problem)).name)
            case ast.NonterminalRef(name):
                limit, values = max(remaining, depths[name]), {}
                bodies = [expand_lets(item.body, problem) for item in rules[name].productions if item.weight]
                bodies = [
                    body for body in bodies if all(depths[n] < limit for n in ast.get_nonterminals(body))
                ]

                def fill(leaf):
                    if leaf not in values or rng.random() >= repeat_probability:
                        values[leaf] = sample(leaf, limit - 1)
                    return values[leaf]

                return ast.map_leaves(rng.choice(bodies), fill)
        return slot

    return sample(ast.NonterminalRef(problem.rules[0].name), depth)


def list_pieces(problem):
    bodies = (p.body for rule in problem.rules for p in rule.productions if p.is_derived)
    return [print_expression(expand_lets(body, problem)) for body in bodies]


def assert_same_language(problem, distinct_count):
    """Learn from a repetitive corpus, and assert that the programs of the result are those of `problem`.

    A low `distinct_count` of programs gives `let`s, and a high one gives `fn`s for their repeated operands.
    """
    rng = random.Random(0)
    corpus = [gramgp.Program(sample_expression(problem, rng, 3, 1.0), problem) for _ in range(distinct_count)]
    learnt = gramgp.learn(problem, corpus * (12 // distinct_count), max_pieces=3)
    assert diagnose_source(Source(print_problem(learnt)), Path())[0] == learnt
    for rule, learnt_rule in zip(problem.rules, learnt.rules, strict=True):
        kept = [(item.body, item.weight > 0) for item in learnt_rule.productions if not item.is_derived]
        assert kept == [(item.body, item.weight > 0) for item in rule.productions]
    if problem.is_text:
        grammar = CompiledGrammar(learnt, Limits(6, 60), TerminalDomains())
        population = generate_population(grammar, 5)
        texts = create_printer(grammar).print_programs(population)
        assert texts == list(map(str, decode_programs(population, grammar)))
    parser = DerivationParser(problem, uses_zero_weights=False)
    functions = {item.name: item for item in learnt.functions if item not in problem.functions}
    for _ in range(5):
        expression = sample_expression(learnt, rng, 2)
        if problem.is_text:
            assert parser.parse(ast.Template((str(gramgp.Program(expression, learnt)),)))
        else:
            assert parser.parse(inline_calls(expression, functions))


@settings(max_examples=25)
@given(problems(), st.sampled_from([12, 2]))
def test_expression_language_is_unchanged(problem, distinct_count):
    assert_same_language(problem, distinct_count)


@settings(max_examples=25)
@given(text_problems(), st.sampled_from([12, 2]))
def test_text_language_is_unchanged(problem, distinct_count):
    assert_same_language(problem, distinct_count)


def test_repeated_operands_become_a_function_of_any_expression():
    rng = random.Random(0)
    forms = ["({0} or {1}) and not ({1} and {0})", "not ({0} and {1}) and ({0} or {1})"]
    programs = [
        f"{rng.choice(forms).format(*rng.sample('abcd', 2))} or {rng.choice('abcd')}" for _ in range(20)
    ]
    learnt = gramgp.learn(gramgp.parse(GATES + "start a"), programs)
    assert list(print_definitions(learnt)) == ["fn f1(a: bool, b: bool) -> bool = (a or b) and not (a and b)"]
    assert list_pieces(learnt)[0] == "f1(B, B)" and not learnt.starts
    assert gramgp.learn(learnt, programs).functions == learnt.functions


def test_corpus_without_idioms_gives_only_weights():
    problem, rng = gramgp.parse(GATES), random.Random(1)

    def sample(depth):
        if not depth or rng.random() < 0.5:
            return rng.choices("abc", [6, 1, 1])[0]
        return f"({sample(depth - 1)} {rng.choice(['and', 'or'])} {sample(depth - 1)})"

    learnt = gramgp.learn(problem, [sample(6) for _ in range(150)])
    a, b, _, d = (production.weight for production in learnt.rules[1].productions)
    assert not list_pieces(learnt) and a > b > d > 0


def test_piece_has_no_column_of_an_unread_table():
    programs = [f"{k + 0.25} * x * z{k} / (x + {k + 0.5})" for k in range(12)]
    learnt = gramgp.learn(gramgp.parse("target y: real\n" + ARITHMETIC), programs)
    assert list(print_definitions(learnt)) == ["fn f1(a: real, b: real) -> real = a / (a + b)"]
    assert "f1(E, const())" in list_pieces(learnt)[0] and not learnt.inputs


def test_columns_of_another_problem_count_as_inputs():
    rules = "E -> E * E | E + E | exp(E) | const() | X\nX -> {}\n"
    programs = []
    for index in range(8):
        source = gramgp.parse(
            f"input u{index}: real\ninput c: bool\n" + rules.format(f"u{index} | if(c, 1.0, 0.0)")
        )
        text = f"exp({index}.5 * u{index}) * u{index} + if(c, 1.0, 0.0)"
        programs.append(gramgp.parse_program(text, source))
    learnt = gramgp.learn(gramgp.parse("input p, q: real\n" + rules.format("p | q")), programs)
    assert "fn f1(a: real, b: real) -> real = a * exp(b * a)" in print_definitions(learnt)
    assert [variable.name for variable in learnt.inputs] == ["p", "q"]
    assert [production.weight for production in learnt.rules[1].productions] == [1, 1]


def test_complete_piece_becomes_a_let():
    problem = gramgp.parse("input t1, v, w: real\nE -> E * E | E + E | sin(E) | t1 | v | w")
    learnt = gramgp.learn(problem, [form.format("t1 * v") for form in ["{}", "w + {}", "sin({})"] * 3])
    assert next(print_definitions(learnt)) == "let t2 = t1 * v"


@pytest.mark.parametrize(
    ("recursive", "expected"), [("{Word} {S}", "b a d {S}"), ("{S} {Word}", "{S} b a d")]
)
def test_idiom_of_a_list_is_found_at_any_position(recursive, expected):
    problem = gramgp.parse(f'S -> Word | "{recursive}"\nWord -> {" | ".join(map(repr, "abcdefgh"))}')
    learnt = gramgp.learn(problem, ["b a d", "c b a d", "b a d e", "f b a d g", "h e b a d", "b a d a h"])
    assert list_pieces(learnt) == ['"b a d"', f'"{expected}"']


def test_text_function_keeps_indentation():
    problem = gramgp.parse("""
Code -> Line | "{Line}\\n{Code}"
Line -> "{Name} += {integer(1, 9)}" | "if {Name}:\\n    {Code}"
Name -> "x" | "y" | "z"
""")
    programs = [
        f"if {name}:\n    {name} += {step}\n    {name} += {step}" for name in "xyz" for step in (1, 2, 3)
    ]
    [function] = gramgp.learn(problem, programs).functions
    assert print_expression(function.body) == r'"if {a}:\n    {a} += {b}\n    {a} += {b}"'


@pytest.mark.parametrize(
    ("declaration", "text", "has_function"),
    [
        ("", "both(both({0}, left), {0})", True),
        ('fn sense() -> bool = python "absent.sense"', "both(both({0}, left), {0})", False),
        ("", "if(flag, both({0}, left), {0})", False),
    ],
)
def test_python_arguments_are_shared_only_if_that_changes_nothing(declaration, text, has_function):
    problem = gramgp.parse(f"""
type Action
input flag: bool
{declaration}
fn both(a: Action, b: Action) -> Action = python "absent.both"
let left: Action = python "absent.left"
let right: Action = python "absent.right"
A -> both(A, A) | if(flag, A, A) | left | right
""")
    arguments = ["left", "right", "both(right, right)", "both(left, right)", "both(right, left)"]
    learnt = gramgp.learn(problem, [text.format(argument) for argument in arguments * 2], max_pieces=1)
    assert (learnt.functions != problem.functions) == has_function


def test_units_params_and_requirements_are_kept():
    problem = gramgp.parse("""
input s: real [mol/m^3] in 0..5
target v: real [mol/m^3/s]
param km [mol/m^3] in 0..9
require increasing in s
E -> E * E | E / E | E + E | s | km | const() [?]
""")
    learnt = gramgp.learn(problem, [f"{index}.5 * s / (s + km)" for index in range(6)])
    assert list_pieces(learnt) and "km" in "".join(list_pieces(learnt))
    assert evolve(learnt, rules=problem.rules, functions=(), lets=()) == problem


@pytest.mark.parametrize(
    "texts",
    [
        ("2.0 * x * z / (x + 3.5)", "x / (3.5 + x) * (z * 2.0)", "4 * z / (x + 3.5) * x / 2"),
        ("z - 1.5 * exp(-0.5 * x)", "-1.5 * exp(-(0.5 * x)) + z", "z + exp(x / -2) * -1.5"),
    ],
)
def test_spellings_of_one_formula_have_one_canonical_form(texts):
    problem = gramgp.parse("input x, z: real\n" + ARITHMETIC)
    programs = [gramgp.parse_program(text, problem) for text in texts]
    [form] = {next(iterate_spellings(program.expression)) for program in programs}
    assert gramgp.Program(form, problem)(1.3, 0.7) == pytest.approx(programs[0](1.3, 0.7))


def test_derivation_may_be_deeper_than_the_recursion_limit():
    problem = gramgp.parse('S -> "a" | "{S}b"')
    learnt = gramgp.learn(problem, ["a" + "b" * 2 * sys.getrecursionlimit()], max_pieces=0)
    leaf, recursive = learnt.rules[0].productions
    assert recursive.weight > leaf.weight
