"""Tests of the productions that refinement and encapsulation learn during a search."""

import numpy as np
import oracles
import pytest
from attrs import evolve
from engine_helpers import (
    compile_grammar,
    decode_programs,
    extract_trees,
    generate_population,
    parse_population,
)
from grammar_strategies import problems
from hypothesis import given, settings
from hypothesis import strategies as st

import gramgp
from gramgp.compiler.ir.compiled_grammar import MAX_LEARNT_PRODUCTIONS, CompiledGrammar
from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.ast.expressions import NonterminalRef, get_slots, map_leaves
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.runtime.learning.online_bias import GrammarLearner
from gramgp.training.bound_problem import bind_data

LOGIC = "input a, b, c: bool\nS -> B\nB -> B and B | not B | if(B, B, B) | T\nT -> a | b | c"


def get_gained_weights(learner):
    """Return the new weight of each production that gained weight, by its text."""
    return {f"{gain.rule} -> {gain.body}": gain.after for gain in learner.list_weight_gains()}


def learn_from_programs(learner, *programs, losses=0):
    population = parse_population(learner.grammar, *programs)
    population.losses[:] = losses
    learner.learn_from(population)


def build_single_tree(*nodes):
    """Return a population of one tree with loss 0, from each node's level and production."""
    codes = np.array([(level << 24) + production for level, production in nodes], np.int32)
    population = build_population([Tree(codes, np.zeros(len(codes)), 1)])
    population.losses[:] = 0
    return population


@pytest.mark.parametrize(
    ("text", "program", "learnt"),
    [
        (LOGIC, "a and b", "B -> a and B"),
        (LOGIC, "if(a, b, c and a)", "B -> c and B"),
        (LOGIC, "if(a, not b, not c)", "B -> not b"),
        (LOGIC, "a", None),
        ("input x: real\nE -> x * T\nT -> x + 1", "x * (x + 1)", "E -> x * (x + 1)"),
        ("input x: real\nE -> const(0, 1) + T\nT -> x", "0.5 + x", "E -> const(0, 1) + x"),
        ("input x: real\nE -> E + E | const(0, 1)", "0.5 + 0.25", "E -> const(0, 1) + E"),
        ("input x: real\nE -> E + E | integer(1, 9) * column(real)", "4 * x + 2 * x", "E -> 4 * x + E"),
        ("input x: real\nlet t = x * x\nE -> E + E | t", "t + t", None),
    ],
)
def test_refinement_inlines_the_leftmost_deepest_terminal(text, program, learnt):
    learner = GrammarLearner(compile_grammar(text), True)
    learn_from_programs(learner, program)
    assert get_gained_weights(learner) == ({learnt: 1} if learnt else {})


def test_best_program_is_ranked_by_loss_then_depth_then_index():
    learner = GrammarLearner(compile_grammar(LOGIC), True)
    learn_from_programs(learner, "not a", "not not a", "b and a", "c and a", losses=[2, 1, 1, 1])
    assert get_gained_weights(learner) == {"B -> b and B": 1}


@pytest.mark.parametrize(("is_weighted", "weight"), [(True, 3), (False, 1)])
def test_repeated_refinement_raises_the_weight_only_if_weighted(is_weighted, weight):
    learner = GrammarLearner(compile_grammar(LOGIC), is_weighted)
    for _ in range(3):
        learn_from_programs(learner, "a and b")
    assert get_gained_weights(learner) == {"B -> a and B": weight}


def test_refinement_that_equals_an_original_production_raises_its_weight():
    learner = GrammarLearner(compile_grammar("input x: real\nE -> E + E | <2> x + E | x"), True)
    learner.learn_from(build_single_tree((0, 0), (1, 2), (1, 2)))
    assert get_gained_weights(learner) == {"E -> x + E": 3}


def test_production_without_slots_is_encapsulated_as_a_let():
    learner = GrammarLearner(compile_grammar(LOGIC), True)
    learn_from_programs(learner, "a and b")  # production 8
    learner.learn_from(build_single_tree((0, 0), (1, 8), (2, 4), (3, 6)))  # production 9
    learner.learn_from(build_single_tree((0, 0), (1, 2), (2, 9)))  # an encapsulated terminal is not inlined
    expected = gramgp.parse(LOGIC + "\nlet t1 = a and b\nB -> a and B | t1")
    assert learner.build_learnt_problem() == expected


