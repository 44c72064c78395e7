"""A clock that stops while any thread compiles or loads gramgp's own machine code, and a progress hook."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

# Called with the name of each kernel and subroutine that is compiled, to let a caller explain the delay.
on_compile: ContextVar[Callable[[str], object]] = ContextVar("on_compile", default=lambda _: None)


class _Clock:
    """A monotonic clock that can be paused. The threads of a process share one."""

    def __init__(self) -> None:
        self._lock, self._depth = threading.Lock(), 0
        # The seconds of completed pauses, and the start of the current one or 0: a tuple, for atomic reads.
        self._pauses = (0.0, 0.0)

    def get_time(self) -> float:
        """Return seconds since an arbitrary origin, excluding all pauses."""
        paused_seconds, pause_start = self._pauses
        return (pause_start or perf_counter()) - paused_seconds

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Stop the clock. Pauses may nest, and overlap across threads."""
        with self._lock:
            self._pauses = (self._pauses[0], self._pauses[1] or perf_counter())
            self._depth += 1
        try:
            yield
        finally:
            with self._lock:
                self._depth -= 1
                if not self._depth:
                    self._pauses = (self._pauses[0] + perf_counter() - self._pauses[1], 0.0)


_clock = _Clock()
get_time, pause_clock = _clock.get_time, _clock.pause
