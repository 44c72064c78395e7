"""Programs bred and evaluated per second with a trivial Python fitness, against DEAP and alogos.

Each fitness prefers programs near one size, so that both sides have about the same mean size, and adds a
fraction that depends on the program, so that the population keeps changing.
"""

import json
import operator
import random
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from deap import algorithms, creator, gp

import gramgp
from benchmarks.harness import Row, create_parser, format_status, log_progress, print_table, use_one_core
from benchmarks.peers.deap_search import CROSSOVER, MUTATION, SearchStatistics, create_toolbox
from benchmarks.speed.boolean import DEAP_LIKE_SETTINGS, compute_rate

TARGET_SPEEDUP = 5
PREFERRED_SIZE, PREFERRED_LENGTH = 40, 80
ROWS = np.linspace(-1, 1, 100)
EXPRESSION_GRAMMAR = "input x, y: real\nS -> E\nE -> E + E | E - E | E * E | -E | V\nV -> x | y"
TEXT_GRAMMAR = 'e -> "({e}{op}{e})" | "-{e}" | "{v}"\nop -> "+" | "-" | "*"\nv -> "x" | "y"'
# Fitness functions of a program's size, and of callables that return its function and its text.
FITNESS_FUNCTIONS: dict[str, Callable[[int, Callable[[], Any], Callable[[], str]], float]] = {
    "its size": lambda size, function, text: abs(size - PREFERRED_SIZE) + random.random(),
    "its text": lambda size, function, text: abs(size - PREFERRED_SIZE) + len(text()) % 7 / 7,
    "one call": lambda size, function, text: abs(size - PREFERRED_SIZE) + function()(0.3, 0.7) % 1,
    "100 rows": lambda size, function, text: abs(size - PREFERRED_SIZE) + function()(ROWS, ROWS[::-1])[3] % 1,
}


def run_gramgp(
    grammar: str, fitness: Callable[[Any], float], size: Callable[[Any], int], arguments: Namespace, seed: int
) -> tuple[SearchStatistics, int]:
    """Return the statistics of one search and its number of fitness calls, which duplicates do not need."""
    sizes: list[int] = []

    def record_size_and_score(program: Any) -> float:
        sizes.append(size(program))
        return fitness(program)

    budget = {"population": arguments.population, "generations": arguments.generations, "scouting": 0}
    settings = DEAP_LIKE_SETTINGS | budget | {"max_size": 400}
    result = gramgp.evolve(gramgp.parse(grammar), fitness=record_size_and_score, seed=seed, **settings)
    return SearchStatistics(result.evaluations, result.seconds, fmean(sizes), False), len(sizes)


def run_deap(use: str, arguments: Namespace, seed: int) -> tuple[SearchStatistics, int]:
    """Run DEAP with the fitness function `use`; return its statistics and the number of fitness calls."""
    primitives, sizes = gp.PrimitiveSet("formula", 2), []
    for function, arity in ((operator.add, 2), (operator.sub, 2), (operator.mul, 2), (operator.neg, 1)):
        primitives.addPrimitive(function, arity)

    def evaluate(tree: Any) -> tuple[float]:
        sizes.append(len(tree))
        return (FITNESS_FUNCTIONS[use](len(tree), lambda: gp.compile(tree, primitives), tree.__str__),)

    toolbox = create_toolbox(primitives, evaluate)
    random.seed(seed)
    start_time = time.perf_counter()
    members = [creator.Individual(toolbox.grow()) for _ in range(arguments.population)]
    _, log = algorithms.eaSimple(members, toolbox, CROSSOVER, MUTATION, arguments.generations, verbose=False)
    return SearchStatistics(
        arguments.population * len(log), time.perf_counter() - start_time, fmean(sizes), False
    ), len(sizes)


def run_alogos(arguments: Namespace, seed: int) -> tuple[SearchStatistics, int]:
    """Run alogos in a subprocess; return its statistics and the number of fitness calls."""
    script = Path(__file__).parents[1] / "peers" / "alogos_search.py"
    command = [
        arguments.alogos,
        script,
        *map(str, (arguments.population, arguments.generations, PREFERRED_LENGTH, seed)),
    ]
    program_count, seconds, length, call_count = json.loads(subprocess.check_output(command))
    return SearchStatistics(program_count, seconds, length, False), call_count


def format_comparison(
    name: str, peer: str, pairs: list[tuple[tuple[SearchStatistics, int], tuple[SearchStatistics, int]]]
) -> Row:
    """Return a row that compares throughputs. Each of `pairs` holds a run of gramgp and one of `peer`."""
    cells, rates = [], []
    for side in zip(*pairs, strict=True):
        runs, call_counts = zip(*side, strict=True)
        rates.append(compute_rate(runs))
        share = sum(call_counts) / sum(run.program_count for run in runs)
        cells += [f"{rates[-1]:,.0f}", f"{fmean(run.mean_size for run in runs):.0f}", f"{share:.0%}"]
    ratio = rates[0] / rates[1]
    return [
        name,
        peer,
        *cells,
        f"{ratio:.1f} x",
        f"{TARGET_SPEEDUP} x",
        format_status(ratio >= TARGET_SPEEDUP),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--alogos", type=Path, help="a Python interpreter with alogos 0.2.1, which needs an older Lark"
    )
    parser.add_argument("--population", type=int, default=500, help="per run")
    parser.add_argument("--generations", type=int, default=30, help="per run")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each kind")
    arguments = parser.parse_args()
    use_one_core()
    seeds, rows = range(arguments.seed, arguments.seed + arguments.repeats), []
    for name, use in FITNESS_FUNCTIONS.items():
        log_progress(name)

        def run_on_expressions(seed: int, use: Any = use) -> tuple[SearchStatistics, int]:
            return run_gramgp(
                EXPRESSION_GRAMMAR,
                lambda p: use(p.size, lambda: p, p.__str__),
                lambda p: p.size,
                arguments,
                seed,
            )

        run_on_expressions(0)  # JIT warm-up
        rows.append(
            format_comparison(
                name, "DEAP", [(run_on_expressions(seed), run_deap(name, arguments, seed)) for seed in seeds]
            )
        )
    if arguments.alogos:

        def run_on_text(seed: int) -> tuple[SearchStatistics, int]:
            return run_gramgp(
                TEXT_GRAMMAR,
                lambda p: abs(len(str(p)) - PREFERRED_LENGTH) + random.random(),
                lambda p: len(str(p)),
                arguments,
                seed,
            )

        rows.append(
            format_comparison(
                "text's length",
                "alogos",
                [(run_on_text(seed), run_alogos(arguments, seed)) for seed in seeds],
            )
        )
    headings = [heading for side in ("gramgp", "peer") for heading in (side, "mean size", "called")]
    print_table("Programs per second", ["the fitness uses", "peer", *headings, "ratio", "target", ""], rows)


if __name__ == "__main__":
    main()
