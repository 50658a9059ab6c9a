"""What all of gapfit's assets have in common: how one is declared, and how its outcome reaches Dagster."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.io_manager import handed_over
from dagster_gapfit.metadata import check_results, check_specs, within_page
from dagster_gapfit.names import ERROR, INPUTS, STORE, identifier, io_manager_key, resource_key, written
from dagster_gapfit.sessions import Session
from dagster_gapfit.specs import IO_MANAGER, Layout
from dagster_gapfit.traits import traits_of
from dagster_gapfit.upstream import TABLE, as_table, require_within, upstream_key
from gapfit.core.formats import counted
from gapfit.core.interrupts import interruptible
from gapfit.core.progress import listening
from gapfit.core.records import Check
from gapfit.errors import GapfitError, StoreError, StudyError, listing
from gapfit.study import Source

_OUTPUT = "result"
_PROGRESS_EVERY = 10  # seconds between the lines of progress in a step's log


@dataclass(frozen=True)
class Made:
    """What a step came to.

    Attributes
    ----------
    metadata
        None if nothing was materialized.
    inputs
        The version of each of the study's assets that it went by.
    failure
        Why the step fails, if its blocking checks do not say it all.
    """

    metadata: dict[str, Any] | None
    version: str | None = None
    checks: tuple[Check, ...] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)
    failure: str | None = None


Make = Callable[[Session, logging.Logger, pd.DataFrame | None], Made]
"""Does a step's work, given its log and the table of its upstream asset, if it has one."""


class Watcher:
    """Follows a run from within its process. It gets errors whole, where Dagster's log has none of their cells."""

    def began(self, stage: str) -> None:
        """A step begins."""

    def progressed(self, message: str) -> None:
        """The step that began last has got this far."""

    def ended(self, stage: str, made: Made) -> None:
        """A step has done its work, though a check may yet fail it."""

    def failed(self, error: GapfitError) -> None:
        """A step raised one of gapfit's errors."""

    def warned(self, message: str) -> None:
        """A step logged a warning."""


WATCHER: ContextVar[Watcher] = ContextVar("watcher")


def declare(layout: Layout, name: str, make: Make) -> dg.AssetsDefinition:
    """The asset of one stage."""
    spec, source, traits = layout.specs[name], layout.source(name), traits_of(name)

    @dg.multi_asset(
        name=identifier(layout.study.name, name),
        outs={
            _OUTPUT: dg.AssetOut.from_spec(
                spec.replace_attributes(deps=[]),
                dagster_type=Any,
                is_required=not spec.skippable,
                io_manager_key=spec.metadata[IO_MANAGER],
            )
        },
        deps=[dep for dep in spec.deps if dep.asset_key != upstream_key(source)],
        ins=_ins(spec, source),
        check_specs=check_specs(spec, layout.stages[name].checks),
        required_resource_keys={resource_key(layout.study)},
        op_tags={"dagster/priority": -list(layout.stages).index(name)},  # else steps run by the alphabet
    )
    def step(context: dg.AssetExecutionContext, **inputs: Any) -> Iterator[Any]:
        watcher = WATCHER.get(Watcher())
        watcher.began(name)
        with _working(context, layout, watcher) as (session, log):
            wanted = inputs and upstream_key(session.whole.sources.get(str(traits.source)))  # or the launchpad's
            frame = _table(context, log, inputs["source"], source) if source and wanted else None
            if frame is not None and source and source.partitions == "window" and not traits.whole:
                require_within(context, frame, session.whole)
            made = make(session, log, frame)
            results = _results(session, name, made)
        session.done.add(name)
        watcher.ended(name, made)
        with _knowing_segments(context):
            # With no results either, the checks show as skipped and keep what they last found.
            yield from results or (dg.Output(None, check) for check in context.op_def.outs.keys() - {_OUTPUT})
        # Dagster's own error would name the checks, but not what they found.
        if failed := [check for check in made.checks if check.blocking and not check.passed]:
            reason = made.failure or "\n".join(f"{check.name} failed: {check.message}" for check in failed)
            raise dg.Failure(session.with_advice(reason), allow_retries=False)

    return step


def _knowing_segments(context: dg.AssetExecutionContext) -> AbstractContextManager[object]:
    """Let a database's IO manager look up a segment while it stores a result. Dagster 1.11.0 needs no such help."""
    if not (hasattr(dg, "partition_loading_context") and context.has_partition_key):
        return nullcontext()
    return dg.partition_loading_context(dynamic_partitions_store=context.instance)


