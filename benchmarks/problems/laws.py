"""Textbook laws, and tables drawn from them without noise."""

import inspect
from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.problems.tables import TARGET, FloatArray

INPUT_RANGE = (1.0, 5.0)


class Law:
    """A formula whose parameters are the columns of a table."""

    def __init__(self, formula: Callable[..., FloatArray]) -> None:
        self.formula, self.names = formula, list(inspect.signature(formula).parameters)

    def sample_training_rows(self, row_count: int, rng: np.random.Generator) -> pd.DataFrame:
        points = rng.uniform(*INPUT_RANGE, (row_count, len(self.names)))
        return pd.DataFrame(points, columns=self.names).assign(**{TARGET: self.formula(*points.T)})


LAWS = {
    "Poiseuille flow": Law(lambda p, r, eta, length: np.pi * p * r**4 / (8 * eta * length)),
    "Bernoulli's pressure": Law(lambda p, rho, v, g, h: p + rho * v**2 / 2 + rho * g * h),
    "Michaelis-Menten rate": Law(lambda v, s, k: v * s / (k + s)),
    "centre of mass": Law(lambda m1, x1, m2, x2: (m1 * x1 + m2 * x2) / (m1 + m2)),
    "radioactive decay": Law(lambda n, t, tau: n * np.exp(-t / tau)),
}
