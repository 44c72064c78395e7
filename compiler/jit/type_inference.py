"""Translates a Python function to Numba's IR in SSA form, and infers the types of its variables."""

import operator
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from numba import types
from numba.core import analysis, bytecode, interpreter, rewrites, ssa, typeinfer
from numba.core.registry import cpu_target
from numba.cpython.builtins import cast_int, do_minmax
from numba.extending import intrinsic


class TypedFunction(NamedTuple):
    """A function's IR, with the types of its variables and the signatures of its calls."""

    function_ir: Any
    variable_types: dict[str, Any]
    return_type: Any
    call_signatures: dict[Any, Any]


def _define_extremum(comparison: Callable[[Any, Any], Any]) -> Any:
    """Return the intrinsic of `min` if `comparison` is `<`, or of `max` if it is `>`."""

    def select_extremum(context: Any, *number_types: Any) -> Any:
        def emit_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
            numbers = [builder.extract_value(values[0], index) for index in range(len(number_types))]
            return do_minmax(context, builder, number_types, numbers, comparison)

        return context.unify_types(*number_types)(types.StarArgTuple(number_types)), emit_code

    return intrinsic(select_extremum)


# Numba would compile each of these builtins as a separate function, once for each signature.
_INTRINSICS = {int: cast_int, min: _define_extremum(operator.lt), max: _define_extremum(operator.gt)}


class _MemoizedContext:
    """Numba's typing context, with a cache. Without one, it tries every overload for each expression."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self.resolve_getattr, self.resolve_setitem = map(
            cache, (context.resolve_getattr, context.resolve_setitem)
        )
        self._resolve_call = cache(
            lambda callee, arguments, keywords: context.resolve_function_type(callee, arguments, {**keywords})
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, callee: Any, arguments: Any, keywords: Any) -> Any:
        return self._resolve_call(callee, tuple(arguments), frozendict(keywords))

    def resolve_value_type(self, value: Any) -> Any:
        return self._context.resolve_value_type(_INTRINSICS.get(value, value) if callable(value) else value)


typing_context = _MemoizedContext(cpu_target.typing_context)
_NOT_NONE = types.literal(0)  # Numba prunes a comparison with None only if the argument is None or a literal


@cache
def _translate_function(function: Callable[..., Any], none_pattern: tuple[Any, ...]) -> Any:
    """Return the IR of `function`, without the branches that `is None` excludes. Nothing modifies it.

    `none_pattern` holds the type of each argument that may be None, and `_NOT_NONE` for the others.
    """
    identity = bytecode.FunctionIdentity.from_function(function)
    function_ir = interpreter.Interpreter(identity).interpret(code := bytecode.ByteCode(identity))
    if types.none in none_pattern or any(instruction.opname.endswith("_NONE") for instruction in code):
        analysis.dead_branch_prune(function_ir, none_pattern)
    state = SimpleNamespace(func_ir=function_ir, typemap=None, calltypes=None)
    rewrites.rewrite_registry.apply("before-inference", state)  # marks constant indices and exponents
    return ssa.reconstruct_ssa(function_ir)


def infer_types(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> TypedFunction:
    """Return `function` typed for `argument_types`, or raise Numba's `TypingError`."""
    none_pattern = tuple(
        type_ if isinstance(type_, types.NoneType | types.Optional) else _NOT_NONE for type_ in argument_types
    )
    function_ir = _translate_function(function, none_pattern)
    typing_context.refresh()  # a module that was imported since the last call may have added functions
    warning_filter = SimpleNamespace(catch_warnings=lambda **_: nullcontext())
    inferer = typeinfer.TypeInferer(typing_context, function_ir, warning_filter)
    for index, name in enumerate(function_ir.arg_names):
        inferer.seed_argument(name, index, argument_types[index])
    target = cpu_target.target_context.target
    with typing_context.callstack.register(target, inferer, function_ir.func_id, argument_types):
        inferer.build_constraint()
        inferer.propagate()
        return TypedFunction(function_ir, *inferer.unify())
