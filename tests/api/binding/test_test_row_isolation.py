"""Tests that test rows cannot influence the model, and that training rows are rejected as test rows."""

import json
import pickle
from pathlib import Path

import attrs
import cloudpickle
import numpy as np
import pytest
from commands import get_error_message, invoke_command, write_table

import gramgp
from gramgp import GramgpError
from gramgp.persistence.output_directory import OutputDirectory
from gramgp.training.bound_problem import bind_data
from gramgp.training.default_problem import bind_default_problem
from gramgp.training.run_options import RunOptions
from gramgp.training.runner import execute_run

ROW_COUNT = 120
BUDGET = {"max_evaluations": 300, "jobs": 1}
COLUMN_GRAMMAR = "target y: real\nE -> E + E | const() * fill(column(real), 0.0)"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_table(task="regression", seed=0):
    """Return a table with missing values, a large offset, a constant column and a 16-level category."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(1, 5, (2, ROW_COUNT))
    kind = rng.choice([f"k{index}" for index in range(16)], ROW_COUNT)
    y = 2 * a + b + 3 * (kind == "k7") + rng.normal(0, 0.3, ROW_COUNT)
    columns = {
        "index": np.arange(ROW_COUNT),
        "a": np.where(rng.random(ROW_COUNT) < 0.2, np.nan, a),
        "b": b,
        "time": 1.7e9 + rng.uniform(0, 1000, ROW_COUNT),
        "batch": np.ones(ROW_COUNT),
        "kind": kind,
        "y": y if task == "regression" else np.where(y > 9, "high", "low"),
    }
    return {name: values.tolist() for name, values in columns.items()}


def find_held_out_rows(table, seed, holdout):
    """Return the indices of the test rows, read from a run whose only input is the row index."""
    target_type = "category" if isinstance(table["y"][0], str) else "real"
    output = "label()" if target_type == "category" else "const()"
    problem = gramgp.parse(
        f"input index: real\ntarget y: {target_type}\nE -> if(index > 0, {output}, {output})"
    )
    with bind_data(problem, table).create_run(seed, {"holdout": holdout}) as run:
        return run.spec.test.inputs["index"].values.astype(int).tolist()


def corrupt_rows(table, rows, rng):
    """Return `table` with outliers, missing values and new levels in `rows`. The classes are unchanged."""
    changed = {name: list(values) for name, values in table.items()}
    for row in rows:
        changed["a"][row] = rng.uniform(100, 200)
        changed["b"][row] = np.nan if rng.random() < 0.3 else -rng.random()
        changed["time"][row] = rng.uniform(0, 1e9)
        changed["batch"][row] = rng.uniform(2, 3)
        changed["kind"][row] = f"a new level {row}"
        if not isinstance(table["y"][0], str):
            changed["y"][row] = rng.normal(0, 1e3)
    return changed


def read_model_files(directory):
    return [Path(directory, name).read_text() for name in ("model.json", "problem.gpg", "learnt.gpg")]


@pytest.mark.parametrize(
    ("task", "seed", "settings"),
    [
        ("regression", 1, {}),
        ("regression", 2, {"missing": "drop"}),
        ("regression", 3, {"experts": 2}),
        ("regression", 4, {"train_cases": 40}),
        ("classification", 5, {}),
        ("classification", 6, {"experts": 2, "missing": "drop"}),
    ],
)
def test_changing_held_out_rows_changes_nothing_in_the_model(task, seed, settings):
    table = create_table(task, seed)
    changed = corrupt_rows(table, find_held_out_rows(table, seed, 0.5), np.random.default_rng(seed))
    options = {"seed": seed, "holdout": 0.5, **BUDGET, **settings}
    first = gramgp.fit(table, "y", out="first", **options)
    second = gramgp.fit(changed, "y", out="second", **options)
    assert read_model_files("first") == read_model_files("second")
    assert first.best.test_loss != second.best.test_loss
    assert "index" not in [variable.name for variable in first.problem.inputs]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_changing_the_test_table_changes_nothing_in_the_model(task):
    test = create_table(task, 1)
    changed = corrupt_rows(test, range(ROW_COUNT), np.random.default_rng(0))
    if task == "classification":
        changed["y"][:5] = ["a new class"] * 5
    for directory, table in ("first", test), ("second", changed):
        gramgp.fit(create_table(task), "y", test=table, seed=1, out=directory, **BUDGET)
    assert read_model_files("first") == read_model_files("second")


def test_held_out_rows_do_not_choose_the_columns_of_a_grammar_without_inputs():
    table = create_table()
    changed = corrupt_rows(table, find_held_out_rows(table, 1, 0.5), np.random.default_rng(0))
    for directory, data in ("first", table), ("second", changed):
        gramgp.evolve(gramgp.parse(COLUMN_GRAMMAR), data, seed=1, holdout=0.5, out=directory, **BUDGET)
    assert read_model_files("first") == read_model_files("second")


def test_a_class_of_test_rows_alone_is_not_a_class_of_the_model():
    table = create_table("classification")
    table["y"][0] = "extreme"
    seed = next(seed for seed in range(20) if 0 in find_held_out_rows(table, seed, 0.5))
    result = gramgp.fit(table, "y", seed=seed, holdout=0.5, **BUDGET)
    assert result.model.classes == ("high", "low")
    rows = find_held_out_rows(table, seed, 0.5)
    assert result.best.test_loss == (result.model.predict(table) != np.array(table["y"]))[rows].sum()


def test_a_test_row_that_the_grammar_cannot_compute_is_left_out_with_a_note():
    test = create_table(seed=1)
    test["b"][:3] = [None] * 3
    result = gramgp.fit(create_table(), "y", test=test, seed=1, **BUDGET)
    assert result.row_counts == (ROW_COUNT, ROW_COUNT - 3) and np.isfinite(result.best.test_loss)
    assert "left out 3 test rows with no value in `b`" in result.notes


def test_saved_problem_has_the_training_median_and_reproduces_its_seed():
    write_table("table.csv", table := create_table())
    options = "--set holdout=0.5 --set max_evaluations=300"
    invoke_command(f"fit table.csv --target y --seed 1 --runs 2 {options} --out runs")
    for seed in 1, 2:
        training_values = np.delete(table["a"], find_held_out_rows(table, seed, 0.5))
        median = float(np.nanquantile(training_values, 0.5, method="lower"))
        assert f"fill(a, {median!r})" in Path(f"runs/seed-{seed}/problem.gpg").read_text()
        saved = json.loads(Path(f"runs/seed-{seed}/run.json").read_text())
        repeated = json.loads(
            invoke_command(f"run runs/seed-{seed}/problem.gpg --seed {seed} {options} --json").stdout
        )
        assert repeated["runs"][0]["front"] == saved["front"]
    assert saved["evaluations"] < gramgp.resume("runs/seed-2", max_evaluations=1500).evaluations <= 1500


def test_a_learnt_grammar_keeps_its_split_under_another_seed():
    write_table("table.csv", create_table())
    first = gramgp.fit("table.csv", "y", seed=1, holdout=0.25, out="first", **BUDGET)
    second = gramgp.evolve("first/learnt.gpg", seed=2, holdout=0.25, **BUDGET)
    third = gramgp.evolve(second.grammar, seed=3, holdout=0.25, **BUDGET)
    started = gramgp.fit("table.csv", "y", seed=4, holdout=0.25, start=first.best, **BUDGET)
    rerun = gramgp.evolve("first/problem.gpg", seed=5, holdout=0.25, **BUDGET)  # it holds a median
    table = create_table()
    test = {name: np.array(values)[find_held_out_rows(table, 1, 0.25)] for name, values in table.items()}
    for result in first, second, third, started, rerun:
        assert result.best.test_loss == pytest.approx(result.model.loss(test))


@pytest.mark.parametrize(("holdout", "hint"), [(0, "holdout = 0`"), (0.25, "holdout = 0.25`")])
def test_rows_that_a_grammar_was_learnt_from_are_rejected_as_test_rows(holdout, hint):
    table, other = create_table(), create_table(seed=1)
    write_table("table.csv", table)
    write_table("other.csv", other)
    write_table("appended.csv", {name: table[name] + other[name] for name in table})
    gramgp.fit("table.csv", "y", seed=1, holdout=holdout, out="first", **BUDGET)
    command = "run first/learnt.gpg --seed 2 --set max_evaluations=200"
    assert hint in get_error_message(f"{command} --set holdout=0.5")
    assert "was learnt from" in get_error_message(f"{command} --data appended.csv --set holdout=0.25")
    assert "was learnt from" in get_error_message(f"{command} --data other.csv --test table.csv")
    for options in "--data other.csv --set holdout=0.5", "--test other.csv":
        assert "test mse" in invoke_command(f"{command} {options}").stdout


def test_a_grammar_learnt_from_a_truth_table_cannot_be_tested_on_it():
    learnt = gramgp.evolve("mux6", seed=1, generations=1).grammar
    with pytest.raises(GramgpError, match="was learnt from 16 of those 16 rows"):
        gramgp.evolve(learnt, holdout=0.25)


def test_a_checkpoint_resumes_on_the_split_version_that_it_was_written_with():
    write_table("table.csv", create_table())
    problem, options = (
        bind_default_problem("table.csv", "y").problem,
        {"holdout": 0.5, "missing": "drop", **BUDGET},
    )
    bound_problem = attrs.evolve(bind_data(problem), split_version=1)
    first = execute_run(bound_problem, 1, options, RunOptions(output=OutputDirectory(lambda: Path("run"))))
    assert first.row_counts != gramgp.evolve(problem, seed=1, **options).row_counts
    assert gramgp.resume("run", max_evaluations=400).row_counts == first.row_counts


@pytest.mark.parametrize("holdout", [0.0, 0.5])
def test_bound_problem_for_workers_has_the_same_problem_and_no_ignored_column(holdout):
    table = create_table() | {"owner": ["confidential", "private"] * (ROW_COUNT // 2)}
    bound_problem, overrides = bind_default_problem(table, "y", ignore=["owner"]), {"holdout": holdout}
    payload = cloudpickle.dumps(bound_problem.select_used_columns([overrides]))
    assert b"confidential" not in payload
    with (
        bound_problem.create_run(1, overrides) as local,
        pickle.loads(payload).create_run(1, overrides) as remote,
    ):
        assert (remote.spec.problem, remote.digest) == (local.spec.problem, local.digest)
