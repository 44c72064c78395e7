"""The model of `pool = boosting`: a weighted mean of the scores of chains."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall, UserLabel, map_leaves
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.types import Type
from gramgp.runtime.boosting import forest as forests
from gramgp.runtime.boosting.additive_model import AdditiveModel, ScoreExpression
from gramgp.runtime.boosting.binning import assign_bins, pad_thresholds
from gramgp.runtime.boosting.chain import Chain, ValueLimits
from gramgp.runtime.boosting.chain_weights import compute_chain_losses, learn_chain_weights
from gramgp.runtime.boosting.missing_values import guard_test, is_never_missing
from gramgp.runtime.data.column import Column, take_input_rows
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.predictor import InputRange, VotingParameters
from gramgp.runtime.ensemble.voting import UPDATE_WEIGHT_FLOOR
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.model.program import Program

# The bins and scores of so many rows stay in the CPU cache. A power of two would map them to the same sets.
CHUNK_ROWS = 63 * forests.BLOCK_ROWS


@frozen(slots=False, eq=False, repr=False, kw_only=True)
class BoostedEnsemble(AdditiveModel):
    """Chains whose scores are averaged with `weights`.

    A formula or a ridge expert reads each input through its `input_limits`. A tree reads `features`.
    """

    problem: Problem
    labels: tuple[UserLabel, ...]
    loss: str
    chains: tuple[Chain, ...]
    weights: tuple[float, ...]  # one for each chain; the maximum is 1
    head: Chain  # the leading expert alone, as a predictor of the target
    features: tuple[Expression, ...]  # numbers, or Booleans for which a missing value is false
    input_limits: Mapping[str, ValueLimits]  # of each numeric input that the model uses
    score_limits: tuple[float, float] | None = None
    decision_offsets: tuple[float, ...] = ()
    voting: VotingParameters | None = None

    @cached_property
    def experts(self) -> tuple[Program, ...]:
        """The formulas, ridge experts and trees of each chain in turn. Building them all is slow."""
        return tuple(
            Program(body, self.problem) for chain in self.chains for body in self._iter_experts(chain)
        )

    @property
    def expert_count(self) -> int:
        """The length of `experts`."""
        return sum(map(len, self.chains))

    @cached_property
    def distinct_programs(self) -> tuple[Program, ...]:
        bodies = [*(formula.program for formula in chain.formulas) for chain in (self.head, *self.chains)]
        return tuple(
            Program(body, self.problem) for body in dict.fromkeys([*bodies, *self._terms, *self.features])
        )

    @property
    def input_ranges(self) -> tuple[InputRange, ...]:
        return tuple(InputRange(name, item.minimum, item.maximum) for name, item in self.input_limits.items())

    @property
    def leading_program(self) -> Program:
        return self.head_model.experts[0]

    @cached_property
    def head_model(self) -> BoostedEnsemble:
        """The model that has only the leading expert."""
        return evolve(self, chains=(self.head,), weights=(1.0,), voting=None).remove_unused_parts()

    def remove_unused_parts(self) -> BoostedEnsemble:
        """Return a copy without the features that no tree tests, and the limits of unused inputs."""
        used = np.unique(np.concatenate([chain.forest.features for chain in (self.head, *self.chains)]))
        head, *chains = (
            evolve(chain, forest=evolve(chain.forest, features=used.searchsorted(chain.forest.features)))
            for chain in (self.head, *self.chains)
        )
        model = evolve(self, head=head, chains=tuple(chains), features=tuple(self.features[i] for i in used))
        names = [variable.name for variable in model.inputs if variable.name in self.input_limits]
        return evolve(model, input_limits={name: self.input_limits[name] for name in names})

    def update_weights(self, dataset: Dataset) -> BoostedEnsemble:
        assert self.voting is not None
        rows = dataset.take(dataset.target.values < len(self.labels)) if self.labels else dataset
        weights = np.maximum(self.weights, UPDATE_WEIGHT_FLOOR)
        for chunk, scores in self.iter_chain_scores(rows.inputs, len(rows)):
            losses = compute_chain_losses(self, scores, rows.take(chunk))
            weights = learn_chain_weights(weights, losses, self.voting, UPDATE_WEIGHT_FLOOR)
        return evolve(self, weights=tuple(weights.tolist()))

    def compute_scores(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        scores = np.zeros((len(self.head.intercepts), row_count))
        for rows, chain_scores in self.iter_chain_scores(inputs, row_count):
            for share, values in zip(self._shares, chain_scores, strict=True):
                scores[:, rows] += share * values
        return scores

    def iter_chain_scores(
        self, inputs: Mapping[str, Column], row_count: int
    ) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive chunks of rows: the slice, and its scores as [chain, score, row]."""
        intercepts = np.array([chain.intercepts for chain in self.chains])
        indices = np.empty(forests.BLOCK_ROWS, np.uint8)
        for start in range(0, row_count, CHUNK_ROWS):
            rows = slice(start, start + (count := min(CHUNK_ROWS, row_count - start)))
            columns = take_input_rows(inputs, rows)
            scores = np.repeat(intercepts[:, :, None], forests.pad_row_count(count), axis=2)
            if self._smooth_evaluator:
                self._add_smooth_experts(_limit_inputs(columns, self.input_limits), count, scores)
            bins = self._assign_bins(columns, count)
            for forest, totals in zip(self._binned_forests, scores, strict=True):
                forests.add_forest(forest, bins, indices, totals)
            yield rows, scores[:, :, :count]

    def build_score_expressions(self) -> list[ScoreExpression]:
        limited: dict[Expression, Expression] = {
            Input(name): item.build_expression(Input(name)) for name, item in self.input_limits.items()
        }
        filled = {name for name, item in self.input_limits.items() if item.default is not None}
        features = [
            guard_test(feature) if is_boolean else feature
            for feature, is_boolean in zip(self.features, self._is_boolean, strict=True)
        ]
        terms: list[list[Expression]] = [[] for _ in self.head.intercepts]
        for chain, share in zip(self.chains, self._shares, strict=True):
            terms_are_defined = not chain.ridges or all(
                is_never_missing(term, filled) for term in chain.ridges.terms
            )
            for index, formula in enumerate(chain.list_smooth_experts()):
                value = map_leaves(
                    expand_lets(formula.value, self.problem), lambda leaf: limited.get(leaf, leaf)
                )
                if index >= len(chain.formulas) and not terms_are_defined:
                    value = OperatorCall("fill", (value, Literal(0.0)))
                for score, weight in enumerate(formula.weights):
                    if weight:
                        terms[score].append(OperatorCall("multiply", (Literal(share * weight), value)))
            trees = chain.forest.iter_expressions(features, self._is_boolean, share)
            for score, tree in zip(chain.forest.scores, trees, strict=True):
                terms[score].append(tree)
        intercepts = np.average([chain.intercepts for chain in self.chains], axis=0, weights=self.weights)
        return [
            ScoreExpression(float(first), 1.0, tuple(rest))
            for first, rest in zip(intercepts, terms, strict=True)
        ]

    def _iter_experts(self, chain: Chain) -> Iterator[Expression]:
        yield from (formula.program for formula in chain.list_smooth_experts())
        yield from chain.forest.iter_expressions(self.features, self._is_boolean)

    @cached_property
    def _shares(self) -> list[float]:
        return [weight / sum(self.weights) for weight in self.weights]

    @cached_property
    def _is_boolean(self) -> list[bool]:
        return [Program(feature, self.problem).type is Type.BOOL for feature in self.features]

    @cached_property
    def _terms(self) -> dict[Expression, int]:
        """The index of each distinct term of the ridge experts."""
        terms = dict.fromkeys([*chain.ridges.terms for chain in (*self.chains, self.head) if chain.ridges])
        return {term: index for index, term in enumerate(terms)}

    @cached_property
    def _smooth_evaluator(self) -> BatchEvaluator | None:
        """An evaluator of `_terms`, and then of the value of each formula."""
        formulas = [*(formula.value for formula in chain.formulas) for chain in self.chains]
        return BatchEvaluator([*self._terms, *formulas], self.problem) if self._terms or formulas else None

    def _add_smooth_experts(self, columns: Mapping[str, Column], row_count: int, scores: Array) -> None:
        """Add the formulas and the ridge experts to the [chain, score, padded row] `scores`."""
        assert self._smooth_evaluator is not None
        values = self._smooth_evaluator.evaluate(columns, row_count)
        formula_values = iter(values[len(self._terms) :])
        for chain, totals in zip(self.chains, scores, strict=True):
            for formula in chain.formulas:
                totals[:, :row_count] += np.outer(formula.weights, next(formula_values))
            if chain.ridges:
                chain.ridges.add_scores(values[[self._terms[term] for term in chain.ridges.terms]], totals)

    @cached_property
    def _feature_evaluator(self) -> BatchEvaluator:
        return BatchEvaluator(self.features, self.problem)

    @cached_property
    def _thresholds(self) -> list[Array]:
        return forests.collect_thresholds([chain.forest for chain in self.chains], len(self.features))

    @cached_property
    def _binned_forests(self) -> list[forests.BinnedForest]:
        return [forests.bin_forest(chain.forest, self._thresholds) for chain in self.chains]

    def _assign_bins(self, columns: Mapping[str, Column], row_count: int) -> Array:
        """Return the bins of `features` as [feature, padded row]."""
        bins = np.zeros((len(self.features), forests.pad_row_count(row_count)), np.uint8)
        rows = self._feature_evaluator.evaluate(columns, row_count) if self.features else ()
        for index, values in enumerate(rows):
            assign_bins(values, pad_thresholds(self._thresholds[index]), bins[index])
        return bins


def _limit_inputs(
    columns: Mapping[str, Column], input_limits: Mapping[str, ValueLimits]
) -> dict[str, Column]:
    """Return `columns`, with its limits applied to each that has any."""
    limited = dict(columns)
    for name in input_limits.keys() & columns.keys():
        limits = input_limits[name]
        values = columns[name].values.clip(limits.minimum, limits.maximum)
        if limits.default is not None:
            values[np.isnan(values)] = limits.default
        limited[name] = evolve(columns[name], values=values)
    return limited
