"""The relation between the dimensions of a production's slots and that of its result."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.units.inference import DimensionError, DimensionInference, Value, create_generic_number
from gramgp.dsl.units.linear_system import BASE_COUNT, Form, LinearSystem, create_form
from gramgp.dsl.units.packed_dimensions import unpack_dimension


class Wildcard(Enum):
    """A state that is not one dimension."""

    FREE = auto()  # the derivation takes any dimension, because of a `[?]` constant or a 0
    VARIABLE = auto()  # in the argument of `compute_signature`, a dimension that is not given yet


class Number(NamedTuple):
    """The state of a derivation that is a dimensionless number, which matters in an exponent."""

    value: float


type State = int | Number | Wildcard  # what is known of a derivation; an `int` is a packed dimension

FITTED = Number(create_generic_number(0))  # a fitted constant


class Signature(NamedTuple):
    """The dimensions of a production, as forms in which slot `i` is the variable `BASE_COUNT + i`.

    `dependent` holds the dimension that some slots must have, by index and in terms of the earlier slots that
    are not among them. `result` is None if it is free, and `number` is None unless the result is one.
    """

    dependent: Mapping[int, Form]
    result: Form | None
    number: Number | None


def infer_production(inference: DimensionInference, body: ast.Expression, states: Sequence[State]) -> Value:
    """Return the value of `body` if its slots have `states`. Raises DimensionError."""
    values = []
    for index, (slot, state) in enumerate(zip(ast.get_slots(body), states, strict=True)):
        if isinstance(slot, ast.Param):
            continue
        if isinstance(state, Number):
            number = create_generic_number(2 * index) if state == FITTED else state.value
            values.append(Value({}, number, frozenset([index])))
        elif state is Wildcard.FREE:
            values.append(Value(inference.create_unknown()))
        elif state is Wildcard.VARIABLE:
            values.append(Value({BASE_COUNT + index: Fraction(1)}))
        else:
            values.append(Value(create_form(unpack_dimension(state))))
    return inference.infer_value(body, values)


def compute_signature(problem: Problem, body: ast.Expression, states: Sequence[State]) -> Signature | None:
    """Return the signature of `body` if its slots have `states`, or None if that is never consistent."""
    inference, slot_end = DimensionInference(problem, len(states)), BASE_COUNT + len(states)
    try:
        value = infer_production(inference, body, states)
    except DimensionError:
        return None
    solutions, result = inference.system.solutions, inference.system.reduce_form(value.form)
    is_free, number = max(result, default=0) >= slot_end, None
    if value.number is not None and (is_free or not result):
        number = FITTED if FITTED in states and math.isfinite(value.number) else Number(value.number)
    dependent = {pivot - BASE_COUNT: solutions[pivot] for pivot in sorted(solutions) if pivot < slot_end}
    return Signature(dependent, None if is_free else result, number)


def find_numeric_slots(problem: Problem, body: ast.Expression) -> tuple[frozenset[int], frozenset[int]]:
    """Return the indices of the slots of `body` that can make an exponent a number, and `body` itself one."""
    inference = DimensionInference(problem)
    inference.system = LinearSystem(first_unknown=0)  # in which no equation is a contradiction
    value = infer_production(inference, body, [Number(1.0)] * len(ast.get_slots(body)))
    return frozenset(inference.exponent_slots), value.slots
