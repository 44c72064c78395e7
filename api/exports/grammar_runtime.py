# ruff: noqa: F821
"""The grammar-independent part of a compiled module: the sampler, the program classes and the evaluator.

`grammar_module.py` copies the text from the first import on, and leaves out the definitions that a grammar
does not use. Nothing here may depend on gramgp, except on the helpers of the Python export, which are copied
too. The prefixes `generate_`, `draw_`, `make_`, `call_`, `input_`, `let_` and `arg_` are for emitted names.
"""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache
from pkgutil import resolve_name
from random import Random
from string.templatelib import Template
from typing import Any, ClassVar, NamedTuple, SupportsIndex

import numpy as np

from gramgp.exports.targets.python_runtime import check_int_range

type Seed = SupportsIndex | Random | Sampler | None
type Ufunc = Callable[..., Any]  # an elementwise function of arrays
type Variables = Mapping[str, np.ndarray]
type Compute = Callable[[Variables], np.ndarray]

OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM, NUMBER = range(10)  # precedences, lowest first
INFIX = {"or": OR, "and": AND, **dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], COMPARISON)}
INFIX |= {"+": SUM, "-": SUM, **dict.fromkeys(["*", "/", "//", "%"], PRODUCT), "**": POWER}
GRAMMAR: Grammar  # assigned below the inputs


class Grammar(NamedTuple):
    """The facts about the grammar that the sampler and the evaluator need."""

    inputs: Sequence[Program]  # in the order of a program's positional arguments
    shapes: Mapping[str, Sequence[tuple[int, list[str]]]]  # by rule: each production's size and non-terminals
    max_depth: int
    max_size: int
    is_text: bool  # whether an input in a hole of a template stands for its name
    is_vectorized: bool  # if not, programs are evaluated row by row
    module_directory: str  # where the user's Python is looked up first
    to_si: Mapping[str, Ufunc] | None = None  # by name, for the inputs whose unit is not SI


class Sampler:
    """Chooses productions by weight, among those that can be completed within `max_depth` and `max_size`."""

    def __init__(
        self,
        seed: SupportsIndex | Random | None = None,
        max_depth: int | None = None,
        max_size: int | None = None,
    ) -> None:
        self.random = seed if isinstance(seed, Random) else Random(None if seed is None else int(seed))
        self.max_depth = GRAMMAR.max_depth if max_depth is None else max_depth
        self.max_size = GRAMMAR.max_size if max_size is None else max_size
        self.depth = 0  # of the non-terminal that is expanded next
        self.size = 0.0  # of the program so far, with each unexpanded non-terminal at its minimum

    @classmethod
    def from_seed(cls, seed: Seed) -> Sampler:
        return seed if isinstance(seed, Sampler) else cls(seed)

    def choose_production[T](self, rule: str, *productions: tuple[float, Callable[[], T]]) -> T:
        """Build one of the (weight, builder) pairs of `rule`. Raise `ValueError` if none fits the limits."""
        sizes = compute_min_sizes(rule, self.max_depth - self.depth)
        outer_size = self.size - min(sizes) if self.depth else 0
        weights = [productions[i][0] * (outer_size + size <= self.max_size) for i, size in enumerate(sizes)]
        if not any(weights):
            raise ValueError(
                f"no program of {rule!r} fits max_depth={self.max_depth}, max_size={self.max_size}"
            )
        [index] = self.random.choices(range(len(productions)), weights)
        self.size, self.depth = outer_size + sizes[index], self.depth + 1
        program = productions[index][1]()
        self.depth -= 1
        return program

    def choose_uniformly[T](self, *builders: Callable[[], T]) -> T:
        return self.random.choice(builders)()

    def draw_real(self, low: float, high: float) -> float:
        """Return a uniform value between finite bounds, or else a heavy-tailed offset from 0 or a bound."""
        fraction = self.random.random()
        if np.isfinite([low, high]).all():
            return min(max((1 - fraction) * low + fraction * high, low), high)
        offset = (centered := 2 * fraction - 1 + 2**-53) / (1 - centered**2)
        return low + abs(offset) if low > -np.inf else high - abs(offset) if high < np.inf else offset