def test_refinement_matches_the_reference_implementation():
    grammar = compile_grammar(LOGIC + " | U\nU -> T or B | c == a")
    learner, rng, expected = GrammarLearner(grammar, True), np.random.default_rng(0), {}
    for key in range(150):
        population = generate_population(grammar, 6, (2, 6), key)
        population.losses[:] = rng.integers(3, size=6)
        found = oracles.find_refinement(extract_trees(population), population.losses, grammar)
        if found and found[2] < grammar.first_learnt:
            parent, slot, terminal = found
            slots = [*get_slots(grammar.bodies[parent])]
            slots[slot] = grammar.bodies[terminal]
            body = map_leaves(
                grammar.bodies[parent],
                lambda leaf, queue=slots: queue.pop(0) if isinstance(leaf, NonterminalRef) else leaf,
            )
            rule = grammar.problem.rules[grammar.productions["symbol"][parent]]
            name = f"{rule.name} -> {print_expression(body)}"
            expected[name] = expected.get(name, 0) + 1
        learner.learn_from(population)
    assert get_gained_weights(learner) == expected and len(expected) > 15


def learn_from_random_populations(grammar, population_count, seed):
    learner, rng = GrammarLearner(grammar, True), np.random.default_rng(seed)
    for key in range(population_count):
        population = generate_population(grammar, 3, (1, 4), 1000 * seed + key)
        population.losses[:] = rng.random(3)
        learner.learn_from(population)
    return learner


@settings(max_examples=50)
@given(problems(), st.integers(0, 99))
def test_learning_preserves_the_language_and_the_learnt_problem_round_trips(problem, seed):
    grammar = CompiledGrammar(problem, Limits(6, 200), TerminalDomains())
    columns, before = dict(grammar.lowering.columns), generate_population(grammar, 8)
    programs = decode_programs(before, grammar)
    learnt = learn_from_random_populations(grammar, 25, seed).build_learnt_problem()
    assert gramgp.parse(print_problem(learnt)) == learnt
    assert decode_programs(before, grammar) == programs and grammar.lowering.columns == columns
    original_parser, learnt_parser = DerivationParser(problem), DerivationParser(learnt)
    assert all(learnt_parser.parse(program.expression) for program in programs)
    for compiled in (grammar, CompiledGrammar(learnt, grammar.limits, TerminalDomains())):
        generated = decode_programs(generate_population(compiled, 8, key=2), compiled)
        assert all(original_parser.parse(program.expression) for program in generated)


@pytest.mark.parametrize(
    "rules",
    [
        "E -> E + E | n | x",
        "fn last(a: real, b: real) -> real = b\nE -> last(E, x + x) + x | last(E, E) | x + x | (x + x) + x",
    ],
)
def test_learnt_productions_run_on_the_initial_evaluator(rules):
    problem = gramgp.parse(
        "input n: int in 1..9\ninput x: real in 0..1\ntarget y: real = 3 * n + x\n" + rules
    )
    overrides = {"bias": "weighted", "replacement": 0.5, "population": 10, "cases": 20, "max_size": 30}
    run = bind_data(problem).create_run(1, overrides)
    learn_from_random_populations(run.context.grammar, 60, 1)
    population = generate_population(run.context.grammar, 60)
    run.context.evaluator.measure_losses(population)
    expected = [
        run.context.create_model(tree).compute_loss(run.spec.train) for tree in population.extract_trees()
    ]
    assert population.losses == pytest.approx(expected)


def test_learnt_production_count_is_capped():
    learner = GrammarLearner(compile_grammar("input x: real\nE -> E + E | integer(0, 1000000)"), True)
    for number in [*range(MAX_LEARNT_PRODUCTIONS + 20), 7]:
        learn_from_programs(learner, f"{number} + 1")
    assert get_gained_weights(learner)["E -> 7 + E"] == 2
    assert len(learner.build_learnt_problem().rules[0].productions) == 2 + MAX_LEARNT_PRODUCTIONS


def test_learnt_grammar_solves_the_problem_in_a_new_run():
    first = gramgp.evolve("mux6", seed=1, preset="whigham", generations=20, stop_at="none")
    assert first.weight_changes
    assert evolve(first.grammar, rules=first.problem.rules, lets=(), settings={}) == first.problem
    second = gramgp.evolve(gramgp.parse(print_problem(first.grammar)), seed=2, generations=300)
    assert second.solved and DerivationParser(first.problem).parse(second.best.expression)
