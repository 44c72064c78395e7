"""The test error of one formula on real tables: against pyoperon, and by budget against `bias = off`."""

import math
from argparse import BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from benchmarks.estimates import estimate_geometric_mean, format_estimate
from benchmarks.harness import (
    OPERON_HELP,
    add_search_options,
    create_parser,
    format_settings,
    format_status,
    log_progress,
    map_on_cores,
    print_table,
)
from benchmarks.peers.operon_client import OperonClient
from benchmarks.problems.tables import MAX_TRAIN_ROWS, TARGET, FloatArray, read_tables, split_table
from benchmarks.timed_fit import run_timed_fit, warm_up_regression

BASELINE, PEER = "bias = off", "pyoperon"
MAX_PEER_RATIO = 0.5  # the target for the test MSE over pyoperon's
MAX_SECONDS_TO_BASELINE = 1  # the target for the budget that reaches the baseline's test MSE


class Split(NamedTuple):
    table_name: str
    seed: int
    train: pd.DataFrame
    test: pd.DataFrame


class Score(NamedTuple):
    """A formula's test error and size, and the seconds that fitting it took."""

    relative_mse: float  # over that of predicting the training mean
    size: int
    seconds: float
    undefined_rows: int  # test rows without a finite prediction


def create_split(table_name: str, table: pd.DataFrame, seed: int) -> Split:
    return Split(table_name, seed, *split_table(table, seed, MAX_TRAIN_ROWS["regression"]))


def compute_score(split: Split, predictions: FloatArray, size: int, seconds: float) -> Score:
    """Return the score of `predictions`. The training mean replaces those that are not finite."""
    expected, mean, is_finite = (
        split.test[TARGET].to_numpy(),
        split.train[TARGET].mean(),
        np.isfinite(predictions),
    )
    mse = np.mean((np.where(is_finite, predictions, mean) - expected) ** 2)
    return Score(float(mse / np.mean((mean - expected) ** 2)), size, seconds, int((~is_finite).sum()))


def run_gramgp(split: Split, seconds: float, settings: dict[str, Any]) -> Score:
    result, elapsed = run_timed_fit(split.train, TARGET, "regression", seconds, split.seed, **settings)
    return compute_score(split, result.model.predict(split.test), result.best.size, elapsed)


def run_operon(split: Split, seconds: float, interpreter: Path) -> Score:
    """Score pyoperon, which is told the noise level as estimated by a random forest's out-of-bag error."""
    forest = RandomForestRegressor(oob_score=True, random_state=split.seed)
    forest.fit(split.train.drop(columns=TARGET), split.train[TARGET])
    noise = math.sqrt(np.mean((forest.oob_prediction_ - split.train[TARGET]) ** 2))
    with OperonClient(interpreter) as operon:
        return compute_score(
            split, *operon.fit_and_predict(split.train, split.test, math.ceil(seconds), noise, split.seed)
        )


def list_budgets(arguments: Namespace) -> dict[str, float]:
    """Return the seconds of each search with the given settings, by its label and in increasing order."""
    shorter = [seconds for seconds in arguments.budgets if arguments.baseline and seconds < arguments.seconds]
    return {f"{seconds:g} s": seconds for seconds in sorted([*shorter, arguments.seconds])}


def measure_split(arguments: Namespace, split: Split) -> dict[str, Score]:
    """Return the score of each search on `split`, by its label. All of them run on the same core."""
    warm_up_regression()
    settings = dict(arguments.settings)
    scores = {
        label: run_gramgp(split, seconds, settings) for label, seconds in list_budgets(arguments).items()
    }
    if arguments.baseline:
        scores[BASELINE] = run_gramgp(split, arguments.seconds, settings | {"bias": "off"})
    if arguments.operon:
        scores[PEER] = run_operon(split, arguments.seconds, arguments.operon)
    summaries = (f"{label}: {score.relative_mse:.3g} ({score.size})" for label, score in scores.items())
    log_progress(f"{split.table_name}, split {split.seed}: {', '.join(summaries)}")
    return scores


