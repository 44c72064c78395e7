"""How many laws `gramgp.fit` recovers, with and without noise, as verified by an external `law_recovery.py`.

The applied laws are in two halves. The search is tuned only on the first, so the names and formulas of the
held-out half are not printed unless `--show-held-out` is given.
"""

import ast
import json
import math
import runpy
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.estimates import format_success_count
from benchmarks.harness import (
    OPERON_HELP,
    Row,
    add_search_options,
    create_parser,
    format_settings,
    format_status,
    log_progress,
    map_on_cores,
    print_table,
)
from benchmarks.peers.operon_client import OperonClient
from benchmarks.problems.tables import TARGET
from benchmarks.timed_fit import run_timed_fit, warm_up_regression

APPLIED_LAWS_DIRECTORY = Path(__file__).parents[1] / "problems" / "applied_laws"
APPLIED_HALVES = ("tuning", "held_out")
PEER_SIZE_RATIO = 4  # pyoperon multiplies every variable by a constant, so its formulas may be larger


class Suite(NamedTuple):
    """A file of laws, the noise that is added to their targets, and the share that should be recovered."""

    source: str  # the file's stem
    noise: float  # relative to each value for an applied law, and otherwise to the target's RMS
    target_share: float
    has_units: bool = False  # whether `fit` is given the units of the columns

    @property
    def is_applied(self) -> bool:
        return self.source in APPLIED_HALVES


SUITES = {
    "tuning": Suite("tuning", 0, 0.8),
    "held-out": Suite("held_out", 0, 0.8),
    "tuning-noisy": Suite("tuning", 0.01, 0.65),
    "held-out-noisy": Suite("held_out", 0.01, 0.65),
    "feynman": Suite("feynman", 0, 0.9),
    "feynman-noisy": Suite("feynman", 0.01, 0.75),
    "units": Suite("feynman", 0, 0.95, has_units=True),
    "units-1": Suite("feynman", 0.01, 0.85, has_units=True),
    "units-10": Suite("feynman", 0.1, 0.65, has_units=True),
    "srsd": Suite("srsd", 0, 0.88),
}
# The rows of the report. Each is printed if all of its suites ran.
REPORT_ROWS = {
    "applied laws, no noise": ("tuning", "held-out"),
    "applied laws, no noise: tuning half": ("tuning",),
    "applied laws, no noise: held-out half": ("held-out",),
    "applied laws, 1% relative noise": ("tuning-noisy", "held-out-noisy"),
    "applied laws, 1% relative noise: tuning half": ("tuning-noisy",),
    "applied laws, 1% relative noise: held-out half": ("held-out-noisy",),
    "Feynman, no noise": ("feynman",),
    "Feynman, noise of 1% of the RMS": ("feynman-noisy",),
    "Feynman with units, no noise": ("units",),
    "Feynman with units, noise of 1% of the RMS": ("units-1",),
    "Feynman with units, noise of 10% of the RMS": ("units-10",),
    "SRSD, no noise": ("srsd",),
}


class Task(NamedTuple):
    """One law of a suite. The name and the formula of a hidden law are not printed."""

    suite_name: str
    law: dict[str, Any]
    is_hidden: bool


class Outcome(NamedTuple):
    """The result of one fit. `status` is "recovered", "missed", or "error" if the fit or its check raised."""

    status: str
    is_solved: bool = False  # as the search reported
    seconds: float = 0.0
    is_recovered_by_peer: bool | None = None  # None if pyoperon did not run


def generate_tasks(arguments: Namespace) -> Iterator[Task]:
    for suite_name in dict.fromkeys(arguments.suites):
        suite = SUITES[suite_name]
        directory = APPLIED_LAWS_DIRECTORY if suite.is_applied else arguments.data / "laws"
        is_hidden = suite.source == "held_out" and not arguments.show_held_out
        for law in json.loads((directory / f"{suite.source}.json").read_text())[:: arguments.stride]:
            if not arguments.laws or any(text.lower() in law["name"].lower() for text in arguments.laws):
                yield Task(suite_name, law, is_hidden)


def format_units(law: dict[str, Any]) -> dict[str, str]:
    """Return the unit of each column of a sample of a Feynman `law`, whose symbol for kelvin is T."""
    exponents = {f"x{index}": variable["units"] for index, variable in enumerate(law["variables"])}
    return {
        name: "*".join(f"{base.replace('T', 'K')}^{power:g}" for base, power in powers.items() if power)
        or "dimensionless"
        for name, powers in (exponents | {TARGET: law["target_units"]}).items()
    }


