"""The differences between the BNF notations of PonyGE2, GRAPE, sge3 and alogos."""

import codecs
import re
from functools import cache
from pathlib import Path

from attrs import evolve, frozen
from lark import Lark
from lark.lexer import PatternRE, TerminalDef

from gramgp.dsl.ast.expressions import Span
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list

_SGE_SYMBOLS = {r"\le": "<=", r"\ge": ">=", r"\l": "<", r"\g": ">", r"\eb": "|"}
_SGE_ESCAPE = r"\\(?:[lg]e?|eb|n)"
_UNAMBIGUOUS_SGE_ESCAPE = re.compile(r"\\(?:[lg]e?(?![a-z])|eb)")  # not the start of `\log` or `\gamma`
_PYTHON_ESCAPE = (
    r"""\\(?:[\\'"abfnrtv]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}"""
    r"|(?:u|U0000)(?![dD][89a-fA-F])[0-9a-fA-F]{4}|U00(?:0[1-9a-fA-F]|10)[0-9a-fA-F]{4})"
)
_MATCH_NOTHING = r"(?!)."


@frozen
class Dialect:
    """How one tool interprets the characters of a BNF alternative.

    With `has_quotes`, quotes delimit text, `#` starts a comment anywhere, and blank alternatives are skipped.
    """

    has_quotes: bool = False
    has_blocks: bool = False  # `{:` and `:}` delimit an indented block
    escape_pattern: str = _MATCH_NOTHING  # outside quotes
    newline_replacement: str | None = " "  # within an alternative; None keeps the newline
    space_replacement: str | None = None  # for each run of whitespace; None keeps it
    nonterminal_pattern: str = r"<\S+>"  # any other `<...>` is text, unless a rule has that name
    epsilon: str | None = None  # the alternative that denotes the empty text
    ignores_redefinitions: bool = False  # otherwise a second rule of one name adds alternatives

    def decode_unquoted(self, source: str) -> str:
        """Return the text that `source`, a run of characters outside quotes, denotes."""
        if self.newline_replacement is None:  # PonyGE2 drops the spaces that start a line or follow a symbol
            text = re.sub(r"(?:\A +)?([\r\n]+) *", r"\1", source.replace("\r\n", "\n"))
        else:
            text = self.newline_replacement.join(re.split(r"(?<!\s)\s*[\r\n]\s*", source))
        if self.space_replacement is not None:
            text = re.sub(r"\s+", self.space_replacement, text)
        return _decode_escapes(text, self.escape_pattern)

    def decode_quoted(self, source: str) -> str:
        """Return the text that the quoted string `source` denotes, with Python's escapes."""
        return _decode_escapes(source[1:-1], _PYTHON_ESCAPE)


DIALECTS = {
    "ponyge2": Dialect(has_quotes=True, escape_pattern=_PYTHON_ESCAPE, newline_replacement=None),
    "grape": Dialect(space_replacement=" ", nonterminal_pattern=r"<[\w(),.-]+>", ignores_redefinitions=True),
    "sge3": Dialect(epsilon="None", ignores_redefinitions=True),
    "alogos": Dialect(newline_replacement="", space_replacement=""),
}
# PonyGE2 and sge3 post-process a program only if the grammar's file name ends in `.pybnf`.
_PYBNF_DIALECTS = DIALECTS | {
    "ponyge2": evolve(DIALECTS["ponyge2"], has_blocks=True),
    "sge3": evolve(DIALECTS["sge3"], has_blocks=True, escape_pattern=_SGE_ESCAPE),
}


def select_dialect(name: str | None, collector: DiagnosticCollector) -> Dialect:
    """Return the dialect `name` as it applies to `collector.source`. Raises GramgpError for an unknown name.

    The default is `ponyge2`, or `sge3` with a warning for a `.pybnf` file that uses sge3's escapes.
    """
    is_pybnf = collector.source.name.lower().endswith(".pybnf")
    if name is None:
        name = "ponyge2"
        if is_pybnf and (escape := _UNAMBIGUOUS_SGE_ESCAPE.search(collector.source.text)):
            name = "sge3"
            message = f"`{escape[0]}` is an escape of sge3, so the file is read in that dialect"
            collector.warn(Span(*escape.span()), message, "choose the dialect with `--dialect`")
    if name not in DIALECTS:
        raise GramgpError(f"unknown dialect {name!r}; the dialects are {format_name_list(DIALECTS)}")
    return (_PYBNF_DIALECTS if is_pybnf else DIALECTS)[name]


def _decode_escapes(text: str, pattern: str) -> str:
    """Return `text` with each match of `pattern` decoded as an escape of sge3, or else of Python."""
    return re.sub(
        pattern, lambda match: _SGE_SYMBOLS.get(match[0]) or codecs.decode(match[0], "unicode_escape"), text
    )


@cache
def build_bnf_parser(has_quotes: bool) -> Lark:
    """Return a parser for `bnf.lark`. It accepts any text, so the importer can report specific errors."""

    def edit_terminal(terminal: TerminalDef) -> None:
        if terminal.name in ("QUOTED", "COMMENT") and not has_quotes:
            terminal.pattern = PatternRE(_MATCH_NOTHING)

    grammar = Path(__file__).with_name("bnf.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", edit_terminals=edit_terminal)
