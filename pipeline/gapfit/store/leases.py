"""A running job's claim on the versions that it needs, which `gapfit gc` respects."""

import time
from contextlib import AbstractContextManager, suppress
from typing import Any

from gapfit.errors import DamagedError
from gapfit.store.artifacts import Store

LIFE = 48 * 3600
"""Seconds after its last step began until a job that never finished is taken for dead."""


def guard(store: Store) -> AbstractContextManager[None]:
    """The lock under which leases are taken and garbage is collected, so that the two never cross."""
    return store.files.lock(f"{store.home}/leases.lock")


def take(store: Store, run: str, versions: dict[str, str]) -> None:
    """Claim versions, by stage, for a run. It replaces the run's earlier claim."""
    with guard(store):
        store.files.write_json(f"{store.home}/leases/{run}.json", {"time": time.time(), "versions": versions})


def release(store: Store, run: str) -> None:
    """End a run's claim."""
    store.files.remove(f"{store.home}/leases/{run}.json")


def every(store: Store) -> dict[str, dict[str, Any]]:
    """Each lease by its path, live or lapsed. Other files in their folder are none."""
    found = {}
    for path in store.files.find(f"{store.home}/leases"):
        with suppress(DamagedError):
            if (lease := store.files.read_json(path)) and lease.keys() == {"time", "versions"}:
                found[path] = lease
    return found


def live(store: Store) -> dict[str, dict[str, str]]:
    """Each live lease's path, with the versions that it claims."""
    return {path: lease["versions"] for path, lease in every(store).items() if lease["time"] > time.time() - LIFE}
