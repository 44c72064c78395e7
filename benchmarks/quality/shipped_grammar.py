"""The learnt grammar of `fit` against the plain one: on noisy laws outside its corpus, and on real tables.

The laws are the held-out applied ones and every second Feynman equation. The grammar's use was tuned on the
others, which `--tuning` takes instead. The time to a law is the CPU time of the entire call with the smallest
budget that recommends it, of budgets that triple. A law that is missed counts as the call with the full one.
"""

import json
import runpy
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple
from unittest.mock import patch

import pandas as pd

import gramgp
from benchmarks.estimates import estimate_geometric_mean, format_estimate, format_success_count
from benchmarks.harness import Row, create_parser, format_status, log_progress, map_on_cores, print_table
from benchmarks.problems.law_overlap import find_overlap, parse_formula
from benchmarks.problems.tables import TARGET, read_tables
from benchmarks.quality.formulas import Split, compute_score, create_split
from benchmarks.quality.recovery import APPLIED_LAWS_DIRECTORY
from benchmarks.timed_fit import warm_up_regression
from gramgp.metrics.run_statistics import estimate_mean
from gramgp.training.law_grammar import CORPUS_PATH

_NO_PIECES = {"gramgp.training.default_grammars.load_law_pieces": dict}
# Replacements for module attributes, by grammar. The second has no pieces, but the search that they enable.
GRAMMARS: dict[str, dict[str, object]] = {
    "plain": _NO_PIECES,
    "compressed": _NO_PIECES | {"gramgp.runtime.search.compression.has_derived_productions": bool},
    "shipped": {},
}
SHORTER_BUDGETS = (600, 1700, 5000, 15_000)  # in evaluations; the default for these tables is 45,000
MIN_GAIN, MAX_TIME_RATIO = 10, 1 / 3  # the target is either of these
ROW_COUNT = 1000


class Law(NamedTuple):
    """A law as its file describes it. The noise of an applied one is relative to each value."""

    record: dict[str, Any]
    is_applied: bool


class Outcome(NamedTuple):
    """Whether the full budget recovers a law, and the cost of the smallest budget that does."""

    is_recovered: bool
    evaluations: int
    seconds: float
    full_seconds: float  # with the full budget


def read_laws(data_directory: Path, is_tuning: bool) -> list[Law]:
    half = "tuning" if is_tuning else "held_out"
    applied = json.loads((APPLIED_LAWS_DIRECTORY / f"{half}.json").read_text())
    feynman = json.loads((data_directory / "laws" / "feynman.json").read_text())[not is_tuning :: 2]
    return [Law(record, True) for record in applied] + [Law(record, False) for record in feynman]


def remove_overlapping_laws(laws: list[Law], half: str) -> list[Law]:
    """Return the `laws` whose structure the corpus lacks, and print the others."""
    lines = (line.partition("#") for line in CORPUS_PATH.read_text().splitlines())
    corpus = {name.strip(): parse_formula(text.strip()) for text, _, name in lines if text.strip()}
    matches = [find_overlap(parse_formula(law.record["formula"]), corpus) for law in laws]
    rows = [(law.record["name"], match) for law, match in zip(laws, matches, strict=True) if match]
    title = f"{len(rows)} of {len(laws)} {half} laws overlap the corpus"
    print_table(title, ["law", "formula of the corpus"], rows)
    return [law for law, match in zip(laws, matches, strict=True) if not match]


def fit_table(table: pd.DataFrame, grammar: str, seed: int, **settings: Any) -> tuple[gramgp.Result, float]:
    """Return a fit of `table` with one of `GRAMMARS`, and its CPU seconds."""
    with ExitStack() as stack:
        for attribute, value in GRAMMARS[grammar].items():
            stack.enter_context(patch(attribute, value))
        start_time = process_time()
        result = gramgp.fit(table, TARGET, task="regression", seed=seed, jobs=1, **settings)
        return result, process_time() - start_time


def measure_law(arguments: Namespace, grammar: str, law: Law) -> Outcome:
    tool = runpy.run_path(arguments.tools / "law_recovery.py")
    inputs, target = tool["sample_law"](law.record, ROW_COUNT, arguments.seed)
    table = pd.DataFrame(inputs | {TARGET: tool["add_noise"](target, arguments.noise, law.is_applied)})
    warm_up_regression()

    def run_fit(**settings: int) -> Outcome:
        result, seconds = fit_table(table, grammar, arguments.seed, **settings)
        is_recovered = tool["is_recovered"](law.record, str(result.best))
        return Outcome(is_recovered, result.evaluations, seconds, seconds)

    outcome = run_fit()
    # Without noise, a search ends at the law by itself.
    for evaluations in SHORTER_BUDGETS if outcome.is_recovered and arguments.noise else ():
        if (shorter := run_fit(max_evaluations=evaluations)).is_recovered:
            outcome = shorter._replace(full_seconds=outcome.seconds)
            break
    log_progress(f"{grammar}: {outcome}")
    return outcome


