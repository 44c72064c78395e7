"""Continues a search from the front of an earlier run, whose data and settings may differ."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from attrs import evolve
from numpy.random import default_rng

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.tree_conversion import encode_derivation
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.config.settings import read_settings
from gramgp.dsl.units.program_dimensions import find_consistent_derivation
from gramgp.result import Result
from gramgp.runtime.execution.run import RunSpec
from gramgp.support.errors import GramgpError
from gramgp.training.bound_problem import BoundProblem


class WarmStart(NamedTuple):
    """The problem, the seed and the settings of a run that continues an earlier one."""

    bound: BoundProblem
    seed: int
    settings: dict[str, object]
    has_best: bool  # whether the earlier run's recommended program is among the `start` programs


def prepare_warm_start(
    bound: BoundProblem, previous: Result, seed: int, settings: Mapping[str, object]
) -> WarmStart:
    """Return `bound` with those programs of `previous.front` as `start` programs that this run allows.

    The new seed depends on both runs' seeds, so that a constant `seed` does not repeat the earlier search.
    """
    settings = read_settings(settings)
    if fingerprint := previous.grammar.settings.get("trained_on"):  # it keeps the `holdout` split
        settings = {"trained_on": fingerprint, **settings}
    if previous.row_counts[1] and not fingerprint:
        seed = previous.seed  # no other seed has the same split
    elif seed >= 0:  # `specialize` rejects any other
        seed = int(default_rng([seed, previous.seed]).integers(1_000_000))
    bound = bound.specialize(seed, settings)
    spec, _ = bound.create_spec(seed, settings)
    candidates = [program.expression for program in (previous.best, *reversed(previous.front))]
    starts = tuple(dict.fromkeys([*spec.problem.starts, *_select_encodable(candidates, spec)]))
    evaluation_count = (spec.settings.max_evaluations or 0) // spec.settings.islands
    capacity = min(spec.settings.population, evaluation_count or spec.settings.population)
    problem = evolve(bound.problem, starts=starts[: max(capacity, len(spec.problem.starts))])
    return WarmStart(
        evolve(bound, problem=problem), seed, settings, previous.best.expression in problem.starts
    )


def _select_encodable(expressions: list[Expression], spec: RunSpec) -> list[Expression]:
    """Return the `expressions` that derive from the grammar of `spec`, within its limits and on its rows."""
    assert spec.train is not None
    limits = Limits(spec.settings.max_depth, spec.settings.max_size)
    grammar, selected = (
        CompiledGrammar(spec.problem, limits, spec.train.find_terminal_domains(spec.problem)),
        [],
    )
    for expression in expressions:
        with suppress(GramgpError):
            if derivation := find_consistent_derivation(expression, spec.problem):
                encode_derivation(derivation, grammar)
                selected.append(expression)
    return selected
