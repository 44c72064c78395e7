"""Linear equations over dimensions, solved exactly by Gaussian elimination."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from gramgp.dsl.ast.unit import BASE_UNITS, Dimension

BASE_COUNT = len(BASE_UNITS)

# A dimension as the non-zero exponent of each variable. The first `BASE_COUNT` variables are the base units,
# and the others are unknown dimensions.
type Form = Mapping[int, Fraction]


def create_form(dimension: Dimension) -> Form:
    return {base: exponent for base, exponent in enumerate(dimension) if exponent}


def get_base_exponents(form: Form) -> Dimension:
    """Return the dimension that `form` has if all its unknowns are dimensionless."""
    return tuple(form.get(base, Fraction(0)) for base in range(BASE_COUNT))


def combine_forms(terms: Iterable[tuple[Fraction | int, Form]]) -> Form:
    """Return the sum of the (coefficient, form) pairs `terms`."""
    total: dict[int, Fraction] = {}
    for coefficient, form in terms:
        for variable, exponent in form.items():
            total[variable] = total.get(variable, 0) + coefficient * exponent
    return {variable: exponent for variable, exponent in total.items() if exponent}


class LinearSystem:
    """Equations in reduced echelon form, each solved for its highest variable, from `first_unknown` on.

    `solutions` gives each such pivot as a form of lower variables, none of which is a pivot.
    """

    def __init__(self, first_unknown: int = BASE_COUNT) -> None:
        self.solutions: dict[int, Form] = {}
        self._first_unknown = first_unknown

    def reduce_form(self, form: Form) -> Form:
        """Return `form` with each pivot replaced by its solution."""
        if self.solutions.keys().isdisjoint(form):
            return form
        return combine_forms(
            (exponent, self.solutions.get(variable, {variable: Fraction(1)}))
            for variable, exponent in form.items()
        )

    def add_equation(self, left: Form, right: Form) -> bool:
        """Add `left = right` and return True, or return False if it contradicts the other equations."""
        difference = self.reduce_form(combine_forms(((1, left), (-1, right))))
        if not difference or (pivot := max(difference)) < self._first_unknown:
            return not difference
        self.solutions[pivot] = {
            variable: -exponent / difference[pivot]
            for variable, exponent in difference.items()
            if variable != pivot
        }
        for variable, solution in self.solutions.items():
            if pivot in solution:
                self.solutions[variable] = self.reduce_form(solution)
        return True
