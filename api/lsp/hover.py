"""Hover text: a name's declaration or description, and the probabilities of a rule's alternatives."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile

from gramgp.dsl.ast.expressions import Span
from gramgp.dsl.ast.statements import Alternative
from gramgp.dsl.ast.unit import format_dimension
from gramgp.dsl.printing.expression_printer import print_name, print_unit
from gramgp.dsl.printing.formatter import format_on_one_line
from gramgp.dsl.printing.problem_printer import MAX_LINE_WIDTH, print_named_constant
from gramgp.dsl.syntax.tokens import get_token_name, get_token_span
from gramgp.dsl.syntax.unit_parser import parse_unit
from gramgp.dsl.types import Type
from gramgp.lsp.builtin_docs import get_builtin_docs
from gramgp.lsp.document import Document
from gramgp.lsp.token_classification import ClassifiedToken, Role, get_keyword
from gramgp.support.errors import GramgpError

MAX_LISTED_ALTERNATIVES = 20


def build_hover_text(document: Document, token: ClassifiedToken) -> str:
    """Return Markdown that describes `token` and the alternative that contains it; it may be empty."""
    paragraphs = _describe_name(document, token), _describe_alternative(document, token)
    return "\n\n".join(filter(None, paragraphs))


def format_declaration(document: Document, token: ClassifiedToken) -> str | None:
    """Return a one-line `.gpg` declaration of the name `token`, or None if `document` does not define it."""
    if not (definitions := document.definitions.get(token.symbol)):
        return None
    statement, keyword = definitions[0].statement, get_keyword(definitions[0].statement)
    name, type_ = print_name(token.name), document.type_environment.name_types.get(token.name, Type.UNKNOWN)
    typed_name = name if type_ is Type.UNKNOWN else f"{name}: {type_}"
    if token.role is Role.PARAMETER:
        index = list(map(get_token_span, statement)).index(definitions[0].span)
        return f"{name}: {''.join(statement[index + 2 : index + 3])}"
    if keyword == "rule":
        return typed_name
    if keyword == "input":
        variable = document.inputs.get(token.name)
        unit, bounds = (variable.unit, variable.range) if variable else (None, None)
        range_text = f" in {bounds[0]:.15g}..{bounds[1]:.15g}" if bounds else ""
        return f"input {typed_name}{print_unit(unit)}{range_text}"
    if keyword == "param" and (constants := [x for x in document.problem.constants if x.name == token.name]):
        return print_named_constant(constants[0])
    if keyword == "let" and (body := list(dropwhile(lambda text: text != "=", statement))):
        return f"let {typed_name} {_format_excerpt(document, get_token_span(body[0], body[-1]))}"
    if keyword in ("type", "ignore"):
        return f"{keyword} {name}"
    return _format_excerpt(document, get_token_span(statement[0], statement[-1]))


def describe_unit(text: str) -> str | None:
    """Return Markdown on how the unit that `text` spells converts to SI, or None if it is invalid."""
    try:
        unit = parse_unit(text)
    except GramgpError:
        return None
    if unit.dimension is None:
        return "`[?]` gives the constant whatever unit fits. Its value and its bounds are in SI."
    si_text = f" `{format_dimension(unit.dimension)}`" if any(unit.dimension) else ", which is dimensionless"
    if unit.offset:
        return f"A value `v` in `{unit.text}` is `{unit.scale:.6g} * v + {unit.offset:.6g}` in{si_text}."
    return f"1 `{unit.text}` is {unit.scale:.6g}{si_text}."


def _describe_name(document: Document, token: ClassifiedToken) -> str | None:
    """Return Markdown for a name, an undeclared column, a built-in or a unit, and None for other tokens."""
    if token.role is Role.UNIT:
        return describe_unit(token.name[1:-1])
    if declaration := format_declaration(document, token):
        alternatives = _list_alternatives(document, token.name) if document.is_rule_name(token) else ()
        return "\n".join(["```gramgp", declaration, *alternatives, "```"])
    description = get_builtin_docs().get(token.role, {}).get(token.name)
    if description is None and token.role is Role.VARIABLE and document.problem.is_unbound:
        return "A column of the table. Its type is inferred when the table is read."
    return description


def _list_alternatives(document: Document, rule_name: str) -> Iterator[str]:
    """Yield a line with the probability of each of the rule's first alternatives, then one for the rest."""
    alternatives = document.alternatives.get(rule_name, ())
    if total := _sum_weights(alternatives):
        for alternative in alternatives[:MAX_LISTED_ALTERNATIVES]:
            if span := alternative.body.span:
                yield f"{_format_percent(alternative.weight / total):>7}  {_format_excerpt(document, span)}"
        if unlisted := alternatives[MAX_LISTED_ALTERNATIVES:]:
            yield f"{_format_percent(_sum_weights(unlisted) / total):>7}  # {len(unlisted):,} more"


def _describe_alternative(document: Document, token: ClassifiedToken) -> str | None:
    """Return the type, weight and probability of the alternative whose weight or body contains `token`."""
    if not token.statement or get_keyword(token.statement) != "rule":
        return None
    name = get_token_name(token.statement[0])
    alternatives = document.alternatives.get(name, ())
    arrows = [get_token_span(text) for text in token.statement[:4] if text == "->"]
    if not arrows or token.span.start < arrows[0].end or not (total := _sum_weights(alternatives)):
        return None
    rule = next(rule for rule in document.problem.rules if rule.name == name)
    for alternative, production in zip(alternatives, rule.productions, strict=True):
        if alternative.body.span and token.span.end <= alternative.body.span.end:
            type_ = document.type_environment.infer_type(production.body)
            type_text = "" if type_ is Type.UNKNOWN else f"is `{type_}` and "
            percent = _format_percent(alternative.weight / total)
            return f"This alternative {type_text}has weight {alternative.weight:g} of {total:g}: {percent}."
    return None


def _sum_weights(alternatives: Sequence[Alternative]) -> float:
    """Return the total weight of `alternatives`, or 0 if a syntax error makes it unknown."""
    is_parsed = all(alternative.body.span for alternative in alternatives)
    return sum(alternative.weight for alternative in alternatives) if is_parsed else 0


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def _format_excerpt(document: Document, span: Span) -> str:
    """Return the source text of `span` on one line, truncated to MAX_LINE_WIDTH characters."""
    text = format_on_one_line(document.source.text[span.start : span.end])
    return text if len(text) <= MAX_LINE_WIDTH else text[:MAX_LINE_WIDTH] + "..."
