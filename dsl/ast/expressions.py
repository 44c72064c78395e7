"""The expression tree of function bodies, target formulas, productions and programs, and its traversals."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from attrs import evolve, field, frozen

from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.types import Type

UserLabel = str | int | float | bool


@frozen
class Span:
    """A half-open range of character offsets in source text."""

    start: int
    end: int


@frozen
class Expression:
    """An immutable expression node. Equality ignores `span`, and equal expressions print identically."""

    span: Span | None = field(default=None, eq=False, repr=False, kw_only=True)

    if TYPE_CHECKING:

        @property
        def arguments(self) -> tuple[Expression, ...]:
            """The child nodes. A leaf has none."""

    else:
        arguments = ()  # a field of each `CompoundExpression` overrides it


@frozen
class Literal(Expression):
    """A number, boolean or category. Text is a `Template`. A negative number is a literal, not a negation."""

    value: bool | int | float | str = field(eq=repr)  # distinguishes 1, 1.0 and True


@frozen
class Pi(Literal):
    """The constant `pi`: a real literal that prints by name. It does not equal the literal of its value."""

    value: float = math.pi


@frozen
class Quantity(Literal):
    """The number `magnitude` with a `unit`, such as `2 [km]`. Its `value` is in SI."""

    value: float
    magnitude: float
    unit: Unit


@frozen
class Input(Expression):
    """A reference to an input of the problem."""

    name: str


@frozen
class LetRef(Expression):
    """A reference to a `let` definition."""

    name: str


@frozen
class Parameter(Expression):
    """A reference to a parameter of the enclosing function."""

    name: str


@frozen
class NonterminalRef(Expression):
    """A reference to a rule. It occurs only in productions, and each occurrence is derived independently."""

    name: str


@frozen(cache_hash=True)
class OperatorCall(Expression):
    """An application of the built-in operator `OPERATORS[operator]`."""

    operator: str
    arguments: tuple[Expression, ...]


@frozen(cache_hash=True)
class Call(Expression):
    """A call of a `fn` of the problem or of the prelude."""

    function: str
    arguments: tuple[Expression, ...]


@frozen(cache_hash=True)
class Template(Expression):
    """A text expression: `texts` interleaved with `arguments`, so that `len(texts) == len(arguments) + 1`.

    `templates.render_template` defines its value.
    """

    texts: tuple[str, ...]
    arguments: tuple[Expression, ...] = ()


CompoundExpression = OperatorCall | Call | Template


@frozen
class PythonRef(Expression):
    """A reference "module.name" to a Python object. It occurs only as the entire body of a `fn` or `let`."""

    reference: str


@frozen
class RandomTerminal(Expression):
    """A leaf of a production that is sampled when a program is generated. The program holds the sample."""


Slot = NonterminalRef | RandomTerminal


@frozen
class Const(RandomTerminal):
    """`const(low, high)`: a finite real constant within the inclusive bounds.

    With a `unit`, `low` and `high` are in SI, and `declared_bounds` are those in the source.
    """

    low: float = -math.inf
    high: float = math.inf
    unit: Unit | None = None
    declared_bounds: tuple[float, float] | None = None


@frozen(kw_only=True)
class Param(Const):
    """A mention of the `param` `name`: a `const` whose occurrences in one program have the same value.

    With a `group`, it has a value for each level of that input. It may also occur in a `let` and in a
    `start` program. A program that has been generated or fitted holds a `ParamValue` in its place.
    """

    name: str
    group: str | None = None


@frozen(cache_hash=True)
class ParamValue(Expression):
    """The leaf of a program that gives `param` its value, in SI. It prints as the name of `param`.

    With `levels`, it is missing on a row of any other level, and `value` is only a typical one.
    """

    param: Param
    value: float
    levels: tuple[str, ...] = ()  # of the input `param.group`, as `format_label` spells them
    level_values: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        return self.param.name

    @cached_property
    def by_level(self) -> Mapping[str, float]:
        return dict(zip(self.levels, self.level_values, strict=True))


@frozen
class Integer(RandomTerminal):
    """`integer(low, high)`: an integer within the inclusive bounds."""

    low: int
    high: int


@frozen
class AnyColumn(RandomTerminal):
    """`column(type, pattern)`: an input that is assignable to `type` and whose name matches the glob."""

    type: Type
    pattern: str = "*"


@frozen
class Split(RandomTerminal):
    """`split()`: a test of one input, as `input <= number`, `input == "category"` or `input == true`."""


@frozen
class Label(RandomTerminal):
    """`label()`: a class of the target, which is a category or a boolean."""


def get_arguments(expression: Expression) -> tuple[Expression, ...]:
    """Return the child nodes of `expression`. A leaf has none."""
    return expression.arguments


def replace_arguments(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
    """Return a copy of `node` with the child nodes `arguments`, or `node` itself if it is a leaf."""
    if isinstance(node, OperatorCall):  # the commonest cases, for which `evolve` is several times slower
        return OperatorCall(node.operator, arguments, span=node.span)
    if isinstance(node, Call):
        return Call(node.function, arguments, span=node.span)
    return evolve(node, arguments=arguments) if isinstance(node, Template) else node


def walk(expression: Expression) -> Iterator[Expression]:
    """Yield every node of `expression` in preorder, so that the leaves are in source order."""
    pending = [expression]
    while pending:
        yield (node := pending.pop())
        if arguments := node.arguments:
            pending += arguments[::-1]


def count_nodes(expression: Expression) -> int:
    """Return the number of nodes of `expression`, without expanding its `let`s and calls."""
    return len(list(walk(expression)))


def get_slots(expression: Expression) -> tuple[Slot, ...]:
    """Return the nonterminals and random terminals in `expression`, in source order.

    These are the leaves that a derivation replaces.
    """
    return tuple(node for node in walk(expression) if isinstance(node, Slot))


def get_nonterminals(expression: Expression) -> list[str]:
    """Return the rule names that `expression` refers to, in source order and with repetitions."""
    return [node.name for node in walk(expression) if isinstance(node, NonterminalRef)]


def map_leaves(expression: Expression, replace: Callable[[Expression], Expression]) -> Expression:
    """Return `expression` with `replace(leaf)` for each leaf. `replace` is called in source order."""
    if isinstance(expression, CompoundExpression):
        return replace_arguments(
            expression, tuple([map_leaves(node, replace) for node in expression.arguments])
        )
    return replace(expression)


def fold[T](expression: Expression, combine: Callable[[Expression, tuple[T, ...]], T]) -> T:
    """Call `combine(node, child_results)` on each node, bottom-up, and return the result for the root.

    It does not recurse, so the depth of `expression` is unlimited.
    """
    values: list[T] = []
    for node in reversed(list(walk(expression))):
        if count := len(node.arguments):
            values[-count:] = [combine(node, tuple(values[: -count - 1 : -1]))]
        else:
            values.append(combine(node, ()))
    return values[0]


def format_label(label: UserLabel) -> str:
    """Return the category name of a class label from the user's data. 1, 1.0 and "1" all give "1"."""
    if isinstance(label, bool):
        return "true" if label else "false"
    if isinstance(label, float) and label.is_integer() and abs(label) <= 2**53:
        return str(int(label))
    return str(label)
