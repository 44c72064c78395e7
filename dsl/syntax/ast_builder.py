"""Builds statements and expressions as the parser reduces the rules of `gpg.lark`, and validates literals."""

import ast
import math
import re
import warnings
from collections.abc import Iterable
from typing import Any

from attrs import evolve, frozen
from lark import Token, Transformer

from gramgp.dsl.ast import statements
from gramgp.dsl.ast.expressions import Call, Expression, Literal, OperatorCall, PythonRef, Quantity, Span
from gramgp.dsl.ast.requirements import InputUse, Monotonicity, OutputBounds
from gramgp.dsl.ast.statements import Declaration, Name, Statement
from gramgp.dsl.ast.unit import FREE_UNIT, Unit
from gramgp.dsl.objectives import make_objective, validate_python_reference
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.syntax.tokens import TypeName, get_token_name, get_token_span
from gramgp.dsl.syntax.unit_parser import parse_unit
from gramgp.dsl.types import Type
from gramgp.support.encodings import normalize_encoding
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_suggestion
from gramgp.support.paths import has_unescaped_path

MAX_NESTING = 200
NESTING_ERROR = f"this is nested more than {MAX_NESTING} levels deep"
REQUIRE_USAGE = "write `require increasing in x`, `decreasing in x`, `output in 0..1` or `uses x`"
BUILTIN_TYPES = {str(type_): type_ for type_ in Type if type_ is not Type.UNKNOWN}
_TYPE_TYPOS = {"float": "real", "double": "real", "number": "real", "str": "category", "string": "category"}
_INFIX_OPERATORS = {operator.spelling: name for name, operator in OPERATORS.items() if operator.arity == 2}

# A literal remains a token until its parent is built, which distinguishes `-2` from `-(2)`.
Operand = Expression | Token


@frozen
class _NestedSpan(Span):
    """The span of a call or an operator, with the number of those on the longest path within it."""

    nesting: int


@frozen
class StringSpan(Span):
    """The span of a string literal. `source_text` has quotes and escapes, for template parsing."""

    source_text: str

    def get_subspan(self, start: int, end: int) -> Span:
        """Return the span of `source_text[start:end]`, or all of this span if it includes parentheses."""
        is_exact = self.end - self.start == len(self.source_text)
        return Span(self.start + start, self.start + end) if is_exact else Span(self.start, self.end)


class _QuantityToken(Token):
    """A `NUMBER` token that extends over the `unit` after it."""

    unit: Unit


class ParseError(Exception):
    """A syntax error in one statement or template. The code that catches it records it as a diagnostic."""

    def __init__(self, span: Span | None, message: str, fix: str | None = None) -> None:
        self.span, self.message, self.fix = span, message, fix


