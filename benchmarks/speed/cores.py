"""The speed-up from a second core, against that of two separate processes, which is the machine's limit.

Each workload is a fixed amount of work. It is timed in a process that has loaded its kernels, and includes
reading the input, finishing the result and starting any worker processes.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from click.testing import CliRunner

import gramgp
from benchmarks.harness import THREAD_VARIABLES, Row, create_parser, format_status, log_progress, print_table
from benchmarks.speed.large_table import TargetGenerator, generate_formula_target, generate_rule_target
from gramgp.cli import main as command
from gramgp.compiler.jit.compile_timer import get_time

MIN_EFFICIENCY, MAX_SERIAL_FRACTION = 0.95, 0.05
FITNESS_CALLS, FITNESS_STEPS = 600, 300_000  # a call takes about 20 ms
RUN_COUNT = 250
TINY_EVALUATIONS, TINY_COUNT = 3000, 4


def fit_table(
    row_count: int, generate: TargetGenerator, jobs: int, seed: int, is_tiny: bool, **arguments: Any
) -> None:
    """Fit a generated table of 19 inputs, with the default budget unless `is_tiny`."""
    inputs = (rng := np.random.default_rng(seed)).uniform(0, 3, (19, row_count))
    table = {f"x{index}": values for index, values in enumerate(inputs)} | {"y": generate(inputs, rng)[1]}
    budget = {"max_evaluations": TINY_EVALUATIONS} if is_tiny else {}
    gramgp.fit(table, "y", seed=seed, jobs=jobs, **arguments | budget)


def search_with_slow_fitness(jobs: int, seed: int, is_tiny: bool) -> None:
    def compute_fitness(program: object) -> float:
        offset = sum(map(int, str(program).split()))
        return sum(step * step for step in range(offset, offset + FITNESS_STEPS)) % 1009

    problem = gramgp.parse('S -> "{integer(0, 999)}" | <3> "{integer(0, 999)} {S}"')
    budget = {"population": TINY_COUNT, "generations": 2} if is_tiny else {"max_evaluations": FITNESS_CALLS}
    gramgp.evolve(problem, fitness=compute_fitness, seed=seed, jobs=jobs, **budget)


def repeat_runs(jobs: int, seed: int, is_tiny: bool) -> None:
    line = f"run mux11 --runs {TINY_COUNT if is_tiny else RUN_COUNT} --seed {seed} --jobs {jobs}"
    if (result := CliRunner().invoke(command, line, catch_exceptions=False)).exit_code:
        raise RuntimeError(f"gramgp {line} failed:\n{result.output}")


# By name: a description, and a function of `jobs`, the seed and whether to do a tiny amount of work.
WORKLOADS: dict[str, tuple[str, Callable[[int, int, bool], None]]] = {
    "formula": ("a formula, 1,500 rows", partial(fit_table, 1500, generate_formula_target)),
    "ensemble": (
        "an ensemble, 1,500 rows",
        partial(fit_table, 1500, generate_formula_target, model="ensemble"),
    ),
    "fitness": (f"{FITNESS_CALLS} calls of a slow Python fitness", search_with_slow_fitness),
    "runs": (f"{RUN_COUNT} runs of mux11", repeat_runs),
    "small": ("a formula, 300 rows", partial(fit_table, 300, generate_formula_target)),
    "large": ("a formula, 200,000 rows", partial(fit_table, 200_000, generate_formula_target)),
    "rules": ("rules, 3,000 rows", partial(fit_table, 3000, generate_rule_target)),
    "folds": ("a formula in 5 folds, 1,500 rows", partial(fit_table, 1500, generate_formula_target, cv=5)),
}
DEFAULT_WORKLOADS = list(WORKLOADS)[:4]


def time_workload(name: str, jobs: int, seed: int, is_tiny: bool) -> float:
    start_time = get_time()  # excludes compiling any kernel that the warm-up did not reach
    WORKLOADS[name][1](jobs, seed, is_tiny)
    return get_time() - start_time


def time_in_processes(processes: list[ProcessPoolExecutor], *arguments: Any) -> float:
    """Return the mean of `time_workload(*arguments)` in all `processes` at once."""
    futures = [process.submit(time_workload, *arguments) for process in processes]
    return sum(future.result() for future in futures) / len(futures)


def format_row(description: str, one_job: float, two_jobs: float, two_processes: float) -> Row:
    """Return the table row for these seconds.

    The serial fraction s solves `two_jobs / one_job = s + (1 - s) / limit`, which is Karp and Flatt's
    metric with the speed-up of two processes in place of 2.
    """
    speedup, limit = one_job / two_jobs, 2 * one_job / two_processes
    serial_fraction = (limit / speedup - 1) / (limit - 1) if limit > 1 else np.nan
    return [
        description,
        *(f"{seconds:.2f}" for seconds in (one_job, two_jobs, two_processes)),
        *(f"{speedup:.2f}", f"{limit:.2f}"),
        *(f"{speedup / limit:.0%}", format_status(speedup / limit >= MIN_EFFICIENCY)),
        *(f"{serial_fraction:.1%}", format_status(serial_fraction < MAX_SERIAL_FRACTION)),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timings of each kind, which alternate")
    parser.add_argument(
        "--workloads", nargs="+", choices=WORKLOADS, default=DEFAULT_WORKLOADS, help="to time"
    )
    parser.add_argument("--tiny", action="store_true", help="only check that the workloads run")
    arguments, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit(f"this benchmark needs 2 cores, and has {len(cores)}")
    os.sched_setaffinity(0, cores[-2:])
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    rows = []
    with ProcessPoolExecutor(1) as first, ProcessPoolExecutor(1) as second:
        configurations = ([first], 1), ([first], 2), ([first, second], 1)
        for name in arguments.workloads:
            log_progress(name)
            time_in_processes([first, second], name, 2, arguments.seed, True)
            timings = [
                [
                    time_in_processes(processes, name, jobs, arguments.seed, arguments.tiny)
                    for processes, jobs in configurations
                ]
                for _ in range(arguments.repeats)
            ]
            rows.append(format_row(WORKLOADS[name][0], *map(median, zip(*timings, strict=True))))
    header = ["work", "one job", "two jobs", "two processes", "speed-up", "limit"]
    header += ["efficiency", f"{MIN_EFFICIENCY:.0%}", "serial", f"under {MAX_SERIAL_FRACTION:.0%}"]
    print_table("Median seconds. Each of the two processes does all the work with one job", header, rows)


if __name__ == "__main__":
    main()
