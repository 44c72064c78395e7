"""Cross-validates the selection of tests, to choose their number and to calibrate their fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.runtime.data.fold_assignment import assign_row_folds
from gramgp.runtime.scorecard.candidates import CandidateCatalog
from gramgp.runtime.scorecard.logistic import compute_scores, fit_constant, fit_logistic
from gramgp.runtime.scorecard.outcomes import Outcomes, count_rarer_class, smooth_classes
from gramgp.runtime.scorecard.selection import Selection, Selector
from gramgp.runtime.scorecard.teacher import fit_teacher

FOLD_COUNT = 5
MAX_VALIDATION_ROWS = 20_000  # no further fold is fitted once so many rows have been predicted
MAX_TEACHER_CLASS_ROWS = 1000  # with so many rows in each class, the classes are precise enough as targets
TEACHER_SHARE = 0.85  # of each row's target; the rest is its class
# In nats:
MIN_VALIDATED_GAIN = 2.0  # over a constant, which the best of many calibrated fits beats by chance
MIN_GAIN_PER_TEST = 0.3  # added to that for each test after the first
TEACHER_BONUS = 5.0  # the teacher usually helps, so only a clear difference in validation loss rejects it
UNVALIDATED_TEST_COST = 4.0  # about what the training loss gains from the best test of pure noise


class Configuration(NamedTuple):
    """What cross-validation decides."""

    uses_teacher: bool
    test_count: int
    slope: float  # the factor that calibrates the fitted log-odds on new rows


@frozen(eq=False)
class ValidatedSelector:
    """Selects up to `max_tests` tests from `catalog`. The targets of `classes` are 0 and 1."""

    catalog: CandidateCatalog
    classes: Outcomes
    max_tests: int
    has_time: Callable[[], bool]

    def select_tests(self, seed: int) -> tuple[Selector, Selection, float]:
        """Return a selector for all rows, its tests, and the slope that calibrates their regularized fit.

        All rows are fitted before the folds, so that there are tests if the time ends during validation.
        """
        all_rows = np.ones(len(self.classes.targets), np.bool_)
        selector, subsets = self._list_subsets(all_rows, uses_teacher=False)
        estimate = _estimate_configuration(subsets)
        is_noisy = not _separates_classes(subsets[estimate.test_count], self.classes.targets)
        tries_teacher = is_noisy and count_rarer_class(self.classes.targets) < MAX_TEACHER_CLASS_ROWS
        choice = self._cross_validate((False, True) if tries_teacher else (False,), seed) or estimate
        if choice.uses_teacher:
            taught = self._list_subsets(all_rows, uses_teacher=True)
            if self.has_time():
                selector, subsets = taught
            else:
                choice = estimate
        return selector, selector.swap_tests(subsets[: choice.test_count + 1][-1]), choice.slope

    def _list_subsets(self, is_training: Array, uses_teacher: bool) -> tuple[Selector, list[Selection]]:
        """Return the selector for the rows of the mask `is_training`, and its selection of each size."""
        candidates = self.catalog.candidates.take_rows(is_training)
        targets, weights = outcomes = smooth_classes(self.classes.take(is_training))
        if uses_teacher:
            is_numeric = np.array([feature.value is not None for feature in self.catalog.features], np.bool_)
            probabilities = fit_teacher(candidates.bins, is_numeric, outcomes, self.has_time)
            outcomes = Outcomes(targets + TEACHER_SHARE * (probabilities - targets), weights)
        selector = Selector(candidates, outcomes, self.has_time)
        return selector, selector.list_subsets(selector.select_tests(self.max_tests))

    def _cross_validate(self, variants: tuple[bool, ...], seed: int) -> Configuration | None:
        """Return the configuration of the lowest calibrated validation loss; None if no fold is completed.

        `variants` are the values of `uses_teacher` to try.
        """
        folds = assign_row_folds(self.classes.targets, FOLD_COUNT, np.random.default_rng([seed, 4]))
        scores = np.zeros((len(variants), self.max_tests, len(folds)))
        is_scored = np.zeros(len(folds), np.bool_)
        for fold in range(min(FOLD_COUNT, len(folds))):
            if is_scored.sum() >= MAX_VALIDATION_ROWS or not self.has_time():
                break
            is_held_out = folds == fold
            scores[:, :, is_held_out] = [self._predict_fold(is_held_out, variant) for variant in variants]
            is_scored |= is_held_out & self.has_time()
        if not is_scored.any():
            return None
        return _choose_configuration(scores[:, :, is_scored], smooth_classes(self.classes.take(is_scored)))

    def _predict_fold(self, is_held_out: Array, uses_teacher: bool) -> list[Array]:
        """Return the log-odds of the held-out rows for each number of tests from 1 to `max_tests`."""
        selector, subsets = self._list_subsets(~is_held_out, uses_teacher)
        held_out = self.catalog.candidates.take_rows(is_held_out)
        scores = [
            compute_scores(held_out.evaluate(subset.tests), selector.fit_regularized(subset).coefficients)
            for subset in subsets
        ]
        return scores[1:] + scores[-1:] * (self.max_tests + 1 - len(scores))


def _choose_configuration(scores: Array, outcomes: Outcomes) -> Configuration:
    """Return the best configuration, given validation log-odds as [uses the teacher, test count - 1, row]."""
    max_loss, options = fit_constant(outcomes).loss - MIN_VALIDATED_GAIN, []
    for variant, index in np.ndindex(scores.shape[:2]):
        fit = fit_logistic(scores[None, variant, index], outcomes)
        if fit.loss + MIN_GAIN_PER_TEST * index < max_loss and (slope := float(fit.coefficients[1])) > 0:
            options.append((fit.loss - TEACHER_BONUS * variant, Configuration(variant > 0, index + 1, slope)))
    return min(options)[1] if options else Configuration(False, 0, 1.0)


def _estimate_configuration(subsets: Sequence[Selection]) -> Configuration:
    """Return a configuration from the training losses of `subsets`, for a run with no time to validate."""
    gains = np.array([subsets[0].fit.loss - subset.fit.loss for subset in subsets])
    net_gains = gains - UNVALIDATED_TEST_COST * np.arange(len(gains))
    count = int(net_gains.argmax())
    return Configuration(False, count, float(net_gains[count] / gains[count]) if count else 1.0)


def _separates_classes(selection: Selection, classes: Array) -> bool:
    """Return whether the fit of `selection` gives every row its class."""
    return bool(((compute_scores(selection.columns, selection.fit.coefficients) > 0) == classes).all())
