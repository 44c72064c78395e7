"""Whigham's eight experiments, each of which measures how often a run solves the 6-multiplexer."""

from collections.abc import Callable

from gramgp.loading import list_bundled_problems, load
from gramgp.metrics.run_statistics import Estimate
from gramgp.runtime.search.budget import StopReason
from gramgp.training.bound_problem import bind_data

RUN_COUNT = 100  # for each experiment, in the paper
EXPERIMENTS = {  # by bundled problem: the paper's number of successful runs, and a description
    "whigham1": (29, "the plain grammar"),
    "whigham2": (41, "starts if(B, B, B)"),
    "whigham3": (74, "starts if(a1, B, B)"),
    "whigham4": (98, "starts if(a1, if(a0, B, B), B)"),
    "whigham5": (22, "replacement"),
    "whigham6": (52, "replacement and refinement"),
    "whigham7": (66, "replacement and weighted refinement"),
    "whigham8": (88, "the paper's learnt grammar"),
}


def count_solved_runs(name: str, seeds: range, show_status: Callable[[str], None]) -> int:
    """Run the bundled problem `name` once for each of `seeds`, and return how many of the runs solve it."""
    problem, solved_count = bind_data(load(list_bundled_problems()[name])), 0
    for number, seed in enumerate(seeds, 1):
        show_status(f"{name}: run {number:,} of {len(seeds):,}")
        with problem.create_run(seed, {}) as run:
            list(run.iterate_generations())
        solved_count += run.context.budget.stop_reason is StopReason.SOLVED
    return solved_count


def are_rates_consistent(first: Estimate, second: Estimate) -> bool:
    """Return whether the 95% interval of the difference of two rates contains 0, by Newcombe's method."""
    lower, higher = sorted((first, second), key=lambda rate: rate.value)
    squared_margin = (lower.high - lower.value) ** 2 + (higher.value - higher.low) ** 2
    return (higher.value - lower.value) ** 2 <= squared_margin
