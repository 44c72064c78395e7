"""The interpreter's register file as a Numba type, and the intrinsic by which kernels call an interpreter.

An instruction is five int32 values: an opcode, the output location and three operand locations. A location
holds one vector. A non-negative location is a slot of the workspace. A negative one is a column of the
current block of rows, counted back from the end of the block.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, models, register_model
from numba.np.numpy_support import from_dtype

from gramgp.compiler.jit.calling_convention import emit_call, get_function_type
from gramgp.compiler.simd.numba_extension import SimdVectorType

INSTRUCTION_FIELDS = 5
CODE_POINTER = types.CPointer(types.UniTuple(types.int32, INSTRUCTION_FIELDS))


class RegisterFileType(types.Type):  # type: ignore[misc]
    """A pair of pointers, to the end of a block and to the slots. Indexing by a location gives a vector."""

    def __init__(self, vector_type: SimdVectorType) -> None:
        self.item_type = vector_type
        self.fields = [(name, types.CPointer(from_dtype(vector_type.element))) for name in ("block", "slots")]
        super().__init__(f"RegisterFile({vector_type})")


register_model(RegisterFileType)(lambda manager, owner: models.StructModel(manager, owner, owner.fields))


@infer_global(operator.getitem)
class _GetItemTemplate(AbstractTemplate):  # type: ignore[misc]
    """The typing rule of `registers[location]`."""

    def generic(self, arguments: tuple[Any, ...], keywords: object) -> Any:
        owner = arguments[0]
        return owner.item_type(owner, types.intp) if isinstance(owner, RegisterFileType) else None


@infer_global(operator.setitem)
class _SetItemTemplate(AbstractTemplate):  # type: ignore[misc]
    """The typing rule of `registers[slot] = vector`."""

    def generic(self, arguments: tuple[Any, ...], keywords: object) -> Any:
        owner = arguments[0]
        return types.void(owner, types.intp, owner.item_type) if isinstance(owner, RegisterFileType) else None


def _emit_address(builder: ir.IRBuilder, base: ir.Value, location: ir.Value, signature: Any) -> ir.Value:
    """Return a pointer to the vector that is `location` vectors from `base`."""
    vector_type = signature.args[0].item_type
    start = builder.gep(base, [builder.mul(location, location.type(vector_type.width))])
    return builder.bitcast(start, vector_type.llvm_type.as_pointer())


@lower_builtin(operator.getitem, RegisterFileType, types.intp)  # type: ignore[untyped-decorator]
def _emit_load(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    """Emit a load from the block if the location is negative, and from the slots otherwise."""
    registers, location = values
    base = builder.select(cgutils.is_neg_int(builder, location), *cgutils.unpack_tuple(builder, registers, 2))
    return builder.load(_emit_address(builder, base, location, signature), align=4)


@lower_builtin(operator.setitem, RegisterFileType, types.intp, SimdVectorType)  # type: ignore[untyped-decorator]
def _emit_store(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
    """Emit a store to a slot. The block is never written."""
    registers, slot, vector = values
    address = _emit_address(builder, builder.extract_value(registers, 1), slot, signature)
    builder.store(vector, address, align=4)


@intrinsic  # type: ignore[untyped-decorator]
def call_interpreter(_: Any, address: Any, code: Any, length: Any, blocks: Any, end: Any, slots: Any) -> Any:
    """Run `length` instructions of `code` on the block that ends at flat index `end` of `blocks`."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        address, code, length, blocks, end, slots = values
        registers = cgutils.make_anonymous_struct(builder, [builder.gep(blocks, [end]), slots])
        function_type = get_function_type(cgutils.voidptr_t, [code.type, length.type, registers.type])
        emit_call(
            builder,
            builder.inttoptr(address, function_type.as_pointer()),
            builder.function.args[1],
            [code, length, registers],
        )

    return types.void(types.intp, CODE_POINTER, types.intp, blocks, types.intp, slots), emit_code
