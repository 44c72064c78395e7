"""Tests that post-processing stays within its tolerance, and puts thresholds between observed values."""

import re

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

import gramgp
from gramgp.dsl.config.settings import CLASSIFICATION_LOSSES, KERNEL_REGRESSION_LOSSES
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import compute_row_losses
from gramgp.runtime.ensemble.training import create_loss_model
from gramgp.runtime.fitness.losses import compute_row_weights
from gramgp.runtime.postprocessing.constant_rounding import MAX_TOLERANCE
from gramgp.runtime.postprocessing.thresholds import choose_threshold
from gramgp.training.default_problem import bind_default_problem

PLANS = {
    "plan": ["month"] * 500 + ["year"] * 500,
    "y": ["yes"] * 150 + ["no"] * 350 + ["yes"] * 10 + ["no"] * 490,
}


@pytest.mark.parametrize("loss", [*CLASSIFICATION_LOSSES, *KERNEL_REGRESSION_LOSSES])
@settings(max_examples=3)
@given(seed=st.integers(0, 1000), is_weighted=st.booleans())
def test_postprocessing_stays_within_its_tolerance(loss, seed, is_weighted):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.uniform(0.5, 2, (3, 120))
    y = (
        np.where(noise < 0.4 * a + 0.3 * b, "yes", "no")
        if loss in CLASSIFICATION_LOSSES
        else a * np.exp(b) + noise
    )
    table = {"a": a, "b": b, "y": y} | ({"w": rng.lognormal(size=120)} if is_weighted else {})
    bound_problem = bind_default_problem(table, "y", weight="w" if is_weighted else None)
    # Under `recommend = description`, a snap may raise a regression loss by more than the tolerance.
    overrides = {"loss": loss, "generations": 4, "population": 40, "recommend": "loss"}
    with bound_problem.create_run(seed, overrides) as run:
        list(run.iterate_generations())
        for index, (tree, _) in enumerate(run.context.archive.get_front()):
            before = run.context.create_model(tree)
            after = run.finalizer.create_candidate(tree, is_thorough=index % 2 == 0)
            assert after.train_loss <= before.compute_loss(run.spec.train) * (1 + 1.5 * MAX_TOLERANCE)
            assert after.tree.size <= before.experts[0].size


@pytest.mark.parametrize("loss", ["errors", "log_loss"])
@pytest.mark.parametrize("operand", ["b", "magnitude(b)"])
def test_variants_of_thresholds_have_the_losses_of_their_programs(loss, operand):
    problem = gramgp.parse(
        'input a, b: real\ntarget y: bool\nfn magnitude(x: real) -> real = python "math.fabs"\n'
        f"E -> if(a <= const(), b <= const(), if({operand} <= const(), true, false))"
    )
    a, b, noise = np.random.default_rng(0).uniform(0, 1, (3, 60))
    inputs = {"a": Column(Type.REAL, a), "b": Column(Type.REAL, b)}
    rows = Dataset(inputs, Column(Type.BOOL, (noise < a * b + 0.2).astype(float), (False, True)))
    values = np.array([[0.5, 0.3, 0.6], [0.2, 0.7, 0.4]])
    text = "if(a <= {}, b <= {}, if({} <= {}, true, false))"
    programs = [gramgp.parse_program(text.format(x, y, operand, z), problem) for x, y, z in values]
    model = create_loss_model(programs[0], rows, loss)
    template = evolve(model, experts=(gramgp.Program(problem.production_bodies[0], problem),))
    expected = [compute_row_losses(evolve(model, experts=(program,)), rows) for program in programs]
    actual = template.compute_variant_losses(values, rows) * compute_row_weights(loss, rows)
    assert actual == pytest.approx(np.array(expected))


@pytest.mark.parametrize("loss", ["log_loss", "auc"])
def test_leaves_with_one_label_keep_their_probabilities(loss):
    model = gramgp.fit(PLANS, "y", loss=loss, seed=1, max_evaluations=2000).model
    probabilities = model.predict_proba({"plan": ["month", "year"]})[:, model.classes.index("yes")]
    assert probabilities == pytest.approx([0.30, 0.02], abs=0.002)


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=6, unique=True))
def test_threshold_separates_the_ends_of_its_interval(values):
    observed = np.sort(values)
    threshold = choose_threshold(observed[0], observed[-1], observed)
    assert observed[0] <= threshold < observed[-1]
    assert threshold not in values or np.nextafter(threshold, np.inf) in values


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row_count", [300, 5000])
def test_split_of_tenths_is_short_and_between_observed_values(dtype, row_count):
    tenths = np.random.default_rng(0).integers(0, 20, row_count)
    table = {"x": (tenths / 10).astype(dtype), "y": np.where(tenths <= 7, "low", "high")}
    assert str(gramgp.fit(table, "y", seed=1, max_evaluations=2000).best) == 'if(x <= 0.75, "low", "high")'


def test_rounding_on_a_sample_does_not_lift_a_solution_above_stop_at():
    problem = gramgp.parse("input x: real\ntarget y: real\nE -> const() * x + const()")
    x = np.append(np.linspace(0, 1, 4999), 1000)  # only the last row needs the slope's later digits
    table = {"x": x, "y": 1.23456 * x + 0.789}
    result = gramgp.evolve(problem, table, seed=1, bias="off", population=4, sample=20, stop_at=1e-4)
    assert result.stop_reason == "solved" and result.solved and result.best.train_loss <= 1e-4


def test_exact_fit_has_short_decimals_beside_a_repeating_one():
    problem = gramgp.parse("""
        input x: real in 4..5000
        target y: real = 0.4 * x ** 0.5 + 0.06 * x ** (2 / 3)
        Y -> const() * x ** const() + const() * x ** const()
        start 0.41 * x ** 0.49 + 0.061 * x ** 0.66
    """)
    constants = re.findall(r"[\d.]+", str(gramgp.evolve(problem, seed=1, generations=5, population=20).best))
    assert sorted(map(float, constants)) == pytest.approx([0.06, 0.4, 0.5, 2 / 3], rel=1e-14, abs=0)
