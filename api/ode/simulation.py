"""Integrates finished programs with SciPy's LSODA, which switches between stiff and non-stiff methods."""

import warnings
from collections.abc import Mapping

import numpy as np
lazy from scipy.integrate import LSODA

from gramgp.compiler.arrays import Array
from gramgp.runtime.model.program import Program

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = (
    1e-8,
    1e-11,
)  # the second is a fraction of a state's typical magnitude
MIN_STEP_LIMIT, STEPS_PER_TIME = 50_000, 200
MAX_GROWTH = 1e100  # a state that is this many times its typical magnitude has diverged


def integrate_programs(
    programs: Mapping[str, Program],
    initial: Array,
    magnitudes: Array,
    times: Array,
    time_name: str,
    forcing: Mapping[str, Array],
) -> Array:
    """Return the states as [time, state], from `initial` at the first of the monotonic `times`.

    `programs` has the derivative of each state, and `magnitudes` its typical size. `forcing` has the inputs
    other than `time_name` at `times`, and is linear between them. The rows from a divergence on are NaN.
    """
    direction, states = np.sign(times[-1] - times[0]) or 1, np.full((len(times), len(initial)), np.nan)
    elapsed = direction * (times - times[0])
    varying = {name: values for name, values in forcing.items() if np.ptp(values)}
    inputs = {name: float(values[0]) for name, values in forcing.items()}
    calls = [
        (program, [variable.name for variable in program.problem.inputs]) for program in programs.values()
    ]

    def compute_rates(time: float, values: Array) -> list[float]:
        inputs.update(zip(programs, values.tolist(), strict=True))
        inputs.update((name, float(np.interp(time, elapsed, column))) for name, column in varying.items())
        inputs[time_name] = float(times[0] + direction * time)
        return [direction * program(*[inputs.get(name, 0.0) for name in names]) for program, names in calls]

    count = int(elapsed.searchsorted(0, "right"))
    states[:count] = initial
    if count == len(times):
        return states
    # A step must not pass over a pulse of the forcing.
    options = {"max_step": float(np.median(np.diff(np.unique(elapsed))))} if varying else {}
    tolerances = {"rtol": RELATIVE_TOLERANCE, "atol": ABSOLUTE_TOLERANCE * magnitudes}
    solver = LSODA(compute_rates, 0.0, initial, elapsed[-1], **tolerances, **options)
    with warnings.catch_warnings(action="ignore"):  # LSODA warns of a failure, which `status` reports too
        for _ in range(max(MIN_STEP_LIMIT, STEPS_PER_TIME * len(times))):
            solver.step()
            is_stuck = solver.status == "failed" or solver.t == solver.t_old
            if is_stuck or not (np.abs(solver.y) < MAX_GROWTH * magnitudes).all():
                break
            if (end := int(elapsed.searchsorted(solver.t, "right"))) > count:
                states[count:end], count = solver.dense_output()(elapsed[count:end]).T, end
            if solver.status == "finished":
                break
    return states
