"""`loss = auto`: when a run has two error models, which it chooses, and how it reports the choice."""

import json

import numpy as np
import pytest
from engine_helpers import parse_population

import gramgp
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.experiments.results import ExperimentResults
from gramgp.report.html_report import render_report
from gramgp.runtime.fitness.evaluator import EvaluationOptions
from gramgp.runtime.search.state import SearchState
from gramgp.runtime.serialization import structure_state, unstructure_state
from gramgp.training.bound_problem import bind_data

GRAMMAR = "input x: real\ntarget y: real\nE -> E + E | E * E | E / E | x | const()"
CUBE, CUBE_AND_LINE = "1.0 * x * x * x", "1.0 * x * x * x + 1.0 * x"
X = np.geomspace(1, 20, 200)
NOISE = np.random.default_rng(0).normal(size=200)
NOISY_LAW = {"x": X, "y": 2 * X**3 * (1 + 0.01 * NOISE)}
WIDE_X = np.geomspace(1e-3, 1e12, 200)
WIDE_LAW = {"x": WIDE_X, "y": 2 * WIDE_X**3 + 3 * WIDE_X}  # `CUBE` alone reaches `stop_at` in `mse`


def parse_problem(*starts):
    return gramgp.parse(GRAMMAR + "".join(f"\nstart {start}" for start in starts))


def run_search(table, *starts, **settings):
    """Return the result of evaluating only `starts`, unless `settings` give a larger budget."""
    settings = {"seed": 1, "generations": 0, "population": len(starts), "bias": "off"} | settings
    return gramgp.evolve(parse_problem(*starts), table, **settings)


def create_run(table, *starts, **settings):
    settings = {"generations": 0, "population": 1, "bias": "off"} | settings
    return bind_data(parse_problem(*starts), table).create_run(1, settings)


@pytest.mark.parametrize(
    ("target", "settings", "expected"),
    [
        (X, {}, "auto"),
        (-X, {"stop_at": None}, "auto"),
        (X, {"loss": "auto", "stop_at": 0.1}, "auto"),
        (X, {"loss": "mae"}, "mae"),
        (X, {"stop_at": 0.1}, "mse"),
        (X, {"preset": "whigham"}, "mse"),
        (X, {"loss": "auto", "experts": 2, "population": 2}, "mse"),
        (X + 100, {"loss": "auto"}, "mse"),
        (X - 1, {}, "mse"),
        (X - 1 + 1e-16, {}, "mse"),
    ],
)
def test_alternative_exists_only_if_relative_error_is_plausible(target, settings, expected):
    with create_run({"x": X, "y": target}, **settings) as run:
        assert run.spec.settings.loss == expected
        assert run.context.settings.loss == expected.replace("auto", "mse")
        assert (run.context.alternative is not None) == (expected == "auto")


def test_auto_counts_the_errors_of_a_classifier():
    assert gramgp.evolve("mux6", seed=1, generations=0, population=5, loss="auto").loss == "errors"


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (NOISY_LAW["y"], "relative_mse"),
        (-NOISY_LAW["y"], "relative_mse"),
        (2 * X**3 + 0.05 * NOISE, "mse"),
        (2 * X**3 * np.exp(0.3 * NOISE), "mse"),
        (2 * X**3, "mse"),
    ],
)
def test_error_model_follows_the_noise(target, expected):
    result = run_search(table := {"x": X, "y": target}, CUBE)
    errors = (result.model.predict(table) - target) / (target if expected == "relative_mse" else 1)
    assert result.loss == expected
    assert result.best.train_loss == pytest.approx(np.mean(errors**2), rel=1e-9, abs=1e-20)


def test_saved_run_names_the_chosen_loss_and_resumes(tmp_path):
    result = run_search(NOISY_LAW, CUBE, population=10, generations=2, holdout=0.2, out=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["loss"], record["settings"]["loss"]) == ("relative_mse", "auto")
    assert result.best.test_loss == pytest.approx(1e-4, rel=0.5)
    assert gramgp.load_model(tmp_path).loss(NOISY_LAW) == pytest.approx(1e-4, rel=0.2)
    assert "set loss = relative_mse" in print_problem(result.grammar)
    assert "mse by generation" in (page := render_report(tmp_path)) and "relative_mse by" not in page
    resumed = gramgp.resume(tmp_path, NOISY_LAW, generations=3)
    assert (resumed.loss, resumed.generations) == ("relative_mse", 3)


