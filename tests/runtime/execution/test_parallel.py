"""Threads, islands, concurrent runs, the shared cache of machine code, and the memory check."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from searches import LEARNING_SETTINGS, SEARCHES, run_search, summarize_result

import gramgp
from gramgp.cli import main
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.runtime.execution.run_factory import ExecutionContext, create_run
from gramgp.runtime.fitness import thread_scheduler
from gramgp.runtime.search.state import Migrants
from gramgp.training.bound_problem import bind_data

NATIVE_KINDS = ["bits", "formulas", "untuned", "rules"]


@pytest.mark.parametrize("kind", [*NATIVE_KINDS, "screened"])
def test_the_result_does_not_depend_on_the_thread_count(kind, monkeypatch):
    monkeypatch.setattr(thread_scheduler, "MIN_PARALLEL_SECONDS", 1e-9)
    assert summarize_result(run_search(kind, jobs=3)) == summarize_result(run_search(kind, jobs=1))


@pytest.mark.parametrize("kind", [*NATIVE_KINDS, "noisy"])
def test_the_result_of_islands_does_not_depend_on_the_job_count(kind):
    serial, parallel = (run_search(kind, islands=2, migration=5, jobs=jobs) for jobs in (1, 2))
    assert summarize_result(serial) == summarize_result(parallel) != summarize_result(run_search(kind))
    assert serial.evaluations == 2 * 13 * SEARCHES[kind]["population"] and len(serial.history) == 13


def test_a_migrant_keeps_its_loss_and_does_not_change_the_learnt_grammar():
    overrides = {"generations": 30, "population": 200, **LEARNING_SETTINGS}
    spec, _ = bind_data(gramgp.load("mux11")).create_spec(1, overrides)
    source_run, recipient_run = (create_run(spec, ExecutionContext(island)) for island in (0, 1))
    source, recipient = source_run.context, recipient_run.context
    list(source_run.iterate_generations())
    next(generations := recipient_run.iterate_generations())
    expected_grammar, state = print_problem(recipient.learner.build_learnt_problem()), source.get_state()
    recipient.add_migrants(Migrants(state.archive, state.learner))
    assert len(recipient.grammar.bodies) > recipient.grammar.first_learnt
    assert print_problem(recipient.learner.build_learnt_problem()) == expected_grammar
    assert recipient.archive.best_loss > source.archive.best_loss
    next(generations)
    assert recipient.archive.best_loss == source.archive.best_loss


def test_the_grammars_of_islands_are_merged_and_keep_the_language():
    merged, single = run_search("bits", islands=3, migration=100), run_search("bits")
    merged_gain, single_gain = (
        sum(change.after - change.before for change in result.weight_changes) for result in (merged, single)
    )
    assert 2 * single_gain < merged_gain <= 3 * 12
    assert find_derivation(merged.best.expression, merged.problem)
    assert gramgp.parse(print_problem(merged.grammar))


@pytest.mark.parametrize("budget", [{"max_evaluations": 1000}, {"max_seconds": 0.05}])
def test_islands_share_one_budget(budget):
    result = gramgp.evolve("mux11", seed=1, islands=3, population=50, stop_at=None, **budget)
    assert result.stop_reason in budget and result.evaluations <= budget.get("max_evaluations", 10**7)


def test_islands_stop_when_one_is_solved_or_the_callback_returns_true():
    assert gramgp.evolve("mux6", seed=1, islands=2).solved
    result = run_search("bits", islands=2, migration=3, callback=lambda row: row.generation == 4)
    assert result.stop_reason == "callback" and result.history[-1].generation == 4


def test_concurrent_searches_do_not_interfere():
    kinds = [*NATIVE_KINDS, "custom"] * 2
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(map(summarize_result, pool.map(run_search, kinds)))
    assert concurrent == [summarize_result(run_search(kind)) for kind in kinds]


def test_concurrent_runs_are_reported_in_seed_order_with_the_same_results():
    def list_runs(jobs):
        line = f"run mux6 --runs 12 --seed 5 --set generations=3 --jobs {jobs} --json"
        return [run | {"seconds": 0} for run in json.loads(CliRunner().invoke(main, line).stdout)["runs"]]

    assert list_runs(3) == list_runs(1) and [run["seed"] for run in list_runs(2)] == list(range(5, 17))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"population": 10**6, "islands": 1000}, r"would need about [\d,.]+ GB.*lower `population`"),
        ({"population": 10**7}, "from 1 to 1,000,000"),
        ({"islands": 2, "track_vote": True}, "needs `islands = 1`"),
    ],
)
def test_infeasible_settings_are_rejected_before_the_search(settings, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        gramgp.evolve("mux6", **settings)


KERNEL_SCRIPT = """
import numpy as np
from gramgp.compiler.jit.compile_timer import on_compile
from gramgp.runtime.selection.fitness_based import select_by_tournament
on_compile.set(lambda _: print("compiled"))
select_by_tournament(np.array([2.0, 1.0]), 64, 1, parents := np.zeros(3, np.int64))
print(parents.tolist())
"""


def run_kernel_script(*cache_directories):
    """Run `KERNEL_SCRIPT` concurrently with each cache directory, and return each process's output lines."""
    environments = [os.environ | {"GRAMGP_CACHE_DIR": str(directory)} for directory in cache_directories]
    command = [sys.executable, "-c", KERNEL_SCRIPT]
    processes = [
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for env in environments
    ]
    return [process.communicate()[0].splitlines() for process in processes]


def test_the_kernel_cache_tolerates_concurrent_writers_damage_and_an_unwritable_directory(tmp_path):
    cache, expected = tmp_path / "cache", "[1, 1, 1]"
    assert [lines[-1] for lines in run_kernel_script(cache, cache)] == [expected] * 2
    [entry] = cache.glob("*/*")
    assert run_kernel_script(cache) == [[expected]]
    entry.write_bytes(entry.read_bytes()[:-9])
    assert run_kernel_script(cache, entry / "under a file") == [["compiled", expected]] * 2
