"""Fits a program's constants by Levenberg-Marquardt with variable projection.

The constants in which the output is linear are solved for exactly at each step of the nonlinear ones.
"""

import math
from typing import Any

import numpy as np

from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.vm.assembler import VmWorkspace
from gramgp.runtime.optimization.loss_kernels import (
    ABSOLUTE,
    INITIAL,
    LOCAL,
    passes_pole_check,
)
from gramgp.runtime.optimization.program_fit import (
    FULL_SYSTEM,
    INITIAL_DAMPING,
    LINEAR_SYSTEM,
    OTHER_FULL_SYSTEM,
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

MAX_LINEAR_PASSES = 40  # each gains at least 4 digits, and usually 15
MAX_LOG_STEPS = 3  # steps of the linear constants under `log_mse`, for each step of the others
# The Jacobian from before a linear solve gives the next step, unless the solve changes a constant by this
# share, or lowers the loss below this ratio.
MAX_REUSED_CHANGE, MIN_REUSED_LOSS_RATIO = 0.2, 1e-6


@inline
def _project_linear(fit: ProgramFit, count: Any) -> float:
    """Solve for the `count` linear parameters; return the predicted loss. `log_mse` fits relative errors."""
    previous = np.inf
    for _ in range(MAX_LINEAR_PASSES):
        before = linearize_fit(fit, count, LINEAR_SYSTEM, INITIAL, 0.0)
        if before == np.inf:
            return np.inf
        after = before - take_step(fit.vm, fit.work, LINEAR_SYSTEM, count, count, 0.0)
        # A decrease by nine digits is limited by rounding, so the next pass can gain more.
        if after > 1e-9 * before or before >= 1e-4 * previous:
            break
        previous = before
    return float(max(after, 1e-14 * before))


@subroutine
def _project_with_jacobian(fit: ProgramFit, linear_count: Any, count: Any, system: Any) -> Any:
    """Solve for the linear parameters from the normal equations of all `count`, which it builds in `system`.

    Those then hold the new residuals, and the derivatives at the previous linear parameters. Returns the
    predicted loss, and the largest relative change of a linear parameter. The change is infinite if the loss
    is limited by rounding, if a linear parameter has left 0, or if a dependent one is not 0.
    """
    vm, work = fit.vm, fit.work
    before = linearize_fit(fit, count, system, LOCAL, 0.0)
    if before == np.inf:
        return np.inf, np.inf
    gram, linear_gram, scales = work.grams[system], work.grams[LINEAR_SYSTEM], work.column_scales[system]
    for row in range(linear_count):
        work.column_scales[LINEAR_SYSTEM, row] = scales[row]
        work.saved_values[row] = vm.constants[work.indices[row]]
        linear_gram[linear_count, row] = gram[count, row]
        for column in range(row + 1):
            linear_gram[row, column] = gram[row, column]
    after = before - take_step(vm, work, LINEAR_SYSTEM, linear_count, linear_count, 0.0)
    change = 0.0 if after > MIN_REUSED_LOSS_RATIO * before else np.inf
    for row in range(linear_count):
        step, value = work.solver.step[row], work.saved_values[row]
        if value != 0 and work.solver.inverse_pivots[row] == 0:
            change = np.inf
        elif step != 0:
            change = max(change, abs(step * scales[row] / value))
        for column in range(count):
            gram[count, column] -= gram[max(row, column), min(row, column)] * step
    return after, change


@inline
def _compute_log_factor(vm: VmWorkspace, work: OptimizerWorkspace, count: Any) -> float:
    """Return the Gauss-Newton estimate of the log of the best common factor of the linear parameters."""
    gram, scales = work.grams[LINEAR_SYSTEM], work.column_scales[LINEAR_SYSTEM]
    slope = curvature = 0.0
    for row in range(count):
        value = vm.constants[work.indices[row]] / scales[row]
        slope += value * gram[count, row]
        for column in range(count):
            other = vm.constants[work.indices[column]] / scales[column]
            curvature += value * gram[max(row, column), min(row, column)] * other
    return slope / curvature


@inline
def _project_logarithm(fit: ProgramFit, count: Any) -> float:
    """Fit the `count` linear parameters under `log_mse`, and return the loss.

    Gauss-Newton steps start from the better of the current values and the least-squares fit of the relative
    errors, which does not depend on the constants' magnitudes.
    """
    vm, work, _, spec, tree, state = fit
    loss = compute_fit_loss(vm, spec, tree, state)
    save_or_restore(vm, work.indices[:count], work.saved_values, False)
    for index in range(count):
        set_parameter(vm, work, index, 0.0)
    _project_linear(fit, count)
    for step in range(MAX_LOG_STEPS + 1):
        trial_loss = compute_fit_loss(vm, spec, tree, state)
        is_worse, loss = not trial_loss < loss, min(loss, trial_loss)
        save_or_restore(vm, work.indices[:count], work.saved_values, is_worse)
        is_last = step == MAX_LOG_STEPS or loss == np.inf or (step > 0 and is_worse)
        if is_last or linearize_fit(fit, count, LINEAR_SYSTEM, LOCAL, 0.0) == np.inf:
            break
        log_factor = _compute_log_factor(vm, work, count)
        if 0.3 < abs(log_factor) < 700:  # an additive step this long would overshoot
            for index in range(count):
                set_parameter(vm, work, index, work.saved_values[index] * math.exp(log_factor))
        elif not take_step(vm, work, LINEAR_SYSTEM, count, count, 0.0) > 1e-4 * loss:
            break
    save_or_restore(vm, work.indices[:count], work.saved_values, True)
    return loss


@inline
def fit_least_squares(fit: ProgramFit, options: OptimizerOptions, linear_count: Any, count: Any) -> float:
    """Fit `count` selected parameters, write them to the tree, and return its loss (infinite if undefined).

    A loss above the cutoff may be that of the normal equations, which differs by their rounding errors.
    """
    vm, work, _, spec, tree, state = fit
    exact_count = 0 if spec.error_kind == ABSOLUTE or spec.takes_log else linear_count  # have a closed form

    loss, damping, cutoff = np.inf, INITIAL_DAMPING, options.cutoffs[tree.size]
    # `system` has the normal equations at the best values, up to the relative `change` of the linear ones.
    system, change = FULL_SYSTEM, np.inf
    for step in range(options.max_steps + 1):
        trial_system, trial_loss, trial_change = FULL_SYSTEM + OTHER_FULL_SYSTEM - system, np.inf, np.inf
        if step == 0 or passes_pole_check(vm, spec, state):
            if 0 < exact_count < count and step < options.max_steps and (step or not options.rescales):
                trial_loss, trial_change = _project_with_jacobian(fit, linear_count, count, trial_system)
            if linear_count and spec.takes_log:
                trial_loss = _project_logarithm(fit, linear_count)
            elif trial_change == np.inf:
                # From 0, or a term of the wrong scale could round the target away.
                for index in range(0 if step else exact_count):
                    set_parameter(vm, work, index, 0.0)
                predicted_loss = _project_linear(fit, linear_count) if linear_count else np.inf
                trial_loss = predicted_loss if exact_count else compute_fit_loss(vm, spec, tree, state)
        is_better = trial_loss < loss
        if is_better:
            loss, system, change = trial_loss, trial_system, trial_change
        elif step == 0:
            return np.inf
        damping = update_damping(damping, is_better)
        save_or_restore(vm, work.indices[:count], work.best_values, not is_better)
        if step == options.max_steps or count == exact_count:
            break
        # A linear parameter mostly scales the other columns, which affects a step but not its prediction.
        is_promising = False
        for _ in range(2):
            if change == np.inf:
                linearize_fit(fit, count, system, LOCAL, 0.0)
                change = 0.0
            decrease = take_step(vm, work, system, count, linear_count, damping)
            is_promising = decrease > options.tolerance * loss and not loss - decrease > cutoff
            if not is_promising or change < MAX_REUSED_CHANGE:
                break
            save_or_restore(vm, work.indices[:count], work.best_values, True)
            change = np.inf
        if not is_promising:
            break
    for index, constant in enumerate(work.indices[:count]):
        tree.values[vm.constant_nodes[constant]] = vm.constants[constant] = work.best_values[index]
    return compute_fit_loss(vm, spec, tree, state) if exact_count and loss <= cutoff else loss
