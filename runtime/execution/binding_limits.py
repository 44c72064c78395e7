"""Finds the limits that kept a run from improving its best program."""

from collections.abc import Iterator

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import MAX_LEARNT_PRODUCTIONS, CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree
from gramgp.compiler.ir.production_tables import INFINITE_SIZE
from gramgp.dsl.config.settings import MAX_DEPTH, MAX_SIZE
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.runtime.fitness.native import OptimizingEvaluator
from gramgp.runtime.optimization.program_fit import MAX_FITTED_CONSTANTS
from gramgp.runtime.search.budget import StopReason
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.pole_search import find_rejected_program

SIZE_MARGIN = 0.05  # a program within this fraction of `max_size` has no capacity for a useful subtree


def describe_binding_limits(context: SearchContext, best: Tree, loss: float | None) -> Iterator[str]:
    """Yield a note for each limit that binds `best`, the recommended program, unless it is a solution."""
    grammar, evaluator = context.grammar, context.evaluator
    if context.budget.stop_reason is StopReason.SOLVED or (loss == 0 and evaluator.sign > 0):
        return
    max_depth, max_size = grammar.limits
    increments, fits_depth = _find_extensions(grammar, best)
    remaining_size = max_size - best.size
    if len(increments) and remaining_size < max(increments.min(), SIZE_MARGIN * max_size):
        yield _describe_setting("max_size", max_size, MAX_SIZE)
    elif not fits_depth[increments <= remaining_size].all():
        yield _describe_setting("max_depth", max_depth, MAX_DEPTH)
    count = len(evaluator.find_constants(best))
    if isinstance(evaluator, OptimizingEvaluator) and count > MAX_FITTED_CONSTANTS:
        yield f"the best program has {count} constants, and `tuning` fits at most {MAX_FITTED_CONSTANTS}"
    if context.learner and grammar.is_full:
        yield f"`bias` reached its limit of {MAX_LEARNT_PRODUCTIONS} productions, then changed only weights"
    if evaluator.avoids_poles and (rejected := find_rejected_program(context)):
        yield (
            f"`poles = avoid` rejects `{print_expression(context.create_program(rejected).expression)}`, "
            "which fits far better than other programs of its size but may be undefined within the inputs' "
            "ranges; `poles = allow` accepts it"
        )


def _describe_setting(name: str, value: int, maximum: int) -> str:
    """Return the note that the setting `name` binds at `value`, and whether `maximum` lets it be raised."""
    hint = "a higher limit may find a better one" if value < maximum else "that is the highest limit"
    return f"the best program is limited by `{name} = {value}`; {hint}"


def _find_extensions(grammar: CompiledGrammar, tree: Tree) -> tuple[Array, Array]:
    """Return two arrays over the ways to replace a production of `tree` by one of greater minimum size.

    They hold the increase in minimum size, and whether the replacement fits `max_depth`.
    """
    productions, tables = grammar.productions, grammar.tables
    owners = np.repeat(np.arange(len(productions)), productions["end_slot"] - productions["first_slot"])

    def compute_minimum_sizes(levels_below: int) -> Array:
        """Return the size of the smallest derivation of each production within `levels_below` levels."""
        below = np.bincount(owners, tables.min_sizes[tables.slots[:, 0], levels_below], len(productions))
        return np.asarray(productions["size"] + below)

    minimum_sizes = compute_minimum_sizes(-1)
    increments, fits_depth = [], []
    for production in np.unique(tree.nodes % LEVEL_UNIT):
        deepest_level = (tree.nodes[tree.nodes % LEVEL_UNIT == production] // LEVEL_UNIT).max()
        is_larger = (
            (productions["symbol"] == productions["symbol"][production])
            & (productions["weight"] > 0)
            & (minimum_sizes > minimum_sizes[production])
            & (minimum_sizes < INFINITE_SIZE)
        )
        increments.append(minimum_sizes[is_larger] - minimum_sizes[production])
        levels_below = max(grammar.limits.depth - deepest_level, 0)
        fits_depth.append(compute_minimum_sizes(levels_below)[is_larger] < INFINITE_SIZE)
    return np.concatenate(increments), np.concatenate(fits_depth)
