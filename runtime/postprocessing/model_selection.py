"""Selects the program to recommend, by lowest loss or by minimum description length in nats."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree, build_population
from gramgp.compiler.ir.production_tables import LISTED_VALUE, REAL_VALUE
from gramgp.dsl.config.settings import is_regression_loss
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.losses import compute_row_weights
from gramgp.runtime.model.program import Program
from gramgp.runtime.selection.archive import find_front_indices
from gramgp.runtime.uncertainty.records import is_far_from_one
from gramgp.support.errors import GramgpError

FrontEntry = tuple[Tree, float]  # a program and its loss
type LengthFunction = Callable[[Population, float], Array]  # of programs, given the nats of a real constant

LOSS_TIE_RATIO = 1 + 1e-9  # losses within this ratio differ only by rounding error
MAX_EVIDENCE_ROWS = 5000  # without a cap, a large table would justify any size for a negligible gain
CONTESTED_RATIO = 10  # errors are assumed to lie among this many times the rows outside the majority class
NODE_NATS_PER_ROW = 0.001  # so each node of a formula must lower `mse` by 0.2%
# The fractions of a derivation's length that are counted, as many derivations compute the same function.
CLASSIFIER_SHARE, FORMULA_SHARE = 0.55, 0.3
SMALL_SAMPLE_ROWS = 7  # divided by the row count, it is added to FORMULA_SHARE
ROBUST_SHARE = 0.5  # the fraction of a row's length that comes from an outlier-robust likelihood
TRIMMED_SAVING_FACTOR = 4  # a saving is capped at this multiple of the saving without its two best rows
SOLUTION_SLACK_NATS = 5  # an exact classifier's description may exceed the shortest by this much
ROWS_PER_CONSTANT = 2  # an exact formula needs this many distinct rows for each constant
SERIES_ERROR_RATIO = 100  # no formula smaller than a solution may be within this factor of an exact fit
KNEE_RATIO = 10  # a formula is at a knee of the front if it divides the `mse` of every smaller one by this
SHARP_KNEE_RATIO = 1000  # after such a knee, a negligible gain must also divide the `mse` by KNEE_RATIO
KNEE_NATS = 4  # each node beyond a formula at a knee must save this much
NEGLIGIBLE_GAIN, NEGLIGIBLE_GAIN_AT_KNEE = 1e-4, 1e-3  # fractions of the target's variance
KNOWN_NOISE_RATIO = 1.5  # a formula that `sigma` accepts must divide the `mse` of a rejected one by this
NODE_PENALTY = 0.02  # to justify n more nodes, a negligible gain must lower ln(mse) by this times n squared
HOMOGENEOUS_NODE_PENALTY = 0.002  # replaces it if the larger formula needs no constant with a dimension
LAW_RESIDUAL = 0.008  # the share of a constant's loss below which a law is likely
MAX_LAW_SIZE = 32  # a larger formula with noise is taken for an approximation
CONSTANT_NATS = 4.0  # the length of a real constant's value, among formulas that may be a law
MAX_EXTRA_NATS = 6.0  # by which a rival of the selected formula may be longer, if it has more constants
# A formula that is not exact may have a pole only if it is too small to be a mere approximation.
MAX_INEXACT_POLE_SIZE, ROWS_PER_INEXACT_NODE, MAX_POLE_CONSTANTS = 24, 10, 3
MAX_RIVAL_RATIO = 1.1  # of a rival's loss to that of the selected formula


class ProcessedProgram(NamedTuple):
    """A post-processed program, with its loss on all training rows, on the evaluator's scale."""

    program: Program
    train_loss: float
    tree: Tree  # the program's derivation, in which a constant such as `2 * pi` is one node


class FinalSelection(NamedTuple):
    """The recommended program of a run, and the size-loss front that contains it."""

    best: Program
    front: tuple[Program, ...]
    is_interpolation: bool  # whether `stop_at` is reached only by interpolating the rows


def select_model(
    front: list[FrontEntry], evaluator: FitnessEvaluator, criterion: str, dataset: Dataset | None = None
) -> FrontEntry:
    """Return the entry of `front` to recommend: a solution if there is one, or else the best by `criterion`.

    `front` is sorted by size, and its losses are on `dataset`, which defaults to the evaluator's.
    `criterion` is a value of the setting `recommend`.
    """
    if solution := find_solution(front, evaluator, criterion, dataset):
        return solution
    if criterion == "loss":
        min_loss = min(loss for _, loss in front)
        return next(entry for entry in front if entry[1] <= min_loss * LOSS_TIE_RATIO)
    if is_regression_loss(evaluator.settings.loss):
        return _select_formula(front, evaluator)
    return front[int(np.argmin(_measure_classifiers(front, evaluator, dataset or evaluator.dataset)))]


