"""Splits a problem's rows into the training and test sets of each run."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramgp.binding.synthetic_data import generate_dataset
from gramgp.binding.table_dataset import build_table_dataset
from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.missing_values import find_unguarded_inputs
from gramgp.dsl.analysis.params import list_group_columns
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.printing.expression_printer import print_name
from gramgp.runtime.data import train_test_split
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.levels import find_levels
from gramgp.runtime.data.train_test_split import TrainingFingerprint, create_dataset_rng, split_holdout
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count
lazy from gramgp.tables import Table

# Version 1, which a checkpoint may require, applies `missing` before the split and keeps test-only classes.
SPLIT_VERSION = 2


class DatasetSplit(NamedTuple):
    """The datasets of one run, with notes on the rows that were excluded."""

    train: Dataset
    test: Dataset | None
    notes: list[str]
    fingerprint: TrainingFingerprint


class DatasetSplitter:
    """Splits the rows of a problem with a target. Without a `table`, its target formula generates them.

    The split precedes every step that depends on the values, so that test rows cannot influence training.
    """

    def __init__(self, problem: Problem, table: Table | None, test_table: Table | None) -> None:
        self._problem, self._table, self._test_table = problem, table, test_table

    @cached_property
    def _usable_rows(self) -> tuple[Dataset, Array, list[str]]:
        """The table's usable rows, their indices in the table, and notes on the other rows."""
        assert self._table is not None
        return build_table_dataset(self._problem, self._table)

    def find_training_rows(self, seed: int, settings: Settings) -> Array:
        """Return the indices of the table's usable rows that are not held out."""
        dataset, row_indices, _ = self._usable_rows
        return row_indices.compress(~split_holdout(dataset, settings, seed, create_dataset_rng(seed)).is_test)

    def select_cross_validation_rows(self, seed: int, settings: Settings) -> tuple[Dataset, Array]:
        """Return the usable rows that are not held out, and their indices in the table.

        Each will be a test row, so this raises GramgpError if `trained_on` covers any of them.
        """
        dataset, row_indices, _ = self._usable_rows
        is_selected = ~split_holdout(dataset, settings, seed, create_dataset_rng(seed)).is_test
        previous = settings.trained_on and TrainingFingerprint.parse(settings.trained_on)
        if previous and (seen_count := int((previous.find_training_rows(dataset) & is_selected).sum())):
            raise GramgpError(
                "cross-validation cannot give a test loss: the grammar or a `start` program was learnt from "
                f"{seen_count:,} of its {int(is_selected.sum()):,} rows, as `trained_on` records. "
                "Cross-validate the original problem or `fit`, or use a table of new rows"
            )
        return dataset.take(is_selected), row_indices[is_selected]

    def compute_fingerprint(self, seed: int, settings: Settings) -> TrainingFingerprint:
        """Return the fingerprint of the rows that `find_training_rows` gives."""
        holdout = split_holdout(dataset := self._usable_rows[0], settings, seed, create_dataset_rng(seed))
        return train_test_split.compute_fingerprint(dataset, holdout)

    def split(self, seed: int, settings: Settings, version: int) -> DatasetSplit:
        """Return the datasets of the run with `seed`. `version` is `SPLIT_VERSION`, or a checkpoint's."""
        rng, is_synthetic = create_dataset_rng(seed), self._table is None
        if is_synthetic:
            dataset, notes = generate_dataset(self._problem, settings, rng), []
        else:
            dataset, notes = self._usable_rows[0], list(self._usable_rows[2])
        if version == 1:
            dataset = self._apply_missing_policy(dataset, settings, notes)
        holdout = split_holdout(dataset, settings, seed, rng)
        train, test = dataset, None
        if holdout.is_test.any():
            train, test = dataset.take(~holdout.is_test), dataset.take(holdout.is_test)
        train = self._apply_missing_policy(train, settings, notes)
        groups = list_group_columns(self._problem)
        for group in groups:
            train = _drop_rows_without_level(train, group, notes)
        train = train_test_split.degrade_training_set(train, settings, rng, is_synthetic)
        if is_synthetic and not test and train is not dataset:
            test = dataset  # as in the papers: all rows, without label noise
        if version > 1 and not is_synthetic:
            train, test = train_test_split.restrict_classes(train, test)
        if self._test_table:
            test, _, test_notes = build_table_dataset(self._problem, self._test_table, reference=train)
            is_test = np.ones(len(test), np.bool_)
            train_test_split.require_unseen_test_rows(test, is_test, settings, "the test table")
            notes += test_notes
        predicts_any_row = settings.pool == "boosting" and settings.missing == "keep"
        if test and not predicts_any_row and (names := self._find_incomplete_inputs(test, settings)):
            test = _drop_incomplete_rows(test, names, "test row", notes)
        for group in groups:
            test = test and _drop_unknown_levels(test, train, group, notes)
        fingerprint = train_test_split.compute_fingerprint(dataset, holdout)
        return DatasetSplit(train, test or None, notes, fingerprint)

    def _find_incomplete_inputs(self, dataset: Dataset, settings: Settings) -> list[str]:
        """Return the inputs with missing values that `missing = drop` or the grammar's arithmetic rejects."""
        names = [name for name, column in dataset.inputs.items() if np.isnan(column.values).any()]
        rejected = names if settings.missing == "drop" else find_unguarded_inputs(self._problem, names)
        return [name for name in names if name in rejected]

    def _apply_missing_policy(self, train: Dataset, settings: Settings, notes: list[str]) -> Dataset:
        """Return `train` after the setting `missing`. Raises GramgpError if the grammar cannot use it."""
        if self._table is None or not (names := self._find_incomplete_inputs(train, settings)):
            return train
        if settings.missing == "keep":
            counts = {name: int(np.isnan(train.inputs[name].values).sum()) for name in names}
            columns = ", ".join(f"`{name}` ({format_count(count, 'row')})" for name, count in counts.items())
            raise GramgpError(
                f"{self._table.name} has missing values in {columns}, on which the grammar does arithmetic; "
                "use `fill(column, value)` in the grammar, or `set missing = drop` to leave those rows out"
            )
        if not (complete := _drop_incomplete_rows(train, names, "training row", notes)):
            raise GramgpError("; ".join([f"{self._table.name} has no usable rows", *notes]))
        return complete


