"""The worth of each part of the semantic search for formulas, at an equal number of evaluations.

The laws are the tuning half of the applied ones and Feynman's 20 bonus equations, without noise.
"""

import json
import runpy
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple
from unittest.mock import patch

import pandas as pd

import gramgp
from benchmarks.harness import Row, create_parser, log_progress, map_on_cores, print_table
from benchmarks.problems.tables import TARGET, read_tables
from benchmarks.quality.formulas import compute_score, create_split
from benchmarks.quality.recovery import APPLIED_LAWS_DIRECTORY
from gramgp.runtime.screening.screened_search import EXPLORATION, REFINEMENT

STRATEGY = "gramgp.runtime.search.semantic_strategy"


class Variant(NamedTuple):
    """Replacements for module attributes by their dotted names, and settings."""

    patches: dict[str, object] = {}  # noqa: RUF012
    settings: dict[str, object] = {}  # noqa: RUF012


def replace_edits(**options: int) -> Variant:
    """Return the variant in which both kinds of search have these `EditOptions`."""
    profiles = {"EXPLORATION": EXPLORATION, "REFINEMENT": REFINEMENT}
    return Variant(
        {
            f"{STRATEGY}.{name}": profile._replace(edits=profile.edits._replace(**options))
            for name, profile in profiles.items()
        }
    )


VARIANTS = {
    "the default": Variant(),
    "no screened insertions": replace_edits(site_count=0),
    "no random edits": replace_edits(random_count=0),
    "no refitted exponents": replace_edits(product_count=0),
    "no learnt subtrees": Variant({f"{STRATEGY}.list_subtrees": lambda *_: []}),
    "no normal form": Variant({f"{STRATEGY}.AlgebraicSimplifier.normalize": lambda *_: None}),
    "one episode": Variant({f"{STRATEGY}.episodes.PARENT_COUNTS": (10**9, 10**9)}),
    "loss = mse": Variant(settings={"loss": "mse"}),
    "bias = off": Variant(settings={"bias": "off"}),
}


def measure_variant(arguments: Namespace, name: str) -> tuple[int, int, float, float]:
    """Return the laws recovered and tried, their mean evaluations, and the mean error on the tables."""
    tool, variant = runpy.run_path(arguments.tools / "law_recovery.py"), VARIANTS[name]
    feynman = json.loads((arguments.data / "laws" / "feynman.json").read_text())
    laws: list[dict[str, Any]] = json.loads((APPLIED_LAWS_DIRECTORY / "tuning.json").read_text())
    laws += [law for law in feynman if law["set"] != "main"]
    fit = partial(gramgp.fit, target=TARGET, task="regression", seed=arguments.seed, **variant.settings)
    recovered_count, evaluations, errors = 0, [], []
    with ExitStack() as stack:
        for attribute, value in variant.patches.items():
            stack.enter_context(patch(attribute, value))
        for law in laws:
            inputs, target = tool["sample_law"](law, 1000, arguments.seed)
            result = fit(pd.DataFrame(inputs | {TARGET: target}), max_evaluations=arguments.law_evaluations)
            recovered_count += (is_recovered := tool["is_recovered"](law, str(result.best)))
            evaluations.append(result.evaluations if is_recovered else arguments.law_evaluations)
        for table_name, table in read_tables(arguments.data / "regression").items():
            split = create_split(table_name, table, arguments.seed)
            result = fit(split.train, max_evaluations=arguments.table_evaluations)
            errors.append(compute_score(split, result.model.predict(split.test), 0, 0).relative_mse)
    totals = recovered_count, len(laws), geometric_mean(evaluations), geometric_mean(errors)
    log_progress(f"{name}: {totals}")
    return totals


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True, checks_laws=True)
    parser.add_argument("--law-evaluations", type=int, default=20_000, help="the budget for each law")
    parser.add_argument("--table-evaluations", type=int, default=6000, help="the budget for each table")
    parser.add_argument("--processes", type=int, default=1, help="variants to run at once, one per core")
    arguments = parser.parse_args()
    totals = map_on_cores(partial(measure_variant, arguments), VARIANTS, arguments.processes)
    rows: list[Row] = [
        [name, f"{recovered} of {count}", f"{evaluations:,.0f}", f"{error / totals[0][-1]:.2f}"]
        for name, (recovered, count, evaluations, error) in zip(VARIANTS, totals, strict=True)
    ]
    header = ["search", "laws recovered", "evaluations", "test MSE over the default's"]
    print_table("Means are geometric, and a missed law counts as its budget", header, rows)


if __name__ == "__main__":
    main()
