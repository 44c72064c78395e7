"""Selecting a program of the front by its size: from a result, from a directory, and with `gramgp show`."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import get_error_message, invoke_command, read_predictions, write_table
from searches import TABLE, run_search

import gramgp

SHORT_RUN = "--seed 1 --jobs 1 --set population=50 --set generations=3"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_formula_predicts_and_exports_from_the_directory():
    result = run_search("formulas", out="out")
    write_table("new.csv", TABLE)
    Path("out/problem.gpg").write_text("an unfinished edit")
    assert len(result.front) > 2 and result.get_model() is result.model
    for program in result.front:
        model = result.get_model(size=program.size)
        assert model.experts == (program,) and set(model.input_ranges) == {item.name for item in model.inputs}
        predictions = read_predictions(f"predict out/model.json new.csv --size {program.size}")
        assert np.array(predictions, float) == pytest.approx(program(TABLE))
        assert invoke_command(f"export out --to c --size {program.size}").stdout == model.export("c")


def test_rules_have_the_class_shares_of_their_training_rows_as_probabilities():
    result = run_search("rules", out="out")
    assert result.vote and len(result.front) > 1
    for program in result.front:
        model = gramgp.load_model("out", size=program.size)
        assert model.experts == (program,) and model.loss(TABLE) == program.train_loss
        probabilities = model.predict_proba(TABLE)
        assert (probabilities == result.get_model(size=program.size).predict_proba(TABLE)).all()
        for value in set(probabilities[:, 0]):
            is_first_class = TABLE["kind"][probabilities[:, 0] == value] == model.classes[0]
            assert value == pytest.approx(is_first_class.mean(), abs=1 / len(is_first_class))


@pytest.mark.parametrize("has_front_file", [True, False])
@pytest.mark.parametrize("kind", ["formulas", "rules", "custom", "noisy"])
def test_a_loaded_result_has_the_same_front(kind, has_front_file):
    result = run_search(kind, out="out", generations=4)
    if not has_front_file:
        Path("out/front.json").unlink()
    loaded = gramgp.load_result("out")
    assert loaded.objectives == result.objectives and loaded.front == result.front
    assert loaded.get_front_table().equals(result.get_front_table())
    for program in result.front:
        assert gramgp.load_model("out", size=program.size).experts == (program,)


def test_the_first_objective_decides_between_programs_of_one_size():
    Path("front_goals.py").write_text("def get_value(p): return p()\ndef negate(p): return -p()\n")
    objectives = 'maximize python "front_goals.get_value"\nmaximize python "front_goals.negate"'
    result = gramgp.evolve(
        gramgp.parse(f"S -> 1 | 2 | 1 + 3\n{objectives}"), seed=1, generations=1, out="out"
    )
    for source in (result, gramgp.load_result("out")):
        assert str(source.get_model(size=1)) == "2"
        assert source.get_front_table().to_dict(as_series=False) == {
            "size": [1, 1, 3],
            "train_loss": [2, 1, 4],
            "test_loss": [None] * 3,
            "front_goals.negate": [-2, -1, -4],
            "is_recommended": [False, False, True],
            "program": ["2", "1", "1 + 3"],
        }


def test_only_a_program_that_calls_python_needs_trust():
    Path("front_shapes.py").write_text("def triple(x): return 3 * x\n")
    Path("p.gpg").write_text(
        'input x: real\ntarget y: real\nfn triple(x: real) -> real = python "front_shapes.triple"\n'
        "S -> x | triple(x)"
    )
    table = {"x": TABLE["x"], "y": 3 * TABLE["x"]}
    gramgp.evolve("p.gpg", table, seed=1, generations=1, out="out")
    assert str(gramgp.load_model("out", size=1)) == "x"
    for load in (lambda: gramgp.load_model("out", size=2), lambda: gramgp.load_result("out")):
        with pytest.raises(gramgp.GramgpError, match=r"front_shapes\.triple"):
            load()
    assert gramgp.load_result("out", trust=True).get_model(size=2).loss(table) == 0


def test_a_program_that_fails_on_the_training_rows_has_no_probabilities():
    Path("front_checks.py").write_text("def check(x): raise ValueError(x)\n")
    problem = gramgp.parse(
        'input x: real\ntarget y: bool\nfn check(x: real) -> bool = python "front_checks.check"\n'
        "S -> check(x) | x > 1"
    )
    table = {"x": TABLE["x"], "y": TABLE["x"] > 1}
    result = gramgp.evolve(problem, table, fitness=lambda program: -program.size, seed=1, generations=1)
    assert result.model.predict_proba(table).max() > 0.99
    with pytest.raises(gramgp.GramgpError, match="no class probabilities"):
        result.get_model(size=2).predict_proba(table)


def test_show_prints_the_entire_front_or_one_model():
    result = run_search("rules", out="out", generations=4)
    output, last = invoke_command("show out").stdout, result.front[-1]
    assert all(str(program) in output for program in result.front)
    assert f"a vote of 3 experts:\n{result.model}\n\nImportance" in output
    assert invoke_command(f"show out --size {last.size}").stdout == f"{result.get_model(size=last.size)}\n"
    assert "size" not in invoke_command("show out/model.json").output


def test_show_prints_a_text_program_alone_and_unquoted():
    problem = gramgp.parse('S -> "a\\tb\\n" | "a\\tb\\n{S}"')
    result = gramgp.evolve(
        problem, fitness=lambda text: abs(len(str(text)) - 8), seed=1, generations=1, out="out"
    )
    assert invoke_command("show out").stdout == "a\tb\na\tb\n"
    assert invoke_command(f"show out --size {result.front[0].size}").stdout == "a\tb\n"


def test_the_summary_says_how_to_use_another_program():
    write_table("table.csv", TABLE)
    assert (
        "program, give --size N"
        in invoke_command(f"fit table.csv --target kind {SHORT_RUN} --out out").stdout
    )
    assert "save with --out and give --size N" in invoke_command(f"run out/problem.gpg {SHORT_RUN}").stdout


def test_errors_list_the_sizes_or_name_the_file_at_fault():
    result = run_search("formulas", out="out", generations=4)
    sizes = ", ".join(str(program.size) for program in result.front)
    for command in ("show out", "report out", "export out --to sql", "predict out new.csv"):
        assert f"no program of size 0; its sizes are {sizes}\n" in get_error_message(f"{command} --size 0")
    with pytest.raises(gramgp.GramgpError, match="must be an integer"):
        result.get_model(size="1")
    result.model.save("alone.json")
    assert "pass the output directory" in get_error_message("export alone.json --to c --size 1")
    assert "is an input" in get_error_message("export out --to c --size 1 -o out/front.json")
    result.save("runs/seed-3")
    assert str(Path("runs/seed-3")) in get_error_message("show runs --size 1")
    content = json.loads(Path("out/front.json").read_bytes())
    Path("out/front.json").write_text(json.dumps(content | {"points": content["points"][1:]}))
    assert "from another run" in get_error_message("show out --size 1")
    Path("out/front.json").write_text("[]")
    assert "front.json is damaged" in get_error_message("report out")
    content["points"][0]["model"]["experts"] = []
    Path("out/front.json").write_text(json.dumps(content))
    assert "front.json is damaged: `experts`" in get_error_message("show out --size 1")
