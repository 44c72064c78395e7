"""`survival = distinct`: unvisited offspring, survivors, the surrogate, restarts and their settings."""

import numpy as np
import pytest
from searches import FORMULAS, STRINGS, SUMS, TABLE, compute_case_errors, noisy_fitness, summarize_result

import gramgp
from gramgp.runtime.selection.behaviors import (
    compute_signatures,
    compute_threshold_failures,
    select_representatives,
)
from gramgp.runtime.selection.surrogate import FEATURE_COUNT, EditSurrogate
from gramgp.training.bound_problem import bind_data

TARGET = "a3b14a9b26"


def count_mismatches(program):
    text = str(program)
    return max(len(text), len(TARGET)) - sum(map(str.__eq__, text, TARGET, strict=False))


def count_calls(problem, fitness, **settings):
    """Return the result of a run, and its number of fitness calls."""
    texts = []
    result = gramgp.evolve(problem, fitness=lambda p: texts.append(str(p)) or fitness(p), **settings)
    return result, len(texts)


def test_offspring_are_rarely_repeats():
    settings = {"seed": 1, "generations": 20, "scouting": 0}
    result, call_count = count_calls(STRINGS, count_mismatches, **settings)
    _, generational_count = count_calls(STRINGS, count_mismatches, survival="generational", **settings)
    assert generational_count < 0.8 * result.evaluations and call_count > 0.95 * result.evaluations


def test_the_surrogate_saves_calls():
    runs = {
        surrogate: [
            count_calls(STRINGS, count_mismatches, seed=seed, stop_at=0, surrogate=surrogate)
            for seed in range(6)
        ]
        for surrogate in (True, False)
    }
    assert all(result.solved for result, _ in runs[True])
    assert sum(count for _, count in runs[True]) < 0.85 * sum(count for _, count in runs[False])


def test_the_surrogate_prefers_rewarded_features_and_then_unknown_ones():
    surrogate, features = EditSurrogate(), np.arange(3 * FEATURE_COUNT, dtype=np.int32).reshape(3, -1)
    surrogate.update_weights(features[:2], np.array([0.0, 2.0]))
    assert surrogate.score_edits(features).argsort().tolist() == [0, 2, 1]


def test_rounding_errors_do_not_make_a_new_behaviour():
    scores = np.array(
        [[0.3, 1], [0.1 + 0.2, 1], [1, 0.3], [1e9, 0], [1e9 + 1, 0], [np.inf] * 2, [np.inf] * 2]
    )
    representatives = select_representatives(compute_signatures(scores), np.array([5, 4, 9, 1, 1, 2, 2]))
    assert sorted(representatives) == [1, 2, 3, 4, 5]


def test_lexicase_applies_three_error_thresholds():
    failures = compute_threshold_failures(np.arange(24.0)[:, None])
    assert (~failures).sum(axis=0).tolist() == [1, 4, 9]


def test_survivors_differ_and_include_the_best_program():
    with bind_data(STRINGS, fitness=count_mismatches).create_run(1, {"generations": 8}) as run:
        for row in run.iterate_generations():
            losses = run.context.main_deme.population.losses
            assert len(set(losses)) == len(losses) and losses.min() == row.best_loss


def test_a_flat_fitness_does_not_confine_the_search_to_small_programs():
    result = gramgp.evolve(
        STRINGS, fitness=lambda p: len(str(p)) < 25, seed=1, stop_at=0, max_evaluations=5000
    )
    assert result.solved


def test_a_language_smaller_than_the_population_is_searched():
    problem = gramgp.parse('S -> "a" | "bb" | "ccc"')
    result, call_count = count_calls(problem, lambda p: -len(str(p)), seed=1, generations=45)
    assert (str(result.best), call_count, result.generations) == ("ccc", 3, 45)


@pytest.mark.parametrize(
    "search",
    [
        {"problem": STRINGS, "fitness": count_mismatches},
        {"problem": STRINGS, "fitness": lambda p: {"mismatches": count_mismatches(p), "size": p.size}},
        {"problem": SUMS, "fitness": compute_case_errors, "tuning": 0, "max_size": 9},
    ],
    ids=["one score", "two objectives", "cases"],
)
def test_a_run_that_is_resumed_within_a_restart_repeats(search, tmp_path):
    settings, fitness = {"seed": 1, "population": 12, "generations": 400}, search["fitness"]
    expected = gramgp.evolve(**search, **settings)
    sizes = [row.mean_size for row in expected.history]  # of the main deme, which a restart leaves unchanged
    generation = next(index for index in range(30, 380) if len(set(sizes[index - 3 : index + 8])) == 1)
    gramgp.evolve(**search, out=tmp_path, **settings | {"generations": generation})
    resumed = gramgp.resume(tmp_path, fitness=fitness, generations=400)
    assert summarize_result(resumed) == summarize_result(expected)


@pytest.mark.parametrize("settings", [{"elites": 1}, {"noisy": True}, {"preset": "whigham"}])
def test_settings_of_a_generational_search_select_it(settings):
    result = gramgp.evolve(STRINGS, fitness=count_mismatches, seed=1, generations=0, **settings)
    assert (result.settings.survival, result.settings.surrogate) == ("generational", False)


def test_a_fitness_with_a_seed_scores_programs_again():
    texts = []
    gramgp.evolve(
        STRINGS, fitness=lambda p, seed: texts.append(str(p)) or noisy_fitness(p, seed), seed=1, generations=9
    )
    assert len(set(texts)) < 0.8 * len(texts)


def test_conflicting_settings_are_rejected():
    with pytest.raises(gramgp.GramgpError, match="`survival = distinct` needs custom objectives"):
        gramgp.evolve(FORMULAS, TABLE, survival="distinct")
    with pytest.raises(gramgp.GramgpError, match="cannot have `noisy = true`"):
        gramgp.evolve(STRINGS, fitness=count_mismatches, survival="distinct", noisy=True)
    with pytest.raises(gramgp.GramgpError, match="`surrogate = true` needs"):
        gramgp.evolve(STRINGS, fitness=count_mismatches, survival="generational", surrogate=True)
