"""Tasks that workers import."""

import os
import signal
import time

from distributed import Status
from threadpoolctl import threadpool_info

from gapfit.errors import FitError


def blas_threads(_, item):
    time.sleep(0.01 * (item % 3))
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def noted(folder, item):
    (folder / str(item)).touch()
    return item


def pause(dask_worker):
    dask_worker.status = Status.paused


def refused(_, item):
    raise FitError(f"No answer for {item}.")


def fatal_once(shared, item):
    """Take the worker down at the third item, with the only copy of the values."""
    values, mark = shared
    if item == 2 and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return values[item]
