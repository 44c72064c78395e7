"""The bank of a homogeneous search: entries without dimensional constants, and Buckingham's groups."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population
from gramgp.compiler.jit.decorators import kernel
from gramgp.runtime.screening.bank import Bank, allocate_bank, commit_entry, enumerate_bank
from gramgp.runtime.screening.expression_graph import MAX_PRODUCT_FACTORS, Graph, find_specific_symbol
from gramgp.runtime.screening.instantiation import add_entry
from gramgp.runtime.screening.operator_tables import CONSTANT, NONE
from gramgp.runtime.screening.products import build_product
from gramgp.runtime.screening.scaling_symmetry import ScalingSymmetry, list_monomials

MAX_MONOMIALS, MAX_MONOMIAL_LENGTH = 100, 64
MONOMIAL_COST, POWER_COST = 1.0, 0.25  # nats above a leaf's cost, and for each unit of the powers' sum
UNMATCHED_COST = 3.0  # nats for an entry whose dimension is unlikely to be that of a node


def enumerate_dimensional_bank(
    graph: Graph, capacity: int, symmetry: ScalingSymmetry, probe: Callable[[Population], Array]
) -> Bank:
    """Return about `capacity` homogeneous entries. `probe` evaluates trees on the probe rows of `symmetry`.

    Entries that are dimensionless, or have the dimension of the target, of a leaf or of its square, come
    before others of the same cost.
    """
    dimensions = [np.zeros_like(symmetry.target), symmetry.target, 2 * symmetry.target]

    def measure_entries(bank: Bank) -> Array:
        return symmetry.measure_exponents(probe(bank.trees))

    def add_monomials(leaves: Bank) -> Bank:
        is_first = np.zeros(len(leaves.records), np.bool_)
        is_first[np.unique(leaves.records["fingerprint"], return_index=True)[1]] = True
        is_first &= (leaves.records["role"] != CONSTANT) & (leaves.records["reciprocal"] != 0)
        if not len((factors := leaves.take_entries(np.flatnonzero(is_first))).records):
            return leaves
        exponents = measure_entries(factors)
        dimensions.extend([*exponents, *(2 * exponents)])
        powers = list_monomials(exponents, symmetry.target)[:MAX_MONOMIALS]
        costs = np.median(factors.records["cost"]) + MONOMIAL_COST + POWER_COST * np.abs(powers).sum(axis=1)
        built = allocate_bank(len(powers), len(powers) * MAX_MONOMIAL_LENGTH)
        count = _build_monomials(graph, factors.trees, powers, costs, built)
        return leaves.append_entries(built.take_entries(np.arange(count)))

    bank = enumerate_bank(
        graph, capacity, lambda new: ~np.isnan(measure_entries(new)).any(axis=1), add_monomials
    )
    exponents, likely = np.round(measure_entries(bank), 3), np.round(dimensions, 3)
    is_likely = (exponents[:, None] == np.vstack((likely, -likely))).all(axis=2).any(axis=1)
    bank.records["cost"] += UNMATCHED_COST * ~is_likely
    return bank.take_entries(bank.records["cost"].argsort(kind="stable"))


@kernel
def _build_monomials(graph: Graph, factors: Population, powers: Array, costs: Array, out: Bank) -> Any:
    """Write each product of `factors` to the `powers` that the grammar derives to `out`; return the count."""
    count = 0
    for monomial in range(len(powers)):
        graph.node_count[0] = factor_count = 0
        for factor, power in enumerate(powers[monomial]):
            if power and factor_count < MAX_PRODUCT_FACTORS:
                graph.factors[factor_count] = add_entry(graph, factors, factor)
                graph.exponents[factor_count], factor_count = power, factor_count + 1
        node = build_product(graph, factor_count, 0.0)
        is_new = node != NONE and graph.nodes[node].arity and graph.nodes[node].length <= MAX_MONOMIAL_LENGTH
        if is_new and find_specific_symbol(graph, node) != NONE:
            count += commit_entry(graph, node, find_specific_symbol(graph, node), costs[monomial], out, count)
    return count
