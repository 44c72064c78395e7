"""Binds a problem's inputs to the columns of a table, and reads those columns with known encodings."""

from collections.abc import Container, Iterable, Mapping
from itertools import product

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import UserLabel
from gramgp.dsl.ast.problem import Problem, Variable
from gramgp.dsl.diagnostics import ProblemError
from gramgp.dsl.frontend import bind_problem
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import UNSEEN_CATEGORY, Column, convert_column_to_si
from gramgp.support.errors import GramgpError
lazy from gramgp.tables import Table, TableProfile

Labels = tuple[UserLabel, ...]


def bind_columns(problem: Problem, table: Table) -> tuple[Problem, list[str]]:
    """Return `problem` with the columns of `table` as inputs, unless it declares any, and notes for the user.

    Integer columns become `real`, which does not overflow at 2**53. If the grammar then fails to type-check
    they stay `int`, and failing that, those that hold only 0 and 1 become `bool`. Each choice is first tried
    with the integer `per` columns as categories. Raises ProblemError if every choice fails.
    """
    if not problem.is_unbound:
        return problem, list(table.notes)
    target_name = problem.target.name if problem.target else None
    non_inputs = [*problem.ignored, *problem.weighting_columns, *filter(None, [target_name])]
    profile = include_columns(table.survey(non_inputs), table, {variable.name for variable in problem.inputs})
    notes = [*profile.notes, *(f"left out `{name}`: {reason}" for name, reason in profile.left_out.items())]
    types = {**profile.types, **dict.fromkeys(non_inputs, Type.UNKNOWN)}
    integers = [name for name, column_type in types.items() if column_type is Type.INT]
    booleans = [name for name in integers if np.isin(np.nan_to_num(table.column(name).values), (0, 1)).all()]
    errors = {}
    choices = (integers, Type.REAL), (integers, Type.INT), (booleans, Type.BOOL)
    groups = {constant.group: Type.CATEGORY for constant in problem.constants if constant.group in integers}
    for categories, (names, column_type) in product([groups, {}] if groups else [{}], choices):
        try:
            return bind_problem(problem, types | dict.fromkeys(names, column_type) | categories), notes
        except ProblemError as error:
            errors[column_type] = error
    raise errors[Type.INT]


def include_columns(profile: TableProfile, table: Table, names: Container[str]) -> TableProfile:
    """Return `profile` with the excluded columns that are in `names` included, with their inferred types."""
    excluded = {name: reason for name, reason in profile.left_out.items() if name not in names}
    types = {
        name: profile.types.get(name) or table.column(name).type
        for name in table.column_names
        if name in profile.types or (name in profile.left_out and name in names)
    }
    return evolve(profile, types=types, left_out=excluded)


def read_training_columns(table: Table, variables: Iterable[Variable]) -> dict[str, Column]:
    """Return the column of each of `variables` in SI, with the categories that `table` has."""
    return {var.name: convert_column_to_si(table.column(var.name, var.type), var.unit) for var in variables}


def read_input_columns(
    table: Table, variables: Iterable[Variable], known_labels: Mapping[str, Labels]
) -> dict[str, Column]:
    """Return the SI column of each of `variables` in a new table, with categories as in `known_labels`."""
    columns = {}
    for var in variables:
        column = read_encoded_column(table, var.name, widen_integer(var.type), known_labels.get(var.name))
        columns[var.name] = convert_column_to_si(column, var.unit)
    return columns


def widen_integer(column_type: Type) -> Type:
    """Return `real` for `int`, and any other type unchanged: new rows may hold fractions in such a column."""
    return Type.REAL if column_type is Type.INT else column_type


def read_encoded_column(table: Table, name: str, column_type: Type, known_labels: Labels | None) -> Column:
    """Return the column `name`, in which `known_labels` have the first codes and new categories the rest."""
    column = table.column(name, column_type, known_labels or None)
    if column_type is not Type.CATEGORY or not (is_unseen := column.values == UNSEEN_CATEGORY).any():
        return column
    inferred = table.column(name, column_type)
    is_new = is_unseen & ~np.isnan(inferred.values)
    codes, indices = np.unique(inferred.values[is_new], return_inverse=True)
    values = np.where(is_unseen, np.nan, column.values)
    values[is_new] = len(column.labels) + indices
    return Column(column_type, values, (*column.labels, *(inferred.labels[int(code)] for code in codes)))


def read_row_weights(table: Table, name: str) -> Array:
    """Return the column `name` as weights. Raises GramgpError at the first negative or missing one."""
    weights = table.column(name, Type.REAL).values
    if (invalid := np.flatnonzero(~(weights >= 0))).size:
        location = table.locate_row(invalid[0])
        raise GramgpError(f"{table.name}, {location}, column `{name}`: a weight must be 0 or more")
    return weights
