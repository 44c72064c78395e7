"""Ends a search once it has evaluated every program of a small finite language."""

import hashlib
from collections.abc import Iterator

import numpy as np
from attrs import evolve

from gramgp.compiler.analysis.language_size import count_programs
from gramgp.compiler.generation.tree_generator import find_max_depth
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree
from gramgp.compiler.ir.production_tables import INTEGER_VALUE, REAL_VALUE, Limits
from gramgp.dsl.analysis.reachability import collect_leaves, walk_grammar
from gramgp.dsl.ast.expressions import Expression, Input, Label, Literal, OperatorCall, Split, walk
from gramgp.runtime.postprocessing.thresholds import ORDERING_OPERATORS
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.state import ExhaustionState, SearchState
from gramgp.runtime.search.strategies import STAGNATION_GENERATIONS, SearchStrategy
from gramgp.runtime.serialization import PopulationReader, validate_array_shape
from gramgp.runtime.variation.reproduction import Breeder

MAX_STRUCTURES_PER_INDIVIDUAL, MAX_LANGUAGE_DEPTH = 10, 8  # random programs would not cover a larger language
FIRST_SAMPLING_GENERATION = 10  # of a stagnation
LOSS_TOLERANCE = 1e-4  # a smaller relative change of the front is convergence, not progress
MAX_CONVERGED_RESIDUAL = 0.25  # of the best constant's loss; a poorer fit may be a plateau or a local minimum
# A constant in the operand of a periodic or discontinuous operator has many local minima.
MULTIMODAL_OPERATORS = ORDERING_OPERATORS | {"sin", "cos", "tan", "modulo", "floor_divide", "floor", "sign"}


class ExhaustionStrategy(SearchStrategy):
    """While the front of a small language stagnates, replaces half of each generation by random programs.

    A structure is a derivation without the values of its real constants. Each random program restarts the
    fitting of its structure's constants. The language is exhausted once all structures have been evaluated
    during one stagnation, and that has lasted `STAGNATION_GENERATIONS`.
    """

    def __init__(self, context: SearchContext, structure_count: float, depth: int) -> None:
        """`depth` is that of the language's deepest derivation."""
        super().__init__(context)
        self._structure_count, grammar = structure_count, context.grammar
        self._losses, self._avoids_poles = context.archive.losses.copy(), context.evaluator.avoids_poles
        self._stagnant_generations, self._structures = 0, set[int]()
        count = (context.settings.population + 1) // 2
        settings = evolve(
            context.settings, population=count, elites=0, replacement=1.0, newcomer_depths=(0, depth)
        )
        self._breeder = Breeder(settings, grammar.limits)
        # By production, the index of the first with the same symbol and body.
        keys, indices = (
            zip(grammar.productions["symbol"].tolist(), grammar.bodies, strict=True),
            dict[object, int](),
        )
        self._canonical_productions = np.array([indices.setdefault(key, i) for i, key in enumerate(keys)])

    @property
    def is_exhausted(self) -> bool:
        """Whether further generations could only repeat programs whose constants have converged."""
        is_stagnant = self._stagnant_generations >= STAGNATION_GENERATIONS
        if not is_stagnant or len(self._structures) < self._structure_count or self._has_progressed():
            return False
        context = self.context
        if not _has_real_values(context):
            return True
        return bool(context.archive.best_loss <= MAX_CONVERGED_RESIDUAL * context.evaluator.constant_loss)

    def _has_progressed(self) -> bool:
        """Return whether the front or the treatment of poles has changed since the stagnation began."""
        losses = self.context.archive.losses
        if self.context.evaluator.avoids_poles != self._avoids_poles:
            return True
        is_changed = losses != self._losses
        before, after = self._losses[is_changed], losses[is_changed]
        return bool((abs(after - before) > LOSS_TOLERANCE * np.minimum(abs(before), abs(after))).any())

    def step(self) -> bool:
        """Count this generation, and queue random immigrants if the front has stagnated."""
        context, deme = self.context, self.context.main_deme
        self._stagnant_generations += 1
        if self._has_progressed():
            self._losses, self._avoids_poles = context.archive.losses.copy(), context.evaluator.avoids_poles
            self._stagnant_generations, self._structures = 0, set()
        if self._stagnant_generations >= FIRST_SAMPLING_GENERATION and deme is context.active_deme:
            tables, no_parents = context.grammar.tables, np.empty(0, np.int64)
            programs = self._breeder.breed_generation(tables, deme.population, no_parents, context.draw_key())
            deme.immigrants += (trees := programs.extract_trees())
            self._structures.update(self._hash_structures(trees))
        return True

    def _hash_structures(self, trees: list[Tree]) -> Iterator[int]:
        """Yield a signed 64-bit hash of the structure of each of `trees`."""
        is_integer = self.context.grammar.productions["value"] == INTEGER_VALUE
        for tree in trees:
            productions = self._canonical_productions[tree.nodes % LEVEL_UNIT]
            content = productions.tobytes() + tree.values[is_integer[productions]].tobytes()
            yield int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)

    def save_state(self, state: SearchState) -> SearchState:
        structures = np.array(sorted(self._structures), np.int64)
        saved = ExhaustionState(self._losses, self._avoids_poles, self._stagnant_generations, structures)
        return evolve(state, exhaustion=saved)

    def load_state(self, state: SearchState, read: PopulationReader) -> None:
        if saved := state.exhaustion:
            self._losses = validate_array_shape("losses", saved.losses, len(self._losses))
            self._avoids_poles, self._stagnant_generations = saved.avoids_poles, saved.stagnant_generations
            self._structures = set(
                validate_array_shape("structures", saved.structures, -1, dtype=np.int64).tolist()
            )


def _has_real_values(context: SearchContext) -> bool:
    """Return whether the grammar has a real constant or a `param`."""
    return bool(context.grammar.params or (context.grammar.productions["value"] == REAL_VALUE).any())


def _is_multimodal(node: Expression) -> bool:
    """Return whether `node` applies one of `MULTIMODAL_OPERATORS` to an operand that may hold a constant."""
    if not (isinstance(node, OperatorCall) and node.operator in MULTIMODAL_OPERATORS):
        return False
    return not all(isinstance(part, OperatorCall | Input | Literal) for part in walk(node))


def create_exhaustion_strategies(context: SearchContext) -> list[SearchStrategy]:
    """Return the strategy if the language is small and its losses are reproducible, and otherwise none."""
    grammar, evaluator = context.grammar, context.evaluator
    if evaluator.is_noisy or context.learner:
        return []
    if _has_real_values(context) and (
        not evaluator.fits_constants or any(map(_is_multimodal, walk_grammar(grammar.problem)))
    ):
        return []
    limits = Limits(min(grammar.limits.depth, MAX_LANGUAGE_DEPTH + 1), grammar.limits.size)
    if (depth := find_max_depth(grammar.tables, limits)) > MAX_LANGUAGE_DEPTH:
        return []
    if context.generator or any(isinstance(leaf, Split | Label) for leaf in collect_leaves(grammar.problem)):
        return []  # `count_programs` ignores units and the values of these terminals
    max_count = MAX_STRUCTURES_PER_INDIVIDUAL * context.settings.population
    count, is_complete = count_programs(grammar.problem, context.settings, max_count)
    return [ExhaustionStrategy(context, count, depth)] if is_complete else []
