"""The speed of `gramgp.fit(model="ensemble")` against gradient boosting's.

The part `fit` measures the time to match the peer's test loss, `predict` the time to predict many rows, and
`large` the test loss, time and memory on a large generated table.
"""

import math
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import model_comparison as comparison
from benchmarks.harness import Row, format_settings, format_status, log_progress, map_on_cores, print_table
from benchmarks.model_comparison import Fit, Split, Table
from benchmarks.problems.random_function import RandomFunction
from benchmarks.problems.tables import TARGET, select_tables
from benchmarks.speed import large_table
from gramgp.compiler.jit.compile_timer import get_time
from gramgp.dsl.config.settings import format_setting_value

PARTS = ("fit", "predict", "large")
BUDGET_MULTIPLES = (0.25, 0.5, 1, 2, 3, 6)  # values of `max_seconds`, over the peer's fitting time
MAX_FIT_RATIO, MAX_PREDICT_RATIO, MAX_LARGE_SECONDS = 3, 0.5, 60


class MatchTime(NamedTuple):
    """The peer's fitting time on one split, and the time to match its test loss as a multiple of that."""

    peer_seconds: float
    ratio: float  # infinite if no budget matched


class PredictTime(NamedTuple):
    """The peer's seconds to predict, and the ratios to it of two ensembles."""

    peer_seconds: float
    matching_ratio: float  # of the first ensemble that matched the peer's test loss; infinite if none did
    full_ratio: float  # of the ensemble with the full budget
    full_loss_ratio: float  # that ensemble's test loss over the peer's


def find_matching_fit(split: Split, peer: Fit, arguments: Namespace) -> Fit | None:
    """Return the first fit, by increasing budget, whose test loss is at most that of `peer`."""
    for multiple in BUDGET_MULTIPLES:
        fit = comparison.fit_gramgp(split, "ensemble", multiple * peer.seconds, arguments)
        log_progress(
            f"{split.table_name}, split {split.seed}, budget {multiple} x {peer.seconds:.2f} s: "
            f"loss ratio {fit.loss / peer.loss:.3f} in {fit.seconds:.2f} s"
        )
        if fit.loss <= peer.loss:
            return fit
    return None


def create_warm_splits(table: Table, arguments: Namespace) -> list[Split]:
    """Return the splits of `table`, after one untimed fit by each side."""
    splits = comparison.create_splits(table, arguments)
    comparison.warm_up_model(splits[0], "ensemble", arguments)
    comparison.fit_boosting_peer(splits[0])
    return splits


def measure_match_times(arguments: Namespace, table: Table) -> list[MatchTime]:
    times = []
    for split in create_warm_splits(table, arguments):
        peer = comparison.fit_boosting_peer(split)
        fit = find_matching_fit(split, peer, arguments)
        times.append(MatchTime(peer.seconds, fit.seconds / peer.seconds if fit else math.inf))
    return times


def report_match_times(tables: list[Table], arguments: Namespace) -> None:
    results = map_on_cores(partial(measure_match_times, arguments), tables, arguments.processes)
    print_table(
        "Time of the first call that matches gradient boosting's test loss, over its fitting time: "
        + comparison.describe_options(arguments),
        ["table", "boosting's seconds", "ratio on each split", "median"],
        [
            [
                table.name,
                f"{median(time.peer_seconds for time in times):.2f}",
                ", ".join(f"{time.ratio:.2f}" for time in times),
                f"{median(time.ratio for time in times):.2f}",
            ]
            for table, times in zip(tables, results, strict=True)
        ],
    )
    ratios = [time.ratio for times in results for time in times]
    print(f"\nMatched on {sum(map(math.isfinite, ratios))} of {len(ratios)} splits")
    print_median_status(ratios, MAX_FIT_RATIO)


def print_median_status(ratios: list[float], max_ratio: float) -> None:
    ratio = median(ratios)
    print(f"Median ratio: {ratio:.3g} (at most {max_ratio}: {format_status(ratio <= max_ratio)})")


def measure_predict_time(arguments: Namespace, table: Table) -> PredictTime:
    """Time `predict` on resampled test rows of the first split. Every model gets the same data frame."""
    split = create_warm_splits(table, arguments)[0]
    peer = comparison.fit_boosting_peer(split)
    matching_fit = find_matching_fit(split, peer, arguments)
    full_fit = comparison.fit_gramgp(split, "ensemble", arguments.seconds, arguments)
    test_inputs = comparison.get_inputs(split.test)
    inputs = test_inputs.sample(arguments.rows, replace=True, random_state=split.seed, ignore_index=True)

    def measure_seconds(fit: Fit) -> float:
        fit.model.predict(test_inputs)
        start_time = get_time()
        fit.model.predict(inputs)
        return get_time() - start_time

    peer_seconds = measure_seconds(peer)
    return PredictTime(
        peer_seconds,
        measure_seconds(matching_fit) / peer_seconds if matching_fit else math.inf,
        measure_seconds(full_fit) / peer_seconds,
        full_fit.loss / peer.loss,
    )


