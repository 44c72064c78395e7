"""Tests a grammar's closure: that every program has a finite value of its type and unit on every input."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, redirect_stdout, suppress
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from attrs import Factory, define
from hypothesis import Phase, Verbosity, configuration, find, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

from gramgp.checking import fault_localization as faults
from gramgp.checking import hypothesis_strategies as strategies
from gramgp.compiler.operators.scalar import InputRow
from gramgp.compiler.scalar.closure_compiler import ClosureCompiler
from gramgp.compiler.scalar.module_loader import get_module_loader
from gramgp.dsl.analysis.reachability import get_python_references, restrict_to_expressions
from gramgp.dsl.ast.problem import Problem, Source
from gramgp.dsl.ast.templates import replace_inputs_with_names
from gramgp.dsl.derivation.expression_parser import expand_derivation
from gramgp.dsl.diagnostics import Diagnostic, DiagnosticCollector
from gramgp.dsl.units.declared_units import has_units
from gramgp.dsl.units.inference import DimensionError
from gramgp.dsl.units.program_dimensions import find_derivation_error
from gramgp.programs import compile_problem
from gramgp.runtime.model.program import Program
from gramgp.support.messages import format_name_list
from gramgp.tables import Table

MAX_EXAMPLES = 400
EDGE_ROW_COUNT = 40
MAX_SHRINKS = 400  # a count and not a timeout, so that the result is reproducible
_SETTINGS = settings(database=None, deadline=None, phases=[Phase.generate, Phase.shrink])


@define
class ClosureResult:
    """The smallest counterexample, if any, as a diagnostic, and what was tested, skipped and assumed."""

    unbounded_inputs: list[str]  # numeric inputs that were given the default range
    diagnostic: Diagnostic | None = None
    tested_programs: set[Program] = Factory(set)
    skipped_python: bool = False  # whether a program was skipped because it calls untrusted Python
    opaque_inputs: set[str] = Factory(set)  # programs that read them were skipped

    def format_notes(self) -> Iterator[str]:
        """Yield a message for any assumed default range, and for each kind of skipped program."""
        if self.unbounded_inputs:
            names, bound = format_name_list(self.unbounded_inputs), strategies.DEFAULT_BOUND
            yield f"with no range or table, {names} ranged from {-bound:g} to {bound:g}"
        if self.skipped_python:
            yield "programs that call Python were not tested; give --trust to test them too"
        if self.opaque_inputs:
            names = format_name_list(sorted(self.opaque_inputs))
            yield f"programs that read {names} were not tested: the type is opaque"


def check_closure(problem: Problem, table: Table | None, trust: bool) -> ClosureResult:
    """Search for a program of `problem`, whose inputs are bound, and a row on which its value is invalid.

    With units, the front end also checks each program that a search would accept as consistent.
    The result is deterministic. Without `trust`, none of the user's code is imported.
    """
    domains = strategies.build_input_domains(problem, table)
    compiler = ClosureCompiler(problem, faults.CheckedModuleLoader(problem))
    grammar, checks_units = compile_problem(problem, table, trust), has_units(problem)
    derivations, conflicts = strategies.build_derivation_strategy(grammar), list[DimensionError]()
    result = ClosureResult([name for name, domain in domains.items() if domain.is_assumed])
    counterexamples: dict[int, faults.Counterexample] = {}  # the latest of each program size
    edge_rows, shrink_counter = _build_edge_rows(problem, domains), count()

    @st.composite
    def draw_example(draw: st.DrawFn) -> tuple[Program, InputRow]:
        derivation = draw(derivations)
        program = Program(expand_derivation(derivation, grammar.problem), grammar.problem)
        if checks_units and (conflict := find_derivation_error(derivation, grammar.problem)):
            conflicts.append(DimensionError(conflict.node, f"in `{program}`, {conflict.message}"))
        names = [variable.name for variable in program.inputs if variable.name in domains]
        return program, _build_row(problem, {name: draw(domains[name].strategy) for name in names})

    def is_counterexample(example: tuple[Program, InputRow]) -> bool:
        """Return whether the program has an invalid value on the example's row or an edge row; record it."""
        program, rows = example[0], [*edge_rows, example[1]]
        if counterexamples and next(shrink_counter) > MAX_SHRINKS:
            return False
        if not trust and get_python_references(restrict_to_expressions(problem, [program.expression])):
            result.skipped_python = True
            return False
        if opaque_inputs := {variable.name for variable in program.inputs} - domains.keys():
            result.opaque_inputs |= opaque_inputs
            return False
        result.tested_programs.add(program)
        expression = replace_inputs_with_names(program.expression) if problem.is_text else program.expression
        closure = compiler.compile_expression(expression)
        outputs = [(row, faults.evaluate_or_catch(closure, row)) for row in rows]
        if failures := [(row, x) for row, x in outputs if faults.is_invalid_value(x, program.type)]:
            counterexamples[program.size] = faults.Counterexample(
                expression, *failures[0], len(failures) == len(rows), problem, compiler
            )
        return bool(failures)

    options = settings(_SETTINGS, max_examples=MAX_EXAMPLES, verbosity=Verbosity.quiet)
    with ExitStack() as stack:
        # Keep Hypothesis's caches out of the working directory, and discard what the user's code prints.
        configuration.set_hypothesis_home_dir(stack.enter_context(TemporaryDirectory()))
        stack.callback(configuration.set_hypothesis_home_dir, None)
        null_device = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
        stack.enter_context(redirect_stdout(null_device))
        stack.enter_context(get_module_loader(problem.module_directory).import_context())
        with suppress(NoSuchExample, Flaky):  # a failure may not recur: it is random, or past MAX_SHRINKS
            find(draw_example(), is_counterexample, settings=options, random=Random(0))
        if counterexamples:
            result.diagnostic = counterexamples[min(counterexamples)].build_diagnostic()
    if conflicts:
        conflict = min(conflicts, key=lambda error: len(error.message))
        collector = DiagnosticCollector(problem.source or Source(""))
        collector.error(conflict.node.span if problem.source else None, conflict.message)
        [result.diagnostic] = collector.diagnostics
    return result


def _build_edge_rows(problem: Problem, domains: Mapping[str, strategies.InputDomain]) -> list[InputRow]:
    """Return distinct rows of edge values: first the inputs' n-th values together, then random combinations.

    Every program is tested on all of them, because evaluating a row costs far less than drawing one.
    """
    rng, edges = Random(0), {name: domain.edge_values for name, domain in domains.items()}
    rows = [{name: x[index % len(x)] for name, x in edges.items()} for index in range(EDGE_ROW_COUNT // 2)]
    rows += [{name: rng.choice(x) for name, x in edges.items()} for _ in range(EDGE_ROW_COUNT // 2)]
    return list(dict.fromkeys(_build_row(problem, values) for values in rows))


def _build_row(problem: Problem, values: Mapping[str, Any]) -> InputRow:
    """Return `values` in the order of the problem's inputs, with NaN for an input that is not among them."""
    return tuple(values.get(variable.name, math.nan) for variable in problem.inputs)
