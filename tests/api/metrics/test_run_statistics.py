"""Confidence intervals, the sign test, and paired comparisons of trials."""

import math

import pytest
from scipy import stats

from gramgp.metrics.run_statistics import (
    Trial,
    compare_trials,
    compute_sign_test_p_value,
    estimate_mean,
    estimate_proportion,
    summarize_trials,
)


def make_trial(train, test=None):
    return Trial(train == 0, 100, 0.1, 5, train, test)


@pytest.mark.parametrize(("wins", "losses"), [(0, 1), (5, 5), (8, 2), (0, 20), (450, 600)])
def test_the_sign_test_and_wilsons_interval_agree_with_scipy(wins, losses):
    test, estimate = stats.binomtest(wins, wins + losses), estimate_proportion(wins, wins + losses)
    assert compute_sign_test_p_value(wins, losses) == pytest.approx(test.pvalue)
    assert (estimate.low, estimate.high) == pytest.approx(test.proportion_ci(method="wilson"))


def test_the_interval_of_a_mean_is_near_the_normal_approximation():
    values = list(range(200))
    estimate, margin = estimate_mean(values), 1.96 * stats.sem(values)
    assert estimate.value == 99.5
    assert (estimate.low, estimate.high) == pytest.approx((99.5 - margin, 99.5 + margin), abs=margin / 10)
    assert estimate_mean([1.0, math.inf]).high == math.inf


def test_a_summary_and_a_comparison_of_four_seeds():
    baseline, variant = list(map(make_trial, (0, 4, 4, 2))), list(map(make_trial, (1, 0, 0, 2, 9)))
    summary, comparison = summarize_trials(baseline), compare_trials(baseline, variant)
    assert (summary.runs, summary.solved, summary.train_loss.value, summary.test_loss) == (4, 1, 2.5, None)
    assert (comparison.pairs, comparison.solved_only_here, comparison.solved_only_there) == (4, 2, 1)
    assert (comparison.lower, comparison.higher, comparison.loss_difference.value) == (2, 1, -1.75)
    assert compare_trials(baseline, baseline).loss_p == 1


def test_a_test_loss_is_compared_only_with_a_test_loss():
    both = compare_trials([make_trial(3, 5)], [make_trial(1, 9)])
    one = compare_trials([make_trial(3)], [make_trial(1, 9)])
    assert (both.on_test, both.loss_difference.value) == (True, 4)
    assert (one.on_test, one.loss_difference.value) == (False, -2)
