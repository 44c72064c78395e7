"""The generation loop: elitism, budgets, reproducibility, further strategies, and its depth of calls."""

import traceback
from itertools import pairwise

import pytest
from click.testing import CliRunner
from engine_helpers import parse_population

import gramgp
from gramgp.cli import main
from gramgp.runtime.fitness import native
from gramgp.runtime.search.generation_loop import GenerationLoop
from gramgp.runtime.search.strategies import SearchStrategy, create_strategies
from gramgp.training.bound_problem import bind_data

SELECTIONS = ["tournament", "proportionate", "lexicase", "nsga2"]


def list_population_minima(**settings):
    """Return the lowest loss in the population of each generation of a run on the 6-multiplexer."""
    overrides = {"population": 20, "generations": 40, "stop_at": None, "mutation": 1.0} | settings
    with bind_data(gramgp.load("mux6")).create_run(1, overrides) as run:
        return [run.context.main_deme.population.losses.min() for _ in run.iterate_generations()]


@pytest.mark.parametrize("method", SELECTIONS)
def test_an_elite_keeps_the_best_program(method):
    losses = list_population_minima(selection=method, elites=1)
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0]


def test_the_best_program_can_be_lost_without_an_elite():
    losses = list_population_minima(selection="proportionate", elites=0)
    assert any(previous < current for previous, current in pairwise(losses))


@pytest.mark.parametrize(
    ("budget", "reason", "generations", "evaluations"),
    [
        ({"generations": 0}, "generations", 0, 20),
        ({"generations": 3}, "generations", 3, 80),
        ({"max_evaluations": 99}, "max_evaluations", 3, 80),
        ({"max_evaluations": 100, "generations": 9}, "max_evaluations", 4, 100),
        ({"max_evaluations": 7}, "max_evaluations", 0, 7),
        ({"generations": 9, "callback": lambda row: row.generation == 2}, "callback", 2, 60),
    ],
)
def test_a_run_stops_at_its_first_limit(budget, reason, generations, evaluations):
    result = gramgp.evolve("mux6", seed=1, population=20, stop_at="none", bias="off", **budget)
    assert (result.stop_reason, result.generations, result.evaluations) == (reason, generations, evaluations)


def test_an_immediate_timeout_still_returns_a_program():
    result = gramgp.evolve("mux6", seed=1, max_seconds=1e-9)
    assert (result.stop_reason, result.generations) == ("max_seconds", 0) and result.best.train_loss < 64


def test_a_run_stops_in_the_first_generation_that_reaches_stop_at():
    result = gramgp.evolve("mux6", seed=1, population=200, generations=500, stop_at=8)
    assert result.solved and result.stop_reason == "solved" and result.best.train_loss <= 8
    assert result.history[-1].best_loss <= 8 < result.history[-2].best_loss


@pytest.mark.parametrize("method", SELECTIONS)
def test_the_seed_determines_the_run(method):
    def summarize_run(seed):
        settings = {"population": 40, "generations": 10, "bias": "weighted", "replacement": 0.1, "experts": 3}
        result = gramgp.evolve("mux6", seed=seed, selection=method, **settings)
        return result.front, result.grammar, result.vote.weights, [row.mean_size for row in result.history]

    assert summarize_run(1) == summarize_run(1) != summarize_run(2)


@pytest.mark.parametrize("method", SELECTIONS)
@pytest.mark.parametrize("settings", [{"population": 1}, {"population": 3, "elites": 9}, {"replacement": 1}])
def test_extreme_settings_keep_the_population_size(method, settings):
    result = gramgp.evolve(
        "mux6", seed=1, selection=method, generations=3, stop_at="none", bias="off", **settings
    )
    assert result.evaluations == 4 * result.settings.population


def test_a_further_strategy_shares_the_archive_and_the_budget():
    class SolutionStrategy(SearchStrategy):
        def step(self):
            if self.context.budget.generation == 2:
                self.context.evaluate(parse_population(self.context.grammar, "a and (b and (c and d))"))
            return True

    problem = gramgp.parse(
        "input a, b, c, d: bool\ntarget y: bool = a and b and c and d\nB -> <0> B and B | a | b | c | d"
    )
    with bind_data(problem).create_run(1, {"population": 10, "max_depth": 5, "max_size": 9}) as run:
        context = run.context
        loop = GenerationLoop(context, [*create_strategies(context), SolutionStrategy(context)], None)
        rows = [(row.evaluations, row.best_loss) for row in loop.iterate_generations()]
    assert rows == [(10, 7), (20, 7), (31, 0)] and context.budget.stop_reason == "solved"


@pytest.mark.parametrize("interface", ["python", "command line"])
def test_a_run_reaches_the_evaluation_kernel_within_8_frames(interface, monkeypatch, tmp_path):
    kernel, stacks = native.count_boolean_errors, []

    def record_stack(*arguments):
        stacks.append([frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(None)])
        kernel(*arguments)

    monkeypatch.setattr(native, "count_boolean_errors", record_stack)
    monkeypatch.chdir(tmp_path)
    if interface == "python":
        gramgp.evolve("mux6", seed=1, generations=0, jobs=1)
    else:
        CliRunner().invoke(main, "run mux6 --seed 1 --set generations=0 --jobs 1", catch_exceptions=False)
    modules = stacks[0]  # the innermost first
    entry_module = "gramgp.training.entry_points" if interface == "python" else "gramgp.cli.commands.search"
    outermost = max(index for index, module in enumerate(modules) if module == entry_module)
    assert 5 <= sum(module.startswith("gramgp") for module in modules[: outermost + 1]) <= 8
