"""The semantics of templates: rendering, the indentation of multi-line arguments, and flattening."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import add

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Template


def get_argument_indents(template: Template) -> tuple[str | None, ...]:
    """Return, for each argument, the indent of its continuation lines.

    That is the whitespace before the argument on its line, or None if anything else precedes it there.
    """
    return _find_indents(template.texts[:-1])


@lru_cache(maxsize=4096)  # a template as the key would be hashed and compared recursively
def _find_indents(prefixes: tuple[str, ...]) -> tuple[str | None, ...]:
    indents: list[str | None] = []
    for index, text in enumerate(prefixes):
        _, newline, line = text.rpartition("\n")
        indents.append(line if (newline or index == 0) and re.fullmatch(r"[ \t]*", line) else None)
    return tuple(indents)


def indent_continuation_lines(text: str, indent: str | None) -> str:
    """Return `text` with `indent` inserted after each newline."""
    return text.replace("\n", "\n" + indent) if indent else text


def render_template(template: Template, texts: Sequence[str]) -> str:
    """Return the text of `template`, given the rendered `texts` of its arguments."""
    arguments = map(indent_continuation_lines, texts, get_argument_indents(template), strict=True)
    return template.texts[0] + "".join(map(add, arguments, template.texts[1:], strict=True))


def replace_inputs_with_names(expression: Expression) -> Expression:
    """Return `expression` with a literal of its name for each input that is a template argument.

    That is the meaning of such an input in a text problem.
    """

    def replace(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
        if isinstance(node, Template):
            arguments = tuple(
                ast.Literal(arg.name) if isinstance(arg, ast.Input) else arg for arg in arguments
            )
        return ast.replace_arguments(node, arguments)

    return ast.fold(expression, replace)


def flatten_templates(expression: Expression, single_line: Collection[Expression] = ()) -> Expression:
    """Return an equivalent expression with literal and template arguments inlined into their templates.

    A nested template is kept only if inlining it would change the indent of a remaining argument. The indent
    is irrelevant for random terminals and for the arguments in `single_line`, which contain no newline.
    """

    def flatten(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
        """Return `node` with `arguments`. A template inlines the literals and templates that it can."""
        if not isinstance(node, Template):
            return ast.replace_arguments(node, arguments)
        inner = (Template((str(arg.value),)) if isinstance(arg, ast.Literal) else arg for arg in arguments)
        template = Template(node.texts, tuple(inner))
        nested = [index for index, arg in enumerate(template.arguments) if isinstance(arg, Template)]
        if flat := _inline_arguments(template, set(nested), single_line):
            return flat
        for index in reversed(nested):
            template = _inline_arguments(template, {index}, single_line) or template
        return template

    has_template = any(isinstance(node, Template) for node in ast.walk(expression))
    return ast.fold(expression, flatten) if has_template else expression


def _inline_arguments(
    outer: Template, indices: set[int], single_line: Collection[Expression]
) -> Template | None:
    """Return `outer` with its template arguments at `indices` inlined, or None if an indent would change."""
    texts = [outer.texts[0]]
    arguments: list[Expression] = []
    indents: list[str] = []
    for index, indent in enumerate(get_argument_indents(outer)):
        inner = outer.arguments[index]
        if index not in indices or not isinstance(inner, Template):
            inner = Template(("", ""), (inner,))
        texts[-1] += indent_continuation_lines(inner.texts[0], indent)
        texts += (indent_continuation_lines(text, indent) for text in inner.texts[1:])
        texts[-1] += outer.texts[index + 1]
        arguments += inner.arguments
        indents += ((indent or "") + (inner_indent or "") for inner_indent in get_argument_indents(inner))
    result = Template(tuple(texts), tuple(arguments))
    for argument, old, new in zip(arguments, indents, get_argument_indents(result), strict=True):
        if old != (new or "") and not (isinstance(argument, ast.RandomTerminal) or argument in single_line):
            return None
    return result
