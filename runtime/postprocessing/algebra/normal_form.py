"""The normal form of a formula, a sum of products of powers of atoms, and the arithmetic on it.

Wherever its operands are finite, an operation changes their value by rounding error at most. An `int` or a
`Fraction` is exact, and a `float` is a fitted constant. An operation whose result is undefined or overflows
raises `ArithmeticError` or `ValueError`.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from attrs import frozen

from gramgp.dsl.ast.expressions import Expression, Pi

ROUNDING_ERROR = 1e-14  # relative
MAX_EXACT_EXPONENT = 16  # a higher power of an exact number is computed as a float
PI_RANK, BRACKET_RANK, FUNCTION_RANK, EXPONENTIAL_RANK = -1, 1 << 20, 2 << 20, 3 << 20


@frozen(eq=False)
class Symbol:
    """An input, `pi`, or an expression that is not analysed. Symbols are interned and compare by identity."""

    expression: Expression
    size: int
    rank: int  # orders the factors of a product
    is_positive: bool


class Application(NamedTuple):
    """A call of a built-in operator or a prelude function, with its arguments in normal form."""

    name: str
    arguments: tuple[Sum, ...]
    is_builtin: bool = True


class Exponential(NamedTuple):
    """The atom `exp(argument)`. `exp(2 * a + b)` is a product of two, so exponentials merge as powers do."""

    argument: Product


type Number = int | float | Fraction
# An atom that is a `Sum` is a bracket. One that has a single term occurs only with a fractional exponent.
type Atom = Symbol | Application | Exponential | Sum
type Product = frozendict[Atom, Number]  # each atom's exponent, which is not 0
type Sum = frozendict[Product, Number]  # each product's coefficient, which is not 0
type Term = tuple[Product, Number]

EMPTY_PRODUCT: Product = frozendict()
PI = Symbol(Pi(), 1, PI_RANK, is_positive=True)


def create_constant(value: Number) -> Sum:
    """Return the normal form of the number `value`."""
    return frozendict({EMPTY_PRODUCT: value} if value else {})


def wrap_atom(atom: Atom) -> Sum:
    """Return the normal form of `atom`, which is not a bracket."""
    return frozendict({frozendict({atom: 1}): 1})


def get_constant(form: Sum) -> Number | None:
    """Return the value of `form` if it is a number, and otherwise None."""
    return form.get(EMPTY_PRODUCT) if len(form) == 1 else None if form else 0


def get_magnitude(value: Number) -> Number:
    """Return `abs(value)`, with a type that mypy can infer."""
    return -value if value < 0 else value


def get_rank(atom: Atom) -> int:
    """Return the sort key of `atom` among the factors of a product."""
    if isinstance(atom, Symbol):
        return atom.rank
    if isinstance(atom, frozendict):
        return BRACKET_RANK
    return FUNCTION_RANK if isinstance(atom, Application) else EXPONENTIAL_RANK


def is_positive(product: Product) -> bool:
    """Return whether each factor of `product` is known to be positive, or at least 0 if it is a root."""
    return all(_is_positive_factor(atom, exponent) for atom, exponent in product.items())


def multiply_numbers(left: Number, right: Number) -> Number:
    """Return the product of two nonzero numbers, without a rounding error if it is close to an integer."""
    return _remove_rounding_error(left * right)


def divide_numbers(left: Number, right: Number) -> Number:
    """Return the quotient of two nonzero numbers, which is exact if both are."""
    if abs(right) == 1:
        return left if right == 1 else -left
    is_exact = not isinstance(left, float) and not isinstance(right, float)
    return _remove_rounding_error(Fraction(left) / right if is_exact else left / right)


def add_terms(terms: Iterable[Term]) -> Sum:
    """Return the sum of `terms`, with like terms merged."""
    return frozendict(_accumulate({}, terms))


def scale_sum(form: Sum, factor: Number) -> Sum:
    """Return `form` with each coefficient multiplied by `factor`."""
    if factor == 1 or not factor:
        return form if factor else create_constant(0)
    return frozendict({product: multiply_numbers(value, factor) for product, value in form.items()})


def multiply_sums(left: Sum, right: Sum) -> Sum:
    """Return the product of `left` and `right`. Only a number is distributed over a sum."""
    for form, other in ((left, right), (right, left)):
        if (factor := get_constant(other)) is not None:
            return scale_sum(form, factor)
    return convert_to_sum(multiply_terms(convert_to_term(left), convert_to_term(right)))


def raise_sum(form: Sum, exponent: Number) -> Sum:
    """Return `form ** exponent`. A fractional power is distributed only over the positive factors."""
    if exponent in (0, 1) or not form:
        return form if exponent > 0 else create_constant(0**exponent)
    product, coefficient = convert_to_term(form)
    if exponent % 1:
        product, coefficient = _isolate_sign(product, coefficient, exponent)
    if coefficient != 1:
        is_exact = not isinstance(coefficient, float) and math.fabs(exponent) <= MAX_EXACT_EXPONENT
        power = Fraction(coefficient) ** int(exponent) if is_exact else math.pow(coefficient, exponent)
        coefficient = _remove_rounding_error(power)
    return convert_to_sum(multiply_terms((raise_product(product, exponent), coefficient), (EMPTY_PRODUCT, 1)))


def raise_product(product: Product, exponent: Number) -> Product:
    """Return `product` with each exponent multiplied by `exponent`, regardless of the factors' signs."""
    return frozendict({atom: multiply_numbers(power, exponent) for atom, power in product.items()})


