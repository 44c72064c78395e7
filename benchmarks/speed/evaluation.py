"""Evaluation speed of gramgp and pyoperon, on the same random trees and rows. pyoperon has only float32."""

import sys
import timeit
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np

import gramgp
from benchmarks.harness import (
    Row,
    Timer,
    create_parser,
    format_status,
    measure_min_seconds,
    print_table,
    use_one_core,
)
from benchmarks.peers.operon_client import OperonClient
from benchmarks.problems.arithmetic import GRAMMARS, INPUT_NAMES, LIMITS, convert_to_postfix, generate_trees
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.types import Type
from gramgp.runtime.data.block_executor import BlockExecutor
from gramgp.runtime.data.column import Column

TARGET_SPEEDUPS = {"float32": 4, "float64": 2}
MATRIX_ORDER = 1024
COMPARED_ROW_COUNT = 2000
# Not all outputs agree, as a random tree can amplify float32's rounding error without bound.
TOLERANCE, MIN_AGREEMENT = 1e-3, 0.95


def prepare_evaluation(
    grammar: CompiledGrammar, population: Population, inputs: Array, dtype: str
) -> tuple[Timer, Array]:
    """Return a timer that evaluates `population` on `inputs`, and the outputs as [tree, row]."""
    executor = BlockExecutor(grammar, dtype)
    columns = zip(INPUT_NAMES, inputs.T.astype(np.float64), strict=True)
    blocks = executor.pack_blocks({name: Column(Type.REAL, values) for name, values in columns}, len(inputs))
    outputs = executor.run_programs(population, blocks)
    timer = timeit.Timer(partial(executor.run_programs, population, blocks, outputs))
    return timer.timeit, outputs[:, : len(inputs)]


def compute_agreement(outputs: Array, peer_outputs: Array) -> float:
    """Return the share of the outputs that are close, among those that are finite on either side."""
    is_compared = np.isfinite(outputs) | np.isfinite(peer_outputs)
    return float(np.isclose(outputs[is_compared], peer_outputs[is_compared], TOLERANCE, atol=1e-6).mean())


def measure_peak_rate(dtype: str) -> float:
    """Return the multiply-adds per second of a matrix product, which approximates the core's limit."""
    matrix = np.ones((MATRIX_ORDER, MATRIX_ORDER), dtype)
    return MATRIX_ORDER**3 / measure_min_seconds([timeit.Timer(lambda: matrix @ matrix).timeit], 0.2, 5)[0]


def compare_evaluators(name: str, operon: OperonClient, arguments: Namespace) -> Iterator[Row]:
    """Yield a row for each table size and precision of the grammar `name`. Exit if the outputs disagree."""
    grammar = CompiledGrammar(gramgp.parse(GRAMMARS[name]), LIMITS, TerminalDomains(()))
    population = generate_trees(grammar, arguments.trees, arguments.seed)
    trees = convert_to_postfix(grammar, population)
    operator_count = sum(isinstance(node, str) for tree in trees for node in tree)
    peak_rates = {dtype: measure_peak_rate(dtype) for dtype in TARGET_SPEEDUPS}
    for row_count in arguments.rows:
        rng, stride = np.random.default_rng(arguments.seed), row_count // COMPARED_ROW_COUNT + 1
        inputs = rng.uniform(0.5, 2, (row_count, len(INPUT_NAMES))).astype(np.float32)
        peer_outputs = operon.call("prepare_evaluation", trees, inputs, stride)
        timers = [partial(operon.call, "time_calls", variant) for variant in ("plain", "merged")]
        prepared = [prepare_evaluation(grammar, population, inputs, dtype) for dtype in TARGET_SPEEDUPS]
        times = measure_min_seconds(
            timers + [timer for timer, _ in prepared], arguments.seconds, arguments.repeats
        )
        peer_seconds, work = min(times[:2]), population.sizes.sum() * row_count / 1e9
        for (dtype, target), (_, outputs), seconds in zip(
            TARGET_SPEEDUPS.items(), prepared, times[2:], strict=True
        ):
            if (agreement := compute_agreement(outputs[:, ::stride], peer_outputs)) < MIN_AGREEMENT:
                sys.exit(f"{name}, {row_count:,} rows, {dtype}: only {agreement:.1%} of the outputs agree")
            ratio = peer_seconds / seconds
            yield [
                *(name, f"{population.sizes.mean():.0f}", f"{row_count:,}", dtype, f"{agreement:.2%}"),
                *(f"{work / seconds:.2f}", f"{work / peer_seconds:.2f}"),
                f"{operator_count * row_count / seconds / peak_rates[dtype]:.0%}",
                *(f"{ratio:.2f} x", f"{target} x", format_status(ratio >= target)),
            ]


def main() -> None:
    parser = create_parser(__doc__, runs_operon=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000, 100_000], help="table sizes")
    parser.add_argument("--trees", type=int, default=500, help="trees evaluated per call")
    parser.add_argument("--seconds", type=float, default=0.2, help="minimum duration of a timing")
    parser.add_argument("--repeats", type=int, default=5, help="timings, of which the fastest counts")
    arguments = parser.parse_args()
    use_one_core()
    with OperonClient(arguments.operon) as operon:
        rows = [row for name in GRAMMARS for row in compare_evaluators(name, operon, arguments)]
    header = ["operators", "mean size", "rows", "type", "agree", "gramgp", "pyoperon", "of peak", "ratio"]
    title = f"Billions of node-rows per second, on {arguments.trees} trees with every output written"
    print_table(title, [*header, "target", ""], rows)


if __name__ == "__main__":
    main()
