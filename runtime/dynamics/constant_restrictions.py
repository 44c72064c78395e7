"""Shortens the description of a fit's constants: by magnitudes of 1, by equal magnitudes, and by rounding."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Param, get_slots
from gramgp.dsl.ast.unit import UNITLESS, Unit
from gramgp.runtime.dynamics.description_length import UNIT_NATS
from gramgp.runtime.dynamics.equations import Equation
from gramgp.runtime.dynamics.shooting import FIXED, PRIOR_DEVIATION, SystemFit, replace_constants
from gramgp.support.rounding import round_to_digits

TIE_NATS = 1.0  # the length of a magnitude that is another constant's, apart from choosing which
MAX_RESTRICTED_ERROR = 0.2  # a constant with a larger relative error is not restricted
DIGIT_NATS, MAX_DIGITS = 0.8, 12
THIRDS_NATS, MAX_THIRDS = 1.8, 12  # the length of a magnitude such as 2 / 3, and the largest numerator
LINEARIZATION_NATS = 1.0  # a refit may lose this much more log-likelihood than the covariance predicts

type Refit = Callable[[tuple[Equation, ...], Array, Array], SystemFit | None]  # equations, states, groups


class Restriction(NamedTuple):
    """Gives the constants of `group` the magnitude of the group `source`, or 1 if that is FIXED."""

    group: int
    source: int
    saving: float  # in nats, net of `loss`
    loss: float  # the predicted fall in log-likelihood


def find_restrictions(fit: SystemFit) -> list[Restriction]:
    """Return the restrictions that shorten the description of `fit` if they are applied in turn.

    They are chosen greedily, on a normal approximation of the logarithms of the magnitudes.
    """
    if not (count := len(fit.covariance)):
        return []
    # The last entry stands for the magnitude 1, which has no error.
    logarithms = np.append(np.log(np.maximum(np.abs(_get_group_values(fit)), 1e-300)), 0)
    covariance, restrictions = np.pad(fit.covariance, (0, 1)), list[Restriction]()
    costs = np.tile(np.append(np.full(count, TIE_NATS + np.log(count)), UNIT_NATS), (count + 1, 1))
    costs[np.tril_indices(count + 1)] = np.inf
    while True:
        variances = np.maximum(np.add.outer(*[covariance.diagonal()] * 2) - 2 * covariance, 1e-30)
        differences = np.subtract.outer(logarithms, logarithms)
        losses = differences**2 / variances / 2
        savings = np.log(PRIOR_DEVIATION**2 / variances) / 2 - costs - losses
        savings[variances > MAX_RESTRICTED_ERROR**2] = 0
        group, source = divmod(int(savings.argmax()), count + 1)
        if (saving := savings[group, source]) <= 0:
            return restrictions
        restrictions.append(
            Restriction(group, FIXED if source == count else source, saving, losses[group, source])
        )
        direction = covariance[group] - covariance[source]
        logarithms = logarithms - direction * differences[group, source] / variances[group, source]
        covariance = covariance - np.outer(direction, direction) / variances[group, source]
        costs[group] = costs[:, group] = np.inf


def shorten_constants(fit: SystemFit, refit: Refit) -> SystemFit:
    """Return `fit` with the restrictions that a refit confirms, and with its other constants rounded."""
    while restrictions := find_restrictions(fit):
        group, source, _, loss = restrictions[0]
        magnitude = 1.0 if source == FIXED else abs(_get_group_values(fit)[source])
        if not (restricted := _replace_group(fit, group, magnitude, source, loss, refit)):
            break
        fit = restricted
    while len(fit.covariance):
        group = int(fit.covariance.diagonal().argmax())
        magnitude = abs(_get_group_values(fit)[group])
        unit = _find_rounding_unit(fit, group)
        options = _list_roundings(unit.convert_from_si(magnitude), fit.covariance[group, group])
        fits = (_replace_group(fit, group, unit.convert_to_si(x), FIXED, loss, refit) for x, loss in options)
        if not (shortened := next(filter(None, fits), None)):
            break
        fit = shortened
    return fit


def _find_rounding_unit(fit: SystemFit, group: int) -> Unit:
    """Return the unit in which the first constant of `group` prints, unless it is SI or has an offset."""
    slots = [*get_slots(equation.template) for equation in fit.equations]
    slot = slots[int((fit.groups == group).argmax())]
    return slot.unit if isinstance(slot, Param) and slot.unit and not slot.unit.offset else UNITLESS


def _list_roundings(magnitude: float, variance: float) -> list[tuple[float, float]]:
    """Return short values for `magnitude`, best first, each with its predicted fall in log-likelihood.

    `variance` is that of its relative error. The last value is `magnitude` itself.
    """
    lengths = {round_to_digits(magnitude, count): DIGIT_NATS * count for count in range(MAX_DIGITS, 0, -1)}
    if 0 < magnitude * 3 < MAX_THIRDS:
        lengths.setdefault(max(round(magnitude * 3), 1) / 3, THIRDS_NATS)
    losses = {value: (value / magnitude - 1) ** 2 / variance / 2 if magnitude else 0.0 for value in lengths}
    values = sorted(lengths, key=lambda value: losses[value] + lengths[value])
    return [*((value, losses[value]) for value in values), (magnitude, np.inf)]


def _get_group_values(fit: SystemFit) -> Array:
    """Return the first constant of each group."""
    return np.asarray(fit.constants[(fit.groups[:, None] == np.arange(len(fit.covariance))).argmax(axis=0)])


def _replace_group(
    fit: SystemFit, group: int, magnitude: float, source: int, loss: float, refit: Refit
) -> SystemFit | None:
    """Return `fit` refitted after `group` takes `magnitude` and joins the group `source`.

    Return None if that leaves the bounds, or lowers the log-likelihood by clearly more than `loss`.
    """
    constants, is_member = fit.constants, fit.groups == group
    # The other groups start from their conditional means.
    change = magnitude / (abs(constants[is_member][0]) or 1) - bool(constants[is_member][0])
    factors = np.append(1 + change * fit.covariance[group] / fit.covariance[group, group], 1)
    low, high = np.hstack([equation.bounds for equation in fit.equations])
    if source == FIXED:
        constants = np.clip(constants * factors[fit.groups], low, high)
    constants[is_member] = np.copysign(magnitude, fit.constants[is_member])
    if ((constants < low) | (constants > high)).any():
        return None
    groups = np.where(is_member, source, fit.groups)
    result = refit(replace_constants(fit.equations, constants), fit.states, groups - (groups > group))
    is_confirmed = result and result.residual_length <= fit.residual_length + loss + LINEARIZATION_NATS
    return result if is_confirmed else None
