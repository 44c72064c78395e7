"""Writes a normal form as an expression, in a style that suits a reader or a grammar."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from gramgp.dsl.ast.expressions import Call, Expression, Literal, OperatorCall
from gramgp.runtime.postprocessing.algebra import normal_form as forms
from gramgp.runtime.postprocessing.algebra.factoring import Rearranger
from gramgp.runtime.postprocessing.algebra.normal_form import (
    EMPTY_PRODUCT,
    Application,
    Atom,
    Exponential,
    Number,
    Product,
    Sum,
    Symbol,
    Term,
)
from gramgp.support.rounding import round_to_digits

SIGNIFICANT_DIGITS = 15  # the rest are rounding errors from folding
MAX_REPEATED_FACTORS = 16
MAX_INTEGER_LITERAL = 10**6

type Factors = dict[Atom, Number]


class Style(NamedTuple):
    """The choices that distinguish the spellings of one normal form."""

    has_power: bool
    has_square: bool
    has_sqrt: bool
    rearranges: bool = True  # whether factors move out of and into brackets
    is_weighted: bool = False  # whether terms are written as `+ -2.0 * (a * b)`, and not as `- 2.0 * a * b`
    scaled_functions: frozenset[str] = frozenset()  # those whose argument is written as `constant * (...)`


class Speller:
    """Spells normal forms in one `style`. Its methods raise ArithmeticError if a constant overflows.

    The spellers of one formula can share a `rearranger`, and so its results and its budget.
    """

    def __init__(self, style: Style, rearranger: Rearranger | None = None) -> None:
        self._style, self._rearranger = style, rearranger or Rearranger()

    def spell_sum(self, form: Sum, weights_all_terms: bool = False) -> Expression:
        """Return `form` with a positive term first. `weights_all_terms` writes even a coefficient of 1."""
        form = self._rearranger.rearrange_sum(form) if self._style.rearranges else form
        terms = _order_terms(form, weights_all_terms)
        if not terms:
            return Literal(0.0)
        result = self._spell_term(_move_sign_into_bracket(terms[0]), weights_all_terms)
        for product, coefficient in terms[1:]:
            is_added = coefficient > 0 or weights_all_terms or (self._style.is_weighted and coefficient != -1)
            operand = self._spell_term(
                (product, coefficient if is_added else -coefficient), weights_all_terms
            )
            result = _call("add" if is_added else "subtract", result, operand)
        return result

    def spell_scaled(self, form: Sum) -> Expression:
        """Return `form` as a constant times an expression."""
        product, coefficient = forms.convert_to_term(form) if form else (EMPTY_PRODUCT, 0.0)
        remainder = self.spell_sum(forms.convert_to_sum((product, 1)))
        return _call("multiply", _spell_number(coefficient), remainder)

    def _spell_term(self, term: Term, writes_coefficient: bool = False) -> Expression:
        """Return `term` as `coefficient * factors / (factors)`."""
        product, coefficient = term
        numerator, denominator = self._spell_factors(product)
        if not isinstance(coefficient, float) and coefficient.denominator != 1 and not writes_coefficient:
            coefficient, denominator = (
                coefficient.numerator,
                [_spell_number(coefficient.denominator), *denominator],
            )
        is_weighted = self._style.is_weighted
        if not numerator:
            match denominator:
                case [OperatorCall("power", (base, Literal(int() | float() as exponent)))] if (
                    coefficient == 1 and not is_weighted
                ):
                    return _call("power", base, Literal(-exponent))
            return _build_fraction([_spell_number(coefficient)], denominator)
        if coefficient == 1 and not writes_coefficient:
            return _build_fraction(numerator, denominator)
        if is_weighted:
            return _call("multiply", _spell_number(coefficient), _build_fraction(numerator, denominator))
        if coefficient == -1:
            return _build_fraction([_call("negate", numerator[0]), *numerator[1:]], denominator)
        return _build_fraction([_spell_number(coefficient), *numerator], denominator)

    def _spell_factors(self, product: Product) -> tuple[list[Expression], list[Expression]]:
        """Return the factors of the numerator and the denominator. Equal powers share their exponent."""
        groups: dict[object, Factors] = defaultdict(dict)
        exponentials: list[Term] = []
        for atom, exponent in sorted(product.items(), key=lambda factor: _get_order(factor[0])):
            if isinstance(atom, Exponential):
                exponentials += forms.convert_to_sum((atom.argument, exponent)).items()
            elif abs(exponent) == 1 or (not exponent % 1 and _get_order(atom) < 0):
                groups[(atom,)][atom] = exponent
            else:
                groups["root" if self._style.has_sqrt and exponent % 1 == 0.5 else abs(exponent)][atom] = (
                    exponent
                )
        numerator: list[Expression] = []
        denominator: list[Expression] = []
        for key, factors in groups.items():
            sign = 1 if max(factors.values()) > 0 else -1
            factors = {atom: exponent * sign for atom, exponent in factors.items()}
            spelled = [self._spell_root(factors)] if key == "root" else self._spell_power(factors)
            (numerator if sign > 0 else denominator).extend(spelled)
        if exponentials:
            numerator.append(self._spell_atom(Application("exp", (forms.add_terms(exponentials),))))
        return numerator, denominator

    def _spell_root(self, factors: Factors) -> Expression:
        """Return the product of `factors`, whose exponents are odd halves, as one root or one power."""
        magnitudes = set(map(abs, factors.values()))
        if len(magnitudes) == 1 and magnitudes != {0.5} and self._style.has_power:
            return self._spell_power(factors)[0]
        radicand = frozendict({atom: round(2 * exponent) for atom, exponent in factors.items()})
        return _call("sqrt", self._spell_term(forms.multiply_terms((radicand, 1), (EMPTY_PRODUCT, 1))))

    def _spell_power(self, factors: Factors) -> list[Expression]:
        """Return expressions for `factors`, whose exponents have one magnitude and are not all negative."""
        style, exponent = self._style, max(factors.values())
        numerator = [self._spell_atom(atom) for atom, power in factors.items() if power > 0]
        base = _build_fraction(
            numerator, [self._spell_atom(atom) for atom, power in factors.items() if power < 0]
        )
        if exponent % 1 or exponent > MAX_REPEATED_FACTORS:
            return [_call("power", base, _spell_number(exponent if exponent % 1 else round(exponent)))]
        if style.has_power and exponent > 1 + style.has_square:
            return [_call("power", base, Literal(round(exponent)))]
        count, result = round(exponent), []
        while style.has_square and count > 1:
            result += [base] * (count % 2)
            base, count = Call("square", (base,)), count // 2
        return result + [base] * count

    def _spell_atom(self, atom: Atom) -> Expression:
        if isinstance(atom, Symbol):
            return atom.expression
        if isinstance(atom, Application):
            spell = self.spell_scaled if atom.name in self._style.scaled_functions else self.spell_sum
            return (OperatorCall if atom.is_builtin else Call)(atom.name, tuple(map(spell, atom.arguments)))
        assert isinstance(atom, frozendict)
        return self.spell_sum(atom)


def _get_order(atom: Atom) -> int:
    """Return the sort key of the factor `atom`, which is negative if it is a constant."""
    is_number = isinstance(atom, frozendict) and forms.get_constant(atom) is not None
    return forms.PI_RANK - 1 if is_number else forms.get_rank(atom)


def _order_terms(form: Sum, weights_all_terms: bool) -> list[Term]:
    """Return the terms of `form` with a positive one first, and a constant last unless it is 1.

    With `weights_all_terms`, a term that has no numerator to weight comes first instead.
    """
    if weights_all_terms:
        return sorted(
            form.items(),
            key=lambda term: (
                any(power > 0 or isinstance(atom, Exponential) for atom, power in term[0].items()),
                not term[0],
            ),
        )
    terms = sorted(form.items(), key=lambda term: 0 if term[0] else -1 if term[1] == 1 else 1)
    if terms:
        terms.insert(
            0,
            terms.pop(min(range(len(terms)), key=lambda index: (terms[index][1] < 0, terms[index][1] == -1))),
        )
    return terms


def _move_sign_into_bracket(term: Term) -> Term:
    """Return `-(a - b) * c` as `(b - a) * c`. Any other `term` is returned unchanged."""
    product, coefficient = term
    for atom, exponent in product.items() if coefficient < 0 else ():
        if isinstance(atom, frozendict) and exponent % 2 == 1 and min(atom.values()) < 0:
            quotient: Product = frozendict({forms.scale_sum(atom, -1): exponent, atom: -exponent})
            return forms.multiply_terms((product, -coefficient), (quotient, 1))
    return term


def _spell_number(value: Number) -> Expression:
    """Return `value` as a literal, or as a quotient of two. Only ±1 and exact numbers are integers."""
    if abs(value) == 1:
        return Literal(round(value))
    if isinstance(value, float) or max(abs(value.numerator), value.denominator) > MAX_INTEGER_LITERAL:
        if not math.isfinite(rounded := round_to_digits(float(value), SIGNIFICANT_DIGITS)):
            raise OverflowError(f"a folded constant is {value}")
        return Literal(rounded)
    return _build_fraction(
        [Literal(value.numerator)], [Literal(value.denominator)] * (value.denominator != 1)
    )


def _build_fraction(numerator: list[Expression], denominator: list[Expression]) -> Expression:
    dividend = _multiply_factors(numerator)
    return _call("divide", dividend, _multiply_factors(denominator)) if denominator else dividend


def _multiply_factors(factors: Iterable[Expression]) -> Expression:
    return reduce(lambda left, right: _call("multiply", left, right), factors)


def _call(operator: str, *arguments: Expression) -> Expression:
    return OperatorCall(operator, arguments)
