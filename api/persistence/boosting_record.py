"""The field `boosting` of `model.json`, which holds a boosted ensemble."""

from collections.abc import Sequence

from attrs import frozen

from gramgp.dsl.ast.expressions import UserLabel
from gramgp.dsl.ast.problem import Problem
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.chain import ValueLimits
from gramgp.runtime.boosting.records import ChainsRecord, build_chains_record, parse_chains_record
from gramgp.runtime.ensemble.predictor import InputRange, VotingParameters
from gramgp.runtime.serialization import require_valid_fields


@frozen
class BoostingRecord(ChainsRecord):
    """The chains, with their weights and with the limits that `input_ranges` lacks."""

    weights: tuple[float, ...]
    input_defaults: tuple[float | None, ...]  # one for each of `input_ranges`
    score_limits: tuple[float, ...]  # empty for classes
    decision_offsets: tuple[float, ...]


def build_boosting_record(model: BoostedEnsemble) -> BoostingRecord:
    """Return the record of `model`."""
    record = build_chains_record(model.chains, model.head, model.features)
    defaults = tuple(limits.default for limits in model.input_limits.values())
    limits = defaults, model.score_limits or (), model.decision_offsets
    return BoostingRecord(record.head, record.chains, record.features, model.weights, *limits)


def parse_boosting_record(
    record: BoostingRecord,
    problem: Problem,
    labels: tuple[UserLabel, ...],
    loss: str,
    ranges: Sequence[InputRange],
    voting: VotingParameters | None,
) -> BoostedEnsemble:
    """Return the model of `record` and of the file's other fields. Raises ValueError if one is invalid."""
    score_count, limits = len(labels) if len(labels) > 2 else 1, record.score_limits
    chains, head, features = parse_chains_record(record, problem, score_count)
    validity = {
        "classes": len(labels) != 1,
        "weights": len(record.weights) == len(chains) and min(record.weights) > 0,
        "input_defaults": len(record.input_defaults) == len(ranges),
        "score_limits": not limits if labels else len(limits) == 2 and limits[0] <= limits[1],
        "decision_offsets": len(record.decision_offsets) in (0, score_count),
    }
    require_valid_fields(validity)
    return BoostedEnsemble(
        problem=problem,
        labels=labels,
        loss=loss,
        chains=chains,
        weights=record.weights,
        head=head,
        features=features,
        input_limits={
            bounds.name: ValueLimits(bounds.minimum, bounds.maximum, default)
            for bounds, default in zip(ranges, record.input_defaults, strict=True)
        },
        score_limits=(limits[0], limits[1]) if limits else None,
        decision_offsets=record.decision_offsets,
        voting=voting,
    )
