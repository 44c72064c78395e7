"""Specializes a grammar's symbols by dimension, so that the tree generator builds consistent programs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar, compute_min_sizes, group_alternatives
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.units.reachable_dimensions import CheapestDimensions
from gramgp.dsl.units.signatures import Number, State

MAX_INSTANCES = 24  # of one production with one dimension
SIZE_DISCOUNT = 0.7  # the factor by which each node of its smallest derivation makes an instance less likely

type Symbol = tuple[ast.Expression, State | None]  # the start symbol has the state None

_find_dimensions = lru_cache(maxsize=4)(CheapestDimensions)  # islands and boosting repeat a problem


class _Instance(NamedTuple):
    """The production `origin` with a dimension for each slot, and the `share` of its weight that that has."""

    head: Symbol
    origin: int
    slots: tuple[Symbol, ...]
    share: float


class SpecializedGrammar:
    """A grammar whose derivations are consistent derivations of `grammar`, and have the same shape.

    It has the cheapest dimensions that lead to the target's, and so only part of the consistent programs.
    It treats the mentions of a `param` with the unit `[?]` in different productions as independent.

    Attributes:
        origins: The index in `grammar` of each production of the tables.
    """

    def __init__(self, grammar: CompiledGrammar) -> None:
        self._grammar, self._dimensions = grammar, _find_dimensions(grammar.problem)
        self._plain_symbols = list(grammar.symbols)
        by_head: dict[Symbol, list[_Instance]] = defaultdict(list)
        for origin in np.flatnonzero(grammar.productions["weight"][: grammar.first_learnt]).tolist():
            for instance in self._list_instances(origin):
                by_head[instance.head].append(instance)
        reachable: list[Symbol] = [(self._dimensions.start, None)]
        self._symbols = {reachable[0]: 0}
        for symbol in reachable:  # which grows
            for slot in [*instance.slots for instance in by_head[symbol]]:
                if slot not in self._symbols:
                    self._symbols[slot] = len(reachable)
                    reachable.append(slot)
        self._productions, self._slots = grammar.productions[:0], grammar.tables.slots[:0]
        self.origins, self._shares = np.zeros(0, np.int32), np.zeros(0)
        self._append_instances([*by_head[symbol] for symbol in reachable])
        self._min_sizes = compute_min_sizes(
            self._productions, self._slots, len(reachable), grammar.limits.depth
        )
        self._specialized_count = grammar.first_learnt

    def build_tables(self) -> ProductionTables:
        """Return the tables, with the productions and the weights that `grammar` has learnt so far."""
        grammar, symbols = self._grammar, self._symbols.keys()
        for origin in range(self._specialized_count, len(grammar.bodies)):
            self._append_instances([x for x in self._list_instances(origin) if symbols >= {x.head, *x.slots}])
        self._specialized_count = len(grammar.bodies)
        self._productions["weight"] = grammar.productions["weight"][self.origins] * self._shares
        alternatives, offsets, weights = group_alternatives(self._productions, len(symbols))
        return grammar.tables._replace(
            productions=self._productions,
            slots=self._slots,
            alternatives=alternatives,
            first_alternative=offsets,
            cumulative_weights=weights,
            min_sizes=self._min_sizes,
        )

    def restore_productions(self, population: Population) -> None:
        """Turn the trees of `population`, which were generated from the tables, into those of `grammar`."""
        nodes = population.nodes[: population.starts[-1]]
        nodes += self.origins[nodes % LEVEL_UNIT] - nodes % LEVEL_UNIT

    def _list_instances(self, origin: int) -> Iterator[_Instance]:
        """Yield the instances of the production `origin` whose dimensions are all among the cheapest."""
        dimensions, body = self._dimensions, self._grammar.bodies[origin]
        head = self._plain_symbols[self._grammar.productions["symbol"][origin]]
        if isinstance(head, ast.RandomTerminal) and not isinstance(head, ast.AnyColumn):
            yield from (_Instance((head, state), origin, (), 1.0) for state in dimensions.get_states(head))
            return
        slots, derived = ast.get_slots(body), dimensions.derive_states(head, body, MAX_INSTANCES)
        groups: dict[State | None, list[tuple[int, tuple[State, ...]]]]
        groups = {state: derived[state] for state in dimensions.get_states(head) if state in derived}
        if head == dimensions.start:
            groups[None] = [*group for state, group in derived.items() if dimensions.is_accepted(state)]
        for state, group in groups.items():
            min_size = min((size for size, _ in group), default=0)
            weights = [SIZE_DISCOUNT ** (size - min_size) for size, _ in group]
            total_weight = sum(weights)
            for weight, (_, states) in zip(weights, group, strict=True):
                children = tuple(zip(slots, states, strict=True))
                yield _Instance((head, state), origin, children, weight / total_weight)

    def _append_instances(self, instances: list[_Instance]) -> None:
        """Append a record and the slots of each of `instances` to the arrays."""
        origins = np.array([instance.origin for instance in instances], np.int32)
        productions, slot_counts = self._grammar.productions[origins], [len(x.slots) for x in instances]
        productions["symbol"] = [self._symbols[instance.head] for instance in instances]
        productions["end_slot"] = len(self._slots) + np.cumsum(slot_counts)
        productions["first_slot"] = productions["end_slot"] - slot_counts
        for production, ((head, state), *_) in zip(productions, instances, strict=True):
            if isinstance(head, ast.Integer) and isinstance(state, Number):
                production["low"] = production["high"] = state.value
        slots = [(self._symbols[slot], 0) for instance in instances for slot in instance.slots]
        self._slots = np.concatenate((self._slots, np.array(slots, np.int32).reshape(-1, 2)))
        self._productions = np.concatenate((self._productions, productions), dtype=productions.dtype)
        self.origins = np.concatenate((self.origins, origins))
        self._shares = np.concatenate((self._shares, [instance.share for instance in instances]))
