"""The kernel that fits the constants of a population's programs, with the optimizer that suits the loss."""

import numpy as np

from gramgp.compiler.analysis.autodiff import AutodiffWorkspace
from gramgp.compiler.ir.flat_tree import Population, get_tree
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.compiler.vm.assembler import VmWorkspace
from gramgp.runtime.optimization import loss_kernels, program_fit
from gramgp.runtime.optimization.levenberg_marquardt import fit_least_squares
from gramgp.runtime.optimization.loss_kernels import LossCode, LossSpec
from gramgp.runtime.optimization.program_fit import OptimizerOptions, OptimizerWorkspace, ProgramFit
from gramgp.runtime.optimization.reweighted_fitting import fit_reweighted


@inline
def _fit_program(
    tables: ProductionTables, fit: ProgramFit, code: LossCode | None, options: OptimizerOptions
) -> float:
    """Fit one program's constants, write them to its tree, and return its loss (infinite if undefined).

    `code` is `fit.spec.function`. Only the optimizer that its type selects is compiled.
    """
    linear_count, count = program_fit.select_parameters(tables, fit)
    if count > linear_count and options.rescales:
        program_fit.rescale_parameters(fit, linear_count, count, False)
    if not loss_kernels.passes_pole_check(fit.vm, fit.spec, fit.state):
        return np.inf
    if code is None:
        return fit_least_squares(fit, options, linear_count, count)
    return fit_reweighted(fit, code, options, linear_count, count)


@kernel
def fit_constants(
    tables: ProductionTables,
    derivatives: AutodiffWorkspace,
    vm: VmWorkspace,
    spec: LossSpec,
    work: OptimizerWorkspace,
    options: OptimizerOptions,
    population: Population,
    start: int,
    end: int,
) -> None:
    """Fit the constants of each unevaluated program from `start` up to `end` in place, and set its loss.

    Threads may be given overlapping ranges, as each program is fitted by the one that claims it.
    """
    for index in range(start, end):
        if program_fit.claim_program(population, index):
            tree = get_tree(population, index)
            state = loss_kernels.assemble_program(tables, vm, tree, True)
            fit = ProgramFit(vm, work, derivatives, spec, tree, state)
            population.losses[index] = _fit_program(tables, fit, spec.function, options)
