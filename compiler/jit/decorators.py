"""Decorators that compile kernels and their helper functions."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable
from functools import cache
from typing import Any, cast

from numba import _dynfunc, types
from numba.core import errors
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import infer_global
from numba.extending import models, register_model

from gramgp.compiler.jit.back_end import Linkage, load_object_code
from gramgp.compiler.jit.compile_timer import pause_clock
from gramgp.compiler.jit.disk_cache import DiskCache
lazy from gramgp.compiler.jit.specialization import compile_function, specialize_function


def get_machine_code(function: Callable[..., Any], linkage: Linkage, argument_types: tuple[Any, ...]) -> int:
    """Return the address of `function` for `argument_types`, from the disk cache or by compiling it."""
    with pause_clock(), global_compiler_lock:
        disk_cache = DiskCache(function)
        if (objects := disk_cache.load(argument_types)) is None:
            objects = compile_function(function, linkage, argument_types)
            disk_cache.save(argument_types, objects)
        return load_object_code(objects)


def _widen_type(numba_type: Any) -> Any:
    """Return the type that a subroutine receives for `numba_type`, so that it is seldom compiled twice."""
    numba_type = types.unliteral(numba_type)
    return types.int64 if isinstance(numba_type, types.Integer) and numba_type.bitwidth < 64 else numba_type


class _HelperType(types.Callable, types.Opaque):  # type: ignore[misc]
    """The Numba type of a function that kernels can call."""

    def __init__(self, function: Callable[..., Any], linkage: Linkage) -> None:
        self.function, self.linkage = function, linkage
        super().__init__(f"{function.__module__}.{function.__qualname__}")

    @property
    def key(self) -> object:
        return self.function

    def get_call_type(self, context: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Return the signature of a call. Constant arguments specialize a function only if it needs them."""
        parameters = inspect.signature(self.function, annotation_format=Format.STRING)
        (call := parameters.bind(*arguments, **keywords)).apply_defaults()
        arguments = tuple(
            x if isinstance(x, types.Type) else context.resolve_value_type(x) for x in call.args
        )
        generalize = types.unliteral if self.linkage is Linkage.INLINE else _widen_type
        try:
            callee = specialize_function(self.function, self.linkage, tuple(map(generalize, arguments)))
        except errors.TypingError:
            callee = specialize_function(self.function, self.linkage, arguments)
        return callee.signature.replace(pysig=parameters)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, signature: Any) -> object:
        return self.function


register_model(_HelperType)(models.OpaqueModel)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """A callable that selects machine code by the types of its arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True})
        self._entry_points: dict[tuple[Any, ...], Any] = {}

    @property
    def _numba_type_(self) -> _HelperType:
        return _HelperType(self.py_func, Linkage.SUBROUTINE)

    def compile(self, argument_types: tuple[Any, ...]) -> Any:
        """Return a Python function for `argument_types`. The base class calls this if it has none."""
        with pause_clock(), global_compiler_lock:
            if argument_types not in self._entry_points:
                address = get_machine_code(self.py_func, Linkage.KERNEL, argument_types)
                module = sys.modules[self.__module__]
                environment = _dynfunc.Environment(vars(module))
                entry_point = _dynfunc.make_function(module, self.__name__, "", address, environment, None)
                self._insert([type_._code for type_ in argument_types], entry_point, False)
                self._entry_points[argument_types] = entry_point
            return self._entry_points[argument_types]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` a kernel: compiled on its first call, cached on disk, and run without the GIL."""
    return cast(Function, _Kernel(function))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels, and inline it at every call site."""
    infer_global(function, _HelperType(function, Linkage.INLINE))
    return function


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels as separate machine code, which all its callers share."""
    infer_global(function, _HelperType(function, Linkage.SUBROUTINE))
    return function


def hot[Function: Callable[..., Any]](function: Function) -> Function:
    """Optimize a kernel or subroutine fully, as the search spends its time there. Apply this first."""
    vars(function)["is_hot"] = True
    return function


@cache
def get_vector_register_bytes() -> int:
    """Return the size of a vector register on the CPU that Numba compiles for."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16
