"""The text that tells a reader which units a model's formula, predictions and inputs are in."""

from gramgp.dsl.ast.problem import NamedConstant, Problem, Variable
from gramgp.dsl.ast.unit import DIMENSIONLESS, Unit, format_dimension
from gramgp.dsl.printing.expression_printer import print_name, print_unit, quote_if_unprintable
from gramgp.dsl.units.conversion import get_output_unit
from gramgp.runtime.ensemble.predictor import Predictor


def describe_conversions(model: Predictor) -> str:
    """Return the line that says that the formula is in SI, or "" if no column of its problem is converted."""
    output_unit = get_output_unit(model.problem)
    if output_unit.is_si and all(item.unit.is_si for item in model.problem.inputs if item.unit):
        return ""
    names = {*expert.params for expert in model.experts} if model.problem.constants else set()
    params = [constant for constant in model.problem.constants if constant.name in names]
    arguments: list[Variable | NamedConstant] = [*model.inputs, *params]
    inputs = [
        f"{quote_if_unprintable(print_name(item.name))} {_describe_si_unit(item.unit)}"
        for item in arguments
        if item.unit and not item.unit.is_si
    ]
    clauses = [f"takes {', '.join(inputs)}"] if inputs else []
    if (target := model.problem.target) and target.unit:
        clauses.append(
            f"gives {quote_if_unprintable(print_name(target.name))} {_describe_si_unit(target.unit)}"
        )
    details = f": it {', and '.join(clauses)}" if clauses else ""
    predictions = "" if output_unit.is_si else f" Predictions and losses use {output_unit.text}."
    return f"The formula is in SI{details}.{predictions}"


def _describe_si_unit(unit: Unit) -> str:
    dimension = unit.dimension or DIMENSIONLESS
    return "as a pure number" if dimension == DIMENSIONLESS else f"in {format_dimension(dimension)}"


def print_column_unit(name: str, problem: Problem) -> str:
    """Return the unit of the input or target `name` in brackets after a space, or "" if it has none."""
    columns = filter(None, (*problem.inputs, problem.target))
    return print_unit(next((column.unit for column in columns if column.name == name), None))
