"""`bias = semantic` for formulas: best-first searches whose edits are chosen by screening a bank."""

import random
from functools import cache, partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.compiler.ir.production_tables import Limits
from gramgp.dsl.analysis.params import list_group_columns
from gramgp.dsl.ast.unit import FREE_UNIT
from gramgp.dsl.config.settings import Settings, is_regression_loss
from gramgp.dsl.units.declared_units import list_constant_units
from gramgp.runtime.constraints.constraint import Constraint
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.group_sampling import GroupSampler
from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler
from gramgp.runtime.learning.learnt_subtrees import MAX_LEARNT_SIZE
from gramgp.runtime.postprocessing.algebraic_simplifier import AlgebraicSimplifier
from gramgp.runtime.postprocessing.model_selection import (
    LAW_RESIDUAL,
    MAX_INEXACT_POLE_SIZE,
    ROWS_PER_INEXACT_NODE,
)
from gramgp.runtime.screening import episodes
from gramgp.runtime.screening.bank import Bank, enumerate_bank
from gramgp.runtime.screening.learnt_entries import LearntBank, build_learnt_bank, list_subtrees
from gramgp.runtime.screening.operator_tables import EditLanguage, build_edit_language
from gramgp.runtime.screening.program_editor import ProgramEditor
from gramgp.runtime.screening.schedule import SearchSchedule
from gramgp.runtime.screening.screened_search import (
    EXPLORATION,
    REFINEMENT,
    SHORT_EXPLORATION,
    Batch,
    ScreenedSearch,
)
from gramgp.runtime.search.compression import Compression, ErrorModel
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.pole_search import needs_pole
from gramgp.runtime.search.state import SearchState, SemanticState
from gramgp.runtime.search.strategies import SearchStrategy
from gramgp.runtime.selection.archive import SizeArchive
from gramgp.runtime.serialization import PopulationReader
lazy from gramgp.runtime.constraints.dimensions import DimensionConstraint
lazy from gramgp.runtime.screening.dimensional_bank import enumerate_dimensional_bank
lazy from gramgp.runtime.screening.param_editor import ParamEditor
lazy from gramgp.runtime.screening.scaling_symmetry import find_scaling_symmetry

EXPLORATION_ROWS, MAX_SCREENED_ROWS = 128, 2048
COMPRESSION_SHARE = 0.3  # of a generation's offspring, while a law with noise is likely
DERIVED_SHARE_FACTOR, MAX_DERIVED_SHARES = 5.0, (0.6, 0.15)  # the limits are by whether it is a refinement

OFFSPRING_PER_INDIVIDUAL = 8  # in a generation, for each program of the genetic population
BANK_CAPACITIES = 1200, 5000
BANK_GROWTH_GENERATIONS = 24, 11  # from which the bank has its full capacity, by whether a law is likely
MAX_REFINEMENT_COLUMNS = 1500
MIN_BATCH_SIZE = 4  # a search with fewer new offspring is idle
MAX_IMMIGRANTS = 5  # to the genetic population, in a generation

UNDECIDED_GENERATIONS = 4  # in which a law counts as likely anyway
NATS_PER_NODE = 0.005
HOMOGENEOUS_TOLERANCE = 0.1  # of ln(loss), within which the homogeneous searches are favoured
MIN_REWARDED_RESIDUAL = 1e-5  # below it a series still gains digits, but comes no closer to a law

# Poles are allowed only for a formula that is too small to interpolate the rows. One that is not exact is
# considered once in a period of generations, and must be smaller still.
POLE_CHECK_PERIOD, ROWS_PER_EXACT_NODE = 16, 2


class _PendingBatch(NamedTuple):
    """A batch that is being fitted, with its search and its cost in the schedule."""

    search: ScreenedSearch
    batch: Batch
    cost: float


