"""The normal form of a product in a graph: one constant, and distinct factors with their exponents."""

from typing import Any

import numpy as np

from gramgp.compiler.jit.decorators import inline, subroutine
from gramgp.compiler.simd.intrinsics import reinterpret
from gramgp.runtime.screening import operator_tables as roles
from gramgp.runtime.screening.expression_graph import (
    MAX_PRODUCT_FACTORS,
    Graph,
    add_call,
    add_constant,
    apply_role,
)
from gramgp.runtime.screening.operator_tables import MAX_FIXED_EXPONENT, NONE

EMPTY_PRODUCT = -2  # in place of a node: the number 1


@inline
def is_product(graph: Graph, node: Any) -> bool:
    """Return whether `node` is a product, a quotient, or a power with a fixed or a constant exponent."""
    role = graph.nodes[node].role
    if role == roles.POWER:
        return bool(graph.nodes[graph.operands[node, 1]].role == roles.CONSTANT)
    return bool(role == roles.MULTIPLY or role == roles.DIVIDE or role == roles.FIXED_POWER)


@subroutine
def include_factor(graph: Graph, count: int, node: int, exponent: float) -> int:
    """Add `exponent` to that of `node` among the first `count` of `factors`, and return their new count.

    The count is `MAX_PRODUCT_FACTORS` if there is no capacity for it.
    """
    for index in range(count):
        factor = graph.factors[index]
        is_equal = graph.samples[factor, 0] == graph.samples[node, 0]
        if is_equal and graph.nodes[factor].hash == graph.nodes[node].hash:
            graph.exponents[index] += exponent
            return count
    if count < MAX_PRODUCT_FACTORS:
        graph.factors[count], graph.exponents[count] = node, exponent
    return min(count + 1, MAX_PRODUCT_FACTORS)


@subroutine
def list_factors(graph: Graph, root: int) -> tuple[int, float]:
    """Write the normal form of `root` to `factors` and `exponents`; return their count and the coefficient.

    The coefficient is 0 if the product has no constant.
    """
    nodes, exponents = graph.stacks[0], reinterpret(graph.stacks[1], np.float64)
    nodes[0], exponents[0], top, count, coefficient = root, 1.0, 1, 0, 0.0
    while top:
        top -= 1
        node, exponent = nodes[top], exponents[top]
        record, first, second = graph.nodes[node], graph.operands[node, 0], graph.operands[node, 1]
        if record.role == roles.CONSTANT:
            sign = -1.0 if record.value < 0 and exponent % 2 == 1 else 1.0
            coefficient = (coefficient if coefficient else 1.0) * sign * abs(record.value) ** exponent
        elif record.role == roles.MULTIPLY or record.role == roles.DIVIDE:
            nodes[top], exponents[top] = second, -exponent if record.role == roles.DIVIDE else exponent
            nodes[top + 1], exponents[top + 1], top = first, exponent, top + 2
        elif record.role == roles.FIXED_POWER:
            nodes[top], exponents[top] = first, exponent * graph.tables.operators[record.operator].exponent
            top += 1
        elif is_product(graph, node):
            count = include_factor(graph, count, first, exponent * graph.nodes[second].value)
        else:
            count = include_factor(graph, count, node, exponent)
    return count, coefficient


@subroutine
def multiply_by_power(graph: Graph, product: int, base: int, exponent: float) -> int:
    """Add `product * base ** exponent`, with the grammar's fixed powers if `exponent` is a multiple of 1/2.

    `product` may be `EMPTY_PRODUCT`, unless `exponent` is a negative multiple of 1/2.
    """
    by_exponent, role = graph.tables.by_exponent, roles.DIVIDE if exponent < 0 else roles.MULTIPLY
    is_root, power = exponent % 1 != 0, EMPTY_PRODUCT
    if exponent % 0.5 or abs(exponent) > MAX_FIXED_EXPONENT:
        power, role = apply_role(graph, roles.POWER, base, add_constant(graph, exponent)), roles.MULTIPLY
    else:
        remainder = int(abs(exponent) * (1 + is_root))
        while remainder:
            step = min(remainder, MAX_FIXED_EXPONENT)
            while step > 1 and by_exponent[2 * step] == NONE:
                step -= 1
            factor = add_call(graph, by_exponent[2 * step], base, base) if step > 1 else base
            power = factor if power == EMPTY_PRODUCT else apply_role(graph, roles.MULTIPLY, power, factor)
            remainder -= step
        power = add_call(graph, by_exponent[1], power, power) if is_root else power
    if power == EMPTY_PRODUCT:
        return product
    if product == EMPTY_PRODUCT:
        return power if role == roles.MULTIPLY else NONE
    return apply_role(graph, role, product, power)


@subroutine
def build_product(graph: Graph, count: int, coefficient: float) -> int:
    """Add the product that `list_factors` describes. Factors with half-integer exponents share one root."""
    radicand, root_sign = EMPTY_PRODUCT, -1.0
    for index in range(count):
        root_sign = 1.0 if graph.exponents[index] > 0 and graph.exponents[index] % 1 == 0.5 else root_sign
    for is_divisor in range(2):
        for index in range(count):
            exponent = 2 * root_sign * graph.exponents[index]
            if exponent % 2 == 1 and (exponent < 0) == is_divisor:
                radicand = multiply_by_power(graph, radicand, graph.factors[index], exponent)
    product = EMPTY_PRODUCT
    for is_divisor in range(2):
        for index in range(count + (radicand != EMPTY_PRODUCT)):
            exponent = graph.exponents[index] if index < count else root_sign / 2
            if (exponent < 0 and exponent % 0.5 == 0) == is_divisor and (
                exponent % 1 != 0.5 or index == count
            ):
                if is_divisor and product == EMPTY_PRODUCT:
                    product, coefficient = add_constant(graph, coefficient if coefficient else 1.0), 0.0
                base = graph.factors[index] if index < count else radicand
                product = multiply_by_power(graph, product, base, exponent)
    if count == MAX_PRODUCT_FACTORS:
        return NONE
    if product == EMPTY_PRODUCT:
        return add_constant(graph, coefficient if coefficient else 1.0)
    return (
        apply_role(graph, roles.MULTIPLY, add_constant(graph, coefficient), product)
        if coefficient
        else product
    )


@subroutine
def add_monomial(graph: Graph, coefficient: float, base: int, exponent: float) -> int:
    """Add `coefficient * base ** exponent` in normal form. A `coefficient` of 0 stands for none."""
    count, factor = list_factors(graph, base)
    for index in range(count):
        graph.exponents[index] *= exponent
    return build_product(graph, count, (coefficient or 1.0) * factor**exponent if factor else coefficient)
