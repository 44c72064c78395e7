"""Prints expressions as `.gpg` text that parses back to an equal expression."""

import math
import re
from itertools import accumulate
from operator import add
from typing import NamedTuple

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.templates import flatten_templates
from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.operators import OPERATORS

_RESERVED_WORDS = frozenset({"and", "or", "not", "true", "false", "inf", "if"})
_MIN_SCIENTIFIC = 1e6
# Precedence levels, lowest first. NUMBER_PRECEDENCE is that of an unsigned literal.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, SIGN_PRECEDENCE, _POWER, _ATOM, NUMBER_PRECEDENCE = range(10)
_INFIX_PRECEDENCE = {
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARISON),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%"), _PRODUCT),
    "**": _POWER,
}

PrintedExpression = tuple[str, int]  # the text and its precedence level


class CallLayout(NamedTuple):
    """How an operator or a call prints: `texts` interleaved with its arguments, at level `precedence`.

    Bit `p` of an argument's parenthesis mask is set if an argument of precedence `p` needs parentheses there.
    """

    texts: tuple[str, ...]
    parenthesis_masks: tuple[int, ...]
    precedence: int


def print_name(name: str) -> str:
    """Return `name`, in backticks if it is not an identifier or is a reserved word."""
    is_identifier = re.fullmatch(r"[^\W\d]\w*", name) and name not in _RESERVED_WORDS
    return name if is_identifier else "`" + name.replace("`", "``") + "`"


def print_expression(expression: ast.Expression) -> str:
    """Return the source text of `expression`, with minimal parentheses and flattened templates."""
    return ast.fold(flatten_templates(expression), _print_node)[0]


def quote_if_unprintable(text: str) -> str:
    """Return `text`, or an escaped string literal of it if it has a newline or an unprintable character."""
    return text if text.isprintable() else f'"{escape_string(text)}"'


def get_call_layout(call: ast.OperatorCall | ast.Call) -> CallLayout:
    """Return the prefix, infix or function-call layout in which `call` prints."""
    name = print_name(call.function) if isinstance(call, ast.Call) else OPERATORS[call.operator].spelling
    count = len(call.arguments)
    if name == "not":
        return CallLayout(("not ", ""), (_mask_levels_below(_NOT),), _NOT)
    if name == "-" and count == 1:  # without parentheses, `-(2)` would parse as the literal -2
        mask = _mask_levels_below(SIGN_PRECEDENCE) | 1 << NUMBER_PRECEDENCE
        return CallLayout(("-", ""), (mask,), SIGN_PRECEDENCE)
    if (level := _INFIX_PRECEDENCE.get(name)) is not None:
        not_left_associative = {_POWER: (_ATOM, SIGN_PRECEDENCE), _COMPARISON: (_SUM, _SUM)}
        left, right = not_left_associative.get(level, (level, level + 1))
        return CallLayout(("", f" {name} ", ""), (_mask_levels_below(left), _mask_levels_below(right)), level)
    texts = (f"{name}(", *[", "] * (count - 1), ")") if count else (f"{name}()",)
    return CallLayout(texts, (0,) * count, _ATOM)


def _mask_levels_below(precedence: int) -> int:
    """Return a bit mask of the precedence levels that are lower than `precedence`."""
    return (1 << precedence) - 1


def print_leaf(leaf: ast.Expression) -> PrintedExpression:
    """Return the source text of a node without arguments, and its precedence level."""
    if (text := _print_leaf_text(leaf)).startswith("-"):
        return text, SIGN_PRECEDENCE
    return text, NUMBER_PRECEDENCE if type(leaf) in (ast.Literal, ast.Quantity) else _ATOM


