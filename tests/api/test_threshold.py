"""`predict` with a threshold on the probability of the second class."""

import numpy as np
import pytest
from boosted_models import create_random_model, create_random_rows
from click.testing import CliRunner

import gramgp
from gramgp.cli import main

ROWS = create_random_rows()


def fit_churn_rules(directory, negative, positive, first_row_churns):
    """Return the paths of a CSV file in which high values of `calls` churn, and of rules fitted to it."""
    calls = range(39, -1, -1) if first_row_churns else range(40)
    lines = [f"{count // 2},{positive if count >= 30 else negative}" for count in calls]
    (data := directory / "churn.csv").write_text("\n".join(["calls,churn", *lines]))
    gramgp.fit(data, "churn", seed=0, max_evaluations=300, population=50).model.save(directory)
    return str(data), str(directory)


@pytest.mark.parametrize("first_row_churns", [False, True])
@pytest.mark.parametrize("labels", [("no", "yes"), ("0", "1"), ("FALSE", "TRUE")])
def test_the_threshold_applies_to_the_positive_class(labels, first_row_churns, tmp_path):
    data, model = fit_churn_rules(tmp_path, *labels, first_row_churns)
    result = CliRunner().invoke(main, ["predict", model, data, "--threshold", "0"])
    assert result.stdout.split() == ["prediction", *[labels[1]] * 40]
    assert f"predicted `{labels[1]}` instead of `{labels[0]}`" in result.stderr
    assert "at least 0, in 40 of 40 rows" in result.stderr


def test_a_probability_that_equals_the_threshold_gives_the_second_class():
    model = create_random_model(("no", "yes"), loss="balanced_errors")
    probabilities = model.predict_proba(ROWS)[:, 1]
    threshold = np.sort(probabilities)[100]
    expected = np.where(probabilities >= threshold, "yes", "no")
    assert model.predict(ROWS, threshold=threshold).tolist() == expected.tolist()


def test_a_row_without_probabilities_has_no_prediction():
    problem = gramgp.parse("input p: bool\ntarget y: bool\nStart -> p")
    model = gramgp.evolve(problem, {"p": [True, False] * 5, "y": [True, False] * 5}, seed=0).model
    assert model.predict({"p": [True, False, None]}, threshold=0.5).tolist() == [True, False, None]


@pytest.mark.parametrize(
    ("labels", "threshold", "message"),
    [
        ((), 0.5, "needs two classes, but the target `y` is a number"),
        (("a", "b", "c"), 0.5, "needs two classes, but the target `y` has 3 classes"),
        *(((0, 1), value, f"from 0 to 1, not {value!r}") for value in (-0.1, 30, float("nan"), "0.3", True)),
    ],
)
def test_an_invalid_threshold_is_rejected(labels, threshold, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        create_random_model(labels).predict(ROWS, threshold=threshold)