def measure_table(_: Namespace, grammar: str, split: Split) -> float:
    """Return the test MSE on `split`, over that of predicting the mean."""
    warm_up_regression()
    result = fit_table(split.train, grammar, split.seed)[0]
    error = compute_score(split, result.model.predict(split.test), 0, 0).relative_mse
    log_progress(f"{grammar}: {split.table_name}: {error:.3g}")
    return error


def compare_outcomes(outcomes: Sequence[Outcome], baseline: Sequence[Outcome]) -> Row:
    """Return the recovery in `outcomes`, its gain in points over `baseline`, and the ratios of costs."""
    pairs = list(zip(outcomes, baseline, strict=True))
    gain = estimate_mean([100.0 * (first.is_recovered - second.is_recovered) for first, second in pairs])
    seconds, evaluations, full_seconds = (
        estimate_geometric_mean([getattr(first, name) / getattr(second, name) for first, second in pairs])
        for name in ("seconds", "evaluations", "full_seconds")
    )
    return [
        format_success_count([outcome.is_recovered for outcome in outcomes]),
        format_estimate(gain, "+.0f"),
        *(format_estimate(ratio, ".2f") for ratio in (seconds, evaluations, full_seconds)),
        format_status(gain.value >= MIN_GAIN or seconds.value <= MAX_TIME_RATIO),
    ]


def print_laws(outcomes: dict[str, list[Outcome]], noise: float) -> None:
    rows = [[name, *compare_outcomes(values, outcomes["plain"])] for name, values in outcomes.items()]
    rows[0][2:] = [""] * len(rows[0][2:])
    print_table(
        f"Laws outside the corpus, {noise:.0%} noise, against the plain grammar. Ratios are geometric means. "
        f"The target with 1% noise: {MIN_GAIN} points more, or a third of the time",
        ["grammar", "recovered", "points", "time to the law", "evaluations", "time of a default fit", ""],
        rows,
    )


def print_tables(errors: dict[str, list[float]]) -> None:
    rows: list[Row] = []
    for name, values in list(errors.items())[1:]:
        ratios = [value / plain for value, plain in zip(values, errors["plain"], strict=True)]
        mean, win_count = estimate_geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
        rows.append(
            [name, format_estimate(mean), f"{win_count} of {len(ratios)}", format_status(mean.low <= 1)]
        )
    print_table(
        "Test MSE on real tables, over the plain grammar's. The target: an interval that reaches down to 1",
        ["grammar", "geometric mean", "fits won", ""],
        rows,
    )


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True, checks_laws=True)
    parser.add_argument(
        "--grammars", nargs="+", choices=GRAMMARS, default=["shipped"], help="those to compare with `plain`"
    )
    parser.add_argument("--tuning", action="store_true", help="take the laws on which the search was tuned")
    parser.add_argument("--noise", type=float, default=0.01, help="of the laws' targets")
    parser.add_argument("--splits", type=int, default=1, help="75/25 splits of each real table")
    parser.add_argument("--processes", type=int, default=1, help="searches to run at once, one per core")
    arguments = parser.parse_args()
    grammars = dict.fromkeys(["plain", *arguments.grammars])

    def measure_grammars(function: Callable[..., Any], tasks: Sequence[object]) -> dict[str, list[Any]]:
        return {
            name: map_on_cores(partial(function, arguments, name), tasks, arguments.processes)
            for name in grammars
        }

    tuning = remove_overlapping_laws(read_laws(arguments.data, is_tuning=True), "tuning")
    held_out = remove_overlapping_laws(read_laws(arguments.data, is_tuning=False), "held-out")
    print_laws(measure_grammars(measure_law, tuning if arguments.tuning else held_out), arguments.noise)
    splits = [
        create_split(name, table, seed)
        for name, table in read_tables(arguments.data / "regression").items()
        for seed in range(arguments.seed, arguments.seed + arguments.splits)
    ]
    if splits:
        print_tables(measure_grammars(measure_table, splits))


if __name__ == "__main__":
    main()
