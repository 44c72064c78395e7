"""A chain: a sequence of experts, each fitted to what the earlier ones get wrong."""

from attrs import evolve, frozen

from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall
from gramgp.runtime.boosting.forest import EMPTY_FOREST, Forest
from gramgp.runtime.boosting.ridges import RidgeSet


@frozen
class ValueLimits:
    """The interval to which a value is clipped, and any `default` that replaces a missing value."""

    minimum: float
    maximum: float
    default: float | None

    def build_expression(self, value: Expression) -> Expression:
        """Return the expression that applies the limits to `value`."""
        raised = OperatorCall("max", (value, Literal(self.minimum)))
        clipped = OperatorCall("min", (raised, Literal(self.maximum)))
        return clipped if self.default is None else OperatorCall("fill", (clipped, Literal(self.default)))


@frozen
class FormulaExpert:
    """A program of the grammar, whose value times `weights[k]` is added to score k.

    The value of a program that returns a class is 1 if that is `label`, and otherwise 0.
    """

    program: Expression
    weights: tuple[float, ...]
    limits: ValueLimits | None = None  # of the value; None if the program is bounded and never missing
    label: str | bool | None = None

    @property
    def value(self) -> Expression:
        """The numeric expression that `weights` multiply."""
        if self.label is not None:
            test = OperatorCall("equal", (self.program, Literal(self.label)))
            return OperatorCall("if", (test, Literal(1.0), Literal(0.0)))
        return self.limits.build_expression(self.program) if self.limits else self.program


@frozen(eq=False)
class Chain:
    """Scores that are the sum of `intercepts`, the `formulas`, any `ridges`, and the trees in `forest`."""

    intercepts: tuple[float, ...]
    formulas: tuple[FormulaExpert, ...] = ()
    forest: Forest = EMPTY_FOREST
    ridges: RidgeSet | None = None

    def __len__(self) -> int:
        return len(self.formulas) + len(self.ridges or ()) + len(self.forest)

    def take_first(self) -> Chain:
        """Return the chain of the intercepts and the first ridge expert or else the first tree."""
        if self.ridges:
            return Chain(self.intercepts, ridges=self.ridges.take_first())
        return Chain(self.intercepts, forest=self.forest.take_first())

    def scale_scores(self, factor: float) -> Chain:
        """Return a copy whose scores are multiplied by `factor`."""

        def scale_values(values: tuple[float, ...]) -> tuple[float, ...]:
            return tuple(factor * value for value in values)

        return Chain(
            scale_values(self.intercepts),
            tuple(evolve(formula, weights=scale_values(formula.weights)) for formula in self.formulas),
            evolve(self.forest, leaves=factor * self.forest.leaves),
            self.ridges and evolve(self.ridges, weights=factor * self.ridges.weights),
        )

    def list_smooth_experts(self) -> list[FormulaExpert]:
        """Return `formulas`, followed by the ridge experts in the same form."""
        if not self.ridges:
            return list(self.formulas)
        pairs = zip(self.ridges.iter_expressions(), self.ridges.weights.tolist(), strict=True)
        return [*self.formulas, *(FormulaExpert(body, tuple(weights)) for body, weights in pairs)]
