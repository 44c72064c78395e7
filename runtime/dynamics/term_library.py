"""The terms that are common in dynamical systems, from which sparse sums are built."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import combinations, combinations_with_replacement

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall

MAX_DEGREE, MAX_POWER = 3, 5  # of a product of different inputs, and of one input
SATURATION_FRACTIONS = 0.1, 0.25, 0.6, 1.5  # initial half-saturation constants, relative to an input's RMS


def build_call(operator: str, *arguments: Expression) -> Expression:
    return OperatorCall(operator, arguments)


def build_product(*factors: Expression) -> Expression:
    return reduce(lambda left, right: build_call("multiply", left, right), factors)


def generate_terms(columns: Mapping[str, Array]) -> Iterator[tuple[Expression, ...]]:
    """Yield the equivalent spellings of each term over the inputs `columns`, the most conventional first."""
    inputs = list(map(Input, columns))
    yield (Literal(1.0),)
    for degree in range(1, MAX_POWER + 1):
        products = combinations_with_replacement(inputs, degree)
        yield from map(_spell_monomial, products if degree <= MAX_DEGREE else ((x,) * degree for x in inputs))
    for x, y in combinations(inputs, 2):
        yield (build_call("sin", build_call("subtract", x, y)),)
    for x, values in zip(inputs, columns.values(), strict=True):
        sine, cosine = build_call("sin", x), build_call("cos", x)
        yield from ((term,) for term in (sine, cosine, build_product(sine, cosine)))
        yield from ((build_product(y, wave),) for y in inputs if y != x for wave in (sine, cosine))
        magnitude, is_positive = float(np.sqrt(np.mean(values**2))), values.min() > 0
        yield (build_product(x, build_call("log" if is_positive else "abs", x)),)
        for exponent in (1, 2) if is_positive else (2,):
            power = _spell_monomial((x,) * exponent)[0]
            numerators = [(x,) * exponent, *((x, y) for y in inputs if y != x)]
            for fraction in SATURATION_FRACTIONS:
                denominator = build_call("add", power, Literal((fraction * magnitude) ** exponent))
                for factors in numerators:
                    ordered = tuple(sorted(factors, key=inputs.index))
                    yield (build_call("divide", _spell_monomial(ordered)[0], denominator),)


def _spell_monomial(factors: tuple[Input, ...]) -> tuple[Expression, Expression]:
    """Return the product of `factors` with powers, and without."""
    powers = (
        x if count == 1 else build_call("power", x, Literal(count)) for x, count in Counter(factors).items()
    )
    return build_product(*powers), build_product(*factors)
