"""`precision = 32` is rejected where float32 would distort the data, and only there."""

import numpy as np
import pytest
from engine_helpers import make_real_dataset

import gramgp
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.data.precision_checks import check_precision

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, 500)
TIMESTAMPS = 1.7e9 + np.arange(500.0)


def check_float32(x=X, y=X, weights=None, rule="x", loss="mse"):
    problem = gramgp.parse(f"input x: real\ntarget y: real\nE -> x | {rule}")
    check_precision(problem, make_real_dataset(y, weights, x=x), Settings(precision=32, loss=loss))


def test_a_split_on_timestamps_names_precision():
    table = {"time": TIMESTAMPS, "y": np.where(TIMESTAMPS[200] < TIMESTAMPS, "late", "early")}
    with pytest.raises(gramgp.GramgpError, match=r"`precision = 32` cannot represent the input `time`"):
        gramgp.fit(table, "y", seed=1, precision=32)


@pytest.mark.parametrize(
    ("arguments", "subject"),
    [
        *(({"x": x}, "input `x`") for x in (1e6 + X, 1e39 * X, 1e-46 * X, 2.0**24 + (X > 1.5))),
        ({"x": np.append(TIMESTAMPS[1:], 0)}, "input `x`"),
        *(({"y": y}, "target") for y in (1e9 + X, 1e-30 * X, 1e25 * X)),
        ({"y": np.append(X[1:], 1e-50), "loss": "log_mse"}, "target"),
        ({"weights": 1e-50 * X, "loss": "errors"}, "weights"),
        *(({"rule": rule}, "`[1ci]") for rule in ("1e-50 * x", "16777217", "integer(0, 99999999)")),
        ({"rule": "const(1e40, 1e41)"}, "const"),
    ],
)
def test_distorted_values_are_rejected(arguments, subject):
    with pytest.raises(gramgp.GramgpError, match=f"`precision = 32` cannot represent .*{subject}"):
        check_float32(**arguments)


@pytest.mark.parametrize(
    "values",
    [
        RNG.normal(size=200_000),
        RNG.lognormal(14, 2, 50_000).round(),
        (40.7 + RNG.normal(0, 0.05, 5000)).round(6),
        RNG.integers(0, 9, 500) * 0.1 + RNG.integers(0, 9, 500) * 0.1,
        np.append(X[1:], 1e-60),
        np.full(9, 0.1),
        np.zeros(9),
    ],
)
def test_ordinary_values_are_accepted(values):
    assert check_float32(values, values, 1e40 * np.ones(len(values)), "0.1 * const() + 1000") is None


def test_a_target_whose_square_overflows_names_the_loss():
    with pytest.raises(gramgp.GramgpError, match="loss = mae"):
        gramgp.fit({"x": X, "y": 1e200 * X}, "y", seed=1)
