"""Builds a problem's dataset from the rows of a table."""

import numpy as np

from gramgp.binding.columns import (
    read_encoded_column,
    read_input_columns,
    read_training_columns,
)
from gramgp.binding.noise_columns import add_row_weights
from gramgp.binding.synthetic_data import compute_target_column
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.analysis.reachability import collect_leaves, find_used_inputs
from gramgp.dsl.ast.expressions import Split
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count
from gramgp.tables.column_profiling import describe_suspect_labels
lazy from gramgp.tables import Table

MAX_CLASSES = 1000


def build_table_dataset(
    problem: Problem, table: Table, reference: Dataset | None = None
) -> tuple[Dataset, Array, list[str]]:
    """Return the usable rows as a dataset, their indices in `table`, and notes on the other rows.

    The inputs keep their missing values. For a test table, `reference` is the training set, whose category
    codes are reused. Raises GramgpError if the target has too many classes, or if no row is usable.
    """
    assert problem.target is not None
    target_name, used_names = problem.target.name, find_used_inputs(problem)
    is_computed = problem.target.formula is not None and target_name not in table
    variables = [variable for variable in problem.inputs if is_computed or variable.name in used_names]
    if reference is None:
        inputs = read_training_columns(table, variables)
    else:
        known_labels = {name: column.labels for name, column in reference.inputs.items()}
        inputs = read_input_columns(table, variables, known_labels)
    if is_computed:
        target = compute_target_column(problem, inputs, table.row_count)
    else:
        classes = reference.target.labels if reference else None
        target = read_encoded_column(table, target_name, problem.target.type, classes)
    if (count := len(target.labels)) > MAX_CLASSES:
        raise GramgpError(f"the target `{target_name}` has {count:,} classes; the limit is {MAX_CLASSES:,}")
    dataset = Dataset({name: inputs[name] for name in used_names}, target)
    dataset = add_row_weights(dataset, problem, table, is_training=reference is None)
    row_indices, notes = find_usable_rows(dataset, table)
    # The notes of the training table are reported when it is bound.
    table_notes = describe_suspect_labels(target_name, target) if reference is None else table.notes
    return dataset.take(row_indices) if notes else dataset, row_indices, [*table_notes, *notes]


def collect_terminal_domains(problem: Problem, table: Table | None) -> TerminalDomains:
    """Return the values of `table` that `split()` can draw, for a problem that has no target."""
    if table is None or Split() not in collect_leaves(problem):
        return TerminalDomains()
    inputs = read_training_columns(table, problem.inputs)
    return Dataset(inputs, Column(Type.REAL, np.zeros(table.row_count))).find_terminal_domains(problem)


def find_usable_rows(dataset: Dataset, table: Table) -> tuple[Array, list[str]]:
    """Return the indices of the rows that have a target and a positive weight, and notes on the others.

    Raises GramgpError, which names `table`, if there is no such row.
    """
    exclusions = {"without a target": np.isnan(dataset.target.values)}
    if dataset.weights is not None:
        exclusions["of weight 0"] = dataset.weights == 0
    is_usable, notes = np.ones(len(dataset), np.bool_), []
    for reason, is_excluded in exclusions.items():
        if count := int((is_excluded & is_usable).sum()):
            notes.append(f"left out {format_count(count, 'row')} of {table.name} {reason}")
            is_usable &= ~is_excluded
    if not is_usable.any():
        raise GramgpError("; ".join([f"{table.name} has no usable rows", *notes]))
    return np.flatnonzero(is_usable), notes
