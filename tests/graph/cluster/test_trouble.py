"""A cluster that is absent, different or dying."""

import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gapfit
from gapfit.errors import ClusterError
from gapfit.graph import cluster
from gapfit.graph.stages import workers_for
from graph.cluster import tasks
from small_study import computed, skip_trimmings, walk, write_study
from ui_driver import wait_for


def test_without_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "gapfit.graph.cluster")
    with pytest.raises(ClusterError, match=r"pip install 'gapfit\[dask\]'"):
        workers_for("tcp://127.0.0.1:8786")


def test_a_scheduler_that_does_not_answer_stops_only_a_run_with_work_to_do(tmp_path, monkeypatch):
    skip_trimmings(monkeypatch)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    walk(write_study(tmp_path))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert computed(walk(write_study(tmp_path, scheduler=address))[1]) == []
        with pytest.raises(ClusterError, match=f"No Dask scheduler answers at {address}"):
            walk(write_study(tmp_path, scheduler=address, seed=1))


def test_a_scheduler_with_no_workers(empty_farm, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0)
    with pytest.raises(ClusterError, match="has had no worker"):
        workers_for(empty_farm.address)


def test_a_worker_with_other_code(empty_farm, tmp_path):
    other = tmp_path / "site/gapfit"
    shutil.copytree(Path(gapfit.__file__).parent, other)
    (other / "example.py").write_text("")
    empty_farm.hire(1, env={"PYTHONPATH": other.parent})
    with pytest.raises(ClusterError, match="does not have this gapfit"):
        workers_for(empty_farm.address)


def test_work_and_data_lost_with_the_only_worker_go_to_the_next(empty_farm, tmp_path, monkeypatch):
    values, mark = np.arange(5_000.0), tmp_path / "killed"
    empty_farm.hire(1)
    workers = workers_for(empty_farm.address)

    def replace_the_worker():
        wait_for(lambda: mark.exists() and not empty_farm.client.nthreads())
        empty_farm.hire(1)

    with ThreadPoolExecutor(1) as aside:
        replaced = aside.submit(replace_the_worker)
        assert list(workers.map(tasks.fatal_once, (values, mark), range(5), 0)) == [0, 1, 2, 3, 4]
        replaced.result()

    mark.unlink()
    empty_farm.hire(1)
    monkeypatch.setattr(cluster, "_ATTEMPTS", 1)
    with pytest.raises(ClusterError, match="lost on the same task"):
        list(workers.map(tasks.fatal_once, (values, mark), range(5), 0))


@pytest.fixture
def no_hang():
    """Turns a wait that would never end into a failure."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("It still waits for the paused worker."))
    signal.alarm(90)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


def test_a_paused_worker_is_passed_over(empty_farm, tmp_path, monkeypatch, no_hang):
    empty_farm.hire(1, 1, env={"DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False"})
    client, workers = empty_farm.client, workers_for(empty_farm.address)

    def pause(worker):
        client.run(tasks.pause, workers=[worker])
        wait_for(lambda: client.scheduler_info()["workers"][worker]["status"] == "paused")

    first, second = client.nthreads()
    results = workers.map(tasks.noted, tmp_path, range(12), 0)
    assert next(results) == 0
    pause(first)
    assert list(results) == list(range(1, 12))
    assert list(workers.map(tasks.noted, tmp_path, range(4), 0)) == [0, 1, 2, 3]
    pause(second)
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0)
    with pytest.raises(ClusterError, match="are paused"):
        list(workers.map(tasks.noted, tmp_path, range(4), 0))


def test_a_scheduler_that_stops_midway(empty_farm, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    empty_farm.hire(1)
    results = workers_for(empty_farm.address).map(tasks.noted, tmp_path, range(50), 0)
    assert next(results) == 0
    empty_farm.client.cluster.close()
    with pytest.raises(ClusterError, match="stopped answering"):
        list(results)
