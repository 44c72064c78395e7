"""Run each benchmark in turn, in a separate process. It takes hours, or minutes with --quick.

A benchmark whose input is not given is skipped.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import DATA_HELP, OPERON_HELP, TOOLS_HELP

INPUTS = {
    "data": DATA_HELP,
    "tools": TOOLS_HELP,
    "operon": OPERON_HELP,
    "alogos": "a Python interpreter with alogos 0.2.1",
}


class Benchmark(NamedTuple):
    """The options with which a module of this package is run."""

    required_inputs: tuple[str, ...] = ()  # keys of `INPUTS`
    optional_inputs: tuple[str, ...] = ()  # without one of these, it omits that peer
    full: tuple[str, ...] = ("",)  # the options of each run that the manual's figures need
    quick: tuple[str, ...] = ()  # the options of each run under --quick


_DATA, _LAWS, _OPERON = ("data",), ("data", "tools"), ("operon",)
BENCHMARKS = {
    "speed.latency": Benchmark(quick=("--repeats 1 --commands-only",)),
    "speed.search_loop": Benchmark(_OPERON, quick=("--rows 300 3000 --repeats 1",)),
    "speed.boolean": Benchmark(quick=("--runs 0 --repeats 1",)),
    "speed.cores": Benchmark(quick=("--repeats 1 --workloads formula ensemble",)),
    "speed.evaluation": Benchmark(_OPERON),
    "speed.custom_fitness": Benchmark(optional_inputs=("alogos",)),
    "speed.losses": Benchmark(),
    "speed.learning_overhead": Benchmark(),
    "speed.large_table": Benchmark(),
    "speed.boosting": Benchmark(_DATA),
    "speed.exports": Benchmark(),
    "speed.scaling": Benchmark(),
    "speed.migration": Benchmark(),
    "quality.boolean_search": Benchmark(),
    "quality.grammar_learning": Benchmark(),
    "quality.transfer": Benchmark(),
    "quality.time_to_solution": Benchmark(),
    "quality.ant": Benchmark(_DATA),
    "quality.string_match": Benchmark(),
    "quality.fitness_calls": Benchmark(),
    "quality.concrete": Benchmark(_DATA),
    "quality.formulas": Benchmark(
        _DATA, _OPERON, quick=("--tables airfoil concrete --seconds 2 --no-baseline",)
    ),
    "quality.generalization": Benchmark(_DATA),
    "quality.monotone": Benchmark(_DATA),
    "quality.recovery": Benchmark(
        _LAWS,
        _OPERON,
        full=(
            "--suites tuning held-out tuning-noisy held-out-noisy feynman units srsd",
            "--suites feynman-noisy units-1 units-10 --stride 2",
        ),
        quick=("--suites held-out held-out-noisy --stride 12 --seconds 2",),
    ),
    "quality.screening_ablation": Benchmark(_LAWS),
    "quality.shipped_grammar": Benchmark(_LAWS, full=("", "--noise 0 --splits 0")),
    "quality.uncertainty": Benchmark(),
    "quality.ode": Benchmark(_DATA, quick=("--ids 3 25 --seconds 2 --peer-seconds 2",)),
    "quality.groups": Benchmark(),
    "quality.rules": Benchmark(_DATA, quick=("--tables cmc pima --splits 1 --seconds 1",)),
    "quality.forest": Benchmark(_DATA),
    "quality.ensembles": Benchmark(_DATA, quick=("--tables airfoil pima --splits 1 --seconds 2",)),
    "quality.scorecards": Benchmark(_DATA, quick=("--tables compas pima --splits 1",)),
    "quality.papers": Benchmark(),
}


def run_benchmark(name: str, arguments: argparse.Namespace) -> bool:
    """Run the benchmark `name`, or print why it is skipped. Return false if one of its runs failed."""
    benchmark, values = BENCHMARKS[name], vars(arguments)
    if not (runs := benchmark.quick if arguments.quick else benchmark.full):
        print(f"\n# {name}: skipped, as it has no quick mode", flush=True)
        return True
    if absent := [f"--{key}" for key in benchmark.required_inputs if values[key] is None]:
        print(f"\n# {name}: skipped, as it needs {' and '.join(absent)}", flush=True)
        return True
    keys = ("seed", *benchmark.required_inputs, *benchmark.optional_inputs)
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    command += [f"--{key}={values[key]}" for key in keys if values[key] is not None]
    statuses = []
    for options in runs:
        print(f"\n# {name} {options}".rstrip(), flush=True)
        for key in benchmark.optional_inputs:
            if values[key] is None:
                print(f"The comparison that needs --{key} is skipped.", flush=True)
        start_time = time.perf_counter()
        statuses.append(subprocess.run([*command, *options.split()], check=False).returncode)
        print(f"\n{name} took {time.perf_counter() - start_time:,.0f} s.", flush=True)
    return not any(statuses)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="print the headline figures, on reduced sizes")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, metavar="NAME", help="such as speed.latency")
    parser.add_argument("--seed", type=int, help="seed of the first run; by default, each benchmark's own")
    for key, description in INPUTS.items():
        parser.add_argument(f"--{key}", type=Path, help=description)
    arguments = parser.parse_args()
    if arguments.quick:
        print(
            "Quick figures are rough. They come from fewer repeats, laws, tables and seconds than the "
            "manual's,\nso they differ from those, and do not decide whether a target is met.",
            flush=True,
        )
    names = arguments.only or [name for name, item in BENCHMARKS.items() if item.quick or not arguments.quick]
    failed = [name for name in names if not run_benchmark(name, arguments)]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
