"""Execute a study's job in this process, showing progress in place of Dagster's log."""

import logging
import time
import uuid
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dagster_gapfit.cli.display import console, plain
from dagster_gapfit.cli.instance import local_instance
from dagster_gapfit.definitions import build_definitions, job_name
from dagster_gapfit.home import LOCATION, Entry, remember
from dagster_gapfit.metadata import NOT_JUDGED
from dagster_gapfit.pinning import RAISED, REUSED, VERSION
from dagster_gapfit.resource import StudyResource
from gapfit import errors
from gapfit.graph.stages import stage_graph
from gapfit.study import Study


@dataclass(frozen=True)
class StageRecord:
    """A line of `run.json`."""

    name: str
    version: str
    reused: bool


@dataclass
class Outcome:
    """A run's result. `metadata` has each materialized asset's, and `warnings` the checks that only warn."""

    run_id: str
    stages: dict[str, StageRecord]
    metadata: dict[str, dict[str, Any]]
    warnings: list[tuple[str, str]]
    error: BaseException | None


def launch(study: Study, entry: Entry, *, force: bool) -> Outcome:
    """Materialize all of a study's assets on the local instance."""
    for source in (study.source, study.score):
        if source and source.asset:
            raise errors.StudyError(f"{source.asset} is a Dagster asset: run this study in its project.")
    definitions = build_definitions(study, resource=StudyResource(force=force), publish=entry.publishes)
    run_id = str(uuid.uuid4())
    with local_instance(study, run_id) as instance, console.status(f"{study.name}: starting") as status:
        remember(study, entry)
        logger = logging.Logger("gapfit")
        logger.addHandler(_Progress(status))
        logged = dg.Definitions(loggers={"console": dg.LoggerDefinition(lambda _: logger)})
        job = dg.Definitions.merge(definitions, logged).resolve_job_def(job_name(study))
        RAISED.set([])
        result = job.execute_in_process(
            {"loggers": {"console": {}}},
            instance,
            raise_on_error=False,
            run_id=run_id,
            tags={".dagster/repository": f"__repository__@{LOCATION}"},  # else the job's page does not list the run
        )
    return _outcome(study, result)


def _outcome(study: Study, result: dg.ExecuteInProcessResult) -> Outcome:
    made = (event.step_materialization_data.materialization for event in result.get_asset_materialization_events())
    metadata = {_name(each.asset_key): {key: entry.value for key, entry in each.metadata.items()} for each in made}
    graph = stage_graph(study)
    stages = {
        name: StageRecord(name, str(own[VERSION]), bool(own[REUSED])) for name, own in metadata.items() if name in graph
    }
    warnings = [
        (_name(check.asset_key), str(check.metadata["message"].value))
        for check in result.get_asset_check_evaluations()
        if not check.passed and check.severity == dg.AssetCheckSeverity.WARN and NOT_JUDGED not in check.metadata
    ]
    return Outcome(result.run_id, stages, metadata, warnings, None if result.success else _error(result))


def _name(key: dg.AssetKey) -> str:
    return "/".join(key.path[1:])


def _error(result: dg.ExecuteInProcessResult) -> BaseException:
    """Why a run failed, as the error that the command ends with."""
    failures = [event.step_failure_data for event in result.get_step_failure_events()]
    cause = next((failure.error.cause or failure.error for failure in failures if failure.error), None)
    if raised := RAISED.get():
        return raised[0]
    checks = [check for check in result.get_asset_check_evaluations() if not check.passed]
    if blocking := [check for check in checks if check.severity == dg.AssetCheckSeverity.ERROR]:
        lines = (f"  {check.check_name}: {check.metadata['message'].value}" for check in blocking)
        kind = errors.DataError if any(check.check_name == "columns" for check in blocking) else errors.CheckError
        return kind("\n".join(["A blocking check failed.", *lines]))
    if cause is None or cause.cls_name == dg.DagsterExecutionInterruptedError.__name__:
        console.print("Interrupted. The same command goes on from here.")
        return KeyboardInterrupt("The run was interrupted.")
    if "MemoryError" in str(cause.cls_name):
        return MemoryError()
    return errors.GapfitError(f"{cause.message.strip()}\nThe full trace is in `gapfit ui`, under run {result.run_id}.")


class _Progress(logging.Handler):
    """Turns Dagster's events into one line for each asset."""

    def __init__(self, status: Any) -> None:
        super().__init__()
        self.status, self.began = status, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        meta = getattr(record, "dagster_meta", {})
        event = meta.get("dagster_event")
        if event is None:
            if record.levelno >= logging.WARNING:
                console.print(f"  {plain(meta.get('orig_message', record.getMessage()))}", style="yellow")
        elif event.is_step_start:
            self.began = time.monotonic()
            self.status.update(event.step_key.partition("__")[2].replace("__", "/"))
        elif event.is_step_materialization:
            made = event.step_materialization_data.materialization
            reused = REUSED in made.metadata and made.metadata[REUSED].value
            took = "reused" if reused else f"{time.monotonic() - self.began:.1f} s"
            console.print(f"  {_name(made.asset_key):<28}{took:>8}", style="dim")
