"""Trains chains of evolved experts, for a grammar that has neither trees nor ridge experts."""

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.runtime.boosting.formula_stage import FormulaStage
from gramgp.runtime.boosting.records import TrainerState, build_chains_record, parse_chains_record
from gramgp.runtime.boosting.task import Fold
from gramgp.runtime.boosting.trainer import ChainTrainer, TrainingContext
from gramgp.runtime.serialization import validate_array_shape

CHAIN_COUNT, MAX_ROUNDS = 2, 1000
STEP, ROW_FRACTION = 0.5, 0.7  # of each expert after a chain's first
LEADING_SHARE, EXPERT_SHARE = 0.15, 0.04  # of the run's budget, with `experts = auto`
MAX_STALLED_ROUNDS = 4  # a chain ends after so many successive experts that do not reduce its validation loss


class EvolvedChainTrainer(ChainTrainer):
    """Each round adds one program to a chain.

    With a number of `experts` there is one chain of that many, on all rows. With `auto` the chains take
    turns on the rows of the first fold, and each is cut where its validation loss is lowest.
    """

    def __init__(self, context: TrainingContext) -> None:
        task, self._is_auto = context.task, context.settings.experts == "auto"
        self._fold = task.folds[0] if self._is_auto else Fold(*[np.arange(len(task.train))] * 2)
        super().__init__(context, self._fold.validation)
        self._stage = FormulaStage(task, task.problem, context.search)
        self._require_experts(self._stage.experts_per_search)
        self._max_rounds = max(int(min(self._max_experts, MAX_ROUNDS)) // self._stage.experts_per_search, 1)
        self._growing = [self._stage.create_chain()] * (CHAIN_COUNT if self._is_auto else 1)
        self._scores = [task.create_scores(chain.intercepts) for chain in self._growing]
        self._best_losses = [np.inf] * len(self._growing)

    def _list_open_chains(self) -> list[int]:
        """Return the indices of the chains that early stopping has not ended."""
        lengths = [*map(len, self._chains), *[0] * len(self._growing)]
        max_excess = MAX_STALLED_ROUNDS * self._stage.experts_per_search
        return [
            index for index, chain in enumerate(self._growing) if len(chain) - lengths[index] < max_excess
        ]

    @property
    def is_finished(self) -> bool:
        return self.round_count >= self._max_rounds or not self._list_open_chains()

    @property
    def reported_validation_loss(self) -> float | None:
        return self.validation_loss if self._is_auto else None

    def run_round(self) -> None:
        index = min(self._list_open_chains(), key=lambda index: len(self._growing[index]))
        chain, scores, rows, step = self._growing[index], self._scores[index].copy(), self._fold.train, 1.0
        is_leading, key = self._head is None, self.round_count
        share = LEADING_SHARE if is_leading else EXPERT_SHARE
        if not self._is_auto:
            share = (1 + is_leading) / (self._max_rounds + 1)
        if len(chain):
            shuffled = self._task.create_rng(key, 0).permutation(rows)
            rows, step = shuffled[: int(ROW_FRACTION * len(rows)) + 1], STEP
        program, evaluation_count = self._stage.search_program(scores, rows, share, is_leading, key)
        self.evaluation_count += evaluation_count
        chain = self._stage.extend_chain(chain, scores, program, rows, step)
        self._head, self._growing[index], self._scores[index] = self._head or chain, chain, scores
        if (loss := self._compute_loss(scores)) < self._best_losses[index] or not self._is_auto:
            self._best_losses[index], self._chains[index : index + 1] = loss, [chain]
            self._validation_scores[index : index + 1] = [scores[:, self._fold.validation]]
        self.round_count += 1
        self._record_round(chain)

    def _compute_loss(self, scores: Array) -> float:
        return self._task.sum_losses(scores, self._fold.validation)

    def get_state(self) -> TrainerState:
        if self._head is None:
            return super().get_state()
        record = build_chains_record(self._growing, self._head, ())
        return evolve(super().get_state(), uncut_chains=record, uncut_scores=np.array(self._scores))

    def set_state(self, state: TrainerState) -> None:
        super().set_state(state)
        if not self._chains:
            return
        if state.uncut_chains is None or state.uncut_scores is None:
            raise ValueError("`uncut_chains` or `uncut_scores` is absent")
        chains, *_ = parse_chains_record(state.uncut_chains, self._task.problem, len(self._task.intercepts))
        if not len(self._chains) <= len(chains) == len(self._growing):
            raise ValueError("`uncut_chains` has a wrong length")
        shape = np.shape(self._scores)
        self._growing = list(chains)
        self._scores = list(validate_array_shape("uncut_scores", state.uncut_scores, *shape))
        for index, validation in enumerate(self._validation_scores):
            scores = self._task.create_scores()
            scores[:, self._fold.validation] = validation
            self._best_losses[index] = self._compute_loss(scores)
