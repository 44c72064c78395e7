"""Trains one chain for each recipe of a portfolio, for a grammar that has trees or ridge experts."""

import math
import threading
from collections import Counter
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.reachability import is_native
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.config.settings import MAX_EXPERTS
from gramgp.runtime.boosting.chain import Chain
from gramgp.runtime.boosting.expert_forms import ExpertForms
from gramgp.runtime.boosting.feature_pairs import add_feature_pairs
from gramgp.runtime.boosting.features import BinnedFeatures, build_forest
from gramgp.runtime.boosting.fold_executor import FoldExecutor
from gramgp.runtime.boosting.forest import BinnedForest
from gramgp.runtime.boosting.formula_stage import MAX_SEARCH_ROWS, NODE_OPTIMISM, FormulaStage, SearchRequest
from gramgp.runtime.boosting.objective import evaluate_objective
from gramgp.runtime.boosting.ridge_stage import RidgeStage
from gramgp.runtime.boosting.ridge_terms import Basis, choose_terms, list_input_names
from gramgp.runtime.boosting.ridge_training import RIDGE_COUNT
from gramgp.runtime.boosting.ridges import MAX_TERMS
from gramgp.runtime.boosting.round_executor import RoundExecutor
from gramgp.runtime.boosting.trainer import ChainTrainer, TrainingContext
from gramgp.runtime.boosting.tree_stage import COARSE, DEEP, FINE, TreeShape, fit_trees
from gramgp.runtime.data.memory_checks import count_affordable_copies
from gramgp.runtime.model.program import Program

MAX_TERM_VALUES = 25_000_000  # terms times rows, which bounds the memory of a ridge stage
MAX_OPTIMISM_STEP, BISECTION_STEPS = 16.0, 16
MIN_CHAIN_EXPERTS = 250  # a smaller number of `experts` is not divided among chains
JOBS_PER_SEARCH_THREAD = 3  # the other threads fit the folds of the rounds that run beside a search


class Recipe(NamedTuple):
    """The stages of a chain: an evolved formula, then ridge experts, then trees. Each is optional."""

    formula_share: float = 0.0  # of the run's budget
    basis: Basis | None = None
    has_pairs: bool = False  # whether the trees may test sums of two inputs
    shape: TreeShape = COARSE


# The fastest and most often useful come first, as the budget may end the list. The first ranks the inputs.
RECIPES = (
    Recipe(),
    Recipe(basis=Basis.LINEAR),
    Recipe(formula_share=0.35, has_pairs=True),
    Recipe(has_pairs=True),
    Recipe(basis=Basis.HINGES),
    Recipe(shape=FINE),
    Recipe(has_pairs=True, shape=DEEP),
    Recipe(basis=Basis.SQUARES),
    Recipe(formula_share=0.25),
)


class _Round(NamedTuple):
    """The result of a recipe."""

    chain: Chain  # without its trees
    trees: tuple[BinnedForest, BinnedFeatures] | None
    validation_scores: Array
    leading_chain: Chain | None  # the leading formula alone, if this round has found it
    evaluation_count: int  # of any search


