"""Searches for smaller mutants of the recommended program that fit as well as it does."""

from collections.abc import Callable

import numpy as np
from attrs import evolve

from gramgp.compiler.ir.flat_tree import Tree, build_population
from gramgp.compiler.ir.production_tables import Limits
from gramgp.runtime.fitness.evaluator import EvaluationOptions, FitnessEvaluator
from gramgp.runtime.postprocessing.model_selection import select_model
from gramgp.runtime.selection.archive import SizeArchive
from gramgp.runtime.variation.inlining import ProductionInliner
from gramgp.runtime.variation.reproduction import Breeder

MAX_MUTANTS = 4000  # in one round of pruning


def build_rescored_archive(trees: list[Tree], evaluator: FitnessEvaluator) -> SizeArchive:
    """Return a new archive of `trees`, with the losses and fitted constants that `evaluator` gives them."""
    population, archive = build_population(trees), SizeArchive(evaluator.settings.max_size)
    evaluator.evaluate(population, EvaluationOptions(fits_to_convergence=True))
    archive.add(population)
    return archive


def prune_program(
    archive: SizeArchive,
    evaluator: FitnessEvaluator,
    criterion: str,
    next_key: Callable[[], int],
    has_time: Callable[[], bool],
) -> None:
    """Add smaller mutants of the program that `criterion` recommends to `archive`, in rounds.

    It stops when the recommended size has already been pruned, or when `has_time` returns False.
    `next_key` gives each round its random key.
    """
    settings = evolve(evaluator.settings, point_mutation=0.0, nesting_mutation=0.8, mutation_depth=1)
    grammar, pruned_sizes = evaluator.grammar, set()
    inliner = ProductionInliner(grammar, settings.inlining, grammar.limits)
    while (tree := select_model(archive.get_front(), evaluator, criterion)[0]).size not in pruned_sizes:
        if not has_time():
            break
        pruned_sizes.add(tree.size)
        parents = np.zeros(min(evaluator.mutants_per_node * len(tree.nodes), MAX_MUTANTS), np.int64)
        breeder = Breeder(settings, grammar.limits, Limits(settings.max_depth, tree.size - 1))
        mutants = breeder.create_mutants(grammar.tables, build_population([tree]), parents, next_key())
        mutants = inliner.inline_offspring(mutants)
        mutants.losses[mutants.sizes >= tree.size] = np.inf
        evaluator.evaluate(mutants, EvaluationOptions(archive.losses, fits_to_convergence=True))
        archive.add(mutants)
