"""The island model: independent populations that periodically send their best programs along a ring.

An island advances in epochs of consecutive generations. Between epochs it exists as a `SearchState`, so any
thread or machine can run its next one, and a lost worker costs only time.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from attrs import evolve

from gramgp.dsl.config.settings import Settings
from gramgp.runtime.search.budget import StopReason
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.history import GenerationStatistics
from gramgp.runtime.search.state import IslandState, Migrants, RunState, SearchState
from gramgp.support.errors import GramgpError

POLL_SECONDS = 0.2


class EpochRequest(NamedTuple):
    """Everything that a worker needs, besides the problem and its data, to run one epoch of an island."""

    seed: int
    settings: Settings
    island: int
    state: SearchState | None  # None if the island has not started
    state_id: str  # the key under which a worker may have cached the island's run
    migrants: Migrants | None
    last_generation: float
    target_seconds: float  # after this time, the epoch ends with the current generation
    timeout: float  # after this time, the epoch ends within a generation


class EpochResult(NamedTuple):
    """The state of an island after an epoch, and the history rows of that epoch."""

    island: int
    state: SearchState
    state_id: str
    rows: list[GenerationStatistics]
    stop_reason: StopReason | None
    is_checkpointable: bool  # whether `state` is between two generations
    error: BaseException | None  # from the user's code, or Ctrl-C; `state` has what was evaluated before it


class IslandExecutor(Protocol):
    """Runs epochs on `IslandWorker`s, at most one at a time for each island."""

    target_seconds: float  # the target duration of an epoch

    def count_threads(self) -> int:
        """Return how many epochs can run at once: 0 while a cluster has no live worker."""

    def submit(self, request: EpochRequest) -> None:
        """Schedule the epoch of `request`, whose result `poll` will return."""

    def poll(self, timeout: float) -> EpochResult | None:
        """Return the result of a finished epoch, or None after `timeout` seconds. Raise an epoch's error."""

    def shutdown(self) -> list[EpochResult]:
        """Stop the running epochs, and return the results that `poll` has not returned."""


class _Island(NamedTuple):
    """The coordinator's record of one island. Its first three fields are those of `IslandState`."""

    state: SearchState | None = None
    rows: tuple[GenerationStatistics, ...] = ()
    migrants: Migrants | None = None
    state_id: str = ""
    stop_reason: StopReason | None = None
    rollback: _Island | None = None  # if `state` is within a generation, the island before that epoch

    @property
    def generation(self) -> int:
        """The last generation that the island has completed, or -1."""
        return self.state.generation if self.state else -1

    def trim_rows(self, generation: int) -> _Island:
        """Return the island without the rows before `generation`, but with at least its last row."""
        first = min(generation, self.generation)
        return self._replace(rows=tuple(row for row in self.rows if row.generation >= first))


