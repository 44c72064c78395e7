"""Breeds a generation of dimensionally consistent programs, by retrying crossover and mutation."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, concatenate_populations, get_tree, take_programs
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import kernel
from gramgp.runtime.variation.consistent_generation import ConsistentGenerator
from gramgp.runtime.variation.reproduction import Breeder

ATTEMPT_COUNTS = (1, 4, 8, 16)  # in each round, for each program that has no consistent variant yet


class ConsistentBreeder:
    """Follows the plan of `breeder`, and replaces only by consistent programs that differ from their parent.

    Crossover and mutation are retried separately, so that rejection does not change their rates.
    """

    def __init__(self, breeder: Breeder, generator: ConsistentGenerator) -> None:
        self.plan, self._breeder, self._generator = breeder.plan, breeder, generator

    def breed_generation(
        self, tables: ProductionTables, parents: Population, pool: Array, key: int
    ) -> Population:
        """Return the offspring. `pool` indexes the elites, then one parent for each child and each copy."""
        plan, rng = self.plan, np.random.default_rng(key)
        vary, selected = partial(self._vary_programs, tables.has_values, rng), take_programs(parents, pool)

        def create_children(population: Population, recipients: Array, key: int) -> Population:
            donors = rng.integers(plan.elite_end, plan.copy_end, len(recipients))
            return self._breeder.create_children(tables, population, recipients, donors, key)

        offspring = vary(selected, np.arange(plan.elite_end, plan.crossover_end), create_children)
        mutated = plan.elite_end + np.flatnonzero(rng.random(len(pool) - plan.elite_end) < plan.mutation.rate)
        offspring = vary(offspring, mutated, partial(self._breeder.create_mutants, tables))
        if not (count := plan.size - plan.copy_end):
            return offspring
        immigrants = self._generator.generate_population(count, plan.immigrant_depths, plan.limits, key)
        return concatenate_populations(offspring, immigrants)

    def _vary_programs(
        self,
        has_values: bool,
        rng: np.random.Generator,
        population: Population,
        pending: Array,
        create_variants: Callable[[Population, Array, int], Population],
    ) -> Population:
        """Return `population` with a consistent variant of each program at `pending`, where one is found."""
        pooled, indices = population, np.arange(len(population.sizes))
        for attempt_count in ATTEMPT_COUNTS:
            if not len(pending):
                break
            sources = pending.repeat(attempt_count)
            variants = create_variants(population, sources, int(rng.integers(2**63)))
            _mark_changes(
                population, sources, variants, has_values, is_changed := np.empty(len(sources), bool)
            )
            accepted = self._generator.select_consistent(variants, np.flatnonzero(is_changed))
            replaced, first = np.unique(sources[accepted], return_index=True)
            indices[replaced] = len(pooled.sizes) + np.arange(len(replaced))
            pooled = concatenate_populations(pooled, take_programs(variants, accepted[first]))
            pending = pending[indices[pending] == pending]
        return take_programs(pooled, indices)


@kernel
def _mark_changes(
    parents: Population, sources: Array, variants: Population, has_values: bool, is_changed: Array
) -> None:
    """Set `is_changed` to whether each of `variants` differs from its program `sources[i]` of `parents`."""
    for index, source in enumerate(sources):
        parent, variant = get_tree(parents, source), get_tree(variants, index)
        is_changed[index] = len(parent.nodes) != len(variant.nodes)
        for node in range(0 if is_changed[index] else len(parent.nodes)):
            is_changed[index] |= parent.nodes[node] != variant.nodes[node]
            is_changed[index] |= has_values and parent.values[node] != variant.values[node]
