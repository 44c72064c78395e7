"""Tokenizes and parses source text with Lark. After a syntax error, parsing resumes at the next statement."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedToken

from gramgp.dsl.ast.expressions import Expression, Span
from gramgp.dsl.ast.statements import (
    ERROR_NODE,
    Alternative,
    InvalidStatement,
    Name,
    RuleStatement,
    Statement,
)
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.syntax import tokens as token_stream
from gramgp.dsl.syntax.ast_builder import MAX_NESTING, NESTING_ERROR, AstBuilder, ParseError
from gramgp.dsl.syntax.syntax_errors import explain_syntax_error
from gramgp.dsl.syntax.tokens import NAME_TOKEN_TYPES, begins_statement, get_token_name, get_token_span
from gramgp.support.paths import get_cache_directory

MAX_CHARACTERS = 2_000_000
MAX_ALTERNATIVES = 30_000


def parse_statements(collector: DiagnosticCollector) -> list[Statement]:
    """Parse `collector.source`. A statement with a syntax error is reported and becomes `InvalidStatement`.

    Raises ProblemError if the text exceeds a limit on its length, nesting or number of alternatives.
    """
    statements: list[Statement] = []
    follows_error = False
    token_lists = list(token_stream.split_statements(_tokenize_within_limits(collector)))
    token_stream.mark_type_names(token_lists)
    for tokens in token_lists:
        try:
            statements += _parse_tokens(tokens, "statement")
            follows_error = False
        except ParseError as error:
            # An indented line after an error probably belongs to the statement that was already reported.
            is_indented = collector.source.text[get_token_span(tokens[0]).start - 1] in " \t"
            if not (follows_error and is_indented and not begins_statement(tokens)):
                collector.error(error.span, error.message, error.fix)
            statements += _recover_statement(tokens)
            follows_error = True
    return statements


def parse_expression(collector: DiagnosticCollector) -> Expression:
    """Parse `collector.source` as one expression with unresolved names. Raises ProblemError on error."""
    tokens = [token for token in _tokenize_within_limits(collector) if token.type != "NEWLINE"]
    if not tokens:
        raise collector.add_fatal_error(None, "the program is empty")
    token_stream.demote_keywords(tokens)
    try:
        expression: Expression = _parse_tokens(tokens, "program")
    except ParseError as error:
        raise collector.add_fatal_error(error.span, error.message, error.fix) from None
    return expression


def tokenize_text(text: str) -> Iterator[Token]:
    """Yield every token of `text`, including comments and newlines. Invalid input becomes `STRAY` tokens."""
    lexer: Any = _build_parser().parse_interactive(text, "statement").lexer_thread
    yield from lexer.lex(None)


def check_source_length(collector: DiagnosticCollector) -> None:
    """Raise ProblemError if `collector.source` is longer than `MAX_CHARACTERS`."""
    if len(collector.source.text) > MAX_CHARACTERS:
        message = f"this text is longer than the limit of {MAX_CHARACTERS:,} characters"
        raise collector.add_fatal_error(None, message)


def check_alternative_count(count: int, span: Span | None, collector: DiagnosticCollector) -> None:
    """Raise ProblemError, located at `span`, if `count` exceeds `MAX_ALTERNATIVES`."""
    if count > MAX_ALTERNATIVES:
        raise collector.add_fatal_error(span, f"a file may have at most {MAX_ALTERNATIVES:,} alternatives")


@cache
def _build_parser() -> Lark:
    """Return the parser. Its tables take 0.1 s to compute, so Lark stores them in the cache directory."""
    with suppress(OSError):
        get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    grammar = Path(__file__).with_name("gpg.lark").read_text(encoding="utf-8")
    return Lark(
        grammar,
        parser="lalr",
        lexer="basic",
        start=["statement", "program", "unparsed"],
        transformer=AstBuilder(),
        cache=str(get_cache_directory() / "parser-tables"),  # Lark replaces an outdated or damaged file
    )


def _tokenize_within_limits(collector: DiagnosticCollector) -> Iterator[Token]:
    """Yield the source's tokens without comments. Raises ProblemError at a limit, before any parsing."""
    check_source_length(collector)
    alternative_count = depth = 0
    previous = ""
    for token in token_stream.skip_comments(tokenize_text(collector.source.text)):
        kind = token.type
        # An alternative starts at a bar or at a rule's arrow. A function's arrow follows a parenthesis.
        if (kind == "_BAR" and previous != "_ARROW") or (kind == "_ARROW" and previous != "CLOSE"):
            alternative_count += 1
        depth += (kind == "OPEN") - (kind == "CLOSE")
        if alternative_count > MAX_ALTERNATIVES:
            check_alternative_count(alternative_count, get_token_span(token), collector)
        if depth > MAX_NESTING:
            raise collector.add_fatal_error(get_token_span(token), NESTING_ERROR)
        previous = previous if kind == "NEWLINE" else kind
        yield token


def _parse_tokens(tokens: list[Token], start: str) -> Any:
    """Return what `AstBuilder` builds from `tokens` for the symbol `start`. Raises ParseError."""
    parser: Any = _build_parser().parse_interactive(start=start)
    index = 0
    try:
        for token in tokens:
            parser.feed_token(token)
            index += 1
        return parser.feed_eof()
    except UnexpectedToken:
        raise explain_syntax_error(tokens, index, parser.accepts(), is_program=start == "program") from None


def _recover_statement(tokens: list[Token]) -> Iterator[Statement]:
    """Yield stand-ins for an invalid statement, so that uses of the names it defines cause no more errors."""
    first = tokens[0]
    names = (get_token_name(token) for token in tokens if token.type in NAME_TOKEN_TYPES)
    yield InvalidStatement(frozenset(names))
    if first.type in NAME_TOKEN_TYPES and "->" in tokens[1:4]:
        name = Name(get_token_name(first), span=get_token_span(first))
        yield RuleStatement(name, None, (Alternative(ERROR_NODE),))
