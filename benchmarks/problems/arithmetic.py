"""The arithmetic grammars, random trees and table on which gramgp and pyoperon are timed."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.tree_generator import initialize_population
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, take_programs
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall, walk

INPUT_NAMES = [f"x{index}" for index in range(8)]
ARITHMETIC = f"""
input {", ".join(INPUT_NAMES)}: real
E -> E + E | E - E | E * E | E / E | <3> column(real) | const(0.5, 2)
"""
GRAMMARS = {
    "+ - * /": ARITHMETIC,
    "with sin cos exp log": ARITHMETIC + "E -> <0.5> sin(E) | <0.5> cos(E) | <0.5> exp(E) | <0.5> log(E)\n",
}
MIN_TREE_SIZE, LIMITS = 25, Limits(10, 55)


def generate_table(row_count: int, seed: int) -> Array:
    """Return a [row, column] array of the inputs, followed by a target that depends on all of them."""
    x = np.random.default_rng(seed).uniform(0.5, 2, (len(INPUT_NAMES), row_count))
    return np.array([*x, x[0] * x[1] + np.sin(3 * x[2]) * x[3] + x[4] / (x[5] + x[6] * x[7])]).T


def generate_trees(grammar: CompiledGrammar, count: int, seed: int) -> Population:
    """Return random trees selected by size alone, so that some overflow or are undefined, as in a search."""
    population = initialize_population(grammar.tables, 50 * count, (5, LIMITS.depth), LIMITS, seed)
    return take_programs(population, np.flatnonzero(population.sizes >= MIN_TREE_SIZE)[:count])


def convert_to_postfix(grammar: CompiledGrammar, population: Population) -> list[list[float | int | str]]:
    """Return the trees of `population` in the format that `operon_server.py` reads."""

    def convert_node(node: Expression) -> float | int | str:
        if isinstance(node, Literal):
            return float(node.value)
        if isinstance(node, Input):
            return INPUT_NAMES.index(node.name)
        assert isinstance(node, OperatorCall)
        return node.operator

    trees = map(population.extract_tree, range(len(population.sizes)))
    return [[convert_node(node) for node in walk(decode_tree(tree, grammar))][::-1] for tree in trees]
