"""Range reduction, which splits an angle into a multiple of pi or pi / 2 and a small remainder."""

import math
from typing import NamedTuple

import gramgp.compiler.maths.float_primitives as floats
from gramgp.compiler.simd.vector import SimdVector, fma, where

# For each precision, three floats that sum to pi. All are positive, so that -0.0 is reduced to -0.0.
_PI = (
    (3.1415925, 1.5099579e-07, 1.0780606e-14),
    (3.141592653589793, 1.224646799147353e-16, 2.165713347843828e-32),
)
# 1 / (2 * pi) in hexadecimal, starting two digits before the radix point.
_TURNS_PER_RADIAN = bytes.fromhex(
    "0028be60db9391054a7f09d5f47d4d377036d8a5664f10e4107f9458eaf7aef1586dc91b8e909374b801924bba827464873f"
    "877ac72c4a69cfba208d7d4baed1213a671c09ad17df904e64758e60d4ce7d272117e2ef7e4a0ec7fe25fff7816603fbcbc4"
    "62d6829b47db4d9fb3c9f2c26dd3d18fd9a797fa8b5d49eeb1faf97c5ecf41ce7de294a4ba9afed7ec47e357421580cc11bf"
    "1eda"
)
_BITS_BEFORE_POINT = 8


class ReducedAngle(NamedTuple):
    """An angle as `k` steps plus `remainder` radians. `parity` has only its sign bit set if `k` is odd."""

    remainder: SimdVector
    parity: SimdVector


def is_huge(x: SimdVector) -> SimdVector:
    """Return a mask of the angles that are too large for `reduce_moderate` to reduce accurately."""
    return abs(x) > floats.select_by_precision(x, 2.0**18, 2.0**45)


def reduce_moderate(x: SimdVector, steps: int, shifted: bool) -> ReducedAngle:
    """Reduce `x`, plus half a step if `shifted`, by steps of `2 * pi / steps` (Cody and Waite's method)."""
    per_radian, constant = steps / math.tau, floats.get_rounding_constant(x)
    rounded = fma(x, per_radian, 0.5) + constant if shifted else fma(x, per_radian, constant)
    count = rounded - constant - (0.5 if shifted else 0)
    for term in floats.select_by_precision(x, *_PI):
        x = fma(count, -2 * term / steps, x)
    return ReducedAngle(x, floats.view_bits(rounded) << (8 * x.dtype.itemsize - 1))


def reduce_huge(x: SimdVector, steps: int, shifted: bool) -> ReducedAngle:
    """Reduce huge, finite `x` like `reduce_moderate`, but by Payne and Hanek's method.

    If `shifted`, `x` must be positive.
    """
    word_bits, signed = 8 * x.dtype.itemsize, f"i{x.dtype.itemsize}"
    high, low = _compute_turn_fraction(x)
    step = 2**word_bits // steps
    high += step if shifted else step // 2
    parity = (high * (steps // 2)) & 2 ** (word_bits - 1)
    # The low word is read as signed, with a matching carry, so that the two words never cancel.
    high = ((high & (step - 1)) - step // 2 + (low >> (word_bits - 1))).view(signed)
    head, low = high.astype(x.dtype), low.view(signed).astype(x.dtype)
    tail = fma(low, 2.0**-word_bits, (high - head.astype(signed)).astype(x.dtype))
    first, second, _ = (2 * term / 2**word_bits for term in floats.select_by_precision(x, *_PI))
    remainder = fma(head, first, fma(head, second, tail * first))
    return ReducedAngle(where(x < 0, -remainder, remainder), parity)


def _compute_turn_fraction(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return the high and the low word of the fractional part of `abs(x) / (2 * pi)`, in fixed point."""
    (shift, bias), magnitude = floats.get_float_format(x), floats.view_bits(abs(x))
    significand = (magnitude & (2**shift - 1)) | 2**shift
    # The bits of 1 / (2 * pi) before this offset contribute only to the integer part.
    offset = (magnitude >> shift) - (bias + shift - _BITS_BEFORE_POINT)
    first, second, third = _extract_words(offset, bias + 1)
    carry = _multiply_high(significand, third)
    low = significand * second + carry
    high = significand * first + _multiply_high(significand, second)
    return where(low < carry, high + 1, high), low


def _extract_words(offset: SimdVector, offset_limit: int) -> list[SimdVector]:
    """Return three words of 1 / (2 * pi), starting at the bit `offset`, which is below `offset_limit`.

    Each bit of `offset` halves the candidate words with a select, which is faster than a gather.
    """
    size = offset.dtype.itemsize
    skip = offset_limit // (8 * size)
    starts = range(0, (skip + 3) * size, size)
    words = [offset.broadcast(int.from_bytes(_TURNS_PER_RADIAN[start : start + size])) for start in starts]
    while skip := skip // 2:
        is_skipped = (offset & (skip * 8 * size)) != 0
        words = [where(is_skipped, words[index + skip], words[index]) for index in range(skip + 3)]
    return [words[index].call_intrinsic("fshl", words[index + 1], offset) for index in range(3)]


def _multiply_high(a: SimdVector, b: SimdVector) -> SimdVector:
    """Return the high word of the double-width product of the unsigned integers `a` and `b`."""
    half = 4 * a.dtype.itemsize
    low_mask = (1 << half) - 1
    a_high, a_low, b_high, b_low = a >> half, a & low_mask, b >> half, b & low_mask
    middle = a_high * b_low + ((a_low * b_low) >> half)
    return a_high * b_high + (middle >> half) + ((a_low * b_high + (middle & low_mask)) >> half)
