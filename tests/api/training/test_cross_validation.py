"""Cross-validation: the folds, their isolation, their scores, and how those are shown and stored."""

import json
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from attrs import evolve
from commands import get_error_message, invoke_command, write_table

import gramgp
from gramgp.cli.progress import Progress
from gramgp.metrics.cross_validation import CrossValidation
from gramgp.report.cross_validation_text import tabulate_folds
from gramgp.report.html_report import render_report
from gramgp.runtime.data.fold_assignment import assign_group_folds, assign_row_folds
from gramgp.runtime.serialization import unstructure_state
from gramgp.training.cross_validation import CrossValidator
from gramgp.training.run_options import RunOptions
from gramgp.training.runner import execute_run

BUDGET = {"generations": 1, "population": 30, "bias": "hindsight", "jobs": 1}
OPTIONS = "--seed 1 " + " ".join(f"--set {name}={value}" for name, value in BUDGET.items())
LINE = "target y: real\nE -> const() * x + const()\n"
RULES = "target label: category\nE -> if(x <= const(0, 10), label(), label())\n"
ROW_COUNT = 60


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, ROW_COUNT)
    columns = {
        "x": x,
        "site": np.arange(ROW_COUNT) // 6,
        "w": rng.integers(1, 5, ROW_COUNT),
        "label": np.where(x + rng.normal(0, 2, ROW_COUNT) > 6, "high", "low"),
        "y": 2 * x - 8 + rng.normal(0, 1, ROW_COUNT),
    }
    write_table("data.csv", columns)
    Path("line.gpg").write_text(f'data "data.csv"\n{LINE}')
    return columns


def intercept_folds(monkeypatch, wrapper):
    """Make each fold call `wrapper(search, number, bound)` in place of `search(number, bound)`."""
    run = CrossValidator.run
    monkeypatch.setattr(
        CrossValidator, "run", lambda self, search, *others: run(self, partial(wrapper, search), *others)
    )


@pytest.fixture
def folds(monkeypatch):
    """A list that receives the specification and the result of each fold that is run."""
    recorded = []

    def record_fold(search, number, bound):
        result = search(number, bound)
        recorded.append((bound.create_spec(result.seed, {})[0], result))
        return result

    intercept_folds(monkeypatch, record_fold)
    return recorded


def test_row_folds_are_stratified_and_seeded():
    classes = np.repeat([0, 1, 2], [41, 9, 3])
    first, again, other = (assign_row_folds(classes, 5, np.random.default_rng(seed)) for seed in (1, 1, 2))
    for subset in (first, *(first[classes == code] for code in range(3))):
        assert np.ptp(np.bincount(subset, minlength=5)) <= 1
    assert (first == again).all() and (first != other).any()


def test_group_folds_split_no_group_and_stratify_a_rare_class():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(24), rng.integers(3, 9, 24)))
    classes = (groups < 4).astype(int)
    assigned = assign_group_folds(classes, groups, 4, rng)
    assert all(len(set(assigned[groups == group])) == 1 for group in range(24))
    assert set(assigned[classes == 1]) == {0, 1, 2, 3}
    assert np.ptp(np.bincount(assigned[classes == 0])) <= 8
    assert len(set(assign_group_folds(groups, groups, 24, rng))) == 24


def test_losses_are_weighted_and_the_constant_is_fitted_to_the_training_rows(table, folds):
    problem = gramgp.parse(f"weight w\n{LINE}")
    result = gramgp.evolve(problem, table, cv=3, cv_group="site", seed=1, **BUDGET)
    test_masks = [np.isin(table["x"], spec.test.inputs["x"].values) for spec, _ in folds]
    assert (np.sum(test_masks, axis=0) == 1).all()
    for index, (is_test, (spec, fold)) in enumerate(zip(test_masks, folds, strict=True)):
        assert spec.train.target.values.tolist() == table["y"][~is_test].tolist()
        assert not set(table["site"][is_test]) & set(table["site"][~is_test])
        constant = np.average(table["y"][~is_test], weights=table["w"][~is_test])
        expected = [
            np.average((predicted - table["y"]) ** 2, weights=table["w"] * is_test)
            for predicted in (fold.model.predict(table), constant)
        ]
        assert [result.cv.test_loss[index], result.cv.baseline_loss[index]] == pytest.approx(expected)
    plain = gramgp.evolve(problem, table, seed=1, **BUDGET)
    assert (result.front, result.evaluations, plain.cv) == (plain.front, plain.evaluations, None)


