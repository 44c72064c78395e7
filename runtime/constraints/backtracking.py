"""Finds constants that satisfy a constraint, between an anchor that does and a fit that does not."""

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, take_programs
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.ir.tree_conversion import tie_params
from gramgp.runtime.constraints.constraint import Constraint

BISECTION_COUNT = 4
VARIANT_COUNT, VARIANT_FACTORS = 32, (0, 0.5, 0.9, 1, 1, 1.1, 2)
# [variant, node index modulo its length]. It is fixed, so that a result depends on the program alone.
_FACTOR_TABLE = np.random.default_rng(0).choice(VARIANT_FACTORS, (VARIANT_COUNT, 64))


def find_anchors(
    initial: Population,
    fitted: Population,
    is_thorough: Array,
    constraint: Constraint,
    grammar: CompiledGrammar,
) -> Array:
    """Return whether each program has an anchor that satisfies `constraint`, and write it to `initial`.

    `initial` has the values of `fitted` before fitting. They are the anchor if they satisfy `constraint`.
    Where `is_thorough` is set, they get a full proof, and variants of the fitted values are tried next.
    """
    has_anchor = _verify_programs(initial, constraint, is_thorough)
    if len(pending := np.flatnonzero(~has_anchor & is_thorough)):
        variants = _create_variants(take_programs(fitted, pending.repeat(VARIANT_COUNT)), grammar)
        is_valid = _verify_programs(variants, constraint).reshape(-1, VARIANT_COUNT)
        has_anchor[pending] = is_valid.any(axis=1)
        anchors = take_programs(variants, VARIANT_COUNT * np.arange(len(pending)) + is_valid.argmax(axis=1))
        replace_values(initial, pending, anchors)
    return has_anchor


def bisect_constants(anchors: Population, fitted: Population, constraint: Constraint) -> Population:
    """Return `anchors` with their values as far towards those of `fitted` as `constraint` allows."""
    best, trials = (take_programs(anchors, np.arange(len(anchors.sizes))) for _ in range(2))
    end, lengths = best.starts[-1], np.diff(best.starts)
    steps = fitted.values[:end] - best.values[:end]
    for _ in range(BISECTION_COUNT):
        steps /= 2
        trials.values[:end] = best.values[:end] + steps
        is_valid = _verify_programs(trials, constraint).repeat(lengths)
        np.copyto(best.values[:end], trials.values[:end], where=is_valid)
    return best


def replace_values(population: Population, indices: Array, programs: Population) -> None:
    """Copy the values of `programs` to the programs at `indices` of `population`, which have their nodes."""
    shifts = (population.starts[indices] - programs.starts[:-1]).repeat(np.diff(programs.starts))
    population.values[np.arange(len(shifts)) + shifts] = programs.values[: len(shifts)]


def _create_variants(copies: Population, grammar: CompiledGrammar) -> Population:
    """Multiply the real constants of `copies` by successive rows of `_FACTOR_TABLE`, within their bounds."""
    productions = grammar.productions[copies.nodes[: copies.starts[-1]] % LEVEL_UNIT]
    nodes = np.flatnonzero(productions["value"] == REAL_VALUE)
    owners = copies.starts.searchsorted(nodes, "right") - 1
    factors = _FACTOR_TABLE[owners % VARIANT_COUNT, (nodes - copies.starts[owners]) % _FACTOR_TABLE.shape[1]]
    with np.errstate(over="ignore"):
        values = np.nan_to_num(copies.values[nodes] * factors)
    copies.values[nodes] = values.clip(productions["low"][nodes], productions["high"][nodes])
    tie_params(copies, grammar)
    return copies


def _verify_programs(
    programs: Population, constraint: Constraint, is_thorough: Array | bool = False
) -> Array:
    """Return whether each of `programs` satisfies `constraint`, and overwrite their losses.

    Programs near the boundary have the longest proofs, so they count as dominated unless `is_thorough`.
    """
    programs.losses[:], records = (
        np.where(is_thorough, np.nan, np.inf),
        np.full(programs.sizes.max() + 1, np.inf),
    )
    return ~constraint.find_violations(programs, np.arange(len(programs.sizes)), records)
