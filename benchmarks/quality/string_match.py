"""How often the default search matches a string of 26 characters from one score."""

import gramgp
from benchmarks.estimates import estimate_median, format_estimate, format_success_count
from benchmarks.harness import Row, create_parser, format_status, log_progress, print_table
from benchmarks.problems.custom_fitness.string_match import STRING_TASKS, TARGET

EVALUATIONS = 25_000
MIN_SOLVED_SHARE = 0.9


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--runs", type=int, default=50, help="runs of each task, with consecutive seeds")
    arguments = parser.parse_args()
    seeds, rows = range(arguments.seed, arguments.seed + arguments.runs), list[Row]()
    for name, (grammar, fitness, stop_at) in STRING_TASKS.items():
        log_progress(name)
        problem, budget = gramgp.parse(grammar), {"stop_at": stop_at, "max_evaluations": EVALUATIONS}
        results = [gramgp.evolve(problem, fitness=fitness, seed=seed, **budget) for seed in seeds]
        outcomes = [result.solved for result in results]
        evaluations = format_estimate(estimate_median([result.evaluations for result in results]), ",.0f")
        status = format_status(sum(outcomes) >= MIN_SOLVED_SHARE * len(outcomes))
        rows.append([name, format_success_count(outcomes), evaluations, f"{MIN_SOLVED_SHARE:.0%}", status])
    header = ["task", "solved", "median evaluations", "target", ""]
    print_table(f"{TARGET!r} within {EVALUATIONS:,} evaluations", header, rows)


if __name__ == "__main__":
    main()
