"""The interface between a run and the learner of an additive model, and what learners of chains share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.chain import Chain
from gramgp.runtime.boosting.chain_weights import compute_chain_losses, fit_chain_weights
from gramgp.runtime.boosting.formula_stage import ExpertSearch
from gramgp.runtime.boosting.records import TrainerState, build_chains_record, parse_chains_record
from gramgp.runtime.boosting.task import BoostingTask
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.predictor import VotingParameters
from gramgp.runtime.model.program import Program
from gramgp.runtime.serialization import validate_array_shape
from gramgp.support.errors import GramgpError

MAX_CHAINS, MIN_CHAINS = 6, 2
MAX_TOTAL_LEAVES = 60_000  # about 4 MB of SQL
MIN_CHAIN_SHARE = 0.03  # of the total weight; a lighter chain is not worth its size
MIN_WEIGHT = 1e-6


class TrainingContext(NamedTuple):
    """What a run gives its trainer."""

    task: BoostingTask
    settings: Settings
    search: ExpertSearch
    has_time: Callable[[], bool]  # false once the trainer must end its round


class Trainer(ABC):
    """Trains an additive model in rounds, each of which is a generation of the run."""

    round_count = 0
    validation_loss = np.inf  # of the model so far
    mean_size = 0.0  # of the evolved experts in the latest round's chain
    evaluation_count = 0  # those of its searches, and one for each expert that was fitted without a search

    @property
    @abstractmethod
    def is_finished(self) -> bool:
        """Whether there is no further round to run."""

    @property
    def reported_validation_loss(self) -> float | None:
        """`validation_loss`, or None unless it was measured on rows that were left out of the fit."""
        return None

    @abstractmethod
    def run_round(self) -> None:
        """Run the next round. If the time runs out, keep what is complete."""

    @abstractmethod
    def build_model(self) -> AdditiveModel:
        """Return the model so far. It needs one round."""

    def list_notes(self) -> list[str]:
        """Return messages for the user about the training."""
        return []

    def get_state(self) -> TrainerState:
        """Return the state from which a resumed run continues. By default it starts again."""
        return TrainerState(0)

    def set_state(self, state: TrainerState) -> None:  # noqa: B027
        """Continue from `state`. Raises ValueError if it is damaged."""

    def cancel_rounds(self) -> None:  # noqa: B027
        """Abandon any work on rounds that `run_round` has not completed."""

    def close(self) -> None:  # noqa: B027
        """End the trainer's threads."""


class ChainTrainer(Trainer):
    """A trainer that collects chains, each with its scores on rows that it was not fitted to."""

    def __init__(self, context: TrainingContext, validation_rows: Array) -> None:
        self._task, self._settings, self._validation_rows = context.task, context.settings, validation_rows
        self._max_experts = np.inf if isinstance(self._settings.experts, str) else self._settings.experts
        self._chains: list[Chain] = []
        self._validation_scores: list[Array] = []
        self._features: dict[Expression, int] = {}  # the index of each that a tree tests
        self._head: Chain | None = None

    def _require_experts(self, step_size: int) -> None:
        """Raise GramgpError if `experts` is below `step_size`, the number that the smallest chain has."""
        if self._max_experts < step_size:
            raise GramgpError(
                f"`experts = {self._max_experts}` is too few, as each of {step_size} classes needs an expert"
            )

    @cached_property
    def _validation_dataset(self) -> Dataset:
        return Dataset({}, self._task.train.target, self._task.train.weights).take(self._validation_rows)

    def _create_model(self, chains: list[Chain]) -> BoostedEnsemble:
        assert self._head is not None
        return self._task.create_model(chains, self._head, list(self._features))

    def _fit_weights(self, indices: list[int]) -> tuple[Array, VotingParameters, float]:
        """Return the weights of the chains at `indices`, their parameters, and their validation loss."""
        scores = self._task.scale * np.array([self._validation_scores[index] for index in indices])
        return fit_chain_weights(self._create_model([]), scores, self._validation_dataset, self._settings)

    def _is_solved(self, validation_scores: Array) -> bool:
        """Return whether the loss of one chain's `validation_scores` is at most `stop_at`."""
        model, scores = self._task.create_model([], Chain(()), []), self._task.scale * validation_scores[None]
        loss = float(compute_chain_losses(model, scores, self._validation_dataset).mean())
        return self._settings.stop_at is not None and loss <= self._settings.stop_at

    def _record_round(self, chain: Chain) -> None:
        """Update the statistics after a round that has built or extended `chain`."""
        sizes = [Program(item.program, self._task.problem).size for item in chain.formulas]
        self.mean_size = fmean(sizes or [0])
        self.validation_loss = self._fit_weights(list(range(len(self._chains))))[2]

    def build_model(self) -> BoostedEnsemble:
        """Return the chains that earn their size, the one with the leading expert first.

        If that chain is not among them, the leading formula alone replaces it, with a negligible weight.
        """
        assert self._head is not None
        head, indices = self._head, self._select_chains()
        indices.sort(key=lambda index: not _starts_with(self._chains[index], head))
        weights, parameters, _ = self._fit_weights(indices)
        chains = [self._chains[index] for index in indices]
        if not _starts_with(chains[0], head):
            chains, weights = [head, *chains], np.append(0, weights)
        model = self._create_model(chains).remove_unused_parts()
        voting = parameters if len(chains) > 1 else None
        return evolve(model, weights=tuple(np.maximum(weights, MIN_WEIGHT).tolist()), voting=voting)

    def _select_chains(self) -> list[int]:
        """Return the indices of the chains of most weight that fit in `experts` and `MAX_TOTAL_LEAVES`."""
        assert self._head is not None
        (weights, *_), indices = self._fit_weights(list(range(len(self._chains)))), list[int]()
        for index in np.argsort(-weights, kind="stable").tolist():
            chains = [self._chains[other] for other in (*indices, index)]
            lacks_head = not any(_starts_with(chain, self._head) for chain in chains)
            # A second chain lets an update follow a drift, but would only blur an exact fit.
            is_useful = not (indices and self._is_solved(self._validation_scores[indices[0]]))
            if len(chains) > MIN_CHAINS:
                is_small = sum(len(chain.forest.leaves) for chain in chains) <= MAX_TOTAL_LEAVES
                is_useful &= is_small and weights[index] >= MIN_CHAIN_SHARE * weights.sum()
            if is_useful and sum(map(len, chains)) + lacks_head * len(self._head) <= self._max_experts:
                indices.append(index)
        return indices[:MAX_CHAINS] or [
            next(i for i, x in enumerate(self._chains) if _starts_with(x, self._head))
        ]

    def get_state(self) -> TrainerState:
        if self._head is None:
            return TrainerState(self.round_count)
        record = build_chains_record(self._chains, self._head, list(self._features))
        return TrainerState(self.round_count, record, np.array(self._validation_scores))

    def set_state(self, state: TrainerState) -> None:
        self.round_count, score_count = state.round_count, len(self._task.intercepts)
        if state.chains and state.validation_scores is not None:
            chains, self._head, features = parse_chains_record(state.chains, self._task.problem, score_count)
            self._chains, self._features = list(chains), {item: index for index, item in enumerate(features)}
            shape = len(chains), score_count, len(self._validation_rows)
            self._validation_scores = list(
                validate_array_shape("validation_scores", state.validation_scores, *shape)
            )
            self._record_round(chains[-1])


def _starts_with(chain: Chain, head: Chain) -> bool:
    """Return whether `chain` has the formulas of `head` first. If `head` has none, every chain has."""
    return chain.formulas[: len(head.formulas)] == head.formulas
