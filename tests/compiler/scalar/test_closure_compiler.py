"""Tests the closures and the batch-printed texts of trees, including trees with learnt productions."""

import numpy as np
import pytest
from engine_helpers import compile_grammar, decode_programs, generate_population
from hypothesis import given, settings
from hypothesis import strategies as st

import gramgp
from gramgp.compiler.ir.population_printer import create_printer
from gramgp.compiler.scalar.module_loader import get_module_loader
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.runtime.fitness.custom.program_view import ProgramViewFactory
from gramgp.runtime.learning.online_bias import GrammarLearner

EXPRESSION_GRAMMAR = """
input x: real
input n: int
input flag: bool
input kind: category
fn twice(a: real) -> real = a + a
let half = x / 2
E -> E + E | E - E | E * E | E / E | E ** E | -E | twice(E) | pdiv(E, E) | if(B, E, E) | N | half
    | column(real) | const(-2, 2) | -const(-1, 1) | const(-1, 1) ** -2 | -1.5 | (E - x) * -E
N -> N // N | N % N | N * N | floor(E) | n | integer(-3, 3)
B -> E < E | B and B | B or B | not B | B == B | flag | kind == "a b" | missing(E)
"""
TEXT_GRAMMAR = r"""
input width, height: real
let done = "pass"
Code -> Line | "{Line}\n{Code}" | done
Line -> "x = {Value}" | "if {Value}:\n    {Code}" | "for _ in {{1}}:\n\t{Code}\nelse:\n  {Code}"
    | "f({Code})" | ""
Value -> "{integer(-3, 3)}" | "{const(-1, 1)}" | "{column(real)}" | "é{Number}"
Number -> 10 | 0.5 | width
"""


def learn_productions(grammar, key):
    """Add learnt productions to `grammar` from twelve random populations, and return the learner."""
    learner = GrammarLearner(grammar, is_weighted=True)
    for step in range(12):
        population = generate_population(grammar, 5, (1, 5), key + step)
        population.losses[:] = np.arange(5)[::-1]
        learner.learn_from(population)
    return learner


@settings(max_examples=15)
@given(st.sampled_from([EXPRESSION_GRAMMAR, TEXT_GRAMMAR]), st.integers(0, 2**32))
def test_batch_printing_matches_the_expression_printer_after_learning(text, key):
    grammar = compile_grammar(text, depth=6, size=60)
    printer = create_printer(grammar)
    learn_productions(grammar, key)
    population = generate_population(grammar, 40, (0, 6), key)
    assert len(grammar.bodies) > grammar.first_learnt
    assert printer.print_programs(population) == list(map(str, decode_programs(population, grammar)))


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_a_program_view_evaluates_like_its_decoded_program(key):
    grammar = compile_grammar(EXPRESSION_GRAMMAR, depth=6, size=60)
    learn_productions(grammar, key)
    population = generate_population(grammar, 30, (0, 6), key)
    factory = ProgramViewFactory(grammar, get_module_loader(None))
    for index, program in enumerate(decode_programs(population, grammar)):
        view = factory.create_view(population, index, str(program), program.size)
        assert view == program and view.expression == program.expression
        for row in [(0.5, 3, True, "a b"), (-2.0, 0, False, "c")]:
            expected = pytest.approx(program(*row), rel=1e-9, nan_ok=True)
            assert view(*row) == expected
            assert view(*([value] * 2 for value in row))[1] == expected


@settings(max_examples=5)
@given(st.integers(0, 2**32))
def test_a_learnt_text_grammar_has_the_same_language_after_printing_and_parsing(key):
    grammar = compile_grammar(TEXT_GRAMMAR, depth=6, size=60)
    learnt = gramgp.parse(print_problem(learn_productions(grammar, key).build_learnt_problem()))
    for source, target in ((learnt, grammar.problem), (grammar.problem, learnt)):
        source_grammar = compile_grammar(print_problem(source), depth=3, size=20)
        for program in decode_programs(generate_population(source_grammar, 4, (0, 3), key), source_grammar):
            assert find_derivation(program.expression, target) is not None


def test_a_parsed_text_program_prints_and_evaluates_to_its_text():
    text = "if height:\n    x = -3\n    pass"
    program = gramgp.parse_program(text, gramgp.parse(TEXT_GRAMMAR))
    assert (str(program), program(), program.size, program.inputs) == (text, text, 8, ())


def test_a_computed_template_argument_is_printed_as_its_value():
    grammar = compile_grammar('S -> "n={N * 10}, {N < 2}"\nN -> 1')
    [program] = decode_programs(generate_population(grammar, 1), grammar)
    assert create_printer(grammar) is None and str(program) == "n=10, True"
