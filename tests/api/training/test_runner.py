"""Every interface reaches the kernels through the one runner, and through few Python frames."""

import inspect
import sys
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import pytest
from commands import invoke_command, write_table
from numba.core.dispatcher import Dispatcher
from searches import FORMULAS, TABLE

import gramgp
from gramgp.sklearn import GrammarRegressor

MAX_FRAMES = 8
SETTINGS = {"generations": 3, "population": 20, "stop_at": None, "jobs": 1}
OPTIONS = "--set generations=3 --set population=20 --set stop_at=none --jobs 1"
FEATURES = list(zip(TABLE["x"], TABLE["z"], strict=True))
INTERFACES = {
    "evolve": lambda: gramgp.evolve(FORMULAS, TABLE, seed=1, **SETTINGS),
    "fit": lambda: gramgp.fit(TABLE, "kind", seed=1, **SETTINGS),
    "resume": lambda: gramgp.resume("saved", generations=3),
    "estimator": lambda: GrammarRegressor(random_state=1, settings=SETTINGS).fit(FEATURES, TABLE["y"]),
    "run command": lambda: invoke_command(f"run mux6 --seed 1 --runs 2 {OPTIONS}"),
    "fit command": lambda: invoke_command(f"fit table.csv --target y --seed 1 {OPTIONS}"),
    "resume command": lambda: invoke_command(f"resume saved {OPTIONS}"),
}


@contextmanager
def record_kernel_calls():
    """Yield a set that collects the call stack of each kernel call in the block.

    A stack has the qualified names of gramgp's Python frames, outermost first. It omits the command group,
    which only dispatches to a command's function.
    """
    stacks, monitoring = set(), sys.monitoring

    def record_call(code, offset, function, argument):
        while isinstance(function, partial):
            function = function.func
        if isinstance(function, Dispatcher):
            names, frame = [], inspect.currentframe()
            while frame := frame.f_back:
                module = frame.f_globals.get("__name__", "")
                if module.startswith("gramgp.") and module != "gramgp.cli":
                    names.append(frame.f_code.co_qualname)
            stacks.add(tuple(reversed(names)))

    monitoring.use_tool_id(monitoring.PROFILER_ID, "kernel calls")
    monitoring.register_callback(monitoring.PROFILER_ID, monitoring.events.CALL, record_call)
    monitoring.set_events(monitoring.PROFILER_ID, monitoring.events.CALL)
    try:
        yield stacks
    finally:
        monitoring.free_tool_id(monitoring.PROFILER_ID)


@pytest.mark.parametrize("interface", INTERFACES)
def test_the_generation_loop_calls_every_kernel_within_eight_frames(interface, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("table.csv", {name: TABLE[name] for name in ("x", "z", "y")})
    gramgp.evolve("mux6", seed=1, out="saved", **SETTINGS | {"generations": 1})
    with record_kernel_calls() as stacks:
        INTERFACES[interface]()
    assert all("execute_run" in stack for stack in stacks if "GeneticStrategy.step" in stack)
    loop = ("execute_run", "GenerationLoop.iterate_generations")
    loop_stacks = [stack for stack in stacks if loop in pairwise(stack)]
    assert any("SearchContext.evaluate" in stack for stack in loop_stacks)
    assert any("Deme.create_offspring" in stack for stack in loop_stacks)
    # The semantic strategy schedules searches of its own, so their frames are counted from its `step`.
    step = "SemanticStrategy.step"
    counted_stacks = [stack[stack.index(step) :] if step in stack else stack for stack in loop_stacks]
    assert [stack for stack in counted_stacks if len(stack) > MAX_FRAMES] == []
