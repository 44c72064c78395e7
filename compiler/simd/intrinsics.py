"""Raw pointers, unchecked slices, prefetching, bit operations and fused multiplication for kernels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
lazy from numba.np.arrayobj import populate_array

from gramgp.compiler.jit.calling_convention import get_array_field


def _emit_data_pointer(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    """Emit the data pointer of the array `values[0]`, cast to the return type of `signature`."""
    data = get_array_field(builder, values[0], "data")
    return builder.bitcast(data, context.get_value_type(signature.return_type))


@intrinsic  # type: ignore[untyped-decorator]
def get_pointer(_: Any, array: Any) -> Any:
    """Return a pointer to a contiguous `array`. It takes flat indices, without negative-index wraparound."""
    return types.CPointer(array.dtype)(array), _emit_data_pointer


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def get_row_pointer(_: Any, array: Any, width: Any) -> Any:
    """Return a pointer to the rows of a contiguous `array`, as tuples of the constant length `width`."""
    return types.CPointer(types.UniTuple(array.dtype, width.literal_value))(array, width), _emit_data_pointer


@intrinsic  # type: ignore[untyped-decorator]
def get_slice(_: Any, array: Any, start: Any, end: Any) -> Any:
    """Return `array[start:end]` of a contiguous vector. The bounds are neither wrapped nor clamped."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        view = context.make_array(array)(context, builder, values[0])
        view.data, view.nitems = builder.gep(view.data, [values[1]]), builder.sub(values[2], values[1])
        view.shape = cgutils.pack_array(builder, [view.nitems])
        return view._getvalue()

    return array(array, types.intp, types.intp), emit_code


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array[index]`. An `index` beyond the array is harmless."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        data = get_array_field(builder, values[0], "data")
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # for reading, to every level, as data
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return types.void(array, types.intp), emit_code


@intrinsic  # type: ignore[untyped-decorator]
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """Return `value.view(dtype)` of a scalar or a contiguous 1-D array. Numba's `view` is slow to compile."""
    item_type, is_array = dtype.instance_type, isinstance(value, types.Array)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        llvm_type = context.get_value_type(item_type)
        if not is_array:
            return builder.bitcast(values[0], llvm_type)
        item_size = cgutils.intp_t(item_type.bitwidth // 8)
        byte_count = builder.mul(*(get_array_field(builder, values[0], x) for x in ("nitems", "itemsize")))
        data = builder.bitcast(get_array_field(builder, values[0], "data"), llvm_type.as_pointer())
        view = context.make_array(signature.return_type)(context, builder)
        shape, strides = [builder.udiv(byte_count, item_size)], [item_size]
        populate_array(view, data, shape, strides, item_size, meminfo=None)
        return view._getvalue()

    return (item_type[::1] if is_array else item_type)(value, dtype), emit_code


@intrinsic  # type: ignore[untyped-decorator]
def count_ones(_: Any, word: Any) -> Any:
    """Return the number of set bits in a 64-bit `word`."""
    return types.int64(word), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic  # type: ignore[untyped-decorator]
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of a 64-bit `word`, or 64 if it is zero."""
    return types.int64(word), lambda context, builder, _, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Return `x * y + z` of three float64 scalars, rounded once."""
    return x(x, y, z), lambda context, builder, _, values: builder.fma(*values)
