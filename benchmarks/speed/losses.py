"""The time for each program under losses that a `fn` defines, relative to `mse`, with constants fitted.

All losses use the grammar that `fit` generates and a target of counts. The fixed population holds the
programs of an `mse` search, with their constants perturbed, and no cutoff shortens their fitting.
The optima of linear models are then compared with those of statsmodels.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
import statsmodels.api as sm

import gramgp
from benchmarks.harness import (
    Row,
    create_parser,
    format_status,
    measure_min_seconds,
    print_table,
    use_one_core,
)
from gramgp.compiler.ir.flat_tree import Population, build_population
from gramgp.runtime.fitness.evaluator import EvaluationOptions, FitnessEvaluator
from gramgp.runtime.fitness.losses import compute_loss
from gramgp.training.bound_problem import BoundProblem, bind_data
from gramgp.training.default_problem import bind_default_problem

TARGET_RATIO = 2
FUNCTIONS = """
fn squared(y: real, p: real) -> real = (p - y) ** 2
fn asymmetric(y: real, p: real) -> real = if(p < y, 4.0, 1.0) * (p - y) ** 2
"""
LOSSES = {
    "mse": {"loss": "mse"},
    "fn squared": {"loss": "squared"},
    "fn asymmetric": {"loss": "asymmetric"},
    "huber": {"loss": "huber"},
    "poisson": {"loss": "poisson"},
    "quantile 0.9": {"loss": "quantile", "quantile": 0.9},
}
SEARCH_EVALUATIONS = {200: 15_000, 4000: 15_000}  # by row count; a default search samples 4,096 rows at most
PERTURBATION = 0.2  # the standard deviation of the logarithm of each constant's factor


def bind_counts(row_count: int, seed: int) -> BoundProblem:
    """Return the default problem, with `FUNCTIONS`, for counts whose rate depends on four inputs."""
    rng = np.random.default_rng(seed)
    a, b, c, d = inputs = rng.uniform(0.5, 2, (4, row_count))
    counts = rng.poisson(20 * a * b * np.exp(-c) + 10 * np.sin(d) / (a + c))
    table = {**dict(zip("abcd", inputs, strict=True)), "y": counts.astype(float)}
    text = bind_default_problem(table, "y", task="regression").generated_text
    return bind_data(gramgp.parse(f"{text}{FUNCTIONS}"), table)


def time_population(evaluator: FitnessEvaluator, population: Population, call_count: int) -> float:
    """Return the CPU seconds of fitting `call_count` copies of `population`."""
    copies = [build_population(population.extract_trees()) for _ in range(call_count)]
    start_time = time.process_time()
    for copy in copies:
        evaluator.evaluate(copy, EvaluationOptions())
    return time.process_time() - start_time


def measure_table(row_count: int, seed: int) -> Iterator[Row]:
    """Yield each loss's microseconds for a program, and their ratios, on a table of `row_count` rows."""
    bound, contexts, search_seconds = bind_counts(row_count, seed), [], []
    with ExitStack() as stack:
        for settings in LOSSES.values():
            for budget in (1000, SEARCH_EVALUATIONS[row_count]):  # the first run loads the kernels
                start_time = time.process_time()
                run = bound.create_run(seed, {**settings, "jobs": 1, "max_evaluations": budget})
                list(stack.enter_context(run).iterate_generations())
            search_seconds.append((time.process_time() - start_time) / run.budget.evaluations)
            contexts.append(run.context)
        trees = contexts[0].main_deme.population.extract_trees() + contexts[0].archive.list_trees()
        population, rng = build_population(trees), np.random.default_rng(seed)
        for start, tree in zip(population.starts, trees, strict=False):
            nodes = start + contexts[0].evaluator.find_constants(tree)
            population.values[nodes] *= rng.lognormal(0, PERTURBATION, len(nodes))
        timers = [partial(time_population, context.evaluator, population) for context in contexts]
        fixed_seconds = np.array(measure_min_seconds(timers, 0.03, 4)) / len(population.sizes)
    for name, *seconds in zip(LOSSES, fixed_seconds, search_seconds, strict=True):
        ratios = np.divide(seconds, [fixed_seconds[0], search_seconds[0]])
        cells = [f"{1e6 * value:.0f} ({ratio:.2f}x)" for value, ratio in zip(seconds, ratios, strict=True)]
        yield [
            name,
            f"{row_count:,}",
            *cells,
            "" if name == "mse" else format_status(max(ratios) <= TARGET_RATIO),
        ]


def compare_optima(seed: int) -> Iterator[Row]:
    """Yield gramgp's loss for a linear model, with unrounded constants, and that of statsmodels' fit."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0, 2, (2, 1000))
    design, counts = np.c_[a, b, np.ones(1000)], rng.poisson(np.exp(0.8 * a - b + 1)).astype(float)
    noisy = 3 * a - b + (0.5 + a) * rng.standard_t(3, 1000)
    linear = "const() * a + const() * b + const()"
    robust = sm.RLM(noisy, design, sm.robust.norms.HuberT()).fit()
    cases = {
        "GLM": (f"exp({linear})", counts, sm.GLM(counts, design, sm.families.Poisson()).fit(), {}),
        "QuantReg": (linear, noisy, sm.QuantReg(noisy, design).fit(0.9), {"quantile": 0.9}),
        "RLM": (linear, noisy, robust, {"huber_delta": 1.345 * float(robust.scale)}),
    }
    for loss, (peer, (formula, target, fit, settings)) in zip(
        ("poisson", "quantile", "huber"), cases.items(), strict=True
    ):
        problem = gramgp.parse(f"input a, b: real\ntarget y: real\nE -> {formula}")
        bound = bind_data(problem, {"a": a, "b": b, "y": target})
        with bound.create_run(seed, {"loss": loss, "recommend": "loss", "jobs": 1, **settings}) as run:
            evaluator, population = run.context.evaluator, run.context.main_deme.create_offspring()
            evaluator.evaluate(population, EvaluationOptions(fits_to_convergence=True))
        assert run.spec.train is not None
        ours = evaluator.report_loss(float(np.median(population.losses)))
        theirs = compute_loss(evaluator.settings.loss, fit.fittedvalues, run.spec.train)
        yield [loss, peer, f"{ours:.9f}", f"{theirs:.9f}"]


def main() -> None:
    seed = create_parser(__doc__).parse_args().seed
    use_one_core()
    print_table(
        "A `fn` loss: at most twice the time for each program of our `mse` (CPU microseconds)",
        ["loss", "rows", "fixed population", "default search", f"target: {TARGET_RATIO}x"],
        [*measure_table(row_count, seed) for row_count in SEARCH_EVALUATIONS],
    )
    header = ["loss", "peer", "gramgp, median of 100 starts", "statsmodels"]
    print_table("The minimum of a linear model's loss", header, compare_optima(seed))


if __name__ == "__main__":
    main()
