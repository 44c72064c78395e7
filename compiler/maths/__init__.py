"""Elementary functions on float32 and float64 SIMD vectors. spec/maths.md states their accuracy."""

from gramgp.compiler.maths.division import floor_divide, modulo
from gramgp.compiler.maths.error_function import erf
from gramgp.compiler.maths.exponential import cosh, exp, log, sigmoid, sinh, tanh
from gramgp.compiler.maths.inverse_trigonometric import acos, asin, atan
from gramgp.compiler.maths.pow import approximate_power, log10, power
from gramgp.compiler.maths.trigonometric import cos, sin, tan
from gramgp.compiler.simd.numba_extension import simd_function
from gramgp.compiler.simd.vector import SimdVector

__all__ = [
    "acos",
    "approximate_power",
    "asin",
    "atan",
    "cos",
    "cosh",
    "erf",
    "exp",
    "floor",
    "floor_divide",
    "log",
    "log10",
    "modulo",
    "power",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


@simd_function
def sqrt(x: SimdVector) -> SimdVector:
    return x.call_intrinsic("sqrt")


@simd_function
def floor(x: SimdVector) -> SimdVector:
    return x.call_intrinsic("floor")