class SemanticStrategy(SearchStrategy):
    """Divides each generation's edits among an exploration and a refinement for each error model.

    The refinements fill the context's archives. Each receives the best programs of every other search.
    With units, each error model also has a pair of homogeneous searches, which give no `[?]` constant a
    dimension. They are the only ones if the grammar has no such constant.

    With `derived` productions, each error model also has a search in the `Compression`.

    A batch is finished only after the next has been created, so other threads can fit one while this thread
    runs the Python code of another. The order is the same for any number of threads.
    """

    def __init__(self, context: SearchContext, language: EditLanguage) -> None:
        super().__init__(context)
        self._language, self._min_size = language, int(context.grammar.tables.min_sizes[0, -1])
        self._error_models: list[ErrorModel] = [context, *filter(None, [context.alternative])]
        problem = context.grammar.problem
        self._symmetry = find_scaling_symmetry(problem) if context.evaluator.dimensions else None
        is_mixed = self._symmetry is not None and FREE_UNIT in list_constant_units(problem)
        # One for each pair of searches. The pairs from `_first_general` on admit every consistent program.
        self._models = self._error_models * (1 + is_mixed)
        self._first_general = len(self._models) - len(self._error_models)
        self._scheduler = ChunkScheduler(context.settings.thread_count)
        self._explorations: list[ScreenedSearch] = []
        self._refinements: list[ScreenedSearch] = []
        self._compressions: list[ScreenedSearch] = []
        self._is_law = True  # whether a law was likely at the start of this generation
        self._pending: _PendingBatch | None = None  # None between generations
        self._accurate_trees: list[Tree] = []  # found in this generation
        self._schedule = SearchSchedule(2 * len(self._models))  # of the explorations, then the refinements
        self._banks: dict[bool, tuple[int, Bank]] = {}  # with their capacities, by whether homogeneous
        self._targets = b""  # of the rows for which the searches were created
        self._loss = context.settings.loss  # for which they were created; a calibration replaces it

    @property
    def max_evaluations(self) -> int:  # type: ignore[override]
        """The offspring of the next generation."""
        return self._count_offspring(self.context.budget.generation + 1)

    def _count_offspring(self, generation: int) -> int:
        """Return the number of offspring in `generation`. It grows at first, to suit a small budget."""
        return min(generation, OFFSPRING_PER_INDIVIDUAL) * self.context.settings.population

    def close(self) -> None:
        self._scheduler.close()
        self._close_evaluators()

    def _close_evaluators(self) -> None:
        for search in self._explorations + self._compressions:
            search.get_evaluator().close()

    def _list_searches(self) -> list[ScreenedSearch]:
        return self._explorations + self._refinements + self._compressions

    def _create_searches(self) -> None:
        """Replace the searches by new ones on the rows of the context's evaluator."""
        context, dataset = self.context, self.context.evaluator.dataset
        self._close_evaluators()
        self._targets, self._banks = dataset.target.values.tobytes(), {}
        self._loss = context.settings.loss
        self._constant_losses = np.array([model.evaluator.constant_loss for model in self._models])
        few_rows, many_rows = map(self._draw_rows, (EXPLORATION_ROWS, MAX_SCREENED_ROWS))
        simplifier = AlgebraicSimplifier(context.grammar, dataset)
        problem = context.grammar.problem
        is_constrained = problem.constants or problem.requirements or context.evaluator.dimensions
        profile = SHORT_EXPLORATION if is_constrained else EXPLORATION

        def create_search(
            rows: Dataset, model: ErrorModel, constraint: Constraint | None = None
        ) -> ScreenedSearch:
            """Return a search with an evaluator of its own, which allows poles and adds no penalty."""
            assert context.data is not None
            settings = model.evaluator.settings
            search_settings = evolve(settings, recommend="loss", precision=64)
            get_evaluator = repeat(context.data.create_evaluator(rows, False, search_settings)).__next__
            editor = self._create_editor(rows, settings, constraint is not None)
            return ScreenedSearch(editor, get_evaluator, simplifier, profile, constraint)

        self._explorations, self._refinements = [], []
        for index, model in enumerate(self._models):
            is_homogeneous = self._symmetry is not None and index < len(self._error_models)
            constraint = DimensionConstraint(context.grammar, 0) if is_homogeneous else None
            editor = self._create_editor(many_rows, model.evaluator.settings, is_homogeneous)
            self._refinements.append(
                ScreenedSearch(
                    editor, partial(getattr, model, "evaluator"), simplifier, REFINEMENT, constraint
                )
            )
            self._explorations.append(search := create_search(few_rows, model, constraint))
            search.start_episode(self._min_size + episodes.FIRST_COMPLEXITY, episodes.FIRST_CONSTANT_COST)
        self._compression = Compression(context, self._error_models, many_rows, create_search)
        self._compressions = self._compression.searches

    def _draw_rows(self, count: int) -> Dataset:
        """Return up to `count` of the evaluator's rows in random order: whole groups, with a `per` param."""
        context, rows = self.context, self.context.evaluator.dataset
        if list_group_columns(context.grammar.problem):
            rows = GroupSampler(rows, list(context.grammar.params.values()), context.seed).draw_sample(count)
        return rows.take(np.random.default_rng([context.seed, 5]).permutation(len(rows))[:count])

    def _create_editor(self, rows: Dataset, settings: Settings, is_homogeneous: bool) -> ProgramEditor:
        """Return an editor of `rows`. That of a homogeneous search has each row in random base units."""
        edited_rows, factors = rows, None
        if self._symmetry and is_homogeneous:
            edited_rows, factors = self._symmetry.randomize_units(
                rows, np.random.default_rng([self.context.seed, 6])
            )
        if self.context.data and self.context.grammar.params:
            evaluator = self.context.data.create_evaluator(rows, False, evolve(settings, recommend="loss"))
            return ParamEditor(self._language, edited_rows, evaluator, self._scheduler, factors)
        return ProgramEditor(self._language, edited_rows, settings.loss, self._scheduler, factors)

    def step(self) -> bool:
        """Create this generation's offspring, from generation 1 on; return False if time runs out."""
        context, budget = self.context, self.context.budget
        if not budget.generation or context.archive.best_loss == np.inf:
            return True
        has_same_rows = context.evaluator.dataset.target.values.tobytes() == self._targets
        if not has_same_rows or context.settings.loss is not self._loss:
            self._create_searches()
        rng, self._accurate_trees = random.Random(context.draw_key()), []
        end = budget.evaluations + self._count_offspring(budget.generation)
        self._import_archives()
        self._is_law = self._is_law_likely()
        prepare_editor = cache(partial(self._prepare_editor, self._update_learnt_bank()))
        searches, favoured = self._explorations + self._refinements, self._list_favoured_searches()
        idle_count = 0  # batches with few offspring, as a finite language gives in the end
        reserved_count, solver = int(COMPRESSION_SHARE * (end - budget.evaluations)), None
        while idle_count < len(searches) and not solver:
            if (max_count := end - budget.evaluations - reserved_count * self._is_compressing()) <= 0:
                break
            if not budget.has_time():
                self._advance_pipeline(None)
                return False
            prepare_editor(search := searches[index := self._schedule.select_search()])
            if self._pending and self._pending.search is search and self._is_episode_over(search):
                solver = self._advance_pipeline(None)
            pending = self._start_batch(search, max_count, rng)
            self._schedule.charge_batch(index, pending.cost, favoured)
            idle_count += len(pending.batch.population.sizes) < MIN_BATCH_SIZE
            solver = self._advance_pipeline(pending) or solver
        if solver := self._advance_pipeline(None) or solver:
            self._share_programs(solver.prune_solution(rng), solver)
        if self._is_compressing():
            prepare_editor(search := self._compression.select_search())
            if not self._run_compression(search, end, rng):
                return False
        self._check_poles()
        return True

    def _run_compression(self, search: ScreenedSearch, end: int, rng: random.Random) -> bool:
        """Run `search` up to `end` evaluations; return False if time runs out."""
        budget, offspring_count = self.context.budget, MIN_BATCH_SIZE
        self._compression.offer_programs(search, self._accurate_trees)
        while (
            (has_time := budget.has_time()) and offspring_count >= MIN_BATCH_SIZE and budget.evaluations < end
        ):
            pending = self._start_batch(search, end - budget.evaluations, rng)
            offspring_count = len(pending.batch.population.sizes)
            self._advance_pipeline(pending)
        self._advance_pipeline(None)
        self.context.concise_trees = self._compression.list_concise_trees()
        return has_time

    def _list_favoured_searches(self) -> Array:
        """Return the indices of the explorations if a law is likely, or else that of the first refinement.

        With both kinds of search, they are all explorations if there is no noise, and otherwise the
        homogeneous searches for as long as those fit about as well as the others.
        """
        first, count = self._first_general, len(self._models)
        if first and not self._is_noise_possible():
            return np.arange(count)
        if first:
            homogeneous, general = (
                _score_archive(self._refinements[index].archive, 0.0) for index in (0, first)
            )
            is_early = self.context.budget.generation <= UNDECIDED_GENERATIONS
            if is_early or homogeneous < general + HOMOGENEOUS_TOLERANCE:
                return np.array([*range(first), count])
        return np.arange(first, count) if self._is_law else np.array([count + first])

    def _get_bank(self, is_homogeneous: bool) -> Bank:
        """Return the enumerated bank, which is small at first so that an easy problem is solved early."""
        capacity = BANK_CAPACITIES[self.context.budget.generation >= BANK_GROWTH_GENERATIONS[self._is_law]]
        if self._banks.get(is_homogeneous, [0])[0] != capacity:
            if self._symmetry and is_homogeneous:
                rows = self._symmetry.create_probe_rows(self._explorations[0].get_evaluator().dataset)
                probe = ProgramEditor(self._language, rows, "mse", self._scheduler).compute_outputs
                bank = enumerate_dimensional_bank(
                    self._explorations[0].editor.graph, capacity, self._symmetry, probe
                )
            else:
                bank = enumerate_bank(self._explorations[-1].editor.graph, capacity)
            self._banks[is_homogeneous] = capacity, bank
        return self._banks[is_homogeneous][1]

    def _update_learnt_bank(self) -> LearntBank:
        """Evict the lightest learnt subtrees, and return the others as a bank, with their weights."""
        subtrees = self.context.learnt_subtrees
        subtrees.evict_entries()
        return build_learnt_bank(self._explorations[0].editor.graph, subtrees.trees, subtrees.weights)

    def _prepare_editor(self, learnt: LearntBank, search: ScreenedSearch) -> None:
        """Give the editor of `search` this generation's entries."""
        bank = self._get_bank(search.constraint is not None)
        max_columns = MAX_REFINEMENT_COLUMNS if search in self._refinements else None
        search.editor.set_bank(bank, max_columns, self._compute_derived_share(search))
        search.editor.set_learnt_entries(learnt)

    def _compute_derived_share(self, search: ScreenedSearch) -> float:
        """Return the share of the random edits of `search` that apply a `derived` production.

        Except in a compression it grows with their probability, so that light ones displace few other edits.
        """
        if search in self._compressions:
            return MAX_DERIVED_SHARES[0]
        grammar = self.context.grammar
        symbols, weights = grammar.productions["symbol"], grammar.productions["weight"]
        probability = (
            np.bincount(symbols, weights * grammar.is_derived) / np.bincount(symbols, weights).clip(1e-300)
        ).max()
        return min(
            DERIVED_SHARE_FACTOR * float(probability) ** 2, MAX_DERIVED_SHARES[search in self._refinements]
        )

    def _is_episode_over(self, search: ScreenedSearch) -> bool:
        return (
            search in self._explorations
            and search.parent_count >= episodes.PARENT_COUNTS[bool(self._symmetry)]
        )

    def _start_batch(self, search: ScreenedSearch, max_count: int, rng: random.Random) -> _PendingBatch:
        """Create up to `max_count` offspring of `search`, count them, and start to fit them."""
        seeds = self.context.archive.list_trees()[:1]
        if self._is_episode_over(search):
            seeds += self._start_episode(search, rng)
        if not search.queue.front:
            search.add_programs(build_population(seeds))
        offspring = search.create_offspring(rng, seeds)
        if len(offspring.sizes) > max_count:
            offspring = flat_tree.take_programs(offspring, np.arange(max_count))
        self.context.budget.evaluations += len(offspring.sizes)
        cost = (len(offspring.sizes) + 10) * (search.editor.row_count + 100) / 10_000
        return _PendingBatch(search, search.start_batch(offspring), cost)

    def _advance_pipeline(self, pending: _PendingBatch | None) -> ScreenedSearch | None:
        """Finish any pending batch, which `pending` replaces. Return its search if that is newly solved.

        The best programs of the batch are shared, and the bank learns from them.
        """
        previous, self._pending = self._pending, pending
        if previous is None:
            return None
        context, (search, batch, cost) = self.context, previous
        records, significant, accurate = search.finish_batch(batch, search not in self._explorations)
        limits = Limits(context.settings.max_depth, min(MAX_LEARNT_SIZE, context.settings.max_size))
        for subtree in [*list_subtrees(search.editor.graph, tree, limits) for tree in significant]:
            context.learnt_subtrees.add_weight(subtree, 1.0)
        score = self._measure_archives() if records else 0.0
        self._share_programs(records, search)
        self._accurate_trees += accurate
        if search not in self._compressions:
            gain = score - self._measure_archives() if records else 0.0
            self._schedule.record_gain(self._list_searches().index(search), gain, cost)
        return search if search.has_new_solution else None

    def _start_episode(self, search: ScreenedSearch, rng: random.Random) -> tuple[Tree, ...]:
        """Start a random episode, which with units may be restricted, and return its seeds."""
        archived = self.context.list_archived_trees()
        episode = episodes.draw_episode(self._min_size, archived, rng)
        if self._symmetry:
            archived += search.archive.list_trees()
            episode = episodes.restrict_episode(episode, self._language.tables, archived, rng)
        search.start_episode(
            episode.max_complexity, episode.constant_cost, episode.excluded_operators, self._is_compressing()
        )
        return episode.seeds

    def _share_programs(self, trees: list[Tree], source: ScreenedSearch | None) -> None:
        """Give `trees` to each refinement but `source`, and pass the refinements' fronts to the context."""
        context = self.context
        receivers = self._refinements[0 if self._is_noise_possible() else self._first_general :]
        for search, model in zip(self._refinements, self._models, strict=True) if trees else ():
            if search is not source and search in receivers:
                search.add_programs(build_population(trees))
            count = model.archive.add(front := search.archive.select_better(model.archive))
            if count and model is context:
                context.improvement_count += count
                deme = context.main_deme
                deme.immigrants = (deme.immigrants + front.extract_trees())[-MAX_IMMIGRANTS:]

    def _import_archives(self) -> None:
        """Give the refinements the programs that other strategies and islands have archived."""
        for search, model in zip(self._refinements[self._first_general :], self._error_models, strict=True):
            new = model.archive.select_better(search.archive)
            self._share_programs(new.extract_trees(), None)
            search.archive.add(new)

    def _measure_archives(self) -> float:
        """Return the lowest ln(loss) with a penalty for size, averaged over the error models for a law."""
        scores = [
            _score_archive(model.archive, MIN_REWARDED_RESIDUAL * constant_loss)
            for model, constant_loss in zip(self._error_models, self._constant_losses, strict=False)
        ]
        return sum(scores) / len(scores) if self._is_law else scores[0]

    def _is_law_likely(self) -> bool:
        """Return whether a program is within `LAW_RESIDUAL`, or it is too early to tell."""
        losses = np.array([model.archive.best_loss for model in self._models])
        is_early = self.context.budget.generation <= UNDECIDED_GENERATIONS
        return is_early or bool((losses < LAW_RESIDUAL * self._constant_losses).any())

    def _is_compressing(self) -> bool:
        return self._is_noise_possible() and self._compression.is_due()

    def _is_noise_possible(self) -> bool:
        """Return whether no program is within `MIN_REWARDED_RESIDUAL`, so that the rows may be noisy."""
        return bool(self.context.archive.best_loss > MIN_REWARDED_RESIDUAL * self._constant_losses[0])

    def _check_poles(self) -> None:
        """Allow poles if an exploration has found a law that the context's evaluator rejects."""
        context, row_count = self.context, len(self.context.evaluator.dataset)
        is_due = context.budget.generation % POLE_CHECK_PERIOD == 0
        max_inexact_size = is_due * min(row_count / ROWS_PER_INEXACT_NODE, MAX_INEXACT_POLE_SIZE)
        for search, model, constant_loss in zip(
            self._explorations, self._models, self._constant_losses, strict=True
        ):
            for tree, loss in search.archive.get_front() if context.evaluator.avoids_poles else ():
                is_exact = loss <= search.get_evaluator().exact_fit_loss
                max_size = row_count / ROWS_PER_EXACT_NODE if is_exact else max_inexact_size
                is_law = tree.size <= max_size and loss < LAW_RESIDUAL * constant_loss
                if is_law and needs_pole(tree, model.evaluator, model.archive):
                    context.update_evaluator(avoids_poles=False)
                    self._share_programs([*other.archive.list_trees() for other in self._explorations], None)
                    return

    def save_state(self, state: SearchState) -> SearchState:
        searches = [search.get_state() for search in self._list_searches()]
        return evolve(
            state, semantic=SemanticState(self._schedule.table.copy(), searches) if searches else None
        )

    def load_state(self, state: SearchState, read: PopulationReader) -> None:
        if state.semantic:
            self._create_searches()
            self._schedule.set_state(state.semantic.schedule)
            for search, saved in zip(self._list_searches(), state.semantic.searches, strict=True):
                search.set_state(saved, read)


def _score_archive(archive: SizeArchive, min_loss: float) -> float:
    """Return the lowest ln(loss) in `archive` with a penalty for size. No loss counts as below `min_loss`."""
    losses = archive.losses.clip(min_loss + 1e-300, 1e300)
    return float((np.log(losses) + NATS_PER_NODE * np.arange(len(losses))).min())


def create_semantic_strategies(context: SearchContext) -> list[SearchStrategy]:
    """Return the strategy if `bias = semantic` applies to the formulas of `context`, and otherwise none."""
    settings = context.settings
    is_requested = settings.bias == "semantic" and is_regression_loss(settings.loss) and context.data
    language = build_edit_language(context.grammar) if is_requested and context.grammar.is_native else None
    return [SemanticStrategy(context, language)] if language else []
