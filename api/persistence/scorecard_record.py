"""The field `scorecard` of `model.json`."""

from attrs import frozen

from gramgp.dsl.ast.expressions import UserLabel
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.frontend import read_expression
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.types import Type
from gramgp.runtime.boosting.scorecard import MAX_TESTS, Scorecard
from gramgp.runtime.ensemble.predictor import InputRange
from gramgp.runtime.model.program import Program
from gramgp.runtime.serialization import require_valid_fields


@frozen
class ScorecardRecord:
    """The fields of a `Scorecard` that other models lack, with each test as `.gpg` text."""

    tests: tuple[str, ...]
    points: tuple[int, ...]
    intercept: float
    scale: float
    decision_offsets: tuple[float, ...]


def build_scorecard_record(card: Scorecard) -> ScorecardRecord:
    """Return the record of `card`."""
    tests = tuple(map(print_expression, card.tests))
    return ScorecardRecord(tests, card.points, card.intercept, card.scale, card.decision_offsets)


def parse_scorecard_record(
    record: ScorecardRecord,
    problem: Problem,
    labels: tuple[UserLabel, ...],
    loss: str,
    ranges: tuple[InputRange, ...],
) -> Scorecard:
    """Return the model of `record` and of the file's other fields. Raises ValueError if one is invalid."""
    total = sum(map(abs, record.points))
    validity = {
        "classes": len(labels) == 2,
        "tests": len(record.tests) <= MAX_TESTS,
        "points": len(record.points) == len(record.tests)
        and total < 2**53
        and bool not in map(type, record.points),
        "scale": record.scale > 0 and abs(record.intercept) + record.scale * total < 1e300,
        "decision_offsets": len(record.decision_offsets) <= 1,
    }
    require_valid_fields(validity)
    tests = tuple(read_expression(text, problem) for text in record.tests)
    if any(Program(test, problem).type is not Type.BOOL for test in tests):
        raise ValueError("`tests` has an expression that does not return `bool`")
    return Scorecard(
        problem=problem,
        labels=labels,
        loss=loss,
        tests=tests,
        points=record.points,
        intercept=record.intercept,
        scale=record.scale,
        input_ranges=ranges,
        decision_offsets=record.decision_offsets,
    )
