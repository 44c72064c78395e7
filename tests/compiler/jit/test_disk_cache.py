"""The key of the machine-code cache, and the clock that excludes gramgp's compile time."""

import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.interpreter import Interpreter

from gramgp.compiler.jit import compile_timer, disk_cache
from gramgp.compiler.jit.decorators import kernel

SUBROUTINE_SCRIPT = """
from gramgp.compiler.jit.decorators import kernel, subroutine
from gramgp.compiler.jit.compile_timer import on_compile

@subroutine
def square(number):
    return number * number

@subroutine
def add_squares(first, second):
    return square(first) + square(second)

@kernel
def call_indirectly(number):
    return add_squares(number, 4)

@kernel
def call_directly(number):
    return square(number)

misses = []
on_compile.set(misses.append)
print(call_indirectly(3), call_directly(3), len(misses))
"""


def increment(number):
    return number + 1


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Use an empty cache, and return a list that gains an item at each miss."""
    monkeypatch.setenv("GRAMGP_CACHE_DIR", str(tmp_path))
    misses = []
    with compile_timer.on_compile.set(misses.append):
        yield misses


def test_a_corrupt_entry_is_compiled_again(compilations, tmp_path):
    assert kernel(increment)(1) == 2
    [entry] = tmp_path.glob("*/*")
    content = entry.read_bytes()
    entry.write_bytes(content[:-1])
    assert kernel(increment)(1) == 2 and entry.read_bytes() == content


@pytest.mark.usefixtures("compilations")
def test_cached_kernels_that_share_a_subroutine_run_in_a_new_process():
    command = [sys.executable, "-c", SUBROUTINE_SCRIPT]
    assert [subprocess.check_output(command, text=True) for _ in range(2)] == ["25 9 4\n", "25 9 0\n"]


def test_source_digest_covers_nested_modules(tmp_path):
    (module := tmp_path / "package" / "constants.py").parent.mkdir()
    module.write_text("LIMIT = 1")
    digest = disk_cache.hash_sources([tmp_path])
    module.write_text("LIMIT = 2")
    assert disk_cache.hash_sources([tmp_path]) != digest


@pytest.mark.parametrize(("compile_function", "expected_seconds"), [(kernel, 0), (numba.njit, 60)])
def test_only_our_compilation_stops_the_clock(compile_function, expected_seconds, compilations, monkeypatch):
    times = [1.0]

    def translate_slowly(interpreter, bytecode):
        times.append(61.0)
        return translate(interpreter, bytecode)

    translate = Interpreter.interpret
    monkeypatch.setattr(Interpreter, "interpret", translate_slowly)
    monkeypatch.setattr(compile_timer, "perf_counter", lambda: times[-1])
    monkeypatch.setattr(compile_timer._clock, "_pauses", (0.0, 0.0))
    start_time = compile_timer.get_time()
    compile_function(lambda number: number + 1)(1)
    assert compile_timer.get_time() - start_time == expected_seconds


@pytest.mark.usefixtures("compilations")
def test_a_kernel_compiles_although_the_user_has_disabled_numba(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    assert kernel(lambda number: np.isscalar(number))(2.0)
    assert numba.config.DISABLE_JIT


def test_the_optimization_level_is_part_of_the_key(monkeypatch):
    digest = disk_cache._hash_toolchain.__wrapped__()
    monkeypatch.setattr(numba.config, "OPT", 0)
    assert disk_cache._hash_toolchain.__wrapped__() != digest
