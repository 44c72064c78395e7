"""The entries of the bank that a run keeps from one generation to the next, because they proved useful."""

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.dsl.analysis.params import remove_param_values
from gramgp.dsl.ast.expressions import Expression
from gramgp.runtime.serialization import (
    ProgramsState,
    deserialize_programs,
    serialize_programs,
    validate_array_shape,
)
from gramgp.support.rounding import round_to_digits

MAX_LEARNT_SUBTREES = 64
MAX_LEARNT_SIZE = 16
DIGITS = 5  # significant ones, of a real constant in a learnt grammar
DECAY = 0.95  # of every weight, in each generation


@frozen(eq=False)
class LearntSubtreesState:
    """The checkpoint state of `LearntSubtrees`. `weights` has an element for each of `trees`."""

    trees: ProgramsState
    weights: Array


class LearntSubtrees:
    """Derivations of any symbol, each weighted by the recent edits that lowered a loss by inserting it."""

    def __init__(self, grammar: CompiledGrammar) -> None:
        self._grammar = grammar
        self._entries: dict[bytes, tuple[Tree, float]] = {}  # by nodes, and values other than real constants

    @property
    def trees(self) -> list[Tree]:
        return [tree for tree, _ in self._entries.values()]

    @property
    def weights(self) -> Array:
        return np.array([weight for _, weight in self._entries.values()])

    def add_weight(self, tree: Tree, weight: float) -> None:
        """Add `weight` to that of `tree`, unless it is a leaf or larger than `MAX_LEARNT_SIZE`."""
        if 1 < tree.size <= MAX_LEARNT_SIZE:
            kinds = self._grammar.productions["value"][tree.nodes % LEVEL_UNIT]
            key = tree.nodes.tobytes() + tree.values[kinds > REAL_VALUE].tobytes()
            self._entries[key] = tree, weight + self._entries.get(key, (tree, 0.0))[1]

    def evict_entries(self) -> None:
        """Decay the weights, and keep the `MAX_LEARNT_SUBTREES` heaviest trees, the heaviest first."""
        kept = sorted(self._entries.items(), key=lambda item: -item[1][1])[:MAX_LEARNT_SUBTREES]
        self._entries = {key: (tree, DECAY * weight) for key, (tree, weight) in kept}

    def retain_subtrees_of(self, program: Tree) -> None:
        """Keep only the trees that are part of `program`, with the values that they have there."""
        retained, productions = {}, program.nodes % LEVEL_UNIT
        for key, (tree, weight) in self._entries.items():
            for start in np.flatnonzero(productions == tree.nodes[0]):
                part = slice(start, start + len(tree.nodes))
                if np.array_equal(productions[part], tree.nodes % LEVEL_UNIT):
                    retained[key] = tree._replace(values=program.values[part]), weight
        self._entries = retained

    def list_expressions(self) -> list[tuple[int, Expression, float]]:
        """Return the symbol, the expression with rounded constants, and the weight of each tree.

        A constant with a unit stays a `const()`, since a number in a grammar would be dimensionless.
        """
        expressions = []
        for tree, weight in self._entries.values():
            records = self._grammar.productions[tree.nodes % LEVEL_UNIT]
            rounded = np.clip(
                [round_to_digits(value, DIGITS) for value in tree.values], records["low"], records["high"]
            )
            tree = tree._replace(values=np.where(records["value"] == REAL_VALUE, rounded, tree.values))
            expression = remove_param_values(decode_tree(tree, self._grammar, keeps_units=True))
            expressions.append((int(records["symbol"][0]), expression, weight))
        return expressions

    def get_state(self) -> LearntSubtreesState | None:
        """Return a snapshot, or None if nothing has been learnt."""
        if not self._entries:
            return None
        return LearntSubtreesState(serialize_programs(self.trees, self._grammar), self.weights)

    def merge_state(self, state: LearntSubtreesState) -> None:
        """Add the trees and weights of `state`. Raise ValueError if a tree or a weight is invalid."""
        trees = deserialize_programs(state.trees, self._grammar, allows_subtrees=True).extract_trees()
        weights = validate_array_shape("subtree weights", state.weights, len(trees))
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("subtree weights must be finite and non-negative")
        for tree, weight in zip(trees, weights.tolist(), strict=True):
            self.add_weight(tree, weight)
