"""Chooses the offspring of a fitted program: screened insertions, refitted exponents and random edits."""

from typing import NamedTuple

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import RandomStream, create_stream, random_below, random_uniform
from gramgp.compiler.ir import flat_tree
from gramgp.compiler.ir.flat_tree import Population, Tree
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.jit.decorators import inline, kernel, subroutine
from gramgp.runtime.screening import operator_tables as roles
from gramgp.runtime.screening import screening
from gramgp.runtime.screening.columns import TILE_WIDTH
from gramgp.runtime.screening.expression_graph import Graph, write_expression
from gramgp.runtime.screening.instantiation import KEEP_VALUES, add_derivation, add_expression
from gramgp.runtime.screening.linearization import MAX_EDITED_SIZE, Linearization, linearize_program
from gramgp.runtime.screening.operator_tables import NONE
from gramgp.runtime.screening.products import is_product
from gramgp.runtime.screening.random_edits import Wrappers, apply_random_edit
from gramgp.runtime.screening.replacement import Editor, Offspring
from gramgp.runtime.screening.screened_edits import ExponentSolver, insert_entry, refit_exponents
from gramgp.runtime.screening.screening import ADDITIVE, MULTIPLICATIVE, QUADRATURE, Screener

QUADRATURE_PROBABILITY = 0.15  # that a product's site in quadrature is listed
SITE_DISCOUNT = 0.6  # multiplies the scores of a site's other candidates whenever one is taken


class EditOptions(NamedTuple):
    """How much of each kind of edit one parent gets. The counts of edits are of new offspring."""

    head_tiles: int  # the most probable tiles of the bank, which are always screened
    random_tiles: int  # further tiles, drawn for each parent
    site_count: int
    product_count: int  # the products whose exponents are refitted
    screened_count: int
    random_count: int
    deletion_share: float


class Workspace(NamedTuple):
    """One thread's buffers, and what they share: the bank's entries and the structures already fitted."""

    graph: Graph
    model: Linearization
    screener: Screener
    exponents: ExponentSolver
    wrappers: Wrappers
    bank: Population
    visited: Array
    parents: Array  # [node]
    sites: Array  # [site, 2]: a node and a direction
    expressions: Population  # scratch for one expression tree


class ScreeningRequest(NamedTuple):
    """A parent, the bank's columns to screen for it, and the results, which several threads may fill."""

    parent: Tree  # a derivation
    key: int
    tiles: Array
    priors: Array  # [column]: the factor of its score
    candidates: Array  # [site * TILE_WIDTH] of CANDIDATE_DTYPE, initially 0: the best column in each lane


@subroutine
def _list_sites(work: Workspace, root: int, stream: RandomStream) -> int:
    """Write each distinct direction of the parent to `work.sites`, in random order, and return their count.

    All nodes of a sum share its additive direction, and all nodes of a product its multiplicative one.
    """
    graph, sites, count = work.graph, work.sites, 0
    for node in range(root + 1):
        parent = work.parents[node]
        if parent != NONE and graph.nodes[node].role == roles.CONSTANT:
            continue
        is_term = is_factor = False
        if parent != NONE:
            role, is_factor = graph.nodes[parent].role, is_product(graph, parent)
            is_term = role == roles.ADD or role == roles.SUBTRACT
            for index in range(2 if role == roles.MULTIPLY else 0):
                is_term |= graph.nodes[graph.operands[parent, index]].role == roles.CONSTANT
        for direction in (ADDITIVE, MULTIPLICATIVE, QUADRATURE):
            is_skipped = direction == QUADRATURE and random_uniform(stream) >= QUADRATURE_PROBABILITY
            if not (is_skipped or (is_term if direction == ADDITIVE else is_factor)):
                other = random_below(stream, count + 1)
                sites[count, 0], sites[count, 1] = sites[other, 0], sites[other, 1]
                sites[other, 0], sites[other, 1], count = node, direction, count + 1
    return count


