"""Compiles a program to nested closures, which evaluate it on one row at a time.

This back end handles Python functions, text and opaque types, and calls with too few rows to benefit from
the SIMD interpreter.
"""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.operators.scalar import Closure, ClosureFactory, InputRow, lift_function
from gramgp.compiler.operators.semantics import SEMANTICS
from gramgp.compiler.scalar.module_loader import ModuleLoader
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Function, Problem
from gramgp.dsl.ast.templates import render_template
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError

SlotFiller = Callable[[Callable[[], Closure]], Closure]  # calls its argument for each slot's closure in turn
Converter = Callable[[Any], Any]


class UndefinedValueError(GramgpError):
    """Evaluation reached a missing value that the user's Python cannot receive. The program is invalid."""


class Fragment(NamedTuple):
    """A compiled expression. It has a `closure` if it has no slots, and otherwise a way to `fill` them.

    An expression that consists of a single slot has neither.
    """

    type: Type
    closure: Closure | None = None
    fill: SlotFiller | None = None


class ClosureCompiler:
    """Compiles the expressions of one problem. A Python function is imported when it is first referenced."""

    def __init__(self, problem: Problem, loader: ModuleLoader) -> None:
        self._loader, self._types, self._functions = loader, TypeEnvironment(problem), get_functions(problem)
        self._input_indices = {variable.name: index for index, variable in enumerate(problem.inputs)}
        self._lets = {let.name: let for let in problem.lets}
        self._call_factories: dict[str, ClosureFactory] = {}
        self._calls_python = False

    def compile_expression(self, expression: ast.Expression) -> Closure:
        """Return the closure of an expression that has no slots.

        Where a Python function cannot be called, a result of a native type is missing, and any other result
        raises `UndefinedValueError`.
        """
        result_type, closure, _ = self.compile_fragment(expression, self._types.infer_type)
        assert closure is not None
        return _recover_as_missing(closure) if self._calls_python and result_type.is_native else closure

    def compile_fragment(
        self, body: ast.Expression, get_slot_type: Callable[[Any], Type], scope: Mapping[str, Fragment] = {}
    ) -> Fragment:
        """Compile `body`, which may have slots. `scope` has the fragments of the parameters that it uses."""

        def compile_node(node: ast.Expression, arguments: tuple[Fragment, ...]) -> Fragment:
            if isinstance(node, ast.NonterminalRef | ast.RandomTerminal):
                return Fragment(get_slot_type(node))
            if isinstance(node, ast.Parameter):
                return scope[node.name]
            if isinstance(node, ast.CompoundExpression):
                argument_types = tuple(argument.type for argument in arguments)
                return _apply_factory(*self._get_factory(node, argument_types), arguments)
            return Fragment(self._types.infer_type(node), self._compile_leaf(node))

        return ast.fold(body, compile_node)

    def _compile_body(self, body: ast.Expression, scope: Mapping[str, Fragment]) -> Closure:
        """Return the closure of a `fn` or `let` body, which lets an `UndefinedValueError` propagate."""
        closure = self.compile_fragment(body, self._types.infer_type, scope).closure
        assert closure is not None
        return closure

    def _compile_leaf(self, leaf: ast.Expression) -> Closure:
        """Return the closure of an input, a `let` reference, a `param` or a literal."""
        if isinstance(leaf, ast.Input):
            return itemgetter(self._input_indices[leaf.name])
        if isinstance(leaf, ast.LetRef):
            let = self._lets[leaf.name]
            if not isinstance(let.body, ast.PythonRef):
                return self._compile_body(let.body, {})
            convert = get_input_converter(let.type, f"`{let.body.reference}`")
            return _build_constant(convert(self._loader.load_object(let.body.reference)))
        if isinstance(leaf, ast.ParamValue):
            if not (leaf.levels and leaf.param.group):
                return _build_constant(leaf.value)
            index, by_level = self._input_indices[leaf.param.group], leaf.by_level
            return lambda row: (
                by_level.get(ast.format_label(row[index]), math.nan) if row[index] == row[index] else math.nan
            )
        assert isinstance(leaf, ast.Literal)
        return _build_constant(float(leaf.value) if type(leaf.value) is int else leaf.value)

    def _get_factory(
        self, node: ast.CompoundExpression, types: tuple[Type, ...]
    ) -> tuple[Type, ClosureFactory]:
        """Return the result type and the closure factory of `node`, whose arguments have these `types`."""
        if isinstance(node, ast.Template):
            converters = list(map(get_output_converter, types))

            def render_row(arguments: Sequence[Closure], row: InputRow) -> str:
                pairs = zip(converters, arguments, strict=True)
                return render_template(node, [str(convert(argument(row))) for convert, argument in pairs])

            return Type.TEXT, lambda *arguments: partial(render_row, arguments)
        if isinstance(node, ast.Call):
            function = self._functions[node.function]
            if function.name not in self._call_factories:
                self._call_factories[function.name] = self._compile_function(function)
            return function.return_type, self._call_factories[function.name]
        signature, semantics = OPERATORS[node.operator].resolve_overload(types), SEMANTICS[node.operator]
        assert signature is not None
        if signature.return_type is Type.INT and semantics.checks_int:
            return Type.INT, _append_int_check(semantics.scalar)
        if node.operator == "if" and not signature.return_type.is_native:
            return signature.return_type, lambda a, b, c: semantics.scalar(_require_condition(a), b, c)
        return signature.return_type, semantics.scalar

    def _compile_function(self, function: Function) -> ClosureFactory:
        """Return the factory of calls to `function`. Values are converted on their way to and from Python."""
        types = [parameter.type for parameter in function.parameters]
        if not isinstance(function.body, ast.PythonRef):
            parameters = enumerate(function.parameters)
            scope = {p.name: Fragment(p.type, _build_argument_getter(index)) for index, p in parameters}
            body = self._compile_body(function.body, scope)
            return lift_function(lambda *arguments: body(arguments), len(types))
        call, self._calls_python = self._loader.load_function(reference := function.body.reference), True
        factory = lift_function(call, len(types))
        if function.return_type in _INPUT_CONVERTERS:
            convert_result = get_input_converter(function.return_type, f"the result of `{reference}`")
            factory = lift_function(lambda *arguments: convert_result(call(*arguments)), len(types))
        if function.return_type is Type.INT:
            factory = _append_int_check(factory)
        if _OUTPUT_CONVERTERS.keys().isdisjoint(types):
            return factory
        convert_argument = partial(_convert_argument, reference)
        return lambda *arguments: factory(*map(convert_argument, arguments, types, strict=True))


