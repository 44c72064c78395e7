"""Chains as plain data, in the form that spec/model.md defines for models and checkpoints."""

from collections.abc import Sequence

import numpy as np
from attrs import astuple, frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, format_label
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.frontend import read_expression
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.types import Type
from gramgp.runtime.boosting.binning import MAX_THRESHOLDS
from gramgp.runtime.boosting.chain import Chain, FormulaExpert, ValueLimits
from gramgp.runtime.boosting.forest import MAX_LEAVES, Forest, collect_thresholds, list_new_leaves
from gramgp.runtime.boosting.ridges import MAX_TERMS, RidgeSet
from gramgp.runtime.model.program import Program
from gramgp.runtime.serialization import require_valid_fields


@frozen
class _FormulaRecord:
    program: str
    weights: tuple[float, ...]
    limits: ValueLimits | None
    label: str | None


@frozen
class _RidgesRecord:
    terms: tuple[str, ...]
    coefficients: tuple[tuple[float, ...], ...]
    weights: tuple[tuple[float, ...], ...]


@frozen
class _ForestRecord:
    scores: tuple[int, ...]
    split_counts: tuple[int, ...]
    parents: tuple[int, ...]
    features: tuple[int, ...]
    thresholds: tuple[float, ...]
    moves_missing: tuple[int, ...]
    leaves: tuple[float, ...]


@frozen
class _ChainRecord:
    intercepts: tuple[float, ...]
    formulas: tuple[_FormulaRecord, ...]
    ridges: _RidgesRecord | None
    trees: _ForestRecord


@frozen
class ChainsRecord:
    """The chains of an ensemble, its leading expert, and the features that their trees test."""

    head: _ChainRecord
    chains: tuple[_ChainRecord, ...]
    features: tuple[str, ...]


@frozen(eq=False)
class TrainerState:
    """The state of a `Trainer` between two rounds."""

    round_count: int
    chains: ChainsRecord | None = None
    validation_scores: Array | None = None  # [chain, score, validation row]
    uncut_chains: ChainsRecord | None = None  # evolved chains, with the experts past their best length
    uncut_scores: Array | None = None  # [uncut chain, score, padded row]


def build_chains_record(chains: Sequence[Chain], head: Chain, features: Sequence[Expression]) -> ChainsRecord:
    """Return the record of `chains`, which `parse_chains_record` restores exactly."""
    texts = tuple(map(print_expression, features))
    return ChainsRecord(_build_chain_record(head), tuple(map(_build_chain_record, chains)), texts)


def _build_chain_record(chain: Chain) -> _ChainRecord:
    formulas = (
        _FormulaRecord(
            print_expression(x.program),
            x.weights,
            x.limits,
            None if x.label is None else format_label(x.label),
        )
        for x in chain.formulas
    )
    ridges = None
    if chain.ridges:
        matrices = (tuple(map(tuple, x.tolist())) for x in (chain.ridges.coefficients, chain.ridges.weights))
        ridges = _RidgesRecord(tuple(map(print_expression, chain.ridges.terms)), *matrices)
    trees = _ForestRecord(*(tuple(array.tolist()) for array in astuple(chain.forest, recurse=False)))
    return _ChainRecord(chain.intercepts, tuple(formulas), ridges, trees)


def parse_chains_record(
    record: ChainsRecord, problem: Problem, score_count: int
) -> tuple[tuple[Chain, ...], Chain, tuple[Expression, ...]]:
    """Return the chains, the head and the features. Raises ValueError, which names an invalid field.

    Kernels do not check their arguments, so every index and length is checked here.
    """
    features = tuple(_parse_expression(text, problem, Type.REAL, Type.BOOL) for text in record.features)
    head, *chains = (
        _parse_chain(item, problem, score_count, len(features)) for item in (record.head, *record.chains)
    )
    require_valid_fields({"chains": len(chains) > 0})
    require_valid_fields({"head": len(head) > 0})
    thresholds = collect_thresholds([chain.forest for chain in (head, *chains)], len(features))
    for feature, values in zip(features, thresholds, strict=True):
        is_boolean = Program(feature, problem).type is Type.BOOL
        require_valid_fields(
            {"thresholds": (values == 0.5).all() if is_boolean else len(values) <= MAX_THRESHOLDS}
        )
    return tuple(chains), head, features


def _parse_chain(record: _ChainRecord, problem: Problem, score_count: int, feature_count: int) -> Chain:
    require_valid_fields({"intercepts": len(record.intercepts) == score_count})
    formulas, ridges = [_parse_formula(item, problem, score_count) for item in record.formulas], None
    if stored := record.ridges:
        require_valid_fields({"terms": 0 < len(stored.terms) <= MAX_TERMS})
        require_valid_fields({"coefficients": {*map(len, stored.coefficients)} == {1 + len(stored.terms)}})
        require_valid_fields(
            {"weights": list(map(len, stored.weights)) == [score_count] * len(stored.coefficients)}
        )
        terms = tuple(_parse_expression(text, problem, Type.REAL) for text in stored.terms)
        ridges = RidgeSet(terms, np.array(stored.coefficients), np.array(stored.weights))
    return Chain(
        record.intercepts, tuple(formulas), _parse_forest(record.trees, score_count, feature_count), ridges
    )


def _parse_formula(record: _FormulaRecord, problem: Problem, score_count: int) -> FormulaExpert:
    require_valid_fields({"weights": len(record.weights) == score_count})
    require_valid_fields({"limits": record.limits is None or record.limits.minimum <= record.limits.maximum})
    label: str | bool | None = None
    expected = Type.REAL
    if record.label is not None:
        label, expected = record.label, Type.CATEGORY
        if problem.target and problem.target.type is Type.BOOL:
            label, expected = record.label == "true", Type.BOOL
    return FormulaExpert(
        _parse_expression(record.program, problem, expected), record.weights, record.limits, label
    )


def _parse_forest(record: _ForestRecord, score_count: int, feature_count: int) -> Forest:
    def parse_indices(name: str, length: int, bounds: Array | int) -> Array:
        values = np.array(getattr(record, name))  # an integer beyond int64 is compared as an object
        require_valid_fields({name: len(values) == length and ((values >= 0) & (values < bounds)).all()})
        return values.astype(np.int64)

    counts = parse_indices("split_counts", len(record.scores), MAX_LEAVES)
    split_count = int(counts.sum())
    require_valid_fields({"thresholds": len(record.thresholds) == split_count})
    require_valid_fields({"leaves": len(record.leaves) == split_count + len(counts)})
    return Forest(
        parse_indices("scores", len(counts), score_count),
        counts,
        parse_indices("parents", split_count, list_new_leaves(counts)),
        parse_indices("features", split_count, feature_count),
        np.array(record.thresholds, np.float64),
        parse_indices("moves_missing", split_count, 2),
        np.array(record.leaves, np.float64),
    )


def _parse_expression(text: str, problem: Problem, *expected: Type) -> Expression:
    expression = read_expression(text, problem)
    if not any(map(Program(expression, problem).type.is_assignable_to, expected)):
        raise ValueError(f"{text[:60]} is not of type `{expected[0]}`")
    return expression
