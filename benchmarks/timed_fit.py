"""Timing of `gramgp.fit`, excluding compilation."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import gramgp
from benchmarks.problems.tables import TARGET
from gramgp.compiler.jit.compile_timer import get_time
from gramgp.compiler.vm.interpreter_codegen import get_block_width, get_shared_interpreter


def warm_up(table: pd.DataFrame, target: str, task: str) -> None:
    """Compile every kernel that fitting `table` and predicting can need."""
    gramgp.fit(table, target, task=task, seed=0, generations=2, stop_at=None)
    dtype = np.dtype(np.float64)
    for operators in ([], ["sin"]):  # a finished program uses one of two interpreters
        get_shared_interpreter(operators).get_address(dtype, get_block_width(dtype))


@cache
def warm_up_regression() -> None:
    """Run `warm_up` on a small regression table, once in each process."""
    warm_up(
        pd.DataFrame(np.random.default_rng(0).random((100, 2)), columns=["x", TARGET]), TARGET, "regression"
    )


def run_timed_fit(
    table: pd.DataFrame, target: str, task: str, seconds: float, seed: int, **settings: Any
) -> tuple[gramgp.Result, float]:
    """Return a fit with `settings`, and the seconds that reading, search and post-processing took."""
    start_time = get_time()
    result = gramgp.fit(table, target, task=task, seed=seed, **{"max_seconds": seconds} | settings)
    return result, get_time() - start_time
