"""The calls of a custom fitness per solution, with and without distinct survivors and the surrogate.

A search's cost on a task is the total over its runs, divided by the number that it solved, or by 1 if it
solved none. A cache hit is not a call. Intervals resample the runs of each task and search.
"""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

import gramgp
from benchmarks.estimates import format_estimate
from benchmarks.harness import Row, create_parser, format_status, log_progress, print_table
from benchmarks.problems.custom_fitness.held_out import HELD_OUT_TASKS
from benchmarks.problems.custom_fitness.task import Task
from benchmarks.problems.custom_fitness.tuning import TUNING_TASKS
from gramgp.compiler.arrays import Array
from gramgp.metrics.run_statistics import BOOTSTRAP_RESAMPLES, Estimate

EVALUATIONS = 25_000
TARGET_RATIO = 0.5
SEARCHES: dict[str, dict[str, object]] = {
    "generational": {"survival": "generational"},
    "no surrogate": {"surrogate": False},
    "default": {},
}
COMPARISONS = [("default", "generational"), ("no surrogate", "generational"), ("default", "no surrogate")]
SOLVED, CALLS, SECONDS = range(3)  # the measurements of a run


def measure_run(task: Task, seed: int, settings: Mapping[str, object]) -> tuple[bool, int, float]:
    """Return whether one run solves `task`, its number of fitness calls, and its CPU seconds."""
    call_count, problem = 0, gramgp.parse(task.grammar)

    def count_call(program: Any) -> Any:
        nonlocal call_count
        call_count += 1
        return task.fitness(program)

    start_time = time.process_time()
    result = gramgp.evolve(problem, fitness=count_call, seed=seed, stop_at=task.stop_at, **settings)
    return result.solved, call_count, time.process_time() - start_time


def compute_costs(runs: Array, measurement: int) -> Array:
    """Return the total `measurement` per solution of `runs`, whose last axes are [run, measurement]."""
    totals = runs.sum(axis=-2)
    return totals[..., measurement] / np.maximum(totals[..., SOLVED], 1)


def estimate_ratio(runs: Array, baseline: Array, measurement: int) -> Estimate:
    """Return the geometric mean of the tasks' cost ratios. Both arrays are [task, run, measurement]."""
    rng, (task_count, run_count, _) = np.random.default_rng(0), runs.shape

    def compute_ratio(first: Array, second: Array) -> Array:
        ratios = compute_costs(first, measurement) / compute_costs(second, measurement)
        return np.exp(np.log(ratios).mean(axis=-1))

    tasks, shape = np.arange(task_count)[:, None], (BOOTSTRAP_RESAMPLES, task_count, run_count)
    resampled = compute_ratio(
        *(side[tasks, rng.integers(run_count, size=shape)] for side in (runs, baseline))
    )
    return Estimate(float(compute_ratio(runs, baseline)), *np.quantile(resampled, (0.025, 0.975)).tolist())


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--runs", type=int, default=20, help="runs of each task and search")
    parser.add_argument("--tuning", action="store_true", help="use the tuning tasks, not the held-out ones")
    arguments = parser.parse_args()
    tasks = TUNING_TASKS if arguments.tuning else HELD_OUT_TASKS
    runs = {search: np.empty((len(tasks), arguments.runs, 3)) for search in SEARCHES}
    rows: list[Row] = []
    for index, (name, task) in enumerate(tasks.items()):
        rows.append([name])
        for search, settings in SEARCHES.items():
            measure_run(task, 0, settings | {"generations": 2})  # JIT warm-up
            measured, budget = runs[search][index], {"max_evaluations": EVALUATIONS}
            measured[:] = [
                measure_run(task, arguments.seed + run, settings | budget) for run in range(arguments.runs)
            ]
            rows[-1].append(f"{compute_costs(measured, CALLS):,.0f} ({measured[:, SOLVED].sum():.0f})")
        log_progress(", ".join(map(str, rows[-1])))
    title = f"Calls per solution (runs solved of {arguments.runs}, within {EVALUATIONS:,} evaluations)"
    print_table(title, ["task", *SEARCHES], rows)
    rows = []
    for search, baseline in COMPARISONS:
        calls, seconds = (estimate_ratio(runs[search], runs[baseline], column) for column in (CALLS, SECONDS))
        target = [TARGET_RATIO, format_status(calls.value <= TARGET_RATIO)] if not rows else ["", ""]
        rows.append(
            [search, baseline, format_estimate(calls, ".2f"), format_estimate(seconds, ".2f"), *target]
        )
    print_table("Geometric means of the ratios", ["search", "over", "calls", "CPU time", "target", ""], rows)


if __name__ == "__main__":
    main()
