"""The observed time series of a system, and their division into segments."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array


@frozen(eq=False, slots=False)
class Observations:
    """The points of all runs, end to end and in SI. Within a run, `times` increases strictly.

    Every state varies, and every forcing value is finite.
    """

    state_names: tuple[str, ...]
    forcing_names: tuple[str, ...]  # the other inputs of the equations, which are linear between points
    times: Array  # [point]
    values: Array  # [point, state]: the mean of the measurements, or 0 if there is none
    counts: Array  # [point, state]: the number of measurements
    forcing: Array  # [point, forcing]
    run_bounds: Array  # [run + 1]: the index of each run's first point, and then the number of points

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.state_names + self.forcing_names

    @cached_property
    def scales(self) -> Array:
        """The standard deviation of each state."""
        return np.asarray(np.std(self.values, axis=0, where=self.counts > 0))

    @cached_property
    def observed_counts(self) -> Array:
        """The number of points at which each state was measured."""
        return np.asarray((self.counts > 0).sum(axis=0))

    def split_runs(self, segment_counts: Array) -> Array:
        """Return the bounds of the segments that divide run `i` into `segment_counts[i]` equal parts."""
        starts = [
            start + np.arange(count) * (end - start) // count
            for (start, end), count in zip(pairwise(self.run_bounds), segment_counts, strict=True)
        ]
        return np.append(np.concatenate(starts), len(self.times))
