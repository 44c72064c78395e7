"""Tells noise from the smooth error of an approximation, by the residuals of neighbouring rows."""

from functools import cached_property

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.runtime.data.dataset import Dataset

MAX_EXCESS_AGREEMENT = 2.0  # over the root of the row count; about three standard deviations for noise


class NoiseTest:
    """A test of the residuals on `rows`, whose cost is quadratic in their number."""

    def __init__(self, rows: Dataset) -> None:
        self.rows = rows

    @cached_property
    def _neighbors(self) -> Array:
        """The index of the nearest other row to each, by the ranks of the inputs."""
        distances = np.diag(np.full(len(self.rows), np.inf))
        for column in self.rows.inputs.values():
            ranks = np.sort(column.values).searchsorted(column.values)
            distances += np.square(ranks[:, None] - ranks)
        return np.asarray(distances.argmin(axis=1))

    def is_noise(self, outputs: Array) -> bool:
        """Return whether neighbours err in the same direction about as often as chance would have them."""
        signs = outputs > self.rows.target.values
        agreement = np.mean(signs == signs[self._neighbors])
        return bool(agreement < 0.5 + MAX_EXCESS_AGREEMENT / np.sqrt(len(signs)))
