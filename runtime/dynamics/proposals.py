"""Collects the candidates for each state's equation: searched programs, sparse sums and prunings."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Literal, map_leaves, walk
from gramgp.dsl.ast.problem import Variable
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.dynamics import sparse_regression
from gramgp.runtime.dynamics.description_length import OPERATOR_NATS, measure_expression
from gramgp.runtime.dynamics.equations import (
    Equation,
    EquationGrammar,
    generate_prunings,
    is_number,
    split_terms,
)
from gramgp.runtime.dynamics.observations import Observations
from gramgp.runtime.dynamics.smoothing import Trajectory
from gramgp.runtime.dynamics.sparse_regression import SparseSum, build_sum
from gramgp.runtime.dynamics.term_library import generate_terms
from gramgp.runtime.model.batch_evaluator import BatchEvaluator

MAX_LIBRARY_TERMS, MAX_SEARCHED_TERMS = 250, 80
TYPICAL_CONSTANT_NATS = 4.0
SUMS_PER_SIZE = 10
LARGER_SUM_NATS = 8  # a sum with more terms than the best one is proposed only if it is within this of it
MAX_TERM_MAGNITUDE = 1e100


class EquationProposer:
    """Proposes equations for the state with index `state`, all of which derive from `grammar`."""

    def __init__(
        self, observations: Observations, state: int, grammar: EquationGrammar, trajectory: Trajectory
    ) -> None:
        self._observations, self._state, self._grammar = observations, state, grammar
        inputs = tuple(Variable(name, Type.REAL) for name in observations.input_names)
        self.si_problem = evolve(grammar.compiled.problem, inputs=inputs, target=None)
        columns = dict(
            zip(observations.input_names, np.hstack((trajectory.states, observations.forcing)).T, strict=True)
        )
        spellings = sorted(generate_terms(columns), key=lambda options: self._measure_term(options[0]))
        terms = (next(filter(self._is_derivable, options), None) for options in spellings[:MAX_LIBRARY_TERMS])
        self._library = list(filter(None, terms))
        self._library_evaluator = BatchEvaluator(self._library, self.si_problem) if self._library else None
        self._library_lengths = list(map(self._measure_term, self._library))
        self._searched_terms: dict[Expression, Expression] = {}  # by shape, the most recent last
        self.searched: dict[Expression, Equation] = {}  # by template

    def add_programs(self, expressions: Iterable[Expression]) -> None:
        """Add the programs of a search as candidates."""
        for equation in filter(None, map(self._grammar.derive_equation, expressions)):
            self.searched[equation.template] = equation

    def add_terms(self, expressions: Iterable[Expression]) -> None:
        """Add the terms of `expressions` to those of the sparse sums. One replaces another of its shape."""
        for term in chain.from_iterable(map(split_terms, expressions)):
            shape = map_leaves(term, lambda leaf: Literal(0.0) if _is_real_literal(leaf) else leaf)
            if is_number(term) or term in self._library:
                continue
            if shape in self._searched_terms or self._is_derivable(term):
                self._searched_terms[shape] = term

    def evaluate_expressions(self, expressions: Sequence[Expression], inputs: Array) -> Array:
        """Return the values of `expressions` in SI as [row, expression], given `inputs` as [row, input]."""
        return self._evaluate(BatchEvaluator(expressions, self.si_problem), inputs)

    def propose_sums(self, trajectory: Trajectory, variances: Array, bounds: Array) -> list[list[Expression]]:
        """Return the best sums of each size for the integral form along `trajectory`, in windows `bounds`."""
        observations, state = self._observations, self._state
        inputs = sparse_regression.list_quadrature_inputs(observations, trajectory)
        searched = sorted(self._searched_terms.values(), key=self._measure_term)[:MAX_SEARCHED_TERMS]
        parts = [self._evaluate(self._library_evaluator, inputs)] if self._library_evaluator else []
        parts += [self.evaluate_expressions(searched, inputs)] if searched else []
        if not parts:
            return []
        values, terms = np.hstack(parts), self._library + searched
        values[:, ~(np.abs(values) < MAX_TERM_MAGNITUDE).all(axis=0)] = 0
        levels = sparse_regression.search_subsets(
            sparse_regression.integrate_terms(observations, values),
            observations.values[:, state],
            observations.counts[:, state] / variances[:, state],
            bounds,
            np.array([*self._library_lengths, *map(self._measure_term, searched)]),
        )
        return [
            [
                build_sum([terms[column] for column in entry.columns], entry.coefficients.tolist())
                for entry in level
            ]
            for level in _select_sums(levels)
        ]

    def generate_alternatives(self, current: Equation, sums: list[list[Expression]]) -> Iterator[Equation]:
        """Yield the candidates to replace `current`, alternating among their sources, each best first."""
        derive = self._grammar.derive_equation
        ranked_sums = filter(None, chain.from_iterable(zip_longest(*sums)))
        searched = sorted(self.searched.values(), key=lambda equation: equation.tree.size)
        sources = map(derive, ranked_sums), searched, map(derive, generate_prunings(current.expression))
        return filter(None, chain.from_iterable(zip_longest(*sources)))

    def _evaluate(self, evaluator: BatchEvaluator, inputs: Array) -> Array:
        names = self._observations.input_names
        columns = {name: Column(Type.REAL, values) for name, values in zip(names, inputs.T, strict=True)}
        return evaluator.evaluate(columns, len(inputs)).T

    def _is_derivable(self, term: Expression) -> bool:
        return self._grammar.derive_equation(build_sum([term], [0.5])) is not None

    def _measure_term(self, term: Expression) -> float:
        """Return the length that `term` adds to a sum, with typical lengths for its constants."""
        constant_count = 1 + sum(map(_is_real_literal, walk(term))) - isinstance(term, Literal)
        length = measure_expression(term, len(self._observations.input_names))
        return length + OPERATOR_NATS["add"] + TYPICAL_CONSTANT_NATS * constant_count


def _is_real_literal(node: Expression) -> bool:
    return type(node) is Literal and isinstance(node.value, float)


def _select_sums(levels: list[list[SparseSum]]) -> Iterator[list[SparseSum]]:
    """Yield the sums of each size that are worth a simulation.

    Errors in the trajectory favour additional terms, so every size below the best one's is kept.
    """
    best = min(range(len(levels)), key=lambda size: levels[size][0].length, default=0)
    for size, level in enumerate(levels):
        limit = np.inf if size <= best else levels[best][0].length + LARGER_SUM_NATS
        if selected := [entry for entry in level[:SUMS_PER_SIZE] if entry.length <= limit]:
            yield selected
