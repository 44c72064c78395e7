"""Text programs: the `strftime` format that wrote some timestamps."""

import random
from datetime import datetime
from difflib import SequenceMatcher
from functools import partial

from benchmarks.problems.families import Family, Member

CODES, SEPARATORS = "aAbBdHIjmMpSUyY", "-/:., T_"
GRAMMAR = f"""
Format -> Token | <3> "{{Token}}{{Format}}"
Token -> "%{{Code}}" | Separator
Code -> {" | ".join(map(repr, CODES))}
Separator -> {" | ".join(map(repr, SEPARATORS))}
set stop_at = 0
"""
FIELDS = ("%Y-%m-%d", "%H:%M:%S", "%d/%m/%y", "%I:%M %p", "%d %b %Y", "%a, %B")
MOMENTS = (datetime(2031, 11, 27, 19, 48, 56), datetime(1985, 4, 9, 2, 13, 37))


def count_differences(program: object, expected: list[str]) -> list[int]:
    """Return, for each moment, the characters by which its text in the format `program` differs."""
    counts = []
    for moment, text in zip(MOMENTS, expected, strict=True):
        actual = moment.strftime(str(program))
        blocks = SequenceMatcher(None, actual, text, autojunk=False).get_matching_blocks()
        counts.append(len(actual) + len(text) - 2 * sum(block.size for block in blocks))
    return counts


def draw_format(rng: random.Random, fields: tuple[str, ...], counts: tuple[int, int]) -> Member:
    """Return the problem of some distinct `fields`, with random separators between them."""
    first, *others = chosen = rng.sample(fields, rng.randint(*counts))
    text = first + "".join(rng.choice(SEPARATORS) + field for field in others)
    expected = [moment.strftime(text) for moment in MOMENTS]
    return Member(" ".join(chosen), {"fitness": partial(count_differences, expected=expected)})


FAMILY = Family(
    GRAMMAR,
    20_000,
    partial(draw_format, fields=FIELDS, counts=(2, 3)),
    partial(draw_format, fields=tuple(f"%{code}" for code in CODES), counts=(4, 6)),
)
