"""Tests of `derived` alternatives: reading them, expanding them, and searching with them."""

from pathlib import Path

import numpy as np
import pytest
from engine_helpers import compile_grammar, decode_programs, generate_population, parse_population

import gramgp
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT
from gramgp.compiler.ir.production_tables import Limits
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.frontend import diagnose_source
from gramgp.dsl.printing.formatter import format_source
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.runtime.learning.encapsulation import encapsulate_subtrees
from gramgp.runtime.screening.operator_tables import build_edit_language
from gramgp.runtime.variation.inlining import ProductionInliner

RULES = """\
input x, z: real in 0.5..5
target y: real = 2 * x / (x + 1.5) + z

fn saturate(a: real, b: real) -> real = a / (a + b)

E -> E + E | E * E | E / E | <3> column(real) | const()
"""
DERIVED = RULES + "\nderived E -> <2> saturate(E, const()) | 1.0 + x * E\n"


def test_statement_is_printed_and_formatted_as_written():
    assert print_problem(gramgp.parse(DERIVED)) == DERIVED == format_source(Source(DERIVED))


def test_keyword_remains_a_valid_name():
    problem = gramgp.parse("derived -> derived + derived | 1\nderived derived -> derived + 1")
    assert [production.is_derived for production in problem.rules[0].productions] == [False, False, True]


@pytest.mark.parametrize(
    "text",
    [
        f"fn f(a: int) -> int = a + a\nE -> E + E | 1\nderived E -> f(E) | {'f(' * 40}E{')' * 40}",
        "input x: real\nE -> E + E | <0> sin(E) | x\nderived E -> x + x | sin(E + x)",
        'S -> "a" | "{S}\\n{S}" | "if:\\n  {S}"\nderived S -> "a\\n{S}" | "if:\\n  a{S}"',
        'S -> "a" | "{S}\\n{S}" | "b{S}" | " {S}"\nderived S -> "b{S}\\na" | "b {S}"',
    ],
)
def test_alternative_outside_the_language_is_ignored(text):
    problem, [warning] = diagnose_source(Source(text), Path())
    assert "this alternative is ignored" in warning.message
    assert sum(production.is_derived for production in problem.rules[0].productions) == 1


def test_inlining_keeps_the_outputs():
    grammar = compile_grammar(DERIVED, depth=30, size=2000)
    population = generate_population(grammar, 40, depths=(1, 3))
    inlined = ProductionInliner(grammar, 1.0, grammar.limits).inline_offspring(population)
    assert not grammar.is_derived[inlined.nodes[: inlined.starts[-1]] % LEVEL_UNIT].any()
    before, after = (decode_programs(programs, grammar) for programs in (population, inlined))
    assert [program(1.5, 2.5) for program in after] == [program(1.5, 2.5) for program in before]
    assert inlined.sizes.tolist() == [program.size for program in after] != population.sizes.tolist()


def test_inlining_obeys_the_limits_and_spares_elites():
    grammar = compile_grammar(DERIVED)
    texts = ["saturate(z, 1.0)", "z", "saturate(x, 2.0)", "saturate(x * x, 2.0)"]
    population, inliner = parse_population(grammar, *texts), ProductionInliner(grammar, 1.0, Limits(8, 5))
    population.losses[:] = 1.0
    parents = inliner.inline_parents(population, lambda: 0, elites=np.array([0]))
    assert list(map(str, decode_programs(parents, grammar))) == [*texts[:2], "x / (x + 2.0)", texts[3]]
    assert np.isnan(parents.losses).tolist() == [False, False, True, False]
    offspring = decode_programs(inliner.inline_offspring(population), grammar)
    assert list(map(str, offspring)) == ["z / (z + 1.0)", "z", "x / (x + 2.0)", "z / (z + 1.0)"]


def test_screening_has_no_patterns_for_derived_productions():
    pieces = " | ".join("x + (" * depth + "E" + ")" * depth for depth in range(1, 70))
    language = build_edit_language(compile_grammar(f"{RULES}derived E -> {pieces}"))
    assert len(language.tables.rules) == len(build_edit_language(compile_grammar(RULES)).tables.rules)


def test_formulas_show_no_derived_function():
    result = gramgp.evolve(gramgp.parse(DERIVED), seed=0, cases=100, max_evaluations=3000)
    assert result.solved and not any("saturate" in str(program) for program in result.front)
    assert result.grammar.rules[0].productions[5].is_derived


def test_refined_call_of_a_derived_function_keeps_the_grammar_valid():
    problem = gramgp.parse(DERIVED.replace("<2>", "<20>"))
    result = gramgp.evolve(
        problem, seed=0, bias="weighted", inlining=0, cases=30, generations=12, population=60
    )
    learnt, diagnostics = diagnose_source(Source(print_problem(result.grammar)), Path())
    assert not diagnostics
    assert sum(production.is_derived for production in learnt.rules[0].productions) > 2


def test_encapsulated_call_of_a_derived_function_keeps_the_grammar_valid():
    problem = gramgp.parse(DERIVED + "start saturate(z, 2.0)")
    subtrees = [
        (0, gramgp.parse_program(text, problem).expression, 1.0) for text in ["saturate(x, 1.5)", "x * z"]
    ]
    learnt, diagnostics = diagnose_source(
        Source(print_problem(encapsulate_subtrees(problem, subtrees)[0])), Path()
    )
    assert not diagnostics
    assert [production.is_derived for production in learnt.rules[0].productions[5:]] == [True] * 3 + [False]
