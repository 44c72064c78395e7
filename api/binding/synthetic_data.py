"""Generates a dataset for a problem whose target is a formula."""

from collections.abc import Mapping

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.problem import Problem, Variable
from gramgp.dsl.config.settings import MAX_CASES, Settings
from gramgp.dsl.printing.expression_printer import print_name
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import convert_output
from gramgp.runtime.data.column import Column, convert_column_to_si
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.memory_checks import require_memory
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.support.errors import GramgpError

DEFAULT_ROW_COUNT = 500


def generate_dataset(problem: Problem, settings: Settings, rng: np.random.Generator) -> Dataset:
    """Return the truth table if all inputs are boolean and `cases` is unset, and otherwise random rows.

    Raises `GramgpError` if the rows would not fit in memory, or an input has no range to draw from.
    """
    inputs = problem.inputs
    if settings.cases is None and all(variable.type is Type.BOOL for variable in inputs):
        hint = "`set cases = N` draws a sample of them"
        if (count := 2 ** len(inputs)) > MAX_CASES:
            raise GramgpError(
                f"a truth table of {len(inputs)} inputs exceeds the limit of {MAX_CASES:,} rows; {hint}"
            )
        require_memory(count * (3 * len(inputs) + 32), f"a truth table of {count:,} rows", hint)
        arrays = [np.tile(np.repeat([False, True], 2**bit), count >> (bit + 1)) for bit in range(len(inputs))]
    else:
        count = settings.cases or DEFAULT_ROW_COUNT
        require_memory(count * (24 * len(inputs) + 32), f"`cases = {count}`", "lower it")
        arrays = [_draw_input_values(variable, count, rng) for variable in inputs]
    columns = {
        variable.name: convert_column_to_si(_create_column(variable.type, values), variable.unit)
        for variable, values in zip(inputs, arrays, strict=True)
    }
    return Dataset(columns, compute_target_column(problem, columns, count))


def _create_column(value_type: Type, values: Array) -> Column:
    return Column(value_type, values, (False, True) if value_type is Type.BOOL else ())


def _draw_input_values(variable: Variable, count: int, rng: np.random.Generator) -> Array:
    """Return `count` uniformly distributed values from the declared range of `variable`."""
    if variable.type is Type.BOOL:
        return rng.integers(0, 2, count, np.bool_)
    if variable.type is Type.CATEGORY:
        raise GramgpError(f"the category `{variable.name}` needs a table: give one with `data` or --data")
    if variable.range is None or not np.isfinite(variable.range).all():
        example = f"input {print_name(variable.name)}: {variable.type} in 0..10"
        raise GramgpError(f"to generate rows, `{variable.name}` needs a finite range, as in: {example}")
    low, high = variable.range
    if variable.type is Type.INT:
        return rng.integers(int(low), int(high), count, endpoint=True).astype(np.float64)
    fractions = rng.random(count)
    return np.clip((1 - fractions) * low + fractions * high, low, high)


def compute_target_column(problem: Problem, inputs: Mapping[str, Column], row_count: int) -> Column:
    """Evaluate the target's formula on the SI `inputs`, and return it in the target's unit.

    Raises `GramgpError` if it is not finite on some row.
    """
    assert problem.target is not None and problem.target.formula is not None
    evaluator = BatchEvaluator([convert_output(problem.target.formula, problem)], problem)
    [values] = evaluator.evaluate(inputs, row_count)
    if (invalid_rows := np.flatnonzero(~np.isfinite(values))).size:
        units = problem.input_units
        row = ", ".join(
            f"{name} = {units[name].recover_value(column.values[invalid_rows[0]]):g}"
            for name, column in inputs.items()
        )
        raise GramgpError(f"the formula for `{problem.target.name}` is not finite at {row or 'all'}")
    if problem.target.type is Type.CATEGORY:
        codes, values = np.unique(values, return_inverse=True)
        labels = tuple(evaluator.categories[int(code)] for code in codes)
        return Column(Type.CATEGORY, values.astype(np.float64), labels)
    return _create_column(problem.target.type, values)
