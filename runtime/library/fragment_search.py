"""A beam search for the fragments of a corpus whose definition would shorten its description most."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, islice, zip_longest
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Input, Param
from gramgp.runtime.library.corpus import MAX_SLOTS, Corpus, Fragment, Path
from gramgp.runtime.library.text_lists import LIST_END

BEAM_WIDTH = 64
MAX_STEPS = 30  # each gives a hole a label, or makes it a copy of another
MAX_BRANCHES = 16  # the commonest labels that are tried in one hole
MIN_USES = 2
# A smaller corpus discounts definitions, as a missing piece costs a search far more than a needless one.
AMPLE_NODE_COUNT, MIN_DEFINITION_WEIGHT = 800, 0.25
SLOT_COST = math.log(2)  # nats that say whether a slot of a definition is a hole
COPY_COST = 2.0  # nats that say which hole another repeats
NESTED_PIECE_PRIOR = 0.1  # of an earlier piece within a definition


class _Candidate(NamedTuple):
    """A `fragment` with its estimated `score`, and the `roots` of all its occurrences."""

    score: float
    fragment: Fragment
    roots: Array
    copy_saving: float = 0.0  # the mean cost of the copies in one occurrence


def compute_definition_cost(fragment: Fragment, corpus: Corpus) -> float:
    """Return the nats of `fragment` under the original grammar, and of the weight of a new production."""
    cost = COPY_COST * len(fragment.copies) + math.log(corpus.counts[fragment.labels[0][1]] + 1) / 2
    for _, index in fragment.labels:
        label = corpus.labels[index]
        cost += SLOT_COST * len(label.slots) - math.log(label.prior or NESTED_PIECE_PRIOR)
    return cost * min(max(len(corpus.node_labels) / AMPLE_NODE_COUNT, MIN_DEFINITION_WEIGHT), 1)


def compute_score(gain: float, use_count: int) -> float:
    """Return the priority of a fragment that saves `gain` nats.

    By gain alone, a commonplace fragment would come first and split the longer idioms that contain it.
    """
    return gain / math.sqrt(use_count)


def search_fragments(corpus: Corpus) -> list[Fragment]:
    """Return the fragments of positive estimated gain that the beam visits, the best first.

    None begins with a unit production, since the fragment below it applies more widely.
    """
    beam = [
        _Candidate(0.0, Fragment((((), index),)), np.flatnonzero(corpus.node_labels == index))
        for index, label in enumerate(corpus.labels)
        if label.tree and label.slots and not label.is_unit and corpus.counts[index] >= MIN_USES
    ]
    found: list[_Candidate] = []
    for _ in range(MAX_STEPS):
        extensions = {item.fragment: item for parent in beam for item in _extend_candidate(parent, corpus)}
        beam = _select_beam(extensions.values())
        found += (candidate for candidate in beam if candidate.score > 0)
    found.sort(key=attrgetter("score"), reverse=True)
    fragments = dict.fromkeys(_generalize_fragment(candidate.fragment, corpus) for candidate in found)
    return [fragment for fragment in fragments if len(fragment.labels) + len(fragment.copies) > 1]


def _select_beam(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Return the best `candidates` for each power of 2 of uses, as a rare idiom gains only when long."""
    strata: dict[int, list[_Candidate]] = defaultdict(list)
    for candidate in sorted(candidates, key=attrgetter("score"), reverse=True):
        strata[len(candidate.roots).bit_length()].append(candidate)
    return list(islice(filter(None, chain(*zip_longest(*strata.values()))), BEAM_WIDTH))


def _generalize_fragment(fragment: Fragment, corpus: Corpus) -> Fragment:
    """Return `fragment` without the unit productions that only narrow a hole and all its copies.

    A corpus often fills a hole with nothing but inputs, where a new problem may need any expression.
    """
    labels = dict(fragment.labels)
    for hole in _list_holes(fragment, corpus):
        paths = [hole, *(copy for copy, original in fragment.copies if original == hole)]
        parents = {labels[path[:-1]] for path in paths}
        if len(parents) == 1 and corpus.labels[parents.pop()].is_unit:
            removed = {path[:-1] for path in paths}
            copies = ((a[:-1], b[:-1]) if b == hole else (a, b) for a, b in fragment.copies)
            kept = tuple(item for item in fragment.labels if item[0] not in removed)
            return _generalize_fragment(Fragment(kept, tuple(copies)), corpus)
    return fragment


