"""Runs a custom fitness in worker processes, so that a timeout or a crash fails only one program."""

import pickle
import queue
import sys
import time
from collections import deque
from collections.abc import Generator
from typing import Any

import cloudpickle
import numpy as np
from attrs import evolve

from gramgp.compiler.scalar.module_loader import format_user_traceback
from gramgp.dsl.analysis.reachability import get_python_references
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.fitness.custom import objective_runner
from gramgp.runtime.fitness.custom.objective_runner import FitnessBatch, FitnessFailure, ObjectiveRunner
from gramgp.support.errors import GramgpError
from gramgp.support.worker_process import EXITED, READY, ParentConnection, WorkerProcess

CHUNK_SECONDS = 0.02  # the target duration of the work in one request
MAX_PREFETCH_SECONDS = 0.2  # for a slower program, the round trip of a request is negligible

_Response = tuple[int, objective_runner.FitnessResult]  # a position in the batch, and its result


class _Worker(WorkerProcess):
    """A process that evaluates programs, with the state of its requests."""

    def __init__(self, setup: bytes, inbox: queue.SimpleQueue[Any], learnt_count: int) -> None:
        self.is_ready, self.learnt_count = False, learnt_count  # the productions that it has received
        self.pending: deque[int] = deque()  # the batch positions of the programs that it has yet to evaluate
        self.start_time = 0.0  # when the first pending program started
        super().__init__(run_worker, setup, inbox)


class FitnessProcessPool:
    """Up to `size` workers, which are started on demand and replaced after a crash or a timeout."""

    def __init__(self, runner: ObjectiveRunner, size: int, timeout: float | None) -> None:
        self._grammar, self._size, self._timeout = runner.spec.grammar, size, timeout or np.inf
        self._inbox: queue.SimpleQueue[tuple[_Worker, Any]] = queue.SimpleQueue()
        self._workers: list[_Worker] = []
        self._setup_learnt_count = len(self._grammar.list_learnt())
        self._program_seconds = np.inf  # a moving average of the time for one program
        names = get_python_references(evolve(self._grammar.problem, objectives=runner.spec.objectives))
        main_names = [name.removeprefix("__main__.") for name in names if name.startswith("__main__.")]
        main_objects = {name: runner.loader.load_object(f"__main__.{name}") for name in main_names}
        try:
            self._setup = cloudpickle.dumps((runner.spec, main_objects))
        except Exception as error:
            raise GramgpError(f"the fitness cannot be sent to a worker process: {error}") from error

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()

    def evaluate_batch(self, batch: FitnessBatch) -> Generator[_Response | None]:
        """Yield each program's position in `batch` and its result, in order of completion.

        While no result arrives, it yields None every 0.1 seconds so that the caller can check its deadline.
        Closing the generator with programs pending stops the workers.
        """
        unassigned = deque(range(len(batch.indices)))
        try:
            while unassigned or any(worker.pending for worker in self._workers):
                while len(self._workers) < min(self._size, len(batch.indices)):
                    self._workers.append(_Worker(self._setup, self._inbox, self._setup_learnt_count))
                for worker in self._workers:
                    if worker.is_ready and self._needs_chunk(worker, len(unassigned)):
                        self._assign_chunk(worker, batch, unassigned)
                yield self._receive_response(unassigned)
        finally:
            if any(worker.pending for worker in self._workers):
                self.close()

    def _needs_chunk(self, worker: _Worker, unassigned_count: int) -> bool:
        """Return whether `worker` is idle, or is on its last program and should not wait for a round trip.

        The last programs of a batch, and slow ones, go only to idle workers, so that all end together.
        """
        if not worker.pending:
            return unassigned_count > 0
        is_fast = self._program_seconds < MAX_PREFETCH_SECONDS
        return len(worker.pending) == 1 and is_fast and unassigned_count > self._size

    def _assign_chunk(self, worker: _Worker, batch: FitnessBatch, unassigned: deque[int]) -> None:
        """Send `worker` the next `unassigned` programs, and the learnt productions that it lacks."""
        count = min(int(CHUNK_SECONDS / self._program_seconds), len(unassigned) // self._size)
        positions = [unassigned.popleft() for _ in range(max(count, 1))]
        learnt = self._grammar.list_learnt()
        worker.send(pickle.dumps((learnt[worker.learnt_count :], batch.take(positions))))
        worker.start_time = worker.start_time if worker.pending else time.monotonic()
        worker.learnt_count = len(learnt)
        worker.pending.extend(positions)

    def _receive_response(self, unassigned: deque[int]) -> _Response | None:
        """Handle one message or expired timeout, and return the response that it amounts to, if any."""
        busy_workers = (worker for worker in self._workers if worker.pending)
        oldest = min(busy_workers, key=lambda worker: worker.start_time, default=None)
        remaining = oldest.start_time + self._timeout - time.monotonic() if oldest else np.inf
        try:
            worker, message = self._inbox.get(timeout=min(max(remaining, 0), 0.1))
        except queue.Empty:
            return (
                self._remove_worker(oldest, unassigned, is_timeout=True)
                if oldest and remaining <= 0
                else None
            )
        if worker not in self._workers:
            return None
        if message == EXITED:
            return self._remove_worker(worker, unassigned, is_timeout=False)
        if not worker.is_ready:
            if message != READY:
                raise GramgpError(f"a worker process could not start:\n{message}")
            worker.is_ready = True
            return None
        seconds, worker.start_time = (now := time.monotonic()) - worker.start_time, now
        self._program_seconds = 0.9 * min(self._program_seconds, 1.0) + 0.1 * seconds + 1e-9
        return worker.pending.popleft(), message

    def _remove_worker(self, worker: _Worker, unassigned: deque[int], is_timeout: bool) -> _Response | None:
        """Stop `worker`, return a failure for its current program, and requeue its other programs."""
        self._workers.remove(worker)
        cause = worker.stop()
        if not worker.is_ready:
            raise GramgpError(f"a worker process could not start: it exited with {cause}")
        if not worker.pending:
            return None
        position = worker.pending.popleft()
        unassigned.extendleft(reversed(worker.pending))
        if is_timeout:
            return position, FitnessFailure(f"it exceeded `timeout = {self._timeout:g}`", is_timeout=True)
        return position, FitnessFailure(f"its process crashed with {cause}")


def create_local_pool(
    runner: ObjectiveRunner, settings: Settings, use_subprocess: bool = False
) -> objective_runner.FitnessPool:
    """Return worker processes if `jobs`, `timeout` or `use_subprocess` needs them, or else `runner`."""
    if use_subprocess or (settings.jobs or 1) > 1 or settings.timeout:
        return FitnessProcessPool(runner, settings.jobs or 1, settings.timeout)
    return runner


def run_worker() -> None:
    """Serve the requests of a `FitnessProcessPool` until it closes."""
    parent, requests = ParentConnection(), queue.SimpleQueue[Any]()
    try:
        spec, main_objects = parent.read_setup()
        vars(sys.modules["__main__"]).update(main_objects)
        runner = ObjectiveRunner(spec)
        runner.warm_up()
    except (Exception, SystemExit) as error:
        return parent.send(pickle.dumps(format_user_traceback(error)))
    parent.accept_requests(requests.put)
    while True:
        learnt, batch = requests.get()
        for symbol, body in learnt:
            spec.grammar.add_production(symbol, body)
        for _, result in runner.evaluate_batch(batch):
            parent.send(
                pickle.dumps(evolve(result, cause=None) if isinstance(result, FitnessFailure) else result)
            )
