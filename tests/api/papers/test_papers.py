"""The bundled problems match the papers, and `gramgp reproduce` reports what the runs measure."""

import csv
import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import gramgp
from gramgp.cli import main
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.metrics.run_statistics import estimate_proportion
from gramgp.papers import whigham, zhang
from gramgp.papers.zhang import evaluate_hypothesis, list_hypotheses
from gramgp.runtime.ensemble.tracking import compute_vote_statistics
from gramgp.training.bound_problem import bind_data


def invoke_reproduce(*arguments):
    return CliRunner().invoke(main, ["reproduce", *map(str, arguments)])


def create_run(problem, seed=1, **settings):
    return bind_data(gramgp.load(problem)).create_run(seed, settings)


@pytest.mark.parametrize(
    ("number", "replacement", "bias"),
    [
        *((number, 0, "off") for number in (1, 2, 3, 4, 8)),
        (5, 0.1, "off"),
        (6, 0.1, "refine"),
        (7, 0.1, "weighted"),
    ],
)
def test_whighams_files_have_the_papers_settings(number, replacement, bias):
    spec = create_run(f"whigham{number}").spec
    settings = spec.settings
    assert (settings.replacement, settings.bias) == (replacement, bias)
    assert (settings.population, settings.generations, settings.max_depth, len(spec.train)) == (
        500,
        50,
        8,
        64,
    )


def test_the_learnt_grammar_has_the_papers_weights():
    [weights] = [
        sorted(production.weight for production in rule.productions)
        for rule in gramgp.load("whigham8").rules
        if rule.name == "B"
    ]
    assert weights == [1] * 14 + [2, 3, 3, 3, 4, 7]


def test_a_learnt_grammar_keeps_its_minimum_sizes():
    """If encapsulated terminals lowered them, experiment 8 would succeed in 65% of runs instead of 86%."""
    plain, learnt = (create_run(name).context.grammar.tables.min_sizes for name in ("whigham1", "whigham8"))
    assert np.array_equal(plain, learnt)


def test_the_grammar_that_experiment_7_learns_runs_again():
    first = gramgp.evolve("whigham7", seed=1, stop_at=None)
    assert len(first.grammar.rules[1].productions) > len(first.problem.rules[1].productions)
    assert gramgp.evolve(gramgp.parse(print_problem(first.grammar)), seed=2, generations=1).evaluations >= 500


def test_zhangs_files_have_the_papers_rows():
    noisy, sparse = create_run("zhang_noisy").spec, create_run("zhang_sparse").spec
    assert (noisy.train.target.values != noisy.test.target.values).sum() == 13
    assert (noisy.settings.population, len(noisy.train), len(noisy.test)) == (200, 64, 64)
    assert (sparse.settings.population, len(sparse.train), len(sparse.test)) == (500, 512, 2048)
    assert noisy.settings.generations == sparse.settings.generations == zhang.LAST


def test_whighams_rates_are_those_of_gramgp_run():
    result = invoke_reproduce("whigham", "--runs", 2, "--seed", 5, "--json")
    records = json.loads(result.stdout)["success"]
    assert [record["published"] for record in records] == [0.29, 0.41, 0.74, 0.98, 0.22, 0.52, 0.66, 0.88]
    for record in records:
        solved = sum(gramgp.evolve(record["problem"], seed=seed).solved for seed in (5, 6))
        assert (record["solved"], record["measured"]) == (solved, solved / 2)


@pytest.mark.parametrize(
    ("solved", "agrees"), [(650, False), (790, False), (810, True), (925, True), (940, False)]
)
def test_rates_agree_within_the_error_of_both(solved, agrees):
    rates = estimate_proportion(88, 100), estimate_proportion(solved, 1000)
    assert whigham.are_rates_consistent(*rates) is agrees


@pytest.mark.parametrize(
    "config", [zhang.VOTE_OF_5, zhang.VotingConfig(101, gamma=0.5), zhang.make_voting_config(21, "additive")]
)
def test_measured_vote_equals_the_tracked_vote_of_a_run_with_those_settings(config):
    measured, tracked = create_run("zhang_sparse"), create_run("zhang_sparse", **config._asdict())
    for run in (measured, tracked):
        next(run.iterate_generations())
    measurement = zhang.measure_votes(measured.context, measured.spec.test, np.random.default_rng(0))
    deme, evaluator = tracked.context.main_deme, tracked.context.evaluator
    expected = compute_vote_statistics(deme.population, deme.fitness, evaluator, tracked.spec.test, seed=0)
    errors = dict(zip(zhang.VOTING_CONFIGS, measurement.test_errors, strict=True))
    assert errors[config] == 100 * expected.vote_test_loss / 2048
    assert errors[zhang.BEST_PROGRAM] == 100 * expected.test_loss / 2048
    assert measurement.train_error == 100 * expected.train_loss / 512
    assert (tuple(measurement.weights) == expected.weights) is (config == zhang.VOTE_OF_5)


