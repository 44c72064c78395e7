"""Tests that the enumerated bank holds distinct expressions, in order of cost."""

import numpy as np
import pytest
from engine_helpers import compile_grammar
from program_editors import HEADER, INPUTS, ROW_COUNT, create_editor

FLAT_RULES = "E -> E + E | E * E | E / E | <3> x | z"


def enumerate_outputs(rules, capacity):
    """Return the bank of `rules`, and each entry's outputs."""
    editor = create_editor(compile_grammar(HEADER + rules), capacity)
    return editor.bank, editor.compute_outputs(editor.bank.trees)[:, :ROW_COUNT]


@pytest.mark.parametrize(
    "rules", [FLAT_RULES, "S -> S + const() * T | T\nT -> x | z | T * T | T / (const() + x)"]
)
def test_entries_of_a_symbol_are_distinct_and_ordered_by_cost(rules):
    (trees, records), outputs = enumerate_outputs(rules, 200)
    assert len(records) == 200 and (np.diff(records["cost"]) >= 0).all() and np.isfinite(outputs).all()
    groups = 2 * records["symbol"] + (trees.sizes == 1)  # leaves are compared only with other leaves
    for group in set(groups):
        rows = outputs[groups == group]
        assert np.isclose(rows[:, None], rows, rtol=1e-9, atol=0).all(axis=2).sum() == len(rows)


def test_a_cost_is_the_negative_logarithm_of_the_probability_of_the_derivation():
    (bank, outputs), (x, z) = enumerate_outputs(FLAT_RULES, 100), INPUTS.values()
    for values, probability in (x, 3 / 7), (z, 1 / 7), (x / z, 3 / 7**3), (x * x + z, 9 / 7**5):
        cost = bank.records["cost"][np.isclose(outputs, values).all(axis=1)].min()
        assert cost == pytest.approx(-np.log(probability), abs=0.01)  # each production's is rounded to 1/256


def test_a_finite_language_is_enumerated_without_productions_of_weight_0():
    _, outputs = enumerate_outputs("S -> P + P\nP -> V * V | <0> V / V\nV -> x | z", 100)
    x, z = INPUTS.values()
    assert sorted(outputs[:, 0]) == pytest.approx(sorted(v[0] for v in (x, z, x * x, x * z, z * z)))
