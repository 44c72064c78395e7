"""One set of rules from `gramgp.fit` against scikit-learn's cross-validated tree, on the same splits."""

from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from benchmarks import harness
from benchmarks.problems.tables import MAX_TRAIN_ROWS, TARGET, read_tables, split_table
from benchmarks.timed_fit import run_timed_fit, warm_up
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall

MAX_LEAVES = 32
TARGET_POINTS = 1.5


class Score(NamedTuple):
    """The test accuracy in percent, and the number of tests, of the rules and of two decision trees.

    The larger tree is cross-validated only among those with no fewer tests than the rules.
    """

    accuracy: float
    tests: float
    seconds: float
    tree_accuracy: float
    tree_tests: float
    larger_tree_accuracy: float
    larger_tree_tests: float


def average_scores(scores: Iterable[Score]) -> Score:
    return Score(*map(fmean, zip(*scores, strict=True)))


def count_tests(rules: Expression) -> int:
    """Return the number of comparisons and `missing` calls, including those joined by `and` or `or`."""
    if isinstance(rules, OperatorCall) and rules.operator in ("if", "and", "or", "not"):
        return sum(map(count_tests, rules.arguments))
    return 0 if isinstance(rules, Literal) else 1


def split_rows(table: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    return split_table(table, seed, MAX_TRAIN_ROWS["classification"])


def score_decision_trees(table: pd.DataFrame, seed: int, min_tests: int) -> list[float]:
    """Return the accuracy and tests of the tuned tree, and of the tuned one with at least `min_tests`.

    Categories are one-hot encoded.
    """
    encoded = pd.get_dummies(table.drop(columns=TARGET)).assign(**{TARGET: table[TARGET]})
    train, test = (
        (rows.drop(columns=TARGET).to_numpy(float), rows[TARGET].to_numpy())
        for rows in split_rows(encoded, seed)
    )
    leaf_counts, scores = np.union1d(range(2, MAX_LEAVES + 1), [max(min_tests + 1, 2)]), []
    tree = DecisionTreeClassifier(random_state=seed)
    accuracies = (
        GridSearchCV(tree, {"max_leaf_nodes": leaf_counts}, refit=False)
        .fit(*train)
        .cv_results_["mean_test_score"]
    )
    for is_allowed in (leaf_counts <= MAX_LEAVES, leaf_counts > min_tests):
        tree.set_params(max_leaf_nodes=leaf_counts[(accuracies * is_allowed).argmax()]).fit(*train)
        scores += [100 * tree.score(*test), tree.get_n_leaves() - 1]
    return scores


def measure_table(arguments: Namespace, named_table: tuple[str, pd.DataFrame]) -> Score:
    """Return the mean scores of gramgp and of the decision trees over the splits of one table."""
    (name, table), scores = named_table, []
    warm_up(table, TARGET, "classification")
    for seed in range(arguments.seed, arguments.seed + arguments.splits):
        train, test = split_rows(table, seed)
        result, seconds = run_timed_fit(
            train, TARGET, "classification", arguments.seconds, seed, **dict(arguments.settings)
        )
        harness.log_progress(f"{name}, split {seed}: {result.best}")
        accuracy, tests = (
            100 * fmean(result.model.predict(test) == test[TARGET].to_numpy()),
            count_tests(result.best.expression),
        )
        scores.append(Score(accuracy, tests, seconds, *score_decision_trees(table, seed, tests)))
    return average_scores(scores)


def print_report(scores: dict[str, Score], arguments: Namespace) -> None:
    mean = average_scores(scores.values())
    harness.print_table(
        f"Test accuracy in %: means over {arguments.splits} splits, with {arguments.seconds:g} s of search, "
        f"{harness.format_settings(arguments.settings)}",
        [
            "table",
            "gramgp",
            "tests",
            "whole call's seconds",
            "tree",
            "tests",
            "tree of no fewer tests",
            "tests",
        ],
        [[name, *(f"{value:.1f}" for value in score)] for name, score in (scores | {"mean": mean}).items()],
    )
    rivals = {
        "of any size": (mean.accuracy - mean.tree_accuracy, mean.tests / mean.tree_tests),
        "of no fewer tests on each split": (
            mean.accuracy - mean.larger_tree_accuracy,
            mean.tests / mean.larger_tree_tests,
        ),
    }
    harness.print_table(
        f"Target: {TARGET_POINTS:+} points of mean accuracy, with no more tests",
        ["cross-validated tree", "points gained", "ratio of tests", ""],
        [
            [
                name,
                f"{gain:+.2f}",
                f"{ratio:.2f}",
                harness.format_status(gain >= TARGET_POINTS and ratio <= 1),
            ]
            for name, (gain, ratio) in rivals.items()
        ],
    )


def main() -> None:
    parser = harness.create_parser(__doc__, reads_tables=True)
    parser.add_argument(
        "--tables", nargs="+", metavar="NAME", help="fit only these tables of DATA/classification"
    )
    parser.add_argument("--splits", type=int, default=3, help="75/25 splits of each table")
    parser.add_argument("--seconds", type=float, default=5, help="duration of gramgp's search")
    harness.add_search_options(parser)
    arguments = parser.parse_args()
    tables = read_tables(arguments.data / "classification", arguments.tables)
    scores = harness.map_on_cores(partial(measure_table, arguments), tables.items(), arguments.processes)
    print_report(dict(zip(tables, scores, strict=True)), arguments)


if __name__ == "__main__":
    main()
