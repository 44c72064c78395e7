"""Divides the evaluation of a population among threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import starmap
from typing import Any

from gramgp.compiler.jit.compile_timer import get_time

CHUNK_SECONDS = 0.02  # the target duration of a chunk; the deadline and Ctrl-C are checked between chunks
MIN_PARALLEL_SECONDS = 1e-3  # with less work than this, waking a thread costs more than it saves
START_TIMEOUT_SECONDS = 5e-4  # the longest wait for an idle worker to take the GIL and enter its kernel

RangeTask = Callable[[int, int], None]  # evaluates the programs from `start` up to `end`


class _Worker:
    """A thread that calls functions in the order in which they are submitted."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._futures: list[Future[Any]] = []  # those that were not done at the latest check

    def is_idle(self) -> bool:
        self._futures = [future for future in self._futures if not future.done()]
        return not self._futures

    def submit[T](self, function: Callable[[], T]) -> Future[T]:
        self.is_idle()
        self._futures.append(future := self._executor.submit(function))
        return future

    def stop(self) -> None:
        self._executor.shutdown()


class _WorkerTeam(threading.local):
    """The workers of the calling thread. All its schedulers share them, so a run stays within `jobs`."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []

    def get_workers(self, count: int) -> list[_Worker]:
        """Return the first `count` workers, which are created on demand."""
        while len(self._workers) < count:
            self._workers.append(_Worker())
        return self._workers[:count]

    def stop_workers(self) -> None:
        while self._workers:
            self._workers.pop().stop()


_team = _WorkerTeam()


class ChunkScheduler:
    """Runs tasks on chunks of consecutive programs, and adapts the chunk size to the measured speed.

    The first task runs on the calling thread, and task `i` always on the same worker. So the tasks of calls
    that overlap may use the same workspaces, if those have the same indices.
    """

    def __init__(self, max_threads: int) -> None:
        self.max_threads = max_threads
        self._chunk_size = 8
        self._program_seconds = 0.0  # the mean time for one program in the previous call

    def choose_thread_count(self, count: int) -> int:
        """Return the number of threads that `count` programs would keep busy."""
        useful_count = int(2 * self._program_seconds * count / MIN_PARALLEL_SECONDS)
        return max(min(self.max_threads, count, useful_count if self._program_seconds else count), 1)

    def run_chunks(self, count: int, tasks: Sequence[RangeTask], has_time: Callable[[], bool]) -> int:
        """Process `count` programs with one thread for each of `tasks`, the first on the calling thread.

        Returns the length of the processed prefix, which is below `count` if `has_time` returned false.
        """
        lock, claimed, limit, total_seconds = threading.Lock(), 0, count, 0.0
        divisor = 1 if len(tasks) == 1 else 2 * len(tasks)  # chunks shrink, so that the threads end together
        min_size = 1 + int(MIN_PARALLEL_SECONDS / 8 / self._program_seconds) if self._program_seconds else 1

        def claim_chunks() -> Iterator[tuple[int, int]]:
            """Yield unclaimed ranges, and measure how long the consumer takes for each."""
            nonlocal claimed, total_seconds
            while claimed < limit and (claimed == 0 or has_time()):
                with lock:
                    start, size = claimed, min(self._chunk_size, (count - claimed) // divisor + min_size)
                    claimed = end = min(start + size, count)
                start_time = get_time()
                yield start, end
                total_seconds += (seconds := get_time() - start_time + 1e-9)
                target_size = (end - start) * CHUNK_SECONDS / seconds
                self._chunk_size = max(int(min(4 * self._chunk_size, target_size, 1e7)), 1)

        futures: list[Future[list[None]]] = [
            worker.submit(partial(list, starmap(task, claim_chunks())))
            for worker, task in zip(_team.get_workers(len(tasks) - 1), tasks[1:], strict=True)
        ]
        try:
            for start, end in claim_chunks():
                tasks[0](start, end)
        finally:
            limit = 0
            for future in futures:
                future.cancel() or future.result()
        self._program_seconds = total_seconds / max(claimed, 1)
        return claimed

    def start_tasks(self, count: int, tasks: Sequence[RangeTask]) -> Callable[[], None]:
        """Start all of `tasks` but the first, and return a function that runs the first and waits for all.

        Each task is called once with all `count` programs, and must claim them one at a time without the GIL.
        The caller may run Python code meanwhile, during which no worker could take the GIL for a new chunk.
        """

        def run_task(task: RangeTask, start_lock: threading.Lock) -> float:
            start_time = get_time()
            start_lock.release()
            task(0, count)
            return get_time() - start_time

        def finish_tasks() -> None:
            start_time = get_time()
            tasks[0](0, count)
            seconds = get_time() - start_time
            seconds += sum(future.result() for future in futures if not future.cancel())
            self._program_seconds = seconds / max(count, 1)

        futures, start_locks = list[Future[float]](), list[threading.Lock]()
        for worker, task in zip(_team.get_workers(len(tasks) - 1), tasks[1:], strict=True):
            (start_lock := threading.Lock()).acquire()
            start_locks += [start_lock] * worker.is_idle()
            futures.append(worker.submit(partial(run_task, task, start_lock)))
        for start_lock in start_locks:
            start_lock.acquire(timeout=START_TIMEOUT_SECONDS)
        return finish_tasks

    def close(self) -> None:
        """End the calling thread's workers once they are idle. Any scheduler may start new ones later."""
        _team.stop_workers()
