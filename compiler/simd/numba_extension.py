"""Makes SIMD vectors a Numba type, which kernels can hold in variables, load, store and reduce."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, models, register_model
from numba.np.numpy_support import as_dtype, from_dtype

from gramgp.compiler.jit.calling_convention import get_array_field
from gramgp.compiler.simd.vector import SimdVector, broadcast_scalar, fma, get_llvm_type, maximum, where


class SimdVectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a vector of `width` lanes, each of the dtype `element`."""

    def __init__(self, element: np.dtype[Any], width: int) -> None:
        self.element, self.width, self.llvm_type = element, width, get_llvm_type(element, width)
        super().__init__(f"SimdVector({element}, {width})")


register_model(SimdVectorType)(lambda manager, owner: models.PrimitiveModel(manager, owner, owner.llvm_type))


def simd_function[Function: Callable[..., SimdVector]](function: Function) -> Function:
    """Register a function of `SimdVector`s so that kernels can call it. Scalar arguments are broadcast."""

    def trace_function(builder: ir.IRBuilder, argument_types: Any, values: Any) -> SimdVector:
        """Emit the LLVM IR of `function` on `values`, with scalars broadcast to vectors."""
        first = next(type_ for type_ in argument_types if isinstance(type_, SimdVectorType))
        arguments = [
            SimdVector(builder, value, type_.element)
            if isinstance(type_, SimdVectorType)
            else SimdVector(builder, broadcast_scalar(builder, value, first.width), first.element)
            for type_, value in zip(argument_types, values, strict=True)
        ]
        return function(*arguments)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return trace_function(builder, signature.args, values).value

    class Template(AbstractTemplate):  # type: ignore[misc]
        """The typing rule of `function`. It finds the result type by tracing into a temporary module."""

        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: object) -> Any:
            """Register the lowering of a call and return its signature; None if no argument is a vector."""
            if not (vectors := [type_ for type_ in arguments if isinstance(type_, SimdVectorType)]):
                return None
            traced = [type_ if type_ in vectors else vectors[0] for type_ in arguments]
            trial_type = ir.FunctionType(ir.VoidType(), [type_.llvm_type for type_ in traced])
            trial = ir.Function(ir.Module(), trial_type, "trial")
            result = trace_function(ir.IRBuilder(trial.append_basic_block()), traced, trial.args)
            parameters = [
                type_ if type_ in vectors else from_dtype(vectors[0].element) for type_ in arguments
            ]
            lower_builtin(function, *parameters)(emit_code)
            return SimdVectorType(result.dtype, result.width)(*parameters)

    infer_global(function, types.Function(Template))
    return function


for _name in "add sub mul truediv neg and_ or_ xor invert lt le gt ge eq ne".split():  # noqa: SIM905
    simd_function(getattr(operator, _name))
for _function in (abs, fma, maximum, where):
    simd_function(_function)


def _emit_address(builder: ir.IRBuilder, memory: Any, values: Any, vector: Any) -> ir.Value:
    """Return a pointer to a `vector` at flat index `values[1]` of the array or pointer `values[0]`."""
    is_array = isinstance(memory, types.Array)
    start = get_array_field(builder, values[0], "data") if is_array else values[0]
    return builder.bitcast(builder.gep(start, [values[1]]), vector.llvm_type.as_pointer())


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def load_vector(_: Any, memory: Any, index: Any, width: Any) -> Any:
    """Return `width` elements (a constant) of a contiguous array or pointer, from the flat `index`."""
    vector = SimdVectorType(as_dtype(memory.dtype), width.literal_value)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        address = _emit_address(builder, memory, values, vector)
        return builder.load(address, align=vector.element.itemsize)

    return vector(memory, types.intp, width), emit_code


@intrinsic  # type: ignore[untyped-decorator]
def store_vector(_: Any, memory: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to a contiguous array or pointer of the same dtype, from the flat `index`."""
    assert as_dtype(memory.dtype) == vector.element

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        address = _emit_address(builder, memory, values, vector)
        builder.store(values[2], address, vector.element.itemsize)

    return types.void(memory, types.intp, vector), emit_code


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def splat_scalar(_: Any, number: Any, width: Any) -> Any:
    """Return a vector that has `number` in each of its lanes. `width` is constant."""
    number, lane_count = types.unliteral(number), width.literal_value
    signature = SimdVectorType(as_dtype(number), lane_count)(number, width)
    return signature, lambda context, builder, _, values: broadcast_scalar(builder, values[0], lane_count)


@intrinsic  # type: ignore[untyped-decorator]
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, adding halves repeatedly, in the same order on every CPU."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        sums = SimdVector(builder, values[0], vector.element)
        while (half := sums.width // 2) > 0:
            sums = sums.shuffle(sums, range(half)) + sums.shuffle(sums, range(half, 2 * half))
        return builder.extract_element(sums.value, ir.IntType(32)(0))

    return from_dtype(vector.element)(vector), emit_code


@intrinsic  # type: ignore[untyped-decorator]
def pack_lanes(_: Any, mask: Any) -> Any:
    """Return an int64 whose bit `i` is lane `i` of the Boolean vector `mask`, which has under 64 lanes."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), emit_code
