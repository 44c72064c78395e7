"""Evolves one expert on what a chain's scores get wrong, and fits its weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.types import Type
from gramgp.runtime.boosting.chain import Chain, FormulaExpert, ValueLimits
from gramgp.runtime.boosting.objective import ABSOLUTE, evaluate_objective
from gramgp.runtime.boosting.task import BoostingTask, widen_range
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.model.program import Program

MAX_SEARCH_ROWS = 32_768
# The bounds of a class's working response, which a misclassified row would otherwise dominate.
MIN_CURVATURE, MAX_RESPONSE = 0.02, 4.0
NODE_OPTIMISM = 1.5  # in nats: what a node of a searched program gains on its own rows and not on new ones
MIN_LOWEST_LOSS_ROWS = 500  # on fewer, the program of lowest loss would mostly fit noise
NEWTON_STEPS = 16
MIN_RELATIVE_SPREAD = 1e-9  # a program that varies less would need a slope that cancels the intercept
MAX_DIRECT_LOSS_RATIO = 1.02  # a first program is not rescaled if that would gain less


class SearchRequest(NamedTuple):
    """A search for one expert. It may spend `budget_share` of the run's budget."""

    problem: Problem
    rows: Dataset
    loss: str
    seed: int
    budget_share: float
    is_leading: bool  # the program is shown to the user, so it is worth simplifying
    prefers_lowest_loss: bool  # over the program that the setting `recommend` selects
    jobs: int | None = None  # by default, those of the run
    is_cancelled: Callable[[], bool] = lambda: False


# It returns its front up to the recommended program, and the number of its evaluations.
type ExpertSearch = Callable[[SearchRequest], tuple[list[Program], int]]


