"""The length in nats of the structure of a system of equations, which is its negative log prior."""

import math
from collections.abc import Sequence

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall
from gramgp.runtime.dynamics.equations import is_number, split_terms

# Most laws of motion, kinetics and ecology are polynomials of low degree, so other operators cost more.
OPERATOR_NATS = {
    "add": 2.0,
    "subtract": 2.0,
    "negate": 0.0,
    "multiply": 1.0,
    "divide": 3.0,
    "sin": 3.0,
    "cos": 3.5,
}
OTHER_OPERATOR_NATS = 5.0
UNIT_NATS = 1.0  # for a coefficient of magnitude 1, whether it is fitted or absent
INPUT_NATS = 0.5  # in addition to the choice among the inputs
DEGREE_NATS = 1.5  # for each unit of an integer exponent above 1
REPEATED_TERM_NATS = 2.0  # for a term of an earlier equation, such as a flow from one state to another
OFFSET_NATS = 0.5


def measure_expression(expression: Expression, input_count: int) -> float:
    """Return the length of `expression`, without the values of its constants. A coefficient adds nothing."""
    match expression:
        case Input():
            return INPUT_NATS + math.log(input_count)
        case OperatorCall("multiply", (factor, term)) if is_number(factor):
            return measure_expression(term, input_count)
        case OperatorCall("multiply" | "divide", (term, factor)) if is_number(factor):
            return measure_expression(term, input_count)
        case OperatorCall("power", (base, Literal(int(exponent)))) if exponent > 1:
            return measure_expression(base, input_count) + DEGREE_NATS * (exponent - 1)
        case OperatorCall(operator, _):
            length = OPERATOR_NATS.get(operator, OTHER_OPERATOR_NATS)
        case _:
            length = OTHER_OPERATOR_NATS if isinstance(expression, ast.Call) else OFFSET_NATS
    return length + sum(measure_expression(part, input_count) for part in ast.get_arguments(expression))


def _count_unit_terms(expression: Expression) -> int:
    """Return the number of terms of the expanded sum `expression` that have no fitted coefficient."""
    match expression:
        case OperatorCall("add" | "subtract" | "negate", terms):
            return sum(map(_count_unit_terms, terms))
        case OperatorCall("multiply" | "divide", factors):
            return math.prod(map(_count_unit_terms, factors))
    return int(not isinstance(expression, ast.Const))


class SystemPrior:
    """Measures systems on `input_count` inputs. It caches the measurements of each template."""

    def __init__(self, input_count: int) -> None:
        self._input_count = input_count
        self._cache: dict[Expression, tuple[float, dict[Expression, float]]] = {}

    def measure_system(self, templates: Sequence[Expression]) -> float:
        """Return the length of the equations `templates`, in which a repeated term is a short reference."""
        total, earlier_terms = 0.0, set[Expression]()
        for template in templates:
            if template not in self._cache:
                terms = {term: measure_expression(term, self._input_count) for term in split_terms(template)}
                length = measure_expression(template, self._input_count)
                self._cache[template] = length + UNIT_NATS * _count_unit_terms(template), terms
            length, terms = self._cache[template]
            savings = (max(terms[term] - REPEATED_TERM_NATS, 0) for term in terms if term in earlier_terms)
            total += length - sum(savings)
            earlier_terms.update(terms)
        return total
