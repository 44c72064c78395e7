"""Formulas that combine the response curves of assays, on tables whose columns have different names."""

import random
from functools import partial
from string import ascii_lowercase

import numpy as np
import pandas as pd

from benchmarks.problems.families import Family, Member

INPUT_COUNT, ROW_COUNT = 3, 300
GRAMMAR = """
target y: real
E -> <2> E + E | E - E | <3> E * E | <2> E / E | <6> column(real) | <3> const()
    | E ** 2 | <0.5> E ** const() | exp(E) | <0.5> log(E) | <0.5> sqrt(E) | <0.5> sin(E)
"""
# In these, X is an input, and each C is another constant.
CURVES = ("X / (X + C)", "exp(-(X - C) ** 2 / C)", "(1 - exp(-X / C))", "1 / (1 + exp(C * (C - X)))")
OTHER_TERMS = ("sin(C * X)", "log(X)", "sqrt(X + C)", "X ** C")
POWERS = ("X", "X ** 2", "1 / X")
LAYOUTS = (
    "C * A * B",
    "C * A + C * B",
    "C * A * B + C",
    "C * A * B * X",
    "C * A * X + C * B",
    "C * A * B + C * X",
)


def draw_formula(rng: random.Random, terms: tuple[str, ...]) -> Member:
    """Return a table of a random layout of one of `terms`, and another or a power of a different input."""
    layout, pair = rng.choice(LAYOUTS), [rng.choice(terms), rng.choice(terms + POWERS)]
    names = [f"{letter}{index}" for index, letter in enumerate(rng.sample(ascii_lowercase, INPUT_COUNT))]
    first, second, third = rng.sample(names, INPUT_COUNT)
    formula = layout.replace("A", pair[0].replace("X", first)).replace("B", pair[1].replace("X", second))
    constants = (round(rng.uniform(1.1, 3.5), 2) for _ in range(formula.count("C")))
    formula = formula.replace("X", third).replace("C", "{}").format(*constants)
    rows = np.random.default_rng(rng.getrandbits(32)).uniform(0.2, 5, (ROW_COUNT, INPUT_COUNT))
    table = pd.DataFrame(rows, columns=names)
    structure = f"{layout} of {pair if 'A * X' in layout else sorted(pair)}"
    return Member(structure, {"data": table.assign(y=table.eval(formula))})


FAMILY = Family(
    GRAMMAR, 50_000, partial(draw_formula, terms=CURVES), partial(draw_formula, terms=OTHER_TERMS)
)
