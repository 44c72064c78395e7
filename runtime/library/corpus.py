"""A corpus of derivations as arrays, its description length, and rewriting it with a new production."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, NonterminalRef
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.derivation.tree import Derivation
from gramgp.runtime.library.labels import Label, create_production_label, create_value_label
from gramgp.runtime.library.text_lists import LIST_END, append_list_end, find_list_form

PRIOR_COUNT = 5.0  # uses of each rule that are distributed as its weights say
MAX_SLOTS = 8  # of a fragment
REMOVED = -1  # the label of a node that a piece has absorbed

type Path = tuple[int, ...]  # the slot indices from the root of a fragment
type _Row = tuple[int, list[int]]  # the label and the children of a node
type _PendingNode = tuple[Derivation | Expression, Expression, list[int]]  # with its symbol and its siblings


class Fragment(NamedTuple):
    """The top of a derivation. Each slot of its labels that has no label is a hole."""

    labels: tuple[tuple[Path, int], ...]  # in preorder
    copies: tuple[tuple[Path, Path], ...] = ()  # each hole that repeats an earlier one, with that one


class Corpus:
    """The nodes of all `derivations` in preorder, so that a subtree is a range of indices.

    Attributes:
        labels: The distinct choices. A piece appends one.
        node_labels: Each node's index in `labels`, or REMOVED.
        children: [node, slot]: the index of a node.
        identities: By node; equal for subtrees that were equal when they were read.
        programs: The index of each node's derivation.
        counts: The number of nodes of each label.
        initial_counts: That number when the label was added.
    """

    def __init__(self, problem: Problem, derivations: Sequence[Derivation]) -> None:
        self._problem, self._rules = problem, {rule.name: rule for rule in problem.rules}
        self.labels: list[Label] = []
        self._label_indices: dict[Hashable, int] = {}
        self._list_forms = {rule.name: find_list_form(rule) for rule in problem.rules}
        self._rows: list[_Row] = []
        starts = list(map(self._add_derivation, derivations))
        labels, children = zip(*self._rows, strict=True)
        self.node_labels, (self.identities, self._ends) = np.array(labels), _index_subtrees(self._rows)
        width = max(MAX_SLOTS, *map(len, children))
        self.children = np.array([row + [0] * (width - len(row)) for row in children])
        self.programs = np.repeat(np.arange(len(starts)), np.diff([*starts, len(children)]))
        self._update_statistics()
        self.initial_counts = self.counts
        self._end_labels = [index for index, label in enumerate(self.labels) if label.tree == LIST_END]

    def _add_derivation(self, derivation: Derivation) -> int:
        """Append the nodes of `derivation`, and return its root's index. Its depth is unlimited."""
        start = len(self._rows)
        pending: list[_PendingNode] = [(derivation, NonterminalRef(derivation.rule), [])]
        while pending:
            node, symbol, siblings = pending.pop()
            if isinstance(node, Derivation) and (form := self._list_forms[node.rule]):
                node = append_list_end(node, form)
            label, children = self._intern_label(node, symbol), list[int]()
            siblings.append(len(self._rows))
            self._rows.append((label, children))
            pairs = zip(
                node.children if isinstance(node, Derivation) else (), self.labels[label].slots, strict=True
            )
            pending += reversed([(child, slot, children) for child, slot in pairs])
        return start

    def _intern_label(self, node: Derivation | Expression, symbol: Expression) -> int:
        """Return the index of the label of `node`, which derives from `symbol`. A new label is appended."""
        key = symbol, node.production if isinstance(node, Derivation) else node
        if key not in self._label_indices:
            self._label_indices[key] = len(self.labels)
            self.labels.append(
                create_production_label(self._rules[node.rule], node.production, self._problem)
                if isinstance(node, Derivation)
                else create_value_label(symbol, node, self._problem)
            )
        return self._label_indices[key]

    def _update_statistics(self) -> None:
        """Count the labels and the uses of each rule, and accumulate the costs of the nodes."""
        rule_indices: dict[Expression, int] = {
            NonterminalRef(name): index for index, name in enumerate(self._rules)
        }
        self._label_rules = np.array([rule_indices.get(label.symbol, -1) for label in self.labels])
        self._priors = np.array([label.prior for label in self.labels])
        self.counts = self._count_labels(self.node_labels != REMOVED)
        self._rule_counts = np.bincount(self._label_rules + 1, self.counts)[1:]
        costs = np.append(self._compute_costs(self.counts), 0.0)
        self._cumulative_costs = np.append(0.0, costs[self.node_labels].cumsum())

    def _count_labels(self, is_counted: Array) -> Array:
        return np.bincount(self.node_labels[is_counted], minlength=len(self.labels))

    def _compute_costs(self, counts: Array) -> Array:
        """Return the nats of one use of each label: by smoothed `counts` in a rule, or else by its prior."""
        totals = np.bincount(self._label_rules + 1, counts)[self._label_rules + 1]
        smoothed = (counts + PRIOR_COUNT * self._priors) / (totals + PRIOR_COUNT)
        return np.asarray(-np.log(np.where(self._label_rules < 0, self._priors, smoothed).clip(1e-12)))

    @property
    def description_length(self) -> float:
        """The nats of all derivations, without the definitions of any pieces."""
        return float(self._cumulative_costs[-1])

    def sum_subtree_costs(self, nodes: Array) -> float:
        return float((self._cumulative_costs[self._ends[nodes]] - self._cumulative_costs[nodes]).sum())

    def estimate_saving(self, root: int, multiplicities: Mapping[int, int], use_count: int) -> float:
        """Return the nats that a piece saves in `use_count` disjoint uses, apart from its repeated holes.

        `multiplicities` counts the piece's labels, of which `root` is at its root.
        """
        saving, changes = use_count * math.log(use_count), {int(self._label_rules[root]): use_count}
        for index, multiplicity in multiplicities.items():
            count, rule = int(self.counts[index]), int(self._label_rules[index])
            prior, removed = self.labels[index].prior, min(use_count * multiplicity, count)
            if rule < 0:
                saving -= removed * math.log(prior)
            else:
                pseudocount = PRIOR_COUNT * prior
                saving += _compute_xlogy(count - removed, pseudocount) - _compute_xlogy(count, pseudocount)
                changes[rule] = changes.get(rule, 0) - removed
        for rule, change in changes.items():
            total = float(self._rule_counts[rule])
            saving += _compute_xlogy(total, PRIOR_COUNT) - _compute_xlogy(total + change, PRIOR_COUNT)
        return saving

    def locate_nodes(self, roots: Array, path: Path) -> Array:
        """Return the node at `path` below each of `roots`."""
        for slot in path:
            roots = self.children[roots, slot]
        return roots

    def find_list_rests(self, fragment: Fragment) -> tuple[Path, set[Path]]:
        """Return the path of the rest of any list at the root of `fragment`, and the open rests of others."""
        tails = {
            path: tail for path, index in fragment.labels if (tail := self.labels[index].tail) is not None
        }
        outer: Path = ()
        while outer in tails:
            outer = (*outer, tails[outer])
        return outer, {(*path, tail) for path, tail in tails.items()} - {outer, *dict(fragment.labels)}

    def find_uses(self, fragment: Fragment) -> Array:
        """Return the roots of disjoint occurrences of `fragment`. Of two that overlap, the outer is kept."""
        roots = np.flatnonzero(self.node_labels == fragment.labels[0][1])
        for path, label in fragment.labels[1:]:
            roots = roots[self.node_labels[self.locate_nodes(roots, path)] == label]
        for paths in fragment.copies:
            copy, original = (self.identities[self.locate_nodes(roots, path)] for path in paths)
            roots = roots[copy == original]
        for path in self.find_list_rests(fragment)[1]:  # only the outer list has a closed form too
            roots = roots[~np.isin(self.node_labels[self.locate_nodes(roots, path)], self._end_labels)]
        uses = roots[:0]
        while len(roots):
            is_outermost = ~self._find_absorbed_nodes(fragment, roots)[roots]
            uses = np.append(uses, roots[is_outermost])
            roots = roots[~is_outermost & ~self._find_absorbed_nodes(fragment, roots[is_outermost])[roots]]
        return uses

    def _find_absorbed_nodes(self, fragment: Fragment, roots: Array) -> Array:
        """Return whether each node is below the root of `fragment` at one of `roots`, or is in a copy."""
        is_absorbed = np.zeros(len(self.node_labels), np.bool_)
        for path, _ in fragment.labels[1:]:
            is_absorbed[self.locate_nodes(roots, path)] = True
        for path, _ in fragment.copies:
            starts = self.locate_nodes(roots, path)
            lengths = self._ends[starts] - starts
            is_absorbed[
                np.repeat(starts + lengths - lengths.cumsum(), lengths) + np.arange(lengths.sum())
            ] = True
        return np.asarray(is_absorbed & (self.node_labels != REMOVED))

    def measure_saving(self, fragment: Fragment, uses: Array) -> float:
        """Return the fall in `description_length` if a piece replaced `fragment` at the disjoint `uses`."""
        counts = self.counts - self._count_labels(self._find_absorbed_nodes(fragment, uses))
        root = fragment.labels[0][1]
        length = counts @ self._compute_costs(counts)
        # The piece then takes its uses from the production at its root.
        count, pseudocount = int(counts[root]), PRIOR_COUNT * self.labels[root].prior
        length += _compute_xlogy(count, pseudocount) - _compute_xlogy(count - len(uses), pseudocount)
        return self.description_length - float(length - _compute_xlogy(len(uses), 0))

    def add_piece(self, fragment: Fragment, uses: Array, label: Label, holes: Sequence[Path]) -> None:
        """Replace `fragment` at `uses` by the new `label`, whose slots are the `holes`."""
        children = [self.locate_nodes(uses, path) for path in holes]
        self.node_labels[self._find_absorbed_nodes(fragment, uses)] = REMOVED
        self.node_labels[uses] = len(self.labels)
        for slot, nodes in enumerate(children):
            self.children[uses, slot] = nodes
        self.labels.append(label)
        self.initial_counts = np.append(self.initial_counts, len(uses))
        self._update_statistics()


def _index_subtrees(rows: Sequence[_Row]) -> tuple[Array, Array]:
    """Return the identity of the subtree at each of `rows`, and the index after its last node."""
    identities, ends, known = [0] * len(rows), [0] * len(rows), dict[Hashable, int]()
    for index, (label, children) in reversed(list(enumerate(rows))):
        identities[index] = known.setdefault((label, *(identities[child] for child in children)), len(known))
        ends[index] = ends[children[-1]] if children else index + 1
    return np.array(identities), np.array(ends)


def _compute_xlogy(count: float, pseudocount: float) -> float:
    """Return `count * ln(count + pseudocount)`, or 0 unless `count` is positive."""
    return count * math.log(count + pseudocount) if count > 0 else 0.0
