"""Splits a token stream into statements, so that each is parsed separately, and resolves soft keywords."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from lark import Token

from gramgp.dsl.ast.expressions import Span

_DATA_KEYWORDS = ("input", "target", "data", "ignore", "weight", "sigma", "param", "require")
KEYWORDS = (*_DATA_KEYWORDS, "fn", "let", "start", "set", "type", "minimize", "maximize", "folder", "derived")
NAME_TOKEN_TYPES = ("NAME", "QUOTED_NAME")
# The token types of keywords that are ordinary names wherever the keyword is not valid.
_SOFT_KEYWORDS = frozenset({*map(str.upper, KEYWORDS), "_IN"})


class TypeName(Token):
    """A `NAME` token that a `type` statement of the file declares."""


def mark_type_names(statements: Sequence[list[Token]]) -> None:
    """Replace each name of a declared type in `statements` with a `TypeName`, in place.

    A type may be used before its declaration, and the parser sees only one statement at a time.
    """
    declared = {str(token) for tokens in statements if tokens[0].type == "TYPE" for token in tokens[1:]}
    for tokens in statements if declared else ():
        for index, token in enumerate(tokens):
            if token.type == "NAME" and token in declared:
                tokens[index] = TypeName.new_borrow_pos("NAME", token.value, token)


def get_token_span(first: Token, last: Token | None = None) -> Span:
    """Return the span from the start of `first` to the end of `last`, which defaults to `first`."""
    return Span(first.start_pos or 0, (last or first).end_pos or 0)


def get_token_name(token: Token) -> str:
    """Return the name that `token` denotes, with any backtick quoting removed."""
    return token[1:-1].replace("``", "`") if token.type == "QUOTED_NAME" else str(token)


def get_token_types(tokens: Iterable[Token]) -> list[str]:
    return [token.type for token in tokens]


def skip_comments(tokens: Iterable[Token]) -> Iterator[Token]:
    return (token for token in tokens if token.type != "COMMENT")


def is_rule(statement: Sequence[Token]) -> bool:
    """Return whether `statement` starts as a rule does, with `name ->` or `name:`."""
    return get_token_types(statement[1:2]) in (["_ARROW"], ["_COLON"])


def split_statements(tokens: Iterable[Token]) -> Iterator[list[Token]]:
    """Yield the tokens of each statement, without newlines. Soft keywords are retyped as names, in place.

    A line continues the previous statement if it starts with `|` or if a parenthesis is open.
    """
    statement: list[Token] = []
    depth = 0
    for line in (list(group) for is_break, group in groupby(tokens, is_newline) if not is_break):
        is_continuation = line[0].type == "_BAR" or (depth > 0 and not begins_statement(line))
        if statement and not is_continuation:
            yield _resolve_keywords(statement)
            statement, depth = [], 0
        statement += line
        depth += (types := get_token_types(line)).count("OPEN") - types.count("CLOSE")
    if statement:
        yield _resolve_keywords(statement)


def is_newline(token: Token) -> bool:
    return token.type == "NEWLINE"


def begins_statement(line: Sequence[Token]) -> bool:
    """Return whether `line` can only be the start of a statement, and not a continuation of an expression."""
    match get_token_types(line[:4]):
        case [first, "_ARROW", *_] | [first, "_COLON", _, "_ARROW"]:
            return first != "CLOSE"
        case [first, second, *_]:
            return first in _SOFT_KEYWORDS and second in (*_SOFT_KEYWORDS, *NAME_TOKEN_TYPES, "STRING")
    return False


def demote_keywords(tokens: Sequence[Token], start: int = 0) -> None:
    """Retype the soft keywords in `tokens[start:]` as `NAME`, in place.

    `in` remains a keyword before a range or a required input, and `python` becomes one before a string.
    """
    for index in range(start, len(tokens)):
        token = tokens[index]
        if token.type in _SOFT_KEYWORDS and not _is_keyword_in(tokens, index):
            token.type = "NAME"
        elif token.type == "STRING" and index > start and tokens[index - 1] == "python":
            tokens[index - 1].type = "PYTHON"


def _is_keyword_in(tokens: Sequence[Token], index: int) -> bool:
    """Return whether `tokens[index]` is the keyword `in`, and not a name."""
    if tokens[index] != "in" or index < 2:
        return False
    if tokens[0].type == "REQUIRE":
        return index == 2 and tokens[1] != "uses"
    if tokens[0].type == "PARAM":
        return get_token_types(tokens[index + 1 : index + 2]) in (["NUMBER"], ["MINUS"], ["INF"])
    return tokens[index - 2] == ":" or tokens[index - 1].type == "UNIT"


def _resolve_keywords(statement: list[Token]) -> list[Token]:
    """Demote every soft keyword of `statement` except the one that introduces it, and return `statement`."""
    demote_keywords(statement, start=0 if is_rule(statement) else 1)
    return statement
