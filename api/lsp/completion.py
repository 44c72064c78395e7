"""Completion: the names and keywords that are valid at the cursor."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from attrs import fields_dict
from lark import Token
from lsprotocol.types import CompletionItem, CompletionItemKind, MarkupContent, MarkupKind, TextEdit

from gramgp.dsl.ast.expressions import Span
from gramgp.dsl.ast.unit import BASE_UNITS, FREE_UNIT
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.name_resolution import RANDOM_TERMINAL_USAGE
from gramgp.dsl.printing.expression_printer import print_name
from gramgp.dsl.syntax.parser import tokenize_text
from gramgp.dsl.syntax.tokens import (
    KEYWORDS,
    get_token_name,
    get_token_span,
    is_newline,
    skip_comments,
    split_statements,
)
from gramgp.lsp.builtin_docs import get_builtin_docs
from gramgp.lsp.document import Document
from gramgp.lsp.hover import describe_unit, format_declaration
from gramgp.lsp.token_classification import Role, Tokens, allows_template, classify_name, get_keyword

_ITEM_KINDS = {
    Role.VARIABLE: CompletionItemKind.Variable,
    Role.PARAMETER: CompletionItemKind.Variable,
    Role.FUNCTION: CompletionItemKind.Function,
    Role.TYPE: CompletionItemKind.Struct,
    Role.SETTING: CompletionItemKind.Property,
    Role.OBJECTIVE: CompletionItemKind.Keyword,
}
_STATEMENT_ITEM_KINDS = {"rule": CompletionItemKind.Class, "param": CompletionItemKind.Constant}
_REQUIREMENT_KEYWORDS = ("increasing", "decreasing", "output", "uses")
_EXPRESSION_KEYWORDS = ("and", "or", "not", "true", "false", "inf")

type Items = Iterator[CompletionItem]


def find_completions(document: Document, offset: int) -> list[CompletionItem]:
    """Return the completions at the character `offset`, each with an edit that replaces the typed prefix."""
    text = document.source.text
    # The appended letter makes the last token a name, which can be classified even if nothing was typed.
    tokens = list(tokenize_text(text[:offset] + "x"))
    if tokens[-1].type == "COMMENT":
        return []
    if bracket := _find_open_bracket(tokens):
        return _complete_unit(document, Span(get_token_span(bracket).end, offset))
    *_, statement = split_statements(skip_comments(tokens))
    context: Tokens = statement
    if statement[-1].type == "STRAY":  # an unterminated string
        placeholder = re.search(r"\{([^{}]*)$", statement[-1].replace("{{", ""))
        if not placeholder or not allows_template(statement, len(statement) - 1):
            return []
        context = list(tokenize_text(placeholder[1]))
    # The name starts at an unmatched backquote, if there is one.
    index = next((index for index, token in enumerate(context) if token == "`"), len(context) - 1)
    start = offset + 1 - (get_token_span(context[-1]).end - get_token_span(context[index]).start)
    prefix = text[start:offset]
    follows_value = re.fullmatch(r"[\d.`'\")]", text[max(0, start - 1) : start])
    if context[-1].type != "NAME" or "\n" in prefix or follows_value:
        return []
    # An odd number of backquotes after the cursor means that the editor has inserted the closing one.
    line_suffix = text[offset:].partition("\n")[0]
    end = offset + (line_suffix.find("`") + 1 if prefix.startswith("`") and line_suffix.count("`") % 2 else 0)
    edit_range = document.positions.get_range(Span(start, end))
    items = list(_list_candidates(document, context, index, statement))
    for item in items:
        item.text_edit = TextEdit(edit_range, item.label)
        item.filter_text = item.label if prefix.startswith("`") else item.label.strip("`")
    return items


def _find_open_bracket(tokens: Tokens) -> Token | None:
    """Return the `[` on the last line of `tokens` that starts an unfinished unit, or None."""
    line = takewhile(lambda token: not is_newline(token), reversed(tokens))
    return next((token for token in line if token == "["), None)


def _complete_unit(document: Document, typed: Span) -> list[CompletionItem]:
    """Return the units that `document` uses, the SI base units and `?`, to replace the text of `typed`."""
    units = (token for token in document.tokens if token.role is Role.UNIT)
    used = [token.name[1:-1].strip() for token in units if token.span.start + 1 != typed.start]
    edit_range = document.positions.get_range(typed)
    return [
        CompletionItem(text, kind=CompletionItemKind.Unit, text_edit=TextEdit(edit_range, text))
        for text in dict.fromkeys([*used, *BASE_UNITS.values(), FREE_UNIT.text])
        if text and describe_unit(text)
    ]


def _list_candidates(document: Document, tokens: Tokens, index: int, statement: Tokens) -> Items:
    """Yield the candidates for the name at `tokens[index]`. There are none where a new name is defined."""
    role, is_definition = classify_name(tokens, index, statement)
    if tokens is statement and index == 0:
        yield from _make_items(KEYWORDS, CompletionItemKind.Keyword)
        yield from _list_defined(document, Role.VARIABLE, ["rule"])
    elif role is Role.SETTING_VALUE:
        setting = fields_dict(Settings).get(get_token_name(statement[index - 2]))
        description = setting.metadata["domain"].description if setting else ""
        yield from _make_items(re.findall("`(.*?)`", description), CompletionItemKind.EnumMember)
    elif get_keyword(statement) in ("param", "require") and not is_definition:
        yield from _list_clause_candidates(document, statement, index, role)
    elif is_definition or (role is Role.PARAMETER and "=" not in statement):
        return
    elif role in (Role.VARIABLE, Role.PARAMETER):
        yield from _list_expression_candidates(document, statement)
    else:
        yield from _list_defined(document, role, ["type"])
        yield from _list_builtins(role)


def _list_clause_candidates(document: Document, statement: Tokens, index: int, role: Role) -> Items:
    """Yield the words or the inputs that may be at `statement[index]`, in a `param` or a `require`."""
    words: Sequence[str] = ()
    if get_keyword(statement) == "param" and role is Role.KEYWORD:
        words = ["per"] if "in" in statement[2:index] else ["in", "per"]
    elif index == 1:
        words = _REQUIREMENT_KEYWORDS
    elif index == 2 and statement[1] != "uses":
        words = ["in"]
    elif (get_keyword(statement), statement[1]) != ("require", "output") and statement[index - 1] != "..":
        yield from _list_defined(document, Role.VARIABLE, ["input"])
    yield from _make_items(words, CompletionItemKind.Keyword)


def _list_expression_candidates(document: Document, statement: Tokens) -> Items:
    """Yield the variables or parameters, functions and keywords that an expression in `statement` may use."""
    keyword = get_keyword(statement)
    if keyword == "fn":
        variables = _list_defined(document, Role.PARAMETER, ["fn"], get_token_span(statement[0]).start)
    else:
        keywords = ["input", "let", *["param"] * (keyword != "target"), *["rule"] * (keyword == "rule")]
        variables = _list_defined(document, Role.VARIABLE, keywords)
    yield from {item.label: item for item in (*_list_builtins(Role.VARIABLE), *variables)}.values()
    functions = (*_list_builtins(Role.FUNCTION), *_list_defined(document, Role.FUNCTION, ["fn"]))
    for name, item in {item.label: item for item in functions}.items():  # a definition shadows a built-in
        if keyword == "rule" or name not in RANDOM_TERMINAL_USAGE:
            yield item
    yield from _make_items(_EXPRESSION_KEYWORDS, CompletionItemKind.Keyword)


def _list_defined(document: Document, role: Role, keywords: Sequence[str], scope: int = 0) -> Items:
    """Yield the names with `role` that are defined by a statement with one of `keywords`.

    For parameters, `scope` is the offset of their `fn` statement.
    """
    for symbol, (token, *_) in document.definitions.items():
        keyword = get_keyword(token.statement)
        if symbol == (role, token.name, scope) and keyword in keywords:
            kind = _STATEMENT_ITEM_KINDS.get(keyword, _ITEM_KINDS[role])
            yield CompletionItem(
                print_name(token.name), kind=kind, detail=format_declaration(document, token)
            )


def _list_builtins(role: Role) -> Items:
    """Yield the built-in names with `role`, each with its documentation."""
    for name, description in get_builtin_docs()[role].items():
        documentation = MarkupContent(MarkupKind.Markdown, description)
        yield CompletionItem(name, kind=_ITEM_KINDS[role], documentation=documentation)


def _make_items(labels: Sequence[str], kind: CompletionItemKind) -> Items:
    return (CompletionItem(label, kind=kind) for label in labels)
