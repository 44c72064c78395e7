"""The scikit-learn estimators: their conventions, their input types, and their pickles."""

import io
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from searches import summarize_result
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gramgp
from gramgp.sklearn import GrammarClassifier, GrammarRegressor

SMALL_BUDGET = {"max_evaluations": 2000, "population": 100, "random_state": 0}
LINE_GRAMMAR = "target height: real\nE -> const() * x0 + const()"
RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (80, 2))
Y = 3 * X[:, 0] - 2
FRAME = pd.DataFrame(
    {
        "a b": np.where(np.arange(80) % 9, X[:, 0], np.nan),
        "plan": pd.Categorical(RNG.choice(["basic", "o'pro", None], 80)),
        "y": X[:, 1],
    },
    index=RNG.permutation(80),
)
CHURNED = np.where(FRAME["plan"] == "basic", "yes", "no")


@pytest.mark.parametrize("estimator", [GrammarRegressor, GrammarClassifier])
def test_check_estimator(estimator, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check is skipped
    results = check_estimator(estimator(max_evaluations=300, population=30, random_state=0), on_fail=None)
    assert len(results) > 50
    assert [
        (check["check_name"], check["exception"]) for check in results if check["status"] != "passed"
    ] == []


def test_a_grammar_is_text_a_path_or_a_problem(tmp_path):
    (path := tmp_path / "line.gpg").write_text(LINE_GRAMMAR)
    for grammar in (
        LINE_GRAMMAR,
        path,
        str(path),
        gramgp.parse(LINE_GRAMMAR),
        "input x0: real\nE -> const() * x0 + const()",
    ):
        fitted = GrammarRegressor(grammar, **SMALL_BUDGET).fit(X, Y)
        assert fitted.predict([[10, 0]]) == pytest.approx([28], rel=1e-3)
        assert fitted.program_ is fitted.result_.best and fitted.model_.experts == (fitted.program_,)


@pytest.mark.parametrize("experts", [1, 5])
def test_frame_columns_are_matched_by_name_and_may_have_categories_and_missing_values(experts):
    fitted = GrammarClassifier(experts=experts, **SMALL_BUDGET).fit(FRAME, CHURNED)
    assert fitted.score(FRAME, CHURNED) > 0.9
    assert fitted.feature_names_in_.tolist() == ["a b", "plan", "y"]
    shuffled = FRAME.assign(other=1)[["y", "other", "plan", "a b"]]
    assert (fitted.predict(shuffled) == fitted.predict(FRAME)).all()
    probabilities = fitted.predict_proba(FRAME.assign(plan="new"))
    assert probabilities.shape == (80, 2) and np.allclose(probabilities.sum(axis=1), 1)
    with pytest.raises(ValueError, match="plan"):
        fitted.predict(FRAME.drop(columns="plan"))


def test_pandas_polars_and_object_arrays_agree():
    target = FRAME["y"] + 5 * (CHURNED == "yes")
    objects = FRAME.to_numpy(object)
    columns = FRAME.astype(object).where(FRAME.notna(), None).to_dict("list")
    first, *others = (
        GrammarRegressor(**SMALL_BUDGET).fit(table, target).predict(table)
        for table in (FRAME, pl.DataFrame(columns), objects)
    )
    assert np.corrcoef(first, target)[0, 1] > 0.9
    assert all((other == first).all() for other in others)


@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("no", "yes"), (0.0, 1.0)])
@pytest.mark.parametrize("grammar", [None, "target t: bool\nS -> x0 > 3 | x1 > 3"])
def test_classes_keep_their_type(labels, grammar):
    y = np.array(labels)[(X[:, 0] > 3).astype(int)]
    predictions = GrammarClassifier(grammar, **SMALL_BUDGET).fit(X, y).predict(X)
    assert predictions.dtype == y.dtype and (predictions == y).mean() > 0.9


@pytest.mark.parametrize("scale", [1, 0.5, 1e6])
def test_sample_weights_determine_the_fitted_constant(scale):
    fitted = GrammarRegressor("target y: real\nE -> const()", settings={"simplify": False}, **SMALL_BUDGET)
    fitted.fit(X[:4], [0, 0, 10, 99], sample_weight=scale * np.array([1, 2, 1, 0]))
    assert fitted.predict(X[:1]) == pytest.approx([2.5], rel=1e-3)


def test_a_row_without_a_class_gets_the_prior_and_a_warning():
    grammar = 'input x0: bool\ntarget t: category\nS -> if(x0, "b", "a")'
    fitted = GrammarClassifier(grammar, **SMALL_BUDGET).fit([[0], [1], [0], [1]], list("abab"))
    with pytest.warns(UserWarning, match="no class for 1"):
        assert fitted.predict([[1], [np.nan]]).tolist() == ["b", "a"]
    assert fitted.predict_proba([[np.nan]]).tolist() == [[0.5, 0.5]]


