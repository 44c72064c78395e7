"""`bias = semantic` for Boolean programs and rules: local searches whose edits are screened on bits."""

import random
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, Tree, build_population
from gramgp.runtime.bit_screening.bank import sample_derivations
from gramgp.runtime.bit_screening.bit_grammar import BitGrammar, list_gates
from gramgp.runtime.bit_screening.local_search import LocalSearch, WalkRequest
from gramgp.runtime.fitness.losses import compute_row_weights
from gramgp.runtime.fitness.native import NativeEvaluator
from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.state import SearchState
from gramgp.runtime.search.strategies import SearchStrategy
from gramgp.runtime.serialization import PopulationReader, validate_array_shape

MAX_ROWS = 4096  # on which edits are screened
WEIGHTED_ROW_FACTOR = 4  # unequal weights are represented by this many times as many rows
COUNTEREXAMPLES_PER_WALK = 64
EDITS_PER_PROGRAM, MAX_EDITS = 5, 2000  # in one generation: for each program of the population, and in all
WALK_COUNT = 2  # in one generation
DONOR_COUNT = 2  # archived programs whose subtrees join the bank, besides those of the parents
MAX_SHRINKING_FAILURES = 2  # consecutive walks that find no smaller solution


class WalkPlan(NamedTuple):
    """The parents and the cost function of a kind of walk."""

    population_share: float  # of the parents; the others come from the archive
    size_costs: tuple[float, float]  # the range of the cost of one unit of size
    tolerance: float  # the greatest rise in cost that an edit may cause, in units of size

    def draw_size_cost(self, rng: random.Random) -> float:
        """Return a log-uniform value in `size_costs`."""
        low, high = self.size_costs
        return float(low * (high / low) ** rng.random())


# Size costs are in the best program's errors per unit of size, in errors, and in rows per unit of size.
EXACT_PLAN = WalkPlan(0.75, (0.02, 0.4), 4.5)  # with `recommend = loss`
NOISY_PLAN = WalkPlan(0.5, (0.2, 1.5), 2.0)
SHRINKING_PLAN = WalkPlan(0.0, (0.1, 0.6), 2.5)


