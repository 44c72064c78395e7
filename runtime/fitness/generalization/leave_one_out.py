"""The leave-one-out loss of a formula, from the leverages of its constants' Jacobian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, Tree, repeat_tree
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.function_losses.scale import LossScale
from gramgp.runtime.fitness.losses import compute_row_weights

RELATIVE_STEP = 1e-7  # the finite-difference step, relative to the constant
RANK_TOLERANCE = 1e-11  # the threshold for the eigenvalues of the normalized Gram matrix
MAX_LEVERAGE = 1 - 1e-4
MAX_EVIDENCE_RATIO = 3  # over the number of Gaussian rows that would determine the loss as precisely
STUDENT_DEGREES = 4  # the degrees of freedom of the Student-t distribution
TRIMMED_ROWS = 2
MIN_ROBUST_OFFSET = -2  # the deviance has no minimum if most residuals are 0


class LeaveOneOutEstimate(NamedTuple):
    """The statistics of a formula's leave-one-out residuals that model selection uses."""

    optimism: float = 0.0  # the leave-one-out loss minus the training loss
    evidence_share: float = 1.0  # the effective share of the rows; below 1 if a few hold most of the loss
    robust_offset: float = 0.0  # the residuals' Student-t deviance per row, minus ln of their variance
    row_losses: Array | None = None  # the terms of the leave-one-out loss

    def compute_trimmed_gain(self, other: LeaveOneOutEstimate) -> float:
        """Return ln of this loss over `other`'s, without the `TRIMMED_ROWS` rows that favour `other` most."""
        losses, other_losses = self.row_losses, other.row_losses
        if losses is None or other_losses is None or len(losses) <= 2 * TRIMMED_ROWS:
            return np.inf
        rows = np.argpartition(other_losses - losses, TRIMMED_ROWS)[TRIMMED_ROWS:]
        return float(np.log(max(losses[rows].sum(), 1e-300)) - np.log(max(other_losses[rows].sum(), 1e-300)))


