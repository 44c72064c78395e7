"""Right-hand sides whose constants are open, and the grammar that admits them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree, build_population
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.ir.tree_conversion import decode_tree, encode_derivation
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Const, Expression, Literal, OperatorCall
from gramgp.dsl.derivation.expression_parser import DerivationParser, expand_derivation
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.postprocessing.algebraic_simplifier import MAX_ATTEMPTS, AlgebraicSimplifier
from gramgp.runtime.postprocessing.constant_refitting import get_bounds
from gramgp.runtime.postprocessing.constant_rounding import compute_loss_limit, measure_tree
from gramgp.support.errors import GramgpError


@frozen(eq=False, slots=False)
class Equation:
    """A program for the derivative of one state.

    `template` is its expression with a `Const` for each fitted constant. Those are, in the same order, the
    `nodes` of the derivation `tree`, and lie within `bounds`.
    """

    template: Expression
    tree: Tree
    nodes: Array
    bounds: Array  # [2, constant]
    param_names: tuple[str | None, ...]  # of each constant that is a `param`

    @property
    def constants(self) -> Array:
        return np.asarray(self.tree.values[self.nodes])

    @cached_property
    def expression(self) -> Expression:
        """The template with the values of `constants`."""
        values = iter(self.constants.tolist())

        def fill_constant(leaf: Expression) -> Expression:
            if isinstance(leaf, ast.Param):
                return ast.ParamValue(leaf, next(values))
            return Literal(next(values)) if isinstance(leaf, Const) else leaf

        return ast.map_leaves(self.template, fill_constant)

    def replace_constants(self, constants: Array) -> Equation:
        values = self.tree.values.copy()
        values[self.nodes] = constants
        return evolve(self, tree=self.tree._replace(values=values))


class EquationGrammar:
    """The equations that one state's problem allows. `evaluator` is that of a search for its derivative."""

    def __init__(self, evaluator: FitnessEvaluator) -> None:
        self._evaluator, self.compiled = evaluator, evaluator.grammar
        self._parser = DerivationParser(self.compiled.problem)

    def derive_equation(self, expression: Expression) -> Equation | None:
        """Return `expression` as an equation, or None unless it derives within the limits and the units."""
        with suppress(GramgpError):
            if derivation := self._parser.parse(expression):
                tree, evaluator = encode_derivation(derivation, self.compiled), self._evaluator
                if evaluator.constraints and len(
                    evaluator.find_violations(build_population([tree]), np.arange(1), is_evaluated=False)
                ):
                    return None
                nodes = np.flatnonzero(
                    self.compiled.productions["value"][tree.nodes % LEVEL_UNIT] == REAL_VALUE
                )
                bounds = np.array(get_bounds(tree, nodes, self.compiled))
                template = expand_derivation(derivation, self.compiled.problem, _keep_const)
                names = (
                    leaf.name if isinstance(leaf, ast.Param) else None for leaf in ast.get_slots(template)
                )
                return Equation(template, tree, nodes, bounds, tuple(names))
        return None

    def is_valid(self, equation: Equation) -> bool:
        """Return whether `equation` is finite on the rows and meets every `require`, with its constants."""
        return measure_tree(equation.tree, self._evaluator) < np.inf and self.satisfies_requirements(equation)

    def satisfies_requirements(self, equation: Equation) -> bool:
        return self._evaluator.satisfies_requirements(equation.tree)

    def simplify_equation(self, equation: Equation) -> Expression:
        """Return the expression of `equation`, whose constants are final, in its conventional spelling."""
        evaluator = self._evaluator
        if not evaluator.settings.simplify:
            return decode_tree(equation.tree, self.compiled)
        limit = compute_loss_limit(measure_tree(equation.tree, evaluator), evaluator)

        def is_acceptable(tree: Tree) -> bool:
            return measure_tree(tree, evaluator) <= limit

        simplifier = AlgebraicSimplifier(self.compiled)
        expression, _ = simplifier.simplify(equation.tree, is_acceptable, is_rounded=True)
        return simplifier.replace_numbers(expression, _spell_thirds, is_acceptable, MAX_ATTEMPTS)


def _spell_thirds(value: float, _: bool) -> Expression:
    """Return a fraction such as `2 / 3` if `value` is one, and otherwise its literal."""
    if value % 1 and (numerator := round(3 * value)) / 3 == value:
        return OperatorCall("divide", (Literal(numerator), Literal(3)))
    return Literal(value)


def _keep_const(terminal: Expression, sample: Expression) -> Expression:
    """Return `terminal` if it is a `const()`, which a template leaves open, and otherwise `sample`."""
    return terminal if isinstance(terminal, Const) else sample


def is_number(expression: Expression) -> bool:
    """Return whether `expression` is a literal or a fitted constant."""
    return isinstance(expression, Literal | Const | ast.ParamValue)


def split_terms(expression: Expression) -> Iterator[Expression]:
    """Yield the terms of the sum `expression`, without their signs and constant factors."""
    match expression:
        case OperatorCall("add" | "subtract" | "negate", arguments):
            for argument in arguments:
                yield from split_terms(argument)
        case OperatorCall("multiply", (factor, term)) if is_number(factor):
            yield from split_terms(term)
        case OperatorCall("multiply" | "divide", (term, factor)) if is_number(factor):
            yield from split_terms(term)
        case _:
            yield _strip_coefficient(expression)


def _strip_coefficient(term: Expression) -> Expression:
    """Return the product or quotient `term` without a leading constant factor."""
    match term:
        case OperatorCall("multiply", (factor, rest)) if is_number(factor):
            return rest
        case OperatorCall("multiply" | "divide" as operator, (left, right)):
            return OperatorCall(operator, (_strip_coefficient(left), right))
    return term


def generate_prunings(expression: Expression) -> Iterator[Expression]:
    """Yield each expression that results from replacing one operation of `expression` by an operand.

    A coefficient is kept, since a fit can show that it is 1.
    """
    arguments = ast.get_arguments(expression)
    operator = expression.operator if isinstance(expression, OperatorCall) else None
    is_sum, is_scaling = (
        operator in ("add", "subtract"),
        operator == "multiply" and any(map(is_number, arguments)),
    )
    for index, argument in enumerate(arguments):
        if not is_scaling and (is_sum or not is_number(argument)):
            yield argument
        for pruned in generate_prunings(argument):
            yield ast.replace_arguments(expression, (*arguments[:index], pruned, *arguments[index + 1 :]))
