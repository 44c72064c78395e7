"""The experiments of Whigham and of Zhang and Joung, through `gramgp reproduce`."""

from benchmarks.harness import create_parser
from gramgp.cli.commands.reproduce import reproduce


def main() -> None:
    parser = create_parser(__doc__)
    parser.set_defaults(seed=1)
    parser.add_argument("--whigham-runs", type=int, default=1000, help="runs of each of its problems")
    parser.add_argument("--zhang-runs", type=int, default=50, help="runs of each of its problems")
    arguments = parser.parse_args()
    for paper, run_count in (("whigham", arguments.whigham_runs), ("zhang", arguments.zhang_runs)):
        reproduce([paper, f"--runs={run_count}", f"--seed={arguments.seed}"], standalone_mode=False)


if __name__ == "__main__":
    main()
