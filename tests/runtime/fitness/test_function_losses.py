"""Losses that a `fn` defines: their values, the optimum of their constants, and uninterrupted runs."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from commands import invoke_command
from scipy import optimize, special

import gramgp
from gramgp.runtime.fitness.evaluator import EvaluationOptions
from gramgp.runtime.fitness.losses import compute_loss, fit_constant
from gramgp.training.bound_problem import bind_data

ROW_COUNT = 200
RNG = np.random.default_rng(0)
X, Z = RNG.uniform(0.1, 3, (2, ROW_COUNT))
MEAN = 2 * np.exp(0.5 * X) + 1.5 * Z
NOISY = MEAN + RNG.normal(0, 0.2 + 0.2 * X)
IS_OUTLIER = RNG.random(ROW_COUNT) < 0.1
CONTAMINATED = NOISY + 50 * IS_OUTLIER
COUNTS = RNG.poisson(MEAN / 4).astype(float)
BINARY = (RNG.random(ROW_COUNT) < special.expit((MEAN - 7) / 2)).astype(float)
# The alternative of weight 0 has the operators of every loss here, so that all share one interpreter.
GRAMMAR = """
input x, z: real
target y: real
E -> const() * exp(const(0, 2) * x) + const() * z + const()
E -> <0> if(x < z, max(x, z), if(x > z, min(-x, z), abs(log(x) / z - 1)))
set population = 20, generations = 3, jobs = 1, bias = off
"""
# By name: the body of the `fn` or the settings of the built-in loss, the target, and the loss in NumPy.
CASES = {
    "poisson": ({}, COUNTS, lambda y, p: 2 * special.kl_div(y, p)),
    "huber": ({"huber_delta": 0.5}, CONTAMINATED, lambda y, p: special.huber(0.5, y - p)),
    "quantile": ({"quantile": 0.9}, NOISY, lambda y, p: np.maximum(0.9 * (y - p), 0.1 * (p - y))),
    "asymmetric": ("if(p < y, 4, 1) * (p - y) ** 2", NOISY, lambda y, p: (1 + 3 * (p < y)) * (p - y) ** 2),
    "likelihood": ("p - y * log(p)", COUNTS, lambda y, p: p - y * np.log(p)),
    "log_link": ("exp(p) - y * p", COUNTS, lambda y, p: np.exp(p) - y * p),
    "logistic": ("log(1 + exp(p)) - y * p", BINARY, lambda y, p: np.logaddexp(0, p) - y * p),
    "tube": ("max(abs(y - p) - 0.5, 0)", NOISY, lambda y, p: np.maximum(abs(y - p) - 0.5, 0)),
    "cauchy": ("log(1 + (y - p) ** 2)", CONTAMINATED, lambda y, p: np.log1p((y - p) ** 2)),
    "tukey": (
        "1 - (1 - min((y - p) ** 2 / 9, 1)) ** 3",
        CONTAMINATED,
        lambda y, p: 1 - (1 - np.minimum((y - p) ** 2 / 9, 1)) ** 3,
    ),
    "quartic": ("(y - p) ** 4", NOISY, lambda y, p: (y - p) ** 4),
    "shifted": ("(p - y - 3) ** 2 - 100", NOISY, lambda y, p: (p - y - 3) ** 2 - 100),
}


def make_table(target):
    return {"x": X, "z": Z, "y": target}


def parse_case(name):
    """Return the problem of a case, and the settings that select its loss."""
    definition = CASES[name][0]
    if isinstance(definition, dict):
        return gramgp.parse(GRAMMAR), {"loss": name, **definition}
    return gramgp.parse(f"{GRAMMAR}fn {name}(y: real, p: real) -> real = {definition}"), {"loss": name}


def evolve_case(name, target=None, **options):
    problem, settings = parse_case(name)
    table = make_table(CASES[name][1] if target is None else target)
    return gramgp.evolve(problem, table, seed=0, **settings | options)


@pytest.mark.parametrize("name", CASES)
def test_constants_reach_the_optimum_of_scipy(name):
    (problem, settings), (_, target, compute_rows) = parse_case(name), CASES[name]

    def compute_mean(constants):
        with np.errstate(all="ignore"):
            outputs = constants[0] * np.exp(constants[1] * X) + constants[2] * Z + constants[3]
            return np.nan_to_num(compute_rows(target, outputs).mean(), nan=np.inf)

    with bind_data(problem, make_table(target)).create_run(0, settings | {"recommend": "loss"}) as run:
        evaluator, population = run.context.evaluator, run.context.main_deme.create_offspring()
        evaluator.evaluate(population, EvaluationOptions(fits_to_convergence=True))
        loss, best = evaluator.settings.loss, population.extract_tree(population.losses.argmin())
    constants, reported = (
        best.values[evaluator.find_constants(best)],
        evaluator.report_loss(population.losses.min()),
    )
    bounds, options = [(None, None), (0, 2), (None, None), (None, None)], {"xatol": 1e-6, "fatol": 1e-9}
    optimum = optimize.minimize(compute_mean, constants, method="Nelder-Mead", bounds=bounds, options=options)
    assert reported == pytest.approx(compute_mean(constants), rel=1e-9)
    assert reported - optimum.fun < 2e-4 * (optimum.fun - evaluator.scale.minimum)

    constant = fit_constant(loss, run.spec.train)
    neighbours = [compute_mean([0, 0, 0, constant + step]) for step in (-1e-3, 1e-3)]
    assert compute_loss(loss, np.full(ROW_COUNT, constant), run.spec.train) <= min(neighbours) + 1e-12
    for invalid in (np.nan, np.inf):
        assert compute_loss(loss, np.append(target[1:] + 1, invalid), run.spec.train) == np.inf


def test_quantile_regression_matches_its_linear_program():
    problem = gramgp.parse(GRAMMAR.replace("exp(const(0, 2) * x)", "x").replace("log(x)", "log(exp(x))"))
    result = gramgp.evolve(problem, make_table(NOISY), seed=0, loss="quantile", quantile=0.9)
    equations = np.hstack([np.c_[X, Z, np.ones(ROW_COUNT)], np.eye(ROW_COUNT), -np.eye(ROW_COUNT)])
    costs = np.repeat([0, 0.9, 0.1], [3, ROW_COUNT, ROW_COUNT]) / ROW_COUNT
    bounds = [(None, None)] * 3 + [(0, None)] * 2 * ROW_COUNT
    optimum = optimize.linprog(costs, A_eq=equations, b_eq=NOISY, bounds=bounds).fun
    assert optimum * (1 - 1e-9) <= result.best.train_loss <= optimum * 1.005  # the tolerance of rounding
    assert np.mean(result.model.predict(make_table(NOISY)) >= NOISY) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(("scale", "noise"), [(1e-9, 1e-4), (1, 0.3), (1e9, 0.01)])
def test_huber_threshold_follows_the_residuals(scale, noise):
    target = scale * (MEAN + noise * np.random.default_rng(1).normal(size=ROW_COUNT) + 1e4 * IS_OUTLIER)
    result = evolve_case("huber", target, huber_delta=None)
    assert 1 < result.model.ensemble.loss.definition.parameter / (scale * noise) < 2.2
    assert np.abs(result.model.predict(make_table(target)) / scale - MEAN).mean() < noise / 2


@pytest.mark.parametrize(
    ("name", "is_solved"), [("poisson", True), ("quantile", True), ("tube", False), ("likelihood", False)]
)
def test_only_a_strict_zero_is_solved_by_default(name, is_solved):
    result = evolve_case(name, MEAN)
    assert result.solved == is_solved
    assert np.abs(result.model.predict(make_table(MEAN)) - MEAN).max() < (0.51 if name == "tube" else 1e-5)


def test_stop_at_and_history_have_the_values_of_the_fn():
    reached, missed = (evolve_case("shifted", stop_at=limit, recommend="loss") for limit in (-99, -99.9))
    assert (reached.solved, missed.solved) == (True, False)
    assert missed.history[-1].best_loss == pytest.approx(missed.best.train_loss, abs=0.01)


@pytest.mark.parametrize(
    ("name", "options"), [("huber", {"huber_delta": None}), ("likelihood", {"experts": 2})]
)
def test_saved_model_repeats_the_loss(name, options, tmp_path):
    result, table = evolve_case(name, out=tmp_path / "run", cv=2, **options), make_table(CASES[name][1])
    expected = (result.vote or result.best).train_loss
    for model in (gramgp.load_model(tmp_path / "run"), pickle.loads(pickle.dumps(result.model))):
        assert model.loss(table) == pytest.approx(expected, rel=1e-12)
    assert json.loads((tmp_path / "run/run.json").read_text())["loss"] == result.loss == name
    assert sum(result.cv.test_loss) < sum(result.cv.baseline_loss)
    invoke_command(f"report {tmp_path / 'run'} -o {tmp_path / 'report.html'}")
    assert name in Path(tmp_path / "report.html").read_text("utf-8")


def test_resumed_run_repeats_the_calibration(tmp_path):
    options = {"huber_delta": None, "selection": "lexicase"}
    evolve_case("huber", out=tmp_path / "run", generations=2, **options)
    resumed = gramgp.resume(tmp_path / "run", make_table(CONTAMINATED), generations=4)
    uninterrupted = evolve_case("huber", generations=4, **options)
    assert [row.best_loss for row in resumed.history] == [row.best_loss for row in uninterrupted.history]
    assert resumed.best.train_loss == uninterrupted.best.train_loss


def test_params_are_fitted_under_a_builtin_loss():
    declarations = "input x, z: real\ninput g: category\nparam k per g"
    problem = gramgp.parse(GRAMMAR.replace("input x, z: real", declarations).replace("const() * z", "k * z"))
    groups, noise = np.arange(ROW_COUNT) % 2, np.random.default_rng(1).normal(0, 0.01, ROW_COUNT)
    table = {**make_table(MEAN + groups * Z + noise + 50 * IS_OUTLIER), "g": np.array(["a", "b"])[groups]}
    model = gramgp.evolve(problem, table, seed=0, loss="huber", generations=1).model
    assert np.abs(model.predict(table) - MEAN - groups * Z).max() < 0.02


def test_a_fn_shadows_a_builtin_loss_only_with_its_signature():
    for definition, expected in {
        "fn quantile(y: real, p: real) -> real = 7 + (y - p) ** 2": lambda errors: 7 + errors**2,
        "fn quantile(a: real) -> real = a": lambda errors: np.abs(errors) / 2,
    }.items():
        result = gramgp.evolve(gramgp.parse(GRAMMAR + definition), make_table(NOISY), seed=0, loss="quantile")
        errors = result.model.predict(make_table(NOISY)) - NOISY
        assert result.best.train_loss == pytest.approx(expected(errors).mean())


@pytest.mark.parametrize(
    ("definition", "settings", "message"),
    [
        ("", {"loss": "hubber"}, "no loss or `fn` named `hubber`; did you mean `huber`"),
        (
            "set loss = Mine\nfn Mine(y: real) -> real = y",
            {},
            r"7:12: error: a loss must be `fn Mine\(y: real",
        ),
        ('fn f(y: real, p: real) -> real = python "m.f"', {"loss": "f"}, "cannot call Python"),
        ("fn f(y: real, p: real) -> real = y - p", {"loss": "f"}, "has no lower bound for the target"),
        ("fn f(y: real, p: real) -> real = log(y) + p * p", {"loss": "f"}, "has no finite value"),
        ("", {"loss": "poisson"}, "needs a target of at least 0, and it holds -"),
        ("", {"quantile": 0.9}, "`quantile` applies to the built-in `loss = quantile`"),
        ("", {"loss": "huber", "stop_at": 0.1}, "`stop_at` needs `huber_delta`"),
        ("", {"loss": "huber", "pool": "boosting"}, "cannot minimize `loss = huber`"),
    ],
)
def test_invalid_loss_is_reported(definition, settings, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        gramgp.evolve(gramgp.parse(GRAMMAR + definition), make_table(NOISY - 7), **settings)
