"""The public `Model`, which predicts without its training data or its grammar."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.reachability import get_code_references
from gramgp.dsl.ast.expressions import Literal, ParamValue, UserLabel, walk
from gramgp.dsl.ast.problem import Target, Variable
from gramgp.dsl.types import Type
from gramgp.exports import export_model
from gramgp.exports.options import ExportOptions
from gramgp.loading import PathArgument, reject_untrusted_code
from gramgp.metrics.constants import Constant, collect_constants, get_uncertainty
from gramgp.runtime.data.column import Column, convert_column_to_si
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.model.batch_evaluator import decode_labels
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.records import Uncertainty
from gramgp.support.atomic_write import write_atomically
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count
lazy from gramgp.binding.columns import read_encoded_column, read_input_columns
lazy from gramgp.binding.noise_columns import add_row_weights, read_optional_column
lazy from gramgp.binding.table_dataset import find_usable_rows
lazy from gramgp.persistence.model_json import format_model_json, resolve_model_path
lazy from gramgp.report.model_text import format_model
lazy from gramgp.report.notebook import render_model_html, render_model_latex
lazy from gramgp.report.unit_text import describe_conversions
lazy from gramgp.runtime.uncertainty.intervals import compute_intervals
lazy from gramgp.saved_front import read_saved_model
lazy from gramgp.tables import Table, read_table


@frozen(repr=False)
class Model:
    """One program, a vote, a boosted ensemble or a scorecard.

    A `table` is a path, data frame, array or mapping of columns.
    """

    ensemble: Predictor

    @property
    def experts(self) -> tuple[Program, ...]:
        """The programs that the model combines, or the only program."""
        return self.ensemble.experts

    @property
    def weights(self) -> tuple[float, ...]:
        """The weight of each expert, or of each chain of a boosted ensemble. The maximum is 1."""
        return self.ensemble.weights

    @property
    def classes(self) -> tuple[UserLabel, ...]:
        """The target's labels as the training table gave them; empty for a numeric target."""
        return self.ensemble.labels

    @property
    def target(self) -> Target:
        """The name and type of the predicted column."""
        assert self.ensemble.problem.target is not None
        return self.ensemble.problem.target

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The inputs that the experts use, which a table must have as columns."""
        return self.ensemble.inputs

    @property
    def input_ranges(self) -> dict[str, tuple[float, float]]:
        """The minimum and maximum training value of each numeric input in its declared unit, by name."""
        return {bounds.name: (bounds.minimum, bounds.maximum) for bounds in self.ensemble.input_ranges}

    @property
    def constants(self) -> dict[str, Constant]:
        """The fitted constants of a single formula: each `param` by name, and others as `c1`, `c2`, ..."""
        return collect_constants(self.ensemble)

    def __str__(self) -> str:
        return "\n".join(filter(None, [format_model(self.ensemble), describe_conversions(self.ensemble)]))

    def __repr__(self) -> str:
        if isinstance(self.ensemble, Ensemble) and len(self.experts) == 1:
            return f"<Model {self.experts[0]}>"
        return f"<Model of {format_count(self.ensemble.expert_count, 'expert')}>"

    def _repr_html_(self) -> str:
        return render_model_html(self.ensemble)

    def _repr_latex_(self) -> str | None:
        return render_model_latex(self.ensemble)

    def predict(self, table: Any, *, threshold: float | None = None) -> Array:
        """Return a number or a class for each row. A missing prediction is NaN, or None among classes.

        With a `threshold`, which needs two classes, the prediction is `classes[1]` where the probability of
        that class is at least `threshold`, and `classes[0]` elsewhere.
        """
        if threshold is None:
            outputs = read_table(table).map_source_rows(
                lambda rows: self.ensemble.compute_outputs(self._read_inputs(rows), rows.row_count)
            )
        else:
            self._check_threshold(threshold)
            probabilities = self.predict_proba(table)[:, 1]
            outputs = np.where(np.isnan(probabilities), np.nan, probabilities >= threshold)
        if not self.classes:
            return outputs
        labels = self.ensemble.all_labels
        needs_objects = len(set(map(type, labels))) > 1 or np.array(labels).tolist() != list(labels)
        if needs_objects or np.isnan(outputs).any():
            return decode_labels(outputs, labels)
        return np.array(labels).take(outputs.astype(np.intp))

    def predict_interval(self, table: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper bounds between which a new target falls with probability `level`.

        They are conditional on the formula, and NaN where there is no prediction. Raises GramgpError unless
        the model is one formula with standard errors.
        """
        if isinstance(level, bool) or not isinstance(level, Real) or not 0 < float(level) < 1:
            raise GramgpError(
                f"the level of an interval must be above 0 and below 1, such as 0.95, not {level!r}"
            )
        uncertainty, problem = self._require_uncertainty(), self.ensemble.problem

        def compute_bounds(rows: Table) -> Array:
            weights, sigmas = (read_optional_column(rows, name) for name in (problem.weight, problem.sigma))
            inputs, loss = self._read_inputs(rows), self.ensemble.loss
            return compute_intervals(
                self.experts[0], uncertainty, loss, inputs, weights, sigmas, float(level)
            )

        lower, upper = read_table(table).map_source_rows(compute_bounds).T
        return lower, upper

    def _require_uncertainty(self) -> Uncertainty:
        """Return the stored covariance and noise. Raises GramgpError, which says why, if there are none."""
        if (uncertainty := get_uncertainty(self.ensemble)) and uncertainty.noise:
            return uncertainty
        if uncertainty:
            reason = f"its constants have no standard errors, as {uncertainty.reason}"
        elif self.classes:
            reason = f"the target `{self.target.name}` is a class; use its probabilities"
        elif not isinstance(self.ensemble, Ensemble) or len(self.experts) > 1:
            reason = "it is a vote or an ensemble, and only a single formula has a covariance"
        else:
            reason = (
                "it stores no covariance, as an earlier gramgp saved it or it was not fitted to a target's "
                "loss; fit it again, with its formula as `start`"
            )
        raise GramgpError(f"this model has no prediction intervals: {reason}")

    def predict_proba(self, table: Any) -> Array:
        """Return probabilities as [row, class], in the order of `classes`. Raises GramgpError for numbers."""
        self.ensemble.check_probabilities()
        return read_table(table).map_source_rows(
            lambda rows: self.ensemble.compute_probabilities(self._read_inputs(rows), rows.row_count)
        )

    def find_rows_outside_range(self, table: Any) -> Array:
        """Return whether each row has an input outside `input_ranges`. A missing value is not outside."""
        units = self.ensemble.problem.input_units

        def flag_rows(rows: Table) -> Array:
            flags = np.zeros(rows.row_count)
            for name, bounds in self.input_ranges.items():
                # Compared in SI, because distinct values may have the same SI value, as the model sees them.
                values = convert_column_to_si(rows.column(name, Type.REAL), units[name]).values
                minimum, maximum = map(units[name].convert_to_si, bounds)
                flags[(values < minimum) | (values > maximum)] = 1
            return flags

        return np.asarray(read_table(table).map_source_rows(flag_rows) == 1)

    def loss(self, table: Any) -> float:
        """Return the value of the training loss function on `table`, which must include the target."""
        return self.ensemble.compute_loss(self._read_dataset(read_table(table)))

    def update(self, table: Any) -> Model:
        """Return a model with the same experts, whose weights are trained further on `table` in row order.

        Raises GramgpError for a single program or chain, for a scorecard, and for `voting = naive`.
        """
        if self.ensemble.voting is None and not isinstance(self.ensemble, Ensemble):
            raise GramgpError(
                "a scorecard or a single chain has no weights to update; fit it on the new rows"
            )
        if self.ensemble.voting is None:
            raise GramgpError("only a vote has weights to update: evolve it with `experts` above 1")
        if self.ensemble.voting.rule == "naive":
            raise GramgpError("`voting = naive` never changes its weights")
        dataset = select_update_rows(self, read_table(table))
        return Model(self.ensemble.update_weights(dataset)) if len(dataset) else self

    def save(self, path: PathArgument) -> None:
        """Write the model atomically to the file `path`, or to `model.json` if `path` is a directory."""
        file = resolve_model_path(path)
        write_atomically(file, format_model_json(self.ensemble, file.parent))

    def export(self, to: str, *, probabilities: bool = False, dialect: str | None = None) -> str:
        """Return the model as source text. `to` is "python", "c", "sql", "sympy", "latex" or "dot".

        With `probabilities`, Python and C also define `predict_proba`, and SQL is a select list with a column
        for each class. `dialect` names the database of an SQL export, such as "postgres".
        """
        return export_model(self.ensemble, to, ExportOptions(probabilities=probabilities, dialect=dialect))

    def _check_threshold(self, threshold: object) -> None:
        """Raise GramgpError unless `threshold` is a probability and the target has two classes."""
        if len(self.classes) != 2:
            actual = f"has {format_count(len(self.classes), 'class')}" if self.classes else "is a number"
            raise GramgpError(f"`threshold` needs two classes, but the target `{self.target.name}` {actual}")
        if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
            raise GramgpError(f"`threshold` must be a probability from 0 to 1, not {threshold!r}")

    def _read_inputs(self, table: Table) -> dict[str, Column]:
        """Return the input columns of `table`, with categories matched to the experts' string literals."""
        columns: list[Target | Variable] = [self.target, *self.inputs]
        if column := next((column for column in columns if not column.type.is_native), None):
            hint = "call `model.experts[0]`"
            raise GramgpError(f"no table holds `{column.name}`, of type `{column.type}`; {hint}")
        return read_input_columns(table, self.inputs, self._known_labels)

    @cached_property
    def _known_labels(self) -> dict[str, tuple[str, ...]]:
        """The experts' string literals and `per` levels, for each input of type `category`."""
        nodes = [*walk(program.expression) for program in self.ensemble.distinct_programs]
        values = (node.value for node in nodes if isinstance(node, Literal))
        strings = [value for value in values if isinstance(value, str)]
        levels = {node.param.group: node.levels for node in nodes if isinstance(node, ParamValue)}
        categories = (variable.name for variable in self.inputs if variable.type is Type.CATEGORY)
        return {name: tuple(dict.fromkeys([*levels.get(name, ()), *strings])) for name in categories}

    def _read_dataset(self, table: Table) -> Dataset:
        """Return the rows of `table` that have a target and a positive weight."""
        target = read_encoded_column(table, self.target.name, self.target.type, self.classes)
        dataset = Dataset(self._read_inputs(table), target)
        dataset = add_row_weights(dataset, self.ensemble.problem, table, is_training=False)
        return dataset.take(find_usable_rows(dataset, table)[0])


def select_update_rows(model: Model, table: Table) -> Dataset:
    """Return the rows of `table` that `model.update` trains on, omitting those where no formula is finite."""
    dataset = model._read_dataset(table)
    if model.classes:
        return dataset
    return dataset.take(~np.isnan(model.ensemble.compute_outputs(dataset.inputs, len(dataset))))


def load_model(path: PathArgument, trust: bool = False, *, size: int | None = None) -> Model:
    """Return the model in the `model.json` file or run directory `path`, or the run's program of `size`.

    Raises GramgpError if a file is invalid, if the run's front has no such size, or if the model names
    Python code and `trust` is False.
    """
    ensemble = read_saved_model(path, size)
    if not trust:
        reject_untrusted_code(f"the model {path}", get_code_references(ensemble.problem))
    return Model(ensemble)
