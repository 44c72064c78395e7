"""`gramgp.fit(model="scorecard")` against logistic regression on all columns, on the two-class tables."""

from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks import model_comparison as comparison
from benchmarks.estimates import format_estimate
from benchmarks.harness import format_status, log_progress, map_on_cores, print_table
from benchmarks.peers.sklearn_models import fit_logistic_regression
from benchmarks.problems.tables import TARGET, FloatArray, select_tables
from gramgp.metrics.run_statistics import estimate_mean

MAX_AUC_DEFICIT, MAX_TESTS = 0.01, 10
COLUMN_FORMATS = {
    "AUC": ".4f",
    "logistic AUC": ".4f",
    "difference": "+.4f",
    "log loss": ".4f",
    "logistic log loss": ".4f",
    "slope": ".2f",
    "logistic slope": ".2f",
    "tests": ".1f",
    "seconds": ".1f",
}


def compute_calibration_slope(probabilities: FloatArray, is_positive: NDArray[np.bool_]) -> float:
    """Return the slope of an unpenalized logistic regression of `is_positive` on the predicted logit."""
    logits = logit(probabilities.clip(comparison.MIN_PROBABILITY, 1 - comparison.MIN_PROBABILITY))
    return LogisticRegression(alpha=0).fit(logits[:, None], is_positive).coef_.item()


def compute_scores(fit: comparison.Fit, split: comparison.Split) -> dict[str, float]:
    positive_class = split.train[TARGET].max()
    probabilities = comparison.predict_probability(fit.model, split.test, positive_class)
    is_positive = split.test[TARGET].to_numpy() == positive_class
    return {
        "AUC": roc_auc_score(is_positive, probabilities),
        "log loss": fit.loss,
        "slope": compute_calibration_slope(probabilities, is_positive),
    }


def measure_split(arguments: Namespace, split: comparison.Split) -> dict[str, float]:
    """Return the value of each of `COLUMN_FORMATS` on `split`."""
    fit = comparison.fit_gramgp(split, "scorecard", arguments.seconds, arguments)
    scores = compute_scores(fit, split)
    peer_scores = compute_scores(comparison.fit_peer(split, fit_logistic_regression), split)
    log_progress(
        f"{split.table_name}, split {split.seed}: AUC {scores['AUC']:.4f}, logistic {peer_scores['AUC']:.4f}"
    )
    return {
        **scores,
        **{f"logistic {name}": value for name, value in peer_scores.items()},
        "difference": scores["AUC"] - peer_scores["AUC"],
        "tests": len(fit.model.experts),
        "seconds": fit.seconds,
    }


def measure_table(arguments: Namespace, table: comparison.Table) -> pd.DataFrame:
    """Return the scores of `table`, with a row for each split."""
    splits = comparison.create_splits(table, arguments)
    comparison.warm_up_model(splits[0], "scorecard", arguments)
    return pd.DataFrame(measure_split(arguments, split) for split in splits)


def print_report(scores: dict[str, pd.DataFrame], arguments: Namespace) -> None:
    all_splits = pd.concat(scores.values())
    print_table(
        f"Mean test scores: {arguments.seconds:g} s of search, {comparison.describe_options(arguments)}"
        "\nA calibration slope of 1 is ideal; below 1, the probabilities are too extreme",
        ["table", *COLUMN_FORMATS],
        [
            [name, *(format(splits[column].mean(), spec) for column, spec in COLUMN_FORMATS.items())]
            for name, splits in (*scores.items(), ("mean", all_splits))
        ],
    )
    differences = [splits["difference"].mean() for splits in scores.values()]
    mean, test_count = estimate_mean(differences), all_splits["tests"].max()
    print_table(
        "The scorecard against logistic regression",
        ["", "measured", "target", ""],
        [
            [
                "difference in mean AUC",
                format_estimate(mean, "+.4f"),
                f"at least -{MAX_AUC_DEFICIT}",
                format_status(mean.value >= -MAX_AUC_DEFICIT),
            ],
            [
                "maximum test count",
                test_count,
                f"at most {MAX_TESTS}",
                format_status(test_count <= MAX_TESTS),
            ],
        ],
    )
    table_count = sum(difference >= -MAX_AUC_DEFICIT for difference in differences)
    print(f"\nTables with a difference of at least -{MAX_AUC_DEFICIT}: {table_count} of {len(differences)}")


def main() -> None:
    arguments = comparison.create_comparison_parser(__doc__).parse_args()
    all_tables = comparison.load_tables(arguments, ["classification"])
    two_class_tables = {
        name: table for name, table in all_tables.items() if table.rows[TARGET].nunique() == 2
    }
    tables = select_tables(two_class_tables, arguments.tables)
    scores = map_on_cores(partial(measure_table, arguments), tables.values(), arguments.processes)
    print_report(dict(zip(tables, scores, strict=True)), arguments)


if __name__ == "__main__":
    main()