def _ins(spec: dg.AssetSpec, source: Source | None) -> dict[str, dg.AssetIn]:
    """The input `source`, loaded by the host's own IO manager, if the source is one of its assets."""
    if (key := upstream_key(source)) is None:
        return {}
    if (dep := next((dep for dep in spec.deps if dep.asset_key == key), None)) is None:
        raise StudyError(f"get_asset_spec must keep the dependency on {written(key)}. Change the study instead.")
    # A manager of files would fail on the first partition that is not there yet. `_table` tells of those.
    lenient = {"allow_missing_partitions": True}
    return {"source": dg.AssetIn(key, lenient, partition_mapping=dep.partition_mapping, dagster_type=TABLE)}


@contextmanager
def _working(
    context: dg.AssetExecutionContext, layout: Layout, watcher: Watcher
) -> Iterator[tuple[Session, logging.Logger]]:
    """An error of gapfit's fails the step with its message, and what gapfit logs goes into the step's log."""
    package, log, handler = logging.getLogger("gapfit"), logging.Logger("step"), _StepLog(context.log, watcher)
    package.addHandler(handler)
    log.addHandler(handler)
    session = None
    try:
        with interruptible(), listening(handler.progress):
            if layout.outdated:
                raise StudyError(layout.outdated)
            yield (session := Session.of(context, layout)), log
    except GapfitError as error:
        watcher.failed(copy(error))
        # Dagster stores every error in the chain, even one that `from None` hides.
        error.args, error.__cause__, error.__context__ = (error.recorded,), None, None
        retry = isinstance(error, StoreError)
        message = session.with_advice(error.recorded) if session and not retry else error.recorded
        raise dg.Failure(message, metadata={ERROR: type(error).__name__}, allow_retries=retry) from None
    finally:
        package.removeHandler(handler)


class _StepLog(logging.Handler):
    """Copies records, tracebacks and all, into a step's log."""

    def __init__(self, log: logging.Logger, watcher: Watcher) -> None:
        super().__init__()
        self.log, self.watcher, self._told = log, watcher, time.monotonic()

    def progress(self, message: str) -> None:
        self.watcher.progressed(message)
        if time.monotonic() - self._told >= _PROGRESS_EVERY:
            self.log.info(message)
            self._told = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.log.log(record.levelno, self.format(record))
        if record.levelno >= logging.WARNING:
            self.watcher.warned(self.format(record))


def _table(context: dg.AssetExecutionContext, log: logging.Logger, loaded: Any, source: Source) -> pd.DataFrame:
    if isinstance(loaded, Mapping):
        absent = [key for key in context.asset_partition_keys_for_input("source") if loaded.get(key) is None]
        if absent:
            log.warning(f"{source.asset} has no data for {counted(len(absent), 'partition')}: {listing(absent)}.")
    return as_table(loaded, source)


def _results(session: Session, name: str, made: Made) -> list[Any]:
    checks = check_results(made.checks)
    if made.metadata is None:
        return checks
    layout = session.layout
    # gapfit's own IO manager finds the result in the store. Only a host's is handed anything.
    is_hosts = layout.specs[name].metadata[IO_MANAGER] != io_manager_key(layout.study)
    study = session.run.study if layout.specs[name].partitions_def else session.whole
    result = dg.MaterializeResult(
        metadata=within_page(made.metadata)
        | ({INPUTS: dg.MetadataValue.json(dict(made.inputs))} if made.inputs else {})
        | ({STORE: store} if (store := layout.other_store(session.whole)) else {}),
        data_version=dg.DataVersion(made.version) if made.version else None,
        check_results=checks,
        tags=_input_tags(session, made.inputs),
        **({"value": handed_over(study, name, made.version, made.inputs)} if is_hosts else {}),
    )
    return [result]


def _input_tags(session: Session, inputs: Mapping[str, str]) -> dict[str, str]:
    """Left to itself, Dagster would record each input's latest version, which may be another run's."""
    tags = {}
    for stage, version in inputs.items():
        path, event = written(session.layout.key(stage)), session.input_event(stage, version)
        tags[f"dagster/input_data_version/{path}"] = version
        tags[f"dagster/input_event_pointer/{path}"] = str(event.number) if event else "NULL"
    return tags
