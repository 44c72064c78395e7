"""PySINDy, with its library, smoother and threshold chosen by simulating the training trajectory."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pysindy
from scipy.integrate import ODEintWarning, odeint
from scipy.signal import savgol_filter

DEGREES = 1, 2, 3
SMOOTHERS = (5, 3), (9, 4), (15, 3), (31, 4)  # the window and the order of a Savitzky-Golay filter
THRESHOLDS = 0.0001, 0.001, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.5, 1.0
RIDGE_PENALTIES = 1e-5, 0.05
MAX_STEPS = 200  # of the solver, between two times

type Rates = Callable[[np.ndarray, float], np.ndarray]


def simulate_rates(rates: Rates, initial: np.ndarray, times: np.ndarray, max_steps: int = 5000) -> np.ndarray:
    """Return the states as [time, state], or NaN if the solver fails."""
    with warnings.catch_warnings(action="error", category=ODEintWarning), np.errstate(all="ignore"):
        try:
            return odeint(rates, initial, times, mxstep=max_steps, rtol=1e-7, atol=1e-9)
        except ODEintWarning:
            return np.full((len(times), len(initial)), np.nan)


def _build_rates(powers: np.ndarray, coefficients: np.ndarray) -> Rates:
    """Return the right-hand side of a model, which is many times faster than `SINDy.predict` on one row."""
    polynomial, waves = np.split(coefficients, [len(powers)], axis=1)
    if not waves.any():
        return lambda x, _: polynomial @ (x**powers).prod(axis=1)
    sines, cosines = waves[:, ::2], waves[:, 1::2]
    return lambda x, _: polynomial @ (x**powers).prod(axis=1) + sines @ np.sin(x) + cosines @ np.cos(x)


def _generate_models(times: np.ndarray, states: np.ndarray) -> Iterator[tuple[Rates, int, np.ndarray]]:
    """Yield each distinct model's right-hand side, its number of terms, and the smoothed initial state."""
    for (window, order), degree, has_waves in product(SMOOTHERS, DEGREES, (False, True)):
        smoothed = savgol_filter(states, window, order, axis=0)
        derivatives = pysindy.FiniteDifference(order=4)(smoothed, times)
        polynomials, supports = pysindy.PolynomialLibrary(degree).fit(smoothed), set()
        libraries = [polynomials, *[pysindy.FourierLibrary().fit(smoothed)] * has_waves]
        features = np.hstack([np.asarray(library.transform(smoothed)) for library in libraries])
        for threshold, penalty in product(THRESHOLDS, RIDGE_PENALTIES):
            with warnings.catch_warnings(action="ignore"):  # of thresholds that remove every term
                coefficients = pysindy.STLSQ(threshold, penalty).fit(features, derivatives).coef_
            if (support := (coefficients != 0).tobytes()) not in supports:
                supports.add(support)
                yield (
                    _build_rates(polynomials.powers_, coefficients),
                    np.count_nonzero(coefficients),
                    smoothed[0],
                )


def fit_tuned_sindy(times: np.ndarray, states: np.ndarray, seconds: float) -> dict[str, Rates]:
    """Return the models of lowest simulation error and BIC, from a grid search of up to `seconds`."""
    deadline, trials = time.perf_counter() + seconds, []
    for rates, term_count, initial in _generate_models(times, states):
        with np.errstate(all="ignore"):
            errors = np.square(simulate_rates(rates, initial, times, MAX_STEPS) - states).mean(axis=0)
        deviance = float(np.nan_to_num(len(times) * np.log(errors).sum(), nan=math.inf))
        trials.append((deviance, deviance + term_count * math.log(states.size), rates))
        if time.perf_counter() > deadline:
            break
    return {
        "error": min(trials, key=lambda trial: trial[0])[2],
        "BIC": min(trials, key=lambda trial: trial[1])[2],
    }
