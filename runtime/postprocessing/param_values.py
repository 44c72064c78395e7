"""Gives the `param`s of a finished formula their final values."""

import numpy as np
from attrs import evolve

from gramgp.compiler.ir.flat_tree import Tree
from gramgp.dsl.analysis.params import list_param_values, replace_param_values
from gramgp.dsl.ast.expressions import ParamValue
from gramgp.dsl.ast.unit import UNITLESS
from gramgp.runtime.ensemble.training import create_loss_model
from gramgp.runtime.fitness.param_evaluator import ParamEvaluator
from gramgp.runtime.model.program import Program
from gramgp.runtime.postprocessing.constant_rounding import compute_loss_limit
from gramgp.support.rounding import round_to_digits

DIGIT_COUNTS = range(4, 16)


def fit_param_values(tree: Tree, program: Program, evaluator: ParamEvaluator) -> Program | None:
    """Return `program`, whose derivation is `tree`, with its `param`s fitted to the rows of `evaluator`.

    With `simplify`, they have the fewest digits that keep the loss. None means that they break a constraint.
    """
    rows, settings = evaluator.dataset, evaluator.settings

    def build_program(values: list[ParamValue]) -> Program:
        return evolve(program, expression=replace_param_values(program.expression, values))

    def compute_loss(values: list[ParamValue]) -> float:
        loss = create_loss_model(build_program(values), rows, settings.loss).compute_loss(rows)
        return evaluator.scale.convert_reported(loss) if evaluator.scale else loss

    if not evaluator.satisfies_constraints(tree, values := evaluator.fit_values(tree)):
        return None
    if settings.simplify and values and (loss := compute_loss(values)) < np.inf:
        limit = compute_loss_limit(loss, evaluator)
        for count in DIGIT_COUNTS:
            rounded = [_round_param(value, count) for value in values]
            if compute_loss(rounded) <= limit and evaluator.satisfies_constraints(tree, rounded):
                return build_program(rounded)
    return build_program(values)


def _round_param(value: ParamValue, digit_count: int) -> ParamValue:
    """Return `value` with each number rounded in its declared unit, and within its bounds."""
    param, unit = value.param, value.param.unit or UNITLESS

    def round_number(number: float) -> float:
        rounded = unit.convert_to_si(round_to_digits(unit.convert_from_si(number), digit_count))
        return float(min(max(rounded, param.low), param.high))

    return evolve(
        value, value=round_number(value.value), level_values=tuple(map(round_number, value.level_values))
    )


def describe_equal_levels(program: Program) -> list[str]:
    """Return a note for each `per` param of `program` that has the same value in all of several levels."""
    return [
        f"`{value.name}` has the same value for every level of `{value.param.group}`: either the levels do "
        "not differ, or it is only compared, and so has no derivative to be fitted by"
        for value in list_param_values(program.expression)
        if len(value.levels) > len(set(value.level_values)) == 1
    ]
