"""asin, acos and atan on SIMD vectors. spec/maths.md describes how the coefficients were fitted."""

import math

import gramgp.compiler.maths.float_primitives as floats
from gramgp.compiler.simd.control_flow import apply_out_of_line
from gramgp.compiler.simd.numba_extension import simd_function
from gramgp.compiler.simd.vector import SimdVector, fma, where

# fmt: off
# (asin(s) - s) / s**3 and (atan(s) - s) / s**3 in powers of s**2
_ASIN = (
    (0.16666666, 0.07500094, 0.044599403, 0.031100662, 0.017149238, 0.033690847),
    (0.16666666666666669, 0.07499999999998433, 0.04464285714635543, 0.030381944138531247,
     0.02237217294214989, 0.017352392720869973, 0.013971212973552933, 0.011479177415184906,
     0.01032281435018578, 0.005457506718640358, 0.01740087944269402, -0.014851887071247204,
     0.028757851367421566),
)
_ATAN = (
    (-0.3333333, 0.1999974, -0.14278568, 0.110337645, -0.0865688, 0.06250169, -0.03587154, 0.013507771,
     -0.0023869972),
    (-0.3333333333333333, 0.19999999999999554, -0.14285714285648404, 0.11111111107234799,
     -0.09090908969557403, 0.07692305354678655, -0.06666636435777692, 0.05882074956371294,
     -0.05261265735709454, 0.04752086773576656, -0.04308119655330471, 0.03872640214042632,
     -0.033750132001619734, 0.027567942297344678, -0.020238706986393514, 0.012756172907694298,
     -0.006575683344151699, 0.002622977891906089, -0.0007518472526973822, 0.0001368724853148122,
     -1.1832505417555692e-05),
)
# fmt: on


def _subtract_from_right_angles(count: int, angle: SimdVector) -> SimdVector:
    """Return `count * pi / 2 - angle`, with `pi / 2` represented as two floats."""
    residual = floats.select_by_precision(angle, -4.371139e-08, 6.123233995736766e-17)
    return count * math.pi / 2 - (angle - count * residual)


def _reduce_arcsine(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return a mask of `abs(x) <= 0.5`, and an angle: `asin(abs(x))` there, and `acos(abs(x))` elsewhere."""
    is_small = abs(x) <= 0.5
    square = where(is_small, x * x, fma(abs(x), -0.5, 0.5))
    s = where(is_small, abs(x), square.call_intrinsic("sqrt"))
    angle = fma(s * square, floats.evaluate_polynomial(square, floats.select_by_precision(x, *_ASIN)), s)
    return is_small, where(is_small, angle, angle + angle)


def _compute_asin(x: SimdVector) -> SimdVector:
    is_small, angle = _reduce_arcsine(x)
    return floats.copysign(where(is_small, angle, _subtract_from_right_angles(1, angle)), x)


def _compute_acos(x: SimdVector) -> SimdVector:
    is_small, angle = _reduce_arcsine(x)
    near_ends = where(x < 0, _subtract_from_right_angles(2, angle), angle)
    return where(is_small, _subtract_from_right_angles(1, floats.copysign(angle, x)), near_ends)


def _compute_atan(x: SimdVector) -> SimdVector:
    is_large = abs(x) > 1
    s = where(is_large, 1 / abs(x), abs(x))
    square = s * s
    angle = fma(s * square, floats.evaluate_polynomial(square, floats.select_by_precision(x, *_ATAN)), s)
    return floats.copysign(where(is_large, _subtract_from_right_angles(1, angle), angle), x)


@simd_function
def asin(x: SimdVector) -> SimdVector:
    return apply_out_of_line("asin", _compute_asin, x)


@simd_function
def acos(x: SimdVector) -> SimdVector:
    return apply_out_of_line("acos", _compute_acos, x)


@simd_function
def atan(x: SimdVector) -> SimdVector:
    return apply_out_of_line("atan", _compute_atan, x)
