"""The block-arrow normal equations, against the dense matrix with a column for each level."""

import numpy as np
import pytest

from gramgp.runtime.uncertainty.normal_equations import NormalEquations


def build_equations(derivatives, residuals, levels, shared_count):
    """Return the equations of the rows, and their dense [row, constant] design matrix."""
    shared, grouped = np.split(derivatives, [shared_count])
    level_count = levels.max() + 1 if len(grouped) else 0
    equations = NormalEquations.allocate(shared_count, len(grouped), level_count)
    for rows in np.array_split(np.arange(len(levels)), 2):
        equations.add_rows(derivatives[:, rows], residuals[rows], levels[rows])
    return equations, np.vstack([shared, *(grouped * (levels == level) for level in range(level_count))]).T


@pytest.mark.parametrize(("shared_count", "grouped_count"), [(3, 0), (2, 2), (0, 1), (0, 0)])
def test_the_schur_complement_matches_the_dense_inverse(shared_count, grouped_count):
    rng, count = np.random.default_rng(0), shared_count + grouped_count
    derivatives = rng.normal(1, 1, (count, 60)) * np.logspace(-2, 2, count)[:, None]
    residuals, levels = rng.normal(size=60), np.arange(60) % 5
    equations, design = build_equations(derivatives, residuals, levels, shared_count)
    inverse, covariance = np.linalg.inv(design.T @ design), equations.invert()

    assert covariance.variances == pytest.approx(inverse.diagonal())
    assert equations.solve() == pytest.approx(inverse @ design.T @ residuals, rel=1e-5)
    assert covariance.propagate(derivatives, levels) == pytest.approx((design @ inverse * design).sum(axis=1))
    assert equations.compute_rank() == design.shape[1]
    assert equations.find_determined().all()


def test_only_the_constants_in_a_null_direction_are_undetermined():
    rng, levels = np.random.default_rng(0), np.append(np.arange(40) % 2, 2)  # the last level has one row
    x, z = rng.normal(size=(2, 41))
    derivatives = np.array([3 * x, z, x, np.ones(41)])  # the first is the sum of the levels' third
    equations, design = build_equations(derivatives, x, levels, shared_count=2)

    assert equations.find_determined().tolist() == [False, True, False, True, False, True, False, False]
    assert equations.compute_rank() == np.linalg.matrix_rank(design)
    leverages = (design @ np.linalg.pinv(design)).diagonal()
    assert equations.invert().propagate(derivatives, levels) == pytest.approx(leverages, rel=1e-2)
