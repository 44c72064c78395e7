"""A grammar of domain knowledge for the strength of concrete, through `gramgp run`."""

import math
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness import create_parser, format_status, print_table, run_gramgp_command, use_one_core
from benchmarks.problems.tables import TARGET, read_concrete, split_table

GRAMMAR = Path(__file__).parents[1] / "problems" / "concrete.gpg"
MIN_R2 = 0.7


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True)
    parser.add_argument("--seconds", type=float, default=10, help="duration of each search")
    parser.add_argument("--splits", type=int, default=5, help="75/25 splits")
    arguments = parser.parse_args()
    use_one_core()
    table = read_concrete(arguments.data).rename(columns={TARGET: "strength"})
    rows, scores, formulas = [], [], []
    with TemporaryDirectory() as directory:
        train_file, test_file = Path(directory, "train.csv"), Path(directory, "test.csv")
        for seed in range(arguments.seed, arguments.seed + arguments.splits):
            train, test = split_table(table, seed)
            train.to_csv(train_file, index=False)
            test.to_csv(test_file, index=False)
            options = ("run", GRAMMAR, "--data", train_file, "--test", test_file, "--seed", seed)
            if not rows:
                run_gramgp_command(*options, "--set", "generations=2")  # JIT warm-up
            command = run_gramgp_command(*options, "--set", f"max_seconds={arguments.seconds}")
            best = command.run["best"]
            loss = math.inf if best["test_loss"] is None else best["test_loss"]
            scores.append(r2 := 1 - loss / test["strength"].var(ddof=0))
            cells = [seed, best["size"], f"{command.seconds:.1f}", f"{r2:.3f}"]
            rows.append([*cells, f"above {MIN_R2}", format_status(r2 > MIN_R2)])
            formulas.append(f"{seed}: {best['text']}")
    print_table(
        f"{GRAMMAR.name} for {arguments.seconds:g} s",
        ["split", "size", "command's seconds", "held-out R2", "target", ""],
        rows,
    )
    print(f"\nMedian R2 {median(scores):.3f}. The formulas:", *formulas, sep="\n")


if __name__ == "__main__":
    main()
