"""The genetic search alone (`bias = off`) on hard, noisy and sparse Boolean problems, and its ablation."""

from argparse import Namespace
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
from attrs import astuple

import gramgp
from benchmarks.estimates import (
    estimate_geometric_mean,
    estimate_median,
    format_estimate,
    format_success_count,
)
from benchmarks.harness import Row, create_parser, format_status, log_progress, print_table, use_one_core
from benchmarks.peers import deap_search
from benchmarks.problems.exact import (
    CONDITIONAL_RULES,
    build_comparator,
    build_majority,
    build_multiplexer,
    build_parity,
    build_sparse_rule,
    list_input_names,
)
from gramgp.dsl.config.settings import merge_settings
from gramgp.metrics.run_statistics import Estimate, estimate_mean, estimate_proportion

FLIPPED_LABEL_COUNT = 13
ABLATIONS: dict[str, dict[str, Any]] = {
    "all components": {},
    "tournaments of 7 for lexicase": {"selection": "tournament"},
    "population 500": {"population": 500},
    "no crossover": {"crossover": 0, "mutation": 1},
    "no mutation": {"mutation": 0},
    "no pruning": {"simplify": False},
}
VOTES: dict[str, dict[str, Any]] = {
    "the default vote": {"experts": 11},
    "islands with migration": {"experts": 11, "migration": 5},
    "multiplicative weights": {"experts": 11, "voting": "multiplicative"},
    "the best of one population": {"experts": 11, "pool": "best"},
    "one program": {},
}


def run_seeds(text: str, seeds: range, **settings: Any) -> list[gramgp.Result]:
    problem, settings = gramgp.parse(text), {"bias": "off"} | settings
    gramgp.evolve(problem, seed=0, **merge_settings(settings, {"generations": 2}))  # JIT warm-up
    return [gramgp.evolve(problem, seed=seed, **settings) for seed in seeds]


def compare_with_deap(seeds: range, arguments: Namespace) -> Iterator[Row]:
    """Yield a row with the ratio of DEAP's seconds per mux11 solution to gramgp's."""
    results = run_seeds(build_multiplexer(3), seeds)
    seconds = sum(result.seconds for result in results) / sum(result.solved for result in results)
    peer_results = [
        deap_search.evolve_multiplexer(3, 4000, 50, seed, stops_when_solved=True)
        for seed in seeds[: arguments.peer_runs]
    ]
    # With few solutions, DEAP's success rate dominates the uncertainty.
    share, low, high = astuple(
        estimate_proportion(sum(result.is_solved for result in peer_results), len(peer_results))
    )
    with np.errstate(divide="ignore"):
        ratio = Estimate(
            *fmean(result.seconds for result in peer_results) / seconds / np.array([share, high, low])
        )
    name = f"mux11: DEAP's seconds per solution ({ratio.value * seconds:.0f}) over gramgp's ({seconds:.3f})"
    yield [name, format_estimate(ratio, ",.0f"), "at least 1,000", format_status(ratio.value >= 1000)]


def solve_hard_problems(seeds: range, arguments: Namespace) -> Iterator[Row]:
    """Yield rows with the success counts and median seconds on mux20, parity of 6 and mux37."""
    for name, text in (("mux20", build_multiplexer(4)), ("even parity of 6", build_parity(6))):
        results = run_seeds(text, seeds[:10], max_seconds=10)
        solved = [result.solved for result in results]
        yield [
            f"{name}: solved in 10 s",
            format_success_count(solved),
            "8 of 10",
            format_status(fmean(solved) >= 0.8),
        ]
        yield [
            f"{name}: median seconds",
            format_estimate(estimate_median([result.seconds for result in results])),
            "",
            "",
        ]
    results = run_seeds(build_multiplexer(5), seeds[:5], cases=1_100_000, holdout=1 / 1.1, max_seconds=300)
    solved = [result.best.test_loss == 0 for result in results]
    yield [
        "mux37: exact on a million unseen rows",
        format_success_count(solved),
        "in 300 s",
        format_status(all(solved)),
    ]
    yield [
        "mux37: median seconds",
        format_estimate(estimate_median([result.seconds for result in results])),
        "",
        "",
    ]


