"""Exact operations on the representation of floats, and polynomial evaluation, for SIMD vectors.

Where AVX-512 has an instruction for an operation, other CPUs compute the same bits with integer arithmetic.
"""

import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from gramgp.compiler.jit.decorators import get_vector_register_bytes
from gramgp.compiler.simd.control_flow import concatenate_vectors, split_vector
from gramgp.compiler.simd.vector import SimdVector, fma, where


def select_by_precision[T](x: SimdVector, for_float32: T, for_float64: T) -> T:
    return for_float32 if x.dtype == np.float32 else for_float64


def get_float_format(x: SimdVector) -> tuple[int, int]:
    """Return the number of fraction bits and the exponent bias of the IEEE 754 format of `x`."""
    return select_by_precision(x, (23, 127), (52, 1023))


def view_bits(x: SimdVector) -> SimdVector:
    """Return the bits of `x` as unsigned integers."""
    return x.view(f"u{x.dtype.itemsize}")


def get_rounding_constant(x: SimdVector) -> float:
    """Return `c` such that, for small `y`, the low bits of `y + c` hold the integer nearest to `y`."""
    return select_by_precision(x, 1.5 * 2.0**23, 1.5 * 2.0**52)


def clamp_above(x: SimdVector, limit: float) -> SimdVector:
    """Return the minimum of `x` and `limit`. NaN is preserved."""
    return where(x > limit, limit, x)


def clamp_magnitude(x: SimdVector, limit: float) -> SimdVector:
    """Return `x` clamped to [-limit, limit]. NaN is preserved."""
    return clamp_above(where(x < -limit, -limit, x), limit)


def copysign(magnitude: SimdVector, sign: SimdVector) -> SimdVector:
    return magnitude.call_intrinsic("copysign", sign)


def evaluate_polynomial(x: SimdVector, coefficients: Sequence[float]) -> SimdVector:
    """Return the polynomial's value at `x` by Horner's rule. `coefficients` starts with the constant term."""
    result = x.broadcast(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _can_use_avx512(x: SimdVector) -> bool:
    return get_vector_register_bytes() == 64 and x.width * x.dtype.itemsize >= 64


def _call_avx512(name: str, *operands: SimdVector, immediates: Sequence[int] = ()) -> SimdVector:
    """Apply the AVX-512 instruction `name` to each register of `operands`, with no lane masked."""
    x = operands[0]
    width, int32, current_rounding = 64 // x.dtype.itemsize, ir.IntType(32), 4
    full_name = f"llvm.x86.avx512.mask.{name}.{select_by_precision(x, 'ps', 'pd')}.512"
    results = []
    for registers in zip(*(split_vector(operand, width) for operand in operands), strict=True):
        values = [register.value for register in registers]
        values += [*map(int32, immediates), values[0], ir.IntType(width)(-1), int32(current_rounding)]
        signature = ir.FunctionType(values[0].type, [value.type for value in values])
        function = cgutils.get_or_insert_function(x.builder.module, signature, full_name)
        results.append(SimdVector(x.builder, x.builder.call(function, values), x.dtype))
    return concatenate_vectors(results)


def ldexp(x: SimdVector, n: SimdVector) -> SimdVector:
    """Return `x * 2**n`, rounded once, for `x` near 1 and integral `n` up to 1.5 times the exponent range."""
    if _can_use_avx512(x):
        return _call_avx512("scalef", x, n)
    # 2**n may not be representable, so it is applied as two factors.
    fraction_bits, bias = get_float_format(x)
    exponent_sum = view_bits(n + (get_rounding_constant(x) + 2 * bias))
    first_exponent = exponent_sum >> 1
    for exponent in (first_exponent, exponent_sum - first_exponent):
        x *= (exponent << fraction_bits).view(x.dtype)
    return x


def split_exponent(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return `m` and `n` such that `x == m * 2**n` and `0.75 <= m < 1.5`.

    For zero and infinity, `n` is infinite and `m` is any number in that range. For negative `x`, one is NaN.
    """
    if _can_use_avx512(x):
        m = _call_avx512("getmant", x, immediates=[0b1111])  # in [0.75, 1.5), or NaN for negative x
        return m, _call_avx512("getexp", x) - _call_avx512("getexp", m)
    (shift, bias), rounding_constant = get_float_format(x), get_rounding_constant(x)
    is_subnormal = x < 2.0 ** (1 - bias)
    # The addition carries into the exponent exactly when the significand is at least 1.5.
    carried = view_bits(where(is_subnormal, x * 2.0**shift, x)) + 2 ** (shift - 1)
    m = ((carried & (2**shift - 1)) + view_bits(x.broadcast(0.75))).view(x.dtype)
    n = ((carried >> shift) | view_bits(x.broadcast(rounding_constant))).view(x.dtype)
    n -= where(is_subnormal, x.broadcast(rounding_constant + bias + shift), rounding_constant + bias)
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return m, where((x > 0) & (x < math.inf), n, special)
