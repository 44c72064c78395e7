"""Runs the epochs of islands: the worker that each process has, and the executor for local threads."""

import queue
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context

from gramgp.compiler.jit.compile_timer import get_time
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.execution.islands import EpochRequest, EpochResult
from gramgp.runtime.execution.run import Run
from gramgp.runtime.search.generation_loop import GenerationLoop
from gramgp.runtime.search.history import GenerationStatistics


class IslandWorker:
    """Runs epochs from any thread. It caches up to `capacity` runs by state ID, to avoid deserialization."""

    def __init__(self, create_island: Callable[[int, Settings, int], Run], capacity: int) -> None:
        """`create_island` builds a run from a seed, the islands' settings and an island's index."""
        self._create_island, self._capacity = create_island, capacity
        self._runs: dict[str, Run] = {}  # the oldest first
        self._lock, self._is_closed = threading.Lock(), False

    def pop_run(self, state_id: str) -> Run | None:
        """Remove and return the run cached under `state_id`, which the caller must then close or cache."""
        with self._lock:
            return self._runs.pop(state_id, None)

    def cache_run(self, state_id: str, run: Run) -> None:
        """Cache `run` under `state_id`, and close the oldest runs that exceed the capacity."""
        with self._lock:
            self._runs[state_id] = run
            while len(self._runs) > (0 if self._is_closed else self._capacity):
                self._runs.pop(next(iter(self._runs))).close()

    def close(self) -> None:
        """Halt the running epochs, and close every cached run."""
        self._is_closed = True
        with self._lock:
            while self._runs:
                self._runs.popitem()[1].close()

    def run_epoch(self, request: EpochRequest) -> EpochResult:
        """Run the epoch of `request`, on the cached run or on one that is rebuilt from its state.

        An error is returned in the result if the search stopped in order, and is raised otherwise.
        """
        start_time, cached = get_time(), self.pop_run(request.state_id)
        run = cached or self._create_island(request.seed, request.settings, request.island)
        with ExitStack() as cleanup:
            loop, budget = cleanup.enter_context(run).search, run.context.budget
            assert isinstance(loop, GenerationLoop)
            if request.state and not cached:
                loop.set_search_state(request.state)
            budget.set_halt_condition(lambda: self._is_closed or get_time() - start_time > request.timeout)
            if request.migrants:
                run.context.add_migrants(request.migrants)
            rows, error = list[GenerationStatistics](), None
            try:
                if budget.generation < request.last_generation or loop.should_stop():
                    _run_generations(loop, rows, request.last_generation, start_time + request.target_seconds)
            except (Exception, KeyboardInterrupt) as caught:
                if not budget.stop_reason:
                    raise
                error = caught
            state, state_id, reason = loop.get_search_state(), uuid.uuid4().hex, budget.stop_reason
            result = EpochResult(request.island, state, state_id, rows, reason, loop.is_checkpointable, error)
            if not reason:
                cleanup.pop_all()
                self.cache_run(state_id, run)
        return result


def _run_generations(
    loop: GenerationLoop, rows: list[GenerationStatistics], last: float, end_time: float
) -> None:
    """Append to `rows` until the search stops, reaches generation `last` or passes `end_time`."""
    with closing(loop.iterate_generations()) as generations:
        for row in generations:
            rows.append(row)
            # A search that should stop leaves the loop by itself, raising any deferred error.
            if not loop.should_stop() and (row.generation >= last or get_time() > end_time):
                break


class ThreadIslandExecutor:
    """An `IslandExecutor` on threads. With one, it uses the caller's, so Ctrl-C reaches the user's code."""

    target_seconds = 0.25

    def __init__(self, worker: IslandWorker, thread_count: int) -> None:
        self._worker, self._thread_count = worker, thread_count
        self._pool = ThreadPoolExecutor(thread_count) if thread_count > 1 else None
        self._finished = queue.SimpleQueue[Future[EpochResult]]()

    def count_threads(self) -> int:
        return self._thread_count

    def submit(self, request: EpochRequest) -> None:
        if self._pool:
            future = self._pool.submit(copy_context().run, self._worker.run_epoch, request)
        else:
            future = Future()
            future.set_result(self._worker.run_epoch(request))
        future.add_done_callback(self._finished.put)

    def poll(self, timeout: float) -> EpochResult | None:
        try:
            future = self._finished.get(timeout=timeout)
        except queue.Empty:
            return None
        return future.result()

    def shutdown(self) -> list[EpochResult]:
        self._worker.close()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        futures = [self._finished.get() for _ in range(self._finished.qsize())]
        return [future.result() for future in futures if not (future.cancelled() or future.exception())]
