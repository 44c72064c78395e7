"""The evaluations that `gramgp.learn` saves on new members of a family, and costs on unrelated problems.

The grammar is learnt from the first 20 members that a default search solves. No other member has the
structure of one of those. A run that fails counts as its budget.
"""

import random
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice

import gramgp
from benchmarks.estimates import estimate_geometric_mean, format_estimate
from benchmarks.harness import create_parser, format_status, log_progress, map_on_cores, print_table
from benchmarks.problems.families import Family, Member, assays, circuits, sequences, timestamps
from gramgp.dsl.printing.problem_printer import print_problem

FAMILIES = {
    "Boolean": circuits.FAMILY,
    "formula": assays.FAMILY,
    "text": timestamps.FAMILY,
    "list processing": sequences.FAMILY,
}
SOLVED_RUN_COUNT = 20
MAX_MEAN_RATIO, MAX_FAMILY_RATIO, MAX_UNRELATED_RATIO = 0.2, 0.5, 1.5
MAX_REPEATS = 1000  # consecutive draws of known structures, after which a family is exhausted

type Pair = tuple[int, int]  # the evaluations with the plain grammar, and with the learnt one


def iterate_members(draw: Callable[[random.Random], Member], seed: int) -> Iterator[Member]:
    """Yield members of distinct structures."""
    rng, structures, repeat_count = random.Random(seed), set(), 0
    while repeat_count < MAX_REPEATS:
        member, repeat_count = draw(rng), repeat_count + 1
        if member.structure not in structures:
            structures.add(member.structure)
            repeat_count = 0
            yield member


def solve_member(problem: gramgp.Problem, family: Family, member: Member, seed: int) -> gramgp.Result:
    return gramgp.evolve(problem, seed=seed, max_evaluations=family.max_evaluations, **member.arguments)


def count_evaluations(problem: gramgp.Problem, family: Family, member: Member, seed: int) -> int:
    result = solve_member(problem, family, member, seed)
    return result.evaluations if result.solved else family.max_evaluations


def compare_grammars(arguments: Namespace, name: str) -> tuple[list[Pair], list[Pair]]:
    """Return the evaluations on new members of the family `name`, and on unrelated problems."""
    family, seeds = FAMILIES[name], count(arguments.seed)
    plain, members = gramgp.parse(family.grammar), iterate_members(family.draw_member, arguments.seed)
    results = (solve_member(plain, family, member, next(seeds)) for member in members)
    solved = list(islice((result for result in results if result.solved), SOLVED_RUN_COUNT))
    learnt = gramgp.learn(plain, solved, max_pieces=arguments.max_pieces)
    log_progress(f"{name}, from {len(solved)} solved runs:\n{print_problem(learnt)}")

    def run_pairs(problems: Iterator[Member]) -> list[Pair]:
        return [
            (count_evaluations(plain, family, member, seed), count_evaluations(learnt, family, member, seed))
            for member, seed in zip(islice(problems, arguments.members), seeds, strict=False)
        ]

    return run_pairs(members), run_pairs(iterate_members(family.draw_unrelated, arguments.seed))


def print_ratios(title: str, pairs: dict[str, list[Pair]], max_ratio: float, max_mean_ratio: float) -> None:
    """Print the geometric means of each family's `pairs`, and of all of them."""
    rows = []
    for name, items in (pairs | {"all": [*items for items in pairs.values()]}).items():
        ratio = estimate_geometric_mean([learnt / plain for plain, learnt in items])
        target = max_mean_ratio if name == "all" else max_ratio
        means = (f"{estimate_geometric_mean(side).value:,.0f}" for side in zip(*items, strict=True))
        failures = (
            f"{side.count(FAMILIES[name].max_evaluations)}" if name in FAMILIES else ""
            for side in zip(*items, strict=True)
        )
        status = format_status(ratio.value <= target)
        rows.append([name, len(items), *means, *failures, format_estimate(ratio, ".2g"), target, status])
    header = ["family", "problems", "plain", "learnt", "plain fails", "learnt fails", "ratio", "target", ""]
    print_table(title, header, rows)


def main() -> None:
    parser = create_parser(__doc__)
    parser.set_defaults(seed=1000)  # the learner was tuned on lower seeds
    parser.add_argument(
        "--families", nargs="+", choices=FAMILIES, default=[*FAMILIES], help="families to run"
    )
    parser.add_argument(
        "--members", type=int, default=20, help="new members, and unrelated problems, of each"
    )
    parser.add_argument("--max-pieces", type=int, default=30, help="with 0, only the weights are learnt")
    parser.add_argument("--processes", type=int, default=1, help="families to run at once, one per core")
    arguments = parser.parse_args()
    outcomes = map_on_cores(partial(compare_grammars, arguments), arguments.families, arguments.processes)
    members, unrelated = (
        dict(zip(arguments.families, side, strict=True)) for side in zip(*outcomes, strict=True)
    )
    print_ratios("Evaluations to solve a new member", members, MAX_FAMILY_RATIO, MAX_MEAN_RATIO)
    print_ratios(
        "Evaluations to solve an unrelated problem", unrelated, MAX_UNRELATED_RATIO, MAX_UNRELATED_RATIO
    )


if __name__ == "__main__":
    main()
