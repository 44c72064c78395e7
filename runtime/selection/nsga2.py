"""The ranking of NSGA-II (Deb et al.): non-dominated sorting, then crowding distance."""

from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, inline, kernel


def compute_crowded_ranks(objectives: Array, relative_tolerance: float = 0.0) -> Array:
    """Return each program's front index, plus a fraction below 1 that grows as its crowding distance falls.

    `objectives` is [objective, program], and lower is better. A program is a duplicate if it equals a better
    one, with `relative_tolerance` in the first objective. Duplicates rank after every front, so that they
    cannot displace distinct programs, and programs whose first objective is infinite rank last.
    """
    count = objectives.shape[1]
    ranks, distances, links = np.zeros(count), np.zeros(count), np.empty((3, count), np.int64)
    orders = objectives[:-1].argsort(kind="stable")
    _assign_ranks(objectives, np.lexsort(objectives), orders, relative_tolerance, links, distances, ranks)
    return ranks


@inline
def _is_dominated(objectives: Array, program: Any, member: Any, previous: Array) -> bool:
    """Return whether a front, linked backwards from its last `member` by `previous`, dominates `program`.

    No member is worse than `program` in the last objective. With two objectives the last member decides.
    """
    while member >= 0:
        dominates = True
        for objective in range(len(objectives) - 1):
            dominates &= objectives[objective, member] <= objectives[objective, program]
        if dominates or len(objectives) <= 2:
            return dominates
        member = previous[member]
    return False


@inline
def _is_duplicate(objectives: Array, program: Any, other: Any, tolerance: float) -> bool:
    """Return whether `program` equals the better `other`, with a relative `tolerance` in objective 0."""
    is_equal = objectives[0, program] - objectives[0, other] <= tolerance * abs(objectives[0, other])
    for objective in range(1, len(objectives)):
        is_equal &= objectives[objective, program] == objectives[objective, other]
    return bool(is_equal)


@inline
def _add_crowding(values: Array, order: Array, ranks: Array, links: Array, distances: Array) -> None:
    """Add one objective's term to the crowding `distances`. `order` sorts the objective's `values`.

    The term is the difference between a program's two neighbours on its front, divided by the front's
    range. It is infinite at both ends of a front.
    """
    firsts, lasts, previous = links[0], links[1], links[2]
    lasts[:] = -1
    for program in order:
        front = int(ranks[program])
        if front < len(order):
            previous[program], lasts[front] = lasts[front], program
            firsts[front] = program if previous[program] < 0 else firsts[front]
    for program in order:
        front = int(ranks[program])
        if front < len(order):
            if program == firsts[front] or program == lasts[front]:
                distances[program] = np.inf
            span, middle = values[lasts[front]] - values[firsts[front]], previous[program]
            if middle >= 0 and previous[middle] >= 0 and span > 0 and span < np.inf:
                distances[middle] += (values[program] - values[previous[middle]]) / span


@kernel
@hot
def _assign_ranks(
    scores: Array, order: Array, orders: Array, tolerance: float, links: Array, distances: Array, ranks: Array
) -> None:
    """Fill `ranks`, finding each program's front by binary search. `scores` is [objective, program].

    `order` sorts the programs lexicographically from the last objective to the first, and `orders[k]` sorts
    them by objective k alone. `links` and the zeroed `distances` are scratch buffers.
    """
    lasts, previous, front_count, kept = links[1], links[2], 0, -1
    for program in order:
        is_finite = scores[0, program] < np.inf
        if not is_finite or (kept >= 0 and _is_duplicate(scores, program, kept, tolerance)):
            ranks[program] = len(order) + (not is_finite)
            continue
        kept, low, high = program, 0, front_count
        while low < high:
            middle = (low + high) >> 1
            is_dominated = _is_dominated(scores, program, lasts[middle], previous)
            low, high = (middle + 1, high) if is_dominated else (low, middle)
        if low == front_count:
            lasts[low], front_count = -1, front_count + 1
        previous[program], lasts[low], ranks[program] = lasts[low], program, low
    for index in range(len(scores)):
        _add_crowding(scores[index], orders[index] if index < len(orders) else order, ranks, links, distances)
    for program in order:
        if ranks[program] < len(order):
            ranks[program] += 1 / (2 + distances[program])
