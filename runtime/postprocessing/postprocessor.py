"""Applies threshold placement, constant snapping, rounding and algebraic simplification to a program."""

from functools import partial

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Tree
from gramgp.dsl.ast.expressions import Expression
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.native import OptimizingEvaluator
from gramgp.runtime.postprocessing.algebraic_simplifier import MAX_ATTEMPTS, AlgebraicSimplifier
from gramgp.runtime.postprocessing.constant_rounding import compute_loss_limit, measure_tree, round_constants
from gramgp.runtime.postprocessing.simple_values import SimpleValue
from gramgp.runtime.postprocessing.thresholds import MAX_REFINEMENT_PASSES, ThresholdRefiner, center_splits
lazy from gramgp.runtime.fitness.param_evaluator import ParamEvaluator
lazy from gramgp.runtime.postprocessing.constant_snapping import ConstantSnapper
lazy from gramgp.runtime.postprocessing.redundant_constants import normalize_redundant_constants


class Postprocessor:
    """Makes programs readable. After snapping, all steps together keep the loss within one tolerance."""

    def __init__(self, evaluator: FitnessEvaluator, thresholds: ThresholdRefiner) -> None:
        self._evaluator, self._thresholds = evaluator, thresholds
        self._simplifier = AlgebraicSimplifier(evaluator.grammar, evaluator.dataset)
        self._snapper = (
            ConstantSnapper(evaluator, self._simplifier)
            if isinstance(evaluator, OptimizingEvaluator)
            else None
        )

    def process(self, tree: Tree, refines_thresholds: bool, is_thorough: bool) -> tuple[Tree, Expression]:
        """Return `tree` simplified, with short constants and adjusted thresholds, and its expression.

        A constant such as `2 * pi` is one node of the tree. With `refines_thresholds`, the thresholds are
        also optimized on all training rows. Unless `is_thorough`, no constant snaps, only one normal form is
        tried, and each threshold is optimized once.
        """
        evaluator, snapper, covariance = self._evaluator, self._snapper, None
        loss, snapped = measure_tree(tree, evaluator), set[SimpleValue]()
        first_attempts, later_attempts = (MAX_ATTEMPTS, MAX_ATTEMPTS) if is_thorough else (1, 0)
        if evaluator.grammar.params and isinstance(evaluator, ParamEvaluator):
            tree = normalize_redundant_constants(tree, loss, evaluator)
        if snapper:
            fit = snapper.fit_normal_form(tree, loss, first_attempts)
            fit = snapper.snap_constants(fit) if is_thorough else fit
            tree, loss = fit.tree, fit.loss
            is_free = np.isin(fit.nodes, snapper.find_free_constants(tree))  # a fit may end on a simple value
            covariance = fit.covariance[np.ix_(is_free, is_free)] if is_free.any() else None
            snapped = snapper.list_simple_values(tree)
        tree = self._round_constants(center_splits(tree, loss, evaluator), loss, snapped, covariance)
        max_passes = MAX_REFINEMENT_PASSES if is_thorough else 1
        moved = self._thresholds.refine(tree, max_passes) if refines_thresholds else tree
        moved = self._thresholds.round_splits(moved)
        tree = moved if evaluator.satisfies_requirements(moved) else tree
        # Thresholds optimized on all rows may have raised the loss on the evaluator's sample.
        limit = max(compute_loss_limit(loss, evaluator), measure_tree(tree, evaluator))

        def is_acceptable(rewritten: Tree) -> bool:
            return measure_tree(rewritten, evaluator) <= limit

        simplify = partial(self._simplifier.simplify, is_acceptable=is_acceptable)
        expression, simplified = simplify(tree, max_attempts=later_attempts if snapper else first_attempts)
        constants = simplified.values[evaluator.find_constants(simplified)]
        if not np.isin(np.abs(constants), np.abs(tree.values)).all():
            # A folded product of constants has more digits than it needs.
            rounded = self._round_constants(simplified, loss, snapped)
            expression, simplified = simplify(rounded, is_rounded=True, max_attempts=later_attempts)
        if snapper and (snapped or not is_thorough):
            spell = partial(snapper.spell_constant, snapped)
            expression = self._simplifier.replace_numbers(expression, spell, is_acceptable, later_attempts)
        return simplified, expression

    def _round_constants(
        self, tree: Tree, loss: float, held: set[SimpleValue], covariance: Array | None = None
    ) -> Tree:
        """Return `tree` with constants rounded, except `held`. `covariance` is as in `round_constants`."""
        snapper = self._snapper
        nodes = snapper.find_free_constants(tree, held) if snapper else self._evaluator.find_constants(tree)
        return round_constants(tree, loss, self._evaluator, nodes, covariance)
