"""Whole searches and constant fitting against pyoperon's, and the cost of each selection method."""

import time
import timeit
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product
from statistics import fmean, median

import numpy as np

import gramgp
from benchmarks.harness import (
    Row,
    create_parser,
    format_status,
    measure_min_seconds,
    print_table,
    use_one_core,
)
from benchmarks.peers.operon_client import OperonClient
from benchmarks.problems import arithmetic
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, take_programs
from gramgp.runtime.fitness.evaluator import EvaluationOptions, EvaluationResult
from gramgp.training.bound_problem import BoundProblem, bind_data

SYMBOLS = dict(zip(arithmetic.GRAMMARS, ("add,sub,mul,div", "add,sub,mul,div,sin,cos,exp,log"), strict=True))
POPULATION, GENERATIONS, STEP_COUNT = 300, 40, 5
TARGET_GRAMMAR, TARGET_SPEEDUP, TARGET_FITTING_SPEEDUP, MAX_SELECTION_COST = "+ - * /", 6, 4, 2
# As in pyoperon, every offspring is new, so every one is evaluated.
OPERON_LIKE_SETTINGS = {
    "bias": "off",
    "selection": "tournament",
    "tournament_size": 5,
    "crossover": 1.0,
    "mutation": 0.25,
    "elites": 0,
    "scouting": 0.0,
    "tuning": 0,
    "poles": "allow",
    "sample": None,
    "max_size": 50,
    "initial_depths": (4, 8),
    "stop_at": None,
}


def bind_table(rules: str, table: Array) -> BoundProblem:
    columns = dict(zip([*arithmetic.INPUT_NAMES, "y"], table.T, strict=True))
    return bind_data(gramgp.parse(f"target y: real\n{rules}"), columns)


def measure_search(
    problem: BoundProblem, settings: dict[str, object], seed: int
) -> tuple[float, float, float]:
    """Return the evaluated nodes, the seconds and the mean size in one whole search, set-up included.

    A program counts no nodes if it inherits its loss, or if that is not finite, which may end its evaluation.
    """
    start_time, node_counts = time.perf_counter(), []
    with problem.create_run(seed, OPERON_LIKE_SETTINGS | settings) as run:
        evaluate = run.context.evaluate

        def evaluate_and_count(population: Population) -> EvaluationResult:
            is_new, result = np.isnan(population.losses), evaluate(population)
            node_counts.append(population.sizes @ (is_new & np.isfinite(population.losses)))
            return result

        run.context.evaluate = evaluate_and_count  # type: ignore[method-assign]
        sizes = [row.mean_size for row in filter(None, run.iterate_generations())]
    return sum(node_counts), time.perf_counter() - start_time, fmean(sizes)


def compare_searches(operon: OperonClient, name: str, row_count: int, arguments: Namespace) -> Row:
    """Return a row with gramgp's and pyoperon's throughput over alternating searches with the same seeds."""
    table = arithmetic.generate_table(row_count, arguments.seed)
    problem, runs, peer_runs = bind_table(arithmetic.GRAMMARS[name], table), [], []
    settings = {"population": POPULATION, "generations": GENERATIONS, "precision": arguments.precision}
    measure_search(problem, settings | {"generations": 1}, 0)  # JIT warm-up
    operon.call("measure_search", table, SYMBOLS[name], POPULATION, 1, 0)
    for seed in range(arguments.seed, arguments.seed + arguments.repeats):
        runs.append(measure_search(problem, settings, seed))
        peer_runs.append(operon.call("measure_search", table, SYMBOLS[name], POPULATION, GENERATIONS, seed))
    nodes, seconds, sizes = np.mean([runs, peer_runs], axis=1).T
    rate, peer_rate = nodes * row_count / seconds / 1e9
    cells = [f"{rate:.2f}", f"{sizes[0]:.0f}", f"{peer_rate:.2f}", f"{sizes[1]:.0f}"]
    status = [f"{TARGET_SPEEDUP} x", format_status(rate / peer_rate >= TARGET_SPEEDUP)]
    has_target = name == TARGET_GRAMMAR and arguments.precision == 32
    return [
        name,
        f"{row_count:,}",
        *cells,
        f"{rate / peer_rate:.1f} x",
        *(status if has_target else ["", ""]),
    ]