def _print_node(node: ast.Expression, arguments: tuple[PrintedExpression, ...]) -> PrintedExpression:
    """Return the text and precedence of `node`, given those of its `arguments`."""
    if isinstance(node, ast.Template):
        return _print_template(node, [text for text, _ in arguments]), _ATOM
    if not isinstance(node, ast.OperatorCall | ast.Call):
        return print_leaf(node)
    (text, *suffixes), masks, precedence = get_call_layout(node)
    for (argument, level), mask, suffix in zip(arguments, masks, suffixes, strict=True):
        text += (f"({argument})" if mask >> level & 1 else argument) + suffix
    return text, precedence


def _print_leaf_text(leaf: ast.Expression) -> str:
    """Return the source text of `leaf`. Raises TypeError for a node that a checked problem cannot contain."""
    match leaf:
        case ast.Input(name) | ast.LetRef(name) | ast.Parameter(name) | ast.NonterminalRef(name):
            return print_name(name)
        case ast.Param(name=name) | ast.ParamValue(name=name):
            return print_name(name)
        case ast.Pi():
            return "pi"
        case ast.Quantity(_, magnitude, unit):
            return print_real(magnitude) + print_unit(unit)
        case ast.Literal(float() as number):
            return print_float(number)
        case ast.Literal(value):
            return _print_string(value) if isinstance(value, str) else repr(value).lower()
        case ast.Const(low, high, unit, declared_bounds):
            low, high = declared_bounds or (low, high)
            is_unbounded = (low, high) == (-math.inf, math.inf)
            text = "const()" if is_unbounded else f"const({print_real(low)}, {print_real(high)})"
            return text + print_unit(unit)
        case ast.Integer(low, high):
            return f"integer({low}, {high})"
        case ast.AnyColumn(type_, pattern):
            return f"column({type_})" if pattern == "*" else f"column({type_}, {_print_string(pattern)})"
        case ast.PythonRef(reference):
            return f'python "{reference}"'
        case ast.Split():
            return "split()"
        case ast.Label():
            return "label()"
    raise TypeError(f"{leaf!r} is not part of a checked problem")


def _print_template(template: ast.Template, arguments: list[str]) -> str:
    """Return `template` as a string literal, with the printed `arguments` in its placeholders."""
    content = "".join((*template.texts, *arguments))
    quote = "'" if '"' in content and "'" not in content else '"'
    texts = [escape_string(text, quote).replace("{", "{{").replace("}", "}}") for text in template.texts]
    placeholders = (_print_placeholder(escape_string(argument, quote)) for argument in arguments)
    return quote + texts[0] + "".join(map(add, placeholders, texts[1:], strict=True)) + quote


def _print_placeholder(text: str) -> str:
    """Return `text` in braces. Its braces are escaped if they are unbalanced, as they would end it early."""
    depths = [0, *accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", text))]
    is_balanced = min(depths) == depths[-1] == 0
    return "{" + (text if is_balanced else text.replace("{", "\\x7b").replace("}", "\\x7d")) + "}"


def _print_string(text: str) -> str:
    """Return a string literal for `text`, with `{` escaped so that it cannot start a placeholder."""
    return '"' + escape_string(text).replace("{", "\\x7b") + '"'


def escape_string(text: str, quote: str = '"') -> str:
    """Return `text` with Python's escapes for `quote`, backslashes and unprintable characters."""
    return "".join("\\" + quote if character == quote else repr(character)[1:-1] for character in text)


def print_unit(unit: Unit | None) -> str:
    """Return `unit` in brackets after a space, or "" for None."""
    return f" [{unit.text}]" if unit else ""


def print_float(number: float) -> str:
    """Return `repr(number)`, but from a million on with an exponent if that is shorter: `1.2e+14`."""
    text = repr(number)
    if not _MIN_SCIENTIFIC <= abs(number) < math.inf:
        return text
    digit_count = len(text.partition("e")[0].replace(".", "").strip("-0"))
    return min(text, f"{number:.{digit_count - 1}e}", key=len)


def print_real(number: float) -> str:
    """Return `number` without a trailing `.0`, for a position in which an integer literal means a real."""
    return repr(number).removesuffix(".0") if abs(number) < 2**53 else repr(number)
