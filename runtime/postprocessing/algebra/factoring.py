"""Rearranges a normal form so that it has a shorter spelling, guided by an estimate of that spelling's size.

Each rearrangement strictly lowers the estimate. Its results are for spelling only: their brackets need not
have a coefficient of 1, so equal ones may not be recognized.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain

from gramgp.runtime.postprocessing.algebra import normal_form as forms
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
from gramgp.runtime.postprocessing.algebra.normalizer import LOGARITHMS

# These fractions of a node break ties between spellings of one size.
FITTED_CONSTANT_COST, FRACTION_BAR_COST, MIN_GAIN = 0.2, 0.05, 1e-6
MAX_CANDIDATES = 300  # for one formula; the remaining sums then keep their factors


class Rearranger:
    """Rearranges the sums of one formula, each of them once, and compares at most `MAX_CANDIDATES`."""

    def __init__(self) -> None:
        self._candidate_count = 0
        # Keyed by `id`, because equal sums may differ in their order of terms and their types of numbers.
        self._results: dict[int, tuple[Sum, Sum]] = {}

    def rearrange_sum(self, form: Sum) -> Sum:
        """Return `form` with merged logarithms, and factors moved across brackets where that is shorter."""
        if id(form) not in self._results:
            terms: list[Term] = []
            for term in map(self._balance_brackets, _merge_logarithms(self._regroup_terms(form)).items()):
                terms += forms.convert_to_sum(term).items() if abs(term[1]) == 1 else [term]
            self._results[id(form)] = forms.add_terms(terms), form
        return self._results[id(form)][0]

    def _regroup_terms(self, form: Sum) -> Sum:
        """Return `form` after the best expansion or factoring, repeated until none makes it shorter."""
        while len(form) > 1:
            candidates = chain(_generate_expansions(form), self._generate_factorings(form))
            if (shorter := self._find_shorter(form, candidates, _estimate_sum_size)) is None:
                break
            form = shorter
        return form

    def _balance_brackets(self, term: Term) -> Term:
        """Return `term` with factors moved into or out of its brackets, until none makes it shorter."""
        while shorter := self._find_shorter(term, _generate_transfers(term), _estimate_term_size):
            term = shorter
        return term

    def _find_shorter[T](
        self, current: T, candidates: Iterable[T], estimate_size: Callable[[T], float]
    ) -> T | None:
        """Return the shortest of `candidates` within the budget if it is shorter than `current`, or None."""
        compared = []
        for candidate in candidates if self._candidate_count < MAX_CANDIDATES else ():
            compared.append(candidate)
            self._candidate_count += 1
            if self._candidate_count >= MAX_CANDIDATES:
                break
        best = min(compared, key=estimate_size, default=None)
        return best if best is not None and estimate_size(best) < estimate_size(current) - MIN_GAIN else None

    def _generate_factorings(self, form: Sum) -> Iterator[Sum]:
        """Yield each result of bracketing the terms of `form` that share an atom or a coefficient."""
        groups: dict[object, list[Product]] = defaultdict(list)
        for product, coefficient in form.items():
            if abs(coefficient) != 1:
                groups[abs(coefficient)].append(product)
            for atom, exponent in product.items():
                residue = exponent if isinstance(atom, Exponential) else exponent % 1
                groups[atom, residue, exponent > 0].append(product)
        for group in dict.fromkeys(tuple(group) for group in groups.values() if len(group) > 1):
            members = frozendict({key: form[key] for key in group})
            factored = self._balance_brackets(forms.convert_to_term(members))
            yield forms.add_terms(
                factored if term[0] is group[0] else term for term in form.items() if term[0] not in group[1:]
            )


def _merge_logarithms(form: Sum) -> Sum:
    """Return `form` with `a * log(x) - a * log(y)` written as `a * log(x / y)`, and likewise for a sum."""
    groups: dict[tuple[Application, Number], list[tuple[Product, Sum]]] = defaultdict(list)
    for product, coefficient in form.items() if len(form) > 1 else ():
        match list(product.items()):
            case [(Application(name, (argument,)) as call, 1)] if name in LOGARITHMS:
                factor = forms.raise_sum(argument, 1 if coefficient > 0 else -1)
                groups[call._replace(arguments=()), abs(coefficient)].append((product, factor))
    for (call, magnitude), members in groups.items():
        if len(members) > 1:
            merged, terms = forms.create_constant(1), dict(form)
            for product, factor in members:
                merged = forms.multiply_sums(merged, factor)
                del terms[product]
            sign = -1 if all(form[product] < 0 for product, _ in members) else 1
            logarithm = forms.wrap_atom(call._replace(arguments=(forms.raise_sum(merged, sign),)))
            form = forms.add_terms([*terms.items(), *forms.scale_sum(logarithm, sign * magnitude).items()])
    return form


def _generate_expansions(form: Sum) -> Iterator[Sum]:
    """Yield each result of multiplying out one bracket of `form` after which like terms merge."""
    for product, coefficient in form.items():
        for atom, exponent in product.items():
            if exponent == 1 and isinstance(atom, frozendict):
                expanded = forms.distribute_term((_remove_atom(product, atom), coefficient), atom)
                if any(other in form for other in expanded):
                    others = (term for term in form.items() if term[0] is not product)
                    yield forms.add_terms([*others, *expanded.items()])


def _generate_transfers(term: Term) -> Iterator[Term]:
    """Yield each result of dividing one bracket of `term` by a likely factor, and compensating outside it."""
    product, coefficient = term
    for bracket, exponent in product.items():
        if not isinstance(bracket, frozendict) or len(bracket) == 1:
            continue
        outer = _remove_atom(product, bracket)
        for divisor in _list_divisors(bracket, exponent, (outer, coefficient)):
            inverse = forms.raise_product(divisor[0], -1), forms.divide_numbers(1, divisor[1])
            if len(quotient := forms.distribute_term(inverse, bracket)) > 1:
                compensation = forms.convert_to_term(forms.raise_sum(frozendict([divisor]), exponent))
                moved = forms.multiply_terms((outer, coefficient), compensation)
                yield forms.multiply_terms(moved, (frozendict({quotient: exponent}), 1))


def _list_divisors(bracket: Sum, exponent: Number, outer: Term) -> list[Term]:
    """Return the terms by which to try dividing `bracket`, whose power to `exponent` multiplies `outer`.

    A divisor is positive, so that it adds no pole, unless it clears the denominators of an integer power.
    """
    root = forms.divide_numbers(-1, exponent)
    scales = dict.fromkeys(forms.get_magnitude(value) for value in bracket.values() if abs(value) != 1)
    if abs(outer[1]) != 1 and (scales or EMPTY_PRODUCT in bracket) and abs(exponent) in (0.5, 1, 2):
        scales[forms.get_constant(forms.raise_sum(forms.create_constant(abs(outer[1])), root)) or 1] = None
    denominators: dict[Atom, Number] = {}
    for product in bracket:
        for atom, power in product.items():
            if power < denominators.get(atom, 0) and not isinstance(atom, Exponential):
                denominators[atom] = power
    shared = frozendict(
        {atom: power for atom, power in outer[0].items() if any(atom in key for key in bracket)}
    )
    products = [forms.raise_product(shared, root), *bracket] if shared else []
    products = [product for product in products if forms.is_positive(product) and forms.is_positive(shared)]
    if not exponent % 1 or forms.is_positive(frozendict(denominators)):
        products.append(frozendict(denominators))
    divisors: list[Term] = [(EMPTY_PRODUCT, scale) for scale in scales]
    return divisors + [(product, 1) for product in dict.fromkeys(products) if product]


def _remove_atom(product: Product, removed: Atom) -> Product:
    return frozendict({atom: exponent for atom, exponent in product.items() if atom is not removed})


def _estimate_sum_size(form: Sum) -> float:
    return sum(map(_estimate_term_size, form.items())) + len(form) - 1


def _estimate_term_size(term: Term) -> float:
    """Return about how many nodes spell `term`, ignoring its sign."""
    product, coefficient = term
    size, has_numerator = _estimate_product_size(product)
    if isinstance(coefficient, float):
        return size + (2 + FITTED_CONSTANT_COST if abs(coefficient) != 1 else 2 * (not has_numerator))
    return (
        size + 2 * (abs(coefficient.numerator) != 1 or not has_numerator) + 2 * (coefficient.denominator != 1)
    )


@lru_cache(maxsize=1024)
def _estimate_product_size(product: Product) -> tuple[float, bool]:
    """Return about how many nodes spell `product` (-1 if it is empty), and whether it has a numerator."""
    size, magnitudes = -1.0, set()
    has_exponential = has_numerator = has_denominator = False
    for atom, exponent in product.items():
        if isinstance(atom, Exponential):
            size += 1 + _estimate_term_size((atom.argument, exponent))
            has_exponential = has_numerator = True
            continue
        if isinstance(atom, Symbol):
            size += 1 + atom.size
        elif isinstance(atom, Application):
            size += 2 + sum(map(_estimate_sum_size, atom.arguments))
        else:
            size += 1 + _estimate_sum_size(atom)
        magnitudes.add(abs(exponent))
        has_numerator, has_denominator = has_numerator or exponent > 0, has_denominator or exponent < 0
    size += sum(0 if magnitude == 1 else 1 if magnitude == 0.5 else 2 for magnitude in magnitudes)
    return size + has_exponential + FRACTION_BAR_COST * has_denominator, has_numerator