class AstBuilder(Transformer[Token, Any]):
    """Lark's callbacks. Each method has the name of a rule or alias in `gpg.lark`, and builds its AST.

    `children` holds the rule's named tokens and subtrees, with None for an absent optional part.
    A statement's method returns a list, as it can declare several names. Invalid values raise ParseError.
    """

    def input(self, children: list[Any]) -> list[Statement]:
        return [*declarations for declarations in children[1:]]

    def inputs(self, children: list[Any]) -> list[Statement]:
        *names, type_, unit, bounds = children
        unit = unit and _read_column_unit(type_, unit)
        return [Declaration(name, type_, bounds and _validate_range(type_, *bounds), unit) for name in names]

    def target(self, children: list[Any]) -> list[Statement]:
        _, name, type_, unit, formula = children
        if not type_.is_native:
            fix = "use `category` for a column of strings" if type_ is Type.TEXT else None
            raise ParseError(name.span, f"a target cannot be `{type_}`", fix)
        unit = unit and _read_column_unit(type_, unit)
        return [statements.TargetStatement(name, type_, formula and _to_expression(formula), unit)]

    def data(self, children: list[Any]) -> list[Statement]:
        _, path, keyword, encoding = children
        if keyword not in (None, "encoding"):
            fix = 'write it like `data "cases.csv" encoding "cp1252"`'
            raise ParseError(get_token_span(keyword), f"expected `encoding`, not `{keyword}`", fix)
        try:
            codec = encoding and normalize_encoding(encoding[1:-1])
        except GramgpError as error:
            raise ParseError(get_token_span(encoding), str(error)) from None
        return [statements.DataStatement(path[1:-1], get_token_span(path), codec)]

    def folder(self, children: list[Token]) -> list[Statement]:
        return [statements.FolderStatement(children[1][1:-1], get_token_span(children[1]))]

    def types(self, children: list[Name]) -> list[Statement]:
        return [statements.TypeStatement(name) for name in children[1:]]

    def type_name(self, children: list[Token]) -> Name:
        if children[0] in set(Type):
            raise ParseError(get_token_span(children[0]), f"`{children[0]}` is built in", "rename the type")
        return self.name(children)

    def objective(self, children: list[Any]) -> list[Statement]:
        direction, kind, string = children
        span, reference = get_token_span(kind, string), string and _read_reference(kind, string)
        try:
            objective = make_objective(kind, reference, direction == "maximize")
        except GramgpError as error:
            raise ParseError(span, str(error)) from None
        return [statements.ObjectiveStatement(objective, span)]

    def python(self, children: list[Token]) -> Expression:
        try:
            return PythonRef(validate_python_reference(children[1][1:-1]), span=get_token_span(*children))
        except GramgpError as error:
            raise ParseError(get_token_span(children[1]), str(error)) from None

    def ignore(self, children: list[Name]) -> list[Statement]:
        return [statements.IgnoreStatement(name) for name in children[1:]]

    def weight(self, children: list[Name]) -> list[Statement]:
        return [statements.WeightStatement(children[1])]

    def sigma_column(self, children: list[Any]) -> list[Statement]:
        return [statements.SigmaStatement(children[1], children[1].span)]

    def sigma_percentage(self, children: list[Any]) -> list[Statement]:
        _, number, sign = children
        if sign != "%" or not 0 < number.value < math.inf:
            raise ParseError(
                _join_spans(number, sign), "expected a percentage above 0", "write it like `sigma 2%`"
            )
        return [statements.SigmaStatement(float(number.value), _join_spans(number, sign))]

    def constants(self, children: list[Any]) -> list[Statement]:
        _, *names, unit, bounds, keyword, group = children
        if keyword not in (None, "per"):
            fix = "write it like `param a, b per batch`"
            raise ParseError(get_token_span(keyword), f"expected `per` or `,`, not `{keyword}`", fix)
        bounds = _validate_bounds(*bounds) if bounds else (-math.inf, math.inf)
        return [statements.ParamStatement(name, unit and _read_unit(unit), bounds, group) for name in names]

    def monotonicity(self, children: list[Any]) -> list[Statement]:
        _, keyword, name = children
        _check_requirement_keyword(keyword, "increasing", "decreasing")
        return [statements.RequireStatement(Monotonicity(name.name, keyword == "increasing"), name.span)]

    def output_bounds(self, children: list[Any]) -> list[Statement]:
        _, keyword, bounds = children
        _check_requirement_keyword(keyword, "output")
        return [statements.RequireStatement(OutputBounds(*_validate_bounds(*bounds)), _join_spans(*bounds))]

    def input_use(self, children: list[Any]) -> list[Statement]:
        _, keyword, *names = children
        _check_requirement_keyword(keyword, "uses")
        return [statements.RequireStatement(InputUse(name.name), name.span) for name in names]

    def function(self, children: list[Any]) -> list[Statement]:
        _, name, parameters, return_type, body = children
        if not parameters and not isinstance(body, PythonRef):
            fix = f"name a fixed value with `let {name.name} = ...`"
            raise ParseError(name.span, "a function needs at least one parameter", fix)
        return [statements.FunctionStatement(name, parameters, return_type, _to_expression(body))]

    def parameters(self, children: list[Declaration]) -> tuple[Declaration, ...]:
        return tuple(children[1:-1])

    def parameter(self, children: list[Any]) -> Declaration:
        return Declaration(*children)

    def let(self, children: list[Any]) -> list[Statement]:
        _, name, type_, body = children
        if type_ is None and isinstance(body, PythonRef):
            fix = f"declare it: `let {name.name}: real = python ...`"
            raise ParseError(name.span, "the type of a Python value cannot be inferred", fix)
        return [statements.LetStatement(name, type_, _to_expression(body))]

    def start(self, children: list[Operand]) -> list[Statement]:
        return [statements.StartStatement(_to_expression(children[1]))]

    def set(self, children: list[Statement]) -> list[Statement]:
        return children[1:]

    def setting(self, children: list[Any]) -> Statement:
        name, value = children
        values = value if isinstance(value, tuple) else (_to_expression(value),)
        text = "..".join(node.name if isinstance(node, Name) else str(node.value) for node in values)
        return statements.SetStatement(name, text, _join_spans(values[0], values[-1]))

    def rule(self, children: list[Any]) -> list[Statement]:
        keyword, name, declared_type, *alternatives = children
        return [statements.RuleStatement(name, declared_type, tuple(alternatives), keyword is not None)]

    def alternative(self, children: list[Any]) -> statements.Alternative:
        *_, weight, _, body = children
        if weight and not 0 <= weight.value < math.inf:
            raise ParseError(weight.span, "a weight must be a finite number, 0 or more")
        return statements.Alternative(_to_expression(body), float(weight.value) if weight else 1.0)

    def program(self, children: list[Operand]) -> Expression:
        return _to_expression(children[0])

    def range(self, children: list[Literal]) -> tuple[Literal, ...]:
        return tuple(children)

    def number(self, children: list[Any]) -> Literal:
        return _parse_number(children[1], minus=children[0])

    def name(self, children: list[Token]) -> Name:
        return Name(get_token_name(children[0]), span=get_token_span(children[0]))

    def unit(self, children: list[Token]) -> Token:
        return children[0]

    def quantity(self, children: list[Token]) -> Token:
        number, unit = children
        token = _QuantityToken(number.type, number.value, start_pos=number.start_pos, end_pos=unit.end_pos)
        token.unit = _read_known_unit(unit)
        return token

    def call_with_unit(self, children: list[Any]) -> Expression:
        call, unit = children
        return statements.UnitCall(call, _read_unit(unit), span=_join_spans(call, unit))

    def type(self, children: list[Token]) -> Type:
        (token,) = children
        if token in BUILTIN_TYPES or isinstance(token, TypeName):
            return Type(str(token))
        suggestion = format_suggestion(_TYPE_TYPOS.get(token, token), BUILTIN_TYPES)
        fix = suggestion or f"use {', '.join(BUILTIN_TYPES)}, or declare it: `type {token}`"
        raise ParseError(get_token_span(token), f"there is no type `{token}`", fix)

    def infix(self, children: list[Any]) -> Expression:
        operands = _to_expression(children[0]), _to_expression(children[2])
        span = _make_call_span(*operands, operands)
        return OperatorCall(_INFIX_OPERATORS[children[1].value], operands, span=span)

    def prefix(self, children: list[Any]) -> Expression:
        sign, operand = children
        if sign == "-" and isinstance(operand, Token) and operand.type in ("NUMBER", "INF"):
            return _parse_number(operand, minus=sign)
        operand = _to_expression(operand)
        span = _make_call_span(sign, operand, (operand,))
        return OperatorCall("negate" if sign == "-" else "not", (operand,), span=span)

    def call(self, children: list[Any]) -> Expression:
        name, _, *operands, close = children
        arguments = tuple(map(_to_expression, operands))
        return Call(name.name, arguments, span=_make_call_span(name, close, arguments))

    def parenthesized(self, children: list[Any]) -> Expression:
        inner, outer = _to_expression(children[1]), get_token_span(children[0], children[2])
        assert inner.span
        return evolve(inner, span=evolve(inner.span, start=outer.start, end=outer.end))


