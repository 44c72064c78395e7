"""Moves the printed constants of the recommended formula to within a small part of their standard errors.

The search fits them to a sample, and rounding is bounded by a share of the loss. On many rows, either can
leave a constant several standard errors from its least-squares estimate.
"""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Literal, ParamValue, walk
from gramgp.dsl.ast.unit import UNITLESS, Unit
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.constant_finder import replace_nodes
from gramgp.runtime.uncertainty.linearization import LinearizedFit
from gramgp.runtime.uncertainty.records import select_variables
from gramgp.support.rounding import round_to_digits

MAX_STEPS = 3  # of Gauss-Newton
MAX_OFFSET = 0.25  # in standard errors; a formula whose constants are all this close is left as it is
MAX_ROUNDING = 0.15  # in standard errors
MAX_SIMPLE_DECIMAL = 12  # a multiple of 0.25 up to this may have snapped, and is held


def refit_constants(
    fit: LinearizedFit, linearize: Callable[[Program, LinearizedFit], LinearizedFit | None]
) -> LinearizedFit:
    """Return `fit` after the Gauss-Newton steps that lower its loss, with short constants.

    `linearize` is as in `UncertaintyEstimator`, and returns None for a program that is not allowed.
    """
    for _ in range(MAX_STEPS):
        if (expression := _take_step(fit)) is None:
            break
        trial = linearize(Program(expression, fit.program.problem), fit)
        if trial is None or not trial.equations.residual_sum < fit.equations.residual_sum:
            break
        fit = trial
    return fit


def _find_free_constants(fit: LinearizedFit) -> Array:
    """Return whether each shared constant may move: it is determined, and not snapped, tied or at a bound."""
    magnitudes = Counter(abs(constant.value) for constant in fit.constants)
    is_free = fit.is_determined[: len(fit.shared)].copy()
    for index, item in enumerate(fit.shared):
        magnitude = abs(item.constant.value)
        is_simple = item.is_exact or (magnitude <= MAX_SIMPLE_DECIMAL and not magnitude % 0.25)
        is_snapped = not item.is_named and (is_simple or magnitudes[magnitude] > 1)
        is_free[index] &= not (is_snapped or item.is_at_bound)
    return is_free


def _take_step(fit: LinearizedFit) -> Expression | None:
    """Return the formula of `fit` after one rounded step, or None if that is negligible or flips a sign."""
    is_free, variance = _find_free_constants(fit), fit.noise_variance
    equations = fit.equations.select_shared(is_free)
    covariance, steps = equations.invert(), equations.solve()
    if not (np.square(steps) > MAX_OFFSET**2 * variance * np.abs(covariance.variances)).any():
        return None
    free = [item.constant for item, is_kept in zip(fit.shared, is_free, strict=True) if is_kept]
    nodes, replacements = list(walk(fit.program.expression)), dict[int, Expression]()
    shared_steps, remaining = steps[: len(free)].copy(), covariance.shared * variance
    # The most precise constant is rounded first, and the later ones compensate for it.
    for index in remaining.diagonal().argsort(kind="stable").tolist():
        constant, conditional_variance = free[index], remaining[index, index]
        leaf, estimate = nodes[constant.nodes[0]], constant.value + shared_steps[index] * constant.scale
        if not (conditional_variance > 0 and (isinstance(leaf, ParamValue) or estimate * constant.value > 0)):
            return None
        value = _round_value(estimate, math.sqrt(conditional_variance) * constant.scale, leaf)
        response = remaining[index] / conditional_variance
        shared_steps += response * (value - estimate) / constant.scale
        remaining = remaining - np.outer(remaining[index], response)
        rounded = evolve(leaf, value=value) if isinstance(leaf, ParamValue) else Literal(value)
        replacements |= dict.fromkeys(constant.nodes, rounded)
    shape = covariance.blocks.shape[:2]
    level_steps = steps[len(free) :].reshape(shape) + covariance.slopes @ (shared_steps - steps[: len(free)])
    level_errors = np.sqrt(variance / equations.diagonal[len(free) :]).reshape(shape)
    for index, constant in enumerate(select_variables(fit.constants)[len(fit.shared) :]):
        leaf = nodes[constant.nodes[0]]
        assert isinstance(leaf, ParamValue)
        estimates = leaf.level_values + level_steps[:, index] * constant.scale
        pairs = zip(estimates.tolist(), (level_errors[:, index] * constant.scale).tolist(), strict=True)
        values = tuple(_round_value(estimate, error, leaf) for estimate, error in pairs)
        replacements |= dict.fromkeys(constant.nodes, evolve(leaf, level_values=values))
    return replace_nodes(fit.program.expression, replacements)


def _round_value(value: float, error: float, leaf: Expression) -> float:
    """Return the shortest decimal within `MAX_ROUNDING` times `error` of `value`, for the constant `leaf`.

    A `param` is rounded in its declared unit, and stays within its bounds.
    """
    unit: Unit = (isinstance(leaf, ParamValue) and leaf.param.unit) or UNITLESS
    declared = unit.convert_from_si(value)
    roundings = (unit.convert_to_si(round_to_digits(declared, count)) for count in range(1, 16))
    value = float(next((item for item in roundings if abs(item - value) <= MAX_ROUNDING * error), value))
    return min(max(value, leaf.param.low), leaf.param.high) if isinstance(leaf, ParamValue) else value
