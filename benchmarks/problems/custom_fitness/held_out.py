"""Six problems that were written before the default search was tuned.

Only the rational formula has affected that search: it led to the minimum gain in `search/progress.py`.
"""

import math
import re
from itertools import accumulate, combinations
from typing import Any

import numpy as np

from benchmarks.problems.custom_fitness.task import Task, compute_edit_distance, format_alternatives

NUMBERS = ("7", "42", "-3", "+15", "0.5", "-12.75", "+3.125", "800.01", "-640")
NON_NUMBERS = (
    "",
    "-",
    "+",
    ".",
    "1.",
    ".5",
    "--1",
    "+-2",
    "1-",
    "1.2.3",
    "1..2",
    "e",
    "4e",
    "e4",
    "-.5",
    "1+2",
)
NUMBER_GRAMMAR = """
Sequence -> Item | "{Sequence}{Item}"
Item -> Class | "{Class}+" | "{Class}?" | "(?:{Class}{Class}+)?"
Class -> "[0-9]" | "[a-z]" | "[+-]" | "[.]" | "[+]" | "-" | "0" | "[1-9]"
"""


def list_pattern_errors(program: object) -> list[bool]:
    """Return, for each example, whether the pattern `program` misclassifies it."""
    match = re.compile(str(program)).fullmatch
    return [not match(text) for text in NUMBERS] + [bool(match(text)) for text in NON_NUMBERS]


NAMES = [name.split() for name in ("ada king lovelace", "alan m turing", "grace b hopper", "jo von neumann")]
CITATIONS = [f"{last.title()}, {first[0].upper()}.{middle[0].upper()}." for first, middle, last in NAMES]
CITATION_GRAMMAR = """
Text -> Part | "{Text} + {Text}"
Part -> Word | "'{Separator}'"
Word -> "words[{integer(0, 2)}]" | "{Word}.{Method}()" | "{Word}[:{integer(1, 3)}]" | "{Word}[-1:]"
Method -> "upper" | "lower" | "title"
Separator -> " " | "," | "." | "-"
"""


def list_citation_errors(program: object) -> list[int]:
    """Return the edit distance of the Python expression `program` from each of `CITATIONS`."""
    format_name = eval(f"lambda words: {program}")
    pairs = zip(NAMES, CITATIONS, strict=True)
    return [compute_edit_distance(format_name(name).encode(), text.encode()) for name, text in pairs]


DOCKING_GRAMMAR = """
input offset, speed: real
Thrust -> Thrust + Thrust | Thrust * Thrust | -Thrust | abs(Thrust) | offset | speed | const(-2, 2)
"""


def list_docking_errors(controller: Any) -> list[float]:
    """Return the distance from rest at 0 after 16 steps, from each of four states, against a side force."""
    errors = []
    for offset, speed in (2.0, 0.0), (-2.0, 0.0), (1.0, 1.0), (0.0, -1.5):
        for _ in range(16):
            speed += 0.3 * (min(max(controller(offset, speed), -1.5), 1.5) + 0.4)
            offset += 0.3 * speed
        errors.append(math.hypot(offset, speed))
    return errors


A, B, C = np.random.default_rng(1).uniform(0.5, 3, (3, 24))
RATIONAL = A * B / (A + C)
RATIONAL_GRAMMAR = """
input a, b, c: real
E -> E + E | E - E | E * E | E / E | sqrt(E) | V
V -> a | b | c
"""

MARK_COUNT, MAX_RULER_LENGTH = 8, 38


def count_ruler_violations(program: object) -> int:
    """Return the repeated distances, missing marks and excess length of the Golomb ruler with these gaps."""
    marks = [0, *accumulate(map(int, str(program).split()))][:MARK_COUNT]
    distances = {second - first for first, second in combinations(marks, 2)}
    return math.comb(MARK_COUNT, 2) - len(distances) + max(marks[-1] - MAX_RULER_LENGTH, 0)


MAZE = [
    "###########",
    "#S....#...#",
    "#.###.#...#",
    "#...#.....#",
    "###.#####.#",
    "#...#.....#",
    "#...#.#.#.#",
    "#.....#...#",
    "###########",
]
WIDTH, CELLS = len(MAZE[0]), "".join(MAZE)
FREE_COUNT, ROBOT_STEPS = len(CELLS) - CELLS.count("#"), 130
ROBOT_GRAMMAR = f"""
Block -> Statement | "{{Statement}}{{Block}}"
Statement -> <3> Action | "{{Sensor}}{{Block}}:{{Block}};"
Action -> {format_alternatives("mlr")}
Sensor -> {format_alternatives("FLR")}
"""


def count_unvisited_cells(program: object) -> int:
    """Return how many cells of `MAZE` a robot misses that repeats `program` for `ROBOT_STEPS` actions.

    `m` moves, and `l` and `r` turn. `Xa:b;` runs `a` if the front, left or right cell is free, or else `b`.
    """
    text, jumps, pending = str(program), {}, []
    for index, token in enumerate(text):
        if token in ":;":
            jumps[pending.pop()] = index
        if token in "FLR:":
            pending.append(index)
    cell, heading, index, step_count = CELLS.index("S"), 0, 0, 0
    visited, offsets = {cell}, (1, WIDTH, -1, -WIDTH)
    while step_count < ROBOT_STEPS:
        token = text[index]
        if token in "mlr":
            step_count += 1
            if token != "m":
                heading = (heading + (1 if token == "r" else 3)) % 4
            elif CELLS[cell + offsets[heading]] != "#":
                visited.add(cell := cell + offsets[heading])
        elif token == ":" or (
            token != ";" and CELLS[cell + offsets[(heading + "FR L".index(token)) % 4]] == "#"
        ):
            index = jumps[index]
        index = (index + 1) % len(text)
    return FREE_COUNT - len(visited)


HELD_OUT_TASKS = {
    "number pattern": Task(NUMBER_GRAMMAR, list_pattern_errors),
    "citation format": Task(CITATION_GRAMMAR, list_citation_errors),
    "docking controller": Task(DOCKING_GRAMMAR, list_docking_errors, 0.01),
    "rational formula": Task(RATIONAL_GRAMMAR, lambda p: np.mean((p(A, B, C) - RATIONAL) ** 2), 1e-18),
    "Golomb ruler": Task('Gaps -> Gap | "{Gap} {Gaps}"\nGap -> "{integer(1, 12)}"', count_ruler_violations),
    "maze robot": Task(ROBOT_GRAMMAR, count_unvisited_cells),
}
