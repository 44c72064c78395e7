"""Statistics of repeated runs. The field names of the classes are keys of the `--json` output.

The Wilson interval and the sign test do not use `scipy.stats`, whose import takes longer than many searches.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist, median

import numpy as np
from attrs import field, frozen

_Z = NormalDist().inv_cdf(0.975)
BOOTSTRAP_RESAMPLES = 2000


@frozen
class Trial:
    """The measurements of one run. The losses are those of its vote if it has one, or of its best program."""

    solved: bool
    evaluations: int
    seconds: float
    size: int
    train_loss: float
    test_loss: float | None
    test_scores: Mapping[str, float | None] = field(factory=dict)  # of the best program, by a test fitness


@frozen
class Estimate:
    """A point estimate with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


@frozen
class TrialSummary:
    """The success rate, the mean losses and the median costs of one variant's trials."""

    runs: int
    solved: int
    success: Estimate
    train_loss: Estimate
    test_loss: Estimate | None
    median_evaluations: float
    median_seconds: float
    median_size: float
    test_scores: dict[str, Estimate] = field(factory=dict)  # over the runs that have each score
    unscored_runs: int = 0  # those that lack a score of their test fitness


@frozen
class PairedComparison:
    """A variant against the baseline, on the same seeds. The p-values are from two-sided sign tests."""

    pairs: int
    solved_only_here: int  # by the variant
    solved_only_there: int  # by the baseline
    solved_p: float
    on_test: bool  # whether test losses are compared, which requires both to have them
    loss_difference: Estimate  # the variant's loss minus the baseline's
    lower: int
    higher: int
    loss_p: float


def estimate_proportion(successes: int, trials: int) -> Estimate:
    """Return `successes / trials` with its Wilson score interval."""
    center = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return Estimate(successes / trials, max(center - margin, 0.0), min(center + margin, 1.0))


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Return the mean of `values` with a percentile bootstrap interval, which does not assume normality."""
    rng, sample = np.random.default_rng(0), np.array(values, np.float64)
    with np.errstate(invalid="ignore"):
        means = [rng.choice(sample, len(sample)).mean() for _ in range(BOOTSTRAP_RESAMPLES)]
        return Estimate(float(sample.mean()), *np.quantile(means, (0.025, 0.975), method="nearest").tolist())


def compute_sign_test_p_value(wins: int, losses: int) -> float:
    """Return the exact two-sided p-value of the hypothesis that a win and a loss are equally likely."""
    count, coefficient, tail = wins + losses, 1, 0
    for successes in range(min(wins, losses) + 1):
        tail += coefficient
        coefficient = coefficient * (count - successes) // (successes + 1)
    return min(2 * tail / (1 << count), 1.0)


def summarize_trials(trials: Sequence[Trial]) -> TrialSummary:
    """Return the statistics of `trials`, which must not be empty."""
    solved_count = sum(trial.solved for trial in trials)
    test_losses = [trial.test_loss for trial in trials if trial.test_loss is not None]
    test_scores: dict[str, list[float]] = {}
    for trial in trials:
        for name, score in trial.test_scores.items():
            if score is not None:
                test_scores.setdefault(name, []).append(score)
    return TrialSummary(
        len(trials),
        solved_count,
        estimate_proportion(solved_count, len(trials)),
        estimate_mean([trial.train_loss for trial in trials]),
        estimate_mean(test_losses) if test_losses else None,
        median(trial.evaluations for trial in trials),
        median(trial.seconds for trial in trials),
        median(trial.size for trial in trials),
        {name: estimate_mean(scores) for name, scores in test_scores.items()},
        sum(None in trial.test_scores.values() for trial in trials),
    )


def compare_trials(baseline: Sequence[Trial], variant: Sequence[Trial]) -> PairedComparison:
    """Compare the trials at equal indices of `baseline` and `variant`, ignoring any that have no pair."""
    pairs = list(zip(baseline, variant, strict=False))
    wins, losses = sum(b.solved > a.solved for a, b in pairs), sum(b.solved < a.solved for a, b in pairs)
    test_differences = [
        b.test_loss - a.test_loss for a, b in pairs if a.test_loss is not None and b.test_loss is not None
    ]
    differences = test_differences or [b.train_loss - a.train_loss for a, b in pairs]
    lower, higher = sum(value < 0 for value in differences), sum(value > 0 for value in differences)
    return PairedComparison(
        pairs=len(pairs),
        solved_only_here=wins,
        solved_only_there=losses,
        solved_p=compute_sign_test_p_value(wins, losses),
        on_test=bool(test_differences),
        loss_difference=estimate_mean(differences),
        lower=lower,
        higher=higher,
        loss_p=compute_sign_test_p_value(lower, higher),
    )
