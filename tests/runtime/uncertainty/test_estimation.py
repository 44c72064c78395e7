"""Standard errors of constants with levels or of extreme scales, against analytic Jacobians."""

import numpy as np
import pytest
from attrs import evolve

import gramgp
from gramgp.dsl.analysis.params import replace_param_values
from gramgp.dsl.ast.expressions import ParamValue
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import make_single_model
from gramgp.runtime.postprocessing.final_refit import refit_constants
from gramgp.runtime.uncertainty.estimation import UncertaintyEstimator


def estimate_model(program, inputs, target, refits=False):
    dataset = Dataset(inputs, Column(Type.REAL, target))
    estimator = UncertaintyEstimator(program.problem, dataset, "mse", is_sampled=False, is_relative=False)
    fit = estimator.linearize(program)
    fit = refit_constants(fit, estimator.linearize) if refits else fit
    model = make_single_model(fit.program, (), "mse")
    return gramgp.Model(evolve(model, uncertainty=estimator.estimate(fit.program, fit)))


def test_levels_match_a_dense_regression(tmp_path):
    rng, levels, codes = np.random.default_rng(0), ("p", "q", "r"), np.arange(60) % 3
    x, indicators = rng.uniform(1, 5, 60), np.eye(3)[codes]
    design = np.column_stack([indicators * x[:, None], 1 / x])
    y = rng.normal(design @ [1.1, 20.7, -3.3, 4.4], 0.1)
    problem = gramgp.parse(
        "input x: real\ninput g: category\ntarget y: real\nparam a per g\nE -> a * x + const() / x"
    )
    program = gramgp.parse_program("a * x + 4.1 / x", problem)
    slope = ParamValue(problem.constants[0].build_terminal(), 1.0, levels, (1.0, 20.0, -3.0))
    program = evolve(program, expression=replace_param_values(program.expression, [slope]))
    inputs = {"x": Column(Type.REAL, x), "g": Column(Type.CATEGORY, codes.astype(float), levels)}
    estimate_model(program, inputs, y, refits=True).save(tmp_path / "model.json")
    model = gramgp.load_model(tmp_path)

    values, [squares], *_ = np.linalg.lstsq(design, y)
    covariance = squares / 56 * np.linalg.inv(design.T @ design)
    errors, (a, c1) = np.sqrt(covariance.diagonal()), model.constants.values()
    assert [*a.standard_error.values(), c1.standard_error] == pytest.approx(errors, rel=0.01)
    assert (abs([*a.value.values(), c1.value] - values) < 0.3 * errors).all()
    assert f"{a.value['q']} ± {a.standard_error['q']:.2g}" in str(model)
    lower, upper = model.predict_interval({"x": [x[1], 1.0], "g": ["q", "new"]})
    deviation = np.sqrt(squares / 56 + design[1] @ covariance @ design[1])
    assert (upper - lower) / 2 == pytest.approx([2.0032 * deviation, np.nan], rel=0.01, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "compute_derivatives"),
    [
        ("1e-120 * x + 3e-119", lambda x: [x, x**0]),
        ("1e+9 + sin(7000.5 * x)", lambda x: [x**0, x * np.cos(7000.5 * x)]),
        ("2.5e+30 * x + 0.0", lambda x: [x, x**0]),
        ("2.5 * x + 1e-17", lambda x: [x, x**0]),
        ("0.0 * x + 2.5", lambda x: [x, x**0]),
    ],
)
def test_steps_suit_any_scale_of_constant(text, compute_derivatives):
    rng = np.random.default_rng(0)
    problem = gramgp.parse("input x: real\ntarget y: real\nE -> E + E | E * E | sin(E) | x | const()")
    program, x = gramgp.parse_program(text, problem), rng.uniform(1, 5, 50)
    residuals = rng.normal(0, 0.01 * (program(x).std() or 1), 50)
    model = estimate_model(program, {"x": Column(Type.REAL, x)}, program(x) + residuals)
    derivatives = np.array(compute_derivatives(x))
    errors = np.sqrt(np.linalg.inv(derivatives @ derivatives.T).diagonal() * (residuals @ residuals) / 48)
    assert [item.standard_error for item in model.constants.values()] == pytest.approx(
        errors, rel=0.01, abs=0
    )