def multiply_terms(left: Term, right: Term) -> Term:
    """Return the product of two terms. A bracket of one term is opened if its exponent becomes an integer."""
    powers, coefficient = _accumulate(dict(left[0]), right[0].items()), multiply_numbers(left[1], right[1])
    for atom, exponent in powers.items():
        if isinstance(atom, frozendict) and len(atom) == 1 and not exponent % 1:
            del powers[atom]
            opened = convert_to_term(raise_sum(atom, exponent))
            return multiply_terms((frozendict(powers), coefficient), opened)
    return frozendict(powers), coefficient


def distribute_term(term: Term, form: Sum) -> Sum:
    """Return the sum of the products of `term` with each term of `form`."""
    return add_terms(
        part for other in form.items() for part in convert_to_sum(multiply_terms(term, other)).items()
    )


def convert_to_sum(term: Term) -> Sum:
    """Return `term` as a sum. A number times a bracket is expanded."""
    product, coefficient = term
    if len(product) == 1:
        ((atom, exponent),) = product.items()
        if exponent == 1 and isinstance(atom, frozendict):
            return scale_sum(atom, coefficient)
    return frozendict({product: coefficient})


def convert_to_term(form: Sum) -> Term:
    """Return the nonzero `form` as one term: its common factors, times a bracket if it has several terms.

    One coefficient in the bracket is 1, so multiples of a sum have the same bracket.
    """
    if len(form) > 1 and (common := find_common_factors(form)):
        return multiply_terms(
            (common, 1), convert_to_term(distribute_term((raise_product(common, -1), 1), form))
        )
    if len(form) == 1:
        return next(iter(form.items()))
    pivot = form[max(form, key=_compute_pivot_priority)]
    bracket = frozendict({product: divide_numbers(value, pivot) for product, value in form.items()})
    return frozendict({bracket: 1}), pivot


def find_common_factors(products: Iterable[Product]) -> Product:
    """Return the powers that divide all of `products` and leave no new fractional exponent."""
    first, *others = products
    common = {}
    for atom, exponent in first.items():
        if all(atom in other and share_factor(atom, exponent, other[atom]) for other in others):
            common[atom] = min((exponent, *(other[atom] for other in others)), key=math.fabs)
    return frozendict(common)


def share_factor(atom: Atom, exponent: Number, other: Number) -> bool:
    """Return whether the powers of `atom` to `exponent` and to `other` have a common factor."""
    if isinstance(atom, Exponential):
        return exponent == other
    return exponent * other > 0 and not (exponent - other) % 1


def _compute_pivot_priority(product: Product) -> float:
    """Return a key that is 0 for a constant, and does not depend on the order of terms or factors."""
    return math.fsum(exponent / math.sqrt(3 + get_rank(atom)) for atom, exponent in product.items())


def _is_positive_factor(atom: Atom, exponent: Number) -> bool:
    if exponent % 1 or isinstance(atom, Exponential):
        return True
    if isinstance(atom, frozendict):
        return all(value > 0 and is_positive(product) for product, value in atom.items())
    return isinstance(atom, Symbol) and atom.is_positive


def _isolate_sign(product: Product, coefficient: Number, exponent: Number) -> Term:
    """Return an equal term whose factors are all at least 0 wherever its power to `exponent` is defined.

    The factors of unknown sign share one bracket. The two parts of an exact coefficient get one each.
    """
    powers = {atom: power for atom, power in product.items() if _is_positive_factor(atom, power)}
    signed = frozendict({atom: power for atom, power in product.items() if atom not in powers})
    magnitude = get_magnitude(coefficient)
    if coefficient > 0 and len(signed) == 1 and sum(signed.values()) % 2:
        powers |= signed
    elif signed or coefficient < 0:
        if not signed:
            raise ValueError(f"a negative base has no real power to the exponent {exponent}")
        _accumulate(powers, [(convert_to_sum((signed, 1 if coefficient > 0 else -1)), 1)])
    if isinstance(magnitude, float):
        return frozendict(powers), magnitude
    for integer, sign in ((magnitude.numerator, 1), (magnitude.denominator, -1)):
        if integer > 1:
            root = math.isqrt(integer)
            _accumulate(
                powers,
                [
                    (create_constant(root), 2 * sign)
                    if root**2 == integer
                    else (create_constant(integer), sign)
                ],
            )
    return frozendict(powers), 1


def _accumulate[Key](totals: dict[Key, Number], items: Iterable[tuple[Key, Number]]) -> dict[Key, Number]:
    """Add each number of `items` to its key's entry in `totals`, delete those that cancel, and return it."""
    for key, value in items:
        if (previous := totals.get(key)) is None:
            totals[key] = value
        elif math.fabs(previous + value) < ROUNDING_ERROR * math.fabs(value):
            del totals[key]
        else:
            totals[key] = _remove_rounding_error(previous + value)
    return totals


def _remove_rounding_error(value: Number) -> Number:
    """Return the integer that `value` is within rounding error of, or else `value`. A float stays one."""
    if not isinstance(value, float):
        return value.numerator if value.denominator == 1 else value
    if not 0 < abs(value) < math.inf:
        raise OverflowError(f"a folded constant is {value}")
    nearest = round(value)
    return float(nearest) if abs(value - nearest) < ROUNDING_ERROR * abs(value) else value
