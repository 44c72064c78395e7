"""The counters, the clock and the stopping conditions of a search."""

import math
from collections.abc import Callable
from enum import StrEnum

from gramgp.compiler.jit.compile_timer import get_time
from gramgp.dsl.config.settings import Settings


class StopReason(StrEnum):
    """Why a search ended. If islands end for different reasons, the first in this order is reported."""

    SOLVED = "solved"
    CONVERGED = "converged"  # boosting has no further expert that its validation rows support
    EXHAUSTED = "exhausted"  # every program of a finite language has been evaluated
    GENERATIONS = "generations"
    EVALUATIONS = "max_evaluations"
    SECONDS = "max_seconds"
    CALLBACK = "callback"
    INTERRUPTED = "interrupted"


class Budget:
    """What a search has used of its limits. The clock excludes the time spent compiling kernels.

    No generation depends on the limits, so a search resumed with higher ones equals one that always had them.
    `error` is a fitness error or Ctrl-C that halts the search, and that is raised when the search has ended.
    """

    def __init__(self, settings: Settings, is_halted: Callable[[], bool]) -> None:
        self._settings, self._is_halted, self._start_time = settings, is_halted, get_time()
        self.generation = self.evaluations = 0
        self.stop_reason: StopReason | None = None
        self.error: BaseException | None = None

    @property
    def seconds(self) -> float:
        """The duration of the search so far."""
        return get_time() - self._start_time

    @property
    def is_interrupted(self) -> bool:
        """Whether the search was stopped by Ctrl-C, an error or a halt request."""
        return self.stop_reason is StopReason.INTERRUPTED

    def start_clock(self, seconds: float) -> None:
        """Make the clock count on from `seconds`."""
        self._start_time = get_time() - seconds

    def set_halt_condition(self, is_halted: Callable[[], bool]) -> None:
        """Replace the function that tells, even within a generation, whether the search must halt."""
        self._is_halted = is_halted

    def is_halted(self) -> bool:
        """Return whether an error or the halt condition requires the search to stop."""
        return self.error is not None or self._is_halted()

    def has_time(self) -> bool:
        """Return whether the search is neither halted nor past `max_seconds`."""
        limit = self._settings.max_seconds
        return not (self.is_halted() or (limit and self.seconds >= limit))

    def get_timeout_reason(self) -> StopReason:
        """Return the stop reason of a search for which `has_time` is false."""
        return StopReason.INTERRUPTED if self.is_halted() else StopReason.SECONDS

    def find_reached_limit(self, next_evaluations: int) -> StopReason | None:
        """Return any limit that rules out another generation of up to `next_evaluations` programs."""
        if self._settings.generations is not None and self.generation >= self._settings.generations:
            return StopReason.GENERATIONS
        if not self.has_time():
            return self.get_timeout_reason()
        is_spent = self.evaluations + next_evaluations > (self._settings.max_evaluations or math.inf)
        return StopReason.EVALUATIONS if is_spent else None
