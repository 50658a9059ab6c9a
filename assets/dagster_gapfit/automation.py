"""The schedules and sensors that a study declares. All start running, where Dagster's would start stopped."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import dagster as dg

from dagster_gapfit.assets import SEGMENTS
from dagster_gapfit.history import events
from dagster_gapfit.names import named, written
from dagster_gapfit.partitions import known_segments, partition_key
from dagster_gapfit.specs import Layout
from dagster_gapfit.traits import WITH_CHAMPION
from dagster_gapfit.upstream import asset_state, upstream_key
from gapfit.errors import GapfitError, StudyError
from gapfit.graph.segments import open_store, stored_segments
from gapfit.ingest.partitions import segment_identity
from gapfit.publishing.registry import read_registry
from gapfit.publishing.watching import look
from gapfit.store import digest
from gapfit.study import Partition, Study
from gapfit.study.operations import Schedule

Tick = dg.SensorEvaluationContext | dg.ScheduleEvaluationContext
"""Its instance is opened only when it is asked for, so a study of plain files needs none."""

Look = Callable[[Tick, str | None], tuple[bool, str]]
"""Given the last look's cursor: whether something has changed since, and the next cursor."""


class _Wait(Exception):
    """There is nothing to run yet, which is no error."""


def schedules(layout: Layout) -> list[dg.ScheduleDefinition]:
    """The schedules that retrain, score and evaluate, of those that the study asks for."""
    study, found = layout.study, []

    def retrain(context: dg.ScheduleEvaluationContext) -> Iterator[Any]:
        try:
            keys = _to_retrain(layout, context, context.scheduled_execution_time)
            yield from (dg.RunRequest(run_key=key, partition_key=key) for key in keys)
        except _Wait as why:
            yield dg.SkipReason(str(why))

    if study.schedule:
        about = "Retrain. Unchanged data recomputes nothing and publishes no new version."
        more = {"execution_fn": retrain} if study.is_partitioned else {}
        found.append(_schedule(study, "schedule", study.schedule, "retrain", description=about, **more))
    for traits in WITH_CHAMPION.values():
        if when := getattr(study, key := f"{traits.source}_schedule"):
            _require(study, str(traits.source), key)
            found.append(_schedule(study, key, when, str(traits.job), description=traits.about))
    return found


def _schedule(study: Study, key: str, when: Schedule, job: str, **more: Any) -> dg.ScheduleDefinition:
    try:
        return dg.ScheduleDefinition(
            name=named(study, key),
            job_name=named(study, job),
            cron_schedule=when.cron,
            execution_timezone=when.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
            **more,
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise StudyError(f"In {key}: {error}") from None


def _require(study: Study, key: str, asked: str) -> None:
    if getattr(study, key) is None:
        raise StudyError(f"The study has `{asked}`, but no `{key}` for it to act on.")


def _to_retrain(layout: Layout, tick: Tick, now: datetime | None = None) -> list[str | None]:
    """The partition key of each run: one for each segment that the source has, for the latest period."""
    study = layout.study
    period = study.periods.latest(now) if study.periods else None
    if study.periods and not period:
        raise _Wait("The first period is not over yet.")
    segments = _segments(layout, tick.instance) if study.segments else [None]
    return [partition_key(Partition(segment=segment, period=period)) for segment in segments]


def _segments(layout: Layout, instance: dg.DagsterInstance) -> list[str]:
    """Dagster's partitions, less those that the source lacked when it was last looked at."""
    study = layout.study
    names, declared = known_segments(instance, study), study.column(str(study.segments))
    if found := next(events(instance, layout.key("segments")), None):
        present = {segment_identity(name, declared) for name in found.metadata[SEGMENTS]}
        names = [name for name in names if segment_identity(name, declared) in present]
    if not names:
        raise _Wait(f"No segment is known yet. {named(study, 'find_segments')} finds them.")
    return names


def sensors(layout: Layout) -> list[dg.SensorDefinition]:
    """The sensors that the study asks for and, if it has segments, the one that keeps their list up to date."""
    study, found = layout.study, []
    if study.segments and (source := study.source):
        # Only `sensor: true` asks for a query to be run at every look.
        watch = _daily if source.query and not study.sensor else _source(layout, "source")
        about = "Look for new segments when the source changes."
        found.append(_sensor(study, "segments_changed", "find_segments", about, watch))
    if not layout.publishes:
        return found
    if study.sensor:
        _require(study, "source", "sensor: true")
        watch = _asset(layout.key("segments")) if study.segments else _source(layout, "source")
        watch = _also(watch, lambda: str(periods.latest())) if (periods := study.periods) else watch
        about = "Retrain when the source changes."
        found.append(_sensor(study, "source_changed", "retrain", about, watch, partial(_to_retrain, layout)))
    for traits in WITH_CHAMPION.values():
        if getattr(study, f"{(key := str(traits.source))}_sensor"):
            _require(study, key, f"{key}_sensor: true")
            watch = _also(_source(layout, key), partial(_champions, layout))
            about = f"When the study's `{key}` changes, or a champion does: {traits.about}"
            found.append(_sensor(study, f"{key}_changed", str(traits.job), about, watch))
    return found


def _sensor(
    study: Study,
    name: str,
    job: str,
    description: str,
    watch: Look,
    partitions: Callable[[Tick], list[str | None]] = lambda _: [None],
) -> dg.SensorDefinition:
    @dg.sensor(
        name=named(study, name),
        job_name=named(study, job),
        minimum_interval_seconds=study.sensor_interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=description,
    )
    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            changed, cursor = watch(context, context.cursor)
            # With the state as its run key, Dagster would skip a change from A to B and back.
            if changed:
                return dg.SensorResult([dg.RunRequest(partition_key=key) for key in partitions(context)], cursor=cursor)
            return dg.SensorResult(skip_reason="Nothing has changed.", cursor=cursor)
        except _Wait as why:
            return dg.SensorResult(skip_reason=str(why))
        except GapfitError as error:
            message = error.recorded
        raise dg.Failure(message)  # outside the handler, since Dagster stores every error in the chain

    return tick


def _source(layout: Layout, key: str) -> Look:
    if asset := upstream_key(getattr(layout.study, key)):
        return _asset(asset)
    return lambda _, cursor: look(getattr(layout.declared, key), cursor)


def _asset(key: dg.AssetKey) -> Look:
    def watch(tick: Tick, cursor: str | None) -> tuple[bool, str]:
        if (state := asset_state(tick.instance, key)) is None:
            raise _Wait(f"{written(key)} has not been materialized or observed yet.")
        return state != cursor, state

    return watch


def _daily(_: Tick, cursor: str | None) -> tuple[bool, str]:
    today = str(datetime.now(UTC).date())
    return today != cursor, today


def _also(watch: Look, state: Callable[[], str]) -> Look:
    """A look that counts a change in some other `state` too."""

    def both(tick: Tick, cursor: str | None) -> tuple[bool, str]:
        before, _, own = (cursor or "").rpartition("|")
        changed, own = watch(tick, own or None)
        return changed | ((now := state()) != before), f"{now}|{own}"

    return both


def _champions(layout: Layout) -> str:
    study = layout.declared
    each = [study.of(Partition(segment=name)) for name in stored_segments(study)] if study.segments else [study]
    champions = [(one.partition.segment, name) for one in each if (name := read_registry(open_store(one)).champion)]
    if not champions:
        raise _Wait("No model has been published yet.")
    return digest(champions)
