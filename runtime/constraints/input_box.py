"""The box of inputs over which requirements are proved."""

from collections.abc import Iterator

import numpy as np
from attrs import frozen

from gramgp.compiler.analysis.enclosures import NEVER, SOMETIMES
from gramgp.compiler.analysis.subdivision import HIGH, LOW, MISSING, SHARE
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.lowering import Lowering
from gramgp.dsl.ast.problem import Variable
from gramgp.dsl.printing.expression_printer import print_name, print_unit
from gramgp.dsl.types import Type
from gramgp.runtime.data.block_executor import BlockExecutor
from gramgp.runtime.data.column import UNSEEN_CATEGORY
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError

END_PROBABILITY = 0.5  # that a coordinate of a sample point is an end of its range, unless all are
MISSING_PROBABILITY = 0.2


@frozen(eq=False)
class InputBox:
    """The range in SI of each input that a grammar reads, by the index of its column.

    A number has its declared range, or else that of the training rows. A Boolean has both values, and a
    category any level, even a new one. An input may be missing if it is in a training row.
    """

    variables: dict[int, Variable]
    bounds: Array  # [column, 4], as `subdivision` reads a box
    is_discrete: Array  # [column]

    def draw_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return random points as [column, point]. The first half are corners. No level is a new one."""
        points = np.zeros((len(self.bounds), count))
        for column, variable in self.variables.items():
            low, high = self.bounds[column, LOW] + (variable.type is Type.CATEGORY), self.bounds[column, HIGH]
            fractions = rng.random(count)
            if variable.type is not Type.CATEGORY:
                is_end = (np.arange(count) < count / 2) | (rng.random(count) < END_PROBABILITY)
                fractions[is_end] = fractions[is_end].round()
            values = low * (1 - fractions) + (high + self.is_discrete[column]) * fractions
            points[column] = np.clip(np.floor(values) if self.is_discrete[column] else values, low, high)
            if self.bounds[column, MISSING] == SOMETIMES:
                points[column, rng.random(count) < MISSING_PROBABILITY] = np.nan
        return points

    def describe_ranges(self) -> Iterator[tuple[Variable, str]]:
        """Yield each numeric input with a text of its name and range, in its declared unit."""
        for column, variable in self.variables.items():
            if variable.type.is_assignable_to(Type.REAL):
                ends, unit = self.bounds[column, [LOW, HIGH]], variable.unit
                low, high = variable.range or (unit.convert_from_si(ends) if unit else ends)
                yield variable, f"{print_name(variable.name)} in {low:.10g}..{high:.10g}{print_unit(unit)}"


def build_input_box(executor: BlockExecutor, train: Dataset | None) -> InputBox:
    """Return the box for the grammar of `executor`. Raises GramgpError if a number has no finite range."""
    lowering = executor.grammar.lowering
    variables = {
        lowering.columns[item.name]: item for item in lowering.problem.inputs if item.name in lowering.columns
    }
    # Encoding assigns the codes of the levels, so it precedes the ranges.
    values = {
        column: executor.encode_column(train.inputs[variable.name]) if train else np.empty(0)
        for column, variable in variables.items()
    }
    bounds, is_discrete = np.zeros((lowering.column_count, 4)), np.zeros(lowering.column_count, np.bool_)
    for column, variable in variables.items():
        bounds[column, [LOW, HIGH]] = _find_range(variable, values[column], lowering)
        bounds[column, MISSING] = SOMETIMES if np.isnan(values[column]).any() else NEVER
        bounds[column, SHARE], is_discrete[column] = 1.0, variable.type is not Type.REAL
    return InputBox(variables, bounds, is_discrete)


def _find_range(variable: Variable, values: Array, lowering: Lowering) -> tuple[float, float]:
    """Return the range in SI of `variable`, whose encoded training `values` may be empty."""
    if variable.type is Type.BOOL:
        return 0.0, 1.0
    if variable.type is Type.CATEGORY:
        return UNSEEN_CATEGORY, len(lowering.categories) - 1
    if variable.range:
        low, high = map(variable.unit.convert_to_si, variable.range) if variable.unit else variable.range
        return low, high
    if not len(present := values[~np.isnan(values)]) or np.isinf(present).any():
        name = print_name(variable.name)
        raise GramgpError(
            f"`require` is proved over the inputs' ranges, and no rows give `{variable.name}` a finite one; "
            f"declare it, as in `input {name}: {variable.type} in 0..10`"
        )
    return present.min(), present.max()
