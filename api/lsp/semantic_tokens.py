"""Semantic highlighting. It uses only the standard LSP token types, which every editor theme supports."""

import re

from lsprotocol import types

from gramgp.lsp.document import Document
from gramgp.lsp.token_classification import Role

_RULE_TYPE = "class"
_TYPE_OVERRIDES = {
    Role.SETTING: "property",
    Role.SETTING_VALUE: "enumMember",
    Role.OBJECTIVE: "keyword",
    Role.UNIT: "type",
}
_TYPE_BY_ROLE = {role: role.name.lower() for role in Role} | _TYPE_OVERRIDES
LEGEND = types.SemanticTokensLegend(sorted({_RULE_TYPE, *_TYPE_BY_ROLE.values()}), ["definition"])
_LINE = re.compile("[^\n]+")


def encode_semantic_tokens(document: Document) -> types.SemanticTokens:
    """Return the document's tokens in LSP's encoding: five integers each, relative to the previous token."""
    data: list[int] = []
    previous = types.Position(0, 0)
    for token in document.tokens:
        type_name = _RULE_TYPE if document.is_rule_name(token) else _TYPE_BY_ROLE[token.role]
        type_index, modifiers = LEGEND.token_types.index(type_name), int(token.is_definition)
        # A backquoted name may contain a line break, but a semantic token must not.
        for segment in _LINE.finditer(document.source.text, token.span.start, token.span.end):
            start, end = map(document.positions.get_position, segment.span())
            line_delta = start.line - previous.line
            column_delta = start.character - (0 if line_delta else previous.character)
            data += [line_delta, column_delta, end.character - start.character, type_index, modifiers]
            previous = start
    return types.SemanticTokens(data)
