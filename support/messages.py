"""Formats the recurring parts of messages: name suggestions, lists of names and counts."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches


def suggest_name(name: str, known: Iterable[str]) -> str | None:
    """Return the `known` name for which `name` is most likely a typo or a prefix, or None.

    The comparison ignores case and a trailing unit in brackets.
    """
    by_casefold = {candidate.casefold(): candidate for candidate in known}
    spellings = {_strip_unit(folded): candidate for folded, candidate in by_casefold.items()} | by_casefold
    for spelling in dict.fromkeys([name.casefold(), _strip_unit(name.casefold())]):
        if matches := get_close_matches(spelling, spellings, n=1):
            return spellings[matches[0]]
    prefix = re.compile(re.escape(name.casefold()) + r"[\W_]")  # `name` up to a word boundary
    return next((candidate for folded, candidate in by_casefold.items() if prefix.match(folded)), None)


def _strip_unit(name: str) -> str:
    """Return `name` without its unit: `flow` for `flow (l/s)` or `flow [l/s]`."""
    return re.split(r"[(\[]", name, maxsplit=1)[0].rstrip() or name


def format_suggestion(name: str, known: Iterable[str]) -> str | None:
    """Return a "did you mean" hint for the unknown `name`, or None if no `known` name is similar.

    If a known name differs only in whitespace or in Unicode normalization, the hint shows both, escaped.
    """
    known = list(known)
    words = unicodedata.normalize("NFKC", name).split()
    for candidate in known:
        if candidate != name and unicodedata.normalize("NFKC", candidate).split() == words:
            return f"`{candidate}` only looks the same: it is {candidate!a}, and this is {name!a}"
    suggestion = suggest_name(name, known)
    return None if suggestion is None else f"did you mean `{suggestion}`?"


def format_name_list(names: Iterable[str], conjunction: str = "and") -> str:
    """Return one or more `names` in backticks as an English list, such as "`a`, `b` and `c`"."""
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or the regular plural of `noun`, such as "1,200 rows"."""
    suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"
