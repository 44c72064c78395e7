"""Runs on threads and in worker processes."""

import time
from concurrent.futures import wait
from contextlib import closing
from functools import partial

import pytest
from searches import FORMULAS, TABLE, summarize_result

import gramgp
from gramgp.persistence.output_directory import OutputDirectory
from gramgp.training import run_pool
from gramgp.training.bound_problem import bind_data
from gramgp.training.run_options import RunOptions
from gramgp.training.run_pool import RunPool
from gramgp.training.run_process import RunProcess
from gramgp.training.runner import execute_run

SETTINGS = {"generations": 3, "population": 50, "bias": "hindsight", "stop_at": None}


@pytest.mark.parametrize(("has_equal_shares", "expected"), [(False, [1, 1, 1, 1, 2, 2]), (True, [1] * 6)])
def test_the_last_runs_divide_the_jobs(has_equal_shares, expected):
    pool = RunPool(lambda *arguments: arguments[-1].jobs, 6, 4, False, has_equal_shares)
    assert [pool.execute_run(index, None, 1, {}, RunOptions()) for index in range(6)] == expected


def test_the_error_of_the_earliest_task_is_raised():
    pool = RunPool(execute_run, 2, 2, uses_processes=False)

    def fail_task(index):
        if index == 0:
            pool.halt.wait()
        raise ValueError(f"task {index}")

    with pytest.raises(ValueError, match="task 0"):
        pool.run_tasks(partial(fail_task, index) for index in range(2))


@pytest.mark.parametrize(("affordable_count", "expected"), [(0, 1), (3, 3), (100, 4)])
def test_free_memory_limits_the_tasks_that_copy_the_table(affordable_count, expected, monkeypatch):
    monkeypatch.setattr(run_pool, "count_affordable_copies", lambda _: affordable_count)
    assert RunPool(execute_run, 6, 4, False, copies_table=True).thread_count == expected


def test_an_interrupt_after_the_last_fold_prevents_the_final_search(monkeypatch):
    def interrupt_after_tasks(futures, timeout):
        wait(futures)
        raise KeyboardInterrupt

    monkeypatch.setattr(run_pool, "wait", interrupt_after_tasks)
    with pytest.raises(KeyboardInterrupt):
        gramgp.evolve(FORMULAS, TABLE, seed=1, cv=2, jobs=2, **SETTINGS)


def test_a_pool_passes_runs_to_its_process_and_closes_it(monkeypatch):
    events = []

    class FakeProcess:
        def __init__(self, execute):
            self.is_ready, self.close = lambda: True, partial(events.append, "closed")

        def execute_run(self, *arguments):
            events.append("executed")
            pool.halt.set()

    monkeypatch.setattr(run_pool, "RunProcess", FakeProcess)
    pool, bound = RunPool(lambda *_: time.sleep(0.01), 10_000, 2, True), bind_data(gramgp.load("mux6"))
    pool.run_tasks(partial(pool.execute_run, index, bound, 1, {}, RunOptions()) for index in range(10_000))
    assert events[0] == "executed" and events[-1] == "closed"


def test_a_process_saves_the_same_run_and_reports_errors_interrupts_and_crashes(tmp_path):
    bound, saved = bind_data(gramgp.load("mux6")), []
    with closing(RunProcess(execute_run)) as process:
        deadline = time.monotonic() + 60
        while not process.is_ready():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        options = RunOptions(output=OutputDirectory(lambda: tmp_path / "run"), on_save=saved.append)
        result = process.execute_run(bound, 1, SETTINGS, options)
        assert summarize_result(result) == summarize_result(execute_run(bound, 1, SETTINGS, RunOptions()))
        assert saved == [tmp_path / "run"] and gramgp.load_result(saved[0]).best == result.best
        with pytest.raises(gramgp.GramgpError, match="population"):
            process.execute_run(bound, 1, {"population": -1}, RunOptions())
        rows = []
        options = RunOptions(on_progress=rows.append, is_halted=lambda: bool(rows))
        result = process.execute_run(bound, 1, SETTINGS | {"generations": 10**6}, options)
        assert result.stop_reason == "interrupted"
        process.close()
        with pytest.raises(gramgp.GramgpError, match="seed 7 crashed with"):
            process.execute_run(bound, 7, SETTINGS, RunOptions())
