"""How time and memory grow with rows, population and program size, and over a long run."""

import tracemalloc
from typing import Any

import numpy as np
import psutil

import gramgp
from benchmarks.harness import Row, create_parser, format_status, print_table, use_one_core

PROBLEM = gramgp.parse(
    "input a, b, c, d: real\ntarget y: real\nE -> E + E | E * E | E - E | sin(E) | a | b | c | d | const()"
)
BASELINE = {"rows": 10_000, "population": 1000, "max_size": 40}
MAX_GROWTH_FACTOR = 1.5  # times the growth in work
MAX_MEMORY_DRIFT = 5e6  # bytes


def measure_cost(rows: int, seed: int, **settings: Any) -> tuple[float, float, float]:
    """Return the seconds of one search, its peak memory in bytes, and its mean program size."""
    a, b, c, d = np.random.default_rng(seed).normal(size=(4, rows))
    table = {"a": a, "b": b, "c": c, "d": d, "y": np.exp(a / 3) * b + np.abs(c) * d}
    depths = (3, 6) if settings["max_size"] == BASELINE["max_size"] else (10, 14)
    settings |= {"generations": 10, "sample": None, "tuning": 0, "simplify": False, "initial_depths": depths}
    settings |= {"bias": "off", "selection": "tournament"}
    result = gramgp.evolve(PROBLEM, table, seed=seed, **settings)
    tracemalloc.start()
    gramgp.evolve(PROBLEM, table, seed=seed, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result.seconds, peak, float(np.mean([row.mean_size for row in result.history]))


def measure_scaling(seed: int) -> list[Row]:
    """Return a row for the baseline, and one for ten times each of its parameters."""
    measure_cost(seed=seed, **BASELINE)  # JIT warm-up
    seconds, memory, size = measure_cost(seed=seed, **BASELINE)
    rows: list[Row] = [["baseline", f"{size:.0f}", f"{seconds:.2f}", f"{memory / 1e6:.1f}", "", "", "", ""]]
    for name in BASELINE:
        scaled_seconds, scaled_memory, scaled_size = measure_cost(
            seed=seed, **BASELINE | {name: 10 * BASELINE[name]}
        )
        work = (1 if name == "max_size" else 10) * scaled_size / size
        ratios = (scaled_seconds / seconds, scaled_memory / memory)
        rows.append(
            [
                *(
                    f"10 x {name}",
                    f"{scaled_size:.0f}",
                    f"{scaled_seconds:.2f}",
                    f"{scaled_memory / 1e6:.1f}",
                ),
                *(f"{value:.1f} x" for value in (work, *ratios)),
                format_status(
                    ratios[0] <= MAX_GROWTH_FACTOR * work and ratios[1] <= MAX_GROWTH_FACTOR * max(work, 10)
                ),
            ]
        )
    return rows


def measure_long_run(name: str, generations: int, seed: int, **arguments: Any) -> Row:
    """Return a row with the peak resident memory in each quarter of a long search."""
    process, resident_bytes = psutil.Process(), []

    def record_memory(row: Any) -> None:
        if row.generation % (generations // 100) == 0:
            resident_bytes.append(process.memory_info().rss)

    gramgp.evolve(seed=seed, generations=generations, stop_at=None, callback=record_memory, **arguments)
    peaks = [max(resident_bytes[start : start + 25]) for start in (1, 26, 51, 76)]
    return [
        name,
        *(f"{value / 1e6:.0f}" for value in peaks),
        format_status(peaks[3] - max(peaks[:3]) < MAX_MEMORY_DRIFT),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--generations", type=int, default=100_000, help="generations of a long run")
    arguments = parser.parse_args()
    use_one_core()
    print_table(
        f"The baseline is {BASELINE}; the work is rows x population x mean size",
        ["search", "mean size", "seconds", "MB", "work", "time", "memory", "linear"],
        measure_scaling(arguments.seed),
    )
    runs = {
        "mux11, learning": {"problem": "mux11", "population": 100, "bias": "weighted", "replacement": 0.1},
        "custom fitness": {"problem": "regex", "fitness": lambda p: hash(p) % 1000, "population": 30},
    }
    print_table(
        f"The process's peak memory in MB, in each quarter of {arguments.generations:,} generations",
        ["search", "first", "second", "third", "fourth", "flat"],
        [measure_long_run(name, arguments.generations, arguments.seed, **run) for name, run in runs.items()],
    )


if __name__ == "__main__":
    main()
