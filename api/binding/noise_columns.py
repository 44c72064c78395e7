"""Reads the statements `weight` and `sigma`, which say how precise each row's target is."""

import numpy as np
from attrs import evolve

from gramgp.binding.columns import read_row_weights
from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.types import Type
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError
lazy from gramgp.tables import Table

MIN_SIGMA, MAX_SIGMA = 1e-140, 1e140  # so that sums of 1 / sigma ** 2 neither overflow nor underflow


def add_row_weights(dataset: Dataset, problem: Problem, table: Table, is_training: bool) -> Dataset:
    """Return `dataset`, which has all rows of `table`, weighted by the `weight` and `sigma` of `problem`.

    Unless `is_training`, a column that `table` lacks is not applied. Raises GramgpError for an invalid value
    in a row that has a target and a positive weight.
    """
    weight, sigma, target = problem.weight, problem.sigma, dataset.target.values
    has_weights = weight is not None and (is_training or weight in table)
    weights = read_row_weights(table, str(weight)) if has_weights else None
    if sigma is None or (isinstance(sigma, str) and not is_training and sigma not in table):
        return evolve(dataset, weights=weights)
    sigmas = table.column(sigma, Type.REAL).values if isinstance(sigma, str) else np.abs(target) * sigma / 100
    is_used = ~np.isnan(target) if weights is None else ~np.isnan(target) & (weights > 0)
    is_invalid = is_used & ~((sigmas >= MIN_SIGMA) & (sigmas <= MAX_SIGMA))
    if is_invalid.any():
        row, count = int(is_invalid.argmax()), int(is_invalid.sum())
        others = f"; {count:,} rows are invalid" * (count > 1)
        location = f"{table.name}, {table.locate_row(row)}"
        raise GramgpError(f"{location}{_describe_invalid_sigma(sigma, sigmas[row], target[row])}{others}")
    sigmas = np.where(is_used, sigmas, 1.0)
    return evolve(dataset, weights=(1 if weights is None else weights) / np.square(sigmas), sigmas=sigmas)


def _describe_invalid_sigma(sigma: str | float, value: float, target: float) -> str:
    """Return the text that follows the location of a row whose standard deviation `value` is invalid."""
    if not isinstance(sigma, str):
        return (
            f": the target is {target:g}, so `sigma {sigma:g}%` gives a standard deviation of {value:g}; "
            "give a column of standard deviations, or remove the row"
        )
    if np.isnan(value):
        return f", column `{sigma}`: the standard deviation is missing"
    expected = "above 0" if value <= 0 else f"from {MIN_SIGMA:g} to {MAX_SIGMA:g}"
    return f", column `{sigma}`: a standard deviation must be {expected}, not {value:g}"


def read_optional_column(table: Table, name: str | float | None) -> Array:
    """Return the column `name` of weights or standard deviations, with NaN where `table` has no value.

    All are NaN if `name` is no column of `table`. Raises GramgpError for a negative value.
    """
    if not (isinstance(name, str) and name in table):
        return np.full(table.row_count, np.nan)
    values = table.column(name, Type.REAL).values
    if (invalid := np.flatnonzero(values < 0)).size:
        location = f"{table.name}, {table.locate_row(invalid[0])}, column `{name}`"
        raise GramgpError(f"{location}: the value must be 0 or more, not {values[invalid[0]]:g}")
    return values
