"""Memory-bounded records of fitness results, keyed by program text."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Annotated

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.runtime.serialization import Key

MAX_SEGMENT_BYTES = 1 << 26
ENTRY_BYTES = 300  # the overhead of an entry, without its text and its per-case scores


class FitnessCache[T]:
    """A cache of two segments. When `newer` is full it replaces `older`, whose entries are evicted.

    Lookups are plain dictionary reads with no bookkeeping. Values must be truthy.
    """

    def __init__(self) -> None:
        self.newer: dict[str, T] = {}
        self.older: dict[str, T] = {}
        self._newer_bytes = 0

    def get(self, text: str) -> T | None:
        return self.newer.get(text) or self.older.get(text)

    def get_all(self, texts: Sequence[str]) -> list[T | None]:
        return list(map(self.get if self.older else self.newer.get, texts))

    def update(self, entries: Mapping[str, T], extra_bytes: int = 0) -> None:
        """Store `entries`, counting `extra_bytes` for the arrays that each value holds."""
        if self._newer_bytes > MAX_SEGMENT_BYTES:
            self.older, self.newer, self._newer_bytes = self.newer, {}, 0
        previous_count = len(self.newer)
        self.newer.update(entries)
        added_texts = islice(reversed(self.newer), added_count := len(self.newer) - previous_count)
        self._newer_bytes += sum(map(len, added_texts)) + added_count * (ENTRY_BYTES + extra_bytes)


@frozen(eq=False)
class SegmentState:
    """The programs in one cache segment, with their sample counts and their [program, objective] means."""

    texts: list[str]
    counts: Array
    means: Array


@frozen(eq=False)
class RunningMeansState:
    """The checkpoint state of `RunningMeans`. The older of the two segments is first."""

    segments: Annotated[list[SegmentState], Key("halves")]
    squares: float
    repeats: int


class RunningMeans:
    """The mean scores of each program under a noisy fitness, and the pooled variance of the first score."""

    def __init__(self) -> None:
        self._means: FitnessCache[tuple[int, Array]] = FitnessCache()  # the sample count, and the means
        self._squares, self._repeats = 0.0, 0  # the sum of squared deviations, and its degrees of freedom

    def add(self, texts: Sequence[str], scores: Array) -> None:
        """Update the means with the finite `scores`, of shape [objective, program], by Welford's method."""
        entries: dict[str, tuple[int, Array]] = {}
        for text, score in zip(texts, scores.T.copy(), strict=True):
            if score[0] < np.inf:
                count, mean = entries.get(text) or self._means.get(text) or (0, score)
                entries[text] = count + 1, mean + (score - mean) / (count + 1)
                self._squares += (score[0] - mean[0]) ** 2 * count / (count + 1)
                self._repeats += count > 0
        self._means.update(entries)

    def get_state(self) -> RunningMeansState:
        """Return a snapshot of both segments and of the pooled variance."""
        segments = []
        for segment in (self._means.older, self._means.newer):
            counts = np.array([count for count, _ in segment.values()], np.int64)
            segments.append(
                SegmentState([*segment], counts, np.array([mean for _, mean in segment.values()]))
            )
        return RunningMeansState(segments, float(self._squares), self._repeats)

    def merge_state(self, state: RunningMeansState) -> None:
        """Add the records of `state`. Of two records of one program, the one with more samples is kept."""
        self._squares, self._repeats = self._squares + state.squares, self._repeats + state.repeats
        older, newer = (
            {
                text: known if (known := self._means.get(text)) and known[0] >= count else (count, mean)
                for text, count, mean in zip(
                    segment.texts, segment.counts.tolist(), segment.means, strict=True
                )
            }
            for segment in state.segments
        )
        self._means.older |= older
        self._means.update(newer)

    def get_estimate(self, text: str) -> tuple[float, Array] | None:
        """Return a program's mean first score plus 3 standard errors, and its means; None if unrecorded."""
        if (entry := self._means.get(text)) is None:
            return None
        count, mean = entry
        return mean[0] + 3 * np.sqrt(self._squares / max(self._repeats, 1) / count), mean
