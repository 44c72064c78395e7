"""Boolean functions that are built from three exclusive-ors, for a grammar of `and`, `or` and `not`."""

import random
from functools import partial
from itertools import product

import pandas as pd

from benchmarks.problems.families import Family, Member

INPUT_COUNT = 8
GRAMMAR = "target out: bool\nB -> B and B | B or B | not B | <2> column(bool)"


def draw_circuit(rng: random.Random, xor_count: int, gate_counts: tuple[int, int]) -> Member:
    """Return the truth table of a random tree of `xor_count` exclusive-ors and some other gates."""
    gates = ["!="] * xor_count + rng.choices("&|", k=rng.randint(*gate_counts))
    operands = ["_" if rng.random() < 0.8 else "~_" for _ in range(len(gates) + 1)]
    for gate in rng.sample(gates, len(gates)):
        rng.shuffle(operands)
        operands[:2] = [f"({f' {gate} '.join(sorted(operands[:2]))})"]
    table = pd.DataFrame(product([False, True], repeat=INPUT_COUNT)).add_prefix("b")
    names = [*rng.sample(list(table), INPUT_COUNT), *rng.choices(list(table), k=len(gates))]
    target = table.eval(operands[0].replace("_", "{}").format(*names))
    return Member(operands[0].replace("~", ""), {"data": table.assign(out=target)})


FAMILY = Family(
    GRAMMAR,
    300_000,
    partial(draw_circuit, xor_count=3, gate_counts=(2, 4)),
    partial(draw_circuit, xor_count=0, gate_counts=(8, 11)),
)