@cache
def compute_min_sizes(rule: str, max_depth: int) -> list[float]:
    """Return the size of the smallest program of each production of `rule`, or inf if it is too deep."""
    if max_depth < 0:
        return [np.inf]
    shapes = GRAMMAR.shapes[rule]
    return [size + sum(min(compute_min_sizes(r, max_depth - 1)) for r in rules) for size, rules in shapes]


class UndefinedValueError(ValueError):
    """A missing value reached a Python function's `int` parameter, or chose between text or opaque values."""


class Program:
    """An expression, which prints as `.gpg` text and can be called. Its class is the type of its value.

    `compute` maps the arrays of the variables to an array of `dtype`, in which a missing value is NaN.
    """

    dtype: ClassVar[type] = object

    def __init__(self, source: str, compute: Compute, *operands: Program, precedence: int = ATOM) -> None:
        self.source, self.compute, self.precedence = source, compute, precedence
        self.name: str | None = None  # set if the program is an input
        self.from_si: Ufunc | None = None  # set if the program's value is converted to the target's unit
        self.size: int = 1 + sum(operand.size for operand in operands)
        self.variables: set[str] = {name for operand in operands for name in operand.variables}
        self.calls_python: bool = any(operand.calls_python for operand in operands)

    @classmethod
    def encode(cls, value: Any) -> np.ndarray:
        """Convert a value of the caller's to the array that `compute` works on."""
        return np.asarray(value, cls.dtype)

    @classmethod
    def decode(cls, values: np.ndarray) -> np.ndarray:
        """Convert a result of `compute` to the array that the caller receives."""
        return values

    @property
    def inputs(self) -> list[Program]:
        """The inputs that the program reads, in the grammar's order. Each has a `name`."""
        return [variable for variable in GRAMMAR.inputs if variable.name in self.variables]

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        """Evaluate the program on inputs given in order or by name, as scalars or broadcastable arrays."""
        inputs = {str(variable.name): variable for variable in GRAMMAR.inputs}
        values = dict(zip(inputs, positional, strict=False)) | named
        if len(values) < len(positional) + len(named):
            raise ValueError(f"too many or repeated arguments; the inputs are {list(inputs)}")
        if unknown := values.keys() - inputs:
            raise ValueError(f"unknown input {min(unknown)!r}; the inputs are {list(inputs)}")
        if missing := self.variables - values.keys():
            raise ValueError(f"no value for {min(missing)!r}; the inputs are {list(inputs)}")
        arrays = {name: inputs[name].encode(value) for name, value in values.items()}
        arrays |= {
            name: convert(arrays[name]) for name, convert in (GRAMMAR.to_si or {}).items() if name in arrays
        }
        result = np.asarray(self.from_si(evaluate(self, arrays))) if self.from_si else evaluate(self, arrays)
        return result if result.ndim else result.item()

    def __str__(self) -> str:
        return self() if isinstance(self, Text) and not (self.variables or self.calls_python) else self.source

    def __repr__(self) -> str:
        return f"<Program {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class Real(Program):
    """A program whose value is a real number."""

    dtype = float


class Int(Real):
    """A program whose value is an integer, which is computed as a float."""

    @classmethod
    def decode(cls, values: np.ndarray) -> np.ndarray:
        return values.astype(int) if np.isfinite(values).all() else values


class Bool(Program):
    """A program whose value is a Boolean, which is computed as 1.0 or 0.0."""

    dtype = float

    @classmethod
    def encode(cls, value: Any) -> np.ndarray:
        if not (np.isin(values := np.asarray(value, float), (0, 1)) | np.isnan(values)).all():
            raise ValueError(f"expected true or false, or 1 or 0, and got {value!r}")
        return values

    @classmethod
    def decode(cls, values: np.ndarray) -> np.ndarray:
        return values.astype(bool) if np.isfinite(values).all() else values


class Text(Program):
    """A program whose value is text. It prints as that text, unless it reads an input or calls Python."""


class Opaque(Program):
    """A program whose value only the user's Python interprets. It is held in an array of no dimensions."""

    @classmethod
    def encode(cls, value: Any) -> np.ndarray:
        return np.fromiter([value], object).reshape(())


