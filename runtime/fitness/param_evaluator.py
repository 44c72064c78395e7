"""The evaluator of formulas that have `param`s."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree, build_population
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.ir.tree_conversion import tie_params
from gramgp.dsl.ast.expressions import ParamValue
from gramgp.dsl.ast.requirements import Requirement
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.evaluator import EvaluationOptions
from gramgp.runtime.fitness.native import OptimizingEvaluator, compute_input_range
from gramgp.runtime.fitness.thread_scheduler import RangeTask
from gramgp.runtime.optimization import param_fitting
from gramgp.runtime.optimization.cell_layout import CellLayout
from gramgp.runtime.optimization.loss_kernels import ABSOLUTE
from gramgp.runtime.optimization.param_fitting import OUTPUTS, SCALES, ParamOptions
from gramgp.runtime.optimization.program_fit import OptimizerOptions

STEPS_PER_TUNING = 3  # levels start from one typical value, so they need more steps than a constant
# The most steps, the tolerance and the most fruitless restarts of a fit to convergence, and of the last one.
CONVERGED_FIT, FINAL_FIT = (60, 1e-6, 6), (200, 1e-12, 20)
SEARCH_RESTARTS = 2
REDUNDANCY_TOLERANCE = 1e-5  # relative to the largest output


class ParamEvaluator(OptimizingEvaluator):
    """Fits `param`s along with the constants, and penalizes a program for the values of its levels.

    The loss of a tree is always that of its best `param`s, so `find_constants` omits their nodes, and
    `measure_losses` holds only the others. The exception is a tree without a `per` param whose best values
    violate a requirement: it keeps the values of its nodes, which backtracking makes feasible.
    """

    def __init__(
        self, grammar: CompiledGrammar, dataset: Dataset, settings: Settings, domain: Dataset | None
    ) -> None:
        super().__init__(grammar, dataset, settings, domain)
        self.layout = layout = CellLayout(grammar, dataset, self.executor.width)
        self._sorted_blocks, self._ranges = layout.sort_blocks(self.blocks), self._compute_cell_ranges()
        self._param_productions = np.array(list(grammar.params))
        self._param_groupings = layout.tables.groupings[self._param_productions]
        self._workspace = self._create_workspace(len(grammar.params))
        function = self.loss_spec.function
        self._error_per_loss = (
            function.error_per_loss if function else float(self.loss_spec.error_kind == ABSOLUTE)
        )
        # [grouping, k]: how many values k params take; a level cannot determine more than it has rows.
        ranks = np.arange(len(grammar.params) + 1)[:, None]
        self._value_counts = np.array(
            [np.minimum(np.bincount(x), ranks).sum(axis=1) for x in layout.row_codes.T]
        )

    def _compute_cell_ranges(self) -> Array:
        """Return `ParamOptions.ranges`."""
        columns, count = self.grammar.lowering.columns, self.executor.column_count
        if not len(intervals := self.loss_spec.intervals):
            return np.zeros((0, count, 2))
        ranges = np.tile(intervals[:count], (len(self.layout.tables.levels) + 1, 1, 1))
        for variable in self.grammar.problem.inputs:
            if variable.name in columns and variable.range is None:
                ends = self.layout.compute_ranges(
                    self.executor.encode_column(self.dataset.inputs[variable.name])
                )
                ranges[:-1, columns[variable.name]] = [
                    compute_input_range(x, None) for x in np.transpose(ends)
                ]
        return ranges

    def _create_workspace(self, parameter_count: int) -> param_fitting.ParamWorkspace:
        tables, groupings = self.layout.tables, self._param_groupings
        dense_count = parameter_count + int(tables.level_counts[groupings[groupings > 0]].sum())
        return param_fitting.create_param_workspace(tables, parameter_count, dense_count)

    def _clone(self) -> Self:
        clone = super()._clone()
        clone._workspace = self._create_workspace(len(self._workspace.nodes))
        return clone

    def _bind_fit(
        self,
        population: Population,
        optimizer: OptimizerOptions,
        restarts: int,
        holds_consts: bool,
        is_inspected: bool = False,
    ) -> RangeTask:
        """Return a function of `(start, end)` that runs `fit_params` in a workspace of enough capacity."""
        is_real = self.grammar.productions["value"] == REAL_VALUE
        if (count := int(_count_nodes(population, is_real).max(initial=0))) > len(self._workspace.nodes):
            self._workspace = self._create_workspace(count)
        ranges = self._ranges[:0] if is_inspected else self._ranges
        options = ParamOptions(optimizer, holds_consts, restarts, self._error_per_loss, ranges, is_inspected)
        spec = self.loss_spec._replace(blocks=self._sorted_blocks)
        workspaces = self._autodiff, self.executor.vm, spec, self._optimizer, self._workspace
        return partial(param_fitting.fit_params, self.grammar.tables, *workspaces, options, population)

    def _bind_kernel(self, population: Population, cutoffs: Array, request: EvaluationOptions) -> RangeTask:
        steps = STEPS_PER_TUNING * max(request.warm_start_steps, self.settings.tuning, 3)
        steps, tolerance, restarts = (
            CONVERGED_FIT if request.fits_to_convergence else (steps, 1e-3, SEARCH_RESTARTS)
        )
        rescales = not (request.warm_start_steps or request.fits_to_convergence)
        optimizer = OptimizerOptions(steps, rescales, tolerance, cutoffs)
        return self._bind_fit(population, optimizer, restarts, not self.settings.tuning)

    def _fit_params(
        self, population: Population, effort: tuple[int, float, int], is_inspected: bool = False
    ) -> None:
        """Fit only the `param`s of each program whose loss is NaN.

        If the last `is_inspected`, the workspace keeps its values and derivatives, and it may have poles.
        """
        tie_params(population, self.grammar)
        optimizer = OptimizerOptions(effort[0], False, effort[1], self._no_cutoffs)
        self._bind_fit(population, optimizer, effort[2], True, is_inspected)(0, len(population.sizes))

    @contextmanager
    def _wrap_kernels(self, population: Population, options: EvaluationOptions) -> Iterator[list[RangeTask]]:
        """Penalize the levels' values too. A possible record must meet the constraints in each cell."""
        losses, is_new = population.losses, np.isnan(population.losses)
        with super()._wrap_kernels(population, options) as kernels:
            yield kernels
        losses[is_new] = self._penalize_values(population, losses)[is_new]
        if self._has_level_constraints:
            cutoffs = self._no_cutoffs if options.cutoffs is None else options.cutoffs
            cutoffs = cutoffs if options.records is None else options.records
            for index in np.flatnonzero(is_new & (losses < cutoffs[population.sizes])).tolist():
                tree = population.extract_tree(index)
                if not self.satisfies_constraints(tree, self.fit_values(tree, CONVERGED_FIT)):
                    losses[index] = np.inf

    def measure_losses(self, population: Population) -> None:
        fitted, losses = population._replace(values=population.values.copy()), population.losses
        with self._enforce_constraints(fitted), self._convert_new_losses(fitted):
            self._fit_params(fitted, CONVERGED_FIT)
            is_finite = losses < np.inf
        if self.requirements:
            losses[is_finite & (losses == np.inf) & ~self._has_group_params(population)] = np.nan
            super().measure_losses(population)

    def _has_group_params(self, population: Population) -> Array:
        """Return whether each program has a `param` with `per`."""
        grouped = [production for production, param in self.grammar.params.items() if param.group]
        return _count_nodes(population, np.isin(np.arange(len(self.grammar.bodies)), grouped)) > 0

    def find_constants(self, tree: Tree) -> Array:
        nodes = super().find_constants(tree)
        return np.asarray(nodes[~self.layout.tables.is_named[tree.nodes[nodes] % LEVEL_UNIT]])

    def find_redundant_constants(self, tree: Tree) -> Array:
        """Return the `const` nodes of `tree` for whose small relative changes its `param`s can compensate."""
        outputs, slopes = self._differentiate_tree(tree)
        limit = REDUNDANCY_TOLERANCE * np.abs(outputs).max()
        return np.array([x for x in slopes if np.abs(slopes[x]).max() * abs(tree.values[x]) <= limit], int)

    def update_typical_values(self, tree: Tree) -> Tree:
        """Return `tree` with the typical values that its `param`s have after a fit, if they are feasible."""
        self._fit_params(population := build_population([tree]), CONVERGED_FIT, is_inspected=True)
        return fitted if self.satisfies_requirements(fitted := population.extract_tree(0)) else tree

    def count_constants(self, tree: Tree) -> int:
        param_count = int(np.isin(self._param_productions, tree.nodes % LEVEL_UNIT).sum())
        return len(self.find_constants(tree)) + param_count

    def count_fitted_values(self, tree: Tree) -> int:
        return self.count_constants(tree) + int(self._count_level_values(build_population([tree])).sum())

    def _count_level_values(self, population: Population) -> Array:
        """Return, as [grouping, program], how many more values the `param`s take than if they were shared."""
        counts = np.zeros((len(self._value_counts), len(population.sizes)), int)
        productions = np.arange(len(self.grammar.bodies))
        for production, grouping in zip(self._param_productions, self._param_groupings, strict=True):
            counts[grouping] += _count_nodes(population, productions == production) > 0
        return np.asarray(np.take_along_axis(self._value_counts, counts, axis=1) - counts).clip(0)

    def _penalize_values(self, population: Population, losses: Array) -> Array:
        """Return `losses` raised for the values of levels, as spec/algorithms.md defines."""
        if self.settings.recommend != "description":
            return losses
        counts, row_count = self._count_level_values(population), len(self.dataset)
        nats = np.log1p(row_count / self.layout.tables.level_counts) @ counts
        # With one value of each param, the levels' values may leave no residual degree of freedom.
        degrees = row_count - counts.sum(axis=0)
        factors = np.exp(nats / row_count) * row_count / np.maximum(degrees, 1)
        is_saturated = counts.any(axis=0) & (degrees <= len(self._param_productions))
        with np.errstate(over="ignore"):
            penalized = losses * factors ** (0.5 if self.settings.loss == "mae" else 1.0)
        return np.asarray(np.where(is_saturated, np.maximum(penalized, self.constant_loss), penalized))

    def compute_penalty(self, tree: Tree, loss: float) -> float:
        total = np.array([loss + super().compute_penalty(tree, loss)])
        return (
            float(self._penalize_values(build_population([tree]), total)[0] - loss) if loss < np.inf else 0.0
        )

    def fit_values(self, tree: Tree, effort: tuple[int, float, int] = FINAL_FIT) -> list[ParamValue]:
        """Return the values of the `param`s of `tree`: the best ones, or else feasible ones in its nodes.

        A `param` without a derivative keeps its node's value.
        """
        self._fit_params(population := build_population([tree]), effort, is_inspected=True)
        can_keep_values = self.requirements and not self._has_group_params(population)[0]
        if can_keep_values and not self.satisfies_requirements(population.extract_tree(0)):
            population = build_population([tree]) if self.satisfies_requirements(tree) else population
        work, productions, values = self._workspace, tree.nodes % LEVEL_UNIT, []
        fitted = dict(zip(productions[work.nodes[: work.size[0]]].tolist(), work.system.values, strict=False))
        for production, param in self.grammar.params.items():
            for node in np.flatnonzero(productions == production)[:1]:
                value = float(population.values[node])
                levels = self.layout.levels[param.group].names if param.group else ()
                is_fitted = production in fitted and population.losses[0] < np.inf
                numbers = fitted[production][: len(levels)].tolist() if is_fitted else [value] * len(levels)
                values.append(ParamValue(param, value, levels, tuple(numbers)))
        return values

    @property
    def _has_level_constraints(self) -> bool:
        return bool(self.layout.levels) and not all(item.precedes_evaluation for item in self.constraints)

    def satisfies_constraints(self, tree: Tree, values: list[ParamValue]) -> bool:
        """Return whether `tree` meets the constraints with the `values` that it has in each cell."""
        if not self.constraints:
            return True
        cells = self._build_cell_programs(tree, values)
        return not len(self.find_violations(cells, np.arange(len(cells.sizes)), is_evaluated=True))

    def list_failed_requirements(self, tree: Tree) -> list[Requirement]:
        """Return the `require` statements that are not proved in some cell, with the best `param`s."""
        if not self.requirements:
            return []
        return self.requirements.list_failures(
            self._build_cell_programs(tree, self.fit_values(tree, CONVERGED_FIT))
        )

    def _build_cell_programs(self, tree: Tree, values: list[ParamValue]) -> Population:
        """Return `tree` with the `values` of each cell, or of only the first if no constraint reads them."""
        tables, by_name = self.layout.tables, {value.name: value for value in values}
        cells = build_population([tree] * (len(tables.levels) if self._has_level_constraints else 1))
        for production, param in self.grammar.params.items():
            if value := by_name.get(param.name):
                levels = tables.levels[: len(cells.sizes), tables.groupings[production]]
                nodes = np.add.outer(cells.starts[:-1], np.flatnonzero(tree.nodes % LEVEL_UNIT == production))
                cells.values[nodes] = np.array(value.level_values or [value.value])[levels, None]
        return cells

    def _differentiate_tree(self, tree: Tree) -> tuple[Array, dict[int, Array]]:
        """Return the outputs of `tree`, and their derivatives by `const` node, if the `param`s follow."""
        self._fit_params(population := build_population([tree]), CONVERGED_FIT, is_inspected=True)
        work, layout, count = self._workspace, self.layout, int(self._workspace.size[0])
        if population.losses[0] == np.inf:
            return self.executor.run_programs(population, self.blocks)[0, : len(self.dataset)], {}
        columns, nodes = work.columns[: count + SCALES + 1, layout.lanes], work.nodes[:count]
        is_named = layout.tables.is_named[tree.nodes[nodes] % LEVEL_UNIT]
        with np.errstate(all="ignore"):
            slopes = layout.remove_projection(
                columns[:count][~is_named], columns[:count][is_named], work.system.groupings[:count][is_named]
            )
            slopes = np.nan_to_num(slopes / columns[count + SCALES], posinf=0, neginf=0)
        return columns[count + OUTPUTS], dict(zip(nodes[~is_named].tolist(), slopes, strict=True))

    def compute_outputs(self, population: Population, dataset: Dataset) -> Array:
        """Return the outputs with the best `param`s. `dataset` must be the evaluator's."""
        assert dataset is self.dataset
        return np.array([self._differentiate_tree(tree)[0] for tree in population.extract_trees()])

    def _run_in_float64(self, population: Population) -> Array:
        """Return first-order outputs of `population`, whose trees differ from the first only in values."""
        first, *_ = trees = population.extract_trees()
        outputs, slopes = self._differentiate_tree(first)
        changes = np.array([tree.values - first.values for tree in trees])[:, list(slopes)]
        return np.asarray(outputs + changes @ np.reshape(list(slopes.values()), (len(slopes), len(outputs))))


def _count_nodes(population: Population, is_counted: Array) -> Array:
    """Return each program's number of nodes for whose production `is_counted` is true."""
    totals = np.append(0, is_counted[population.nodes[: population.starts[-1]] % LEVEL_UNIT].cumsum())
    return np.diff(totals[population.starts])
