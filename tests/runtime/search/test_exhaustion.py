"""Tests that a search of a small language ends once it has evaluated every program."""

import numpy as np
import pytest
from searches import summarize_result

import gramgp

# It has 48 texts. The repeated alternative adds none, and the 6 with a digit are rare.
WORDS = gramgp.parse(
    'S -> "{C}{C}" | "{C}{C}" | "{C}" | <0.2> "z{integer(1, 6)}"\nC -> "a" | "b" | "c" | "d" | "e" | "f"'
)
X = np.linspace(0.5, 10, 60)
SATURATION = {"x": X, "y": 3 * X / (2 + X) + np.random.default_rng(0).normal(0, 0.05, len(X))}


@pytest.mark.parametrize("survival", ["distinct", "generational"])
def test_a_search_stops_after_evaluating_every_program(survival):
    texts = set()

    def record_text(program):
        texts.add(str(program))
        return -len(str(program))

    result = gramgp.evolve(WORDS, fitness=record_text, seed=1, survival=survival, jobs=1)
    assert (result.stop_reason, len(texts)) == ("exhausted", 48) and result.evaluations < 20_000


def test_a_set_number_of_generations_is_completed():
    result = gramgp.evolve(gramgp.parse('S -> "a" | "bb"'), fitness=lambda _: 1, seed=1, generations=30)
    assert (result.stop_reason, result.generations) == ("generations", 30)


def test_one_structure_stops_with_fitted_constants_and_resumes_identically(tmp_path):
    problem = gramgp.parse("input x: real\ntarget y: real\nF -> const() * x / (const() + x)")
    settings = {"data": SATURATION, "seed": 1, "population": 10, "bias": "hindsight"}
    result = gramgp.evolve(problem, **settings)
    assert result.stop_reason == "exhausted" and 20 <= result.generations < 60
    assert result.best.train_loss <= np.mean((SATURATION["y"] - 3 * X / (2 + X)) ** 2)
    gramgp.evolve(problem, **settings, max_evaluations=10 * (result.generations - 3), out=tmp_path)
    resumed = gramgp.resume(tmp_path, data=SATURATION, max_evaluations=10_000)
    assert summarize_result(resumed) == summarize_result(result)


@pytest.mark.parametrize(
    ("formula", "target"),
    [
        ("const() * x + sin(const() * x)", 3 * X + np.sin(17.3 * X + 1)),
        ("const() * x / (const() + x)", np.sin(17.3 * X)),
    ],
    ids=["periodic", "poor_fit"],
)
def test_constants_that_may_be_at_a_local_minimum_use_the_full_budget(formula, target):
    problem = gramgp.parse(f"input x: real\ntarget y: real\nF -> {formula}")
    settings = {"seed": 1, "population": 10, "bias": "hindsight", "max_evaluations": 1500}
    assert gramgp.evolve(problem, data={"x": X, "y": target}, **settings).stop_reason == "max_evaluations"
