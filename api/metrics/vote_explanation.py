"""The share of a vote's fit that its leading program achieves, and the importance of its inputs."""

from collections.abc import Sequence

from attrs import frozen

from gramgp.dsl.analysis.reachability import get_code_references, restrict_to_expressions
from gramgp.metrics.class_metrics import ClassMetrics
from gramgp.metrics.importance import InputImportance, compute_importances
from gramgp.metrics.row_sampling import select_evaluation_part
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.ensemble.training import Vote
from gramgp.runtime.fitness.losses import compute_constant_loss
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError
from gramgp.support.json_values import encode_float

MAX_PREDICTED_ROWS = 40_000
MAX_EXPERT_OUTPUTS = 2_000_000  # experts times rows, for a vote of programs
MAX_PYTHON_OUTPUTS = 20_000  # the same if they call Python


@frozen
class VoteExplanation:
    """Measurements of a vote on one part of the rows. The field names are keys of `run.json`."""

    part: str  # "test" if there are test rows, and otherwise "training"
    leading_share: float | None  # see `compute_leading_share`; None for a scorecard
    importance_rows: int  # the number of rows of `part` that `importances` are computed from
    importances: tuple[InputImportance, ...]  # highest first


def explain_vote(
    vote: Vote, leading: Program, train: Dataset, test: Dataset | None, class_metrics: Sequence[ClassMetrics]
) -> VoteExplanation:
    """Return the explanation of `vote`, given the losses of `leading` and any `class_metrics` of the vote."""
    model: Predictor = vote.ensemble
    (part, dataset), share = select_evaluation_part(train, test), None
    if not isinstance(model, Scorecard):
        constant = (
            class_metrics[-1].constant_loss if model.labels else compute_constant_loss(model.loss, dataset)
        )
        losses = (leading.test_loss, vote.test_loss) if test else (leading.train_loss, vote.train_loss)
        share = compute_leading_share(constant, *losses)
    try:
        importances, row_count = compute_importances(model, dataset, _compute_row_budget(model))
    except GramgpError:  # the user's functions may reject a combination of inputs that no row has
        importances, row_count = (), 0
    return VoteExplanation(part, share, row_count, importances)


def compute_leading_share(constant: float | None, leading: float | None, vote: float | None) -> float | None:
    """Return `(constant - leading) / (constant - vote)` for those three losses.

    Returns None if a loss is absent or not finite, or if the vote is no better than the constant.
    """
    if constant is None or leading is None or vote is None or not vote < constant:
        return None
    return encode_float((constant - leading) / (constant - vote))


def _compute_row_budget(model: Predictor) -> int:
    """Return how many rows `model` predicts in a fraction of a second, estimated without a clock."""
    problem = restrict_to_expressions(model.problem, [item.expression for item in model.distinct_programs])
    if get_code_references(problem):
        return MAX_PYTHON_OUTPUTS // len(model.distinct_programs)
    if isinstance(model, Ensemble):
        return min(MAX_PREDICTED_ROWS, MAX_EXPERT_OUTPUTS // len(model.experts))
    return MAX_PREDICTED_ROWS
