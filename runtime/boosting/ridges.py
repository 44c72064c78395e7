"""Ridge experts, `tanh(b + w1 * t1 + w2 * t2 + ...)`, stored as arrays."""

from collections.abc import Iterator

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler import maths
from gramgp.compiler.arrays import Array
from gramgp.compiler.jit.decorators import hot, kernel
from gramgp.compiler.simd.numba_extension import load_vector, splat_scalar, store_vector
from gramgp.compiler.simd.vector import fma, where
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall

MAX_TERMS = 96  # each is a level of nesting, of which the language allows 200
_LANE_COUNT = 32


@frozen(eq=False)
class RidgeSet:
    """Experts over the same numeric `terms`. The value of expert j times `weights[j, k]` adds to score k.

    An expert whose value is missing adds nothing.
    """

    terms: tuple[Expression, ...]
    coefficients: Array  # [expert, 1 + term]: the intercept first
    weights: Array  # [expert, score]

    def __len__(self) -> int:
        return len(self.weights)

    def take_first(self) -> RidgeSet:
        """Return the set of the first expert alone."""
        return evolve(self, coefficients=self.coefficients[:1], weights=self.weights[:1])

    def iter_expressions(self) -> Iterator[Expression]:
        """Yield each expert as an expression."""
        for intercept, *coefficients in self.coefficients.tolist():
            yield build_ridge(intercept, zip(coefficients, self.terms, strict=True))

    def add_scores(self, term_values: Array, scores: Array) -> None:
        """Add the experts to `scores`, whose rows are padded, given `term_values` as [term, row]."""
        # The further block keeps the terms of one row from competing for the same cache set.
        padded = np.zeros((len(term_values), scores.shape[1] + _LANE_COUNT))
        padded[:, : term_values.shape[1]] = term_values
        _add_ridges(self.coefficients, self.weights, padded, scores)


def build_ridge(intercept: float, products: Iterator[tuple[float, Expression]]) -> Expression:
    """Return the expert with `intercept`, and with the coefficient and the term of each of `products`."""
    total: Expression = Literal(intercept)
    for coefficient, term in products:
        total = OperatorCall("add", (total, OperatorCall("multiply", (Literal(coefficient), term))))
    return OperatorCall("tanh", (total,))


@kernel
@hot
def _add_ridges(coefficients: Array, weights: Array, terms: Array, scores: Array) -> None:
    stride = scores.shape[1]
    for row in range(0, stride, _LANE_COUNT):
        for expert in range(len(weights)):
            total = splat_scalar(coefficients[expert, 0], _LANE_COUNT)
            for term in range(len(terms)):
                total = fma(
                    load_vector(terms, term * terms.shape[1] + row, _LANE_COUNT),
                    coefficients[expert, term + 1],
                    total,
                )
            value = maths.tanh(where(total == total, total, splat_scalar(0.0, _LANE_COUNT)))
            for score in range(len(scores)):
                index = score * stride + row
                store_vector(
                    scores, index, fma(value, weights[expert, score], load_vector(scores, index, _LANE_COUNT))
                )
