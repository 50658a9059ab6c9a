"""The local Dagster instance, opened for one run."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout
from sqlalchemy.exc import DBAPIError

from dagster_gapfit.home import dagster_home
from gapfit.errors import StoreError
from gapfit.graph.runs import open_store
from gapfit.store import Store, leases
from gapfit.study import Study


@contextmanager
def local_instance(study: Study, run_id: str) -> Iterator[dg.DagsterInstance]:
    """The instance that `gapfit ui` opens. A run holds a lock while it lives, by which a killed one is known."""
    store = open_store(study)  # refuses a store of a later format before anything is written to it
    home = dagster_home(study.store)
    running = home / "running" / study.name
    try:
        with ExitStack() as stack:
            with FileLock(home / "setup.lock"):  # two first runs would both create the instance's tables
                # Dagster reads the path of dagster.yaml as a pattern, and so misses it under a folder like "[old]".
                instance = dg.DagsterInstance.local_temp(str(home), overrides={"telemetry": {"enabled": False}})
                stack.enter_context(instance)
                _close_killed(instance, store, running)
                stack.callback((running / run_id).unlink, missing_ok=True)
                stack.enter_context(FileLock(running / run_id))
            yield instance
    except (DBAPIError, sqlite3.Error) as error:
        raise StoreError(
            f"Dagster cannot keep its log of runs in {home}: {getattr(error, 'orig', error)}. Free some space if the "
            "disk is full. If the log is damaged, move that folder away: it holds no result and no model."
        ) from None


def _close_killed(instance: dg.DagsterInstance, store: Store, running: Path) -> None:
    """Mark killed runs as failed, or the UI would show them as running and `gapfit gc` would keep their results."""
    for path in running.glob("????????-????-????-????-????????????"):
        with suppress(Timeout):
            with FileLock(path, blocking=False):
                if (run := instance.get_run_by_id(path.name)) and not run.is_finished:
                    instance.report_run_failed(run, "Its process ended before the run did.")
                leases.release(store, path.name)
            path.unlink(missing_ok=True)