@inline
def _insert_best_entries(editor: Editor, work: Workspace, candidates: Array, options: EditOptions) -> None:
    """Submit the edits of the best `candidates`, until `screened_count` offspring are new."""
    end = editor.offspring.length[0] + options.screened_count
    for _ in range(2 * options.screened_count if len(candidates) else 0):
        best = 0
        for index in range(len(candidates)):
            best = index if candidates[index].score > candidates[best].score else best
        if not candidates[best].score or editor.offspring.length[0] >= end:
            break
        editor.graph.node_count[0], before = editor.root + 1, editor.offspring.length[0]
        insert_entry(
            editor, work.bank, candidates[best], work.screener.columns.records[candidates[best].column]
        )
        candidates[best].score, first = 0.0, best - best % TILE_WIDTH
        for index in range(first, first + TILE_WIDTH if editor.offspring.length[0] > before else 0):
            candidates[index].score *= SITE_DISCOUNT


@inline
def _add_parent(work: Workspace, parent: Tree) -> int:
    """Make `parent` the only program of the graph and linearize it. Return its root, or NONE on failure."""
    graph = work.graph
    graph.node_count[0] = 0
    root = add_derivation(graph, parent) if parent.size <= MAX_EDITED_SIZE else NONE
    if root == NONE:
        return NONE
    # Adding it again as an expression numbers the nodes of each subtree consecutively.
    tree = write_expression(graph, root, flat_tree.get_tree_buffer(work.expressions, 0))
    graph.node_count[0] = 0
    root = add_expression(graph, tree.nodes, tree.values, KEEP_VALUES)
    work.parents[root] = NONE
    for node in range(root + 1):
        for index in range(graph.nodes[node].arity):
            work.parents[graph.operands[node, index]] = node
    linearize_program(graph, work.model, root)
    return root


@kernel
def screen_parent(work: Workspace, request: ScreeningRequest, first: int, step: int) -> int:
    """Load the parent into `work`, and fill the candidates of every `step`-th site from index `first` on.

    Returns the parent's root in the graph, or NONE if it is above `MAX_EDITED_SIZE`.
    """
    root = _add_parent(work, request.parent)
    if root != NONE:
        site_count = _list_sites(work, root, create_stream(request.key, 0))
        screening.load_basis(work.screener, work.model)
        for site in range(first, min(site_count, len(request.candidates) // TILE_WIDTH), step):
            candidates = request.candidates[site * TILE_WIDTH : (site + 1) * TILE_WIDTH]
            for candidate in candidates:
                candidate.node, candidate.direction = work.sites[site, 0], work.sites[site, 1]
            screening.screen_site(work.screener, work.model, request.tiles, request.priors, candidates)
    return root


@kernel
def create_offspring(
    work: Workspace,
    request: ScreeningRequest,
    root: int,
    options: EditOptions,
    limits: Limits,
    offspring: Offspring,
) -> None:
    """Fill the empty `offspring` with edits of the parent that `screen_parent` has loaded at `root`.

    All its sites must have been screened, by any threads.
    """
    graph, stream = work.graph, create_stream(request.key, 0)
    site_count, scratch = _list_sites(work, root, stream), work.screener.scratch
    editor = Editor(graph, work.model, stream, root, work.parents, limits, work.visited, scratch, offspring)
    _insert_best_entries(editor, work, request.candidates, options)
    product_count = 0
    for site in work.sites[:site_count]:
        if site[1] == MULTIPLICATIVE and product_count < options.product_count:
            graph.node_count[0], product_count = root + 1, product_count + 1
            refit_exponents(editor, work.bank, work.exponents, site[0])
    end = offspring.length[0] + options.random_count
    for _ in range(4 * options.random_count):
        if offspring.length[0] < end:
            graph.node_count[0] = root + 1
            apply_random_edit(editor, work.bank, work.wrappers, options.deletion_share)
