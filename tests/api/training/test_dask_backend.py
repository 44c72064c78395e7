"""Runs on a real Dask scheduler and worker processes, which listen on loopback."""

import json
import os
import signal
import threading
import time

import pytest
from commands import get_error_message, invoke_command
from distributed import Client, LocalCluster
from searches import FORMULAS, TABLE, run_search, summarize_result

import gramgp
from gramgp.training.bound_problem import bind_data
from gramgp.training.run_options import RunOptions
from gramgp.training.runner import connect_cluster


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    local_directory = tmp_path_factory.mktemp("dask")
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, local_directory=local_directory, **addresses)
    with cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    ("kind", "islands"),
    [("bits", 3), ("formulas", 2), ("votes", 1), ("custom", 1), ("mapping", 2)],
)
def test_the_result_equals_a_local_run(client, kind, islands):
    settings = {"islands": islands, "migration": 5}
    expected = summarize_result(run_search(kind, **settings))
    assert summarize_result(run_search(kind, client=client, **settings)) == expected


def test_repeated_runs_from_the_command_line(client, tmp_path):
    def get_run_records(options):
        result = invoke_command(f"run mux6 --runs 5 --seed 1 --json {options}")
        return [record | {"seconds": 0} for record in json.loads(result.stdout)["runs"]]

    # Dask's own `write_scheduler_file` fails once a worker has reported its metrics.
    (file := tmp_path / "dask.json").write_text(json.dumps({"address": client.scheduler.address}))
    expected = get_run_records("")
    assert get_run_records(f"--cluster {client.scheduler.address}") == expected
    assert get_run_records(f"--cluster {file.as_posix()}") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "cannot read the scheduler file")]
    + [(text, "is not a scheduler file") for text in ("", "[]", '{"address": null}', '{"address": ""}')],
)
def test_an_invalid_scheduler_file_is_not_treated_as_an_address(text, message, tmp_path):
    file = tmp_path / "dask.json"
    if text is not None:
        file.write_text(text)
    assert message in get_error_message(f"run mux6 --cluster {file.as_posix()}")


def test_a_run_moves_between_one_machine_and_the_cluster(client, tmp_path):
    run_search("bits", generations=3, out=tmp_path)
    gramgp.resume(tmp_path, generations=7, client=client)
    assert summarize_result(gramgp.resume(tmp_path, generations=12)) == summarize_result(run_search("bits"))


def test_the_users_modules_reach_workers_that_lack_them(client, tmp_path, monkeypatch):
    (directory := tmp_path / "problem").mkdir()
    (directory / "score.py").write_text(
        "def measure(p):\n    import expected\n    return str(p) != expected.TEXT"
    )
    (directory / "expected.py").write_text("TEXT = 'b'")
    (directory / "p.gpg").write_text('C -> "a" | "b" | "c"\nminimize python "score.measure"')
    register = client.register_plugin

    def delete_module_and_register(*arguments, **keywords):
        (directory / "expected.py").unlink()
        register(*arguments, **keywords)

    monkeypatch.setattr(client, "register_plugin", delete_module_and_register)
    assert str(gramgp.evolve(directory / "p.gpg", generations=1, client=client).best) == "b"


def test_a_killed_worker_does_not_change_the_result(client):
    def kill_worker(row):
        if row.generation == 6:
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    settings = {"islands": 4, "migration": 3}
    result = run_search("bits", client=client, callback=kill_worker, **settings)
    assert summarize_result(result) == summarize_result(run_search("bits", **settings))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_only_used_columns_are_sent_and_are_removed_when_the_client_disconnects(client):
    scheduler = client.cluster.scheduler
    bound = bind_data(FORMULAS, TABLE | {"private": ["confidential"] * len(TABLE["x"])})
    other_client = Client(client.scheduler.address, set_as_default=False)
    cluster = connect_cluster(bound, [{}], RunOptions(client=other_client))
    plugin_name = cluster.__enter__().plugin_name  # never exited, as if it were killed
    assert TABLE["x"].tobytes() in scheduler.worker_plugins[plugin_name]
    assert b"confidential" not in scheduler.worker_plugins[plugin_name]
    other_client.close()
    wait_until(lambda: plugin_name not in scheduler.plugins)
    assert plugin_name not in scheduler.worker_plugins
    assert not any(client.run(lambda dask_worker: plugin_name in dask_worker.plugins).values())


def test_run_waits_for_new_workers_after_losing_all_of_them(client, caplog):
    def add_worker_after_warning():
        try:
            wait_until(lambda: "has no workers" in caplog.text)
        finally:
            client.cluster.scale(1)

    def remove_workers(row):
        if row.generation == 6:
            client.cluster.scale(0)
            wait_until(lambda: not client.nthreads())
            threading.Thread(target=add_worker_after_warning).start()

    settings = {"islands": 4, "migration": 3}
    result = run_search("bits", client=client, callback=remove_workers, **settings)
    assert summarize_result(result) == summarize_result(run_search("bits", **settings))
    assert "has no workers" in caplog.text