class FormulaStage:
    """Extends chains by programs of `problem`, which `search` evolves."""

    def __init__(self, task: BoostingTask, problem: Problem, search: ExpertSearch) -> None:
        self._task, self._problem, self._search = task, problem, search
        self._returns_class = not problem.rules[0].type.is_assignable_to(Type.REAL)

    @property
    def experts_per_search(self) -> int:
        """The number of experts that one program gives. One that returns a class gives one for each score."""
        return len(self._task.intercepts) if self._returns_class else 1

    def search_program(
        self, scores: Array, rows: Array, share: float, is_leading: bool, key: int, guide: Array | None = None
    ) -> tuple[Expression, int]:
        """Return a program that corrects `scores` on `rows`, and the evaluations of `share` of the budget.

        For classes, `guide` may hold accurate scores. The program then approximates the log-odds themselves.
        """
        rng = self._task.create_rng(key)
        dataset, loss = self._build_search_rows(
            scores, np.sort(rng.permutation(rows)[:MAX_SEARCH_ROWS]), guide
        )
        problem = self._problem if is_leading else evolve(self._problem, starts=())
        assert problem.target is not None
        problem = evolve(problem, target=evolve(problem.target, type=dataset.target.type, formula=None))
        # A description length rejects most corrections of a number, although their shrunken sum gains much.
        prefers_lowest_loss = (
            bool(scores.any()) and not self._task.train.class_count and len(rows) >= MIN_LOWEST_LOSS_ROWS
        )
        seed = int(rng.integers(2**31))
        programs, evaluation_count = self._search(
            SearchRequest(problem, dataset, loss, seed, share, is_leading, prefers_lowest_loss)
        )
        if self._returns_class or not self._task.train.class_count or len(rows) > MAX_SEARCH_ROWS:
            return programs[-1].expression, evaluation_count

        def estimate_test_loss(program: Program) -> float:
            [(_, values)] = self._evaluate_experts(program.expression, rows)
            return (
                self._compute_loss(scores, self._fit_line(values, scores, rows), values, rows)
                + NODE_OPTIMISM * program.size
            )

        # A description length of squared errors overrates a close fit to classes, so the log loss decides.
        return min(programs, key=estimate_test_loss).expression, evaluation_count

    def create_chain(self) -> Chain:
        """Return the chain to extend first. For a number it is 0, so that a program predicts the target."""
        return Chain(self._task.intercepts if self._task.train.class_count else (0.0,))

    def extend_chain(
        self, chain: Chain, scores: Array, program: Expression, rows: Array, step: float = 1.0
    ) -> Chain:
        """Add `program` to `scores` and to a copy of `chain`, with `step` times its best fit on `rows`."""
        for expert, values in self._evaluate_experts(program, rows):
            line = self._fit_line(values, scores, rows)
            if not (len(chain) or self._task.train.class_count):
                candidates = np.array([[0], [1 / self._task.scale]]), line
                direct_loss, line_loss = (
                    self._compute_loss(scores, item, values, rows) for item in candidates
                )
                line = candidates[bool(direct_loss > MAX_DIRECT_LOSS_RATIO * line_loss + 1e-20 * len(rows))]
            intercepts, weights = step * line
            scores += intercepts[:, None] + weights[:, None] * values
            formulas = (*chain.formulas, evolve(expert, weights=tuple(weights.tolist())))
            chain = Chain(tuple((intercepts + chain.intercepts).tolist()), formulas)
        return chain

    def _build_search_rows(self, scores: Array, rows: Array, guide: Array | None) -> tuple[Dataset, str]:
        """Return the dataset and the loss under which a program best corrects `scores` on `rows`."""
        task, dataset = self._task, self._task.train.take(rows)
        targets, weights = task.objective.targets[:, rows], task.objective.weights[rows]
        if dataset.class_count:
            errors = evaluate_objective(task.objective, scores).descents[:, rows]
            if self._returns_class:  # as in AdaBoost, a row counts by how wrong the chain is on it
                return evolve(dataset, weights=np.abs(errors).sum(axis=0) + 1e-9 * weights), "errors"
            # The working response of iteratively reweighted least squares, for the score with most to gain.
            score = np.abs(errors).sum(axis=1).argmax()
            errors = errors if guide is None else evaluate_objective(task.objective, guide).descents[:, rows]
            probabilities = (targets[score] - errors[score] / weights).clip(1e-6, 1 - 1e-6)
            descents, curvatures = targets[score] - probabilities, probabilities * (1 - probabilities)
            curvatures = np.maximum(curvatures.clip(MIN_CURVATURE), np.abs(descents) / MAX_RESPONSE)
            residuals = descents / curvatures
            if guide is not None:  # rounded, as NumPy's logarithm may differ between CPUs in its last bit
                residuals += np.log(probabilities / (1 - probabilities)).astype(np.float32)
            weights = weights * curvatures
        else:
            residuals = task.scale * (targets[0] - scores[0, rows])
        dataset = Dataset(dataset.inputs, Column(Type.REAL, residuals), weights if np.ptp(weights) else None)
        return dataset, "mae" if task.objective.kind == ABSOLUTE else "mse"

    def _evaluate_experts(self, program: Expression, rows: Array) -> list[tuple[FormulaExpert, Array]]:
        """Return the experts that `program` gives, without weights, and their values on the padded rows."""
        task, train = self._task, self._task.train
        experts = [FormulaExpert(program, ())]
        if self._returns_class:
            labels = train.class_names or (False, True)
            experts = [FormulaExpert(program, (), label=label) for label in labels[-len(task.intercepts) :]]
        values = BatchEvaluator([item.value for item in experts], task.problem).evaluate(
            train.inputs, len(train)
        )
        if not self._returns_class:
            finite = values[0, rows][np.isfinite(values[0, rows])]
            limits = ValueLimits(*widen_range(finite), float(np.median(finite)))
            experts = [evolve(experts[0], limits=limits)]
            values = np.nan_to_num(values.clip(limits.minimum, limits.maximum), nan=limits.default or 0.0)
        padded = np.pad(values, ((0, 0), (0, len(task.objective.weights) - len(train))), mode="edge")
        return list(zip(experts, padded, strict=True))

    def _compute_loss(self, scores: Array, line: Array, values: Array, rows: Array) -> float:
        """Return the summed loss on `rows` of `scores` plus the `line` of `values`."""
        totals = scores + line[0, :, None] + line[1, :, None] * values
        return self._task.sum_losses(totals, rows)

    def _fit_line(self, values: Array, scores: Array, rows: Array) -> Array:
        """Return [2, score]: the intercepts and slopes of `values` that best correct `scores` on `rows`."""
        magnitude = np.abs(values[rows]).max() or 1.0
        center, spread = (values[rows] / magnitude).mean(), (values[rows] / magnitude).std()
        spread = spread if spread > MIN_RELATIVE_SPREAD else np.inf  # which makes the slopes 0
        standardized, line = (values / magnitude - center) / spread, np.zeros((2, len(scores), 1))
        x, step, best_loss = standardized[rows], 1.0, np.inf
        best_line = change = line
        for _ in range(NEWTON_STEPS):  # a step that raises the loss is halved
            derivatives = evaluate_objective(self._task.objective, scores + line[0] + line[1] * standardized)
            step /= 2
            if (loss := derivatives.losses[rows].sum()) < best_loss:
                descents, curvatures = derivatives.descents[:, rows], derivatives.curvatures[:, rows]
                a, b, c = ((curvatures * power).sum(axis=1, keepdims=True) for power in (1, x, x * x))
                u, v = np.array([descents, descents * x]).sum(axis=2, keepdims=True)
                c += 1e-9 * (a + c)  # `values` may be constant
                best_loss, best_line, step = loss, line, 1 / min(len(scores), 2)
                change = np.array([c * u - b * v, a * v - b * u]) / (a * c - b * b)
            line = best_line + step * change
        intercepts, slopes = best_line[:, :, 0]
        return np.array([intercepts - slopes * center / spread, slopes / (spread * magnitude)])
