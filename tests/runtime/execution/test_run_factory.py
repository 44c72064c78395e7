"""The factory compiles a grammar and builds a search that suit the run's settings."""

import gc
import threading
import weakref

import numpy as np
import pytest

import gramgp
from gramgp.runtime.execution.islands import IslandCoordinator
from gramgp.runtime.search.generation_loop import GenerationLoop
from gramgp.training.bound_problem import bind_data

INTEGER_SUMS = gramgp.parse("input n: int in 1..9\ntarget y: real = 3 * n\nE -> E + E | n | 0.5")
POLYNOMIALS = gramgp.parse("input x: real\ntarget y: real\nE -> E + E | E * E | x")
X = np.linspace(1, 2, 5000)
OUTLIERS = {"x": X, "y": X * X + X + 100 * (np.arange(len(X)) < 5)}  # the search adds them to its sample
SAMPLED_SETTINGS = {"sample": 200, "generations": 5, "population": 100, "jobs": 2}


@pytest.mark.parametrize("bias", ["refine", "weighted"])
def test_a_run_that_learns_compiles_the_operators_that_learnt_productions_need(bias):
    bound = bind_data(INTEGER_SUMS)
    with bound.create_run(1, {"bias": bias}) as learning, bound.create_run(1, {"bias": "off"}) as plain:
        assert learning.context.grammar.operators > plain.context.grammar.operators


@pytest.mark.parametrize(("islands", "expected"), [(1, GenerationLoop), (3, IslandCoordinator)])
def test_only_several_islands_get_a_coordinator(islands, expected):
    with bind_data(INTEGER_SUMS).create_run(1, {"islands": islands}) as run:
        assert isinstance(run.search, expected)


def test_closing_a_run_ends_the_threads_of_the_evaluators_that_it_created_later():
    initial_threads = set(threading.enumerate())
    with bind_data(POLYNOMIALS, OUTLIERS).create_run(1, SAMPLED_SETTINGS) as run:
        list(run.iterate_generations())
        run.finalize()
        assert set(threading.enumerate()) - initial_threads
    assert not set(threading.enumerate()) - initial_threads


def test_a_run_does_not_keep_a_replaced_evaluator_in_memory():
    with bind_data(POLYNOMIALS, OUTLIERS).create_run(1, SAMPLED_SETTINGS) as run:
        first_evaluator = weakref.ref(run.context.evaluator)
        list(run.iterate_generations())
        gc.collect()
        assert first_evaluator() is None
