"""Latency outside the search: start-up, compilation, `check`, `fmt`, `sample` and prediction."""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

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
from benchmarks.problems.arithmetic import INPUT_NAMES, generate_table
from benchmarks.problems.exact import build_formula_problem

ROW_COUNT = 1_000_000
FIRST_COMMANDS = {  # with their targets, as multiples of the time to import Numba
    "run mux6": 15,
    "fit drug --target level --set generations=2": 30,
    "fit churn --target status --set generations=2": 30,
}


def time_process(cache: Path, *arguments: object) -> float:
    """Return the seconds that `python ARGUMENTS` takes, with the kernel cache in the directory `cache`."""
    start_time, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    environment = os.environ | {"GRAMGP_CACHE_DIR": str(cache)}
    subprocess.run(command, cwd=cache.parent, env=environment, capture_output=True, check=True)
    return time.perf_counter() - start_time


def time_first_line(cache: Path, *arguments: object) -> float:
    """Return the seconds that `python ARGUMENTS | head -1` takes, with the kernel cache in `cache`."""
    start_time, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    environment = os.environ | {"GRAMGP_CACHE_DIR": str(cache)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        if not process.stdout.readline():
            raise subprocess.CalledProcessError(process.wait(), command)
        process.stdout.close()
    return time.perf_counter() - start_time


def build_chain_grammar(rule_count: int) -> str:
    """Return a problem in which each of `rule_count` rules refers to the next."""
    rules = "".join(
        f"E{n} -> E{n + 1} + E{n + 1} | sin(E{n + 1}) * x | const(0, {n + 1})\n"
        for n in range(rule_count - 1)
    )
    return f"input x: real in 0..1\ntarget y: real = x * x\n{rules}E{rule_count - 1} -> x\n"


def format_ratio(name: str, seconds: float, import_seconds: float, max_ratio: int | None) -> Row:
    ratio = seconds / import_seconds
    target = [f"at most {max_ratio}", format_status(ratio <= max_ratio)] if max_ratio else ["", ""]
    return [name, f"{seconds:.2f}", f"{ratio:.1f}", *target]


def measure_first_commands(directory: Path, repeats: int, has_targets: bool) -> Iterator[Row]:
    """Yield a row for each command on an empty cache. Importing Numba is timed before and after each run."""
    time_import = partial(time_process, directory / "cache", "-c", "import numba")
    for command, max_ratio in FIRST_COMMANDS.items():
        import_times, times = [time_import()], []
        for _ in range(repeats):
            with TemporaryDirectory(dir=directory) as cache:
                times.append(time_process(Path(cache), "-m", "gramgp", *command.split()))
            import_times += [time_import(), time_import()]
        yield format_ratio(command, median(times), median(import_times), max_ratio if has_targets else None)


def measure_commands(directory: Path, repeats: int) -> Iterator[Row]:
    """Yield a row for each command, with its time as a multiple of that of importing Numba."""
    command = partial(time_process, directory / "cache", "-m", "gramgp")
    new_grammar, long_grammar = directory / "unseen.gpg", directory / "long.gpg"
    new_grammar.write_text(
        build_formula_problem(3, "x0 * x1 + 2 * x2")
        + "E -> const() | tanh(E) | max(E, E)\nset generations = 1"
    )
    long_grammar.write_text(build_chain_grammar(48))
    (large_grammar := directory / "large.gpg").write_text(build_chain_grammar(400))

    def measure_median(measure: Callable[[], float]) -> float:
        return median(measure() for _ in range(repeats))

    def measure_sample(measure: Callable[..., float]) -> float:
        sample = partial(measure, "-m", "gramgp", "sample", "kinetics", "-n", 100_000)
        sample()  # compiles the printer
        return measure_median(sample)

    import_seconds = measure_median(partial(time_process, directory / "cache", "-c", "import numba"))
    yield ["import numba", f"{import_seconds:.2f}", "", "", ""]
    for problem in ("mux6", "kinetics"):
        command("run", problem, "--set", "generations=2")  # fills the cache
    for name, seconds, max_ratio in (
        ("run, a grammar never seen", command("run", new_grammar), 15),
        ("run mux6, warm", measure_median(partial(command, "run", "mux6")), 4),
        ("check, 50 lines", measure_median(partial(command, "check", long_grammar)), 2),
        ("fmt, 50 lines", measure_median(partial(command, "fmt", long_grammar)), 2),
        ("check, 400 rules", measure_median(partial(command, "check", large_grammar)), 6),
        ("sample -n 100000 | head -1", measure_sample(partial(time_first_line, directory / "cache")), 4),
        ("sample -n 100000", measure_sample(partial(time_process, directory / "cache")), 10),
    ):
        yield format_ratio(name, seconds, import_seconds, max_ratio)


def measure_predictions(seed: int) -> Iterator[Row]:
    """Yield a row for each kind of model, comparing `predict` with the exported NumPy code."""
    *inputs, target = np.ascontiguousarray(generate_table(ROW_COUNT, seed).T)
    table = dict(zip(INPUT_NAMES, inputs, strict=True))
    for name, column, settings in (
        ("a formula", target, {}),
        ("rules", np.where(target > 2, "high", "low"), {}),
        ("a vote of 11 formulas", target, {"experts": 11}),
        ("a vote of 11 sets of rules", np.where(target > 2, "high", "low"), {"experts": 11}),
    ):
        train = {key: values[:2000] for key, values in (table | {"y": column}).items()}
        model = gramgp.fit(train, "y", seed=seed, generations=60, **settings).model
        exec(model.export("python"), exported := {})
        calls = [partial(model.predict, table), partial(exported["predict"], table)]
        calls[0]()
        seconds, export_seconds = measure_min_seconds([timeit.Timer(call).timeit for call in calls], 0.1, 3)
        size = sum(expert.size for expert in model.experts)
        yield [
            name,
            size,
            f"{seconds * 1e3:.0f}",
            f"{export_seconds * 1e3:.0f}",
            f"{export_seconds / seconds:.1f} x",
            format_status(seconds < export_seconds),
        ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="timings per command")
    parser.add_argument(
        "--commands-only", action="store_true", help="omit predictions, and the timings on all cores"
    )
    arguments = parser.parse_args()
    header, first_repeats = ["command", "seconds", "ratio", "target", ""], min(arguments.repeats, 3)
    with TemporaryDirectory() as name:
        directory = Path(name)
        if not arguments.commands_only:
            rows = measure_first_commands(directory, 1, has_targets=False)
            print_table(f"On an empty cache, with {os.process_cpu_count()} cores", header, rows)
        use_one_core()
        print_table("On an empty cache", header, measure_first_commands(directory, first_repeats, True))
        print_table("On a full cache", header, measure_commands(directory, arguments.repeats))
    if arguments.commands_only:
        return
    print_table(
        f"Milliseconds to predict {ROW_COUNT:,} rows in memory",
        ["model", "size", "predict", "exported NumPy", "ratio", ""],
        measure_predictions(arguments.seed),
    )


if __name__ == "__main__":
    main()
