"""The multiplexers: the success rate with default settings, and programs per second against DEAP."""

from collections.abc import Sequence
from statistics import fmean, median

import gramgp
from benchmarks.harness import Row, create_parser, format_status, log_progress, print_table, use_one_core
from benchmarks.peers import deap_search
from benchmarks.peers.deap_search import SearchStatistics
from gramgp.dsl.config.settings import MAX_SIZE

PROBLEMS = {
    "mux6": (2, 500),
    "mux11": (3, 4000),
}  # address bits, and the population for the comparison with DEAP
MIN_SOLVED_SHARE = 0.95
TARGET_SPEEDUP = 100
UNIT_PRODUCTION_DEPTH = 2  # a derivation is this much deeper than its program, for `S -> B` and `B -> T`
DEAP_LIKE_SETTINGS = {
    "selection": "tournament",
    "tournament_size": deap_search.TOURNAMENT,
    "elites": 0,
    "crossover": deap_search.CROSSOVER,
    "mutation": deap_search.MUTATION,
    "point_mutation": 0,
    "nesting_mutation": 0,
    "mutation_depth": deap_search.MUTANT_HEIGHT,
    "initial_depths": [height + UNIT_PRODUCTION_DEPTH for height in deap_search.INITIAL_HEIGHTS],
    "max_depth": deap_search.MAX_HEIGHT + UNIT_PRODUCTION_DEPTH,
    "max_size": MAX_SIZE,
    "bias": "off",
    "replacement": 0,
    "stop_at": None,
}


def measure_success(name: str, seeds: range) -> Row:
    """Return a row with the success count, median evaluations and seconds per solution on `name`."""
    problem = gramgp.load(name)
    gramgp.evolve(problem, seed=0, generations=2, stop_at=None)  # JIT warm-up
    results = [gramgp.evolve(problem, seed=seed) for seed in seeds]
    solved = sum(result.solved for result in results)
    return [
        name,
        f"{solved} of {len(seeds)}",
        f"{median(result.evaluations for result in results):,.0f}",
        f"{sum(result.seconds for result in results) / solved:.3g}" if solved else "none",
        f"{MIN_SOLVED_SHARE:.0%}",
        format_status(solved / len(seeds) >= MIN_SOLVED_SHARE),
    ]


def evolve_like_deap(name: str, population: int, generations: int, seed: int) -> SearchStatistics:
    result = gramgp.evolve(
        name, seed=seed, population=population, generations=generations, **DEAP_LIKE_SETTINGS
    )
    last, mean_size = result.history[-1], fmean(row.mean_size for row in result.history)
    return SearchStatistics(population * (last.generation + 1), last.seconds, mean_size, last.best_loss == 0)


def compute_rate(runs: Sequence[SearchStatistics]) -> float:
    """Return the programs bred and evaluated per second, over all `runs`."""
    return sum(run.program_count for run in runs) / sum(run.seconds for run in runs)


def format_runs(runs: Sequence[SearchStatistics]) -> list[str]:
    return [
        f"{compute_rate(runs):,.0f}",
        f"{fmean(run.mean_size for run in runs):.0f}",
        f"{sum(run.is_solved for run in runs)} of {len(runs)}",
    ]


def compare_with_deap(name: str, generations: int, seeds: range) -> Row:
    """Return a row that compares gramgp's throughput with DEAP's on the multiplexer `name`."""
    address_bits, population = PROBLEMS[name]
    evolve_like_deap(name, population, 2, 0)  # JIT warm-up
    runs, peer_runs = [], []
    for seed in seeds:
        log_progress(f"{name} against DEAP, seed {seed}")
        runs.append(evolve_like_deap(name, population, generations, seed))
        peer_runs.append(deap_search.evolve_multiplexer(address_bits, population, generations, seed))
    ratio = compute_rate(runs) / compute_rate(peer_runs)
    status = [f"{TARGET_SPEEDUP} x", format_status(ratio >= TARGET_SPEEDUP)]
    return [name, population, *format_runs(runs), *format_runs(peer_runs), f"{ratio:.1f} x", *status]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--problems", nargs="+", choices=PROBLEMS, default=[*PROBLEMS], help="the ones to run"
    )
    parser.add_argument("--runs", type=int, default=100, help="runs with default settings; 0 skips them")
    parser.add_argument("--repeats", type=int, default=5, help="runs against DEAP; 0 skips them")
    parser.add_argument("--generations", type=int, default=50, help="per run against DEAP")
    arguments = parser.parse_args()
    use_one_core()
    if seeds := range(arguments.seed, arguments.seed + arguments.runs):
        print_table(
            "Default settings",
            ["problem", "solved", "median programs", "seconds per solution", "target", ""],
            [measure_success(name, seeds) for name in arguments.problems],
        )
    if seeds := range(arguments.seed, arguments.seed + arguments.repeats):
        headings = [heading for side in ("gramgp", "DEAP") for heading in (side, "mean size", "solved")]
        print_table(
            f"Programs bred and evaluated per second: tournament {deap_search.TOURNAMENT}, "
            f"{arguments.generations} generations, no early stop",
            ["problem", "population", *headings, "ratio", "target", ""],
            [compare_with_deap(name, arguments.generations, seeds) for name in arguments.problems],
        )


if __name__ == "__main__":
    main()
