"""Breeds a generation: elites, crossover children in pairs, copies and random immigrants, in that order."""

from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import create_stream, random_below, random_uniform
from gramgp.compiler.generation.tree_generator import (
    allocate_and_fill,
    find_max_depth,
    generate_tree_at_depth,
    has_capacity,
)
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, commit_tree, get_tree, get_tree_buffer
from gramgp.compiler.ir.production_tables import Limits, ProductionTables
from gramgp.compiler.jit.decorators import kernel
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.variation.crossover import (
    NO_POINT,
    draw_crossover_points,
    has_same_productions,
    replace_subtree,
)
from gramgp.runtime.variation.mutation import MutationOptions, draw_mutation

PREFETCH_DISTANCE = 4  # in offspring


class OffspringPlan(NamedTuple):
    """The index at which each kind of offspring ends, and how they are made. The rest are immigrants."""

    elite_end: int
    crossover_end: int
    copy_end: int
    size: int
    immigrant_depths: tuple[int, int]
    mutation: MutationOptions
    limits: Limits
    reachable_depth: int = -1  # the result of `find_max_depth`, once immigrants have needed it


class Breeder:
    """Creates offspring from selected parents. It has scratch buffers, so it serves one thread at a time."""

    def __init__(self, settings: Settings, limits: Limits, mutation_limits: Limits | None = None) -> None:
        size = settings.population
        # NSGA-II selects survivors among the parents too, so it needs no elites.
        elite_end = 0 if settings.selection == "nsga2" else min(settings.elites, size - 1)
        copy_end = max(size - round(settings.replacement * size), elite_end)
        crossover_end = elite_end + int(settings.crossover * (copy_end - elite_end) + 1e-9) // 2 * 2
        rates = settings.mutation, settings.point_mutation, settings.nesting_mutation
        is_distinct = settings.survival == "distinct"
        mutation = MutationOptions(*rates, settings.mutation_depth, mutation_limits or limits, is_distinct)
        depths = settings.newcomer_depths
        self.plan = OffspringPlan(elite_end, crossover_end, copy_end, size, depths, mutation, limits)
        buffer_length = limits.max_node_count + 2 * flat_tree.COPY_STRIDE
        self._scratch = flat_tree.allocate_population(3, 3 * buffer_length)
        self._scratch.starts[:] = np.arange(4) * buffer_length

    def breed_generation(
        self, tables: ProductionTables, parents: Population, pool: Array, key: int
    ) -> Population:
        """Return the offspring. `pool` indexes the elites, then one parent for each child and each copy."""
        if self.plan.copy_end < self.plan.size and self.plan.reachable_depth < 0:
            limits, depth = self.plan.limits, min(self.plan.immigrant_depths[1], self.plan.limits.depth)
            self.plan = self.plan._replace(reachable_depth=find_max_depth(tables, Limits(depth, limits.size)))
        plan = self.plan
        node_count = 5 * plan.size * int(parents.starts[-1]) // (4 * len(parents.sizes))
        fill = partial(_breed_offspring, tables, plan, parents, pool, key, self._scratch)
        return allocate_and_fill(plan.size, node_count, plan.limits, fill, tables.has_values)

    def create_mutants(
        self, tables: ProductionTables, parents: Population, pool: Array, key: int
    ) -> Population:
        """Return one mutant of each parent that `pool` indexes."""
        breeder, mutation = copy(self), self.plan.mutation._replace(rate=1.0)
        breeder.plan = OffspringPlan(0, 0, len(pool), len(pool), (0, 0), mutation, self.plan.limits)
        return breeder.breed_generation(tables, parents, pool, key)

    def create_children(
        self, tables: ProductionTables, parents: Population, recipients: Array, donors: Array, key: int
    ) -> Population:
        """Return one child of each parent that `recipients` indexes, by crossover with that of `donors`."""
        breeder, mutation, count = copy(self), self.plan.mutation._replace(rate=0.0), 2 * len(recipients)
        breeder.plan = OffspringPlan(0, count, count, count, (0, 0), mutation, self.plan.limits)
        pairs = breeder.breed_generation(tables, parents, np.column_stack((recipients, donors)).ravel(), key)
        return flat_tree.take_programs(pairs, np.arange(0, count, 2))


@kernel
def _breed_offspring(
    tables: ProductionTables,
    plan: OffspringPlan,
    parents: Population,
    pool: Array,
    key: int,
    scratch: Population,
    offspring: Population,
) -> bool:
    """Fill `offspring` according to `plan`, and return False if its node arrays are too short.

    Each offspring draws from a stream of its own. One that equals its parent inherits the parent's loss.
    """
    mates = pool[plan.elite_end :]
    recipient = donor = NO_POINT
    for index in range(plan.size):
        if not has_capacity(offspring, index, plan.limits):
            return False
        stream, buffer = create_stream(key, index), get_tree_buffer(offspring, index)
        if index >= plan.copy_end:
            min_depth, max_depth = plan.immigrant_depths
            depth = min_depth + random_below(stream, max_depth - min_depth + 1)
            tree = generate_tree_at_depth(tables, stream, depth, plan.reachable_depth, plan.limits, buffer)
            commit_tree(offspring, index, tree, np.nan)
            continue
        flat_tree.prefetch_tree(parents, pool[min(index + PREFETCH_DISTANCE, plan.copy_end - 1)])
        position = index - plan.elite_end
        if position < 0 or index >= plan.crossover_end:
            recipient = donor = NO_POINT
        elif position & 1:  # the second child of a pair
            recipient, donor = donor, recipient
        else:
            recipient, donor = draw_crossover_points(tables, stream, parents, mates, position, plan.limits)
        is_copy = recipient.program < 0
        parent = pool[index] if is_copy else recipient.program
        tree, other = get_tree(parents, parent), get_tree(parents, parent if is_copy else donor.program)
        removed, inserted = recipient.subtree, donor.subtree
        # Fitting would change the values of a child even if it equals its parent.
        is_unchanged = is_copy or (
            not tables.has_values and has_same_productions(tree, removed, other, inserted)
        )
        if position >= 0 and random_uniform(stream) < plan.mutation.rate:
            tree = replace_subtree(
                tree, removed, other, inserted, get_tree_buffer(scratch, 2), tables.has_values
            )
            removed, other, inserted = draw_mutation(tables, stream, tree, plan.mutation, scratch)
            is_unchanged = False
        tree = replace_subtree(tree, removed, other, inserted, buffer, tables.has_values)
        commit_tree(offspring, index, tree, parents.losses[parent] if is_unchanged else np.nan)
    return True
