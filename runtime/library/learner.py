"""Adds pieces to a grammar greedily by description length, and then sets its weights by smoothed counts."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, NonterminalRef
from gramgp.dsl.ast.problem import Let, Problem, Production, Source
from gramgp.dsl.derivation.derived_productions import ProductionExpander
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.frontend import diagnose_source, read_problem
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.units.declared_units import has_units
from gramgp.runtime.learning.encapsulation import iterate_let_names
from gramgp.runtime.library.corpus import Corpus, Fragment
from gramgp.runtime.library.fragment_search import (
    MIN_USES,
    abstract_repeated_inputs,
    compute_definition_cost,
    compute_score,
    remove_root,
    search_fragments,
)
from gramgp.runtime.library.piece_builder import define_piece
from gramgp.runtime.library.weights import reweight_rules

DEFAULT_MAX_PIECES = 30
MIN_PROGRAM_COUNT = 3  # that use a piece, unless the corpus has fewer
MIN_SCORE_RATIO = 0.3  # to the first piece of a search; below it the corpus is searched again
MIN_INNER_GAIN_RATIO = 0.4  # to a fragment, for a part of it to be added instead
MIN_GAIN_PER_USE = 0.5  # nats; a fragment that saves less is only a correlation of neighbouring productions


class Piece(NamedTuple):
    """A new production of `rule`, with its uses when it was added and the nats that it saved."""

    rule: str
    body: Expression
    use_count: int
    gain: float


class Library(NamedTuple):
    """The learnt `problem`, its new `pieces`, and the nats of the corpus before and after learning."""

    problem: Problem
    pieces: list[Piece]
    program_count: int
    description_lengths: tuple[float, float]


def learn_library(problem: Problem, derivations: Sequence[Derivation], max_pieces: int) -> Library:
    """Return `problem` with up to `max_pieces` pieces, the weights of `derivations`, and no `start`."""
    corpus = Corpus(problem, derivations)
    learner = _PieceLearner(evolve(problem, starts=()), corpus)
    initial_length = _compute_prior_length(corpus)
    while len(learner.pieces) < max_pieces and learner.add_pieces(max_pieces):
        pass
    learnt = reweight_rules(learner.problem, corpus, [piece.gain for piece in learner.pieces])
    learnt, names = _name_complete_pieces(learnt, problem)
    pieces = [piece._replace(body=names.get(piece.body, piece.body)) for piece in learner.pieces]
    checked = read_problem(_print_grammar(learnt), Path())
    learnt = evolve(learnt, rules=checked.rules, functions=checked.functions, lets=checked.lets, source=None)
    lengths = initial_length, corpus.description_length + learner.definition_cost
    return Library(learnt, pieces, len(derivations), lengths)


def _compute_prior_length(corpus: Corpus) -> float:
    """Return the nats of `corpus` by its priors, normalized in a rule where foreign columns exceed 1."""
    totals = defaultdict[Expression, float](float)
    for label in corpus.labels:
        totals[label.symbol] += label.prior * isinstance(label.symbol, NonterminalRef)
    priors = [(label.prior or 1e-3) / max(totals[label.symbol], 1) for label in corpus.labels]
    return -float(corpus.counts @ np.log(priors))


def _print_grammar(problem: Problem) -> Source:
    return Source(print_problem(evolve(problem, data=None, module_directory=None, objectives=())), "<learnt>")


class _PieceLearner:
    """Rewrites `corpus` with one piece after another. `problem` gains their functions, but no productions."""

    def __init__(self, problem: Problem, corpus: Corpus) -> None:
        self.problem, self._corpus, self.pieces, self.definition_cost = problem, corpus, list[Piece](), 0.0
        self._min_program_count = min(MIN_PROGRAM_COUNT, corpus.programs[-1] + 1)

    def add_pieces(self, max_pieces: int) -> bool:
        """Search the corpus once, add its best fragments, and return whether there was any.

        A piece seldom raises the gain of another fragment, so only the leading one is measured again.
        """
        first_count, fragments = len(self.pieces), search_fragments(self._corpus)
        queue, min_score = [(-np.inf, index) for index in range(len(fragments))], 0.0
        while queue and -queue[0][0] > min_score and len(self.pieces) < max_pieces:
            fragment = fragments[index := heapq.heappop(queue)[1]]
            gain, use_count = self._measure_gain(fragment)
            if not gain or (score := compute_score(gain, use_count)) <= min_score:
                continue
            if queue and score < -queue[0][0]:
                heapq.heappush(queue, (-score, index))
            elif self._add_piece(self._widen_fragment(fragment, gain)):
                min_score = min_score or MIN_SCORE_RATIO * score
        return len(self.pieces) > first_count

    def _measure_gain(self, fragment: Fragment) -> tuple[float, int]:
        """Return the nats that `fragment` would save, or 0 if that is too little, and its number of uses."""
        corpus, uses = self._corpus, self._corpus.find_uses(fragment)
        if len(uses) < MIN_USES or len(np.unique(corpus.programs[uses])) < self._min_program_count:
            return 0.0, len(uses)
        gain = round(corpus.measure_saving(fragment, uses) - compute_definition_cost(fragment, corpus), 6)
        return gain if gain > MIN_GAIN_PER_USE * len(uses) else 0.0, len(uses)

    def _widen_fragment(self, fragment: Fragment, gain: float) -> Fragment:
        """Return the innermost part of `fragment` that keeps much of its `gain`, as it applies more widely.

        A repeated input becomes a parameter, if that still gains.
        """
        abstracted = abstract_repeated_inputs(fragment, self._corpus)
        abstracted_gain = self._measure_gain(abstracted)[0]
        if abstracted_gain:
            fragment, gain = abstracted, abstracted_gain
        inner = fragment
        while remainder := remove_root(inner):
            inner, is_unit = remainder, self._corpus.labels[remainder.labels[0][1]].is_unit
            if not is_unit and self._measure_gain(inner)[0] > MIN_INNER_GAIN_RATIO * gain:
                fragment = inner
        return fragment

    def _add_piece(self, fragment: Fragment) -> bool:
        """Rewrite the corpus with `fragment`, and return whether the language can express it."""
        corpus, piece = self._corpus, define_piece(fragment, self._corpus.labels, self.problem)
        if piece is None:
            return False
        rule, [body], closed_body = piece.label.symbol, piece.label.bodies, piece.label.closed_body
        assert isinstance(rule, NonterminalRef)
        if not all(_is_valid(item, rule.name, piece.problem) for item in (body, closed_body) if item):
            return False
        self.problem = piece.problem
        gain, use_count = self._measure_gain(fragment)
        self.pieces.append(Piece(rule.name, body, use_count, gain))
        self.definition_cost += compute_definition_cost(fragment, corpus)
        corpus.add_piece(fragment, corpus.find_uses(fragment), piece.label, piece.holes)
        return True


def _is_valid(body: Expression, rule_name: str, problem: Problem) -> bool:
    """Return whether the front end accepts `body` as a `derived` alternative of the rule `rule_name`."""
    if ProductionExpander(problem).expand_body(body, rule_name) is None:
        return False
    if not has_units(problem):
        return True
    added = {rule_name: (Production(body, is_derived=True),)}
    rules = (evolve(rule, productions=rule.productions + added.get(rule.name, ())) for rule in problem.rules)
    return diagnose_source(_print_grammar(evolve(problem, rules=tuple(rules))), Path())[0] is not None


def _name_complete_pieces(learnt: Problem, original: Problem) -> tuple[Problem, dict[Expression, Expression]]:
    """Return `learnt` with a `let` for each new production without slots, and the references by body."""
    known, names, types = set(original.production_bodies), iterate_let_names(learnt), TypeEnvironment(learnt)
    bodies = dict.fromkeys(body for body in learnt.production_bodies if body not in known)
    lets = [Let(next(names), types.infer_type(body), body) for body in bodies if not ast.get_slots(body)]
    references: dict[Expression, Expression] = {let.body: ast.LetRef(let.name) for let in lets}
    rules = tuple(
        evolve(
            rule, productions=tuple(evolve(p, body=references.get(p.body, p.body)) for p in rule.productions)
        )
        for rule in learnt.rules
    )
    return evolve(learnt, rules=rules, lets=(*learnt.lets, *lets)), references
