"""Finalizes a run with custom objectives from the results of its search, without evaluating them again."""

from operator import attrgetter

import numpy as np
from attrs import evolve

from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.training import create_output_model, fit_single_model
from gramgp.runtime.execution.requirement_messages import describe_failed_requirement
from gramgp.runtime.execution.run import FinalizedPrograms, Finalizer, RunSpec
from gramgp.runtime.fitness.custom.evaluator import CustomEvaluator
from gramgp.runtime.model.program import Program
from gramgp.runtime.search.budget import StopReason
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.selection.archive import ParetoArchive
from gramgp.support.errors import GramgpError

type _Entry = tuple[Tree, list[float]]  # a program and its objective values, where lower is better


class CustomFinalizer(Finalizer):
    """Reports the Pareto front of `evaluator`, and recommends the best program by the first objective."""

    def __init__(self, spec: RunSpec, context: SearchContext, evaluator: CustomEvaluator) -> None:
        super().__init__(spec, context)
        self._evaluator = evaluator

    def get_archive(self) -> ParetoArchive:
        return self._evaluator.front

    def finalize(self, has_front: bool) -> FinalizedPrograms:
        """Return the front's programs and the best of them. Raises GramgpError if the front is empty."""
        evaluator, budget, stop_at = self._evaluator, self.context.budget, self.settings.stop_at
        if not evaluator.front.trees:
            if cause := describe_failed_requirement(self.context):
                raise GramgpError(f"none of {budget.evaluations:,} programs had a finite fitness{cause}")
            raise GramgpError(f"the fitness was finite for none of {budget.evaluations:,} programs")
        if evaluator.is_noisy and budget.stop_reason is not StopReason.SOLVED:
            entries = self._rank_by_means()
        else:
            entries = sorted(_list_entries(evaluator.front), key=lambda entry: entry[1])
        programs, trees = [self._create_program(*entry) for entry in entries], [tree for tree, _ in entries]
        front, model = tuple(sorted(programs, key=attrgetter("size"))), self._create_model(programs[0])
        is_solved = stop_at is not None and entries[0][1][0] <= evaluator.sign * stop_at
        return FinalizedPrograms(programs[0], front, None, model, budget.seconds, trees, is_solved)

    def _rank_by_means(self) -> list[_Entry]:
        """Return the Pareto front of a noisy fitness by running means, over the archive and the population.

        The program with the best upper confidence bound on its first objective comes first.
        """
        evaluator = self._evaluator
        trees = [*evaluator.front.trees, *self.context.main_deme.population.extract_trees()]
        texts = evaluator.format_programs(build_population(trees))
        estimates = map(evaluator.running_means.get_estimate, texts)
        known = [(tree, *estimate) for tree, estimate in zip(trees, estimates, strict=True) if estimate]
        best, _, means = min(known, key=lambda entry: (entry[1], entry[0].size))
        front = ParetoArchive()
        front.add(build_population([entry[0] for entry in known]), np.array([entry[2] for entry in known]).T)
        others = [entry for entry in _list_entries(front) if entry[1] != means.tolist()]
        return [(best, means.tolist()), *others]

    def _create_program(self, tree: Tree, scores: list[float]) -> Program:
        """Return the program of `tree` with its objective values in the user's signs, and any test loss."""
        pairs = zip(self.spec.objectives, scores, strict=False)  # a single objective is followed by the size
        values = tuple(0.0 - score if objective.maximize else score for objective, score in pairs)
        program = evolve(self.context.create_program(tree), train_loss=values[0], objectives=values)
        if self.spec.test and self.spec.objectives[0].kind == "loss":
            return evolve(program, test_loss=self._create_model(program).compute_loss(self.spec.test))
        return program

    def _create_model(self, program: Program) -> Ensemble:
        """Return `program` as a model, which is fitted to the training rows if there are any."""
        if self.spec.train is not None:
            return fit_single_model(program, self.spec.train, self.settings.loss)
        return create_output_model(program)


def _list_entries(front: ParetoArchive) -> list[_Entry]:
    return list(zip(front.trees, front.objectives.T.tolist(), strict=True))
