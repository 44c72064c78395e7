"""The units that an export takes and returns, which it names in a comment."""

from collections.abc import Callable

from gramgp.dsl.ast.problem import Target, Variable
from gramgp.dsl.ast.unit import Unit
from gramgp.runtime.ensemble.predictor import Predictor


def list_column_units(model: Predictor) -> list[tuple[Variable | Target, Unit]]:
    """Return each input of `model` that has a unit, then the target if it has one, with that unit."""
    columns: list[Variable | Target | None] = [*model.inputs, model.problem.target]
    return [(column, column.unit) for column in columns if column and column.unit]


def describe_column_units(model: Predictor, quote: Callable[[str], str]) -> list[str]:
    """Return a sentence for each of `list_column_units`. `quote` must make any text safe in the comment."""
    return [
        f"The {'prediction of' if isinstance(column, Target) else 'input'} {quote(column.name)} "
        f"is in {quote(unit.text)}."
        for column, unit in list_column_units(model)
    ]