class Category(Program):
    """A program whose value is a category, which is identified by its text. A missing one is None."""

    @classmethod
    def encode(cls, value: Any) -> np.ndarray:
        return np.asarray(np.frompyfunc(encode_category, 1, 1)(np.asarray(value, object)), object)

    @classmethod
    def decode(cls, values: np.ndarray) -> np.ndarray:
        return np.where(values == values, values, np.array(None))


def encode_category(value: Any) -> str | float:
    """Return the text of the category `value`, the same for 1, 1.0 and "1", or NaN if it is missing."""
    if isinstance(value, bool | float) and value == value:
        return str(value).lower().removesuffix(".0")
    return np.nan if value is None or value != value else str(value)


def evaluate(program: Program, variables: Variables) -> np.ndarray:
    """Return the value of `program` for each row of the encoded `variables`, which are broadcast together."""
    arrays = dict(zip(variables, np.broadcast_arrays(*variables.values()), strict=True))
    result: np.ndarray = np.full(np.broadcast_shapes(*map(np.shape, arrays.values())), np.nan, program.dtype)
    with np.errstate(all="ignore"):
        for row in [()] if GRAMMAR.is_vectorized else np.ndindex(result.shape):
            try:
                result[*row, ...] = program.compute({name: x[*row, ...] for name, x in arrays.items()})
            except UndefinedValueError:
                if isinstance(program, Text | Opaque):  # these types have no missing value
                    raise
    return program.decode(result)


def build_constant[T: Program](kind: type[T], value: bool | float | str) -> T:
    """Return a literal of the class `kind`."""
    source = f'"{escape_text(value, r"\x7b")}"' if isinstance(value, str) else str(value).lower()
    precedence = SIGN if source.startswith("-") else NUMBER
    return kind(source, lambda _: np.asarray(value, kind.dtype), precedence=precedence)


def build_quantity(si_value: float, source: str) -> Real:
    """Return the number with a unit that prints as `source`."""
    return Real(source, lambda _: np.asarray(si_value), precedence=SIGN if source.startswith("-") else NUMBER)


def convert_output[T: Program](program: T, from_si: Ufunc) -> T:
    """Return a copy of `program` whose calls apply `from_si` to the result. As an operand, it stays in SI."""
    converted = copy(program)
    converted.from_si = from_si
    return converted


def build_pi() -> Real:
    return Real("pi", lambda _: np.asarray(np.pi))


def build_variable[T: Program](kind: type[T], name: str, source: str | None = None) -> T:
    """Return the input `name`, which prints as `source`, or without a `source` a parameter of a `fn`."""
    program = kind(source or name, lambda variables: variables[name])
    program.variables, program.name = {name}, name if source else None
    return program


def build_operator[T: Program](kind: type[T], symbol: str, ufunc: Ufunc, *operands: Program) -> T:
    """Return the operator `symbol` on `operands`. It skips operands that cannot affect its result."""

    def compute(variables: Variables) -> np.ndarray:
        values = [first := operands[0].compute(variables)]
        if symbol == "if" and issubclass(kind, Text | Opaque) and np.isnan(first):
            raise UndefinedValueError("`if` cannot choose text or an opaque value: its condition is missing")
        for index, operand in enumerate(operands[1:], 1):
            values.append(operand.compute(variables) if is_needed(symbol, index, first) else np.array(np.nan))
        return np.asarray(check_int_range(ufunc(*values)) if kind is Int else ufunc(*values), kind.dtype)

    source, precedence = format_operator(symbol, operands)
    return kind(source, compute, *operands, precedence=precedence)


def is_needed(symbol: str, index: int, first: np.ndarray) -> bool:
    """Return whether operand `index` of `symbol` matters in any row, given the values of the `first` one."""
    if symbol in ("if", "and", "or"):
        return bool(np.any(first == (index == 1) if symbol == "if" else first != (symbol == "or")))
    return symbol != "fill" or bool(np.any(first != first))


def get_common_type[T: Program](*operands: T) -> type[T]:
    """Return the class of `operands`, which is `Real` if they mix `Int` and `Real`."""
    return type(min(operands, key=lambda operand: isinstance(operand, Int)))


