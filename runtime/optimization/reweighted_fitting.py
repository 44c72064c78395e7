"""Fits a program's constants under a loss that a `fn` defines, by iteratively reweighted least squares."""

from typing import Any

import numpy as np

from gramgp.compiler.jit.decorators import inline
from gramgp.compiler.vm.assembler import VmWorkspace
from gramgp.runtime.optimization.loss_kernels import (
    CONSTANT,
    INITIAL,
    LOCAL,
    LossCode,
    passes_pole_check,
)
from gramgp.runtime.optimization.program_fit import (
    FIRST_SMOOTHING,
    FULL_SYSTEM,
    INITIAL_DAMPING,
    LINEAR_SYSTEM,
    OptimizerOptions,
    OptimizerWorkspace,
    ProgramFit,
    compute_fit_loss,
    linearize_fit,
    save_or_restore,
    set_parameter,
    take_step,
    update_damping,
)

MAX_STEP_FACTOR = 10  # the most that a reweighted step is lengthened
KINK_STEP_FACTOR = 2.5  # of the first step; near a kink, the weights overstate the curvature by more
FINAL_SMOOTHING_FACTOR = 100  # times the tolerance: the share at which a fit may end


@inline
def _scale_step(vm: VmWorkspace, work: OptimizerWorkspace, count: Any, factor: float) -> None:
    """Multiply the distances of the first `count` parameters from their best values by `factor`."""
    for index in range(count if factor != 1 else 0):
        start = work.best_values[index]
        set_parameter(vm, work, index, start + factor * (vm.constants[work.indices[index]] - start))


@inline
def _choose_starting_values(fit: ProgramFit, code: LossCode, linear_count: Any, count: Any) -> float:
    """Save the values from which a `fn` loss is minimized, and return their loss.

    They are the current ones, unless those are no better than a constant and the INITIAL problem's solution
    is better. If the loss there is far higher or is undefined, the CONSTANT problem's solution is tried too.
    """
    vm, work, _, spec, tree, state = fit
    loss = compute_fit_loss(vm, spec, tree, state)
    save_or_restore(vm, work.indices[:count], work.best_values, False)
    for problem in range(INITIAL, CONSTANT + 1):
        if not linear_count or loss < code.constant_loss:
            break
        for index in range(linear_count):
            set_parameter(vm, work, index, 0.0)
        if linearize_fit(fit, linear_count, LINEAR_SYSTEM, problem, 0.0) == np.inf:
            break
        take_step(vm, work, LINEAR_SYSTEM, linear_count, linear_count, 0.0)
        trial_loss = compute_fit_loss(vm, spec, tree, state)
        is_worse, loss = not trial_loss < loss, min(loss, trial_loss)
        save_or_restore(vm, work.indices[:count], work.best_values, is_worse)
        if problem == INITIAL and trial_loss < 2 * code.constant_loss:
            break
        # In a constant, the nonlinear parameters have no derivative, so the linear ones must move first.
        if problem == CONSTANT and count > linear_count and not is_worse:
            linearize_fit(fit, linear_count, LINEAR_SYSTEM, LOCAL, code.error_per_loss * loss)
            take_step(vm, work, LINEAR_SYSTEM, linear_count, linear_count, 0.0)
            _scale_step(vm, work, linear_count, 0.5)
            trial_loss = compute_fit_loss(vm, spec, tree, state)
            is_worse, loss = not trial_loss < loss, min(loss, trial_loss)
            save_or_restore(vm, work.indices[:count], work.best_values, is_worse)
    return loss


@inline
def fit_reweighted(
    fit: ProgramFit, code: LossCode, options: OptimizerOptions, linear_count: Any, count: Any
) -> float:
    """Fit `count` selected parameters, write them to the tree, and return its loss (infinite if undefined).

    The weights usually overstate the curvature, so each step is scaled by the ratio that the previous one
    revealed. A step counts only if it lowers the loss itself, which therefore may be flat or not convex.
    """
    vm, work, _, spec, tree, state = fit
    loss: float = _choose_starting_values(fit, code, linear_count, count)
    if loss == np.inf:
        return np.inf

    has_kink, is_linear = code.error_per_loss > 0, count == linear_count
    smoothing = FIRST_SMOOTHING if has_kink else 0.0
    damping, factor, squares, is_better = INITIAL_DAMPING, KINK_STEP_FACTOR if has_kink else 1.0, 0.0, True
    for _step in range(options.max_steps if count else 0):
        inlier_loss = max(loss - code.outlier_loss, 1e-9 * loss)
        min_error = smoothing * code.error_per_loss * inlier_loss
        if is_better or has_kink:
            squares = linearize_fit(fit, count, FULL_SYSTEM, LOCAL, min_error)
        decrease = take_step(vm, work, FULL_SYSTEM, count, linear_count, damping)
        is_converged = not decrease * max(factor, 1.0) > options.tolerance * inlier_loss
        may_end = smoothing <= FINAL_SMOOTHING_FACTOR * options.tolerance
        if (is_converged and may_end) or loss * (1 - decrease / squares) > options.cutoffs[tree.size]:
            break
        _scale_step(vm, work, count, factor)
        trial_loss, gain_ratio = np.inf, -np.inf  # the ratio of the actual decrease to the predicted one
        if is_linear or passes_pole_check(vm, spec, state):
            trial_loss = compute_fit_loss(vm, spec, tree, state)
            gain_ratio = (loss - trial_loss) / decrease
            if linear_count and not is_linear and not gain_ratio > 0.5 * min(factor, 1.0):
                problem = LOCAL if trial_loss < max(code.constant_loss, 2 * loss) else INITIAL
                linearize_fit(fit, linear_count, LINEAR_SYSTEM, problem, min_error)
                take_step(vm, work, LINEAR_SYSTEM, linear_count, linear_count, 0.0)
                trial_loss = compute_fit_loss(vm, spec, tree, state)
        is_better = trial_loss < loss
        save_or_restore(vm, work.indices[:count], work.best_values, not is_better)
        if is_better:
            loss, damping = trial_loss, update_damping(damping, True)
            remainder = decrease * (gain_ratio / factor - 1) ** 2  # that the next step would predict
            if is_linear and not has_kink and remainder < options.tolerance * min(loss, inlier_loss) / 2:
                break
            best_factor = factor * factor / max(2 * factor - gain_ratio, factor / 3)
            factor = min(max(best_factor, min(2 * factor, 1.0)), MAX_STEP_FACTOR)
        elif factor > 1.5:
            factor = 1.0
        else:
            damping, factor = update_damping(damping, False), factor / (3 if is_linear else 1.5)
        smoothing *= 0.1 if is_converged else 0.5
    for index, constant in enumerate(work.indices[:count]):
        tree.values[vm.constant_nodes[constant]] = work.best_values[index]
    return loss
