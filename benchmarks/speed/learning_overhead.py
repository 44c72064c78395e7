"""The time that learning the grammar adds to a generation on the 11-multiplexer."""

import time
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple
from unittest.mock import patch

import gramgp
from benchmarks.harness import Row, create_parser, format_status, print_table, use_one_core
from gramgp.compiler.ir.flat_tree import Population
from gramgp.runtime.learning.online_bias import GrammarLearner

SEARCHES: dict[str, dict[str, object]] = {"default": {}, "tournament": {"selection": "tournament"}}
BIASES: dict[str, dict[str, object]] = {
    "off": {"bias": "off", "replacement": 0},
    "weighted": {"bias": "weighted", "replacement": 0},
    "weighted, replacement 0.1": {"bias": "weighted", "replacement": 0.1},
}
MAX_OVERHEAD = 0.2


class GenerationCost(NamedTuple):
    """The time and program size of a generation, averaged over all generations but the first."""

    seconds: float
    learning_seconds: float
    size: float


def measure_generation_cost(settings: Mapping[str, object], generations: int, seed: int) -> GenerationCost:
    """Return the mean seconds, seconds of grammar learning and program size of a generation on mux11."""
    learn_from, durations = GrammarLearner.learn_from, []

    def learn_and_time(learner: GrammarLearner, population: Population) -> None:
        start_time = time.perf_counter()
        learn_from(learner, population)
        durations.append(time.perf_counter() - start_time)

    with patch.object(GrammarLearner, "learn_from", learn_and_time):
        result = gramgp.evolve("mux11", seed=seed, generations=generations, stop_at=None, **settings)
    first, *rest = result.history
    seconds = rest[-1].seconds - first.seconds
    return GenerationCost(
        seconds / generations, sum(durations) / generations, fmean(row.mean_size for row in rest)
    )


def compare_biases(search: str, generations: int, seeds: range) -> Iterator[Row]:
    """Yield a row for each of `BIASES`, with its time per generation and its overhead over `off`."""
    variants = [SEARCHES[search] | bias for bias in BIASES.values()]
    for settings in variants:
        measure_generation_cost(settings, 2, 0)  # JIT warm-up
    # The variants alternate, so that a change in the machine's speed affects all of them equally.
    rounds = [
        [measure_generation_cost(settings, generations, seed) for settings in variants] for seed in seeds
    ]
    means = [GenerationCost(*map(fmean, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]
    for bias, cost in zip(BIASES, means, strict=True):
        overhead = cost.seconds / means[0].seconds - 1
        status = [
            *(f"{cost.learning_seconds / cost.seconds:.1%}", f"{overhead:+.1%}"),
            *(f"under {MAX_OVERHEAD:+.0%}", format_status(overhead < MAX_OVERHEAD)),
        ]
        cells = [search, bias, f"{cost.seconds * 1e3:.3f}", f"{cost.size:.1f}"]
        yield [*cells, *([""] * len(status) if bias == "off" else status)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--generations", type=int, default=50, help="per run, which does not stop early")
    parser.add_argument("--repeats", type=int, default=50, help="runs of each kind")
    arguments = parser.parse_args()
    use_one_core()
    seeds = range(arguments.seed, arguments.seed + arguments.repeats)
    print_table(
        f"A generation on mux11: means of {arguments.repeats} runs of {arguments.generations} generations",
        ["search", "bias", "milliseconds", "mean size", "in learn_from", "against off", "target", ""],
        [row for search in SEARCHES for row in compare_biases(search, arguments.generations, seeds)],
    )


if __name__ == "__main__":
    main()
