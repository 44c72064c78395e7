"""sin, cos and tan on SIMD vectors. spec/maths.md describes how the coefficients were fitted."""

import math
from collections.abc import Callable

import numpy as np

import gramgp.compiler.maths.float_primitives as floats
from gramgp.compiler.maths.range_reduction import ReducedAngle, is_huge, reduce_huge, reduce_moderate
from gramgp.compiler.simd.control_flow import apply_inline, apply_out_of_line, if_any
from gramgp.compiler.simd.numba_extension import simd_function
from gramgp.compiler.simd.vector import SimdVector, fma, where

# fmt: off
# (sin(r) - r) / r**3 and (tan(r) - r) / r**3 in powers of r**2
_SIN = (
    (-0.16666657, 0.008332991, -0.00019803972, 2.5931995e-06),
    (-0.16666666666666666, 0.008333333333333205, -0.00019841269841211435, 2.7557319211339293e-06,
     -2.5052106879747493e-08, 1.6058939617275677e-10, -7.642980217370013e-13, 2.720979555725997e-15),
)
_TAN = (
    (0.33333355, 0.13332473, 0.054081857, 0.021167396, 0.0111366315, -0.00029529605, 0.004567556),
    (0.33333333333332704, 0.1333333333342471, 0.05396825392186016, 0.0218694897239432,
     0.008863217549161511, 0.0035923036149611534, 0.0014546698537327065, 0.0005954347868219292,
     0.00022129019747104076, 0.00013876814987989034, -2.9545574985594814e-05, 9.235502947642552e-05,
     -4.644317235642614e-05, 2.1239952221722402e-05),
)
# fmt: on


def _approximate_sine(angle: ReducedAngle) -> SimdVector:
    """Return the sine of an `angle` that was reduced by multiples of pi."""
    r = (floats.view_bits(angle.remainder) ^ angle.parity).view(angle.remainder.dtype)
    square, coefficients = angle.remainder * angle.remainder, floats.select_by_precision(r, *_SIN)
    # Adding zero makes the cube of -0.0 positive, so the next product is -0.0, and so is the sum.
    sine = fma(fma(square, r, 0), floats.evaluate_polynomial(square, coefficients), r)
    # The float32 coefficients are fitted so that rounding errors never exceed 1.
    return sine if r.dtype == np.float32 else floats.clamp_magnitude(sine, 1)


def _approximate_tangent(angle: ReducedAngle) -> SimdVector:
    """Return the tangent of an `angle` that was reduced by multiples of pi / 2."""
    r, square = angle.remainder, angle.remainder * angle.remainder
    tangent = fma(square * r, floats.evaluate_polynomial(square, floats.select_by_precision(r, *_TAN)), r)
    return where(angle.parity != 0, -1 / tangent, tangent)


def _evaluate_periodic(
    name: str, evaluate: Callable[[ReducedAngle], SimdVector], x: SimdVector, steps: int, shifted: bool
) -> SimdVector:
    """Reduce `x` as `reduce_moderate` describes, and return `evaluate` of the reduced angle.

    Only registers that hold a huge angle take the slow path, and no lane's result depends on another lane.
    """

    def evaluate_fast(x: SimdVector) -> SimdVector:
        return evaluate(reduce_moderate(x, steps, shifted))

    def evaluate_slow(x: SimdVector) -> SimdVector:
        # `exp` produces tiny angles along with huge ones. Their subnormal squares would stall the CPU.
        is_tiny = abs(x) < floats.select_by_precision(x, 2.0**-30, 2.0**-60)  # cannot affect the rounding
        fast = where(is_tiny, 1 if shifted else x, evaluate_fast(where(is_tiny, 0, x)))
        huge = is_huge(x) & (abs(x) < math.inf)
        return if_any(huge, lambda: where(huge, evaluate(reduce_huge(x, steps, shifted)), fast), lambda: fast)

    return if_any(
        is_huge(x),
        lambda: apply_out_of_line(f"huge_{name}", evaluate_slow, x),
        lambda: apply_inline(name, evaluate_fast, x),
    )


@simd_function
def sin(x: SimdVector) -> SimdVector:
    return _evaluate_periodic("sin", _approximate_sine, x, steps=2, shifted=False)


@simd_function
def cos(x: SimdVector) -> SimdVector:
    return _evaluate_periodic("cos", _approximate_sine, abs(x), steps=2, shifted=True)


@simd_function
def tan(x: SimdVector) -> SimdVector:
    return _evaluate_periodic("tan", _approximate_tangent, x, steps=4, shifted=False)