def abstract_repeated_inputs(fragment: Fragment, corpus: Corpus) -> Fragment:
    """Return `fragment` with a hole and its copies in place of each input that it has more than once."""
    paths_by_label: dict[int, list[Path]] = defaultdict(list)
    for path, index in fragment.labels:
        if isinstance(corpus.labels[index].tree, Input):
            paths_by_label[index].append(path)
    copies = [(copy, paths[0]) for paths in paths_by_label.values() for copy in paths[1:]]
    removed = set(chain(*copies))
    labels = tuple(item for item in fragment.labels if item[0] not in removed)
    return _generalize_fragment(Fragment(labels, tuple(sorted((*fragment.copies, *copies)))), corpus)


def remove_root(fragment: Fragment) -> Fragment | None:
    """Return the fragment below the root of `fragment`, or None unless one slot holds all the rest of it."""
    paths = [path for path, _ in fragment.labels[1:]] + [*pair for pair in fragment.copies]
    if len({path[0] for path in paths}) != 1 or len(paths) < 2:
        return None
    labels = tuple((path[1:], index) for path, index in fragment.labels[1:])
    return Fragment(labels, tuple((copy[1:], original[1:]) for copy, original in fragment.copies))


def _list_holes(fragment: Fragment, corpus: Corpus) -> dict[Path, Expression]:
    """Return the symbol of each hole of `fragment` that is not a copy, in preorder."""
    closed = {path for path, _ in (*fragment.labels, *fragment.copies)}
    holes = {
        (*path, slot): symbol
        for path, index in fragment.labels
        for slot, symbol in enumerate(corpus.labels[index].slots)
    }
    return {path: holes[path] for path in sorted(holes.keys() - closed)}


def _extend_candidate(parent: _Candidate, corpus: Corpus) -> Iterator[_Candidate]:
    """Yield each fragment that has one more label or copy than that of `parent`, and has enough uses."""
    (labels, copies), symbols = parent.fragment, _list_holes(parent.fragment, corpus)
    nodes = {path: corpus.locate_nodes(parent.roots, path) for path in symbols}
    outer_rest, inner_rests = corpus.find_list_rests(parent.fragment)
    repeated = {original for _, original in copies}
    for path in (path for path in symbols if path not in repeated):
        hole_labels = corpus.node_labels[nodes[path]]
        for index in _list_frequent_labels(hole_labels):
            label = corpus.labels[index]
            closes_root = path == outer_rest and label.tree == LIST_END  # an open list applies anywhere
            if label.tree and not closes_root and len(symbols) + len(label.slots) <= MAX_SLOTS + 1:
                fragment = Fragment(tuple(sorted((*labels, (path, index)))), copies)
                roots = parent.roots[hole_labels == index]
                yield _score_fragment(fragment, roots, parent.copy_saving, corpus)
    excluded = {outer_rest, *inner_rests, *(path for path in symbols if isinstance(symbols[path], Param))}
    for original, copy in combinations((path for path in symbols if path not in excluded), 2):
        if copy not in repeated and symbols[copy] == symbols[original]:
            is_equal = corpus.identities[nodes[copy]] == corpus.identities[nodes[original]]
            if len(roots := parent.roots[is_equal]) >= MIN_USES:
                fragment = Fragment(labels, tuple(sorted((*copies, (copy, original)))))
                saving = parent.copy_saving + corpus.sum_subtree_costs(nodes[copy][is_equal]) / len(roots)
                yield _score_fragment(fragment, roots, saving, corpus)


def _list_frequent_labels(labels: Array) -> list[int]:
    """Return up to `MAX_BRANCHES` distinct `labels` that occur `MIN_USES` times, the commonest first."""
    counts = np.bincount(labels)
    frequent = np.flatnonzero(counts >= MIN_USES)
    return list(frequent[(-counts[frequent]).argsort(kind="stable")[:MAX_BRANCHES]].tolist())


def _score_fragment(fragment: Fragment, roots: Array, copy_saving: float, corpus: Corpus) -> _Candidate:
    multiplicities = Counter(index for _, index in fragment.labels)
    saving = corpus.estimate_saving(fragment.labels[0][1], multiplicities, len(roots))
    gain = saving + copy_saving * len(roots) - compute_definition_cost(fragment, corpus)
    return _Candidate(compute_score(gain, len(roots)), fragment, roots, copy_saving)