class IslandCoordinator:
    """Schedules the epochs and migrations of all islands, and finally merges them into `context`."""

    def __init__(self, context: SearchContext, settings: Settings, executor: IslandExecutor) -> None:
        """`settings` are the run's, which unlike those of `context` may have `loss = auto`."""
        self._context, self._budget, self._executor = context, context.budget, executor
        count = settings.islands
        if settings.max_evaluations and settings.max_evaluations < count:
            raise GramgpError(
                f"`max_evaluations = {settings.max_evaluations}` is less than one program for each of "
                f"{count:,} islands; raise it, or lower `islands` or `experts`"
            )
        evaluations = settings.max_evaluations and settings.max_evaluations // count
        self._island_settings = evolve(settings, max_evaluations=evaluations, max_seconds=None)
        self._islands = [_Island()] * count
        self._period = float(settings.migration) if settings.migration and count > 1 else np.inf
        self._next_migration, self._last_reported = self._period, -1  # generations

    @property
    def is_checkpointable(self) -> bool:
        """Whether `get_state` can be resumed.

        A single island may be resumed by a `GenerationLoop`, so it must not be ahead of the history.
        """
        first, *others = self._islands
        return bool(others) or (first.generation == self._last_reported and not first.rollback)

    def iterate_generations(self) -> Generator[GenerationStatistics | None]:
        """Run the islands until they stop. Yield each new history row, and None after each epoch."""
        budget = self._budget
        indices: Sequence[int] = range(len(self._islands))  # only an island can tell whether it is done
        while not budget.stop_reason:
            yield from self._run_epochs(indices)
            yield from self._merge_rows()
            indices = [
                index
                for index, island in enumerate(self._islands)
                if not island.stop_reason and island.generation < self._next_migration
            ]
            reasons = {island.stop_reason for island in self._islands}
            if not indices and (reason := next((reason for reason in StopReason if reason in reasons), None)):
                is_timeout = StopReason.INTERRUPTED in reasons and reason is not StopReason.SOLVED
                budget.stop_reason = budget.get_timeout_reason() if is_timeout else reason
            elif not budget.has_time():
                budget.stop_reason = budget.get_timeout_reason()
            elif not indices:
                self._exchange_migrants()

    def _exchange_migrants(self) -> None:
        """Give each island the archive of the island before it in the ring, for its next epoch."""
        sources = [Migrants(state.archive, state.learner) for state in self._list_states()]
        self._islands = [island._replace(migrants=sources[i - 1]) for i, island in enumerate(self._islands)]
        self._next_migration += self._period

    def _list_states(self) -> list[SearchState]:
        """Return the states of the islands that have started."""
        return [island.state for island in self._islands if island.state]

    def _run_epochs(self, indices: Sequence[int]) -> Iterator[None]:
        """Run one epoch on each island in `indices`, and yield as each ends.

        Once any island has a state, no epoch starts after the deadline.
        """
        budget, executor, queued, running = self._budget, self._executor, deque(indices), set[int]()
        has_result = bool(self._list_states())
        while queued or running:
            if budget.is_halted():
                raise KeyboardInterrupt
            if has_result and not budget.has_time() and not (running and executor.count_threads()):
                for index in (*queued, *running):
                    self._islands[index] = self._islands[index]._replace(stop_reason=StopReason.INTERRUPTED)
                return
            # An epoch's timeout counts from its start, so under a deadline it must not wait for a thread.
            limit = max(executor.count_threads(), 1) if self._context.settings.max_seconds else len(indices)
            can_submit = queued and len(running) < limit and (budget.has_time() or not has_result)
            if result := executor.poll(0 if can_submit else POLL_SECONDS):
                running.remove(result.island)
                self._store_result(result)
                has_result = True
                if result.error:
                    raise result.error
                yield
            elif can_submit:
                running.add(index := queued.popleft())
                executor.submit(self._build_request(index))

    def _build_request(self, index: int) -> EpochRequest:
        """Return the next epoch of island `index`, which takes at most its share of the remaining time."""
        context, (state, _, migrants, state_id, *_) = self._context, self._islands[index]
        timeout = (context.settings.max_seconds or np.inf) - self._budget.seconds
        target_seconds = min(self._executor.target_seconds, timeout / len(self._islands))
        limits = self._next_migration, target_seconds, timeout
        return EpochRequest(context.seed, self._island_settings, index, state, state_id, migrants, *limits)

    def _store_result(self, result: EpochResult) -> None:
        """Replace the record of the island of `result`, keeping the previous one if it cannot be resumed."""
        index, state, state_id, rows, stop_reason, is_checkpointable, _ = result
        previous = self._islands[index]
        rollback = None if is_checkpointable else previous
        self._islands[index] = _Island(state, (*previous.rows, *rows), None, state_id, stop_reason, rollback)

    def _merge_rows(self) -> Iterator[GenerationStatistics]:
        """Record and yield one history row for each new generation that all running islands have completed.

        An island that has stopped contributes its last row.
        """
        active = [island.generation for island in self._islands if not island.stop_reason]
        last = min(active) if active else max(island.generation for island in self._islands)
        context, seconds = self._context, self._budget.seconds
        for generation in range(self._last_reported + 1, last + 1):
            logs = [island.rows for island in self._islands if island.rows]
            rows = [log[min(generation - log[0].generation, len(log) - 1)] for log in logs]
            best_loss = (min if context.evaluator.sign > 0 else max)(row.best_loss for row in rows)
            counters = generation, sum(row.evaluations for row in rows), seconds
            self._last_reported, mean_size = generation, sum(row.mean_size for row in rows) / len(rows)
            yield context.history.add(GenerationStatistics(*counters, best_loss, mean_size, rows[0].tracked))
        self._islands = [island.trim_rows(last) for island in self._islands]

    def get_state(self) -> RunState:
        """Return the state of the run, with each island at its last complete generation."""
        last, history = self._last_reported, self._context.history.copy()
        islands = [IslandState(*(island.rollback or island).trim_rows(last)[:3]) for island in self._islands]
        return RunState(self._budget.seconds, history, islands, self._next_migration, last)

    def set_state(self, state: RunState) -> None:
        """Restore the islands. Raise ValueError if their number or their history rows do not fit the run."""
        if len(state.islands) != len(self._islands):
            raise ValueError(f"islands: expected {len(self._islands)}, got {len(state.islands)}")
        if not state.next_migration > 0:
            raise ValueError(f"migration: expected a positive generation, got {state.next_migration}")
        self._islands = [_Island(island.search, island.rows, island.migrants) for island in state.islands]
        self._next_migration, self._last_reported = state.next_migration, state.last_reported_generation
        for index, island in enumerate(self._islands):
            first, generations = island.generation + 1 - len(island.rows), [row[0] for row in island.rows]
            if first > self._last_reported + 1 or generations != [*range(first, island.generation + 1)]:
                raise ValueError(f"the history rows of island {index} do not lead to its generation")

    def merge_islands(self) -> None:
        """Stop the executor, and load the states of the islands that have started into the context."""
        for result in self._executor.shutdown():
            self._store_result(result)
        if states := self._list_states():
            if len(self._islands) == 1:
                self._context.set_state(states[0])
            else:
                self._context.merge_states(states)
            if self._last_reported < 0:  # the run stopped before every island had completed a generation
                self._context.record_generation()

    def list_notes(self) -> list[str]:
        """Return a message for the user if the run stopped before every island had started."""
        started, count = len(self._list_states()), len(self._islands)
        return [f"the run stopped when {started:,} of its {count:,} islands had started"] * (started < count)
