"""`SimdVector`, whose Python operators emit LLVM vector instructions.

A function of vectors is traced: it runs while Numba compiles its caller, and its instructions are inlined
there. Nothing is reassociated or contracted, so a lane's result is the same for every width and CPU.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import frozen
from llvmlite import ir
from numba.core import cgutils

BOOL = np.dtype(np.bool_)


def get_llvm_type(dtype: np.dtype[Any], width: int) -> ir.VectorType:
    """Return the LLVM type of a vector of `width` lanes of `dtype`."""
    if dtype.kind == "f":
        return ir.VectorType(ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType(), width)
    return ir.VectorType(ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize), width)


def broadcast_scalar(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    """Emit an LLVM vector that has `scalar` in each of `width` lanes."""
    index_type = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(scalar.type, width)(ir.Undefined), scalar, index_type(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index_type, width)(None))


def _define_binary(for_floats: str, for_integers: str, swap: bool = False) -> VectorMethod:
    """Return a method that calls the named `IRBuilder` method, with its operands reversed if `swap`."""

    def method(self: SimdVector, other: Operand) -> SimdVector:
        operands = (self.value, self.broadcast(other).value)
        emit = getattr(self.builder, for_floats if self.is_float else for_integers)
        return SimdVector(self.builder, emit(*operands[:: -1 if swap else 1]), self.dtype)

    return method


def _define_comparison(symbol: str) -> VectorMethod:
    """Return a method that emits the comparison `symbol` and returns a mask. Only `!=` is true for NaN."""

    def method(self: SimdVector, other: Operand) -> SimdVector:
        for_floats = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        for_integers = self.builder.icmp_unsigned if self.dtype.kind == "u" else self.builder.icmp_signed
        compare = for_floats if self.is_float else for_integers
        return SimdVector(self.builder, compare(symbol, self.value, self.broadcast(other).value), BOOL)

    return method


@frozen(eq=False)
class SimdVector:
    """An LLVM vector of floats, integers or booleans (a mask) in the function that `builder` is emitting."""

    builder: ir.IRBuilder
    value: ir.Value
    dtype: np.dtype[Any]

    @property
    def width(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def broadcast(self, other: Operand) -> SimdVector:
        """Return `other` if it is a vector, or else a vector of this width and dtype filled with it."""
        if isinstance(other, SimdVector):
            return other
        number = self.value.type.element(self.dtype.type(other).item())
        return SimdVector(self.builder, broadcast_scalar(self.builder, number, self.width), self.dtype)

    def view(self, dtype: Any) -> SimdVector:
        """Return the same bits, reinterpreted as `dtype`, which must have the same size."""
        llvm_type = get_llvm_type(dtype := np.dtype(dtype), self.width)
        return SimdVector(self.builder, self.builder.bitcast(self.value, llvm_type), dtype)

    def astype(self, dtype: Any) -> SimdVector:
        """Convert floats to floats of another size or to signed integers, or signed integers to floats."""
        dtype = np.dtype(dtype)
        resize = self.builder.fpext if dtype.itemsize > self.dtype.itemsize else self.builder.fptrunc
        conversions = {"ff": resize, "if": self.builder.sitofp, "fi": self.builder.fptosi}
        convert = conversions[self.dtype.kind + dtype.kind]
        return SimdVector(self.builder, convert(self.value, get_llvm_type(dtype, self.width)), dtype)

    def shuffle(self, other: SimdVector, indices: range) -> SimdVector:
        """Return the lanes at `indices` of the concatenation of this vector and `other`."""
        mask = ir.VectorType(ir.IntType(32), len(indices))(list(indices))
        return SimdVector(
            self.builder, self.builder.shuffle_vector(self.value, other.value, mask), self.dtype
        )

    def call_intrinsic(self, name: str, *others: Operand) -> SimdVector:
        """Apply the element-wise LLVM intrinsic `name`, such as "sqrt", to this vector and `others`."""
        llvm_type = self.value.type
        full_name = f"llvm.{name}.v{self.width}{llvm_type.element.intrinsic_name}"
        signature = ir.FunctionType(llvm_type, [llvm_type] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        arguments = [self.value, *(self.broadcast(other).value for other in others)]
        return SimdVector(self.builder, self.builder.call(function, arguments), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a SimdVector cannot be converted to bool: use `where`")

    def __neg__(self) -> SimdVector:
        value = self.builder.fneg(self.value) if self.is_float else self.builder.neg(self.value)
        return SimdVector(self.builder, value, self.dtype)

    def __invert__(self) -> SimdVector:
        return self ^ -1

    def __abs__(self) -> SimdVector:
        return self.call_intrinsic("fabs")

    def __rshift__(self, count: Operand) -> SimdVector:
        shift = self.builder.lshr if self.dtype.kind == "u" else self.builder.ashr
        return SimdVector(self.builder, shift(self.value, self.broadcast(count).value), self.dtype)

    __add__ = __radd__ = _define_binary("fadd", "add")
    __mul__ = __rmul__ = _define_binary("fmul", "mul")
    __sub__, __rsub__ = _define_binary("fsub", "sub"), _define_binary("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _define_binary("fdiv", ""), _define_binary("fdiv", "", swap=True)
    __and__, __or__ = _define_binary("", "and_"), _define_binary("", "or_")
    __xor__, __lshift__ = _define_binary("", "xor"), _define_binary("", "shl")
    __lt__, __le__, __gt__, __ge__ = map(_define_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _define_comparison("=="), _define_comparison("!=")  # type: ignore[assignment]


Operand = SimdVector | float
VectorMethod = Callable[[SimdVector, Any], SimdVector]


def where(mask: SimdVector, if_true: Operand, if_false: Operand) -> SimdVector:
    """Return `if_true` in the lanes where `mask` is set, else `if_false`. At least one must be a vector."""
    vector = if_true if isinstance(if_true, SimdVector) else if_false
    assert isinstance(vector, SimdVector)
    value = mask.builder.select(mask.value, vector.broadcast(if_true).value, vector.broadcast(if_false).value)
    return SimdVector(mask.builder, value, vector.dtype)


def fma(a: SimdVector, b: Operand, c: Operand) -> SimdVector:
    """Return `a * b + c` with a single rounding, on every CPU."""
    return a.call_intrinsic("fma", b, c)


def maximum(a: SimdVector, b: Operand) -> SimdVector:
    """Return the element-wise maximum, which is NaN where either operand is."""
    return where((a >= b) | (a != a), a, b)
