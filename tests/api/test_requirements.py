"""Tests `require` from the interfaces: what a run reports, what it says, and what it refuses."""

import numpy as np
import pytest
from commands import invoke_command
from scipy.optimize import nnls
from searches import summarize_result

import gramgp
from gramgp.sklearn import GrammarRegressor

X, Z = np.linspace(0, 4, 60), np.tile([1.0, 2.0, 3.0], 20)
NOISE = np.random.default_rng(0).normal(0, 0.05, 60)
TABLE = {"x": X, "z": Z, "y": X * (3 - X) + Z + NOISE}  # it falls from x = 1.5 on
HEADER = "input x, z: real\ntarget y: real\n"
RULES = "E -> E + E | E * E | E / E | x | z | const()\n"
LINE = "E -> const() * x + const() | <0> E / E\n"
REQUIREMENTS = "require increasing in x\nrequire output in 0..4\nrequire uses z\n"
GRID = np.meshgrid(np.linspace(0, 4, 201), np.linspace(1, 3, 21))


def run_problem(text, table=TABLE, **settings):
    defaults = {"seed": 1, "population": 30, "generations": 4, "jobs": 1}
    return gramgp.evolve(gramgp.parse(text), table, **defaults | settings)


def assert_requirements_hold(program):
    outputs = program(*GRID)
    assert np.diff(outputs, axis=1).min() > -1e-12, program
    assert 0 <= outputs.min() <= outputs.max() <= 4 and np.ptp(outputs, axis=0).max() > 0, program


@pytest.mark.parametrize(
    "settings",
    [{}, {"experts": 3}, {"experts": 3, "pool": "best", "bias": "refine"}, {"poles": "allow", "sample": 20}],
    ids=str,
)
def test_every_reported_program_satisfies_requirements_that_the_rows_violate(settings):
    result = run_problem(HEADER + REQUIREMENTS + RULES, **settings)
    assert len(result.model.experts) == settings.get("experts", 1)
    for program in (result.best, *result.front, *result.model.experts):
        assert_requirements_hold(program)
    assert result.grammar.requirements == result.problem.requirements


def test_a_resumed_run_repeats_and_its_report_states_the_proof(tmp_path):
    text = HEADER.replace("x, z: real", "x: real in 0..5\ninput z: real") + REQUIREMENTS + RULES
    run_problem(text, generations=2, out=tmp_path)
    resumed = gramgp.resume(tmp_path, data=TABLE, generations=4)
    assert summarize_result(resumed) == summarize_result(run_problem(text))
    claim = "increasing in x, output in 0..4, uses z; for x in 0..5 (declared) and z in 1..3 (training rows)"
    assert resumed.proof == f"proved: {claim}"
    invoke_command(f"report {tmp_path}")
    assert claim in (tmp_path / "report.html").read_text("utf-8")


def test_constants_approach_the_constrained_optimum():
    y = np.maximum(X - 1.5, 0) + NOISE
    result = run_problem(
        f"{HEADER}require output in 0..inf\n{LINE}", TABLE | {"y": y}, loss="mse", generations=10
    )
    optimum = nnls(np.column_stack([X, np.ones(60)]), y)[1] ** 2 / 60
    assert result.best(0, 1) >= 0 and result.best.train_loss == pytest.approx(optimum, rel=0.02)


def test_simplification_keeps_a_used_input_that_the_target_does_not_need():
    text = f"{HEADER}require uses z\nE -> const() * x + const() * z | const() * x | <0> E / E"
    result = run_problem(text, TABLE | {"y": 2 * X + NOISE})
    assert all(program(1, 1) != program(1, 3) for program in (result.best, *result.front))


def test_bounds_and_ranges_are_in_declared_units():
    text = "input x: real [km] in 0..8\ntarget y: real [cm]\nrequire output in 0..40\nE -> const() * x"
    result = run_problem(text, {"x": X, "y": 10 * X + NOISE}, loss="mse", generations=8)
    assert 39 < result.best(8) <= 40 and "x in 0..8 [km]" in result.proof


def test_requirements_hold_for_every_level_of_a_param():
    slopes = np.tile([2.0, 3.0, -0.5], 20)
    table = {"x": X, "batch": ["a", "b", "c"] * 20, "y": slopes * X + NOISE}
    text = "input x: real\ntarget y: real\nparam slope per batch\nrequire increasing in x\nE -> slope * x"
    with pytest.raises(gramgp.GramgpError, match="`require increasing in x`"):
        run_problem(text, table)
    result = run_problem(f"{text} | const() * x | slope + const() * x", table)
    for program in (result.best, *result.front):
        assert all(program(x=1, batch=level) >= program(x=0, batch=level) for level in "abc")


def test_the_error_names_the_requirement_that_failed():
    text = f"{HEADER}require uses z\nrequire increasing in x\nE -> const(-2, -1) * x + z | <0> E / E"
    with pytest.raises(gramgp.GramgpError, match="`require increasing in x` could not be proved for 30 of"):
        run_problem(text)


def test_a_violating_start_gets_a_note():
    result = run_problem(
        f"{HEADER}require increasing in x\n{RULES}start z / (x + 1.0)\nstart x", generations=1
    )
    [note] = [note for note in result.notes if "start" in note]
    assert "`require increasing in x`" in note and "z / (x + 1.0)" in note


def test_a_custom_fitness_sees_only_proved_programs():
    def compute_error(program):
        assert program(0) <= program(1) <= program(2)
        return abs(program(0) - 2) + abs(program(2))

    text = "input x: real in 0..2\nrequire increasing in x\nE -> E + E | E * E | x | const(-2, 2)"
    assert run_problem(text, None, fitness=compute_error).best.train_loss >= 2
    with pytest.raises(gramgp.GramgpError, match="no rows give `x` a finite one"):
        run_problem(text.replace(" in 0..2", ""), None, fitness=compute_error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input x, z: real\ntarget y: bool\nrequire uses x\nE -> x < z", "the target `y` is `bool`"),
        (f'{HEADER}require uses x\nfn f(a: real) -> real = python "math.exp"\nE -> f(x)', "use Python"),
        (f"{HEADER}{REQUIREMENTS}{RULES}set pool = boosting", "cannot be used with `pool = boosting`"),
        ("target y: real\nrequire increasing in zz\nE -> x", "column named `zz`"),
    ],
)
def test_unsupported_problems_are_refused(text, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        run_problem(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"increasing": "xx"}, "`increasing` names `xx`, which is not a column .* did you mean `x`"),
        ({"decreasing": "one"}, "`decreasing` names `one`, which was left out: constant"),
        ({"increasing": "z", "ignore": ["z"]}, "`z`, which is not an input"),
        ({"increasing": "site"}, "`site`, which is `category`"),
        ({"increasing": "x", "decreasing": ["x"]}, "which `decreasing` names too"),
        ({"increasing": "x", "model": "ensemble"}, "apply only to a formula"),
    ],
)
def test_fit_names_an_unsuitable_column(options, message):
    with pytest.raises(gramgp.GramgpError, match=message):
        gramgp.fit(TABLE | {"one": np.ones(60), "site": ["a", "b"] * 30}, "y", **options)


def test_the_regressor_is_monotone():
    estimator = GrammarRegressor(increasing=["x0"], random_state=0, population=30, max_evaluations=200)
    estimator.fit(np.column_stack([X, Z]), TABLE["y"])
    predictions = estimator.predict(np.column_stack([grid.ravel() for grid in GRID])).reshape(GRID[0].shape)
    assert np.diff(predictions, axis=1).min() > -1e-12
