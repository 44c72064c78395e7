"""`x // y` and `x % y` on SIMD vectors, with the same results as NumPy and Python."""

import math

from gramgp.compiler.maths.float_primitives import copysign, get_float_format, ldexp, split_exponent
from gramgp.compiler.simd.control_flow import apply_out_of_line, while_any
from gramgp.compiler.simd.numba_extension import simd_function
from gramgp.compiler.simd.vector import SimdVector, fma, where


def _subtract_multiples(dividend: SimdVector, divisor: SimdVector) -> SimdVector:
    """Return the exact remainder of non-negative operands whose rounded quotient is off by at most one."""
    remainder = fma(-(dividend / divisor).call_intrinsic("floor"), divisor, dividend)
    return where(dividend < divisor, dividend, where(remainder < 0, remainder + divisor, remainder))


def _compute_fmod(x: SimdVector, y: SimdVector) -> SimdVector:
    """Return C's `fmod(x, y)`, which has the sign of `x`. A huge quotient is reduced by long division."""
    divisor, step_bits = abs(y), get_float_format(x)[0] - 2

    def has_huge_quotient(dividend: SimdVector) -> SimdVector:
        return (dividend > divisor * 2.0 ** (step_bits + 1)) & (dividend < math.inf) & (divisor > 0)

    def reduce_dividend(dividend: SimdVector) -> SimdVector:
        scaled_divisor = ldexp(split_exponent(divisor)[0], split_exponent(dividend)[1] - step_bits)
        return _subtract_multiples(dividend, scaled_divisor)

    return copysign(_subtract_multiples(while_any(has_huge_quotient, reduce_dividend, abs(x)), divisor), x)


def _has_opposite_sign(remainder: SimdVector, y: SimdVector) -> SimdVector:
    return (remainder != 0) & ((remainder < 0) ^ (y < 0))


def _compute_modulo(x: SimdVector, y: SimdVector) -> SimdVector:
    """Return `x % y`, which has the sign of `y`."""
    remainder = _compute_fmod(x, y)
    return copysign(where(_has_opposite_sign(remainder, y), remainder + y, remainder), y)


def _compute_floor_quotient(x: SimdVector, y: SimdVector) -> SimdVector:
    """Return `x // y`, consistent with `x % y`. Where `y` is zero, the result is `x / y`."""
    remainder = _compute_fmod(x, y)
    quotient = (x - remainder) / y
    quotient = where(_has_opposite_sign(remainder, y), quotient - 1, quotient)
    floored, ratio = quotient.call_intrinsic("floor"), x / y
    return where(y == 0, ratio, copysign(where(quotient - floored > 0.5, floored + 1, floored), ratio))


@simd_function
def modulo(x: SimdVector, y: SimdVector) -> SimdVector:
    return apply_out_of_line("modulo", _compute_modulo, x, y)


@simd_function
def floor_divide(x: SimdVector, y: SimdVector) -> SimdVector:
    return apply_out_of_line("floor_divide", _compute_floor_quotient, x, y)
