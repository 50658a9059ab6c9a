"""Execute a study's job in this process, showing progress in place of Dagster's log."""

import time
import uuid
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dagster_gapfit.cli.display import console, plain
from dagster_gapfit.cli.instance import LISTED, SILENT, local_instance
from dagster_gapfit.definitions import build_definitions
from dagster_gapfit.home import Entry, remember
from dagster_gapfit.names import REUSE, REUSED, named
from dagster_gapfit.partitions import add_segments, partition_key
from dagster_gapfit.resource import StudyResource
from dagster_gapfit.steps import WATCHER, Made, Watcher
from dagster_gapfit.traits import traits_of
from gapfit import errors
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

    def said(self, *stages: str) -> list[str]:
        """What some assets have to tell the user."""
        titles = ((self.metadata.get(stage, {}), title) for stage in stages for title in traits_of(stage).says)
        return [metadata[title] for metadata, title in titles if title in metadata]


def launch(study: Study, entry: Entry, *, force: bool) -> Outcome:
    """Retrain a study, or the one partition that it stands for, on the local instance."""
    return _execute(study, entry, "retrain", force)


def launch_alone(stage: str, study: Study, entry: Entry) -> Outcome:
    """Run an asset that applies the champion. Retraining does that too, unless the study has partitions."""
    return _execute(study.whole, entry, str(traits_of(stage).job), False)


def _execute(study: Study, entry: Entry, job: str, force: bool) -> Outcome:
    for source in study.sources.values():
        if source.asset:
            raise errors.StudyError(f"{source.asset} is a Dagster asset: run this study in its project.")
    definitions = build_definitions(study.whole, resource=StudyResource(force=force), publish=entry.publishes)
    run_id, partition = str(uuid.uuid4()), study.partition
    with local_instance(study.whole, run_id) as instance, console.status(f"{study.name}: starting") as status:
        remember(study, entry)
        if partition.segment is not None:
            add_segments(instance, study, [partition.segment])
        token = WATCHER.set(progress := _Progress(status))
        try:
            result = definitions.resolve_job_def(named(study, job)).execute_in_process(
                SILENT, instance, partition_key(partition), raise_on_error=False, run_id=run_id, tags=LISTED
            )
        finally:
            WATCHER.reset(token)
    made = progress.made
    metadata = {
        name: {key: each.value if isinstance(each, dg.MetadataValue) else each for key, each in step.metadata.items()}
        for name, step in made.items()
        if step.metadata is not None
    }
    stages = {
        name: StageRecord(name, str(made[name].version), own[REUSED]) for name, own in metadata.items() if REUSED in own
    }
    warnings = [
        (name, check.message)
        for name, step in made.items()
        for check in step.checks
        if check.judged and not check.passed and not check.blocking
    ]
    error = None if result.dagster_run.is_success else _error(progress, result)
    return Outcome(run_id, stages, metadata, warnings, error)


def _error(progress: "_Progress", result: dg.ExecuteInProcessResult) -> BaseException:
    """Why a run failed, as the error that the command ends with."""
    if progress.errors:
        return progress.errors[0]
    checks = [check for step in progress.made.values() for check in step.checks]
    if blocking := [check for check in checks if check.blocking and not check.passed]:
        lines = (f"  {check.name}: {check.message}" for check in blocking)
        kind = errors.DataError if any(check.name == "columns" for check in blocking) else errors.CheckError
        return kind("\n".join(["A blocking check failed.", *lines]))
    failures: list[Any] = [event.event_specific_data for event in result.all_events if event.is_step_failure]
    cause = next((failure.error.cause or failure.error for failure in failures if failure.error), None)
    if cause is None or cause.cls_name == dg.DagsterExecutionInterruptedError.__name__:
        console.print("Interrupted. The same command goes on from here.")
        return KeyboardInterrupt("The run was interrupted.")
    if "MemoryError" in str(cause.cls_name):
        return MemoryError()
    return errors.GapfitError(f"{cause.message.strip()}\nThe full trace is in `gapfit ui`, under run {result.run_id}.")


class _Progress(Watcher):
    """Prints one line for each asset, and keeps what each came to."""

    def __init__(self, status: Any) -> None:
        self.status, self.stage, self.start = status, "", time.monotonic()
        self.made: dict[str, Made] = {}
        self.errors: list[errors.GapfitError] = []

    def began(self, stage: str) -> None:
        self.stage, self.start = stage, time.monotonic()
        self.status.update(stage)

    def progressed(self, message: str) -> None:
        self.status.update(f"{self.stage}: {message}")

    def ended(self, stage: str, made: Made) -> None:
        self.made[stage] = made
        if made.metadata is not None:
            took = "reused" if made.metadata.get(REUSED) else f"{time.monotonic() - self.start:.1f} s"
            console.print(f"  {stage:<28}{took:>8}   {made.metadata.get(REUSE, '')}".rstrip(), style="dim")

    def failed(self, error: errors.GapfitError) -> None:
        self.errors.append(error)

    def warned(self, message: str) -> None:
        console.print(f"  {plain(message)}", style="yellow")
