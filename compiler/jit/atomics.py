"""Atomic operations for kernels that run on several threads at once."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def compare_and_swap(_: Any, pointer: Any, index: Any, expected: Any, value: Any) -> Any:
    """Write the float64 `value` to `pointer[index]` if that has the bits of `expected`; return if it had."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        pointer, index, *operands = values
        address = builder.bitcast(builder.gep(pointer, [index]), ir.IntType(64).as_pointer())
        old, new = (builder.bitcast(operand, ir.IntType(64)) for operand in operands)
        return builder.extract_value(builder.cmpxchg(address, old, new, "monotonic"), 1)

    return types.boolean(pointer, types.intp, types.float64, types.float64), emit_code
