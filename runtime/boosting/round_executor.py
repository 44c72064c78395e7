"""Computes later rounds of training on threads, while the trainer waits for the current one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context

SIGNAL_POLL_SECONDS = 0.1  # Polars installs a SIGINT handler that restarts a wait without a timeout


class RoundExecutor[Round]:
    """Calls `compute_round` with the index of each round in order, on up to `thread_count` threads at once.

    A call should end soon once `is_cancelled` returns true. Its result is then discarded.
    """

    def __init__(self, compute_round: Callable[[int], Round], thread_count: int) -> None:
        self._compute_round, self._cancellation = compute_round, threading.Event()
        self._pool = ThreadPoolExecutor(thread_count) if thread_count > 1 else None
        self._futures: dict[int, Future[Round]] = {}  # by index
        self.is_cancelled = self._cancellation.is_set

    def get_round(self, index: int, end: int) -> Round:
        """Return round `index`. The later rounds before `end` may start, so they must not depend on it."""
        if self._pool is None:
            return self._compute_round(index)
        for other in range(index, end):
            if other not in self._futures:
                self._futures[other] = self._pool.submit(copy_context().run, self._compute_round, other)
        while wait([self._futures[index]], SIGNAL_POLL_SECONDS).not_done:
            pass
        return self._futures.pop(index).result()

    def cancel_rounds(self) -> None:
        """Discard the rounds that `get_round` has not returned, and wait for those that are running."""
        self._cancellation.set()
        wait([future for future in self._futures.values() if not future.cancel()])
        self._futures.clear()
        self._cancellation.clear()

    def close(self) -> None:
        self.cancel_rounds()
        if self._pool:
            self._pool.shutdown()
