"""Detects invalid values and failing Python calls, finds the subexpression at fault, and suggests a fix."""

import math
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

from attrs import frozen

from gramgp.compiler.operators.scalar import Closure, InputRow
from gramgp.compiler.scalar import closure_compiler
from gramgp.compiler.scalar.closure_compiler import ClosureCompiler, UndefinedValueError
from gramgp.compiler.scalar.module_loader import ModuleLoader, get_module_loader
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall, PythonRef, walk
from gramgp.dsl.ast.problem import Function, Problem, Source, Variable
from gramgp.dsl.diagnostics import Diagnostic, DiagnosticCollector
from gramgp.dsl.printing.expression_printer import print_expression, print_name, print_unit
from gramgp.dsl.semantic.type_inference import infer_expression_type
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list


class UserFunctionError(Exception):
    """A user's Python function raised an exception, or returned a value that is not of its declared type."""

    def __init__(self, reference: str, arguments: tuple[Any, ...], behaviour: str, fix: str) -> None:
        super().__init__(f"`{reference}({', '.join(map(reprlib.repr, arguments))})` {behaviour}")
        self.fix = fix


class CheckedModuleLoader(ModuleLoader):
    """Loads a problem's Python functions, wrapped so that any failure of one raises `UserFunctionError`."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.module_directory)
        self._functions = problem.functions

    def load_object(self, reference: str) -> Any:
        return get_module_loader(self.directory).load_object(reference)

    def load_function(self, reference: str) -> Callable[..., Any]:
        """Load `reference`, wrapped to raise UserFunctionError on an exception or an ill-typed result."""
        function = super().load_function(reference)
        return_types = [x.return_type for x in self._functions if x.body == PythonRef(reference)]

        def call_checked(*arguments: Any) -> Any:
            try:
                result = function(*arguments)
            except (Exception, SystemExit) as error:
                fix = "handle these arguments in the function, or keep the grammar from passing them"
                raise UserFunctionError(reference, arguments, f"raises {error!r}", fix) from error
            if any(_has_type(result, return_type) for return_type in return_types):
                return result
            behaviour = f"returns {reprlib.repr(result)}, which is not `{return_types[0]}`"
            raise UserFunctionError(reference, arguments, behaviour, "convert the result, or change the type")

        return call_checked


def _has_type(value: Any, expected: Type) -> bool:
    """Return whether `value` is of type `expected`. Unlike in a run, 2.5 is no `int` and "2" no number."""
    try:
        converted = closure_compiler.get_input_converter(expected, "")(value)
    except GramgpError:
        return False
    is_fraction = expected is Type.INT and converted % 1 > 0
    return not (is_fraction or (expected.is_assignable_to(Type.REAL) and isinstance(value, str | bytes)))


def evaluate_or_catch(closure: Closure, row: InputRow) -> Any:
    """Return the value of `closure` on `row`, or the exception if a call fails or a value is undefined."""
    try:
        return closure(row)
    except (UserFunctionError, UndefinedValueError) as error:
        return error


def is_invalid_value(value: Any, value_type: Type) -> bool:
    """Return whether a result of `evaluate_or_catch` is an error, a missing value or an infinity."""
    is_non_finite = value_type.is_native and isinstance(value, float) and not math.isfinite(value)
    return is_non_finite or isinstance(value, UserFunctionError | UndefinedValueError)


@frozen
class Counterexample:
    """A `program` whose `value` on the inputs `row` is invalid."""

    program: Expression
    row: InputRow
    value: Any
    fails_on_all_rows: bool  # if so, narrowing the range of an input is not suggested
    problem: Problem
    compiler: ClosureCompiler

    def build_diagnostic(self) -> Diagnostic:
        """Return an error that points at the innermost part of the grammar that causes the invalid value."""
        path, text = list(self._trace_fault(self.program)), print_expression(self.program)
        values = dict(zip(self.problem.inputs, self.row, strict=True))
        bindings = [_format_binding(x, values[x]) for x in self._find_inputs(self.program)]
        location = f" at {format_name_list(bindings)}" if bindings else ""
        if isinstance(self.value, Exception):
            fix = getattr(self.value, "fix", "give a default with `fill`")
            message = f"`{text}` fails{location}: {self.value}"
        else:
            is_number = infer_expression_type(self.program, self.problem).is_assignable_to(Type.REAL)
            value = str(self.value).replace("nan", "NaN") if is_number else "missing"
            message, fix = f"`{text}` is {value}{location}", self._suggest_fix(path[-1])
        spans = [self.problem.rules[0].productions[0].body.span, *(node.span for node in path if node.span)]
        collector = DiagnosticCollector(self.problem.source or Source(""))
        collector.error(spans[-1], message, fix)
        return collector.diagnostics[0]

    def _trace_fault(self, node: Expression) -> Iterator[Expression]:
        """Yield the path from `node` to the origin of the invalid value, also through the problem's `fn`s."""
        yield node
        arguments = ast.get_arguments(node)
        match node:
            case OperatorCall("if", (condition, if_true, if_false)):
                arguments = (condition, if_true if self._evaluate_node(condition) is True else if_false)
            case OperatorCall("fill"):
                arguments = arguments[::-1]
        if faulty_argument := next(filter(self._has_same_fault, arguments), None):
            yield from self._trace_fault(faulty_argument)
        elif (function := self._find_callee(node)) and not isinstance(function.body, PythonRef):
            parameters: list[Expression] = [ast.Parameter(x.name) for x in function.parameters]
            bindings = dict(zip(parameters, arguments, strict=True))
            yield from self._trace_fault(ast.map_leaves(function.body, lambda leaf: bindings.get(leaf, leaf)))

    def _has_same_fault(self, node: Expression) -> bool:
        """Return whether the value of `node` is invalid and of the same Python type as the program's."""
        value, value_type = self._evaluate_node(node), infer_expression_type(node, self.problem)
        return type(value) is type(self.value) and is_invalid_value(value, value_type)

    def _suggest_fix(self, origin: Expression) -> str:
        """Return advice on how to keep the expression `origin` from producing a non-finite value."""
        match origin:
            case Input(name):
                return f"write `fill({print_name(name)}, value)`, or `set missing = drop`"
            case Literal():
                return "use a finite number"
            case OperatorCall("divide", (_, cause)) if self._evaluate_node(cause) == 0:
                fix = "use `pdiv`"
            case OperatorCall("floor_divide" | "modulo", (_, cause)) if self._evaluate_node(cause) == 0:
                fix = "use a `fn` that tests the divisor with `if`"
            case OperatorCall("log" | "sqrt" as name, (cause,)):
                fix = f"use `p{name}`"
            case OperatorCall("log10", (cause,)):
                fix = "use `plog(a) / log(10)`"
            case OperatorCall("asin" | "acos", (cause,)):
                fix = "keep the argument between -1 and 1, as `max(-1, min(a, 1))` does"
            case OperatorCall("power", (cause, _)) if self._evaluate_node(cause) <= 0:
                fix = "keep the base above 0, as `(1 + abs(a)) ** b` does"
            case cause if isinstance(origin, ast.LetRef) or self._find_callee(origin):
                fix = "make the Python code return a finite value, and not `None`"
            case cause:
                fix = "this overflows; bound its operands with `min`, `max` or `tanh`"
        numeric_inputs = [x.name for x in self._find_inputs(cause) if x.type.is_assignable_to(Type.REAL)]
        if numeric_inputs and not self.fails_on_all_rows:
            return f"{fix}, or narrow the range of {format_name_list(numeric_inputs, 'or')}"
        has_random_constant = any(isinstance(node, Literal) and node.span is None for node in walk(cause))
        return f"{fix}, or narrow the bounds of the constant" if has_random_constant else fix

    def _evaluate_node(self, node: Expression) -> Any:
        return evaluate_or_catch(self.compiler.compile_expression(node), self.row)

    def _find_callee(self, node: Expression) -> Function | None:
        """Return the `fn` that `node` calls, or None if it is not a call or calls a prelude function."""
        name = node.function if isinstance(node, ast.Call) else None
        return next((function for function in self.problem.functions if function.name == name), None)

    def _find_inputs(self, expression: Expression) -> list[Variable]:
        names = {node.name for node in walk(expression) if isinstance(node, Input)}
        return [variable for variable in self.problem.inputs if variable.name in names]


def _format_binding(variable: Variable, value: Any) -> str:
    """Return `name = value` in `.gpg` syntax and in its unit, with `missing` for NaN."""
    convert = (
        variable.unit.recover_value if variable.unit else closure_compiler.get_output_converter(variable.type)
    )
    text = print_expression(Literal(convert(value))) if value == value else "missing"
    unit = print_unit(variable.unit) if value == value else ""
    return f"{print_name(variable.name)} = {text.removesuffix('.0')}{unit}"
