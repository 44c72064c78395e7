"""The forms of terms and tests that need no guard in an export."""

import pytest

import gramgp
from gramgp.dsl.frontend import read_expression
from gramgp.runtime.boosting.missing_values import is_never_missing

PROBLEM = gramgp.parse("input filled, other: real\ninput flag: bool\ntarget y: real\nStart -> filled")


@pytest.mark.parametrize(
    "text",
    [
        "filled",
        "abs(log(fill(other, 1.0) + 2.0) + -1.0)",
        "(filled - 3.0) ** 2",
        "if(flag == true, 1.0, 0.0)",
    ],
)
def test_a_generated_term_is_never_missing(text):
    assert is_never_missing(read_expression(text, PROBLEM), {"filled"})


@pytest.mark.parametrize("text", ["other", "1 / filled", "log(filled ** 2 - 1.0)", "if(flag, 1.0, 0.0)"])
def test_a_term_that_is_finite_in_training_may_be_missing(text):
    assert not is_never_missing(read_expression(text, PROBLEM), {"filled"})
