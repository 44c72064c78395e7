"""Respells programs, so that an idiom has one derivation however its operands and signs were written."""

import math
from collections.abc import Iterator
from functools import reduce

from gramgp.dsl.analysis.constant_expressions import evaluate_constant_node
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall

_COMMUTATIVE_OPERATORS = frozenset({"add", "multiply", "and", "or", "equal", "unequal", "min", "max"})
_COMMUTATIVE_FUNCTIONS = frozenset({"xor", "nand", "nor"})

type Factor = tuple[Expression, int]  # with the exponent 1 or -1
type SortedNode = tuple[Expression, int, int]  # with its size, and the latest first occurrence of its leaves


def iterate_spellings(program: Expression) -> Iterator[Expression]:
    """Yield equivalent spellings of `program`, from the canonical one to `program` itself."""
    yield _sort_operands(ast.fold(program, _normalize_arithmetic))
    yield _sort_operands(program)
    yield program


def _normalize_arithmetic(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
    """Return `node` on `arguments`, with constants folded, products regrouped and `a - 2.5` as `a + -2.5`."""
    node = ast.replace_arguments(node, arguments)
    if arguments and (value := evaluate_constant_node(node, tuple(map(_get_number, arguments)))) is not None:
        return Literal(value)
    match node:
        case OperatorCall("multiply" | "divide"):
            return _regroup_product(node)
        case OperatorCall("subtract", (left, right)) if negated := _negate_coefficient(right):
            return OperatorCall("add", (left, negated))
        case OperatorCall("negate", (operand,)) if negated := _negate_coefficient(operand):
            return negated
    return node


def _get_number(node: Expression) -> float | None:
    return evaluate_constant_node(node, ()) if isinstance(node, Literal) else None


def _negate_coefficient(term: Expression) -> Expression | None:
    """Return the negation of `term` if it is a real constant, or a product that begins with one."""
    match term:
        case Literal(float(value)) if type(term) is Literal:
            return Literal(-value)
        case OperatorCall("multiply" | "divide", (left, right)) if negated := _negate_coefficient(left):
            return ast.replace_arguments(term, (negated, right))
    return None


def _regroup_product(product: Expression) -> Expression:
    """Return `product` as one coefficient times groups of factors that share inputs.

    So `2 * x * y / (x + 3)` becomes `2 * (x / (x + 3) * y)`, in which the saturation is one subtree.
    """
    numbers, groups = list[Factor](), list[tuple[set[Expression], list[Factor]]]()
    for factor, exponent in _iterate_factors(product, 1):
        if _get_number(factor):
            numbers.append((factor, exponent))
            continue
        inputs: set[Expression] = {node for node in ast.walk(factor) if isinstance(node, ast.Input)}
        related = [group for group in groups if group[0] & inputs]
        groups = [group for group in groups if not group[0] & inputs]
        factors = [*group[1] for group in related] + [(factor, exponent)]
        groups.append((inputs.union(*(group[0] for group in related)), factors))
    if len(numbers) > 1 or (numbers and numbers[0][1] < 0):
        values = ((_get_number(number) or 1, exponent) for number, exponent in numbers)
        numbers = [(Literal(math.prod(x if exponent > 0 else 1 / x for x, exponent in values)), 1)]
    rest = [_multiply_factors([_multiply_factors(factors) for _, factors in groups])] if groups else []
    return _multiply_factors(numbers + rest)[0]


def _iterate_factors(node: Expression, exponent: int) -> Iterator[Factor]:
    match node:
        case OperatorCall("multiply" | "divide" as operator, (left, right)):
            yield from _iterate_factors(left, exponent)
            yield from _iterate_factors(right, -exponent if operator == "divide" else exponent)
        case _:
            yield node, exponent


def _multiply_factors(factors: list[Factor]) -> Factor:
    """Return the product of `factors`, with one fraction bar. Its exponent is -1 if all of theirs are."""
    products = {
        sign: reduce(lambda left, right: OperatorCall("multiply", (left, right)), operands)
        for sign in (1, -1)
        if (operands := [factor for factor, exponent in factors if exponent == sign])
    }
    if len(products) == 2:
        return OperatorCall("divide", (products[1], products[-1])), 1
    [(sign, product)] = products.items()
    return product, sign


def _sort_operands(program: Expression) -> Expression:
    """Return `program` with the operands of each commutative operator in a fixed order.

    Ties go to the operand that occurs first in `program`, so that the order does not depend on any name.
    """
    first_occurrences: dict[Expression, int] = {}
    for node in ast.walk(program):
        first_occurrences.setdefault(node, len(first_occurrences))

    def sort(node: Expression, children: tuple[SortedNode, ...]) -> SortedNode:
        if not children:
            return node, 1, first_occurrences[node]
        operator = node.operator if isinstance(node, OperatorCall) else None
        is_commutative = isinstance(node, ast.Call) and node.function in _COMMUTATIVE_FUNCTIONS
        if (is_commutative and len(children) == 2) or operator in _COMMUTATIVE_OPERATORS:
            children = tuple(sorted(children, key=lambda item: (_rank_operand(item[0], operator), *item[1:])))
        operands, sizes, occurrences = zip(*children, strict=True)
        return ast.replace_arguments(node, operands), 1 + sum(sizes), max(occurrences)

    return ast.fold(program, sort)[0]


def _rank_operand(operand: Expression, operator: str | None) -> int:
    """Return a key that puts coefficients first, keeps chains left-associative, and ends with offsets."""
    match operand:
        case Literal():
            return 0 if operator == "multiply" else 3
        case OperatorCall("add" | "multiply" as inner) if inner == operator:
            return 1
        case OperatorCall("not"):
            return 3
    return 2
