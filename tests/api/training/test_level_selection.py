"""Tests of which category levels the default formula grammar can distinguish."""

import numpy as np
import pytest

import gramgp
from gramgp.training.default_problem import bind_default_problem

RNG = np.random.default_rng(0)
A = RNG.uniform(1, 5, 600)
KIND = np.array(["promo"] * 3 + [f"k{index % 29}" for index in range(597)])
SITE = RNG.choice([f"s{index}" for index in range(20)], 600)


def test_a_rare_level_with_a_large_effect_is_found():
    table = {"a": A, "kind": KIND, "y": 2 * A + 1000 * (KIND == "promo")}
    result = gramgp.fit(table, "y", seed=1, max_evaluations=5000)
    assert result.model.predict(table) == pytest.approx(table["y"])


@pytest.mark.parametrize("scale", [1e-100, 1, 1e200])
def test_other_inputs_do_not_hide_a_levels_effect(scale):
    y = 1000 * A + 500 * (SITE == "s3") + 2 * (KIND == "promo")
    text = bind_default_problem({"a": A, "kind": KIND, "site": SITE, "y": scale * y}, "y").generated_text
    assert 'kind == "promo"' in text and 'site == "s3"' in text
    assert text.count("kind ==") == text.count("site ==") == 12


def test_a_rare_level_is_kept_in_a_table_that_is_sampled():
    kind = np.concatenate([KIND[:3], np.tile(KIND[3:], 200)])
    a = np.random.default_rng(1).uniform(1, 5, len(kind))
    assert (
        '"promo"'
        in bind_default_problem({"a": a, "kind": kind, "y": 2 * a + (kind == "promo")}, "y").generated_text
    )


def test_levels_are_selected_by_frequency_when_none_has_an_effect():
    text = bind_default_problem({"a": A, "kind": KIND, "y": 2 * A}, "y").generated_text
    assert text.count("kind ==") == 12 and "promo" not in text
