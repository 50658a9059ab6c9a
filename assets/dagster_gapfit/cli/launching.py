"""Execute a study's job in this process, showing progress in place of Dagster's log."""

import logging
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from dagster_gapfit.cli.display import console, plain
from dagster_gapfit.cli.instance import local_instance
from dagster_gapfit.definitions import build_definitions, job_name
from dagster_gapfit.home import LOCATION, Entry, remember
from dagster_gapfit.pinning import ERROR, REUSED, VERSION
from dagster_gapfit.resource import StudyResource
from gapfit import errors
from gapfit.stages import stage_graph
from gapfit.study import Study


@dataclass(frozen=True)
class StageRecord:
    """A line of `run.json`."""

    name: str
    version: str
    reused: bool


@dataclass
class Outcome:
    """What a run came to. `metadata` has each materialized asset's, and `warnings` the checks that only warn."""

    run_id: str = ""
    stages: dict[str, StageRecord] = field(default_factory=dict)
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[tuple[str, str]] = field(default_factory=list)
    error: BaseException | None = None


def launch(study: Study, entry: Entry, *, force: bool) -> Outcome:
    """Materialize all of a study's assets on the local instance."""
    for source in (study.source, study.score):
        if source and source.asset:
            raise errors.StudyError(f"{source.asset} is a Dagster asset: run this study in its project.")
    definitions = build_definitions(study, resource=StudyResource(force=force), publish=entry.publishes)
    run_id = str(uuid.uuid4())
    with local_instance(study, run_id) as instance, console.status(f"{study.name}: starting") as status:
        remember(study, entry)
        progress = _Progress(study, status)
        logger = logging.Logger("gapfit")
        logger.addHandler(progress)
        logged = dg.Definitions(loggers={"console": dg.LoggerDefinition(lambda _: logger)})
        job = dg.Definitions.merge(definitions, logged).resolve_job_def(job_name(study))
        result = job.execute_in_process(
            {"loggers": {"console": {}}},
            instance,
            raise_on_error=False,
            run_id=run_id,
            tags={".dagster/repository": f"__repository__@{LOCATION}"},  # else the job's page does not list the run
        )
    outcome = progress.outcome
    outcome.run_id = result.run_id
    if not result.success:
        outcome.error = _error(result)
    return outcome


def _error(result: dg.ExecuteInProcessResult) -> BaseException:
    """Why a run failed, as the error that the command ends with."""
    failures = [event.step_failure_data for event in result.get_step_failure_events()]
    for failure in failures:
        if (ours := failure.user_failure_data) and ERROR in ours.metadata:
            return getattr(errors, str(ours.metadata[ERROR].value))(ours.description)
    checks = [check for check in result.get_asset_check_evaluations() if not check.passed]
    if blocking := [check for check in checks if check.severity == dg.AssetCheckSeverity.ERROR]:
        lines = (f"  {check.check_name}: {check.metadata['message'].value}" for check in blocking)
        kind = errors.DataError if any(check.check_name == "columns" for check in blocking) else errors.CheckError
        return kind("\n".join(["A blocking check failed.", *lines]))
    cause = next((failure.error.cause or failure.error for failure in failures if failure.error), None)
    if cause is None or cause.cls_name == dg.DagsterExecutionInterruptedError.__name__:
        console.print("Interrupted. The same command goes on from here.")
        return KeyboardInterrupt("The run was interrupted.")
    if "MemoryError" in str(cause.cls_name):
        return MemoryError()
    return errors.GapfitError(f"{cause.message.strip()}\nThe full trace is in `gapfit ui`, under run {result.run_id}.")


class _Progress(logging.Handler):
    """Turns Dagster's events into one line for each asset."""

    def __init__(self, study: Study, status: Any) -> None:
        super().__init__()
        self.outcome, self.status, self.graph = Outcome(), status, stage_graph(study)
        self.began = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        event = getattr(record, "dagster_meta", {}).get("dagster_event")
        if event is None:
            if record.levelno == logging.WARNING:
                console.print(f"  {plain(record.dagster_meta['orig_message'])}", style="yellow")  # type: ignore[attr-defined]
        elif event.is_step_start:
            self.began = time.monotonic()
            self.status.update(event.step_key.partition("__")[2].replace("__", "/"))
        elif event.is_step_materialization:
            self._materialized(event.step_materialization_data.materialization)
        elif event.event_type == dg.DagsterEventType.ASSET_CHECK_EVALUATION:
            check = event.asset_check_evaluation_data
            if not check.passed and check.severity == dg.AssetCheckSeverity.WARN:
                self.outcome.warnings.append(("/".join(check.asset_key.path[1:]), check.metadata["message"].value))

    def _materialized(self, materialization: dg.AssetMaterialization) -> None:
        name = "/".join(materialization.asset_key.path[1:])
        metadata = self.outcome.metadata[name] = {key: entry.value for key, entry in materialization.metadata.items()}
        if name in self.graph:
            self.outcome.stages[name] = StageRecord(name, str(metadata[VERSION]), bool(metadata[REUSED]))
        took = "reused" if metadata.get(REUSED) else f"{time.monotonic() - self.began:.1f} s"
        console.print(f"  {name:<28}{took:>8}", style="dim")