def compare_constant_fitting(operon: OperonClient, name: str, row_count: int, seed: int) -> Row:
    """Return a row on fitting the constants of the same trees, in float32 and from the same values."""
    rules = arithmetic.GRAMMARS[name].replace("const(0.5, 2)", "<2> const()")
    problem = bind_table(rules, table := arithmetic.generate_table(row_count, seed))
    settings: dict[str, object] = {"tuning": STEP_COUNT, "precision": 32, "max_size": arithmetic.LIMITS.size}
    settings |= {"recommend": "loss", "jobs": 1}  # fitting alone, without the extrapolation penalty
    with problem.create_run(seed, OPERON_LIKE_SETTINGS | settings) as run:
        evaluator = run.context.evaluator
        initial = arithmetic.generate_trees(evaluator.grammar, 300, seed)
        evaluator.measure_losses(initial)
        finite_indices = np.flatnonzero(initial.losses < 1e12)

        def fit_constants() -> Array:
            (population := take_programs(initial, finite_indices)).losses[:] = np.nan
            evaluator.evaluate(population, EvaluationOptions())
            return population.losses

        trees = arithmetic.convert_to_postfix(evaluator.grammar, take_programs(initial, finite_indices))
        peer_losses = operon.call("prepare_constant_fitting", trees, table, STEP_COUNT)
        loss_ratio = median(fit_constants() / np.fmin(peer_losses, initial.losses[finite_indices]))
        timers = [timeit.Timer(fit_constants).timeit, partial(operon.call, "time_calls", "fit")]
        seconds, peer_seconds = measure_min_seconds(timers, 0.3, 3)
    speedup = peer_seconds / seconds
    status = [
        f"{TARGET_FITTING_SPEEDUP} x",
        format_status(speedup >= TARGET_FITTING_SPEEDUP and loss_ratio <= 1),
    ]
    return [name, f"{row_count:,}", f"{speedup:.1f} x", f"{loss_ratio:.2f}", *status]


def compare_selections(seed: int) -> Iterator[Row]:
    """Yield a row for each selection method, with its time per generation relative to a tournament's."""
    problem, tournament_seconds = (
        bind_table(arithmetic.ARITHMETIC, arithmetic.generate_table(1000, seed)),
        0.0,
    )
    for selection in ("tournament", "lexicase", "nsga2"):
        settings = {"population": 1000, "selection": selection, "generations": GENERATIONS}
        measure_search(problem, settings | {"generations": 1}, seed)  # JIT warm-up
        _, seconds, size = measure_search(problem, settings, seed)
        ratio = seconds / (tournament_seconds := tournament_seconds or seconds)
        status = [f"at most {MAX_SELECTION_COST}", format_status(ratio <= MAX_SELECTION_COST)]
        yield [selection, f"{1e3 * seconds / (GENERATIONS + 1):.2f}", f"{size:.0f}", f"{ratio:.2f}", *status]


def main() -> None:
    parser = create_parser(__doc__, runs_operon=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 3000, 30_000], help="table sizes")
    parser.add_argument("--repeats", type=int, default=3, help="searches of each size")
    parser.add_argument("--operators", nargs="+", choices=SYMBOLS, default=[TARGET_GRAMMAR], help="grammars")
    parser.add_argument("--precision", type=int, choices=(32, 64), default=32, help="of gramgp's searches")
    arguments = parser.parse_args()
    use_one_core()
    with OperonClient(arguments.operon) as operon:
        cases = list(product(arguments.operators, arguments.rows))
        print_table(
            f"Billions of node-rows per second in a whole search without constant fitting: {GENERATIONS} "
            f"generations of {POPULATION}, float{arguments.precision}",
            ["operators", "rows", "gramgp", "size", "pyoperon", "length", "ratio", "target", ""],
            [compare_searches(operon, *case, arguments) for case in cases],
        )
        print_table(
            f"{STEP_COUNT} steps of constant fitting on the same trees, over pyoperon's; a median of losses",
            ["operators", "rows", "speed", "loss", "target", ""],
            [compare_constant_fitting(operon, *case, arguments.seed) for case in cases],
        )
    print_table(
        "A generation of 1,000 programs on 1,000 rows",
        ["selection", "milliseconds", "mean size", "ratio", "target", ""],
        compare_selections(arguments.seed),
    )


if __name__ == "__main__":
    main()
