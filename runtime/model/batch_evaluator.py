"""Evaluates finished programs on whole columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree, build_population, repeat_tree
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.compiler.operators.scalar import Closure, InputRow
from gramgp.compiler.scalar.closure_compiler import ClosureCompiler
from gramgp.compiler.scalar.module_loader import format_user_traceback, get_module_loader
from gramgp.compiler.vm.interpreter_codegen import get_shared_interpreter
from gramgp.dsl.analysis.minimum_costs import compute_expression_size
from gramgp.dsl.analysis.params import guard_unknown_levels
from gramgp.dsl.analysis.reachability import restrict_to_expressions
from gramgp.dsl.ast.expressions import Const, Expression, Input, Literal, ParamValue, map_leaves
from gramgp.dsl.ast.problem import Problem, Variable
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.types import Type
from gramgp.runtime.data.block_executor import BlockExecutor
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.levels import find_levels, get_row_values
from gramgp.support.errors import GramgpError


class BatchEvaluator:
    """Evaluates fixed expressions, which have no non-terminals or random terminals, in float64.

    Each expression becomes one production of a private grammar. `classes` get the first category codes.
    Inputs and outputs are in SI; `convert_output` gives the expression of a program's prediction.
    """

    def __init__(
        self, expressions: Sequence[Expression], problem: Problem, classes: tuple[str, ...] = ()
    ) -> None:
        self._param_inputs: dict[ParamValue, Input] = {}
        if problem.constants:
            expressions = [map_leaves(guard_unknown_levels(x), self._replace_param) for x in expressions]
            variables = (Variable(column.name, Type.REAL) for column in self._param_inputs.values())
            problem = evolve(problem, inputs=(*problem.inputs, *variables))
        sizes = [compute_expression_size(expression, problem) for expression in expressions]
        problem = restrict_to_expressions(problem, expressions)
        limits = Limits(0, max(sizes))
        self._grammar = CompiledGrammar(
            problem, limits, TerminalDomains(classes), marks_guards=False, converts_output=False
        )
        trees = [Tree(np.array([index], np.int32), np.zeros(1), size) for index, size in enumerate(sizes)]
        self._population = build_population(trees)
        self._interpreter = get_shared_interpreter(self._grammar.operators)

    def _replace_param(self, leaf: Expression) -> Expression:
        """Return an input in place of a `param` that has levels, with a name that no column can have."""
        if isinstance(leaf, ParamValue) and leaf.levels:
            return self._param_inputs.setdefault(leaf, Input(f"\n{len(self._param_inputs)}"))
        return leaf

    def _add_param_columns(self, inputs: Mapping[str, Column]) -> Mapping[str, Column]:
        """Return `inputs` with a column for each `param` that has levels."""
        get_levels = cache(lambda group: find_levels(inputs[group]))
        return dict(inputs) | {
            column.name: Column(Type.REAL, get_row_values(value, get_levels(value.param.group)))
            for value, column in self._param_inputs.items()
        }

    @property
    def is_native(self) -> bool:
        """Whether the vector interpreter can run every expression."""
        return self._grammar.is_native

    @property
    def categories(self) -> list[str]:
        """The categories encountered so far, indexed by their codes."""
        return list(self._grammar.lowering.categories)

    def evaluate_variants(self, values: Array, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return the [variant, row] outputs of the only expression, which may hold `const()`.

        `values` is [variant, slot], with a value for each `const()` in source order.
        """
        if not self.is_native:
            bodies = [_fill_constants(self._grammar.bodies[0], iter(row)) for row in values.tolist()]
            evaluator = BatchEvaluator(bodies, self._grammar.problem, tuple(self.categories))
            return evaluator.evaluate(self._add_param_columns(inputs), row_count)
        nodes = np.array([0] + [LEVEL_UNIT + 1] * values.shape[1], np.int32)
        variants = repeat_tree(Tree(nodes, np.zeros(len(nodes)), self._population.sizes[0]), len(values))
        variants.values[: variants.starts[-1]].reshape(len(values), -1)[:, 1:] = values
        executor = BlockExecutor(self._grammar, np.float64, interpreter=self._interpreter)
        return executor.compute_outputs(variants, self._add_param_columns(inputs), row_count)

    def evaluate(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return the outputs as [expression, row]. Raises GramgpError if the user's Python code fails."""
        grammar, problem, inputs = self._grammar, self._grammar.problem, self._add_param_columns(inputs)
        if grammar.is_native:
            executor = BlockExecutor(grammar, np.float64, interpreter=self._interpreter)
            return executor.compute_outputs(self._population, inputs, row_count)
        loader = get_module_loader(problem.module_directory)
        rows, outputs = build_scalar_rows(problem, inputs, row_count), []
        for body in grammar.bodies:
            closure = ClosureCompiler(problem, loader).compile_expression(body)
            try:
                with loader.import_context():
                    outputs.append(evaluate_scalar_rows(closure, rows, grammar))
            except Exception as error:
                message = f"{print_expression(body)} failed:\n{format_user_traceback(error)}"
                raise GramgpError(message) from error
        return np.array(outputs)


def _fill_constants(expression: Expression, values: Iterator[float]) -> Expression:
    """Return `expression` with the next of `values` in place of each `const()`."""
    return map_leaves(expression, lambda leaf: Literal(next(values)) if isinstance(leaf, Const) else leaf)


def build_scalar_rows(problem: Problem, inputs: Mapping[str, Column], row_count: int) -> list[InputRow]:
    """Return each row as a tuple of Python values in the order of `problem.inputs`; NaN where missing."""

    def decode_column(column: Column | None) -> Iterable[Any]:
        if column is None:
            return repeat(np.nan, row_count)
        labels = column.literal_values
        numbers = column.values.astype(np.float64).tolist()
        return [labels[int(code)] if code == code else code for code in numbers] if labels else numbers

    columns = [decode_column(inputs.get(variable.name)) for variable in problem.inputs]
    return list(zip(*columns, strict=True)) or [()] * row_count


def evaluate_scalar_rows(closure: Closure, rows: Sequence[InputRow], grammar: CompiledGrammar) -> Array:
    """Return the output of `closure` on each of `rows` as float64, with categories encoded by `grammar`."""
    outputs, encode = list(map(closure, rows)), grammar.lowering.encode_category
    return np.array([encode(output) if isinstance(output, str) else output for output in outputs], np.float64)


def decode_labels(codes: Array, labels: Sequence[object]) -> Array:
    """Return an object array of the `labels` at `codes`, with None where a code is NaN."""
    return np.array([*labels, None], object).take(np.nan_to_num(codes, nan=-1).astype(np.intp))
