"""Refits some constants of a formula while the others are held, and estimates their covariance."""

import math
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree, build_population
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.generalization.leave_one_out import RELATIVE_STEP
from gramgp.runtime.fitness.losses import compute_row_weights
from gramgp.runtime.fitness.native import PointwiseEvaluator

MAX_STEPS, STEP_SIZES = 8, (1, 0.3)  # of Gauss-Newton
CONVERGED_DEVIANCE = 0.1  # a step that would gain less is not taken
EXACT_FIT_DEVIANCE = 10  # the most that a rise in the loss from 0 to that of an exact fit can count
MIN_EIGENVALUE = 1e-13  # of the normalized Gram matrix, which may be singular
# A constant whose finite difference is below this share of the output gets the longer relative step.
WEAK_DIFFERENCE, WEAK_STEP = 1e-11, 0.1
MAX_MAGNITUDE = 1e70  # of a weighted derivative or residual, so that products of their squares are finite


class ConstantFit(NamedTuple):
    """A tree with its loss, and the uncertainty of its free constants, which are at the indices `nodes`."""

    tree: Tree
    loss: float
    nodes: Array
    covariance: Array  # of the constants' relative errors
    degrees_of_freedom: float
    noise: float  # the loss, or more if the fit is exact, so that rounding errors are not significant

    def compute_deviance(self, loss: float) -> float:
        """Return twice the fall in log-likelihood from this fit to one with `loss`, or 0 for a rise."""
        return self.degrees_of_freedom * math.log1p(max(loss - self.loss, 0) / self.noise)

    def predict_deviance(self, z_score: float) -> float:
        """Return the deviance of moving a constant by `z_score` standard errors, and refitting the others."""
        return self.degrees_of_freedom * math.log1p(z_score * z_score / self.degrees_of_freedom)


class ConstantRefitter:
    """Fits constants by Gauss-Newton steps, on the rows and the regression loss of `evaluator`."""

    def __init__(self, evaluator: PointwiseEvaluator) -> None:
        self._evaluator = evaluator
        self._weights = compute_row_weights(evaluator.settings.loss, evaluator.dataset)
        dataset = evaluator.dataset
        shares = self._weights if dataset.sigmas is None else dataset.frequencies / dataset.frequencies.sum()
        self.row_count = 1 / float(shares @ shares)  # Kish's effective size
        if evaluator.scale:  # more rows do not make a shift by outliers significant
            self.row_count /= 1 + self.row_count * evaluator.scale.outlier_bias / 2

    def refit(self, tree: Tree, loss: float, nodes: Array) -> ConstantFit:
        """Fit the nonzero constants at `nodes` of `tree`, whose loss is `loss`.

        If the rows cannot determine the constants, the result has no free ones.
        """
        evaluator, degrees = self._evaluator, max(self.row_count - len(nodes), 1)
        min_noise = max(evaluator.exact_fit_loss * degrees / EXACT_FIT_DEVIANCE, np.finfo(float).tiny)
        if not len(nodes) or degrees == 1 or loss == np.inf:
            return ConstantFit(tree, loss, nodes[:0], np.empty((0, 0)), degrees, max(loss, min_noise))
        for step in range(MAX_STEPS + 1):
            jacobian, residuals = self._linearize(tree, nodes, noise := max(loss, min_noise))
            norms = np.maximum(np.linalg.norm(jacobian, axis=1), 1 / MAX_MAGNITUDE)
            jacobian /= norms[:, None]
            eigenvalues, eigenvectors = np.linalg.eigh(jacobian @ jacobian.T)
            inverse = (eigenvectors / np.maximum(eigenvalues, MIN_EIGENVALUE)) @ eigenvectors.T
            changes = inverse @ (gradient := jacobian @ residuals)
            if step == MAX_STEPS or degrees * (gradient @ changes) <= CONVERGED_DEVIANCE * loss / noise:
                break
            trials = [
                move_constants(tree, nodes, size * changes / norms, evaluator.grammar) for size in STEP_SIZES
            ]
            best_trial, best_loss = find_best_tree(trials, evaluator)
            if not (best_loss < loss and best_trial.values[nodes].all()):
                break
            tree, loss = best_trial, best_loss
        return ConstantFit(tree, loss, nodes, inverse / np.outer(norms, norms) / degrees, degrees, noise)

    def _linearize(self, tree: Tree, nodes: Array, noise: float) -> tuple[Array, Array]:
        """Return the [constant, row] Jacobian for relative changes at `nodes`, and the residuals.

        Both are weighted so that the squares of the residuals sum to about the loss divided by `noise`.
        """
        evaluator = self._evaluator
        outputs, target = evaluator.perturb_constants(tree, nodes, RELATIVE_STEP)
        with np.errstate(all="ignore"):
            residuals, jacobian = target - outputs[0], (outputs[1:] - outputs[0]) / RELATIVE_STEP
            weights = self._weights / noise
            if scale := evaluator.scale:
                rows = scale.linearize_loss(outputs[0])
                residuals = rows.residuals
                weights *= rows.curvatures * scale.compute_slope(float(scale.weights @ rows.values))
            threshold = WEAK_DIFFERENCE / RELATIVE_STEP * np.abs(outputs[0]).max()
            if (is_weak := np.abs(jacobian).max(axis=1) < threshold).any():
                outputs, _ = evaluator.perturb_constants(tree, nodes[is_weak], WEAK_STEP)
                jacobian[is_weak] = (outputs[1:] - outputs[0]) / WEAK_STEP
            if evaluator.settings.loss == "mae":  # an absolute error is its square divided by its magnitude
                weights /= np.maximum(np.abs(residuals), noise)
            weighted = np.vstack((jacobian, residuals)) * np.sqrt(weights)
        weighted[~(np.abs(weighted) < MAX_MAGNITUDE)] = 0
        return weighted[:-1], weighted[-1]


def find_best_tree(trees: list[Tree], evaluator: FitnessEvaluator) -> tuple[Tree, float]:
    """Return the first of `trees` with the lowest loss, and that loss. No constant is fitted."""
    evaluator.measure_losses(population := build_population(trees))
    return trees[population.losses.argmin()], float(population.losses.min())


def move_constants(tree: Tree, nodes: Array, relative_changes: Array, grammar: CompiledGrammar) -> Tree:
    """Return a copy of `tree` with the constants at `nodes` changed by `relative_changes`, within bounds.

    A constant keeps its value if the new one would not be finite.
    """
    values = tree.values.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        moved = np.clip(values[nodes] * (1 + relative_changes), *get_bounds(tree, nodes, grammar))
    values[nodes] = np.where(np.isfinite(moved), moved, values[nodes])
    return tree._replace(values=values)


def get_bounds(tree: Tree, nodes: Array | int, grammar: CompiledGrammar) -> tuple[Array, Array]:
    """Return the lower and upper bounds of the constants at `nodes` of `tree`."""
    productions = grammar.productions[tree.nodes[nodes] % LEVEL_UNIT]
    return productions["low"], productions["high"]
