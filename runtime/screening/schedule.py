"""Divides the work among several searches by stride scheduling, in favour of those that gain most."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.runtime.serialization import validate_array_shape

BASE_SHARE, FAVOURED_SHARE = 0.07, 0.5  # the searches' recent rates of gain divide one more share
MEMORY = 0.9  # the factor of a search's earlier gains and costs, at each of its batches
MAX_GAIN = 0.3  # of one batch, so that a breakthrough does not starve the other searches
NEGLIGIBLE_RATE = 5e-4


class SearchSchedule:
    """`table` has a column for each search, with its virtual time, its recent gain and its recent cost."""

    def __init__(self, search_count: int) -> None:
        self.table = np.zeros((3, search_count))

    def select_search(self) -> int:
        """Return the index of the search that is furthest behind its share."""
        return int(self.table[0].argmin())

    def record_gain(self, index: int, gain: float, cost: float) -> None:
        """Account for the result of a batch of search `index`."""
        _, gains, costs = self.table
        gains[index] = MEMORY * gains[index] + min(gain, MAX_GAIN)
        costs[index] = MEMORY * costs[index] + cost

    def charge_batch(self, index: int, cost: float, favoured: Array) -> None:
        """Advance the virtual time of search `index`. The searches at `favoured` have `FAVOURED_SHARE`."""
        times, gains, costs = self.table
        rates, shares = gains / (costs + 1), np.full(len(times), BASE_SHARE)
        shares[favoured] = FAVOURED_SHARE
        shares += rates / (rates.sum() + NEGLIGIBLE_RATE)
        times[index] += cost * shares.sum() / shares[index]

    def set_state(self, table: Array) -> None:
        """Restore a copy of `table`. Raise ValueError if its shape differs."""
        self.table = validate_array_shape("schedule", table, *self.table.shape)
