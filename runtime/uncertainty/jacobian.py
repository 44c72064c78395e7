"""The derivatives of a formula's predictions in its constants, by central differences on the interpreter."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Const, Expression, OperatorCall, ParamValue, walk
from gramgp.dsl.units.conversion import convert_output
from gramgp.runtime.data.column import Column, take_input_rows
from gramgp.runtime.data.levels import find_levels, get_row_values
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.constant_finder import replace_nodes
from gramgp.runtime.uncertainty.records import FittedConstant, select_variables

CHUNK_ROWS = 16_384
TRIAL_ROWS = 128  # on which the steps are chosen
TRIAL_STEPS = np.logspace(-3, -11, 5)  # in units of a constant's `scale`
LONG_STEPS = np.logspace(-3, 149, 77)
MAX_DISAGREEMENT, MAX_OUTPUT_CHANGE = 1e-3, 1e-6  # both relative


class JacobianChunk(NamedTuple):
    """The predictions on the consecutive `rows`, and their derivatives."""

    rows: slice
    outputs: Array
    derivatives: Array  # [constant, row], per unit of each constant's `scale`; 0 where there is none
    levels: Array  # each row's index into the levels of the group; 0 if it has none


class FormulaJacobian:
    """Differentiates the native `program` in `select_variables(constants)`, on the interpreter that predicts.

    A row depends only on its own level, so a `param` with `per` has one derivative for all levels.
    """

    def __init__(self, program: Program, constants: Iterable[FittedConstant]) -> None:
        variables, nodes = select_variables(constants), list(walk(program.expression))
        owners = sorted((node, index) for index, variable in enumerate(variables) for node in variable.nodes)
        self._values, self._directions = np.zeros(len(owners)), np.zeros((len(variables), len(owners)))
        self._level_indices: ParamValue | None = None  # a `param` whose values number the levels
        replacements: dict[int, Expression] = {}
        for slot, (node, index) in enumerate(owners):
            self._directions[index, slot] = variables[index].scale
            if isinstance(leaf := nodes[node], ParamValue) and leaf.levels:
                replacements[node] = OperatorCall("add", (leaf, Const()))
                self._level_indices = evolve(leaf, level_values=tuple(range(len(leaf.levels))))
            else:
                replacements[node], self._values[slot] = Const(), variables[index].value
        template = convert_output(replace_nodes(program.expression, replacements), program.problem)
        self._evaluator = BatchEvaluator([template], program.problem)
        self._input_names = [variable.name for variable in program.inputs]

    def iterate_chunks(self, inputs: Mapping[str, Column], row_count: int) -> Iterator[JacobianChunk]:
        """Yield the predictions and the derivatives on the SI `inputs`, in chunks that bound the memory."""
        inputs = {name: inputs[name] for name in self._input_names}
        steps, levels = self._choose_steps(inputs, row_count), np.zeros(row_count, np.intp)
        if (indices := self._level_indices) and (group := indices.param.group) is not None:
            levels[:] = np.nan_to_num(get_row_values(indices, find_levels(inputs[group])))
        for start in range(0, row_count, CHUNK_ROWS):
            rows = slice(start, min(start + CHUNK_ROWS, row_count))
            columns = take_input_rows(inputs, rows)
            outputs, [derivatives] = self._differentiate(columns, rows.stop - start, steps[None])
            yield JacobianChunk(rows, outputs, derivatives, levels[rows])

    @np.errstate(all="ignore")
    def _choose_steps(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return a step for each constant, between the two adjacent `TRIAL_STEPS` that agree best.

        No one step suits both the frequency in `sin(c * t)` of many periods, and a term below a large offset.
        """
        if not (len(self._directions) and row_count):
            return np.zeros(len(self._directions))
        rows = np.linspace(0, row_count - 1, min(row_count, TRIAL_ROWS)).astype(np.intp)
        columns = take_input_rows(inputs, rows)
        differences, _ = self._compare_steps(columns, len(rows), TRIAL_STEPS)
        best = differences.argmin(axis=0)
        steps: Array = np.sqrt(TRIAL_STEPS[best] * TRIAL_STEPS[best + 1])
        if (is_lost := differences.min(axis=0) > MAX_DISAGREEMENT).any():
            # A constant at or near 0 needs a step above its own magnitude to change a large output.
            differences, changes = self._compare_steps(columns, len(rows), LONG_STEPS)
            is_usable = is_lost & (differences < MAX_DISAGREEMENT) & (changes < MAX_OUTPUT_CHANGE)
            steps = np.where(is_usable.any(axis=0), LONG_STEPS[is_usable.argmax(axis=0) + 1], steps)
        return steps

    def _compare_steps(
        self, inputs: Mapping[str, Column], row_count: int, steps: Array
    ) -> tuple[Array, Array]:
        """Return how much the derivatives of adjacent `steps` differ, and the first one changes the outputs.

        Both are relative, and of shape [pair, constant].
        """
        outputs, trials = self._differentiate(inputs, row_count, np.outer(steps, [1] * len(self._directions)))
        magnitudes = np.abs(trials).sum(axis=2)
        differences = np.abs(np.diff(trials, axis=0)).sum(axis=2) / magnitudes[1:]
        changes = magnitudes[:-1] * steps[:-1, None] / np.nansum(np.abs(outputs))
        return np.nan_to_num(differences, nan=np.inf), changes

    @np.errstate(all="ignore")
    def _differentiate(
        self, inputs: Mapping[str, Column], row_count: int, steps: Array
    ) -> tuple[Array, Array]:
        """Return the predictions, and [trial, constant, row] differences for [trial, constant] `steps`."""
        changes = (steps[:, :, None] * self._directions).reshape(steps.size, len(self._values))
        variants = np.vstack([self._values, self._values + changes, self._values - changes])
        outputs = self._evaluator.evaluate_variants(variants, inputs, row_count)
        derivatives, backward = outputs[1:].reshape(2, *steps.shape, row_count)
        derivatives -= backward
        derivatives *= 0.5 / steps[:, :, None]
        derivatives[~np.isfinite(derivatives)] = 0
        return outputs[0], derivatives
