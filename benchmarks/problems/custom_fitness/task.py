"""The type of a problem with a custom fitness, and the edit distance that several of them use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np


class Task(NamedTuple):
    """A grammar, and a fitness that is minimized. A value of at most `stop_at` is a solution."""

    grammar: str
    fitness: Callable[[Any], Any]
    stop_at: float = 0.0


@numba.njit
def compute_edit_distance(first: bytes, second: bytes) -> int:
    """Return the Levenshtein distance between `first` and `second`."""
    row = np.arange(len(second) + 1)
    for index, character in enumerate(first):
        diagonal, row[0] = row[0], index + 1
        for column, other in enumerate(second):
            distance = min(diagonal + (character != other), row[column] + 1, row[column + 1] + 1)
            diagonal, row[column + 1] = row[column + 1], distance
    return int(row[-1])


def format_alternatives(texts: Any) -> str:
    """Return the right side of a rule that has one template for each of `texts`."""
    return " | ".join(f'"{text}"' for text in texts)
