"""Classification of tokens by their neighbours alone, so that it works on statements that do not parse."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto

from attrs import field, frozen
from lark import Token

from gramgp.dsl.ast.expressions import Span
from gramgp.dsl.syntax.ast_builder import ParseError, StringSpan
from gramgp.dsl.syntax.parser import tokenize_text
from gramgp.dsl.syntax.template_parser import parse_template
from gramgp.dsl.syntax.tokens import (
    KEYWORDS,
    NAME_TOKEN_TYPES,
    demote_keywords,
    get_token_name,
    get_token_span,
    is_rule,
)

type Tokens = Sequence[Token]


class Role(Enum):
    """The syntactic role of a token. For a name, it is also the namespace."""

    VARIABLE = auto()  # a rule, a `let`, a `param` or a column
    FUNCTION = auto()
    PARAMETER = auto()
    TYPE = auto()
    SETTING = auto()
    SETTING_VALUE = auto()
    OBJECTIVE = auto()
    KEYWORD = auto()
    OPERATOR = auto()
    NUMBER = auto()
    UNIT = auto()
    STRING = auto()
    COMMENT = auto()


_ROLE_BY_TOKEN_TYPE = {
    **dict.fromkeys(
        (*map(str.upper, KEYWORDS), "_IN", "PYTHON", "AND", "OR", "NOT", "BOOLEAN"), Role.KEYWORD
    ),
    **dict.fromkeys(("_ARROW", "_BAR", "_DOTS", "_EQUALS"), Role.OPERATOR),
    **dict.fromkeys(("LESS", "GREATER", "RELATION", "PLUS", "MINUS", "POWER", "TIMES"), Role.OPERATOR),
    **dict.fromkeys(("NUMBER", "INF"), Role.NUMBER),
    "UNIT": Role.UNIT,
    "STRING": Role.STRING,
}


@frozen
class ClassifiedToken:
    """A token, or a literal segment of a template string, with its role and its enclosing statement."""

    name: str  # without backquotes; empty for a comment or a template segment
    span: Span
    role: Role
    statement: Tokens = field(default=(), repr=False)  # empty for a comment
    is_definition: bool = False

    @property
    def symbol(self) -> tuple[Role, str, int]:
        """A key that is equal for all tokens that refer to one symbol. A parameter is scoped to its `fn`."""
        scope = get_token_span(self.statement[0]).start if self.role is Role.PARAMETER else 0
        return self.role, self.name, scope


def get_keyword(statement: Tokens) -> str:
    """Return the keyword that starts `statement`, or "rule" for a rule, even a `derived` one."""
    return keyword if (keyword := statement[0].type.lower()) in KEYWORDS and keyword != "derived" else "rule"


def classify_name(tokens: Tokens, index: int, statement: Tokens) -> tuple[Role, bool]:
    """Return the role of the name at `tokens[index]`, and whether that occurrence defines the name.

    `tokens` is either `statement` itself or the content of a template placeholder in it.
    """
    keyword = get_keyword(statement)
    previous = tokens[index - 1] if index else ""
    following = tokens[index + 1] if index + 1 < len(tokens) else ""
    if keyword == "type":
        return Role.TYPE, True
    if keyword == "set":
        return Role.SETTING_VALUE if previous == "=" else Role.SETTING, False
    if keyword in ("minimize", "maximize"):
        return Role.OBJECTIVE, False
    if keyword == "require":
        return Role.KEYWORD if index == 1 else Role.VARIABLE, False
    if keyword == "param":
        # The list of names ends at the first one that follows no comma, which is `per`.
        words = (
            i for i, token in enumerate(tokens) if i > 1 and token.type == "NAME" and tokens[i - 1] != ","
        )
        per_index = next(words, len(tokens))
        return Role.KEYWORD if index == per_index else Role.VARIABLE, index < per_index
    is_column_argument = list(map(str, tokens[max(0, index - 2) : index])) == ["column", "("]
    if previous == ":" or (keyword, previous) == ("fn", "->") or is_column_argument:
        return Role.TYPE, False
    is_first_name = tokens is statement and index == (statement[0].type.lower() in KEYWORDS)
    if following == "(" or (keyword == "fn" and is_first_name):
        return Role.FUNCTION, keyword == "fn" and is_first_name
    if keyword == "fn":
        return Role.PARAMETER, following == ":"
    if keyword == "rule":
        return Role.VARIABLE, is_first_name and is_rule(statement[index:])
    return Role.VARIABLE, keyword in ("input", "ignore") or (is_first_name and keyword != "start")


def allows_template(statement: Tokens, index: int) -> bool:
    """Return whether a string at `statement[index]` is an expression, not a path or a Python reference."""
    has_expressions = get_keyword(statement) in ("rule", "let", "fn", "target")
    return has_expressions and all(token.type != "PYTHON" for token in statement[index - 1 : index])


def classify_tokens(tokens: Tokens, statement: Tokens, offset: int = 0) -> Iterator[ClassifiedToken]:
    """Yield the classified `tokens` in source order, without punctuation and with templates split up.

    `tokens` is either `statement` itself or the content of a template placeholder that starts at `offset`.
    """
    for index, token in enumerate(tokens):
        start = offset + get_token_span(token).start
        span = Span(start, start + len(token))
        if token.type in NAME_TOKEN_TYPES:
            role, is_definition = classify_name(tokens, index, statement)
            yield ClassifiedToken(get_token_name(token), span, role, statement, is_definition)
        elif token.type == "STRING" and "{" in token and allows_template(statement, index):
            yield from _classify_template(StringSpan(span.start, span.end, str(token)), statement)
        elif token.type in _ROLE_BY_TOKEN_TYPE:
            yield ClassifiedToken(str(token), span, _ROLE_BY_TOKEN_TYPE[token.type], statement)


def _classify_template(string: StringSpan, statement: Tokens) -> Iterator[ClassifiedToken]:
    """Yield the literal segments of `string` and its placeholders' tokens. An invalid one is one segment."""
    placeholders: list[Span] = []
    with suppress(ParseError):
        placeholders = [argument.span for argument in parse_template(string).arguments if argument.span]
    segment_start = string.start
    for placeholder in placeholders:
        start, end = placeholder.start + 1, placeholder.end - 1  # inside the braces
        yield ClassifiedToken("", Span(segment_start, start), Role.STRING, statement)
        tokens = list(tokenize_text(string.source_text[start - string.start : end - string.start]))
        demote_keywords(tokens)
        yield from classify_tokens(tokens, statement, start)
        segment_start = end
    yield ClassifiedToken("", Span(segment_start, string.end), Role.STRING, statement)