def format_operator(symbol: str, operands: Sequence[Program]) -> tuple[str, int]:
    """Return the `.gpg` text of an operator or a call, with the fewest parentheses, and its precedence."""

    def wrap(operand: Program, low: int, high: int = NUMBER) -> str:
        return operand.source if low <= operand.precedence <= high else f"({operand.source})"

    if symbol == "not":
        return f"not {wrap(operands[0], NOT)}", NOT
    if symbol == "-" and len(operands) == 1:  # `-2` would be a literal, so a number is parenthesized
        return f"-{wrap(operands[0], SIGN, ATOM)}", SIGN
    if (level := INFIX.get(symbol)) is None:
        return f"{symbol}({', '.join(operand.source for operand in operands)})", ATOM
    left, right = {POWER: (ATOM, SIGN), COMPARISON: (SUM, SUM)}.get(level, (level, level + 1))
    return f"{wrap(operands[0], left)} {symbol} {wrap(operands[1], right)}", level


def build_call[T: Program](kind: type[T], name: str, body: Program, arguments: Mapping[str, Program]) -> T:
    """Return a call of the `fn` `name`, which evaluates `body` on the values of `arguments`."""

    def compute(variables: Variables) -> np.ndarray:
        return body.compute({parameter: value.compute(variables) for parameter, value in arguments.items()})

    program = kind(format_operator(name, [*arguments.values()])[0], compute, *arguments.values())
    program.calls_python |= body.calls_python
    return program


def build_python[T: Program](
    kind: type[T], name: str, reference: str, arguments: Sequence[tuple[type[Program], Program]] | None = None
) -> T:
    """Return a call of the Python function `reference` on `arguments`, each with its parameter's type.

    If `arguments` is None, the program is a `let` whose value is the object `reference` itself.
    """

    def compute(variables: Variables) -> np.ndarray:
        values = []
        for parameter_kind, argument in arguments or ():
            values.append(value := parameter_kind.decode(argument.compute(variables)).item())
            if parameter_kind is Int and argument.name is None and not isinstance(value, int):
                raise UndefinedValueError(f"`{reference}` cannot be called: an `int` argument is undefined")
        target = import_object(reference)
        result = kind.encode(target if arguments is None else target(*values))
        return check_int_range(result) if kind is Int else result

    operands = [argument for _, argument in arguments or ()]
    program = kind(name if arguments is None else format_operator(name, operands)[0], compute, *operands)
    program.calls_python = True
    return program


@cache
def import_object(reference: str) -> Any:
    """Return the object `reference` ("module.name"), searching the grammar's directory first."""
    sys.path.insert(0, GRAMMAR.module_directory)
    try:
        return resolve_name(":".join(reference.rsplit(".", 1)))
    finally:
        sys.path.remove(GRAMMAR.module_directory)


def build_text(template: Template) -> Text:
    """Return the text program of `template`. A hole with only whitespace before it on a line is indented."""
    holes = [build_constant(Category, x.name) if GRAMMAR.is_text and x.name else x for x in template.values]
    first, *rest = template.strings
    newlines = [(re.findall(r"\n[ \t]*\Z", text) or ["\n"])[0] for text in ["\n" + first, *rest]]

    def compute(variables: Variables) -> np.ndarray:
        values = (str(hole.decode(hole.compute(variables)).item()) for hole in holes)
        pieces = zip(values, newlines, rest, strict=False)
        return Text.encode(first + "".join(x.replace("\n", newline) + text for x, newline, text in pieces))

    source = escape_text(first, "{{", "}}")
    for hole, newline, text in zip(holes, newlines, rest, strict=False):
        if not (hole.variables or hole.calls_python):
            source += escape_text(str(hole()).replace("\n", newline), "{{", "}}")
        elif isinstance(hole, Text) and hole.source.startswith('"') and newline == "\n":
            source += hole.source[1:-1]
        else:
            source += "{" + escape_text(hole.source, r"\x7b", r"\x7d") + "}"
        source += escape_text(text, "{{", "}}")
    return Text(f'"{source}"', compute, *holes)


def escape_text(text: str, left_brace: str = "{", right_brace: str = "}") -> str:
    """Return `text` escaped for a `.gpg` string in double quotes, with the given replacements for braces."""
    replacements = {'"': '\\"', "{": left_brace, "}": right_brace}
    return "".join(replacements.get(character) or repr(character)[1:-1] for character in text)