def _drop_rows_without_level(train: Dataset, group: str, notes: list[str]) -> Dataset:
    """Return the rows that have a level of the `per` column `group`. Raises GramgpError for a fraction."""
    values = train.inputs[group].values
    if (is_missing := np.isnan(values)).all():
        raise GramgpError(f"the `per` column `{group}` has no value in any training row")
    if (fractions := values[~is_missing & ~(values % 1 == 0)]).size:
        raise GramgpError(
            f"the `per` column `{group}` holds {fractions[0]:g}, which is not an integer; "
            f"to make each number a level, declare `input {print_name(group)}: category`"
        )
    return _drop_incomplete_rows(train, [group], "training row", notes) if is_missing.any() else train


def _drop_unknown_levels(test: Dataset, train: Dataset, group: str, notes: list[str]) -> Dataset:
    """Return the rows of `test` whose level of `group` occurs in `train`, and add a note on the rest."""
    known, (names, codes) = set(find_levels(train.inputs[group]).names), find_levels(test.inputs[group])
    is_known = np.array([*(name in known for name in names), False])[codes]
    if count := int((~is_known).sum()):
        notes.append(
            f"left out {format_count(count, 'test row')} whose level of `{group}` no training row has"
        )
    return test.take(is_known)


def _drop_incomplete_rows(dataset: Dataset, names: list[str], row_noun: str, notes: list[str]) -> Dataset:
    """Return the rows that have a value in every input of `names`, and add a note on the rest to `notes`."""
    is_incomplete = np.any([np.isnan(dataset.inputs[name].values) for name in names], axis=0)
    inputs = " or ".join(f"`{name}`" for name in names)
    notes.append(f"left out {format_count(int(is_incomplete.sum()), row_noun)} with no value in {inputs}")
    return dataset.take(~is_incomplete)
