"""Lowers a loss's `fn` to steps, with its derivative in the prediction by forward-mode differentiation.

Each adjoint formula is linear in `g`, so with an operand's derivative as `g` it gives that operand's share
of the result's derivative.
"""

import math
from typing import NamedTuple

from gramgp.compiler.analysis.autodiff import ADJOINT_PARAMETERS, parse_adjoint_formulas
from gramgp.compiler.ir.lowering import (
    FORWARD_STEP,
    LITERAL_STEP,
    InstructionTemplate,
    Lowering,
    StepBuilder,
    TypedLocation,
)
from gramgp.compiler.operators.semantics import SEMANTICS
from gramgp.dsl.ast.expressions import Call, Parameter
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.loss_functions import PREDICTION_PARAMETER, SLOPE_SUFFIX, TARGET_PARAMETER, LossDefinition
from gramgp.dsl.types import Type

_PREDICTION = 0  # the location of the prediction, which is on top of the stack before the first step
_FOLDED_OPERATORS = ("add", "subtract", "multiply", "divide", "negate")


class LoweredLoss(NamedTuple):
    """Two sequences of steps. The first leaves the loss on top, and the second a loss and its derivative."""

    value_steps: list[InstructionTemplate]
    derivative_steps: list[InstructionTemplate]
    operators: frozenset[str]


class _RecordingBuilder(StepBuilder):
    """Records the graph of its operations, so that it can differentiate it and extract parts of it."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering, [Type.REAL])
        self._operations: dict[int, tuple[str, tuple[int, ...]]] = {}  # by the location of the result

    def push_literal(self, value: float) -> int:
        return self.push_step(LITERAL_STEP, literal=value)

    def _get_literal(self, location: int) -> float | None:
        is_literal = location > _PREDICTION and location not in self._operations
        return self.steps[location - 1].literal if is_literal else None

    def push_operator(self, name: str, *locations: int, is_shared: bool = True) -> int:
        """Append the operator, unless it is arithmetic on literals or a multiplication by 1."""
        literals = list(map(self._get_literal, locations))
        if name in _FOLDED_OPERATORS and None not in literals:
            return self.push_literal(float(SEMANTICS[name].evaluate(*literals)))
        if name == "multiply" and 1 in literals:
            return locations[literals[0] == 1]
        result = super().push_operator(name, *locations)
        self._operations[result] = name, locations
        return result

    def push_derivative(self, result: int) -> int:
        """Append the derivative of every value so far, and return the location of that of `result`."""
        bodies = parse_adjoint_formulas(frozenset(self.lowering.operators))[1]
        derivatives, zero = {_PREDICTION: self.push_literal(1.0)}, self.push_literal(0.0)
        for location, (name, operands) in sorted(self._operations.items()):
            terms = []
            for operand, formula in zip(operands, SEMANTICS[name].adjoints, strict=False):
                if formula and operand in derivatives:
                    values = (operands[0], operands[-1], location, derivatives[operand])
                    arguments = (TypedLocation(value, Type.REAL) for value in values)
                    scope = dict(zip(ADJOINT_PARAMETERS, arguments, strict=True))
                    terms.append(self.lower_expression(bodies[formula], scope).location)
            if terms and name == "if":  # a product with the condition would keep a NaN of the other branch
                branches = (derivatives.get(operand, zero) for operand in operands[1:])
                derivatives[location] = self.push_operator(name, operands[0], *branches)
            elif terms:
                derivatives[location] = self.push_operator("add", *terms) if len(terms) > 1 else terms[0]
        return derivatives.get(result, zero)

    def extract_steps(self, results: list[int], lowering: Lowering) -> list[InstructionTemplate]:
        """Return only the steps that `results` need, followed by steps that push `results` in order."""
        needed, builder, moved = set(results), StepBuilder(lowering, [Type.REAL]), dict[int, int]()
        for location, (_, operands) in sorted(self._operations.items(), reverse=True):
            needed.update(operands if location in needed else ())
        for location in sorted(needed):
            if location in self._operations:
                name, operands = self._operations[location]
                moved[location] = builder.push_operator(name, *(moved[operand] for operand in operands))
            else:
                literal = self._get_literal(location)
                moved[location] = (
                    location if literal is None else builder.push_step(LITERAL_STEP, literal=literal)
                )
        for result in results:
            builder.push_step(FORWARD_STEP, moved[result], is_shared=False)
        return builder.steps


def lower_loss(
    definition: LossDefinition, target_column: int, minimum_column: int | None, needs_value: bool
) -> LoweredLoss:
    """Return the steps of a row's loss, minus the value in any `minimum_column`, and of its derivative.

    The loss is not finite where the prediction is not, even if a user's `fn` ignores the prediction there.
    Unless `needs_value`, the derivative's steps save time by pushing infinity as the loss.
    """
    problem = Problem((), functions=definition.functions)
    builder, lowering = _RecordingBuilder(Lowering(problem)), Lowering(problem)
    locations = {TARGET_PARAMETER: ~target_column, PREDICTION_PARAMETER: _PREDICTION}
    scope = {name: TypedLocation(location, Type.REAL) for name, location in locations.items()}
    call = definition.build_call(*map(Parameter, locations))
    value = builder.lower_expression(call, scope).location
    if definition.is_builtin:
        derivative = builder.lower_expression(
            Call(call.function + SLOPE_SUFFIX, call.arguments), scope
        ).location
    else:
        derivative = builder.push_derivative(value)
        value = builder.push_operator(
            "add", value, builder.push_operator("subtract", _PREDICTION, _PREDICTION)
        )
    if minimum_column is not None:
        value = builder.push_operator("subtract", value, ~minimum_column)
    results = [value if needs_value else builder.push_literal(math.inf), derivative]
    steps = builder.extract_steps([value], lowering), builder.extract_steps(results, lowering)
    return LoweredLoss(*steps, frozenset(lowering.operators))
