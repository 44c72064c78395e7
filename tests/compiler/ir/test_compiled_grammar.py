"""Tests the operator set and the minimum sizes that a compiled grammar derives from its problem."""

import numpy as np
import pytest
from engine_helpers import compile_grammar, make_real_dataset

import gramgp
from gramgp.compiler.analysis.autodiff import include_adjoint_operators
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.production_tables import INFINITE_SIZE, Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.fitness.native import create_native_evaluator
from gramgp.training.bound_problem import bind_data


def test_min_sizes_decrease_as_more_levels_are_allowed():
    text = "input x: real\nA -> x * x * const() | B | <0> x\nB -> -C\nC -> x"
    table = compile_grammar(text, depth=3).tables.min_sizes
    none = INFINITE_SIZE
    assert table.tolist() == [[none, 5, 5, 2, 2], [none, none, 2, 2, 2], [none, 1, 1, 1, 1], [1] * 5]


@pytest.mark.parametrize(
    ("will_learn", "bit_parallel", "expected"),
    [(False, False, {"not"}), (True, False, {"not", "copy", "check_int"}), (True, True, {"if", "copy"})],
)
def test_operators_include_those_that_learning_may_need(will_learn, bit_parallel, expected):
    problem = gramgp.parse("input p: bool\nB -> not B | p")
    grammar = CompiledGrammar(problem, Limits(4, 9), TerminalDomains(), bit_parallel, will_learn=will_learn)
    assert grammar.operators == expected


def test_adjoint_operators_are_added_to_those_of_the_program():
    assert include_adjoint_operators(frozenset({"sin"})) == {"sin", "cos", "multiply", "add"}


def test_creating_an_evaluator_does_not_change_the_operators_of_its_grammar():
    grammar = compile_grammar("input x: real\ntarget y: real\nE -> E * E | x | const()")
    x = np.array([1.0, 2.0, 3.0])
    dataset = make_real_dataset(x * x, x=x)
    create_native_evaluator(grammar, dataset, Settings(tuning=2, loss="log_mse"))
    assert grammar.operators == {"multiply"}


def test_a_run_that_learns_productions_needs_no_further_operator():
    # `n + n` is an `int` sum, which needs `check_int`, although the production `E + E` is real.
    problem = gramgp.parse("input n: int in 1..9\ntarget y: real = n / 2\nE -> E + E | n | 0.5")
    overrides = {"bias": "refine", "population": 20, "generations": 2, "tuning": 0}
    with bind_data(problem).create_run(1, overrides) as run:
        grammar = run.context.grammar
        initial_operators = grammar.operators
        grammar.add_production(0, gramgp.parse_program("n + n", problem).expression)
        assert "check_int" in grammar.operators and grammar.operators == initial_operators


def test_an_interrupted_addition_leaves_the_grammar_unchanged(monkeypatch):
    def raise_interrupt():
        raise KeyboardInterrupt

    grammar = compile_grammar("input x: real\nE -> x | E + E")
    bodies, tables = list(grammar.bodies), grammar.tables
    monkeypatch.setattr(grammar, "_rebuild_tables", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        grammar.add_production(0, bodies[1])
    assert grammar.bodies == bodies and grammar.productions["end_slot"][-1] == len(tables.slots)