def compute_leverages(jacobian: Array) -> Array:
    """Return the diagonal of the hat matrix. `jacobian` is [constant, row], and may be rank deficient."""
    if not np.isfinite(scales := np.maximum(jacobian.max(axis=1), -jacobian.min(axis=1))).all():
        return compute_leverages(np.nan_to_num(jacobian, posinf=0, neginf=0))
    jacobian = jacobian / np.where(scales > 0, scales, 1)[:, None]
    gram = jacobian @ jacobian.T
    norms = np.sqrt(np.maximum(gram.diagonal(), 1))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
    is_kept = eigenvalues > RANK_TOLERANCE
    basis = ((eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T / norms) @ jacobian
    leverages: Array = np.einsum("ij,ij->j", basis, basis)
    return leverages


def evaluate_perturbed_trees(
    tree: Tree,
    nodes: Array,
    step: float,
    dataset: Dataset,
    loss: str,
    evaluate: Callable[[Population], Array],
) -> tuple[Array, Array]:
    """Return the outputs of `tree` and of a copy for each constant at `nodes`, and the target.

    A copy has its constant changed by the share `step`. `evaluate` returns float64 outputs of shape
    [program, row]. Outputs and target are transformed so that their differences are the residuals of `loss`.
    """
    variants = repeat_tree(tree, len(nodes) + 1)
    variants.values[variants.starts[1:-1] + nodes] += step * np.where(
        tree.values[nodes] == 0, 1, tree.values[nodes]
    )
    outputs, target = evaluate(variants), dataset.target.values
    with np.errstate(all="ignore"):
        if loss == "log_mse":
            return np.log(outputs), np.log(target)
        return (outputs / target, np.ones(len(target))) if loss == "relative_mse" else (outputs, target)


def estimate_leave_one_out(
    tree: Tree,
    constant_nodes: Array,
    dataset: Dataset,
    loss: str,
    evaluate: Callable[[Population], Array],
    scale: LossScale | None = None,
) -> LeaveOneOutEstimate:
    """Estimate the losses if each row were predicted with the constants fitted to the other rows.

    `evaluate` returns float64 outputs of shape [program, row]. A row that determines a constant alone
    cannot be predicted from the others, so its residual is its distance from the target's mean, or 1
    under `relative_mse`. A loss that a `fn` defines needs its `scale` on `dataset`.
    """
    outputs, target = evaluate_perturbed_trees(tree, constant_nodes, RELATIVE_STEP, dataset, loss, evaluate)
    if scale:
        return _estimate_function_loss(outputs, scale)
    weights = compute_row_weights(loss, dataset)
    with np.errstate(all="ignore"):
        leverages = compute_leverages((outputs[1:] - outputs[0]) * np.sqrt(weights))
        residuals = target - outputs[0]
        deviations = 1.0 if loss == "relative_mse" else target - weights @ target
        deleted = np.where(leverages < MAX_LEVERAGE, residuals / (1 - leverages), deviations)
        power = 1 if loss == "mae" else 2
        terms = weights * np.abs(deleted) ** power
        optimism = float(terms.sum() - weights @ np.abs(residuals) ** power)
        if not 0 < terms.sum() < np.inf:
            return LeaveOneOutEstimate(0.0 if terms.sum() == 0 else np.inf)
        squares = (deleted / terms.sum() ** (1 / power)) ** 2
    evidence_share = _compute_evidence_share(terms, power)
    if dataset.sigmas is not None:  # the residuals then have one distribution only in units of sigma
        shares = dataset.frequencies / dataset.frequencies.sum()
        squares, weights = (terms / terms.sum() / shares) ** (2 / power), shares
    robust_offset = _compute_student_deviance(squares, weights)
    return LeaveOneOutEstimate(max(optimism, 0.0), evidence_share, robust_offset, terms)


@np.errstate(all="ignore")
def _estimate_function_loss(outputs: Array, scale: LossScale) -> LeaveOneOutEstimate:
    """Return the estimate for the `outputs` of `evaluate_perturbed_trees`, by one reweighted step."""
    rows, weights, calibration = scale.linearize_loss(outputs[0]), scale.weights, scale.calibration
    leverages = compute_leverages((outputs[1:] - outputs[0]) * np.sqrt(weights * rows.curvatures))
    deleted = outputs[0] - rows.residuals * leverages / (1 - leverages)
    values = scale.evaluate_excess(np.where(leverages < MAX_LEVERAGE, deleted, np.nan)).values
    if not np.isfinite(values).all():
        values = np.where(
            np.isfinite(values), values, np.fmax(scale.evaluate_excess(scale.constant).values, rows.values)
        )
    terms = scale.compute_inlier_losses(values)
    if not 0 < terms.sum() < np.inf:
        return LeaveOneOutEstimate(0.0 if terms.sum() == 0 else np.inf)
    loss = scale.convert_excess(terms.sum() + scale.outlier_loss)
    optimism = float(loss - scale.convert_excess(weights @ rows.values))
    power = 1 if calibration.error_per_loss else 2
    squares = (terms / weights / terms.sum()) ** (2 / power)
    evidence_share = calibration.efficiency * _compute_evidence_share(terms, power)
    robust_offset = _compute_student_deviance(squares, weights)
    return LeaveOneOutEstimate(optimism, evidence_share, robust_offset, terms * (loss / terms.sum()))


def _compute_evidence_share(terms: Array, power: int) -> float:
    """Return the effective share of the rows whose losses are `terms`, which grow as |error| ** `power`."""
    dispersion = max(np.var(terms / terms.mean()) / power, 1)  # 1 for Gaussian errors, or Laplace under `mae`
    return float(min(dispersion**-0.5, MAX_EVIDENCE_RATIO / dispersion))


def _compute_student_deviance(squares: Array, weights: Array) -> float:
    """Return twice the mean negative log-likelihood of residuals, up to a constant, at the fitted scale."""
    variance, numerators = 1.0, (STUDENT_DEGREES + 1) * weights * squares
    for _ in range(15):
        variance *= numerators @ np.reciprocal(STUDENT_DEGREES * variance + squares)
    log_terms = np.log1p(squares / variance / STUDENT_DEGREES)
    return max(float(np.log(variance) + (STUDENT_DEGREES + 1) * weights @ log_terms), MIN_ROBUST_OFFSET)
