"""Rounding to significant digits."""


def round_to_digits(number: float, digit_count: int) -> float:
    """Return `number` rounded to `digit_count` significant digits."""
    return float(f"{number:.{digit_count}g}")
