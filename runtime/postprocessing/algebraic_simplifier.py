"""Rewrites a program through its normal form and local identities, where the grammar derives the result.

Wherever a program is finite, a rewrite changes its value by rounding error at most.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import compress, tee
from typing import TypeGuard

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.ir.tree_conversion import decode_tree, encode_derivation
from gramgp.dsl.analysis.minimum_costs import SizeCalculator
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.cached_fold import CachedFold
from gramgp.dsl.ast.expressions import Call, Expression, Literal, OperatorCall, Quantity, walk
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.types import Type
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.postprocessing.algebra.factoring import Rearranger
from gramgp.runtime.postprocessing.algebra.normal_form import Sum
from gramgp.runtime.postprocessing.algebra.normalizer import Normalizer
from gramgp.runtime.postprocessing.algebra.spelling import Speller, Style
from gramgp.support.errors import GramgpError
from gramgp.support.rounding import round_to_digits

SHORT_DIGITS = 3
MAX_ATTEMPTS = 8  # the most enclosing expressions of any node whose normal forms are tried
MAX_DERIVATIONS = 500  # in one simplification
CACHE_SIZE = 1024  # expressions

# It returns the program that has its argument in one position.
type _Context = Callable[[Expression], Expression]


class AlgebraicSimplifier:
    """Simplifies the programs of one grammar.

    An input that is positive on all rows of `dataset` is assumed to be, so that `sqrt(x * x)` is `x`.
    """

    def __init__(self, grammar: CompiledGrammar, dataset: Dataset | None = None) -> None:
        self._grammar = grammar
        self._infer_type = lru_cache(CACHE_SIZE)(TypeEnvironment(grammar.problem).infer_type)
        self._compute_size = CachedFold(SizeCalculator(grammar.problem).add_node_size)
        # The programs of a front share subexpressions. These iterators are only read through copies.
        self._get_spellings = lru_cache(CACHE_SIZE)(
            lambda node: tee(self._generate_spellings(node, self._all_productions), 1)[0]
        )
        columns = dataset.inputs if dataset else {}
        self._normalizer = Normalizer(grammar, {name for name in columns if (columns[name].values > 0).all()})

    @cached_property
    def _all_productions(self) -> _Sublanguage:
        return _Sublanguage(self._grammar, uses_zero_weights=True)

    @cached_property
    def _generated_productions(self) -> _Sublanguage:
        return _Sublanguage(self._grammar, uses_zero_weights=False)

    @property
    def operators(self) -> frozenset[str]:
        """The names of the operators and functions that a result may use."""
        return self._all_productions.operators

    def normalize(self, tree: Tree) -> Tree | None:
        """Return an equivalent tree that is smaller than `tree`, or as large with fewer constants, or None.

        The result uses only productions of positive weight. `tree` must derive a number.
        """
        language, expression = self._generated_productions, decode_tree(tree, self._grammar)
        cost = tree.size, self._count_constants(tree)
        for spelling in self._generate_spellings(expression, language):
            if spelling is None:
                break
            # Later spellings are seldom shorter. A float literal is a constant unless a production holds it.
            float_count = sum(map(_is_float_literal, walk(spelling)))
            if (self._compute_size(spelling), float_count) >= cost:
                break
            if result := language.derive_tree(spelling):
                return result if (result.size, self._count_constants(result)) < cost else None
        return None

    def simplify(
        self,
        tree: Tree,
        is_acceptable: Callable[[Tree], bool],
        is_rounded: bool = False,
        max_attempts: int = MAX_ATTEMPTS,
    ) -> tuple[Expression, Tree]:
        """Rewrite `tree` where the result is no larger, derives from the grammar and passes `is_acceptable`.

        If the constants of `tree` are final (`is_rounded`), a rewrite must not fold them into longer ones.
        Where no spelling of a normal form applies, those of the arguments are tried, down to `max_attempts`
        levels; with 0, only the local identities are.
        Return the final expression and its derivation, which may spell it differently: `-(2.0)` for `-2.0`.
        """
        expression = decode_tree(tree, self._grammar)
        return self._rewrite_expression(expression, tree, is_acceptable, is_rounded, max_attempts)

    def replace_numbers(
        self,
        expression: Expression,
        spell: Callable[[float, bool], Expression],
        is_acceptable: Callable[[Tree], bool],
        max_attempts: int,
    ) -> Expression:
        """Return `expression` simplified, with `spell(value, is_exponent)` for each float in its arithmetic.

        It is returned unchanged if the result has another type, exceeds `max_size` or does not derive.
        `max_attempts` is as in `simplify`.
        """

        def replace_in_node(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
            if self._normalizer.is_analysed(node):
                is_power = isinstance(node, OperatorCall) and node.operator == "power"
                arguments = tuple(
                    spell(float(argument.value), is_power and index == 1)
                    if _is_float_literal(argument)
                    else argument
                    for index, argument in enumerate(arguments)
                )
            return ast.replace_arguments(node, arguments)

        replaced = ast.fold(expression, replace_in_node)
        if replaced == expression or not self._have_same_type(replaced, expression):
            return expression
        if (tree := self._all_productions.derive_tree(replaced)) is None or not is_acceptable(tree):
            return expression
        simplified, _ = self._rewrite_expression(replaced, tree, is_acceptable, True, max_attempts)
        decimal = ast.fold(simplified, _convert_to_decimal)
        if decimal != simplified and self._all_productions.derive_tree(decimal):
            simplified = decimal
        return simplified if self._compute_size(simplified) <= self._grammar.limits.size else expression

    def _rewrite_expression(
        self,
        expression: Expression,
        tree: Tree,
        is_acceptable: Callable[[Tree], bool],
        is_rounded: bool,
        max_attempts: int,
    ) -> tuple[Expression, Tree]:
        """Apply `simplify` to `expression`, whose derivation is `tree`, starting with its outermost part."""
        language, derivation_count = self._all_productions, 0

        def try_rewrites(
            node: Expression, rewrites: Iterator[Expression], embed: _Context
        ) -> Expression | None:
            """Return the first of `rewrites` that equals `node` or can replace it, or None."""
            nonlocal tree, derivation_count
            for rewrite in rewrites:
                if rewrite == node:
                    return node
                if derivation_count == MAX_DERIVATIONS:
                    break
                if self._compute_size(rewrite) > self._compute_size(node):
                    continue
                if is_rounded and not _collect_long_floats(rewrite) <= _collect_long_floats(node):
                    continue
                derivation_count += 1
                rewritten = language.derive_tree(embed(rewrite))
                if rewritten and self._have_same_type(rewrite, node) and is_acceptable(rewritten):
                    tree = rewritten
                    return rewrite
            return None

        def rewrite_node(node: Expression, embed: _Context, attempts: int) -> Expression:
            """Return `node` simplified, trying normal forms on at most `attempts` levels."""
            if not isinstance(node, OperatorCall | Call):
                return node
            if not self._normalizer.is_analysed(node):
                attempts = max_attempts
            elif attempts and derivation_count < MAX_DERIVATIONS and self._infer_type(node) is Type.REAL:
                spellings = filter(None, tee(self._get_spellings(node), 1)[0])
                if (spelling := try_rewrites(node, spellings, embed)) is not None:
                    return rewrite_node(spelling, embed, 0)
                attempts -= 1
            for index, argument in enumerate(node.arguments):
                if isinstance(argument, OperatorCall | Call):
                    replace = partial(_replace_argument, node, index)
                    rewrite = rewrite_node(argument, _compose(embed, replace), attempts)
                    node = node if rewrite is argument else replace(rewrite)
            while (result := try_rewrites(node, _apply_identities(node), embed)) not in (None, node):
                node = result
            return node

        return rewrite_node(expression, lambda root: root, max_attempts), tree

    def _generate_spellings(
        self, expression: Expression, language: _Sublanguage
    ) -> Iterator[Expression | None]:
        """Yield distinct spellings of the normal form of `expression`, the most conventional first.

        None stands for one that is larger than `expression`, which may repeat too many factors to compare.
        """
        seen, max_size = set(), self._compute_size(expression)
        with suppress(ArithmeticError, ValueError):
            for spelling in language.spell_form(self._normalizer.convert(expression)):
                if self._compute_size(spelling) > max_size:
                    yield None
                elif spelling not in seen:
                    seen.add(spelling)
                    yield spelling

    def _have_same_type(self, first: Expression, second: Expression) -> bool:
        """Compare types, since an `int` in place of a `real` changes the meaning of operators on it."""
        return self._infer_type(first) is self._infer_type(second)

    def _count_constants(self, tree: Tree) -> int:
        return int((self._grammar.productions["value"][tree.nodes % LEVEL_UNIT] == REAL_VALUE).sum())


class _Sublanguage:
    """The programs that a grammar derives with or without its productions of weight 0."""

    def __init__(self, grammar: CompiledGrammar, uses_zero_weights: bool) -> None:
        self._grammar, self._parser = grammar, DerivationParser(grammar.problem, uses_zero_weights)
        bodies = compress(grammar.bodies, (grammar.productions["weight"] > 0) | uses_zero_weights)
        names, unscaled_names = set(), set()
        for node in (node for body in bodies for node in walk(body) if isinstance(node, OperatorCall | Call)):
            names.add(name := node.operator if isinstance(node, OperatorCall) else node.function)
            match node.arguments:
                case (OperatorCall("multiply", (ast.Const(), _)),):
                    pass
                case _:
                    unscaled_names.add(name)
        self.operators = frozenset(names | {"negate"} | ({"subtract"} if "add" in names else set()))
        has_square = "square" in names - {function.name for function in grammar.problem.functions}
        self._style = Style("power" in names, has_square, "sqrt" in names or "power" not in names)
        self._scaled_functions = frozenset(names - unscaled_names)

    def spell_form(self, form: Sum) -> Iterator[Expression]:
        """Yield each way of writing `form` that these productions may derive, the most conventional first."""
        style, rearranger = self._style, Rearranger()
        yield Speller(style, rearranger).spell_sum(form)
        weighted = Speller(
            style._replace(is_weighted=True, scaled_functions=self._scaled_functions), rearranger
        )
        yield weighted.spell_sum(form)
        yield weighted.spell_sum(form, weights_all_terms=True)
        yield weighted.spell_scaled(form)
        yield Speller(style._replace(rearranges=False)).spell_sum(form)
        if style.has_power:
            yield Speller(style._replace(has_power=False), rearranger).spell_sum(form)

    def derive_tree(self, expression: Expression) -> Tree | None:
        """Return the derivation of `expression`, or None if it has none within `max_depth` and `max_size`.

        A constant such as `pi / 2` is rejected if no production has its operators, which may be excluded.
        """
        with suppress(GramgpError):
            if (derivation := self._parser.parse(expression)) is not None and self.operators.issuperset(
                node.operator for node in walk(expression) if isinstance(node, OperatorCall)
            ):
                return encode_derivation(derivation, self._grammar)
        return None


def _is_float_literal(node: Expression) -> TypeGuard[Literal]:
    return type(node) is Literal and type(node.value) is float


def _collect_long_floats(expression: Expression) -> set[float]:
    """Return the magnitudes of the float literals in `expression` that have over `SHORT_DIGITS` digits."""
    magnitudes = {abs(float(node.value)) for node in walk(expression) if _is_float_literal(node)}
    return {value for value in magnitudes if round_to_digits(value, SHORT_DIGITS) != value}


def _convert_to_decimal(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
    """Return `node` with `arguments`, but a fraction that has a finite decimal as that: 0.5 for `1 / 2`."""
    match node:
        case OperatorCall("divide", (Literal(int(numerator)), Literal(int(denominator)))):
            if denominator.bit_count() == 1:
                return Literal(numerator / denominator)
    return ast.replace_arguments(node, arguments)


def _replace_argument(call: Expression, index: int, argument: Expression) -> Expression:
    arguments = ast.get_arguments(call)
    return ast.replace_arguments(call, (*arguments[:index], argument, *arguments[index + 1 :]))


def _compose(outer: _Context, inner: _Context) -> _Context:
    return lambda node: outer(inner(node))


def _apply_identities(expression: Expression) -> Iterator[Expression]:
    """Yield the result of the first identity that matches the root of `expression`, if there is one.

    None applies to a number with a unit: `x * 1 [m]` is not `x`, and `-(5 [degC])` is not `-5 [degC]`.
    """
    if not isinstance(expression, OperatorCall) or any(isinstance(x, Quantity) for x in expression.arguments):
        return
    match expression.operator, expression.arguments:
        case "if", (_, operand, alternative) if operand == alternative:
            yield operand
        case "negate", (Literal(int() | float() as value),) if value:
            yield Literal(-value)
        case ("multiply" | "divide", (Literal(0) as zero, _)) | ("multiply", (_, Literal(0) as zero)):
            yield zero
        case ("multiply", (Literal(1), operand)) | ("multiply" | "divide" | "power", (operand, Literal(1))):
            yield operand
        case ("multiply", (Literal(-1), operand)) | ("subtract", (Literal(0), operand)):
            yield OperatorCall("negate", (operand,))
        case ("add", (Literal(0), operand)) | ("add" | "subtract", (operand, Literal(0))):
            yield operand
        case "add" | "subtract" as operator, (left, right) if positive := _strip_minus(right):
            yield OperatorCall("subtract" if operator == "add" else "add", (left, positive))
        case "add", (first, OperatorCall("add" | "subtract" as operator, (second, third))):
            yield OperatorCall(operator, (OperatorCall("add", (first, second)), third))


def _strip_minus(term: Expression) -> Expression | None:
    """Return the negation of `term` if it is written with a leading minus sign, and otherwise None."""
    match term:
        case Literal(int() | float() as value) if math.copysign(1, value) < 0 and not isinstance(
            term, Quantity
        ):
            return Literal(-value)
        case OperatorCall("negate", (operand,)):
            return operand
        case OperatorCall("multiply" | "divide", (left, right)) if positive := _strip_minus(left):
            return OperatorCall(term.operator, (positive, right))
    return None
