"""A vote of sets of rules against scikit-learn's random forest, on the same splits."""

from statistics import fmean

import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from benchmarks.estimates import format_estimate
from benchmarks.harness import create_parser, format_status, log_progress, print_table, use_one_core
from benchmarks.problems.tables import CLASSIFICATION, TARGET, split_table
from benchmarks.timed_fit import run_timed_fit, warm_up
from gramgp.metrics.run_statistics import estimate_mean

EXPERTS, TREES, MAX_DEFICIT = 21, 200, 0.005


def measure_accuracies(table: pd.DataFrame, seconds: float, seed: int) -> tuple[float, float]:
    """Return the test accuracy of the vote and of the forest, on one split."""
    train, test = split_table(table, seed)
    result, _ = run_timed_fit(train, TARGET, "classification", seconds, seed, experts=EXPERTS)
    encoded = pd.get_dummies(table.drop(columns=TARGET))
    forest = RandomForestClassifier(TREES, random_state=seed).fit(encoded.loc[train.index], train[TARGET])
    accuracy = fmean(result.model.predict(test) == test[TARGET].to_numpy())
    return accuracy, forest.score(encoded.loc[test.index], test[TARGET])


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True)
    parser.add_argument("--splits", type=int, default=5, help="75/25 splits of each table")
    parser.add_argument(
        "--seconds", type=float, default=10, help="duration of gramgp's search, for all its experts"
    )
    arguments = parser.parse_args()
    use_one_core()
    scores, seeds = {}, range(arguments.seed, arguments.seed + arguments.splits)
    for name, load_table in CLASSIFICATION.items():
        log_progress(name)
        warm_up(table := load_table(arguments.data), TARGET, "classification")
        scores[name] = [measure_accuracies(table, arguments.seconds, seed) for seed in seeds]
    scores["all"] = [pair for pairs in scores.values() for pair in pairs]
    differences = {
        name: estimate_mean([accuracy - forest_accuracy for accuracy, forest_accuracy in pairs])
        for name, pairs in scores.items()
    }
    print_table(
        f"Mean accuracy over {arguments.splits} splits",
        ["table", f"vote of {EXPERTS}", f"forest of {TREES}", "difference"],
        [
            [
                name,
                *(f"{fmean(side):.4f}" for side in zip(*pairs, strict=True)),
                format_estimate(differences[name], "+.4f"),
            ]
            for name, pairs in scores.items()
        ],
    )
    print(f"\nat least -{MAX_DEFICIT}: {format_status(differences['all'].value >= -MAX_DEFICIT)}")


if __name__ == "__main__":
    main()
