"""The time that a search needs to solve a problem exactly with one `bias`, over that with another."""

import math
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import gramgp
from benchmarks.harness import (
    Row,
    add_search_options,
    create_parser,
    format_settings,
    format_status,
    log_progress,
    map_on_cores,
    parse_setting,
    print_table,
)
from benchmarks.problems import exact
from gramgp.compiler.jit.compile_timer import get_time

MAX_MEAN_RATIO, MAX_RATIO = 0.5, 1.2
LAW_GRAMMARS_DIRECTORY = Path(__file__).parents[1] / "problems" / "law_grammars"
# The `.gpg` text of each problem, by group and name. Names are unique across the groups.
PROBLEMS: dict[str, dict[str, str]] = {
    "laws": {path.stem: path.read_text() for path in sorted(LAW_GRAMMARS_DIRECTORY.glob("*.gpg"))},
    "boolean": {
        "mux6": exact.build_multiplexer(2),
        "mux11_gates": exact.build_multiplexer(3, exact.AND_OR_NOT_RULES),
        "mux11_dnf": exact.build_multiplexer(3, exact.DNF_RULES),
        "parity5": exact.build_parity(5),
        "parity11_xor": exact.build_parity(11, exact.XOR_RULES),
        "majority7": exact.build_majority(7),
        "comparator5": exact.build_comparator(5),
        "carry4_nand": exact.build_carry(4),
    },
}
PROBLEM_TEXTS = {name: text for group in PROBLEMS.values() for name, text in group.items()}


class Totals(NamedTuple):
    """The totals over one problem's runs with one bias."""

    seconds: float
    solved_count: int

    @property
    def seconds_per_solution(self) -> float:
        return self.seconds / self.solved_count if self.solved_count else math.inf


def measure_problem(arguments: Namespace, name: str) -> list[Totals]:
    """Return the totals of each bias. The biases alternate. Entire calls are timed, without compilation."""
    problem = gramgp.parse(PROBLEM_TEXTS[name])
    searches = [
        partial(gramgp.evolve, problem, **dict(arguments.settings) | {"bias": bias})
        for bias in arguments.biases
    ]
    for search in searches:
        search(seed=0, generations=2)  # warm-up
    totals = [Totals(0, 0) for _ in searches]
    for seed in range(arguments.seed, arguments.seed + arguments.runs):
        for index, search in enumerate(searches):
            start_time = get_time()
            result = search(seed=seed, max_seconds=arguments.seconds)
            seconds = get_time() - start_time
            totals[index] = Totals(
                totals[index].seconds + seconds, totals[index].solved_count + result.solved
            )
            log_progress(
                f"{name}, seed {seed}, bias = {arguments.biases[index]}: solved={result.solved} "
                f"{seconds:.2f} s, {result.evaluations:,} evaluations"
            )
    return totals


def compute_ratio(candidate: Totals, baseline: Totals) -> float:
    """Return the ratio of seconds per solution. A `baseline` without a solution counts as having one."""
    return candidate.seconds_per_solution / min(baseline.seconds_per_solution, baseline.seconds)


def summarize_ratios(label: str, ratios: dict[str, float]) -> Row:
    mean, worst = geometric_mean(ratios.values()), max(ratios, key=ratios.__getitem__)
    status = format_status(mean <= MAX_MEAN_RATIO and ratios[worst] <= MAX_RATIO)
    return [label, f"{mean:.3g}", f"{ratios[worst]:.3g} ({worst})", status]


def print_report(totals: dict[str, list[Totals]], arguments: Namespace) -> None:
    ratios = {name: compute_ratio(*pair) for name, pair in totals.items()}
    print_table(
        f"Seconds per solution, and runs solved of {arguments.runs}: at most {arguments.seconds:g} s each, "
        f"{format_settings(arguments.settings)}",
        ["problem", *(f"bias = {bias}" for bias in arguments.biases), "ratio"],
        [
            [
                name,
                *(f"{side.seconds_per_solution:.3g} ({side.solved_count})" for side in pair),
                f"{ratios[name]:.3g}",
            ]
            for name, pair in totals.items()
        ],
    )
    groups = {
        label: group_ratios
        for label, group in PROBLEMS.items()
        if (group_ratios := {name: ratios[name] for name in group if name in ratios})
    }
    if len(groups) > 1:
        groups["all"] = ratios
    print_table(
        f"Targets: a geometric mean of at most {MAX_MEAN_RATIO}, and no ratio above {MAX_RATIO}",
        ["problems", "geometric mean", "worst", ""],
        [summarize_ratios(label, group_ratios) for label, group_ratios in groups.items()],
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--biases",
        nargs=2,
        type=lambda value: parse_setting(f"bias={value}")[1],
        default=["semantic", "off"],
        metavar=("CANDIDATE", "BASELINE"),
        help="the values of `bias` to compare",
    )
    parser.add_argument(
        "--problems",
        nargs="+",
        choices=[*PROBLEMS, *PROBLEM_TEXTS],
        default=[*PROBLEMS],
        help="groups or problems",
    )
    parser.add_argument("--runs", type=int, default=5, help="runs of each problem with each bias")
    parser.add_argument("--seconds", type=float, default=6, help="maximum duration of a run")
    add_search_options(parser)
    arguments = parser.parse_args()
    names = [name for choice in arguments.problems for name in PROBLEMS.get(choice, [choice])]
    totals = map_on_cores(partial(measure_problem, arguments), names, arguments.processes)
    print_report(dict(zip(names, totals, strict=True)), arguments)


if __name__ == "__main__":
    main()