def find_solution(
    front: list[FrontEntry], evaluator: FitnessEvaluator, criterion: str, dataset: Dataset | None = None
) -> FrontEntry | None:
    """Return the smallest entry of `front` that reaches `stop_at`, or None if there is none.

    Unless `criterion` is "loss", an exact fit that interpolates the rows or is a truncated series gives None.
    The arguments are those of `select_model`.
    """
    loss_name, stop_at = evaluator.settings.loss, evaluator.stop_at
    if stop_at is None:
        return None
    index = next((index for index, (_, loss) in enumerate(front) if loss <= evaluator.sign * stop_at), None)
    if index is None or criterion == "loss" or stop_at > evaluator.exact_fit_loss:
        return None if index is None else front[index]
    if is_regression_loss(loss_name):
        min_rows = ROWS_PER_CONSTANT * evaluator.count_fitted_values(front[index][0])
        is_supported = (dataset or evaluator.dataset).count_distinct_rows(min_rows) >= min_rows
        # The loss of an exact formula falls abruptly with size, and that of a series gradually.
        series_loss = evaluator.exact_fit_loss * SERIES_ERROR_RATIO ** (1 if loss_name == "mae" else 2)
        is_supported &= all(loss > series_loss for _, loss in front[:index])
    else:
        lengths = _measure_classifiers(front[: index + 1], evaluator, dataset or evaluator.dataset)
        is_supported = lengths[index] <= min(lengths) + SOLUTION_SLACK_NATS
    return front[index] if is_supported else None


def select_final_program(
    candidates: list[ProcessedProgram],
    evaluator: FitnessEvaluator,
    train: Dataset,
    measure_lengths: LengthFunction | None = None,
) -> FinalSelection:
    """Apply the setting `recommend` to post-processed `candidates`, and build their size-loss front.

    A candidate that dominates the recommended one was rejected as overfitted, so the front omits it.
    With `measure_lengths`, `select_concise_formula` makes the last choice.
    Raises GramgpError if no candidate has a finite loss on `train`.
    """
    finite = [candidate for candidate in candidates if candidate.train_loss < np.inf]
    if not finite:
        raise GramgpError(f"{candidates[-1].program} is not finite on every training row; raise `sample`")
    finite.sort(key=lambda candidate: (candidate.tree.size, candidate.train_loss))
    criterion, stop_at = evaluator.settings.recommend, evaluator.stop_at
    entries, reaches_stop_at = [], False
    for _, loss, tree in finite:
        if stop_at is not None and loss <= stop_at:
            reaches_stop_at = True
        else:
            loss += evaluator.compute_penalty(tree, loss)
        entries.append((tree, loss))
    selected = select_model(entries, evaluator, criterion, train)
    if measure_lengths and may_be_noisy_law(selected[1], evaluator):
        selected = select_concise_formula(entries, selected, evaluator, measure_lengths)
    best = next(candidate for candidate, entry in zip(finite, entries, strict=True) if entry is selected)
    finite.sort(key=lambda candidate: (candidate.program.size, candidate.train_loss))
    size, loss = best.program.size, best.train_loss
    kept = [
        other for other in finite if other is best or other.program.size > size or other.train_loss > loss
    ]
    front = [
        kept[index].program for index in find_front_indices(np.array([other.train_loss for other in kept]))
    ]
    is_interpolation = reaches_stop_at and find_solution(entries, evaluator, criterion, train) is None
    return FinalSelection(best.program, tuple(front), is_interpolation)


def may_be_noisy_law(loss: float, evaluator: FitnessEvaluator) -> bool:
    """Return whether a formula's `loss` is within `LAW_RESIDUAL`, but is neither exact nor at `stop_at`."""
    min_loss = max(evaluator.exact_fit_loss, evaluator.stop_at or 0)
    return min_loss < loss < LAW_RESIDUAL * evaluator.constant_loss


def may_have_pole(tree: Tree, evaluator: FitnessEvaluator) -> bool:
    """Return whether the rival `tree` has so few nodes and constants that a pole may belong to a law."""
    max_size = min(len(evaluator.dataset) / ROWS_PER_INEXACT_NODE, MAX_INEXACT_POLE_SIZE)
    return tree.size <= max_size and evaluator.count_constants(tree) <= MAX_POLE_CONSTANTS


