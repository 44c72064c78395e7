"""Lazy `Program` objects over a population's arrays, which a custom fitness receives."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import cast

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, build_population
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.compiler.operators.scalar import Closure
from gramgp.compiler.scalar.closure_compiler import ClosureCompiler, ProductionClosures
from gramgp.compiler.scalar.module_loader import ModuleLoader
from gramgp.compiler.vm.interpreter_codegen import get_shared_interpreter
from gramgp.dsl.analysis.reachability import has_templates, is_template_only
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.types import Type
from gramgp.runtime.data.block_executor import BlockExecutor
from gramgp.runtime.data.column import Column
from gramgp.runtime.model.program import Program, build_converters


class ProgramViewFactory:
    """The state that the views of one grammar share.

    `create_view` is a subclass of `ProgramView` that holds this state as class attributes, so that creating
    a view assigns only four fields.
    """

    def __init__(self, grammar: CompiledGrammar, loader: ModuleLoader) -> None:
        self.grammar, problem = grammar, grammar.problem
        self.is_template_only = is_template_only(problem)
        self.has_templates = has_templates(problem)
        self.closures = ProductionClosures(grammar, ClosureCompiler(problem, loader))
        self._thread_state = threading.local()
        attributes = {"problem": problem, "type": problem.rules[0].type, "_factory": self}
        attributes["_converters"] = build_converters(problem, problem.rules[0].type)
        self.create_view: type[ProgramView] = type("Program", (ProgramView,), attributes)

    def warm_up(self) -> None:
        """Compile the kernels that views call, so that compilation does not count against `timeout`."""
        if self.grammar.is_native and self.grammar.lowering.columns:
            columns = dict.fromkeys(self.grammar.lowering.columns, Column(Type.REAL, np.zeros(1)))
            self.executor.compute_outputs(build_population([]), columns, 1)

    @property
    def executor(self) -> BlockExecutor:
        """The calling thread's float64 executor, created on first use."""
        if not hasattr(self._thread_state, "executor"):
            interpreter = get_shared_interpreter(self.grammar.operators)
            self._thread_state.executor = BlockExecutor(self.grammar, np.float64, interpreter=interpreter)
        return cast(BlockExecutor, self._thread_state.executor)


class ProgramView(Program):
    """One program of a population. Its expression and its closure are built only when they are needed."""

    _factory: ProgramViewFactory
    _population: Population
    _index: int
    train_loss = test_loss = None
    objectives = ()
    test_scores: Mapping[str, float | None] = frozendict()

    def __init__(self, population: Population, index: int, text: str, size: int) -> None:
        fields = self.__dict__  # `Program` is frozen
        fields["_population"], fields["_index"] = population, index
        fields["text"], fields["size"] = text, size

    @cached_property
    def expression(self) -> Expression:
        return decode_tree(self._population.extract_tree(self._index), self._factory.grammar)

    @cached_property
    def _closure(self) -> Closure:
        """The closure that computes the program's value from its inputs."""
        if self._factory.is_template_only:
            text = self.text
            return lambda _: text
        if self._factory.has_templates:  # a number is formatted by its expression's type, not its rule's
            return Program(self.expression, self.problem)._closure
        nodes, values, starts, *_ = self._population
        span = slice(starts[self._index], starts[self._index + 1])
        productions = (nodes[span] % LEVEL_UNIT).tolist()
        return self._factory.closures.compile_derivation(productions[::-1], values[span].tolist()[::-1])

    @property
    def _is_native(self) -> bool:
        return self._factory.grammar.is_native

    def _evaluate_columns(self, columns: Mapping[str, Column], count: int) -> tuple[Array, Sequence[str]]:
        nodes, values, starts, sizes, losses = self._population
        index, executor = self._index, self._factory.executor
        single = Population(nodes, values, starts[index : index + 2], sizes[index : index + 1], losses)
        return executor.compute_outputs(single, columns, count)[0], list(executor.grammar.lowering.categories)
