"""The value of a `param` by level as nested `CASE`s, so that a row is compared with few of the levels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from gramgp.dsl.types import Type
from gramgp.exports.label_mapping import MISSING_NUMBER
from gramgp.exports.operator_syntax import Fragment
from gramgp.exports.targets.sql.scoped_emitter import ScopedEmitter
from gramgp.tables.value_parsing import canonicalize_label, parse_number

MAX_FLAT_LEVELS = 16  # these are compared one by one
MAX_NESTING = 4

type Entry = tuple[str | float | bool, float]  # a level, and its value
type Branch = tuple[Fragment, Fragment]  # a condition, and the value where it holds


class LevelLookup:
    """Emits lookups on `column`. `test_character(index, text)` tests one character of a text column."""

    def __init__(
        self, emitter: ScopedEmitter, column: Fragment, test_character: Callable[[int, str], Fragment]
    ) -> None:
        self._emitter, self._column, self._test_character = emitter, column, test_character

    def emit_lookup(self, entries: Sequence[Entry], depth: int = 0) -> Fragment:
        """Return the value of the row's level among `entries`, or NULL if it is not among them."""
        emitter, branches = self._emitter, list[Branch]()
        if len(entries) > MAX_FLAT_LEVELS and depth < MAX_NESTING:
            is_text = self._column.type is Type.CATEGORY
            branches, entries = (self._split_texts if is_text else self._split_numbers)(entries, depth + 1)
        matches = [
            (emitter.emit_op("equal", self._column, emitter.emit_literal(level)), emitter.emit_literal(value))
            for level, value in entries
        ]
        result = emitter.emit(MISSING_NUMBER)
        for condition, value in reversed(matches + branches):
            result = emitter.emit_op("if", condition, value, result)
        return result

    def _split_numbers(self, entries: Sequence[Entry], depth: int) -> tuple[list[Branch], list[Entry]]:
        """Return a branch for each of up to `MAX_FLAT_LEVELS` ranges of `entries`, and no other entries."""
        emitter, ordered, length = self._emitter, sorted(entries), -(-len(entries) // MAX_FLAT_LEVELS)
        branches = []
        for start in range(0, len(ordered), length):
            part = ordered[start : start + length]
            condition = emitter.emit_op("at_most", self._column, emitter.emit_literal(part[-1][0]))
            branches.append((condition, self.emit_lookup(part, depth)))
        return branches, []

    def _split_texts(self, entries: Sequence[Entry], depth: int) -> tuple[list[Branch], list[Entry]]:
        """Return a branch for each character at the most varied index, and the entries that have none."""
        texts = [str(level) if _has_fixed_spelling(str(level)) else "" for level, _ in entries]

        def count_largest_part(index: int) -> int:
            return max(Counter(text[index : index + 1] for text in texts).values())

        index = min(range(max(map(len, texts)) or 1), key=count_largest_part)
        parts = defaultdict(list)
        for text, entry in zip(texts, entries, strict=True):
            parts[text[index : index + 1]].append(entry)
        others = parts.pop("", [])
        branches = [(self._test_character(index, key), self.emit_lookup(parts[key], depth)) for key in parts]
        return branches, others


def _has_fixed_spelling(level: str) -> bool:
    """Return whether every text that matches `level` starts with it, and all engines index it alike."""
    number = parse_number(level)
    is_plain = level.isdecimal() and level == str(int(level)) if number == number else True
    return level.isascii() and is_plain and canonicalize_label(level) not in ("false", "true")