def test_runs_with_different_choices_are_compared_in_mse():
    results, relative = ExperimentResults({"a": {}, "b": {}}), run_search(NOISY_LAW, CUBE)
    results.add("a", relative)
    assert results.loss_labels == {"a": "relative_mse"}
    results.add("b", run_search(NOISY_LAW, "1.0 * x"))
    summaries, comparisons = results.compute_statistics()
    expected = np.mean((relative.model.predict(NOISY_LAW) - NOISY_LAW["y"]) ** 2)
    assert (results.loss_labels, list(comparisons)) == ({"a": "mse", "b": "mse"}, ["b"])
    assert summaries["a"].train_loss.value == pytest.approx(expected)


@pytest.mark.parametrize(("input_scale", "target_scale"), [(1e14, 1e-40), (1e-14, 1e40)])
@pytest.mark.parametrize(("relative_noise", "absolute_noise"), [(0, 0), (0.01, 0), (0, 0.01)])
def test_result_does_not_depend_on_the_units(relative_noise, absolute_noise, input_scale, target_scale):
    target = 3 * X / (8 + X) * (1 + relative_noise * NOISE) + absolute_noise * NOISE
    starts = "1.0 * x", "1.0 * x / (1.0 + x)", "1.0 * x / (1.0 + x) + 1.0 * x"
    expected = run_search({"x": X, "y": target}, *starts)
    result = run_search({"x": input_scale * X, "y": target_scale * target}, *starts)
    assert (result.loss, result.best.size) == (expected.loss, expected.best.size)
    assert result.best(input_scale * X) / target_scale == pytest.approx(expected.best(X), rel=1e-3)


def test_reached_stop_at_keeps_mse():
    result = run_search(NOISY_LAW, CUBE, loss="auto", stop_at=1e4)
    assert (result.loss, result.solved) == ("mse", True)


def test_fit_of_only_the_largest_rows_is_not_a_solution():
    assert run_search(WIDE_LAW, CUBE, loss="mse").solved
    result = run_search(WIDE_LAW, CUBE)
    assert (result.solved, result.stop_reason) == (False, "generations")


def archive_in_alternative(context, text):
    population = parse_population(context.grammar, text)
    context.alternative.evaluator.evaluate(population, EvaluationOptions())
    context.alternative.archive.add(population)


def test_solution_comes_from_the_alternative_archive():
    with create_run(WIDE_LAW, CUBE) as run:
        context = run.context
        archive_in_alternative(context, CUBE_AND_LINE)
        assert context.archive.best_loss == np.inf
        list(run.iterate_generations())
        programs = run.finalize()
    assert (programs.is_solved, context.budget.stop_reason) == (True, "solved")
    assert programs.best(1e-3) == pytest.approx(WIDE_LAW["y"][0])


def test_alternative_archive_survives_a_checkpoint_and_a_merge():
    with create_run(NOISY_LAW, CUBE) as run:
        list(run.iterate_generations())
        archive_in_alternative(run.context, CUBE_AND_LINE)
        state, expected = run.context.get_state(), run.context.alternative.archive.losses
    with create_run(NOISY_LAW) as restored, create_run(NOISY_LAW) as merged:
        restored.context.set_state(structure_state(unstructure_state(state), SearchState))
        merged.context.merge_states([state, state])
        for context in (restored.context, merged.context):
            np.testing.assert_array_equal(context.alternative.archive.losses, expected)


def test_islands_have_an_alternative():
    result = run_search(WIDE_LAW, CUBE, islands=2, jobs=1)
    assert result.stop_reason == "generations"


def test_alternative_follows_the_sample_and_the_pole_policy():
    table = {"x": X, "y": np.append(NOISY_LAW["y"][:-1], 1e6)}
    with create_run(table, CUBE, sample=32) as run:
        context, alternative = run.context, run.context.alternative
        archive_in_alternative(context, CUBE)
        previous_loss = alternative.archive.best_loss
        list(run.iterate_generations())
        assert 1e6 in alternative.evaluator.dataset.target.values
        assert previous_loss < alternative.archive.best_loss < np.inf
        context.update_evaluator(avoids_poles=False)
        assert alternative.evaluator.dataset is context.evaluator.dataset
        assert not alternative.evaluator.avoids_poles
