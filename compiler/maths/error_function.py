"""erf on SIMD vectors. spec/maths.md describes how the coefficients were fitted."""

import gramgp.compiler.maths.float_primitives as floats
from gramgp.compiler.maths.exponential import compute_exp
from gramgp.compiler.simd.control_flow import apply_out_of_line
from gramgp.compiler.simd.numba_extension import simd_function
from gramgp.compiler.simd.vector import SimdVector, fma, where

# fmt: off
# (erf(s) - s) / s in powers of s**2
_ERF = (
    (0.12837917, -0.37612626, 0.11283594, -0.026854211, 0.0051890872, -0.00080168643, 7.875875e-05),
    (0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792,
     0.0052239776248180145, -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05,
     1.6461000484121368e-06, -1.6350312701054695e-07, 1.4659775274047436e-08, -1.1372848856791674e-09,
     5.957176147748911e-11),
)
# erfc(s) * exp(s**2) in powers of (s - 2.5) / (s + 2.5)
_SCALED_ERFC = (
    (0.21080637, -0.3717368, 0.2517122, -0.12503017, 0.039964385, -0.0039863503, -0.0031158498),
    (0.2108063640611436, -0.3717367339489734, 0.2517131932174494, -0.1250330523788247, 0.039922539075574935,
     -0.003993701166223159, -0.002642365963784453, 0.0008759154630794508, 0.00022838036598153182,
     -0.00012887741536369735, -3.4182063549802165e-05, 1.8617072081910595e-05, 7.5513017799442535e-06,
     -2.3140931150942177e-06, -1.79706306540687e-06, 1.2966926825389414e-07, 3.3657006736237105e-07),
)
# fmt: on


def _compute_erf(x: SimdVector) -> SimdVector:
    s = floats.clamp_above(abs(x), floats.select_by_precision(x, 4, 6))  # from there on, erf rounds to 1
    square = s * s
    near_zero = fma(s, floats.evaluate_polynomial(square, floats.select_by_precision(x, *_ERF)), s)
    scaled = floats.evaluate_polynomial((s - 2.5) / (s + 2.5), floats.select_by_precision(x, *_SCALED_ERFC))
    return floats.copysign(where(s < 1, near_zero, fma(-scaled, compute_exp(-square), 1)), x)


@simd_function
def erf(x: SimdVector) -> SimdVector:
    return apply_out_of_line("erf", _compute_erf, x)
