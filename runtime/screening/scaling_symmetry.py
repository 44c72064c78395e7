"""The changes of base units that leave a consistent formula unchanged, and how screening uses them.

A formula without a dimensional constant fits equally well if each row is measured in base units of its own,
and any other formula does not. Screening on such rows therefore ranks only consistent edits highly.
"""

from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.units.declared_units import list_constant_units
from gramgp.runtime.constraints.dimensions import BASE_COUNT, get_exponents
from gramgp.runtime.data.dataset import Dataset

LOG_SCALE_LIMIT = 1.0  # of the random factor of a base unit
PROBE_ROWS = 8
MAX_SUBSETS = 20_000  # of the factors, among which monomials are sought
MAX_EXPONENT = 6
TOLERANCE = 1e-6  # of an exponent


class RescaledRows(NamedTuple):
    """Rows whose inputs are in other units, with the factor by which each target would change."""

    dataset: Dataset
    target_factors: Array


@frozen(eq=False)
class ScalingSymmetry:
    """The exponents of the inputs and the target, in each independent change of the base units."""

    inputs: dict[str, Array]
    target: Array

    def rescale_rows(self, dataset: Dataset, log_scales: Array) -> RescaledRows:
        """Return `dataset` after the changes `log_scales`, which has the shape [row, direction]."""
        inputs = {
            name: evolve(column, values=column.values * np.exp((log_scales * self.inputs[name]).sum(axis=1)))
            for name, column in dataset.inputs.items()
        }
        return RescaledRows(evolve(dataset, inputs=inputs), np.exp((log_scales * self.target).sum(axis=1)))

    def randomize_units(self, dataset: Dataset, rng: np.random.Generator) -> RescaledRows:
        """Return `dataset` with random base units in each row."""
        shape = len(dataset), len(self.target)
        return self.rescale_rows(dataset, rng.uniform(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT, shape))

    def create_probe_rows(self, dataset: Dataset) -> Dataset:
        """Return the first `PROBE_ROWS` rows, and then a copy for each direction, scaled by e in that one."""
        log_scales = np.eye(len(self.target) + 1)[:, 1:].repeat(PROBE_ROWS, axis=0)
        rows = dataset.take(np.arange(len(log_scales)) % PROBE_ROWS % len(dataset))
        return self.rescale_rows(rows, log_scales).dataset

    def measure_exponents(self, outputs: Array) -> Array:
        """Return the [expression, direction] exponents, given the outputs on the probe rows.

        They are NaN for an expression that is not homogeneous, and 0 for one that is 0 on every row.
        """
        copies = outputs[:, : PROBE_ROWS * (len(self.target) + 1)].reshape(len(outputs), -1, PROBE_ROWS)
        with np.errstate(all="ignore"):
            exponents = np.log(copies[:, 1:] / copies[:, :1])
            lowest, highest = np.fmin.reduce(exponents, axis=2), np.fmax.reduce(exponents, axis=2)
            is_zero = (copies == 0).all(axis=(1, 2))[:, None]
            return np.where(is_zero, 0.0, np.where(highest - lowest < TOLERANCE, highest, np.nan))


def find_scaling_symmetry(problem: Problem) -> ScalingSymmetry | None:
    """Return the changes of units that affect an input and no constant of a declared unit, if there are any.

    There are none either if no product of powers of the inputs has the exponents of the target.
    """
    assert problem.target is not None
    fixed = [get_exponents(unit) for unit in list_constant_units(problem) if unit.dimension]
    directions = np.eye(BASE_COUNT)
    for exponents in fixed:  # Gaussian elimination keeps the exponents simple fractions
        products = directions @ exponents
        if (magnitudes := np.abs(products)).max(initial=0) > TOLERANCE:
            pivot = magnitudes.argmax()
            directions = np.delete(
                directions - np.outer(products / products[pivot], directions[pivot]), pivot, 0
            )
    units = [*(variable.unit for variable in problem.inputs), problem.target.unit]
    columns = np.array(list(map(get_exponents, units))) @ directions.T
    columns = columns[:, np.abs(columns).max(axis=0) > TOLERANCE]
    if not (columns.size and problem.inputs):
        return None
    if np.linalg.matrix_rank(columns) > np.linalg.matrix_rank(columns[:-1]):
        return None
    return ScalingSymmetry(
        {item.name: row for item, row in zip(problem.inputs, columns, strict=False)}, columns[-1]
    )


def list_monomials(factors: Array, target: Array) -> Array:
    """Return the [monomial, factor] exponents of the dimensionless groups and of the target's scales.

    `factors` is [factor, direction]. Each monomial has the exponents 0 or `target`, and no proper subset of
    its factors can. A group has integer powers, and a scale multiples of 1/2. The simplest come first.
    """
    columns, monomials, budget = np.vstack((factors, target)), [], MAX_SUBSETS
    candidates = np.flatnonzero(np.abs(columns).max(axis=1) > TOLERANCE).tolist()
    for size in range(2, min(len(target) + 1, len(candidates)) + 1):
        if not len(subsets := np.array(list(islice(combinations(candidates, size), budget)))):
            break
        budget -= len(subsets)
        eigenvalues, vectors = np.linalg.eigh(columns[subsets] @ columns[subsets].transpose(0, 2, 1))
        is_circuit = (eigenvalues[:, 0] < TOLERANCE**1.5) & (eigenvalues[:, 1] > TOLERANCE)
        is_circuit &= np.abs(vectors[:, :, 0]).min(axis=1) > TOLERANCE
        for subset, vector in zip(subsets[is_circuit], vectors[is_circuit, :, 0], strict=True):
            is_scale = subset[-1] == len(factors)
            powers = -vector / vector[-1] if is_scale else vector / np.abs(vector).min() * np.sign(vector[0])
            doubled = np.rint(2 * powers)
            if np.abs(2 * powers - doubled).max() < TOLERANCE and np.abs(powers).max() <= MAX_EXPONENT:
                monomials.append(row := np.zeros(len(columns)))
                row[subset] = doubled if not is_scale and (doubled % 2).any() else doubled / 2
    table = np.reshape(monomials, (-1, len(columns)))[:, :-1]
    return np.asarray(table[np.abs(table).sum(axis=1).argsort(kind="stable")])
