"""How often the bundled ant, with default settings, eats all the food on the Santa Fe trail."""

from statistics import median

import gramgp
from benchmarks.estimates import format_success_count
from benchmarks.harness import create_parser, format_status, log_progress, print_table
from gramgp.grammars.ant import Trail

STEPS, EVALUATIONS = 600, 25_500
MIN_SOLVED_SHARE = 0.7


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True)
    parser.add_argument("--runs", type=int, default=50, help="runs, with consecutive seeds")
    arguments = parser.parse_args()
    trail, results = Trail((arguments.data / "santa_fe_trail.txt").read_text(), STEPS), []
    for seed in range(arguments.seed, arguments.seed + arguments.runs):
        budget = {"stop_at": len(trail.food), "max_evaluations": EVALUATIONS}
        results.append(result := gramgp.evolve("ant", fitness=trail, seed=seed, **budget))
        log_progress(f"seed {seed}: {result.best.train_loss:g} pieces after {result.evaluations:,} programs")
    solved, seconds = sum(result.solved for result in results), median(result.seconds for result in results)
    print_table(
        f"{len(trail.food)} pieces in {STEPS} steps, within {EVALUATIONS:,} evaluations",
        ["solved", "median seconds", "target", ""],
        [
            [
                format_success_count([result.solved for result in results]),
                f"{seconds:.1f}",
                f"{MIN_SOLVED_SHARE:.0%}",
                format_status(solved >= MIN_SOLVED_SHARE * len(results)),
            ]
        ],
    )


if __name__ == "__main__":
    main()