class ProductionClosures:
    """Compiles each production once, and assembles a tree's closure without building its expression."""

    def __init__(self, grammar: CompiledGrammar, compiler: ClosureCompiler) -> None:
        self._grammar, self._compiler = grammar, compiler
        self._fragments: list[Fragment] = []
        self._value_compilers: dict[int, Callable[[float], Closure]] = {}  # by production
        self.compile_new_productions()

    def compile_new_productions(self) -> None:
        """Compile the productions that the grammar has gained since the last call."""
        grammar = self._grammar
        for index, body in enumerate(grammar.bodies[len(self._fragments) :], len(self._fragments)):
            self._fragments.append(self._compiler.compile_fragment(body, grammar.lowering.get_slot_type))
            if (value_kind := grammar.productions["value"][index]) == REAL_VALUE:
                self._value_compilers[index] = _build_constant
            elif value_kind:
                self._value_compilers[index] = partial(self._compile_value, ast.get_slots(body)[0])

    def _compile_value(self, terminal: Any, value: float) -> Closure:
        return self._compiler.compile_expression(self._grammar.decode_literal(terminal, value))

    def compile_derivation(self, productions: Sequence[int], values: Sequence[float]) -> Closure:
        """Return the closure of a tree, given the productions and values of its nodes in reverse preorder."""
        stack: list[Closure] = []
        fragments, value_compilers, push, pop = (
            self._fragments,
            self._value_compilers,
            stack.append,
            stack.pop,
        )
        for production, value in zip(productions, values, strict=True):
            _, closure, fill = fragments[production]
            if closure:
                push(closure)
                continue
            if production in value_compilers:
                push(value_compilers[production](value))
            if fill:
                push(fill(pop))
        return pop()


