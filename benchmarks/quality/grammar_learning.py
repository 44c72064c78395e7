"""The evaluations that learning a grammar saves: during a search, and on a related problem."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs
import numpy as np
import pandas as pd

import gramgp
from benchmarks.estimates import estimate_geometric_mean, format_estimate
from benchmarks.harness import create_parser, format_status, log_progress, print_table, use_one_core
from benchmarks.problems.exact import (
    CONDITIONAL_RULES,
    build_comparator,
    build_formula_problem,
    build_multiplexer,
    build_parity,
    build_rule_problem,
    build_sparse_rule,
)
from benchmarks.problems.laws import LAWS
from benchmarks.problems.tables import TARGET
from gramgp.dsl.ast.problem import Problem

MAX_EVALUATIONS = 100_000  # a run that fails counts as this many programs
RULES = 'if(x0 <= 4, if(x3 <= 2, "a", "b"), if(x5 <= 6 and x7 > 3, "c", "a"))'
ROW_COUNT = 200
# Generates related tables: they share a formula's structure, but neither its rows nor its constants.
TableGenerator = Callable[[np.random.Generator], pd.DataFrame]


def create_law_generator(name: str) -> TableGenerator:
    def generate_table(rng: np.random.Generator) -> pd.DataFrame:
        rows = LAWS[name].sample_training_rows(ROW_COUNT, rng)
        return rows * rng.uniform(0.5, 2, len(rows.columns))  # other units give other constants

    return generate_table


def generate_rule_table(rng: np.random.Generator) -> pd.DataFrame:
    x = rng.integers(0, 10, (12, 2 * ROW_COUNT))
    label = np.where(x[0] <= 4, np.where(x[3] <= 2, "a", "b"), np.where((x[5] <= 6) & (x[7] > 3), "c", "a"))
    return pd.DataFrame(x.T).add_prefix("x").assign(**{TARGET: label})


def generate_multiplexer_table(rng: np.random.Generator) -> pd.DataFrame:
    x = rng.random((11, ROW_COUNT)) < 0.5
    return (
        pd.DataFrame(x.T).add_prefix("x").assign(**{TARGET: x[3 + [1, 2, 4] @ x[:3], np.arange(ROW_COUNT)]})
    )


def build_default_problem(generator: TableGenerator) -> Problem:
    """Return the problem that `fit` writes for a table from `generator`."""
    return gramgp.fit(generator(np.random.default_rng(0)), TARGET, generations=0).problem


def run_search(
    problem: Problem, generator: TableGenerator | None, seed: int, **settings: Any
) -> gramgp.Result:
    """Evolve `problem` for at most `MAX_EVALUATIONS`, on a table from `generator` if there is one."""
    table = generator and generator(np.random.default_rng(seed))
    is_rules = problem.settings.get("stop_at", 0) is None
    return gramgp.evolve(
        problem,
        table,
        seed=seed,
        max_evaluations=MAX_EVALUATIONS,
        **({"stop_at": 0} if is_rules else {}),
        **({"bias": "hindsight", "survival": "generational"} | settings),
    )


def compare_online_learning(seeds: range) -> None:
    """Print each problem's ratio of evaluations with `bias = weighted` to those with `bias = off`."""
    texts = {
        "mux11": build_multiplexer(3),
        "parity of 4": build_parity(4),
        "comparator of 3": build_comparator(3),
        "7 inputs of 40": build_sparse_rule(40),
        "a ratio, no constants": build_formula_problem(8, "x0 * x1 + x2 * x2 / x3"),
        "rules": build_rule_problem(RULES),
    }
    problems = {name: (gramgp.parse(text), None) for name, text in texts.items()}
    problems |= {name: (gramgp.load(name), None) for name in ("kinetics", "regex")}
    problems |= {
        name: (build_default_problem(create_law_generator(name)), create_law_generator(name))
        for name in ("Poiseuille flow", "Bernoulli's pressure")
    }
    ratios = {}
    for name, (problem, generator) in problems.items():
        log_progress(name)
        ratios[name] = [
            run_search(problem, generator, seed, bias="weighted").evaluations
            / run_search(problem, generator, seed, bias="off").evaluations
            for seed in seeds
        ]
    print_ratios(
        "Programs to a solution with `bias = weighted`, over those with `off`", [ratios], ["ratio"], 0.5
    )


def compare_transfer(seeds: range) -> None:
    names = ("Bernoulli's pressure", "Michaelis-Menten rate", "centre of mass", "radioactive decay")
    generators = {name: create_law_generator(name) for name in names} | {"rules": generate_rule_table}
    problems = {name: (build_default_problem(generator), generator) for name, generator in generators.items()}
    problems["mux11"] = (
        gramgp.parse(f"target {TARGET}: bool\n{CONDITIONAL_RULES}"),
        generate_multiplexer_table,
    )
    with_start, without_start = ({name: [] for name in problems} for _ in range(2))
    for name, (problem, generator) in problems.items():
        log_progress(name)
        for seed in seeds:
            with TemporaryDirectory() as directory:
                run_search(problem, generator, seed + len(seeds)).save(directory)
                learnt = gramgp.load(Path(directory, "learnt.gpg"))
            baseline = run_search(problem, generator, seed).evaluations
            with_start[name].append(run_search(learnt, generator, seed).evaluations / baseline)
            without_start[name].append(
                run_search(attrs.evolve(learnt, starts=()), generator, seed).evaluations / baseline
            )
    title = "Programs to a solution from a related problem's learnt.gpg, over those from the plain grammar"
    print_ratios(title, [with_start, without_start], ["learnt.gpg", "without its `start`"], 0.2)


def print_ratios(title: str, sides: list[dict[str, list[float]]], header: list[str], target: float) -> None:
    """Print the geometric mean ratio of each problem, for each of `sides`. `target` applies to the first."""
    rows = [
        [name, *(format_estimate(estimate_geometric_mean(side[name])) for side in sides)] for name in sides[0]
    ]
    overall = [
        estimate_geometric_mean([ratio for ratios in side.values() for ratio in ratios]) for side in sides
    ]
    print_table(title, ["problem", *header], [*rows, ["all", *map(format_estimate, overall)]])
    print(f"\nat most {target}: {format_status(overall[0].value <= target)}")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--runs", type=int, default=20, help="pairs of runs on each problem")
    arguments = parser.parse_args()
    use_one_core()
    compare_transfer(seeds := range(arguments.seed, arguments.seed + arguments.runs))
    compare_online_learning(seeds)


if __name__ == "__main__":
    main()
