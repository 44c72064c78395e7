"""A directory takes one run at a time, and never holds the files of two."""

import json
import os
import shutil
from pathlib import Path

import pytest
from commands import get_error_message, invoke_command

import gramgp
from gramgp.persistence.output_directory import ODE_FILE, RUN_FILES, lock_directory

SETTINGS = {"population": 20, "generations": 2, "stop_at": None}


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_directory_of_a_running_search_is_rejected():
    other_result, checked_generations = gramgp.evolve("mux6", **SETTINGS), []

    def start_other_runs(row):
        for line in ("run mux6 --out out", "run mux6 --out out --force --runs 2", "resume out"):
            assert "another run is writing to out" in get_error_message(line)
        with pytest.raises(gramgp.GramgpError, match="another run"):
            other_result.save("out", force=True)
        checked_generations.append(row.generation)

    gramgp.evolve("mux6", seed=7, out="out", callback=start_other_runs, **SETTINGS)
    assert checked_generations == [0, 1, 2]
    assert json.loads(Path("out/run.json").read_bytes())["seed"] == 7
    assert {path.name for path in Path("out").iterdir()} == set(RUN_FILES) - {ODE_FILE}
    invoke_command("resume out --set generations=3")


def read_run_files(directory):
    return {name: path.read_bytes() for name in RUN_FILES if (path := Path(directory, name)).exists()}


def test_kill_at_any_step_of_a_forced_run_leaves_one_complete_run(monkeypatch):
    gramgp.evolve("mux6", seed=1, out="out", **SETTINGS)
    old_files, snapshots = read_run_files("out"), []

    def copy_before(operation):
        def copy_and_call(*arguments, **keywords):
            snapshots.append(shutil.copytree("out", Path(f"snapshot-{len(snapshots)}")))
            return operation(*arguments, **keywords)

        return copy_and_call

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, copy_before(getattr(os, name)))
        gramgp.evolve("mux11", seed=2, out="out", force=True, **SETTINGS)
    new_files = read_run_files("out")
    new_checkpoint = {name: new_files[name] for name in ("problem.gpg", "checkpoint.zip")}
    states = []
    for snapshot in snapshots:
        files = read_run_files(snapshot).items()
        assert files <= old_files.items() or files <= new_files.items()
        with lock_directory(snapshot, force=True):
            states.append([old_files, new_checkpoint, new_files].index(read_run_files(snapshot)))
    assert states == sorted(states) and set(states) == {0, 1, 2}


def test_saving_a_result_again_removes_the_checkpoint_of_a_later_run():
    first_result = gramgp.evolve("mux6", seed=1, out="out", **SETTINGS)
    gramgp.evolve("mux6", seed=2, out="out", force=True, **SETTINGS)
    first_result.save("out", force=True)
    assert not Path("out/checkpoint.zip").exists()


def test_replaced_file_keeps_its_permissions():
    gramgp.evolve("mux6", out="out", **SETTINGS)
    Path("out/model.json").chmod(0o600)
    expected_mode = Path("out/model.json").stat().st_mode
    gramgp.resume("out", generations=3)
    assert Path("out/model.json").stat().st_mode == expected_mode