def _join_spans(first: Operand, last: Operand) -> Span:
    """Return the span from the start of `first` to the end of `last`."""
    start, end = (get_token_span(item) if isinstance(item, Token) else item.span for item in (first, last))
    assert start and end
    return Span(start.start, end.end)


def _to_expression(operand: Operand) -> Expression:
    """Return the `Literal` for a literal's token, or an expression unchanged."""
    if not isinstance(operand, Token):
        return operand
    span = get_token_span(operand)
    if operand.type == "STRING":
        return Literal(unescape_string(operand, span), span=StringSpan(span.start, span.end, str(operand)))
    return Literal(operand == "true", span=span) if operand.type == "BOOLEAN" else _parse_number(operand)


def _make_call_span(first: Operand, last: Operand, arguments: Iterable[Expression]) -> Span:
    """Return the span of a call or an operator from `first` to `last`, with its nesting depth.

    Raises ParseError above `MAX_NESTING`, which lets later stages recurse over any expression.
    """
    nesting = 1 + max((getattr(argument.span, "nesting", 0) for argument in arguments), default=0)
    span = _join_spans(first, last)
    if nesting > MAX_NESTING:
        fix = "each operator of a chain is a level, so parenthesize a long sum or product in groups"
        raise ParseError(span, NESTING_ERROR, fix)
    return _NestedSpan(span.start, span.end, nesting)


