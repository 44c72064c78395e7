"""The pygls server and its handlers for LSP requests and notifications."""

import asyncio
from functools import lru_cache
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gramgp import grammars
from gramgp.dsl.ast.expressions import Span
from gramgp.dsl.diagnostics import Diagnostic, ProblemError
from gramgp.dsl.frontend import diagnose_source
from gramgp.dsl.printing.formatter import format_source, restore_line_endings
from gramgp.lsp.completion import find_completions
from gramgp.lsp.document import Document
from gramgp.lsp.hover import build_hover_text
from gramgp.lsp.semantic_tokens import LEGEND, encode_semantic_tokens
from gramgp.lsp.token_classification import Role
from gramgp.support.version import __version__

DEBOUNCE_SECONDS = 0.1
_PRELUDE_PATH = Path(grammars.__file__).with_name("prelude.gpg")

# Full synchronization, because pygls applies an incremental change wrongly after a form feed or U+2028.
server = LanguageServer("gramgp", __version__, types.TextDocumentSyncKind.Full)
_analyze_text = lru_cache(maxsize=8)(Document)


def _get_document(uri: str) -> Document:
    """Return the cached analysis of the current text of the file at `uri`."""
    file = server.workspace.get_text_document(uri)
    return _analyze_text(file.source, Path(file.path), server.workspace.position_encoding or "utf-16")


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
async def check_document(params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
    """Publish the document's diagnostics, unless it changes or closes within DEBOUNCE_SECONDS."""
    uri, version = params.text_document.uri, params.text_document.version
    await asyncio.sleep(DEBOUNCE_SECONDS)
    if server.workspace.get_text_document(uri).version == version:
        document = _get_document(uri)
        _, diagnostics = diagnose_source(document.source, document.directory)
        converted = [_convert_diagnostic(document, diagnostic) for diagnostic in diagnostics]
        server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, converted, version))


def _convert_diagnostic(document: Document, diagnostic: Diagnostic) -> types.Diagnostic:
    """Return the front end's `diagnostic` as an LSP diagnostic, with its suggested fix in the message."""
    start = document.positions.line_starts[diagnostic.line - 1] + diagnostic.column - 1
    start += diagnostic.line == 1 and document.source.text.startswith("\ufeff")  # columns exclude the BOM
    return types.Diagnostic(
        document.positions.get_range(Span(start, start + diagnostic.length)),
        diagnostic.message + (f"\nfix: {diagnostic.fix}" if diagnostic.fix else ""),
        types.DiagnosticSeverity.Error if diagnostic.is_error else types.DiagnosticSeverity.Warning,
        source="gramgp",
    )


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def clear_diagnostics(params: types.DidCloseTextDocumentParams) -> None:
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


@server.feature(types.TEXT_DOCUMENT_HOVER)
def get_hover(params: types.HoverParams) -> types.Hover | None:
    document = _get_document(params.text_document.uri)
    token = document.find_token(document.positions.get_offset(params.position))
    if not token or not (text := build_hover_text(document, token)):
        return None
    content = types.MarkupContent(types.MarkupKind.Markdown, text)
    return types.Hover(content, document.positions.get_range(token.span))


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def find_definitions(params: types.DefinitionParams) -> list[types.Location]:
    """Return the locations that define the name at the cursor, in the document or else in the prelude."""
    document = _get_document(uri := params.text_document.uri)
    if not (token := document.find_token(document.positions.get_offset(params.position))):
        return []
    if token.role is Role.FUNCTION and token.symbol not in document.definitions:
        document = _get_document(uri := _PRELUDE_PATH.as_uri())
    definitions = document.definitions.get(token.symbol, ())
    return [types.Location(uri, document.positions.get_range(definition.span)) for definition in definitions]


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["{", "`", "["]))
def get_completions(params: types.CompletionParams) -> list[types.CompletionItem]:
    document = _get_document(params.text_document.uri)
    return find_completions(document, document.positions.get_offset(params.position))


@server.feature(types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, LEGEND)
def get_semantic_tokens(params: types.SemanticTokensParams) -> types.SemanticTokens:
    return encode_semantic_tokens(_get_document(params.text_document.uri))


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def format_document(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    """Return one edit that replaces the whole text, or none if it is formatted or has a syntax error."""
    document = _get_document(uri := params.text_document.uri)
    original = server.workspace.get_text_document(uri).source
    try:
        text = restore_line_endings(original, format_source(document.source))
    except ProblemError:  # already published as a diagnostic; an error response would disrupt format-on-save
        return []
    full_range = document.positions.get_range(Span(0, len(document.source.text)))
    return [] if text == original else [types.TextEdit(full_range, text)]
