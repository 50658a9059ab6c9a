import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import distributed
import pytest

from ui_driver import started, wait_for


@dataclass
class Farm:
    """A scheduler in this process, with workers in processes of their own. All listen on 127.0.0.1."""

    client: distributed.Client
    folder: Path
    stack: ExitStack

    @property
    def address(self):
        return self.client.scheduler.address

    def hire(self, *threads, env=None):
        """Start a worker for each count of threads, and wait for them all."""
        wanted = len(self.client.nthreads()) + len(threads)
        for count in threads:
            options = ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address, "--nthreads", count]
            path = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
            variables = {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": 2} | (env or {})
            self.stack.enter_context(started([*command, *options], self.folder, variables))
        wait_for(lambda: len(self.client.nthreads()) == wanted)

    def kill(self, worker):
        os.kill(self.client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)


@contextmanager
def _farm(folder):
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        ExitStack() as stack,
    ):
        yield Farm(client, folder, stack)


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    with _farm(tmp_path_factory.mktemp("workers")) as farm:
        farm.hire(2, 1)
        yield farm


@pytest.fixture
def empty_farm(tmp_path):
    with _farm(tmp_path) as farm:
        yield farm
