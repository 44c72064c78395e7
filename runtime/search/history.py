"""The statistics that a run records for each generation."""

from typing import NamedTuple

from attrs import Factory, define

from gramgp.runtime.ensemble.tracking import VoteStatistics

MAX_HISTORY_ROWS = 10_000


class GenerationStatistics(NamedTuple):
    """One row of `history.csv`, which is also the argument of a run's callback."""

    generation: int
    evaluations: int
    seconds: float
    best_loss: float  # the lowest so far on the search's rows, or the first objective in the user's sign
    mean_size: float
    tracked: VoteStatistics | None = None  # only with `track_vote`


@define
class History:
    """The rows of the last generation and of every multiple of `stride`.

    `stride` doubles whenever there are `MAX_HISTORY_ROWS` rows. A checkpoint stores the fields as they are.
    """

    rows: list[GenerationStatistics] = Factory(list)
    stride: int = 1

    def add(self, row: GenerationStatistics) -> GenerationStatistics:
        """Append `row` and return it, dropping earlier rows that the stride does not keep."""
        if self.rows and self.rows[-1].generation % self.stride:
            self.rows.pop()
        if len(self.rows) == MAX_HISTORY_ROWS:
            del self.rows[1::2]
            self.stride *= 2
        self.rows.append(row)
        return row

    def copy(self) -> History:
        """Return an independent history with the same rows, and a stride of at least 1."""
        return History(self.rows[:], max(self.stride, 1))
