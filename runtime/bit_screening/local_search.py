"""One generation's bank, with the walks that draw on it."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import (
    LEVEL_UNIT,
    Population,
    Tree,
    build_population,
    concatenate_populations,
)
from gramgp.compiler.ir.production_tables import Limits
from gramgp.runtime.bit_screening import walk
from gramgp.runtime.bit_screening.bank import COST_UNIT, Bank, build_bank
from gramgp.runtime.bit_screening.bit_grammar import BitGrammar
from gramgp.runtime.bit_screening.circuit import Circuit, clone_circuit
from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler
from gramgp.runtime.learning.learnt_subtrees import LearntSubtrees


class WalkRequest(NamedTuple):
    """The length, the cost function and the random key of a walk."""

    edit_count: int
    size_cost: float  # in errors for each unit of size
    tolerance: float  # in units of size
    key: int


class WalkResult(NamedTuple):
    """The best program of a walk, and whether it is right on every screened row."""

    tree: Tree
    is_exact: bool


class LocalSearch:
    """A bank of the subtrees of `programs`, of the `learnt` trees, and of the random `samples`.

    It holds the buffers of `bit_grammar` until the next one is created.
    """

    def __init__(
        self, bit_grammar: BitGrammar, programs: list[Tree], learnt: LearntSubtrees, samples: Population
    ) -> None:
        known = build_population(programs + learnt.trees)
        self._trees = trees = concatenate_populations(known, samples)
        weights = np.ones(trees.starts[-1])
        weights[known.starts[len(programs) : -1]] += learnt.weights
        self._circuit = bit_grammar.load_atoms(trees)
        self._bank = build_bank(self._circuit, bit_grammar.has_bits, trees, weights)
        self._max_node_count = bit_grammar.max_node_count
        self._success_counts: list[Array] = []  # those of each thread that has run walks

    def run_walks(
        self, requests: list[WalkRequest], limits: Limits, scheduler: ChunkScheduler
    ) -> list[WalkResult]:
        """Return the best result of each walk. The walk `requests[i]` starts from `programs[i]`."""
        results, get_buffers = dict[int, WalkResult](), cache(self._create_buffers)

        def run_range(thread: int, start: int, end: int) -> None:
            for index, (edit_count, size_cost, tolerance, key) in enumerate(requests[start:end], start):
                (circuit, bank, work), cost = get_buffers(thread), int(COST_UNIT * size_cost) + 1
                options = walk.WalkOptions(edit_count, cost, int(tolerance * cost), limits)
                root = self._trees.starts[index]
                length, size, is_exact = walk.run_walk(circuit, bank, work, options, root, key)
                values = self._trees.values[work.values[walk.BEST, :length].astype(np.intp)]
                tree = Tree(work.nodes[walk.BEST, :length].copy(), values, size)
                results[index] = WalkResult(tree, is_exact)

        tasks = [partial(run_range, thread) for thread in range(scheduler.choose_thread_count(len(requests)))]
        scheduler.run_chunks(len(requests), tasks, lambda: True)
        return [results[index] for index in range(len(requests))]

    def _create_buffers(self, thread: int) -> tuple[Circuit, Bank, walk.Workspace]:
        """Return the buffers of `thread`. Thread 0 may be in a walk, which changes no vector of the bank."""
        circuit, bank = self._circuit, self._bank
        if thread:
            circuit = clone_circuit(circuit, len(bank.forest.nodes), self._max_node_count)
            bank = bank._replace(error_counts=np.empty_like(bank.error_counts))
        work = walk.allocate_workspace(bank, self._max_node_count)
        self._success_counts.append(work.success_counts)
        return circuit, bank, work

    def reward_entries(self, learnt: LearntSubtrees) -> None:
        """Add each entry's successful insertions to its weight in `learnt`, and evict the lightest."""
        bank, nodes, counts = self._bank, self._trees.nodes, np.sum(self._success_counts, axis=0)
        for entry in np.flatnonzero(counts).tolist():
            span = slice(root := bank.roots[entry], root + bank.lengths[entry])
            subtree = nodes[span] - nodes[root] // LEVEL_UNIT * LEVEL_UNIT
            learnt.add_weight(
                Tree(subtree, self._trees.values[span].copy(), int(bank.sizes[entry])), float(counts[entry])
            )
        learnt.evict_entries()
