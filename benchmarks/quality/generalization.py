"""Test error of the formula that `gramgp.fit` recommends by default, on small and skewed real tables.

The default budget is a count of evaluations, so the results do not depend on the machine's load. To compare
two versions, run this with `--output` under the older one, and pass that file as `--baseline` to the newer.
"""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets as sklearn_datasets
from statsmodels import datasets as statsmodels_datasets

import gramgp
from benchmarks.harness import (
    add_search_options,
    create_parser,
    format_settings,
    format_status,
    log_progress,
    map_on_cores,
    print_table,
)
from benchmarks.problems.tables import TARGET, read_tables, select_tables

ROW_COUNTS = (30, 100, 300, 1500)
MAX_TRAIN_SHARE = 0.75
MAX_RELATIVE_MSE = 3  # test MSE over that of predicting the training mean
STATSMODELS_TARGETS = {
    "engel": "foodexp",
    "ccard": "AVGEXP",
    "statecrime": "murder",
    "strikes": "duration",
    "grunfeld": "invest",
    "cancer": "cancer",
    "star98": "NABOVE",
    "macrodata": "infl",
    "fair": "affairs",
    "randhie": "mdvis",
}
SKLEARN_TARGETS = {"diabetes": "target", "breast_cancer": "area error", "wine": "proline"}


class Split(NamedTuple):
    name: str
    seed: int
    train: pd.DataFrame
    test: pd.DataFrame


def load_tables(data_directory: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each table's name and its numeric columns, with the target named `TARGET`."""
    yield from read_tables(data_directory / "regression").items()
    for name, target in STATSMODELS_TARGETS.items():
        table = getattr(statsmodels_datasets, name).load_pandas().data
        yield name, table.select_dtypes("number").rename(columns={target: TARGET})
    for name, target in SKLEARN_TARGETS.items():
        table = getattr(sklearn_datasets, f"load_{name}")(as_frame=True).frame
        yield name, table.drop(columns={TARGET} - {target}).rename(columns={target: TARGET})


def generate_splits(tables: dict[str, pd.DataFrame], seeds: range) -> Iterator[Split]:
    """Yield a random training set of each size for each table and seed. All other rows are test rows."""
    for seed in seeds:
        for name, table in tables.items():
            for row_count in sorted({min(count, int(MAX_TRAIN_SHARE * len(table))) for count in ROW_COUNTS}):
                shuffled = table.iloc[np.random.default_rng([seed, row_count]).permutation(len(table))]
                yield Split(f"{name}/{row_count}/{seed}", seed, shuffled[:row_count], shuffled[row_count:])


def measure_fit(settings: dict[str, Any], split: Split) -> dict[str, Any]:
    """Fit the training rows. A test row without a finite prediction makes `relative_mse` infinite."""
    result = gramgp.fit(split.train, TARGET, task="regression", seed=split.seed, **settings)
    expected = split.test[TARGET].to_numpy()
    with np.errstate(all="ignore"):
        mse = float(np.mean((result.model.predict(split.test) - expected) ** 2))
    relative_mse = mse / np.mean((split.train[TARGET].mean() - expected) ** 2) if mse < math.inf else math.inf
    log_progress(f"{split.name}: {relative_mse:.3g} {result.best}")
    return {"relative_mse": relative_mse, "size": result.best.size, "formula": str(result.best)}


def summarize_fits(fits: dict[str, dict[str, Any]]) -> list[str]:
    errors = np.array([fit["relative_mse"] for fit in fits.values()])
    return [
        f"{(errors > MAX_RELATIVE_MSE).sum()} of {len(errors)}",
        f"{errors.max():.3g}",
        f"{np.median(errors):.3f}",
        f"{np.median([fit['size'] for fit in fits.values()]):g}",
    ]


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True)
    parser.add_argument("--repeats", type=int, default=1, help="splits of each table at each size")
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="fit only these tables")
    parser.add_argument("--output", type=Path, help="a JSON file to save each fit's result in")
    parser.add_argument("--baseline", type=Path, help="the --output of another version, with the same seeds")
    add_search_options(parser)
    arguments = parser.parse_args()
    tables = select_tables(dict(load_tables(arguments.data)), arguments.tables)
    splits = list(generate_splits(tables, range(arguments.seed, arguments.seed + arguments.repeats)))
    results = map_on_cores(partial(measure_fit, dict(arguments.settings)), splits, arguments.processes)
    fits = dict(zip((split.name for split in splits), results, strict=True))
    if arguments.output:
        arguments.output.write_text(json.dumps(fits, indent=1))
    is_bounded = all(fit["relative_mse"] <= MAX_RELATIVE_MSE for fit in fits.values())
    rows = [["this version", *summarize_fits(fits), format_status(is_bounded)]]
    if arguments.baseline:
        baseline = json.loads(arguments.baseline.read_text())
        rows.append(["baseline", *summarize_fits({name: baseline[name] for name in fits}), ""])
    header = ["", f"above {MAX_RELATIVE_MSE}", "worst", "median", "median size", "target: none above"]
    print_table(
        f"Test MSE over that of predicting the mean, {format_settings(arguments.settings)}", header, rows
    )
    if arguments.baseline:
        ratios = [fit["relative_mse"] / baseline[name]["relative_mse"] for name, fit in fits.items()]
        ratio = np.nanmedian(ratios)
        print(f"\nMedian test MSE over the baseline's: {ratio:.3f} (at most 1: {format_status(ratio <= 1)})")


if __name__ == "__main__":
    main()
