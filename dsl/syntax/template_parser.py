"""Parses a string literal as a template: literal text, and placeholder expressions in braces."""

import re
from collections.abc import Iterator

from attrs import evolve

from gramgp.dsl.ast.expressions import CompoundExpression, Expression, Literal, Span, Template, fold
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.ast.statements import Name
from gramgp.dsl.diagnostics import DiagnosticCollector, ProblemError
from gramgp.dsl.syntax.ast_builder import ParseError, StringSpan, unescape_string
from gramgp.dsl.syntax.parser import parse_expression

_BRACE_FIX = "write `{{` and `}}` for literal braces"
# A run of literal text, an escaped brace, or a single brace.
_SEGMENT = re.compile(r"(?:\\N\{[^}]*\}|\\.|[^\\{}])+|\{\{|\}\}|[{}]")


def find_placeholder_names(string: StringSpan) -> Iterator[str]:
    """Yield the identifiers within the unescaped braces of `string`, without parsing it."""
    without_escapes = re.sub(r"\\N\{|\\.|\{\{", "", string.source_text)
    for placeholder in re.findall(r"\{([^{}]*)", without_escapes):
        for quoted, bare in re.findall(r"`((?:[^`]|``)*)`|(\w+)", placeholder):
            yield bare or quoted.replace("``", "`")


def parse_template(string: StringSpan) -> Template:
    """Return the template in `string`, with unresolved names. Raises ParseError if it is malformed."""
    source, quote = string.source_text, string.source_text[0]
    texts, arguments, position = [""], [], 1
    while segment := _SEGMENT.match(source, position, len(source) - 1):
        position = segment.end()
        if segment[0] == "}":
            raise ParseError(string.get_subspan(*segment.span()), "this `}` has no matching `{`", _BRACE_FIX)
        if segment[0] == "{":
            position = _find_placeholder_end(string, segment.start())
            span = string.get_subspan(segment.start(), position)
            text = unescape_string(quote + source[segment.end() : position - 1] + quote, span)
            arguments.append(_parse_placeholder(text, span))
            texts.append("")
        else:
            is_brace = segment[0] in ("{{", "}}")
            texts[-1] += segment[0][0] if is_brace else unescape_string(quote + segment[0] + quote, string)
    return Template(tuple(texts), tuple(arguments), span=string)


def _find_placeholder_end(string: StringSpan, start: int) -> int:
    """Return the offset after the `}` that matches the `{` at `start`. Raises ParseError if there is none."""
    depth = 0
    for brace in re.compile("[{}]").finditer(string.source_text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    raise ParseError(string.get_subspan(start, start + 1), "this brace is never closed", _BRACE_FIX)


def _parse_placeholder(text: str, span: Span) -> Expression:
    """Parse the `text` between two braces, giving every node the location `span`.

    Raises ParseError if it is not an expression, or is a bare number or boolean.
    """
    if re.fullmatch(r"[A-Z]\w*", text):  # a fast path for rule names, which cannot be reserved words
        return Name(text, span=span)
    try:
        expression = parse_expression(DiagnosticCollector(Source(text)))
    except ProblemError:
        expression = None
    if expression is None or (isinstance(expression, Literal) and not isinstance(expression.value, str)):
        raise ParseError(span, "this placeholder holds neither a rule nor a random terminal", _BRACE_FIX)

    def relocate_node(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
        if isinstance(node, CompoundExpression):
            return evolve(node, arguments=arguments, span=span)
        return evolve(node, span=evolve(node.span or span, start=span.start, end=span.end))

    return fold(expression, relocate_node)