class BitScreeningStrategy(SearchStrategy):
    """Improves a few programs by walks of screened edits. The results immigrate to the active deme.

    Each edit that a walk tries counts as one evaluation, except while the first solution is being shrunk.
    """

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        self._edit_count = min(EDITS_PER_PROGRAM * context.settings.population, MAX_EDITS) // WALK_COUNT
        self.max_evaluations = WALK_COUNT * (self._edit_count + 1) + 1
        self._counterexamples = np.empty(0, np.int64)  # rows of the evaluator's dataset, the latest first
        self._bit_grammar: BitGrammar | None = None
        self._rows_per_loss = self._rows_per_error = 1.0  # screened rows, which differ if rows have weights
        self._scheduler = ChunkScheduler(context.settings.thread_count)

    def close(self) -> None:
        self._scheduler.close()

    def step(self) -> bool:
        """Run the walks and evaluate their results. Return False if time ran out."""
        context, deme = self.context, self.context.active_deme
        # Until a program beats the smallest, as in parity, walks would only undo the population's drift.
        min_front_length = 2 if context.settings.recommend == "loss" else 1
        if not deme.age or len(deme.archive.get_front()) < min_front_length:
            return True
        rng, was_solved = random.Random(context.draw_key()), context.has_reached_stop_at()
        search, requests = self._prepare_walks(bit_grammar := self._get_bit_grammar(), rng)
        results = search.run_walks(requests, deme.limits, self._scheduler)
        search.reward_entries(context.learnt_subtrees)
        context.budget.evaluations += WALK_COUNT * self._edit_count
        population = build_population([result.tree for result in results])
        if context.evaluate(population).evaluated_count < WALK_COUNT:
            return False
        deme.immigrants += population.extract_trees()
        for result, loss in zip(results, population.losses, strict=True):
            if result.is_exact and loss > 0 and len(context.evaluator.dataset) > MAX_ROWS:
                self._add_counterexamples(result.tree)
        if context.has_reached_stop_at() and not was_solved and not context.archive.best_loss:
            solution = self._shrink_solution(bit_grammar, context.archive.list_trees()[-1], rng)
            context.evaluate(build_population([solution]))
        return True

    def _prepare_walks(
        self, bit_grammar: BitGrammar, rng: random.Random
    ) -> tuple[LocalSearch, list[WalkRequest]]:
        """Choose the parents, and return their bank and a request for a walk from each."""
        context, deme = self.context, self.context.active_deme
        trees, losses = zip(*deme.archive.get_front(), strict=True)
        errors, sizes = np.array(losses) * self._rows_per_loss, np.array([tree.size for tree in trees])
        is_exact = context.settings.recommend == "loss"
        plan, unit = (
            (EXACT_PLAN, (errors[-1] + 1) / sizes[-1]) if is_exact else (NOISY_PLAN, self._rows_per_error)
        )
        size_costs = [unit * plan.draw_size_cost(rng) for _ in range(WALK_COUNT)]
        parents = [
            deme.population.extract_tree(rng.randrange(len(deme.population.sizes)))
            if rng.random() < plan.population_share
            else trees[(errors + size_cost * sizes).argmin()]
            for size_cost in size_costs
        ]
        donors = rng.choices(trees, k=DONOR_COUNT)
        samples = self._remove_inconsistent(sample_derivations(bit_grammar, context.draw_key()))
        search = LocalSearch(bit_grammar, parents + donors, context.learnt_subtrees, samples)
        requests = [WalkRequest(self._edit_count, x, plan.tolerance, context.draw_key()) for x in size_costs]
        return search, requests

    def _shrink_solution(self, bit_grammar: BitGrammar, tree: Tree, rng: random.Random) -> Tree:
        """Return the smallest program without errors on the screened rows that walks from `tree` find."""
        context, plan, failure_count = self.context, SHRINKING_PLAN, 0
        while failure_count < MAX_SHRINKING_FAILURES:
            samples = self._remove_inconsistent(sample_derivations(bit_grammar, context.draw_key()))
            search = LocalSearch(bit_grammar, [tree], context.learnt_subtrees, samples)
            cost = plan.draw_size_cost(rng) * bit_grammar.row_count / tree.size
            request = WalkRequest(WALK_COUNT * self._edit_count, cost, plan.tolerance, context.draw_key())
            [result] = search.run_walks([request], context.active_deme.limits, self._scheduler)
            is_smaller = result.is_exact and result.tree.size < tree.size
            tree, failure_count = (result.tree, 0) if is_smaller else (tree, failure_count + 1)
        return tree

    def _remove_inconsistent(self, samples: Population) -> Population:
        """Return `samples` without any whose dimensions are inconsistent."""
        return generator.remove_inconsistent(samples) if (generator := self.context.generator) else samples

    def _get_bit_grammar(self) -> BitGrammar:
        """Return the grammar on the rows to screen, which is rebuilt when they or the evaluator change."""
        evaluator = self.context.evaluator
        assert isinstance(evaluator, NativeEvaluator)
        if self._bit_grammar is None or self._bit_grammar.executor is not evaluator.executor:
            weights = compute_row_weights(evaluator.settings.loss, evaluator.dataset)
            rows = _select_rows(weights)
            rows = np.append(self._counterexamples, rows)[: len(rows)]
            self._bit_grammar = BitGrammar(
                evaluator.executor, evaluator.dataset.take(rows), evaluator.settings.thread_count
            )
            self._rows_per_loss, self._rows_per_error = (
                len(rows) / weights.sum(),
                max(len(rows) / len(weights), 1),
            )
        return self._bit_grammar

    def _add_counterexamples(self, tree: Tree) -> None:
        """Add rows that `tree` gets wrong to those that are screened, of which they fill at most half."""
        evaluator = self.context.evaluator
        [outputs] = evaluator.compute_outputs(build_population([tree]), evaluator.dataset)
        rows = np.flatnonzero(outputs != evaluator.dataset.target.values)[:COUNTEREXAMPLES_PER_WALK]
        self._counterexamples, self._bit_grammar = (
            np.append(rows, self._counterexamples)[: MAX_ROWS // 2],
            None,
        )

    def save_state(self, state: SearchState) -> SearchState:
        return evolve(state, counterexamples=self._counterexamples if len(self._counterexamples) else None)

    def load_state(self, state: SearchState, read: PopulationReader) -> None:
        if state.counterexamples is not None:
            rows = validate_array_shape("counterexamples", state.counterexamples, -1, dtype=np.int64)
            if ((rows < 0) | (rows >= (row_count := len(self.context.evaluator.dataset)))).any():
                raise ValueError(f"counterexamples: expected indices below {row_count}")
            self._counterexamples = rows


def _select_rows(weights: Array) -> Array:
    """Return at most `MAX_ROWS` indices of shuffled rows, by systematic resampling if `weights` differ."""
    if weights.min() == weights.max():
        return np.arange(min(len(weights), MAX_ROWS))
    count = min(WEIGHTED_ROW_FACTOR * len(weights), MAX_ROWS)
    return np.asarray(weights.cumsum().searchsorted(np.arange(0.5, count) * weights.sum() / count))


def create_bit_screening_strategies(context: SearchContext) -> list[SearchStrategy]:
    """Return the strategy if `bias = semantic` and a compiled grammar of classes has a gate with operands."""
    evaluator, grammar = context.evaluator, context.grammar
    if context.settings.bias != "semantic" or not isinstance(evaluator, NativeEvaluator) or grammar.params:
        return []
    gates = grammar.productions[list_gates(grammar) if evaluator.dataset.class_count else []]
    has_operator = ((gates["end_slot"] > gates["first_slot"]) & (gates["size"] > 0)).any()
    return [BitScreeningStrategy(context)] if has_operator else []