def report_predict_times(tables: list[Table], arguments: Namespace) -> None:
    indices = np.unique(np.linspace(0, len(tables) - 1, arguments.predict_tables).round())
    tables = [tables[int(index)] for index in indices]
    times = map_on_cores(partial(measure_predict_time, arguments), tables, arguments.processes)
    print_table(
        f"Time of `predict` on {arguments.rows:,} rows, over gradient boosting's: "
        + format_settings(arguments.settings),
        [
            "table",
            "boosting's seconds",
            "first model to match its loss",
            f"model of {arguments.seconds:g} s",
            "that model's loss ratio",
        ],
        [
            [table.name, *(f"{value:.3g}" for value in time)]
            for table, time in zip(tables, times, strict=True)
        ],
    )
    print("\nThe target applies to the first model to match")
    print_median_status([time.matching_ratio for time in times], MAX_PREDICT_RATIO)


def compute_true_loss(source: large_table.TargetGenerator, split: Split) -> float:
    """Return the test loss of the function that generated `split`."""
    means, _ = source(comparison.get_inputs(split.test).to_numpy().T, np.random.default_rng(split.seed))
    if split.task == "regression":
        return comparison.compute_mse(means, split.test[TARGET])
    return comparison.compute_log_loss(np.where(split.test[TARGET], means, 1 - means))


def measure_large_table(arguments: Namespace, task: str) -> tuple[Row, Row]:
    """Fit a generated table with `gramgp fit`. Return a row on loss and time, and a row on memory."""
    function = RandomFunction(large_table.COLUMN_COUNT - 1, arguments.seed)
    source = function.generate_numbers if task == "regression" else function.generate_classes

    def list_options(seconds: float) -> list[str]:
        settings = {"max_seconds": seconds, "jobs": 1} | dict(arguments.settings)
        assignments = (f"--set={name}={format_setting_value(value)}" for name, value in settings.items())
        return ["--model=ensemble", f"--task={task}", *assignments]

    with TemporaryDirectory() as directory:
        log_progress(f"large table, {task}")
        files = large_table.TableFiles(Path(directory), source, arguments.rows, arguments.seed)
        fixed_bytes = files.measure_fixed_bytes(*list_options(arguments.seconds))
        command = files.run_fit(files.large, *list_options(arguments.large_seconds))
        memory_row = files.format_memory_row(task, fixed_bytes, command.peak_bytes)
        split = Split("large", task, arguments.seed, pd.read_csv(files.large), pd.read_csv(files.test))
    peer, loss = comparison.fit_boosting_peer(split), command.run["vote"]["test_loss"]
    loss = math.inf if loss is None else loss
    return [
        task,
        *(f"{value:.4f}" for value in (loss, peer.loss, compute_true_loss(source, split))),
        f"{command.seconds:.1f}",
        f"{peer.seconds:.1f}",
        f"no higher loss, within {MAX_LARGE_SECONDS} s",
        format_status(loss <= peer.loss and command.seconds <= MAX_LARGE_SECONDS),
    ], memory_row


def report_large_tables(arguments: Namespace) -> None:
    rows = map_on_cores(partial(measure_large_table, arguments), comparison.TASKS, arguments.processes)
    loss_rows, memory_rows = zip(*rows, strict=True)
    print_table(
        f"Test MSE or log loss after {arguments.rows:,} rows of {large_table.COLUMN_COUNT} columns, with "
        f"max_seconds = {arguments.large_seconds:g}, {format_settings(arguments.settings)}\n"
        "Only gramgp's seconds include starting a process and reading the CSV file",
        ["task", "gramgp", "boosting", "true function", "gramgp s", "boosting s", "target", ""],
        loss_rows,
    )
    large_table.print_memory_table(memory_rows)


def main() -> None:
    parser = comparison.create_comparison_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows in the parts `predict` and `large`")
    parser.add_argument(
        "--predict-tables",
        type=int,
        default=5,
        help="number of tables in `predict`, evenly spaced in the list",
    )
    parser.add_argument("--large-seconds", type=float, default=45, help="`max_seconds` on the large table")
    arguments = parser.parse_args()
    tables = [*select_tables(comparison.load_tables(arguments), arguments.tables).values()]
    if "fit" in arguments.parts:
        report_match_times(tables, arguments)
    if "predict" in arguments.parts:
        report_predict_times(tables, arguments)
    if "large" in arguments.parts:
        report_large_tables(arguments)


if __name__ == "__main__":
    main()
