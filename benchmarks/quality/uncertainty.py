"""Standard errors against SciPy's `curve_fit`, and the coverage of 95% intervals in simulation.

Each trial draws a law's constants and a table, and runs a grammar that holds only that law. Both tools start
from the same nominal constants. The interval of a constant is its printed value ± a quantile times its error.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import curve_fit

import gramgp
from benchmarks.harness import Row, create_parser, format_status, print_table, use_one_core
from gramgp.compiler.arrays import Array

LEVEL, MAX_DEVIATION, COVERAGE_RANGE = 0.95, 0.05, (0.92, 0.98)
ROW_COUNTS, NEW_ROW_COUNT, NOISE = (20, 60, 500), 200, 0.03


class Law(NamedTuple):
    """`template` has a `{}` for each of the `nominal` constants, which are the arguments of `function`."""

    template: str
    function: Callable[..., Array]
    nominal: tuple[float, ...]


class NoiseModel(NamedTuple):
    """A `statement`, and the true standard deviations as a function of `x` and the true `y`."""

    statement: str
    compute_sigmas: Callable[[Array, Array], Array]


class Trial(NamedTuple):
    deviation: float  # the largest relative difference from an error of `curve_fit`
    constant_coverage: float
    prediction_coverage: float


LAWS = {
    "Michaelis-Menten": Law("{} * x / ({} + x)", lambda x, a, b: a * x / (b + x), (2.4, 1.4)),
    "decay": Law("{} * exp({} * x) + {}", lambda x, a, b, c: a * np.exp(b * x) + c, (7.3, -0.6, 1.7)),
    "power": Law("{} * x ** {}", lambda x, a, b: a * x**b, (3.3, 0.7)),
    "logistic": Law(
        "{} / (1 + {} * exp({} * x))", lambda x, a, b, c: a / (1 + b * np.exp(c * x)), (9.3, 5.6, -0.8)
    ),
}
NOISE_MODELS = {
    "constant": NoiseModel("set loss = mse", lambda x, y: np.full(len(y), NOISE * y.mean())),
    "relative": NoiseModel("", lambda x, y: NOISE * y),
    "log-normal": NoiseModel("set loss = log_mse", lambda x, y: NOISE * y),
    "sigma column": NoiseModel("sigma error", lambda x, y: NOISE * y * (1 + 0.7 * np.sin(7 * x))),
    "sigma 3%": NoiseModel(f"sigma {100 * NOISE:g}%", lambda x, y: NOISE * y),
}


def run_trial(law: Law, noise: NoiseModel, row_count: int, rng: np.random.Generator) -> Trial:
    """Fit `law` to `row_count` new rows with both tools, and test the intervals on further rows."""
    truth = law.nominal * rng.uniform(0.8, 1.2, len(law.nominal))
    x = rng.uniform(0.2, 10, row_count + NEW_ROW_COUNT)
    sigmas, takes_log = noise.compute_sigmas(x, exact := law.function(x, *truth)), "log" in noise.statement
    y = exact * rng.lognormal(0, sigmas / exact) if takes_log else rng.normal(exact, sigmas)
    train, new = (
        {"x": x[rows], "y": y[rows], "error": sigmas[rows]}
        for rows in np.split(np.arange(len(x)), [row_count])
    )
    rule = law.template.format(*["const()"] * len(truth))
    problem = gramgp.parse(f"input x: real\ntarget y: real\n{noise.statement}\nLaw -> {rule}")
    start = [law.template.format(*law.nominal)]
    result = gramgp.evolve(
        problem, train, start=start, seed=0, population=2, generations=1, bias="off", jobs=1
    )
    values, errors = np.array(
        [(item.value, item.standard_error) for item in result.model.constants.values()]
    ).T

    has_sigma, transform = "sigma" in noise.statement, np.log if takes_log else np.asarray
    scales = {"relative_mse": train["y"]}.get(result.loss)
    if has_sigma:
        scales = NOISE * train["y"] if "%" in noise.statement else train["error"]
    _, covariance = curve_fit(
        lambda x, *constants: transform(law.function(x, *constants)),
        *(train["x"], transform(train["y"]), law.nominal, scales),
        absolute_sigma=has_sigma,
    )
    quantile = stats.t.ppf((1 + LEVEL) / 2, np.inf if has_sigma else row_count - len(truth))
    lower, upper = result.model.predict_interval(new, LEVEL)
    return Trial(
        np.abs(errors / np.sqrt(covariance.diagonal()) - 1).max(),
        np.mean(np.abs(values - truth) <= quantile * errors),
        np.mean((lower <= new["y"]) & (new["y"] <= upper)),
    )


def summarize_trials(label: str, trials: list[Trial]) -> Row:
    """Return the cells of `trials`."""
    deviations, *coverages = np.array(trials).T
    means = [coverage.mean() for coverage in coverages]
    is_met = deviations.max() <= MAX_DEVIATION and all(
        COVERAGE_RANGE[0] <= mean <= COVERAGE_RANGE[1] for mean in means
    )
    shares = (np.median(deviations), deviations.max(), *means)
    return [label, len(trials), *(f"{share:.1%}" for share in shares), format_status(is_met)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--trials", type=int, default=15, help="for each law, noise model and row count")
    arguments = parser.parse_args()
    use_one_core()
    rng, groups = np.random.default_rng(arguments.seed), dict[str, list[Trial]]()
    labels = [*NOISE_MODELS, *LAWS, *(f"{count} rows" for count in ROW_COUNTS), "all"]
    for noise, law, row_count, _ in product(NOISE_MODELS, LAWS, ROW_COUNTS, range(arguments.trials)):
        trial = run_trial(LAWS[law], NOISE_MODELS[noise], row_count, rng)
        for label in (noise, law, f"{row_count} rows", "all"):
            groups.setdefault(label, []).append(trial)
    print_table(
        "Standard errors: SciPy's `curve_fit`, within 5%; 95% intervals cover 92% to 98% in simulation",
        ["trials of", "count", "median difference", "largest", "constants covered", "new rows covered", ""],
        [summarize_trials(label, groups[label]) for label in labels],
    )


if __name__ == "__main__":
    main()
