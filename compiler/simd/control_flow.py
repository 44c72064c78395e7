"""Branches and loops on SIMD vectors, and ways to process a wide vector one register at a time."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core import cgutils

from gramgp.compiler.jit.decorators import get_vector_register_bytes
from gramgp.compiler.simd.vector import SimdVector, get_llvm_type, where

VectorFunction = Callable[..., SimdVector]


def split_vector(x: SimdVector, width: int) -> list[SimdVector]:
    """Return `x` as consecutive vectors of `width` lanes."""
    return [x.shuffle(x, range(start, start + width)) for start in range(0, x.width, width)]


def concatenate_vectors(vectors: Sequence[SimdVector]) -> SimdVector:
    """Return the lanes of `vectors` as one vector. Their number must be a power of two."""
    if not (half := len(vectors) // 2):
        return vectors[0]
    low, high = concatenate_vectors(vectors[:half]), concatenate_vectors(vectors[half:])
    return low.shuffle(high, range(2 * low.width))


def _emit_any(mask: SimdVector) -> ir.Value:
    """Emit a scalar boolean that is true if any lane of `mask` is set."""
    integer_type = ir.IntType(mask.width)
    return mask.builder.icmp_unsigned("!=", mask.builder.bitcast(mask.value, integer_type), integer_type(0))


def if_any(mask: SimdVector, if_set: VectorFunction, if_clear: VectorFunction) -> SimdVector:
    """Emit a branch to `if_set()` if any lane of `mask` is set (the unlikely case), else to `if_clear()`."""
    builder, results = mask.builder, []
    with builder.if_else(_emit_any(mask), likely=False) as branches:
        for branch, emit_branch in zip(branches, (if_set, if_clear), strict=True):
            with branch:
                results.append((emit_branch(), builder.block))
    merged = builder.phi(results[0][0].value.type)
    for result, block in results:
        merged.add_incoming(result.value, block)
    return SimdVector(builder, merged, result.dtype)


def while_any(condition: VectorFunction, step: VectorFunction, initial: SimdVector) -> SimdVector:
    """Emit a loop that applies `step` to each lane of `initial` for as long as `condition` holds for it."""
    builder, entry_block = initial.builder, initial.builder.block
    header, body, exit_block = (builder.append_basic_block() for _ in range(3))
    builder.branch(header)
    builder.position_at_end(header)
    x = SimdVector(builder, builder.phi(initial.value.type), initial.dtype)
    x.value.add_incoming(initial.value, entry_block)
    builder.cbranch(_emit_any(mask := condition(x)), body, exit_block)
    builder.position_at_end(body)
    x.value.add_incoming(where(mask, step(x), x).value, builder.block)
    builder.branch(header)
    builder.position_at_end(exit_block)
    return x


def apply_out_of_line(name: str, function: VectorFunction, *arguments: SimdVector) -> SimdVector:
    """Return `function(*arguments)`, computed by a separate loop over registers, so it is compiled only once.

    `name` identifies the loop in the machine code, and must be unique to `function`.
    """
    x, builder, register_bytes = arguments[0], arguments[0].builder, get_vector_register_bytes()
    width, count_type = min(x.width, register_bytes // x.dtype.itemsize), ir.IntType(32)
    register_pointer = get_llvm_type(x.dtype, width).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [count_type] + [register_pointer] * len(arguments))
    loop = cgutils.get_or_insert_function(builder.module, signature, f"gramgp.{name}.{x.dtype}.{width}")
    if loop.is_declaration:
        loop.linkage = "linkonce_odr"
        loop.attributes.add("noinline")
        inner = ir.IRBuilder(loop.append_basic_block())
        with cgutils.for_range(inner, loop.args[0]) as iteration:
            addresses = [inner.gep(start, [iteration.index]) for start in loop.args[1:]]
            result = function(*(SimdVector(inner, inner.load(address), x.dtype) for address in addresses))
            inner.store(result.value, addresses[0])
        inner.ret_void()
    with builder.goto_entry_block():
        buffers = [builder.alloca(x.value.type) for _ in arguments]
    for buffer, argument in zip(buffers, arguments, strict=True):
        buffer.align = register_bytes
        builder.store(argument.value, buffer, register_bytes)
    starts = [builder.bitcast(buffer, register_pointer) for buffer in buffers]
    builder.call(loop, [count_type(x.width // width), *starts])
    return SimdVector(builder, builder.load(buffers[0], align=register_bytes), x.dtype)


def apply_inline(name: str, function: VectorFunction, x: SimdVector) -> SimdVector:
    """Return `function(x)`, inlined except with 16-byte registers, where `fma` may be a library call."""
    return function(x) if get_vector_register_bytes() > 16 else apply_out_of_line(name, function, x)
