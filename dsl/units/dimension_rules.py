"""How each built-in operator relates the dimensions of its operands to that of its result."""

from typing import NamedTuple

from gramgp.dsl.operators import OPERATORS

type LinearForm = tuple[float, ...]  # the coefficient of each operand's exponents; omitted ones are 0


class DimensionRule(NamedTuple):
    """The result has the exponents `result`, provided that each of `constraints` is 0."""

    result: LinearForm = ()
    constraints: tuple[LinearForm, ...] = ()


_PRESERVING = DimensionRule((1,))
_ADDITIVE = DimensionRule((1,), ((1, -1),))
_COMPARISON = DimensionRule((), ((1, -1),))

# A literal 0 has any dimension. The rule of `power` does not apply if the exponent is a number `k`: the
# result then has `k` times the exponents of the base.
DIMENSION_RULES = {
    **{name: DimensionRule((), ((1,), (0, 1))[: operator.arity]) for name, operator in OPERATORS.items()},
    **dict.fromkeys(("add", "subtract", "modulo", "min", "max", "fill"), _ADDITIVE),
    **dict.fromkeys(("equal", "unequal", "less", "at_most", "greater", "at_least"), _COMPARISON),
    **dict.fromkeys(("negate", "abs"), _PRESERVING),
    **dict.fromkeys(("sign", "missing"), DimensionRule()),
    "floor_divide": _COMPARISON,
    "multiply": DimensionRule((1, 1)),
    "divide": DimensionRule((1, -1)),
    "sqrt": DimensionRule((0.5,)),
    "if": DimensionRule((0, 1), ((0, 1, -1),)),
}
