"""A run that is stopped in any way resumes from its checkpoint to the result of an uninterrupted run."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from commands import get_error_message, invoke_command, write_table
from engine_helpers import compile_grammar, extract_trees, generate_population
from hypothesis import given
from hypothesis import strategies as st
from searches import SEARCHES, TABLE, run_search, summarize_result

import gramgp
from gramgp import GramgpError
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.runtime.search.state import IslandState
from gramgp.runtime.serialization import deserialize_programs, serialize_programs, structure_state
from gramgp.training import checkpointing

KINDS_WITHOUT_RESTARTS = ("bits", "votes", "rules", "screened")
LONG_RUN = "mux11 --seed 1 --set generations=3000 --set stop_at=none --set population=100 --set bias=weighted"


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resume_search(kind, **overrides):
    python_objects = {name: SEARCHES[kind].get(name) for name in ("data", "fitness")}
    return gramgp.resume("out", **python_objects | overrides)


def parse_run_record(text):
    return json.loads(text)["runs"][0] | {"seconds": 0}


def start_process(line):
    return subprocess.Popen(
        [sys.executable, "-m", "gramgp", *line.split()], stdout=subprocess.PIPE, text=True
    )


def wait_for_update(path):
    def get_modification_time():
        return path.exists() and path.stat().st_mtime_ns

    before = get_modification_time()
    for _ in range(20_000):
        if get_modification_time() != before:
            return
        time.sleep(0.005)
    pytest.fail(f"{path} was not written")


@pytest.mark.parametrize(
    ("kind", "islands"),
    [
        *((kind, 1) for kind in SEARCHES),
        ("bits", 3),
        ("screened", 2),
        ("formulas", 2),
        ("custom", 2),
        ("noisy", 2),
    ],
)
def test_resuming_with_a_larger_budget_equals_starting_with_it(kind, islands):
    settings = {"islands": islands, "migration": 10}
    run_search(kind, generations=0, out="out", **settings)
    # Each is resumed at a migration and between two, and a search with restarts within one of those too.
    *stops, last = (10, 15, 25) if kind in KINDS_WITHOUT_RESTARTS else (10, 75, 160)
    for generations in stops:
        resume_search(kind, generations=generations)
    expected = summarize_result(run_search(kind, generations=last, **settings))
    assert expected["counts"][0] == last
    assert summarize_result(resume_search(kind, generations=last)) == expected


@pytest.mark.parametrize("islands", [1, 2])
def test_ctrl_c_within_a_generation_returns_a_result_and_checkpoints_the_previous_one(islands, monkeypatch):
    monkeypatch.setattr(checkpointing, "SNAPSHOT_SECONDS", 0)
    calls, settings = iter(range(200)), {"islands": islands, "migration": 3, "generations": 30}

    def fitness(program, seed):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return SEARCHES["noisy"]["fitness"](program, seed)

    assert run_search("noisy", fitness=fitness, out="out", **settings).stop_reason == "interrupted"
    assert summarize_result(resume_search("noisy")) == summarize_result(run_search("noisy", **settings))


def test_sigkill_at_random_times_does_not_change_the_resumed_result():
    expected = parse_run_record(invoke_command(f"run {LONG_RUN} --json").stdout)
    rng, line = random.Random(1), f"run {LONG_RUN} --out out"
    for _ in range(3):
        with start_process(f"{line} --set checkpoint_seconds=0.002") as process:
            wait_for_update(Path("out/checkpoint.zip"))
            time.sleep(rng.uniform(0, 0.15))
            process.kill()
        line = "resume out"
    assert not Path("out/model.json").exists()
    assert (
        parse_run_record(invoke_command("resume out --json --set checkpoint_seconds=none").stdout) == expected
    )
    assert not list(Path("out").glob("*.tmp"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_prints_and_saves_the_best_so_far(signal_number):
    with start_process(
        f"run {LONG_RUN} --set generations=1000000 --set checkpoint_seconds=0.05 --json"
    ) as process:
        wait_for_update(Path("gramgp-out/mux11-1/checkpoint.zip"))
        process.send_signal(signal_number)
        run = parse_run_record(process.communicate()[0])
    assert process.returncode == 130 and run["stop_reason"] == "interrupted"
    assert str(gramgp.load_model("gramgp-out/mux11-1").experts[0]) == run["best"]["text"]


def test_a_full_disk_neither_ends_the_run_nor_corrupts_the_last_checkpoint(monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    invoke_command("run mux11 --seed 1 --set generations=2 --out out")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        failed = invoke_command("resume out --set generations=6 --set checkpoint_seconds=0.0001 --json", 2)
    assert "a checkpoint could not be written: No space left" in failed.stderr
    assert gramgp.load_model("out") and not list(Path("out").glob("*.tmp"))
    assert parse_run_record(
        invoke_command("resume out --set generations=6 --json").stdout
    ) == parse_run_record(failed.stdout)


def test_a_fit_resumes_with_its_test_table_and_keeps_its_comments():
    for name, rows in (("train", slice(0, None, 2)), ("test", slice(1, None, 2))):
        write_table(f"{name}.csv", {column: TABLE[column][rows] for column in ("x", "z", "kind")})
    line = "fit train.csv --target kind --test test.csv --seed 1 --json --set generations="
    invoke_command(f"{line}3 --out out")
    expected = parse_run_record(invoke_command(f"{line}9").stdout)
    assert parse_run_record(invoke_command("resume out --set generations=9 --json").stdout) == expected
    assert "# split()" in Path("out/problem.gpg").read_text()
    Path("train.csv").rename("moved.csv")
    invoke_command("resume out --data moved.csv")


def test_resume_rejects_changed_data_settings_or_problem():
    run_search("formulas", out="out")
    with pytest.raises(GramgpError, match="the data has changed"):
        gramgp.resume("out", TABLE | {"z": TABLE["z"] + 1e-9})
    with pytest.raises(GramgpError, match="`population` cannot change"):
        resume_search("formulas", population=13)
    text = Path("out/problem.gpg").read_text()
    Path("out/problem.gpg").write_text(f"# a comment\n{text}")
    resume_search("formulas")
    Path("out/problem.gpg").write_text(text.replace("E * E", "E - E"))
    with pytest.raises(GramgpError, match=r"problem\.gpg has changed"):
        resume_search("formulas")


def test_resume_requires_trust_or_the_fitness_function():
    invoke_command("run regex --seed 1 --set generations=1 --out custom")
    assert "`gramgp.grammars.regex.misses`" in get_error_message("resume custom")
    invoke_command("resume custom --trust --set generations=2")
    run_search("custom", out="out")
    assert "fitness was a Python function" in get_error_message("resume out")


def test_a_missing_damaged_or_newer_checkpoint_is_reported():
    assert "there is no checkpoint in out" in get_error_message("resume out")
    run_search("bits", out="out")
    content, rng = (path := Path("out/checkpoint.zip")).read_bytes(), random.Random(1)
    for offset in (rng.randrange(100, len(content) - 200) for _ in range(10)):
        for damaged in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :],
        ):
            path.write_bytes(damaged)
            assert "checkpoint.zip is damaged" in get_error_message("resume out")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("state.json", '{"format": "gramgp checkpoint", "version": 3, "written_by": "9.0"}')
    assert "format version 3, written by gramgp 9.0" in get_error_message("resume out")


def test_a_string_is_not_accepted_as_a_state_with_default_fields():
    with pytest.raises(TypeError, match="not a mapping"):
        structure_state("text", IslandState)


GRAMMAR = compile_grammar(
    "input x: real\nE -> E + E | -E | if(B, E, E) | x | const(0, 1)\nB -> E < E | not B", depth=5
)


@given(st.integers(0, 2**32), st.integers(0, 10**6), st.sampled_from([0, 1, -1, 3, 1 << 24, -1 << 24]))
def test_a_stored_program_is_accepted_only_if_it_derives(key, index, change):
    population = generate_population(GRAMMAR, 4, (1, 4), key)
    state = serialize_programs(population, GRAMMAR)
    state.nodes[index % len(state.nodes)] += change
    try:
        read = deserialize_programs(state, GRAMMAR)
    except ValueError, IndexError:
        assert change
    else:
        assert change or np.array_equal(read.sizes, population.sizes)
        assert all(
            find_derivation(decode_tree(tree, GRAMMAR), GRAMMAR.problem) for tree in extract_trees(read)
        )


def test_saving_over_another_run_removes_its_checkpoint(tmp_path):
    first = gramgp.evolve("mux6", seed=1, generations=1, out=tmp_path)
    first.save(tmp_path, force=True)
    assert (tmp_path / "checkpoint.zip").exists()
    gramgp.evolve("mux6", seed=2, generations=1).save(tmp_path, force=True)
    assert not (tmp_path / "checkpoint.zip").exists()
