"""Tests that an estimator uses `X`, `y` and `sample_weight` without reinterpreting them."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import cross_validate

from gramgp import GramgpError
from gramgp.runtime.search.history import History
from gramgp.sklearn import GrammarClassifier, GrammarRegressor

SMALL_SEARCH = {"max_evaluations": 1000, "random_state": 0}
A, B = np.random.default_rng(0).uniform(1, 5, (2, 80))


@pytest.mark.parametrize("keys", [(450, 550), (0.5, 1.5), (0, 1), (1, 0)])
def test_columns_with_numeric_labels_are_matched_by_name(keys):
    frame = pd.DataFrame(dict(zip(keys, (A, B), strict=True)))
    fitted = GrammarRegressor(**SMALL_SEARCH).fit(frame, 3 * A)
    reordered = frame[list(keys[::-1])]
    assert fitted.predict(reordered) == pytest.approx(3 * A)
    assert fitted.model_.predict(reordered) == pytest.approx(3 * A)
    assert fitted.predict(frame.to_numpy()) == pytest.approx(3 * A)


def test_an_absent_column_with_a_numeric_label_is_an_error():
    fitted = GrammarRegressor(**SMALL_SEARCH).fit(pd.DataFrame({450: A, 550: B}), 3 * A)
    with pytest.raises(GramgpError, match="450"):
        fitted.predict(pd.DataFrame({650: A, 550: B}))


@pytest.mark.parametrize("grammar", [None, "target t: bool\nS -> x0 > 3 | x0 <= 3"])
@pytest.mark.parametrize(
    "labels",
    [("NA", "1"), ("?", "0"), ("", "a"), ("a", " a"), ("1", "1.0"), ("nan", "inf"), (2**62, 2**62 + 1)],
)
def test_every_value_of_y_is_a_class(labels, grammar):
    y = np.array(labels)[(A > 3).astype(int)]
    fitted = GrammarClassifier(grammar, **SMALL_SEARCH).fit(A[:, None], y)
    assert fitted.result_.row_counts == (80, 0) and fitted.model_.classes == tuple(sorted(labels))
    assert (fitted.predict(A[:, None]) == y).all()
    assert (fitted.classes_[fitted.predict_proba(A[:, None]).argmax(axis=1)] == y).all()


@pytest.mark.parametrize("holdout", [0, 0.25])
@pytest.mark.parametrize("grammar", [None, "target y: real\nE -> const() * column(real)"])
def test_a_column_named_as_an_identifier_is_an_input(grammar, holdout):
    frame = pd.DataFrame({"store_id": np.arange(80), "a": A})
    fitted = GrammarRegressor(grammar, settings={"holdout": holdout}, **SMALL_SEARCH).fit(
        frame, 2.0 * np.arange(80)
    )
    assert str(fitted.program_) == "2 * store_id"


def test_a_category_with_many_levels_is_an_input():
    codes = [f"s{index}" for index in range(20)] * 4
    y = 5.0 * (np.array(codes) == "s17")
    frame = pd.DataFrame({"store_id": codes, "a": A})
    assert GrammarRegressor(**SMALL_SEARCH).fit(frame, y).predict(frame) == pytest.approx(y)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("start", [datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)])
def test_timestamps_are_numbers(library, start):
    frame = library.DataFrame({"day": [start + timedelta(index) for index in range(80)]})
    y = np.arange(80) > 50
    assert (GrammarClassifier(**SMALL_SEARCH).fit(frame, y).predict(frame) == y).all()


def test_row_without_a_prediction_gets_the_majority_class():
    grammar = 'input x0: bool\ntarget t: category\nS -> if(x0, "b", "a")'
    fitted = GrammarClassifier(grammar, **SMALL_SEARCH).fit([[0], [1], [1], [1]], list("abbb"))
    with pytest.warns(UserWarning, match="no class for 1"):
        assert fitted.predict([[np.nan]]).tolist() == ["b"]
    assert fitted.predict_proba([[np.nan]]).tolist() == [[0.25, 0.75]]


def test_weighted_rows_are_split_before_they_are_repeated():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(60, 5)), rng.integers(0, 2, 60)
    estimator = GrammarClassifier(settings={"holdout": 0.3}, **SMALL_SEARCH)
    first = estimator.fit(X, y, sample_weight=np.full(60, 20)).result_
    assert first.row_counts == (42, 18)
    assert first.best.test_loss > 0.25 * 18 * 20


def test_an_interrupted_fit_is_not_scored(monkeypatch):
    add_row = History.add

    def interrupt_second_generation(history, row):
        add_row(history, row)
        if row.generation:
            raise KeyboardInterrupt
        return row

    monkeypatch.setattr(History, "add", interrupt_second_generation)
    with pytest.raises(KeyboardInterrupt):
        cross_validate(GrammarRegressor(**SMALL_SEARCH), A[:, None], B, cv=2)
