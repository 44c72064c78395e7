"""`gramgp.fit(model="ensemble")` against gradient boosting and a tuned LightGBM, on the same splits."""

import math
from argparse import BooleanOptionalAction, Namespace
from fractions import Fraction
from functools import partial

import pandas as pd
from scipy.stats import gmean

from benchmarks import model_comparison as comparison
from benchmarks.estimates import estimate_geometric_mean, format_estimate
from benchmarks.harness import Row, format_status, log_progress, map_on_cores, print_table
from benchmarks.problems.tables import select_tables

GRAMGP, BOOSTING, LIGHTGBM = "gramgp", "boosting", "LightGBM"
LOSS_NAMES = {"regression": "MSE", "classification": "log loss"}
MAX_LOSS_RATIOS = {"regression": 0.6, "classification": 0.95}
MIN_WIN_SHARE = Fraction(15, 18)  # of the regression tables


def measure_split(arguments: Namespace, split: comparison.Split) -> list[dict[str, object]]:
    """Return a record of the scores of each model on `split`."""
    fits = {
        GRAMGP: comparison.fit_gramgp(split, "ensemble", arguments.seconds, arguments),
        BOOSTING: comparison.fit_boosting_peer(split),
    }
    if arguments.lightgbm:
        from benchmarks.peers.lightgbm_search import fit_tuned_lightgbm

        fits[LIGHTGBM] = comparison.fit_peer(
            split, fit_tuned_lightgbm, split.task, split.seed, arguments.seconds
        )
    losses = ", ".join(f"{name} {fit.loss:.4g}" for name, fit in fits.items())
    log_progress(f"{split.table_name}, split {split.seed}: {losses}")
    has_classes = split.task == "classification"
    return [
        {
            "task": split.task,
            "table": split.table_name,
            "model": name,
            "loss": fit.loss,
            "accuracy": comparison.compute_test_accuracy(fit.model, split) if has_classes else math.nan,
            "seconds": fit.seconds,
            "experts": fit.model.ensemble.expert_count if name == GRAMGP else math.nan,
        }
        for name, fit in fits.items()
    ]


def measure_table(arguments: Namespace, table: comparison.Table) -> list[dict[str, object]]:
    splits = comparison.create_splits(table, arguments)
    comparison.warm_up_model(splits[0], "ensemble", arguments)
    return [record for split in splits for record in measure_split(arguments, split)]


def average_splits(scores: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each table and a column for each (score, model). Losses have a geometric mean."""
    means = {"loss": gmean, "accuracy": "mean", "seconds": "mean", "experts": "mean"}
    return scores.groupby(["table", "model"], sort=False).agg(means).unstack(sort=False)


def print_scores(task: str, scores: pd.DataFrame) -> None:
    """Print `scores`, a result of `average_splits`, and the ratios of the losses across the tables."""
    losses, loss_name = scores["loss"], LOSS_NAMES[task]
    peers = losses.columns.drop(GRAMGP)
    ratios = {peer: losses[GRAMGP] / losses[peer] for peer in peers}
    columns = [
        *((name, values, ".4g") for name, values in losses.items()),
        *((f"over {peer}", values, ".3f") for peer, values in ratios.items()),
        *((f"{name} s", values, ".1f") for name, values in scores["seconds"].items()),
        ("experts", scores["experts", GRAMGP], ",.0f"),
    ]
    print_table(
        f"Test {loss_name}, the geometric mean over the splits; seconds are those of the entire call",
        ["table", *(title for title, _, _ in columns)],
        [[name, *(format(values[name], spec) for _, values, spec in columns)] for name in scores.index],
    )
    print_table(
        f"The ensemble's test {loss_name} over that of a peer, across the tables",
        ["peer", "geometric mean", "median", "tables won"],
        [
            [
                peer,
                format_estimate(estimate_geometric_mean(values.tolist())),
                f"{values.median():.3g}",
                f"{(values < 1).sum()} of {len(values)}",
            ]
            for peer, values in ratios.items()
        ],
    )
    if task == "classification":
        accuracies = scores["accuracy"]
        print_table(
            "Test accuracy",
            ["table", *accuracies.columns],
            [
                [name, *(f"{value:.4f}" for value in row)]
                for name, row in (*accuracies.iterrows(), ("mean", accuracies.mean()))
            ],
        )


def check_targets(task: str, scores: pd.DataFrame) -> list[Row]:
    """Return a row for each target of `task`: its name, the measured value, the limit and the status."""
    losses, max_ratio = scores["loss"], MAX_LOSS_RATIOS[task]
    ratios = losses[GRAMGP] / losses[BOOSTING]

    def check_ratio(name: str, ratio: float) -> Row:
        return [name, f"{ratio:.3f}", f"at most {max_ratio}", format_status(ratio <= max_ratio)]

    rows = [check_ratio(f"{LOSS_NAMES[task]} ratio, geometric mean", gmean(ratios))]
    if task == "regression":
        win_count, min_wins = (ratios < 1).sum(), math.ceil(MIN_WIN_SHARE * len(ratios))
        status = format_status(win_count >= min_wins)
        return [*rows, ["tables won by MSE", f"{win_count} of {len(ratios)}", f"at least {min_wins}", status]]
    gain = (scores["accuracy", GRAMGP] - scores["accuracy", BOOSTING]).mean()
    return [
        *rows,
        check_ratio("ratio of the mean log losses", losses[GRAMGP].mean() / losses[BOOSTING].mean()),
        ["difference in mean accuracy", f"{gain:+.4f}", "at least 0", format_status(gain >= 0)],
    ]


def main() -> None:
    parser = comparison.create_comparison_parser(__doc__)
    parser.add_argument(
        "--lightgbm", action=BooleanOptionalAction, default=True, help="tune LightGBM for --seconds too"
    )
    arguments = parser.parse_args()
    tables = select_tables(comparison.load_tables(arguments), arguments.tables)
    results = map_on_cores(partial(measure_table, arguments), tables.values(), arguments.processes)
    print(f"\n{arguments.seconds:g} s of search, {comparison.describe_options(arguments)}")
    targets = []
    for task, records in pd.DataFrame([*records for records in results]).groupby("task", sort=False):
        print_scores(task, scores := average_splits(records))
        targets += check_targets(task, scores)
    print_table("The ensemble against gradient boosting", ["", "measured", "target", ""], targets)


if __name__ == "__main__":
    main()
