"""A sample of a large table includes rare and hard rows, so the search's result holds on all rows."""

import numpy as np
import pytest
from searches import summarize_result

import gramgp
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.sampling import StratifiedSampler

ROW_COUNT = 100_000
_rng = np.random.default_rng(0)
A, B = _rng.random((2, ROW_COUNT))
IS_RARE = np.isin(np.arange(ROW_COUNT), _rng.choice(ROW_COUNT, 20, replace=False))
STEP_PROBLEM = gramgp.parse(
    "input a, b: real\ntarget y: real\nE -> const() * a | const() * a + if(b > 0.9998, const(), 0.0)"
)
STEP_TABLE = {"a": A, "b": B, "y": 2 * A + 5 * (B > 0.9998)}


def create_dataset(target, **inputs):
    return Dataset({name: Column(Type.REAL, values) for name, values in inputs.items()}, target)


def test_weights_make_a_stratified_sample_unbiased():
    dataset = create_dataset(Column(Type.BOOL, (A < 0.002) * 1.0, (False, True)), flag=IS_RARE * 1.0)
    samples = [StratifiedSampler(dataset, seed, True).draw_sample(2000) for seed in range(10)]
    shares = [np.average(sample.target.values, weights=sample.weights) for sample in samples]
    assert np.mean(shares) == pytest.approx(dataset.target.values.mean(), rel=0.05)
    for sample in samples:
        assert len(sample) == 2000
        assert sample.target.values.sum() > 100 and sample.inputs["flag"].values.sum() >= 10


def test_table_without_rare_values_is_sampled_without_weights():
    dataset = create_dataset(Column(Type.BOOL, (A < 0.4) * 1.0, (False, True)), b=B)
    assert StratifiedSampler(dataset, 0, True).draw_sample(2000).weights is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [np.where(IS_RARE, "promo", "regular"), IS_RARE * 1], ids=["text", "number"])
def test_formula_includes_a_rare_level(kind, seed):
    table = {"a": A, "kind": kind, "y": 2 * A + 1000 * IS_RARE}
    result = gramgp.fit(table, "y", seed=seed, max_evaluations=20_000)
    assert result.solved and result.model.predict(table) == pytest.approx(table["y"])


def test_rare_level_is_found_in_noise():
    y = 2 * A + 30 * IS_RARE + np.random.default_rng(1).normal(0, 0.5, ROW_COUNT)
    table = {"a": A, "kind": np.where(IS_RARE, "promo", "regular"), "y": y}
    model = gramgp.fit(table, "y", seed=1, max_evaluations=3000).model
    assert model.predict({"a": [0.5, 0.5], "kind": ["regular", "promo"]}) == pytest.approx([1, 31], rel=0.05)


def test_stop_at_is_checked_on_all_rows():
    result = gramgp.evolve(STEP_PROBLEM, STEP_TABLE, seed=1, sample=200, generations=5)
    assert result.solved and result.stop_reason == "solved"
    assert str(result.best) == "2 * a + if(b > 0.9998, 5.0, 0.0)"
    uniform = gramgp.evolve(STEP_PROBLEM, STEP_TABLE, seed=1, sample=200, generations=5, sampling="uniform")
    assert uniform.history[0].best_loss < 1e-20 and uniform.stop_reason == "generations"


def test_boolean_search_adds_counterexamples_to_the_sample():
    names = ", ".join(f"b{index}" for index in range(10))
    target = "b0 and b1 and b2 and b3 and b4 and b5 and b6"
    problem = gramgp.parse(
        f"input {names}: bool\ntarget y: bool = {target}\nB -> B and B | not B | column(bool)"
    )
    result = gramgp.evolve(problem, seed=1, sample=64, max_evaluations=100_000)
    assert result.solved and result.best.train_loss == 0


@pytest.mark.parametrize("settings", [{}, {"islands": 2, "migration": 2}])
def test_resumed_run_keeps_its_hard_rows(settings, tmp_path):
    table = STEP_TABLE | {"y": STEP_TABLE["y"] + 0.01 * np.sin(1e4 * A)}
    common = {"seed": 1, "sample": 200, "population": 10} | settings
    expected = gramgp.evolve(STEP_PROBLEM, table, generations=6, **common)
    gramgp.evolve(STEP_PROBLEM, table, generations=2, out=tmp_path, **common)
    assert summarize_result(gramgp.resume(tmp_path, data=table, generations=6)) == summarize_result(expected)
    assert expected.best.size > 3


@pytest.mark.parametrize("loss", ["errors", "balanced_errors", "log_loss"])
def test_rare_class_is_separated_on_all_rows(loss):
    table = {"a": A, "b": B, "y": np.where((A < 0.045) & (B < 0.045), "fraud", "ok")}
    result = gramgp.fit(table, "y", seed=1, loss=loss, max_evaluations=10_000)
    assert (result.model.predict(table) == table["y"]).all()
    assert result.best.size <= 12


def test_constant_threshold_is_refined_on_all_rows():
    problem = gramgp.parse(
        'input a, b: real\ntarget y: category\nT -> if(const(0, 1) > a * b, "low", "high")'
    )
    table = {"a": A, "b": B, "y": np.where(A * B < 0.31416, "low", "high")}
    assert gramgp.evolve(problem, table, seed=1, generations=10, sample=500).best.train_loss == 0
