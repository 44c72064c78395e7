"""Tests the SIMD elementary functions against mpmath and NumPy, and across vector widths and CPUs."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import mpmath
import numba
import numpy as np
import pytest
from scipy import special

from gramgp.compiler import maths
from gramgp.compiler.jit.decorators import get_vector_register_bytes
from gramgp.compiler.simd.numba_extension import load_vector, store_vector

DTYPES = ("float32", "float64")
ROUNDED = ("sin", "cos", "tan", "tanh", "exp", "log", "power")
ROUNDED += ("asin", "acos", "atan", "sinh", "cosh", "erf", "log10", "sigmoid")
EXACT = ("sqrt", "floor", "floor_divide", "modulo")
NAMES = (*ROUNDED, *EXACT, "approximate_power")
BINARY = ("power", "floor_divide", "modulo")
SAMPLE_COUNT = 768

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
parametrize_dtype = pytest.mark.parametrize("dtype", DTYPES)


@cache
def compile_functions(width):
    """Return a kernel that writes each function of NAMES to a row of `out`, on vectors of `width` lanes."""

    @numba.njit
    def apply_all(xs, ys, out):
        for row in range(0, len(xs), width):
            x, y = load_vector(xs, row, width), load_vector(ys, row, width)
            store_vector(out[0], row, maths.sin(x))
            store_vector(out[1], row, maths.cos(x))
            store_vector(out[2], row, maths.tan(x))
            store_vector(out[3], row, maths.tanh(x))
            store_vector(out[4], row, maths.exp(x))
            store_vector(out[5], row, maths.log(x))
            store_vector(out[6], row, maths.power(x, y))
            store_vector(out[7], row, maths.asin(x))
            store_vector(out[8], row, maths.acos(x))
            store_vector(out[9], row, maths.atan(x))
            store_vector(out[10], row, maths.sinh(x))
            store_vector(out[11], row, maths.cosh(x))
            store_vector(out[12], row, maths.erf(x))
            store_vector(out[13], row, maths.log10(x))
            store_vector(out[14], row, maths.sigmoid(x))
            store_vector(out[15], row, maths.sqrt(x))
            store_vector(out[16], row, maths.floor(x))
            store_vector(out[17], row, maths.floor_divide(x, y))
            store_vector(out[18], row, maths.modulo(x, y))
            store_vector(out[19], row, maths.approximate_power(x, y))

    return apply_all


def evaluate_functions(x, y, width=64):
    """Return the results of each function by name. Unary functions ignore `y`."""
    padded_length = len(x) + -len(x) % width
    out = np.empty((len(NAMES), padded_length), x.dtype)
    compile_functions(width)(np.resize(x, padded_length), np.resize(y, padded_length), out)
    return dict(zip(NAMES, out[:, : len(x)], strict=True))


def evaluate_with_numpy(name, x, y):
    others = {"modulo": np.mod, "erf": special.erf, "sigmoid": lambda x: np.exp(special.log_expit(x))}
    function = others.get(name) or getattr(np, name)
    return function(x, y) if name in BINARY else function(x)


def assert_same_bits(actual, expected):
    """Assert equality, distinguishing the signs of zeros but not the payloads of NaNs."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def list_special_pairs(dtype):
    """Return two arrays that hold every pair of the boundary values of `dtype`."""
    info = np.finfo(dtype)
    largest_odd = 2.0 ** (info.nmant + 1) - 1
    magnitudes = [
        0,
        info.smallest_subnormal,
        info.tiny / 3,
        info.tiny,
        0.1,
        0.5,
        1 - info.epsneg,
        1,
        1 + info.eps,
    ]
    magnitudes += [1.5, 2, 3, 1000, largest_odd, largest_odd + 1, info.max, np.inf, np.nan]
    values = np.array(magnitudes + [-magnitude for magnitude in magnitudes], dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def generate_hard_angles(dtype):
    """Yield a float from each binade that is extremely close to a multiple of pi / 2."""
    info = np.finfo(dtype)
    with mpmath.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant - 1):
            # The denominators of a continued fraction are the multipliers that come closest to integers.
            remainder, previous, significand = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent)), 0, 1
            while (following := int(1 / remainder) * significand + previous) < 2 ** (info.nmant + 1):
                remainder, previous, significand = mpmath.frac(1 / remainder), significand, following
            yield float(mpmath.ldexp(significand, exponent))


