"""Converts BNF alternatives to templates, in which the blocks between `{:` and `:}` are indented."""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from itertools import accumulate, pairwise

from gramgp.dsl.analysis.reachability import find_reachable_rules, select_single_line_rules
from gramgp.dsl.ast.expressions import Expression, NonterminalRef, Template
from gramgp.dsl.ast.templates import flatten_templates, get_argument_indents

INDENT = "  "
MAX_BLOCK_DEPTH = 10  # within one alternative


class Delimiter(Enum):
    """The start or the end of an indented block. Either one also ends the current line."""

    OPEN = "{:"
    CLOSE = ":}"


Item = str | Delimiter | Expression
Items = tuple[Item, ...]  # an alternative, in which no string is empty or adjacent to another


def split_block_delimiters(text: str) -> Iterator[Item]:
    """Yield the block delimiters of `text` and the non-empty strings between them."""
    for index, fragment in enumerate(re.split(r"(\{:|:\})", text)):
        if fragment:
            yield Delimiter(fragment) if index % 2 else fragment


def find_block_error(items: Items) -> str | None:
    """Return an error message if the blocks of an alternative are unbalanced or too deep, or else None."""
    depths = [0, *accumulate((item is Delimiter.OPEN) - (item is Delimiter.CLOSE) for item in items)]
    if min(depths) < 0 or depths[-1]:
        return "each `{:` needs its `:}` in the same alternative"
    return f"blocks may be nested at most {MAX_BLOCK_DEPTH} deep" if max(depths) > MAX_BLOCK_DEPTH else None


class TemplateBuilder:
    """Builds the templates of one grammar.

    It first finds the rules whose text can span lines, and those that text can follow on the same line.
    """

    def __init__(self, rules: Mapping[str, Sequence[Items]]) -> None:
        self._single_line = select_single_line_rules(
            {name: [*map(_convert_item, items) for items in rule] for name, rule in rules.items()}
        )
        followed: dict[str, list[str]] = {name: [] for name in ("", *rules)}  # "" is any text
        for name, alternatives in rules.items():
            for items in alternatives:
                for item, next_item in pairwise((*items, None)):
                    if isinstance(item, NonterminalRef) and not isinstance(next_item, Delimiter):
                        followed[name if next_item is None else ""].append(item.name)
        self._followed_by_text = find_reachable_rules(followed, "")

    def build_template(self, rule: str, items: Items) -> Expression:
        """Return the template for an alternative of `rule` whose blocks are balanced.

        Consecutive delimiters give a single newline, so that they leave no blank lines.
        """
        blocks: list[list[str | Expression]] = [[]]
        needs_newline = False
        for item in items:
            if item is Delimiter.OPEN:
                blocks.append([])
            elif item is Delimiter.CLOSE:
                if inner := blocks.pop():
                    # A block at the start of another block is already on a new line.
                    newline = "\n" if blocks[-1] or len(blocks) == 1 else ""
                    blocks[-1].append(Template((newline + INDENT, ""), (_concatenate_items(inner),)))
            elif not (needs_newline and isinstance(item, str) and not item.strip(" \t")):
                if needs_newline and (blocks[-1] or len(blocks) == 1):
                    blocks[-1].append("\n")
                blocks[-1].append(item)
                needs_newline = False
            needs_newline |= isinstance(item, Delimiter)
        if needs_newline and rule in self._followed_by_text:
            blocks[0].append("\n")
        return flatten_templates(_concatenate_items(blocks[0]), self._single_line)


def _convert_item(item: Item) -> Expression:
    """Return `item` as an expression, with a line break for a delimiter."""
    if isinstance(item, Expression):
        return item
    return Template(("\n" if isinstance(item, Delimiter) else item,))


def _concatenate_items(items: Sequence[str | Expression]) -> Template:
    """Return a template that concatenates `items`, without indenting the continuation lines of any."""
    texts = [""]
    arguments: list[Expression] = []
    for item in items:
        if isinstance(item, str):
            texts[-1] += item
            continue
        # An empty placeholder after leading spaces keeps them from indenting the next placeholder.
        if get_argument_indents(Template((*texts[-2:], "")))[-1]:
            arguments.append(Template(("",)))
            texts.append("")
        arguments.append(item)
        texts.append("")
    return Template(tuple(texts), tuple(arguments))