class PortfolioTrainer(ChainTrainer):
    """Each round fits a recipe in every fold, and keeps the last fold's chain.

    `terms` and `binned` are what the grammar allows in its ridge experts and trees. Either may be empty.

    Most rounds depend only on the first, so several are computed at once, and are then added in order.
    """

    def __init__(
        self, context: TrainingContext, forms: ExpertForms, terms: list[Expression], binned: BinnedFeatures
    ) -> None:
        task = context.task
        super().__init__(context, np.concatenate([fold.validation for fold in task.folds]))
        self._forms, self._terms, self._binned = forms, terms, binned
        self._require_experts(len(task.intercepts) if binned.features else 1)
        evolved = forms.evolved_problem
        self._formula_stage = FormulaStage(task, evolved, self._search_formula) if evolved else None
        self._search, self._feature_lock = context.search, threading.Lock()
        self._concurrent_count, jobs = self._count_concurrent_rounds(), context.settings.thread_count
        self._rounds = RoundExecutor(self._compute_round, self._concurrent_count)
        self._executor = FoldExecutor(
            task.folds, jobs, lambda: context.has_time() and not self._rounds.is_cancelled()
        )
        chain_count = max(int(min(self._max_experts, MAX_EXPERTS)) // MIN_CHAIN_EXPERTS, 1)
        # One expert is left for the leading formula, in case its own chain is not kept.
        self._chain_size = max((self._max_experts - 1) / chain_count, 1)
        self._recipes = list(filter(self._is_applicable, RECIPES))

    def _count_concurrent_rounds(self) -> int:
        """Return how many rounds may be computed at once. With `max_seconds`, a round's time is a budget."""
        if self._settings.max_seconds or not is_native(self._task.problem):
            return 1
        max_count = count_affordable_copies(self._task.round_bytes + 4 * MAX_TERM_VALUES)
        return max(min(self._settings.thread_count, len(RECIPES), max_count), 1)

    def _is_applicable(self, recipe: Recipe) -> bool:
        """Return whether the grammar has the first stage of `recipe`, and whether that stage is useful."""
        if recipe.formula_share:  # on classes, a second formula adds no accuracy
            return bool(self._formula_stage) and not (self._task.train.class_count and recipe is RECIPES[-1])
        if recipe.basis:
            return bool(self._terms) and (self._chain_size >= 2 * RIDGE_COUNT or not self._binned.features)
        return bool(self._binned.features)

    @property
    def is_finished(self) -> bool:
        return self.round_count >= len(self._recipes)

    @property
    def reported_validation_loss(self) -> float:
        return self.validation_loss

    def cancel_rounds(self) -> None:
        self._rounds.cancel_rounds()

    def close(self) -> None:
        self._rounds.close()
        self._executor.close()

    def run_round(self) -> None:
        result = self._rounds.get_round(self.round_count, self._find_dependent_round())
        chain = result.chain
        if result.trees:
            trees, binned = result.trees
            chain = evolve(chain, forest=build_forest(trees, binned.features, self._features))
        self._head = result.leading_chain or self._head or chain.take_first()
        self._chains.append(chain)
        self._validation_scores.append(result.validation_scores)
        self.round_count += 1
        self.evaluation_count += result.evaluation_count + len(chain) - len(chain.formulas)
        self._record_round(chain)

    def _find_dependent_round(self) -> int:
        """Return the first later round that needs the current one, or that `generations` rules out.

        The first round ranks the inputs, and for classes all earlier rounds guide a formula.
        """
        generations, has_classes = self._settings.generations, self._task.train.class_count > 0
        end = len(self._recipes) if generations is None else min(len(self._recipes), generations + 1)
        for index in range(self.round_count + 1, end):
            if not self.round_count or (has_classes and self._recipes[index].formula_share):
                return index
        return max(end, self.round_count + 1)

    def _compute_round(self, index: int) -> _Round:
        """Fit the recipe at `index`. Other rounds may be computed or added meanwhile."""
        task, recipe = self._task, self._recipes[index]
        chain, scores, leading_chain, trees, count = (
            Chain(task.intercepts),
            task.create_scores(),
            None,
            None,
            0,
        )
        if recipe.formula_share:
            is_leading = not any(earlier.formula_share for earlier in self._recipes[:index])
            chain, scores, count = self._evolve_formula(recipe.formula_share, is_leading, index)
            leading_chain = chain if is_leading else None
        fold_scores = [scores] * len(task.folds)
        if recipe.basis and (terms := self._choose_terms(recipe.basis)):
            ridges, fold_scores = RidgeStage(task, terms, self._executor, index).fit_experts(scores)
            chain = evolve(chain, ridges=ridges)
        pairs = zip(fold_scores, task.folds, strict=True)
        validation = np.hstack([values[:, fold.validation] for values, fold in pairs])
        if self._binned.features and not (chain.formulas and self._is_solved(validation)):
            with self._feature_lock:
                binned = (self._paired if recipe.has_pairs else None) or self._binned
            shape = recipe.shape._replace(max_leaves=self._forms.max_leaves)
            counts = int(not len(chain)), self._chain_size - len(chain)
            forest, validation = fit_trees(task, binned, fold_scores, shape, counts, self._executor, index)
            trees = forest, binned
        if chain.formulas and not len(task.folds[-1].validation):
            validation = self._remove_optimism(validation, chain.formulas[0].program)
        return _Round(chain, trees, validation, leading_chain, count)

    def _evolve_formula(self, share: float, is_leading: bool, key: int) -> tuple[Chain, Array, int]:
        """Return a chain of one formula from `share` of the budget, its scores, and the evaluations used."""
        task, stage, guide = self._task, self._formula_stage, None
        assert stage is not None
        chain, rows = stage.create_chain(), task.folds[-1].train
        scores, search_rows = task.create_scores(chain.intercepts), rows
        if task.train.class_count and self._chains and not len(task.folds[-1].validation):
            guide, search_rows = task.create_scores(), self._validation_rows
            weights, *_ = self._fit_weights(list(range(len(self._chains))))
            guide[:, search_rows] = np.average(self._validation_scores, axis=0, weights=weights)
        # The search sees a sample, so on a large table the other stages make better use of the time.
        share *= min(math.sqrt(MAX_SEARCH_ROWS / len(rows)), 1)
        program, count = stage.search_program(scores, search_rows, share, is_leading, key, guide)
        return stage.extend_chain(chain, scores, program, rows), scores, count

    def _search_formula(self, request: SearchRequest) -> tuple[list[Program], int]:
        """Run the search of `request`, on a share of the threads if other rounds run beside it."""
        if self._concurrent_count == 1:
            return self._search(request)
        jobs = max(self._settings.thread_count // JOBS_PER_SEARCH_THREAD, 1)
        request = request._replace(jobs=jobs, is_cancelled=self._rounds.is_cancelled)
        return self._executor.call_function(partial(self._search, request))

    def _remove_optimism(self, validation: Array, program: Expression) -> Array:
        """Return `validation` as if `program`, which was fitted to all rows, had left each row out.

        The scores move along the gradient until the loss has risen by `NODE_OPTIMISM` for each node.
        """
        task, rows = self._task, self._validation_rows
        scores = task.create_scores()
        scores[:, rows] = validation
        losses, descents, _ = evaluate_objective(task.objective, scores)
        nats, loss = NODE_OPTIMISM * Program(program, task.problem).size / len(task.train), losses[rows].sum()
        # Under a Gaussian likelihood, n nats a row multiply the squared error by about 1 + 2n.
        expected = loss + nats * (task.objective.weights[rows].sum() if task.train.class_count else 2 * loss)
        directions = descents / np.maximum(task.objective.weights, 1e-300)
        low, high = 0.0, MAX_OPTIMISM_STEP
        for _ in range(BISECTION_STEPS):
            step = (low + high) / 2
            is_short = task.sum_losses(scores - step * directions, rows) < expected
            low, high = (step, high) if is_short else (low, step)
        return np.asarray(validation - high * directions[:, rows])

    @cached_property
    def _importances(self) -> Counter[str]:
        """The number of splits on each input in the first chain."""
        counts, features = Counter[str](), list(self._features)
        for index, count in enumerate(np.bincount(self._chains[0].forest.features) if self._chains else ()):
            counts.update(dict.fromkeys(list_input_names(features[index], self._task.problem), int(count)))
        return counts

    @cached_property
    def _paired(self) -> BinnedFeatures | None:
        return add_feature_pairs(self._binned, self._task, self._importances, self._forms.allows_test)

    def _choose_terms(self, basis: Basis) -> list[Expression]:
        task = self._task
        max_count = min(MAX_TERMS, max(MAX_TERM_VALUES // len(task.train), 8))
        with self._feature_lock:
            return choose_terms(
                self._terms, basis, task, self._importances, self._forms.allows_term, max_count
            )
