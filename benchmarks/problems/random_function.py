"""A random target with smooth, interacting and discontinuous parts of equal variance.

The smooth and the interacting part are sums of Gaussian functions, of one input and of two or three. Neither
trees nor gramgp's default operators have those as a primitive. The discontinuous part is a sum of indicators
of axis-aligned regions, which trees represent exactly.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.problems.tables import FloatArray

INPUT_RANGE = (0, 3)
CENTER_RANGE = (0.5, 2.5)  # of a Gaussian function's center and of a region's thresholds
TERM_COUNT = 10  # in each part
CALIBRATION_ROWS = 20_000  # the sample that each part is standardized on

type Term = Callable[[FloatArray], FloatArray]  # maps inputs as [input, row] to a value for each row


def create_gaussian_term(indices: NDArray[np.intp], rng: np.random.Generator) -> Term:
    """Return a Gaussian function of the inputs `indices`, with random center, axes and widths."""
    size = len(indices)
    center = rng.uniform(*CENTER_RANGE, (size, 1))
    transform = rng.uniform(0.7, 2, (size, 1)) * np.linalg.qr(rng.normal(size=(size, size))).Q
    return lambda inputs: np.exp(-0.5 * ((transform @ (inputs[indices] - center)) ** 2).sum(axis=0))


def create_indicator_term(indices: NDArray[np.intp], rng: np.random.Generator) -> Term:
    """Return the indicator of a conjunction of one random comparison for each of the inputs `indices`."""
    thresholds, is_above = rng.uniform(*CENTER_RANGE, (len(indices), 1)), rng.random((len(indices), 1)) < 0.5
    return lambda inputs: ((inputs[indices] > thresholds) == is_above).all(axis=0)


def sum_terms(terms: list[Term], weights: FloatArray, inputs: FloatArray) -> FloatArray:
    return weights @ np.array([term(inputs) for term in terms])


class RandomFunction:
    """A function of `input_count` inputs. On `INPUT_RANGE`, it has mean 0 and a variance of about 3."""

    def __init__(self, input_count: int, seed: int) -> None:
        rng = np.random.default_rng([seed, input_count])
        sample = rng.uniform(*INPUT_RANGE, (input_count, CALIBRATION_ROWS))
        self._parts = []
        for create_term, sizes in (
            (create_gaussian_term, [1]),
            (create_gaussian_term, [2, 3]),
            (create_indicator_term, [1, 2, 3]),
        ):
            terms = [
                create_term(rng.choice(input_count, size, replace=False), rng)
                for size in rng.choice(sizes, TERM_COUNT)
            ]
            part = partial(sum_terms, terms, rng.uniform(-1, 1, TERM_COUNT))
            values = part(sample)
            self._parts.append((part, values.mean(), values.std()))

    def evaluate(self, inputs: FloatArray) -> FloatArray:
        """Return the value for each row of `inputs`, which is [input, row]."""
        return sum((part(inputs) - mean) / deviation for part, mean, deviation in self._parts)

    def generate_numbers(self, inputs: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Return the values, and the values with standard normal noise."""
        values = self.evaluate(inputs)
        return values, rng.normal(values)

    def generate_classes(self, inputs: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities whose logits are the values, and classes that are drawn from them."""
        probabilities = expit(self.evaluate(inputs))
        return probabilities, rng.random(len(probabilities)) < probabilities
