"""What Dagster's log says about an asset, and about the runs that a run re-executes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dagster_gapfit.names import STORE


@dataclass(frozen=True)
class Event:
    """A materialization or an observation. `number` is its place in the log, and `version` its data version."""

    number: int
    run_id: str
    time: float
    partition: str | None
    version: str | None
    metadata: dict[str, Any]


def events(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    partition: str | None = None,
    *,
    after: int | None = None,
    observations: bool = False,
) -> Iterator[Event]:
    """An asset's materializations or its observations, newest first. The first page is small, as it often suffices."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None, after_storage_id=after)
    fetch = instance.fetch_observations if observations else instance.fetch_materializations
    cursor, limit = None, 1
    while True:
        page = fetch(wanted, limit, cursor)
        yield from (_event(record, observations) for record in page.records)
        if len(page.records) < limit:
            return
        cursor, limit = page.cursor, min(limit * 10, 100)


def _event(record: dg.EventLogRecord, is_observation: bool) -> Event:
    entry: dg.EventLogEntry = record.event_log_entry
    data: Any = entry.get_dagster_event().event_specific_data
    found = data.asset_observation if is_observation else data.materialization
    version = (found.tags or {}).get("dagster/data_version")
    metadata = {name: each.value for name, each in found.metadata.items()}
    return Event(record.storage_id, entry.run_id, entry.timestamp, found.partition, version, metadata)


def ancestry(instance: dg.DagsterInstance, run_id: str) -> dict[str, float]:
    """When a run started, and then each run that it re-executes, by id."""
    started: dict[str, float] = {}
    name: str | None = run_id
    while name and (run_record := instance.get_run_record_by_id(name)):
        started[name] = run_record.start_time or run_record.create_timestamp.timestamp()
        name = run_record.dagster_run.parent_run_id
    return started


def own_event(
    instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None, runs: dict[str, float], store: str | None
) -> Event | None:
    """The materialization that belongs to a run with this `ancestry`: one of theirs, else the last before them all.

    Every step of the run gets the same answer, in whichever process it asks and whatever other runs do meanwhile.
    Only runs with the same `Layout.other_store` count, since the results of the rest are elsewhere.
    """
    start = min(runs.values(), default=float("inf"))
    stored = (event for event in events(instance, key, partition) if event.metadata.get(STORE) == store)
    return next((event for event in stored if event.run_id in runs or event.time < start), None)
