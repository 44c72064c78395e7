"""Statements as the parser returns them. Names are unresolved, and calls of built-ins are still `Call`s."""

from attrs import frozen

from gramgp.dsl.ast.expressions import Call, Expression, Span
from gramgp.dsl.ast.problem import Objective
from gramgp.dsl.ast.requirements import Requirement
from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.types import Type


@frozen
class Name(Expression):
    """An unresolved name. After name resolution, only `ERROR_NODE` remains."""

    name: str


ERROR_NODE = Name("")  # replaces an expression whose error was reported; compatible with every type


@frozen
class UnitCall(Expression):
    """An unresolved call that is followed by a unit, which only `const` accepts."""

    call: Call
    unit: Unit


@frozen
class Statement:
    """A parsed statement. One that lists several names or settings yields an instance for each."""


@frozen
class NamedStatement(Statement):
    """A statement about one name, which holds the span that its diagnostics point to."""

    name: Name


@frozen
class Declaration(NamedStatement):
    """An input from `input name: type [unit] in low..high`, or a function parameter."""

    type: Type
    range: tuple[float, float] | None = None
    unit: Unit | None = None


@frozen
class TargetStatement(NamedStatement):
    """`target name: type [unit] = formula`, where the unit and the formula are optional."""

    type: Type
    formula: Expression | None
    unit: Unit | None = None


@frozen
class ParamStatement(NamedStatement):
    """`param name [unit] in low..high per group`, where all but the name is optional."""

    unit: Unit | None
    bounds: tuple[float, float]
    group: Name | None


@frozen
class SigmaStatement(Statement):
    """`sigma column` or `sigma percentage%`."""

    value: Name | float
    span: Span


@frozen
class RequireStatement(Statement):
    """`require ...`. `span` is that of the input, or of the bounds."""

    requirement: Requirement
    span: Span


@frozen
class PathStatement(Statement):
    """A statement with a path, which is relative to the source file. `span` is that of the path."""

    path: str
    span: Span


@frozen
class DataStatement(PathStatement):
    """`data "path" encoding "name"`, where the encoding is optional."""

    encoding: str | None = None


class FolderStatement(PathStatement):
    """`folder "path"`."""


class TypeStatement(NamedStatement):
    """`type Name`."""


class IgnoreStatement(NamedStatement):
    """`ignore column`."""


class WeightStatement(NamedStatement):
    """`weight column`."""


@frozen
class ObjectiveStatement(Statement):
    """`minimize ...` or `maximize ...`."""

    objective: Objective
    span: Span


@frozen
class FunctionStatement(NamedStatement):
    """`fn name(parameters) -> return_type = body`."""

    parameters: tuple[Declaration, ...]
    return_type: Type
    body: Expression


@frozen
class LetStatement(NamedStatement):
    """`let name: type = body`, where the type is optional."""

    type: Type | None
    body: Expression


@frozen
class Alternative:
    """`<weight> body`, one alternative of a `RuleStatement`."""

    body: Expression
    weight: float = 1.0


@frozen
class RuleStatement(NamedStatement):
    """`derived name: type -> alternatives`, where `derived` and the type are optional."""

    type: Type | None
    alternatives: tuple[Alternative, ...]
    is_derived: bool = False


@frozen
class StartStatement(Statement):
    """`start program`."""

    program: Expression


@frozen
class SetStatement(NamedStatement):
    """`set name = value`. `value` is not validated yet, and `span` is its span."""

    value: str
    span: Span


@frozen
class InvalidStatement(Statement):
    """A statement with a syntax error. It may have defined `names`, so they are not reported as unknown."""

    names: frozenset[str]
