"""Tests of saving and loading `model.json`, and of the errors for an invalid file."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import get_error_message, read_predictions, write_table

import gramgp
from gramgp import GramgpError

X = np.linspace(1, 2, 40)
TABLE = {"x": X, "y": X**2 + np.sin(9 * X), "kind": np.array([1, 2, 3])[(X > 1.3).astype(int) + (X > 1.7)]}
FORMULA = """
input x: real
target y: real
fn twice(a: real) -> real = a + a
let t = x * x
E -> twice(t) + const() * T
T -> x | t | T * T
"""
RULES = "input x: real\ntarget kind: category\nTree -> if(split(), Tree, Tree) | label()"
SMALL_SEARCH = {"seed": 1, "population": 50, "generations": 5}


@pytest.fixture(scope="module")
def models():
    return {
        (name, experts): gramgp.evolve(gramgp.parse(text), TABLE, experts=experts, **SMALL_SEARCH).model
        for name, text in {"formula": FORMULA, "rules": RULES}.items()
        for experts in (1, 3)
    }


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_and_read_json(model):
    model.save("model.json")
    return json.loads(Path("model.json").read_bytes())


def load_json(content):
    Path("model.json").write_text(json.dumps(content))
    return gramgp.load_model("model.json")


@pytest.mark.parametrize("experts", [1, 3])
@pytest.mark.parametrize("name", ["formula", "rules"])
def test_model_round_trips(models, name, experts):
    model = models[name, experts]
    content, loaded = save_and_read_json(model), gramgp.load_model("model.json")
    assert (str(loaded), loaded.weights, loaded.classes) == (str(model), model.weights, model.classes)
    assert loaded.predict(TABLE).tolist() == model.predict(TABLE).tolist()
    assert loaded.loss(TABLE) == model.loss(TABLE)
    if model.classes:
        assert loaded.predict_proba(TABLE).tolist() == model.predict_proba(TABLE).tolist()
    if experts > 1:
        assert loaded.update(TABLE).weights == model.update(TABLE).weights
    assert save_and_read_json(loaded) == content


def test_a_model_needs_neither_its_data_nor_its_grammar():
    write_table("train.csv", TABLE)
    Path("law.gpg").write_text('data "train.csv"' + FORMULA)
    result = gramgp.evolve("law.gpg", **SMALL_SEARCH)
    result.model.save(".")
    for name in ("train.csv", "law.gpg"):
        assert name not in Path("model.json").read_text()
        Path(name).unlink()
    write_table("new.csv", {"x": [3.0, 4.0]})
    assert list(map(float, read_predictions("predict . new.csv"))) == pytest.approx(result.best([3.0, 4.0]))


def test_specification_example_loads(models):
    specification = (Path(__file__).parents[2] / "spec" / "model.md").read_text("utf-8")
    example = json.loads(re.search(r"```json\n(.*?)```", specification, re.DOTALL)[1])
    assert example.keys() == save_and_read_json(models["rules", 1]).keys()
    assert all(f"| `{field}` |" in specification for field in example)
    model, rows = load_json(example), {"mass": [1.0, 5.0]}
    assert model.predict(rows).tolist() == ["light", "heavy"]
    assert model.predict_proba(rows)[0] == pytest.approx([1.5 / 10, 8.5 / 10])


def test_a_newer_version_asks_for_an_upgrade(models):
    with pytest.raises(GramgpError, match=r"version 4, written by gramgp 9\.0.*upgrade"):
        load_json(save_and_read_json(models["rules", 1]) | {"version": 4, "written_by": "9.0"})


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"{}", b"\x80\x04\x95", b'{"format": "gra', b"[" * 100_000], ids=len
)
def test_other_files_are_not_models(data):
    Path("model.json").write_bytes(data)
    assert re.search(r"model\.json is .*not a (gramgp )?model", get_error_message("export model.json --to c"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"experts": []}, "`experts` cannot be"),
        ({"experts": [{"program": '"1"', "weight": -1}]}, "`weight` cannot be -1"),
        ({"experts": [{"program": "x + 1", "weight": 1}]}, "target's type"),
        ({"experts": [{"program": "if(x <", "weight": 1}]}, "is damaged"),
        ({"experts": [{"program": '"1"'}]}, r"missing @ \$\.experts\[0\]\.weight"),
        ({"experts": [{"program": '"1"', "weight": "1"}]}, r"expected float @ \$\.experts\[0\]\.weight"),
        ({"experts": [{"program": '"1"', "weight": math.inf}]}, r"@ \$\.experts\[0\]\.weight"),
        ({"definitions": ""}, r"invalid value for type.* @ \$\.definitions"),
        ({"voting": {"rule": "naive", "gamma": 1, "scale": 1}}, r"missing @ \$\.voting\.combiner"),
        ({"version": 0}, "`version` cannot be 0"),
        ({"version": 1, "leaves": [{"output": 0}]}, r"missing @ \$\.leaves\[0\]\.weights"),
        ({"inputs": [], "input_ranges": []}, "named `x`"),
        ({"loss": "hinge"}, "no loss or `fn` named `hinge`"),
        ({"definitions": ["fn f("]}, "is damaged"),
        ({"target": {"name": "kind", "type": "category", "classes": [1, 1]}}, "`classes` cannot be"),
    ],
)
def test_error_names_the_invalid_field(models, change, cause):
    with pytest.raises(GramgpError, match=cause):
        load_json(save_and_read_json(models["rules", 1]) | change)


def generate_corruptions(value):
    """Yield copies of the JSON `value` in which one field is missing or has another type."""
    yield from (None, -1, 1e300, "?", [], {})
    if isinstance(value, dict):
        for key, part in value.items():
            yield {name: field for name, field in value.items() if name != key}
            yield from (value | {key: other} for other in generate_corruptions(part))
    elif isinstance(value, list) and value:
        yield from ([other, *value[1:]] for other in generate_corruptions(value[0]))


@pytest.mark.parametrize("model_key", [("formula", 3), ("rules", 1)])
def test_any_corruption_is_rejected_or_harmless(models, model_key):
    rejected_count = 0
    for content in generate_corruptions(save_and_read_json(models[model_key])):
        try:
            model = load_json(content)
            assert str(model) and len(model.predict(TABLE)) == len(X)
        except GramgpError:
            rejected_count += 1
    assert rejected_count > 100


def test_a_process_killed_while_saving_leaves_the_old_model(models):
    models["rules", 1].save("new.json")
    before = save_and_read_json(models["formula", 1])
    script = (
        "import os, gramgp; model = gramgp.load_model('new.json'); "
        "os.fsync = lambda _: os._exit(9); model.save('model.json')"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert save_and_read_json(gramgp.load_model("model.json")) == before
