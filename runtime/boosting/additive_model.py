"""Models that sum their experts into scores, from which a link function gives the prediction."""

from abc import abstractmethod
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple, cast

import numpy as np
from attrs import fields

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression
from gramgp.runtime.data.column import Column
from gramgp.runtime.ensemble.predictor import Predictions, Predictor
from gramgp.runtime.fitness.losses import PROBABILISTIC_LOSSES
from gramgp.runtime.model.program import Program


class Link(StrEnum):
    """What the scores of an additive model mean."""

    IDENTITY = "identity"  # one score, which is the prediction
    LOG = "log"  # one score, which is the logarithm of the prediction
    LOGIT = "logit"  # one score, which is the log-odds of the second class
    SOFTMAX = "softmax"  # a score for each class, which is its log-probability up to a constant


class ScoreExpression(NamedTuple):
    """A score as `intercept + scale * sum(terms)`. Each term is a number that is finite on every row."""

    intercept: float
    scale: float
    terms: tuple[Expression, ...]


class AdditiveModel(Predictor):
    """A model whose prediction is a function of one or more sums of experts. It predicts on every row."""

    score_limits: tuple[float, float] | None = None  # to which the score of a numeric target is clipped
    # What is added to each score to choose the class, but not to compute the probabilities. The class is then
    # the first with the highest score or, with one score, the second if that is above 0.
    decision_offsets: tuple[float, ...] = ()

    def __getstate__(self) -> dict[str, object]:
        """Return the fields of the attrs subclass, without its cached properties."""
        return {field.name: getattr(self, field.name) for field in fields(cast(Any, type(self)))}

    @property
    def link(self) -> Link:
        """The meaning of the scores."""
        return select_link(len(self.labels), self.loss)

    @property
    @abstractmethod
    def leading_program(self) -> Program:
        """The program that a run recommends reading first."""

    @property
    def head_model(self) -> AdditiveModel:
        """The model that predicts with `leading_program` alone."""
        return self

    @abstractmethod
    def compute_scores(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return the scores as [score, row], before `score_limits` apply."""

    @abstractmethod
    def build_score_expressions(self) -> list[ScoreExpression]:
        """Return what `compute_scores` computes, as expressions of the problem's inputs and functions."""

    def compute_outputs(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        return self.convert_scores(self.compute_scores(inputs, row_count))

    def convert_scores(self, scores: Array) -> Array:
        """Return the prediction for each column of `scores`: a number, or the index of a class."""
        if self.labels:
            shifted = scores + np.reshape(self.decision_offsets or 0.0, (-1, 1))
            classes: Array = shifted[0] > 0 if self.link is Link.LOGIT else shifted.argmax(axis=0)
            return classes.astype(np.float64)
        clipped: Array = scores[0].clip(*self.score_limits) if self.score_limits else scores[0]
        return np.exp(clipped) if self.link is Link.LOG else clipped

    def compute_probabilities(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        return compute_class_probabilities(self.compute_scores(inputs, row_count)).T

    def compute_predictions(self, inputs: Mapping[str, Column], row_count: int) -> Predictions:
        scores = self.compute_scores(inputs, row_count)
        probabilities = compute_class_probabilities(scores).T if self.loss in PROBABILISTIC_LOSSES else None
        return self.convert_scores(scores), probabilities


def select_link(class_count: int, loss: str) -> Link:
    """Return the link of a target with `class_count` classes, which is 0 for a number."""
    if class_count:
        return Link.LOGIT if class_count == 2 else Link.SOFTMAX
    return Link.LOG if loss == "log_mse" else Link.IDENTITY


def compute_class_probabilities(scores: Array) -> Array:
    """Return [class, row] for the [score, row] `scores`. A single score is the second class's log-odds."""
    logits = np.vstack([np.zeros_like(scores), scores]) if len(scores) == 1 else scores
    odds = np.exp(logits - logits.max(axis=0))
    probabilities: Array = odds / odds.sum(axis=0)
    return probabilities
