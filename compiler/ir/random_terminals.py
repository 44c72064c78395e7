"""Expands each random terminal, such as `const()` or `split()`, into the productions of its own symbol."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import field, frozen

from gramgp.compiler.ir import production_tables as tables
from gramgp.compiler.ir.lowering import CategoryTerminal, Lowering
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import find_matching_inputs
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError


@frozen
class TerminalDomains:
    """The values in the training data from which `label()` and `split()` sample."""

    classes: tuple[str, ...] = ()  # the labels of a category target
    values: Mapping[str, Sequence[float] | Sequence[str]] = field(factory=dict)  # by input, sorted


class ProductionBody(NamedTuple):
    """A production's expression, with the kind and range of its node's value, as in PRODUCTION_DTYPE.

    If the node holds a value, the one random terminal in `body` stands for that value.
    """

    body: ast.Expression
    value: int = tables.NO_VALUE
    low: float = 0.0
    high: float = 0.0


def expand_random_terminal(
    terminal: ast.RandomTerminal, lowering: Lowering, domains: TerminalDomains, choices: list[float]
) -> list[ProductionBody]:
    """Return the productions of `terminal`, and append the values that they sample from to `choices`.

    Raises `GramgpError` if `terminal` is `split()` or `label()` and `domains` has no values for it.
    """
    match terminal:
        case ast.Const(low, high):
            return [ProductionBody(terminal, tables.REAL_VALUE, low, high)]
        case ast.Integer(low, high):
            return [ProductionBody(terminal, tables.INTEGER_VALUE, low, high)]
        case ast.AnyColumn():
            inputs = find_matching_inputs(terminal, lowering.problem)
            return [ProductionBody(ast.Input(variable.name)) for variable in inputs]
        case ast.Label() if lowering.get_slot_type(terminal) is Type.BOOL:
            if lowering.bit_parallel:
                return [ProductionBody(ast.Literal(False)), ProductionBody(ast.Literal(True))]
            return [ProductionBody(terminal, tables.CLASS_VALUE, 0, 1)]
        case ast.Label() if domains.classes:
            return [ProductionBody(terminal, tables.CLASS_VALUE, 0, len(domains.classes) - 1)]
        case ast.Split() if splits := _list_splits(lowering, domains, choices):
            return splits
    name = "split" if isinstance(terminal, ast.Split) else "label"
    raise GramgpError(f"`{name}()` takes its values from a table: give one with `data` or --data")


def _list_splits(lowering: Lowering, domains: TerminalDomains, choices: list[float]) -> list[ProductionBody]:
    """Return a comparison for each input with values, and append its thresholds or codes to `choices`."""
    splits = []
    for variable in lowering.problem.inputs:
        column, values = ast.Input(variable.name), domains.values.get(variable.name, ())
        if variable.type is Type.BOOL:
            splits.append(ProductionBody(ast.OperatorCall("equal", (column, ast.Literal(True)))))
        elif len(values):
            start = len(choices)
            if variable.type is Type.CATEGORY:
                body = ast.OperatorCall("equal", (column, CategoryTerminal()))
                choices += sorted(lowering.encode_category(str(value)) for value in values)
            else:
                threshold = ast.Integer(0, 0) if variable.type is Type.INT else ast.Const()
                body = ast.OperatorCall("at_most", (column, threshold))
                choices.extend(values[:-1] if len(values) > 1 else values)  # type: ignore[arg-type]
            splits.append(ProductionBody(body, tables.LISTED_VALUE, start, len(choices)))
    return splits
