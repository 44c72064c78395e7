"""SQL for engines that raise an error on overflow, on division by zero or outside a function's domain."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import ClassVar

from attrs import evolve

from gramgp.dsl.ast.expressions import Input, Literal
from gramgp.dsl.types import Type
from gramgp.exports.operator_syntax import ATOM, POWER, PRODUCT, SIGN, Fragment, Syntax, get_syntax
from gramgp.exports.targets.sql import guards
from gramgp.exports.targets.sql.emitter import SqlEmitter
from gramgp.exports.targets.sql.scoped_emitter import MAX_REPEATED_LENGTH
from gramgp.exports.targets.sql.translation import quote_name, transpile_template
from gramgp.exports.value_range import ValueRange, compute_range
from gramgp.support.rounding import round_to_digits

_DOUBLE_LITERAL = re.compile(r"\d[\d.]*e[-+]?\d+")
_MIN_PRODUCT = 1e-320  # a product of at least this magnitude does not round to zero
_DIVIDE = Syntax("$a / $b", PRODUCT, (PRODUCT, SIGN))


class GuardedEmitter(SqlEmitter):
    """Guards each operator, unless the ranges of its operands show that it cannot fail. NaN is NULL."""

    COMPUTES_NAN = False
    TEMPLATES: ClassVar[Mapping[str, str]] = guards.GUARDED_TEMPLATES
    INFINITY: ClassVar[str]
    REJECTS_UNDERFLOW: ClassVar = False

    def translate_template(self, template: str) -> str:
        return self._format_doubles(transpile_template(template, self.DIALECT))

    def quote_name(self, name: str) -> str:
        return quote_name(name, self.DIALECT)

    def format_finite_number(self, value: float) -> str:
        return super().format_number(value)

    def format_number(self, value: float) -> str:
        return "-" * (value < 0) + self.INFINITY if math.isinf(value) else self.format_finite_number(value)

    def emit_literal(self, value: bool | float | str) -> Fragment:
        literal = super().emit_literal(value)
        return (
            literal
            if isinstance(value, str)
            else evolve(literal, value_range=ValueRange.from_constant(value))
        )

    def emit_pi(self) -> Fragment:
        """Return a literal, because BigQuery has no `PI()` and MySQL formats its result with 7 digits."""
        return self.emit_literal(math.pi)

    def assign_if_long(self, value: Fragment, repetitions: int = 1) -> Fragment:
        if isinstance(value.leaf, Input) and (repetitions - 1) * len(value.text) > MAX_REPEATED_LENGTH:
            return self.assign_variable(value, "input")
        return super().assign_if_long(value, repetitions)

    def emit_op(self, operator: str, *operands: Fragment) -> Fragment:
        if operator == "power" and operands[1].leaf in (Literal(2), Literal(2.0)):
            return self.emit_op("multiply", *[self.assign_if_long(operands[0])] * 2)
        if operator in ("modulo", "floor_divide"):
            return self._emit_floor_division(operator, *map(self.assign_if_long, operands))
        if operator == "multiply" and isinstance(operands[1].leaf, Literal):
            operands = operands[::-1]
        result = super().emit_op(operator, *operands)
        if not result.type.is_assignable_to(Type.REAL):
            return result
        return evolve(result, value_range=compute_range(operator, [x.value_range for x in operands]))

    def select_syntax(self, operator: str, operands: Sequence[Fragment]) -> Syntax:
        if operator not in self.TEMPLATES:
            return super().select_syntax(operator, operands)
        if operator in ("multiply", "divide"):
            return self._select_product_syntax(operator, operands)
        magnitude = min(operand.value_range.magnitude for operand in operands)
        if operator in ("add", "subtract") and magnitude < guards.MAX_SUMMAND:
            return get_syntax(self.TARGET, operator)
        if operator in ("exp", "sigmoid") and magnitude < guards.MAX_LOG - 10:
            return get_syntax(self.TARGET, operator)
        return self._translate_syntax(self.TEMPLATES[operator])

    def _select_product_syntax(self, operator: str, operands: Sequence[Fragment]) -> Syntax:
        """Return the syntax of `multiply` or `divide` with only the guards that `operands` require."""
        ranges = [operand.value_range for operand in operands]
        result = compute_range(operator, ranges)
        can_overflow = math.isinf(result.magnitude) or any(math.isinf(x.magnitude) for x in ranges)
        can_underflow = self.REJECTS_UNDERFLOW and result.min_nonzero < _MIN_PRODUCT
        is_product = operator == "multiply"
        unguarded = get_syntax(self.TARGET, operator) if is_product else _DIVIDE
        if not (can_overflow or can_underflow):
            return unguarded
        constant, operand = (operands[0], "$b") if is_product else (operands[1], "$a")
        if not (
            isinstance(constant.leaf, Literal) and 1e-300 < abs(value := constant.value_range.low) < 1e300
        ):
            return self._translate_syntax(self.TEMPLATES[operator])
        factor, branches = value if is_product else 1 / value, []
        if can_overflow:
            limit = sys.float_info.max / abs(factor) * (1 - 1e-15)
            infinity = self.format_number(math.copysign(math.inf, factor))
            test = f"ABS({operand}) >= {self.format_number(limit if abs(factor) > 1 else math.inf)}"
            branches.append(f"WHEN {test} THEN SIGN({operand}) * {infinity}")
        if can_underflow and abs(factor) < 1:
            limit = round_to_digits(_MIN_PRODUCT / abs(factor), 1)
            zero = f"{operand} * {math.copysign(0, factor)}"
            branches.append(f"WHEN ABS({operand}) < {self.format_number(limit)} THEN {zero}")
        template = f"CASE {' '.join(branches)} ELSE {unguarded.template} END"
        return Syntax(template, ATOM, (SIGN, SIGN)) if branches else unguarded

    def _emit_floor_division(self, operator: str, dividend: Fragment, divisor: Fragment) -> Fragment:
        """Return the result of `modulo` or `floor_divide`."""
        quotient = self.assign_variable(self.emit_op("divide", dividend, divisor))
        syntax = self._translate_syntax(guards.REMAINDER)
        remainder = self.apply_syntax(syntax, [dividend, divisor, quotient], Type.REAL)
        if operator == "modulo":
            template, operands = guards.MODULO, [remainder, divisor]
        else:
            template, operands = guards.FLOOR_QUOTIENT, [remainder, divisor, quotient]
        result = self.apply_syntax(self._translate_syntax(template), operands, Type.REAL)
        is_integer = dividend.type is divisor.type is Type.INT
        return self.apply_syntax(self.INT_RANGE_CHECK, [result], Type.INT) if is_integer else result

    def _translate_syntax(self, template: str) -> Syntax:
        """Return the syntax of the guarded `template`, in which a signed operand is parenthesized."""
        precedence = ATOM if template.startswith("CASE") else PRODUCT
        return Syntax(self.translate_template(template), precedence, (POWER,) * 3)

    def _format_doubles(self, template: str) -> str:
        return _DOUBLE_LITERAL.sub(lambda match: self.format_number(float(match[0])), template)
