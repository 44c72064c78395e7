"""The scores of an additive model as the targets that are displayed and not executed show them."""

from attrs import frozen

from gramgp.dsl.ast.expressions import Expression
from gramgp.runtime.boosting.additive_model import AdditiveModel, ScoreExpression
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble

MAX_DISPLAYED_EXPERTS = 20


@frozen
class OmittedTerms(Expression):
    """A placeholder for the difference between a score and the displayed terms."""

    description: str


def summarize_scores(model: AdditiveModel) -> list[ScoreExpression]:
    """Return the scores of `model`. Those of a large ensemble are its leading expert plus `OmittedTerms`."""
    if not isinstance(model, BoostedEnsemble) or model.expert_count <= MAX_DISPLAYED_EXPERTS:
        return model.build_score_expressions()
    omitted = OmittedTerms(f"correction by an ensemble of {model.expert_count:,} experts")
    scores = model.head_model.build_score_expressions()
    return [score._replace(terms=(*score.terms, omitted)) for score in scores]