def recover_with_operon(
    arguments: Namespace, law: dict[str, Any], table: pd.DataFrame, noise_mse: float
) -> bool:
    """Return whether any formula on pyoperon's front is `law`, with or without its constant term."""
    is_recovered = runpy.run_path(arguments.tools / "law_recovery.py")["is_recovered"]
    with OperonClient(arguments.operon) as operon:
        front, _ = operon.call("find_front", table.to_numpy(), math.ceil(arguments.seconds), arguments.seed)
    max_mse = 2 * noise_mse + 1e-6 * table[TARGET].var()  # a formula with more error is not the law
    sums = [ast.parse(formula, mode="eval").body for formula, mse in front if mse <= max_mse]
    parts = (part for node in sums for part in (getattr(node, "right", node), node))
    return any(is_recovered(law, ast.unparse(part), PEER_SIZE_RATIO) for part in parts)


def recover_law(arguments: Namespace, task: Task) -> Outcome:
    """Fit a sample of the law of `task`, and log and return the outcome."""
    tool, suite = runpy.run_path(arguments.tools / "law_recovery.py"), SUITES[task.suite_name]
    inputs, target = tool["sample_law"](task.law, arguments.rows, arguments.seed)
    table = pd.DataFrame(inputs | {TARGET: tool["add_noise"](target, suite.noise, suite.is_applied)})
    warm_up_regression()
    formula = error_text = ""
    options = dict(arguments.settings) | ({"units": format_units(task.law)} if suite.has_units else {})
    try:
        result, seconds = run_timed_fit(
            table, TARGET, "regression", arguments.seconds, arguments.seed, **options
        )
        formula = str(result.best)
        status = "recovered" if tool["is_recovered"](task.law, formula) else "missed"
        outcome = Outcome(status, result.solved, seconds)
    except Exception as error:
        outcome, error_text = Outcome("error"), repr(error)
    if arguments.operon and suite.is_applied:
        noise_mse = float(np.mean((table[TARGET] - target) ** 2))
        outcome = outcome._replace(
            is_recovered_by_peer=recover_with_operon(arguments, task.law, table, noise_mse)
        )
    details = "" if task.is_hidden else f"{task.law['name']}: {formula}"
    log_progress(
        f"{task.suite_name}: {outcome.status:9} {outcome.seconds:4.1f} s  {details} {error_text}".rstrip()
    )
    return outcome


def summarize_outcomes(outcomes: list[Outcome], target_share: float) -> Row:
    recovered = [outcome.status == "recovered" for outcome in outcomes]
    by_peer = [outcome.is_recovered_by_peer for outcome in outcomes]
    share = sum(recovered) / len(recovered)
    return [
        format_success_count(recovered),
        f"{share:.0%}",
        f"{target_share:.0%}",
        format_status(share >= target_share),
        sum(outcome.is_solved and outcome.status == "missed" for outcome in outcomes),
        sum(outcome.status == "error" for outcome in outcomes),
        f"{sum(outcome.seconds for outcome in outcomes):.0f}",
        "" if None in by_peer else format_success_count(by_peer),
    ]


def print_report(results: list[tuple[Task, Outcome]], title: str) -> None:
    """Print the laws that were not recovered, and then the rows of `REPORT_ROWS`."""
    print("\nNot recovered\n")
    for task, outcome in results:
        if outcome.status != "recovered" and not task.is_hidden:
            print(f"{task.suite_name}: {task.law['name']}: {task.law['formula']}")
    measured_suites, rows = {task.suite_name for task, _ in results}, []
    for label, suite_names in REPORT_ROWS.items():
        if measured_suites.issuperset(suite_names):
            outcomes = [outcome for task, outcome in results if task.suite_name in suite_names]
            rows.append([label, *summarize_outcomes(outcomes, SUITES[suite_names[0]].target_share)])
    header = [
        "laws",
        "recovered",
        "share",
        "target",
        "",
        "solved but missed",
        "errors",
        "seconds",
        "pyoperon",
    ]
    print_table(title, header, rows)


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True, checks_laws=True)
    parser.add_argument("--operon", type=Path, help=f"{OPERON_HELP}, to search for the applied laws too")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=[*SUITES], help="suites to run")
    parser.add_argument("--laws", nargs="+", metavar="TEXT", help="take only laws with a TEXT in their name")
    parser.add_argument("--stride", type=int, default=1, help="take every n-th law of each suite")
    parser.add_argument("--seconds", type=float, default=10, help="duration of each search")
    parser.add_argument("--rows", type=int, default=1000, help="training rows")
    parser.add_argument("--show-held-out", action="store_true", help="print the held-out laws too")
    add_search_options(parser)
    arguments = parser.parse_args()
    if not (tasks := list(generate_tasks(arguments))):
        parser.error("--laws matches no law of the chosen suites")
    outcomes = map_on_cores(partial(recover_law, arguments), tasks, arguments.processes)
    print_report(
        list(zip(tasks, outcomes, strict=True)),
        f"{arguments.rows:,} rows, {arguments.seconds:g} s each, {format_settings(arguments.settings)}",
    )


if __name__ == "__main__":
    main()
