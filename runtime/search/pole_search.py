"""Tests whether the data has a true pole, such as that of `y = 1 / x`, which `poles = avoid` would reject."""

from contextlib import closing

import numpy as np
from attrs import evolve

from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.dsl.types import Type
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.evaluator_factory import create_compiled_evaluator
from gramgp.runtime.fitness.losses import compute_loss
from gramgp.runtime.postprocessing.constant_rounding import measure_tree
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.generation_loop import GenerationLoop
from gramgp.runtime.search.strategies import SearchStrategy, create_strategies
from gramgp.runtime.selection.archive import SizeArchive

DECISION_GENERATION = 20  # the generation of the main search at which the trial search runs
TRIAL_GENERATIONS = 10  # the length of the trial search, which allows poles
TRIAL_TIME_FRACTION = 0.03  # the trial search's time limit, as a fraction of `max_seconds`
MAX_LOSS_RATIO = 0.1  # relative to the lowest loss of an accepted program of up to twice the size
MAX_RESIDUAL_RATIO = 0.2  # relative to the target's median absolute deviation, which ignores outliers


class PoleDetectionStrategy(SearchStrategy):
    """At `DECISION_GENERATION`, allows poles if an input has both signs and a much better fit needs one."""

    def step(self) -> bool:
        """At `DECISION_GENERATION`, allow poles if an input crosses 0 and a trial search favours a pole."""
        context = self.context
        if context.budget.generation == DECISION_GENERATION and context.evaluator.avoids_poles:
            columns = context.evaluator.dataset.inputs.values()
            inputs = (column.values for column in columns if column.type.is_assignable_to(Type.REAL))
            crosses_zero = any((values < 0).any() and (values > 0).any() for values in inputs)
            if crosses_zero and find_rejected_program(context):
                context.update_evaluator(avoids_poles=False)
        return True


def find_rejected_program(context: SearchContext) -> Tree | None:
    """Run a short search that allows poles, and return a far better program that `context` rejects."""
    evaluator, dataset, settings = context.evaluator, context.evaluator.dataset, context.settings
    generations = min(context.budget.generation // 2, TRIAL_GENERATIONS)
    seconds = settings.max_seconds and TRIAL_TIME_FRACTION * settings.max_seconds
    settings = evolve(settings, generations=generations, max_evaluations=None, max_seconds=seconds)
    settings = evolve(settings, bias="off", track_vote=False)
    with closing(create_compiled_evaluator(context.grammar, dataset, settings)) as trial_evaluator:
        trial_evaluator.add_requirements(evaluator.requirements)
        trial = SearchContext(trial_evaluator, None, 0, context.budget.is_halted)
        list(GenerationLoop(trial, create_strategies(trial), None).iterate_generations())
    return next(
        (tree for tree in trial.archive.list_trees() if needs_pole(tree, evaluator, context.archive)), None
    )


def needs_pole(tree: Tree, evaluator: FitnessEvaluator, archive: SizeArchive) -> bool:
    """Return whether `evaluator` rejects `tree`, although it fits far better than those of `archive`."""
    if measure_tree(tree, evaluator) < np.inf:
        return False
    dataset, settings = evaluator.dataset, evaluator.settings
    outputs, target = evaluator.compute_outputs(build_population([tree]), dataset)[0], dataset.target.values
    loss = compute_loss(settings.loss, outputs, dataset)
    if scale := evaluator.scale:
        inlier_loss = scale.compute_inlier_losses(scale.evaluate_excess(outputs).values).sum()
        loss, target = scale.convert_excess(inlier_loss + scale.outlier_loss), scale.optima
    max_loss = MAX_LOSS_RATIO * archive.losses[min(2 * tree.size, settings.max_size)]
    max_residual = MAX_RESIDUAL_RATIO * np.median(np.abs(target - np.median(target)))
    return bool(loss < max_loss and np.median(np.abs(outputs - target)) < max_residual)
