"""The problems on which the default search was tuned, besides the Santa Fe ant and the string."""

import random
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from benchmarks.problems.custom_fitness.task import Task, format_alternatives
from gramgp.grammars import regex


def create_truth_columns(input_count: int) -> list[int]:
    """Return each input's column of a truth table, as an integer with one bit for each row."""
    return [sum((row >> bit & 1) << row for row in range(2**input_count)) for bit in range(input_count)]


COLUMNS = dict(zip("abcdef", create_truth_columns(6), strict=True))
ALL_ROWS = 2**64 - 1
CIRCUIT_GRAMMAR = f"""
Gate -> "{{Gate}}{{Gate}}&" | "{{Gate}}{{Gate}}|" | "{{Gate}}~" | Input
Input -> {format_alternatives(COLUMNS)}
"""


def evaluate_circuit(postfix: str) -> int:
    """Return the truth table column of the circuit `postfix`."""
    stack: list[int] = []
    for token in postfix:
        if token in COLUMNS:
            stack.append(COLUMNS[token])
        elif token == "~":
            stack[-1] ^= ALL_ROWS
        else:
            stack.append(stack.pop() & stack.pop() if token == "&" else stack.pop() | stack.pop())
    return stack[0]


COMPARATOR = evaluate_circuit("ad~&ad~|be~&be~|cf~&&|&|")
MULTIPLEXER = evaluate_circuit("abc&b~d&|&a~be&b~f&|&|")


def list_comparator_errors(program: object) -> Any:
    errors = (evaluate_circuit(str(program)) ^ COMPARATOR).to_bytes(8)
    return np.unpackbits(np.frombuffer(errors, np.uint8))


def count_multiplexer_errors(program: object) -> int:
    return (evaluate_circuit(str(program)) ^ MULTIPLEXER).bit_count()


def count_unsorted_inputs(program: object) -> int:
    """Return how many of the 64 binary inputs the comparator network `program` leaves unsorted."""
    wires, text, unsorted = [*COLUMNS.values()], str(program), 0
    for low, high in map(sorted, zip(map(int, text[::2]), map(int, text[1::2]), strict=True)):
        wires[low], wires[high] = wires[low] & wires[high], wires[low] | wires[high]
    for index in range(5):
        unsorted |= wires[index] & ~wires[index + 1]
    return unsorted.bit_count() + max(len(text) // 2 - 13, 0)


X, Y = np.random.default_rng(0).uniform(-2, 2, (2, 20))
POLYNOMIAL_GRAMMAR = "input x, y: real\nE -> E + E | E - E | E * E | x | y | 1"
POLYNOMIAL, SEXTIC = X**3 + X * Y * Y - Y, X**6 - 2 * X**4 + X**2 + Y

LIST_STEPS: dict[str, Callable[[list[int]], list[int]]] = {
    "sort": sorted,
    "reverse": lambda items: items[::-1],
    "tail": lambda items: items[1:],
    "init": lambda items: items[:-1],
    "sums": lambda items: [*accumulate(items)],
    "maxima": lambda items: [*accumulate(items, max)],
    "increment": lambda items: [item + 1 for item in items],
    "double": lambda items: [2 * item for item in items],
    "negate": lambda items: [-item for item in items],
    "halve": lambda items: [item // 2 for item in items],
    "evens": lambda items: [item for item in items if item % 2 == 0],
    "positives": lambda items: [item for item in items if item > 0],
}
LISTS = [random.Random(seed).choices(range(-9, 20), k=4 + seed % 4) for seed in range(8)]


@lru_cache(100_000)
def run_pipeline(pipeline: str) -> list[list[int]]:
    """Return the result of the space-separated `LIST_STEPS` of `pipeline` on each of `LISTS`."""
    earlier, _, step = pipeline.rpartition(" ")
    return [*map(LIST_STEPS[step], run_pipeline(earlier) if earlier else LISTS)]


def list_pipeline_errors(program: object) -> list[int]:
    pairs = zip(run_pipeline(str(program)), PIPELINE_OUTPUTS, strict=True)
    return [
        10 * abs(len(actual) - len(expected)) + sum([min(abs(a - b), 10) for a, b in zip(actual, expected)])  # noqa: B905
        for actual, expected in pairs
    ]


PIPELINE_OUTPUTS = run_pipeline("tail positives double increment sort sums reverse")
TUNING_TASKS = {
    "regex": Task(
        """
        Regex -> Piece | <2> "{Piece}{Regex}"
        Piece -> <2> Atom | "{Atom}+" | "{Atom}?" | "{Atom}{{{integer(2, 4)}}}"
        Atom -> "[0-9]" | "[A-Z]" | "[a-z]" | "-" | "/" | "."
        """,
        regex.misses,
    ),
    "comparator": Task(CIRCUIT_GRAMMAR, list_comparator_errors),
    "multiplexer": Task(CIRCUIT_GRAMMAR, count_multiplexer_errors),
    "sorting network": Task(
        f"""
        Network -> Pair | "{{Pair}}{{Network}}"
        Pair -> "{{Wire}}{{Wire}}"
        Wire -> {format_alternatives(range(6))}
        """,
        count_unsorted_inputs,
    ),
    "polynomial": Task(POLYNOMIAL_GRAMMAR, lambda program: abs(program(X, Y) - POLYNOMIAL).sum(), 1e-9),
    "sextic": Task(POLYNOMIAL_GRAMMAR, lambda program: abs(program(X, Y) - SEXTIC), 1e-9),
    "list pipeline": Task(
        f'Pipeline -> Step | "{{Pipeline}} {{Step}}"\nStep -> {format_alternatives(LIST_STEPS)}',
        list_pipeline_errors,
    ),
}
