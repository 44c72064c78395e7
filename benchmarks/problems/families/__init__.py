"""Families of related problems. The members of one share idioms, and each has a structure of its own."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple


class Member(NamedTuple):
    """The `structure` of a solution, without names or constants, and the arguments of `evolve`."""

    structure: str
    arguments: dict[str, Any]


class Family(NamedTuple):
    """A `grammar`, the budget of a run, and generators of members and of problems without their idioms."""

    grammar: str
    max_evaluations: int
    draw_member: Callable[[random.Random], Member]
    draw_unrelated: Callable[[random.Random], Member]
