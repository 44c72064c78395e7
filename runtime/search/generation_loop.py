"""The generation loop of a single population, or of one island."""

from collections.abc import Generator

import numpy as np

from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.tracking import compute_vote_statistics
from gramgp.runtime.postprocessing.model_selection import find_solution
from gramgp.runtime.postprocessing.pruning import build_rescored_archive
from gramgp.runtime.search.budget import StopReason
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.history import GenerationStatistics
from gramgp.runtime.search.state import IslandState, RunState, SearchState
from gramgp.runtime.search.strategies import GeneticStrategy, SearchStrategy


class GenerationLoop:
    """Steps each strategy once per generation, until the search is solved, exhausted or out of budget.

    A state can be resumed only if it was taken while `is_checkpointable`, which is between generations.
    """

    def __init__(self, context: SearchContext, steps: list[SearchStrategy], test: Dataset | None) -> None:
        """`steps` holds the strategies in order. `test` is used only for the statistics of `track_vote`."""
        self._context, self._strategies, self._test = context, steps, test
        self._checked_losses, self._has_solution = b"", False  # the archive's losses at the last check
        self.is_checkpointable = True

    def iterate_generations(self) -> Generator[GenerationStatistics]:
        """Run generations, and yield the history row of each that is complete or is the first.

        A fitness error or Ctrl-C in the user's code ends the generation as a timeout would, so that the
        programs evaluated before it are kept, and is then raised.
        """
        context, deme, test, vote = self._context, self._context.main_deme, self._test, None
        while (is_first := not deme.age) or not self.should_stop():
            self.is_checkpointable = False
            for strategy in self._strategies:
                if isinstance(strategy, GeneticStrategy) and not is_first and self._is_solved():
                    context.budget.generation += 1  # an earlier strategy has made its offspring needless
                elif not strategy.step():
                    break
            else:
                self.is_checkpointable = True
            if self.is_checkpointable or is_first:
                if context.settings.track_vote:
                    evaluator, seed = context.evaluator, context.budget.generation
                    vote = compute_vote_statistics(deme.population, deme.fitness, evaluator, test, seed)
                yield context.record_generation(vote)
        if context.budget.error:
            raise context.budget.error

    def should_stop(self) -> bool:
        """Return whether the search is over, and record the reason in the budget if it has none yet."""
        budget = self._context.budget
        if budget.stop_reason is None and self._is_solved():
            budget.stop_reason = StopReason.SOLVED
        is_open_ended = budget.stop_reason is None and self._context.settings.generations is None
        if is_open_ended and any(strategy.is_exhausted for strategy in self._strategies):
            budget.stop_reason = StopReason.EXHAUSTED
        evaluations = sum(strategy.max_evaluations for strategy in self._strategies)
        budget.stop_reason = budget.stop_reason or budget.find_reached_limit(evaluations)
        return budget.stop_reason is not None

    def _is_solved(self) -> bool:
        """Return whether a program reaches `stop_at` on all training rows, and not by interpolating them.

        Under `loss = auto` an exact fit must also be exact in relative terms, once it is refitted to them.
        """
        context, settings, data = self._context, self._context.settings, self._context.data
        if settings.stop_at is None:
            return False
        # A `stop_at` above the loss of an exact fit is a tolerance that the user has given in `mse`.
        alternative = context.alternative if settings.stop_at <= context.evaluator.exact_fit_loss else None
        if not (context.has_reached_stop_at() or (alternative and alternative.has_reached_stop_at())):
            return False
        if settings.recommend == "loss" and not context.is_sampled and not alternative:
            return True
        losses = context.archive.losses.tobytes() + (
            alternative.archive.losses.tobytes() if alternative else b""
        )
        if losses != self._checked_losses:
            front = context.archive.get_front()
            if alternative:
                trees = alternative.select_exact_trees(context.list_archived_trees())
                front = build_rescored_archive(trees, context.evaluator).get_front() if trees else []
            solution = find_solution(front, context.evaluator, settings.recommend)
            is_solved = solution is not None
            if solution and data and context.is_sampled:
                model = context.create_model(solution[0])
                is_solved = model.compute_loss(data.sampler.dataset) <= settings.stop_at
            self._checked_losses, self._has_solution = losses, is_solved
        return self._has_solution

    def get_search_state(self) -> SearchState:
        """Return a snapshot of the context and of every strategy."""
        state = self._context.get_state()
        for strategy in self._strategies:
            state = strategy.save_state(state)
        return state

    def set_search_state(self, state: SearchState) -> None:
        """Restore the context and every strategy, before the first generation."""
        read = self._context.set_state(state)
        for strategy in self._strategies:
            strategy.load_state(state, read)

    def get_state(self) -> RunState:
        """Return the state of a run that has this loop as its only island."""
        seconds, history = self._context.budget.seconds, self._context.history.copy()
        search = self.get_search_state() if self._context.main_deme.age else None
        return RunState(seconds, history, [IslandState(search)], np.inf, search.generation if search else -1)

    def set_state(self, state: RunState) -> None:
        """Restore the only island of `state`. Raise ValueError if it has several."""
        [island] = state.islands
        if island.search:
            self.set_search_state(island.search)
