"""`fit_ode` and `gramgp ode`, from the table to the saved system."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import get_error_message, invoke_command, write_table
from scipy.integrate import odeint

import gramgp
from gramgp import GramgpError

TIMES = np.linspace(0, 8, 40)
POLYNOMIALS = "Sum -> Sum + const() * Term | const() * Term\nTerm -> column(real) | Term * Term\n"
BUDGET = {"max_evaluations": 600, "population": 20, "jobs": 1}


def add_noise(values):
    return values * np.random.default_rng(0).normal(1, 0.01, np.shape(values))


def fit_system(table, states, grammar, **settings):
    problem = gramgp.parse(grammar)
    return gramgp.fit_ode(table, time="t", states=states, grammar=problem, seed=1, **BUDGET | settings)


def compute_oscillator_rates(state, _):
    return [state[1], -2.1 * state[0] - 0.3 * state[1]]


@pytest.fixture(scope="module")
def oscillator():
    x, v = add_noise(odeint(compute_oscillator_rates, [1, 0], TIMES)).T
    x[7] = np.nan
    table = {"t": TIMES[::-1], "x": x[::-1], "v": v[::-1]}
    return fit_system(table, ["x", "v"], f"input x, v: real\n{POLYNOMIALS}", max_evaluations=3000)


def test_the_equations_hold_from_another_initial_state(oscillator):
    actual = oscillator.simulate({"v": 4, "x": -3}, TIMES)
    expected = odeint(compute_oscillator_rates, [-3, 4], TIMES)
    assert np.column_stack([actual["x"], actual["v"]]) == pytest.approx(expected, abs=0.05)
    assert oscillator.fit["x"].r2 > 0.999
    assert str(oscillator).startswith("dx/dt = ")
    assert oscillator.models["x"].predict({"v": [2.5]}).tolist() == [2.5]


def test_a_simulation_can_run_backwards(oscillator):
    end = {name: values[-1] for name, values in oscillator.simulate({"x": 1, "v": 0}, [0, 2]).items()}
    assert oscillator.simulate(end, [2, 0])["x"][-1] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("initial", "times", "message"),
    [
        ({"x": 1}, [0, 1], "no value for `v`"),
        ([1, 0], [0, 1], "must map each of `x` and `v`"),
        ({"x": 1, "v": "fast"}, [0, 1], "give `v` a finite number"),
        ({"x": 1, "v": 0}, [0, 2, 1], "increasing or decreasing"),
        ({"x": 1, "v": 0}, 5, "a sequence"),
        ({"x": 1, "v": 0}, ["2026-01-01", "2026-01-02"], "held numbers"),
    ],
)
def test_simulate_validates_its_arguments(oscillator, initial, times, message):
    with pytest.raises(GramgpError, match=message):
        oscillator.simulate(initial, times)


def test_a_saved_system_is_shown_reported_and_exported(oscillator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    oscillator.save("saved")
    assert gramgp.load_ode("saved").record == oscillator.record
    assert invoke_command("show saved").stdout == f"{oscillator}\n"
    assert invoke_command("report saved -o -").stdout.count("data:image/svg+xml") == 2
    assert invoke_command("export saved --state v --to c").stdout == oscillator.models["v"].export("c")
    assert "--state must be `x` or `v`" in get_error_message("export saved --to c")
    with pytest.raises(GramgpError, match="earlier run"):
        oscillator.save("saved")
    Path("saved/ode.json").write_text(Path("saved/ode.json").read_text().replace('"times":[', '"times":[0,'))
    assert "a value of every state at every time" in get_error_message("show saved")


def test_the_command_is_reproducible_and_a_divergence_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("growth.csv", {"t": TIMES, "x": add_noise(1 / (1 - 0.1 * TIMES)), "c": np.full(40, 2.5)})
    Path("growth.gpg").write_text("Sum -> Sum + const() * Term | const() * Term\nTerm -> x | Term * Term")
    line = (
        "ode growth.csv --time t --state x --state c --grammar growth.gpg --seed 3 --json --out out --force"
    )
    first, second = (json.loads(invoke_command(f"{line} --set max_evaluations=600").stdout) for _ in range(2))
    assert first | {"seconds": 0} == second | {"seconds": 0}
    assert first["equations"] == {"x": "0.1 * (x * x)", "c": "0.0"}
    with pytest.raises(GramgpError, match=r"diverges.* between `t` = 9 and 11"):
        gramgp.load_ode("out").simulate({"x": 1, "c": 0}, [0, 9, 11])


def test_units_forcing_and_a_param_that_two_equations_share():
    grammar = """
    input a, b: real [mmol/L]
    input t: real [h]
    input feed: real [mmol/L/h]
    param k [1/h] in 0..inf
    da -> feed - k * a
    db -> k * a
    """
    feed = 1 + np.sin(TIMES)

    def compute_rates(state, time):
        return [np.interp(time, TIMES, feed) - 0.7 * state[0], 0.7 * state[0]]

    expected = odeint(compute_rates, [5, 1], TIMES)
    a, b = add_noise(expected).T
    result = fit_system({"t": TIMES, "a": a, "b": b, "feed": feed}, ["a", "b"], grammar)
    assert result.params == {"k": pytest.approx(0.7, rel=0.02)}
    assert result.params["k"] == round(result.params["k"], 3)  # in 1/h, and not in 1/s
    assert result.models["a"].experts[0].params == result.models["b"].experts[0].params
    assert result.simulate({"a": 5, "b": 1, "feed": feed}, TIMES)["b"] == pytest.approx(
        expected[:, 1], rel=0.02
    )


def test_a_requirement_limits_the_constant_of_the_only_equation():
    table = {"t": TIMES, "x": add_noise(np.exp(-TIMES / 2))}
    result = fit_system(table, "x", "input x: real in 0..1\nrequire output in -0.4..1\nE -> const() * x")
    assert -0.4 <= result.models["x"].predict({"x": [1.0]})[0] < -0.3


def test_a_requirement_excludes_the_best_equation():
    table = {"t": TIMES, "x": add_noise(1 / (1 + 9 * np.exp(-TIMES)))}
    result = fit_system(table, "x", f"input x: real in 0..1\nrequire increasing in x\n{POLYNOMIALS}")
    assert (np.diff(result.models["x"].predict({"x": np.linspace(0, 1, 101)})) >= 0).all()


@pytest.mark.parametrize(
    ("grammar", "settings", "message"),
    [
        ("input x: real\ntarget y: real\nE -> x", {}, "cannot have a `target`"),
        ('input x: real\nfn f(a: real) -> real = python "m.f"\nE -> f(x)', {}, "cannot use Python"),
        ("input x: real [m]\nE -> const() [?] * x", {}, "add `input t: real"),
        ("input x: real [m]\ninput t: real [s]\nE -> x", {}, "m/s"),
        ("input x: real\nE -> x", {"loss": "mae"}, "`loss = mae` does not apply"),
        ("input x: real\nE -> x\nset holdout = 0.2", {}, "`holdout = 0.2` does not apply"),
        ("input x: real\nE -> 1000000.0 * x", {}, "no system .* can be simulated"),
    ],
)
def test_what_does_not_combine_is_refused(grammar, settings, message):
    with pytest.raises(GramgpError, match=message):
        fit_system({"t": TIMES, "x": np.exp(-TIMES)}, "x", grammar, **settings)


def test_export_needs_no_state_for_a_single_equation(tmp_path):
    table = {"t": TIMES, "x": add_noise(np.exp(-0.4 * TIMES))}
    fit_system(table, ["x"], "input x: real\nRate -> const() * x", max_evaluations=60).save(
        tmp_path / "decay"
    )
    assert "def predict" in invoke_command(f"export {tmp_path}/decay --to python").stdout
