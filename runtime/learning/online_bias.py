"""Learns productions during a search, by Whigham's refinement and encapsulation of the best program."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir import flat_tree, production_tables
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree, get_level, get_production
from gramgp.compiler.ir.production_tables import INTEGER_VALUE, LISTED_VALUE, ProductionTables
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.dsl.ast.expressions import Expression, LetRef, get_slots, map_leaves
from gramgp.dsl.ast.problem import Let, Problem, Production
from gramgp.dsl.derivation.derived_productions import create_derived_test
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.runtime.learning.encapsulation import iterate_let_names
from gramgp.runtime.learning.weight_changes import WeightChange, build_weight_change

# The parent production, the index of its slot to fill, the terminal production that fills it, and the
# productions and values of that terminal's random terminals.
Refinement = tuple[int, int, int, tuple[int, ...], tuple[float, ...]]


@frozen(eq=False)
class LearnerState:
    """The refinement behind each learnt production, and the weights of all productions."""

    refinements: list[Refinement]
    weights: Array


class GrammarLearner:
    """Adds learnt productions to `grammar` and raises their weights, in place.

    A learnt production is a copy of an existing one with one slot filled, so the language never changes.
    With `is_weighted`, its weight rises by 1 each time it is found; otherwise it stays at 1.
    """

    def __init__(self, grammar: CompiledGrammar, is_weighted: bool) -> None:
        self.grammar, self.is_weighted = grammar, is_weighted
        self._original = [*rule.productions for rule in grammar.problem.rules]
        symbols = grammar.productions["symbol"].tolist()
        self._by_body = {key: index for index, key in enumerate(zip(symbols, grammar.bodies, strict=True))}
        self._by_refinement: dict[Refinement, int] = {}
        self._encapsulated = set(grammar.let_productions)
        self._value_kinds = grammar.productions["value"].tolist()
        self._initial_weights = grammar.productions["weight"].copy()
        self._refinements: list[Refinement] = []  # the one that created each learnt production

    def learn_from(self, population: Population) -> None:
        """Add or reinforce the production that inlines the deepest terminal of the best program."""
        parent, slot, start, end = _find_refinement(self.grammar.tables, population)
        terminal, *leaves = (population.nodes[start:end] % LEVEL_UNIT).tolist()
        if parent < 0 or terminal in self._encapsulated:
            return
        values = [
            value if self._value_kinds[leaf] in (INTEGER_VALUE, LISTED_VALUE) else 0.0
            for leaf, value in zip(leaves, population.values[start + 1 : end].tolist(), strict=True)
        ]
        production = self._intern_production((parent, slot, terminal, tuple(leaves), tuple(values)))
        if production is not None and (self.is_weighted or self._is_inactive(production)):
            self.grammar.increment_weight(production)

    def get_state(self) -> LearnerState:
        """Return a snapshot of what has been learnt, for a checkpoint or a migration."""
        return LearnerState(list(self._refinements), self.grammar.productions["weight"].copy())

    def import_productions(self, state: LearnerState, required: Iterable[int]) -> Array | None:
        """Add the productions at the indices `required` of the learner that has `state`, with their parents.

        Return an array that maps those indices to local ones, or None if the grammar is full. A new
        production has weight 0, so that migrants can use it but it is never generated.
        """
        first_learnt = self.grammar.first_learnt
        index_map = np.arange(first_learnt + len(state.refinements))

        @cache
        def import_production(index: int) -> bool:
            """Intern production `index` of `state` and its components; return whether that succeeded."""
            if index < first_learnt:
                return True
            parent, slot, terminal, leaves, values = state.refinements[index - first_learnt]
            if max(parent, terminal) >= index or not all(map(import_production, (parent, terminal))):
                return False
            refinement = int(index_map[parent]), slot, int(index_map[terminal]), leaves, values
            local_index = self._intern_production(refinement)
            index_map[index] = local_index or 0
            return local_index is not None

        return index_map if all(map(import_production, map(int, required))) else None

    def merge_state(self, state: LearnerState) -> Array:
        """Add all productions of the learner that has `state`, and the weight that they gained there.

        Return an array that maps its indices to local ones. Raises ValueError if the grammar is full.
        """
        if (index_map := self.import_productions(state, range(len(state.weights)))) is None:
            raise ValueError("there are too many learnt productions")
        gains, weights = np.array(state.weights, np.float64), self.grammar.productions["weight"].copy()
        gains[: len(self._initial_weights)] -= self._initial_weights
        (np.add if self.is_weighted else np.maximum).at(weights, index_map, gains)
        self.grammar.set_weights(weights)
        return index_map

    def list_weight_gains(self) -> list[WeightChange]:
        """Return the productions that are new or whose weight rose, the greatest increase first."""
        grammar, gains = self.grammar, []
        for index, (production, body) in enumerate(zip(grammar.productions, grammar.bodies, strict=True)):
            before = self._original[index].weight if index < len(self._original) else 0.0
            if not production["drawn"] and production["weight"] > before:
                rule = grammar.problem.rules[production["symbol"]]
                gains.append(build_weight_change(rule, body, before, float(production["weight"])))
        return sorted(gains, key=lambda gain: gain.before - gain.after)

    def build_learnt_problem(self) -> Problem:
        """Return the problem with the learnt productions and weights; each encapsulated one is a `let`."""
        grammar, problem = self.grammar, self.grammar.problem
        types, lets = TypeEnvironment(problem), list(problem.lets)
        let_names, must_be_derived = iterate_let_names(problem), create_derived_test(problem)
        alternatives: list[list[Production]] = [[] for _ in problem.rules]
        for index, (production, body) in enumerate(zip(grammar.productions, grammar.bodies, strict=True)):
            if production["drawn"] or self._is_inactive(index):
                continue
            if index < len(self._original):
                alternative = self._original[index]
            elif index in self._encapsulated:
                lets.append(Let(next(let_names), types.infer_type(body), body))
                alternative = Production(LetRef(lets[-1].name), is_derived=must_be_derived(body))
            else:
                alternative = Production(body, is_derived=must_be_derived(body))
            alternative = evolve(alternative, weight=float(production["weight"]))
            alternatives[production["symbol"]].append(alternative)
        rules = (evolve(rule, productions=tuple(alternatives[i])) for i, rule in enumerate(problem.rules))
        return evolve(problem, rules=tuple(rules), lets=tuple(lets), source=None)

    def _is_inactive(self, production: int) -> bool:
        """Return whether `production` is a learnt one that still has weight 0."""
        return production >= self.grammar.first_learnt and not self.grammar.productions["weight"][production]

    def _intern_production(self, refinement: Refinement) -> int | None:
        """Return the index of the production that `refinement` gives, adding it with weight 0 if it is new.

        Return None if it is new and the grammar is full.
        """
        if refinement not in self._by_refinement:
            parent, slot = refinement[:2]
            symbol = int(self.grammar.productions["symbol"][parent])
            body = _fill_slots(self.grammar.bodies[parent], {slot: self._build_terminal(*refinement[2:])})
            if (symbol, body) not in self._by_body:
                if self.grammar.is_full:
                    return None
                self._by_body[symbol, body] = self.grammar.add_production(symbol, body)
                self._refinements.append(refinement)
                if not get_slots(body):
                    self._encapsulated.add(self._by_body[symbol, body])
            self._by_refinement[refinement] = self._by_body[symbol, body]
        return self._by_refinement[refinement]

    def _build_terminal(self, production: int, leaves: Sequence[int], values: Sequence[float]) -> Expression:
        """Return the body of `production` with its drawn values fixed, except for `const` and `label()`."""
        fitted_kinds = production_tables.REAL_VALUE, production_tables.CLASS_VALUE
        replacements = {
            slot: decode_tree(Tree(np.array([leaf]), np.array([value]), 0), self.grammar, keeps_units=True)
            for slot, (leaf, value) in enumerate(zip(leaves, values, strict=True))
            if self._value_kinds[leaf] not in fitted_kinds
        }
        return _fill_slots(self.grammar.bodies[production], replacements)


def _fill_slots(body: Expression, replacements: dict[int, Expression]) -> Expression:
    """Return `body` with each slot whose index, from left to right, is in `replacements` replaced."""
    indices = count()
    return map_leaves(body, lambda leaf: replacements.get(next(indices), leaf) if get_slots(leaf) else leaf)


@inline
def _find_shallowest_best(tables: ProductionTables, population: Population) -> tuple[int, int]:
    """Return the index and depth of the first program of minimum depth among those of minimum loss."""
    min_loss, best, min_depth = np.inf, 0, LEVEL_UNIT
    for loss in population.losses:
        min_loss = min(min_loss, loss)
    for index, loss in enumerate(population.losses):
        if loss == min_loss:
            nodes, depth = flat_tree.get_tree(population, index).nodes, 0
            for node in nodes:
                depth = max(depth, get_level(node) - tables.productions[get_production(node)].drawn)
                if depth >= min_depth:
                    break
            if depth < min_depth:
                best, min_depth = index, depth
    return best, min_depth


@kernel
def _find_refinement(tables: ProductionTables, population: Population) -> tuple[int, int, int, int]:
    """Locate the leftmost deepest terminal of the best program, and its nearest non-unit ancestor.

    Return the ancestor's production (-1 if there is none), the index of its slot that leads to the terminal,
    and the start and end of the terminal's subtree in `population.nodes`.
    """
    best, depth = _find_shallowest_best(tables, population)
    tree, terminal = flat_tree.get_tree(population, best), 0
    nodes: Array = tree.nodes
    while get_level(nodes[terminal]) != depth or tables.productions[get_production(nodes[terminal])].drawn:
        terminal += 1
    start = population.starts[best] + terminal
    end = population.starts[best] + flat_tree.measure_subtree(tables, tree, terminal).end
    slot = 0
    for index in range(terminal - 1, -1, -1):
        slot += get_level(nodes[index]) == depth
        if get_level(nodes[index]) < depth:
            if tables.productions[get_production(nodes[index])].size:  # a unit production has size 0
                return get_production(nodes[index]), slot, start, end
            depth -= 1
    return -1, 0, start, end
