"""Chooses the terms of a set of ridge experts among the expressions that the grammar allows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.reachability import collect_leaves, find_used_inputs, restrict_to_expressions
from gramgp.dsl.ast.expressions import AnyColumn, Expression, Input, Literal, OperatorCall
from gramgp.dsl.ast.problem import Problem, find_matching_inputs
from gramgp.dsl.types import Type
from gramgp.runtime.boosting.features import MAX_MAGNITUDE, can_standardize, list_fixed_expressions
from gramgp.runtime.boosting.task import BoostingTask
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.support.rounding import round_to_digits

MIN_SKEWNESS = 1.5  # from which a term is replaced by its logarithm
KNOT_QUANTILES = 0.25, 0.5, 0.75
MIN_INDICATOR_ROWS = 5  # a term that differs from its median on fewer rows would be fitted to their noise
MAX_PLAIN_TERMS = 64

type TermCheck = Callable[[Expression], bool]


class Basis(Enum):
    """The terms that each input gives besides itself."""

    LINEAR = auto()
    HINGES = auto()  # `abs(x - knot)` at its quartiles, so that an expert can bend along it
    SQUARES = auto()  # `(x - mean) ** 2`, so that an expert can be a bump


def list_allowed_terms(task: BoostingTask, is_allowed: TermCheck) -> list[Expression]:
    """Return the fixed numeric productions and `column()` inputs that vary in `task` and are allowed."""
    problem, sample = task.problem, task.sample_rows
    columns = (leaf for leaf in collect_leaves(problem) if isinstance(leaf, AnyColumn))
    matching = {*find_matching_inputs(column, problem) for column in columns}
    inputs = [Input(variable.name) for variable in problem.inputs if variable in matching]
    terms = dict.fromkeys([*list_fixed_expressions(problem, Type.REAL), *inputs])
    allowed = [term for term in terms if list_input_names(term, problem) and is_allowed(term)]
    rows = BatchEvaluator(allowed, problem).evaluate(sample.inputs, len(sample)) if allowed else ()
    return [term for term, values in zip(allowed, rows, strict=True) if _is_informative(values)]


def list_input_names(expression: Expression, problem: Problem) -> list[str]:
    """Return the names of the inputs that `expression` reads."""
    return find_used_inputs(restrict_to_expressions(problem, [expression]))


def choose_terms(
    candidates: Sequence[Expression],
    basis: Basis,
    task: BoostingTask,
    importances: Mapping[str, float],
    is_allowed: TermCheck,
    max_count: int,
) -> list[Expression]:
    """Return up to `max_count` terms for the `candidates` whose inputs have the highest `importances`."""
    problem, sample = task.problem, task.sample_rows
    rows = BatchEvaluator(candidates, problem).evaluate(sample.inputs, len(sample))
    ranked = sorted(
        zip(candidates, rows, strict=True),
        key=lambda item: -sum(importances.get(name, 0) for name in list_input_names(item[0], problem)),
    )
    plain = [_reduce_skewness(*item, is_allowed) for item in ranked[: min(MAX_PLAIN_TERMS, max_count)]]
    extra = [*filter(is_allowed, _expand_term(term, values, basis)) for term, values in plain]
    return [*(term for term, _ in plain), *extra][:max_count]


def _is_informative(values: Array) -> bool:
    min_count = min(MIN_INDICATOR_ROWS, len(values) / 4)
    return can_standardize(values) and bool((values != np.median(values)).sum() >= min_count)


def _reduce_skewness(term: Expression, values: Array, is_allowed: TermCheck) -> tuple[Expression, Array]:
    """Return `term` and its `values` or, if it is an input with a long upper tail, their logarithms."""
    low, deviations = values.min(), (values - values.mean()) / np.ptp(values)
    is_skewed = (deviations**3).mean() > MIN_SKEWNESS * deviations.std() ** 3
    if not (is_skewed and len(np.unique(values)) > 2):
        return term, values
    shift = float(np.quantile(values[values > low] - low, 0.25) - low)
    shift = rounded if (rounded := round_to_digits(shift, 3)) + low > (shift + low) / 2 else shift
    logarithm = OperatorCall("log", (_add_number(term, shift),))
    return (logarithm, np.log(values + shift)) if is_allowed(logarithm) else (term, values)


def _expand_term(term: Expression, values: Array, basis: Basis) -> Iterator[Expression]:
    """Yield the further terms that `basis` derives from `term`, unless it has only two values."""
    if basis is Basis.LINEAR or len(np.unique(values)) <= 2:
        return
    if basis is Basis.SQUARES and not MAX_MAGNITUDE**-0.5 < np.ptp(values) < MAX_MAGNITUDE**0.5:
        return
    quantiles = KNOT_QUANTILES if basis is Basis.HINGES else (0.5,)
    decimals = 3 - int(np.floor(np.log10(np.ptp(values))))
    for knot in np.unique(np.quantile(values, quantiles, method="lower")).tolist():
        shifted = _add_number(term, -round(knot, decimals))
        if basis is Basis.SQUARES:
            yield OperatorCall("power", (shifted, Literal(2)))
        elif values.min() < knot < values.max():
            yield OperatorCall("abs", (shifted,))


def _add_number(term: Expression, number: float) -> Expression:
    return OperatorCall("add", (term, Literal(number + 0.0)))
