"""The options, splits, fits and scores that compare an ensemble or a scorecard with its peers."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gramgp
from benchmarks import harness
from benchmarks.peers.sklearn_models import fit_gradient_boosting
from benchmarks.problems.tables import MAX_TRAIN_ROWS, TARGET, FloatArray, read_tables, split_table
from benchmarks.timed_fit import run_timed_fit
from gramgp.compiler.jit.compile_timer import get_time

TASKS = ("regression", "classification")
MIN_PROBABILITY = 1e-15  # the lower limit of a probability in a logarithm
WARM_UP_SECONDS = 1

type FittedModel = Any  # a `gramgp.Model` or an estimator with scikit-learn's interface


class Table(NamedTuple):
    name: str
    task: str
    rows: pd.DataFrame


class Split(NamedTuple):
    table_name: str
    task: str
    seed: int
    train: pd.DataFrame
    test: pd.DataFrame


class Fit(NamedTuple):
    """A model, the seconds of the entire call that fitted it, and its test MSE or log loss."""

    model: FittedModel
    seconds: float
    loss: float


def create_comparison_parser(description: str | None) -> ArgumentParser:
    parser = harness.create_parser(description, reads_tables=True)
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="fit only these tables")
    parser.add_argument("--splits", type=int, default=3, help="75/25 splits of each table")
    parser.add_argument("--seconds", type=float, default=10, help="duration of gramgp's search")
    limits = " and ".join(f"{count:,} for {task}" for task, count in MAX_TRAIN_ROWS.items())
    parser.add_argument("--max-rows", type=int, help=f"maximum number of training rows, instead of {limits}")
    harness.add_search_options(parser)
    return parser


def describe_options(arguments: Namespace) -> str:
    row_limit = f"at most {arguments.max_rows:,} training rows, " if arguments.max_rows else ""
    return f"{arguments.splits} splits, {row_limit}{harness.format_settings(arguments.settings)}"


def load_tables(arguments: Namespace, tasks: Iterable[str] = TASKS) -> dict[str, Table]:
    """Return the tables in `DATA/TASK` for each of `tasks`. Text inputs get the dtype `category`."""
    tables = {}
    for task in tasks:
        for name, rows in read_tables(arguments.data / task).items():
            text_columns = rows.drop(columns=TARGET).select_dtypes(exclude=["number", "bool"]).columns
            tables[name] = Table(name, task, rows.astype(dict.fromkeys(text_columns, "category")))
    return tables


def create_splits(table: Table, arguments: Namespace) -> list[Split]:
    max_rows = arguments.max_rows or MAX_TRAIN_ROWS[table.task]
    return [
        Split(table.name, table.task, seed, *split_table(table.rows, seed, max_rows))
        for seed in range(arguments.seed, arguments.seed + arguments.splits)
    ]


def get_inputs(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=TARGET)


def predict_probability(model: FittedModel, rows: pd.DataFrame, labels: Any) -> FloatArray:
    """Return each row's probability of its class in `labels`, or of the one class `labels`."""
    classes = model.classes if isinstance(model, gramgp.Model) else model.classes_
    is_selected = np.array(labels, object).reshape(-1, 1) == np.array(classes, object)
    return (model.predict_proba(get_inputs(rows)) * is_selected).sum(axis=1)


def compute_mse(predictions: FloatArray, target: pd.Series) -> float:
    return float(np.mean((predictions - target.to_numpy()) ** 2))


def compute_log_loss(probabilities: FloatArray) -> float:
    """Return the log loss, given each row's probability of its true class."""
    return float(-np.log(probabilities.clip(MIN_PROBABILITY)).mean())


def compute_test_loss(model: FittedModel, split: Split) -> float:
    """Return the MSE or the log loss on the test rows. A missing prediction makes it infinite."""
    if split.task == "regression":
        loss = compute_mse(model.predict(get_inputs(split.test)), split.test[TARGET])
    else:
        loss = compute_log_loss(predict_probability(model, split.test, split.test[TARGET]))
    return math.inf if math.isnan(loss) else loss


def compute_test_accuracy(model: FittedModel, split: Split) -> float:
    return fmean(model.predict(get_inputs(split.test)) == split.test[TARGET].to_numpy())


def fit_gramgp(split: Split, model: str, seconds: float, arguments: Namespace) -> Fit:
    """Return the result of `gramgp.fit(model=model, max_seconds=seconds)` on one core."""
    settings = {"model": model, "jobs": 1} | dict(arguments.settings)
    result, elapsed = run_timed_fit(split.train, TARGET, split.task, seconds, split.seed, **settings)
    return Fit(result.model, elapsed, compute_test_loss(result.model, split))


def fit_peer(split: Split, fit_function: Callable[..., FittedModel], *parameters: object) -> Fit:
    """Return the result of `fit_function(inputs, target, *parameters)` on the training rows."""
    inputs, start_time = get_inputs(split.train), get_time()
    model = fit_function(inputs, split.train[TARGET], *parameters)
    elapsed = get_time() - start_time
    return Fit(model, elapsed, compute_test_loss(model, split))


def fit_boosting_peer(split: Split) -> Fit:
    return fit_peer(split, fit_gradient_boosting, split.task, split.seed)


def warm_up_model(split: Split, model: str, arguments: Namespace) -> None:
    """Import and compile what fitting `model` on `split` and predicting need."""
    fit_gramgp(split, model, WARM_UP_SECONDS, arguments)
