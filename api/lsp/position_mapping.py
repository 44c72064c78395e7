"""Conversion between character offsets and LSP positions.

The conversions in pygls are not used: they treat a form feed or U+2028 as a line break, and LSP does not.
"""

import re
from bisect import bisect_right
from functools import cache
from itertools import accumulate

from lsprotocol.types import Position, Range

from gramgp.dsl.ast.expressions import Span

# The codec and the bytes per code unit of each LSP position encoding.
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class PositionMap:
    """The positions in a text with `\\n` line endings. LSP counts columns in code units of `encoding`."""

    def __init__(self, text: str, encoding: str) -> None:
        codec, unit_size = _CODECS[encoding]
        count_units = cache(lambda character: len(character.encode(codec, "surrogatepass")) // unit_size)
        self._unit_offsets = [0, *accumulate(map(count_units, text))]  # by character offset
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._line_ends = [*(start - 1 for start in self.line_starts[1:]), len(text)]

    def get_offset(self, position: Position) -> int:
        """Return the character offset of `position`, clamped to the end of its line or of the text."""
        if position.line >= len(self.line_starts):
            return self._line_ends[-1]
        start, end = self.line_starts[position.line], self._line_ends[position.line]
        unit_offset = self._unit_offsets[start] + position.character
        return bisect_right(self._unit_offsets, unit_offset, start, end + 1) - 1

    def get_position(self, offset: int) -> Position:
        line = bisect_right(self.line_starts, offset) - 1
        return Position(line, self._unit_offsets[offset] - self._unit_offsets[self.line_starts[line]])

    def get_range(self, span: Span) -> Range:
        return Range(self.get_position(span.start), self.get_position(span.end))