def test_class_scores_match_their_definitions(table, folds):
    problem = gramgp.parse(f"weight w\n{RULES}")
    cv = gramgp.evolve(problem, table, cv=2, seed=1, loss="log_loss", **BUDGET).cv
    is_high, weights = table["label"] == "high", table["w"]
    for index, (spec, fold) in enumerate(folds):
        is_test = np.isin(table["x"], spec.test.inputs["x"].values)
        frequency = np.average(is_high, weights=weights * ~is_test)
        scores = fold.model.predict_proba(table)[:, fold.model.classes.index("high")]
        pair_weights = np.outer(weights * is_test * is_high, weights * is_test * ~is_high)
        row_scores = {
            "baseline_loss": -np.log(np.where(is_high, frequency, 1 - frequency)),
            "test_loss": -np.log(np.where(is_high, scores, 1 - scores)),
            "accuracy": fold.model.predict(table) == table["label"],
            "baseline_accuracy": is_high == (frequency > 0.5),
        }
        for name, values in row_scores.items():
            assert getattr(cv, name)[index] == pytest.approx(np.average(values, weights=weights * is_test))
        expected_auc = np.average(np.sign(scores[:, None] - scores) / 2 + 0.5, weights=pair_weights)
        assert cv.auc[index] == pytest.approx(expected_auc)


def test_a_folds_grammar_and_model_ignore_its_test_rows(table, folds):
    columns = {"x": np.where(np.arange(ROW_COUNT) % 5, table["x"], np.nan), "y": table["y"]}
    columns |= {"site": table["site"], "kind": table["label"].astype(object), "flat": np.zeros(ROW_COUNT)}
    result = gramgp.fit(columns, "y", cv=2, cv_group="site", seed=1, **BUDGET)
    assert [variable.name for variable in result.problem.inputs] == ["x", "kind"]
    is_test = np.isin(table["y"], folds[0][0].test.target.values)
    for name, values in {"x": 100 + table["x"], "y": -table["y"], "kind": "new", "flat": table["w"]}.items():
        columns[name] = np.where(is_test, values, columns[name])
    gramgp.fit(columns, "y", cv=2, cv_group="site", seed=1, **BUDGET)
    (_, first), (_, second), (_, changed_first), (_, changed_second) = folds
    assert (first.grammar, first.best) == (changed_first.grammar, changed_first.best)
    assert second.problem != changed_second.problem


def test_holdout_rows_are_in_no_fold(table, folds):
    result = gramgp.evolve("line.gpg", cv=2, holdout=0.25, seed=1, **BUDGET)
    assert sum(result.cv.test_rows) == result.row_counts[0] == 45
    tested = [*spec.test.target.values for spec, _ in folds]
    rows = {name: column[np.isin(table["y"], tested)] for name, column in table.items()}
    assert result.model.loss(rows) == pytest.approx(result.best.train_loss)


@pytest.mark.parametrize("loss", ["errors", "log_loss"])
def test_a_class_may_be_absent_from_the_training_rows(table, loss):
    table["label"] = np.where(table["site"] == 0, "a", table["label"])
    problem = gramgp.parse(RULES)
    cv = gramgp.evolve(problem, table, cv=2, cv_group="site", seed=1, loss=loss, **BUDGET).cv
    assert np.isfinite([cv.test_loss, cv.baseline_loss]).all() and cv.auc == ()
    if loss == "errors":
        assert 1 - np.divide(cv.test_loss, cv.test_rows) == pytest.approx(cv.accuracy)
        assert max(cv.test_loss) >= 6


@pytest.mark.parametrize("model", ["scorecard", "ensemble"])
def test_a_boosted_fold_may_train_on_a_single_class(table, folds, model):
    columns = {"x": table["x"], "site": table["site"], "label": np.where(table["site"] == 0, "a", "b")}
    cv = gramgp.fit(columns, "label", model=model, cv=2, cv_group="site", seed=1, max_evaluations=300).cv
    ((_, searched),) = folds
    index = cv.auc.index(0.5)
    assert cv.loss == "log_loss" and cv.test_loss[1 - index] == pytest.approx(searched.vote.test_loss)
    assert (cv.test_loss[index], cv.accuracy[index]) == (cv.baseline_loss[index], 0.8)
    with pytest.raises(gramgp.GramgpError, match="needs at least 2 classes"):
        gramgp.fit(columns | {"label": ["a"] * ROW_COUNT}, "label", model=model)


@pytest.mark.parametrize(("relative_count", "expected"), [(1, "mse"), (2, "relative_mse")])
def test_folds_share_one_loss_under_auto(table, monkeypatch, relative_count, expected):
    x = np.geomspace(1, 1e4, ROW_COUNT)
    columns = {"x": x, "y": 3 * x * (1 + np.random.default_rng(0).normal(0, 0.01, ROW_COUNT))}
    recorded = []

    def choose_loss(search, number, bound):
        loss = "relative_mse" if number <= relative_count else "mse"
        result = execute_run(bound, 1, BUDGET | {"loss": loss}, RunOptions())
        recorded.append((result.model.ensemble, bound.create_spec(1, {})[0].test))
        return result

    intercept_folds(monkeypatch, choose_loss)
    cv = gramgp.evolve(gramgp.parse(LINE), columns, cv=2, seed=1, **BUDGET).cv
    assert cv.loss == expected
    assert cv.test_loss == tuple(evolve(model, loss=expected).compute_loss(test) for model, test in recorded)


