"""The checked form of a `.gpg` file, in which every name is resolved and every type is known."""

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from attrs import field, frozen

from gramgp.dsl.ast.expressions import AnyColumn, Expression, Param
from gramgp.dsl.ast.requirements import Requirement
from gramgp.dsl.ast.unit import UNITLESS, Unit
from gramgp.dsl.types import Type


@frozen
class Source:
    """Source text, and the file name that its diagnostics show."""

    text: str
    name: str = "<text>"


@frozen
class Variable:
    """An input or a function parameter. Only a numeric input can have a `range` or a `unit`."""

    name: str
    type: Type
    range: tuple[float, float] | None = None  # inclusive, and in `unit`
    unit: Unit | None = None


@frozen
class Target:
    """The value that programs should compute. If `formula` is None, it is the table's column `name`."""

    name: str
    type: Type
    formula: Expression | None = None
    unit: Unit | None = None


@frozen
class NamedConstant:
    """A `param`: a constant with one value in a program, or one for each level of the input `group`."""

    name: str
    unit: Unit | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)  # inclusive, and in `unit`
    group: str | None = None

    def build_terminal(self) -> Param:
        """Return the leaf by which an expression mentions this constant."""
        low, high = map(self.unit.convert_to_si, self.bounds) if self.unit else self.bounds
        declared_bounds = self.bounds if self.unit else None
        return Param(low, high, self.unit, declared_bounds, name=self.name, group=self.group)


@frozen
class Function:
    """A non-recursive `fn` definition, whose body refers only to its parameters and to other functions."""

    name: str
    parameters: tuple[Variable, ...]
    return_type: Type
    body: Expression


@frozen
class Let:
    """A non-recursive `let` definition: a named expression over inputs, functions and other `let`s."""

    name: str
    type: Type
    body: Expression


@frozen
class Production:
    """One alternative of a rule. `weight` is its relative probability, and is finite and non-negative.

    One that `is_derived` abbreviates a derivation by the others, and so adds nothing to the language.
    """

    body: Expression
    weight: float = 1.0
    is_derived: bool = False


@frozen
class Rule:
    """A nonterminal and its productions, whose types are all assignable to `type`."""

    name: str
    type: Type
    productions: tuple[Production, ...]


@frozen
class Objective:
    """A quantity to optimize.

    `reference` is the "module.name" or the command line. It is None for `size`, for `loss`, and for a
    function that was passed as `fitness`. `key` selects one value of the mapping that the code returns; only
    a run's objectives have one. The kind `key` is no quantity, but sets the direction of the key `reference`.
    """

    maximize: bool
    kind: Literal["python", "command", "size", "loss", "key"]
    reference: str | None = None
    key: str | None = None

    @property
    def is_custom(self) -> bool:
        """Whether the user's Python function or command computes the value."""
        return self.kind in ("python", "command")

    @property
    def name(self) -> str:
        """The label of the objective in output."""
        return self.key or self.source

    @property
    def source(self) -> str:
        """The label of what computes the objective, which all keys of one mapping share."""
        return self.reference or ("fitness" if self.is_custom else self.kind)


@frozen
class Problem:
    """An immutable grammar with its inputs, target, objectives and settings.

    The first rule is the start rule. `functions` excludes the prelude, and paths are absolute.
    `is_unbound` means that the inputs are the columns of a table that has not been read. Until
    `bind_problem` receives those columns, `inputs` holds the names that the file uses, with `Type.UNKNOWN`.
    """

    rules: tuple[Rule, ...]
    inputs: tuple[Variable, ...] = ()
    target: Target | None = None
    functions: tuple[Function, ...] = ()
    lets: tuple[Let, ...] = ()
    starts: tuple[Expression, ...] = ()  # programs for the initial population
    settings: Mapping[str, object] = field(factory=dict, hash=False)  # only those that the file sets
    data: Path | None = None
    encoding: str | None = None  # of text tables; None means that it is detected
    ignored: tuple[str, ...] = ()  # columns that are not inputs
    weight: str | None = None  # the column of row weights
    is_unbound: bool = False
    types: tuple[str, ...] = ()  # the names of the opaque types
    objectives: tuple[Objective, ...] = ()  # in source order; if empty, the target's loss is minimized
    module_directory: Path | None = None  # where modules are found and commands run; None without either
    sigma: str | float | None = None  # the column of standard deviations, or their percentage of the target
    constants: tuple[NamedConstant, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    source: Source | None = field(default=None, eq=False, repr=False)

    @property
    def is_text(self) -> bool:
        """Whether the start rule has the type `text`."""
        return self.rules[0].type is Type.TEXT

    @property
    def input_units(self) -> dict[str, Unit]:
        """The unit of each input by name, which is `UNITLESS` if it declares none."""
        return {variable.name: variable.unit or UNITLESS for variable in self.inputs}

    @property
    def weighting_columns(self) -> list[str]:
        """The columns that the statements `weight` and `sigma` name."""
        return [name for name in (self.weight, self.sigma) if isinstance(name, str)]

    @property
    def production_bodies(self) -> list[Expression]:
        """A new list of the bodies of all productions, in source order."""
        return [production.body for rule in self.rules for production in rule.productions]


def find_matching_inputs(column: AnyColumn, problem: Problem) -> tuple[Variable, ...]:
    """Return the inputs of `problem` that the random terminal `column` can select, in declaration order."""
    candidates = (variable for variable in problem.inputs if variable.type.is_assignable_to(column.type))
    return tuple(variable for variable in candidates if fnmatchcase(variable.name, column.pattern))
