"""Tests the interval analysis of whole programs, and its use in rejecting programs with poles."""

import numpy as np
import pytest
from backend_helpers import compile_bounds
from engine_helpers import (
    compile_grammar,
    decode_programs,
    generate_population,
    make_real_dataset,
    parse_population,
)

import gramgp
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.fitness.evaluator import EvaluationOptions
from gramgp.runtime.fitness.native import create_native_evaluator

UNDEFINED_PROGRAMS = [
    "1 / x",
    "log(x + 1)",
    "sqrt(x)",
    "tan(x)",
    "x ** 0.5",
    "x ** -2",
    "3 % x",
    "exp(1000 * x)",
]
PROBLEM_WITH_POLES = "input x: real\ntarget y: real\nE -> E + E | E * E | E / E | log(E) | x | const(-3, 3)"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, None) for text in UNDEFINED_PROGRAMS),
        ("1 / (x * x + 1)", (0.2, 1)),
        ("aq(1, x)", (5**-0.5, 1)),
        ("sqrt(x + 1)", (0, 3**0.5)),
        ("x ** 2", (0, 4)),
        ("sin(x)", (np.sin(-1), 1)),
        ("if(x < 5, x, 1 / x)", (-1, 2)),
        ("if(1 / x < 5, 3, 4)", (3, 4)),
    ],
)
def test_bounds_over_an_input_range_that_contains_zero(text, expected):
    assert compile_bounds(text)(x=(-1.0, 2.0)) == pytest.approx(expected)


@pytest.mark.parametrize("tuning", [0, 5])
def test_programs_with_a_finite_loss_are_finite_between_the_rows(tuning):
    grammar, x = compile_grammar(PROBLEM_WITH_POLES, size=20), np.array([-1.0, -0.7, 0.4, 0.9, 1.6, 2.0])
    dataset = make_real_dataset(1 / (x - 0.1), x=x)
    evaluator = create_native_evaluator(grammar, dataset, Settings(tuning=tuning), domain=dataset)
    population = generate_population(grammar, 100, (1, 4))
    exact_fit_with_pole = parse_population(grammar, "1.0 / (x + -0.1)")
    evaluator.evaluate(population, EvaluationOptions())
    evaluator.evaluate(exact_fit_with_pole, EvaluationOptions())
    assert exact_fit_with_pole.losses[0] == np.inf and 20 < np.isfinite(population.losses).sum() < 100
    for program, loss in zip(decode_programs(population, grammar), population.losses, strict=True):
        assert loss == np.inf or np.isfinite(program(np.linspace(-1.3, 2.3, 361))).all()


def test_poles_in_a_declared_range_are_rejected_unless_allowed_or_unavoidable():
    def run_search(declared_range, poles, rules="E -> 1 / x | x"):
        problem = gramgp.parse(f"input x: real {declared_range}\ntarget y: real\n{rules}")
        data = {"x": [1.0, 2.0, 4.0], "y": [1, 0.5, 0.25]}
        return gramgp.evolve(problem, data, seed=1, generations=1, poles=poles)

    assert str(run_search("", "avoid").best) == str(run_search("in 0..4", "allow").best) == "1 / x"
    assert str(run_search("in 0..4", "avoid").best) == "x"
    assert "poles were allowed" in " ".join(run_search("in 0..4", "avoid", "E -> 1 / x").notes)
