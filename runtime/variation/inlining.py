"""Replaces the nodes of `derived` productions by their expansions, so that variation can edit inside them."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree
from gramgp.compiler.ir.production_tables import Limits, ProductionTables
from gramgp.compiler.ir.tree_conversion import encode_expansions

UNUSED_WEIGHT_FACTOR = 0.1


class ProductionInliner:
    """Inlines the nodes of the derived productions of `grammar` with `probability`, within `limits`."""

    def __init__(self, grammar: CompiledGrammar, probability: float, limits: Limits) -> None:
        self._grammar, self._probability, self._limits = grammar, probability, limits
        self._expansions = encode_expansions(grammar) if probability else {}

    def inline_parents(
        self, population: Population, draw_key: Callable[[], int], elites: Array
    ) -> Population:
        """Return `population` with random nodes inlined, except in the programs at the indices `elites`."""
        if not self._expansions:
            return population
        nodes, programs = self._find_derived_nodes(population)
        is_drawn = np.random.default_rng(draw_key()).random(len(nodes)) < self._probability
        is_drawn &= ~np.isin(programs, elites)
        extended, indices = self._inline_nodes(population, nodes[is_drawn], programs[is_drawn])
        return flat_tree.take_programs(extended, np.where(indices < 0, np.arange(len(indices)), indices))

    def select_tables(self, population: Population) -> ProductionTables:
        """Return the tables from which `population` breeds.

        Derived productions are damped while its best program has none, as they may not suit the problem.
        """
        keeps_nodes = self._expansions and self._probability < 1
        if keeps_nodes and population.losses.argmin() not in self._find_derived_nodes(population)[1]:
            return self._grammar.scale_derived_weights(UNUSED_WEIGHT_FACTOR)
        return self._grammar.tables

    def inline_offspring(self, population: Population) -> Population:
        """Return `population`, which for the probability 1 has every node inlined.

        A program that would then exceed the limits is replaced by a copy of another.
        """
        if not self._expansions or self._probability < 1:
            return population
        extended, indices = self._inline_nodes(population, *self._find_derived_nodes(population))
        valid, invalid = indices[indices >= 0], np.flatnonzero(indices < 0)
        indices[invalid] = valid[invalid % len(valid)] if len(valid) else invalid
        return flat_tree.take_programs(extended, indices)

    def _find_derived_nodes(self, population: Population) -> tuple[Array, Array]:
        """Return the indices of the nodes that have an expansion, and those of their programs."""
        productions = population.nodes[: population.starts[-1]] % LEVEL_UNIT
        nodes = np.flatnonzero(np.isin(productions, list(self._expansions)))
        return nodes, population.starts.searchsorted(nodes, "right") - 1

    def _inline_nodes(
        self, population: Population, nodes: Array, programs: Array
    ) -> tuple[Population, Array]:
        """Return `population` followed by its `programs` with `nodes` inlined, and each program's new index.

        The index is -1 if the program would exceed the limits. An inlined program has no loss.
        """
        trees, indices = list[Tree](), np.arange(len(population.sizes))
        for program in np.unique(programs):
            positions = nodes[programs == program] - population.starts[program]
            tree = self._inline_tree(population.extract_tree(program), positions)
            indices[program] = len(indices) + len(trees) if tree else -1
            trees += [tree] if tree else []
        return flat_tree.concatenate_populations(population, flat_tree.build_population(trees)), indices

    def _inline_tree(self, tree: Tree, positions: Array) -> Tree | None:
        """Return `tree` with the nodes at the ascending `positions` inlined, or None beyond a limit."""
        nodes = list(zip(tree.nodes.tolist(), tree.values.tolist(), strict=True))
        for position in positions[::-1].tolist():
            self._inline_node(nodes, position)
            if len(nodes) > self._limits.max_node_count:
                return None
        codes, values = map(np.array, zip(*nodes, strict=True))
        records = self._grammar.productions[codes % LEVEL_UNIT]
        depth, size = (codes // LEVEL_UNIT - records["drawn"]).max(), int(records["size"].sum())
        is_within_limits = depth <= self._limits.depth and size <= self._limits.size
        return Tree(codes.astype(np.int32), values, size) if is_within_limits else None

    def _inline_node(self, nodes: list[tuple[int, float]], position: int) -> None:
        """Replace the subtree at `position` of `nodes` by its expansion, with a child in each slot."""
        level, production = divmod(nodes[position][0], LEVEL_UNIT)
        boundaries, end = [], position + 1
        while end < len(nodes) and (child_level := nodes[end][0] // LEVEL_UNIT) > level:
            if child_level == level + 1:
                boundaries.append(end)
            end += 1
        children, inlined = [nodes[start:stop] for start, stop in pairwise([*boundaries, end])], []
        for depth, code, value in self._expansions[production]:
            if code >= 0:
                inlined.append(((level + depth) * LEVEL_UNIT + code, value))
            else:
                inlined += [(node + (depth - 1) * LEVEL_UNIT, item) for node, item in children[~code]]
        nodes[position:end] = inlined
