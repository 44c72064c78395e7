"""A model in any units predicts as the same model does on data that is converted by hand, in every export."""

import random
from types import ModuleType

import numpy as np
import pytest
from test_exports import build_model, run_c, run_duckdb, run_python, run_sqlite, run_sympy

import gramgp
from gramgp.exports.grammar_module import emit_grammar_module
from gramgp.exports.options import SQL_DIALECTS
from gramgp.programs import compile_problem
from gramgp.runtime.ensemble.ensemble import Ensemble

# The scale and the offset of each unit.
LENGTHS = {"m": (1, 0), "mm": (1e-3, 0), "km": (1e3, 0), "ft": (0.3048, 0), "µm": (1e-6, 0)}
TEMPERATURES = {"K": (1, 0), "°C": (1, 273.15), "degF": (5 / 9, 459.67 * 5 / 9), "mK": (1e-3, 0)}
# Each program is a temperature. The second text has its numbers in SI.
PROGRAMS = [
    ("t * x / (x + 30 [cm])", "t * x / (x + 0.3)"),
    ("if(x <= 2 [ft], t, -5 [degC]) + x * 0.02 [K/mm]", "if(x <= 0.6096, t, 268.15) + x * 20"),
    ("t * exp(-x / 0.001 [km]) * 50 [%]", "t * exp(-x) * 0.5"),
    ("20 [degC]", "293.15"),
]
RUNNERS = [run_python, run_c, run_sqlite, run_duckdb, run_sympy]


def create_vote(texts, units):
    x_unit, t_unit, y_unit = (f"[{unit}]" if unit else "" for unit in units)
    problem = gramgp.parse(f"input x: real {x_unit}\ninput t: real {t_unit}\ntarget y: real {y_unit}\nS -> t")
    experts = tuple(gramgp.parse_program(text, problem) for text in texts)
    return gramgp.Model(Ensemble(experts, (1.0, 0.5, 0.25)[: len(experts)], (), "mse"))


@pytest.mark.parametrize("seed", range(6))
def test_a_model_in_any_units_agrees_with_conversion_by_hand(seed, tmp_path):
    rng = random.Random(seed)
    units = [rng.choice(list(table)) for table in (LENGTHS, TEMPERATURES, TEMPERATURES)]
    programs = [PROGRAMS[seed]] if seed < len(PROGRAMS) else rng.sample(PROGRAMS, 3)
    texts, si_texts = zip(*programs, strict=True)
    si_rows = {"x": np.array([0.1, 0.5, 0.9, 1.7]), "t": np.array([250.0, 273.15, 300.0, 400.0])}

    def convert_from_si(values, unit):
        scale, offset = (LENGTHS | TEMPERATURES)[unit]
        return (values - offset) / scale

    rows = {
        name: convert_from_si(si_rows[name], unit).tolist() for name, unit in zip("xt", units, strict=False)
    }
    expected = convert_from_si(create_vote(si_texts, [None] * 3).predict(si_rows), units[2])
    (model := create_vote(texts, units)).save(tmp_path / "model.json")
    results = [model.predict(rows), gramgp.load_model(tmp_path).predict(rows)]
    results += [run(model, rows, tmp_path) for run in RUNNERS]
    if len(texts) == 1:
        results += [model.experts[0](rows), list(map(model.experts[0], rows["x"], rows["t"], strict=True))]
    for actual in results:
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("run", RUNNERS)
def test_rules_convert_their_inputs(run, tmp_path):
    declarations = "input x: real [mm]\ninput t: real [degC]"
    model = build_model(
        'if(x <= 0.95 [cm], "a", if(t > 300, "b", "c"))', labels=("a", "b", "c"), declarations=declarations
    )
    rows = {"x": [9.0, 10.0, 10.0], "t": [0.0, 27.0, 26.0]}
    assert run(model, rows, tmp_path) == model.predict(rows).tolist() == ["a", "b", "c"]
    assert "x / 1000.0 <= 0.0095" in model.export("dot")


def test_predict_and_predict_proba_both_convert_their_inputs():
    model = build_model("x <= 0.01", labels=(0, 1), declarations="input x: real [mm]")
    source = model.export("python", probabilities=True)
    exec(source, module := {})
    assert source.count("x_si = x / 1000.0") == 2
    assert module["predict_proba"]({"x": [5, 50]}).tolist() == model.predict_proba({"x": [5, 50]}).tolist()


def test_exports_show_the_units_and_the_conversions():
    model = create_vote(["t * x / 30 [cm]"], ["mm", "K", "degC"])
    for target in ("python", "c", "sql"):
        assert 'The input "x" is in "mm".' in model.export(target)
        assert 'The prediction of "y" is in "degC".' in model.export(target)
    assert all('is in "degC". */' in model.export("sql", dialect=dialect) for dialect in SQL_DIALECTS)
    latex, dot = model.export("latex"), model.export("dot")
    assert r"\frac{x}{1000}}{0.3} - 273.15" in latex and r"\left[x\right] &= \text{mm}" in latex
    assert 'label="273.15"' in dot and "The input x is in mm." in dot
    assert "273.15" not in model._repr_latex_() and r"30\,\text{cm}" in model._repr_latex_()


@pytest.mark.parametrize("run", RUNNERS[:4])
def test_the_text_of_a_unit_cannot_end_a_comment(run, tmp_path):
    create_vote(["t * x / 1 [m]"], ["mm", "K", "K"]).save(path := tmp_path / "model.json")
    path.write_text(path.read_text("utf-8").replace('"mm"', r'"*/ 1; /*/ \"\"\" ??/ \\"'), "utf-8")
    assert run(gramgp.load_model(path), {"x": [500.0], "t": [300.0]}, tmp_path) == [150.0]


def test_a_compiled_module_converts_as_the_engine_does():
    problem = gramgp.parse("""
        input x: real [mm] in 1..9
        input t: real [degF] in 0..90
        target y: real [degC] = t
        T -> t | T * Ratio | -5 [degC] | const(0, 9) [degC]
        Ratio -> x / 2 [cm]
    """)
    exec(emit_grammar_module(compile_problem(problem, None, False)), vars(module := ModuleType("units")))
    for program in map(module.generate, range(20)):
        expected = gramgp.parse_program(str(program), problem)
        assert str(program) == str(expected)
        assert program(4, 50) == pytest.approx(expected(4, 50))
    assert module.generate_Ratio(0)(x=4) == pytest.approx(0.2)
