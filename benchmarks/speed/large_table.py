"""`gramgp fit` on a large CSV file: the test score, time and memory with the default budget."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import (
    CommandResult,
    Row,
    create_parser,
    format_status,
    log_progress,
    print_table,
    run_gramgp_command,
    use_one_core,
)
from benchmarks.problems.random_function import INPUT_RANGE
from benchmarks.problems.tables import TARGET

Array = NDArray[Any]
TargetGenerator = Callable[
    [Array, np.random.Generator], tuple[Array, Array]
]  # returns the target without and with noise

COLUMN_COUNT = 20  # with the target
TEST_ROWS, TINY_ROWS = 20_000, 200
CHUNK_ROWS = 10_000  # rows generated at a time
MAX_MEMORY_RATIO = 3  # times the data as float64, beyond the fixed amount
MIN_GAIN_SHARE = 0.9  # share of the error reduction that the noise allows over the best constant


def generate_formula_target(x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    expected = 3 * x[0] * x[3] + 4 * np.sin(2 * x[7]) + 6 * x[11] / (1 + x[14]) - x[18] ** 2
    return expected, expected + rng.normal(0, 1.5, len(expected))


def generate_rule_target(x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    expected = np.where(x[2] > 1.6, (x[5] < 2) | (x[9] > 2.5), (x[12] > 1.2) & (x[17] < 1.5))
    return expected, expected ^ (rng.random(len(expected)) < 0.1)


def write_table(
    path: Path, source: TargetGenerator, rows: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Write a CSV file. Return the total error of the noiseless target, and that of the best constant."""
    noise = total = squares = 0.0
    with path.open("w") as file:
        print(*(f"x{index}" for index in range(COLUMN_COUNT - 1)), TARGET, sep=",", file=file)
        for start in range(0, rows, CHUNK_ROWS):
            inputs = rng.uniform(*INPUT_RANGE, (COLUMN_COUNT - 1, min(CHUNK_ROWS, rows - start))).round(5)
            expected, target = (value.astype(float) for value in source(inputs, rng))
            np.savetxt(file, np.vstack([inputs, target]).T, "%.7g", ",")
            noise += ((target - expected) ** 2).sum()
            total, squares = total + target.sum(), squares + (target**2).sum()
    return noise, min(total, rows - total) if source is generate_rule_target else squares - total**2 / rows


class TableFiles:
    """Generated CSV files in `directory`: `large` with `row_count` rows, `tiny` and `test`."""

    def __init__(self, directory: Path, source: TargetGenerator, row_count: int, seed: int) -> None:
        self.directory, self.row_count, self.seed = directory, row_count, seed
        self.large, self.tiny, self.test = (directory / f"{part}.csv" for part in ("large", "tiny", "test"))
        rng = np.random.default_rng(seed)
        self.noise_error, self.constant_error = write_table(self.test, source, TEST_ROWS, rng)
        write_table(self.tiny, source, TINY_ROWS, rng)
        write_table(self.large, source, row_count, rng)

    def run_fit(self, table: Path, *options: str) -> CommandResult:
        """Run `gramgp fit` with `options` on `table`, and score the model on `test`."""
        common = ("--test", self.test, "--seed", self.seed, "--out", self.directory / "out", "--force")
        return run_gramgp_command("fit", table, "--target", TARGET, *common, *options)

    def measure_fixed_bytes(self, *options: str) -> int:
        """Return the peak memory of a fit of `tiny` with `options`, after another fit has compiled."""
        self.run_fit(self.test, *options)
        return self.run_fit(self.tiny, *options).peak_bytes

    def format_memory_row(self, name: str, fixed_bytes: int, peak_bytes: int) -> Row:
        """Return the row of `print_memory_table` for a fit of `large`."""
        data_bytes = self.row_count * COLUMN_COUNT * 8
        ratio = (peak_bytes - fixed_bytes) / data_bytes
        sizes = (self.large.stat().st_size, data_bytes, fixed_bytes, peak_bytes)
        return [
            name,
            *(f"{size / 1e6:,.0f}" for size in sizes),
            f"{ratio:.2f} x",
            f"under {MAX_MEMORY_RATIO} x",
            format_status(ratio < MAX_MEMORY_RATIO),
        ]


def print_memory_table(rows: Iterable[Row]) -> None:
    print_table(
        f"Memory in MB; the fixed amount is the peak on {TINY_ROWS} rows",
        ["model", "file", "data as float64", "fixed", "peak", "(peak - fixed) / data", "target", ""],
        rows,
    )


def measure_fit(
    source: TargetGenerator, directory: Path, rows: int, seconds: float | None, seed: int
) -> tuple[Row, Row]:
    """Fit a generated table. Return a row on the model's score, and a row on memory."""
    name = "rules" if source is generate_rule_target else "formula"
    files = TableFiles(directory, source, rows, seed)
    noise, baseline = files.noise_error, files.constant_error
    budget = ("--set", f"max_seconds={seconds}") if seconds else ()
    fixed_bytes, command = files.measure_fixed_bytes(*budget), files.run_fit(files.large, *budget)
    best = command.run["best"]
    log_progress(f"{name}: {best['text']}")

    loss = math.inf if best["test_loss"] is None else best["test_loss"]
    model_error, scale = (loss, TEST_ROWS) if source is generate_rule_target else (loss * TEST_ROWS, baseline)
    share = (baseline - model_error) / (baseline - noise)
    scores = (f"{1 - value / scale:.4f}" for value in (baseline, model_error, noise))
    model = [
        name,
        "accuracy" if source is generate_rule_target else "R2",
        best["size"],
        f"{command.seconds:.1f}",
        *scores,
    ]
    return (
        [*model, f"{share:.1%}", f"{MIN_GAIN_SHARE:.0%}", format_status(share >= MIN_GAIN_SHARE)],
        files.format_memory_row(name, fixed_bytes, command.peak_bytes),
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of the table")
    parser.add_argument("--seconds", type=float, help="seconds of search, in place of the default budget")
    parser.add_argument("--repeats", type=int, default=1, help="tables of each kind")
    arguments = parser.parse_args()
    use_one_core()
    with TemporaryDirectory() as directory:
        rows = [
            measure_fit(source, Path(directory), arguments.rows, arguments.seconds, seed)
            for source in (generate_formula_target, generate_rule_target)
            for seed in range(arguments.seed, arguments.seed + arguments.repeats)
        ]
    models, memory = zip(*rows, strict=True)
    budget = f"{arguments.seconds:g} s of search" if arguments.seconds else "the default budget"
    print_table(
        f"{arguments.rows:,} rows of {COLUMN_COUNT} columns with {budget}, tested on {TEST_ROWS:,} more",
        ["model", "score", "size", "seconds", "constant", "gramgp", "ceiling", "of possible", "target", ""],
        models,
    )
    print_memory_table(memory)


if __name__ == "__main__":
    main()
