"""Execute a study's job in this process, showing progress in place of Dagster's log."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
from filelock import FileLock

from dagster_gapfit.cli.display import console
from dagster_gapfit.definitions import build_definitions, job_name
from dagster_gapfit.home import Entry, dagster_home, remember
from dagster_gapfit.pinning import ERROR, REUSED, VERSION
from dagster_gapfit.resource import StudyResource
from gapfit import errors
from gapfit.stages import stage_graph
from gapfit.store.files import Files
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
    error: Exception | None = None


def launch(study: Study, entry: Entry, *, force: bool) -> Outcome:
    """Materialize all of a study's assets on the local instance."""
    if study.source and study.source.asset:
        raise errors.StudyError(f"The source is the Dagster asset {study.source.asset}: run this study in its project.")
    Files(str(study.store))  # refuses a store of a later format before anything is written to it
    home = dagster_home(study.store)
    remember(study, entry)
    with FileLock(home / "setup.lock"):  # two first runs would both create the instance's tables
        instance = dg.DagsterInstance.from_config(str(home))
    with instance, console.status(f"{study.name}: starting") as status:
        progress = _Progress(study, status)
        logger = logging.Logger("gapfit")
        logger.addHandler(progress)
        definitions = dg.Definitions.merge(
            build_definitions(study, resource=StudyResource(force=force), publish=entry.publishes),
            dg.Definitions(loggers={"console": dg.LoggerDefinition(lambda _: logger)}),
        )
        result = definitions.resolve_job_def(job_name(study)).execute_in_process(
            instance=instance, raise_on_error=False, run_config={"loggers": {"console": {}}}
        )
    outcome = progress.outcome
    outcome.run_id = result.run_id
    if not result.success:
        outcome.error = _error(result)
    return outcome


def _error(result: dg.ExecuteInProcessResult) -> Exception:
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
    if cause is None:
        return errors.GapfitError("The run was interrupted. Run it again to go on from where it stopped.")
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
                console.print(f"  {record.dagster_meta['orig_message']}", style="yellow")  # type: ignore[attr-defined]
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
