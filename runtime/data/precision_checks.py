"""Checks that the floats of a search can represent its data, so that rounding never decides the result."""

from collections.abc import Iterator

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.reachability import collect_leaves, find_used_inputs, is_native
from gramgp.dsl.ast.expressions import Const, Expression, Integer, Literal
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.settings import KERNEL_LOSSES, Settings, is_regression_loss
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.types import Type
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count

# The allowed magnitudes of a value, by the operation that the search applies to it.
COMPARED_RANGE = (1e-37, 1e38)
MULTIPLIED_RANGE = (1e-18, 1e18)  # a product of two values is a normal float32
SQUARED_ERROR_RANGE = (1e-12, 1e18)  # the square of a rounding error is a normal float32
MAX_SQUARED_FLOAT64 = 1e150
RELATIVE_TARGET_RANGES = {64: (1e-150, 1e150), 32: (1e-15, 1e15)}  # by precision; 1 / y² is a normal float
MAX_EXACT_INTEGER = 2**24
MAX_ROUNDING_ERROR = 1e-3  # as a fraction of a column's standard deviation
MAX_MERGED_FRACTION = 0.05  # the fraction of a column's distinct values that rounding may merge
SAMPLE_SIZE = 2048  # non-integer values to inspect; in a long enough column, rounding always merges some


def check_precision(problem: Problem, dataset: Dataset, settings: Settings) -> None:
    """Raise `GramgpError` if floats of `settings.precision` bits would distort the data or a literal."""
    if (
        _squares_errors(settings.loss)
        and (largest := np.abs(dataset.target.values).max()) > MAX_SQUARED_FLOAT64
    ):
        raise GramgpError(
            f"the target reaches {largest:.3g}, so its squared errors would overflow; "
            "use `loss = mae` or `loss = log_mse`, or divide it by a constant"
        )
    if settings.loss == "relative_mse" and (reason := inspect_relative_target(dataset, settings.precision)):
        raise GramgpError(f"`loss = relative_mse` divides each error by the target, {reason}")
    if settings.precision == 64 or not is_native(problem):
        return
    for subject, reason in _inspect_values(problem, dataset, settings.loss):
        if reason:
            raise GramgpError(f"`precision = 32` cannot represent {subject}: {reason}; use `precision = 64`")


def _squares_errors(loss: str) -> bool:
    """Return whether the search squares the errors under `loss`, as it does if a `fn` defines it."""
    return loss == "mse" or loss not in KERNEL_LOSSES


def inspect_relative_target(dataset: Dataset, precision: int) -> str | None:
    """Return why floats of `precision` bits cannot hold the weights of `relative_mse`, or None."""
    magnitudes, (low, high) = np.abs(dataset.target.values), RELATIVE_TARGET_RANGES[precision]
    if zero_count := int((magnitudes == 0).sum()):
        return f"which is 0 in {format_count(zero_count, 'row')}; use `loss = mse`, or remove those rows"
    if len(outside := magnitudes[(magnitudes < low) | (magnitudes > high)]):
        fix = "use `precision = 64`" if precision == 32 else "use `loss = log_mse`, or rescale the target"
        return f"whose magnitude {outside[0]:.3g} is outside {low:g} to {high:g}; {fix}"
    return None


def _inspect_values(problem: Problem, dataset: Dataset, loss: str) -> Iterator[tuple[str, str | None]]:
    """Yield the name of each column and literal that float32 rounds, and the reason if that distorts it."""
    input_range = MULTIPLIED_RANGE if is_regression_loss(loss) else COMPARED_RANGE
    names = find_used_inputs(problem)
    columns = [(f"the input `{name}`", dataset.inputs[name], input_range) for name in names]
    columns.append(
        ("the target", dataset.target, SQUARED_ERROR_RANGE if _squares_errors(loss) else COMPARED_RANGE)
    )
    for subject, column, allowed in columns:
        if column.type.is_assignable_to(Type.REAL):
            values = column.values[np.isfinite(column.values)].astype(np.float64)
            yield subject, _inspect_magnitude(values, allowed) or _inspect_resolution(values)
    if loss == "log_mse":
        yield "the target", _inspect_magnitude(dataset.target.values.min(keepdims=True), COMPARED_RANGE)
    if loss == "errors" and dataset.weights is not None:  # every other loss normalizes them first
        yield "the weights", _inspect_magnitude(dataset.weights, MULTIPLIED_RANGE)
    for leaf in sorted(filter(_inspect_leaf, collect_leaves(problem)), key=print_expression):
        yield f"`{print_expression(leaf)}`", _inspect_leaf(leaf)


def _inspect_leaf(leaf: Expression) -> str | None:
    """Return why float32 cannot represent a numeric literal or a random terminal's range, or None."""
    match leaf:
        case Integer(low, high) if max(-low, high) > MAX_EXACT_INTEGER:
            return f"float32 rounds integers above {MAX_EXACT_INTEGER:,}"
        case Literal(int() as value) if int(np.float32(value)) != value:
            return f"float32 rounds it to {int(np.float32(value))}"
        case Literal(float() as value) if np.isfinite(value):
            return _inspect_magnitude(np.array([value]), COMPARED_RANGE)
        case Const(low, high) if np.isfinite([low, high]).all():
            return _inspect_magnitude(np.array([low, high]), COMPARED_RANGE)
    return None


def _inspect_magnitude(values: Array, allowed: tuple[float, float]) -> str | None:
    """Return a message if the largest magnitude in `values` is nonzero and outside `allowed`, or None."""
    largest = np.abs(values).max(initial=0)
    if largest and not allowed[0] <= largest <= allowed[1]:
        return f"the magnitude {largest:.3g} is outside {allowed[0]:g} to {allowed[1]:g}"
    return None


def _inspect_resolution(values: Array) -> str | None:
    """Return a message if float32 merges many distinct `values` or rounds away their variation, or None."""
    if (error := np.abs(values - values.astype(np.float32)).max(initial=0)) == 0:
        return None
    is_integral = np.array_equal(values, values.round())
    distinct = np.unique(values if is_integral else values[:: len(values) // SAMPLE_SIZE + 1])
    # Neighbours that differ only by float64 rounding, such as 0.3 and 0.1 + 0.2, are one value.
    is_distinct = np.diff(distinct) > 1e-14 * np.abs(distinct[1:])
    is_merged = np.diff(distinct.astype(np.float32))[is_distinct] == 0
    if is_merged.sum() > MAX_MERGED_FRACTION * len(is_merged):
        return f"float32 merges {is_merged.mean():.0%} of its distinct values with a neighbour"
    if is_distinct.any() and error > MAX_ROUNDING_ERROR * values.std():
        return f"float32 rounds it by up to {error:.2g}, and its standard deviation is {values.std():.2g}"
    return None
