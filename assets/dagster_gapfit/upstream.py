"""A source that is one of the host's own assets: how it is declared, loaded and watched."""

from collections.abc import Mapping
from datetime import timedelta
from itertools import islice
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.history import events
from gapfit.errors import DataError, StudyError
from gapfit.graph.feed import Feed
from gapfit.ingest.names import require_alike
from gapfit.store import digest
from gapfit.study import Source, Study

# A database's IO manager asks for the type. One that keeps files gives a dict of partitions, which must pass too.
TABLE = dg.DagsterType(lambda _context, _value: True, name="GapfitSource", typing_type=pd.DataFrame)

_ALL_EARLIER = 10_000  # periods; Dagster stops at the upstream's first partition
_OBSERVATIONS = 2_000


def upstream_key(source: Source | None) -> dg.AssetKey | None:
    """The source's key, if it is an asset."""
    return dg.AssetKey(source.asset.split("/")) if source and source.asset else None


def upstream_dep(study: Study, source: Source | None) -> list[dg.AssetDep]:
    """The source as a dependency. All its partitions are loaded, unless it says that they are the study's periods."""
    key = upstream_key(source)
    if source is None or source.partitions != "window":
        return [dg.AssetDep(key, partition_mapping=dg.AllPartitionMapping())] if key else []
    if not key or not study.periods or source is not study.source:
        raise StudyError("`partitions: window` is for a `source` that is an asset, in a study with `periods`.")
    if study.segments:
        raise StudyError(
            "Dagster cannot map a window onto a study that has `segments` too. Remove `partitions: window`: the "
            "whole asset is then loaded, and each model still takes only the rows of its window."
        )
    earlier = study.periods.window - 1 if study.periods.window else _ALL_EARLIER
    window = dg.TimeWindowPartitionMapping(start_offset=-earlier)
    return [dg.AssetDep(key, partition_mapping=window)]


def as_table(loaded: Any, source: Source) -> pd.DataFrame:
    """What an IO manager gave, as one table. Partitions are stacked in the order of their keys."""
    given = {key: loaded[key] for key in sorted(loaded)} if isinstance(loaded, Mapping) else {"": loaded}
    for part in (part for part in given.values() if not isinstance(part, pd.DataFrame | None)):
        raise DataError(f"{source.asset} must load as a pandas DataFrame, but it gave {type(part).__name__}.")
    parts = {key: part for key, part in given.items() if part is not None and len(part)}  # an empty one has any types
    if not parts:
        raise DataError(f"{source.asset} has no rows for this run. Materialize it, or the partitions that are needed.")
    first, *others = parts
    if not others:
        return parts[first]
    names = {key: [*map(str, filter(None, part.index.names)), *map(str, part.columns)] for key, part in parts.items()}
    way_out = "Materialize them alike. Where a column was not recorded, give it blanks."
    for key in others:
        require_alike(f"In {source.asset}, the partitions {key!r}", names[key], repr(first), names[first], way_out)
    indexes = {tuple(part.index.names) for part in parts.values()}
    if len(indexes) > 1:  # or a column that only some have as their index would be lost
        return pd.concat([p.reset_index(drop=not any(p.index.names)) for p in parts.values()], ignore_index=True)
    return pd.concat(parts.values(), ignore_index=indexes == {(None,)})


def require_within(context: dg.AssetExecutionContext, frame: pd.DataFrame, study: Study) -> None:
    """Refuse rows that are dated outside the partitions that gave them: others, in the window, would then be missed."""
    periods, source = study.periods, study.source
    assert periods is not None and source is not None
    try:
        loaded = context.asset_partitions_time_window_for_input("source")
    except ValueError:  # the asset has no partitions here, so it was read whole
        return
    first, last = loaded.start.date(), (loaded.end - timedelta(microseconds=1)).date()
    dated = Feed(study, frame).rows.periods(None)
    if len(outside := dated[(dated < periods.number(first)) | (dated > periods.number(last))]):
        raise DataError(
            f"The partitions of {source.asset} from {first} to {last} have rows whose {periods.column!r} is in the "
            f"{periods.every} from {periods.name(outside[0])}. So the asset is not partitioned by that column, and "
            "other partitions may hold rows of this window. Remove `partitions: window`, to read them all."
        )


def asset_state(instance: dg.DagsterInstance, key: dg.AssetKey) -> str | None:
    """What changes when an asset is materialized, or is observed with another version. None before either."""
    made = next(events(instance, key), None)
    seen: dict[str, object] = {}
    for event in islice(events(instance, key, observations=True), _OBSERVATIONS):
        if event.version or not made:  # on an asset that Dagster makes, others are mere notes
            seen.setdefault(event.partition or "", event.version or event.number)
        if not event.partition:
            break
    state = [*([str(made.number)] if made else []), *([digest(sorted(seen.items()))] if seen else [])]
    return " ".join(state) or None
