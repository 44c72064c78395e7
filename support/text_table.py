"""Plain-text tables."""

from collections.abc import Sequence


def format_text_table(rows: Sequence[Sequence[str]], alignments: str = "") -> str:
    """Return `rows` as aligned columns. Lines are never wrapped, so a formula in a cell can be copied.

    `alignments` holds "<" or ">" for the first columns. The others are right-aligned, except the last.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = alignments.ljust(len(widths) - 1, ">").ljust(len(widths), "<")
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in rows)