def select_concise_formula(
    rivals: list[FrontEntry],
    selected: FrontEntry,
    evaluator: FitnessEvaluator,
    measure_lengths: LengthFunction,
    min_saving: float = 0.0,
) -> FrontEntry:
    """Return the rival that best describes itself and its residuals, if it saves `min_saving` nats.

    Otherwise return `selected`. Further constants can fit any systematic error, so a rival that has more than
    `selected` must not be much longer.
    """
    max_loss = MAX_RIVAL_RATIO * selected[1]
    entries = [
        selected,
        *(entry for entry in rivals if entry[0].size <= MAX_LAW_SIZE and entry[1] < max_loss),
    ]
    population = build_population([tree for tree, _ in entries])
    lengths = measure_lengths(population, CONSTANT_NATS)
    constant_counts = np.rint(measure_lengths(population, CONSTANT_NATS + 1) - lengths)
    is_eligible = (lengths <= lengths[0] + MAX_EXTRA_NATS) | (constant_counts <= constant_counts[0])
    losses = [loss + evaluator.cross_validate(tree).optimism for tree, loss in entries]
    row_nats = np.log(np.maximum(losses, 1e-300)) / (1 if evaluator.settings.loss == "mae" else 2)
    totals = lengths + min(len(evaluator.dataset), MAX_EVIDENCE_ROWS) * row_nats
    totals[0] -= min_saving
    return entries[int(np.where(is_eligible, totals, np.inf).argmin())]


def _select_formula(front: list[FrontEntry], evaluator: FitnessEvaluator) -> FrontEntry:
    """Return the formula of minimum description length, or a smaller one that fits practically as well.

    The residuals are described by their leave-one-out loss. spec/algorithms.md defines each term.
    """
    loss_name, row_count = evaluator.settings.loss, len(evaluator.dataset)
    constant_loss = evaluator.constant_loss
    if not 0 < constant_loss < np.inf:
        return select_model(front, evaluator, "loss")
    estimates = [evaluator.cross_validate(tree) for tree, _ in front]
    optimisms = np.array([estimate.optimism for estimate in estimates])
    robust_offsets = np.array([estimate.robust_offset for estimate in estimates])
    losses = np.maximum([loss for _, loss in front] + optimisms, evaluator.exact_fit_loss or 1e-300)
    power = 2 if loss_name == "mae" else 1  # converts the loss to a variance
    log_residuals = power * (np.log(np.minimum(losses, 1e300)) - math.log(constant_loss))
    sizes = np.array([tree.size for tree, _ in front])
    constant_counts = np.array([evaluator.count_constants(tree) for tree, _ in front])
    derivation_lengths = np.array([_compute_derivation_length(tree, evaluator) for tree, _ in front])
    lengths = (FORMULA_SHARE + SMALL_SAMPLE_ROWS / row_count) * derivation_lengths
    # A constant is encoded to the precision of the residuals, so one that fits a single row saves nothing.
    lengths += constant_counts * np.maximum(-log_residuals, 0) / 2
    row_lengths = (log_residuals + ROBUST_SHARE * robust_offsets * (losses > evaluator.exact_fit_loss)) / 2
    row_lengths += NODE_NATS_PER_ROW * sizes
    best = 0
    for index in range(1, len(front)):
        evidence = min(row_count * estimates[best].evidence_share, MAX_EVIDENCE_ROWS)
        trimmed_saving = power * estimates[best].compute_trimmed_gain(estimates[index]) / 2
        saving = min(row_lengths[best] - row_lengths[index], TRIMMED_SAVING_FACTOR * trimmed_saving)
        if evidence * saving > max(lengths[index] - lengths[best], 0):
            best = index
    node_penalties = _choose_node_penalties([tree for tree, _ in front[: best + 1]], evaluator)
    best = _find_sufficient_formula(sizes[: best + 1], log_residuals[: best + 1], node_penalties, row_count)
    return front[_apply_known_noise(best, losses, evaluator.dataset) if loss_name == "mse" else best]


def _apply_known_noise(best: int, losses: Array, dataset: Dataset) -> int:
    """Return `best` or, if `sigma` rejects it, the next index whose leave-one-out `mse` it accepts."""
    if dataset.sigmas is None or dataset.weights is None:
        return best
    mean_weight = float(dataset.weights.mean())
    reduced = [loss * mean_weight for loss in losses.tolist()]
    is_rejected = [value > 1 and is_far_from_one(value, len(dataset)) for value in reduced]
    for index in range(best + 1, len(losses)) if is_rejected[best] else ():
        if not is_rejected[index] and KNOWN_NOISE_RATIO * reduced[index] < reduced[best]:
            return index
    return best


