"""The second error model of a search under `loss = auto`, whose own loss is `mse`."""

from itertools import compress

from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.runtime.fitness.evaluator import EvaluationOptions, FitnessEvaluator
from gramgp.runtime.postprocessing.pruning import build_rescored_archive
from gramgp.runtime.selection.archive import SizeArchive

# By precision, the highest `relative_mse` of a solution. It allows for cancellation, as in exp(x) - 1.
MAX_SOLUTION_LOSSES = {64: 1e-12, 32: 1e-9}


class AlternativeErrorModel:
    """An evaluator of `relative_mse` on the rows of a search, with an archive of the best programs.

    The context replaces `evaluator` together with its own, and `reevaluate_archive` replaces `archive`, so no
    strategy may keep a reference to either.
    """

    def __init__(self, evaluator: FitnessEvaluator) -> None:
        self.evaluator = evaluator
        self.archive = SizeArchive(evaluator.settings.max_size)
        self.max_solution_loss = MAX_SOLUTION_LOSSES[evaluator.settings.precision]

    def has_reached_stop_at(self) -> bool:
        """Return whether the best archived loss is at most the `stop_at` of `evaluator`."""
        stop_at = self.evaluator.settings.stop_at
        return stop_at is not None and self.archive.best_loss <= stop_at

    def select_exact_trees(self, trees: list[Tree]) -> list[Tree]:
        """Return those of `trees` that reach `max_solution_loss` when refitted, with their new constants."""
        population = build_population(trees)
        self.evaluator.evaluate(population, EvaluationOptions(fits_to_convergence=True))
        return list(compress(population.extract_trees(), population.losses <= self.max_solution_loss))

    def reevaluate_archive(self) -> None:
        """Refit the archived programs, after the rows of `evaluator` have changed."""
        if trees := self.archive.list_trees():
            self.archive = build_rescored_archive(trees, self.evaluator)
