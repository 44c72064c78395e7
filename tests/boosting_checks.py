"""Small tables for boosting, and the invariants of every boosted model."""

import tempfile
from pathlib import Path

import numpy as np

import gramgp
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.persistence.model_json import format_model_json
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.tables import read_table

SMALL_BUDGET = {"seed": 1, "jobs": 1, "population": 20, "max_evaluations": 1500, "bias": "off"}


def create_table(row_count=120, seed=0):
    """Return the inputs `x1`, `x2`, `z`, `kind` and `flag`, and a target `y` with smooth and step parts."""
    rng = np.random.default_rng(seed)
    x1, x2, z = rng.uniform(-2, 2, (3, row_count))
    kind, flag = rng.choice(["a", "b", "c"], row_count), rng.random(row_count) < 0.5
    y = 9 + x1 * x2 + 2 * (z > 0.5) - 1.5 * (kind == "b") + flag + rng.normal(0, 0.1, row_count)
    return {"x1": x1, "x2": x2, "z": z, "kind": kind, "flag": flag, "y": y}


def discretize_target(table, class_count):
    """Return `table` with `y` replaced by `class_count` classes of equal frequency."""
    ranks = table["y"].argsort().argsort()
    return table | {"y": np.array([f"c{index}" for index in ranks * class_count // len(ranks)])}


def fit_ensemble(table, **arguments):
    return gramgp.fit(table, "y", model="ensemble", **SMALL_BUDGET | arguments)


def format_model(model):
    return format_model_json(model.ensemble, Path())


def create_extreme_rows(table, row_count=60):
    """Return rows of `table` in which some values are missing, unseen, 0 or far out of range."""
    rng, rows = np.random.default_rng(0), {}
    for name, column in table.items():
        values = rng.choice(np.asarray(column), row_count)
        extremes = {"f": [np.nan, 1e300, -1e300, 0.0], "b": [None], "U": [None, "unseen"]}
        replacements = rng.choice(np.array(extremes.get(values.dtype.kind, [None])), row_count)
        rows[name] = np.where(rng.random(row_count) < 0.3, replacements, values)
    return rows


def check_model(result, table):
    """Assert that the model derives from its grammar, is finite and bounded, and reloads exactly."""
    model, ensemble, rows = result.model, result.model.ensemble, create_extreme_rows(table)
    assert np.isfinite([result.vote.train_loss, result.best.train_loss]).all()
    assert len(model.experts) == ensemble.expert_count > 0
    parser = DerivationParser(result.problem)
    for expert in (result.best, *model.experts[:: len(model.experts) // 6 + 1]):
        assert parser.parse(expert.expression), str(expert)

    if model.classes:
        np.testing.assert_allclose(model.predict_proba(rows).sum(axis=1), 1)
    else:
        limits = np.exp(ensemble.score_limits) if ensemble.loss == "log_mse" else ensemble.score_limits
        assert limits[0] <= model.predict(rows).min() <= model.predict(rows).max() <= limits[1]

    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.json"))
        loaded = gramgp.load_model(path)
    assert format_model(loaded) == format_model(model)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))


def check_score_expressions(model, table):
    """Assert that the expressions which exports use equal the kernels' scores, also on extreme rows."""
    ensemble, rows = model.ensemble, create_extreme_rows(table)
    inputs, row_count = model._read_inputs(read_table(rows)), len(rows["y"])
    scores = ensemble.compute_scores(inputs, row_count)
    for actual, (intercept, _, terms) in zip(scores, ensemble.build_score_expressions(), strict=True):
        values = BatchEvaluator(terms, ensemble.problem).evaluate(inputs, row_count) if terms else [0.0]
        np.testing.assert_allclose(actual, intercept + sum(values), atol=1e-9 * abs(actual).max())
