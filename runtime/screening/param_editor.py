"""Edits the programs of a grammar that has `param`s.

The edits treat a `param` as a constant of its typical value, so that they can scale it and merge it with
others. Each offspring is then repeated with several choices of which of its constants are the `param`s.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import RandomStream, create_stream, random_below, random_uniform
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree, build_population
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.dsl.units.conversion import get_output_unit
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler
from gramgp.runtime.screening.expression_graph import Graph, create_graph, write_derivation, write_expression
from gramgp.runtime.screening.instantiation import KEEP_VALUES, add_derivation, add_expression
from gramgp.runtime.screening.neighborhood import EditOptions
from gramgp.runtime.screening.operator_tables import CONSTANT, NONE, EditLanguage, build_named_tables
from gramgp.runtime.screening.program_editor import ProgramEditor

VARIANT_COUNT = 3  # of an offspring, if a `param` has levels
# After the first variant: that a `param` is added if it is absent, and otherwise moved or removed.
ADDITION_PROBABILITY, MOVE_PROBABILITY, REMOVAL_PROBABILITY = 0.8, 0.3, 0.05
PARENT_REMOVAL_PROBABILITY = 0.4  # a parent is already a good formula, but may have a needless `param`
MAX_ROW_FACTOR = 1e3


class _Assignment(NamedTuple):
    """The operators of the `param`s, and the values by which those of the parents are recognized."""

    operators: Array  # [param]
    inherited_operators: Array
    inherited_values: Array
    variant_count: int
    offspring_count: int  # the programs after these are the parents


class ParamEditor(ProgramEditor):
    """Creates offspring on `rows`. `evaluator` has the loss, and fits the parents' `param`s to them."""

    def __init__(
        self,
        language: EditLanguage,
        rows: Dataset,
        evaluator: FitnessEvaluator,
        scheduler: ChunkScheduler,
        target_factors: Array | None,
    ) -> None:
        super().__init__(language, rows, evaluator.settings.loss, scheduler, target_factors)
        self._evaluator, params = evaluator, language.grammar.params
        self._has_levels = any(param.group is not None for param in params.values())
        tables = build_named_tables(language.grammar)
        self._named_graph = create_graph(tables, self._executor.vm, self._blocks)
        self._param_operators = {index: tables.bodies[tables.body_starts[index]] for index in params}

    def _compute_row_factors(self, parents: list[Tree]) -> Array | None:
        """Return each parent's outputs at its typical values, over those at the values of the levels."""
        if not (self._has_levels and parents):
            return None
        population, evaluator = build_population(parents), self._evaluator
        convert = get_output_unit(evaluator.grammar.problem).convert_to_si
        fitted = convert(evaluator.compute_outputs(population, evaluator.dataset))
        typical = convert(self._executor.run_programs(population, self._blocks))
        with np.errstate(all="ignore"):
            factors = typical / fitted[:, np.arange(typical.shape[1]) % self.row_count]
            return np.where(np.abs(np.log(np.abs(factors))) < np.log(MAX_ROW_FACTOR), factors, np.nan)

    def edit_programs(
        self, parents: list[Tree], options: EditOptions, limits: Limits, key: int
    ) -> Population:
        offspring = super().edit_programs(parents, options, limits, key)
        originals = build_population(parents)
        programs = flat_tree.concatenate_populations(offspring, originals)
        productions = (originals.nodes[: originals.starts[-1]] % LEVEL_UNIT).tolist()
        nodes = [node for node, production in enumerate(productions) if production in self._param_operators]
        assignment = _Assignment(
            np.array(list(self._param_operators.values()), np.int64),
            np.array([self._param_operators[productions[node]] for node in nodes], np.int64),
            originals.values[nodes],
            VARIANT_COUNT if self._has_levels else 1,
            len(offspring.sizes),
        )
        count, node_count = (
            assignment.variant_count * size for size in (len(programs.sizes), programs.starts[-1])
        )
        out = flat_tree.allocate_population(count, 2 * node_count + limits.size)
        count = _assign_params(
            self._named_graph, assignment, programs, limits, key, np.zeros(VARIANT_COUNT, np.uint64), out
        )
        return Population(
            out.nodes, out.values, out.starts[: count + 1], out.sizes[:count], out.losses[:count]
        )


@inline
def _reassign_param(
    tree: Tree, operator: Any, constant: Any, stream: RandomStream, is_first: Any, is_parent: Any
) -> None:
    """Add, move or remove the `param` `operator` in the expression `tree`, where `const` is `constant`."""
    is_present, position, candidate_count = False, NONE, 0
    for index, node in enumerate(tree.nodes):
        is_present |= node == operator
        if node == constant:
            candidate_count += 1
            position = index if random_below(stream, candidate_count) == 0 else position
    choice = random_uniform(stream)
    if is_present:
        probability = PARENT_REMOVAL_PROBABILITY if is_parent else REMOVAL_PROBABILITY
        is_removed = not is_first and choice > 1 - probability and constant != NONE
        is_assigned = not is_first and choice < MOVE_PROBABILITY and position != NONE
    else:
        is_removed, is_assigned = False, (is_first or choice < ADDITION_PROBABILITY) and position != NONE
    for index, node in enumerate(tree.nodes):
        if node == operator and (is_removed or is_assigned):
            tree.nodes[index] = constant
    if is_assigned:
        tree.nodes[position] = operator


@kernel
def _assign_params(
    graph: Graph,
    assignment: _Assignment,
    programs: Population,
    limits: Limits,
    key: int,
    hashes: Array,
    out: Population,
) -> int:
    """Write the distinct variants of each of `programs` that derive to `out`, and return their count."""
    stream, count = create_stream(key, 1), 0
    constant = graph.tables.by_role[CONSTANT]
    for index in range(len(programs.sizes)):
        first = count
        for variant in range(assignment.variant_count):
            graph.node_count[0], buffer = 0, flat_tree.get_tree_buffer(out, count)
            root = add_derivation(graph, flat_tree.get_tree(programs, index))
            if root == NONE or graph.nodes[root].length > len(buffer.nodes) - flat_tree.COPY_STRIDE:
                break
            tree = write_expression(graph, root, buffer)
            for position, node in enumerate(tree.nodes):
                is_number = node == constant
                for operator in assignment.operators:
                    is_number |= node == operator
                for inherited, value in enumerate(assignment.inherited_values):
                    if is_number and tree.values[position] == value:
                        tree.nodes[position] = assignment.inherited_operators[inherited]
            for operator in assignment.operators:
                _reassign_param(
                    tree, operator, constant, stream, variant == 0, index >= assignment.offspring_count
                )
            root = add_expression(graph, tree.nodes, tree.values, KEEP_VALUES)
            tree = write_derivation(graph, root, 0, limits, buffer)
            is_new = len(tree.nodes) > 0
            for other in range(count - first):
                is_new = is_new and hashes[other] != graph.nodes[root].hash
            if is_new:
                flat_tree.commit_tree(out, count, tree, np.nan)
                hashes[count - first], count = graph.nodes[root].hash, count + 1
    return count
