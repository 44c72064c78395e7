"""The formatter of `gramgp fmt`. It changes only whitespace, so every token and comment is preserved."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from attrs import frozen
from lark import Token

from gramgp.dsl.ast.problem import Problem, Source
from gramgp.dsl.diagnostics import DiagnosticCollector, ProblemError
from gramgp.dsl.printing.problem_printer import MAX_LINE_WIDTH, print_problem
from gramgp.dsl.syntax import tokens as token_stream
from gramgp.dsl.syntax.parser import parse_statements, tokenize_text
from gramgp.dsl.syntax.tokens import NAME_TOKEN_TYPES, is_newline, is_rule, skip_comments

INDENT = "    "
MAX_ALIGNED_HEAD_WIDTH = 24  # a longer rule head is excluded from the alignment of arrows
_VALUE_ENDS = (*NAME_TOKEN_TYPES, "NUMBER", "INF", "BOOLEAN", "STRING", "CLOSE", "UNIT")

Spacing = Mapping[int, str]  # the whitespace before each token but a statement's first, by its source offset


@frozen
class _Line:
    """A source line that has code, a comment or both."""

    code: Sequence[Token]
    comment: Token | None
    follows_blank: bool


def format_source(source: Source) -> str:
    """Return `source` formatted, with LF line endings. Raises ProblemError only for a syntax error."""
    parse_statements(collector := DiagnosticCollector(source))
    collector.raise_errors()
    tokens = list(tokenize_text(source.text.removeprefix("\ufeff")))
    statements = list(token_stream.split_statements(skip_comments(tokens)))
    lines = list(_split_lines(tokens))
    spacing = dict(*_compute_spacing(statement) for statement in statements)
    for rules in _group_adjacent_rules(statements, lines):
        spacing |= _align_arrows(rules, spacing)
    return "".join(f"{line}\n" for line in _render_lines(lines, spacing)).lstrip("\n")


def format_problem(problem: Problem, directory: Path) -> str:
    """Return the text of `problem` as `gramgp fmt` formats it, with paths relative to `directory`."""
    text = print_problem(problem, directory)
    try:
        return format_source(Source(text))
    except ProblemError:  # it exceeds a limit of the parser, which must not prevent saving a run
        return text


def format_on_one_line(text: str) -> str:
    """Return a statement or a fragment of one on a single line, without comments. It need not parse."""
    tokens = [token for token in skip_comments(tokenize_text(text)) if not is_newline(token)]
    token_stream.demote_keywords(tokens)
    return _join_tokens(tokens, dict(_compute_spacing(tokens)))


def restore_line_endings(original: str, text: str) -> str:
    """Return `text` with the first line ending of `original`, and with its byte-order mark if it has one."""
    ending = re.search(r"\r\n?|\n", original)
    return "\ufeff" * original.startswith("\ufeff") + text.replace("\n", ending[0] if ending else "\n")


def _get_offset(token: Token) -> int:
    return token.start_pos or 0


def _split_lines(tokens: Iterable[Token]) -> Iterator[_Line]:
    """Group `tokens` into the source's non-blank lines."""
    newlines = ""
    for is_break, group in groupby(tokens, is_newline):
        if is_break:
            newlines = "".join(group).replace("\r\n", "\n")
        else:
            code = list(group)
            comment = code.pop() if code[-1].type == "COMMENT" else None
            yield _Line(code, comment, follows_blank=len(newlines) > 1)


def _compute_spacing(statement: Sequence[Token]) -> Iterator[tuple[int, str]]:
    """Yield the offset of each token of `statement` but the first, and the whitespace before it."""
    in_weight, previous = False, Token("", "")
    for left, right in pairwise(statement):
        in_weight = (in_weight and left != ">") or (left == "<" and previous in ("->", "|"))
        is_sign = left == "-" and previous.type not in _VALUE_ENDS
        is_call = left.type in NAME_TOKEN_TYPES and right == "("
        # `1. .. 5` needs its spaces, as `1...5` is `1 .. .5`.
        in_range = ".." in (left, right) and not (left if right == ".." else previous).endswith(".")
        is_percentage = statement[0].type == "SIGMA" and right == "%"
        is_adjacent = (
            in_weight
            or is_percentage
            or is_sign
            or is_call
            or in_range
            or left == "("
            or right in (")", ",", ":")
        )
        yield _get_offset(right), "" if is_adjacent else " "
        previous = left


