"""Compiles a function for given argument types, together with the functions that it calls.

Numba's pipeline optimizes each function, emits its machine code, and does both again in every caller. Here
an inline function is only lowered, and LLVM runs once for each kernel and each subroutine.
"""

import gc
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from llvmlite import ir
from numba.core import cgutils, config
from numba.core.compiler import Flags
from numba.core.targetconfig import ConfigStack

from gramgp.compiler.jit import calling_convention
from gramgp.compiler.jit.back_end import Linkage, compile_object_code
from gramgp.compiler.jit.compile_timer import on_compile
from gramgp.compiler.jit.lowering import FunctionLowering, get_target_context
from gramgp.compiler.jit.type_inference import infer_types

SWITCH_SECONDS = 1e-4  # the back end's thread waits this long for the GIL after each of its calls to LLVM


@cache
def _get_empty_module() -> ir.Module:
    """Return a module for this machine. Creating each one so would wait for the back end's lock on LLVM."""
    return get_target_context().create_module("empty")


class Specialization:
    """A function with the types of its arguments. Each later stage runs when it is first needed."""

    def __init__(self, function: Callable[..., Any], linkage: Linkage, argument_types: Sequence[Any]) -> None:
        self.linkage, self._typed = linkage, infer_types(function, tuple(argument_types))
        self.signature = self._typed.return_type(*argument_types)
        digest = hashlib.sha256(repr((linkage, argument_types)).encode()).hexdigest()[:16]
        self.symbol = f"{function.__module__}.{function.__qualname__}.{digest}"
        self._callees: dict[Specialization, None] = {}
        self._libraries: dict[Any, None] = {}
        if linkage is not Linkage.INLINE:
            on_compile.get()(function.__name__)
            self._object_code = self._start_back_end(hasattr(function, "is_hot"))

    def add_linking_library(self, library: Any) -> None:
        """Record the code of a builtin that Numba has compiled. Numba's context calls this."""
        self._libraries[library] = None

    def collect_objects(self) -> dict[str, bytes]:
        """Return the object code that this function needs, by symbol. Its own is last."""
        functions = [x for x in self._list_callees(True, {}) if x.linkage is not Linkage.INLINE]
        return {function.symbol: function._object_code.result() for function in functions}

    def _start_back_end(self, is_hot: bool) -> Future[bytes]:
        """Compile this function and its inline callees in a thread while its caller is translated."""
        functions = self._list_callees(False, {})
        libraries = {library: None for function in functions for library in function._libraries}
        sources = [*functions.values(), *(str(library._get_module_for_linking()) for library in libraries)]
        executor = ThreadPoolExecutor(1)
        future = executor.submit(compile_object_code, sources, self.symbol, is_hot)
        executor.shutdown(wait=False)
        return future

    def _list_callees(
        self, has_subroutines: bool, sources: dict[Specialization, str]
    ) -> dict[Specialization, str]:
        """Add the LLVM IR of this function to `sources`, after that of its direct and indirect callees."""
        source = self._source
        for callee in self._callees:
            if callee not in sources and (has_subroutines or callee.linkage is Linkage.INLINE):
                callee._list_callees(has_subroutines, sources)
        sources[self] = source
        return sources

    @cached_property
    def _source(self) -> str:
        """The LLVM IR of this function alone. Emitting it finds `_callees` and `_libraries`."""
        context, is_kernel = get_target_context(), self.linkage is Linkage.KERNEL
        module, template = ir.Module(self.symbol), _get_empty_module()
        module.triple, module.data_layout = template.triple, template.data_layout
        function = self._declare_function(module, f"{self.symbol}.body" if is_kernel else self.symbol)
        with context.push_code_library(self):
            FunctionLowering(function, self._typed, self._emit_call).lower()
            if is_kernel:
                calling_convention.emit_python_wrapper(context, function, self.signature, self.symbol)
        return str(module)

    def _declare_function(self, module: ir.Module, name: str) -> ir.Function:
        result_type, *parameter_types = map(
            get_target_context().get_value_type, (self.signature.return_type, *self.signature.args)
        )
        is_inline = self.linkage is Linkage.INLINE
        return calling_convention.declare_function(module, name, result_type, parameter_types, is_inline)

    def _emit_call(
        self, builder: ir.IRBuilder, helper: Any, signature: Any, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        callee = specialize_function(helper.function, helper.linkage, signature.args)
        self._callees[callee] = None
        function = builder.module.globals.get(callee.symbol) or callee._declare_function(
            builder.module, callee.symbol
        )
        status, result = calling_convention.emit_call(builder, function, builder.function.args[1], arguments)
        with builder.if_then(cgutils.is_true(builder, status), likely=False):
            builder.ret(status)
        return result


specialize_function = cache(Specialization)


@contextmanager
def _configure_process() -> Iterator[None]:
    """Change the settings of Python and Numba that would slow or break a compilation, and restore them."""
    was_collecting, switch_seconds = gc.isenabled(), sys.getswitchinterval()
    user_options = config.DISABLE_JIT, config.BOUNDSCHECK
    gc.disable()  # the IR is many small objects, which stay alive
    sys.setswitchinterval(SWITCH_SECONDS)
    config.DISABLE_JIT, config.BOUNDSCHECK = False, None  # they are meant for the user's own Numba code
    try:
        yield
    finally:
        config.DISABLE_JIT, config.BOUNDSCHECK = user_options
        sys.setswitchinterval(switch_seconds)
        if was_collecting:
            gc.enable()


def compile_function(
    function: Callable[..., Any], linkage: Linkage, argument_types: tuple[Any, ...]
) -> dict[str, bytes]:
    """Return the object code that `function` needs for `argument_types`, by symbol. Its own is last."""
    flags = Flags()
    flags.nrt, flags.error_model = False, "numpy"  # for the builtins that Numba compiles
    with _configure_process():
        get_target_context()  # loads Numba's typing rules
        with ConfigStack().enter(flags):
            return specialize_function(function, linkage, argument_types).collect_objects()