def make_curves(gains, slope=0.0):
    """Return curves whose errors fall by `slope` per generation, and five experts gain `gains[run]`."""
    best = 30 - slope * np.tile(zhang.GENERATIONS, (len(gains), 1))
    errors = dict.fromkeys(zhang.VOTING_CONFIGS, best) | {zhang.VOTE_OF_5: best - np.array(gains)[:, None]}
    return zhang.ErrorCurves("", "", best, errors, np.ones((*best.shape, 5)))


def evaluate_claim(curves, substring):
    """Return the mean effect and the conclusion of the only hypothesis whose text contains `substring`."""
    [hypothesis] = [hypothesis for hypothesis in list_hypotheses(curves) if substring in hypothesis.text]
    effect, conclusion = evaluate_hypothesis(hypothesis)
    return effect.value, conclusion


@pytest.mark.parametrize(
    ("gains", "beats", "differs"),
    [
        ([1, 2] * 5, "holds", "holds"),
        ([-1, -2] * 5, "fails", "holds"),
        ([0] * 10, "fails", "fails"),
        ([3, -2] * 5, "open", "open"),
        ([1, 2], "open", "open"),
    ],
)
def test_conclusions_follow_the_data(gains, beats, differs):
    main_claim = evaluate_claim(make_curves(gains), "5 experts beat the best program at generation 200")
    assert main_claim == (np.mean(gains), beats)
    assert evaluate_claim(make_curves(gains), "gamma matters")[1] == differs


@pytest.mark.parametrize(("gain", "conclusion"), [(4.5, "holds"), (3.5, "fails")])
def test_a_vote_at_half_the_generations_must_offset_the_progress_of_the_other_half(gain, conclusion):
    curves = make_curves([gain] * 10, slope=0.05)
    half, control = evaluate_claim(curves, "5 experts at generation 100"), evaluate_claim(curves, "control")
    assert half == (pytest.approx(gain - 5), conclusion)
    assert control == (pytest.approx(-5), "fails")


def test_zhang_saves_numbers_and_curves(tmp_path, monkeypatch):
    monkeypatch.delitem(zhang.RUN_COUNTS, "zhang_sparse")  # by far the slower problem
    result = invoke_reproduce("zhang", "--runs", 1, "--seed", 3, "--out", tmp_path)
    assert result.exit_code == 0, result.output
    assert all(result.stdout.count(hypothesis.text) == 2 for hypothesis in list_hypotheses(make_curves([0])))
    rows = list(csv.DictReader((tmp_path / "zhang-errors.csv").read_text().splitlines()))
    configurations = {(row["problem"], row["selection"], row["experts"], row["voting"]) for row in rows}
    assert len(configurations) == 2 * 6 * 3
    last = gramgp.evolve("zhang_noisy", seed=3, track_vote=True).history[-1].tracked
    assert float(rows[len(zhang.GENERATIONS) - 1]["test_error"]) == 100 * last.test_loss / 64
    images = {path.name: path.read_bytes()[:4] for path in tmp_path.glob("*.png")}
    assert images == {f"zhang-{name}.png": b"\x89PNG" for name in ("votes", "experts", "gamma", "weights")}


def test_results_are_overwritten_only_with_force(tmp_path):
    (existing_file := tmp_path / "whigham-success.csv").write_text("earlier")
    rejected = invoke_reproduce("whigham", "--runs", 1, "--out", tmp_path)
    assert (rejected.exit_code, existing_file.read_text()) == (2, "earlier")
    assert "--force" in rejected.stderr
    forced = invoke_reproduce("whigham", "--runs", 1, "--seed", 1, "--out", tmp_path, "--force")
    assert "whigham8    88%" in forced.stdout
    assert len(existing_file.read_text().splitlines()) == 9


def test_curves_need_the_plot_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = invoke_reproduce("zhang", "--out", tmp_path / "new")
    assert (result.exit_code, "[plot]" in result.stderr, (tmp_path / "new").exists()) == (2, True, False)
