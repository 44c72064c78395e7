"""Tests of the learnt pieces in the grammar of `fit`, and of the search for a concise law."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from searches import summarize_result

import gramgp
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.frontend import diagnose_source
from gramgp.runtime.search import semantic_strategy
from gramgp.training.default_problem import bind_default_problem
from gramgp.training.law_grammar import LEARNT_PATH
from gramgp.training.prior_knowledge import PriorKnowledge

_rng = np.random.default_rng(0)
_V, _C = _rng.uniform(1, 2, 300), _rng.uniform(2.5, 10, 300)
# The law is undefined within the extended ranges of its inputs, and pole-free formulas fit nearly as well.
TABLE = {"v": _V, "c": _C, "y": np.sqrt(_C - _V) + _rng.normal(0, 0.02, 300)}


def generate_text(table=TABLE, **options):
    return bind_default_problem(table, "y", **options).generated_text


def test_the_script_rebuilds_the_shipped_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["learn_laws.py", str(output := tmp_path / "learnt.gpg")])
    runpy.run_path(Path(__file__).parents[3] / "scripts" / "learn_laws.py", run_name="__main__")
    assert output.read_text("utf-8") == LEARNT_PATH.read_text("utf-8")


@pytest.mark.parametrize("options", [{}, {"exclude_operators": "/ log"}, {"operators": "- exp"}], ids=str)
def test_pieces_derive_whatever_the_operators_and_the_columns(options):
    table = dict.fromkeys(["Term", "Sum", "f1", "t1", "a"], _V) | {"kind": ["p", "q"] * 150, "y": _C}
    text = generate_text(table, **options)
    problem, diagnostics = diagnose_source(Source(text), Path())
    assert diagnostics == []
    assert any(production.is_derived for rule in problem.rules for production in rule.productions)


def test_deleting_the_last_paragraph_gives_the_plain_grammar(monkeypatch):
    text = generate_text()
    monkeypatch.setattr("gramgp.training.default_grammars.load_law_pieces", dict)
    assert "derived" in text and generate_text() == text[: text.rindex("\n\n") + 1]


@pytest.mark.parametrize("options", [{"model": "ensemble"}, {"knowledge": PriorKnowledge({"v": "m/s"})}])
def test_ensembles_and_units_have_the_plain_grammar(options):
    assert "derived" not in generate_text(**options)


def test_a_concise_law_is_recommended_despite_its_pole():
    result = gramgp.fit(TABLE, "y", seed=1, max_evaluations=2000)
    assert str(result.best) == "sqrt(c - v)"
    assert any("poles were allowed" in note for note in result.notes)


def test_resumed_compressions_on_islands_equal_uninterrupted_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(semantic_strategy.episodes, "PARENT_COUNTS", (4, 4))
    monkeypatch.setattr(semantic_strategy, "BANK_CAPACITIES", (200, 200))
    settings = {"seed": 1, "population": 20, "max_size": 14, "islands": 2, "migration": 2}
    settings["start"] = ["0.7 * c ** 0.65 - 0.25 * v"]
    expected = gramgp.fit(TABLE, "y", generations=6, **settings)
    gramgp.fit(TABLE, "y", generations=4, out=tmp_path, **settings)
    assert summarize_result(gramgp.resume(tmp_path, data=TABLE, generations=6)) == summarize_result(expected)
    assert "poles were allowed" in " ".join(expected.notes)
