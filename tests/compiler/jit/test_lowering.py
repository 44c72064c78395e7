"""A kernel computes what its Python function does, for each construct that gramgp lowers itself."""

from typing import NamedTuple

import numpy as np
import pytest
from numba.core.errors import TypingError

from gramgp.compiler.jit.decorators import hot, inline, kernel, subroutine
from gramgp.compiler.simd.intrinsics import reinterpret


class Pair(NamedTuple):
    number: int
    values: np.ndarray


class Nested(NamedTuple):
    flag: bool
    pair: Pair
    bounds: tuple


@subroutine
def advance_pair(pair, step=3):
    pair.values[pair.number % 4] += step
    return Pair(pair.number + step, pair.values)


@inline
def scale_number(number, factor):
    if factor is None:
        return number
    return number * factor[0]


@subroutine
def sum_range(step):
    total = 0
    for number in range(0, 10, step):
        total += number
    return total


def index_arrays(matrix, row, column):
    matrix[row, column] += matrix[-1, 0] + matrix[row][column]
    matrix[0, :] = matrix[np.uint8(1), -2]
    return matrix[row, column], len(matrix), matrix.shape[-1]


def swap_variables(count):
    first, second, previous = 1, 2, 0
    for _ in range(count):
        previous = first
        first, second = second, first + previous
    return first, second, previous


def replace_tuples(nested, count):
    current = previous = nested.pair
    for index in range(count):
        previous = current
        current = advance_pair(current) if nested.flag else advance_pair(current, step=index)
    return previous.number, current.number, nested.bounds[-1] - nested.bounds[0]


def select_extrema(values, factor):
    smallest = min(values[0], values[1], 2)
    return smallest, max(values[1], values[0]), scale_number(int(values[2]), factor) ** 2


def count_steps(step):
    return sum_range(step)


def assert_kernel_matches(function, create_arguments):
    expected_arguments, arguments = create_arguments(), create_arguments()
    np.testing.assert_equal(kernel(function)(*arguments), function(*expected_arguments))
    np.testing.assert_equal(arguments, expected_arguments)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("row", "column"), [(0, 0), (2, 3), (-1, -4), (-2, 1)])
def test_items_are_indexed_as_in_numpy(order, row, column):
    assert_kernel_matches(index_arrays, lambda: (np.arange(12.0).reshape(3, 4, order=order), row, column))


@pytest.mark.parametrize("count", [0, 1, 6])
def test_variables_that_a_loop_exchanges_keep_their_values(count):
    assert_kernel_matches(swap_variables, lambda: (count,))


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_tuple_is_unchanged_when_a_later_one_reuses_its_address(flag, count):
    assert_kernel_matches(replace_tuples, lambda: (Nested(flag, Pair(1, np.zeros(4)), (2, 5, 9)), count))


@pytest.mark.parametrize("factor", [None, (3,)])
@pytest.mark.parametrize("values", [(1.5, -4, 2.9), (np.nan, 1, -2.9), (7, np.nan, 0)])
def test_builtins_and_none_arguments_behave_as_in_python(values, factor):
    assert_kernel_matches(select_extrema, lambda: (np.array(values, float), factor))


def test_an_exception_in_a_subroutine_reaches_python():
    assert kernel(count_steps)(3) == 18
    with pytest.raises(ValueError, match="must not be zero"):
        kernel(count_steps)(0)


def test_a_helper_may_be_defined_after_another_kernel_was_compiled():
    kernel(swap_variables)(1)

    @inline
    def negate_number(number):
        return -number

    @kernel
    def negate_twice(number):
        return negate_number(2 * negate_number(number))

    assert negate_twice(4) == 8


def test_an_ill_typed_call_is_refused():
    with pytest.raises(TypingError):
        kernel(count_steps)(np.zeros(2))


def test_reinterpret_gives_the_view_of_a_scalar_or_an_array():
    @kernel
    @hot
    def read_bits(values):
        halves = reinterpret(values, np.int32)
        return reinterpret(values[0], np.uint64), len(halves), halves[-1]

    values = np.array([-1.5, 0.1])
    assert read_bits(values) == (values.view(np.uint64)[0], 4, values.view(np.int32)[-1])
