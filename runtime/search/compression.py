"""The searches for the formula that a grammar with `derived` productions describes most briefly."""

from collections.abc import Callable

import numpy as np

from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.dsl.derivation.derived_productions import has_derived_productions
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.postprocessing.model_selection import LAW_RESIDUAL, MAX_LAW_SIZE
from gramgp.runtime.screening import episodes
from gramgp.runtime.screening.noise_test import NoiseTest
from gramgp.runtime.screening.screened_search import ScreenedSearch
from gramgp.runtime.search.alternative import AlternativeErrorModel
from gramgp.runtime.search.context import SearchContext

COMPRESSION_ROWS = 512
PLATEAU_RATIO = 1.2  # if formulas above MAX_LAW_SIZE divide the loss by more, the residuals are not noise

type ErrorModel = SearchContext | AlternativeErrorModel


class Compression:
    """Many formulas fit a law to within its noise. These searches look for the one of shortest description.

    `searches` has one for each of `models`, which `create_search` builds on the first of `rows`. It is empty
    unless the grammar has `derived` productions and the run recommends one formula by its description.
    """

    def __init__(
        self,
        context: SearchContext,
        models: list[ErrorModel],
        rows: Dataset,
        create_search: Callable[[Dataset, ErrorModel], ScreenedSearch],
    ) -> None:
        self._context, self._noise_test = context, NoiseTest(rows.take(slice(COMPRESSION_ROWS)))
        settings, grammar = context.settings, context.grammar
        recommends_formula = settings.recommend == "description" and settings.vote_size < 2
        applies = recommends_formula and has_derived_productions(grammar.problem) and not grammar.params
        self._models = models if applies else []
        self._noise_results: dict[
            ErrorModel, tuple[Tree, bool]
        ] = {}  # for the best program at the latest test
        self.searches = [create_search(self._noise_test.rows, model) for model in self._models]
        for search in self.searches:
            max_complexity = settings.max_size + episodes.FIRST_CONSTANT_COST
            search.start_episode(max_complexity, episodes.FIRST_CONSTANT_COST, uses_description=True)

    def is_due(self) -> bool:
        """Return whether there are searches, and a small formula seems to leave only a little noise."""
        return any(map(self._leaves_only_noise, self._models))

    def _leaves_only_noise(self, model: ErrorModel) -> bool:
        """Return whether a small formula of `model` fits closely, and larger ones find no more structure."""
        losses, max_loss = model.archive.losses, LAW_RESIDUAL * model.evaluator.constant_loss
        if not losses[: MAX_LAW_SIZE + 1][-1] < min(PLATEAU_RATIO * losses[-1], max_loss):
            return False
        best = model.archive.list_trees()[-1]
        if model not in self._noise_results or self._noise_results[model][0] is not best:
            [outputs] = model.evaluator.compute_outputs(build_population([best]), self._noise_test.rows)
            self._noise_results[model] = best, self._noise_test.is_noise(outputs)
        return self._noise_results[model][1]

    def select_search(self) -> ScreenedSearch:
        """Return the search of the error model under which the archived programs are more likely."""
        context = self._context
        if context.alternative is None:
            return self.searches[0]
        scale = np.exp(np.log(np.abs(context.evaluator.dataset.target.values, dtype=float)).mean())
        is_relative = context.archive.best_loss**0.5 / scale > context.alternative.archive.best_loss**0.5
        return self.searches[int(is_relative)]

    def offer_programs(self, search: ScreenedSearch, trees: list[Tree]) -> None:
        """Add `trees` to `search`, and the archived programs too if it is new."""
        if trees := trees + ([] if search.queue.front else self._context.list_archived_trees()):
            search.add_programs(build_population(trees), normalizes=True)

    def list_concise_trees(self) -> list[Tree]:
        """Return the programs on each search's front of loss and description length."""
        return [*search.queue.list_front() for search in self.searches]