def test_the_recorded_command_repeats_the_folds_of_fit(table, monkeypatch):
    write_table("data.csv", table | {"x": np.where(np.arange(ROW_COUNT) % 5, table["x"].astype(str), "")})
    line = f"fit data.csv --target y --ignore label --weight w --cv 2 --cv-group site {OPTIONS} --json"
    (record,) = json.loads(invoke_command(f"{line} --out out").stdout)["runs"]
    result = gramgp.load_result("out")
    assert json.loads(json.dumps(unstructure_state(result.cv))) == record["cv"]
    for page in (result._repr_html_(), render_report(Path("out"))):
        assert "2 folds, grouped by site" in page and f"{result.cv.baseline_loss[1]:.4g}" in page
    monkeypatch.chdir("out")
    arguments = shlex.split(json.loads(Path("run.json").read_text())["command"])[1:]
    (repeated,) = json.loads(invoke_command(shlex.join([*arguments, "--json"])).stdout)["runs"]
    assert (repeated["cv"], repeated["best"]) == (record["cv"], record["best"])


def test_concurrent_folds_have_the_scores_of_serial_ones(table):
    serial, concurrent = (
        gramgp.evolve("line.gpg", cv=3, seed=1, **BUDGET | {"jobs": jobs}).cv for jobs in (1, 2)
    )
    assert serial == concurrent


def test_resume_keeps_the_scores_only_under_the_same_budget(table):
    summary = invoke_command(f"run line.gpg --cv 2 {OPTIONS} --out out").stdout
    assert summary.startswith("Cross-validation in 2 folds:\nfold  rows  test mse  constant mse\n")
    cv = gramgp.load_result("out").cv
    assert gramgp.resume("out", jobs=1, generations=1).cv == cv
    extended = gramgp.resume("out", generations=2)
    assert extended.cv is None and any("discarded the cross-validation" in note for note in extended.notes)
    assert gramgp.resume("out").cv is None and "--cv" not in Path("out/run.json").read_text()


def test_variants_are_compared_on_the_same_folds(table):
    line = f"run line.gpg --cv 2 {OPTIONS} --runs 2 --vary tournament_size=2,3"
    baselines = [
        run["cv"]["baseline_loss"] for run in json.loads(invoke_command(f"{line} --json").stdout)["runs"]
    ]
    assert baselines[0] == baselines[1] != baselines[2] == baselines[3]
    assert f"{np.mean(baselines):.4g} (" in invoke_command(line).stdout


def test_an_interrupted_fold_leaves_an_earlier_run_intact(table, monkeypatch):
    invoke_command(f"run line.gpg {OPTIONS} --out out")
    saved = {path: path.read_bytes() for path in Path("out").iterdir()}

    def interrupt_second_fold(progress, row):
        if progress.prefix == "fold 2 of 3: ":
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "show_generation", interrupt_second_fold)
    line = f"run line.gpg --cv 3 {OPTIONS} --out out"
    assert "error: out/model.json is from an earlier run" in get_error_message(line).replace("\\", "/")
    output = invoke_command(f"{line} --force", status=130)
    assert "interrupted in fold 2 of 3" in output.stderr and "test mse of the finished folds" in output.stderr
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == saved


def test_a_grammar_that_was_learnt_from_the_rows_is_refused(table):
    result = gramgp.evolve("line.gpg", seed=1, **BUDGET)
    for problem, start in [(result.grammar, ()), ("line.gpg", result.best)]:
        with pytest.raises(gramgp.GramgpError, match="learnt from 60 of its 60 rows"):
            gramgp.evolve(problem, start=start, cv=2, **BUDGET)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run line.gpg --cv 1", "at least 2, not 1"),
        ("run line.gpg --cv 61", "61 folds are more than the 60 training rows"),
        ("run line.gpg --cv 11 --cv-group site", "11 folds are more than the 10 groups in `site`"),
        ("run line.gpg --cv-group site", "requires --cv"),
        ("run line.gpg --cv 2 --cv-group sites", "no column `sites`; did you mean `site`?"),
        ("fit data.csv --target y --cv 2 --cv-group y", "cannot be the group column"),
        ("fit missing.csv --target y --cv 2 --cv-group site", "`site` has no value; it is missing in 6 rows"),
        ("fit data.csv --target label --cv 40 --set loss=auc", "have only one class"),
        ("run line.gpg --set cv=2", "write --cv 2"),
        ("run mux6 --cv 2", "needs a table"),
        ("run untargeted.gpg --cv 2", "needs a `target`"),
    ],
)
def test_invalid_options_are_explained(table, line, message):
    write_table("missing.csv", table | {"site": [site or "" for site in table["site"]]})
    Path("untargeted.gpg").write_text('minimize python "math.exp"\nE -> 1.0 | E + E\n')
    assert message in get_error_message(line)
    assert not Path("gramgp-out").exists()


def test_statistics_keep_infinite_losses_and_omit_undefined_scores():
    cv = CrossValidation(
        loss="log_loss",
        test_loss=(1, None, 2),
        baseline_loss=(1, 2, 3),
        test_rows=(5, 5, 5),
        auc=(0.5, None, 1),
    )
    assert tabulate_folds(cv)[2:] == [
        ["2", "5", "inf", "2", "-"],
        ["3", "5", "2", "3", "1.0000"],
        ["mean", "", "inf", "2", "0.7500"],
        ["sd", "", "-", "1", "0.3536"],
    ]
