"""Runs the edit kernel for one set of rows and one error model, on several threads."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gramgp.compiler.analysis.autodiff import allocate_autodiff_workspace, include_adjoint_operators
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, Tree
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.vm.interpreter_codegen import get_interpreter
from gramgp.dsl.units.conversion import get_output_unit
from gramgp.runtime.data.block_executor import BlockExecutor, run_tiles
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.function_losses.loss import FunctionLoss
from gramgp.runtime.fitness.losses import compute_residual_weights
from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler
from gramgp.runtime.learning.learnt_subtrees import MAX_LEARNT_SUBTREES
from gramgp.runtime.optimization.program_fit import AUTODIFF_CODE_FACTOR
from gramgp.runtime.screening.bank import Bank
from gramgp.runtime.screening.columns import TILE_WIDTH, allocate_columns, fill_columns, list_columns
from gramgp.runtime.screening.expression_graph import create_graph
from gramgp.runtime.screening.learnt_entries import LearntBank
from gramgp.runtime.screening.linearization import MAX_EDITED_SIZE, Linearization, create_linearization
from gramgp.runtime.screening.neighborhood import (
    EditOptions,
    ScreeningRequest,
    Workspace,
    create_offspring,
    screen_parent,
)
from gramgp.runtime.screening.operator_tables import CONSTANT, NONE, EditLanguage
from gramgp.runtime.screening.random_edits import list_wrappers
from gramgp.runtime.screening.replacement import Offspring
from gramgp.runtime.screening.reweighting import Reweighter
from gramgp.runtime.screening.screened_edits import create_exponent_solver
from gramgp.runtime.screening.screening import CANDIDATE_DTYPE, create_screener

LEARNT_TILES = 2 * MAX_LEARNT_SUBTREES // TILE_WIDTH  # the first tiles hold the learnt entries' columns
MAX_OFFSPRING = 128  # of one parent
VISITED_CACHE_SIZE = 1 << 14
ROW_MULTIPLE = 64  # the rows are padded to this, which every CPU's block width divides
INSERTION_SIZE = 4  # a column's score is divided by this plus the size of its entry
LEARNT_BONUS = 0.1  # the share by which each unit of a learnt entry's weight raises its score, up to twice
PRIOR_NOISE = 0.9  # each batch raises each score by a random share of up to this
LOGARITHM_PROBABILITY = 0.4  # under `relative_mse`, that a parent is screened on ln(target / output)
MIN_ROWS_PER_PART = 400  # for each thread that screens a parent, as each must linearize it first
_FILL_COLUMNS = 4 * TILE_WIDTH  # evaluated at once, so that their outputs stay in the cache


class ProgramEditor:
    """Creates offspring by screening a bank on the rows of `dataset`, under `loss`.

    `target_factors` convert the targets to the units of the rows' inputs, and leave the loss unchanged.
    `visited` caches the hashes of the structures that it has created, which it then avoids.
    """

    def __init__(
        self,
        language: EditLanguage,
        dataset: Dataset,
        loss: str,
        scheduler: ChunkScheduler,
        target_factors: Array | None = None,
    ) -> None:
        grammar, tables, operators = language
        self._tables, self._operators, self._takes_log = tables, operators, loss == "log_mse"
        self._scheduler, self.row_count = scheduler, len(dataset)
        interpreter = get_interpreter(include_adjoint_operators(operators), is_approximate=True)
        self._executor = BlockExecutor(grammar, np.float64, 0, interpreter, AUTODIFF_CODE_FACTOR)
        indices = np.arange(-(-len(dataset) // ROW_MULTIPLE) * ROW_MULTIPLE)
        rows = dataset.take(indices % len(dataset))
        # Expression trees are evaluated without the conversion to the target's unit.
        unit = get_output_unit(grammar.problem)
        self._target = unit.convert_to_si(rows.target.values.astype(np.float64))
        weights = np.pad(np.sqrt(compute_residual_weights(loss, dataset)), (0, len(rows) - len(dataset)))
        self._weights = weights / (1.0 if self._takes_log else np.abs(weights * self._target).max() or 1.0)
        self._log_weights = self._weights * np.abs(self._target)
        row_factors = 1.0 if target_factors is None else target_factors[indices % len(dataset)]
        self._target = self._target * row_factors
        self._weights /= 1 if self._takes_log else row_factors
        self._reweighter = None
        if isinstance(loss, FunctionLoss):
            self._reweighter = Reweighter(loss, rows.target.values, weights, unit, row_factors)
        self._log_probability = LOGARITHM_PROBABILITY * (loss == "relative_mse")
        self._blocks = self._executor.pack_blocks(rows.inputs, len(rows))
        self.graph = create_graph(tables, self._executor.vm, self._blocks)
        self.visited = np.zeros(VISITED_CACHE_SIZE, np.uint32)
        self._workspaces: list[Workspace] = []
        self._vms, self._fill_scheduler = [self._executor.vm], ChunkScheduler(scheduler.max_threads)
        self._enumerated: Bank | None = None
        self.excluded_operators: tuple[int, ...] = ()

    def exclude_operators(self, operators: tuple[int, ...]) -> Array:
        """Screen no entry that has one of `operators` from now on, and return which productions have one."""
        self.excluded_operators, tables = operators, self._tables
        return np.logical_or.reduceat(np.isin(tables.bodies, operators), tables.body_starts[:-1])

    def _find_usable_columns(self) -> Array:
        """Return whether each column's entry is without the `excluded_operators`."""
        trees = self.bank.trees
        is_excluded = np.isin(trees.nodes[: trees.starts[-1]], self.excluded_operators)
        entries = self._columns.records["entry"] % len(trees.sizes)  # that of an unused column may be stale
        return np.asarray(~np.logical_or.reduceat(is_excluded, trees.starts[:-1])[entries])

    def compute_outputs(self, trees: Population, thread: int = 0) -> Array:
        """Return the [tree, row] outputs of expression trees, with the workspace of `thread`."""
        outputs = np.empty((len(trees.sizes), len(self._target)))
        tables = self._tables
        code = self._executor.grammar.tables._replace(
            productions=tables.code, steps=tables.steps, literals=tables.literals, output_steps=(0, 0)
        )
        run_tiles(code, self._vms[thread], trees, self._blocks, len(self._blocks), outputs)
        return outputs

    def set_bank(self, bank: Bank, max_columns: int | None, derived_share: float = 0.0) -> None:
        """Screen up to `max_columns` columns of the enumerated `bank` from now on.

        Of the random edits other than deletions, `derived_share` apply a `derived` production.
        """
        if bank is self._enumerated:
            return
        records, self.bank, self._enumerated = list_columns(bank)[:max_columns], bank, bank
        self._columns = allocate_columns(LEARNT_TILES * TILE_WIDTH + len(records), len(self._target))
        self._priors = np.zeros(len(self._columns.records))
        self._write_columns(records, LEARNT_TILES * TILE_WIDTH)
        self._learnt_tiles = 0
        is_leaf = (np.diff(bank.trees.starts) == 1) & (bank.records["role"] != CONSTANT)
        leaves = np.unique(records["entry"][is_leaf[records["entry"]]])
        outputs = self.compute_outputs(flat_tree.take_programs(bank.trees, leaves))
        is_usable = (np.isfinite(outputs) & (outputs != 0)).all(axis=1)
        is_usable &= (outputs != outputs[:, :1]).any(axis=1)
        self._leaves = leaves[is_usable], outputs[is_usable]
        self._wrappers = list_wrappers(self._tables, bank, self._executor.grammar.is_derived, derived_share)
        self._workspaces = []

    def set_learnt_entries(self, learnt: LearntBank) -> None:
        """Screen the entries of `learnt` too, in place of earlier ones. A higher weight raises the score."""
        assert self._enumerated is not None
        records = learnt.columns[: LEARNT_TILES * TILE_WIDTH].copy()
        bonuses = 1 + np.minimum(LEARNT_BONUS * learnt.weights[records["entry"]], 1)
        records["entry"] += len(self._enumerated.records)
        self.bank = self._enumerated.append_entries(learnt.bank)
        self._learnt_tiles = -(-len(records) // TILE_WIDTH)
        self._priors[: LEARNT_TILES * TILE_WIDTH] = 0
        self._write_columns(records, 0)
        self._priors[: len(records)] *= bonuses
        self._workspaces = [work._replace(bank=self.bank.trees) for work in self._workspaces]

    def _write_columns(self, records: Array, start: int) -> None:
        """Evaluate the columns that `records` describe, and store them from index `start` on."""
        self._columns.records[start : start + len(records)] = records
        self._priors[start : start + len(records)] = 1 / (records["size"] + INSERTION_SIZE)

        def fill_range(thread: int, first_group: int, end_group: int) -> None:
            for first in range(first_group * _FILL_COLUMNS, end_group * _FILL_COLUMNS, _FILL_COLUMNS):
                trees = flat_tree.take_programs(
                    self.bank.trees, records["entry"][first : first + _FILL_COLUMNS]
                )
                fill_columns(self.compute_outputs(trees, thread), self._columns, start + first)

        thread_count = self._fill_scheduler.choose_thread_count(
            group_count := -(-len(records) // _FILL_COLUMNS)
        )
        self._vms += [self._executor.clone().vm for _ in range(thread_count - len(self._vms))]
        tasks = [partial(fill_range, thread) for thread in range(thread_count)]
        self._fill_scheduler.run_chunks(group_count, tasks, lambda: True)

    def _create_workspace(self) -> Workspace:
        vm = self._executor.clone().vm
        derivatives = allocate_autodiff_workspace(self._operators, vm)
        return Workspace(
            create_graph(self._tables, vm, self._blocks),
            create_linearization(derivatives, self._takes_log, self._target, self._weights),
            create_screener(self._columns, bool(self._tables.by_role[CONSTANT] != NONE)),
            *(create_exponent_solver(*self._leaves), self._wrappers, self.bank.trees, self.visited),
            *(np.zeros(MAX_EDITED_SIZE, np.int64), np.zeros((3 * MAX_EDITED_SIZE, 2), np.int64)),
            flat_tree.allocate_population(1, 2 * MAX_EDITED_SIZE),
        )

    def _choose_tiles(self, options: EditOptions, parent_count: int, rng: np.random.Generator) -> Array:
        """Return the [parent, tile] mask of the learnt tiles, the most probable ones and a few others."""
        is_chosen = np.zeros((parent_count, tile_count := len(self._columns.tiles)), np.bool_)
        first_other = min(LEARNT_TILES + options.head_tiles, tile_count)
        is_chosen[:, : self._learnt_tiles] = is_chosen[:, LEARNT_TILES:first_other] = True
        other_count = tile_count - first_other
        others = other_count * rng.random((parent_count, min(options.random_tiles, other_count))) ** 1.5
        is_chosen[np.arange(parent_count)[:, None], first_other + others.astype(np.int64)] = True
        return is_chosen

    def _compute_row_factors(self, parents: list[Tree]) -> Array | None:
        """Return any [parent, row] ratios of the outputs that edits see to the true ones; NaN omits a row."""
        return None

    def edit_programs(
        self, parents: list[Tree], options: EditOptions, limits: Limits, key: int
    ) -> Population:
        """Return the offspring of `parents` within `limits`. They depend on `key`, and not on the threads."""
        rng = np.random.default_rng(key)
        is_screened = self._choose_tiles(options, len(parents), rng)
        takes_log = rng.random(len(parents)) < self._log_probability
        priors = self._priors * (1 + PRIOR_NOISE * rng.random(len(self._priors)))
        problems, factors = None, self._compute_row_factors(parents)
        if self._reweighter and parents:
            outputs = self._executor.run_programs(flat_tree.build_population(parents), self._blocks)
            problems = self._reweighter.linearize_loss(
                outputs if factors is None else outputs / np.nan_to_num(factors, nan=1)
            )
        if self.excluded_operators:
            priors *= self._find_usable_columns()
        column_sizes, requests = self._columns.records["size"].copy(), []
        for index, parent in enumerate(parents):
            scores = priors * (column_sizes <= max(limits.size - parent.size - 2, 1))
            candidates = np.zeros(options.site_count * TILE_WIDTH, CANDIDATE_DTYPE)
            tiles = np.flatnonzero(is_screened[index])
            requests.append(ScreeningRequest(parent, key + index, tiles, scores, candidates))

        def adapt_model(model: Linearization, index: int) -> Linearization:
            if problems:
                model = model._replace(target=problems[0][index], weights=problems[1][index])
            elif takes_log[index]:
                model = model._replace(takes_log=True, weights=self._log_weights)
            return model if factors is None else _scale_rows(model, factors[index])

        results = self._run_requests(requests, adapt_model, options, limits)
        populations = []
        for length, (nodes, values, starts, sizes, losses), hashes in results:
            count = length.item()
            populations.append(Population(nodes, values, starts[: count + 1], sizes[:count], losses[:count]))
            self.visited[hashes[:count] % VISITED_CACHE_SIZE] = hashes[:count] >> 32
        return flat_tree.concatenate_populations(*populations) if parents else flat_tree.build_population([])

    def _run_requests(
        self,
        requests: list[ScreeningRequest],
        adapt_model: Callable[[Linearization, int], Linearization],
        options: EditOptions,
        limits: Limits,
    ) -> list[Offspring]:
        """Return the offspring of each request. `adapt_model` gives the error model of one, by its index.

        With more threads than requests, several screen the sites of one parent, and the last to end edits it.
        """
        max_part_count = max(self.row_count // MIN_ROWS_PER_PART, 1)
        part_count = min(-(-self._scheduler.max_threads // max(len(requests), 1)), max_part_count)
        pending_parts = [list(range(part_count)) for _ in requests]  # `pop` is atomic
        results = [_allocate_offspring(request.parent) for request in requests]

        def edit_range(work: Workspace, start: int, end: int) -> None:
            for index, part in (divmod(item, part_count) for item in range(start, end)):
                request, adapted = requests[index], work._replace(model=adapt_model(work.model, index))
                root = screen_parent(adapted, request, part, part_count)
                if pending_parts[index].pop() == 0 and root != NONE:
                    create_offspring(adapted, request, root, options, limits, results[index])

        thread_count = self._scheduler.choose_thread_count(item_count := len(requests) * part_count)
        while len(self._workspaces) < thread_count:
            self._workspaces.append(self._create_workspace())
        tasks = [partial(edit_range, work) for work in self._workspaces[:thread_count]]
        self._scheduler.run_chunks(item_count, tasks, lambda: True)
        return results


def _scale_rows(model: Linearization, factors: Array) -> Linearization:
    """Return `model` with the same residuals, for outputs that are multiplied by `factors`."""
    weights = np.where(np.isnan(factors), 0, model.weights / (1 if model.takes_log else factors))
    return model._replace(target=model.target * np.nan_to_num(factors, nan=1), weights=weights)


def _allocate_offspring(parent: Tree) -> Offspring:
    """Return an empty buffer for the offspring of `parent`."""
    population = flat_tree.allocate_population(MAX_OFFSPRING, MAX_OFFSPRING * (len(parent.nodes) + 40))
    return Offspring(np.zeros(1, np.int64), population, np.zeros(MAX_OFFSPRING, np.uint64))
