"""The local Dagster instance, opened for one run."""

import io
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

import dagster as dg
from filelock import FileLock, Timeout
from sqlalchemy.exc import DBAPIError

from dagster_gapfit.home import LOCATION, dagster_home
from gapfit.errors import StoreError
from gapfit.graph.segments import open_store
from gapfit.store import Store, leases
from gapfit.study import Study

SILENT = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
"""The run config that keeps Dagster's log out of the terminal."""

LISTED = {".dagster/repository": f"__repository__@{LOCATION}"}
"""The tags without which a job's page does not list a run from the command line."""


@contextmanager
def local_instance(study: Study, run_id: str) -> Iterator[dg.DagsterInstance]:
    """The instance that `gapfit ui` opens. A run holds a lock while it lives, by which a killed one is known."""
    store = open_store(study)  # refuses a store of a later format before anything is written to it
    home = dagster_home(study.store)
    running = home / "running" / study.name
    try:
        with ExitStack() as stack:
            stack.enter_context(redirect_stdout(_Uncaptured(sys.stdout)))
            stack.enter_context(redirect_stderr(_Uncaptured(sys.stderr)))
            with FileLock(home / "setup.lock"):  # two first runs would both create the instance's tables
                # Dagster reads the path of dagster.yaml as a pattern, and so misses it under a folder like "[old]".
                instance = dg.DagsterInstance.local_temp(str(home), overrides={"telemetry": {"enabled": False}})
                stack.enter_context(instance)
                _keep_open(home, stack)
                _close_killed(instance, store, running)
                stack.callback((running / run_id).unlink, missing_ok=True)
                stack.enter_context(FileLock(running / run_id))
            yield instance
    except (DBAPIError, sqlite3.Error) as error:
        raise StoreError(
            f"Dagster cannot keep its log of runs in {home}: {getattr(error, 'orig', error)}. Free some space if the "
            "disk is full. If the log is damaged, move that folder away: it holds no result and no model."
        ) from None


def _keep_open(home: Path, stack: ExitStack) -> None:
    """Dagster connects anew for each event, and SQLite syncs its journal whenever the last connection closes."""
    for path in (*home.glob("history/*.db"), *home.glob("history/runs/index.db")):
        stack.enter_context(closing(sqlite3.connect(path))).execute("SELECT 1 FROM sqlite_master").fetchall()


def _close_killed(instance: dg.DagsterInstance, store: Store, running: Path) -> None:
    """Record killed runs as failed, or the UI would show them as running and `gapfit gc` would keep their results."""
    for path in running.glob("????????-????-????-????-????????????"):
        with suppress(Timeout):
            with FileLock(path, blocking=False):
                if (dagster_run := instance.get_run_by_id(path.name)) and not dagster_run.is_finished:
                    _replace_by_failure(instance, dagster_run)
                leases.release(store, path.name)
            path.unlink(missing_ok=True)


def _replace_by_failure(instance: dg.DagsterInstance, dagster_run: dg.DagsterRun) -> None:
    """Dagster has no public way to end another process's run, so a run that fails at once takes its id and name."""

    @dg.op
    def killed() -> None:
        raise dg.Failure("Its process ended before the run did, and its log was removed.", allow_retries=False)

    @dg.job(name=dagster_run.job_name)
    def job() -> None:
        killed()

    instance.delete_run(dagster_run.run_id)
    job.execute_in_process(SILENT, instance, raise_on_error=False, run_id=dagster_run.run_id, tags=LISTED)


class _Uncaptured:
    """A stream with no file descriptor. Dagster would point one at a file and echo that, losing the last lines."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")
