"""Tasks that continue on the workers while their caller runs."""

import threading
from contextlib import closing

from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler


def test_a_started_task_runs_beside_its_caller_and_schedulers_share_workers():
    calls, has_started, may_end = [], threading.Event(), threading.Event()

    def record_call(start, end):
        calls.append((threading.current_thread(), start, end))

    def block_worker(start, end):
        has_started.set()
        assert may_end.wait(30)
        record_call(start, end)

    with closing(ChunkScheduler(2)) as first, closing(ChunkScheduler(2)) as second:
        finish_tasks = first.start_tasks(5, [record_call, block_worker])
        assert has_started.wait(30) and not calls
        # The only worker is busy, so the caller processes all of another scheduler's programs.
        assert second.run_chunks(1, [record_call, record_call], lambda: True) == 1
        may_end.set()
        finish_tasks()
    caller = threading.current_thread()
    assert sorted((thread is caller, end) for thread, _, end in calls) == [(False, 5), (True, 1), (True, 5)]