def print_searches(scores: pd.DataFrame, errors: pd.DataFrame) -> None:
    """Print each table's `errors` and mean sizes, and then a summary of each search's `scores`."""
    sizes = scores.pivot_table("size", "table", "search")
    print_table(
        "Test MSE over that of predicting the mean, and size in parentheses",
        ["table", *errors.columns],
        [
            [name, *(f"{error:.3g} ({sizes.at[name, label]:.0f})" for label, error in row.items())]
            for name, row in errors.iterrows()
        ],
    )
    print_table(
        "All fits; seconds are those of the entire call",
        ["search", "mean size", "mean seconds", "worse than the mean", "with undefined test rows"],
        [
            [
                label,
                f"{fits['size'].mean():.1f}",
                f"{fits['seconds'].mean():.2f}",
                (fits["relative_mse"] > 1).sum(),
                (fits["undefined_rows"] > 0).sum(),
            ]
            for label, fits in scores.groupby("search", sort=False)
        ],
    )


def compare_errors(errors: pd.DataFrame, labels: list[str], reference: str) -> dict[str, float]:
    """Print the `errors` of the searches `labels` over those of `reference`. Return the geometric means."""
    ratios = {label: errors[label] / errors[reference] for label in labels}
    means = {label: estimate_geometric_mean(values.tolist()) for label, values in ratios.items()}
    print_table(
        f"Test MSE over that of {reference}, across the tables",
        ["search", "geometric mean", "median", "tables won"],
        [
            [
                label,
                format_estimate(means[label]),
                f"{values.median():.3g}",
                f"{(values < 1).sum()} of {len(values)}",
            ]
            for label, values in ratios.items()
        ],
    )
    return {label: mean.value for label, mean in means.items()}


def print_report(scores: pd.DataFrame, budgets: dict[str, float]) -> None:
    """Print the report on `scores`, which has a row for each table, split and search."""
    # A table's error is the geometric mean over its splits.
    errors = np.exp(
        scores.pivot_table("relative_mse", "table", "search", lambda x: np.log(x).mean(), sort=False)
    )
    print_searches(scores, errors)
    full_budget = [*budgets][-1]
    if PEER in errors:
        ratios = compare_errors(errors, [label for label in (*budgets, BASELINE) if label in errors], PEER)
        status = format_status(ratios[full_budget] <= MAX_PEER_RATIO)
        print(f"\nAt most {MAX_PEER_RATIO} after {full_budget}: {status}")
    if BASELINE in errors:
        ratios = compare_errors(errors, [*budgets], BASELINE)
        first = next((label for label, ratio in ratios.items() if ratio <= 1), "none")
        status = format_status(budgets.get(first, math.inf) <= MAX_SECONDS_TO_BASELINE)
        print(f"\nFirst budget with a ratio of at most 1: {first}")
        print(f"At most {MAX_SECONDS_TO_BASELINE} s: {status}")
        sizes = scores.groupby("search")["size"].mean()
        status = format_status(sizes[full_budget] <= sizes[BASELINE])
        print(f"Mean size after {full_budget} at most that of {BASELINE}: {status}")


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True)
    parser.add_argument("--operon", type=Path, help=f"{OPERON_HELP}; without it, pyoperon is skipped")
    parser.add_argument(
        "--tables", nargs="+", metavar="NAME", help="fit only these tables of DATA/regression"
    )
    parser.add_argument("--splits", type=int, default=1, help="75/25 splits of each table")
    parser.add_argument("--seconds", type=float, default=10, help="the full budget; rounded up for pyoperon")
    parser.add_argument(
        "--budgets", nargs="*", type=float, default=[0.5, 1, 2], help="shorter budgets, in seconds"
    )
    parser.add_argument(
        "--baseline",
        action=BooleanOptionalAction,
        default=True,
        help=f"run `{BASELINE}` and the shorter budgets",
    )
    add_search_options(parser)
    arguments = parser.parse_args()
    tables = read_tables(arguments.data / "regression", arguments.tables)
    splits = [
        create_split(name, tables[name], seed)
        for seed in range(arguments.seed, arguments.seed + arguments.splits)
        for name in tables
    ]
    results = map_on_cores(partial(measure_split, arguments), splits, arguments.processes)
    scores = pd.DataFrame(
        {"table": split.table_name, "search": label} | score._asdict()
        for split, result in zip(splits, results, strict=True)
        for label, score in result.items()
    )
    print(f"\nA full budget of {arguments.seconds:g} s, {format_settings(arguments.settings)}")
    print_report(scores, list_budgets(arguments))


if __name__ == "__main__":
    main()
