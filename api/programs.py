"""Programs that do not come from a search: parsed from text, or sampled from a grammar."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from random import Random
from typing import Any

import numpy as np
from numpy.random import default_rng

from gramgp.binding.columns import bind_columns
from gramgp.binding.synthetic_data import generate_dataset
from gramgp.binding.table_dataset import build_table_dataset, collect_terminal_domains
from gramgp.compiler.generation.tree_generator import initialize_population
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, take_programs
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.dsl.analysis.reachability import collect_leaves, get_code_references, restrict_to_expressions
from gramgp.dsl.ast.expressions import Input, Label, Split, walk
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.problem_kind import resolve_size_limits
from gramgp.dsl.config.settings import Settings, merge_settings
from gramgp.dsl.derivation.expression_parser import expand_derivation, find_derivation
from gramgp.dsl.frontend import read_expression, read_program
from gramgp.dsl.types import Type
from gramgp.dsl.units.declared_units import has_units
from gramgp.loading import reject_untrusted_code
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError
from gramgp.tables import read_table
lazy from gramgp.compiler.ir.population_printer import create_printer
lazy from gramgp.runtime.variation.consistent_generation import ConsistentGenerator

MAX_FIRST_BATCH_SIZE, MAX_BATCH_SIZE = 1000, 10_000  # programs of a sample
GROWTH_FACTOR = 8  # of the populations from which the batches come


def parse_program(text: str, problem: Problem) -> Program:
    """Return the program that prints as `text`. It need not derive from the grammar of `problem`.

    A problem without `input` statements takes its inputs from its table. Raise `GramgpError` if `text` is
    invalid, or reads an input of such a problem that has no table and whose grammar does not name it.
    """
    if problem.is_unbound and problem.data:
        problem = bind_columns(problem, read_table(problem.data, problem.encoding))[0]
    expression = read_program(text, problem)
    if problem.is_text:
        if derivation := find_derivation(expression, problem):  # it determines the text's size
            return Program(expand_derivation(derivation, problem), problem)
        with suppress(GramgpError):  # a text that depends on inputs or on Python prints as its expression
            program = Program(read_expression(text, problem), problem)
            if program.type is Type.TEXT and program.text == text:
                return program
    names = {node.name for node in walk(expression) if isinstance(node, Input)}
    if unknown := sorted(names - {variable.name for variable in problem.inputs}):
        raise GramgpError(f"the problem has no input `{unknown[0]}`: declare it with `input`, or add `data`")
    return Program(expression, problem)


def compile_problem(problem: Problem, data: Any, trust: bool, **limits: object) -> CompiledGrammar:
    """Compile the grammar of `problem` for sampling. `limits` may override `max_depth` and `max_size`.

    The table `data`, or else the problem's own, provides the inputs and the values of `split()` and
    `label()`. Raise `GramgpError` if a table is needed and there is none, or if those values need a target
    formula that calls Python and `trust` is false.
    """
    problem, domains = _resolve_terminal_domains(problem, data, trust)
    settings = resolve_size_limits(problem, limits)
    return CompiledGrammar(problem, Limits(settings.max_depth, settings.max_size), domains)


def _resolve_terminal_domains(problem: Problem, data: Any, trust: bool) -> tuple[Problem, TerminalDomains]:
    """Return `problem` bound to its columns, and its terminals' values. The table is read only if needed."""
    needs_values = not collect_leaves(problem).isdisjoint({Split(), Label()})
    source, formula = problem.data if data is None else data, problem.target and problem.target.formula
    if not (problem.is_unbound or needs_values or data is not None):
        return problem, TerminalDomains()
    if source is None and problem.is_unbound:
        raise GramgpError("the problem's inputs are a table's columns: give one with `data` or --data")
    if needs_values and formula and not trust:
        references = get_code_references(restrict_to_expressions(problem, [formula]))
        reject_untrusted_code("the target's formula", references)
    if source is None:
        if not formula:
            return problem, TerminalDomains()
        dataset = generate_dataset(problem, Settings(**merge_settings(problem.settings)), default_rng(0))
        return problem, dataset.find_terminal_domains(problem)
    problem = bind_columns(problem, table := read_table(source, problem.encoding))[0]
    if not needs_values or problem.target is None:
        return problem, collect_terminal_domains(problem, table)
    return problem, build_table_dataset(problem, table)[0].find_terminal_domains(problem)


def iterate_sample_texts(grammar: CompiledGrammar, count: int, seed: int | None) -> Iterator[list[str]]:
    """Yield the texts of `count` programs in batches, of which the first takes little time.

    They are generated like an initial population, and so are distinct if the grammar has enough.
    """
    # The printer's kernel may need compiling, and it prints a `param` as its value.
    printer = create_printer(grammar) if count > MAX_FIRST_BATCH_SIZE and not grammar.params else None
    for batch in _generate_batches(grammar, count, seed):
        yield printer.print_programs(batch) if printer else list(map(str, _decode_programs(batch, grammar)))


def _generate_batches(grammar: CompiledGrammar, count: int, seed: int | None) -> Iterator[Population]:
    """Yield consecutive parts of an initial population of `count` programs.

    A program depends only on the earlier ones, so the parts come from populations of growing sizes.
    """
    rng, (low, high) = Random(seed), resolve_size_limits(grammar.problem).initial_depths
    depths = (low, high) if count > 1 else (rng.randint(low, high),) * 2
    generator = ConsistentGenerator(grammar) if has_units(grammar.problem) else None
    generate = generator.generate_population if generator else partial(initialize_population, grammar.tables)
    key, ends = rng.getrandbits(63), [count]
    while ends[-1] > MAX_FIRST_BATCH_SIZE:
        ends.append(ends[-1] // GROWTH_FACTOR)
    for first, end in pairwise([0, *reversed(ends)]):
        population = generate(end, depths, grammar.limits, key)
        if not first:
            yield population
            continue
        for start in range(first, end, MAX_BATCH_SIZE):
            yield take_programs(population, np.arange(start, min(start + MAX_BATCH_SIZE, end)))


def _decode_programs(population: Population, grammar: CompiledGrammar) -> list[Program]:
    return [Program(decode_tree(tree, grammar), grammar.problem) for tree in population.extract_trees()]