def test_pipelines_grid_search_and_saving(tmp_path):
    pipeline = make_pipeline(StandardScaler(), GrammarRegressor(**SMALL_BUDGET))
    grid = {"grammarregressor__grammar": [LINE_GRAMMAR.replace("x0", "x1"), LINE_GRAMMAR]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise")
    with joblib.parallel_config(backend="threading"):
        search.fit(X, Y)
    assert search.best_index_ == 1 and search.best_score_ > 0.99
    joblib.dump(search, tmp_path / "search.joblib")
    for copy in pickle.loads(pickle.dumps(search)), joblib.load(tmp_path / "search.joblib"):
        assert (copy.predict(X) == search.predict(X)).all()


def test_the_result_has_fit_diagnostics():
    assert len(GrammarRegressor(**SMALL_BUDGET).fit(X, Y).result_.fit.scatters[0].predicted) == len(Y)
    result = GrammarClassifier(**SMALL_BUDGET).fit(FRAME, CHURNED).result_
    assert np.sum(result.fit.confusions[0].counts) == len(FRAME) and result.class_metrics


class PublicUnpickler(pickle.Unpickler):
    """Fails on any class of gramgp other than the estimators."""

    def find_class(self, module, name):
        assert module == "gramgp.sklearn" or not module.startswith("gramgp")
        return super().find_class(module, name)


def copy_by_pickling(estimator):
    return PublicUnpickler(io.BytesIO(pickle.dumps(estimator))).load()


@pytest.mark.parametrize(
    ("estimator", "table", "target"),
    [
        (GrammarRegressor(settings={"holdout": 0.25}, **SMALL_BUDGET), FRAME, np.exp(X[:, 0]) / X[:, 1]),
        (GrammarRegressor(gramgp.parse(LINE_GRAMMAR), settings={"bias": "weighted"}, **SMALL_BUDGET), X, Y),
        (
            GrammarClassifier(experts=3, settings={"track_vote": True}, **SMALL_BUDGET),
            FRAME,
            X[:, 0] > X[:, 1],
        ),
    ],
)
def test_a_pickle_names_no_internal_class_and_restores_the_result(estimator, table, target):
    assert copy_by_pickling(estimator).get_params() == estimator.get_params()
    copy = copy_by_pickling(estimator.fit(table, target))
    assert (copy.predict(table) == estimator.predict(table)).all()
    assert copy.program_ is copy.result_.best and copy.model_ is copy.result_.model
    assert summarize_result(copy.result_) == summarize_result(estimator.result_)
    for name in ("best", "front", "problem", "settings", "overrides", "history", "notes", "fit", "seed"):
        assert getattr(copy.result_, name) == getattr(estimator.result_, name)
    assert [program.size for program in copy.result_.front] == [
        program.size for program in estimator.result_.front
    ]
    assert (copy.result_.vote is None) == (estimator.experts is None)


def test_the_selected_size_predicts_and_survives_pickling():
    estimator = GrammarClassifier(experts=3, **SMALL_BUDGET)
    with pytest.raises(NotFittedError):
        estimator.select_model(size=1)
    expected = estimator.fit(FRAME, CHURNED).predict_proba(FRAME)
    copy = copy_by_pickling(estimator.select_model(size=1))
    assert copy.program_ is copy.result_.front[0] and set(copy.predict(FRAME)) == {"no"}
    assert copy.predict_proba(FRAME)[:, 1] == pytest.approx((CHURNED == "yes").mean(), abs=0.01)
    with pytest.raises(ValueError, match="its sizes are 1, "):
        copy.select_model(size=2)
    assert (copy.select_model().predict_proba(FRAME) == expected).all()


@pytest.mark.parametrize("settings", [{}, {"holdout": 0.25}, {"holdout": 0.25, "bias": "off"}])
def test_warm_start_continues_from_the_front_on_the_same_split(settings):
    target = np.exp(X[:, 0]) / (X[:, 1] + X[:, 0] ** 2)
    estimator = GrammarRegressor(warm_start=True, loss="mse", settings=settings, **SMALL_BUDGET).fit(
        X, target
    )
    first = estimator.result_
    estimator = copy_by_pickling(estimator).set_params(max_evaluations=100)
    second = estimator.fit(X, target).result_
    assert first.best.expression in second.problem.starts
    assert second.front[-1].train_loss < 1.2 * first.best.train_loss
    assert second.baselines == first.baselines
    assert not estimator.set_params(warm_start=False).fit(X, target).result_.problem.starts


def test_warm_start_draws_a_new_seed_and_omits_programs_that_no_longer_fit():
    estimator = GrammarClassifier(warm_start=True, **SMALL_BUDGET).fit(FRAME, CHURNED)
    with pytest.warns(UserWarning, match="omits the program"):
        estimator.fit(FRAME, np.char.upper(CHURNED))
    assert estimator.result_.seed != 0 and estimator.score(FRAME, np.char.upper(CHURNED)) > 0.9
    with pytest.warns(UserWarning, match="omits the program"):
        assert estimator.set_params(max_size=3).fit(FRAME, np.char.upper(CHURNED)).program_.size == 1
    with pytest.raises(ValueError, match="feature names should match"):
        estimator.fit(FRAME.drop(columns="y"), CHURNED)


def test_a_pickle_finds_python_functions_from_another_working_directory(tmp_path, monkeypatch):
    (tmp_path / "shapes.py").write_text("def triple(x):\n    return 3 * x")
    (tmp_path / "p.gpg").write_text(
        'fn triple(x: real) -> real = python "shapes.triple"\ninput x0: real\nE -> triple(x0) - 2'
    )
    monkeypatch.chdir(tmp_path)
    data = pickle.dumps(GrammarRegressor("p.gpg", **SMALL_BUDGET).fit(X, Y))
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(data).predict(X) == pytest.approx(Y)


def test_invalid_parameters_are_named_in_the_error():
    for estimator, table, message in [
        (GrammarRegressor(settings={"populaton": 5}), X, "did you mean `population`"),
        (GrammarRegressor(experts=0), X, "`experts` must be"),
        (GrammarRegressor("target t: bool\nS -> x0 > 3"), X, "does not suit GrammarRegressor"),
        (GrammarRegressor("target y: real\nS -> 1"), FRAME, "`y` is a column of X"),
    ]:
        with pytest.raises(gramgp.GramgpError, match=message):
            estimator.fit(table, Y)


def test_the_import_error_names_the_missing_extra():
    script = "import sys; sys.modules['sklearn'] = None; import gramgp.sklearn"
    assert (
        "[sklearn]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
