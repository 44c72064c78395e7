"""The fitness function of `regex.gpg`, whose patterns must match sample codes and reject similar strings."""

import re

POSITIVES = ("KT-204/a", "BR-771/x", "ZZ-000/m", "LP-5183/d", "AC-96/k", "QE-3/b", "MW-48207/t")
NEGATIVES = (
    *("K-204/a", "KTR-204/a", "kt-204/a", "K7-204/a", "4T-204/a", "KT204/a", "KT/204/a", "KT--204/a"),
    *("KT-/a", "KT-2o4/a", "KT-x/a", "KT-204a", "KT-204-a", "KT-204//a", "KT-204/", "KT-204/A", "KT-204/ab"),
)


def misses(program: object) -> list[float]:
    """Return the loss of the pattern `program` on each example, separately for lexicase selection."""
    pattern = re.compile(str(program))
    return [_compute_loss(pattern, x) for x in POSITIVES] + [bool(pattern.fullmatch(x)) for x in NEGATIVES]


def _compute_loss(pattern: re.Pattern[str], text: str) -> float:
    """Return 4 times the fraction of `text` after the prefix that `pattern` matches, for partial credit."""
    match = pattern.fullmatch(text) or pattern.match(text)
    return 4 * (1 - match.end() / len(text)) if match else 4
