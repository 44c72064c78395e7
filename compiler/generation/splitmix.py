"""The SplitMix64 random number generator for kernels, divided into disjoint streams of 2**32 draws each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gramgp.compiler.jit.decorators import inline

RandomStream = Any  # a pointer to the generator's uint64 state

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@intrinsic  # type: ignore[untyped-decorator]
def create_stream(_: Any, key: Any, index: Any) -> Any:
    """Return stream number `index` of `key`. Its state is in the caller's stack frame and must not escape."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        stride = ir.IntType(64)((int(_INCREMENT) << 32) % 2**64)
        return cgutils.alloca_once_value(builder, builder.add(values[0], builder.mul(values[1], stride)))

    return types.CPointer(types.uint64)(types.int64, types.int64), emit_code


@inline
def mix64(word: Any) -> Any:
    """Return the hash of a uint64 by SplitMix64's bijective finalizer."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def _random_uint64(stream: RandomStream) -> Any:
    stream[0] += _INCREMENT
    return mix64(stream[0])


@inline
def random_uniform(stream: RandomStream) -> Any:
    """Return a float that is uniformly distributed on [0, 1)."""
    return np.int64(_random_uint64(stream) >> np.uint64(11)) * 2.0**-53


@inline
def random_below(stream: RandomStream, count: Any) -> Any:
    """Return an integer that is uniformly distributed on [0, count). `count` must be less than 2**32."""
    return np.int64((_random_uint64(stream) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@inline
def random_heavy_tailed(stream: RandomStream) -> Any:
    """Return a finite float, symmetric about 0. The median magnitude is 2/3, and 5% of them exceed 10."""
    centered = 2.0 * random_uniform(stream) - 1.0 + 2.0**-53
    return centered / (1.0 - centered * centered)
