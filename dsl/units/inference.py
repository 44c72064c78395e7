"""Infers the dimension of an expression, with its `fn`s and `let`s inlined."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import compress, count
from typing import NamedTuple

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.unit import (
    BASE_UNITS,
    MAX_DENOMINATOR,
    Dimension,
    Unit,
    format_dimension,
    get_dimension,
)
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.units.dimension_rules import DIMENSION_RULES
from gramgp.dsl.units.linear_system import (
    BASE_COUNT,
    Form,
    LinearSystem,
    combine_forms,
    create_form,
    get_base_exponents,
)
from gramgp.support.messages import format_name_list

ANY_NUMBER = math.inf  # as an exponent, it gives a power any dimension


class Value(NamedTuple):
    """The dimension of an expression, and its `number` if it is a number or a quotient or negation of such.

    `slots` holds the indices of the slots from which the number is computed. If `is_polymorphic`, the value
    has a literal 0 as a factor, so it takes any dimension anew wherever a function's parameter holds it.
    """

    form: Form = frozendict()
    number: float | None = None
    slots: frozenset[int] = frozenset()
    is_polymorphic: bool = False


class DimensionError(Exception):
    """The operands of `node` have conflicting dimensions, which `message` names."""

    def __init__(self, node: ast.Expression, message: str) -> None:
        self.node, self.message = node, message


def create_generic_number(index: int) -> float:
    """Return the `index`-th stand-in for a fitted constant. It cancels no other, and no literal exponent."""
    return math.pow(index + 2, 1 / math.pi)


def describe_dimension(dimension: Dimension, problem: Problem) -> str:
    """Return the SI unit of `dimension` for a message, after the spelling that `problem` declares, if any."""
    if not any(dimension):
        return "dimensionless"
    if any(x.denominator > MAX_DENOMINATOR and abs(x - round(x, 4)) > 1e-7 for x in dimension):
        symbols = (symbol for symbol, x in zip(BASE_UNITS.values(), dimension, strict=True) if x)
        return f"a fitted power of {format_name_list(symbols)}"
    units = (item.unit for item in (problem.target, *problem.inputs, *problem.constants) if item)
    si_text = format_dimension(dimension)
    text = next((unit.text for unit in units if unit and unit.dimension == dimension), si_text)
    return f"`{text}`" if text == si_text else f"`{text}` (in SI, `{si_text}`)"


class DimensionInference:
    """Collects the equations of the expressions that it is given in `system`.

    The `slot_count` variables after the base units are left to the caller. `exponent_slots` collects the
    `Value.slots` of every exponent, and `operation_count` counts the operators that were consistent.
    """

    def __init__(self, problem: Problem, slot_count: int = 0) -> None:
        self.system, self.exponent_slots, self.operation_count = LinearSystem(), set[int](), 0
        self._problem, self._functions = problem, get_functions(problem)
        self._input_units = {variable.name: variable.unit for variable in problem.inputs}
        self._lets = {let.name: let.body for let in problem.lets}
        self._unknowns = count(BASE_COUNT + slot_count)
        self._named_unknowns: dict[str, Form] = defaultdict(self.create_unknown)

    def create_unknown(self) -> Form:
        return {next(self._unknowns): Fraction(1)}

    def create_declared_form(self, unit: Unit | None, name: str | None = None) -> Form:
        """Return the dimension of a value with `unit`. For `[?]` it is an unknown, which a `name` shares."""
        if (dimension := get_dimension(unit)) is not None:
            return create_form(dimension)
        return self.create_unknown() if name is None else self._named_unknowns[name]

    def infer_value(self, expression: ast.Expression, slots: Sequence[Value] = ()) -> Value:
        """Return the value of `expression`, given its `slots` other than `param`s. Raises DimensionError."""
        return self._fold_nodes(expression, list(slots), {})

    def require_target(self, expression: ast.Expression, value: Value, subject: str = "this") -> None:
        """Give `value` the dimension of the target, if there is one. Raises DimensionError if it differs."""
        if target := self._problem.target:
            expected = self.create_declared_form(target.unit)
            if not self.system.add_equation(value.form, expected):
                message = f"{subject} is {self._describe_form(value.form)}, but the target `{target.name}`"
                raise DimensionError(expression, f"{message} is {self._describe_form(expected)}")

    def _fold_nodes(self, body: ast.Expression, slots: list[Value], scope: Mapping[str, Value]) -> Value:
        return ast.fold(body, lambda node, operands: self._infer_node(slots, scope, node, operands))

    def _infer_node(
        self, slots: list[Value], scope: Mapping[str, Value], node: ast.Expression, operands: Sequence[Value]
    ) -> Value:
        """Return the value of `node`. A fold meets the `slots` last to first; `scope` holds parameters."""
        match node:
            case ast.OperatorCall():
                return self._apply_operator(node, operands)
            case ast.Param(name=name, unit=unit):
                index = [constant.name for constant in self._problem.constants].index(name)
                return Value(self.create_declared_form(unit, name), create_generic_number(2 * index + 1))
            case ast.ParamValue(param, fitted):
                return Value(self.create_declared_form(param.unit, param.name), float(fitted))
            case ast.Const(unit=unit) if not slots:
                return Value(self.create_declared_form(unit), create_generic_number(0))
            case ast.NonterminalRef() | ast.RandomTerminal():
                return slots.pop()
            case ast.Input(name):
                return Value(self.create_declared_form(self._input_units.get(name)))
            case ast.Parameter(name):
                value = scope[name]
                return value._replace(form=self.create_unknown()) if value.is_polymorphic else value
            case ast.LetRef(name):
                return self.infer_value(self._lets[name])
            case ast.Call():
                return self._inline_call(node, operands)
            case ast.Literal(int() | float() as number):
                if (unit := node.unit if isinstance(node, ast.Quantity) else None) is None and not number:
                    return Value(self.create_unknown(), 0.0, is_polymorphic=True)
                form = self.create_declared_form(unit)
                return Value(form, float(number) if math.isfinite(number) else None)
        return Value()  # a category, text or the result of Python code

    def _inline_call(self, call: ast.Call, operands: Sequence[Value]) -> Value:
        """Return the value of `call`. An error in the function's body is reported at the call."""
        function = self._functions[call.function]
        scope = {
            parameter.name: value for parameter, value in zip(function.parameters, operands, strict=True)
        }
        try:
            return self._fold_nodes(function.body, [], scope)
        except DimensionError as error:
            raise DimensionError(call, f"in `{call.function}`, {error.message}") from None

    def _apply_operator(self, node: ast.OperatorCall, operands: Sequence[Value]) -> Value:
        """Add the constraints of the operator of `node` to `system`, and return its result."""
        result, constraints = DIMENSION_RULES[node.operator]
        exponent = operands[1].number if node.operator == "power" else None
        if exponent is not None:
            self.exponent_slots |= operands[1].slots
            result, constraints = (exponent,), constraints[1:]
        for constraint in constraints:
            forms = [operand.form for operand in compress(operands, constraint)]
            if not self.system.add_equation(forms[0], forms[1] if len(forms) > 1 else {}):
                raise DimensionError(node, self._explain_conflict(node, constraint, forms))
        self.operation_count += 1
        if exponent == ANY_NUMBER:
            return Value(self.create_unknown())
        form = combine_forms(zip(map(_convert_factor, result), (x.form for x in operands), strict=False))
        number = _compute_number(node.operator, [operand.number for operand in operands])
        slots = frozenset([*operand.slots for operand in operands if number is not None])
        is_polymorphic = any(x.is_polymorphic for x in compress(operands, result)) and all(
            x.is_polymorphic for row in constraints if exponent is None for x in compress(operands, row)
        )
        return Value(form, number, slots, is_polymorphic)

    def _explain_conflict(
        self, node: ast.OperatorCall, constraint: Sequence[float], forms: list[Form]
    ) -> str:
        """Return a message on the operands `forms` of `node`, which violate `constraint`."""
        spelling, units = OPERATORS[node.operator].spelling, list(map(self._describe_form, forms))
        if len(units) > 1:
            return (
                f"`{spelling}` needs two values of one unit, but one is {units[0]} and the other {units[1]}"
            )
        if node.operator != "power":
            return f"`{spelling}` needs a dimensionless argument and got {units[0]}"
        role = "base, unless the exponent is a number," if constraint[0] else "exponent"
        return f"`**` needs a dimensionless {role} and got {units[0]}"

    def _describe_form(self, form: Form) -> str:
        return describe_dimension(get_base_exponents(self.system.reduce_form(form)), self._problem)


def _convert_factor(factor: float) -> Fraction | int:
    """Return `factor` as an exact number: the simple fraction that it approximates, if there is one."""
    if factor.is_integer():
        return int(factor)
    fraction = Fraction(factor).limit_denominator(MAX_DENOMINATOR)
    return fraction if math.isclose(fraction, factor, rel_tol=1e-10) else Fraction(factor)


def _compute_number(operator: str, operands: list[float | None]) -> float | None:
    """Return the negation or the quotient of the numbers `operands`, or None for any other operation."""
    match operator, operands:
        case "negate", [float(number)]:
            return number if number == ANY_NUMBER else -number
        case "divide", [float(dividend), float(divisor)] if divisor:
            return ANY_NUMBER if ANY_NUMBER in (abs(dividend / divisor), divisor) else dividend / divisor
    return None
