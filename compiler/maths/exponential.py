"""exp, log, sigmoid and the hyperbolic functions on SIMD vectors. spec/maths.md describes their methods."""

import math

import numpy as np

import gramgp.compiler.maths.float_primitives as floats
from gramgp.compiler.simd.control_flow import apply_inline, apply_out_of_line
from gramgp.compiler.simd.numba_extension import simd_function
from gramgp.compiler.simd.vector import SimdVector, fma, where

LN2 = math.log(2)

# fmt: off
# (exp(r) - 1 - r) / r**2 in powers of r
_EXP = (
    (0.49999997, 0.16666546, 0.041667435, 0.008366272, 0.0013870694),
    (0.5000000000000006, 0.1666666666666664, 0.041666666666575716, 0.008333333333364579,
     0.0013888888931629744, 0.0001984126976225732, 2.480150528917159e-05, 2.755737544171291e-06,
     2.762602408803508e-07, 2.506246698564697e-08),
)
# (log(1 + f) - f) / f**2 in powers of f
_LOG32 = (-0.5000006, 0.33333546, -0.24993491, 0.19977207, -0.16822314, 0.14982276, -0.12067158, 0.05414931)
# (2 * atanh(s) - 2 * s) / s**3 in powers of s**2
_LOG64 = (0.6666666666667271, 0.399999999961599, 0.28571429395621534, 0.22222138473920267,
          0.1818635721679176, 0.15250165375276703, 0.15368373095480592)
# fmt: on
_SINH = [1 / math.factorial(n) for n in range(3, 21, 2)]  # (sinh(x) - x) / x**3 in powers of x**2


def get_ln2_residual(x: SimdVector) -> float:
    """Return the error of rounding log(2) to the precision of `x`."""
    return floats.select_by_precision(x, -1.9046542e-09, 2.3190468138462996e-17)


def clamp_exp_argument(x: SimdVector) -> SimdVector:
    """Return `x` clamped to a range outside which exp underflows to zero or overflows."""
    return floats.clamp_magnitude(x, floats.select_by_precision(x, 105, 746))


def count_ln2_multiples(x: SimdVector) -> SimdVector:
    """Return the integer nearest to `x / log(2)`, as a float."""
    return fma(x, 1 / LN2, floats.get_rounding_constant(x)) - floats.get_rounding_constant(x)


def compute_exp_tail(r: SimdVector) -> SimdVector:
    """Return `(exp(r) - 1 - r) / r**2`, for `abs(r) <= log(2) / 2`."""
    return floats.evaluate_polynomial(r, floats.select_by_precision(r, *_EXP))


def _reduce_argument(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return `r` and the integer `n` such that `x == r + n * log(2)` and `abs(r) <= log(2) / 2`."""
    n = count_ln2_multiples(x)
    return fma(n, -get_ln2_residual(x), fma(n, -LN2, x)), n


def compute_exp(x: SimdVector, scale_exponent: int = 0) -> SimdVector:
    """Return `exp(x) * 2**scale_exponent`, always emitted inline."""
    r, n = _reduce_argument(clamp_exp_argument(x))
    return floats.ldexp(
        fma(fma(compute_exp_tail(r), r, 1), r, 1), n + scale_exponent if scale_exponent else n
    )


def compute_log(x: SimdVector) -> SimdVector:
    """Return the natural logarithm of `x`, always emitted inline."""
    m, n = floats.split_exponent(x)
    f = m - 1
    if x.dtype == np.float32:
        return fma(n, LN2, fma(f * f, floats.evaluate_polynomial(f, _LOG32), f))
    # A division saves about twelve terms: log(m) = 2 * atanh(s), and 2 * s = f - s * f.
    s = f / (m + 1)
    square = s * s
    return fma(n, LN2, fma(s, fma(square, floats.evaluate_polynomial(square, _LOG64), -f), f))


def _compute_tanh(x: SimdVector) -> SimdVector:
    """Return `tanh(x)` from `expm1(2 * abs(x))`, which avoids cancellation near zero."""
    r, n = _reduce_argument(2 * floats.clamp_above(abs(x), floats.select_by_precision(x, 10, 20)))
    power_of_two = floats.ldexp(x.broadcast(1), n)
    expm1 = fma(fma(r * r, compute_exp_tail(r), r), power_of_two, power_of_two - 1)
    return floats.copysign(expm1 / (expm1 + 2), x)


def _compute_sinh(x: SimdVector) -> SimdVector:
    """Return `sinh(x)`. Below 1, where the exponentials would cancel, it comes from the Taylor series."""
    s, square = abs(x), x * x
    series = floats.evaluate_polynomial(square, floats.select_by_precision(x, _SINH[:5], _SINH))
    half_exp = compute_exp(s, scale_exponent=-1)
    return floats.copysign(where(s < 1, fma(s * square, series, s), half_exp - 0.25 / half_exp), x)


def _compute_cosh(x: SimdVector) -> SimdVector:
    half_exp = compute_exp(abs(x), scale_exponent=-1)
    return half_exp + 0.25 / half_exp


def _compute_sigmoid(x: SimdVector) -> SimdVector:
    """Return `1 / (1 + exp(-x))`, from an exponential that cannot overflow."""
    exponential = compute_exp(-abs(x))
    return where(x < 0, exponential, 1) / (1 + exponential)


@simd_function
def exp(x: SimdVector) -> SimdVector:
    return apply_inline("exp", compute_exp, x)


@simd_function
def log(x: SimdVector) -> SimdVector:
    return apply_inline("log", compute_log, x)


@simd_function
def tanh(x: SimdVector) -> SimdVector:
    return apply_inline("tanh", _compute_tanh, x)


@simd_function
def sinh(x: SimdVector) -> SimdVector:
    return apply_out_of_line("sinh", _compute_sinh, x)


@simd_function
def cosh(x: SimdVector) -> SimdVector:
    return apply_out_of_line("cosh", _compute_cosh, x)


@simd_function
def sigmoid(x: SimdVector) -> SimdVector:
    return apply_out_of_line("sigmoid", _compute_sigmoid, x)
