"""Reads the `operators` and `exclude_operators` of `fit`, which select the productions of its grammar."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import load_prelude
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_suggestion

OperatorList = str | Iterable[str] | None

DEFAULT_OPERATORS = frozenset({"+", "-", "*", "/", "**", "sqrt", "log", "exp", "tanh", "sin", "cos", "asin"})


class OperatorSelection(NamedTuple):
    """The spellings of the operators that a formula may use, and of those that were excluded by name.

    The `if` and `fill` that read a column as a number need not be `allowed`, but must not be `excluded`.
    """

    allowed: frozenset[str]
    excluded: frozenset[str]


DEFAULT_SELECTION = OperatorSelection(DEFAULT_OPERATORS, frozenset())


@cache
def get_operator_arities() -> Mapping[str, int]:
    """Return the arity of each numeric built-in and prelude function, by spelling. `-` is subtraction."""
    builtins = {
        operator.spelling: operator.arity
        for operator in OPERATORS.values()
        if operator.name != "negate"
        and any(x.return_type.is_assignable_to(Type.REAL) for x in operator.signatures)
    }
    prelude = load_prelude().values()
    return builtins | {fn.name: len(fn.parameters) for fn in prelude if fn.return_type is Type.REAL}


def select_operators(operators: OperatorList, exclude_operators: OperatorList) -> OperatorSelection:
    """Return the selection of `operators`, by default `DEFAULT_OPERATORS`, without `exclude_operators`.

    Raises GramgpError if a name is unknown, or no operator remains.
    """
    listed = DEFAULT_OPERATORS if operators is None else _read_operators(operators)
    excluded = _read_operators(() if exclude_operators is None else exclude_operators)
    if not listed - excluded:
        cause = "every operator is excluded" if listed else "the list of operators is empty"
        raise GramgpError(f"{cause}, and a formula needs at least one, such as `+` or `*`")
    return OperatorSelection(listed - excluded, excluded)


def _read_operators(operators: object) -> frozenset[str]:
    """Return the spellings in a string or a list of strings, in any letter case and with `^` for `**`."""
    known, names = get_operator_arities(), list[str]()
    for text in (
        operators if isinstance(operators, Iterable) and not isinstance(operators, str) else [operators]
    ):
        if not isinstance(text, str):
            raise GramgpError(f'an operator is given as text, such as "+" or "exp", not as {text!r}')
        names += re.findall(r"\*\*|//|\w+|[^\s,]", text.lower().replace("^", "**"))
    for name in names:
        if name not in known:
            fix = (
                format_suggestion("log" if name == "ln" else name, known) or f"choose from {' '.join(known)}"
            )
            raise GramgpError(f"there is no numeric operator `{name}`; {fix}")
    return frozenset(names)
