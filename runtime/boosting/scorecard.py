"""The model of `fit --model scorecard`: tests with integer points, whose total gives a probability."""

from collections.abc import Mapping
from functools import cached_property, reduce

from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, UserLabel
from gramgp.dsl.ast.problem import Problem
from gramgp.runtime.boosting.additive_model import AdditiveModel, ScoreExpression
from gramgp.runtime.boosting.missing_values import guard_test
from gramgp.runtime.data.column import Column
from gramgp.runtime.ensemble.predictor import InputRange
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.model.program import Program

MAX_TESTS = 100


@frozen(slots=False, eq=False, repr=False, kw_only=True)
class Scorecard(AdditiveModel):
    """A classifier of two classes. The log-odds of the second are `intercept + scale * total`.

    A row's total is the sum of the `points` of the `tests` that are true. A missing result is not true.
    """

    problem: Problem
    labels: tuple[UserLabel, ...]
    loss: str
    tests: tuple[Expression, ...]  # empty if no test predicts the target
    points: tuple[int, ...]  # one for each test
    intercept: float
    scale: float
    input_ranges: tuple[InputRange, ...] = ()
    decision_offsets: tuple[float, ...] = ()

    @cached_property
    def experts(self) -> tuple[Program, ...]:
        """`if(test, points, 0)` for each test."""
        pairs = zip(self.tests, self.points, strict=True)
        return tuple(Program(_build_term(test, points), self.problem) for test, points in pairs)

    @property
    def weights(self) -> tuple[float, ...]:
        return (1.0,) * len(self.tests)

    @property
    def voting(self) -> None:
        return None

    @cached_property
    def program(self) -> Program:
        """The program that computes a row's total."""
        first, *rest = self._terms or [Literal(0)]
        return Program(
            reduce(lambda total, term: OperatorCall("add", (total, term)), rest, first), self.problem
        )

    @property
    def leading_program(self) -> Program:
        return self.program

    def compute_scores(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        return self.intercept + self.scale * self._evaluator.evaluate(inputs, row_count)

    def build_score_expressions(self) -> list[ScoreExpression]:
        return [ScoreExpression(self.intercept, self.scale, self._terms)]

    @cached_property
    def _terms(self) -> tuple[Expression, ...]:
        """The experts, changed to give 0 where the result of their test is missing."""
        return tuple(map(_build_term, map(guard_test, self.tests), self.points, strict=True))

    @cached_property
    def _evaluator(self) -> BatchEvaluator:
        return BatchEvaluator([self.program.expression], self.problem)


def _build_term(test: Expression, points: int) -> Expression:
    return OperatorCall("if", (test, Literal(points), Literal(0)))
