"""Generates random programs that are dimensionally consistent."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.specialized_grammar import SpecializedGrammar
from gramgp.compiler.generation.tree_generator import initialize_population
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, build_population, take_programs
from gramgp.compiler.ir.production_tables import REAL_VALUE, Limits
from gramgp.dsl.ast.expressions import Const
from gramgp.runtime.constraints.dimensions import DimensionConstraint
from gramgp.support.errors import GramgpError

PROBE_COUNT, PROBE_DEPTHS = 256, (0, 7)  # of the trees on which the share of consistent ones is measured
MIN_CONSISTENT_SHARE = 0.5  # from which rejection is used without specializing the grammar
MAX_OVERSAMPLING = 64


class ConsistentGenerator:
    """Generates from the grammar, specialized by dimension if it must be, and rejects inconsistent trees.

    `min_size` is the lowest size limit under which it can generate. It serves one thread at a time.
    """

    def __init__(self, grammar: CompiledGrammar) -> None:
        """Raises GramgpError if no consistent program is found within the limits of `grammar`."""
        self._grammar, self._constraint = grammar, DimensionConstraint(grammar)
        self._specialized: SpecializedGrammar | None = None
        probe = self._sample_consistent(PROBE_COUNT, PROBE_DEPTHS, grammar.limits, 0, None)
        if len(probe.sizes) < MIN_CONSISTENT_SHARE * PROBE_COUNT:
            specialized = SpecializedGrammar(grammar)
            other = self._sample_consistent(PROBE_COUNT, PROBE_DEPTHS, grammar.limits, 0, specialized)
            if len(other.sizes) > len(probe.sizes):
                self._specialized, probe = specialized, other
        if not len(probe.sizes):
            raise create_empty_language_error(grammar.limits)
        self._smallest = probe.extract_tree(int(probe.sizes.argmin()))
        self.min_size: int = self._smallest.size

    def generate_population(
        self, count: int, depths: tuple[int, int], limits: Limits, key: int
    ) -> Population:
        """Return `count` consistent trees, as `initialize_population` describes."""
        trial_count = count
        while True:
            population = self._sample_consistent(trial_count, depths, limits, key, self._specialized)
            if (found := len(population.sizes)) >= count or trial_count >= MAX_OVERSAMPLING * count:
                break
            trial_count = min(int(1.25 * trial_count * count / max(found, 1)) + 1, MAX_OVERSAMPLING * count)
        population = population if found else build_population([self._smallest])
        population = take_programs(population, np.arange(count) % len(population.sizes))
        self._scale_constants(population)
        return population

    def _scale_constants(self, population: Population) -> None:
        """Convert the random offsets of constants with an infinite bound from their declared units to SI."""
        productions = population.nodes[: population.starts[-1]] % LEVEL_UNIT
        for production in np.flatnonzero(self._grammar.productions["value"] == REAL_VALUE):
            body = self._grammar.bodies[production]
            if isinstance(body, Const) and body.unit and body.unit.scale != 1:
                bounds = [bound for bound in (body.low, body.high) if np.isfinite(bound)]
                if len(bounds) < 2:
                    nodes, origin = np.flatnonzero(productions == production), sum(bounds)
                    population.values[nodes] = origin + (population.values[nodes] - origin) * body.unit.scale

    def select_consistent(self, population: Population, indices: Array) -> Array:
        """Return those of `indices` whose programs are consistent."""
        return indices[~self._constraint.find_violations(population, indices)]

    def remove_inconsistent(self, population: Population) -> Population:
        """Return a new population of the consistent programs of `population`."""
        return take_programs(population, self.select_consistent(population, np.arange(len(population.sizes))))

    def _sample_consistent(
        self, count: int, depths: tuple[int, int], limits: Limits, key: int, source: SpecializedGrammar | None
    ) -> Population:
        """Return the consistent ones of `count` trees of `source`, or of the plain grammar if it is None."""
        tables = source.build_tables() if source else self._grammar.tables
        if tables.min_sizes[0, limits.depth + 1] > limits.size:
            return build_population([])
        population = initialize_population(tables, count, depths, limits, key)
        if source:
            source.restore_productions(population)
        return self.remove_inconsistent(population)


def create_empty_language_error(limits: Limits) -> GramgpError:
    return GramgpError(
        f"no dimensionally consistent program was found within `max_depth = {limits.depth}` and "
        f"`max_size = {limits.size}`; raise them, or give the grammar a `const() [?]`"
    )
