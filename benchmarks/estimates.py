"""Estimates with 95% confidence intervals, and their text."""

from collections.abc import Sequence

import numpy as np
from attrs import astuple

from gramgp.metrics.run_statistics import BOOTSTRAP_RESAMPLES, Estimate, estimate_mean, estimate_proportion


def estimate_geometric_mean(values: Sequence[float]) -> Estimate:
    return Estimate(*np.exp(astuple(estimate_mean(np.log(values).tolist()))).tolist())


def estimate_median(values: Sequence[float]) -> Estimate:
    """Return the median of `values`, with a percentile bootstrap interval."""
    medians = np.median(np.random.default_rng(0).choice(values, (BOOTSTRAP_RESAMPLES, len(values))), axis=1)
    return Estimate(float(np.median(values)), *np.quantile(medians, (0.025, 0.975)).tolist())


def format_estimate(estimate: Estimate, format_spec: str = ".3g") -> str:
    return "{} ({} to {})".format(*(format(value, format_spec) for value in astuple(estimate)))


def format_success_count(outcomes: Sequence[bool]) -> str:
    """Return how many of `outcomes` are true, with the interval of that proportion."""
    _, low, high = astuple(estimate_proportion(sum(outcomes), len(outcomes)))
    return f"{sum(outcomes)} of {len(outcomes)} ({low:.0%} to {high:.0%})"
