"""Hypothesis strategies for the programs of a grammar and for the values of their inputs."""

import math
import sys
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from gramgp.binding.columns import read_training_columns
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import build_population
from gramgp.compiler.ir.production_tables import LISTED_VALUE, REAL_VALUE, ProductionTables
from gramgp.compiler.ir.tree_conversion import encode_derivation
from gramgp.dsl.analysis.reachability import collect_leaves, find_used_inputs
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem, Variable
from gramgp.dsl.derivation.expression_parser import expand_derivation
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import get_si_range
from gramgp.dsl.units.declared_units import has_units
from gramgp.runtime.model.program import Program
from gramgp.tables import Table
lazy from gramgp.compiler.generation.specialized_grammar import SpecializedGrammar
lazy from gramgp.runtime.constraints.dimensions import DimensionConstraint
lazy from gramgp.runtime.variation.consistent_generation import create_empty_language_error

DEFAULT_BOUND = 1000.0  # replaces an infinite or unknown bound of a number
_SIGNIFICANT_DIGITS = 5
_MAX_NESTED_STRATEGIES = 60  # Hypothesis allows 100, including the user's
_MAX_EXTRA_SIZE = 200  # above the minimum size; Hypothesis abandons examples with thousands of choices


def build_real_strategy(low: float, high: float) -> st.SearchStrategy[float]:
    """Return a strategy for rounded floats in [low, high]. Even `pdiv(1, x)` would overflow at 1e-320."""
    low = low if math.isfinite(low) else min(high, 0) - DEFAULT_BOUND
    high = high if math.isfinite(high) else max(low, 0) + DEFAULT_BOUND
    digits = max(_SIGNIFICANT_DIGITS - math.ceil(math.log10(high / 2 - low / 2 or sys.float_info.min)), 0)
    return st.floats(low + 0.0, high + 0.0).map(lambda value: min(max(round(value, digits), low), high) + 0.0)


def build_program_strategy(grammar: CompiledGrammar) -> st.SearchStrategy[Program]:
    derivations, problem = build_derivation_strategy(grammar), grammar.problem
    return derivations.map(lambda derivation: Program(expand_derivation(derivation, problem), problem))


def build_derivation_strategy(grammar: CompiledGrammar) -> st.SearchStrategy[Derivation]:
    """Return a strategy for derivations within the grammar's limits. It ignores all weights except 0.

    With units they are those that a search accepts as consistent. Raises GramgpError if none is found.
    """
    if not has_units(grammar.problem):
        return _build_tree_strategy(grammar, grammar.tables, range(grammar.first_learnt))
    specialized, constraint = SpecializedGrammar(grammar), DimensionConstraint(grammar)
    if (tables := specialized.build_tables()).min_sizes[0, -1] > grammar.limits.size:
        raise create_empty_language_error(grammar.limits)

    def is_consistent(derivation: Derivation) -> bool:
        population = build_population([encode_derivation(derivation, grammar)])
        return not constraint.find_violations(population, np.arange(1))[0]

    return _build_tree_strategy(grammar, tables, specialized.origins.tolist()).filter(is_consistent)


def _build_tree_strategy(
    grammar: CompiledGrammar, tables: ProductionTables, origins: Sequence[int]
) -> st.SearchStrategy[Derivation]:
    """Return a strategy for the derivations of `tables`, whose productions are the `origins` of `grammar`."""
    productions, min_sizes = tables.productions[: len(origins)], tables.min_sizes.tolist()
    sizes, is_terminal = productions["size"].tolist(), productions["drawn"].tolist()
    sources = [(rule.name, index) for rule in grammar.problem.rules for index in range(len(rule.productions))]
    slots = [tables.slots[start:end, 0].tolist() for start, end in productions[["first_slot", "end_slot"]]]
    symbols_with_slots = {int(productions["symbol"][index]) for index, symbols in enumerate(slots) if symbols}

    @cache
    def get_terminal_strategy(index: int) -> st.SearchStrategy[ast.Expression]:
        return _build_terminal_strategy(grammar, grammar.bodies[origins[index]], productions[index])

    @cache
    def get_options(symbol: int, levels: int) -> list[tuple[int, int]]:
        """Return (minimum size, index) for each production of `symbol`, smallest first for shrinking."""
        indices = ((productions["symbol"] == symbol) & (productions["weight"] > 0)).nonzero()[0].tolist()
        return sorted((sizes[i] + sum(min_sizes[slot][levels - 1] for slot in slots[i]), i) for i in indices)

    def draw_subtree(draw: st.DrawFn, symbol: int, levels: int, max_size: int) -> tuple[Any, int]:
        """Return a derivation, or the expression of a random terminal, and its size."""
        options = get_options(symbol, levels)
        feasible_count = bisect_right(options, max_size, key=lambda option: option[0])
        size, index = options[draw(st.integers(0, feasible_count - 1))]
        if is_terminal[index]:
            return draw(get_terminal_strategy(index)), size
        children = []
        for slot in slots[index]:
            size -= min_sizes[slot][levels - 1]
            arguments = slot, levels - 1, max_size - size
            is_nested = slot in symbols_with_slots and levels <= _MAX_NESTED_STRATEGIES
            child, child_size = draw(subtrees(*arguments)) if is_nested else draw_subtree(draw, *arguments)
            children.append(child)
            size += child_size
        return Derivation(*sources[origins[index]], tuple(children)), size

    # Hypothesis can shrink a tree to a subtree that is drawn from a strategy, but a plain call is faster.
    subtrees = cache(st.composite(draw_subtree))

    @st.composite
    def draw_derivation(draw: st.DrawFn) -> Any:
        """Draw limits and then a tree, so that a highly branching grammar does not always reach its own."""
        (max_depth, max_size), start_sizes = grammar.limits, min_sizes[0]
        levels = draw(st.sampled_from([n for n in range(1, max_depth + 2) if start_sizes[n] <= max_size]))
        size = draw(st.integers(start_sizes[levels], min(max_size, start_sizes[levels] + _MAX_EXTRA_SIZE)))
        return draw(subtrees(0, levels, size))[0]

    return draw_derivation()


