"""Turns a parser failure into a specific message and fix, by inspecting the surrounding tokens."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from lark import Token

from gramgp.dsl.ast.expressions import Span
from gramgp.dsl.syntax.ast_builder import REQUIRE_USAGE, ParseError
from gramgp.dsl.syntax.tokens import KEYWORDS, NAME_TOKEN_TYPES, get_token_span, get_token_types
from gramgp.support.messages import format_suggestion

Explanation = tuple[str, str | None]  # the message and the fix

_USAGE = {
    "INPUT": "write it like `input x, y: real` or `input x: real in 0..1`",
    "TARGET": "write it like `target y: real` or `target y: real = 2 * x`",
    "DATA": 'write it like `data "cases.csv"`',
    "FOLDER": 'write it like `folder "../scoring"`',
    "TYPE": "write it like `type Action`",
    "MINIMIZE": 'write it like `minimize size` or `minimize python "score.errors"`',
    "MAXIMIZE": 'write it like `maximize python "score.profit"`',
    "IGNORE": "write it like `ignore id, date`",
    "WEIGHT": "write it like `weight count`",
    "SIGMA": "write it like `sigma rate_error` or `sigma 2%`",
    "PARAM": "write it like `param k` or `param vmax [mol/s] in 0..inf per batch`",
    "REQUIRE": REQUIRE_USAGE,
    "DERIVED": "write it like `derived E -> E * (E + 1)`",
    "FN": "write it like `fn twice(x: real) -> real = 2 * x`",
    "LET": "write it like `let area = width * height`",
    "SET": "write it like `set population = 500, generations = 50`",
}
_RULE_USAGE = "a rule looks like `E -> E + E | <2> x`"
_QUOTE_NAME_FIX = "put a name that contains spaces in backticks"
# For each token, the characters that other notations and word processors use instead.
_FOREIGN_SPELLINGS = {
    "->": "→⟶⇒",
    "-": "\N{MINUS SIGN}–—",
    "*": "×·⋅",
    "/": "÷",
    "**": "^",
    "<=": "≤",
    ">=": "≥",
    "!=": "≠",
    "and": "&∧",
    "or": "\N{LOGICAL OR}",
    "not": "!~¬",
    "(": "[{",
    ")": "]}",
    "inf": "∞",
    "..": "…",
}
_CURLY_QUOTES = "“”„\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
_VALUE_STARTS = (*NAME_TOKEN_TYPES, "NUMBER", "INF", "STRING", "BOOLEAN", "OPEN", "NOT")
_RESERVED_WORDS = ("AND", "OR", "NOT", "BOOLEAN", "INF")
# A message uses the first entry whose token types the parser would all accept.
_EXPECTED_DESCRIPTIONS = {
    "STRING NAME OPEN": "a value",
    "_DOTS": "`..`",
    "_COLON": "`:` and a type",
    "_ARROW": "`->`",
    "_EQUALS": "`=`",
    "STRING NUMBER": "a value",
    "STRING": "a path in quotes",
    "QUOTED_NAME": "a name",
    "NAME": "a type",
    "NUMBER": "a number",
}


def explain_syntax_error(
    tokens: Sequence[Token], index: int, expected: Collection[str], *, is_program: bool
) -> ParseError:
    """Return the error for a statement or program at whose `tokens[index]` the parser failed.

    `index` is `len(tokens)` if the input ended early. `expected` has the token types that were acceptable.
    """
    for token in tokens[: index + 1]:
        if token.type == "QUOTED_NAME" and re.search(r"[\r\n]", token):
            return ParseError(get_token_span(token), "this backtick is not closed on its line")
    if not is_program and (error := _explain_statement_start(tokens, index)):
        return error
    usage = None if is_program else _USAGE.get(tokens[0].type)
    if index == len(tokens):
        return _explain_early_end(tokens, expected, usage)
    token, span = tokens[index], get_token_span(tokens[index])
    if token.type == "STRAY":
        return ParseError(span, *_explain_invalid_character(token))
    if token.type == "UNIT":
        fix = "a unit follows a type, a `param`, a number or `const()`; for grouping, write parentheses"
        return ParseError(span, f"unexpected `{token}`", fix)
    if index and tokens[index - 1] in ("python", "command") and token.type == "NAME":
        return ParseError(span, f"expected a quoted string after `{tokens[index - 1]}`")
    if explanation := _explain_common_error(tokens, index, expected):
        return ParseError(span, *explanation)
    if description := _describe_expected(tokens[:index], expected):
        return ParseError(span, f"expected {description}, not `{token}`", usage)
    return ParseError(span, f"unexpected `{token}`", usage)


def _explain_statement_start(tokens: Sequence[Token], index: int) -> ParseError | None:
    """Return the error if the keyword or the rule head that starts a statement is invalid, or else None."""
    first, span = tokens[0], get_token_span(tokens[0])
    second_type = tokens[1].type if len(tokens) > 1 else None
    has_valid_start = index > 2 or (index == 2 and second_type == "_ARROW")
    if has_valid_start or (index > 0 and first.type not in NAME_TOKEN_TYPES) or first.type == "STRAY":
        return None
    if first == "<":
        return ParseError(span, "a rule's name takes no angle brackets", _RULE_USAGE)
    if first == "|":
        return ParseError(span, "this alternative has no rule above it", _RULE_USAGE)
    if first == "//":
        return ParseError(span, "`//` does not start a comment", "write `#`")
    if first.type in _RESERVED_WORDS and second_type == "_ARROW":
        return ParseError(span, *_explain_reserved_word(first))
    if index == 0:
        fix = "to continue the previous line, start with `|` or keep a parenthesis open"
        return ParseError(span, f"a statement cannot start with `{first}`", fix)
    if second_type in (*NAME_TOKEN_TYPES, "STRING", "PYTHON") and (
        hint := format_suggestion(first, KEYWORDS)
    ):
        return ParseError(span, f"there is no statement `{first}`", hint)
    if second_type == "STRAY":
        return None
    return ParseError(get_token_span(tokens[:2][-1]), "expected `->` after the rule's name", _RULE_USAGE)


def _explain_early_end(tokens: Sequence[Token], expected: Collection[str], usage: str | None) -> ParseError:
    """Return the error for `tokens` that end while the parser expects more."""
    last, span = tokens[-1], get_token_span(tokens[-1])
    if unclosed := _find_unclosed_parentheses(tokens):
        return ParseError(get_token_span(unclosed[-1]), "this parenthesis is never closed", "add `)`")
    if last == "|":
        fix = "remove it, or move it to the start of the next line"
        return ParseError(span, "expected an alternative after `|`", fix)
    description = _describe_expected(tokens, expected) or "more"
    return ParseError(Span(span.end, span.end), f"expected {description} after `{last}`", usage)


def _explain_invalid_character(token: Token) -> Explanation:
    """Return the message and fix for a `STRAY` token: an unclosed quote or a character that is no token."""
    if token[0] in "'\"`":
        return "this quote is never closed", None
    if token == "[":
        return "this bracket is not closed on its line", "write a unit like `[m/s]`; for grouping, write `(`"
    if token in _CURLY_QUOTES:
        return f"`{token}` is a curly quote", 'write a straight one: "'
    if token == ";":
        return "`;` does not end a statement", "put each statement on a separate line"
    description = f"`{token}`" if token.isprintable() else f"the invisible character U+{ord(token):04X}"
    normalized = unicodedata.normalize("NFKC", token)
    replacement = next((valid for valid, foreign in _FOREIGN_SPELLINGS.items() if token in foreign), None)
    if replacement is None and normalized != token and re.fullmatch(r"[!-~]", normalized):
        replacement = normalized
    fix = (
        f"write `{replacement}`"
        if replacement
        else "remove it, or put the name that contains it in backticks"
    )
    return f"{description} is not part of the language", fix


def _explain_common_error(
    tokens: Sequence[Token], index: int, expected: Collection[str]
) -> Explanation | None:
    """Return the message and fix if `tokens[index]` is a known error, such as another language's syntax."""
    token, previous = tokens[index], tokens[index - 1] if index else Token("", "")
    follows_value, expects_value = "PLUS" in expected, "NAME" in expected and "OPEN" in expected
    if token.type in _RESERVED_WORDS and "QUOTED_NAME" in expected and not expects_value:
        return _explain_reserved_word(token)
    if token.type in ("AND", "OR") and expects_value:
        return f"`{token}` is an infix operator", f"write `a {token} b`"
    if token.type == "NOT" and expects_value:
        return f"`not` needs parentheses after `{previous}`", "write `(not ...)`"
    if token == "|" and previous == "|":
        return "there is no alternative between these bars", "remove one; for a disjunction write `or`"
    if token == "|" and _find_unclosed_parentheses(tokens[:index]):
        return "`|` cannot appear in parentheses", "add `)`, or move the alternatives to a separate rule"
    if token == ")" and not _find_unclosed_parentheses(tokens[:index]):
        return "this `)` has no matching `(`", "remove it"
    if previous == "<" and token.type in NAME_TOKEN_TYPES and not expects_value:
        return "`<...>` holds a weight, which is a number", f"refer to a rule by its bare name: `{token}`"
    if previous.type == token.type == "NAME" and token != "in" and "_COLON" in expected:
        return f"expected `,` or `:` between `{previous}` and `{token}`", _QUOTE_NAME_FIX
    if not follows_value:
        return None
    if token.type in ("LESS", "GREATER", "RELATION"):
        return "comparisons cannot be chained", "write `a < b and b < c`"
    if token == "=":
        return "`=` is not a comparison", "write `==`"
    if "if" in (token, previous) and token.type in _VALUE_STARTS:
        return "`if` is written as a call", "write `if(condition, a, b)`"
    if token.type in _VALUE_STARTS:
        fix = _QUOTE_NAME_FIX if previous.type == token.type == "NAME" else None
        return f"expected an operator between `{previous}` and `{token}`", fix
    return None


def _explain_reserved_word(token: Token) -> Explanation:
    return f"`{token}` is a reserved word", "put it in backticks to use it as a name"


def _describe_expected(consumed: Sequence[Token], expected: Collection[str]) -> str | None:
    """Return a phrase such as "a type" for what must follow the `consumed` tokens, or None if unclear."""
    if "PLUS" in expected:
        return None
    match get_token_types(consumed):
        case [*_, "LESS", "NUMBER"]:
            return "`>` to close the weight"
        case ["MINIMIZE" | "MAXIMIZE"]:
            return "an objective"
        case ["FN", "NAME"]:
            return "parameters in parentheses"
    matches = (text for types, text in _EXPECTED_DESCRIPTIONS.items() if set(types.split()) <= set(expected))
    return next(matches, None)


def _find_unclosed_parentheses(tokens: Sequence[Token]) -> list[Token]:
    """Return the `(` tokens that have no matching `)` in `tokens`, outermost first."""
    stack = []
    for token in tokens:
        if token == "(":
            stack.append(token)
        elif token == ")" and stack:
            stack.pop()
    return stack
