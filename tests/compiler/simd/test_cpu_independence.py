"""Tests that a seeded search gives the same result for every SIMD register width."""

import os
import platform
import subprocess
import sys

import pytest

from gramgp.compiler.jit.decorators import get_vector_register_bytes

SEARCH_SCRIPT = """
import gramgp
from gramgp.compiler.jit.decorators import get_vector_register_bytes
from gramgp.training.bound_problem import bind_data

problem = gramgp.parse('''
input x: real in 0..3
target y: real = x * x / (1 + x)
E -> E + E | const() * E | exp(E) | x
''')
overrides = {"cases": 333, "population": 30, "generations": 4, "tuning": 2, "selection": "tournament"}
run = bind_data(problem).create_run(1, overrides | {"stop_at": None, "bias": "off"})
for _ in run.iterate_generations():
    population = run.context.main_deme.population
    print(population.losses.tolist(), population.extract_tree(0).values.tolist())
print(get_vector_register_bytes())
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the targets are x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "features", "width"), [("haswell", "+avx,+avx2,+fma", 32), ("generic", "", 16)]
)
def test_a_search_is_the_same_on_a_narrower_cpu(cpu, features, width, capsys):
    if get_vector_register_bytes() <= width:
        pytest.skip("this CPU's registers are no wider than the target's")
    exec(SEARCH_SCRIPT, {})
    *native_lines, _ = capsys.readouterr().out.splitlines()
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    process = subprocess.run(
        [sys.executable, "-c", SEARCH_SCRIPT], env=environment, capture_output=True, text=True
    )
    assert process.stdout.splitlines() == [*native_lines, str(width)], process.stderr
    assert len(set(native_lines)) == 5