def measure_solution_sizes(seeds: range, arguments: Namespace) -> Iterator[Row]:
    """Yield rows that compare the median program size on mux6 and mux11 with the smallest solution's."""
    for name, address_bits, smallest in (("mux6", 2, 10), ("mux11", 3, 22)):
        size = estimate_median(
            [result.best.size for result in run_seeds(build_multiplexer(address_bits), seeds)]
        )
        max_size = 1.5 * smallest
        yield [
            f"{name}: median size",
            format_estimate(size),
            f"at most {max_size:g}",
            format_status(size.value <= max_size),
        ]


def measure_noisy_error(seeds: range, **settings: Any) -> Estimate:
    """Return the error on the true 6-multiplexer of models trained on a table with flipped labels."""
    cases, names = (
        (np.arange(64)[:, None] >> np.arange(6)) & 1 > 0,
        list_input_names("a", 2) + list_input_names("d", 4),
    )
    expected = cases[np.arange(64), 2 + cases[:, 0] + 2 * cases[:, 1]]
    inputs, errors = dict(zip(names, cases.T, strict=True)), []
    problem = gramgp.parse(f"target out: bool\n{CONDITIONAL_RULES}")
    for seed in seeds:
        table = inputs | {
            "out": expected ^ (np.random.default_rng(seed).permutation(64) < FLIPPED_LABEL_COUNT)
        }
        result = gramgp.evolve(problem, table, seed=seed, max_evaluations=40_200, bias="off", **settings)
        errors.append(fmean(result.model.predict(inputs) != expected))
    return estimate_mean(errors)


def measure_generalization(seeds: range, arguments: Namespace) -> Iterator[Row]:
    """Yield rows with the test errors on mux6 with label noise and on a quarter of mux11's rows."""
    error = measure_noisy_error(seeds, experts=11)
    yield [
        "noisy mux6: test error",
        format_estimate(error, ".1%"),
        "at most 15%",
        format_status(error.value <= 0.15),
    ]
    results = run_seeds(build_multiplexer(3), seeds, train_cases=512, max_evaluations=100_500)
    error = estimate_mean([result.best.test_loss / 2048 for result in results])
    yield [
        "sparse mux11: test error",
        format_estimate(error, ".3%"),
        "at most 0.1%",
        format_status(error.value <= 0.001),
    ]


def print_ablation(seeds: range) -> None:
    """Print the success count, evaluation count and solution size under each entry of `ABLATIONS`."""
    problems, rows = (
        (
            build_multiplexer(3),
            build_parity(4),
            build_majority(5),
            build_comparator(3),
            build_sparse_rule(40),
        ),
        [],
    )
    for name, settings in ABLATIONS.items():
        results = [
            result
            for text in problems
            for result in run_seeds(text, seeds, max_evaluations=200_000, **settings)
        ]
        programs = estimate_geometric_mean([result.evaluations for result in results])
        size = estimate_geometric_mean([result.best.size for result in results if result.solved])
        rows.append(
            [
                name,
                format_success_count([result.solved for result in results]),
                format_estimate(programs, ",.0f"),
                format_estimate(size),
            ]
        )
    header = ["search", "solved", "programs", "size of a solution"]
    print_table("Five Boolean problems, within 200,000 programs: geometric means", header, rows)


PARTS = {
    "deap": compare_with_deap,
    "hard": solve_hard_problems,
    "sizes": measure_solution_sizes,
    "generalization": measure_generalization,
}


def main() -> None:
    parser = create_parser(__doc__)
    names = [*PARTS, "ablation"]
    parser.add_argument("--parts", nargs="+", choices=names, default=names, help="the ones to run")
    parser.add_argument("--runs", type=int, default=100, help="runs of each quick problem")
    parser.add_argument("--peer-runs", type=int, default=10, help="runs of DEAP")
    arguments = parser.parse_args()
    use_one_core()
    seeds, rows = range(arguments.seed, arguments.seed + arguments.runs), []
    for name in filter(PARTS.__contains__, arguments.parts):
        log_progress(name)
        rows += PARTS[name](seeds, arguments)
    print_table("`bias = off`, with 95% intervals", ["measure", "figure", "target", ""], rows)
    if "ablation" in arguments.parts:
        print_ablation(seeds[:20])
        rows = [
            [name, format_estimate(measure_noisy_error(seeds, **settings), ".1%")]
            for name, settings in VOTES.items()
        ]
        print_table("The noisy 6-multiplexer", ["model", "test error"], rows)


if __name__ == "__main__":
    main()
