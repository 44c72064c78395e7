"""The public `Program`: a finished expression that can be printed, compared and called."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import call
from typing import Any

import numpy as np
from attrs import astuple, frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.operators.scalar import Closure
from gramgp.compiler.scalar import closure_compiler
from gramgp.compiler.scalar.closure_compiler import ClosureCompiler, Converter, get_input_converter
from gramgp.compiler.scalar.module_loader import get_module_loader
from gramgp.dsl.analysis.minimum_costs import compute_expression_size
from gramgp.dsl.analysis.params import guard_unknown_levels, list_param_values, list_params
from gramgp.dsl.analysis.reachability import get_code_references, get_input_name, restrict_to_expressions
from gramgp.dsl.ast.expressions import Expression, walk
from gramgp.dsl.ast.problem import Problem, Variable
from gramgp.dsl.ast.templates import replace_inputs_with_names
from gramgp.dsl.ast.unit import UNITLESS
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.semantic.type_inference import infer_expression_type
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import convert_output, get_output_unit
from gramgp.runtime.data.column import Column
from gramgp.runtime.model.batch_evaluator import BatchEvaluator, decode_labels
from gramgp.runtime.model.table_arguments import encode_argument, extract_columns, is_table
from gramgp.support.errors import GramgpError
from gramgp.support.notebook_display import PROGRAM_RENDERERS

_SCALAR_TYPES = frozenset({float, int, bool, str, np.float64})


@frozen(slots=False, repr=False, eq=False)
class Program:
    """An expression of `problem` that can be called on scalars, arrays or a table.

    A program that a run returns also has its losses, and its `objectives` with the user's signs.
    `expression` is in SI, but a call takes and returns values in the units that `problem` declares.
    """

    expression: Expression
    problem: Problem
    train_loss: float | None = None
    test_loss: float | None = None
    objectives: tuple[float, ...] = ()
    saved_size: int | None = None  # from a saved run, because a printed text loses its nested templates
    test_scores: Mapping[str, float | None] = frozendict()  # by name; None where the test fitness failed

    @cached_property
    def size(self) -> int:
        """The number of operators and leaves."""
        return self.saved_size or compute_expression_size(self.expression, self.problem)

    @cached_property
    def type(self) -> Type:
        """The type of the program's output."""
        return infer_expression_type(self.expression, self.problem)

    @cached_property
    def inputs(self) -> tuple[Variable, ...]:
        """The problem's inputs that the program uses, in the problem's order."""
        names = set(map(get_input_name, walk(self._resolved_expression)))
        return tuple(variable for variable in self.problem.inputs if variable.name in names)

    @property
    def params(self) -> dict[str, float | dict[str, float]]:
        """The value of each `param` that the program mentions, in its declared unit; by level with `per`."""
        params: dict[str, float | dict[str, float]] = {}
        for value in list_param_values(self.expression):
            convert = (value.param.unit or UNITLESS).recover_value
            by_level = {level: convert(number) for level, number in value.by_level.items()}
            params[value.name] = by_level or convert(value.value)
        return params

    @cached_property
    def text(self) -> str:
        """The program as `.gpg` text, or the value of a text program that needs no input and no user code."""
        is_constant = self.problem.is_text and self.type is Type.TEXT and not self.inputs
        if is_constant and not get_code_references(restrict_to_expressions(self.problem, [self.expression])):
            return str(self._closure(()))
        return print_expression(self._resolved_expression)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Program {self}>"

    def _repr_html_(self) -> str | None:
        return PROGRAM_RENDERERS["html"](self)

    def _repr_latex_(self) -> str | None:
        return PROGRAM_RENDERERS["latex"](self)

    def __eq__(self, other: object) -> bool:
        """Return whether the texts are equal, and so are the `params` and definitions that they depend on."""
        if not isinstance(other, Program) or self.text != other.text:
            return False
        if self.problem.constants and self.params != other.params:
            return False
        return self.problem is other.problem or self._definitions == other._definitions

    def __hash__(self) -> int:
        return hash(self.text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, astuple(self, recurse=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the output for inputs given in the problem's order or by name, as scalars or arrays.

        Arrays are broadcast, and unused inputs may be omitted. A single argument may instead be a table,
        whose columns are matched to the inputs by name. Raises GramgpError for a missing or invalid input.
        """
        converters, convert_result = self._converters
        if len(args) == 1 and type(args[0]) not in _SCALAR_TYPES and not kwargs and self._is_table(args[0]):
            columns, row_count = extract_columns(args[0], [variable.name for variable in self.inputs])
            return self(**columns) if columns else np.repeat([self()], row_count, axis=0)
        values = self._bind_arguments(args, kwargs) if kwargs or len(args) != len(converters) else args
        if not _SCALAR_TYPES.issuperset(map(type, values)) and self._has_arrays(values):
            return self._evaluate_arrays(values)
        return convert_result(self._closure(tuple(map(call, converters, values, strict=False))))

    @cached_property
    def _resolved_expression(self) -> Expression:
        """The expression; in a text problem, with the inputs in templates replaced by their names."""
        return replace_inputs_with_names(self.expression) if self.problem.is_text else self.expression

    @property
    def _runnable_expression(self) -> Expression:
        """The resolved expression. Raises GramgpError if a `param` has no value, as in a parsed text."""
        if self.problem.constants and (
            unset := list_params(restrict_to_expressions(self.problem, [self.expression]))
        ):
            raise GramgpError(
                f"the `param` `{unset[0].name}` has no value; use the program as a `start` to fit it"
            )
        return self._resolved_expression

    @cached_property
    def _definitions(self) -> tuple[object, ...]:
        """The functions and `let`s that the program depends on, and the directory of their Python code."""
        problem = restrict_to_expressions(self.problem, [self._resolved_expression])
        directory = get_code_references(problem) and problem.module_directory
        return frozenset(problem.functions), frozenset(problem.lets), directory

    @cached_property
    def _converters(self) -> tuple[list[Converter], Converter]:
        return build_converters(self.problem, self.type)

    @cached_property
    def _closure(self) -> Closure:
        """The function that evaluates the program on one row of converted inputs, in SI."""
        compiler = ClosureCompiler(self.problem, get_module_loader(self.problem.module_directory))
        return compiler.compile_expression(guard_unknown_levels(self._runnable_expression))

    @cached_property
    def _batch_evaluator(self) -> BatchEvaluator:
        return BatchEvaluator([convert_output(self._runnable_expression, self.problem)], self.problem)

    @property
    def _is_native(self) -> bool:
        """Whether the vector interpreter can run the program."""
        return self.type.is_native and self._batch_evaluator.is_native

    def _evaluate_columns(self, columns: Mapping[str, Column], row_count: int) -> tuple[Array, Sequence[str]]:
        """Return the float64 prediction for each row of the SI `columns`, and the categories of its codes."""
        return self._batch_evaluator.evaluate(columns, row_count)[0], self._batch_evaluator.categories

    def _is_table(self, argument: object) -> bool:
        """Return whether `argument` is a table, and not the value of an opaque first input."""
        return not any(variable.type.is_opaque for variable in self.problem.inputs[:1]) and is_table(argument)

    def _bind_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return a value for each of the problem's inputs, with a placeholder for an omitted unused one."""
        variables = self.problem.inputs
        names = [variable.name for variable in variables]
        values = dict(zip(names, args, strict=False))
        if len(args) > len(names):
            raise GramgpError(f"the program takes {len(names)} inputs and got {len(args)}")
        for name in kwargs:
            if name in values:
                raise GramgpError(f"`{name}` is given twice")
            if name not in names:
                raise GramgpError(f"there is no input `{name}`")
        values |= kwargs
        for variable in self.inputs if len(values) < len(names) else ():
            if variable.name not in values:
                raise GramgpError(f"the program needs the input `{variable.name}`")
        return tuple(values.get(var.name, "" if var.type is Type.TEXT else None) for var in variables)

    def _has_arrays(self, values: Sequence[Any]) -> bool:
        """Return whether one of `values` is array-like, ignoring those of opaque inputs."""
        for value, variable in zip(values, self.problem.inputs, strict=True):
            if not variable.type.is_opaque and np.asarray(value).ndim:
                return True
        return False

    def _evaluate_arrays(self, values: Sequence[Any]) -> Any:
        """Return the outputs on the broadcast `values`: vectorized if possible, and otherwise row by row."""
        variables, operands = self.problem.inputs, []
        for variable, value in zip(variables, values, strict=True):
            if variable.type.is_opaque:  # boxed, so that NumPy treats it as a scalar
                value = np.fromiter([value], object).reshape(())
            elif is_table(value):
                hint = "pass one column, or the table alone"
                raise GramgpError(f"the input `{variable.name}` was given a table; {hint}")
            operands.append(value)
        arrays = np.broadcast_arrays(*operands)
        shape = arrays[0].shape if arrays else ()
        if self._is_native:
            pairs = zip(variables, arrays, strict=True)
            columns = {var.name: encode_argument(x.ravel(), var) for var, x in pairs if var.type.is_native}
            outputs, categories = self._evaluate_columns(columns, math.prod(shape))
            output_type = self.type if get_output_unit(self.problem).is_si else Type.REAL
            if output_type is Type.CATEGORY:
                outputs = decode_labels(outputs, categories)
            elif output_type in (Type.BOOL, Type.INT) and np.isfinite(outputs).all():
                outputs = outputs.astype(np.bool_ if output_type is Type.BOOL else np.int64)
        else:
            results = [self(*row) for row in zip(*(array.ravel().tolist() for array in arrays), strict=True)]
            is_numeric = self.type in (Type.BOOL, Type.INT, Type.REAL)
            outputs = np.array(results) if is_numeric else np.fromiter(results, object)
        return outputs.reshape(shape) if shape else outputs.item()


def build_converters(problem: Problem, output_type: Type) -> tuple[list[Converter], Converter]:
    """Return the functions that convert each scalar argument of a call, and the one for its output."""
    converters, unit = list(map(_build_input_converter, problem.inputs)), get_output_unit(problem)
    return converters, closure_compiler.get_output_converter(
        output_type
    ) if unit.is_si else unit.convert_from_si


def _build_input_converter(variable: Variable) -> Converter:
    """Return the function that validates a scalar argument for `variable`, and converts it to SI."""
    convert, unit = get_input_converter(variable.type, f"the input `{variable.name}`"), variable.unit
    return convert if unit is None else lambda value: unit.convert_to_si(convert(value))
