"""The fitted model of a run: one program, or several experts that vote."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from attrs import evolve, field, frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Literal, UserLabel, format_label
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.derivation.derived_productions import list_holes, number_slots
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import convert_output
from gramgp.runtime.data.column import Column, take_input_rows
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble import voting
from gramgp.runtime.ensemble.predictor import InputRange, Predictor, VotingParameters, find_input_ranges
from gramgp.runtime.ensemble.voting import ClassVotes
from gramgp.runtime.fitness import losses
from gramgp.runtime.model import leaf_probabilities
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.model.leaf_probabilities import LeafStatistics, LeafTable, count_leaves, map_branches
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.records import Uncertainty
from gramgp.support.errors import GramgpError

MAX_CHUNK_OUTPUTS = 1 << 21  # experts times rows that are held in memory at once


@frozen(slots=False)
class Ensemble(Predictor):
    """One or more weighted programs of the same problem, with the statistics of their training rows."""

    experts: tuple[Program, ...]
    weights: tuple[float, ...]  # one for each expert; the maximum is 1
    labels: tuple[UserLabel, ...]  # the target's classes; empty for a numeric target
    loss: str
    voting: VotingParameters | None = None
    leaves: tuple[LeafStatistics, ...] = field(default=(), repr=False)  # empty for a numeric target
    input_ranges: tuple[InputRange, ...] = field(default=(), repr=False)
    has_probabilities: bool = field(default=True, repr=False)  # false if the run did not save the `leaves`
    uncertainty: Uncertainty | None = field(default=None, repr=False)  # of a single formula

    @property
    def problem(self) -> Problem:
        return self.experts[0].problem

    @property
    def combiner(self) -> str:
        """The member of `voting.COMBINERS` by which a vote on classes chooses its label."""
        return self.voting.combiner if self.voting and self.leaves else voting.MAJORITY

    @property
    def all_labels(self) -> tuple[UserLabel, ...]:
        """The label of each output code: the classes, then the other categories encountered so far."""
        return (*self.labels, *self._output_evaluator.categories[len(self.labels) :])

    @cached_property
    def leaf_table(self) -> LeafTable:
        expressions = [expert.expression for expert in self.experts]
        return leaf_probabilities.build_leaf_table(expressions, self.leaves, len(self.labels), self.loss)

    @cached_property
    def _output_evaluator(self) -> BatchEvaluator:
        classes = tuple(map(format_label, self.labels)) if self.experts[0].type is Type.CATEGORY else ()
        predictions = [convert_output(expert.expression, self.problem) for expert in self.experts]
        return BatchEvaluator(predictions, self.problem, classes)

    @cached_property
    def _branch_evaluator(self) -> BatchEvaluator:
        """An evaluator whose outputs are the index of the branch that each expert reaches."""
        bodies = [map_branches(expert.expression, lambda index, _: Literal(index)) for expert in self.experts]
        return BatchEvaluator(bodies, self.problem)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, BatchEvaluator)}

    def iter_expert_outputs(
        self, inputs: Mapping[str, Column], row_count: int
    ) -> Iterator[tuple[slice, Mapping[str, Column], Array]]:
        """Yield consecutive chunks of rows: the slice, its inputs, and its outputs as [expert, row]."""
        chunk_size = max(row_count, 1) if len(self.experts) == 1 else MAX_CHUNK_OUTPUTS // len(self.experts)
        for start in range(0, max(row_count, 1), chunk_size):
            rows = slice(start, min(start + chunk_size, row_count))
            columns = take_input_rows(inputs, rows)
            yield rows, columns, self._output_evaluator.evaluate(columns, rows.stop - start)

    def collect_votes(self, inputs: Mapping[str, Column], outputs: Array, combiner: str) -> ClassVotes:
        """Return the leaves that the experts reach, given their `outputs` on `inputs` as [expert, row]."""
        if not self.leaves and len(self.experts) > 1:
            return voting.build_majority_votes(outputs, len(self.labels))
        table = self.leaf_table
        indices = table.find_leaves(self._branch_evaluator.evaluate(inputs, outputs.shape[1]), outputs)
        return ClassVotes(indices, table.probabilities, table.get_scores(combiner == voting.MAJORITY))

    def compute_outputs(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return each row's prediction: a number or an index into `all_labels`, or NaN if there is none."""
        if len(self.experts) == 1:
            return self._output_evaluator.evaluate(inputs, row_count)[0, :]
        weights, chunks = np.array(self.weights), []
        for _, columns, outputs in self.iter_expert_outputs(inputs, row_count):
            if self.combiner == voting.MAJORITY:
                chunks.append(voting.combine_outputs(outputs, weights, len(self.labels)))
            else:
                chunks.append(self.collect_votes(columns, outputs, self.combiner).select_labels(weights))
        return np.concatenate(chunks)

    def check_probabilities(self) -> None:
        super().check_probabilities()
        if not self.has_probabilities:
            raise GramgpError(
                "this program has no class probabilities, because its run did not save them; if the run's "
                "directory lacks `front.json`, `gramgp resume` writes it from the training table"
            )

    def compute_probabilities(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return [row, class]: the weighted mean of the experts' leaf probabilities; NaN if all abstain."""
        self.check_probabilities()
        chunks = []
        for _, columns, outputs in self.iter_expert_outputs(inputs, row_count):
            votes = self.collect_votes(columns, outputs, self.combiner)
            if len(self.experts) > 1:
                chunks.append(votes.average_probabilities(np.array(self.weights)))
            else:  # not normalized again, so that equal probabilities stay tied
                probabilities = votes.probabilities[votes.leaf_indices[0]]
                chunks.append(np.where(np.isnan(outputs.T), np.nan, probabilities))
        return np.concatenate(chunks)

    @cached_property
    def _condition_slots(self) -> list[int]:
        """The indices of the only expert's slots that are in the conditions of its outer `if`s."""
        conditions = map_branches(number_slots(self.experts[0].expression), lambda index, _: Literal(index))
        return [hole.index for hole in list_holes(conditions)]

    def compute_variant_losses(self, values: Array, dataset: Dataset) -> Array:
        """Return the unweighted terms of `compute_row_losses` as [variant, row], for the only expert.

        Its `const()`s take the [variant, slot] `values`, and its leaves keep their probabilities.
        """
        inputs, target, row_count = dataset.inputs, dataset.target.values, len(dataset)
        outputs = self._output_evaluator.evaluate_variants(values, inputs, row_count)
        if self.loss not in losses.PROBABILISTIC_LOSSES:
            return losses.compute_pointwise_errors(self.loss, outputs, target)
        branches = self._branch_evaluator.evaluate_variants(
            values[:, self._condition_slots], inputs, row_count
        )
        leaf_indices = self.leaf_table.find_leaves(branches, outputs)
        probabilities = self.leaf_table.probabilities[leaf_indices, target.astype(np.intp)]
        return -np.log(np.where(np.isnan(outputs), np.nan, probabilities))

    def fit_statistics(self, train: Dataset) -> Ensemble:
        """Return a copy whose `leaves` and `input_ranges` are computed from `train`."""
        ranges = find_input_ranges(self.inputs, train)
        return evolve(self, leaves=self._fit_leaves(train) if self.labels else (), input_ranges=ranges)

    def update_weights(self, dataset: Dataset) -> Ensemble:
        """Return a copy whose leaves also count `dataset`, and whose weights are trained on it in order."""
        assert self.voting is not None
        updated, known_rows = self, dataset.take(dataset.target.values < len(self.labels))
        if self.leaves and len(known_rows):
            updated = evolve(self, leaves=self._fit_leaves(known_rows, self.leaves))
        rule, gamma, floor = self.voting.rule, self.voting.gamma, voting.UPDATE_WEIGHT_FLOOR
        weights = voting.ExpertWeights(np.maximum(self.weights, floor))
        for rows, columns, outputs in updated.iter_expert_outputs(dataset.inputs, len(dataset)):
            chunk, order = dataset.take(rows), np.arange(outputs.shape[1])
            votes = updated.collect_votes(columns, outputs, self.combiner) if self.labels else None
            expert_losses = voting.compute_expert_losses(self.loss, outputs, chunk, self.voting.scale)
            weights = voting.learn_weights(weights, votes, expert_losses, chunk, order, rule, gamma, floor)
        return evolve(updated, weights=tuple((weights.relative / weights.relative.max()).tolist()))

    def _fit_leaves(self, train: Dataset, prior: Sequence[LeafStatistics] = ()) -> tuple[LeafStatistics, ...]:
        """Return the leaves that the rows of `train` reach, with the counts of `prior` added."""
        row_weights = train.relative_weights
        leaves, class_count = list(prior), len(self.labels)
        for rows, columns, outputs in self.iter_expert_outputs(train.inputs, len(train)):
            branches = self._branch_evaluator.evaluate(columns, outputs.shape[1])
            target, weights = train.target.values[rows], row_weights[rows]
            for index in range(len(self.experts)):
                leaves += count_leaves(index, branches[index], outputs[index], target, weights, class_count)
        return tuple(leaf_probabilities.fit_leaves(leaves, class_count, self.loss))


def make_single_model(program: Program, labels: Sequence[UserLabel], loss: str) -> Ensemble:
    """Return an ensemble whose only expert is `program`, without training statistics."""
    return Ensemble((program,), (1.0,), tuple(labels), loss)


def compute_row_losses(model: Ensemble, dataset: Dataset) -> Array:
    """Return each row's weighted term of the model's loss. `auc` is no sum, so it uses `log_loss` terms."""
    inputs, target, row_count = dataset.inputs, dataset.target.values, len(dataset)
    if model.loss in losses.PROBABILISTIC_LOSSES:
        probabilities = model.compute_probabilities(inputs, row_count)
        terms = -np.log(probabilities[np.arange(row_count), target.astype(np.intp)])
    else:
        terms = losses.compute_pointwise_errors(model.loss, model.compute_outputs(inputs, row_count), target)
    return np.asarray(terms * losses.compute_row_weights(model.loss, dataset))