def _apply_factory(result_type: Type, factory: ClosureFactory, arguments: Sequence[Fragment]) -> Fragment:
    """Return the fragment that applies `factory` to `arguments`. Up to three bare slots take a fast path."""
    if all(argument.closure for argument in arguments):
        return Fragment(result_type, factory(*(argument.closure for argument in arguments)))
    if len(arguments) <= 3 and not any(argument.closure or argument.fill for argument in arguments):
        fillers: tuple[SlotFiller, ...] = (
            lambda pop: factory(pop()),
            lambda pop: factory(pop(), pop()),
            lambda pop: factory(pop(), pop(), pop()),
        )
        return Fragment(result_type, fill=fillers[len(arguments) - 1])

    def fill_slots(pop: Callable[[], Closure]) -> Closure:
        return factory(*[closure or (fill(pop) if fill else pop()) for _, closure, fill in arguments])

    return Fragment(result_type, fill=fill_slots)


def _append_int_check(factory: ClosureFactory) -> ClosureFactory:
    """Return a factory whose closures give a missing value where those of `factory` give no exact `int`."""
    return lambda *arguments: SEMANTICS["check_int"].scalar(factory(*arguments))


def _build_constant(value: object) -> Closure:
    return lambda _: value


def _build_argument_getter(index: int) -> Closure:
    """Return the closure of a function's parameter. It is no `itemgetter`, because that marks an input."""
    return lambda arguments: arguments[index]


def _convert_argument(reference: str, argument: Closure, parameter_type: Type) -> Closure:
    """Return a closure that converts `argument` for the Python function `reference`.

    The closure raises `UndefinedValueError` for a missing `int`, unless that is an input, which stays NaN.
    """
    if parameter_type is not Type.INT or isinstance(argument, itemgetter):
        return lift_function(get_output_converter(parameter_type), 1)(argument)

    def evaluate(row: InputRow) -> int:
        if not math.isfinite(number := argument(row)):
            raise UndefinedValueError(f"`{reference}` cannot be called: an `int` argument is undefined")
        return int(number)

    return evaluate


def _require_condition(condition: Closure) -> Closure:
    """Return a closure that raises where `condition` is missing, for an `if` whose type has no such value."""

    def evaluate(row: InputRow) -> Any:
        if (value := condition(row)) != value:
            raise UndefinedValueError("`if` cannot choose text or an opaque value: its condition is missing")
        return value

    return evaluate


def _recover_as_missing(closure: Closure) -> Closure:
    """Return a closure that gives NaN where `closure` raises `UndefinedValueError`."""

    def evaluate(row: InputRow) -> Any:
        try:
            return closure(row)
        except UndefinedValueError:
            return math.nan

    return evaluate


def get_output_converter(value_type: Type) -> Converter:
    """Return the function that converts a closure's value of `value_type` to what the user's code sees."""
    return _OUTPUT_CONVERTERS.get(value_type, lambda value: value)


def get_input_converter(value_type: Type, description: str) -> Converter:
    """Return the function that converts a value from the user's code to a closure's value of `value_type`.

    None is a missing value. For an unsuitable value the function raises `GramgpError`, naming `description`.
    """
    convert = _INPUT_CONVERTERS.get(value_type)

    def convert_value(value: Any) -> Any:
        if value is None and value_type.is_native:
            return math.nan
        try:
            return convert(value) if convert else value
        except ValueError, TypeError, OverflowError:
            expected = "true or false, or 1 or 0" if value_type is Type.BOOL else f"of type `{value_type}`"
            raise GramgpError(f"{description} must be {expected}, and is {reprlib.repr(value)}") from None

    return convert_value


_OUTPUT_CONVERTERS: dict[Type, Converter] = {
    Type.INT: lambda number: int(number) if math.isfinite(number) else number,
    Type.CATEGORY: lambda label: label if label == label else None,
}
_INPUT_CONVERTERS: dict[Type, Converter] = {
    Type.BOOL: lambda value: (False, True)[(0, 1).index(value)] if value == value else math.nan,
    Type.INT: float,
    Type.REAL: float,
    Type.CATEGORY: lambda value: ast.format_label(value) if value == value else math.nan,
    Type.TEXT: str.__str__,
}
