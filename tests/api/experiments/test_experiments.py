"""What `--runs` and `--vary` execute and report."""

import json
import signal
import threading

import pytest
from commands import get_error_message, invoke_command
from searches import run_search

import gramgp
from gramgp.experiments import runner
from gramgp.experiments.results import ExperimentResults
from gramgp.training.bound_problem import bind_data
from gramgp.training.run_options import RunOptions

SHORT_RUN = "run mux6 --seed 5 --set population=100 --set generations=8"


def test_vary_repeats_the_seeds_for_every_value():
    line = f"{SHORT_RUN} --runs 4 --set bias=off --vary selection=tournament,lexicase"
    report = json.loads(invoke_command(f"{line} --json").stdout)
    baseline, variant = (
        [run for run in report["runs"] if run["vary"] == {"selection": name}]
        for name in ("tournament", "lexicase")
    )
    assert [run["seed"] for run in baseline] == [run["seed"] for run in variant] == [5, 6, 7, 8]
    differences = [
        b["best"]["train_loss"] - a["best"]["train_loss"] for a, b in zip(baseline, variant, strict=True)
    ]
    [comparison] = report["comparisons"]
    assert comparison["loss_difference"]["value"] == sum(differences) / 4 != 0
    assert report["summaries"][1]["solved"] == sum(run["solved"] for run in variant)
    assert (
        "selection=lexicase against selection=tournament, on the same 4 seeds" in invoke_command(line).stdout
    )


def test_varied_settings_are_combined_and_a_repeated_option_adds_values():
    report = json.loads(
        invoke_command(f"{SHORT_RUN} --vary elites=0 --vary holdout=0,0.25 --vary elites=1 --json").stdout
    )
    assert [summary["vary"] for summary in report["summaries"]] == [
        f"elites={elites} holdout={holdout}" for elites in (0, 1) for holdout in (0, 0.25)
    ]


def test_different_losses_are_not_compared():
    text = invoke_command(f"{SHORT_RUN} --vary loss=errors,balanced_errors").stdout
    assert "training loss" in text and "against" not in text


def test_an_invalid_variant_is_rejected_before_any_directory_is_created(tmp_path):
    line = f"{SHORT_RUN} --set islands=8 --vary max_evaluations=800,7 --out {(tmp_path / 'out').as_posix()}"
    assert "less than one program for each" in get_error_message(line)
    assert not list(tmp_path.iterdir())


def test_variants_are_paired_by_seed():
    results = ExperimentResults({"a": {}, "b": {}, "c": {}})
    for label, seed in [("b", 3), ("a", 3), ("a", 1), ("b", 2), ("c", 2)]:
        results.add(label, run_search("bits", seed=seed, generations=0))
    [(label, comparison)] = results.compute_statistics()[1].items()
    assert (label, comparison.pairs, comparison.loss_difference.value) == ("b", 1, 0)
    assert [record["seed"] for record in results.list_run_records()] == [1, 2, 2, 3, 3]


def test_ctrl_c_before_the_first_variant_finishes_still_gives_a_summary(monkeypatch):
    execute_run, second_finished = runner.execute_run, threading.Event()

    def interrupt_first_variant(bound, seed, settings, options):
        if settings["elites"] == 0:
            second_finished.wait()
            raise KeyboardInterrupt
        try:
            return execute_run(bound, seed, settings, options)
        finally:
            second_finished.set()

    monkeypatch.setattr(runner, "execute_run", interrupt_first_variant)
    result = invoke_command("run mux6 --set generations=1 --vary elites=0,1 --jobs 2", status=130)
    assert "elites=1" in result.stdout and "against" not in result.stdout


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_concurrent_runs_if_system_calls_restart():
    experiment = runner.ExperimentRunner({"jobs": 2, "max_seconds": 5, "stop_at": None}, {"": {}}, 2)
    signal_lock = threading.Lock()

    def send_signal(row):
        if row.seconds > 0.1 and signal_lock.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.siginterrupt(signal.SIGINT, False)
    try:
        experiment.run(bind_data(gramgp.load("mux6")), 1, RunOptions(callback=send_signal))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert experiment.results.is_interrupted
