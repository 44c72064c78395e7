"""Rounds the constants of a program to as few digits as a tolerance on its loss allows."""

import math
from fractions import Fraction
from itertools import product

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, Tree, repeat_tree
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.postprocessing.constant_refitting import get_bounds
from gramgp.support.rounding import round_to_digits

MIN_TOLERANCE, MAX_TOLERANCE = 2e-4, 5e-3  # bounds on the relative rise in loss, which is 2 / row count
EXACT_INLIER_TOLERANCE = 0.5  # under `huber`, if only the pull of outliers keeps a fit from being exact
ROUNDING_SHARE = 0.95  # the fraction of the tolerance for rounding; the rest covers algebraic rewrites
DIGIT_RANGES = range(4), range(4, 8), range(8, 16)  # the digit counts that are evaluated together
MAX_COMPENSATION = 10  # a larger relative change is that of a constant which the rows do not determine
MAX_FRACTION_TERM = 12  # a repeating decimal of such a fraction keeps all its digits in an exact fit


def measure_tree(tree: Tree, evaluator: FitnessEvaluator) -> float:
    """Return the loss of `tree` without fitting its constants or adding an extrapolation penalty."""
    evaluator.measure_losses(population := repeat_tree(tree, 1))
    return float(population.losses[0])


def measure_variants(
    tree: Tree, nodes: Array | int, values: Array, evaluator: FitnessEvaluator
) -> Population:
    """Return one copy of `tree` for each row of `values`, with that row at `nodes`, and their losses."""
    variants = repeat_tree(tree, len(values))
    variants.values[np.add.outer(variants.starts[:-1], nodes)] = values
    evaluator.measure_losses(variants)
    return variants


def compute_loss_limit(loss: float, evaluator: FitnessEvaluator, share: float = 1.0) -> float:
    """Return the value that post-processing may raise `loss` to, using `share` of its tolerance."""
    if (stop_at := evaluator.stop_at) is not None and loss <= stop_at:
        return max(loss, share * stop_at)
    tolerance = min(max(2 / len(evaluator.dataset), MIN_TOLERANCE), MAX_TOLERANCE)
    if (scale := evaluator.scale) and scale.calibration.adapts_threshold:
        min_error_scale = scale.calibration.get_min_error_scale(evaluator.settings.precision)
        tolerance = EXACT_INLIER_TOLERANCE if scale.calibration.error_scale <= min_error_scale else tolerance
    return max(loss * (1 + share * tolerance), share * evaluator.exact_fit_loss)


def round_constants(
    tree: Tree, loss: float, evaluator: FitnessEvaluator, nodes: Array, covariance: Array | None = None
) -> Tree:
    """Return `tree` with the fewest digits in the constants at `nodes` that keep its loss near `loss`.

    Each stays within its bounds, and may use an equal part of `ROUNDING_SHARE` of the tolerance, plus what
    the earlier ones left unused. Given the `covariance` of their relative errors, the most precise is rounded
    first, and the later ones compensate for it. In an exact fit, all short decimals are found before any long
    one is cut, since compensating for that would lengthen them.
    """
    covariance = np.eye(len(nodes)) if covariance is None else covariance
    order, is_exact = covariance.diagonal().argsort(kind="stable").tolist(), loss <= evaluator.exact_fit_loss
    steps = list(product(order, DIGIT_RANGES))
    if is_exact:
        steps.sort(key=lambda step: step[1].start)
    is_pending, position = np.ones(len(nodes), bool), 1
    lows, highs = get_bounds(tree, nodes, evaluator.grammar)
    for index, digit_counts in steps:
        if not is_pending[index]:
            continue
        values, variance = tree.values[nodes], covariance[index, index]
        value = float(values[index])
        response = is_pending * covariance[index] / (variance if variance > 0 else np.inf)
        roundings = np.array(_list_roundings(value, digit_counts, is_exact))
        roundings = roundings[(lows[index] <= roundings) & (roundings <= highs[index])]
        with np.errstate(over="ignore"):
            changes = np.outer(roundings / value - 1 if value else roundings, response)
            changes[~(np.abs(changes) <= MAX_COMPENSATION)] = 0
            trials = np.minimum(np.maximum(values * (1 + changes), lows), highs)
        trials[:, index] = roundings
        limit = compute_loss_limit(loss, evaluator, ROUNDING_SHARE * position / len(nodes))
        rounded = _find_acceptable_variant(tree, nodes, trials, limit, evaluator)
        if rounded or digit_counts is DIGIT_RANGES[-1]:
            tree, is_pending[index], position = rounded or tree, False, position + 1
            covariance = covariance - np.outer(covariance[index], response)
    return tree


def _find_acceptable_variant(
    tree: Tree, nodes: Array, trials: Array, limit: float, evaluator: FitnessEvaluator
) -> Tree | None:
    """Return `tree` with the first row of `trials` at `nodes` whose loss is within `limit`, or None."""
    if not len(trials):
        return None
    variants = measure_variants(tree, nodes, trials, evaluator)
    accepted = np.flatnonzero(variants.losses <= limit)
    return variants.extract_tree(accepted[0]) if accepted.size else None


def _list_roundings(value: float, digit_counts: range, is_exact: bool) -> list[float]:
    """Return the distinct roundings of `value`. In an exact fit, a small fraction precedes the long ones."""
    roundings = [_round_constant(value, count) for count in digit_counts]
    if is_exact and digit_counts is DIGIT_RANGES[-1] and abs(value) < MAX_FRACTION_TERM:
        roundings.insert(0, float(Fraction(value).limit_denominator(MAX_FRACTION_TERM)))
    return list(dict.fromkeys(roundings))


def _round_constant(value: float, digit_count: int) -> float:
    """Return `value` to `digit_count` significant digits: 0.0 for none, and unrounded if that overflows."""
    rounded = round_to_digits(value, digit_count) if digit_count else 0.0
    return rounded if math.isfinite(rounded) else value
