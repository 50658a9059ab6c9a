"""The schedule and the sensor that a study declares. Both start running, where Dagster's would start stopped."""

import dagster as dg

from dagster_gapfit.names import identifier
from gapfit.errors import GapfitError, StudyError
from gapfit.publishing.watching import source_state
from gapfit.study import Source, Study


def schedules(study: Study, job_name: str) -> list[dg.ScheduleDefinition]:
    """The study's schedule, if it has one."""
    if study.schedule is None:
        return []
    try:
        schedule = dg.ScheduleDefinition(
            name=f"{identifier(study.name)}_schedule",
            job_name=job_name,
            cron_schedule=study.schedule.cron,
            execution_timezone=study.schedule.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description="Retrain. Unchanged data recomputes nothing and publishes no new version.",
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise StudyError(f"In schedule: {error}") from None
    return [schedule]


def sensors(study: Study, job_name: str) -> list[dg.SensorDefinition]:
    """The sensor on the study's source, if it asks for one."""
    if not study.sensor:
        return []
    if (source := study.source) is None:
        raise StudyError("The study has `sensor: true`, but no source to watch.")

    @dg.sensor(
        name=f"{identifier(study.name)}_source_changed",
        job_name=job_name,
        minimum_interval_seconds=study.sensor_interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Retrain when the source changes.",
    )
    def source_changed(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            state = _state(context, source)
        except GapfitError as error:
            return dg.SensorResult(skip_reason=error.recorded)
        if state == context.cursor:
            return dg.SensorResult(skip_reason="The source has not changed.")
        # With the state as its run key, Dagster would skip a change from A to B and back.
        return dg.SensorResult([dg.RunRequest()], cursor=state)

    return [source_changed]


def _state(context: dg.SensorEvaluationContext, source: Source) -> str:
    if not source.asset:
        return source_state(source)
    records = context.instance.fetch_materializations(dg.AssetKey.from_user_string(source.asset), limit=1).records
    if not records:
        raise StudyError(f"{source.asset} has not been materialized yet.")
    return str(records[0].storage_id)