def _parse_number(token: Token, minus: Token | None = None) -> Literal:
    """Return the `int` or `real` literal for `token` and its sign. Raises ParseError if it is too large."""
    span = get_token_span(minus or token, token)
    value = -float(token) if minus else float(token)
    if math.isinf(value) and token != "inf":
        raise ParseError(span, "this number is too large for a `real`", "write `inf` for infinity")
    if isinstance(token, _QuantityToken):
        if math.isinf(si_value := token.unit.convert_to_si(value)) and token != "inf":
            raise ParseError(span, "in SI, this number is too large for a `real`")
        return Quantity(si_value, value, token.unit, span=span)
    if not re.fullmatch(r"[0-9_]+", token):
        return Literal(value, span=span)
    if abs(value) >= 2**53:
        raise ParseError(span, "an `int` must be below 2 ** 53", f"write it as a `real`: {value!r}")
    return Literal(int(value), span=span)


def _read_unit(token: Token) -> Unit:
    """Return the unit in the brackets of `token`. Raises ParseError if there is no such unit."""
    try:
        return parse_unit(token[1:-1])
    except GramgpError as error:
        raise ParseError(get_token_span(token), str(error)) from None


def _read_known_unit(token: Token) -> Unit:
    """Return the unit of `token`, as `_read_unit` does. Raises ParseError for `[?]`."""
    if (unit := _read_unit(token)) is FREE_UNIT:
        raise ParseError(get_token_span(token), "only `const()` and a `param` can have the unit `[?]`")
    return unit


def _read_column_unit(type_: Type, token: Token) -> Unit:
    """Return the unit of an input or a target. Raises ParseError unless `type_` is `real`."""
    if type_ is not Type.REAL:
        raise ParseError(get_token_span(token), f"a `{type_}` takes no unit", "declare it as `real`")
    return _read_known_unit(token)


def _check_requirement_keyword(token: Token, *expected: str) -> None:
    """Raise ParseError unless `token` is one of the `expected` words after `require`."""
    if token not in expected:
        raise ParseError(get_token_span(token), f"`{token}` does not fit this requirement", REQUIRE_USAGE)


def _validate_bounds(first: Literal, last: Literal) -> tuple[float, float]:
    """Return the bounds `first..last`, which may be infinite. Raises ParseError if they admit no number."""
    low, high = float(first.value), float(last.value)
    if low > high:
        raise ParseError(
            _join_spans(first, last), "this range is empty", f"write `{last.value}..{first.value}`"
        )
    if low == math.inf or high == -math.inf:
        raise ParseError(_join_spans(first, last), "no finite number is within this range")
    return low, high


def _read_reference(kind: str, token: Token) -> str:
    """Return an objective's string. In a command with a Windows path, only quotes are escaped."""
    if kind == "command" and has_unescaped_path(token[1:-1]):
        return re.sub(r"""\\(["'])""", r"\1", token[1:-1])
    return unescape_string(token, get_token_span(token))


def unescape_string(literal: str, span: Span) -> str:
    """Return the value of the quoted `literal`, with Python's escapes. Raises ParseError for a bad escape."""
    if "\\" not in literal:
        return literal[1:-1]
    try:
        with warnings.catch_warnings(action="error"):  # Python only warns of an unknown escape
            return str(ast.literal_eval(str(literal)))
    except SyntaxError, ValueError:
        fix = "write `\\\\` for a backslash"
        raise ParseError(span, "this string has an invalid escape sequence", fix) from None


def _validate_range(type_: Type, first: Literal, last: Literal) -> tuple[float, float]:
    """Return the bounds of the input range `first..last`. Raises ParseError if it is invalid for `type_`."""
    low, high, span = float(first.value), float(last.value), _join_spans(first, last)
    if not type_.is_assignable_to(Type.REAL):
        raise ParseError(span, f"a `{type_}` input takes no range", "remove it")
    if not math.isfinite(high - low):
        raise ParseError(span, "a range must be finite")
    if type_ is Type.INT and not all(bound.is_integer() and abs(bound) < 2**53 for bound in (low, high)):
        raise ParseError(span, "the range of an `int` needs integers below 2 ** 53")
    return _validate_bounds(first, last)