def _choose_node_penalties(trees: list[Tree], evaluator: FitnessEvaluator) -> Array:
    """Return the `NODE_PENALTY` with which each of `trees` is compared to the last one."""
    if evaluator.dimensions:
        counts = evaluator.dimensions.count_dimensional_constants(
            build_population(trees), np.arange(len(trees))
        )
        if counts[-1] == 0:
            return np.asarray(HOMOGENEOUS_NODE_PENALTY * (counts == 0))
    return np.full(len(trees), NODE_PENALTY)


def _find_sufficient_formula(
    sizes: Array, log_residuals: Array, node_penalties: Array, row_count: int
) -> int:
    """Return the index of the smallest formula that the last one improves on only negligibly.

    `log_residuals` holds ln of the fraction of the variance that each formula leaves unexplained.
    """
    previous_minima = np.minimum.accumulate(np.append(0.0, log_residuals[:-1]))
    is_knee = previous_minima - log_residuals > math.log(KNEE_RATIO)
    is_sharp_knee = previous_minima - log_residuals > math.log(SHARP_KNEE_RATIO)
    negligible_gains = np.where(is_knee, NEGLIGIBLE_GAIN_AT_KNEE, NEGLIGIBLE_GAIN)
    is_close = log_residuals <= np.logaddexp(log_residuals[-1], np.log(negligible_gains))
    extra_nodes = sizes[-1] - sizes
    size_penalties = node_penalties * extra_nodes**2 + is_knee * 2 * KNEE_NATS * extra_nodes / row_count
    # What a law leaves may be systematic, like the error of a finite difference, so any term fits some.
    is_law = is_sharp_knee & (log_residuals <= np.logaddexp(log_residuals[-1], math.log(NEGLIGIBLE_GAIN)))
    size_penalties = np.maximum(size_penalties, is_law * math.log(KNEE_RATIO))
    return int((is_close & (log_residuals - log_residuals[-1] <= size_penalties)).argmax())


def _measure_classifiers(front: list[FrontEntry], evaluator: FitnessEvaluator, dataset: Dataset) -> Array:
    """Return each entry's description length: that of its program, plus that of its errors on `dataset`."""
    loss_name = evaluator.settings.loss
    # Like `balanced_errors`, `auc` depends on each class equally, however rare it is.
    weights = compute_row_weights("balanced_errors" if loss_name == "auc" else loss_name, dataset)
    shares, contested_share = weights / weights.sum(), 1.0
    if dataset.class_count:
        majority_share = np.bincount(dataset.target.values.astype(np.intp), shares).max()
        contested_share = min(max(CONTESTED_RATIO * (1 - majority_share), 1e-9), 1)
    row_count = min(1 / (shares @ shares), MAX_EVIDENCE_ROWS / contested_share)  # Kish's effective size
    other_label_count = max((dataset.class_count or len(dataset)) - 1, 1)
    contested_weight = contested_share * weights.sum()
    lengths = []
    for tree, loss in front:
        constants_length = len(evaluator.find_constants(tree)) * math.log(row_count) / 2
        program_length = _compute_derivation_length(tree, evaluator) + constants_length
        if loss_name != "log_loss":
            loss = contested_share * _compute_error_entropy(loss / contested_weight, other_label_count)
        lengths.append(CLASSIFIER_SHARE * program_length + row_count * loss)
    return np.array(lengths)


def _compute_error_entropy(rate: float, other_label_count: int) -> float:
    """Return the nats that encode whether a row is misclassified and, if so, which other label is correct."""
    rate = min(rate, other_label_count / (other_label_count + 1))
    return rate * math.log(other_label_count / rate) - (1 - rate) * math.log1p(-rate) if rate > 0 else 0.0


def _compute_derivation_length(tree: Tree, evaluator: FitnessEvaluator) -> float:
    """Return -ln of the probability that the grammar generates `tree`, ignoring its real constants."""
    productions = evaluator.grammar.productions
    used = productions[tree.nodes % LEVEL_UNIT]
    rule_weights = np.bincount(productions["symbol"], productions["weight"])[used["symbol"]]
    probabilities = np.where(used["weight"] > 0, used["weight"] / rule_weights, 1.0)
    value_counts = used["high"] - used["low"] + (used["value"] != LISTED_VALUE)
    return float(np.log(value_counts[used["value"] != REAL_VALUE]).sum() - np.log(probabilities).sum())
