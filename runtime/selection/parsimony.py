"""Zhang's adaptive parsimony pressure, which `parsimony = occam` selects."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, get_level, get_production, get_tree
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import kernel


class AdaptiveParsimony:
    """Penalizes complexity (size plus printed depth) by a coefficient that follows the best program."""

    def __init__(self, row_count: int, max_depth: int) -> None:
        self.row_count, self.coefficient = row_count, 0.0
        self._path = np.empty((max_depth + 3, 2), np.int64)

    def update_fitness(self, tables: ProductionTables, population: Population) -> Array:
        """Return each program's penalized loss, and set the coefficient for the next generation."""
        _add_printed_depths(tables, population, self._path, complexity := population.sizes.copy())
        fitness: Array = population.losses + self.coefficient * complexity
        if np.isfinite(fitness[best := fitness.argmin()]):
            self.coefficient = abs(population.losses[best]) / (self.row_count**2 * complexity[best])
        return fitness


@kernel
def _add_printed_depths(tables: ProductionTables, population: Population, path: Array, totals: Array) -> None:
    """Add the nesting depth of each program's expression to `totals`.

    `path` is scratch of shape [level, 2]: the printed depth of the level's latest node, and its next slot.
    """
    for index in range(len(totals)):
        max_depth = 0
        for node in get_tree(population, index).nodes:
            level, production, depth = get_level(node), tables.productions[get_production(node)], 0
            if level:
                depth = path[level - 1, 0] + tables.slots[path[level - 1, 1], 1]
                path[level - 1, 1] += 1
            path[level, 0], path[level, 1] = depth, production.first_slot
            max_depth = max(max_depth, depth + production.nesting)
        totals[index] += max_depth
