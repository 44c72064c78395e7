"""Violations and test error of monotone formulas on real tables, beside those of unconstrained ones.

Each constraint is dictated by physics or economics, and was fixed before any fit. A violation is a pair of
random points of the training box that differ in one constrained input, and whose predictions are not finite
or move the wrong way by more than rounding error.
"""

from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gramgp
from benchmarks import harness
from benchmarks.problems.tables import MAX_TRAIN_ROWS, TARGET, read_tables, split_table
from benchmarks.timed_fit import run_timed_fit, warm_up_regression

# By table, the sign of the target's slope in each constrained input.
SIGNS = {
    "concrete": {"X1": 1, "X8": 1},  # strength, in cement and age
    "yacht": {"froude": 1},  # resistance
    "power_plant": {"AT": -1, "V": -1},  # output, in ambient temperature and exhaust pressure
    "energy_heating": {"glazing": 1},  # heating load
    "california": {"medianIncome": 1},  # house value
    "flow_stress": {"T": -1},  # of a metal, in temperature
}
POINT_COUNT = 1_000_000
ROUNDING_ERROR = 1e-9  # as a share of the target's standard deviation
MAX_MSE_RATIO = 1.05


class Task(NamedTuple):
    name: str
    table: pd.DataFrame
    seed: int
    is_constrained: bool
    seconds: float
    settings: dict[str, Any]


class Outcome(NamedTuple):
    test_mse: float
    violation_count: int


def count_violations(model: gramgp.Model, train: pd.DataFrame, signs: dict[str, int], seed: int) -> int:
    """Return the number of `POINT_COUNT` random points that violate one of `signs`, for a step up from it."""
    rng, inputs = np.random.default_rng(seed), train.drop(columns=TARGET)
    points = {name: rng.uniform(inputs[name].min(), inputs[name].max(), POINT_COUNT) for name in inputs}
    predictions, is_violated = model.predict(points), np.zeros(POINT_COUNT, bool)
    for name, sign in signs.items():
        steps = (inputs[name].max() - points[name]) * 10 ** rng.uniform(-4, 0, POINT_COUNT)
        changes = model.predict(points | {name: points[name] + steps}) - predictions
        is_violated |= ~(sign * changes >= -ROUNDING_ERROR * train[TARGET].std())
    return int(is_violated.sum())


def measure_fit(task: Task) -> Outcome:
    warm_up_regression()
    train, test = split_table(task.table, task.seed, MAX_TRAIN_ROWS["regression"])
    signs = SIGNS[task.name]
    options = {
        option: [name for name in signs if signs[name] == sign and task.is_constrained]
        for option, sign in (("increasing", 1), ("decreasing", -1))
    }
    result, _ = run_timed_fit(train, TARGET, "regression", task.seconds, task.seed, **options | task.settings)
    with np.errstate(all="ignore"):
        mse = float(np.mean((result.model.predict(test) - test[TARGET].to_numpy()) ** 2))
        outcome = Outcome(mse, count_violations(result.model, train, signs, task.seed))
    kind = "monotone" if task.is_constrained else "free"
    harness.log_progress(f"{task.name}, seed {task.seed}, {kind}: {outcome} {result.best}")
    return outcome


def main() -> None:
    parser = harness.create_parser(__doc__, reads_tables=True)
    parser.add_argument("--tables", nargs="+", choices=SIGNS, default=[*SIGNS], help="the tables to fit")
    parser.add_argument("--repeats", type=int, default=2, help="splits of each table")
    parser.add_argument("--seconds", type=float, default=10, help="for each fit")
    harness.add_search_options(parser)
    arguments = parser.parse_args()
    tasks = [
        Task(name, table, seed, is_constrained, arguments.seconds, dict(arguments.settings))
        for name, table in read_tables(arguments.data / "regression", arguments.tables).items()
        for seed in range(arguments.seed, arguments.seed + arguments.repeats)
        for is_constrained in (False, True)
    ]
    outcomes = harness.map_on_cores(measure_fit, tasks, arguments.processes)
    pairs = list(zip(outcomes[::2], outcomes[1::2], strict=True))
    ratios = [monotone.test_mse / free.test_mse for free, monotone in pairs]
    rows = [
        [task.name, task.seed, *(f"{item.test_mse:.4g}" for item in pair), f"{ratio:.3f}"]
        + [f"{item.violation_count:,}" for item in pair]
        for task, pair, ratio in zip(tasks[::2], pairs, ratios, strict=True)
    ]
    harness.print_table(
        f"Monotone fits, {arguments.seconds:g} s each, with {harness.format_settings(arguments.settings)}",
        ["table", "seed", "free test MSE", "monotone", "ratio", "free violations", "monotone"],
        rows,
    )
    violation_count, ratio = sum(item.violation_count for item in outcomes[1::2]), geometric_mean(ratios)
    harness.print_table(
        "Monotone fits on real tables",
        ["", "measured", "target", ""],
        [
            [
                "violations on a million points",
                violation_count,
                0,
                harness.format_status(not violation_count),
            ],
            [
                "test MSE over the free fit's, geometric mean",
                *(f"{ratio:.3f}", f"at most {MAX_MSE_RATIO}", harness.format_status(ratio <= MAX_MSE_RATIO)),
            ],
        ],
    )


if __name__ == "__main__":
    main()
