"""List processing with Python functions: pipelines of the steps by which series are analysed."""

import operator
import random
from collections.abc import Callable, Iterable
from functools import cache, partial, reduce
from itertools import accumulate, product

import gramgp
from benchmarks.problems.families import Family, Member

type Series = tuple[int, ...]

CASE_COUNT = 6
FUNCTIONS = {
    "sort(a: List) -> List": "sort_series",
    "reverse(a: List) -> List": "reverse_series",
    "tail(a: List) -> List": "drop_first",
    "cumsum(a: List) -> List": "accumulate_series",
    "absolute(a: List) -> List": "remove_signs",
    "positive(a: List) -> List": "keep_positive",
    "subtract(a: List, b: List) -> List": "subtract_series",
    "multiply(a: List, b: List) -> List": "multiply_series",
    "shift(a: List, n: int) -> List": "shift_series",
    "minimum(a: List) -> int": "find_minimum",
    "first(a: List) -> int": "get_first",
}
GRAMMAR = f"""
type List
input xs: List
{"\n".join(f'fn {signature} = python "{__name__}.{name}"' for signature, name in FUNCTIONS.items())}
L -> <5> xs | sort(L) | reverse(L) | tail(L) | cumsum(L) | absolute(L) | positive(L)
    | subtract(L, L) | multiply(L, L) | shift(L, N)
N -> minimum(L) | first(L) | integer(1, 3)
set stop_at = 0
"""
# In these, @ is the series so far.
IDIOMS = (
    "subtract(tail(@), @)",
    "reverse(sort(@))",
    "shift(@, minimum(@))",
    "multiply(@, @)",
    "reverse(tail(reverse(@)))",
)
STEPS = ("sort(@)", "reverse(@)", "tail(@)", "cumsum(@)", "absolute(@)", "positive(@)", "shift(@, 2)")


def sort_series(series: Series) -> Series:
    return tuple(sorted(series))


def reverse_series(series: Series) -> Series:
    return series[::-1]


def drop_first(series: Series) -> Series:
    return series[1:]


def accumulate_series(series: Series) -> Series:
    return tuple(accumulate(series))


def remove_signs(series: Series) -> Series:
    return tuple(map(abs, series))


def keep_positive(series: Series) -> Series:
    return tuple(value for value in series if value > 0)


def subtract_series(left: Series, right: Series) -> Series:
    return tuple(map(operator.sub, left, right, strict=False))


def multiply_series(left: Series, right: Series) -> Series:
    return tuple(max(min(a * b, 10**6), -(10**6)) for a, b in zip(left, right, strict=False))


def shift_series(series: Series, origin: int) -> Series:
    return tuple(value - origin for value in series)


def find_minimum(series: Series) -> int:
    return min(series, default=0)


def get_first(series: Series) -> int:
    return series[0] if series else 0


def count_differences(program: Callable[[Series], Series], cases: list[tuple[Series, Series]]) -> list[int]:
    """Return, for each case, the positions that differ and the values that only one of the series has."""
    outputs = ((program(series), expected) for series, expected in cases)
    return [
        max(len(actual), len(expected))
        - sum(map(operator.eq, actual, expected, strict=False))
        + len(set(actual) ^ set(expected))
        for actual, expected in outputs
    ]


def run_pipeline(stages: Iterable[str], inputs: list[Series]) -> list[Series]:
    text = reduce(lambda inner, stage: stage.replace("@", inner), stages, "xs")
    return list(map(parse_pipeline(text), inputs))


@cache
def parse_pipeline(text: str) -> gramgp.Program:
    return gramgp.parse_program(text, PROBLEM)


def draw_pipeline(rng: random.Random, idiom_count: int, step_count: int) -> Member:
    """Return the problem of distinct idioms and steps in random order, which no two stages solve.

    Its structure is its outputs on `PROBES`, so that two orders with the same effect count as one.
    """
    shorter = [
        run_pipeline(stages, PROBES) for count in range(3) for stages in product(IDIOMS + STEPS, repeat=count)
    ]
    while True:
        stages = rng.sample(IDIOMS, idiom_count) + rng.sample(STEPS, step_count)
        rng.shuffle(stages)
        if (outputs := run_pipeline(stages, PROBES)) not in shorter:
            inputs = draw_series(rng)
            cases = list(zip(inputs, run_pipeline(stages, inputs), strict=True))
            return Member(str(outputs), {"fitness": partial(count_differences, cases=cases)})


def draw_series(rng: random.Random) -> list[Series]:
    return [tuple(rng.choices(range(-9, 20), k=rng.randint(5, 8))) for _ in range(CASE_COUNT)]


PROBLEM, PROBES = gramgp.parse(GRAMMAR), draw_series(random.Random(0))
FAMILY = Family(
    GRAMMAR,
    20_000,
    partial(draw_pipeline, idiom_count=2, step_count=1),
    partial(draw_pipeline, idiom_count=0, step_count=4),
)