@cache
def sample_arguments(dtype):
    """Return the arrays `x` and `y` of test arguments, from special values and from many distributions."""
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    min_log, max_log = np.log(float(info.smallest_subnormal)), np.log(float(info.max))

    def sample_bit_patterns():
        return np.frombuffer(rng.bytes(SAMPLE_COUNT * info.bits // 8), dtype)

    def sample_log_uniform(low, high):
        return rng.choice([-1, 1], SAMPLE_COUNT) * 2 ** rng.uniform(low, high, SAMPLE_COUNT)

    def pair_with_exponents(x):
        """Return `x`, and exponents `y` for which `x ** y` spans the range of the dtype."""
        x = x.astype(dtype)
        return x, rng.uniform(min_log - 1, max_log + 1, len(x)) / np.log(abs(x))

    pairs = [
        list_special_pairs(dtype),
        (sample_bit_patterns(), sample_bit_patterns()),
        (rng.uniform(-7, 7, SAMPLE_COUNT), rng.integers(-30, 30, SAMPLE_COUNT)),
        (rng.uniform(min_log - 1, max_log + 1, SAMPLE_COUNT), rng.uniform(-3, 3, SAMPLE_COUNT)),
        (rng.uniform(min_log - 1, np.log(info.tiny), SAMPLE_COUNT), sample_log_uniform(-3, 3)),
        (sample_log_uniform(-30, 60), sample_log_uniform(-10, 10)),
        (sample_log_uniform(-70, -10), sample_log_uniform(-3, 3)),
        (rng.integers(-99, 99, SAMPLE_COUNT) / 10, rng.integers(-9, 9, SAMPLE_COUNT) / 10),
        pair_with_exponents(rng.uniform(0, 3, SAMPLE_COUNT)),
        pair_with_exponents(1 + sample_log_uniform(-info.nmant, -1)),
        pair_with_exponents(rng.uniform(0, 1, SAMPLE_COUNT) * float(info.tiny)),
        pair_with_exponents(np.fromiter(generate_hard_angles(dtype), dtype)),
    ]
    return tuple(np.concatenate(parts, dtype=dtype) for parts in zip(*pairs, strict=True))


@cache
def evaluate_samples(dtype):
    return evaluate_functions(*sample_arguments(dtype))


def read_error_bound(name, dtype):
    """Return the function's maximum error in ulp, as the table in spec/maths.md states it."""
    specification = (Path(__file__).parents[3] / "spec" / "maths.md").read_text(encoding="utf-8")
    row = re.search(rf"^\| `{name}` \| ([\d.]+) \| ([\d.]+) \|", specification, re.MULTILINE)
    return float(row[1 + DTYPES.index(dtype)])


def is_finite_nonzero(name, x, y):
    """Return a mask of the samples whose arguments and exact result are finite and non-zero."""
    numbers = [x, evaluate_with_numpy(name, x.astype(float), y.astype(float)).astype(x.dtype)]
    numbers += [y] if name in BINARY else []
    return np.all([np.isfinite(number) & (number != 0) for number in numbers], axis=0)


def test_every_function_is_tested():
    assert sorted(NAMES) == sorted(maths.__all__)


@parametrize_dtype
@pytest.mark.parametrize("name", ROUNDED)
def test_error_is_within_the_stated_bound(name, dtype):
    info, (xs, ys) = np.finfo(dtype), sample_arguments(dtype)
    rows = np.column_stack([xs, ys, evaluate_samples(dtype)[name]])[is_finite_nonzero(name, xs, ys)]
    bound = read_error_bound(name, dtype)
    assert len(rows) > 4 * SAMPLE_COUNT
    with mpmath.workprec(100):
        for x, y, result in rows.tolist():
            exact = mpmath.power(x, y) if name in BINARY else getattr(mpmath, name)(x)
            ulp = mpmath.ldexp(1, max(mpmath.frexp(exact)[1] - 1, info.minexp) - info.nmant)
            assert abs(result - exact) <= bound * ulp, (x, y)


@parametrize_dtype
@pytest.mark.parametrize("name", ROUNDED)
def test_zeros_infinities_and_nans_follow_c99(name, dtype):
    x, y = sample_arguments(dtype)
    is_special = ~is_finite_nonzero(name, x, y)
    expected = evaluate_with_numpy(name, x.astype(float), y.astype(float)).astype(dtype)
    assert_same_bits(evaluate_samples(dtype)[name][is_special], expected[is_special])


@parametrize_dtype
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_agree_with_numpy(name, dtype):
    assert_same_bits(evaluate_samples(dtype)[name], evaluate_with_numpy(name, *sample_arguments(dtype)))


@parametrize_dtype
def test_error_of_approximate_power_is_proportional_to_the_logarithm_of_the_result(dtype):
    info, results = np.finfo(dtype), evaluate_samples(dtype)
    is_normal = (abs(results["power"]) > 2 * info.tiny) & (abs(results["power"]) < info.max / 2)
    expected, actual = results["power"][is_normal], results["approximate_power"][is_normal]
    assert (abs(actual / expected - 1) <= 3 * info.eps * (1 + abs(np.log(abs(expected))))).all()
    assert np.array_equal(np.isnan(results["approximate_power"]), np.isnan(results["power"]))


@parametrize_dtype
def test_representable_powers_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    triples = [(x, y, x**y) for x in range(-100, 100) for y in range(53) if abs(x**y) <= limit]
    triples += [(x * x, 0.5, x) for x in range(1000)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, expected = np.array(triples, dtype).T
    assert_same_bits(evaluate_functions(x, y)["power"], expected)


@parametrize_dtype
def test_log10_of_powers_of_ten_is_exact(dtype):
    exponents = np.arange(-30, 31, dtype=dtype)
    x = np.array([f"1e{exponent:.0f}" for exponent in exponents]).astype(dtype)
    assert_same_bits(evaluate_functions(x, x)["log10"], exponents)


@parametrize_dtype
def test_sine_and_cosine_reach_one_and_never_exceed_it(dtype):
    offsets = np.linspace(-2, 2, 200_001) * np.sqrt(np.finfo(dtype).eps)
    x = np.concatenate([offsets + quarters * np.pi / 2 for quarters in range(4)], dtype=dtype)
    values = evaluate_functions(x, x)
    for name in ("sin", "cos"):
        assert (values[name].min(), values[name].max()) == (-1, 1)


@parametrize_dtype
@pytest.mark.parametrize("width", [16, 32, 128])
def test_results_are_independent_of_the_width_and_of_other_lanes(width, dtype):
    x, y = sample_arguments(dtype)
    order = np.random.default_rng(width).permutation(len(x))
    for name, values in evaluate_functions(x[order], y[order], width).items():
        assert_same_bits(values, evaluate_samples(dtype)[name][order])


OTHER_CPU_SCRIPT = """
import sys, numpy, test_maths
arguments = numpy.load("arguments.npz")
assert test_maths.get_vector_register_bytes() == int(sys.argv[1])
for dtype in test_maths.DTYPES:
    numpy.savez(dtype, **test_maths.evaluate_functions(*arguments[dtype], width=32))
"""


@pytest.mark.parametrize(
    ("cpu", "features", "register_bytes"), [("haswell", "+avx2,+fma", 32), ("generic", "", 16)]
)
def test_other_cpus_give_the_same_bits(cpu, features, register_bytes, tmp_path):
    if cpu == "haswell" and (
        platform.machine().lower() not in ("x86_64", "amd64") or get_vector_register_bytes() < 32
    ):
        pytest.skip("this CPU cannot run AVX2")
    np.savez(tmp_path / "arguments", **{dtype: sample_arguments(dtype) for dtype in DTYPES})
    environment = os.environ | {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run(
        [sys.executable, "-c", OTHER_CPU_SCRIPT, str(register_bytes)],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    for dtype in DTYPES:
        with np.load(tmp_path / f"{dtype}.npz") as other_results:
            for name in NAMES:
                assert_same_bits(other_results[name], evaluate_samples(dtype)[name])
