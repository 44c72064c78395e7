"""The least-squares problem of a formula's constants, linearized at their values."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import ParamValue, walk
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.constant_finder import FoundConstant
from gramgp.runtime.uncertainty.jacobian import FormulaJacobian
from gramgp.runtime.uncertainty.normal_equations import NormalEquations
from gramgp.runtime.uncertainty.records import FittedConstant, select_variables


@frozen(eq=False, slots=False)
class LinearizedFit:
    """The normal equations of `program` on `dataset`, for `select_variables` of its constants."""

    program: Program
    found: Sequence[FoundConstant]
    dataset: Dataset
    equations: NormalEquations
    outputs: Array

    @property
    def constants(self) -> list[FittedConstant]:
        return [item.constant for item in self.found]

    @property
    def shared(self) -> list[FoundConstant]:
        """The differentiable constants without `per`, which come first in `equations`."""
        return [item for item in self.found if item.constant.is_differentiable and item.constant.per is None]

    @cached_property
    def is_determined(self) -> Array:
        """The result of `equations.find_determined`."""
        return self.equations.find_determined()

    @cached_property
    def parameter_count(self) -> int:
        """The degrees of freedom that the constants use. A threshold counts as one."""
        return self.equations.compute_rank() + sum(not item.is_differentiable for item in self.constants)

    @property
    def noise_variance(self) -> float:
        """The variance of a weighted residual: 1 under `sigma`, or else its estimate, which may be NaN."""
        if self.dataset.sigmas is not None:
            return 1.0
        degrees = len(self.dataset) - self.parameter_count
        return self.equations.residual_sum / degrees if degrees > 0 else np.nan


def linearize_fit(
    program: Program, found: Sequence[FoundConstant], dataset: Dataset, loss: str
) -> LinearizedFit:
    """Return the fit of `program`, whose constants have at most one `per` column, under a squared `loss`."""
    constants, nodes = [item.constant for item in found], list(walk(program.expression))
    leaves = [nodes[variable.nodes[0]] for variable in select_variables(constants)]
    level_counts = [len(leaf.levels) for leaf in leaves if isinstance(leaf, ParamValue) and leaf.levels]
    grouped_count, outputs = len(level_counts), np.empty(len(dataset))
    equations = NormalEquations.allocate(
        len(leaves) - grouped_count, grouped_count, max(level_counts, default=0)
    )
    for chunk in FormulaJacobian(program, constants).iterate_chunks(dataset.inputs, len(dataset)):
        target, outputs[chunk.rows] = dataset.target.values[chunk.rows], chunk.outputs
        factors = 1.0 if dataset.weights is None else np.sqrt(dataset.weights[chunk.rows])
        with np.errstate(all="ignore"):
            if loss == "log_mse":
                residuals, factors = np.log(target / chunk.outputs) * factors, factors / chunk.outputs
            else:
                factors = factors / np.abs(target) if loss == "relative_mse" else factors
                residuals = (target - chunk.outputs) * factors
            equations.add_rows(chunk.derivatives * factors, residuals, chunk.levels)
    return LinearizedFit(program, found, dataset, equations, outputs)
