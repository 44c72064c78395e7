"""One entry for each operator, with its opcode and its semantics in every back end of the compiler.

`gramgp.dsl.operators` declares the signatures under the same names. Importing this module does not import
Numba: the `vector` functions run only while an interpreter is compiled.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from operator import itemgetter
from typing import Any, cast

import numpy as np
from attrs import frozen

from gramgp.compiler.operators import scalar
from gramgp.compiler.operators.scalar import ClosureFactory, lift_function, lift_ieee
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, Parameter
lazy from gramgp.compiler import maths
lazy from gramgp.compiler.simd.vector import SimdVector, maximum, where


@frozen(kw_only=True)
class Semantics:
    """The implementations of one operator, whose operands are named `a`, `b` and `c`.

    Attributes:
        opcode: The operator's number in bytecode: unique, non-negative and never stored on disk.
        vector: A function of `SimdVector`s. A boolean is 0 or 1, a category its code, a missing value NaN.
        approximate_vector: A faster `vector` with a few more rounding errors, for fitting constants.
        scalar: Builds the closure that evaluates the operator on one row.
        interval: A Python expression for (low, high) bounds of the result, given such bounds for the
            operands. It can use the globals of `interval_arithmetic`, and `is_square`, which is true if `a`
            and `b` are the same value.
        adjoints: For each operand, a gramgp expression for its adjoint in reverse-mode differentiation, given
            the result `out` and the result's adjoint `g`. Empty or None where there is no derivative.
        bits: The operator on booleans that are packed one row to a bit, in terms of `if` alone, so that the
            interpreter's dispatch is predictable. None if it takes no booleans, and for `if` itself.
        is_strict: Whether the result's bounds are undefined whenever those of `a` or `b` are.
        checks_int: Whether an `int` result can be infinite, inexact or -0.0, so that `check_int` must follow.
        critical_operand: For a partial operator, the index of the operand that can leave its domain.
        guarded_interval: For a partial operator, an expression like `interval` for the bounds over the
            points that a guard admits. `flags` has the domain errors that the guard excludes.
    """

    opcode: int
    vector: Callable[..., Any]
    approximate_vector: Callable[..., Any] | None = None
    scalar: ClosureFactory
    interval: str
    adjoints: tuple[str | None, ...] = ()
    bits: Expression | None = None
    is_strict: bool = True
    checks_int: bool = False
    critical_operand: int | None = None
    guarded_interval: str | None = None

    def evaluate(self, *operands: object) -> Any:
        """Return the scalar result for the operand values. Numbers must be passed as floats."""
        return self.scalar(*map(itemgetter, range(len(operands))))(operands)


def _build_if(*arguments: Expression) -> Expression:
    return OperatorCall("if", arguments)


def _convert_mask(mask: SimdVector, operand: SimdVector) -> SimdVector:
    """Return 1 in the lanes where `mask` is set and 0 elsewhere, in the dtype of `operand`."""
    return where(mask, operand.broadcast(1), 0)


def _select_lanes(a: SimdVector, b: SimdVector, c: SimdVector) -> SimdVector:
    """Return `if(a, b, c)` for each lane of float vectors, or for each bit of integer vectors."""
    return where(a == 1, b, where(a == 0, c, a)) if a.is_float else (a & b) | (~a & c)


_A, _B, _TRUE, _FALSE = Parameter("a"), Parameter("b"), Literal(True), Literal(False)
_NOT_B = _build_if(_B, _FALSE, _TRUE)

# fmt: off
# The operators that need nothing from `maths`. An interpreter for all of them compiles quickly.
BASIC_SEMANTICS = {
    "or": Semantics(opcode=0, vector=lambda a, b: where((a == 1) | (b == 1), 1, a + b),
        scalar=partial(scalar.build_short_circuit, absorbing=True), bits=_build_if(_A, _TRUE, _B),
        interval="bound_boolean(a[0] == 1 or b[0] == 1, a[1] == 0 and b[1] == 0)", is_strict=False),
    "and": Semantics(opcode=1, vector=lambda a, b: where((a == 0) | (b == 0), 0, a * b),
        scalar=partial(scalar.build_short_circuit, absorbing=False), bits=_build_if(_A, _B, _FALSE),
        interval="bound_boolean(a[0] == 1 and b[0] == 1, a[1] == 0 or b[1] == 0)", is_strict=False),
    "not": Semantics(opcode=2, vector=lambda a: 1.0 - a, bits=_build_if(_A, _FALSE, _TRUE),
        scalar=lambda a: lambda row: (not value) if (value := a(row)) == value else value,
        interval="bound_boolean(a[1] == 0, a[0] == 1)", is_strict=False),
    "equal": Semantics(opcode=3, vector=lambda a, b: _convert_mask(a == b, a),
        scalar=lambda a, b: lambda row: a(row) == b(row), bits=_build_if(_A, _B, _NOT_B),
        interval="bound_boolean(a[0] == a[1] == b[0] == b[1], a[1] < b[0] or b[1] < a[0])", is_strict=False),
    "unequal": Semantics(opcode=4, vector=lambda a, b: 1.0 - _convert_mask(a == b, a),
        scalar=lambda a, b: lambda row: a(row) != b(row), bits=_build_if(_A, _NOT_B, _B),
        interval="bound_boolean(a[1] < b[0] or b[1] < a[0], a[0] == a[1] == b[0] == b[1])", is_strict=False),
    "less": Semantics(opcode=5, vector=lambda a, b: _convert_mask(a < b, a),
        scalar=lambda a, b: lambda row: a(row) < b(row),
        interval="bound_boolean(a[1] < b[0], a[0] >= b[1])", is_strict=False),
    "at_most": Semantics(opcode=6, vector=lambda a, b: _convert_mask(a <= b, a),
        scalar=lambda a, b: lambda row: a(row) <= b(row),
        interval="bound_boolean(a[1] <= b[0], a[0] > b[1])", is_strict=False),
    "greater": Semantics(opcode=7, vector=lambda a, b: _convert_mask(b < a, a),
        scalar=lambda a, b: lambda row: a(row) > b(row),
        interval="bound_boolean(b[1] < a[0], b[0] >= a[1])", is_strict=False),
    "at_least": Semantics(opcode=8, vector=lambda a, b: _convert_mask(b <= a, a),
        scalar=lambda a, b: lambda row: a(row) >= b(row),
        interval="bound_boolean(b[1] <= a[0], b[0] > a[1])", is_strict=False),
    "add": Semantics(opcode=9, vector=lambda a, b: a + b, scalar=lambda a, b: lambda row: a(row) + b(row),
        interval="a[0] + b[0], a[1] + b[1]", adjoints=("g", "g"), checks_int=True),
    "subtract": Semantics(opcode=10, vector=lambda a, b: a - b,
        scalar=lambda a, b: lambda row: a(row) - b(row),
        interval="a[0] - b[1], a[1] - b[0]", adjoints=("g", "-g"), checks_int=True),
    "multiply": Semantics(opcode=11, vector=lambda a, b: a * b,
        scalar=lambda a, b: lambda row: a(row) * b(row),
        interval="bound_product(a, b, is_square)", adjoints=("g * b", "g * a"), checks_int=True),
    "divide": Semantics(opcode=12, vector=lambda a, b: a / b, scalar=lift_ieee(float.__truediv__, np.divide),
        interval="bound_quotient(a, b)", adjoints=("g / b", "-(g * out / b)"),
        critical_operand=1, guarded_interval="bound_guarded_quotient(a, b, flags)"),
    "negate": Semantics(opcode=15, vector=lambda a: -a, scalar=lambda a: lambda row: -a(row),
        interval="-a[1], -a[0]", adjoints=("-g",), checks_int=True),
    "if": Semantics(opcode=17, vector=_select_lanes, scalar=scalar.build_conditional,
        interval="b if a[0] == 1 else c if a[1] == 0 else compute_hull(b[0], b[1], c[0], c[1])",
        adjoints=(None, "g * a", "g - g * a"), is_strict=False),
    "abs": Semantics(opcode=25, vector=lambda a: abs(a), scalar=lift_function(abs, 1),
        interval="bound_magnitude(a)", adjoints=("if(out == a, g, -g)",)),
    "sign": Semantics(opcode=33, vector=lambda a: where(a > 0, 1, where(a < 0, -1, abs(a))),
        scalar=lift_function(lambda a: 1.0 if a > 0 else -1.0 if a < 0 else abs(a), 1),
        interval="np.sign(a[0]), np.sign(a[1])", adjoints=(None,)),
    "min": Semantics(opcode=26, vector=lambda a, b: where((a <= b) | (a != a), a, b),
        scalar=lift_function(lambda a, b: a if a <= b or a != a else b, 2),
        interval="min(a[0], b[0]), min(a[1], b[1])",
        adjoints=("if(out == a, g, 0.0)", "if(out == a, 0.0, g)")),
    "max": Semantics(opcode=27, vector=lambda a, b: maximum(a, b),
        scalar=lift_function(lambda a, b: a if a >= b or a != a else b, 2),
        interval="max(a[0], b[0]), max(a[1], b[1])",
        adjoints=("if(out == a, g, 0.0)", "if(out == a, 0.0, g)")),
    "missing": Semantics(opcode=29, vector=lambda a: 1.0 - _convert_mask(a == a, a), bits=_FALSE,
        scalar=lambda a: lambda row: (value := a(row)) != value, interval="0.0, 1.0", is_strict=False),
    "fill": Semantics(opcode=30, vector=lambda a, b: where(a == a, a, b), bits=_A,
        scalar=lambda a, b: lambda row: value if (value := a(row)) == value else b(row),
        interval="compute_hull(a[0], a[1], b[0], b[1])",
        adjoints=("if(missing(a), 0.0, g)", "if(missing(a), g, 0.0)")),
    # Lowering inserts these two. They are not part of the language.
    "copy": Semantics(opcode=31, vector=lambda a: a, scalar=lambda a: a, interval="a", adjoints=("g",)),
    "check_int": Semantics(opcode=32, vector=lambda a: where(abs(a) < 2.0**53, a + 0.0, math.nan),
        scalar=lambda a: lambda row: value + 0.0 if abs(value := a(row)) < 2.0**53 else math.nan,
        interval="a"),
}
COMMON_SEMANTICS = BASIC_SEMANTICS | {
    "floor_divide": Semantics(opcode=13, vector=lambda a, b: maths.floor_divide(a, b),
        scalar=lift_ieee(float.__floordiv__, np.divide), interval="bound_floor_quotient(a, b)",
        checks_int=True, critical_operand=1, guarded_interval="bound_guarded_quotient(a, b, flags)"),
    "modulo": Semantics(opcode=14, vector=lambda a, b: maths.modulo(a, b),
        scalar=lift_ieee(float.__mod__, np.mod), adjoints=("g", "-(g * (a // b))"), checks_int=True,
        interval="UNDEFINED if b[0] <= 0 <= b[1] else (min(b[0], 0.0), max(b[1], 0.0))", critical_operand=1,
        guarded_interval="(min(b[0], 0.0), max(b[1], 0.0)) if flags & SINGULAR else UNDEFINED"),
    "power": Semantics(opcode=16, vector=lambda a, b: maths.power(a, b), scalar=lift_ieee(math.pow, np.power),
        approximate_vector=lambda a, b: maths.approximate_power(a, b),
        interval="bound_power(a, b)", adjoints=("g * b * out / a", "g * out * log(abs(a))"),
        critical_operand=0, guarded_interval="bound_guarded_power(a, b, flags)"),
    "sin": Semantics(opcode=18, vector=lambda a: maths.sin(a), scalar=lift_ieee(math.sin, np.sin),
        interval="bound_sinusoid(a, math.sin(a[0]), math.sin(a[1]), math.pi / 2)", adjoints=("g * cos(a)",)),
    "cos": Semantics(opcode=19, vector=lambda a: maths.cos(a), scalar=lift_ieee(math.cos, np.cos),
        interval="bound_sinusoid(a, math.cos(a[0]), math.cos(a[1]), 0.0)", adjoints=("-(g * sin(a))",)),
    "tan": Semantics(opcode=20, vector=lambda a: maths.tan(a), scalar=lift_ieee(math.tan, np.tan),
        interval="UNDEFINED if contains_phase(a, math.pi / 2, math.pi) else (math.tan(a[0]), math.tan(a[1]))",
        adjoints=("g + g * out * out",),
        critical_operand=0, guarded_interval="UNBOUNDED if flags & SINGULAR else UNDEFINED"),
    "tanh": Semantics(opcode=21, vector=lambda a: maths.tanh(a), scalar=lift_function(math.tanh, 1),
        interval="math.tanh(a[0]), math.tanh(a[1])", adjoints=("g - g * out * out",)),
    "exp": Semantics(opcode=22, vector=lambda a: maths.exp(a), scalar=lift_ieee(math.exp, np.exp),
        interval="math.exp(a[0]), math.exp(a[1])", adjoints=("g * out",)),
    "log": Semantics(opcode=23, vector=lambda a: maths.log(a), scalar=lift_ieee(math.log, np.log),
        interval="(math.log(a[0]), math.log(a[1])) if a[0] > 0 else UNDEFINED", adjoints=("g / a",),
        critical_operand=0, guarded_interval="bound_guarded_log(a, flags, 1.0)"),
    "sqrt": Semantics(opcode=24, vector=lambda a: maths.sqrt(a), scalar=lift_ieee(math.sqrt, np.sqrt),
        interval="(math.sqrt(a[0]), math.sqrt(a[1])) if a[0] >= 0 else UNDEFINED",
        adjoints=("g / (out + out)",), critical_operand=0,
        guarded_interval="(0.0, math.sqrt(max(a[1], 0.0))) if flags & NEGATIVE else UNDEFINED"),
    "floor": Semantics(opcode=28, vector=lambda a: maths.floor(a), scalar=lambda a: lambda row: a(row) // 1,
        interval="np.floor(a[0]), np.floor(a[1])", checks_int=True),
}
# The less common functions, for which an interpreter takes about 40% longer to compile.
SEMANTICS = COMMON_SEMANTICS | {
    "asin": Semantics(opcode=34, vector=lambda a: maths.asin(a), scalar=lift_ieee(math.asin, np.asin),
        interval="(math.asin(a[0]), math.asin(a[1])) if a[0] >= -1 and a[1] <= 1 else UNDEFINED",
        adjoints=("g / sqrt(1 - a * a)",), critical_operand=0,
        guarded_interval="(-math.pi / 2, math.pi / 2) if flags & NEGATIVE else UNDEFINED"),
    "acos": Semantics(opcode=35, vector=lambda a: maths.acos(a), scalar=lift_ieee(math.acos, np.acos),
        interval="(math.acos(a[1]), math.acos(a[0])) if a[0] >= -1 and a[1] <= 1 else UNDEFINED",
        adjoints=("-g / sqrt(1 - a * a)",), critical_operand=0,
        guarded_interval="(0.0, math.pi) if flags & NEGATIVE else UNDEFINED"),
    "atan": Semantics(opcode=36, vector=lambda a: maths.atan(a), scalar=lift_function(math.atan, 1),
        interval="math.atan(a[0]), math.atan(a[1])", adjoints=("g / (1 + a * a)",)),
    "sinh": Semantics(opcode=37, vector=lambda a: maths.sinh(a), scalar=lift_ieee(math.sinh, np.sinh),
        interval="math.sinh(a[0]), math.sinh(a[1])", adjoints=("g * cosh(a)",)),
    "cosh": Semantics(opcode=38, vector=lambda a: maths.cosh(a), scalar=lift_ieee(math.cosh, np.cosh),
        interval="math.cosh(max(a[0], -a[1], 0.0)), math.cosh(max(-a[0], a[1]))", adjoints=("g * sinh(a)",)),
    "erf": Semantics(opcode=39, vector=lambda a: maths.erf(a), scalar=lift_function(math.erf, 1),
        interval="math.erf(a[0]), math.erf(a[1])",
        adjoints=(f"g * {2 / math.sqrt(math.pi)} * exp(-(a * a))",)),
    "log10": Semantics(opcode=40, vector=lambda a: maths.log10(a), scalar=lift_ieee(math.log10, np.log10),
        interval="(math.log10(a[0]), math.log10(a[1])) if a[0] > 0 else UNDEFINED",
        adjoints=(f"g * {math.log10(math.e)} / a",),
        critical_operand=0, guarded_interval="bound_guarded_log(a, flags, math.log10(math.e))"),
    "sigmoid": Semantics(opcode=41, vector=lambda a: maths.sigmoid(a),
        scalar=lift_function(scalar.compute_sigmoid, 1), adjoints=("g * out * (1 - out)",),
        interval="1 / (1 + math.exp(-a[0])), 1 / (1 + math.exp(-a[1]))"),
}
# fmt: on

Op = cast(Any, IntEnum)("Op", {name.upper(): entry.opcode for name, entry in SEMANTICS.items()})
PARTIAL_OPERATORS = frozenset(name for name, entry in SEMANTICS.items() if entry.critical_operand is not None)
