"""`x ** y` and `log10` on SIMD vectors, from a logarithm in higher precision than that of the result."""

import math
from fractions import Fraction
from functools import partial

import numpy as np

import gramgp.compiler.maths.exponential as exponential
from gramgp.compiler.maths.exponential import LN2, compute_exp, compute_log, get_ln2_residual
from gramgp.compiler.maths.float_primitives import copysign, evaluate_polynomial, ldexp, split_exponent
from gramgp.compiler.simd.control_flow import apply_out_of_line
from gramgp.compiler.simd.numba_extension import simd_function
from gramgp.compiler.simd.vector import SimdVector, fma, where

DoubleDouble = tuple[SimdVector, SimdVector]  # a rounded value and its rounding error
_ATANH = [Fraction(2, 2 * k + 1) for k in range(14)]  # 2 * atanh(s) / s in powers of s**2
_LOG10_E = 0.4342944819032518, 1.098319650216765e-17  # in double-double precision


def _add_extended(larger: DoubleDouble, smaller: DoubleDouble) -> DoubleDouble:
    """Return the sum of two double-double numbers, of which the first has the larger magnitude."""
    total = larger[0] + smaller[0]
    return total, (larger[0] - total) + smaller[0] + (larger[1] + smaller[1])


def _multiply_extended(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    product = a[0] * b[0]
    return product, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -product)))


def _compute_extended_log(x: SimdVector) -> DoubleDouble:
    """Return `log(x)` in double-double precision, from the Taylor series of atanh."""
    m, n = split_exponent(x)
    f, divisor = m - 1, m + 1
    ratio = f / divisor
    s = ratio, fma(-ratio, f, fma(ratio, -2, f)) / divisor
    square = _multiply_extended(s, s)
    # Only the first three terms of the series are large enough to need extended precision.
    series = evaluate_polynomial(square[0], [float(term) for term in _ATANH[3:]]), x.broadcast(0)
    for term in reversed(_ATANH[:3]):
        constant = x.broadcast(float(term)), x.broadcast(float(term - Fraction(float(term))))
        series = _add_extended(constant, _multiply_extended(square, series))
    ln2 = x.broadcast(LN2), x.broadcast(get_ln2_residual(x))
    return _add_extended(_multiply_extended((n, x.broadcast(0)), ln2), _multiply_extended(s, series))


def _compute_extended_exp(x: DoubleDouble) -> SimdVector:
    """Return the exponential of a double-double number, rounded to float64."""
    high = exponential.clamp_exp_argument(x[0])
    n = exponential.count_ln2_multiples(high)
    r, residual = fma(n, -LN2, high), fma(n, -get_ln2_residual(n), where(high == x[0], x[1], 0))
    head, tail = _add_extended((r.broadcast(1), r.broadcast(0)), (r, r * r * exponential.compute_exp_tail(r)))
    return ldexp(head + fma(head + tail, residual, tail), n)


def _compute_power(x: SimdVector, y: SimdVector, is_extended: bool = True) -> SimdVector:
    """Return `x ** y`, with the special values of C99's `pow`."""
    base = abs(x)
    if not is_extended:
        result = compute_exp(y * compute_log(base))
    elif x.dtype == np.float32:
        result = compute_exp(y.astype(np.float64) * compute_log(base.astype(np.float64))).astype(x.dtype)
    else:
        result = _compute_extended_exp(_multiply_extended((y, y.broadcast(0)), _compute_extended_log(base)))
    result = where((y == 0) | (base == 1), 1, result)
    is_integer = y.call_intrinsic("floor") == y
    is_odd = is_integer & ((y * 0.5).call_intrinsic("floor") * 2 != y)
    is_undefined = (x < 0) & (x > -math.inf) & ~is_integer
    return where(is_undefined, math.nan, where(is_odd, copysign(result, x), result))


def _compute_log10(x: SimdVector) -> SimdVector:
    """Return `log10(x)`. The higher precision makes it exact for powers of ten."""
    if x.dtype == np.float32:
        return (compute_log(x.astype(np.float64)) * _LOG10_E[0]).astype(x.dtype)
    factor = x.broadcast(_LOG10_E[0]), x.broadcast(_LOG10_E[1])
    product, error = _multiply_extended(_compute_extended_log(x), factor)
    return where(abs(product) < math.inf, product + error, product)


@simd_function
def log10(x: SimdVector) -> SimdVector:
    return apply_out_of_line("log10", _compute_log10, x)


@simd_function
def power(x: SimdVector, y: SimdVector) -> SimdVector:
    return apply_out_of_line("power", _compute_power, x, y)


@simd_function
def approximate_power(x: SimdVector, y: SimdVector) -> SimdVector:
    """Return `x ** y` in the precision of the operands, with an error of about `|y * log(x)|` ulps."""
    return apply_out_of_line("approximate_power", partial(_compute_power, is_extended=False), x, y)
