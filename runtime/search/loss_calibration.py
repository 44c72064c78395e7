"""Calibrates a robust loss to the residuals of a program: Huber's threshold, and the outliers' share."""

import numpy as np
from attrs import evolve

from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.runtime.fitness.evaluator import EvaluationOptions, FitnessEvaluator
from gramgp.runtime.fitness.function_losses.loss import MEDIAN_TO_DEVIATION, FunctionLoss
from gramgp.runtime.fitness.function_losses.scale import LossScale
from gramgp.runtime.postprocessing.model_selection import select_model
from gramgp.runtime.postprocessing.pruning import build_rescored_archive
from gramgp.runtime.search.context import SearchContext

STALE_RATIO = 2  # a search recalibrates when a scale has changed by this factor
MAX_REFITS, CONVERGED_RATIO = 12, 1.05  # of the alternation between Huber's threshold and the constants


def _measure_error_scale(tree: Tree, evaluator: FitnessEvaluator) -> float:
    """Return the robust standard deviation of the residuals of `tree`, from their weighted median.

    The smallest residual is omitted for each constant, as a fit can make that many 0.
    """
    scale = evaluator.scale
    assert scale is not None
    errors = np.abs(evaluator.compute_outputs(build_population([tree]), evaluator.dataset)[0] - scale.optima)
    level = min(0.5 + evaluator.count_fitted_values(tree) / len(errors) / 2, 0.75)
    median = np.quantile(errors, level, weights=scale.weights, method="inverted_cdf")
    minimum = scale.calibration.get_min_error_scale(evaluator.settings.precision)
    return float(np.fmax(MEDIAN_TO_DEVIATION * median, minimum))


def is_calibration_stale(context: SearchContext, tree: Tree) -> bool:
    """Return whether calibrating to `tree` would change the threshold or the inliers' loss substantially."""
    evaluator, scale = context.evaluator, context.evaluator.scale
    assert scale is not None
    error_scale = _measure_error_scale(tree, evaluator)
    calibration = evolve(
        scale.calibration, error_scale=error_scale, reference=context.create_model(tree).compute_outputs
    )
    updated = LossScale(FunctionLoss(scale.loss.definition, calibration), evaluator.dataset)
    remainder = updated.inlier_loss + updated.outlier_loss - scale.outlier_loss
    ratios = [remainder / updated.inlier_loss] if updated.inlier_loss else []
    ratios += [error_scale / scale.calibration.error_scale] * calibration.adapts_threshold
    return not all(1 / STALE_RATIO < ratio < STALE_RATIO for ratio in ratios)


def calibrate_search(context: SearchContext, tree: Tree) -> Tree:
    """Make `tree` the reference of the context's loss, and return it refitted to any new threshold.

    The losses of the context's programs are then out of date.
    """
    error_scale = _measure_error_scale(tree, context.evaluator)
    for _ in range(MAX_REFITS):
        context.calibrate_loss(error_scale, tree)
        assert context.evaluator.scale is not None
        if not context.evaluator.scale.calibration.adapts_threshold:
            break
        population = build_population([tree])
        context.evaluator.evaluate(population, EvaluationOptions(fits_to_convergence=True))
        tree = population.extract_tree(0) if population.losses[0] < np.inf else tree
        previous, error_scale = error_scale, _measure_error_scale(tree, context.evaluator)
        if 1 / CONVERGED_RATIO < error_scale / previous < CONVERGED_RATIO:
            break
    return tree


def calibrate_results(context: SearchContext) -> None:
    """Calibrate a finished search to the program that it would recommend, and rescore its archives."""

    def rescore_archives(reference: Tree) -> None:
        trees = [calibrate_search(context, reference), *context.archive.list_trees()]
        context.island_archives = [
            build_rescored_archive(archive.list_trees(), context.evaluator)
            for archive in context.island_archives
            if archive.best_loss < np.inf
        ]
        trees += [*archive.list_trees() for archive in context.island_archives]
        context.main_deme.archive = build_rescored_archive(trees, context.evaluator)

    rescore_archives(context.archive.list_trees()[-1])
    if front := context.archive.get_front():
        rescore_archives(select_model(front, context.evaluator, context.settings.recommend)[0])