def _group_adjacent_rules(statements: list[list[Token]], lines: list[_Line]) -> list[list[list[Token]]]:
    """Return the groups of rule statements that no blank line or other statement separates."""
    by_offset = {_get_offset(statement[0]): statement for statement in statements}
    groups: list[list[list[Token]]] = [[]]
    for line in lines:
        statement = by_offset.get(_get_offset(line.code[0])) if line.code else None
        if line.follows_blank or (statement and not is_rule(statement)):
            groups.append([])
        if statement and is_rule(statement):
            groups[-1].append(statement)
    return groups


def _align_arrows(rules: Iterable[list[Token]], spacing: Spacing) -> Spacing:
    """Return the spacing before the `->` of each of `rules` that puts the arrows in one column."""
    head_widths = {}
    for rule in rules:
        arrow = token_stream.get_token_types(rule).index("_ARROW")
        if (width := len(_join_tokens(rule[:arrow], spacing))) <= MAX_ALIGNED_HEAD_WIDTH:
            head_widths[_get_offset(rule[arrow])] = width
    max_width = max(head_widths.values(), default=0)
    return {offset: " " * (1 + max_width - width) for offset, width in head_widths.items()}


def _join_tokens(tokens: Sequence[Token], spacing: Spacing) -> str:
    return tokens[0] + "".join(spacing[_get_offset(token)] + token for token in tokens[1:])


def _render_lines(lines: Iterable[_Line], spacing: Spacing) -> Iterator[str]:
    """Yield the indented and wrapped output lines. Consecutive blank lines collapse into one."""
    indent_stack: list[str] = []  # for each open parenthesis, the indent of the line that opened it
    comments: list[_Line] = []  # held until the indent of the following code is known
    for line in lines:
        if not line.code:
            comments.append(line)
            continue
        first = line.code[0]
        indent = indent_stack[-1] + INDENT if indent_stack else INDENT * (first == "|")
        yield from _render_comments(comments, indent)
        comments.clear()
        yield from [""] * line.follows_blank
        code_indent = indent_stack[-1] if first == ")" else indent
        *rest, last = _wrap_line(line.code, code_indent, indent_stack, spacing)
        yield from rest
        yield f"{last}  {line.comment.rstrip()}" if line.comment else last
    yield from _render_comments(comments, "")


def _render_comments(lines: Iterable[_Line], indent: str) -> Iterator[str]:
    """Yield comment-only `lines` at `indent`. An indented, commented-out alternative stays indented."""
    for line in lines:
        assert line.comment
        is_alternative = line.comment.column != 1 and re.match(r"#\s*\|", line.comment)
        yield from [""] * line.follows_blank
        yield (indent or INDENT * bool(is_alternative)) + line.comment.rstrip()


def _wrap_line(code: Sequence[Token], indent: str, indent_stack: list[str], spacing: Spacing) -> list[str]:
    """Return `code` as lines, broken before a `|` where it would exceed `MAX_LINE_WIDTH`.

    `indent_stack` is updated for the parentheses that `code` opens and closes.
    """
    boundaries = [0, *(index for index, token in enumerate(code) if index and token == "|"), len(code)]
    lines: list[str] = []
    for segment in (code[start:end] for start, end in pairwise(boundaries)):
        text = _join_tokens(segment, spacing)
        if lines and len(lines[-1]) + 1 + len(text) <= MAX_LINE_WIDTH:
            lines[-1] += f" {text}"
        else:
            indent = INDENT if lines else indent
            lines.append(indent + text)
        for token in segment:
            if token == "(":
                indent_stack.append(indent)
            elif token == ")":
                indent_stack.pop()
    return lines