def _build_terminal_strategy(
    grammar: CompiledGrammar, body: ast.Expression, production: Any
) -> st.SearchStrategy[ast.Expression]:
    """Return a strategy for the expressions of a random terminal's `body`, whose record is `production`."""
    if not isinstance(slot := next(iter(ast.get_slots(body)), None), ast.RandomTerminal):
        return st.just(body)

    def substitute(value: float) -> ast.Expression:
        return ast.map_leaves(body, lambda x: grammar.decode_literal(slot, value) if x == slot else x)

    low, high = float(production["low"]), float(production["high"])
    if isinstance(slot, ast.Param):  # every mention has the same value
        return st.shared(build_real_strategy(low, high), key=slot).map(partial(ast.ParamValue, slot))
    if production["value"] == REAL_VALUE:
        return build_real_strategy(low, high).map(substitute)
    if production["value"] == LISTED_VALUE:
        return st.sampled_from(grammar.tables.choices[int(low) : int(high)].tolist()).map(substitute)
    return st.integers(int(low), int(high)).map(substitute)


class InputDomain(NamedTuple):
    """The values to test an input with. As in the scalar evaluator, numbers are floats and NaN is missing."""

    edge_values: list[Any]  # the simplest first
    strategy: st.SearchStrategy[Any]
    is_assumed: bool = False  # true if a number has neither a declared range nor a column


def build_input_domains(problem: Problem, table: Table | None) -> dict[str, InputDomain]:
    """Return, by name, the domain of each input that a program can read, unless its type is opaque."""
    used_names = set(find_used_inputs(problem))
    literals = [leaf.value for leaf in collect_leaves(problem) if isinstance(leaf, ast.Literal)]
    inputs = (x for x in problem.inputs if x.name in used_names and not x.type.is_opaque)
    return {variable.name: _build_domain(variable, problem, literals, table) for variable in inputs}


def _build_domain(
    variable: Variable, problem: Problem, literals: list[Any], table: Table | None
) -> InputDomain:
    """Return the SI domain of `variable`, from its range, its column and the grammar's `literals`."""
    if variable.type is Type.TEXT:
        return InputDomain(["", "a", " "], st.text([chr(code) for code in range(32, 127)], max_size=8))
    column = read_training_columns(table, [variable])[variable.name] if table else None
    present = column.values[~np.isnan(column.values)] if column else np.zeros(0)
    keep_missing = problem.settings.get("missing") != "drop"
    missing: list[Any] = [math.nan] if keep_missing and column and len(present) < len(column.values) else []
    if variable.type in (Type.BOOL, Type.CATEGORY):
        categories = sorted(value for value in literals if isinstance(value, str))
        labels = map(ast.format_label, column.labels) if column else [*categories, "other"]
        values = [*((False, True) if variable.type is Type.BOOL else labels), *missing] or [math.nan]
        return InputDomain(values, st.sampled_from(values))
    bounds = get_si_range(variable) or (
        (float(present.min()), float(present.max())) if len(present) else None
    )
    low, high = bounds or (-DEFAULT_BOUND, DEFAULT_BOUND)
    is_real = variable.type is Type.REAL
    numbers = sorted(value for value in literals if type(value) is int or (type(value) is float and is_real))
    candidates = dict.fromkeys([0, 1, -1, low, high, *numbers, *(-number for number in numbers)])
    edge_values = [float(value) for value in candidates if low <= value <= high]
    strategy = build_real_strategy(low, high) if is_real else st.integers(int(low), int(high)).map(float)
    return InputDomain(edge_values + missing, strategy, bounds is None)
